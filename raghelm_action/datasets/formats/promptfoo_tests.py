"""Read promptfoo tests from CSV (`__expected` columns), or from YAML or JSON (`vars` and `assert`)."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.types import coerce_to_text
from raghelm_action.datasets.cells import is_blank, unwrap_cell
from raghelm_action.datasets.column_errors import build_missing_query_error, require_columns
from raghelm_action.datasets.fields import (
    CASE_ALIASES,
    EXPECTATION_NAMES,
    get_known_failure,
    match_columns,
    normalize_column_name,
)
from raghelm_action.datasets.formats.promptfoo import derive_distinct_ids
from raghelm_action.datasets.records import Record, build_row_error
from raghelm_action.datasets.table import ReadOptions
from raghelm_action.files.source import SourceFile

# Maps each supported assertion type to its case field and to its case sensitivity (None if not applicable).
_SUPPORTED_ASSERTIONS = {
    "equals": ("expected_answer", None),
    "contains": ("contains", True),
    "contains-all": ("contains", True),
    "icontains": ("contains", False),
    "icontains-all": ("contains", False),
    "not-contains": ("not_contains", True),
    "not-contains-any": ("not_contains", True),
    "not-icontains": ("not_contains", False),
    "not-icontains-any": ("not_contains", False),
    "contains-any": ("contains_any", True),
    "icontains-any": ("contains_any", False),
    "regex": ("matches", None),
    "not-regex": ("not_matches", None),
    "starts-with": ("matches", None),
    "not-starts-with": ("not_matches", None),
    "is-json": ("json_schema", None),
    "is-refusal": ("declines", None),
    "not-is-refusal": ("declines", None),
    "llm-rubric": ("rubric", None),
    "grade": ("rubric", None),
}
# A case has at most one of each of these fields. Merging two assertions would not require both to hold.
_SINGLE_VALUE_FIELDS = ("expected_answer", "contains_any", "json_schema", "declines")
# A cell without a type prefix is `equals`. A type is one of these, or a hyphenated name followed by `:` or
# `(`.
_ASSERTION_TYPES = (
    r"equals|i?contains|regex|starts-with|javascript|fn|eval|python|ruby|file|grade|similar|classifier|cost|latency"
    r"|levenshtein|perplexity|factuality|moderation|webhook|bleu|gleu|meteor|guardrails|pi"
    r"|(?:is|i?contains|llm|model|context|answer|rouge|perplexity|trace|tool)(?:-[a-z0-9]+)+"
)
_ASSERTION = re.compile(
    rf"((?:not-)?(?:{_ASSERTION_TYPES}|[a-z]+(?:-[a-z0-9]+)+(?=[:(])))(?:\([\d.]+\))?(?::(.*))?", re.DOTALL
)
_KNOWN_FAILURE_COLUMN = normalize_column_name("__metadata:known_failure")
_UNSUPPORTED_OPTIONS = ("__prefix", "__suffix", "__provider_output", "options", "provider_output")


def convert_tests(file: SourceFile, records: Iterable[Record], options: ReadOptions) -> Iterator[Record]:
    """Yield `records` as rows in which assertions are case fields and the other variables are metadata."""
    tests, unused = [], options.unused
    for row_number, (line, record) in enumerate(records, 1):
        try:
            row, identity = _convert_test(record, options.columns, unused.ignored_names)
        except ValueError as error:
            raise build_row_error(file, line, row_number, error) from None
        tests.append((line, row, identity))
        unused_columns = unused.add_columns(record, _list_other_columns(record))
        if EXPECTATION_NAMES.isdisjoint(row):
            unused.add_unchecked_case(unused_columns, line, row_number)
    for (line, row, _), distinct_id in zip(
        tests, derive_distinct_ids([test[2] for test in tests]), strict=True
    ):
        yield line, {"id": distinct_id} | row


def _list_other_columns(record: dict[str, Any]) -> list[str]:
    """Return the columns of the test `record` that are not its variables, assertions or description."""
    if "vars" in record or "assert" in record:
        is_only_mark = isinstance(metadata := record.get("metadata"), dict) and [*metadata] == [
            "known_failure"
        ]
        used_columns = ("vars", "assert", "description", "metadata" if is_only_mark else None)
        return [name for name in record if name not in used_columns]
    return [
        name for name in record if re.match(f"__(?!expected|description|{_KNOWN_FAILURE_COLUMN[2:]}$)", name)
    ]


def _convert_test(
    record: dict[str, Any], column_map: Mapping[str, Sequence[str]], ignore: Collection[str]
) -> tuple[dict[str, Any], list[object]]:
    record = {name: value for name, value in record.items() if name not in ignore}
    if name := next((name for name in _UNSUPPORTED_OPTIONS if record.get(name)), None):
        raise BadValueError(
            f"raghelm cannot apply promptfoo's `{name}`", "Remove it, or list it in `suite.ignore`."
        )
    if "vars" in record or "assert" in record:
        raw_variables, assertions = record.get("vars"), _to_list(record.get("assert") or [])
        if not isinstance(raw_variables, dict) or not all(
            isinstance(assertion, dict) for assertion in assertions
        ):
            raise BadValueError(
                "the test's `vars` or `assert` is not defined inline",
                "Give `vars` as a mapping and `assert` as a list.",
            )
        # `transform` is unsupported: an assertion on part of the output could wrongly pass on the full
        # output.
        checks = [
            (
                "transform" if assertion.get("transform") else str(assertion.get("type")),
                assertion.get("value"),
            )
            for assertion in assertions
        ]
    else:
        raw_variables = {
            name: "" if cell is None else cell for name, cell in record.items() if name[:2] != "__"
        }
        checks = [
            _parse_assertion(cell) for name, cell in record.items() if name.startswith("__expected") and cell
        ]
    variables = {normalize_column_name(name): value for name, value in raw_variables.items()}
    fields = match_columns(
        variables, {name: CASE_ALIASES[name] for name in ("id", "query", "tags", "known_failure")}, column_map
    )
    if len(variables) == 1:
        fields.setdefault("query", list(variables))
    if "query" not in fields:
        require_columns(column_map, [variables])
        raise build_missing_query_error(variables)
    used_columns = {name for names in fields.values() for name in names}
    row = {name: value for name, value in variables.items() if name in used_columns}
    if "query" not in column_map:
        row["query"] = row.pop(fields["query"][0])
    if "metadata" not in column_map:
        row["metadata"] = {
            name: unwrap_cell(value)
            for name, value in raw_variables.items()
            if normalize_column_name(name) not in used_columns
        }
    if mark := get_known_failure(record.get("metadata")) or record.get(_KNOWN_FAILURE_COLUMN):
        row["known_failure"] = mark
    # The mark is not part of the test's identity.
    variables.pop("known_failure", None)
    query = str(variables[fields["query"][0]])
    enabled_checks = [
        (assertion_type, value)
        for assertion_type, value in checks
        if normalize_column_name(assertion_type) not in ignore
    ]
    return row | _build_expectations(enabled_checks), [query, variables, checks]


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _parse_assertion(cell: str) -> tuple[str, Any]:
    if not (match := _ASSERTION.fullmatch(str(cell))):
        return "equals", str(cell)
    assertion_type, value = match[1], (match[2] or "").strip()
    if assertion_type.endswith(("-all", "-any")):
        return assertion_type, [item.strip() for item in next(csv.reader([value], skipinitialspace=True), [])]
    return assertion_type, value


def _build_expectations(checks: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    alternative_hint = "Gate promptfoo's own output with `results:`"
    ignores_case = any("icontains" in assertion_type for assertion_type, _ in checks)
    for assertion_type, value in checks:
        if assertion_type not in _SUPPORTED_ASSERTIONS:
            hint = f"{alternative_hint}, or leave these out with `suite.ignore: [{assertion_type:.40}]`."
            raise BadValueError(f"raghelm cannot run the assertion `{assertion_type:.40}`", hint)
        field, is_case_sensitive = _SUPPORTED_ASSERTIONS[assertion_type]
        if any(isinstance(item, str) and re.search(r"\{[{%]|^file://", item) for item in _to_list(value)):
            message = f"the assertion `{assertion_type}` holds a template or a file"
            raise BadValueError(message, f"{alternative_hint}, or use a literal value.")
        if field in _SINGLE_VALUE_FIELDS and field in fields:
            raise BadValueError(
                f"the test has two assertions like `{assertion_type}`", "Keep one, or split the test."
            )
        if is_case_sensitive and ignores_case and not is_blank(value):
            _add_phrase_patterns(fields, field, _to_list(value))
            if field == "not_contains":
                continue
        elif is_case_sensitive is not None:
            fields["case_sensitive"] = is_case_sensitive
        _add_expectation(fields, field, assertion_type, value)
    return fields


def _add_phrase_patterns(fields: dict[str, Any], field: str, phrases: list[Any]) -> None:
    """Add patterns that check the letter case of `phrases`, in a test whose other phrases ignore it."""
    patterns = [re.escape(str(coerce_to_text(phrase))) for phrase in phrases]
    pattern_field = "not_matches" if field == "not_contains" else "matches"
    fields.setdefault(pattern_field, []).extend(["|".join(patterns)] if field == "contains_any" else patterns)


def _add_expectation(fields: dict[str, Any], field: str, assertion_type: str, value: Any) -> None:
    if field == "declines":
        fields[field] = assertion_type == "is-refusal"
    elif field == "json_schema":
        fields[field] = value or {}
    elif is_blank(value) and field != "expected_answer":
        raise BadValueError(f"the assertion `{assertion_type}` has no value", "Give it one.")
    elif field == "rubric":
        fields[field] = "\n".join([*_to_list(fields.get(field, [])), str(value)])
    elif assertion_type.endswith("starts-with"):
        fields.setdefault(field, []).append(rf"\A{re.escape(str(coerce_to_text(value)))}")
    else:
        fields.setdefault(field, []).extend(_to_list(value))
