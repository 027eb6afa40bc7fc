"""Read the rows below the header of a CSV file, a TSV file or the worksheets of a workbook."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, tee, zip_longest
from typing import Any

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.cells import Cell, NumberCell, SemicolonCell
from raghelm_action.datasets.fields import (
    EXPECTATION_NAMES,
    QUERY_NAMES,
    STANDARD_NAMES,
    get_column_names,
    normalize_column_name,
)
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.limits import MAX_LINE_BYTES
from raghelm_action.files.source import SourceFile
from raghelm_action.metrics.formatting import format_count

DELIMITERS = ",\t;|"
_MAX_HEADER_SEARCH_LINES = 1000
# Past this many lines, a header needs two standard names, because a cell such as `error` may be data.
_HEAD_LINES = 30
_MAX_TITLE_ROWS = 5
# The names that pandas and R give to the row index column.
_INDEX_COLUMN = re.compile(r"unnamed_\d+|")
# A Markdown code fence, or the separator row below the header of a Markdown table.
_MARKDOWN = re.compile(r"```\w*|(:?-{3,}+:?)++")
_SUMMARY_LABEL = re.compile(
    r"(grand )?totals?|sum|average|avg|mean|median|overall|summe|gesamt|moyenne|合计", re.I
)
_NUMERIC_CELL = re.compile(r"[-+$]?[\d.,\s]*%?|#[A-Z/0]+[!?]?")


def read_csv_records(
    file: SourceFile, header_names: Collection[str], headerless_columns: Sequence[str], unused: UnusedParts
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Return the rows of `file` with their line numbers. An empty cell is None.

    `headerless_columns` names the columns of a tab-separated file that has no header.
    """
    csv.field_size_limit(MAX_LINE_BYTES)
    lines, search_lines = tee(file.read_lines())
    head = list(islice(search_lines, _HEAD_LINES))
    header_match = _find_header(
        ([_split_line(line, candidate) for candidate in DELIMITERS] for line in chain(head, search_lines)),
        header_names,
    )
    if (
        not header_match
        and headerless_columns
        and all(line.count("\t") == len(headerless_columns) - 1 for line in head if line.strip())
    ):
        rows = _read_csv_rows(file, lines, "\t", 0, csv.QUOTE_NONE)
        return _build_records(file, chain([(0, list(headerless_columns))], rows), Cell, unused)
    if file.path.suffix.lower() == ".txt" and _is_question_list(head, bool(header_match)):
        return (
            (line_number, {"query": line.strip()})
            for line_number, line in enumerate(lines, 1)
            if line.strip()
        )
    header_index, delimiter = (
        (header_match[0], DELIMITERS[header_match[1]]) if header_match else _guess_header(head)
    )
    preamble = [_split_line(line, delimiter) for line in islice(lines, header_index)]
    rows = _read_csv_rows(file, lines, delimiter, header_index)
    return _build_records(file, rows, SemicolonCell if delimiter == ";" else Cell, unused, preamble)


