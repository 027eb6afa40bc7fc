"""Accounts for the parts of a suite or results file that no reader uses.

Each reader reports here what it skips: a sheet, a column, a top-level key or a group of rows. Every part has
a name, which `suite.ignore` lists to acknowledge it.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from raghelm_action.contracts.errors import BadValueError, InputError
from raghelm_action.datasets.cells import is_empty, is_numeric
from raghelm_action.datasets.fields import get_raw_name, normalize_column_name
from raghelm_action.files.source import SourceFile
from raghelm_action.metrics.formatting import format_count, format_truncated_list

# Row numbers that other tools write, and the provenance that `generate` and `harvest` write.
_BOOKKEEPING_COLUMNS = frozenset({"index", "line_number", "origin"})
_MAX_LISTED_PARTS = 30


class _UncheckedCase(NamedTuple):
    line: int | None
    row_number: int


class UnusedParts:
    """The unused parts of one file. Reporting a part again has no effect, so the file may be read twice."""

    def __init__(self, file: SourceFile, ignore: Iterable[str] = ()) -> None:
        self._file = file
        self.ignored_names = frozenset(map(normalize_column_name, ignore))
        self._descriptions: dict[str, str] = {}
        self._used_columns = set(_BOOKKEEPING_COLUMNS)
        # For each unused column, the first case that has a value in it and no expectation.
        self._unchecked_cases: dict[str, _UncheckedCase] = {}
        self._error: InputError | None = None

    def add_part(self, name: str, description: str) -> None:
        if name not in self.ignored_names:
            self._descriptions.setdefault(name, description)

    def add_expectations(self, name: str, line: int | None, error: BadValueError) -> None:
        """Record that the unused part `name` holds expectations, for which `validate` raises `error`."""
        if name not in self.ignored_names and not self._error:
            hint = f"{error.hint} To leave it out, set `suite.ignore: [{name}]`."
            self._error = self._file.build_error(line, error.message, hint)

    def add_columns(
        self, row: Mapping[str, Any], columns: Iterable[str], score_columns: Collection[str] = ()
    ) -> list[str]:
        """Record the `columns` that hold no field and have a value in `row`, and return them.

        One of `score_columns` counts as used if any row has a number in it.
        """
        unused_columns = []
        for name in columns:
            if name in self._used_columns or is_empty(row[name]):
                continue
            if name in score_columns and is_numeric(row[name]):
                self._used_columns.add(name)
                continue
            unused_columns.append(name)
            if name not in self._descriptions:
                self.add_part(name, f"column `{get_raw_name(name):.60}`")
        return unused_columns

    def add_unmatched_rows(self, row_count: int) -> None:
        if row_count:
            self.add_part("unmatched_rows", f"{format_count(row_count, 'result')} that no case matches")

    def add_unchecked_case(self, columns: Iterable[str], line: int | None, row_number: int) -> None:
        """Record a case or turn that has no expectation, and has values in the unused `columns`."""
        for name in columns:
            self._unchecked_cases.setdefault(name, _UncheckedCase(line, row_number))

    def mark_used(self, columns: Iterable[str]) -> None:
        """Mark `columns` as used in the entire file, including the rows that report them as unused."""
        self._used_columns.update(columns)

    def validate(self) -> None:
        """Raise InputError if an unused part holds expectations, or may hold the only ones of a case."""
        if self._error:
            raise self._error
        if not (names := self._list_unused(self._unchecked_cases)):
            return
        line, row_number = self._unchecked_cases[names[0]]
        subject = "the case" if line else f"the case in row {row_number}"
        message = f"{subject} has no expectation, and raghelm does not use {self._describe(names)}"
        hint = (
            f"If that is an expectation, rename it, or set `suite.columns: {{FIELD: {names[0]}}}` with a "
            f"field such as expected_answer or contains. If not, set {_format_ignore_setting(names)}."
        )
        raise self._file.build_error(line, message, hint)

    def pop_warning(self) -> str | None:
        """Return one line that lists the unused parts, or None. A later call lists only the new ones."""
        if not (names := self._list_unused(self._descriptions)):
            return None
        self.mark_used(names)
        return (
            f"Unused in {self._file.name}: {self._describe(names)}. "
            f"Map a column with `columns`, or set {_format_ignore_setting(names)}."
        )

    def _list_unused(self, names: Collection[str]) -> list[str]:
        return [name for name in names if name in self._descriptions and name not in self._used_columns]

    def _describe(self, names: list[str]) -> str:
        return format_truncated_list([self._descriptions[name] for name in names], _MAX_LISTED_PARTS)


def _format_ignore_setting(names: list[str]) -> str:
    return f"`suite.ignore: [{', '.join(names[:_MAX_LISTED_PARTS])}]`"
