"""Read the text of the cells of an Excel workbook, without materializing its empty cells or merged ranges."""

import re
import warnings
from bisect import bisect_left, bisect_right
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import takewhile
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from raghelm_action.contracts.errors import InputError
from raghelm_action.datasets.cells import Cell, DateCell, NumberCell
from raghelm_action.files.archive import BoundedZipFile
from raghelm_action.files.limits import MAX_WORKBOOK_BYTES, MIB
from raghelm_action.files.source import SheetRowNumber, SourceFile

# The size that each cell of a table counts for in addition to its text, even if it is empty.
_CELL_BYTES = 8
# The digit placeholders of a number format, or literal text in a group. Colors and padding are in no group.
_FORMAT_TOKEN = re.compile(
    r'(?P<digits>[0#?][0#?,.]*|\.[0#?]+,*)|"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*]|\[[^]]*]|[_*].|(.)', re.DOTALL
)


class Worksheet(NamedTuple):
    title: str
    is_hidden: bool
    # The non-empty rows. Columns that are empty in every row are omitted.
    rows: list[tuple[int, list[str]]]
    # The error to raise if the rows are used, or None.
    error: InputError | None


def read_worksheets(file: SourceFile) -> list[Worksheet]:
    """Return the worksheets of `file` that are not empty."""
    file.validate_file(MAX_WORKBOOK_BYTES)
    try:
        with _XmlArchive(file.path) as archive, warnings.catch_warnings(action="ignore"):
            return _WorkbookReader(file, archive).read_worksheets()
    except InputError:
        raise
    # A corrupt workbook part can raise any exception, depending on its XML.
    except Exception:
        hint = "Save it again as an .xlsx file with no password, or as CSV."
        raise file.build_error(None, "the file is not a valid Excel workbook", hint) from None


class _XmlArchive(BoundedZipFile):
    def open(self, name: Any, *args: Any, **kwargs: Any) -> IO[bytes]:
        """Open the part `name`. Raise ValueError if it has a DTD, whose entities could expand."""

        def reject_doctype(*_: object) -> None:
            raise ValueError("a workbook part has a DTD")

        def stop_parsing(*_: object) -> None:
            raise StopIteration

        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler, parser.StartElementHandler = reject_doctype, stop_parsing
        with super().open(name) as stream, suppress(StopIteration):
            parser.ParseFile(stream)
        return super().open(name, *args, **kwargs)


class _CellParser(WorkSheetParser):
    def parse_cell(self, element: Any) -> Any:
        cell: Any = super().parse_cell(element)
        if cell["value"] is None and cell["data_type"] == "n" and element.find(FORMULA_TAG) is not None:
            cell["data_type"] = "f"
        return cell


