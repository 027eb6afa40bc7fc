"""Compare several runs in tables, and in an HTML page that plots quality against cost and latency."""

from typing import NamedTuple

from raghelm_action.contracts.experiment import Experiment, ExperimentRun, Regression
from raghelm_action.metrics.formatting import format_metric_value, format_truncated_list
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.reports.section import Column, Row, Section, build_list_section, build_section

_LEGEND = (
    "In brackets is the paired difference from the first row. A * marks a statistically significant one."
)
_X_METRICS = ("cost_usd", "latency_p95_ms")
# The range of point positions, in percent of the plot size. The rest is space for the labels.
_X_RANGE, _Y_RANGE = (24, 78), (78, 12)
# In degrees. The golden angle keeps the hues of any number of runs apart.
_FIRST_HUE, _HUE_STEP = 255, 137.5


class PlottedRun(NamedTuple):
    name: str
    x: float
    y: float
    # The y positions of the bounds of the quality metric's 95% confidence interval.
    interval: tuple[float, float]
    tooltip: str
    hue: float


class Plot(NamedTuple):
    y_metric: str
    x_metric: str
    # From top to bottom, which is the order of their names beside the plot.
    points: list[PlottedRun]
    x_ticks: dict[float, str]
    y_ticks: dict[float, str]


def build_experiment_sections(experiment: Experiment, max_cases: int) -> list[Section]:
    """Return the table of runs, and a table of at most `max_cases` cases on which the runs differ."""
    runs, cases = experiment.runs, experiment.cases
    columns = [Column("Run", "name"), *(Column(sanitize_line(name), "figure") for name in experiment.shown)]
    rows = (
        Row([run.name, *(_format_metric_cell(run, name) for name in experiment.shown), run.decision])
        for run in runs
    )
    case_columns = [
        Column("Case", "name"),
        Column("Metric", "name"),
        *(Column(sanitize_line(run.name), "figure") for run in runs),
    ]
    case_rows = (
        Row(
            [
                case.case_id,
                case.metric,
                *("" if score is None else format_metric_value(case.metric, score) for score in case.scores),
            ]
        )
        for case in cases[:max_cases]
    )
    sections = [
        build_section(
            "Runs",
            [*columns, Column("Gates", "status")],
            rows,
            caption=f"{_describe_commits(runs)} {_LEGEND}",
        ),
        build_list_section(
            "Why a run does not ship", (f"{run.name}, {reason}" for run in runs for reason in run.reasons)
        ),
        build_list_section(
            "Regressions from the first run",
            (
                _format_regression(run, regression, max_cases)
                for run in runs
                for regression in run.regressions
            ),
        ),
        build_section(
            "Cases on which they differ", case_columns, case_rows, omitted_count=len(cases[max_cases:])
        ),
    ]
    return [table for table in sections if table.rows]


def render_experiment_html(experiment: Experiment) -> str:
    from raghelm_action.reports.html import render_page

    sections, plots = build_experiment_sections(experiment, max_cases=200), _build_plots(experiment)
    # The plots follow the table of runs and the reasons for its decisions.
    plots_index = int(any(run.reasons for run in experiment.runs))
    return render_page(
        "experiment", "experiment.html", sections=sections, plots=plots, plots_index=plots_index
    )


def _describe_commits(runs: list[ExperimentRun]) -> str:
    if len({run.commit for run in runs}) == 1:
        return f"Commit: {runs[0].commit or 'none'}."
    return sanitize_line(f"Commits: {'; '.join(f'{run.name} at {run.commit or "none"}' for run in runs)}.")


def _format_regression(run: ExperimentRun, regression: Regression, max_cases: int) -> str:
    case_lists = "".join(
        f" {title}: {format_truncated_list(case_ids, max_cases)}."
        for title, case_ids in (("Worse", regression.worse), ("Better", regression.better))
        if case_ids
    )
    return f"{run.name}, {regression.gate} ({regression.status}): {regression.reason}.{case_lists}"


def _format_metric_cell(run: ExperimentRun, metric: str) -> str:
    if metric not in run.metrics:
        return ""
    value = format_metric_value(metric, run.metrics[metric].value)
    if (difference := run.differences.get(metric)) is None:
        return value
    return (
        f"{value} "
        f"({format_metric_value(metric, difference.change, signed=True)}{'*' * difference.beyond_noise})"
    )


def _build_plots(experiment: Experiment) -> list[Plot]:
    quality_metrics = [
        name for name in experiment.shown if not name.startswith(("latency", "ttft", "cost", "error"))
    ]
    hues = {run.name: (_FIRST_HUE + index * _HUE_STEP) % 360 for index, run in enumerate(experiment.runs)}
    pairs = ((y_metric, x_metric) for y_metric in quality_metrics for x_metric in _X_METRICS)
    return [
        _build_plot(y_metric, x_metric, runs, hues)
        for y_metric, x_metric in pairs
        if (runs := [run for run in experiment.runs if {y_metric, x_metric} <= run.metrics.keys()])
    ]


def _build_plot(y_metric: str, x_metric: str, runs: list[ExperimentRun], hues: dict[str, float]) -> Plot:
    scores = [run.metrics[y_metric] for run in runs]
    intervals = [
        (score.value if score.low is None else score.low, score.value if score.high is None else score.high)
        for score in scores
    ]
    x_values = [run.metrics[x_metric].value for run in runs]
    x_domain, y_domain = (
        (min(x_values), max(x_values)),
        (min(low for low, _ in intervals), max(high for _, high in intervals)),
    )
    points = [
        PlottedRun(
            sanitize_line(run.name),
            _scale_linearly(x_value, x_domain, _X_RANGE),
            _scale_linearly(score.value, y_domain, _Y_RANGE),
            (_scale_linearly(low, y_domain, _Y_RANGE), _scale_linearly(high, y_domain, _Y_RANGE)),
            f"{format_metric_value(y_metric, score.value)} at {format_metric_value(x_metric, x_value)}",
            hues[run.name],
        )
        for run, score, x_value, (low, high) in zip(runs, scores, x_values, intervals, strict=True)
    ]
    x_ticks = {
        _scale_linearly(value, x_domain, _X_RANGE): format_metric_value(x_metric, value) for value in x_domain
    }
    return Plot(
        y_metric,
        x_metric,
        sorted(points, key=lambda point: (point.y, -point.x)),
        x_ticks,
        {
            _scale_linearly(value, y_domain, _Y_RANGE): format_metric_value(y_metric, value)
            for value in y_domain
        },
    )


def _scale_linearly(value: float, domain: tuple[float, float], output_range: tuple[float, float]) -> float:
    """Map `value` linearly from `domain` to `output_range`, or to its midpoint if `domain` has no width."""
    low, high = domain
    fraction = (value - low) / (high - low) if high > low else 0.5
    return round(output_range[0] + fraction * (output_range[1] - output_range[0]), 2)
