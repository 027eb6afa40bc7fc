"""Read relevance judgments from TREC's `query 0 document grade` lines, or from a table such as BEIR's."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from msgspec import Struct, field

from raghelm_action.datasets.cells import Cell, parse_cell_id, parse_cell_number
from raghelm_action.datasets.fields import collect_column_names, match_columns, normalize_column_name
from raghelm_action.datasets.records import build_row_error, detect_syntax, read_records
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.source import SourceFile

_QRELS_ALIASES = {
    "query_id": "qid topic | query",
    "corpus_id": "doc_id docid docno document_id pid |",
    "score": "relevance rel grade | label",
}
_FORMAT_HINT = "Write `query 0 document grade` on each line, or BEIR's `query-id`, `corpus-id` and `score`."

Judgment = tuple[int, str, str, str]


class QueryJudgments(Struct):
    """The relevance grades of one query, and the file and line of its first judgment."""

    file: SourceFile
    line: int
    grades: dict[str, int] = field(default_factory=dict)


def read_qrels(
    files: Iterable[SourceFile], get_unused: Callable[[SourceFile], UnusedParts]
) -> dict[str, QueryJudgments]:
    qrels: dict[str, QueryJudgments] = {}
    for file in files:
        line = 0
        for line, query_id, document_id, raw_grade in (
            _read_table_judgments(file, get_unused(file)) if _has_header(file) else _read_trec_judgments(file)
        ):
            if (grade := _parse_grade(raw_grade)) is None or not query_id or not document_id:
                raise file.build_error(line, "this is not a judgment with an integer grade", _FORMAT_HINT)
            judgments = qrels.get(query_id) or qrels.setdefault(query_id, QueryJudgments(file, line))
            if judgments.grades.setdefault(document_id, grade) != grade:
                raise file.build_error(
                    line, "the document already has another grade for this query", "Keep one."
                )
        if not line:
            raise file.build_error(None, "the file holds no judgments", _FORMAT_HINT)
    return qrels


def _parse_grade(text: str) -> int | None:
    try:
        number = float(text) if text.isdigit() else parse_cell_number(Cell(text))
        return int(number) if number is not None and not number % 1 else None
    except ValueError:
        return None


def _has_header(file: SourceFile) -> bool:
    if detect_syntax(file) != "csv":
        return True
    rows = (re.split(r"[\t,;|]", line) for line in islice(file.read_lines(), 10))
    return any(
        len(collect_column_names(_QRELS_ALIASES) & set(map(normalize_column_name, cells))) > 1
        for cells in rows
    )


def _read_table_judgments(file: SourceFile, unused: UnusedParts) -> Iterator[Judgment]:
    columns: list[str] = []
    records = read_records(file, collect_column_names(_QRELS_ALIASES), unused=unused)
    for row_number, (line, row) in enumerate(records, 1):
        try:
            columns = columns or [
                match_columns(row, _QRELS_ALIASES, {}).get(name, [""])[0] for name in _QRELS_ALIASES
            ]
            query_id, document_id, grade = (
                parse_cell_id(row[name]) if row.get(name) is not None else "" for name in columns
            )
        except ValueError as error:
            raise build_row_error(file, line, row_number, error) from None
        if len(row) > len(columns):
            unused.add_columns(row, [name for name in row if name not in columns])
        yield line or row_number, query_id, document_id, grade


def _read_trec_judgments(file: SourceFile) -> Iterator[Judgment]:
    """Yield the judgments of a file with no header: four columns in TREC format, or three in BEIR format."""
    column_count = 0
    for line, text in enumerate(file.read_lines(), 1):
        if (cells := text.split()) and not cells[0].startswith("#"):
            column_count = column_count or len(cells)
            if len(cells) != column_count or column_count not in (3, 4):
                raise file.build_error(line, "this is not a judgment", _FORMAT_HINT)
            yield line, cells[0], cells[-2], cells[-1]
