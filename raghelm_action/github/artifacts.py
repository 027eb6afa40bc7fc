"""Workflow artifacts, and the zip archives that hold artifacts and release assets.

GitHub guarantees which run uploaded an artifact, but nothing about its contents.
"""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from raghelm_action.contracts.errors import ExpiredEvidenceError, InputError
from raghelm_action.files.limits import MAX_ARCHIVE_BYTES, MIB
from raghelm_action.github.client import Client, GitHubError
from raghelm_action.github.event import Json

READ_PERMISSION = "actions: read"
_ORIGIN_FIELDS = ("id", "head_sha", "head_branch", "head_repository_id")
_MAX_FILES = 10_000
_UPLOAD_HINT = "Upload the directory that the action's output names, unmodified."


@dataclass(frozen=True)
class WorkflowArtifact:
    id: int
    name: str
    expired: bool
    created_at: datetime
    run_id: int
    head_sha: str
    head_branch: str
    head_repository_id: int

    def is_from(self, repository_id: int, branches: Collection[str]) -> bool:
        """Return whether the run was in `repository_id` and on one of `branches`. Both are checked because a
        fork's branch can have any name.
        """
        return self.head_repository_id == repository_id and self.head_branch in branches


def list_by_name(client: Client, name: str) -> Iterator[WorkflowArtifact]:
    """Yield the repository's artifacts called `name`, newest first (GitHub's order)."""
    return _parse_artifacts(client.iter_items("actions/artifacts", READ_PERMISSION, "artifacts", name=name))


def get_run_artifacts(client: Client, run_id: int) -> dict[str, WorkflowArtifact]:
    """Return the artifacts of `run_id` by name. If several attempts used a name, the latest artifact wins."""
    artifacts = _parse_artifacts(
        client.iter_items(f"actions/runs/{run_id}/artifacts", READ_PERMISSION, "artifacts")
    )
    return {
        artifact.name: artifact for artifact in sorted(artifacts, key=lambda artifact: artifact.created_at)
    }


def fetch_artifact(client: Client, artifact: WorkflowArtifact, temp_directory: Path) -> Path:
    """Download `artifact`, extract it under `temp_directory`, and return the extracted directory."""
    expired_error = ExpiredEvidenceError(
        "its artifact has expired", "Run the workflow on that commit's branch again."
    )
    if artifact.expired:
        raise expired_error
    archive = Path(tempfile.mkdtemp(dir=temp_directory), "artifact.zip")
    try:
        client.download_file(f"actions/artifacts/{artifact.id}/zip", READ_PERMISSION, archive)
    except GitHubError as error:
        raise expired_error if error.status == 410 else error from None
    return extract_archive(archive)


def _parse_artifacts(raw_artifacts: Iterator[Json]) -> Iterator[WorkflowArtifact]:
    for raw in raw_artifacts:
        run = raw.get("workflow_run") or {}
        # Any of these fields may be absent. An artifact of unknown origin cannot be trusted, so it is
        # skipped.
        if raw.get("created_at") and all(map(run.get, _ORIGIN_FIELDS)):
            yield WorkflowArtifact(
                id=raw["id"],
                name=raw["name"],
                expired=raw["expired"],
                created_at=datetime.fromisoformat(raw["created_at"]),
                run_id=run["id"],
                head_sha=run["head_sha"],
                head_branch=run["head_branch"],
                head_repository_id=run["head_repository_id"],
            )


def create_archive(directory: Path, temp_directory: Path) -> Path:
    return Path(
        shutil.make_archive(str(Path(tempfile.mkdtemp(dir=temp_directory), "packed")), "zip", directory)
    )


def extract_archive(archive: Path) -> Path:
    """Extract `archive` into a sibling directory, delete the archive, and return the directory.

    zipfile creates no symlinks, writes nothing outside the directory, and reads at most each entry's declared
    size.
    """
    directory = archive.with_suffix("")
    try:
        with zipfile.ZipFile(archive) as zip_file:
            entries = zip_file.infolist()
            if len(entries) > _MAX_FILES or sum(entry.file_size for entry in entries) > MAX_ARCHIVE_BYTES:
                limit = f"{MAX_ARCHIVE_BYTES // MIB} MiB or {_MAX_FILES:,} files"
                raise InputError(f"the archive expands past the limit of {limit}", _UPLOAD_HINT)
            # zipfile decompresses the other methods with no memory limit.
            if any(
                entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries
            ):
                raise InputError("the archive is not compressed with deflate", _UPLOAD_HINT)
            directory.mkdir()
            zip_file.extractall(directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise InputError("the archive cannot be unpacked", _UPLOAD_HINT, detail=str(error)) from None
    archive.unlink()
    return directory
