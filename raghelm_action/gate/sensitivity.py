"""Estimate how many cases a fault must affect before a policy stops it in 95% of runs.

Two things vary between runs: which cases the fault affects, and the target's noise. Each threshold becomes a
limit on a sum over cases, widened by the noise, and that sum is evaluated on many subsets of the cases.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from copy import replace
from itertools import accumulate
from math import floor
from typing import NamedTuple

from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate.comparison import Scores, compare_tables
from raghelm_action.gate.method_3 import build_comparison_method
from raghelm_action.gate.pairing import MetricChange
from raghelm_action.gate.power import TYPE_II_ERROR_RATE, compute_power_quantile
from raghelm_action.gate.variance import VarianceEstimate
from raghelm_action.metrics.aggregation import MetricAggregator, compute_row_means, select_values
from raghelm_action.metrics.catalog import PERCENTILES
from raghelm_action.metrics.statistics import compute_standard_error
from raghelm_action.metrics.table import Column

_MAX_SUBSET_COUNT = 200
# Absolute tolerance for the rounding error of a sum over many cases.
_SUM_TOLERANCE = 1e-9


class SumLimit(NamedTuple):
    """A check that fails if the sum of `increments` over the affected rows exceeds `limit`."""

    increments: dict[int, float]
    limit: float


class SensitivityModel:
    """The change in each gate's value that `policy` stops in 95% of runs, given the noise in `scores`."""

    def __init__(self, scores: Scores, policy: Policy) -> None:
        self._gates = [
            *policy.gates,
            Gate.model_construct(id="max_error_rate", metric="error_rate", max=policy.max_error_rate),
        ]
        self._max_trial_count = policy.confirm_passes
        method = build_comparison_method(policy.confirm_passes)
        comparison = compare_tables(scores, scores, policy.gates, method)
        self._aggregator = comparison.pairing.current
        # The gates whose noise is an upper bound, because a single trial cannot measure it.
        self.bounded_gates: list[str] = []
        self._changes = {
            gate.name: self._add_missing_variance(gate, change, policy.baseline_passes)
            for gate in self._gates
            if isinstance(change := comparison.get_change(gate.metric, gate.tag), MetricChange)
        }
        self._tests = method.run_regression_tests(
            {
                gate.name: (gate, self._changes[gate.name])
                for gate in policy.gates
                if gate.max_regression is not None and gate.name in self._changes
            }
        )

    def _add_missing_variance(
        self, gate: Gate, change: MetricChange, baseline_trial_count: int
    ) -> MetricChange:
        """Return `change` as it would be against a baseline of several trials.

        The variance across cases includes the variance between trials, so it is an upper bound for it.
        """
        change = replace(change, baseline_trial_count=max(change.baseline_trial_count, baseline_trial_count))
        if change.trial_variance_estimate or change.paired_count < 2:
            return change
        values = select_values(
            self._aggregator.get_case_means(gate.metric), self._aggregator.get_rows(gate.tag)
        )
        if variance := compute_standard_error(values) ** 2:
            self.bounded_gates.append(gate.name)
        estimate = VarianceEstimate(
            "passes",
            variance / baseline_trial_count,
            variance,
            len(values) - 1,
            (),
            baseline_variance=variance,
        )
        return replace(change, variance_estimate=estimate)

    def iter_limits(self, faulty: MetricAggregator, check_ids: Sequence[str]) -> Iterator[SumLimit]:
        """Yield a limit for each threshold of `check_ids`. `faulty` has the fault in all cases."""
        for gate in self._gates:
            if gate.name in check_ids and (value := self._aggregator.get_value(gate.metric, gate.tag)):
                for sign, margin in self._iter_margins(gate, value.value):
                    yield self._build_limit(faulty, gate, sign, value.value, margin)

    def _iter_margins(self, gate: Gate, value: float) -> Iterator[tuple[int, float]]:
        """Yield the direction (1 is upwards) and size of each change in `value` that is reliably stopped."""
        estimate = change.variance_estimate if (change := self._changes.get(gate.name)) else None
        noise = (
            compute_power_quantile(estimate) * estimate.compute_standard_error(self._max_trial_count)
            if estimate
            else 0.0
        )
        for sign, threshold in ((-1, gate.min), (1, gate.max)):
            if threshold is not None and (margin := sign * (threshold - value)) >= -_SUM_TOLERANCE:
                yield sign, margin + noise
        if test := self._tests.get(gate.name):
            sign = -1 if test.change.better == "higher" else 1
            yield sign, test.min_detectable_effect or test.significance.threshold

    def _build_limit(
        self, faulty: MetricAggregator, gate: Gate, sign: int, value: float, margin: float
    ) -> SumLimit:
        original_scores = self._aggregator.get_case_means(gate.metric)
        rows = [row for row in self._aggregator.get_rows(gate.tag) if original_scores[row] is not None]
        if quantile := PERCENTILES.get(gate.metric):
            # A percentile crosses a bound when enough calls do.
            original_scores, faulty_scores = (
                _compute_exceedance(aggregator.get_columns(gate.metric), value + sign * margin)
                for aggregator in (self._aggregator, faulty)
            )
            allowed_count = len(rows) - 1 - floor(quantile * (len(rows) - 1))
            limit = sign * (allowed_count - sum(select_values(original_scores, rows)))
        else:
            faulty_scores, limit = faulty.get_case_means(gate.metric), margin * len(rows)
        increments = {
            row: sign * (score - (original_scores[row] or 0))
            for row in rows
            if (score := faulty_scores[row]) is not None
        }
        return SumLimit(increments, limit)


def _compute_exceedance(columns: Sequence[Column], bound: float) -> Column:
    """Return the fraction of each row's values in `columns` that are above `bound`."""
    return compute_row_means(
        [[None if value is None else float(value > bound) for value in column] for column in columns]
    )


def find_min_detected_count(limits: Sequence[SumLimit], shuffled_rows: Sequence[int]) -> int | None:
    """Return the smallest size at which 95% of the subsets of `shuffled_rows` exceed a limit, or None.

    The subsets are windows of `shuffled_rows` that wrap around, so each sum takes constant time.
    """
    row_count = len(shuffled_rows)
    offsets = range(0, row_count, max(1, row_count // _MAX_SUBSET_COUNT))
    prefix_sums = [
        (list(accumulate([increments.get(row, 0.0) for row in shuffled_rows] * 2, initial=0.0)), limit)
        for increments, limit in limits
    ]

    def is_detected(size: int) -> bool:
        missed_count = sum(
            all(sums[offset + size] - sums[offset] <= limit + _SUM_TOLERANCE for sums, limit in prefix_sums)
            for offset in offsets
        )
        return missed_count <= TYPE_II_ERROR_RATE * len(offsets)

    size = bisect_left(range(row_count + 1), True, lo=1, key=is_detected)
    return size if size <= row_count else None
