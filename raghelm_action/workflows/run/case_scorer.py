"""Converts the result of a call to a trace with scores. It calls no target and writes no file."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import filterfalse

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, ErrorKind
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.ports import GradeFunction, GradingTask
from raghelm_action.evidence.ranked_ids import RankedIdEncoder
from raghelm_action.evidence.recorder import Trace
from raghelm_action.evidence.tracing import build_trace
from raghelm_action.gate.rules import TrialRequest
from raghelm_action.metrics import catalog
from raghelm_action.metrics.scorer import Scorer, Scores
from raghelm_action.transport.concurrency import run_jobs_with_final_retry
from raghelm_action.workflows.run import conversations
from raghelm_action.workflows.run.conversations import Turn, TurnError
from raghelm_action.workflows.run.plan import MetricSpecs
from raghelm_action.workflows.run.target_caller import CallResult

_ALL_METRICS = TrialRequest()

type _TurnScores = tuple[Scores, dict[str, ErrorKind]]


@dataclass(slots=True)
class ScoringTask:
    """A result to score. It keeps the grades so far, so that a final retry repeats only the failed ones."""

    result: CallResult
    # Selects the metrics that a judge or scorer grades.
    trial_request: TrialRequest = _ALL_METRICS
    turns: list[Turn] = field(init=False)
    # The grading errors, notes and usage of all turns, or None if no turn was graded.
    grades: GradingTask | None = None

    def __post_init__(self) -> None:
        self.turns = conversations.split_turns(self.result.case, self.result.outcome)


class CaseScorer:
    """Scores a result on the metrics of `metric_specs`, against the expectations of `result.case`.

    `open_case_scorer` supplies `grade`. Without it, a metric that needs a judge or scorer has the score None.
    `text_key` hashes the queries and answers. By default it is that of each case. `suite` has the labels that
    a trace may spell out, and the key that hashes other retrieved ids.
    """

    def __init__(
        self,
        metric_specs: MetricSpecs,
        mask: Callable[[str], str],
        suite: Sequence[Case],
        grade: GradeFunction | None = None,
        text_key: HashKey | None = None,
    ) -> None:
        self._mask, self._grade, grading = mask, grade, metric_specs.grading
        self._text_key = text_key
        self.id_encoder = RankedIdEncoder(suite[0].hash_key, suite, mask)
        self._scorer = Scorer(
            [*metric_specs.required, *catalog.DEFAULT_METRICS], metric_specs.agent, metric_specs.scales, mask
        )
        self._graded_metrics = {
            metric: catalog.get_case_filter(metric) for metric in (grading.definitions if grading else ())
        }
        # The number of results that the judges and scorers can grade at the same time.
        self.grading_concurrency = grading.concurrency if grading else 0

    async def score_results(self, results: Iterable[CallResult]) -> list[Trace]:
        """Grade `results` concurrently on every metric, and return their traces in the same order."""
        return self.score_tasks(await self._grade_results(results))

    async def compute_scores(self, results: Iterable[CallResult]) -> list[Scores]:
        """Return only the scores that `score_results` would give, which is about twice as fast."""
        tasks = await self._grade_results(results)
        return [_merge_turn_scores(task, self._score_turns(task))[0] for task in tasks]

    async def _grade_results(self, results: Iterable[CallResult]) -> list[ScoringTask]:
        tasks = list(map(ScoringTask, results))
        if self._grade:
            await run_jobs_with_final_retry(tasks, self.grade_task, self.grading_concurrency + 1)
        return tasks

    async def grade_task(self, task: ScoringTask, is_final_attempt: bool) -> bool:
        """Run the judges and scorers on `task`. Return False if a transient error needs a final retry."""
        if self._grade is None or isinstance(task.result.outcome, CallError):
            return True
        is_complete = True
        for turn in task.turns:
            if (
                turn.response
                and not turn.grading_task
                and (metrics := self._list_metrics_to_grade(turn.case, task.trial_request))
            ):
                bypass_cache = task.result.trial_number > 1
                pending_metrics = [metric for metric in metrics if metric not in turn.kept_scores]
                turn.grading_task = GradingTask(turn.case, turn.response, pending_metrics, bypass_cache)
                if len(pending_metrics) < len(metrics):
                    turn.grading_task.scores |= turn.kept_scores
                    turn.grading_task.declined = turn.was_declined
            if turn.grading_task and turn.grading_task.pending_metrics:
                is_complete &= await self._grade(turn.grading_task, is_final_attempt)
        is_conversation = bool(task.result.case.turns)
        task.grades = (
            conversations.merge_grading_tasks(task.turns) if is_conversation else task.turns[0].grading_task
        )
        return is_complete

    def score_tasks(self, tasks: Sequence[ScoringTask]) -> list[Trace]:
        """Return the trace of each of `tasks`, with the computed scores and the grades from `grade_task`."""
        # Two loops are faster than one that both scores a task and builds its trace.
        turn_results = list(map(self._score_turns, tasks))
        return list(map(self._build_trace, tasks, turn_results, strict=True))

    def _score_turns(self, task: ScoringTask) -> list[_TurnScores]:
        return [self._score_turn(turn, task.trial_request) for turn in task.turns]

    def _build_trace(self, task: ScoringTask, turn_results: list[_TurnScores]) -> Trace:
        result = task.result
        case, outcome = result.case, result.outcome
        scores, errors = _merge_turn_scores(task, turn_results)
        if grades := task.grades:
            errors.update(grades.errors)
        trace = build_trace(
            case,
            result.trial_number,
            outcome,
            scores,
            errors,
            grades,
            result.started_at,
            self._mask,
            self.id_encoder,
            self._text_key,
        )
        if self._graded_metrics:
            trace.not_run = tuple(filterfalse(task.trial_request.includes_metric, self._graded_metrics))
        trace.retried = result.had_transient_failure and not trace.error
        if case.turns:
            trace.turn_scores = tuple(turn_scores for turn_scores, _ in turn_results)
            trace.failed_turn = len(outcome.responses) + 1 if isinstance(outcome, TurnError) else None
        return trace

    def _list_metrics_to_grade(self, case: Case, request: TrialRequest) -> list[str]:
        return [
            metric
            for metric, applies_to in self._graded_metrics.items()
            if applies_to(case) and request.includes_metric(metric)
        ]

    def _score_turn(self, turn: Turn, request: TrialRequest) -> _TurnScores:
        scores, errors = self._scorer.score_case(turn.case, turn.response)
        grades = turn.grading_task
        for metric, applies_to in self._graded_metrics.items():
            if not request.includes_metric(metric):
                scores.pop(metric, None)
            elif applies_to(turn.case):
                # Overwrite the score even if grading failed, so that a target cannot supply a grader's score.
                errors.pop(metric, None)
                scores[metric] = grades.scores.get(metric) if grades and metric not in grades.errors else None
        return scores, errors


def _merge_turn_scores(task: ScoringTask, turn_results: list[_TurnScores]) -> _TurnScores:
    return conversations.merge_turn_scores(turn_results) if task.result.case.turns else turn_results[0]


@asynccontextmanager
async def open_case_scorer(
    metric_specs: MetricSpecs,
    mask: Callable[[str], str],
    suite: Sequence[Case],
    text_key: HashKey | None = None,
) -> AsyncIterator[CaseScorer]:
    """Start the judges and scorers of `metric_specs`, and yield a CaseScorer that uses them.

    One `metric_specs.grading` can be opened only once.
    """
    async with metric_specs.grading.grader if metric_specs.grading else nullcontext() as grade:
        yield CaseScorer(metric_specs, mask, suite, grade, text_key)