class _WorkbookReader:
    """Uses openpyxl's parsers directly. `load_workbook` creates an object for each cell of a merged range."""

    def __init__(self, file: SourceFile, archive: _XmlArchive) -> None:
        self._file, self._archive, self._table_bytes = file, archive, 0
        self._validate_size(sum(member.file_size for member in archive.infolist()))
        reader: Any = ExcelReader(file.path, read_only=True, data_only=True, keep_links=False)
        reader.archive.close()
        reader.archive = archive
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        apply_stylesheet(archive, reader.wb)
        self._workbook, self._sheets = reader.wb, list(reader.parser.find_sheets())
        # Several sheets may reference one part.
        self._validate_size(sum(archive.getinfo(part.target).file_size for _, part in self._sheets))
        # Formatted once, so that the cells that share a string also share its memory.
        self._shared_strings = [_format_cell(text, "") for text in reader.shared_strings]

    def read_worksheets(self) -> list[Worksheet]:
        worksheets = (
            self._read_worksheet(sheet.name, sheet.state != "visible", part.target)
            for sheet, part in self._sheets
            if "chartsheet" not in part.Type
        )
        return [worksheet for worksheet in worksheets if worksheet.rows]

    def _validate_size(self, byte_count: int) -> None:
        if byte_count > MAX_WORKBOOK_BYTES:
            message = f"the workbook's uncompressed size exceeds {MAX_WORKBOOK_BYTES // MIB} MiB"
            raise self._file.build_error(None, message, "Save it as CSV.")

    def _add_table_bytes(self, byte_count: int) -> None:
        self._table_bytes += byte_count
        self._validate_size(self._table_bytes)

    def _read_worksheet(self, title: str, is_hidden: bool, part_name: str) -> Worksheet:
        rows: dict[int, dict[int, str]] = {}
        workbook, error = self._workbook, None
        with self._archive.open(part_name) as stream:
            formats = (workbook._date_formats, workbook._timedelta_formats)
            parser = _CellParser(stream, self._shared_strings, True, workbook.epoch, *formats)
            for cell in (cell for _, cells in parser.parse() for cell in cells):
                if cell["data_type"] == "f" and not error:
                    error = self._build_formula_error(SheetRowNumber(cell["row"], title), cell["column"])
                elif cell["value"] is not None and (text := self._get_text(cell)):
                    self._add_table_bytes(len(text))
                    rows.setdefault(cell["row"], {})[cell["column"]] = text
        self._fill_merged_ranges(rows, getattr(parser.merged_cells, "mergeCell", ()))
        columns = sorted(set[int]().union(*rows.values()))
        self._add_table_bytes(len(rows) * len(columns) * _CELL_BYTES)
        table: list[tuple[int, list[str]]] = [
            (SheetRowNumber(row_number, title), [row.get(column, "") for column in columns])
            for row_number, row in sorted(rows.items())
            if row
        ]
        return Worksheet(title, is_hidden, table, error)

    def _build_formula_error(self, row_number: SheetRowNumber, column: int) -> InputError:
        message = f"the formula in {get_column_letter(column)}{row_number} has never been calculated"
        return self._file.build_error(row_number, message, "Open the workbook in a spreadsheet, and save it.")

    def _get_text(self, cell: dict[str, Any]) -> str:
        if isinstance(value := cell["value"], Cell):
            return value
        format_id = self._workbook._cell_styles[cell["style_id"] or 0].numFmtId
        if format_id < BUILTIN_FORMATS_MAX_SIZE:
            return _format_cell(value, BUILTIN_FORMATS.get(format_id, "General"))
        return _format_cell(value, self._workbook._number_formats[format_id - BUILTIN_FORMATS_MAX_SIZE])

    def _fill_merged_ranges(self, rows: dict[int, dict[int, str]], merged_ranges: Any) -> None:
        """Copy the text of each range to its first column in the `rows` that it spans. Clear its others."""
        row_numbers = sorted(rows)
        for merged_range in merged_ranges:
            first_column, first_row, last_column, last_row = merged_range.bounds
            text = rows.get(first_row, {}).get(first_column, "")
            for index in range(bisect_left(row_numbers, first_row), bisect_right(row_numbers, last_row)):
                row = rows[row_numbers[index]]
                self._add_table_bytes(len(text) + (len(row) + 1) * _CELL_BYTES)
                for column in [column for column in row if first_column <= column <= last_column]:
                    del row[column]
                if text:
                    row[first_column] = text


def _format_cell(value: object, number_format: str) -> Cell:
    """Return `value` as the spreadsheet displays it with `number_format`, but without rounding."""
    if isinstance(value, date | time | timedelta):
        text = str(value).removesuffix(" 00:00:00")
        return Cell(text) if number_format.replace("\\", "").startswith("yyyy-mm-dd") else DateCell(text)
    if isinstance(value, bool):
        return Cell(str(value).lower())
    if not isinstance(value, int | float):
        return Cell(re.sub(r"(_x000D_|\r)\n?", "\n", str(value)).strip())
    cell = NumberCell(
        _format_number(Decimal(f"{value:.15g}" if isinstance(value, float) else value), number_format)
    )
    cell.number = float(f"{value:.15g}")
    return cell


def _format_number(number: Decimal, number_format: str) -> str:
    """Return `number` with the units and zeros of the first section of `number_format`, and no grouping."""
    tokens = list(takewhile(lambda token: token[0] != ";", _FORMAT_TOKEN.finditer(number_format)))
    placeholders = [token["digits"] for token in tokens if token["digits"]]
    # `General`, a fraction or a scientific format.
    if len(placeholders) != 1:
        return f"{number:f}"
    integer_format, _, fraction_format = placeholders[0].partition(".")
    # Each trailing comma divides by 1,000, as in `0.0,"k"`.
    thousands_count = len(placeholders[0]) - len(placeholders[0].rstrip(","))
    exponent = 2 * any(token[0] == "%" for token in tokens) - 3 * thousands_count
    integer, _, fraction = f"{abs(number).scaleb(exponent).normalize():f}".partition(".")
    digits = f"{integer.zfill(integer_format.count('0'))}.{fraction.ljust(fraction_format.count('0'), '0')}"
    parts = (
        digits.removesuffix(".") if token["digits"] else next(filter(None, token.groups()), "")
        for token in tokens
    )
    return "-" * (number < 0) + "".join(parts).strip()
