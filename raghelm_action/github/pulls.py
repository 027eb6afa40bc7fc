"""Pull requests, their comments (one per gate), and commit statuses."""

from collections.abc import Iterator
from typing import Literal

from raghelm_action.github.client import Client, GitHubError
from raghelm_action.github.event import ACTIONS_BOT, Json, PullRequest, get_login
from raghelm_action.github.runs import Run

READ_PERMISSION = "pull-requests: read"
StatusState = Literal["success", "failure", "error", "pending"]

_WRITE_PERMISSION = "pull-requests: write"
_MAX_DESCRIPTION_LENGTH = 140


def get_pull(client: Client, number: int) -> PullRequest:
    return PullRequest.from_json(client.get(f"pulls/{number}", READ_PERMISSION))


def refresh_pull(client: Client, pull: PullRequest) -> PullRequest:
    """Return the current state of `pull`, or `pull` itself if the request fails."""
    try:
        return get_pull(client, pull.number)
    except GitHubError:
        return pull


def list_pull_events(client: Client, number: int) -> Iterator[Json]:
    return client.iter_items(f"issues/{number}/events", READ_PERMISSION)


def find_pull_by_merge_commit(client: Client, commit: str) -> PullRequest | None:
    """Return the pull request whose merge, squash or rebase produced `commit`."""
    merged_pulls = (
        raw_pull
        for raw_pull in client.iter_items(f"commits/{commit}/pulls", READ_PERMISSION)
        if raw_pull["merged_at"]
    )
    return next(
        (
            PullRequest.from_json(raw_pull)
            for raw_pull in merged_pulls
            if _get_merge_commit(client, raw_pull) == commit
        ),
        None,
    )


def _get_merge_commit(client: Client, pull: Json) -> str | None:
    """Return the merge commit of `pull`. From API version 2026-03-10, only the pull request's events include
    it.
    """
    merge_commits = (
        event["commit_id"] for event in list_pull_events(client, pull["number"]) if event["event"] == "merged"
    )
    return pull.get("merge_commit_sha") or next(merge_commits, None)


def find_pull_for_run(client: Client, run: Run) -> PullRequest | None:
    """Return the open pull request whose head commit `run` ran on.

    A fork's workflow run does not reference its pull request, and its artifacts are untrusted.
    """
    open_pulls = map(
        PullRequest.from_json,
        client.iter_items("pulls", READ_PERMISSION, state="open", sort="updated", direction="desc"),
    )
    return next(
        (pull for pull in open_pulls if matches_pull_head(pull, run.head_sha, run.head_repository_id)), None
    )


def matches_pull_head(pull: PullRequest, head_sha: str, head_repository_id: int | None) -> bool:
    """Return whether a run of `head_sha` in `head_repository_id` belongs to `pull`, and not to another fork
    that has the same commit.
    """
    return head_sha == pull.head_sha and head_repository_id in (pull.head_repository_id, pull.repository_id)


def upsert_comment(client: Client, number: int, slug: str, markdown: str) -> None:
    """Update the action's comment for the gate `slug` on pull request `number`, or create it."""
    marker = f"<!-- raghelm: {slug} -->\n"
    comments = client.iter_items(f"issues/{number}/comments", _WRITE_PERMISSION)
    marked_comments = (comment for comment in comments if (comment.get("body") or "").startswith(marker))
    existing_comment = next(
        (comment for comment in marked_comments if _is_authored_by_action(client, comment)), None
    )
    body = {"body": marker + markdown}
    if existing_comment:
        client.send_json("PATCH", f"issues/comments/{existing_comment['id']}", _WRITE_PERMISSION, body)
    else:
        client.send_json("POST", f"issues/{number}/comments", _WRITE_PERMISSION, body)


def _is_authored_by_action(client: Client, comment: Json) -> bool:
    """Return whether a workflow, or the user or app of the token, wrote `comment`.

    Anyone can post the marker, and could then edit a verdict that was written into their comment.
    """
    login = get_login(comment["user"])
    return login == ACTIONS_BOT or login == client.token_login


def set_status(
    client: Client, commit: str, context: str, state: StatusState, description: str, url: str
) -> None:
    # GitHub rejects a description with a character outside the Basic Multilingual Plane.
    sanitized = "".join(character for character in description if character <= "\uffff")
    if len(sanitized) > _MAX_DESCRIPTION_LENGTH:
        sanitized = sanitized[: _MAX_DESCRIPTION_LENGTH - 1] + "…"
    body = {"state": state, "context": context, "description": sanitized, "target_url": url or None}
    client.send_json("POST", f"statuses/{commit}", "statuses: write", body)


def list_statuses(client: Client, commit: str) -> Iterator[Json]:
    """Yield every status that was ever set on `commit`, newest first."""
    return client.iter_items(f"commits/{commit}/statuses", "statuses: read")
