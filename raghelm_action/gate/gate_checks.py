"""Build the check of one gate from its thresholds and waivers."""

from collections.abc import Callable, Iterable

from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment, get_worst_status
from raghelm_action.gate.baseline_validity import apply_baseline_validity, build_no_baseline_result
from raghelm_action.gate.pairing import MetricChange, PairingFailure
from raghelm_action.gate.provenance import detect_outage
from raghelm_action.gate.regression import FLOAT_TOLERANCE, ThresholdResult, build_comparison
from raghelm_action.metrics.aggregation import select_values
from raghelm_action.metrics.catalog import get_required_case_field, parse_pass_k
from raghelm_action.metrics.formatting import (
    format_distinct_values,
    format_metric_value,
    format_truncated_list,
)

_COMPARABLE_RELEASE_HINT = (
    "After an upgrade of raghelm, run `raghelm run --mode production` on that release's commit again. "
    "If the cases or the judge changed, run its code with them, and name that run with --baseline"
)

# Returns the result for one kind of threshold of a gate, or None if the gate does not set it.
type ThresholdChecker = Callable[[Assessment, Gate], ThresholdResult | None]


def build_gate_check(assessment: Assessment, gate: Gate) -> Check:
    """Return the check of `gate` on its `min`, `max` and `max_regression`, with waivers applied."""
    check = combine_threshold_results(
        assessment, gate, (check_absolute_thresholds, check_regression_threshold)
    )
    return apply_waiver(assessment, check)


def combine_threshold_results(
    assessment: Assessment, gate: Gate, checkers: Iterable[ThresholdChecker]
) -> Check:
    """Return the check of `gate` before waivers, with the worst status that `checkers` give.

    A gate that covers no case blocks.
    """
    check = Check(
        id=gate.name,
        status="block",
        codes=["no_cases"],
        reason="it covers no case: " + _explain_missing_coverage(assessment, gate),
        **gate.model_dump(include={"metric", "tag", "min", "max", "max_regression"}),
    )
    metric_value = assessment.aggregator.get_value(gate.metric, gate.tag)
    if metric_value is None:
        return check
    results = [result for check_threshold in checkers if (result := check_threshold(assessment, gate))]
    check.value, check.status = metric_value.value, get_worst_status(result.status for result in results)
    check.codes = [result.code for result in results]
    failures = [result for result in results if result.status in FAILING_STATUSES]
    check.reason = "; ".join(result.reason for result in failures or results)
    if gate.name in assessment.regression_tests:
        check.comparison = assessment.regression_tests[gate.name].to_comparison()
    elif isinstance(change := assessment.get_change(gate.metric, gate.tag), MetricChange):
        check.comparison = build_comparison(change)
    return check


def check_regression_threshold(assessment: Assessment, gate: Gate) -> ThresholdResult | None:
    """Return the result for `gate.max_regression`, or None if it is not set."""
    if gate.max_regression is None:
        return None
    if not assessment.evidence.enforces_regression_gates:
        return build_no_baseline_result(assessment.evidence.manifest, gate)
    if gate.name in assessment.regression_tests:
        result = assessment.regression_tests[gate.name].result
    else:
        failure = assessment.get_change(gate.metric, gate.tag)
        assert isinstance(failure, PairingFailure)
        baseline_ref = assessment.evidence.manifest.baseline
        if baseline_ref and baseline_ref.role == "release":
            failure = failure._replace(hint=_COMPARABLE_RELEASE_HINT)
        reason = ". ".join(filter(None, failure))
        result = ThresholdResult("review", "not_compared", f"regression not checked: {reason}")
    return apply_baseline_validity(assessment.evidence.manifest, result, is_outage=detect_outage(assessment))


def _explain_missing_coverage(assessment: Assessment, gate: Gate) -> str:
    """Return the reason why `gate` covers no case."""
    if gate.tag and not assessment.aggregator.get_rows(gate.tag):
        tags = format_truncated_list(sorted(assessment.aggregator.rows_by_tag)) or "none"
        return f"none has the tag '{gate.tag}' (the suite's tags: {tags})"
    if (required_trial_count := parse_pass_k(gate.metric)) and required_trial_count > len(
        assessment.evidence.table.trials
    ):
        return f"it needs {required_trial_count} passes"
    aggregator = assessment.aggregator
    marked_rows = aggregator.known_failure_rows.intersection(aggregator.get_rows(gate.tag))
    if gate.metric in aggregator.definitions and select_values(
        aggregator.get_case_means(gate.metric), marked_rows
    ):
        return "each of its cases is a `known_failure`, so add an unmarked case or remove the gate"
    field = get_required_case_field(assessment.aggregator.get_source_metric(gate.metric))
    return f"none has `{field}`" if field else f"no response gave what {gate.metric} needs"


def apply_waiver(assessment: Assessment, check: Check) -> Check:
    """Apply the waiver with the latest expiry date to a failing `check`, in place, and return `check`.

    An expired waiver is mentioned in the reason and does not change the status.
    """
    waivers = [waiver for waiver in assessment.policy.waivers if waiver.gate == check.id]
    if not waivers or check.status not in FAILING_STATUSES:
        return check
    waiver = max(waivers, key=lambda waiver: waiver.last_day)
    if waiver.last_day < assessment.evidence.manifest.decision_day:
        check.reason += f"; the waiver by {waiver.owner} expired on {waiver.expires}"
    else:
        check.status, check.waived_until = "waived", waiver.expires
        check.reason += f"; waived by {waiver.owner} until {waiver.expires}: {waiver.reason}"
    return check


def check_absolute_thresholds(assessment: Assessment, gate: Gate) -> ThresholdResult | None:
    """Return the result for `gate.min` and `gate.max`, or None if neither is set."""
    metric_value = assessment.aggregator.get_value(gate.metric, gate.tag)
    if metric_value is None or (gate.min is None and gate.max is None):
        return None
    value = metric_value.value
    if gate.min is not None and value < gate.min - FLOAT_TOLERANCE:
        reason = "{} is below the minimum of {}".format(*format_distinct_values(gate.metric, value, gate.min))
        return ThresholdResult(gate.on_fail, "below_min", reason)
    if gate.max is not None and value > gate.max + FLOAT_TOLERANCE:
        reason = "{} is above the maximum of {}".format(*format_distinct_values(gate.metric, value, gate.max))
        return ThresholdResult(gate.on_fail, "above_max", reason)
    thresholds = [("minimum", gate.min), ("maximum", gate.max)]
    thresholds_text = " and ".join(
        f"the {name} of {format_metric_value(gate.metric, threshold)}"
        for name, threshold in thresholds
        if threshold is not None
    )
    reason = f"{format_metric_value(gate.metric, value)} meets {thresholds_text}"
    return ThresholdResult("pass", "within_limits", reason)
