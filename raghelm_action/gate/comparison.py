"""Compare two score tables, case by case. This needs no manifest, policy or bundle."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, field

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import Comparison
from raghelm_action.gate.fixed_sample import run_holm_tests
from raghelm_action.gate.pairing import MetricChange, Pairing, PairingFailure
from raghelm_action.gate.power import compute_min_detectable_effect
from raghelm_action.gate.regression import (
    GateChanges,
    RegressionTest,
    SignificanceTest,
    ThresholdResult,
    build_comparison,
    classify_regression_strictly,
)
from raghelm_action.gate.variance import VarianceEstimate, VarianceEstimator, estimate_pooled_variance
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.table import ScoreTable


class Scores(Struct, frozen=True):
    """One side of a comparison: a score table, and what is needed to interpret it."""

    table: ScoreTable
    definitions: Mapping[str, MetricDefinition]
    # Whether the trials are independent calls of the target. They are not for recorded results.
    is_repeatable: bool = True
    # Tags that replace those in `table`, by case id.
    tag_overrides: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    excluded_case_ids: Collection[str] = ()

    def build_aggregator(self, gates: Iterable[Gate]) -> MetricAggregator:
        """Return an aggregator in which a missing score is an error only if one of `gates` needs it."""
        return MetricAggregator(
            self.table,
            self.definitions,
            [(gate.metric, gate.tag) for gate in gates],
            self.tag_overrides,
            self.excluded_case_ids,
        )


class ComparisonMethod(Struct, frozen=True):
    """The statistics of a comparison, in the order in which they are applied."""

    # Estimates the variance between trials. With None, the variance is across cases, as in a paired t-test.
    estimate_variance: VarianceEstimator | None
    # Tests all gates at once, so that it can correct for multiple comparisons.
    run_significance_tests: Callable[[GateChanges], Mapping[str, SignificanceTest]]
    classify_regression: Callable[[SignificanceTest], ThresholdResult]
    compute_min_detectable_effect: Callable[[SignificanceTest, VarianceEstimate], float]

    def run_regression_tests(self, changes: GateChanges) -> dict[str, RegressionTest]:
        """Return the test of the `max_regression` of each gate in `changes`, by gate id."""
        tests = {}
        for name, test in self.run_significance_tests(changes).items():
            estimate = test.change.variance_estimate
            min_detectable_effect = self.compute_min_detectable_effect(test, estimate) if estimate else None
            tests[name] = RegressionTest(test, self.classify_regression(test), min_detectable_effect)
        return tests


# For comparisons that no bundle records. Each rule declares its own method, so this one may change.
FIXED_SAMPLE_METHOD = ComparisonMethod(
    estimate_pooled_variance, run_holm_tests, classify_regression_strictly, compute_min_detectable_effect
)


class TableComparison(Struct, frozen=True, dict=True):
    """The result of `compare_tables`. Each change and test is computed on first use."""

    pairing: Pairing
    _gates: Sequence[Gate]
    _method: ComparisonMethod
    _changes: dict[tuple[str, str | None], MetricChange | PairingFailure] = field(default_factory=dict)

    def get_change(self, metric: str, tag: str | None = None) -> MetricChange | PairingFailure:
        """Return the change of `metric` on the cases with `tag`, or the reason why there is none."""
        if (metric, tag) not in self._changes:
            self._changes[metric, tag] = self.pairing.compute_change(metric, tag)
        return self._changes[metric, tag]

    def build_comparisons(self, metrics: Iterable[str]) -> dict[str, Comparison]:
        """Return the scorecard's record of each of `metrics` that can be compared, over all cases."""
        return {
            metric: build_comparison(change)
            for metric in metrics
            if isinstance(change := self.get_change(metric), MetricChange)
        }

    @cached_property
    def regression_tests(self) -> Mapping[str, RegressionTest]:
        """The test of each gate that has a `max_regression` and can be compared, by gate id."""
        return self._method.run_regression_tests(
            {
                gate.name: (gate, change)
                for gate in self._gates
                if gate.max_regression is not None
                if isinstance(change := self.get_change(gate.metric, gate.tag), MetricChange)
            }
        )


def compare_tables(
    baseline: Scores,
    current: Scores,
    gates: Sequence[Gate],
    method: ComparisonMethod = FIXED_SAMPLE_METHOD,
    *,
    base_rows: Container[int] = (),
    is_replay: bool = False,
) -> TableComparison:
    """Pair the cases of `current` with those of `baseline`, to test the `max_regression` of `gates`.

    If `current` is not repeatable, the variance is estimated across cases, whatever `method` says.
    `base_rows` are the rows of `current` that `baseline` must cover even if it has no matching case.
    `is_replay` says that the replayed calls of `current` got their provider responses from `baseline`.
    """
    pairing = Pairing(
        current.build_aggregator(gates),
        baseline.build_aggregator(gate for gate in gates if gate.metric in baseline.definitions),
        method.estimate_variance if current.is_repeatable else None,
        base_rows,
        is_replay=is_replay,
    )
    return TableComparison(pairing, gates, method)
