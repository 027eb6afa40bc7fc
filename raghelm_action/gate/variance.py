"""Variance estimators for the change of a metric, and the one-sided t-test for a degradation.

A trial is one repetition of the suite. The change is the mean, over cases, of the current case mean minus the
baseline case mean. Values are signed so that higher is better, and a degradation is positive when the current
run is worse. Cases are assumed to be independent.
"""

from collections.abc import Callable, Sequence
from math import fsum, hypot, inf, sqrt
from operator import itemgetter
from typing import Literal, NamedTuple

from msgspec import Struct

from raghelm_action.metrics.statistics import compute_mean, compute_t_survival, sum_squared_deviations

# Standard deviation of latency between machines, as a fraction of the baseline latency. Trials on a single
# machine cannot estimate it.
MACHINE_RELATIVE_ERROR = 0.10
_NEGLIGIBLE_P_VALUE = 1e-9

# One (baseline values, current values) pair per case, with one value per trial. Higher is better.
PairedSamples = Sequence[tuple[Sequence[float], Sequence[float]]]


class CaseSamples(NamedTuple):
    """Values of the current run that contribute variance, in ascending order. Higher is better.

    They are one case's values across trials or, for the paired t-test, the differences of all cases.
    """

    values: list[float]
    # Coefficient of the sum of squared deviations of `values` in the variance of the change.
    variance_weight: float
    # Coefficient of each element of `values` in the change.
    mean_weight: float

    def winsorize_low_values(self, variance_per_degradation: float) -> list[float]:
        """Return `values` with the lowest ones raised to a common lower bound.

        The bound is `variance_per_degradation * mean_weight / variance_weight` below the mean of the result.
        At that distance, raising a value further no longer increases the t statistic.
        """
        values = self.values
        max_deviation = variance_per_degradation * self.mean_weight / self.variance_weight
        remaining_sum, lower_bound = fsum(values), -inf
        for raised_count, value in enumerate(values):
            lower_bound = (remaining_sum - len(values) * max_deviation) / (len(values) - raised_count)
            if lower_bound <= value:
                break
            remaining_sum -= value
        return [max(value, lower_bound) for value in values]


class VarianceEstimate(Struct, frozen=True):
    """The estimated variance of a change, with the degrees of freedom of its t statistic.

    For `trial_count` trials of the current run, the variance is `fixed_variance + per_trial_variance /
    trial_count + machine_error ** 2`. `method` says whether it was estimated between trials ("passes") or
    across cases ("paired_t").
    """

    method: Literal["passes", "paired_t"]
    fixed_variance: float
    per_trial_variance: float
    degrees_of_freedom: float
    case_samples: Sequence[CaseSamples]
    machine_error: float = 0.0
    # Set only by `estimate_unpooled_variance`: the variance of a single-trial mean on each side, and the
    # result of `_compute_new_minimum_z_score`.
    baseline_variance: float = 0.0
    current_variance: float = 0.0
    new_minimum_z_score: float = 0.0

    def compute_sampling_error(self, trial_count: int) -> float:
        """Return the standard error of the change after `trial_count` trials, without `machine_error`."""
        return sqrt(self.fixed_variance + self.per_trial_variance / trial_count)

    def compute_standard_error(self, trial_count: int) -> float:
        """Return the standard error of the change after `trial_count` trials, with `machine_error`."""
        return hypot(self.compute_sampling_error(trial_count), self.machine_error)

    def compute_p_value(self, degradation: float, trial_count: int) -> float:
        """Return the one-sided p-value of the t-test for `degradation` after `trial_count` trials."""
        return self._compute_tail_probability(degradation, self.compute_standard_error(trial_count) ** 2)

    def compute_min_p_value(self, degradation: float, trial_count: int) -> float:
        """Return the minimum one-sided p-value over all samples that are element-wise >= this one.

        The plain t-test is not monotonic: one lower score can increase the standard error by more than it
        increases `degradation`, and so make the test less significant. This method therefore winsorizes the
        lowest values for as long as that decreases the p-value. It is Dinkelbach's iteration, and each step
        increases the ratio of the degradation to its standard error.
        """
        variance = self.compute_standard_error(trial_count) ** 2
        adjusted_degradation = degradation
        adjusted_variance = variance
        min_p_value = self._compute_tail_probability(degradation, variance)
        constant_variance = max(
            0.0,
            variance
            - fsum(
                samples.variance_weight * sum_squared_deviations(samples.values)
                for samples in self.case_samples
            ),
        )
        while adjusted_degradation > 0 and min_p_value > _NEGLIGIBLE_P_VALUE:
            winsorized = [
                (samples, samples.winsorize_low_values(adjusted_variance / adjusted_degradation))
                for samples in self.case_samples
            ]
            adjusted_degradation = degradation - fsum(
                samples.mean_weight * (fsum(values) - fsum(samples.values)) for samples, values in winsorized
            )
            adjusted_variance = constant_variance + fsum(
                samples.variance_weight * sum_squared_deviations(values) for samples, values in winsorized
            )
            if (
                p_value := self._compute_tail_probability(adjusted_degradation, adjusted_variance)
            ) > min_p_value * (1 - 1e-6):
                break
            min_p_value = p_value
        return min_p_value

    def _compute_tail_probability(self, degradation: float, variance: float) -> float:
        """Return P(T > degradation / sqrt(variance)) under Student's t distribution.

        If `variance` is zero, return 0 for a positive `degradation` and 1 otherwise.
        """
        return (
            compute_t_survival(degradation / sqrt(variance), self.degrees_of_freedom)
            if variance
            else float(degradation <= 0)
        )


