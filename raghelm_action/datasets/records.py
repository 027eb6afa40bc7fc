"""Read a JSON Lines, JSON, YAML, spreadsheet or Parquet file as numbered rows with snake_case keys."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.errors import BadValueError, InputError
from raghelm_action.contracts.sources import CASE_FIELDS
from raghelm_action.datasets.cells import is_empty
from raghelm_action.datasets.fields import (
    EXPECTATION_NAMES,
    QUERY_NAMES,
    STANDARD_NAMES,
    get_column_names,
    normalize_column_name,
)
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.json_document import JsonDocument, parse_json, read_json
from raghelm_action.files.limits import MAX_JSON_BYTES
from raghelm_action.files.source import SourceFile

Record = tuple[int | None, dict[str, Any]]

_SYNTAX_BY_SUFFIX = {
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    ".parquet": "parquet",
}
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip")
# Outside the rows, an alias such as `target` or `reference` usually describes the file.
_ROW_ONLY_KEYS = {"defaults", *EXPECTATION_NAMES.intersection(CASE_FIELDS), *get_column_names(*CASE_CHECKS)}
_PROMPTFOO_TEST_KEYS = frozenset({"vars", "assert"})


def is_plain_text(file: SourceFile) -> bool:
    """Return whether the suffix of `file` is one that a TREC file may have."""
    return file.path.suffix.lower() not in {
        ".jsonl",
        ".json",
        ".eval",
        *_SYNTAX_BY_SUFFIX,
        *_UNSUPPORTED_SUFFIXES,
    } - {".tsv"}


def detect_syntax(file: SourceFile) -> str:
    """Return `jsonl`, `json`, `topics`, or a value of `_SYNTAX_BY_SUFFIX`.

    The content of `file` is inspected too, because pandas writes JSON Lines to `.json` files.
    """
    suffix = file.path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise file.build_error(
            None, f"raghelm does not read {suffix} files", "Export it as CSV, .xlsx or JSON Lines."
        )
    if suffix in _SYNTAX_BY_SUFFIX:
        return _SYNTAX_BY_SUFFIX[suffix]
    with file.open() as stream:
        head = stream.read(1 << 20).lstrip()
    if suffix in (".jsonl", ".ndjson") and not head.startswith("["):
        return "jsonl"
    if head[:5].lower() == "<top>":
        return "topics"
    if suffix != ".json" and not head.startswith(("{", "[")):
        return "csv"
    first_line, _, remainder = head.partition("\n")
    return (
        "jsonl"
        if first_line.rstrip()[:1] + first_line.rstrip()[-1:] == "{}" and remainder.strip()
        else "json"
    )


def read_records(
    file: SourceFile,
    header_names: Collection[str] = (),
    headerless_columns: Sequence[str] = (),
    unused: UnusedParts | None = None,
) -> Iterator[Record]:
    """Return the rows of `file`, each with its line number.

    `header_names` lists additional column names that distinguish a sheet's header from a title above it.
    `headerless_columns` names the columns of a tab-separated file that has no header. `unused` receives the
    parts of the file that are outside the rows.
    """
    syntax, unused = detect_syntax(file), unused or UnusedParts(file)
    if syntax in ("csv", "xlsx"):
        from raghelm_action.datasets.sheet import read_csv_records, read_workbook_records

        if syntax == "xlsx":
            return read_workbook_records(file, STANDARD_NAMES.union(header_names), unused)
        return read_csv_records(file, STANDARD_NAMES.union(header_names), headerless_columns, unused)
    if syntax == "parquet":
        from raghelm_action.datasets.parquet import read_parquet_rows

        return normalize_records(file, read_parquet_rows(file))
    if syntax == "topics":
        return _read_trec_topics(file)
    if syntax == "json":
        return read_json_records(file, read_json(file), unused)
    items = _read_json_lines(file) if syntax == "jsonl" else _read_yaml_items(file, unused)
    return normalize_records(file, items)


def read_json_records(file: SourceFile, document: JsonDocument, unused: UnusedParts) -> Iterator[Record]:
    key, rows = find_rows(file, document.value, unused)
    is_row_list = key is not None or rows is document.value
    return normalize_records(
        file, zip(document.iter_item_lines(key) if is_row_list else repeat(None), rows, strict=False)
    )


def build_file_error(file: SourceFile, error: ValueError) -> InputError:
    value_error = BadValueError.from_exception(error)
    return file.build_error(None, value_error.message, value_error.hint)


def build_row_error(file: SourceFile, line: int | None, row_number: int, error: ValueError) -> InputError:
    """Return `error` as an InputError at `line`. If `line` is None, the message names `row_number`."""
    value_error = BadValueError.from_exception(error, "" if line else f"in row {row_number},")
    return file.build_error(line, value_error.message, value_error.hint)


def _read_trec_topics(file: SourceFile) -> Iterator[Record]:
    """Yield the id and query of each topic. As in TREC runs, the query is the title. Closing tags are
    optional.
    """
    line = 1
    for topic in re.split(r"(?i)(?=<top>)", file.read_text(MAX_JSON_BYTES)):
        tags = re.findall(r"(?is)<(num|title)>\s*(?:(?:number|topic):)?(.*?)(?=</?[a-z]+>|\Z)", topic)
        if topic.strip():
            text_by_tag = {tag.lower(): " ".join(text.split()) for tag, text in tags}
            # Strip leading zeros: topic 051 is query 51 in the qrels.
            yield (
                line,
                {
                    "id": re.sub(r"^0+(?=\d+$)", "", text_by_tag.get("num", "")),
                    "query": text_by_tag.get("title"),
                },
            )
        line += topic.count("\n")


def _read_json_lines(file: SourceFile) -> Iterator[tuple[int, Any]]:
    for line_number, line in enumerate(file.read_lines(), 1):
        if not line.isspace():
            yield line_number, parse_json(file, line, line_number)


def _read_yaml_items(file: SourceFile, unused: UnusedParts) -> Iterator[tuple[int, Any]]:
    from raghelm_action.files.yaml_document import read_yaml

    document = read_yaml(file)
    key, rows = find_rows(file, document.value or [], unused)
    for index, row in enumerate(rows):
        yield document.get_line_number((key, index) if key else (index,)), row


def find_rows(file: SourceFile, value: Any, unused: UnusedParts) -> tuple[str | None, list[Any]]:
    """Return the top-level key that holds the rows, if any, and the rows.

    `value` may be a list of rows, a mapping that contains one such list, a mapping of columns, or a single
    row.
    """
    if isinstance(value, list):
        return None, value
    if isinstance(value, dict):
        standard_values = [
            item
            for key, item in value.items()
            if normalize_column_name(key) in STANDARD_NAMES - {"id", "metadata"}
        ]
        _reject_promptfoo_indirection(file, value)
        list_keys = [key for key, item in value.items() if isinstance(item, list)]
        list_keys = [key for key in list_keys if all(isinstance(row, dict) for row in value[key][:1])]
        # Next to a list of queries, a `prompt` or `scores` key is file-level data, so `value` is not a single
        # row.
        query_list_keys = [
            key
            for key in list_keys
            if normalize_column_name(key) not in STANDARD_NAMES and _has_query_column(value[key])
        ]
        query_list_keys = [] if _has_query_column([value]) else query_list_keys
        if len(candidate_keys := query_list_keys or ([] if standard_values else list_keys)) == 1:
            report_unused_keys({key: value[key] for key in value if key != candidate_keys[0]}, unused)
            return candidate_keys[0], value[candidate_keys[0]]
        if standard_values and all(isinstance(column, list) for column in value.values()):
            if len(set(map(len, value.values()))) > 1:
                raise file.build_error(
                    None, "the columns differ in length", "Give every column one value per row."
                )
            return None, [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
        if standard_values and all(isinstance(column, dict) and "0" in column for column in value.values()):
            indexes = dict.fromkeys(index for column in value.values() for index in column)
            return None, [{key: column.get(index) for key, column in value.items()} for index in indexes]
        if standard_values and not query_list_keys:
            return None, [value]
    raise file.build_error(
        None, "the file holds no single list of rows", "Write a list with an object for each."
    )


def _reject_promptfoo_indirection(file: SourceFile, config: dict[str, Any]) -> None:
    """Raise InputError if `config` is a promptfoo config that defines assertions outside its `tests` list."""
    keys = ["defaultTest"]
    if "providers" in config:
        keys += ["scenarios"] if isinstance(config.get("tests"), list) else ["scenarios", "tests"]
    if key := next((key for key in keys if key in config), None):
        hint = "Gate promptfoo's output with `results:`, or name a file that lists the tests in full."
        raise file.build_error(None, f"raghelm cannot apply promptfoo's `{key}`", hint)


def report_unused_keys(values: dict[str, Any], unused: UnusedParts) -> None:
    """Report `values`, the top-level entries of a file other than its list of rows, to `unused`."""
    for key, value in values.items():
        name = normalize_column_name(key)
        rows = [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []
        if name in _ROW_ONLY_KEYS:
            message = f"`{name}` is outside the rows, and would apply to none"
            unused.add_expectations(name, None, BadValueError(message, "Write it in each row."))
        elif any(normalize_column_name(column) in EXPECTATION_NAMES for row in rows for column in row):
            message = f"`{key:.60}` is a second list of rows with expectations"
            unused.add_expectations(name, None, BadValueError(message, "Put all cases in one list."))
        elif not is_empty(value):
            unused.add_part(name, f"key `{key:.60}`")


def _has_query_column(rows: list[dict[str, Any]]) -> bool:
    query_names = QUERY_NAMES | _PROMPTFOO_TEST_KEYS
    return any(normalize_column_name(name) in query_names for row in rows[:1] for name in row)


def normalize_records(file: SourceFile, items: Iterable[tuple[int | None, Any]]) -> Iterator[Record]:
    """Yield the non-empty rows of `items` with snake_case keys. Raise InputError if two keys collide."""
    keys: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    for row_number, (line, row) in enumerate(items, 1):
        if isinstance(row, str) and (row_number == 1 or keys == ("query",)):
            # The file is a list of query strings.
            row = {"query": row}
        if not isinstance(row, dict):
            value_error = BadValueError("the row is not an object", "Write each row as named fields.")
            raise build_row_error(file, line, row_number, value_error)
        if tuple(row) != keys:
            keys, names = tuple(row), tuple(map(normalize_column_name, row))
            if len(set(names)) < len(names):
                name = Counter(names).most_common(1)[0][0]
                value_error = BadValueError(f"two fields are named `{name}`", "Keep one of them.")
                raise build_row_error(file, line, row_number, value_error)
        if row:
            yield line, row if names == keys else dict(zip(names, row.values(), strict=True))
