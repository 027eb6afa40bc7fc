"""Writes a CSV sample of answers for human labelling, and reads the labels."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raghelm_action.contracts.case import Case, Message
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.contracts.response import Response, parse_tool_call
from raghelm_action.contracts.types import coerce_to_text
from raghelm_action.datasets.cells import (
    Cell,
    is_blank,
    parse_cell_boolean,
    parse_cell_id,
    parse_cell_number,
    parse_cell_value,
)
from raghelm_action.datasets.fields import (
    CASE_ALIASES,
    KEY_ALIASES,
    RESULT_ALIASES,
    collect_column_names,
    match_columns,
)
from raghelm_action.datasets.records import Record, build_row_error, read_records
from raghelm_action.files.source import SourceFile
from raghelm_action.judges.questions import GradeResult, JudgeQuestion, replace_surrogates
from raghelm_action.parsing.reasoning import split_reasoning

_COLUMN_ALIASES = {
    **KEY_ALIASES,
    "answer": RESULT_ALIASES["answer"],
    "context": f"contexts {RESULT_ALIASES['contexts']} retrieved",
    "expected_answer": CASE_ALIASES["expected_answer"],
    "tool_calls": RESULT_ALIASES["tool_calls"],
    "rubric": "|",
    "history": "|",
    "metadata": "|",
    "label": "human_label |",
    "sampling": "|",
}
# How a row was chosen for labelling. Only a random sample estimates the judge's agreement without bias.
_SAMPLING_METHODS = ("random", "failures", "manual")
# Text that a spreadsheet would treat as a formula or convert to a number or date, or that would be read back
# as a list.
_NEEDS_ESCAPING = re.compile(r"'*+(?:\s*[=+\-@＝＋－＠]|[\t\r]|[\W\d]+\Z|\s*\[.*\]\s*\Z)", re.DOTALL)
_NUMBERED_COLUMN = re.compile(r"(context|expected_answer)_(\d+)")


@dataclass(frozen=True)
class LabelledRow:
    case: Case
    response: Response
    label: bool
    is_random: bool = True


@dataclass
class LabelSet:
    rows: list[LabelledRow] = field(default_factory=list)
    unlabelled_count: int = 0
    # Duplicates are excluded: they would narrow kappa's confidence interval without adding evidence.
    duplicate_count: int = 0
    # Empty rows are excluded: they score 0 without a call, so they would count as true negatives even for a
    # judge that passes everything.
    empty_count: int = 0


@dataclass(frozen=True)
class LabelColumns:
    """The required and optional columns of a label file, for one metric's judge or scorer."""

    required: Sequence[str]
    optional: Sequence[str]
    # The condition for a label of 1, shown to whoever labels the sample.
    pass_criterion: str
    # The column that the label applies to.
    labelled_column: str = "answer"
    grade_trivial_input: Callable[[GradingTask], GradeResult | None] = lambda task: None

    @classmethod
    def from_question(cls, question: JudgeQuestion) -> LabelColumns:
        return cls(
            question.required_fields,
            ["history"],
            question.pass_criterion,
            question.item_field,
            question.grade_trivial_input,
        )


SCORER_COLUMNS = LabelColumns(
    ["query", "answer"],
    ["context", "expected_answer", "tool_calls", "rubric", "history", "metadata"],
    "the answer is good by the scorer's standard",
)


