"""The inputs of a sequential stopping rule: which gates are inconclusive, and which have failed early."""

from collections.abc import Iterator, Sequence
from copy import replace
from math import sqrt

from raghelm_action.contracts.policy import Gate
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.pairing import MetricChange, collect_signed_samples, get_score_range
from raghelm_action.gate.regression import ALPHA, FLOAT_TOLERANCE
from raghelm_action.gate.sequential import InterimAnalysis, analyze_regression, compute_undetected_variance
from raghelm_action.gate.variance import MACHINE_RELATIVE_ERROR, estimate_unpooled_variance
from raghelm_action.metrics.aggregation import MetricAggregator, compute_trial_percentiles
from raghelm_action.metrics.catalog import PERCENTILES

# A value within this many standard errors of its `min` or `max` threshold needs more samples.
Z_ONE_SIDED_95 = 1.645


def analyze_gate(assessment: Assessment, gate: Gate, value: float) -> Iterator[InterimAnalysis]:
    """Yield an interim analysis for each threshold of `gate` that can fail. `value` is the gate's value."""
    definition = assessment.aggregator.definitions[gate.metric]
    for sign, threshold, scale_bound in ((1, gate.min, definition.min), (-1, gate.max, definition.max)):
        # A threshold at or beyond the bound of the scale cannot be violated.
        if threshold is not None and (scale_bound is None or sign * (threshold - scale_bound) > 0):
            yield _analyze_absolute_threshold(assessment, gate, value, threshold, sign)
    if test := assessment.regression_tests.get(gate.name):
        yield analyze_regression(test.significance)


def _analyze_absolute_threshold(
    assessment: Assessment, gate: Gate, value: float, threshold: float, sign: int
) -> InterimAnalysis:
    """Return the interim analysis of `value` against a `min` (`sign` is 1) or a `max` (`sign` is -1).

    A failure is confirmed if a one-sample t-test rejects at `ALPHA`, allowing for undetected flaky cases. The
    threshold may fail while the margin is below one observed or `Z_ONE_SIDED_95` expected standard errors.
    """
    margin = sign * (value - threshold)
    samples = collect_samples(assessment.aggregator, gate, sign)
    case_count, trial_count = len(samples), max(map(len, samples))
    estimate = estimate_unpooled_variance([((), values) for values in samples])
    is_confirmed_failure = False
    if estimate and margin < -FLOAT_TOLERANCE:
        score_range = get_score_range(assessment.aggregator.definitions[gate.metric])
        undetected_variance = compute_undetected_variance(score_range, case_count)
        inflated_estimate = replace(estimate, fixed_variance=undetected_variance / trial_count)
        is_confirmed_failure = inflated_estimate.compute_min_p_value(-margin, trial_count) <= ALPHA
    # A multiplier of at most 1 keeps this monotonic: a lower score cannot reduce the observed standard error
    # by more than it reduces `margin`.
    observed_error = estimate.compute_standard_error(trial_count) if estimate else 0.0
    expected_error = _estimate_expected_error(assessment, gate, value, case_count, trial_count)
    may_fail = margin < max(observed_error, Z_ONE_SIDED_95 * expected_error) - FLOAT_TOLERANCE
    return InterimAnalysis(is_confirmed_failure, may_fail)


def collect_samples(aggregator: MetricAggregator, gate: Gate, sign: int) -> list[Sequence[float]]:
    """Return the per-trial values of each case of `gate`, multiplied by `sign`.

    A latency percentile gives a single sample, with one percentile per trial.
    """
    columns, rows = aggregator.get_columns(gate.metric), aggregator.get_measured_rows(gate.metric, gate.tag)
    if gate.metric in PERCENTILES:
        return [
            [sign * latency for latency in compute_trial_percentiles(columns, rows, PERCENTILES[gate.metric])]
        ]
    return [values for values in collect_signed_samples(columns, rows, sign) if values]


def _estimate_expected_error(
    assessment: Assessment, gate: Gate, value: float, case_count: int, trial_count: int
) -> float:
    """Return the standard error of the gate's `value`, without using the current run's variance.

    It comes from the baseline's variance if `trial_count` is greater than 1, or if that variance is
    positive and the metric is not a latency percentile. Otherwise it is zero if no case changed,
    `MACHINE_RELATIVE_ERROR` of `value` for an unbounded metric, and the maximum possible for a bounded
    one.
    """
    change = assessment.get_change(gate.metric, gate.tag)
    definition = assessment.aggregator.definitions[gate.metric]
    baseline_variance = (
        change.variance_estimate.baseline_variance
        if isinstance(change, MetricChange) and change.variance_estimate
        else 0.0
    )
    if trial_count > 1 or (baseline_variance and gate.metric not in PERCENTILES):
        return sqrt(baseline_variance / trial_count)
    if isinstance(change, MetricChange) and change.is_unchanged:
        return 0.0
    if definition.max is None:
        return MACHINE_RELATIVE_ERROR * abs(value)
    # For a given mean, the variance is largest if every score is at a bound of the scale (the
    # Bhatia-Davis inequality).
    return sqrt(max(0.0, (definition.max - value) * (value - definition.min)) / case_count)


def are_trials_identical(assessments: Sequence[Assessment]) -> bool:
    """Return whether all trials have the same errors and the same scores on every gated metric.

    Latency percentiles are ignored. Return False if `assessments` gate no other metric.
    """
    aggregator = assessments[0].aggregator
    gated_metrics = {
        metric
        for assessment in assessments
        for metric in assessment.policy.metrics
        if metric not in PERCENTILES
    }
    for name in {
        aggregator.get_source_metric(metric) for metric in gated_metrics
    } & aggregator.definitions.keys():
        first_column, *other_columns = (
            aggregator.get_columns(name)[trial_index] for trial_index in aggregator.list_trial_indexes(name)
        )
        if any(column != first_column for column in other_columns):
            return False
    return bool(gated_metrics) and all(
        errors == aggregator.errors_by_trial[0] for errors in aggregator.errors_by_trial
    )