def estimate_paired_variance(differences: list[float]) -> VarianceEstimate | None:
    """Estimate the variance of the mean of the per-case `differences`, as in a paired t-test.

    A positive difference is an improvement. Return None for fewer than two cases.
    """
    if (case_count := len(differences)) < 2:
        return None
    variance_weight = 1 / (case_count * (case_count - 1))
    return VarianceEstimate(
        "paired_t",
        variance_weight * sum_squared_deviations(differences),
        0,
        case_count - 1,
        [CaseSamples(sorted(differences), variance_weight, 1 / case_count)],
    )


def estimate_pooled_variance(cases: PairedSamples, machine_error: float = 0.0) -> VarianceEstimate | None:
    """Estimate the variance of the change from each case's between-trial variance, pooled over both sides.

    `machine_error` is an additional standard error that is treated as known. Return None if there are no
    degrees of freedom and `machine_error` is zero.
    """
    fixed_terms = []
    per_trial_terms = []
    case_samples = []
    degrees_of_freedom = 0
    case_count = len(cases)
    for baseline_values, current_values in cases:
        if case_degrees_of_freedom := len(baseline_values) + len(current_values) - 2:
            degrees_of_freedom += case_degrees_of_freedom
            scale = 1 / (case_degrees_of_freedom * case_count**2)
            current_sum_of_squares = sum_squared_deviations(current_values)
            if current_sum_of_squares:
                case_samples.append(
                    CaseSamples(
                        sorted(current_values),
                        scale * (1 / len(baseline_values) + 1 / len(current_values)),
                        1 / (case_count * len(current_values)),
                    )
                )
            if variance := scale * (sum_squared_deviations(baseline_values) + current_sum_of_squares):
                fixed_terms.append(variance / len(baseline_values))
                per_trial_terms.append(variance)
    if not degrees_of_freedom and not machine_error:
        return None
    # `machine_error` is treated as known and dominates the variance of the few trials, so with it the
    # statistic is normal: the degrees of freedom are infinite.
    return VarianceEstimate(
        "passes",
        fsum(fixed_terms),
        fsum(per_trial_terms),
        inf if machine_error else degrees_of_freedom,
        case_samples,
        machine_error,
    )


