"""The event that triggered this job, and the identifiers of the job and its workflow run."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raghelm_action.contracts.errors import InputError

Json = dict[str, Any]

ACTIONS_BOT = "github-actions[bot]"
# These events run the branch's workflow file and code, and a pull request cannot trigger them.
BASELINE_EVENTS = ("push", "schedule", "workflow_dispatch")
_EVENTS_WITH_BASE = ("pull_request", "merge_group")
_EVENT_FILE_HINT = (
    "GITHUB_EVENT_PATH must name the event's JSON payload. Outside GitHub Actions, use `raghelm run`."
)
_MERGE_QUEUE_REF_PATTERN = re.compile(r"/pr-(\d+)-[0-9a-f]+$")


@dataclass(frozen=True)
class PullRequest:
    number: int
    author: str
    head_sha: str
    head_branch: str
    # None if the fork was deleted.
    head_repository_id: int | None
    base_sha: str
    base_branch: str
    repository_id: int
    merged: bool

    @classmethod
    def from_json(cls, raw: Json) -> PullRequest:
        """Parse the API object `raw`. Only the head and base SHAs are required, since a verdict needs nothing
        else.
        """
        head, base = raw["head"], raw["base"]
        return cls(
            number=raw.get("number", 0),
            author=get_login(raw.get("user")),
            head_sha=head["sha"],
            head_branch=head.get("ref", ""),
            head_repository_id=get_repository_id(head.get("repo")),
            base_sha=base["sha"],
            base_branch=base.get("ref", ""),
            repository_id=get_repository_id(base.get("repo")) or 0,
            merged=bool(raw.get("merged_at")),
        )

    @property
    def is_fork(self) -> bool:
        return self.head_repository_id != self.repository_id


@dataclass(frozen=True)
class MergeGroup:
    base_sha: str
    base_branch: str
    pull_number: int | None

    @classmethod
    def from_json(cls, raw: Json) -> MergeGroup:
        ref_match = _MERGE_QUEUE_REF_PATTERN.search(raw.get("head_ref", ""))
        branch = raw.get("base_ref", "").removeprefix("refs/heads/")
        return cls(raw["base_sha"], branch, int(ref_match[1]) if ref_match else None)


@dataclass(frozen=True)
class Event:
    name: str
    payload: Json
    pull: PullRequest | None
    merge_group: MergeGroup | None
    repository: str
    repository_id: int
    # Empty if an organization owns the repository.
    owner_user_login: str
    default_branch: str
    sha: str
    ref: str
    workflow: str
    job: str
    run_id: int
    attempt: int
    triggering_actor: str
    workspace: Path
    api_url: str
    server_url: str

    @property
    def action(self) -> str:
        return str(self.payload.get("action", ""))

    @property
    def changes_base(self) -> bool:
        return "base" in self.payload.get("changes", {})

    @property
    def is_after_merge(self) -> bool:
        """Whether the pull request is merged. Labels and edits still trigger runs, which must not modify its
        status or comment.
        """
        return self.pull is not None and self.pull.merged

    @property
    def is_enterprise_server(self) -> bool:
        return self.api_url.endswith("/api/v3")

    @property
    def tag(self) -> str | None:
        return self.ref.removeprefix("refs/tags/") if self.ref.startswith("refs/tags/") else None

    @property
    def branch(self) -> str | None:
        return self.ref.removeprefix("refs/heads/") if self.ref.startswith("refs/heads/") else None

    @property
    def base_branch(self) -> str | None:
        change = self.pull or self.merge_group
        return change.base_branch if change else None

    @property
    def trusted_branches(self) -> set[str]:
        """The branches whose runs may provide a baseline or a cache to this run."""
        return {name for name in (self.base_branch or self.branch, self.default_branch) if name}

    @property
    def records_baseline(self) -> bool:
        return self.name in BASELINE_EVENTS and self.branch is not None

    def get_run_url(self, run_id: int | None = None) -> str:
        """Return the URL of `run_id` (default: this run), or "" if there is no run ID."""
        run_id = run_id or self.run_id
        return f"{self.server_url}/{self.repository}/actions/runs/{run_id}" if run_id else ""


def get_login(user: Json | None) -> str:
    """Return the login of `user`, or "" for a deleted account, which the API sends as null."""
    return str(user["login"]) if user else ""


def get_repository_id(repository: Json | None) -> int | None:
    """Return the ID of `repository`, or None for a deleted fork, which the API sends as null."""
    return (repository or {}).get("id")


def read_event() -> Event:
    env = {name: value for name, value in os.environ.items() if value}
    try:
        path = env.get("GITHUB_EVENT_PATH")
        payload = json.loads(Path(path).read_bytes()) if path else {}
        # If GITHUB_EVENT_NAME is unset, infer it from the payload, so that a pull request or merge group
        # keeps its base.
        name = env.get("GITHUB_EVENT_NAME") or next((key for key in _EVENTS_WITH_BASE if key in payload), "")
        repository = payload.get("repository") or {}
        owner = repository.get("owner") or {}
        return Event(
            name=name,
            payload=payload,
            pull=PullRequest.from_json(payload["pull_request"]) if name.startswith("pull_request") else None,
            merge_group=MergeGroup.from_json(payload["merge_group"]) if name == "merge_group" else None,
            repository=env.get("GITHUB_REPOSITORY") or repository.get("full_name", ""),
            repository_id=int(env.get("GITHUB_REPOSITORY_ID") or repository.get("id", 0)),
            owner_user_login=get_login(owner) if owner.get("type") == "User" else "",
            default_branch=repository.get("default_branch", ""),
            sha=env.get("GITHUB_SHA", ""),
            ref=env.get("GITHUB_REF") or payload.get("ref") or "",
            workflow=env.get("GITHUB_WORKFLOW", ""),
            job=env.get("GITHUB_JOB", ""),
            run_id=int(env.get("GITHUB_RUN_ID", 0)),
            attempt=int(env.get("GITHUB_RUN_ATTEMPT", 1)),
            triggering_actor=env.get("GITHUB_TRIGGERING_ACTOR", ""),
            workspace=Path(env.get("GITHUB_WORKSPACE", ".")).resolve(),
            api_url=env.get("GITHUB_API_URL", "").rstrip("/"),
            server_url=env.get("GITHUB_SERVER_URL", "https://github.com").rstrip("/"),
        )
    except KeyError as error:
        raise InputError(f"the event file lacks {error}", _EVENT_FILE_HINT) from None
    except (ValueError, TypeError, AttributeError, OSError) as error:
        message = "the event file or the runner's variables cannot be read"
        raise InputError(message, _EVENT_FILE_HINT, detail=str(error)) from None
