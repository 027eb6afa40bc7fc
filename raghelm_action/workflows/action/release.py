"""Release tags: previous releases as baselines, the bundle as a release asset, and the `verify` task."""

from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

from raghelm_action.contracts.errors import EvidenceError, InputError, RaghelmError
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.github import artifacts, releases
from raghelm_action.github.artifacts import WorkflowArtifact
from raghelm_action.github.client import GitHubError
from raghelm_action.github.commits import (
    build_git_auth_environment,
    count_commits_since,
    iter_nearest_ancestors,
)
from raghelm_action.github.event import BASELINE_EVENTS
from raghelm_action.github.pulls import list_statuses
from raghelm_action.github.runs import get_run
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.action.publish import report_verdict
from raghelm_action.workflows.action.step import Step, log_message, warn_on_failure
from raghelm_action.workflows.baselines import open_baseline
from raghelm_action.workflows.verify import verify_bundle

_MAX_TAG_RUNS = 100
# Each tag whose evidence may be gone costs up to three requests.
_MAX_UNRECORDED_TAGS = 10


def iter_previous_releases(step: Step, commit: str) -> Iterator[Bundle]:
    """Yield the bundles of the releases before `commit`, nearest first.

    If they affect the verdict, an unreadable bundle raises InputError. Only ancestors of `commit` count, so
    that a 1.x patch release is not compared with 2.0.
    """
    has_regression_gate = any(gate.max_regression is not None for gate in step.project.policy.gates)
    affects_verdict = has_regression_gate and step.mode == "production" and step.event.api_url
    with nullcontext() if affects_verdict else warn_on_failure("read the last release's evidence"):
        for tag, fetch in _iter_tag_evidence(step, commit):
            try:
                bundle = open_baseline(fetch())
            except RaghelmError as error:
                hint = "Run the job again. If the evidence is damaged, delete it, or give a `baseline`."
                raise InputError(f"the evidence of {tag} cannot be read: {error}", hint) from None
            if bundle.manifest.source_control.git_sha != commit:
                yield bundle


def iter_unrecorded_release_tags(step: Step, commit: str, since: str | None) -> Iterator[tuple[str, str]]:
    """Yield the name and commit of each tag that shipped after `since` and before `commit`, with no evidence.

    A commit status outlives the artifact, and shows that the tag passed this gate.
    """
    if not (step.event.api_url and step.inputs.status):
        return
    client, context = step.client, step.get_status_context("release")
    expired_tags = (artifact.head_branch for artifact in _iter_release_artifacts(step) if artifact.expired)
    tags_without_asset = (
        tag for tag, asset in releases.iter_published_releases(client, step.slug) if not asset
    )
    tags = [*islice(expired_tags, _MAX_UNRECORDED_TAGS), *islice(tags_without_asset, _MAX_UNRECORDED_TAGS)]
    tags_by_commit = {sha: tag for tag, sha in _resolve_tags(step, tags).items()}
    if not tags_by_commit:
        return
    for sha in iter_nearest_ancestors(client, commit, filter(None, [*tags_by_commit, since])):
        if sha == since:
            return
        if since is None or count_commits_since(client, since, sha):
            states = (
                status["state"] for status in list_statuses(client, sha) if status["context"] == context
            )
            if next(states, None) == "success":
                yield tags_by_commit[sha], sha


def _iter_release_artifacts(step: Step) -> Iterator[WorkflowArtifact]:
    """Yield the artifacts of this repository's tag runs, newest first."""
    named_artifacts = artifacts.list_by_name(step.client, step.get_release_artifact_name())
    for artifact in islice(named_artifacts, _MAX_TAG_RUNS):
        if artifact.head_repository_id == step.event.repository_id:
            yield artifact


