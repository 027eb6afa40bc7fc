"""Baselines from the artifacts of runs on the base branch."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from raghelm_action.contracts.errors import InputError, RaghelmError
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey, BaselineSource
from raghelm_action.github import artifacts, commits
from raghelm_action.github.artifacts import WorkflowArtifact
from raghelm_action.github.event import BASELINE_EVENTS
from raghelm_action.github.runs import get_run
from raghelm_action.workflows.action.checkout import Checkout
from raghelm_action.workflows.action.step import Step, warn_on_failure

_MAX_ARTIFACTS = 300


def build_baseline_source(step: Step, checkout: Checkout) -> tuple[BaselineSource, list[str] | None]:
    """Return the baseline source and an ancestry, which is None unless `checkout` is shallow.

    The ancestry is that of the base commit or, without a base, of the checked-out commit.
    """
    baseline_artifacts: list[WorkflowArtifact] = []
    branch, jobs_to_rerun = step.event.base_branch, "all" if step.inputs.shard else "the failed"
    hint = (
        f"Run this workflow on {branch}, then re-run {jobs_to_rerun} jobs here. "
        "If that run cannot upload its evidence, its warning says what to do."
    )
    source_error: RaghelmError | None = None
    try:
        baseline_artifacts = list_baseline_artifacts(step)
    except RaghelmError as error:
        source_error = RaghelmError(f"The baselines cannot be listed: {error}", error.remedy)
    try:
        ancestry = _fetch_ancestry(
            step, checkout, {artifact.head_sha for artifact in baseline_artifacts if not artifact.expired}
        )
    except RaghelmError as error:
        ancestry, source_error = (
            [checkout.commit],
            RaghelmError(f"The commit's history cannot be read: {error}", error.remedy),
        )
    ancestor_shas = set(ancestry or ())
    usable_artifacts = [
        artifact for artifact in baseline_artifacts if ancestry is None or artifact.head_sha in ancestor_shas
    ]

    def iter_candidates(key: BaselineKey) -> Iterator[BaselineCandidate]:
        if source_error:
            raise source_error
        if not usable_artifacts:
            raise InputError(f"No run on {branch} has uploaded a baseline for this base", hint)
        return (
            BaselineCandidate(
                artifact.head_sha, artifact.created_at, partial(fetch_trusted_artifact, step, artifact)
            )
            for artifact in usable_artifacts
        )

    return iter_candidates, ancestry


def list_baseline_artifacts(step: Step) -> list[WorkflowArtifact]:
    """Return the baseline artifacts of trusted branches, newest first. `fetch_trusted_artifact` completes the
    provenance check.
    """
    event, baseline_artifacts = step.event, []
    for artifact in artifacts.list_by_name(step.client, step.get_baseline_artifact_name()):
        if artifact.is_from(event.repository_id, event.trusted_branches):
            baseline_artifacts.append(artifact)
        if len(baseline_artifacts) == _MAX_ARTIFACTS:
            break
    return baseline_artifacts


def fetch_trusted_artifact(step: Step, artifact: WorkflowArtifact, temp_directory: Path) -> Path:
    """Download `artifact` if its run's event is in BASELINE_EVENTS.

    Runs that process a pull request's code or files, such as workflow_run, also report the branch's name.
    """
    if not artifact.expired and (event := get_run(step.client, artifact.run_id).event) not in BASELINE_EVENTS:
        raise InputError(f"a {event} run uploaded it", "Only push, schedule and manual runs count.")
    return artifacts.fetch_artifact(step.client, artifact, temp_directory)


def _fetch_ancestry(step: Step, checkout: Checkout, baseline_commits: set[str]) -> list[str] | None:
    if not checkout.repository.is_shallow():
        return None
    pull, start = step.event.pull, checkout.base or checkout.commit
    if not checkout.base:
        # An error is not suppressed here: a run that missed its ancestors would replace their reference.
        compares_runs = step.project.policy.compares_runs
        return commits.list_ancestry(step.client, start, baseline_commits) if compares_runs else [start]
    with warn_on_failure("read the commit's history"):
        if pull and not checkout.contains_base:
            start = commits.get_merge_base(step.client, start, pull.head_sha)
        return commits.list_ancestry(step.client, start, baseline_commits)
    return [start]
