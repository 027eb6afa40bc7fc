"""The minimum detectable effect of a regression gate."""

from math import sqrt

from raghelm_action.gate.regression import SignificanceTest
from raghelm_action.gate.variance import VarianceEstimate
from raghelm_action.metrics.statistics import compute_t_critical

# The maximum probability that a degradation as large as the minimum detectable effect passes.
TYPE_II_ERROR_RATE = 0.05
_FIXED_POINT_ITERATIONS = 6


def compute_min_significant_effect(test: SignificanceTest, estimate: VarianceEstimate) -> float:
    """Return the smallest observed degradation that both reaches the threshold and is significant.

    This makes no allowance for power: a true degradation of this size passes about half of the time.
    """
    return max(test.threshold, test.critical_value * estimate.compute_standard_error(test.final_trial_count))


def compute_min_detectable_effect(test: SignificanceTest, estimate: VarianceEstimate) -> float:
    """Return the true degradation that blocks or needs review with probability 1 - `TYPE_II_ERROR_RATE`.

    The standard error depends on the effect size, so the result is found by fixed-point iteration. With a
    standard error of zero, it is the threshold.
    """
    standard_error, effect = estimate.compute_standard_error(test.final_trial_count), test.threshold
    if not standard_error:
        return effect
    # Assume the worst case: an effect made of independent random failures, which adds binomial variance in
    # proportion to its size.
    variance_per_effect = (
        test.change.score_range / (test.change.paired_count * test.final_trial_count)
        if estimate.method == "passes"
        else 0.0
    )
    for _ in range(_FIXED_POINT_ITERATIONS):
        total_error = sqrt(standard_error**2 + effect * variance_per_effect)
        rejection_boundary = max(
            test.threshold, min(test.critical_value * total_error, test.max_passing_regression)
        )
        effect = rejection_boundary + compute_power_quantile(estimate) * total_error
    return effect


def compute_power_quantile(estimate: VarianceEstimate) -> float:
    """Return the quantile of Student's t at the required power, 1 - `TYPE_II_ERROR_RATE`."""
    return compute_t_critical(TYPE_II_ERROR_RATE, estimate.degrees_of_freedom)
