"""Extracts one gate's per-case scores from the runs of a bisection, and chooses that gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.gate.assessment import FAILING_STATUSES
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.bisection import TrialScores
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.pairing import MIN_PAIRED_FRACTION
from raghelm_action.gate.regression import FLOAT_TOLERANCE, MIN_LATENCY_THRESHOLD_MS
from raghelm_action.metrics.catalog import PERCENTILES
from raghelm_action.metrics.statistics import compute_mean, compute_percentile

# Latency and cost vary more than quality does, so their relative changes count for less.
_NON_QUALITY_WEIGHT = 0.1


@dataclass(frozen=True)
class GateScores:
    """The scores of `gate`, on the cases that the first of `good_runs` scored. Higher is better."""

    gate: Gate
    # The runs of the good commit in this bisection. The list grows as it proceeds.
    good_runs: Sequence[Bundle]

    @cached_property
    def _definition(self) -> MetricDefinition:
        return self.good_runs[0].manifest.eval.metrics[self.gate.metric]

    @cached_property
    def sign(self) -> int:
        return 1 if self._definition.better == "higher" else -1

    @property
    def is_quality(self) -> bool:
        return is_quality_metric(self.gate.metric, self._definition)

    @property
    def min_degradation(self) -> float:
        return MIN_LATENCY_THRESHOLD_MS if self.gate.metric in PERCENTILES else 0.0

    @cached_property
    def good_scores(self) -> dict[int, float]:
        """The first good run's score of each case that the gate covers, by row."""
        aggregator = self.good_runs[0].evidence.scores.build_aggregator([self.gate])
        means, rows = aggregator.get_case_means(self.gate.metric), aggregator.get_rows(self.gate.tag)
        return {row: self.sign * score for row in rows if (score := means[row]) is not None}

    def aggregate(self, scores: TrialScores) -> float:
        if quantile := PERCENTILES.get(self.gate.metric):
            return self.sign * compute_percentile(sorted(self.sign * score for score in scores), quantile)
        return compute_mean(scores)

    def extract_trials(self, run: Bundle) -> list[TrialScores]:
        """Return the trials of `run` that have comparable scores for almost all of the cases."""
        if not self._definition.is_comparable_to(run.manifest.eval.metrics.get(self.gate.metric)):
            return []
        pairing = compare_tables(run.evidence.scores, self.good_runs[0].evidence.scores, [self.gate]).pairing
        rows, trials = (
            list(map(pairing.get_row_map(self.gate.metric).get, self.good_scores)),
            list[TrialScores](),
        )
        columns = pairing.baseline.get_columns(self.gate.metric)
        for trial, column in zip(run.evidence.table.trials, columns, strict=True):
            scores = [None if row is None else column[row] for row in rows]
            if scores.count(None) > (1 - MIN_PAIRED_FRACTION) * len(scores):
                continue
            # A case that replayed the good commit's response would otherwise repeat the noise of that trial.
            unchanged_rows = trial.unchanged if run.manifest.eval.on_demand and self.is_quality else set()
            defaults = self._compute_good_means() if unchanged_rows else self.good_scores.values()
            trials.append(
                [
                    default if score is None or row in unchanged_rows else self.sign * score
                    for row, score, default in zip(rows, scores, defaults, strict=True)
                ]
            )
        return trials

    def _compute_good_means(self) -> list[float]:
        trials = [trial for run in self.good_runs for trial in self.extract_trials(run)]
        return list(map(compute_mean, zip(*trials, strict=True)))

    def compute_value(self, run: Bundle | None) -> float | None:
        trials = self.extract_trials(run) if run else []
        return compute_mean(list(map(self.aggregate, trials))) if trials else None


def choose_gate(
    candidates: Sequence[GateScores],
    bad_run: Bundle,
    stored_good_run: Bundle | None,
    stored_bad_run: Bundle | None,
) -> GateScores:
    """Return the gate with the largest relative degradation, preferring one that `stored_bad_run` failed."""
    checks = stored_bad_run.scorecard.checks if stored_bad_run else []
    failed_gates = {check.id for check in checks if check.status in FAILING_STATUSES}

    def compute_rank(scores: GateScores) -> tuple[bool, float, bool]:
        good_values = map(scores.compute_value, (scores.good_runs[0], stored_good_run))
        good_value, bad_value = (
            max(value for value in good_values if value is not None),
            scores.compute_value(bad_run),
        )
        degradation = 0.0 if bad_value is None else max(0.0, good_value - bad_value - scores.min_degradation)
        relative_degradation = degradation / max(abs(good_value), degradation, FLOAT_TOLERANCE)
        weight = 1 if scores.is_quality else _NON_QUALITY_WEIGHT
        return scores.gate.name in failed_gates, weight * relative_degradation, scores.is_quality

    return max(candidates, key=compute_rank)
