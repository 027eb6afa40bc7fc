"""Records a run's results: text in the private log, and traces in the trace file. Reports the progress."""

import asyncio
from collections.abc import Sequence
from copy import replace

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.response import Response
from raghelm_action.evidence.recorder import Trace, TraceRecorder
from raghelm_action.evidence.response_log import ResponseLog
from raghelm_action.evidence.tracing import MAX_TRACE_IDS
from raghelm_action.workflows.run.case_scorer import ScoringTask
from raghelm_action.workflows.run.conversations import list_sent_turns
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.target_caller import CallResult

_MAX_REPORTED_ERRORS = 3


class ResultRecorder:
    def __init__(self, plan: Plan, trace_recorder: TraceRecorder, response_log: ResponseLog) -> None:
        self._plan, self._trace_recorder, self._response_log = plan, trace_recorder, response_log
        self.table = trace_recorder.table
        self._case_count = len(plan.shard_cases)
        self._unsaved_results: list[CallResult] = []
        self._case_id_by_error: dict[str, str] = {}

    async def save_live_result(self, result: CallResult) -> None:
        """Log `result` and flush the log, so that a resumed run does not repeat the call."""
        self._unsaved_results.append(result)
        try:
            # Yield so that simultaneous responses are saved in one write, before their workers call again. An
            # error is saved immediately, since it would be lost if the run stopped during the yield.
            if isinstance(result.outcome, Response):
                await asyncio.sleep(0)
        finally:
            results, self._unsaved_results = self._unsaved_results, []
            for unsaved_result in results:
                self._log_outcome(unsaved_result, unsaved_result.outcome)
            if results:
                self._response_log.flush()

    def log_recorded_result(self, result: CallResult) -> None:
        """Log `result` with a truncated ranking. The results file has the full ranking."""
        outcome = result.outcome
        if isinstance(outcome, Response) and outcome.retrieved and len(outcome.retrieved) > MAX_TRACE_IDS:
            outcome = replace(outcome, retrieved=outcome.retrieved[:MAX_TRACE_IDS])
        self._log_outcome(result, outcome)

    def record_traces(self, tasks: Sequence[ScoringTask], traces: Sequence[Trace]) -> None:
        """Record the trace and the grader notes of each of `tasks`, and report the progress."""
        for task, trace in zip(tasks, traces, strict=True):
            case, outcome = task.result.case, task.result.outcome
            if isinstance(outcome, CallError):
                self._record_error_message(case, str(outcome))
            if grades := task.grades:
                self._response_log.add_notes(case, trace.pass_number, grades.notes)
                for metric, kind in grades.errors.items():
                    self._record_error_message(case, f"{metric}: {grades.notes.get(metric, kind)}")
            self._trace_recorder.add(trace)
        if traces and self._plan.progress:
            trial_number = traces[-1].pass_number
            self._plan.progress(
                trial_number, len(self.table.trials[trial_number - 1].recorded_rows), self._case_count
            )

    def flush_traces(self) -> None:
        self._trace_recorder.flush()

    def report_errors(self) -> None:
        """Warn once for each distinct error message, since the evidence stores only the error kind."""
        for message, case_id in self._case_id_by_error.items():
            self._plan.warn(self._plan.secrets.mask(f"Case {case_id}: {message.strip()}"))

    def _log_outcome(self, result: CallResult, outcome: Response | CallError) -> None:
        self._response_log.add(
            result.case, result.trial_number, outcome, list_sent_turns(result.case, outcome)
        )

    def _record_error_message(self, case: Case, message: str) -> None:
        if len(self._case_id_by_error) < _MAX_REPORTED_ERRORS:
            self._case_id_by_error.setdefault(message, case.id)
