"""Verify that the trials in the evidence are those that its rule requests."""

from collections.abc import Iterator
from copy import replace

from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import plan_next_trial
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.table import Trial


def _has_new_scores(trial: Trial, metric: str) -> bool:
    """Return whether `trial` scored `metric` for any case whose trace was not reused."""
    return bool(trial.get_scored_rows(metric) - trial.reused)


def find_protocol_violations(evidence: Evidence, assessment: Assessment | None = None) -> Iterator[str]:
    """Replay the rule, and yield a message for each way in which the recorded trials differ from it.

    `assessment` is the result of `assess_evidence(evidence)`, if the caller has it.
    """
    # During the run, the rule saw no approvals and no live trial of the base, and applied the waivers that
    # were active on that day.
    manifest, base, table = evidence.manifest, evidence.base, evidence.table
    if evidence.approvals or manifest.decided_at or (base and base.live_trial is not None):
        base = base and base.model_copy(update={"live_trial": None})
        manifest = manifest.model_copy(update={"decided_at": None})
        evidence, assessment = replace(evidence, manifest=manifest, base=base, approvals=()), None
    preplanned_trial_count = manifest.eval.rule.passes if manifest.eval.rule else 1
    graded_metrics = [
        name
        for name, definition in manifest.eval.metrics.items()
        if definition.judged or definition.from_scorer
    ]
    skipped_rows = table.list_skipped_rows()
    for completed_trial_count, trial in enumerate(table.trials):
        request = plan_next_trial(replace(evidence, table=table.take_first_trials(completed_trial_count)))
        if request is None:
            yield f"its rule asked for no pass after pass {completed_trial_count}"
            return
        skipped_ids = {
            table.cases[row].id for row in skipped_rows[completed_trial_count] - table.trials[0].reused
        }
        if skipped_ids != request.skipped_case_ids:
            yield f"pass {completed_trial_count + 1} does not have the cases that its rule asked for"
        # A reused trace has the metrics that its original run requested, so it is exempt.
        skipped_metrics = {name for name, rows in trial.not_run.items() if rows - trial.reused}
        mismatched_metrics = {
            name for name in skipped_metrics if request.includes_metric(name) or _has_new_scores(trial, name)
        }
        if completed_trial_count >= preplanned_trial_count:
            scored_metrics = (
                name
                for name in graded_metrics
                if (table.trials[0].get_scored_rows(name) - table.trials[0].reused) & trial.recorded_rows
            )
            mismatched_metrics |= {
                name
                for name in scored_metrics
                if request.includes_metric(name) != _has_new_scores(trial, name)
            }
        if mismatched_metrics:
            yield (
                f"pass {completed_trial_count + 1} does not grade "
                f"{format_truncated_list(sorted(mismatched_metrics))} "
                "as its rule asked"
            )
    if plan_next_trial(evidence, assessment) is not None:
        yield f"it stops after pass {len(table.trials)}, where its rule asked for another"
