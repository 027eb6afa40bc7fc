"""Significance tests for a number of trials that was fixed in advance."""

from raghelm_action.gate.regression import (
    ALPHA,
    PAIRED_ALPHA,
    GateChanges,
    SignificanceTest,
    compute_critical_value,
    compute_regression_threshold,
)
from raghelm_action.metrics.statistics import apply_holm_correction


def run_holm_tests(changes: GateChanges, max_trial_count: int = 1) -> dict[str, SignificanceTest]:
    """Return the test of each gate in `changes`, by gate id.

    The gates with a between-trial variance estimate form one family, tested at `ALPHA` with Holm's
    correction. Each paired t-test is tested separately at `PAIRED_ALPHA`. `max_trial_count` is the number of
    trials that confirmation could reach, and does not affect significance.
    """
    # The p-values are expensive, and matter only if some degradation exceeds its threshold.
    any_exceeds_threshold = any(
        change.degradation > compute_regression_threshold(gate, change) for gate, change in changes.values()
    )
    p_values = {
        name: change.variance_estimate.compute_min_p_value(change.degradation, change.trial_count)
        if change.variance_estimate and any_exceeds_threshold
        else 1.0
        for name, (_, change) in changes.items()
    }
    family = [name for name, (_, change) in changes.items() if change.trial_variance_estimate]
    holm_rejections = dict(
        zip(family, apply_holm_correction([p_values[name] for name in family], ALPHA), strict=True)
    )
    tests = {}
    for name, (gate, change) in changes.items():
        alpha = ALPHA / len(family) if name in holm_rejections else PAIRED_ALPHA
        tests[name] = SignificanceTest(
            gate,
            change,
            is_significant=holm_rejections.get(name, p_values[name] <= PAIRED_ALPHA),
            alpha=alpha,
            critical_value=compute_critical_value(change, alpha),
            max_trial_count=max_trial_count,
        )
    return tests
