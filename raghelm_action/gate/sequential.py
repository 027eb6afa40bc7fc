"""A group sequential test of `max_regression`, with an interim analysis after each trial.

Each analysis depends only on the scores so far. A gate either fails early (an efficacy stop), needs more
samples, or needs none (a futility stop). Futility stops are non-binding: the bound on the type I error rate
does not rely on them. It therefore still holds if trials that other gates requested make a stopped gate
inconclusive again.
"""

from copy import replace
from math import hypot, sqrt
from typing import NamedTuple

from raghelm_action.gate.pairing import MetricChange
from raghelm_action.gate.power import compute_min_detectable_effect, compute_power_quantile
from raghelm_action.gate.regression import (
    ALPHA,
    FLOAT_TOLERANCE,
    PAIRED_ALPHA,
    GateChanges,
    SignificanceTest,
    compute_critical_value,
    compute_regression_threshold,
)
from raghelm_action.gate.variance import VarianceEstimate, compute_case_degrees_of_freedom
from raghelm_action.metrics.statistics import compute_t_critical, compute_t_survival

# The fraction of a gate's alpha that all interim analyses together may spend.
INTERIM_ALPHA_FRACTION = 0.2
# The continuation boundary, as a fraction of the critical value, is FIRST_BOUNDARY_FRACTION after trial 1 and
# min(1, BOUNDARY_SLOPE * k / K) after trial k of at most K.
FIRST_BOUNDARY_FRACTION = 0.68
BOUNDARY_SLOPE = 1.15
# A few trials can miss a flaky case. This is the summed variance of two Bernoulli(0.5) cases.
UNDETECTED_FLAKY_VARIANCE = 0.5
# A single-trial baseline gives a poor variance estimate, so against one alpha is multiplied by this fraction.
SINGLE_TRIAL_ALPHA_FRACTION = 0.5


class InterimAnalysis(NamedTuple):
    """The state of one threshold after the trials so far."""

    # The violation is significant at the interim level, so the threshold needs no further trial.
    is_confirmed_failure: bool
    # Further trials could plausibly give a status other than `pass`.
    may_fail: bool

    @property
    def is_inconclusive(self) -> bool:
        """Whether the threshold needs another trial."""
        return self.may_fail and not self.is_confirmed_failure


def run_sequential_tests(changes: GateChanges, max_trial_count: int) -> dict[str, SignificanceTest]:
    """Return the test of each gate in `changes`, by gate id, as if the latest trial were the final one.

    `ALPHA` is divided equally among the gates (Bonferroni correction), and is multiplied by
    `SINGLE_TRIAL_ALPHA_FRACTION` against a single-trial baseline.
    """
    tests = {}
    for name, (gate, change) in changes.items():
        alpha = (
            ALPHA / len(changes) * (SINGLE_TRIAL_ALPHA_FRACTION if change.baseline_trial_count == 1 else 1)
        )
        exceeds_threshold = change.degradation > compute_regression_threshold(gate, change) + FLOAT_TOLERANCE
        tests[name] = SignificanceTest(
            gate,
            change,
            is_significant=exceeds_threshold and _is_significant(change, alpha, is_interim=False),
            alpha=alpha,
            critical_value=_compute_final_critical_value(change, alpha, max_trial_count),
            max_trial_count=max_trial_count,
        )
    return tests


def analyze_regression(test: SignificanceTest) -> InterimAnalysis:
    """Return the interim analysis of the gate's `max_regression`.

    The interim analyses, from trial 2 to the last but one, split `INTERIM_ALPHA_FRACTION` of `test.alpha`
    equally.
    """
    interim_alpha = test.alpha * INTERIM_ALPHA_FRACTION / max(1, test.max_trial_count - 2)
    is_confirmed_failure = (
        test.is_significant
        and test.is_conclusive
        and test.change.trial_count > 1
        and _is_significant(test.change, interim_alpha, is_interim=True)
    )
    return InterimAnalysis(is_confirmed_failure, may_fail=not _is_futile(test))


def compute_sequential_min_detectable_effect(test: SignificanceTest, estimate: VarianceEstimate) -> float:
    """Return the minimum detectable effect of the final analysis or, if larger, that of the first.

    An effect is detected only if it also crosses the continuation boundary after trial 1.
    """
    standard_error = estimate.compute_standard_error(1)
    first_boundary = max(
        test.threshold - standard_error,
        min(_compute_continuation_degradation(test, estimate, 1), test.max_passing_regression),
    )
    return max(
        compute_min_detectable_effect(test, estimate),
        first_boundary + compute_power_quantile(estimate) * standard_error,
    )


