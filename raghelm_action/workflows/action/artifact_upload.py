"""Uploads and restores a job's artifacts: the evidence, the judge cache, and a cancelled run's scores."""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import replace
from itertools import islice, tee
from pathlib import Path

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.run_state import PrivateRun, RunState
from raghelm_action.github import artifacts, runner
from raghelm_action.github.encrypted_artifacts import encrypt_files
from raghelm_action.github.environment import is_in_container
from raghelm_action.github.event import BASELINE_EVENTS
from raghelm_action.github.pinned_actions import ENTERPRISE_UPLOAD_ARTIFACT, UPLOAD_ARTIFACT
from raghelm_action.github.runs import get_run
from raghelm_action.github.uploads import ResultsService
from raghelm_action.project.repository import Repository
from raghelm_action.transport.secrets import read_encryption_key
from raghelm_action.workflows.action.step import Step, log_message, warn_on_failure
from raghelm_action.workflows.run.main import run_evaluation
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.resume import CannotResumeError

_CACHE_PATH = f"{layout.STATE_DIRECTORY}/cache"
_RUN_STATE_FILE = "run.json"
_MAX_LISTED_ARTIFACTS = 300
_MAX_CANDIDATES = 5
# None uses the repository's retention period. runner/action.yml has the same values.
RETENTION_DAYS = {"evidence": None, "cache": 14, "resume": 7, "recording": 14, "text": 30}
_UPLOAD_STEP_HINT = """\
Baselines and approvals need it. Unless the workflow has such a step, give raghelm's step `id: gate` and add \
this after it.
- if: ${{ !cancelled() && steps.gate.outputs.bundle }}
  uses: %s
  with:
    name: ${{ steps.gate.outputs.artifact-name }}
    path: ${{ steps.gate.outputs.bundle }}
    include-hidden-files: true"""
_FAILED_STEP_HINT = "Baselines and approvals need it. The upload step's log has the cause."


def upload_evidence(step: Step, bundle: Bundle) -> None:
    is_enterprise_server = step.event.is_enterprise_server
    step_hint = _UPLOAD_STEP_HINT % (ENTERPRISE_UPLOAD_ARTIFACT if is_enterprise_server else UPLOAD_ARTIFACT)
    # Where there is a results service, an upload step would fail for the same cause.
    with warn_on_failure("upload the evidence", "" if ResultsService.from_environment() else step_hint):
        _upload_directory(step, "evidence", step.get_artifact_name(), bundle.path)
    # The composite action prints this if its upload step fails.
    warning = f"Could not upload the evidence. {step_hint if is_enterprise_server else _FAILED_STEP_HINT}"
    runner.set_outputs({"upload-warning": runner.format_annotation("warning", warning)})


def upload_encrypted_files(step: Step, kind: str, name: str, files: Mapping[str, Path]) -> None:
    """Upload `files`, by their names in the archive, as the artifact `name`. Without a key, do nothing."""
    if key := read_encryption_key():
        # The composite action uploads after this process has exited, so the directory must outlive it.
        state_directory = layout.ensure_state_directory(step.config_path.parent)
        upload_directory = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=state_directory))
        encrypt_files(files, key, upload_directory)
        _upload_directory(step, kind, name, upload_directory)


def _upload_directory(step: Step, kind: str, name: str, directory: Path) -> None:
    """Upload `directory` as the artifact `name`. Outside a container, set the outputs that the composite
    action's upload steps read.
    """
    if service := ResultsService.from_environment():
        service.upload_artifact(
            name, artifacts.create_archive(directory, step.temp_directory), RETENTION_DAYS[kind]
        )
    elif is_in_container():
        raise RaghelmError("the runner has no results service", "Use the `cache` output in an upload step.")
    else:
        runner.set_outputs({f"upload-{kind}": step.to_relative_path(directory), f"upload-{kind}-name": name})


def build_artifact_name(step: Step, kind: str) -> str:
    shard = step.inputs.shard
    return f"raghelm-{kind}-{step.slug}" + (f"-{shard.index}" if shard else "")


