"""The data model of a report section, which the terminal, Markdown and HTML renderers share."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from raghelm_action.reports.escaping import sanitize_line


class Column(NamedTuple):
    title: str
    kind: Literal["status", "name", "figure", "prose", "code"]


class Row(NamedTuple):
    cells: Sequence[str]
    details: Sequence[str] = ()
    # Set if the first cell names this case.
    case_id: str = ""


class Section(Struct, frozen=True):
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    # The number of rows that exist but are not listed.
    omitted_count: int = 0
    caption: str = ""
    # Set if the section is not relevant to the verdict. It is then collapsed, or replaced by this line.
    collapsed_summary: str = ""
    # Set if the rows are of this case list of the diagnosis.
    case_list_name: str = ""

    @property
    def code(self) -> str:
        """The rows as one block of preformatted text, or "" if the section is a table or a list."""
        return "\n".join(row.cells[0] for row in self.rows) if self.columns[0].kind == "code" else ""

    @property
    def omitted_text(self) -> str:
        """A sentence that counts the rows that are not listed, or "" if there are none."""
        hint = ", which `raghelm view` lists" if self.case_list_name else ""
        return f"And {self.omitted_count:,} more{hint}." if self.omitted_count else ""

    @property
    def is_table(self) -> bool:
        """Whether the section is a table. Otherwise it is a list with one sentence per row."""
        return any(column.title for column in self.columns)


def build_section(
    title: str,
    columns: Sequence[Column],
    rows: Iterable[Row],
    *,
    omitted_count: int = 0,
    caption: str = "",
    collapsed_summary: str = "",
) -> Section:
    """Return a section with its cells, details and summary sanitized, and its empty columns removed."""
    rows = list(rows)
    nonempty_indexes = [index for index in range(len(columns)) if any(row.cells[index] for row in rows)]
    sanitized_rows = [
        Row(
            [sanitize_line(row.cells[index]) for index in nonempty_indexes],
            [sanitize_line(detail) for detail in row.details],
            row.case_id,
        )
        for row in rows
    ]
    return Section(
        title,
        [columns[index] for index in nonempty_indexes],
        sanitized_rows,
        omitted_count,
        caption,
        sanitize_line(collapsed_summary),
    )


def build_list_section(title: str, lines: Iterable[str]) -> Section:
    """Return a section that lists each of `lines` as one item."""
    return build_section(title, [Column("", "prose")], (Row([line]) for line in lines))
