"""The comparison method of the rules `fixed-3` and `sequential-3`.

It starts from the tests of `sequential.py`, which assume independent cases. A degradation that they find
significant does not block if it may be a trade-off between cases, or noise that a whole trial shares.
"""

from copy import replace
from functools import partial
from math import inf, sqrt

from raghelm_action.gate.comparison import ComparisonMethod
from raghelm_action.gate.pairing import MetricChange
from raghelm_action.gate.power import compute_min_detectable_effect, compute_power_quantile
from raghelm_action.gate.regression import (
    ALPHA,
    FLOAT_TOLERANCE,
    PAIRED_ALPHA,
    GateChanges,
    SignificanceTest,
    ThresholdResult,
    classify_regression_strictly,
    compute_critical_value,
    describe_change,
)
from raghelm_action.gate.sequential import (
    INTERIM_ALPHA_FRACTION,
    compute_sequential_min_detectable_effect,
    run_sequential_tests,
)
from raghelm_action.gate.shared_variance import TwoLevelEstimate, estimate_two_level_variance
from raghelm_action.gate.variance import VarianceEstimate, estimate_paired_variance
from raghelm_action.metrics.catalog import PERCENTILES
from raghelm_action.metrics.formatting import format_count

# The significance level that a block needs where the variance between trials is uncertain.
BLOCK_ALPHA = 0.002
# A degradation within this many trial-level standard errors is noise. It is the normal quantile of `ALPHA`.
SHARED_NOISE_Z_SCORE = 2.326


def build_comparison_method(max_trial_count: int | None = None) -> ComparisonMethod:
    """Return the method for at most `max_trial_count` trials, or for a fixed number if that is None."""
    compute_effect = (
        compute_sequential_min_detectable_effect if max_trial_count else compute_min_detectable_effect
    )
    return ComparisonMethod(
        estimate_two_level_variance,
        partial(_run_significance_tests, max_trial_count=max_trial_count or 1),
        _classify_regression,
        lambda test, estimate: max(
            compute_effect(test, estimate), _compute_shared_noise_effect(test, estimate)
        ),
    )


def _run_significance_tests(changes: GateChanges, max_trial_count: int) -> dict[str, SignificanceTest]:
    return {name: _refine_test(test) for name, test in run_sequential_tests(changes, max_trial_count).items()}


def _refine_test(test: SignificanceTest) -> SignificanceTest:
    """Return `test` with the level at which a paired t-test is decided, or with the trial-level results."""
    change, estimate = test.change, test.change.variance_estimate
    if estimate and estimate.method == "paired_t":
        return replace(
            test,
            alpha=PAIRED_ALPHA,
            critical_value=compute_critical_value(change, PAIRED_ALPHA),
            is_conclusive=not change.has_cached_trials
            or estimate.compute_min_p_value(change.degradation, 1) <= BLOCK_ALPHA,
        )
    if not (test.is_significant and isinstance(estimate, TwoLevelEstimate)):
        return test
    if _excludes_shared_noise(test, estimate):
        # Flaky cases that improve by chance resemble a trade-off, until more trials average them out.
        return replace(test, is_conclusive=not _is_trade_off(test))
    normal_estimate = replace(estimate.trial_level, degrees_of_freedom=inf)
    is_significant = (
        change.degradation > _compute_max_shared_noise(change, estimate, change.trial_count)
        or normal_estimate.compute_min_p_value(change.degradation, change.trial_count) <= ALPHA
    )
    return replace(test, is_significant=is_significant, is_conclusive=False)


def _excludes_shared_noise(test: SignificanceTest, estimate: TwoLevelEstimate) -> bool:
    """Return whether the degradation recurs in cases that were stable, or is significant across trials."""
    change = test.change
    if estimate.consistent_degradation > test.threshold + FLOAT_TOLERANCE:
        return True
    is_interim = change.trial_count < test.max_trial_count
    alpha = BLOCK_ALPHA * (INTERIM_ALPHA_FRACTION if is_interim else 1)
    return estimate.trial_level.compute_min_p_value(change.degradation, change.trial_count) <= alpha


def _compute_max_shared_noise(change: MetricChange, estimate: TwoLevelEstimate, trial_count: int) -> float:
    """Return the largest degradation that shared noise may explain.

    It depends only on the baseline, so a change cannot pass by being broken in some of its trials.
    """
    standard_error = estimate.max_shared_deviation * sqrt(1 / change.baseline_trial_count + 1 / trial_count)
    return SHARED_NOISE_Z_SCORE * standard_error


def _compute_shared_noise_effect(test: SignificanceTest, estimate: VarianceEstimate) -> float:
    """Return the minimum detectable effect of the trial-level test, or 0 if there is no such test."""
    if not isinstance(estimate, TwoLevelEstimate):
        return 0.0
    standard_error = estimate.trial_level.compute_standard_error(test.final_trial_count)
    max_noise = min(
        SHARED_NOISE_Z_SCORE * standard_error,
        _compute_max_shared_noise(test.change, estimate, test.final_trial_count),
        test.max_passing_regression,
    )
    return max_noise + compute_power_quantile(estimate) * standard_error


def _classify_regression(test: SignificanceTest) -> ThresholdResult:
    """Return the result of `classify_regression_strictly`, or `review` where that overstates the evidence."""
    result, change = classify_regression_strictly(test), test.change
    if result.status == "pass" or result.code == "one_pass_baseline":
        return result
    description, threshold_text = describe_change(test)
    prefix = f"{description}, which exceeds the threshold of {threshold_text}"
    if not test.is_conclusive and change.has_cached_trials and not change.trial_variance_estimate:
        hint = "Turn the target's cache off for evaluation, or have a person approve it"
        return ThresholdResult(
            "review", "inconclusive", f"{prefix}, but cached passes give no variance estimate. {hint}"
        )
    if (test.is_significant or not change.trial_variance_estimate) and _is_trade_off(test):
        worse_count, better_count = _count_changed_cases(change)
        reason = (
            f"{prefix}. It is a trade-off: {format_count(worse_count, 'case')} got worse and "
            f"{better_count:,} got better, which is not statistically significant across cases. "
            "A person must read both lists and approve it"
        )
        return ThresholdResult("review", "trade_off", reason)
    if not test.is_conclusive:
        trial_count = 2 * max(change.trial_count, change.baseline_trial_count)
        reason = (
            f"{prefix}, but noise that all cases of a pass share could explain it: "
            f"run both sides with `--passes {trial_count}`, or have a person approve it"
        )
        return ThresholdResult("review", "inconclusive", reason)
    return result


def _is_trade_off(test: SignificanceTest) -> bool:
    """Return whether at least half as many cases improved as degraded, with no significant net change."""
    change = test.change
    worse_count, better_count = _count_changed_cases(change)
    if test.gate.metric in PERCENTILES or 2 * better_count < worse_count:
        return False
    estimate = estimate_paired_variance(list(change.differences))
    return estimate is not None and estimate.compute_min_p_value(change.degradation, 1) > PAIRED_ALPHA


def _count_changed_cases(change: MetricChange) -> tuple[int, int]:
    """Return the number of cases that degraded, and the number that improved."""
    return (
        sum(difference < -FLOAT_TOLERANCE for difference in change.differences),
        sum(difference > FLOAT_TOLERANCE for difference in change.differences),
    )