def run_resumably(step: Step, request: RunRequest) -> Bundle:
    """Run `request`, resuming the previous attempt if it was cancelled. On cancellation, upload the scores
    for the next attempt.
    """
    config_directory = step.config_path.parent
    existing_run_paths = {private_run.path for private_run in PrivateRun.list_runs(config_directory)}
    try:
        if _restore_unfinished_run(step):
            releases, unconsumed_releases = tee(request.releases)
            try:
                return run_evaluation(replace(request, resume=True, releases=releases))
            except CannotResumeError as error:
                log_message(f"Starting a new run, since {error}.")
                request = replace(request, releases=unconsumed_releases)
        return run_evaluation(request)
    except KeyboardInterrupt:
        with warn_on_failure("upload the cancelled run's state"):
            new_runs = (
                private_run
                for private_run in PrivateRun.list_runs(config_directory)
                if private_run.path not in existing_run_paths
            )
            if (unfinished_run := next(new_runs, None)) and unfinished_run.traces_path.exists():
                # The run directory also contains query and response text, which must not be uploaded.
                upload_directory = Path(
                    tempfile.mkdtemp(prefix="resume-", dir=layout.ensure_state_directory(config_directory))
                )
                (upload_directory / _RUN_STATE_FILE).write_text(
                    unfinished_run.state.model_dump_json(exclude={"hash_key"}), encoding="utf-8"
                )
                for path in filter(Path.exists, unfinished_run.files_without_text):
                    shutil.copy(path, upload_directory)
                _upload_directory(
                    step,
                    "resume",
                    f"{build_artifact_name(step, 'resume')}-{step.event.attempt}",
                    upload_directory,
                )
        raise


def _restore_unfinished_run(step: Step) -> bool:
    """Restore the state of the previous attempt, and return whether there was any.

    Only this workflow run's artifacts are used, since their scores are not verified.
    """
    event = step.event
    if event.attempt == 1:
        return False
    with warn_on_failure("resume the cancelled run"):
        name = f"{build_artifact_name(step, 'resume')}-{event.attempt - 1}"
        if artifact := artifacts.get_run_artifacts(step.client, event.run_id).get(name):
            artifact_directory = artifacts.fetch_artifact(step.client, artifact, step.temp_directory)
            state = RunState.model_validate_json((artifact_directory / _RUN_STATE_FILE).read_bytes())
            for path in PrivateRun.create(step.config_path.parent, state).files_without_text:
                if (artifact_directory / path.name).exists():
                    shutil.move(artifact_directory / path.name, path)
            log_message(f"Resuming run {state.run_id}.")
            return True
    return False


@contextmanager
def persist_judge_cache(step: Step, repository: Repository) -> Iterator[None]:
    """Restore the judge cache on entry and upload it on exit, even after a failure, since its verdicts cost
    money.
    """
    project, cache_directory, name = (
        step.project,
        step.config_path.parent / _CACHE_PATH,
        build_artifact_name(step, "cache"),
    )
    # The run rejects a committed cache, and uploading it would make it look like a run's output.
    is_committed = cache_directory.parent.is_symlink() or repository.list_tracked_files(
        project.directory.get_file(_CACHE_PATH).name
    )
    should_persist = project.config.judge and not is_committed
    if should_persist and not cache_directory.exists():
        with warn_on_failure("restore the judge's cache"):
            if artifact_directory := _fetch_cache(step, name):
                layout.ensure_state_directory(step.config_path.parent)
                shutil.move(artifact_directory, cache_directory)
    try:
        yield
    finally:
        if should_persist and any(cache_directory.glob("*")):
            runner.set_outputs({"cache": step.to_relative_path(cache_directory), "cache-name": name})
            with warn_on_failure("upload the judge's cache"):
                _upload_directory(step, "cache", name, cache_directory)


def _fetch_cache(step: Step, name: str) -> Path | None:
    """Download the newest trusted cache artifact called `name`, and return its directory or None.

    A fork's caches are never used, even by that fork: a commit that was later replaced could have forged one.
    """
    event, pull = step.event, step.event.pull
    cache_artifacts = [
        artifact
        for artifact in islice(artifacts.list_by_name(step.client, name), _MAX_LISTED_ARTIFACTS)
        if not artifact.expired
    ]
    head_branches = [pull.head_branch] if pull and not pull.is_fork else []
    # Runs of other events may execute a fork's code while reporting this repository's ID and one of its
    # branch names.
    sources: list[tuple[Collection[str], Collection[str]]] = [
        (head_branches, ("pull_request", *BASELINE_EVENTS)),
        (event.trusted_branches, BASELINE_EVENTS),
    ]
    for branches, events in sources:
        candidates = [
            artifact for artifact in cache_artifacts if artifact.is_from(event.repository_id, branches)
        ]
        for artifact in candidates[:_MAX_CANDIDATES]:
            if get_run(step.client, artifact.run_id).event in events:
                return artifacts.fetch_artifact(step.client, artifact, step.temp_directory)
    return None
