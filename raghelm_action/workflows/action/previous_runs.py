"""Previous runs of the same commit: waiting for them, reusing their evidence, and re-running them."""

from datetime import timedelta
from time import sleep

from raghelm_action.contracts.errors import InputError
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.github.event import ACTIONS_BOT, PullRequest
from raghelm_action.github.pulls import refresh_pull
from raghelm_action.github.runs import Run, get_run, has_no_failed_jobs, list_previous_runs, rerun_workflow
from raghelm_action.workflows.action.approval import create_approval_finder, list_review_checks
from raghelm_action.workflows.action.previous_failures import is_superseded
from raghelm_action.workflows.action.step import Step, log_message, warn_on_failure
from raghelm_action.workflows.action.stored_evidence import find_stored_evidence, get_job_metadata

# Every other pull request action leaves the code unchanged.
_NEW_CODE_ACTIONS = ("opened", "synchronize", "reopened")
_FAILED_CONCLUSIONS = ("failure", "cancelled", "timed_out")
# 30 minutes in total, with few enough requests to conserve the rate limit.
_POLL_INTERVALS_SECONDS = (5, 10, 15, 30, *[60] * 29)
_MAX_POLLS_FOR_QUEUED_RUN = 4
_MAX_RERUN_DAYS = 30
_NEW_COMMIT_HINT = (
    "To replace its check, push a new commit (`git commit --allow-empty`) and have that approved."
)


def find_reusable_evidence(step: Step) -> Bundle | None:
    """Return a stored bundle to decide from without calling the target,
    if only approvals can have changed.
    """
    event, pull = step.event, step.event.pull
    if pull is None:
        return None
    # A re-run replays the original event, but the pull request may have been retargeted since.
    current_pull = refresh_pull(step.client, pull) if event.attempt > 1 else pull
    is_retargeted = current_pull.base_branch != pull.base_branch
    metadata = get_job_metadata(step) | {"base_branch": current_pull.base_branch}
    if step.inputs.task == "merge":
        del metadata["job"]
    with warn_on_failure("use this commit's earlier evidence"):
        current_run = get_run(step.client, event.run_id)
        # New code is evaluated, unless a run triggered by a label started first and already evaluated it.
        since = current_run if event.attempt == 1 and event.action in _NEW_CODE_ACTIONS else None
        # A label or review often arrives during an evaluation, so wait for that evaluation's result.
        stored_bundle = (
            find_stored_evidence(step, pull, metadata, since)
            if _wait_for_previous_runs(step, current_run)
            else None
        )
        should_reuse = stored_bundle and (is_retargeted or not _should_reevaluate(step, pull, stored_bundle))
        if stored_bundle and should_reuse and not is_superseded(step, stored_bundle):
            log_message(
                f"Reusing the evidence of run {stored_bundle.manifest.run_id} without calling the target."
            )
            return stored_bundle
    if is_retargeted:
        message = f"this run is against {pull.base_branch}, but the base is now {current_pull.base_branch}"
        raise InputError(message, "Push a commit, or run this job again once a newer run has a verdict.")
    return None


def _should_reevaluate(step: Step, pull: PullRequest, stored_bundle: Bundle) -> bool:
    """Return whether this is a manual re-run that needs a new evaluation. A re-run that applies an approval
    to `stored_bundle` does not.
    """
    if step.event.attempt == 1 or step.event.triggering_actor == ACTIONS_BOT:
        return False
    return not (
        list_review_checks(stored_bundle)
        and create_approval_finder(step, pull, stored_bundle).find_approval()
    )


def run_rerun_task(step: Step) -> int:
    if step.event.is_after_merge:
        return 0
    with warn_on_failure("re-run this commit's outdated runs"):
        current_run = get_run(step.client, step.event.run_id)
        rerun_outdated_runs(step, current_run, has_no_failed_jobs(step.client, current_run))
    return 0


def rerun_outdated_runs(step: Step, run: Run, passed: bool) -> None:
    """Re-run the runs before `run` whose conclusion differs from `passed`.

    Each re-run computes its verdict from the stored evidence, so this function cannot make a check pass by
    itself.
    """
    _wait_for_previous_runs(step, run)
    for previous_run in list_previous_runs(step.client, run):
        if previous_run.conclusion not in (_FAILED_CONCLUSIONS if passed else ("success",)):
            continue
        url = step.event.get_run_url(previous_run.id)
        with warn_on_failure(f"run {url} again"):
            if run.created_at - previous_run.created_at > timedelta(_MAX_RERUN_DAYS):
                raise InputError(f"it is over {_MAX_RERUN_DAYS} days old, GitHub's limit", _NEW_COMMIT_HINT)
            rerun_workflow(step.client, previous_run)
            log_message(f"Running {url} again.")


def _wait_for_previous_runs(step: Step, run: Run) -> bool:
    """Wait for the runs before `run` to finish, and return False on timeout.

    A queued run is awaited for only one minute, since it may be waiting for this runner.
    """
    for poll_index, interval_seconds in enumerate(_POLL_INTERVALS_SECONDS):
        pending_statuses = (
            ("in_progress", "queued") if poll_index < _MAX_POLLS_FOR_QUEUED_RUN else ("in_progress",)
        )
        if all(
            previous_run.status not in pending_statuses
            for previous_run in list_previous_runs(step.client, run)
        ):
            return True
        if not poll_index:
            log_message("Waiting for an earlier run of this commit.")
        sleep(interval_seconds)
    return False
