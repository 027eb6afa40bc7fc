"""Build the report sections for gates, checks and metrics."""

from collections.abc import Iterable

from raghelm_action.contracts.scorecard import Check, Comparison, MetricValue, ReadinessScorecard
from raghelm_action.gate.assessment import FAILING_STATUSES
from raghelm_action.gate.base_policy import EXEMPTION_CODES
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.metrics.formatting import (
    format_distinct_values,
    format_metric_value,
    format_truncated_list,
)
from raghelm_action.reports.section import Column, Row, Section, build_section

_STATUS_ORDER = ("block", "review", "waived", "skipped", "pass")
_VALUE_COLUMN, _CHANGE_COLUMN = Column("Value [95% CI]", "figure"), Column("Change", "figure")
_GATE_COLUMNS = (
    Column("Status", "status"),
    Column("Gate", "name"),
    _VALUE_COLUMN,
    Column("Cases", "figure"),
    Column("Threshold", "figure"),
    _CHANGE_COLUMN,
    Column("Reference", "figure"),
    Column("Max regression", "figure"),
    Column("MDE", "figure"),
)
_CHECK_COLUMNS = (Column("", "status"), Column("", "name"), Column("", "prose"))
_LEGEND = (
    "CI is the confidence interval. Change is current minus baseline, ± its margin of error "
    "(half the 95% CI). Max regression is the degradation that the gate accepts. "
    "MDE, the minimum detectable effect, is the degradation that it stops at least 95% of the time."
)
_REFERENCE_LEGEND = "Reference is the level that was last agreed to."


def sort_by_severity(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _STATUS_ORDER.index(check.status))


def is_failing_or_waived(check: Check) -> bool:
    return check.status in (*FAILING_STATUSES, "waived")


def build_gates_section(scorecard: ReadinessScorecard) -> Section:
    gates = sort_by_severity(check for check in scorecard.checks if check.metric)
    has_regression_threshold = any(gate.comparison and gate.comparison.limit is not None for gate in gates)
    rows = (_build_gate_row(gate, scorecard) for gate in gates)
    legends = {_LEGEND: has_regression_threshold, _REFERENCE_LEGEND: any(gate.reference for gate in gates)}
    return build_section("Gates", _GATE_COLUMNS, rows, caption=" ".join(filter(legends.get, legends)))


def build_check_sections(scorecard: ReadinessScorecard, max_details: int | None) -> tuple[Section, Section]:
    """Return a section of the notable checks that do not fail, and one of the other built-in checks."""
    checks = [check for check in scorecard.checks if check.status not in FAILING_STATUSES]
    passed_checks = [check for check in checks if not check.metric and not _is_notable(check)]
    summary = ", ".join(check.id for check in passed_checks)
    return (
        build_check_list("Checks", sort_by_severity(filter(_is_notable, checks)), max_details),
        build_check_list("Also passed", passed_checks, max_details, summary),
    )


def build_check_list(
    title: str, checks: Iterable[Check], max_details: int | None, collapsed_summary: str = ""
) -> Section:
    rows = (Row([check.status, check.id, check.reason], list_details(check, max_details)) for check in checks)
    return build_section(title, _CHECK_COLUMNS, rows, collapsed_summary=collapsed_summary)


def build_metrics_section(scorecard: ReadinessScorecard) -> Section:
    """Return the collapsed section of the metrics that have no gate."""
    gated_series = {_get_series_name(check) for check in scorecard.checks if check.metric}
    ungated_metrics = {name: value for name, value in scorecard.metrics.items() if name not in gated_series}
    rows = (
        Row(
            [
                name,
                format_metric_value(name, metric_value.value) + _format_interval(name, metric_value),
                f"{metric_value.n:,}",
                format_change(name, scorecard.comparisons.get(name)),
            ]
        )
        for name, metric_value in ungated_metrics.items()
    )
    summary = format_truncated_list(
        [
            f"{name} {format_metric_value(name, metric_value.value)}"
            for name, metric_value in ungated_metrics.items()
        ],
        20,
    )
    columns = (Column("Metric", "name"), _VALUE_COLUMN, Column("Cases", "figure"), _CHANGE_COLUMN)
    return build_section("Other metrics", columns, rows, collapsed_summary=summary)


def format_change(metric: str, comparison: Comparison | None) -> str:
    """Return the signed change in `comparison` with its margin of error, or "" if it is None."""
    if comparison is None:
        return ""
    margin_of_error = 0.0 if comparison.high is None else comparison.high - comparison.change
    margin_text = (
        f" ±{format_metric_value(metric, margin_of_error)}" if margin_of_error > FLOAT_TOLERANCE else ""
    )
    return format_metric_value(metric, comparison.change, signed=True) + margin_text


def _get_series_name(gate: Check) -> str:
    return f"{gate.metric}[{gate.tag}]" if gate.tag else str(gate.metric)


def _build_gate_row(gate: Check, scorecard: ReadinessScorecard) -> Row:
    metric, comparison = str(gate.metric), gate.comparison
    thresholds = {
        name: threshold for name, threshold in (("min", gate.min), ("max", gate.max)) if threshold is not None
    }
    threshold_texts = {name: format_metric_value(metric, threshold) for name, threshold in thresholds.items()}
    value_text = "no cases"
    if gate.value is not None:
        value_text = format_metric_value(metric, gate.value)
        for name, threshold in thresholds.items():
            precise_text, threshold_texts[name] = format_distinct_values(metric, gate.value, threshold)
            value_text = max(value_text, precise_text, key=len)
        value_text += _format_interval(metric, scorecard.metrics.get(_get_series_name(gate)))
    regression_values = (comparison.limit, comparison.detectable) if comparison else (None, None)
    return Row(
        [
            gate.status,
            gate.id,
            value_text,
            f"{metric_value.n:,}" if (metric_value := scorecard.metrics.get(_get_series_name(gate))) else "0",
            ", ".join(f"{name} {threshold}" for name, threshold in threshold_texts.items()),
            format_change(metric, comparison),
            format_metric_value(metric, gate.reference.value) if gate.reference else "",
            *("" if value is None else format_metric_value(metric, value) for value in regression_values),
        ]
    )


def _format_interval(metric: str, metric_value: MetricValue | None) -> str:
    if metric_value is None or metric_value.low is None or metric_value.high is None:
        return ""
    return (
        f" [{format_metric_value(metric, metric_value.low).removesuffix(' ms')}, "
        f"{format_metric_value(metric, metric_value.high)}]"
    )


def _is_notable(check: Check) -> bool:
    if check.status != "pass" or check.details or (check.reference and "noise" in check.codes):
        return True
    if check.id == "known_failures" or not EXEMPTION_CODES.isdisjoint(check.codes):
        return True
    # A gate that passed although its degradation exceeds the threshold needs an explanation.
    comparison = check.comparison
    return (
        comparison is not None
        and comparison.limit is not None
        and to_degradation(comparison, comparison.change) > comparison.limit
    )


def to_degradation(comparison: Comparison, change: float) -> float:
    """Return `change` signed so that a positive value is worse, according to `comparison.better`."""
    return -change if comparison.better == "higher" else change


def list_details(check: Check, max_details: int | None) -> list[str]:
    """Return up to `max_details` details of `check` that its reason lacks, and a count of the rest."""
    details = [detail for detail in check.details if detail not in check.reason]
    omitted_count = len(details) - len(details[:max_details])
    return details[:max_details] + ([f"and {omitted_count:,} more"] if omitted_count else [])
