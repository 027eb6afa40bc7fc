"""`target.paths`: reuses the baseline's scores for unchanged cases if a change cannot affect the target."""

from collections.abc import Iterator
from copy import replace

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.manifest import RuleChoice
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.tracing import reconstruct_ranking
from raghelm_action.gate.provenance import build_binding_check, find_mismatched_revisions
from raghelm_action.gate.rules import FIXED_RULE
from raghelm_action.metrics import catalog
from raghelm_action.workflows.run.case_scorer import CaseScorer, ScoringTask
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.target_caller import CallResult


def reuse_baseline_traces(plan: Plan) -> Plan:
    """Return `plan` with the baseline traces that are still valid as its `reused_traces`.

    The remaining cases run for the same number of trials as the baseline.
    """
    baseline = plan.baseline
    if (
        baseline is None
        or not _is_reuse_allowed(baseline, plan)
        or not _has_compatible_metrics(baseline, plan)
    ):
        return plan
    inputs, baseline_inputs = plan.description.target.inputs, baseline.manifest.target.inputs
    if not (inputs and baseline_inputs) or inputs.differs_from(baseline_inputs):
        return plan
    if inputs != baseline_inputs:
        plan.warn(
            "No scores are reused, because the baseline's environment variables were hashed with another "
            "key. Set the same RAGHELM_ENCRYPTION_KEY for both runs."
        )
        return plan
    if not (traces := tuple(_iter_reusable_traces(plan, baseline))):
        return plan
    return replace(
        plan,
        reused_traces=traces,
        reused_base_traces=tuple(_iter_reusable_base_traces(plan, baseline)),
        rule=RuleChoice(name=FIXED_RULE.name, passes=max(trace.pass_number for trace in traces)),
    )


def _is_reuse_allowed(baseline: Bundle, plan: Plan) -> bool:
    baseline_manifest, description, target = baseline.manifest, plan.description, plan.description.target
    assert plan.baseline_ref
    is_bound = build_binding_check(baseline.evidence).status == "pass"
    return (
        bool(target.paths_sha256 and target.repeatable and not target.application)
        and plan.baseline_ref.role == "gate"
        and description.eval.is_full_run
        # `max_age` uses the run's date, so production evidence must not contain older results.
        and description.mode != "production"
        and plan.rule.passes <= baseline_manifest.eval.passes
        and not find_mismatched_revisions(baseline.evidence)
        # Responses that reported no revision must not be attributed to this run's revision.
        and (is_bound or not target.revision)
        # Reused evidence of a remote target is bound to a commit through its baseline, which would be lost.
        and not (baseline_manifest.eval.reused_from and target.remote and is_bound)
    )


def _has_compatible_metrics(baseline: Bundle, plan: Plan) -> bool:
    """Return whether `baseline` and `plan` define their metrics compatibly.

    Ungated metrics are included, since the `coverage` check reads them.
    """
    baseline_definitions = baseline.manifest.eval.metrics
    optional_definitions = {
        name: plan.metric_specs.get_definition(name)
        for name in catalog.DEFAULT_METRICS
        if name in baseline_definitions
    }
    return all(
        definition.is_comparable_to(baseline_definitions.get(name))
        for name, definition in (optional_definitions | plan.description.eval.metrics).items()
    )


def _group_usable_traces(baseline: Bundle) -> dict[str, list[TraceRecord]]:
    """Return the traces of each case in trial order, except for the cases with a call or scoring error."""
    traces_by_case: dict[str, list[TraceRecord]] = {}
    for trace in sorted(baseline.iter_traces(), key=lambda trace: trace.pass_number):
        traces_by_case.setdefault(trace.case_id, []).append(trace)
    return {
        case_id: traces
        for case_id, traces in traces_by_case.items()
        if not any(trace.error or trace.score_errors for trace in traces)
    }


def _iter_reusable_base_traces(plan: Plan, baseline: Bundle) -> Iterator[TraceRecord]:
    traces_by_case = _group_usable_traces(baseline) if plan.base_versions else {}
    for _, record in plan.base_versions:
        for trace in traces_by_case.get(record.id, ()):
            if trace.case_hash == record.case_hash:
                trace.reused = True
                yield trace


def _iter_reusable_traces(plan: Plan, baseline: Bundle) -> Iterator[TraceRecord]:
    traces_by_case = _group_usable_traces(baseline)
    scorer = CaseScorer(plan.metric_specs, plan.secrets.mask, plan.cases)
    for case in plan.cases:
        if not (traces := traces_by_case.get(case.id)):
            continue
        if traces[0].case_hash != case.content_hash and not _rescore_relevant_ids(
            plan, baseline, scorer, case, traces
        ):
            continue
        for trace in traces:
            trace.reused, trace.tags, trace.file, trace.line = True, case.tags, case.file or None, case.line
            trace.known_failure = bool(case.known_failure)
            # The scores belong to the revision that the baseline called, which may no longer be deployed.
            trace.revision = trace.revision or baseline.manifest.target.revision
            yield trace


def _rescore_relevant_ids(
    plan: Plan, baseline: Bundle, scorer: CaseScorer, case: Case, traces: list[TraceRecord]
) -> bool:
    """Rescore `traces` in place against the new `relevant_ids` of `case`, using their stored rankings.

    Return False if another field of `case` changed, or if the rankings are not sufficient.
    """
    baseline_hashes, current_hashes = traces[0].field_hashes or {}, case.compute_field_hashes()
    if {
        name
        for name in baseline_hashes | current_hashes
        if baseline_hashes.get(name) != current_hashes.get(name)
    } != {"relevant_ids"}:
        return False
    definitions = baseline.manifest.eval.metrics | plan.description.eval.metrics
    affected_metrics = {
        name
        for name, definition in definitions.items()
        if definition.reads is None or "relevant_ids" in definition.reads
    }
    for trace in traces:
        if (ranking := reconstruct_ranking(trace, case, scorer.id_encoder)) is None:
            return False
        [new_trace] = scorer.score_tasks([ScoringTask(CallResult(case, trace.pass_number, ranking))])
        scores = new_trace.scores
        rescored = {
            name: scores.get(name) for name in affected_metrics if name in scores or name in trace.scores
        }
        if None in rescored.values():
            return False
        trace.scores |= rescored
        trace.case_hash, trace.field_hashes = new_trace.case_hash, new_trace.field_hashes
        trace.relevant_ranks = new_trace.relevant_ranks
    return True
