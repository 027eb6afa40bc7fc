"""Uploads a baseline's recording of provider responses, encrypted, and fetches it for later runs."""

from pathlib import Path

from raghelm_action.contracts.providers import LiveReason, RecordingRef
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.run_state import get_recording_path
from raghelm_action.github import artifacts
from raghelm_action.github.encrypted_artifacts import decrypt_files
from raghelm_action.transport.secrets import read_encryption_key
from raghelm_action.workflows.action.artifact_upload import upload_encrypted_files
from raghelm_action.workflows.action.baseline import fetch_trusted_artifact
from raghelm_action.workflows.action.step import Step, warn_on_failure

_ARCHIVED_NAME = "recording.jsonl"


def upload_recording(step: Step, bundle: Bundle) -> None:
    """Upload the recording that the run of `bundle` wrote, if it is a baseline and there is a key."""
    manifest = bundle.manifest
    refs = manifest.providers.recordings if manifest.providers else []
    if step.event.records_baseline and any(ref.run_id == manifest.run_id for ref in refs):
        with warn_on_failure("upload the recording"):
            files = {_ARCHIVED_NAME: get_recording_path(step.config_path.parent, manifest.run_id)}
            upload_encrypted_files(step, "recording", _build_artifact_name(manifest.run_id), files)


def fetch_recording(step: Step, ref: RecordingRef) -> Path | LiveReason:
    """Implement `RecordingSource`, with the artifacts that could be baselines."""
    if (key := read_encryption_key()) is None:
        return "no_key"
    event = step.event
    reason: LiveReason = "no_recording"
    with warn_on_failure("use the baseline's recording", "Every request goes to the provider."):
        for artifact in artifacts.list_by_name(step.client, _build_artifact_name(ref.run_id)):
            if artifact.is_from(event.repository_id, event.trusted_branches):
                artifact_directory = fetch_trusted_artifact(step, artifact, step.temp_directory)
                reason = "unreadable"
                path = decrypt_files(artifact_directory, key, step.temp_directory) / _ARCHIVED_NAME
                return path if path.is_file() else reason
    return reason


def _build_artifact_name(run_id: str) -> str:
    return f"raghelm-recording-{run_id}"
