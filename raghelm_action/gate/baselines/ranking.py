"""Choose among runs that are equally near, such as several runs of one commit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from raghelm_action.contracts.manifest import BaselineRef, MetricDefinition
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.regression import FLOAT_TOLERANCE, RegressionTest


class SelectedRun[R](NamedTuple):
    run: R
    # What the manifest records about `run`.
    ref: BaselineRef

    def replace_ref_fields(self, **fields: object) -> SelectedRun[R]:
        return SelectedRun(self.run, self.ref.model_copy(update=fields))


def shortlist_candidates[T](
    candidates: Sequence[tuple[T, ReadinessScorecard | None]], policy: Policy
) -> list[T]:
    """Return those of `candidates`, given newest first, that are worth loading for `select_best_run`.

    These are the three newest, the three with the most trials, the highest and lowest on each regression gate
    of `policy`, and all that have no scorecard.
    """
    with_scorecard = [(candidate, scorecard) for candidate, scorecard in candidates if scorecard]
    selected = [*with_scorecard[:3], *sorted(with_scorecard, key=lambda pair: -pair[1].passes)[:3]]
    for series in {gate.series for gate in policy.gates if gate.max_regression is not None}:
        ranked = sorted(
            (pair for pair in with_scorecard if series in pair[1].metrics),
            key=lambda pair: pair[1].metrics[series].value,
        )
        selected += ranked[:1] + ranked[-1:]
    without_scorecard = [candidate for candidate, scorecard in candidates if scorecard is None]
    return [*{scorecard.run_id: candidate for candidate, scorecard in selected}.values(), *without_scorecard]


def select_best_run[R: DecidedRun](
    runs: Sequence[R], policy: Policy, definitions: Mapping[str, MetricDefinition]
) -> SelectedRun[R] | None:
    """Return the best baseline among `runs`, or None if there are none.

    Runs rank by the number of gated metrics that match `definitions`, then by trial count, then by date. The
    first is replaced if it is worse than an equally comparable run, so that a low-scoring experiment cannot
    lower the baseline.
    """
    if not runs:
        return None
    gated_metrics = {gate.metric for gate in policy.gates if gate.max_regression is not None}

    def count_comparable_metrics(run: R) -> int:
        run_definitions = run.manifest.eval.metrics
        return sum(definitions[name].is_comparable_to(run_definitions.get(name)) for name in gated_metrics)

    def compute_rank_key(run: R) -> tuple[int, int, float]:
        return count_comparable_metrics(run), run.manifest.eval.passes, run.manifest.created_at.timestamp()

    ranked_runs = sorted(runs, key=compute_rank_key, reverse=True)
    best_run = ranked_runs[0]
    for run in ranked_runs[1:]:
        is_equally_comparable = count_comparable_metrics(run) == count_comparable_metrics(best_run)
        if is_equally_comparable and is_worse(best_run, run, policy):
            best_run = run
    other_runs = [run for run in ranked_runs if run is not best_run]
    worse_runs = [run.manifest.run_id for run in other_runs if is_worse(run, best_run, policy)]
    return SelectedRun(best_run, best_run.to_baseline_ref()).replace_ref_fields(worse_runs=worse_runs)


def is_worse(run: DecidedRun, other: DecidedRun, policy: Policy) -> bool:
    """Return whether `run` regresses from `other` by more than the threshold of a gate in `policy`."""
    codes = {test.result.code for test in _run_regression_tests(run, other, policy)}
    # One trial gives no variance estimate, so an inconclusive drop between two single-trial runs counts.
    both_single_trial = run.manifest.eval.passes == other.manifest.eval.passes == 1
    return "regressed" in codes or (both_single_trial and "inconclusive" in codes)


def has_lower_score(run: DecidedRun, other: DecidedRun, policy: Policy) -> bool:
    """Return whether `run` is below `other` by any amount on a quality regression gate of `policy`.

    Latency and cost are excluded, since they always differ slightly.
    """
    return any(
        test.change.degradation > FLOAT_TOLERANCE
        and is_quality_metric(test.gate.metric, run.manifest.eval.metrics[test.gate.metric])
        for test in _run_regression_tests(run, other, policy)
    )


def _run_regression_tests(run: DecidedRun, other: DecidedRun, policy: Policy) -> Iterable[RegressionTest]:
    return compare_tables(other.evidence.scores, run.evidence.scores, policy.gates).regression_tests.values()
