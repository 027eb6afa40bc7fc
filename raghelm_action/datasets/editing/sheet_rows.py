"""Edits the cells of a CSV file or a workbook."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any
from xml.dom import minidom
from zipfile import ZipFile

from raghelm_action.datasets.editing.splices import Splice, apply_splices, list_line_offsets
from raghelm_action.datasets.fields import normalize_column_name
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.sheet import DELIMITERS

# The new text of cells, by normalized column name.
type CellTexts = Mapping[str, str]


def edit_csv(text: str, records: Sequence[Record], cells_by_row: Mapping[int, CellTexts]) -> str:
    """Return `text` with `cells_by_row`, which is keyed by index in `records`. Absent columns are added."""
    line_offsets, (first_line, first_row) = list_line_offsets(text), records[0]
    header_offset, delimiter, names = max(
        (start, delimiter, names)
        for start in line_offsets[: (first_line or 1) - 1]
        for delimiter in reversed(DELIMITERS)
        if _is_header(names := _split_header(text, start, delimiter), first_row)
    )
    new_names = sorted({name for cells in cells_by_row.values() for name in cells}.difference(names))
    names += new_names
    cells_by_offset = {header_offset: dict(zip(new_names, new_names, strict=True))} | {
        line_offsets[(line or 1) - 1]: cells_by_row.get(index, {})
        for index, (line, _) in enumerate(records)
        if new_names or index in cells_by_row
    }
    splices: list[Splice] = []
    for offset, cells in cells_by_offset.items():
        spans = list(_iter_cell_spans(text, offset, delimiter))
        for index, name in enumerate(names):
            cell = _quote_cell(cells.get(name, ""), delimiter)
            if index >= len(spans):
                splices.append(Splice(spans[-1][1], spans[-1][1], delimiter + cell))
            elif name in cells:
                splices.append(Splice(*spans[index], cell))
    return apply_splices(text, splices)


def _split_header(text: str, offset: int, delimiter: str) -> list[str]:
    """Return the column names in the record at `offset`. A quoted name may have a line break."""
    line = text[offset : max(_iter_cell_spans(text, offset, delimiter))[1]]
    return list(
        map(normalize_column_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
    )


def _is_header(names: Sequence[str], row: Mapping[str, object]) -> bool:
    """Return whether `names` has the columns of `row`, apart from an index column and computed ones."""
    return len(common_names := row.keys() & names) >= max(1, sum(map(bool, names[1:]))) and (
        len(common_names) > 1 or len(row) == 1
    )


def _iter_cell_spans(text: str, offset: int, delimiter: str) -> Iterator[tuple[int, int]]:
    cell_pattern = re.compile(rf' *"(?:[^"]++|"")*+"|[^{delimiter}\r\n]*')
    while match := cell_pattern.match(text, offset):
        yield match.span()
        if not text.startswith(delimiter, match.end()):
            return
        offset = match.end() + 1


def _quote_cell(cell: str, delimiter: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if re.search(rf'["\r\n{delimiter}]', cell) else cell


def edit_workbook(content: bytes, records: Sequence[Record], cells_by_row: Mapping[int, CellTexts]) -> bytes:
    """As `edit_csv`. It patches the XML, because saving with openpyxl drops charts and formulas' values."""
    from openpyxl import load_workbook

    cells_by_sheet: dict[str, dict[int, CellTexts]] = defaultdict(dict)
    row_by_sheet = {}
    for index, cells in cells_by_row.items():
        line: Any = records[index][0]
        cells_by_sheet[line.sheet][int(line)], row_by_sheet[line.sheet] = cells, records[index][1]
    workbook: Any = load_workbook(BytesIO(content), read_only=True, data_only=True)
    output, parts = BytesIO(), {}
    with ZipFile(BytesIO(content)) as source, ZipFile(output, "w") as destination:
        for title, cells_by_line in cells_by_sheet.items():
            (sheet := workbook[title]).reset_dimensions()
            rows = (
                [normalize_column_name("" if value is None else str(value)) for value in values]
                for values in sheet.iter_rows(min_row=1, min_col=1, values_only=True)
            )
            header = next(pair for pair in enumerate(rows, 1) if _is_header(pair[1], row_by_sheet[title]))
            parts[sheet._worksheet_path] = _edit_worksheet(
                source.read(sheet._worksheet_path), *header, cells_by_line
            )
        for member in source.infolist():
            destination.writestr(member, parts.get(member.filename) or source.read(member))
    return output.getvalue()


def _edit_worksheet(
    xml: bytes, header_line: int, names: list[str], cells_by_line: dict[int, CellTexts]
) -> bytes:
    document = minidom.parseString(xml)
    new_names = sorted({name for cells in cells_by_line.values() for name in cells}.difference(names))
    while not names[-1]:
        names.pop()
    names += new_names
    cells_by_line[header_line] = dict(zip(new_names, new_names, strict=True))
    for row in document.getElementsByTagNameNS("*", "row"):
        for name, text in cells_by_line.get(int(row.getAttribute("r")), {}).items():
            _set_cell(row, names.index(name) + 1, text)
    # The dimension is optional, and would exclude a new column.
    for dimension in document.getElementsByTagNameNS("*", "dimension"):
        assert dimension.parentNode
        dimension.parentNode.removeChild(dimension)
    return document.toxml(encoding="UTF-8")


def _set_cell(row: Any, column_number: int, text: str) -> None:
    """Make the cell of `row` an inline string, which a spreadsheet never evaluates, and keep its style."""
    from openpyxl.utils import coordinate_to_tuple, get_column_letter

    def append_element(parent: Any, name: str) -> Any:
        return parent.appendChild(row.ownerDocument.createElement(row.tagName.removesuffix("row") + name))

    cells = {
        coordinate_to_tuple(cell.getAttribute("r"))[1]: cell for cell in row.getElementsByTagNameNS("*", "c")
    }
    cell = append_element(row, "c")
    cell.setAttribute("r", f"{get_column_letter(column_number)}{row.getAttribute('r')}")
    cell.setAttribute("t", "inlineStr")
    append_element(append_element(cell, "is"), "t").appendChild(row.ownerDocument.createTextNode(text))
    row.insertBefore(cell, next((other for number, other in cells.items() if number >= column_number), None))
    if row.hasAttribute("spans"):
        row.removeAttribute("spans")
    if old_cell := cells.get(column_number):
        if old_cell.getElementsByTagNameNS("*", "f"):
            raise ValueError("the cell has a formula")
        cell.setAttribute("s", old_cell.getAttribute("s") or "0")
        row.removeChild(old_cell)
