"""The rows of a suite or results file, and the options for reading them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, field

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.manifest import ScoreScale
from raghelm_action.datasets.fields import ColumnName, get_column_names, normalize_column_name
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.unused import UnusedParts

# A column name with one of these characters may be a JMESPath expression.
EXPRESSION_SYNTAX = re.compile(r"[.\[{|(]")


class ReadOptions(Struct, frozen=True):
    """The options that the config sets for reading a file. Column names are in snake_case."""

    # Receives the parts of the file that no reader uses, and has the names in `suite.ignore`.
    unused: UnusedParts
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    provider: str | None = None
    prompt: str | None = None
    # The columns of a tab-separated file that has no header.
    headerless_columns: Sequence[str] = ()
    # The scores whose range is set in the config.
    scaled_score_names: Collection[str] = ()

    @classmethod
    def from_columns(cls, unused: UnusedParts, columns: Iterable[tuple[str, Sequence[str]]]) -> ReadOptions:
        """Build options from the config's `columns` entries. Each expression gets a unique column name."""
        expression_by_column: dict[str, str] = {}
        column_map: dict[str, list[str]] = {}
        for field_name, sources in columns:
            for raw_name in sources:
                # An expression that builds a mapping supplies the entire `metadata` or `scores` field.
                snake_case_name = (
                    field_name if raw_name.lstrip().startswith("{") else normalize_column_name(raw_name)
                )
                while (
                    EXPRESSION_SYNTAX.search(raw_name)
                    and expression_by_column.setdefault(snake_case_name, raw_name) != raw_name
                ):
                    snake_case_name += "_"
                column_map.setdefault(field_name, []).append(column := ColumnName(snake_case_name))
                column.raw_name = raw_name
            column_map.setdefault(field_name, [])
        # `columns: {id: []}` leaves the `id` column out on purpose.
        unused.mark_used(get_column_names(*(name for name in column_map if not column_map[name])))
        return cls(unused, column_map)


class Table(Struct):
    format: str
    # May be a single-use iterator.
    rows: Iterable[Record]
    scales: dict[str, ScoreScale] = field(default_factory=dict)
    # Whether the tool lists its scores in `scores`, in which case no other column is a score.
    has_explicit_scores: bool = False
    # The error to raise if the rows are used as a suite. None if they form a complete suite.
    suite_error: BadValueError | None = None
