"""`run --dry-run`: estimates the number and cost of a run's calls."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.contracts.scorecard import Usage
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.rules import get_max_trial_count
from raghelm_action.metrics import catalog
from raghelm_action.workflows.latest import list_config_runs
from raghelm_action.workflows.run.base_scoring import list_called_versions
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.preparation import prepare_run
from raghelm_action.workflows.run.request import RunRequest


@dataclass(frozen=True)
class Range:
    least: float
    most: float

    def __add__(self, other: Range) -> Range:
        return Range(self.least + other.least, self.most + other.most)


@dataclass(frozen=True)
class Estimate:
    cases: int
    reused_cases: int
    passes: Range
    # The passes of the base that `target.setup` makes possible. The calls and costs include them.
    base_passes: Range
    target_calls: Range
    judge_calls: Range
    # None if no previous run provides a cost per call.
    target_cost_usd: Range | None
    judge_cost_usd: Range | None


def estimate_run(request: RunRequest) -> Estimate:
    """Prepare the run that `request` describes and return its estimate, without making any call."""
    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        plan = prepare_run(replace(request, is_dry_run=True), Path(temp_directory)).plan
    can_replay = bool(plan.target_config.providers and plan.load_recordings().paths)
    reference_bundle = plan.baseline
    with suppress(RaghelmError):
        reference_bundle = reference_bundle or open_bundle(list_config_runs(request.config)[0][0])
    return compute_estimate(
        plan, reference_bundle.scorecard.usage if reference_bundle else None, can_replay=can_replay
    )


def compute_estimate(plan: Plan, previous_usage: Usage | None, *, can_replay: bool = False) -> Estimate:
    """Estimate `plan`, assuming no retries and an empty judge cache. `previous_usage` gives the cost per
    call. With `can_replay`, the minimum is that of a run in which every case is unchanged.
    """
    trial_range = Range(plan.rule.passes, get_max_trial_count(plan.rule, plan.policy))
    reused_case_ids = {trace.case_id for trace in plan.reused_traces}
    cases = [case for case in plan.shard_cases if case.id not in reused_case_ids]
    target_calls, judge_calls = _count_calls(plan, cases, trial_range)
    paid_calls = target_calls
    if can_replay:
        paid_calls, judge_calls = replace(target_calls, least=0), replace(judge_calls, least=0)
    # The base is assumed to have the same cases.
    base_trial_range = Range(*plan.base_trial_range)
    base_calls, base_judge_calls = _count_calls(plan, plan.cases, base_trial_range)
    target_calls, paid_calls = target_calls + base_calls, paid_calls + base_calls
    judge_calls += base_judge_calls
    target_usage = (
        previous_usage.reused
        if previous_usage and previous_usage.reused and not previous_usage.calls
        else previous_usage
    )
    previous_cost = target_usage.cost_usd if target_usage else None
    if previous_cost is not None and isinstance(target_usage, Usage) and target_usage.providers:
        previous_cost += target_usage.providers.replayed.cost_usd
    judge_usage = target_usage.judge if target_usage else None
    return Estimate(
        cases=len(plan.shard_cases),
        reused_cases=len(reused_case_ids),
        passes=trial_range,
        base_passes=base_trial_range,
        target_calls=target_calls,
        judge_calls=judge_calls,
        target_cost_usd=_estimate_cost(paid_calls, previous_cost, target_usage.calls)
        if target_usage
        else None,
        judge_cost_usd=_estimate_cost(judge_calls, judge_usage.cost_usd, judge_usage.calls)
        if judge_usage
        else None,
    )


def _count_calls(plan: Plan, cases: Sequence[Case], trial_range: Range) -> tuple[Range, Range]:
    """Return the number of target calls and of judge calls in `trial_range` trials of `cases`."""
    grading, turns = plan.metric_specs.grading, [turn for case in cases for turn in case.turns or [case]]
    turns += (turn for case in list_called_versions(plan) for turn in case.turns or [case])
    target_calls_per_trial = len(turns) if plan.description.target.repeatable else 0
    judge_call_ranges = [
        grading.estimate_call_range(turn, metric)
        for metric in (grading.definitions if grading else ())
        for turn in turns
        if grading and catalog.get_case_filter(metric)(turn)
    ]
    # Trials after the first may need no grading, so the minimum counts one trial.
    return Range(
        target_calls_per_trial * trial_range.least, target_calls_per_trial * trial_range.most
    ), Range(
        sum(min_calls for min_calls, _ in judge_call_ranges) * min(1, trial_range.least),
        sum(max_calls for _, max_calls in judge_call_ranges) * trial_range.most,
    )


def _estimate_cost(calls: Range, previous_cost: float | None, previous_call_count: int) -> Range | None:
    return (
        Range(
            calls.least * previous_cost / previous_call_count,
            calls.most * previous_cost / previous_call_count,
        )
        if previous_cost is not None and previous_call_count
        else None
    )
