"""Compares a replayed call with the baseline's, to keep its judged scores and mark it as unchanged."""

from raghelm_action.contracts.providers import ReplayResult
from raghelm_action.evidence.recorder import Trace
from raghelm_action.metrics.table import Trial
from raghelm_action.workflows.run.case_scorer import ScoringTask
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.target_caller import CallResult


class BaselineMatcher:
    def __init__(self, plan: Plan) -> None:
        assert plan.baseline
        self._table, definitions = plan.baseline.evidence.table, plan.baseline.manifest.eval.metrics
        grading = plan.metric_specs.grading
        # A user's scorer runs again, because it can read more than the response.
        self._kept_metrics = [
            name
            for name, definition in (grading.definitions if grading else {}).items()
            if not definition.from_scorer and definition.is_comparable_to(definitions.get(name))
        ]

    def keep_judged_scores(self, task: ScoringTask) -> None:
        """Give the turns of `task` the baseline's judged scores, if it has the baseline's response."""
        if (match := self._find_equal_response(task.result)) is None:
            return
        trial, row = match
        turn_scores = trial.turn_scores[row] if task.result.case.turns else [_get_scores(trial, row)]
        for turn, scores in zip(task.turns, turn_scores, strict=True):
            turn.kept_scores = dict(turn.kept_scores) | {
                name: score for name in self._kept_metrics if (score := scores.get(name)) is not None
            }
            turn.was_declined = row in trial.declined

    def mark_trace(self, task: ScoringTask, trace: Trace) -> None:
        """Set `trace.replay` if every request of `task` was replayed."""
        call = task.result.provider_call
        if call is None or trace.error or not call.is_replayed:
            return
        match = self._find_equal_response(task.result)
        trace.replay = ReplayResult(
            unchanged=match is not None
            and all(trace.scores.get(name, score) == score for name, score in _get_scores(*match).items()),
            kept_scores=sum(name in trace.scores for turn in task.turns for name in turn.kept_scores),
        )

    def _find_equal_response(self, result: CallResult) -> tuple[Trial, int] | None:
        """Return the baseline's trial and row, if it has the case of `result` with the same response."""
        call, case = result.provider_call, result.case
        if not (call and call.is_replayed and call.has_baseline_response):
            return None
        if not self._table.has_trace(case.id, result.trial_number):
            return None
        trial, row = self._table.trials[result.trial_number - 1], self._table.row_indexes[case.id]
        is_same_case = self._table.cases[row].content_hash == case.content_hash
        return (trial, row) if is_same_case and row not in trial.errors else None


def _get_scores(trial: Trial, row: int) -> dict[str, float | None]:
    """Return the usable scores of `row` in `trial`."""
    return {
        name: score
        for name, column in trial.columns.items()
        if row < len(column) and (score := column[row]) is not None and score == score
    }