def compute_undetected_variance(score_range: float, case_count: int) -> float:
    """Return the variance that two undetected flaky cases add to a single-trial mean.

    The mean is over `case_count` cases, on a scale of width `score_range`.
    """
    return UNDETECTED_FLAKY_VARIANCE * (score_range / case_count) ** 2


def _is_significant(change: MetricChange, alpha: float, *, is_interim: bool) -> bool:
    """Return whether the degradation in `change` is statistically significant at the one-sided `alpha`.

    Either of two tests suffices. The first uses the baseline's variance plus that of two undetected flaky
    cases, and needs a bounded metric and at least two baseline trials. The second uses the variance of both
    sides, and adds the undetected variance only if `is_interim`.

    A paired t-test uses `PAIRED_ALPHA` instead of `alpha`, and is never significant if `is_interim`.
    """
    estimate, degradation = change.variance_estimate, change.degradation
    if estimate is None:
        return False
    if estimate.method == "paired_t":
        return (
            not is_interim and estimate.compute_min_p_value(degradation, change.trial_count) <= PAIRED_ALPHA
        )
    inverse_trial_count_sum = 1 / change.baseline_trial_count + 1 / change.trial_count
    undetected_variance = compute_undetected_variance(change.score_range, change.paired_count)
    # New random failures inflate the current run's variance, which must not mask them. So test with the
    # baseline's variance first.
    if undetected_variance and change.baseline_trial_count > 1:
        standard_error = sqrt((estimate.baseline_variance + undetected_variance) * inverse_trial_count_sum)
        if compute_t_survival(degradation / standard_error, estimate.degrees_of_freedom) <= alpha:
            return True
    inflated_estimate = (
        replace(
            estimate, fixed_variance=estimate.fixed_variance + undetected_variance * inverse_trial_count_sum
        )
        if is_interim
        else estimate
    )
    return inflated_estimate.compute_min_p_value(degradation, change.trial_count) <= alpha


def _compute_final_critical_value(change: MetricChange, alpha: float, max_trial_count: int) -> float:
    """Return the critical value of the final analysis, with the degrees of freedom of all its trials."""
    estimate = change.trial_variance_estimate
    if estimate is None or estimate.machine_error:
        return compute_critical_value(change, alpha)
    case_degrees_of_freedom = compute_case_degrees_of_freedom(
        change.baseline_trial_count, max(change.trial_count, max_trial_count)
    )
    return compute_t_critical(alpha, change.paired_count * case_degrees_of_freedom)


def _is_futile(test: SignificanceTest) -> bool:
    """Return whether further trials are unlikely to give a status other than `pass`.

    That is so if the degradation is not positive, or is below the threshold by at least one standard error of
    the current run. Otherwise it is so unless the degradation is significant, lacks a between-trial variance
    estimate, exceeds `max_passing_regression` minus half that standard error, or crosses the continuation
    boundary. After trial 1, the new-minimum z-score can cross that boundary too.
    """
    change, estimate = test.change, test.change.trial_variance_estimate
    current_error = change.null_standard_error
    if estimate and change.trial_count > 1:
        current_error = sqrt(estimate.current_variance / change.trial_count)
    if change.degradation <= max(0.0, test.threshold - current_error) + FLOAT_TOLERANCE:
        return True
    return not (
        test.is_significant
        or estimate is None
        or change.degradation > test.max_passing_regression - current_error / 2
        or estimate.new_minimum_z_score > _compute_continuation_z_score(test, change.trial_count)
        or change.degradation > _compute_continuation_degradation(test, estimate, change.trial_count)
    )


def _compute_continuation_z_score(test: SignificanceTest, trial_count: int) -> float:
    """Return the continuation boundary after `trial_count` trials: sampling continues above this z-score."""
    fraction = (
        FIRST_BOUNDARY_FRACTION
        if trial_count == 1
        else min(1.0, BOUNDARY_SLOPE * trial_count / test.max_trial_count)
    )
    return fraction * test.critical_value


def _compute_continuation_degradation(
    test: SignificanceTest, estimate: VarianceEstimate, trial_count: int
) -> float:
    """Return the continuation boundary after `trial_count` trials, in the metric's units."""
    # Use only the baseline's variance, so that a worse run cannot stop sampling by having more variance.
    standard_error = hypot(
        sqrt(estimate.baseline_variance * (1 / test.change.baseline_trial_count + 1 / trial_count)),
        estimate.machine_error,
    )
    return _compute_continuation_z_score(test, trial_count) * standard_error
