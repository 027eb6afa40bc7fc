"""Confidence intervals and Student's t. SciPy is the test oracle; it is too large to install on every run."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, erfc, exp, floor, fsum, lgamma, log, sqrt

Z_95 = 1.959963984540054
_NORMAL_APPROXIMATION_DF = 1e7


def compute_mean(values: Sequence[float]) -> float:
    # fsum gives the same sum in any order, so shards and re-derived verdicts agree exactly.
    return fsum(values) / len(values)


def sum_squared_deviations(values: Sequence[float]) -> float:
    """Return the sum of squared deviations from the mean.

    It is exactly 0 if all `values` are equal, regardless of the rounding error in their mean.
    """
    if min(values) == max(values):
        return 0.0
    mean = compute_mean(values)
    return fsum([(value - mean) ** 2 for value in values])


def compute_standard_error(values: Sequence[float]) -> float:
    return sqrt(sum_squared_deviations(values) / (len(values) - 1) / len(values))


def compute_percentile(sorted_values: Sequence[float], quantile: float) -> float:
    """Return the `quantile` (0 to 1) of `sorted_values`, with linear interpolation."""
    position = quantile * (len(sorted_values) - 1)
    lower_value, upper_value = sorted_values[floor(position)], sorted_values[ceil(position)]
    return lower_value + (upper_value - lower_value) * (position % 1)


def compute_percentile_interval(sorted_values: Sequence[float], quantile: float) -> tuple[float, float]:
    """Return the distribution-free 95% confidence interval of `quantile`, from the order statistics."""
    margin = Z_95 * sqrt(quantile * (1 - quantile) / len(sorted_values))
    return compute_percentile(sorted_values, max(0, quantile - margin)), compute_percentile(
        sorted_values, min(1, quantile + margin)
    )


def compute_mean_interval(
    values: Sequence[float], low: float, high: float | None
) -> tuple[float, float] | None:
    """Return the 95% confidence interval of the mean of `values`, whose scale is `low` to `high`.

    If every value is `low` or `high`, use the Wilson interval, because a t interval for 10 of 10 has zero
    width. Otherwise use the t interval. Return None for a single value if `high` is None.
    """
    sample_size, mean = len(values), compute_mean(values)
    if high is not None and set(values) <= {low, high}:
        proportion, weight = (mean - low) / (high - low), Z_95**2 / sample_size
        midpoint = low + (high - low) * (proportion + weight / 2) / (1 + weight)
        margin = (high - low) * sqrt(weight * (proportion * (1 - proportion) + weight / 4)) / (1 + weight)
    elif sample_size < 2:
        return None if high is None else (low, high)
    else:
        midpoint, margin = mean, compute_t_critical(0.025, sample_size - 1) * compute_standard_error(values)
    upper = midpoint + margin if high is None else min(high, midpoint + margin)
    return min(mean, max(low, midpoint - margin)), max(mean, upper)


def compute_t_survival(t: float, degrees_of_freedom: float) -> float:
    """Return the probability that a t statistic with `degrees_of_freedom` exceeds `t`."""
    if degrees_of_freedom > _NORMAL_APPROXIMATION_DF:
        return erfc(t / sqrt(2)) / 2
    tail = (
        _compute_incomplete_beta(
            degrees_of_freedom / 2, 0.5, degrees_of_freedom / (degrees_of_freedom + t * t)
        )
        / 2
    )
    return tail if t > 0 else 1 - tail


@lru_cache(maxsize=4096)
def compute_t_critical(alpha: float, degrees_of_freedom: float) -> float:
    """Return the t whose upper-tail probability is `alpha`.

    Newton's method converges from below, because the tail is convex.
    """
    degrees_of_freedom = min(degrees_of_freedom, _NORMAL_APPROXIMATION_DF)
    scale = exp(lgamma((degrees_of_freedom + 1) / 2) - lgamma(degrees_of_freedom / 2) - lgamma(0.5)) / sqrt(
        degrees_of_freedom
    )
    t = 0.0
    for _ in range(200):
        density = scale * (1 + t * t / degrees_of_freedom) ** (-(degrees_of_freedom + 1) / 2)
        step = (compute_t_survival(t, degrees_of_freedom) - alpha) / density
        t += step
        if step < 1e-9 * t:
            break
    return t


def apply_holm_correction(p_values: Sequence[float], alpha: float) -> list[bool]:
    """Return whether each of `p_values` is significant at the family-wise error rate `alpha`."""
    significant = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > alpha / (len(p_values) - rank):
            break
        significant[index] = True
    return significant


def _compute_incomplete_beta(a: float, b: float, x: float) -> float:
    """Return the regularized incomplete beta function, by Lentz's method on its continued fraction."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _compute_incomplete_beta(b, a, 1 - x)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 20_000):
        m = step // 2
        numerator = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = x * numerator / ((a + step - 1) * (a + step))
        lower = 1 / ((1 + term * lower) or 1e-300)
        upper = (1 + term / upper) or 1e-300
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return exp(lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log(1 - x)) / (a * fraction)
