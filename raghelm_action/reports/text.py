"""The terminal report of a verdict."""

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.reports.outline import MAX_SUMMARY_ITEMS, build_outline
from raghelm_action.reports.terminal import COLOURS, TerminalRenderer


def render_text(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, *, width: int | None = None, full: bool = False
) -> str:
    """Render the report coloured and wrapped to `width` columns, or as plain text if `width` is None.

    `full` expands every section and lists all of its cases.
    """
    report, renderer = (
        build_outline(manifest, scorecard, None if full else MAX_SUMMARY_ITEMS),
        TerminalRenderer(width),
    )
    verdict, colour = f"{report.decision.upper()}:", COLOURS[report.decision]
    headline = renderer.wrap_text(f"{verdict} {report.reason}").removeprefix(verdict)
    header_lines = [renderer.style_text(verdict, colour, bold=True) + headline]
    if report.labels:
        header_lines.append(renderer.style_text(renderer.wrap_text(" · ".join(report.labels)), "yellow"))
    expanded_sections = [
        renderer.render_section(section)
        for section in report.sections
        if full or not section.collapsed_summary
    ]
    collapsed_lines = [
        renderer.wrap_text(f"{section.title}: {section.collapsed_summary}")
        for section in report.sections
        if section.collapsed_summary and not full
    ]
    footer_lines = [
        *collapsed_lines,
        renderer.style_text(renderer.wrap_text(" · ".join(report.metadata)), dim=True),
    ]
    return "\n\n".join("\n".join(lines) for lines in (header_lines, *expanded_sections, footer_lines))
