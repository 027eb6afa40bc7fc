"""The evidence that previous runs uploaded for a pull request's head commit."""

from collections.abc import Mapping

from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.github import artifacts
from raghelm_action.github.event import PullRequest
from raghelm_action.github.pulls import matches_pull_head
from raghelm_action.github.runs import Run
from raghelm_action.workflows.action.step import Step

_MAX_DOWNLOADS = 10


def get_job_metadata(step: Step) -> dict[str, str]:
    """Return the CI metadata that is recorded in the evidence and compared before the evidence is reused."""
    event = step.event
    metadata = {"workflow": event.workflow, "job": event.job, "mode": step.mode}
    return metadata | (get_pull_metadata(event.pull) if event.pull else {})


def get_pull_metadata(pull: PullRequest) -> dict[str, str]:
    return {"pull_request": str(pull.number), "base_branch": pull.base_branch}


def find_stored_evidence(
    step: Step, pull: PullRequest, metadata: Mapping[str, str], since: Run | None = None
) -> Bundle | None:
    """Return the newest bundle for the head of `pull` whose CI metadata includes `metadata`, or None.

    With `since`, only artifacts that other runs uploaded after that run was created count. A corrupt bundle
    raises an error, so that an older verdict is never used instead.
    """
    named_artifacts = artifacts.list_by_name(step.client, step.get_pull_artifact_name(pull.head_sha))
    candidates = [
        artifact
        for artifact in named_artifacts
        if matches_pull_head(pull, artifact.head_sha, artifact.head_repository_id) and not artifact.expired
    ]
    if since:
        candidates = [
            artifact
            for artifact in candidates
            if artifact.created_at > since.created_at and artifact.run_id != since.id
        ]
    for artifact in sorted(candidates, key=lambda artifact: (artifact.created_at, artifact.id), reverse=True)[
        :_MAX_DOWNLOADS
    ]:
        bundle = open_bundle(artifacts.fetch_artifact(step.client, artifact, step.temp_directory))
        manifest = bundle.manifest
        recorded_metadata = manifest.runtime.ci if manifest.runtime else {}
        is_full_run = bundle.evidence.base is not None and not manifest.eval.shard
        if (
            is_full_run
            and manifest.source_control.head_sha == pull.head_sha
            and metadata.items() <= recorded_metadata.items()
        ):
            return bundle
    return None
