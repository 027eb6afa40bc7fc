"""Decides whether a run replays its baseline's recordings, and finds them."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.providers import LiveReason, RecordingRef
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.run_state import get_recording_path
from raghelm_action.gate.baselines.selection import BaselineSelection
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.providers.recording import hash_recording
from raghelm_action.workflows.run.request import RunRequest


class Recordings(NamedTuple):
    """The verified recordings to replay, or else the reason why there are none."""

    paths: list[Path]
    disabled_reason: LiveReason | None = None


def get_no_replay_reason(request: RunRequest) -> LiveReason | None:
    return "production" if request.mode == "production" else request.no_replay_reason


def list_unexpired_recordings(manifest: RAGRunManifest) -> list[RecordingRef]:
    refs = manifest.providers.recordings if manifest.providers else []
    return [ref for ref in refs if ref.expires_at > datetime.now(UTC)]


def load_recordings(
    request: RunRequest, project: Project, repository: Repository | None, selection: BaselineSelection[Bundle]
) -> Recordings:
    """Return the recordings of the baseline in `selection`, if the run may replay them.

    The baseline's manifest has the hash of each, so a recording is trusted exactly as far as the baseline is.
    """
    if selection.run is None or get_no_replay_reason(request):
        return Recordings([], get_no_replay_reason(request) or "no_baseline")
    if selection.is_replay_outdated:
        return Recordings([], "base_failing")
    baseline, paths = selection.run.manifest, []
    remote_source = None if baseline.eval.on_demand else request.recording_source
    source = remote_source or partial(_find_local_recording, project, repository)
    reason: LiveReason = "expired" if baseline.providers and baseline.providers.recordings else "no_recording"
    for ref in list_unexpired_recordings(baseline):
        if not isinstance(result := source(ref), Path):
            reason = result
        elif hash_recording(result) == ref.sha256:
            paths.append(result)
        else:
            reason = "unreadable"
    return Recordings(paths, None if paths else reason)


def _find_local_recording(
    project: Project, repository: Repository | None, ref: RecordingRef
) -> Path | LiveReason:
    """Look for `ref` beside the config, in this checkout and in the repository's other worktrees."""
    config_name = project.config_document.file.name
    worktrees = repository.list_worktrees() if repository else []
    directories = [project.directory.path, *((worktree / config_name).parent for worktree in worktrees)]
    paths = (get_recording_path(directory, ref.run_id) for directory in directories)
    return next(filter(Path.is_file, paths), None) or "no_recording"
