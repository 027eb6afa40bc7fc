"""Renders sections for a terminal. Every run does, so it avoids rich's console, which is slow to import."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import click
from msgspec import Struct
from rich.cells import cell_len

from raghelm_action.reports.section import Column, Row, Section

COLOURS = {"ship": "green", "pass": "green", "block": "red", "review": "yellow", "waived": "cyan"}
_LOG_WIDTH = 160
_INDENT, _GAP = "  ", "  "


def render_sections(sections: Iterable[Section], width: int | None) -> str:
    """Render `sections` for a terminal of `width` columns, or as plain text if `width` is None."""
    return "\n\n".join("\n".join(TerminalRenderer(width).render_section(section)) for section in sections)


class TerminalRenderer(Struct, frozen=True):
    width: int | None

    def style_text(
        self, text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False
    ) -> str:
        return click.style(text, fg=colour, bold=bold or None, dim=dim or None) if self.width else text

    def wrap_text(self, text: str, indent: str = "") -> str:
        if self.width is None:
            return indent + text
        return textwrap.fill(
            text,
            self.width,
            initial_indent=indent,
            subsequent_indent=indent + _INDENT,
            break_long_words=False,
            break_on_hyphens=False,
        )

    def render_section(self, section: Section) -> Iterator[str]:
        yield self.style_text(section.title, bold=True)
        if section.code:
            # The code is YAML in flow style, which stays valid with indented continuation lines.
            for line in section.code.split("\n"):
                yield self.wrap_text(line.lstrip(), line.removesuffix(line.lstrip()))
        else:
            yield from self._render_table(section) if section.is_table else self._render_list(section)
        if section.omitted_count:
            yield _INDENT + section.omitted_text
        if section.caption:
            yield self.style_text(self.wrap_text(section.caption, _INDENT), dim=True)

    def _render_list(self, section: Section) -> Iterator[str]:
        for row in section.rows:
            if section.columns[0].kind == "status":
                status, name, reason = row.cells
                line = self.wrap_text(f"{status} {name}: {reason}", _INDENT)
                yield line.replace(status, self.style_text(status, COLOURS.get(status)), 1)
            else:
                yield self.wrap_text(row.cells[0], _INDENT)
            yield from (self.wrap_text(f"- {detail}", _INDENT * 2) for detail in row.details)

    def _render_table(self, section: Section) -> Iterator[str]:
        """Yield the lines of a table. Columns that do not fit go on an extra line after each row."""
        header = Row([column.title for column in section.columns])
        cells_by_column = zip(*(row.cells for row in (header, *section.rows)), strict=True)
        widths = [max(map(cell_len, cells)) for cells in cells_by_column]
        end_offsets = accumulate(width + len(_GAP) for width in widths)
        fitting_count = max(1, sum(offset <= (self.width or _LOG_WIDTH) for offset in end_offsets))
        yield self.style_text(self._format_row(header, section.columns, widths[:fitting_count]), dim=True)
        for row in section.rows:
            yield self._format_row(row, section.columns, widths[:fitting_count])
            overflow_cells = [
                cell if column.kind == "prose" else f"{column.title}: {cell}"
                for column, cell in zip(
                    section.columns[fitting_count:], row.cells[fitting_count:], strict=True
                )
                if cell
            ]
            if overflow_cells:
                yield self.wrap_text(", ".join(overflow_cells), _INDENT * 2)

    def _format_row(self, row: Row, columns: Sequence[Column], widths: Sequence[int]) -> str:
        cells = (
            (self.style_text(cell, COLOURS[cell]) if column.kind == "status" and cell in COLOURS else cell)
            + " " * min(width - cell_len(cell), _LOG_WIDTH)
            for column, cell, width in zip(columns, row.cells, widths, strict=False)
        )
        return (_INDENT + _GAP.join(cells)).rstrip()
