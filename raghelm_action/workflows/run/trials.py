"""Passes the cases of a trial concurrently from the target, through the scorer, to the recorder."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator

from msgspec import Struct

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, InputError
from raghelm_action.contracts.ports import Recording
from raghelm_action.contracts.response import Response
from raghelm_action.evidence.recorder import TraceRecorder
from raghelm_action.evidence.response_log import CallKey
from raghelm_action.gate.rules import TrialRequest
from raghelm_action.transport.concurrency import run_jobs_with_final_retry
from raghelm_action.workflows.run.base_scoring import BaseVersionScorer
from raghelm_action.workflows.run.baseline_answers import BaselineAnswers
from raghelm_action.workflows.run.case_scorer import CaseScorer, ScoringTask
from raghelm_action.workflows.run.conversations import validate_turn_count
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.restarts import RestartScheduler
from raghelm_action.workflows.run.result_recorder import ResultRecorder
from raghelm_action.workflows.run.target_caller import CallResult, TargetCaller
from raghelm_action.workflows.run.unchanged_cases import BaselineMatcher

# Scoring a batch delays the calls in flight, so a longer interval would distort their latency.
_BATCH_INTERVAL_SECONDS = 0.01


class _Job(Struct):
    case: Case
    # Set once the case has a result, so that a final retry of its grading does not repeat the call.
    task: ScoringTask | None = None


class TrialRunner:
    def __init__(
        self, plan: Plan, scorer: CaseScorer, recorder: ResultRecorder, base_recorder: TraceRecorder
    ) -> None:
        self._plan, self._scorer, self._recorder = plan, scorer, recorder
        reused_case_ids = {trace.case_id for trace in plan.reused_traces}
        self._cases = [case for case in plan.shard_cases if case.id not in reused_case_ids]
        self._table, self.base_table = recorder.table, base_recorder.table
        self._matcher = BaselineMatcher(plan) if plan.baseline and plan.target_config.providers else None
        self._baseline_answers = BaselineAnswers(plan)
        self._base_scorer = BaseVersionScorer(plan, scorer, base_recorder, self._matcher)
        # Extra workers keep the target at full concurrency while others wait for the judge.
        self._worker_count = plan.target_config.concurrency + scorer.grading_concurrency
        self._batch: list[ScoringTask] = []
        self._next_batch_time = 0.0

    async def run_trial(
        self,
        caller: TargetCaller,
        trial_number: int,
        trial_request: TrialRequest,
        saved_responses: dict[CallKey, Response],
        restart_scheduler: RestartScheduler,
    ) -> None:
        """Run trial `trial_number` for each case that has no trace in it yet.

        `saved_responses` holds the responses that an interrupted run received but did not score. Those of
        this trial are removed from it.
        """

        async def process_job(job: _Job, is_final_attempt: bool) -> bool:
            if job.task is None:
                if response := saved_responses.pop((job.case.id, trial_number), None):
                    job.task = ScoringTask(
                        caller.build_result(job.case, trial_number, response), trial_request
                    )
                elif result := await caller.call_target(job.case, trial_number, is_final_attempt):
                    await self._recorder.save_live_result(result)
                    job.task = ScoringTask(result, trial_request)
                    if self._matcher:
                        self._matcher.keep_judged_scores(job.task)
                else:
                    return False
            is_error = isinstance(job.task.result.outcome, CallError)
            return await self._process_task(job.task, is_final_attempt, flush=is_error)

        if saved_responses or self._table.revisions:
            caller.mark_reachable()
        cases = [
            case
            for case in self._cases
            if case.id not in trial_request.skipped_case_ids
            and not self._table.has_trace(case.id, trial_number)
        ]
        async for batch in restart_scheduler.iter_batches(cases, trial_number):
            await self._process_jobs(map(_Job, batch), process_job, caller.wait_for_recovery)
        await self._base_scorer.score_trial(trial_number, trial_request, caller)
        caller.raise_if_unreachable()

    async def replay_recording(self, recording: Recording) -> None:
        """Score every row of `recording`, and record an `absent` error for each case that a trial lacks."""
        shard_case_ids, trial_count, pricing = {case.id for case in self._cases}, 0, self._plan.pricing

        def iter_results() -> Iterator[CallResult]:
            nonlocal trial_count
            for case, trial_number, outcome in recording.replay(self._plan.cases):
                trial_count = max(trial_count, trial_number)
                if case.id in shard_case_ids and not self._table.has_trace(case.id, trial_number):
                    if isinstance(outcome, Response):
                        pricing.fill_cost(outcome)
                    yield CallResult(case, trial_number, validate_turn_count(case, outcome))

        await self._process_recorded_results(iter_results())
        if not trial_count:
            message = "no row of the results matches a case of the suite"
            hint = "Use the same ids or queries in the results and the suite."
            raise InputError(message, hint, where=recording.source.path)
        absent_error = CallError("absent", "the results have no row for it")
        await self._process_recorded_results(
            CallResult(case, trial_number, absent_error)
            for trial_number in range(1, trial_count + 1)
            for case in self._cases
            if not self._table.has_trace(case.id, trial_number)
        )
        for trial_number in range(1, trial_count + 1):
            await self._base_scorer.score_trial(trial_number, TrialRequest(), None)

    async def _process_recorded_results(self, results: Iterable[CallResult]) -> None:
        def create_task(result: CallResult) -> ScoringTask:
            self._recorder.log_recorded_result(result)
            return ScoringTask(result)

        await self._process_jobs(map(create_task, results), self._process_task)

    async def _process_jobs[T](
        self,
        jobs: Iterable[T],
        process_job: Callable[[T, bool], Awaitable[bool]],
        before_final_retry: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        try:
            await run_jobs_with_final_retry(jobs, process_job, self._worker_count, before_final_retry)
        finally:
            self._record_batch()

    async def _process_task(self, task: ScoringTask, is_final_attempt: bool, *, flush: bool = False) -> bool:
        """Grade, score and record `task`. Return False if its grading needs a final retry."""
        has_graders = self._plan.metric_specs.grading is not None
        if has_graders and not await self._scorer.grade_task(task, is_final_attempt):
            return False
        self._batch.append(task)
        self._base_scorer.share_response(task)
        # A saved response can be rescored at no cost. Only grades and call errors must be flushed for resume.
        if flush or has_graders:
            self._record_batch()
            self._recorder.flush_traces()
        elif time.monotonic() >= self._next_batch_time:
            self._record_batch()
        return True

    def _record_batch(self) -> None:
        """Score and record the finished tasks together.

        In the HTTP workload of `benchmarks.speed`, one task after each call costs over 5% more CPU time.
        """
        tasks, self._batch = self._batch, []
        traces = self._scorer.score_tasks(tasks)
        for task, trace in zip(tasks, traces, strict=True):
            trace.has_baseline_answer = self._baseline_answers.is_repeated(task.result)
            if self._matcher:
                self._matcher.mark_trace(task, trace)
        self._recorder.record_traces(tasks, traces)
        self._next_batch_time = time.monotonic() + _BATCH_INTERVAL_SECONDS