def read_workbook_records(
    file: SourceFile, header_names: Collection[str], unused: UnusedParts
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the rows of the visible worksheets that have a query column, and report the others to `unused`.

    If none has one, use those with a recognized header, or else the first.
    """
    from raghelm_action.datasets.workbook import read_worksheets

    candidates = []
    for worksheet in read_worksheets(file):
        ignore_name = normalize_column_name(f"sheet {worksheet.title}")
        if worksheet.is_hidden:
            unused.add_part(ignore_name, f"hidden sheet '{worksheet.title:.60}'")
        elif ignore_name not in unused.ignored_names:
            header_match = _find_header(([cells] for _, cells in worksheet.rows), header_names)
            header_index = header_match[0] if header_match else 0
            names = set(map(normalize_column_name, worksheet.rows[header_index][1]))
            rank = 2 if _has_query_column(names, header_names) else int(bool(header_match))
            candidates.append((rank, worksheet, ignore_name, header_index, names))
    best_rank = max((rank for rank, *_ in candidates), default=0)
    for index, (rank, worksheet, ignore_name, header_index, names) in enumerate(candidates):
        preamble, rows = [cells for _, cells in worksheet.rows[:header_index]], worksheet.rows[header_index:]
        if rank == best_rank and (best_rank or not index):
            if worksheet.error:
                raise worksheet.error
            yield from _build_records(file, iter(rows), lambda cell: cell, unused, preamble)
        elif expectation_names := names & EXPECTATION_NAMES:
            message = f"the header has `{min(expectation_names)}` and no query column"
            error = BadValueError(message, "Name its queries as the other sheets do.")
            unused.add_expectations(ignore_name, rows[0][0], error)
        else:
            unused.add_part(ignore_name, f"sheet '{worksheet.title:.60}'")


def _has_query_column(names: set[str], header_names: Collection[str]) -> bool:
    """Return whether the header `names` has a query column, or one of `header_names` that the config maps.

    A fallback alias such as `text` also names other data, so it counts only beside an expectation.
    """
    query_names = QUERY_NAMES if names.isdisjoint(EXPECTATION_NAMES) else get_column_names("query")
    return not names.isdisjoint({*query_names, "turns", *set(header_names) - STANDARD_NAMES})


def _build_records(
    file: SourceFile,
    rows: Iterator[tuple[int, list[str]]],
    to_cell: Callable[[str], str],
    unused: UnusedParts,
    preamble: Iterable[list[str]] = (),
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each of `rows` after the first as a mapping keyed by the column names in the first.

    `preamble` has the rows above the header.
    """
    line, header = next(rows, (1, []))
    names = _parse_header(file, line, header)
    # A few rows that are narrower than the table are its title. Any others may be data.
    widths = [width for cells in preamble if (width := sum(map(bool, map(str.strip, cells))))]
    if len(widths) > _MAX_TITLE_ROWS or max(widths, default=0) >= max(2, sum(map(bool, names))):
        unused.add_part("preamble", f"{format_count(len(widths), 'row')} above the header at row {line}")
    unnamed_indexes = [index for index, name in enumerate(names) if index and not name]
    for line, cells in rows:
        if cells == header or _is_markdown_row(cells):
            continue
        if _is_summary_row(cells):
            unused.add_part("summary_rows", f"summary row {line}")
            continue
        if any(cells[len(names) :]) or any(cells[index] for index in unnamed_indexes if index < len(cells)):
            hint = "Quote a cell that holds the delimiter, or name the column."
            raise file.build_error(line, "the row has a cell in a column with no header", hint)
        record = {name: to_cell(cell) if cell else None for name, cell in zip_longest(names, cells) if name}
        if not names[0] and cells[0] and not cells[0].isdecimal():
            # The first column is not a row index, so it has to be accounted for.
            record.setdefault("unnamed", to_cell(cells[0]))
        yield line, record


def _is_markdown_row(cells: list[str]) -> bool:
    return next(filter(None, cells))[0] in "`-:" and bool(_MARKDOWN.fullmatch("".join(cells)))


def _is_summary_row(cells: list[str]) -> bool:
    """Return whether `cells` has only a label such as "Total", and numbers."""
    first_cell = next(filter(None, cells))
    if len(first_cell) > 16 or not _SUMMARY_LABEL.fullmatch(first_cell.strip("*: ")):
        return False
    return len(cells) > 1 and all(
        isinstance(cell, NumberCell) or _NUMERIC_CELL.fullmatch(cell)
        for cell in cells
        if cell is not first_cell
    )


def _read_csv_rows(
    file: SourceFile,
    lines: Iterable[str],
    delimiter: str,
    skipped_line_count: int,
    quoting: Any = csv.QUOTE_MINIMAL,
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
    line = skipped_line_count + 1
    try:
        for cells in reader:
            if any(stripped_cells := [cell.strip() for cell in cells]):
                yield line, stripped_cells
            line = skipped_line_count + reader.line_num + 1
    except csv.Error as error:
        hint = 'Close each quote, and write a quote inside a quoted cell as "".'
        raise file.build_error(line, f"this is not valid CSV: {error}", hint) from None


def _split_line(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return []


def _find_header(lines: Iterable[list[list[str]]], header_names: Collection[str]) -> tuple[int, int] | None:
    """Return the index of the header line and of its best split, or None.

    `lines` holds the candidate splits of each line. The header is the first line that contains one of
    `header_names`, unless a later line has both more of them and more cells, in which case the first was a
    title.
    """
    best_counts, header_match = (0, 0), None
    for line_index, splits in enumerate(islice(lines, _MAX_HEADER_SEARCH_LINES)):
        if line_index == _HEAD_LINES:
            if header_match and best_counts[1] > 1:
                break
            best_counts = (1, 1)
        for split_index, split in enumerate(splits):
            cells = [cell for cell in split if cell.strip()]
            match_count = sum(
                len(cell) < 100 and normalize_column_name(cell) in header_names for cell in cells
            )
            if match_count > best_counts[0] and len(cells) > best_counts[1]:
                best_counts, header_match = (match_count, len(cells)), (line_index, split_index)
        # A line with two or more column names is the header. Below it, words such as "error" are data.
        if best_counts[0] > 1:
            break
    return header_match


def _is_question_list(head: list[str], has_header: bool) -> bool:
    """Return whether `head` looks like a list with one question per line."""
    lines = [line.strip() for line in head if line.strip()]
    if not lines or any("\t" in line for line in lines):
        return False
    is_question = [line.endswith(("?", "？", "؟")) for line in lines]
    is_table = has_header or any(all(delimiter in line for line in lines) for delimiter in DELIMITERS)
    return is_question[0] or (2 * sum(is_question) >= len(lines) and not is_table)


def _guess_header(head: list[str]) -> tuple[int, str]:
    """Return the index and delimiter of the first line with several cells, if no column name matches."""
    for index, line in enumerate(head):
        cell_counts = {delimiter: sum(map(bool, _split_line(line, delimiter))) for delimiter in DELIMITERS}
        if max(cell_counts.values()) > 1:
            return index, max(cell_counts, key=cell_counts.__getitem__)
    return 0, ","


def _parse_header(file: SourceFile, line: int, header: list[str]) -> list[str]:
    names = [normalize_column_name(cell) for cell in header]
    if names and _INDEX_COLUMN.fullmatch(names[0]):
        names[0] = ""
    if duplicate_names := [name for name, count in Counter(names).items() if name and count > 1]:
        raise file.build_error(line, f"two columns are named `{duplicate_names[0]}`", "Rename or remove one.")
    return names