def estimate_unpooled_variance(cases: PairedSamples, machine_error: float = 0.0) -> VarianceEstimate | None:
    """Estimate the variance of the change from each side's own between-trial variance, as in Welch's test.

    Where a case has a single value on one side, that side takes the variance of the other. A case with no
    baseline values contributes only its current variance, which gives a one-sample estimate. `machine_error`
    is an additional standard error that is treated as known. Return None if neither side has two trials and
    `machine_error` is zero.
    """
    case_count = len(cases)
    baseline_trial_count, trial_count = (max(map(len, map(itemgetter(side), cases))) for side in (0, 1))
    if max(baseline_trial_count, trial_count) < 2 and not machine_error:
        return None
    varying_cases = [
        (baseline_values, current_values)
        for baseline_values, current_values in cases
        if baseline_values.count(first_value := current_values[0]) + current_values.count(first_value)
        < len(baseline_values) + len(current_values)
    ]
    fixed_terms = []
    per_trial_terms = []
    baseline_terms = []
    current_terms = []
    case_samples = []
    for baseline_values, current_values in varying_cases:
        baseline_count, current_count = len(baseline_values), len(current_values)
        baseline_term = _compute_sample_variance(baseline_values) / case_count**2
        current_term = _compute_sample_variance(current_values) / case_count**2
        baseline_terms.append(baseline_term)
        current_terms.append(current_term)
        if baseline_count:
            fixed_terms.append((baseline_term if baseline_count > 1 else current_term) / baseline_count)
        per_trial_terms.append(
            (current_term if current_count > 1 else baseline_term) * trial_count / current_count
        )
        if current_term:
            case_samples.append(
                CaseSamples(
                    sorted(current_values),
                    (1 / current_count + (baseline_count == 1)) / ((current_count - 1) * case_count**2),
                    1 / (case_count * current_count),
                )
            )
    degrees_of_freedom = (
        inf
        if machine_error
        else case_count * compute_case_degrees_of_freedom(baseline_trial_count, trial_count)
    )
    new_minimum_z_score = _compute_new_minimum_z_score(varying_cases) if trial_count == 1 else 0.0
    return VarianceEstimate(
        "passes",
        fsum(fixed_terms),
        fsum(per_trial_terms),
        degrees_of_freedom,
        case_samples,
        machine_error,
        fsum(baseline_terms),
        fsum(current_terms),
        new_minimum_z_score,
    )


def compute_case_degrees_of_freedom(baseline_trial_count: int, trial_count: int) -> float:
    """Return the Welch-Satterthwaite degrees of freedom of one case with equal variance on both sides.

    A side with a single trial is omitted, so at least one trial count must be greater than 1.
    """
    sample_sizes = [size for size in (baseline_trial_count, trial_count) if size > 1]
    return sum(1 / size for size in sample_sizes) ** 2 / sum(
        1 / (size**2 * (size - 1)) for size in sample_sizes
    )


def _compute_sample_variance(values: Sequence[float]) -> float:
    """Return the unbiased sample variance of `values`, or 0 for fewer than two values."""
    return sum_squared_deviations(values) / (len(values) - 1) if len(values) > 1 else 0.0


def _compute_new_minimum_z_score(cases: PairedSamples) -> float:
    """Return the z-score of the summed gaps by which a single current trial is each case's minimum.

    A case's gap is the distance between its two lowest values. Under the null hypothesis the values of a case
    are exchangeable, so each is equally likely to be the minimum. The statistic detects failures in cases
    that never failed in the baseline, which the variance of the other cases would mask in a mean. Return 0 if
    no case has a gap.
    """
    excess_terms, variance_terms = [], []
    for baseline_values, (value,) in cases:
        values = sorted((*baseline_values, value))
        if baseline_values and (gap := values[1] - values[0]):
            null_probability = 1 / len(values)
            excess_terms.append(gap * ((value == values[0]) - null_probability))
            variance_terms.append(gap**2 * null_probability * (1 - null_probability))
    return fsum(excess_terms) / sqrt(fsum(variance_terms)) if any(variance_terms) else 0.0


VarianceEstimator = Callable[[PairedSamples, float], VarianceEstimate | None]


def estimate_latency_variance(
    baseline_percentiles: list[float], current_percentiles: list[float], estimator: VarianceEstimator
) -> VarianceEstimate | None:
    """Estimate the variance of the change in a latency percentile, from one percentile per trial.

    Latency shifts for all cases of a trial together, so the trials are the only independent samples.
    `estimator` also receives the standard error between machines, from `MACHINE_RELATIVE_ERROR`.
    """
    samples = [
        ([-latency for latency in baseline_percentiles], [-latency for latency in current_percentiles])
    ]
    return estimator(samples, MACHINE_RELATIVE_ERROR * compute_mean(baseline_percentiles))
