"""Estimate the variance that all cases of a trial share, as when a provider is worse for a few minutes.

`variance.py` assumes that cases are independent, so it cannot tell such a trial from a regression. Here the
sample unit is the trial. Each statistic is monotonic: a lower current score never weakens the evidence.
"""

from collections.abc import Sequence
from math import fsum, sqrt

from msgspec.structs import asdict

from raghelm_action.gate.variance import (
    CaseSamples,
    PairedSamples,
    VarianceEstimate,
    estimate_unpooled_variance,
)
from raghelm_action.metrics.statistics import compute_mean, sum_squared_deviations

# A few trial means give a poor variance estimate, so it is shrunk towards the variance of independent cases,
# which counts as this many degrees of freedom. This is a moderated t-test.
PRIOR_DEGREES_OF_FREEDOM = 1
# The largest correlation between cases that is attributed to noise.
MAX_CASE_CORRELATION = 0.25


class TwoLevelEstimate(VarianceEstimate, frozen=True, kw_only=True):
    """The variance of a change if cases are independent, with the statistics that do not assume so."""

    # The variance of the change, from the means of whole trials.
    trial_level: VarianceEstimate
    # The standard deviation of a trial's mean, if the baseline's flaky cases have `MAX_CASE_CORRELATION`.
    max_shared_deviation: float
    # The part of the degradation that recurs in every trial, in cases that are constant in the baseline.
    consistent_degradation: float


def estimate_two_level_variance(cases: PairedSamples, machine_error: float = 0.0) -> VarianceEstimate | None:
    """Return `estimate_unpooled_variance`, as a `TwoLevelEstimate` if some of several cases vary."""
    estimate = estimate_unpooled_variance(cases, machine_error)
    if estimate is None or len(cases) == 1 or not estimate.per_trial_variance + estimate.fixed_variance:
        return estimate
    baseline_samples, current_samples = zip(*cases, strict=True)
    baseline_means, current_means = (
        _compute_trial_means(baseline_samples),
        _compute_trial_means(current_samples),
    )
    degrees_of_freedom = PRIOR_DEGREES_OF_FREEDOM + len(baseline_means) + len(current_means) - 2
    trial_variance = (
        PRIOR_DEGREES_OF_FREEDOM * estimate.baseline_variance
        + sum_squared_deviations(baseline_means)
        + sum_squared_deviations(current_means)
    ) / degrees_of_freedom
    variance_weight = (1 / len(baseline_means) + 1 / len(current_means)) / degrees_of_freedom
    flaky_deviations = (
        sqrt(sum_squared_deviations(values) / (len(values) - 1)) for values in baseline_samples if values[1:]
    )
    return TwoLevelEstimate(
        **asdict(estimate),
        trial_level=VarianceEstimate(
            "passes",
            trial_variance / len(baseline_means),
            trial_variance,
            degrees_of_freedom,
            [CaseSamples(sorted(current_means), variance_weight, 1 / len(current_means))],
        ),
        max_shared_deviation=sqrt(MAX_CASE_CORRELATION) * fsum(flaky_deviations) / len(cases),
        consistent_degradation=_compute_consistent_degradation(cases, len(current_means)),
    )


def _compute_trial_means(samples: Sequence[Sequence[float]]) -> list[float]:
    """Return the mean of each trial, given each case's values. A case that lacks a trial adds its mean."""
    trial_count = max(map(len, samples))
    rows = (
        values if len(values) == trial_count else [compute_mean(values)] * trial_count for values in samples
    )
    return list(map(compute_mean, zip(*rows, strict=True)))


def _compute_consistent_degradation(cases: PairedSamples, trial_count: int) -> float:
    """Return the mean amount by which constant baseline cases are worse in all `trial_count` trials.

    A flaky case can appear constant. So this subtracts what chance would give if as many flaky cases were
    undetected as are detected, and each failed in half of the trials.
    """
    terms = []
    for baseline_values, current_values in cases:
        if spread := max(baseline_values) - min(baseline_values):
            terms.append(-spread / 2**trial_count)
        else:
            terms.append(max(0.0, baseline_values[0] - max(current_values)))
    return fsum(terms) / len(cases)
