"""Applies edits to one suite file. An edit is kept only if reading the result gives exactly that change."""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.sources import SuiteConfig
from raghelm_action.datasets.case_rows import CaseReader
from raghelm_action.datasets.cells import parse_cell_value
from raghelm_action.datasets.editing.json_rows import edit_json, edit_json_lines
from raghelm_action.datasets.editing.sheet_rows import edit_csv, edit_workbook
from raghelm_action.datasets.editing.splices import FieldValue, RowEdit
from raghelm_action.datasets.editing.yaml_rows import edit_yaml
from raghelm_action.datasets.fields import get_raw_name, normalize_column_name
from raghelm_action.datasets.records import find_rows
from raghelm_action.datasets.suite import SuiteFile, read_cases
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.datasets.table_reader import open_table
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.source import SourceFile
from raghelm_action.files.yaml_document import parse_yaml

_EDITABLE_FORMATS = ("jsonl", "json", "yaml", "csv", "xlsx")
# Text that the reader does not split and that a spreadsheet does not evaluate. Any other is a JSON list.
_PLAIN_ANSWER = re.compile(r"[^\s=+\-@＝＋－＠\[{#].*", re.DOTALL)
_PLAIN_PHRASE = re.compile(r"\w[\w .%$]*")


class FieldEdit(NamedTuple):
    # The `unkeyed_id` of the case.
    case_id: str
    turn_index: int | None
    # The name of a field of `Case`.
    field: str
    value: FieldValue