def write_label_csv(path: Path, rows: Sequence[Mapping[str, Sequence[str]]]) -> None:
    """Write `rows` to a new CSV file at `path`.

    A list gets one column per item, which is easier to read and stays within Excel's cell size limit.
    """
    names = dict.fromkeys(name for row in rows for name in row)
    widths = {name: max(1, *(len(row.get(name, ())) for row in rows)) for name in names}
    columns = [(name, index) for name, width in widths.items() for index in range(width)]
    # Excel reads a file as UTF-8 only if it starts with a BOM.
    with path.open("x", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(f"{name}_{index + 1}" if index else name for name, index in columns)
        for row in rows:
            writer.writerow(
                _escape_cell("".join(row.get(name, ())[index : index + 1])) for name, index in columns
            )


def read_labels(files: Sequence[SourceFile], columns: LabelColumns) -> LabelSet:
    """Return the labelled rows of `files`, and counts of the unlabelled, duplicate and empty rows."""
    labels, seen_keys = LabelSet(), set()
    aliases = {
        name: _COLUMN_ALIASES[name]
        for name in ("id", "label", "sampling", *columns.required, *columns.optional)
    }
    for file, row_number, (line, row) in _iter_records(files):
        try:
            cells = _match_cells(row, aliases)
            if is_blank(label := cells.get("label", [None])[0]):
                labels.unlabelled_count += 1
                continue
            present_optional = [
                name for name in columns.optional if name in cells and not is_blank(cells[name][0])
            ]
            inputs = {name: _read_field(name, cells) for name in (*columns.required, *present_optional)}
            is_random = _parse_sampling(cells.get("sampling", [None])[0]) == "random"
            if (key := (repr(inputs), label := _parse_label(label), is_random)) in seen_keys:
                labels.duplicate_count += 1
                continue
            raw_id = cells.get("id", [None])[0]
            case_id = (
                (f"line {line}" if line else f"row {row_number}")
                if is_blank(raw_id)
                else parse_cell_id(_parse_text(raw_id))
            )
        except ValueError as error:
            raise build_row_error(file, line, row_number, error) from None
        seen_keys.add(key)
        case = Case(
            case_id,
            inputs["query"],
            tuple(inputs.get("expected_answer", ())),
            metadata=inputs.get("metadata"),
            rubric=inputs.get("rubric"),
            history=inputs.get("history", ()),
        )
        response = Response(
            inputs.get("answer"), contexts=inputs.get("context"), tool_calls=inputs.get("tool_calls")
        )
        if columns.grade_trivial_input(GradingTask(case, response, [])):
            labels.empty_count += 1
        else:
            labels.rows.append(LabelledRow(case, response, label, is_random))
    _validate_labels(labels, files[0])
    return labels


def _iter_records(files: Sequence[SourceFile]) -> Iterator[tuple[SourceFile, int, Record]]:
    for file in files:
        for row_number, record in enumerate(read_records(file, collect_column_names(_COLUMN_ALIASES)), 1):
            yield file, row_number, record


def _validate_labels(labels: LabelSet, file: SourceFile) -> None:
    if labels.empty_count and not labels.rows:
        message = "every labelled row has an empty answer or context, so there is nothing to judge"
        raise file.build_error(None, message, "Label rows that have both.")
    if not labels.rows:
        raise file.build_error(
            None, "no row has a `label`", "Write 1 for a pass and 0 for a fail under `label`."
        )
    if not any(row.is_random for row in labels.rows):
        message = "no labelled row is from a random sample, and picked rows would bias the calibration"
        hint = "Label the output of a plain `raghelm sample`, or the random sample in `raghelm view`."
        raise file.build_error(None, message, hint)


def _match_cells(row: dict[str, Any], aliases: dict[str, str]) -> dict[str, list[Any]]:
    try:
        columns = match_columns(row, aliases, {})
    except ValueError as error:
        raise BadValueError(BadValueError.from_exception(error).message, "Remove or rename one.") from None
    return {name: [row[matches[0]], *_get_numbered_cells(row, name)] for name, matches in columns.items()}


def _read_field(name: str, cells: dict[str, list[Any]]) -> Any:
    if name not in cells:
        raise BadValueError(f"the row has no `{name}`", "This metric's judge reads it, so add it.")
    try:
        value = _FIELD_PARSERS[name](cells[name])
    except ValueError as error:
        raise BadValueError.from_exception(error, f"`{name}`") from None
    if not value and name in ("query", "expected_answer", "rubric"):
        raise BadValueError(f"`{name}` is empty", "Fill it in, or remove the row's label.")
    return value


def _parse_label(value: Any) -> bool:
    flag = parse_cell_boolean(value)
    number = (
        float(flag)
        if flag is not None
        else parse_cell_number(Cell(value) if isinstance(value, str) else value)
    )
    if number not in (0, 1):
        raise BadValueError(
            "the `label` is neither a pass nor a fail", "Write 1 or 0, yes or no, or leave it empty."
        )
    return number == 1


def _parse_sampling(value: Any) -> str:
    if (method := _parse_text(value).strip().lower() or "random") not in _SAMPLING_METHODS:
        raise BadValueError("the `sampling` is unknown", f"Write one of {', '.join(_SAMPLING_METHODS)}.")
    return method


def _parse_text(value: Any) -> str:
    if is_blank(value):
        return ""
    if not isinstance(text := coerce_to_text(value), str):
        raise BadValueError("is not text", "Write it as a string.")
    return _unescape_cell(text) if isinstance(text, Cell) else replace_surrogates(text)


def _parse_text_list(cells: list[Any]) -> list[str]:
    """Return the non-empty texts in `cells`.

    A cell is one text unless it is a list literal, because passages contain line breaks and commas.
    """
    items: list[Any] = []
    for cell in cells:
        value = parse_cell_value(cell)
        items += value if isinstance(value, list) else [cell]
    texts = (_parse_text(item.get("text", item) if isinstance(item, dict) else item) for item in items)
    return list(filter(None, texts))


def _parse_json_cell(cells: list[Any]) -> Any:
    return parse_cell_value(Cell(_parse_text(cells[0])) if isinstance(cells[0], Cell) else cells[0])


def _parse_tool_calls(cells: list[Any]) -> list[Any]:
    value = _parse_json_cell(cells)
    return (
        [] if is_blank(value) else list(map(parse_tool_call, value if isinstance(value, list) else [value]))
    )


def _parse_history(cells: list[Any]) -> tuple[Message, ...]:
    try:
        return tuple(
            Message(role=_parse_text(message["role"]), content=_parse_text(message["content"]))
            for message in _parse_json_cell(cells)
        )
    except TypeError, KeyError:
        raise BadValueError("is not a list of messages", "Give each a `role` and a `content`.") from None


def _parse_metadata(cells: list[Any]) -> dict[str, Any]:
    if not isinstance(value := _parse_json_cell(cells), dict):
        raise BadValueError("is not an object", "Write it as JSON.")
    return value


def _escape_cell(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate or convert it."""
    return f"'{cell}" if _NEEDS_ESCAPING.match(cell) else cell


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPING.match(cell[1:]) else cell


def _get_numbered_cells(row: Mapping[str, object], name: str) -> list[object]:
    """Return the cells of `row` in the columns `name_2`, `name_3` and so on."""
    numbered = [
        (int(match[2]), key) for key in row if (match := _NUMBERED_COLUMN.fullmatch(key)) and match[1] == name
    ]
    return [row[key] for _, key in sorted(numbered)]


_FIELD_PARSERS: dict[str, Callable[[list[Any]], Any]] = {
    "query": lambda cells: _parse_text(cells[0]),
    "answer": lambda cells: split_reasoning(_parse_text(cells[0]))[0],
    "context": _parse_text_list,
    "expected_answer": _parse_text_list,
    "tool_calls": _parse_tool_calls,
    "rubric": lambda cells: _parse_text(cells[0]),
    "history": _parse_history,
    "metadata": _parse_metadata,
}
