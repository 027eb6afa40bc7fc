"""Workflow runs."""

from dataclasses import dataclass
from datetime import datetime

from raghelm_action.github.artifacts import READ_PERMISSION
from raghelm_action.github.client import Client
from raghelm_action.github.event import Json, get_repository_id


@dataclass(frozen=True)
class Run:
    id: int
    workflow_id: int
    event: str
    status: str
    conclusion: str | None
    head_sha: str
    head_repository_id: int | None
    # A re-run does not change this.
    created_at: datetime
    updated_at: datetime

    @classmethod
    def from_json(cls, raw: Json) -> Run:
        return cls(
            id=raw["id"],
            workflow_id=raw["workflow_id"],
            event=raw["event"],
            status=raw["status"],
            conclusion=raw["conclusion"],
            head_sha=raw["head_sha"],
            head_repository_id=get_repository_id(raw.get("head_repository")),
            created_at=datetime.fromisoformat(raw["created_at"]),
            updated_at=datetime.fromisoformat(raw["updated_at"]),
        )


def get_run(client: Client, run_id: int) -> Run:
    return Run.from_json(client.get(f"actions/runs/{run_id}", READ_PERMISSION))


def get_attempt(client: Client, run_id: int, attempt_number: int) -> Run:
    return Run.from_json(client.get(f"actions/runs/{run_id}/attempts/{attempt_number}", READ_PERMISSION))


def list_runs(client: Client, **filters: str) -> list[Run]:
    """Return the workflow runs that match `filters`, oldest first."""
    raw_runs = client.iter_items("actions/runs", READ_PERMISSION, "workflow_runs", **filters)
    return sorted(map(Run.from_json, raw_runs), key=lambda run: (run.created_at, run.id))


def list_previous_runs(client: Client, run: Run) -> list[Run]:
    """Return the pull request runs that were created before `run`, with the same workflow and head commit."""
    return [
        other
        for other in list_runs(client, head_sha=run.head_sha)
        if other.workflow_id == run.workflow_id and other.event.startswith("pull_request")
        if (other.created_at, other.id) < (run.created_at, run.id)
    ]


def has_no_failed_jobs(client: Client, run: Run) -> bool:
    jobs = client.iter_items(f"actions/runs/{run.id}/jobs", READ_PERMISSION, "jobs")
    return all(job["conclusion"] in (None, "success", "skipped") for job in jobs)


def rerun_workflow(client: Client, run: Run) -> None:
    endpoint = "rerun-failed-jobs" if run.conclusion == "failure" else "rerun"
    client.send_json("POST", f"actions/runs/{run.id}/{endpoint}", "actions: write", {})
