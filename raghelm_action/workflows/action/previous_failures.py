"""Detects whether a commit previously failed a quality gate, even if a re-run deleted that evidence."""

from raghelm_action.evidence.bundle import Bundle
from raghelm_action.gate.baseline_validity import list_failed_quality_gates
from raghelm_action.github import artifacts
from raghelm_action.github.event import ACTIONS_BOT, Json
from raghelm_action.github.pulls import list_statuses
from raghelm_action.github.runs import get_attempt
from raghelm_action.workflows.action.step import Step, warn_on_failure
from raghelm_action.workflows.action.stored_evidence import find_stored_evidence, get_pull_metadata

_QUALITY_FAILURE_SUFFIX = " on quality"


def format_status_prefix(bundle: Bundle) -> str:
    """Return the prefix of the commit status description for `bundle`. Statuses outlive artifacts, so they
    are the durable record of a failure.
    """
    failed_gates = list_failed_quality_gates(bundle.manifest, bundle.scorecard)
    return bundle.scorecard.decision + (_QUALITY_FAILURE_SUFFIX if failed_gates else "")


def find_previous_failure(step: Step) -> str | None:
    """Return a description of a run of this commit that failed a quality gate, or None."""
    event, commit_statuses = step.event, _list_commit_statuses(step)
    contexts = [step.get_status_context(), *([step.get_status_context("branch")] if event.tag else [])]
    for status in reversed(commit_statuses):
        if status["context"] in contexts and _parse_status_prefix(status).endswith(_QUALITY_FAILURE_SUFFIX):
            run_id = (status["target_url"] or "").rpartition("/")[2]
            return f"workflow run {run_id}" if run_id.isdecimal() else "an earlier workflow run"
    if _filter_gate_statuses(step, commit_statuses):
        return None
    with warn_on_failure("look for this commit's earlier evidence"):
        if event.pull and (
            stored_bundle := find_stored_evidence(step, event.pull, get_pull_metadata(event.pull))
        ):
            if list_failed_quality_gates(stored_bundle.manifest, stored_bundle.scorecard):
                return f"run {stored_bundle.manifest.run_id}"
            if stored_bundle.manifest.history and stored_bundle.manifest.history.failed_run:
                return stored_bundle.manifest.history.failed_run
    return (
        "an earlier attempt (presumably: its evidence is gone)"
        if _has_failed_attempt_without_evidence(step)
        else None
    )


def is_superseded(step: Step, stored_bundle: Bundle) -> bool:
    """Return whether the commit failed after `stored_bundle` was written, in a run whose evidence was
    deleted.
    """
    if not (gate_statuses := _filter_gate_statuses(step, _list_commit_statuses(step))):
        # A re-run by the `rerun` task follows a newer run, which already used the deleted evidence.
        return step.event.triggering_actor != ACTIONS_BOT and _has_failed_attempt_without_evidence(step)
    latest_prefix = next(
        (
            _parse_status_prefix(status)
            for status in gate_statuses
            if status["state"] in ("success", "failure")
        ),
        "",
    )
    return latest_prefix.endswith(_QUALITY_FAILURE_SUFFIX) and latest_prefix != format_status_prefix(
        stored_bundle
    )


def _list_commit_statuses(step: Step) -> list[Json]:
    with warn_on_failure("read the commit's statuses"):
        return list(list_statuses(step.client, step.commit)) if step.inputs.status else []
    return []


def _filter_gate_statuses(step: Step, commit_statuses: list[Json]) -> list[Json]:
    """Return the `commit_statuses` in this gate's context. This run has already set one, unless it cannot set
    statuses, as in a fork.
    """
    return [status for status in commit_statuses if status["context"] == step.get_status_context()]


def _parse_status_prefix(status: Json) -> str:
    return str(status["description"] or "").partition(":")[0]


def _has_failed_attempt_without_evidence(step: Step) -> bool:
    """Return whether a previous attempt of this run failed and its artifacts are gone. The cause is then
    unknown, so it may have been a quality gate.
    """
    client, event = step.client, step.event
    with warn_on_failure("read this run's earlier attempts"):
        previous_attempts = (
            get_attempt(client, event.run_id, attempt_number) for attempt_number in range(1, event.attempt)
        )
        failure_times = [run.updated_at for run in previous_attempts if run.conclusion == "failure"]
        run_artifacts = artifacts.get_run_artifacts(client, event.run_id).values() if failure_times else ()
        return bool(failure_times) and not any(
            artifact.created_at <= failure_times[0] for artifact in run_artifacts
        )
    return True
