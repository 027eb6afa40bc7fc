"""Finds an approval of a pull request's head commit. Only GitHub's records are trusted, never an artifact."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal
from urllib.parse import quote

from raghelm_action.github.client import Client, GitHubError
from raghelm_action.github.event import Event, Json, PullRequest, get_login
from raghelm_action.github.pulls import READ_PERMISSION, list_pull_events
from raghelm_action.github.runs import list_runs

_COLLABORATORS_PERMISSION = "contents: read"
# A label event starts its run immediately. A later run by the same actor was triggered by something else.
_MAX_LABEL_RUN_DELAY = timedelta(minutes=1)


@dataclass(frozen=True)
class GitHubApproval:
    approver: str
    via: Literal["review", "label"]
    approved_at: datetime


@dataclass
class ApprovalFinder:
    client: Client
    event: Event
    pull: PullRequest
    label: str
    self_approval: bool
    # The start time of the re-run in which the head commit passed a gate that it had failed.
    retried_at: datetime | None
    # Why each approving review or label was rejected.
    rejection_reasons: list[str] = field(default_factory=list)

    def find_approval(self) -> GitHubApproval | None:
        """Return the first valid approval, or None. Append the reason for each rejected one to
        `rejection_reasons`.
        """
        for iter_approvals in (self._iter_review_approvals, self._iter_label_approvals):
            for approval in iter_approvals():
                description = f"The {approval.via} by {approval.approver}"
                # With another base branch, the same head commit has a different diff from the approved one.
                if self._has_event_since("base_ref_changed", approval.approved_at):
                    self.rejection_reasons.append(f"{description} was for another base branch.")
                elif self.retried_at and approval.approved_at < self.retried_at:
                    self.rejection_reasons.append(
                        f"{description} was given before this commit was tried again."
                    )
                elif self._has_write_access(approval.approver):
                    return approval
                else:
                    self.rejection_reasons.append(f"{description} needs write access to count.")
        return None

    @cached_property
    def _pull_events(self) -> list[Json]:
        return list(list_pull_events(self.client, self.pull.number))

    def _has_event_since(self, event_name: str, timestamp: datetime) -> bool:
        events = (event for event in self._pull_events if event["event"] == event_name)
        return any(datetime.fromisoformat(event["created_at"]) >= timestamp for event in events)

    def _iter_review_approvals(self) -> Iterator[GitHubApproval]:
        reviews = self.client.iter_items(f"pulls/{self.pull.number}/reviews", READ_PERMISSION)
        latest_reviews = {
            get_login(review["user"]): review
            for review in reviews
            if review["state"] not in ("COMMENTED", "PENDING")
        }
        for reviewer, review in latest_reviews.items():
            if review["state"] != "APPROVED" or reviewer in ("", self.pull.author):
                continue
            submitted_at = datetime.fromisoformat(review["submitted_at"])
            if review["commit_id"] != self.pull.head_sha:
                self.rejection_reasons.append(f"The review by {reviewer} is of another commit.")
            elif not self._is_after_head_run(submitted_at):
                self.rejection_reasons.append(
                    f"The review by {reviewer} was submitted before this commit's run."
                )
            else:
                yield GitHubApproval(reviewer, "review", submitted_at)

    def _is_after_head_run(self, timestamp: datetime) -> bool:
        """Return whether the head commit had a run at `timestamp`, and has been the head ever since.

        A review's `commit_id` does not prove that: when a rebase or a merge of the base leaves the diff
        unchanged, GitHub sets it to the new head. Only a force push can restore an earlier head.
        """
        head_runs = list_runs(self.client, branch=self.pull.head_branch, head_sha=self.pull.head_sha)
        return not self._has_event_since("head_ref_force_pushed", timestamp) and any(
            run.event.startswith("pull_request") and run.created_at < timestamp for run in head_runs
        )

    def _iter_label_approvals(self) -> Iterator[GitHubApproval]:
        label_events = [
            event
            for event in self._pull_events
            if event["event"] in ("labeled", "unlabeled") and self._is_approval_label(event["label"]["name"])
        ]
        latest_event = max(label_events, key=lambda event: (event["created_at"], event["id"]), default=None)
        if not latest_event or latest_event["event"] != "labeled" or not latest_event["actor"]:
            return
        approval = GitHubApproval(
            get_login(latest_event["actor"]), "label", datetime.fromisoformat(latest_event["created_at"])
        )
        if not self._is_for_head_commit(approval):
            self.rejection_reasons.append(
                "The label was added for another commit. Remove it and add it again."
            )
        elif (
            approval.approver == self.pull.author
            and not self.self_approval
            and not self._is_author_sole_maintainer()
        ):
            self.rejection_reasons.append(
                "The author's own label counts only in their own repository, when no one else has "
                "write access, or with `self-approval: true`."
            )
        else:
            yield approval

    def _is_approval_label(self, name: str) -> bool:
        return name.casefold() == self.label.casefold()

    def _is_for_head_commit(self, approval: GitHubApproval) -> bool:
        """Return whether the label in `approval` was added for the current head commit.

        A label has no commit SHA, so use the SHA of the `labeled` event or of the run that it triggered.
        """
        event = self.event
        is_label_event = (
            event.pull
            and event.action == "labeled"
            and self._is_approval_label(event.payload["label"]["name"])
        )
        if is_label_event and get_login(event.payload["sender"]) == approval.approver:
            return True
        window = (
            f"{approval.approved_at.isoformat()}..{(approval.approved_at + _MAX_LABEL_RUN_DELAY).isoformat()}"
        )
        runs = list_runs(self.client, branch=self.pull.head_branch, actor=approval.approver, created=window)
        triggered_runs = (
            run
            for run in runs
            if run.event in ("pull_request", "pull_request_target")
            and run.head_repository_id == self.pull.head_repository_id
            and approval.approved_at <= run.created_at <= approval.approved_at + _MAX_LABEL_RUN_DELAY
        )
        first_run = next(triggered_runs, None)
        return first_run is not None and first_run.head_sha == self.pull.head_sha

    def _has_write_access(self, user: str) -> bool:
        try:
            response = self.client.get(f"collaborators/{quote(user)}/permission", _COLLABORATORS_PERMISSION)
        except GitHubError as error:
            if error.status == 404:
                return False
            raise
        return response["permission"] in ("admin", "write")

    def _is_author_sole_maintainer(self) -> bool:
        """Return whether the author owns the repository and is its only writer.

        Ownership is required because an organization's collaborator list can omit users who have write access
        through a team.
        """
        author, collaborators = (
            self.pull.author,
            self.client.iter_items("collaborators", _COLLABORATORS_PERMISSION),
        )
        other_writers = (
            user for user in collaborators if user["permissions"]["push"] and user["login"] != author
        )
        return self.event.owner_user_login == author and not any(other_writers)
