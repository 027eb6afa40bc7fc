"""Parse lists, numbers and booleans, given either as typed values or as the text of a cell.

Error messages never include the value.
"""

import json
import re
import warnings
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.response import parse_id

_STRING_PATTERN = r"""'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)\""""
_ITEM_PATTERN = rf"{_STRING_PATTERN}|-?\d+(?:\.\d*)?"
# Matches the repr of a Python list or a NumPy array. NumPy omits commas, so Python would concatenate its
# strings.
_FLAT_LIST_PATTERN = rf"(?s)\[\s*(?>(?:(?:{_ITEM_PATTERN})(?:\s*,\s*|\s+|(?=\])))*)\]"
_find_number_token = re.compile(r"\d|nan|inf", re.IGNORECASE).search
_BULLETS = ("- ", "* ", "• ")
_FORMULA_ERRORS = frozenset({"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#ERROR!"})
_BOOLEAN_BY_TEXT = {
    **dict.fromkeys(("true", "yes", "y", "pass", "passed"), True),
    **dict.fromkeys(("false", "no", "n", "fail", "failed"), False),
}


class Cell(str):
    """The text of a spreadsheet cell, which has no type information."""

    __slots__ = ()


class SemicolonCell(Cell):
    """A cell of a semicolon-delimited file, in which the comma is the decimal separator."""

    __slots__ = ()


class DateCell(Cell):
    """A date or time from a workbook, which does not store the text that was entered."""

    __slots__ = ()


class NumberCell(Cell):
    """A number from a workbook, as it is displayed, which may include a unit."""

    number: float


def unwrap_cell(value: Any) -> Any:
    """Return `value` as a built-in `str` if it is a string subclass such as `Cell`, else unchanged."""
    return str(value) if isinstance(value, str) else value


def parse_cell_text(value: str) -> str:
    """Return `value` as text for a query or an expectation.

    Raise BadValueError for a date cell or a formula error, because neither is the text that the author
    entered.
    """
    if isinstance(value, DateCell):
        hint = "Format the cell as text, and type it again."
        raise BadValueError("is a date or a time, whose original text the workbook does not store", hint)
    if isinstance(value, Cell) and value in _FORMULA_ERRORS:
        raise BadValueError(f"contains the formula error {value}", "Fix the formula, or type the text.")
    return str(value)


def is_blank(value: object) -> bool:
    """Return whether `value` is None, whitespace or NaN. pandas writes NaN for any missing value."""
    return not value.strip() if isinstance(value, str) else value is None or value != value


def is_empty(value: object) -> bool:
    """Return whether `value` is blank, or is an empty list or mapping, typed or serialized."""
    return is_blank(value) or (isinstance(value, str | list | dict) and value in ([], {}, "[]", "{}"))


def parse_cell_value(value: Any) -> Any:
    """Parse a cell that holds a JSON, Python or NumPy list or mapping. Return any other `value` unchanged."""
    if not isinstance(value, Cell) or value[:1] + value[-1:] not in ("[]", "{}"):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    from ast import literal_eval

    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if re.fullmatch(_FLAT_LIST_PATTERN, value):
            items = re.findall(_ITEM_PATTERN, value, re.DOTALL)
            return [
                item[1:-1]
                if item[0] in "'\"" and "\\" not in item
                else literal_eval(item.replace("\n", r"\n"))
                for item in items
            ]
        return json.loads(json.dumps(literal_eval(value)))
    return value


def parse_cell_list(value: Any, separators: str = "|\n") -> list[Any]:
    """Return `value` as a list.

    A cell is parsed as a serialized list, or split at the first of `separators` that it contains. Any other
    scalar becomes a one-item list, and a blank value an empty list.
    """
    if isinstance(value, list) or isinstance(value := parse_cell_value(value), list):
        return value
    if is_blank(value):
        return []
    if not isinstance(value, Cell) or isinstance(value, DateCell):
        return [value]
    if re.match(r"""\[\s*(['"{‘“]|\w+\(\w+=)""", value):
        raise BadValueError(
            "contains a list that is truncated or is not a literal", 'Write it as ["a", "b"].'
        )
    items: list[str] = [value]
    if "," in separators and value[0] + value[-1] == "[]":
        items = [value[1:-1]]
    if separator := next((candidate for candidate in separators if candidate in value), None):
        items = items[0].split(separator)
    items = [item.strip() for item in items if item.strip()]
    if all(item.startswith(_BULLETS) for item in items):
        items = [item[2:].lstrip() for item in items]
    return [Cell(item) for item in items]


def parse_cell_id(value: Any) -> str:
    """Parse `value` as `parse_id` does, and also read the cell text `7.0` as the id `7`."""
    if type(value) is str:
        return value.strip()
    if isinstance(value, str):
        is_integral_float = isinstance(value, Cell) and value.endswith(".0") and value[:-2].isdigit()
        return value[:-2] if is_integral_float else parse_cell_text(value).strip()
    try:
        return parse_id(value)
    except TypeError, ValueError, OverflowError:
        raise BadValueError(
            "contains a value that is not a valid id", "Use a string or an integer."
        ) from None


def parse_cell_ids(value: Any) -> list[Any]:
    """Parse `value` as a list of ids or tags. Items that are mappings are returned unchanged."""
    return [
        item if isinstance(item, dict) else parse_cell_id(item) for item in parse_cell_list(value, "\n|;,")
    ]


def to_cell(value: Any) -> Any:
    """Wrap a string in `Cell` to be parsed, for fields in which quoted digits can only be a number."""
    return Cell(value.strip()) if type(value) is str else value


def parse_cell_boolean(value: object) -> bool | None:
    if isinstance(value, str):
        return _BOOLEAN_BY_TEXT.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def parse_cell_number(value: object) -> float | None:
    """Return `value` as a float, or None if it is not a number. A boolean is 1 or 0.

    Raise BadValueError if a separator could be either a decimal or a thousands separator.
    """
    if isinstance(value := getattr(value, "number", value), int | float):
        return float(value) if abs(value) < 1e300 else None
    if not isinstance(value, Cell) or len(value) > 40:
        return None
    if value.startswith("0.") and value[2:].isdecimal():
        return float(value)
    if (boolean := parse_cell_boolean(value)) is not None:
        return float(boolean)
    if not _find_number_token(value):
        return None
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3})|^[$']", "", normalize("NFKC", value)).replace("−", "-")
    if isinstance(value, SemicolonCell) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        raise BadValueError(
            "has a period that may be a decimal or thousands separator", "Write 1,234 or 1234."
        )
    if "," in text:
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) and not isinstance(value, SemicolonCell):
            raise BadValueError(
                "has a comma that may be a decimal or thousands separator", "Write 1.234 or 1234."
            )
        has_decimal_comma = text.count(",") == 1 and text.rfind(",") > text.rfind(".")
        text = text.replace(".", "").replace(",", ".") if has_decimal_comma else text.replace(",", "")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def is_numeric(value: object) -> bool:
    """Return whether `value` is a number or a boolean, even if its separator is ambiguous."""
    try:
        return parse_cell_number(value) is not None
    except BadValueError:
        return True
