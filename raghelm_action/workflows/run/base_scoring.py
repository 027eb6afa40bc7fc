"""Scores the base's version of each case that the change edits or removes.

The response to the change's version is used if it has the same input. Any other version is called.
"""

from copy import replace

from raghelm_action.contracts.base_rules import BaseCase
from raghelm_action.contracts.case import Case
from raghelm_action.evidence.recorder import TraceRecorder
from raghelm_action.evidence.response_log import CallKey
from raghelm_action.gate.edits.fields import list_changed_fields
from raghelm_action.gate.rules import TrialRequest
from raghelm_action.transport.concurrency import run_jobs_with_final_retry
from raghelm_action.workflows.run.case_scorer import CaseScorer, ScoringTask
from raghelm_action.workflows.run.plan import BaseVersion, Plan
from raghelm_action.workflows.run.target_caller import TargetCaller
from raghelm_action.workflows.run.unchanged_cases import BaselineMatcher


def list_called_versions(plan: Plan) -> list[Case]:
    """Return the base versions that need a call of their own in each trial."""
    head_cases = {case.id: case for case in plan.cases} if plan.base_versions else {}
    reused_ids = {trace.case_id for trace in plan.reused_base_traces}
    return [
        case
        for case, record in plan.shard_base_versions
        if case.id not in reused_ids
        if case.id not in head_cases or "input" in _list_edited_fields(record, head_cases[case.id])
    ]


def _list_edited_fields(record: BaseCase, head_case: Case) -> set[str]:
    return list_changed_fields(record.field_hashes, head_case.compute_field_hashes())


class BaseVersionScorer:
    def __init__(
        self, plan: Plan, scorer: CaseScorer, recorder: TraceRecorder, matcher: BaselineMatcher | None
    ) -> None:
        self._plan, self._scorer, self._recorder, self._matcher = plan, scorer, recorder, matcher
        self._versions = {version.case.id: version for version in plan.shard_base_versions}
        # The tasks that have a response and no trace yet, and those of them that needed no call.
        self._tasks: dict[CallKey, ScoringTask] = {}
        self._shared_keys: set[CallKey] = set()

    def share_response(self, head_task: ScoringTask) -> None:
        """Keep the response of the graded `head_task`, if the base has other labels for the same input."""
        result = head_task.result
        if (version := self._versions.get(result.case.id)) is None:
            return
        changed_fields = _list_edited_fields(version.record, result.case)
        if "input" in changed_fields:
            return
        key = result.case.id, result.trial_number
        task = self._tasks[key] = ScoringTask(replace(result, case=version.case), head_task.trial_request)
        self._shared_keys.add(key)
        for turn, head_turn in zip(task.turns, head_task.turns, strict=True):
            if grades := head_turn.grading_task:
                turn.was_declined = grades.declined
                turn.kept_scores = {
                    metric: score
                    for metric, score in grades.scores.items()
                    if score is not None and not self._reads_any_field(metric, changed_fields)
                }
        if self._matcher:
            self._matcher.keep_judged_scores(task)

    async def score_trial(
        self, trial_number: int, trial_request: TrialRequest, caller: TargetCaller | None
    ) -> None:
        """Record a trace of each version that lacks one in the trial. With no `caller`, none is called."""

        async def process_version(version: BaseVersion, is_final_attempt: bool) -> bool:
            key = version.case.id, trial_number
            if key not in self._tasks:
                if caller is None:
                    return True
                if (result := await caller.call_target(version.case, trial_number, is_final_attempt)) is None:
                    return False
                self._tasks[key] = ScoringTask(result, trial_request)
                if self._matcher:
                    self._matcher.keep_judged_scores(self._tasks[key])
            if not await self._scorer.grade_task(self._tasks[key], is_final_attempt):
                return False
            self._record_task(self._tasks.pop(key), version.record, is_shared=key in self._shared_keys)
            return True

        versions = [
            version
            for case_id, version in self._versions.items()
            if not self._recorder.table.has_trace(case_id, trial_number)
        ]
        if versions:
            worker_count = self._plan.target_config.concurrency + self._scorer.grading_concurrency
            await run_jobs_with_final_retry(
                versions, process_version, worker_count, caller.wait_for_recovery if caller else None
            )

    def _reads_any_field(self, metric: str, field_names: set[str]) -> bool:
        read_fields = self._plan.metric_specs.get_definition(metric).reads
        return read_fields is None or not field_names.isdisjoint(read_fields)

    def _record_task(self, task: ScoringTask, record: BaseCase, *, is_shared: bool) -> None:
        [trace] = self._scorer.score_tasks([task])
        # A case with an updated quote is scored with that quote, and is paired as the base's version.
        trace.case_hash, trace.field_hashes = record.case_hash, trace.field_hashes and record.field_hashes
        if is_shared:
            trace.calls = 0
        if self._matcher:
            self._matcher.mark_trace(task, trace)
        self._recorder.add(trace)
        self._recorder.flush()
