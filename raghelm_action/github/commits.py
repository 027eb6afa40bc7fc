"""Commit history from the API, for shallow checkouts."""

import base64
import os
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from heapq import heappop, heappush
from itertools import islice
from urllib.parse import quote

from raghelm_action.contracts.hash_key import format_commit_secret
from raghelm_action.github.client import Client, GitHubError
from raghelm_action.github.event import Json

READ_PERMISSION = "contents: read"
_PAGE_SIZE = 100
_MAX_COMMITS = 1000


def get_merge_base(client: Client, first_ref: str, second_ref: str) -> str:
    return str(_compare_commits(client, first_ref, second_ref)["merge_base_commit"]["sha"])


def count_commits_since(client: Client, ref: str, commit: str) -> int:
    """Return the number of commits from `ref` to `commit`, or 0 if `ref` is not a proper ancestor of
    `commit`.
    """
    try:
        comparison = _compare_commits(client, ref, commit)
    except GitHubError as error:
        # Only the message distinguishes unrelated histories from a missing ref or permission.
        if error.status == 404 and "No common ancestor" in error.detail:
            return 0
        raise
    return int(comparison["ahead_by"]) if comparison["status"] == "ahead" else 0


def iter_nearest_ancestors(client: Client, commit: str, candidates: Iterable[str]) -> Iterator[str]:
    """Yield the `candidates` that are proper ancestors of `commit`, by the number of commits since each.

    A distance costs a request, and a token has 1,000 an hour. So it is requested only when the log reaches a
    candidate, whose index in the log is a lower bound of its distance.
    """
    unreached = set(candidates) - {commit}
    reached: list[tuple[int, str]] = []
    log = client.iter_items("commits", READ_PERMISSION, sha=commit) if unreached else ()
    for index, item in enumerate(log):
        for sha in sorted(unreached if index == _MAX_COMMITS else unreached & {item["sha"]}):
            unreached.remove(sha)
            if distance := count_commits_since(client, sha, commit):
                heappush(reached, (distance, sha))
        while reached and reached[0][0] <= index:
            yield heappop(reached)[1]
        if not unreached:
            break
    yield from (sha for _, sha in sorted(reached))


def resolve_commit_on_branch(client: Client, branch: str, commit: str) -> str:
    """Return `commit` if `branch` contains it, otherwise the tip of `branch`."""
    comparison = _compare_commits(client, branch, commit)
    return (
        commit if comparison["status"] in ("behind", "identical") else str(comparison["base_commit"]["sha"])
    )


def _compare_commits(client: Client, base: str, head: str) -> Json:
    return client.get(f"compare/{quote(base)}...{quote(head)}", READ_PERMISSION, per_page=1)


def list_ancestry(client: Client, start: str, stop_commits: Collection[str]) -> list[str]:
    """Return `start` and its ancestors, nearest first, up to the end of the first page that contains one of
    `stop_commits`.
    """
    shas = (commit["sha"] for commit in client.iter_items("commits", READ_PERMISSION, sha=start))
    commits: list[str] = []
    while len(commits) < _MAX_COMMITS and (page := list(islice(shas, _PAGE_SIZE))):
        commits += page
        if any(commit in stop_commits for commit in page):
            break
    return commits


def iter_commit_secrets(client: Client, start: str, path: str | None = None) -> Iterator[str]:
    """Yield the secrets of `start` and its ancestors, newest first, or of those that change `path`."""
    query = {"sha": start} | ({"path": path} if path else {})
    for item in client.iter_items("commits", READ_PERMISSION, None, **query):
        commit = item["commit"]
        times = (
            int(datetime.fromisoformat(commit[role]["date"]).timestamp()) for role in ("author", "committer")
        )
        yield format_commit_secret(item["sha"], commit["tree"]["sha"], *times)


def build_git_auth_environment(server_url: str, token: str) -> dict[str, str]:
    """Return environment variables that pass `token` to one git command, for `server_url` only. Nothing is
    written to disk.
    """
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    # The empty value clears a header left by actions/checkout, since GitHub rejects two Authorization
    # headers.
    headers = ["", f"Authorization: Basic {credentials}"] if token else []
    first_index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(first_index + len(headers))}
    for index, header in enumerate(headers, first_index):
        variables[f"GIT_CONFIG_KEY_{index}"] = f"http.{server_url}/.extraheader"
        variables[f"GIT_CONFIG_VALUE_{index}"] = header
    return variables
