"""The HTML report: a single file with no scripts and no external resources."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import Check, Comparison, ReadinessScorecard
from raghelm_action.metrics.formatting import format_metric_value
from raghelm_action.reports.checks import format_change, sort_by_severity, to_degradation
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.reports.outline import build_outline

# The extent of the plot on each side of the baseline, in percent of its width.
_HALF_WIDTH_PERCENT = 45


class PlotRow(NamedTuple):
    """One gate in the change plot.

    Positions are in percent of the width. The baseline is at 50, and worse is to the left for every metric.
    """

    gate: str
    status: str
    change_text: str
    threshold_text: str
    change: float
    interval: tuple[float, float]
    threshold: float | None


class CaseLinks(Protocol):
    """Supplies the URLs that a report links to when a server displays it."""

    def build_case_url(self, case_id: str) -> str: ...

    def build_list_url(self, list_name: str) -> str | None:
        """Return the URL of the whole case list `list_name`, or None if it is not available."""


def create_template_environment(package: str) -> Environment:
    """Return a Jinja environment for `package` that escapes values and raises on undefined variables."""
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["render_code_spans"] = render_code_spans
    return environment


def render_code_spans(message: str) -> Markup:
    """Return `message` escaped, with each span in backticks as a `<code>` element."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


_TEMPLATES = create_template_environment(__package__)


def render_html(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> str:
    return _wrap_in_page(
        f"{scorecard.decision}: {scorecard.target_name}", render_html_body(manifest, scorecard)
    )


def render_page(title: str, template: str, **values: object) -> str:
    return _wrap_in_page(title, render_fragment(template, **values))


def render_fragment(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


def _wrap_in_page(title: str, body: Markup) -> str:
    return _TEMPLATES.get_template("page.html").render(
        title=sanitize_line(title), styles=load_stylesheet(), body=body
    )


def render_html_body(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, links: CaseLinks | None = None
) -> Markup:
    """Render the report as an `<article>`, for any page that includes `load_stylesheet()`."""
    template = _TEMPLATES.get_template("report.html")
    report = build_outline(manifest, scorecard, max_items=None)
    return Markup(
        template.render(report=report, plot=build_plot_rows(scorecard), manifest=manifest, links=links)
    )


@cache
def load_stylesheet() -> Markup:
    return Markup((files(__package__) / "templates" / "report.css").read_text(encoding="utf-8"))


def build_plot_rows(scorecard: ReadinessScorecard) -> list[PlotRow]:
    """Return the positions of each gate's change, confidence interval and threshold on its own axis."""
    return [
        _build_plot_row(check, check.comparison)
        for check in sort_by_severity(scorecard.checks)
        if check.comparison
    ]


def _build_plot_row(gate: Check, comparison: Comparison) -> PlotRow:
    metric, degradation = str(gate.metric), to_degradation(comparison, comparison.change)
    bounds = [
        degradation if bound is None else to_degradation(comparison, bound)
        for bound in (comparison.low, comparison.high)
    ]
    # The axis extends to at least twice the threshold, so that the region beyond it is visible.
    scale = max(*map(abs, bounds), 2 * (comparison.limit or 0)) or 1.0

    def to_position(value: float) -> float:
        return round(50 - _HALF_WIDTH_PERCENT * value / scale, 2)

    threshold = comparison.limit
    return PlotRow(
        gate=sanitize_line(gate.id),
        status=gate.status,
        change_text=format_change(metric, comparison),
        threshold_text=""
        if threshold is None
        else format_metric_value(metric, to_degradation(comparison, threshold), signed=True),
        change=to_position(degradation),
        interval=(to_position(max(bounds)), to_position(min(bounds))),
        threshold=None if threshold is None else to_position(threshold),
    )
