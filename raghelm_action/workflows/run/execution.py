"""Executes a plan: runs the trials that the rule requests, and collects the contents of the bundle."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager, closing, contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.contracts.ports import LiveTarget
from raghelm_action.contracts.providers import ProviderActivity
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.recorder import TraceRecorder, open_for_append
from raghelm_action.evidence.response_log import (
    ResponseLog,
    get_unmasked_responses,
    has_logged_response,
    read_log_entries,
)
from raghelm_action.evidence.run_state import PrivateRun, TransientErrorLog
from raghelm_action.evidence.writer import write_bundle
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import plan_next_trial
from raghelm_action.metrics.table import ScoreTable
from raghelm_action.workflows.run.case_scorer import open_case_scorer
from raghelm_action.workflows.run.manifest import RunResults, build_evidence
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.restarts import RestartScheduler
from raghelm_action.workflows.run.result_recorder import ResultRecorder
from raghelm_action.workflows.run.score_names import remove_rare_scores
from raghelm_action.workflows.run.target_caller import TargetCaller
from raghelm_action.workflows.run.trials import TrialRunner

if TYPE_CHECKING:
    from raghelm_action.providers.proxy import ProviderProxy


# No repr: asyncio calls repr() on a task's result, which would format every score.
@dataclass(frozen=True, repr=False)
class ExecutedRun:
    """The contents of a run's bundle. It has no reference to the plan, so the cases can be freed first."""

    evidence: Evidence
    files: dict[str, Path | bytes]
    destination: Path
    private_run: PrivateRun

    def write_bundle(self) -> Bundle:
        """Compute the verdict, write the bundle, and mark the private run as finished."""
        bundle = write_bundle(self.destination, self.evidence, self.files)
        self.private_run.mark_finished(bundle.path)
        return bundle


async def execute_plan(plan: Plan, private_run: PrivateRun) -> ExecutedRun:
    """Run the trials of `plan`. `private_run` is new, or holds the calls of the run being resumed."""
    with (
        _open_recorder(private_run.traces_path, plan.run_id, plan.reused_traces) as recorder,
        _open_recorder(private_run.base_traces_path, plan.run_id, plan.reused_base_traces) as base_recorder,
    ):
        provider_activity = None
        if not plan.is_fully_reused:
            provider_activity = await _evaluate_cases(plan, private_run, recorder, base_recorder)
    remove_rare_scores(plan, recorder, base_recorder)
    _warn_of_hidden_retrieval(plan, recorder.table)
    results = RunResults(
        recorder.table,
        private_run.state.dirty or plan.was_code_edited(),
        provider_activity,
        base_table=base_recorder.table,
    )
    files: dict[str, Path | bytes] = {
        layout.POLICY: plan.policy_text.encode(),
        layout.TRACES: private_run.traces_path,
        **({layout.BASE_TRACES: base_recorder.path} if base_recorder.table.cases else {}),
        **(plan.baseline.get_baseline_files() if plan.baseline else {}),
    }
    destination = (
        plan.output_directory or layout.ensure_state_directory(plan.config_directory) / "runs" / plan.run_id
    )
    return ExecutedRun(build_evidence(plan, results), files, destination, private_run)


def _warn_of_hidden_retrieval(plan: Plan, table: ScoreTable) -> None:
    if plan.description.eval.shard:
        return
    if table.may_hide_retrieval and any("not_retrieved" in trial.columns for trial in table.trials):
        plan.warn(
            "No tool of the agent returned a document in any case, so it may retrieve outside its tools, and "
            "`not_retrieved` cannot pass. Return `retrieved`, or include a case in which the agent searches."
        )


@contextmanager
def _open_recorder(path: Path, run_id: str, reused_traces: Iterable[TraceRecord]) -> Iterator[TraceRecorder]:
    with closing(TraceRecorder(path, run_id)) as recorder:
        for trace in reused_traces:
            if not recorder.table.has_trace(trace.case_id, trace.pass_number):
                recorder.add(copy(trace))
        yield recorder


async def _evaluate_cases(
    plan: Plan, private_run: PrivateRun, trace_recorder: TraceRecorder, base_recorder: TraceRecorder
) -> ProviderActivity | None:
    """Call and score the cases. Return the requests through the proxy, if the plan has one."""
    proxy = None
    try:
        with closing(ResponseLog(private_run.response_log_path, plan.secrets.mask)) as response_log:
            recorder = ResultRecorder(plan, trace_recorder, response_log)
            text_key = private_run.state.derive_text_key()
            async with open_case_scorer(plan.metric_specs, plan.secrets.mask, plan.cases, text_key) as scorer:
                runner = TrialRunner(plan, scorer, recorder, base_recorder)
                if plan.target_config.providers:
                    from raghelm_action.workflows.run.proxying import open_proxy

                    async with open_proxy(plan, private_run.recording_path) as (target, proxy):
                        await _run_live_trials(plan, target, private_run, runner, recorder.table, proxy)
                elif isinstance(plan.target, AbstractAsyncContextManager):
                    await _run_live_trials(plan, plan.target, private_run, runner, recorder.table)
                else:
                    await runner.replay_recording(plan.target)
            recorder.report_errors()
    except RaghelmError as error:
        error.detail = plan.secrets.mask(error.detail)
        # If the target never responded, its errors are not specific to the cases and must not be resumed.
        if not has_logged_response(private_run.response_log_path):
            private_run.delete()
        raise
    return proxy.log.build_activity(plan.run_id, _get_baseline_run_id(plan)) if proxy else None


def _get_baseline_run_id(plan: Plan) -> str | None:
    return plan.baseline_ref.run_id if plan.baseline_ref else None


async def _run_live_trials(
    plan: Plan,
    target: LiveTarget,
    private_run: PrivateRun,
    runner: TrialRunner,
    table: ScoreTable,
    proxy: ProviderProxy | None = None,
) -> None:
    def is_unscored(case_id: str, trial_number: int) -> bool:
        return not table.has_trace(case_id, trial_number)

    saved_responses = get_unmasked_responses(read_log_entries(private_run.response_log_path, is_unscored))
    restart_scheduler = RestartScheduler(target, table)
    with open_for_append(private_run.transient_error_log_path) as stream:
        async with target as call:
            caller = TargetCaller(call, plan.target_config, TransientErrorLog(stream), plan.pricing, proxy)
            # A resumed run replays the rule from the first trial, and skips the calls that are recorded.
            for trial_number in count(1):
                results = RunResults(
                    table.take_first_trials(trial_number - 1),
                    provider_activity=proxy.log.build_totals(_get_baseline_run_id(plan)) if proxy else None,
                    is_final=False,
                    base_table=runner.base_table,
                )
                if (trial_request := plan_next_trial(build_evidence(plan, results))) is None:
                    break
                await runner.run_trial(
                    caller, trial_number, trial_request, saved_responses, restart_scheduler
                )
