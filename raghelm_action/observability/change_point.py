"""Finds the latest run at which a case's score changed, without taking a flaky result for a change."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from raghelm_action.gate.regression import FLOAT_TOLERANCE

# A score is noisy if it changes more often than both of these limits allow.
_MAX_STABLE_CHANGE_COUNT = 2
_MAX_STABLE_CHANGE_FRACTION = 0.02
# The F statistic that the best of all splits of a noisy series must exceed.
_MIN_F_STATISTIC = 16
_MIN_SEGMENT_LENGTH = 3


class ChangePoint(NamedTuple):
    # The index of the first run after the change.
    run_index: int
    # The mean scores of the segments on either side.
    before: float
    after: float


def is_noisy(scores_by_run: Sequence[Sequence[float]]) -> bool:
    """Return whether the score differs between the trials of a run, or often between runs."""
    if any(max(scores) - min(scores) > FLOAT_TOLERANCE for scores in scores_by_run):
        return True
    change_count = len(_list_steps([scores[0] for scores in scores_by_run]))
    return change_count > max(_MAX_STABLE_CHANGE_COUNT, _MAX_STABLE_CHANGE_FRACTION * len(scores_by_run))


def find_last_change(scores_by_run: Sequence[Sequence[float]]) -> ChangePoint | None:
    """Return the last change in `scores_by_run`, which has each run's trial scores, oldest run first.

    For a noisy score it is the last significant shift of the mean, by binary segmentation.
    """
    means = list(map(fmean, scores_by_run))
    if not is_noisy(scores_by_run):
        return next(reversed(_list_steps(means)), None)
    change, start = None, 0
    while split := _find_significant_split(means[start:]):
        start += split.run_index
        change = split._replace(run_index=start)
    return change


def _list_steps(values: Sequence[float]) -> list[ChangePoint]:
    return [
        ChangePoint(index, before, after)
        for index, (before, after) in enumerate(pairwise(values), 1)
        if abs(after - before) > FLOAT_TOLERANCE
    ]


def _find_significant_split(values: Sequence[float]) -> ChangePoint | None:
    """Return the split of `values` that explains the most variance, if it is significant."""
    count, sums = len(values), [0.0, *accumulate(values)]
    best_split, explained = None, FLOAT_TOLERANCE
    for index in range(_MIN_SEGMENT_LENGTH, count):
        before, after = sums[index] / index, (sums[-1] - sums[index]) / (count - index)
        # A short segment may be a flaky result, unless no earlier run had such a score.
        if count - index < _MIN_SEGMENT_LENGTH and min(values[:index]) <= after <= max(values[:index]):
            continue
        if (gain := (after - before) ** 2 * index * (count - index) / count) > explained:
            best_split, explained = ChangePoint(index, before, after), gain
    residual = sum((value - sums[-1] / count) ** 2 for value in values) - explained
    return best_split if explained * (count - 2) > _MIN_F_STATISTIC * residual else None
