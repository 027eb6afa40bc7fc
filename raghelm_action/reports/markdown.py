"""The Markdown report, for a job summary, a check run or a pull request comment."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.reports.escaping import escape_markdown, format_code_block, format_code_span
from raghelm_action.reports.outline import MAX_SUMMARY_ITEMS, Outline, build_outline
from raghelm_action.reports.section import Column, Row, Section, build_section

# GitHub's maximum size for a comment or a check run's summary.
MAX_COMMENT_BYTES = 65_535

_STATUS_ICONS = {"ship": "✅", "pass": "✅", "block": "❌", "review": "⚠️", "waived": "☑️", "skipped": "➖"}
_TRUNCATED_TEXT_LENGTH = 300
_MAX_QUERY_LENGTH = 160
_FULL_REPORT_HINT = "`raghelm report BUNDLE` prints the full report."


@dataclass(frozen=True)
class CaseSources:
    """The queries and source links of cases. They come from the checkout and are never in a bundle."""

    # By case id.
    queries: Mapping[str, str] = field(default_factory=dict)
    # By `file:line`.
    links: Mapping[str, str] = field(default_factory=dict)


def render_markdown(
    manifest: RAGRunManifest,
    scorecard: ReadinessScorecard,
    *,
    max_bytes: int = MAX_COMMENT_BYTES,
    sources: CaseSources | None = None,
) -> str:
    """Render the report as Markdown of at most `max_bytes` bytes, with any queries and links in `sources`."""
    report, sources = build_outline(manifest, scorecard, MAX_SUMMARY_ITEMS), sources or CaseSources()
    report = replace(
        report, sections=[_add_query_column(section, sources.queries) for section in report.sections]
    )
    document = _MarkdownRenderer(links=sources.links).render_document(report, report.sections)
    return document if len(document.encode()) <= max_bytes else _render_truncated(report, max_bytes)


def _add_query_column(case_section: Section, queries: Mapping[str, str]) -> Section:
    if not queries or case_section.columns[0].title != "Case":
        return case_section
    # The column has the kind "name", because a code span can neither format text nor mention a user.
    rows = (
        Row([*row.cells, _truncate_text(queries.get(row.cells[0], ""), _MAX_QUERY_LENGTH)])
        for row in case_section.rows
    )
    extended_section = build_section(
        case_section.title, [*case_section.columns, Column("Query", "name")], rows
    )
    return replace(case_section, columns=extended_section.columns, rows=extended_section.rows)


def _truncate_text(text: str, max_length: int | None) -> str:
    prefix = text[:max_length]
    return text if prefix == text else f"{prefix}…"


def _render_truncated(report: Outline, max_bytes: int) -> str:
    """Render `report` in at most `max_bytes` bytes.

    Truncate long text first, then remove the last rows of the longest tables, then remove sections from the
    end.
    """
    sections, renderer = report.sections, _MarkdownRenderer(_TRUNCATED_TEXT_LENGTH)

    def render_subset(section_count: int, max_rows: int) -> str:
        included_sections = [_truncate_rows(section, max_rows) for section in sections[:section_count]]
        truncated_titles = [
            f"rows of {section.title}" for section in sections[:section_count] if len(section.rows) > max_rows
        ]
        omissions = [
            *truncated_titles,
            *(section.title for section in sections[section_count:]),
            "the end of any long text",
        ]
        return (
            renderer.render_document(report, included_sections)
            + f"\nLeft out to fit: {', '.join(omissions)}. {_FULL_REPORT_HINT}\n"
        )

    def render_largest_fitting(max_size: int, render: Callable[[int], str]) -> str | None:
        """Return `render(size)` for the largest size up to `max_size` that fits `max_bytes`, or None."""
        fitting_count = bisect_right(
            range(max_size + 1), max_bytes, key=lambda size: len(render(size).encode())
        )
        return render(fitting_count - 1) if fitting_count else None

    max_row_count = max((len(section.rows) for section in sections), default=0)
    verdict_only = f"{_format_heading(report)}\n\nThe report was left out to fit. {_FULL_REPORT_HINT}\n"
    return (
        render_largest_fitting(max_row_count, lambda extra_rows: render_subset(len(sections), 3 + extra_rows))
        or render_largest_fitting(len(sections), lambda section_count: render_subset(section_count, 3))
        or verdict_only.encode()[:max_bytes].decode(errors="ignore")
    )


def _truncate_rows(section: Section, max_rows: int) -> Section:
    return replace(
        section,
        rows=section.rows[:max_rows],
        omitted_count=section.omitted_count + len(section.rows[max_rows:]),
    )


def _format_heading(report: Outline) -> str:
    return f"## {_STATUS_ICONS[report.decision]} raghelm: {report.decision}"


@dataclass(frozen=True)
class _MarkdownRenderer:
    max_text_length: int | None = None
    links: Mapping[str, str] = field(default_factory=dict)

    def render_document(self, report: Outline, sections: Sequence[Section]) -> str:
        blocks = [_format_heading(report), self._render_text(report.reason)]
        if report.labels:
            blocks.append("> " + " · ".join(map(self._render_text, report.labels)))
        for section in sections:
            blocks += self._render_section(section)
        blocks.append(f"<sub>{' · '.join(map(self._render_text, report.metadata))}</sub>")
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _render_section(self, section: Section) -> list[str]:
        if section.code:
            body = format_code_block(section.code)
        else:
            body = "\n".join(self._render_table(section) if section.is_table else self._render_list(section))
        footer = " ".join(filter(None, (section.omitted_text, section.caption)))
        blocks = [body, footer and f"<sub>{footer}</sub>"]
        if not section.collapsed_summary:
            return [f"### {section.title}", *blocks]
        summary = f"<summary>{section.title} ({len(section.rows) + section.omitted_count:,})</summary>"
        return [f"<details>{summary}", *blocks, "</details>"]

    def _render_table(self, section: Section) -> Iterator[str]:
        titles = [column.title for column in section.columns]
        for cells in (
            titles,
            ["---"] * len(titles),
            *(self._render_cells(section, row) for row in section.rows),
        ):
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    def _render_list(self, section: Section) -> Iterator[str]:
        for row in section.rows:
            *prefix_cells, sentence = self._render_cells(section, row)
            yield f"- {' '.join(prefix_cells)}: {sentence}" if prefix_cells else f"- {sentence}"
            yield from (f"  - {self._render_text(detail)}" for detail in row.details)

    def _render_cells(self, section: Section, row: Row) -> list[str]:
        return [
            self._render_cell(column, text) for column, text in zip(section.columns, row.cells, strict=True)
        ]

    def _render_cell(self, column: Column, text: str) -> str:
        match column.kind:
            case "status":
                return f"{_STATUS_ICONS[text]} {text}"
            case "name" if column.title == "Where" and text in self.links:
                return f"[{format_code_span(text)}]({self.links[text]})"
            case "name" | "code":
                return format_code_span(_truncate_text(text, self.max_text_length))
            case "figure":
                return text
            case "prose":
                return self._render_text(text)

    def _render_text(self, text: str) -> str:
        return escape_markdown(_truncate_text(text, self.max_text_length))