def _iter_tag_evidence(step: Step, commit: str) -> Iterator[tuple[str, Callable[[], Path]]]:
    """Yield each earlier tag's name and a function that downloads its evidence, nearest tag first.

    A commit's artifacts precede its assets, since a published release may be immutable and lack the newest
    bundle. A tag may also have no published release.
    """
    client = step.client
    tag_artifacts = [artifact for artifact in _iter_release_artifacts(step) if not artifact.expired]
    assets = {tag: asset for tag, asset in releases.iter_published_releases(client, step.slug) if asset}
    asset_commits = _resolve_tags(step, assets)
    candidates = [*(artifact.head_sha for artifact in tag_artifacts), *asset_commits.values()]
    for sha in iter_nearest_ancestors(client, commit, candidates):
        for artifact in tag_artifacts:
            if artifact.head_sha == sha and get_run(client, artifact.run_id).event in BASELINE_EVENTS:
                yield (
                    artifact.head_branch,
                    partial(artifacts.fetch_artifact, client, artifact, step.temp_directory),
                )
        for tag, asset_commit in asset_commits.items():
            if asset_commit == sha:
                yield tag, partial(releases.fetch_asset, client, assets[tag], step.temp_directory)


def _resolve_tags(step: Step, tags: Collection[str]) -> dict[str, str]:
    """Return the commit of each of `tags` that exists. git lists them all, at no cost to the rate limit."""
    if not tags:
        return {}
    event = step.event
    env = build_git_auth_environment(event.server_url, step.inputs.token)
    try:
        listing = Repository(event.workspace).run_git(
            "ls-remote --tags", f"{event.server_url}/{event.repository}", env=env
        )
    except InputError as error:
        hint = "Run the job again. It needs `contents: read`."
        raise GitHubError("the repository's tags cannot be listed", hint, detail=error.detail) from None
    # The commit of an annotated tag follows its tag object, and so replaces it.
    commits = {
        ref.removesuffix("^{}"): sha for sha, ref in (line.split("\t") for line in listing.splitlines())
    }
    return {tag: sha for tag in tags if (sha := commits.get(f"refs/tags/{tag}"))}


def attach_to_release(step: Step, bundle: Bundle) -> None:
    """Attach `bundle` to the tag's release. If there is none, create a draft only when the decision is
    `ship`.
    """
    tag, client = step.event.tag, step.client
    if tag is None:
        return
    with warn_on_failure(f"attach the evidence to the release {tag}"):
        release = releases.find_release(client, tag)
        if release is None and bundle.scorecard.decision == "ship":
            try:
                release = releases.create_draft(client, tag)
            except GitHubError as error:
                # A workflow without `contents: write` is not meant to create releases.
                if error.status != 403:
                    raise
                log_message("With `contents: write`, this job would attach its evidence to a draft release.")
        if release:
            releases.attach_bundle(
                client, release, step.slug, bundle.manifest.run_id, bundle.path, step.temp_directory
            )
            log_message(f"Attached the evidence to the release {tag}.")


def run_verify_task(step: Step) -> int:
    inputs, workspace = step.inputs, step.event.workspace
    path = workspace / inputs.bundle if inputs.bundle else _fetch_release_bundle(step)
    bundle = verify_bundle(
        path,
        sha=inputs.sha or step.commit,
        require_mode=inputs.mode or "production",
        policy=workspace / inputs.policy if inputs.policy else None,
    )
    if inputs.manifest_sha256 not in (None, bundle.manifest_sha256):
        reason = f"its manifest's SHA-256 is {bundle.manifest_sha256}, not {inputs.manifest_sha256}"
        raise EvidenceError(step.to_relative_path(path), [reason])
    report_verdict(step, bundle, [])
    return bundle.exit_code


def _fetch_release_bundle(step: Step) -> Path:
    tag = step.inputs.release_candidate or step.event.tag
    if tag is None:
        raise InputError("there is nothing to verify", "Give `bundle`, or a tag as `release-candidate`.")
    release = releases.find_release(step.client, tag)
    asset = releases.find_newest_bundle_asset(release, step.slug) if release else None
    if asset is None:
        hint = "Gate the tag with the same `config` and `name`. Reading a draft takes `contents: write`."
        raise InputError(f"the release {tag} has no evidence of {step.name}", hint)
    return releases.fetch_asset(step.client, asset, layout.ensure_state_directory(step.event.workspace))
