"""`raghelm audit`: rescores a run's saved responses with one injected fault at a time."""

import asyncio
import random
import tempfile
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, InputError
from raghelm_action.contracts.response import Response, merge_turn_responses
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.response_log import get_unmasked_responses
from raghelm_action.evidence.run_text import find_private_runs, read_run_text
from raghelm_action.metrics.catalog import get_computed_metric
from raghelm_action.metrics.faults import FAULTS, Fault
from raghelm_action.metrics.formatting import format_count
from raghelm_action.metrics.table import ScoreTable, Trial
from raghelm_action.project.loading import Project
from raghelm_action.workflows.fault_evaluation import FaultEvaluator
from raghelm_action.workflows.judging.grading import plan_grading
from raghelm_action.workflows.rekeying import Rekeyer
from raghelm_action.workflows.run.case_scorer import CaseScorer, open_case_scorer
from raghelm_action.workflows.run.manifest import RunResults, build_evidence
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.preparation import prepare_run
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.target_caller import CallResult

# Indexed by trial, then by the case's row in the suite.
Outcomes = list[list[Response | CallError]]

# Scored even if no gate uses them, so that the audit can recommend a gate on them.
_CANDIDATE_GATE_METRICS = ("answer_length", "text_recall@1")


@dataclass
class FaultResult:
    id: str
    description: str
    # The number of cases that the fault modifies. If 0, the fault does not apply and `stopped` is None.
    cases: int = 0
    stopped: bool | None = None
    stopped_by: list[str] = field(default_factory=list)
    # The smallest fraction of the suite's cases that must have the fault for the policy to stop 95% of
    # runs. It is None if even all cases are too few.
    smallest_share: float | None = None
    # For a fault that would ship: a gate verified to stop it, or otherwise advice on what the suite lacks.
    gate: dict[str, object] | None = None
    advice: str | None = None


@dataclass
class Audit:
    run_id: str
    faults: list[FaultResult]
    # The gates that were skipped because they need a model and --judge was not set.
    unasked_gates: list[str]
    already_failing: list[str]
    # The gates whose noise the run does not show, so that `smallest_share` assumes the largest possible.
    single_pass_gates: list[str]


def audit_bundle(path: Path, config: Path, *, use_judge: bool) -> Audit:
    """Inject each fault into the responses of the bundle at `path`,
    and report which ones the policy stops.
    """
    bundle = open_bundle(path)
    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        # The audited run is the only baseline.
        plan, project, _ = prepare_run(RunRequest(config, searches_stored_runs=False), Path(temp_directory))
        plan = _select_metrics(plan, project, use_judge)
        bundle = Rekeyer(plan.hash_key, config, partial(list, plan.cases)).convert_bundle(bundle)
        outcomes = _load_saved_outcomes(bundle, plan.cases, config)
        evaluator, results = asyncio.run(_evaluate_faults(plan, outcomes))
    if not any(result.cases for result in results):
        message = f"run {bundle.manifest.run_id} has no answer, passage, time or cost to inject a fault into"
        raise InputError(message, "Audit a run whose results have more than scores.")
    return Audit(
        bundle.manifest.run_id,
        results,
        [gate.name for gate in project.policy.gates if gate not in plan.policy.gates],
        evaluator.failing_check_ids,
        evaluator.sensitivity.bounded_gates,
    )


def _select_metrics(plan: Plan, project: Project, use_judge: bool) -> Plan:
    """Return `plan` with the candidate metrics and, unless `use_judge` is set, no gate that needs a model."""
    metric_specs, grading = plan.metric_specs, plan.metric_specs.grading
    model_metrics = {
        name
        for name, definition in (grading.definitions if grading and not use_judge else {}).items()
        if name == "similarity" or (definition.judged and grading and grading.judge_mode == "production")
    }
    model_metrics |= {
        name for name in metric_specs.required if metric_specs.get_definition(name).source in model_metrics
    }
    # A metric that can also be computed with no model, as `declines` can, keeps its gate.
    skipped_metrics = {name for name in model_metrics if not get_computed_metric(name)}
    metrics = [
        name for name in (*metric_specs.required, *_CANDIDATE_GATE_METRICS) if name not in skipped_metrics
    ]
    if model_metrics:
        grading = plan_grading(project, [name for name in metrics if name not in model_metrics], plan.secrets)
    gates = [gate for gate in plan.policy.gates if gate.metric not in skipped_metrics]
    return replace(
        plan,
        metric_specs=replace(metric_specs, required=metrics, grading=grading),
        policy=plan.policy.model_copy(update={"gates": gates}),
    )


