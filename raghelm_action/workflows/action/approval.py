"""Approvals for a run: those of a pull request, which also apply in the merge queue and after the merge."""

from copy import replace

from raghelm_action.contracts.base_rules import Approval
from raghelm_action.contracts.scorecard import Check
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.baselines.reference_update import depends_on_approvals
from raghelm_action.gate.decision import decide
from raghelm_action.github.approvals import ApprovalFinder
from raghelm_action.github.commits import list_ancestry
from raghelm_action.github.event import PullRequest
from raghelm_action.github.pulls import find_pull_by_merge_commit, get_pull
from raghelm_action.workflows.action.baseline import fetch_trusted_artifact, list_baseline_artifacts
from raghelm_action.workflows.action.step import Step, warn_on_failure
from raghelm_action.workflows.action.stored_evidence import find_stored_evidence, get_pull_metadata

# Each commit costs at least one request.
_MAX_UNACCEPTED_COMMITS = 30
_APPROVALS_UNREADABLE_ADVICE = "Approvals could not be read; the log says why."
_OPEN_PULL_REQUEST_ADVICE = (
    "Open a pull request that repairs this, waives it or changes the threshold, and have it approved."
)


def find_approvals(step: Step, bundle: Bundle) -> tuple[list[Approval], list[str]]:
    """Return the approvals for `bundle`, and the advice to display if the decision is still `review`."""
    event = step.event
    if not (list_review_checks(bundle) or (event.records_baseline and depends_on_approvals(bundle.evidence))):
        return [], []
    with warn_on_failure("read the approvals"):
        if event.pull:
            return _find_pull_approvals(step, event.pull, bundle)
        if event.merge_group:
            return _find_merge_queue_approvals(step, event.merge_group.pull_number)
        advice = _OPEN_PULL_REQUEST_ADVICE + (" Then tag the commit that merges it." if event.tag else "")
        commit = bundle.manifest.source_control.git_sha or step.commit
        approvals = _find_post_merge_approvals(step, commit)
        return [*approvals, *_find_pending_approvals(step, commit, bundle, approvals)], [advice]
    return [], [_APPROVALS_UNREADABLE_ADVICE]


def list_review_checks(bundle: Bundle) -> list[Check]:
    """Return the checks that make the decision `review`, ignoring the approvals recorded in `bundle`.

    The list is empty for a `block`, which cannot be approved.
    """
    scorecard = bundle.scorecard
    if bundle.evidence.approvals:
        scorecard, _ = decide(replace(bundle.evidence, approvals=()))
    return [check for check in scorecard.checks if check.status == scorecard.decision == "review"]


def create_approval_finder(step: Step, pull: PullRequest, reviewed_bundle: Bundle) -> ApprovalFinder:
    inputs, is_retry = (
        step.inputs,
        any(check.id == "history" for check in list_review_checks(reviewed_bundle)),
    )
    retried_at = reviewed_bundle.manifest.created_at if is_retry else None
    return ApprovalFinder(
        step.client, step.event, pull, inputs.approval_label, inputs.self_approval, retried_at
    )


def _find_pull_approvals(
    step: Step, pull: PullRequest, reviewed_bundle: Bundle
) -> tuple[list[Approval], list[str]]:
    finder = create_approval_finder(step, pull, reviewed_bundle)
    github_approval, checks = finder.find_approval(), list_review_checks(reviewed_bundle)
    if github_approval is None:
        instructions = (
            f"To approve, someone with write access submits an approving review of {pull.head_sha[:7]}, "
            f"or adds the label `{step.inputs.approval_label}`."
        )
        return [], [*finder.rejection_reasons, instructions]
    approval = Approval(
        approver=github_approval.approver,
        head_sha=pull.head_sha,
        via=github_approval.via,
        approved_at=github_approval.approved_at,
        checks=[check.id for check in checks],
        changes=[change for check in checks for change in check.changes],
        values={check.id: check.value for check in checks if check.metric and check.value is not None},
        inherited=[check.id for check in checks if "inherited" in check.codes],
    )
    return [approval] if checks else [], []


def _find_inherited_approvals(step: Step, pull: PullRequest) -> list[Approval]:
    """Return the approvals of `pull`. Its stored evidence gives the checks that the approver saw, and GitHub
    gives the approver.
    """
    reviewed_bundle = find_stored_evidence(step, pull, get_pull_metadata(pull))
    return _find_pull_approvals(step, pull, reviewed_bundle)[0] if reviewed_bundle else []


def _find_merge_queue_approvals(step: Step, pull_number: int | None) -> tuple[list[Approval], list[str]]:
    advice = (
        "The pull request's approval does not cover this, or its evidence has expired. "
        "Update its branch, have it approved and queue it again."
    )
    return _find_inherited_approvals(step, get_pull(step.client, pull_number)) if pull_number else [], [
        advice
    ]


def _find_pending_approvals(
    step: Step, commit: str, bundle: Bundle, commit_approvals: list[Approval]
) -> list[Approval]:
    """Return the approvals of gate values and edits merged between the last accepted run and `commit`.

    The reference lacks them if the run of their own commit was cancelled, failed or has not finished.
    """
    reference = bundle.evidence.reference
    if not (reference and (accepted_commit := reference.last_accepted.git_sha)) or accepted_commit == commit:
        return []
    pending_checks = {"base.changes", *(check.id for check in bundle.scorecard.checks if check.reference)}
    pending_checks.difference_update(*(approval.checks for approval in commit_approvals))
    ancestry = list_ancestry(step.client, commit, {accepted_commit})
    unaccepted_commits = ancestry[1 : ancestry.index(accepted_commit)] if accepted_commit in ancestry else []
    return [
        approval.model_copy(update={"checks": sorted(checks)})
        for ancestor in unaccepted_commits[:_MAX_UNACCEPTED_COMMITS]
        for approval in _find_post_merge_approvals(step, ancestor)
        if (checks := pending_checks.intersection(approval.checks, {"base.changes", *approval.values}))
    ]


def _find_post_merge_approvals(step: Step, commit: str) -> list[Approval]:
    """Return the approvals of the pull request that was merged as `commit`.

    Scheduled runs copy the approval into their bundles, so that it outlives the pull request's artifact.
    """
    pull = find_pull_by_merge_commit(step.client, commit)
    if pull is None:
        return []
    if approvals := _find_inherited_approvals(step, pull):
        return approvals
    commit_baselines = (
        artifact
        for artifact in list_baseline_artifacts(step)
        if artifact.head_sha == commit and not artifact.expired
    )
    if latest_baseline := next(commit_baselines, None):
        return list(
            open_bundle(fetch_trusted_artifact(step, latest_baseline, step.temp_directory)).evidence.approvals
        )
    return []
