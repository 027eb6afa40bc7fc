"""Agreement between a judge and human labels on pass or fail."""

from math import sqrt

from raghelm_action.contracts.calibration import ConfusionMatrix
from raghelm_action.metrics.statistics import Z_95


def compute_ratio(numerator: int, denominator: int) -> float | None:
    """Return `numerator / denominator`, or None if `denominator` is 0."""
    return numerator / denominator if denominator else None


def compute_kappa(counts: ConfusionMatrix) -> float | None:
    """Return Cohen's kappa, or None if the judge and the labels give the same single verdict on every row."""
    tp, fn, fp, tn = _get_cells(counts)
    return compute_ratio(2 * (tp * tn - fn * fp), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


def compute_kappa_interval(counts: ConfusionMatrix) -> tuple[float, float]:
    """Return kappa's 95% confidence interval, from the large-sample variance of Fleiss, Cohen and Everitt.

    0.5 is added to each cell of `counts`. Otherwise 10 agreements out of 10 would give an interval of zero
    width.
    """
    total = counts.total + 2
    tp, fn, fp, tn = ((cell + 0.5) / total for cell in _get_cells(counts))
    label_pass_rate, judge_pass_rate = tp + fn, tp + fp
    chance_agreement = label_pass_rate * judge_pass_rate + (1 - label_pass_rate) * (1 - judge_pass_rate)
    kappa = (tp + tn - chance_agreement) / (1 - chance_agreement)
    complement = 1 - kappa
    variance_numerator = (
        tp * (1 - (label_pass_rate + judge_pass_rate) * complement) ** 2
        + tn * (1 - (2 - label_pass_rate - judge_pass_rate) * complement) ** 2
        + complement**2
        * (
            fn * (judge_pass_rate + 1 - label_pass_rate) ** 2
            + fp * (label_pass_rate + 1 - judge_pass_rate) ** 2
        )
        - (kappa - chance_agreement * complement) ** 2
    )
    margin = Z_95 * sqrt(max(0.0, variance_numerator) / total) / (1 - chance_agreement)
    return max(-1.0, kappa - margin), min(1.0, kappa + margin)


def _get_cells(counts: ConfusionMatrix) -> tuple[int, int, int, int]:
    return counts.true_positive, counts.false_negative, counts.false_positive, counts.true_negative
