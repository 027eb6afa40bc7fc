"""Builds the manifest and the evidence of a run, from its plan and its results."""

from datetime import UTC, datetime

from msgspec import Struct, field

from raghelm_action.contracts.manifest import Evaluation, RAGRunManifest, merge_judge_parameters
from raghelm_action.contracts.providers import ProviderActivity, merge_provider_activity
from raghelm_action.evidence.layout import generate_run_id
from raghelm_action.gate.evidence import Evidence
from raghelm_action.metrics.table import ScoreTable
from raghelm_action.workflows.run.plan import Plan
from raghelm_action.workflows.run.recordings import list_unexpired_recordings


class RunResults(Struct, frozen=True):
    """What is known only from executing a plan."""

    table: ScoreTable
    # Whether the working tree had uncommitted code at any time during the run.
    was_dirty: bool = False
    # The requests through the proxy, or None if it did not run.
    provider_activity: ProviderActivity | None = None
    # False between trials. A rule reads no ungated metric, so the manifest then lists only the required ones.
    is_final: bool = True
    # The scores of the plan's `base_versions`.
    base_table: ScoreTable = field(default_factory=ScoreTable)


def build_run_identity(run_id: str | None = None, created_at: datetime | None = None) -> dict[str, object]:
    """Return the manifest fields that identify a run. `run_id` and `created_at` default to new values."""
    created_at = created_at or datetime.now(UTC)
    run_id = run_id or generate_run_id(created_at)
    return {"run_id": run_id, "manifest_id": f"ragrun-{run_id}", "created_at": created_at}


def build_evidence(plan: Plan, results: RunResults) -> Evidence:
    """Return the evidence of `plan` with `results`."""
    grading = plan.metric_specs.grading
    return Evidence(
        manifest=_build_manifest(plan, results),
        policy=plan.policy,
        table=results.table,
        baseline=plan.baseline.to_baseline() if plan.baseline else None,
        base=plan.base,
        base_table=results.base_table,
        reference=plan.reference,
        calibrations=grading.calibrations if grading else (),
    )


def _build_manifest(plan: Plan, results: RunResults) -> RAGRunManifest:
    source = plan.description.source_control
    final_fields = {
        "source_control": source.model_copy(update={"dirty": True}) if results.was_dirty else source,
        "eval": _build_evaluation(plan, results),
    }
    return RAGRunManifest(
        **build_run_identity(plan.run_id, plan.created_at),
        **vars(plan.description) | final_fields,
        providers=_build_provider_activity(plan, results),
        baseline=plan.baseline_ref,
        history=plan.history,
    )


def _build_provider_activity(plan: Plan, results: RunResults) -> ProviderActivity | None:
    """Return the run's own requests, with the models and recordings of any scores that it reuses."""
    activities = [results.provider_activity] if results.provider_activity else []
    if plan.reused_traces and plan.baseline and (reused := plan.baseline.manifest.providers):
        recordings = list_unexpired_recordings(plan.baseline.manifest)
        activities.append(ProviderActivity(models=reused.models, recordings=recordings))
    return merge_provider_activity(activities)


def _build_evaluation(plan: Plan, results: RunResults) -> Evaluation:
    grading, trial_count = plan.metric_specs.grading, max(1, len(results.table.trials))
    scored_metrics = results.table.list_scored_metrics() if results.is_final else []
    reused_manifest = plan.baseline.manifest if plan.baseline and plan.reused_traces else None
    has_baseline_scores = reused_manifest or results.table.usage.kept_score_count
    # A file of recorded results determines its own number of trials.
    rule = (
        plan.rule
        if plan.description.target.repeatable
        else plan.rule.model_copy(update={"passes": trial_count})
    )
    return plan.description.eval.model_copy(
        update={
            "passes": trial_count,
            "rule": rule,
            "resumed": plan.is_resumed,
            "reused_from": reused_manifest.run_id if reused_manifest else None,
            "judge_parameters": merge_judge_parameters(
                plan.baseline.manifest.eval.judge_parameters
                if plan.baseline and has_baseline_scores
                else None,
                grading.sent_parameters if grading else None,
            ),
            "metrics": plan.metric_specs.get_reported_definitions(scored_metrics),
        }
    )
