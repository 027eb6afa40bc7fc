"""Load cases from a suite's files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any
from unicodedata import normalize

from msgspec import Struct, field

from raghelm_action.contracts.case import Case, derive_case_id
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.case_rows import CaseReader, ParsedRow
from raghelm_action.datasets.cells import is_blank
from raghelm_action.datasets.column_errors import build_missing_query_error, require_columns
from raghelm_action.datasets.formats.qrels import QueryJudgments
from raghelm_action.datasets.joining import resolve_case_id
from raghelm_action.datasets.records import Record, build_file_error, build_row_error
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.source import SheetRowNumber, SourceFile
from raghelm_action.metrics.formatting import format_count
from raghelm_action.scanning.redaction import MAX_TAG_WORDS, redact_name

_TRIAL_COLUMNS = frozenset({"pass", "trial", "epoch"})


class SuiteFile(Struct):
    file: SourceFile
    table: Table
    options: ReadOptions
    # Whether the file also holds the target's recorded results.
    is_recorded: bool = False
    # Maps each row number to its case. Filled by `read_cases` if `is_recorded` is set.
    cases_by_row: dict[int, Case] = field(default_factory=dict)


def read_cases(suite_files: Sequence[SuiteFile], qrels: dict[str, QueryJudgments]) -> list[Case]:
    builder, unmatched_qrels = _SuiteBuilder(), dict(qrels)
    for suite_file in suite_files:
        file, unused, row_number, unjudged_count = suite_file.file, suite_file.options.unused, 0, 0
        for row_number, line, (values, unchecked_columns), is_trial in _read_case_rows(
            suite_file, bool(qrels)
        ):
            if judgments := qrels.get(values.get("id") or ""):
                values["relevant_ids"] = values.get("relevant_ids", {}) | judgments.grades
                unmatched_qrels.pop(values["id"], None)
            elif qrels and values.keys() <= {"id", "query", "tags", "metadata", "known_failure"}:
                # Skip a query without judgments: BEIR stores the queries of all splits in one file.
                unjudged_count += 1
                continue
            elif unchecked_columns:
                unused.add_unchecked_case(unchecked_columns, line, row_number)
            values.update(file=file.name, line=line)
            if isinstance(line, SheetRowNumber):
                values.update(line=int(line), sheet=line.sheet)
            try:
                case = builder.add_case(values, row_number, suite_file.is_recorded, is_trial)
            except BadValueError as error:
                raise build_row_error(file, line, row_number, error) from None
            if suite_file.is_recorded:
                suite_file.cases_by_row[row_number] = case
        if unjudged_count:
            unused.add_part("unjudged_queries", f"{format_count(unjudged_count, 'row')} with no judgment")
        if not row_number:
            raise file.build_error(
                None, "the file holds no cases", "Add one, or remove the file from `suite.cases`."
            )
    _reject_unmatched_qrels(unmatched_qrels)
    return list(builder.cases.values())


def build_cases_from_qrels(qrels: dict[str, QueryJudgments]) -> list[Case]:
    """Build cases without query text from `qrels`, which is sufficient to score a recorded run."""
    return [
        Case(
            resolve_case_id(query_id, None),
            "",
            relevant_ids=judgments.grades,
            file=judgments.file.name,
            line=judgments.line,
        )
        for query_id, judgments in qrels.items()
    ]


class _SuiteBuilder:
    """Accumulates cases and enforces unique ids."""

    def __init__(self) -> None:
        self.cases: dict[str, Case] = {}
        # The row number of each case, for error messages about files without line numbers.
        self._row_numbers: dict[str, int] = {}
        self._duplicate_counts: Counter[str] = Counter()
        self._tag_cache: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._tag_spellings: dict[str, str] = {}

    def add_case(self, values: dict[str, Any], row_number: int, is_recorded: bool, is_trial: bool) -> Case:
        raw_id = values.pop("id", None)
        if "tags" in values:
            values["tags"] = self._intern_tags(values["tags"])
        case = _build_case(
            resolve_case_id(raw_id, values["query"] if raw_id else _build_identity_text(values)), values
        )
        first_case = self.cases.setdefault(case.id, case)
        if first_case is not case and is_recorded and not (raw_id or is_trial):
            # Tool output has no ids and may repeat a query. Each row becomes a separate case.
            content_hash = case.content_hash
            self._duplicate_counts[content_hash] += 1
            occurrence = self._duplicate_counts[content_hash] + (content_hash == first_case.content_hash)
            case = _build_case(
                derive_case_id(content_hash if occurrence == 1 else f"{content_hash} {occurrence}"), values
            )
            first_case = self.cases.setdefault(case.id, case)
        if first_case is not case and not (is_trial and first_case.content_hash == case.content_hash):
            raise self._build_duplicate_error(first_case, bool(raw_id))
        if case.line is None:
            self._row_numbers.setdefault(case.id, row_number)
        return first_case

    def _build_duplicate_error(self, first_case: Case, has_id: bool) -> BadValueError:
        location = (
            f"{first_case.file}:{first_case.line}"
            if first_case.line
            else f"row {self._row_numbers[first_case.id]} of {first_case.file}"
        )
        location += f" in sheet '{first_case.sheet:.60}'" if first_case.sheet else ""
        if has_id:
            return BadValueError(
                f"the id '{first_case.id}' is already used at {location}", "Give each case its own id."
            )
        return BadValueError(f"the query repeats the one at {location}", "Remove one, or give each an `id`.")

    def _intern_tags(self, tags: tuple[str, ...]) -> tuple[str, ...]:
        """Return the shared, publishable tuple for `tags`.

        Raise BadValueError if a tag has two spellings, because a gate on one spelling would miss the other.
        """
        if tags not in self._tag_cache:
            normalized_tags = (normalize("NFC", tag.encode(errors="replace").decode()) for tag in tags)
            self._tag_cache[tags] = tuple(redact_name(tag, MAX_TAG_WORDS) for tag in normalized_tags)
            for tag in self._tag_cache[tags]:
                first_spelling = self._tag_spellings.setdefault(
                    normalize("NFKC", tag).casefold().rstrip("."), tag
                )
                if first_spelling != tag:
                    raise BadValueError(
                        f"the tag '{tag:.60}' is also spelled '{first_spelling:.60}'", "Use one spelling."
                    )
        return self._tag_cache[tags]


def _build_identity_text(values: dict[str, Any]) -> str:
    """Return the text from which the id of a case without one is derived.

    It includes the history, every turn and `inject`, because many cases share a first or follow-up query.
    """
    if values.keys().isdisjoint(("history", "turns", "inject")):
        return str(values["query"])
    history_texts = [message["content"] for message in values.get("history", ())]
    queries = [turn["query"] for turn in values.get("turns", [values])]
    return "\n".join([*history_texts, *queries, *filter(None, [values.get("inject")])])


def _build_case(case_id: str, values: dict[str, Any]) -> Case:
    if "turns" not in values:
        return Case(case_id, **values)
    shared_values: dict[str, Any] = {key: values.get(key) for key in ("metadata", "file", "line", "sheet")}
    shared_values["inject"] = values.get("inject", "")
    conversation_values = {key: value for key, value in values.items() if key != "turns"}
    return Case(
        case_id,
        **conversation_values,
        turns=tuple(Case(case_id, **turn, **shared_values) for turn in values["turns"]),
    )


def _reject_unmatched_qrels(unmatched_qrels: dict[str, QueryJudgments]) -> None:
    for query_id, judgments in unmatched_qrels.items():
        message = f"the judged query '{resolve_case_id(query_id, None)}' is not among the cases"
        message += f", nor are {len(unmatched_qrels) - 1:,} more" if len(unmatched_qrels) > 1 else ""
        raise judgments.file.build_error(
            judgments.line, message, "Give the cases and the judgments the same ids."
        )


def _read_suite_records(suite_file: SuiteFile) -> Iterator[Record]:
    table, file = suite_file.table, suite_file.file
    if table.format == "promptfoo" and not suite_file.is_recorded:
        hint = "Name it in `results:` too, or use the tests as the suite."
        raise file.build_error(None, "the file is promptfoo's output", hint)
    if table.suite_error:
        raise build_file_error(file, table.suite_error)
    rows = iter(table.rows)
    if (first_record := next(rows, None)) is None:
        return rows
    rows = chain([first_record], rows)
    if any(name in ("vars", "assert") or name.startswith("__expected") for name in first_record[1]):
        from raghelm_action.datasets.formats.promptfoo_tests import convert_tests

        return convert_tests(file, rows, suite_file.options)
    return rows


def _read_case_rows(
    suite_file: SuiteFile, has_qrels: bool
) -> Iterator[tuple[int, int | None, ParsedRow, bool]]:
    """Yield each row's number, line and case fields, and whether the row is one of several trials."""
    column_map, sample_rows = suite_file.options.columns, []
    readers: dict[tuple[str, ...], tuple[CaseReader, bool]] = {}
    for row_number, (line, row) in enumerate(_read_suite_records(suite_file), 1):
        try:
            if (keys := tuple(row)) not in readers:
                is_trial = (
                    bool(column_map["pass"]) if "pass" in column_map else not _TRIAL_COLUMNS.isdisjoint(keys)
                )
                readers[keys] = _build_case_reader(row, suite_file, has_qrels), is_trial
                sample_rows.append(row)
            reader, is_trial = readers[keys]
            parsed_row = reader.read_row(row)
            if "query" not in (values := parsed_row.values):
                if all(map(is_blank, row.values())):
                    continue
                # Recorded results are never sent to a target, so an id without a query is sufficient.
                if not (suite_file.is_recorded and "id" in values):
                    raise _build_empty_query_error(row, reader, column_map)
                values["query"] = ""
        except ValueError as error:
            raise build_row_error(suite_file.file, line, row_number, error) from None
        yield row_number, line, parsed_row, is_trial
    sample_rows += (
        dict.fromkeys(keys) for reader, _ in readers.values() for keys in reader.list_turn_columns()
    )
    try:
        require_columns(column_map, sample_rows)
    except ValueError as error:
        raise build_file_error(suite_file.file, error) from None


def _build_case_reader(row: dict[str, Any], suite_file: SuiteFile, has_qrels: bool) -> CaseReader:
    options, excluded_columns = suite_file.options, set[str]()
    # Drop metadata columns: in results they vary between runs, and in BEIR they reveal the relevant
    # documents.
    if "metadata" not in options.columns and (suite_file.is_recorded or (has_qrels and "text" in row)):
        excluded_columns = {name for name in row if "metadata" in name}.difference(*options.columns.values())
    return CaseReader(
        row, options, suite_file.is_recorded, excluded_columns, suite_file.table.has_explicit_scores
    )


def _build_empty_query_error(
    row: dict[str, Any], reader: CaseReader, column_map: Mapping[str, Sequence[str]]
) -> BadValueError:
    if "query" in reader.fields:
        return BadValueError(f"`{reader.fields['query'][0]}` is empty", "Fill it in, or remove the row.")
    require_columns({"query": column_map.get("query", ())}, [row])
    return build_missing_query_error(row)
