"""`raghelm fetch`: downloads a run from GitHub Actions, with its text and its baseline."""

import shlex
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from raghelm_action.contracts.errors import InputError
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.fetched import save_fetched_bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.env_files import read_env_files
from raghelm_action.github import artifacts
from raghelm_action.github.artifacts import WorkflowArtifact
from raghelm_action.github.client import Client, GitHubError
from raghelm_action.github.login import REPOSITORY_HINT, parse_repository, read_token
from raghelm_action.github.pulls import get_pull, matches_pull_head
from raghelm_action.github.runs import list_runs
from raghelm_action.project.loading import resolve_config_directory
from raghelm_action.transport.secrets import read_variable
from raghelm_action.workflows.run_fetcher import MissingTextError, RunFetcher, parse_gate_slug

# The client's own hints are about a workflow's job.
_HINTS_BY_STATUS = {
    401: "The token has expired or is wrong. Run `gh auth login`, or replace GH_TOKEN.",
    403: "The token needs read access to the repository's actions and pull requests.",
    404: f"Check the number, and that the token can read the repository. From a fork: {REPOSITORY_HINT}",
}


class FetchedRun(NamedTuple):
    bundle: Bundle
    baseline: Bundle | None


def fetch_runs(
    config: Path,
    *,
    pull_number: int | None,
    workflow_run_id: int | None,
    repository_location: str | None,
    warn: Callable[[str], None],
) -> list[FetchedRun]:
    """Save the runs of `config` in the workflow run `workflow_run_id`, or the newest for `pull_number`.

    A matrix has several. One that did not ship comes last, so that it becomes `latest`.
    """
    directory, repository = resolve_config_directory(config)
    remote = parse_repository(
        repository_location
        or (repository.run_git("remote get-url origin", required=False) if repository else "")
    )
    with (
        closing(Client(remote.api_url, remote.name, read_token(remote.host))) as client,
        # Decrypted text stays in the private directory, and moving it from there is atomic.
        tempfile.TemporaryDirectory(dir=layout.ensure_private_directory(directory.path)) as temp_directory,
    ):
        try:
            candidates = (
                list(artifacts.get_run_artifacts(client, workflow_run_id).values())
                if workflow_run_id
                else _list_pull_artifacts(client, pull_number or 0)
            )
            bundles = _download_bundles(
                client, candidates, directory.get_file(config.name).name, Path(temp_directory)
            )
            read_key = partial(_read_key, directory)
            return [
                _save_run(
                    RunFetcher(client, slug, directory.path, Path(temp_directory), read_key, warn), bundle
                )
                for slug, bundle in sorted(bundles.items(), key=lambda item: bool(item[1].exit_code))
            ]
        except GitHubError as error:
            raise InputError(
                f"{remote.name}: {error}", _HINTS_BY_STATUS.get(error.status, "Try again.")
            ) from None


def _read_key(directory: ProjectDirectory) -> str:
    return read_variable("RAGHELM_ENCRYPTION_KEY", partial(read_env_files, directory))


def _list_pull_artifacts(client: Client, pull_number: int) -> list[WorkflowArtifact]:
    """Return the artifacts of the runs for the head commit of `pull_number`, oldest first."""
    pull = get_pull(client, pull_number)
    head_artifacts = (
        artifact
        for run in list_runs(client, head_sha=pull.head_sha)
        if run.event.startswith("pull_request")
        and matches_pull_head(pull, run.head_sha, run.head_repository_id)
        for artifact in artifacts.get_run_artifacts(client, run.id).values()
    )
    return sorted(head_artifacts, key=lambda artifact: (artifact.created_at, artifact.id))


def _download_bundles(
    client: Client, candidates: list[WorkflowArtifact], config_path: str, temp_directory: Path
) -> dict[str, Bundle]:
    """Return the last bundle in `candidates` of each gate that ran `config_path`, by the gate's slug."""
    artifacts_by_slug = {slug: artifact for artifact in candidates if (slug := parse_gate_slug(artifact))}
    if not artifacts_by_slug:
        hint = "Wait for the gate to finish. If it has, its log says why. For an earlier commit, pass --run."
        raise InputError("no evidence has been uploaded for that commit or run", hint)
    bundles = {
        slug: open_bundle(artifacts.fetch_artifact(client, artifact, temp_directory))
        for slug, artifact in artifacts_by_slug.items()
    }
    config_paths = {slug: bundle.manifest.eval.config_path or "" for slug, bundle in bundles.items()}
    if config_path not in config_paths.values():
        options = " or ".join(f"--config {shlex.quote(path)}" for path in sorted(set(config_paths.values())))
        raise InputError(
            f"none of the evidence is of {config_path}", f"From the repository's root, pass {options}."
        )
    return {slug: bundle for slug, bundle in bundles.items() if config_paths[slug] == config_path}


def _save_run(fetcher: RunFetcher, bundle: Bundle) -> FetchedRun:
    try:
        fetcher.fetch_text(bundle)
    except MissingTextError as error:
        fetcher.warn(f"The answers are missing: {error}. {error.remedy}")
    baseline = fetcher.fetch_baseline(bundle)
    return FetchedRun(save_fetched_bundle(fetcher.config_directory, bundle), baseline)