class SuiteFileEditor:
    def __init__(self, file: SourceFile, suite: SuiteConfig) -> None:
        self._file, self._suite, self._content = file, suite, file.path.read_bytes()
        self._table, self._options, cases = self._read_file(file)
        self._records = list(self._table.rows)
        self._fields_by_case = {case.id: _collect_fields(case) for case in cases}
        row_indexes_by_line = defaultdict(list)
        for index, (line, _) in reversed(list(enumerate(self._records))):
            row_indexes_by_line[getattr(line, "sheet", None), line].append(index)
        self._row_indexes = {
            case.id: indexes.pop()
            for case in cases
            if (indexes := row_indexes_by_line[case.sheet, case.line])
        }

    def apply_edits(self, edits: Sequence[FieldEdit]) -> tuple[bytes, list[FieldEdit]]:
        """Return the new content of the file, and the edits that it lacks. Nothing is written."""
        if self._table.format not in _EDITABLE_FORMATS:
            return self._content, list(edits)
        content, applied_edits, rejected_edits = self._content, list[FieldEdit](), list[FieldEdit]()
        # Bisect a failing group, so that one edit that cannot be written does not block the others.
        groups = [list(edits)]
        while groups:
            if new_content := self._render_and_verify([*applied_edits, *(group := groups.pop())]):
                content = new_content
                applied_edits += group
            elif middle := len(group) // 2:
                groups += [group[middle:], group[:middle]]
            else:
                rejected_edits += group
        return content, rejected_edits

    def _read_file(self, file: SourceFile) -> tuple[Table, ReadOptions, list[Case]]:
        options = ReadOptions.from_columns(UnusedParts(file, self._suite.ignore), self._suite.columns.items())
        table = open_table(file, options)
        table.rows = list(table.rows)
        return table, options, read_cases([SuiteFile(file, table, options)], {})

    def _render_and_verify(self, edits: Sequence[FieldEdit]) -> bytes | None:
        """Return the content with `edits`, or None unless its cases differ by exactly `edits`."""
        # These errors mean that a row has a structure that the editors do not support.
        with suppress(InputError, LookupError, ValueError, StopIteration), TemporaryDirectory() as directory:
            expected = self._fields_by_case | {
                edit.case_id: deepcopy(self._fields_by_case[edit.case_id]) for edit in edits
            }
            for edit in edits:
                fields = expected[edit.case_id]
                (fields if edit.turn_index is None else fields["turns"][edit.turn_index])[edit.field] = (
                    edit.value
                )
            content = self._render([row_edit for edit in edits for row_edit in self._iter_row_edits(edit)])
            (path := Path(directory, self._file.path.name)).write_bytes(content)
            cases = self._read_file(replace(self._file, path=path))[2]
            if {case.id: _collect_fields(case) for case in cases} == expected:
                return content
        return None

    def _iter_row_edits(self, edit: FieldEdit) -> Iterator[RowEdit]:
        """Yield the edit of the column that holds the field, and clear any other column mapped to it."""
        line, row = self._records[row_index := self._row_indexes[edit.case_id]]
        field = "expected_answer" if edit.field == "expected_answers" else edit.field
        path: tuple[str | int, ...] = ()
        if edit.turn_index is not None:
            path = (self._match_columns(row, "turns")[0], edit.turn_index)
            turn = parse_cell_value(row[str(path[0])])[edit.turn_index]
            row = dict.fromkeys(map(normalize_column_name, turn if isinstance(turn, dict) else ()))
        for index, column in enumerate(self._match_columns(row, field)):
            yield RowEdit(row_index, line, (*path, column), [] if index else edit.value)

    def _match_columns(self, row: dict[str, Any], field: str) -> Sequence[str]:
        """Return the columns of `row` that hold `field`, or else the name of the column to add."""
        columns = CaseReader(row, self._options, is_recorded=False).fields.get(field)
        return columns or self._options.columns.get(field, ())[:1] or [field]

    def _render(self, edits: list[RowEdit]) -> bytes:
        if (syntax := self._table.format) == "xlsx":
            return edit_workbook(self._content, self._records, self._build_cells(edits))
        text, unused = self._content.decode("utf-8-sig"), UnusedParts(self._file)
        if syntax == "csv":
            text = edit_csv(text, self._records, self._build_cells(edits))
        elif syntax == "jsonl":
            text = edit_json_lines(text, edits)
        elif syntax == "json":
            text = edit_json(text, edits, find_rows(self._file, json.loads(text), unused)[0])
        else:
            text = edit_yaml(
                text, edits, find_rows(self._file, parse_yaml(self._file, text).value, unused)[0]
            )
        return text.encode("utf-8-sig" if self._content.startswith(codecs.BOM_UTF8) else "utf-8")

    def _build_cells(self, edits: list[RowEdit]) -> dict[int, dict[str, str]]:
        """Return the new text of each edited cell. The turns of a conversation are JSON in one cell."""
        cells_by_row: dict[int, dict[str, str]] = defaultdict(dict)
        for row_index, _, (column, *turn_path), value in edits:
            cells, row, column = cells_by_row[row_index], self._records[row_index][1], str(column)
            if not turn_path:
                is_answer = column in self._match_columns(row, "expected_answer")
                cells[column] = _format_cell(value, _PLAIN_ANSWER if is_answer else _PLAIN_PHRASE)
                continue
            turns = json.loads(cells[column]) if column in cells else parse_cell_value(row[column])
            turns[turn_path[0]][get_raw_name(str(turn_path[1]))] = value
            cells[column] = json.dumps(turns, ensure_ascii=False)
        return cells_by_row


def _format_cell(value: FieldValue, plain_pattern: re.Pattern[str]) -> str:
    if not value or isinstance(value, str):
        return str(value or "")
    if isinstance(value, list) and len(value) == 1 and plain_pattern.fullmatch(value[0]):
        return value[0]
    return json.dumps(value, ensure_ascii=False)


def _collect_fields(case: Case) -> dict[str, Any]:
    """Return the fields of `case` that do not depend on its location, with tuples converted to lists."""
    fields = {
        name: list(value) if isinstance(value := getattr(case, name), tuple) else value
        for name in Case.__dataclass_fields__
        if name not in ("line", "content_hash", "unkeyed_hash")
    }
    return fields | {"turns": list(map(_collect_fields, case.turns))}