def _load_saved_outcomes(bundle: Bundle, cases: Sequence[Case], config: Path) -> Outcomes:
    table = bundle.evidence.table
    saved_responses = get_unmasked_responses(
        read_run_text(bundle.evidence, find_private_runs(bundle, config), hash_key=cases[0].hash_key)
    )

    skipped_rows = table.list_skipped_rows()

    def find_row(case: Case) -> int | None:
        """Return the row of `case`, or None if the run has no case with its id and input."""
        row = table.row_indexes.get(case.id)
        if row is None or row not in table.field_hashes:
            return None
        has_same_input = (
            table.cases[row].content_hash == case.content_hash
            or table.field_hashes[row].get("input") == case.compute_field_hashes()["input"]
        )
        return row if has_same_input else None

    def get_outcome(case: Case, row: int | None, trial_number: int) -> Response | CallError | None:
        if row is None:
            return None
        while row in skipped_rows[trial_number - 1]:
            trial_number -= 1
        kind = table.trials[trial_number - 1].errors.get(row)
        return CallError(kind, "as in the run") if kind else saved_responses.get((case.id, trial_number))

    rows = list(map(find_row, cases))
    outcomes = [
        list(map(get_outcome, cases, rows, repeat(trial_number)))
        for trial_number in range(1, len(table.trials) + 1)
    ]
    if missing_rows := {
        row for trial_outcomes in outcomes for row, value in enumerate(trial_outcomes) if value is None
    }:
        message = (
            f"run {bundle.manifest.run_id} has no saved response on this machine for "
            f"{format_count(len(missing_rows), 'case')}"
        )
        raise InputError(message, "Run the whole suite here first: `raghelm run`.")
    return [list(filter(None, trial_outcomes)) for trial_outcomes in outcomes]


async def _evaluate_faults(plan: Plan, outcomes: Outcomes) -> tuple[FaultEvaluator, list[FaultResult]]:
    async with open_case_scorer(plan.metric_specs, plan.secrets.mask, plan.cases) as scorer:
        table = ScoreTable()
        for trial_number, trial_outcomes in enumerate(outcomes, 1):
            results = map(CallResult, plan.cases, repeat(trial_number), trial_outcomes)
            for trace in await scorer.score_results(results):
                table.add_trace(trace)
        # The audited run is the only baseline, so the plan's is omitted.
        evidence = build_evidence(
            replace(plan, baseline=None, baseline_ref=None, reference=None), RunResults(table)
        )
        evaluator, fault_results = FaultEvaluator(evidence), []
        for name, fault in FAULTS.items():
            faulty_responses = [dict(_inject_fault(trial_outcomes, fault)) for trial_outcomes in outcomes]
            # A judge or scorer receives the whole response, so it may read the latency or cost.
            keeps_scores = fault.is_measurement_only and not plan.metric_specs.grading
            trials = [
                await _rescore_trial(
                    None if keeps_scores else scorer, plan.cases, trial, trial_number, responses
                )
                for trial_number, (trial, responses) in enumerate(
                    zip(table.trials, faulty_responses, strict=True), 1
                )
            ]
            rows = sorted(set().union(*faulty_responses))
            fault_results.append(_build_fault_result(evaluator, name, replace(table, trials=trials), rows))
    return evaluator, fault_results


def _inject_fault(outcomes: Sequence[Response | CallError], fault: Fault) -> Iterator[tuple[int, Response]]:
    """Yield the row and the faulty response for each of one trial's `outcomes` that `fault` modifies."""
    responses = {row: outcome for row, outcome in enumerate(outcomes) if isinstance(outcome, Response)}
    # Concatenate two copies, so that a slice past the last case wraps around to the first.
    wrapped_responses = [*responses.values()] * 2
    for next_index, (row, response) in enumerate(responses.items(), 1):
        next_responses = wrapped_responses[next_index : next_index + 20]
        if response.turns:
            faulty_response = merge_turn_responses(
                [fault.inject(turn, next_responses) for turn in response.turns]
            )
        else:
            faulty_response = fault.inject(response, next_responses)
        if faulty_response is not response and faulty_response != response:
            yield row, faulty_response


async def _rescore_trial(
    scorer: CaseScorer | None,
    cases: Sequence[Case],
    trial: Trial,
    trial_number: int,
    responses: dict[int, Response],
) -> Trial:
    """Return a copy of `trial` with the scores of `responses`, which are keyed by row.

    With no `scorer`, only the latency and cost are replaced.
    """
    trial = replace(trial, columns={name: list(column) for name, column in trial.columns.items()})
    results = (CallResult(cases[row], trial_number, response) for row, response in responses.items())
    scores_by_response = await scorer.compute_scores(results) if scorer else [{} for _ in responses]
    for (row, response), scores in zip(responses.items(), scores_by_response, strict=True):
        scores.update(latency_ms=response.latency_ms, ttft_ms=response.ttft_ms, cost_usd=response.cost_usd)
        trial.set_scores(row, scores.items())
    return trial


def _build_fault_result(
    evaluator: FaultEvaluator, name: str, table: ScoreTable, rows: list[int]
) -> FaultResult:
    """Return the result of the fault `name`, which `table` has in `rows`."""
    result = FaultResult(name, FAULTS[name].description, len(rows))
    if not rows:
        return result
    # Use a seeded shuffle, so that `smallest_share` is deterministic and unbiased by the order of cases.
    random.Random(name).shuffle(rows)
    result.stopped_by, min_case_count = evaluator.evaluate_table(table, rows)
    result.stopped = bool(result.stopped_by)
    if result.stopped:
        result.smallest_share = min_case_count and min_case_count / len(table.cases)
    elif gate := evaluator.find_stopping_gate(table):
        result.gate = gate.model_dump(exclude_defaults=True)
    else:
        result.advice = FAULTS[name].hint
    return result
