"""Computes the verdict and writes the bundle atomically."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from copy import replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import Artifact, RAGRunManifest
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle, FileContent, build_trace_ids
from raghelm_action.files.source import hash_file
from raghelm_action.gate.badge_eligibility import serialize_scorecard
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Evidence


def check_output_directory(destination: Path) -> None:
    """Raise an error unless `destination` is absent or an empty directory, and its parent is writable."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        hint = "Evidence is never overwritten, so pass a new or empty directory to --out."
        raise InputError(
            "the output path already exists and is not an empty directory", hint, where=str(destination)
        )
    # Check write access now, so that the run fails before it makes any call.
    destination.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=destination.parent).close()


def write_bundle(destination: Path, evidence: Evidence, files: Mapping[str, FileContent]) -> Bundle:
    """Write the bundle to `destination`.

    `files` has the source policy, the traces and any baseline. The other files come from `evidence`.
    """
    check_output_directory(destination)
    scorecard, summary = decide(evidence)
    contents = {
        layout.SCORECARD: serialize_scorecard(scorecard).encode(),
        layout.SUMMARY: _serialize_json(summary),
        layout.RESOLVED_POLICY: _serialize_json(evidence.policy),
        **files,
    }
    optional_contents = {
        layout.BASE_RULES: _serialize_json(evidence.base) if evidence.base else b"",
        layout.REFERENCE: _serialize_jsonl([evidence.reference] if evidence.reference else []),
        layout.CALIBRATIONS: _serialize_jsonl(evidence.calibrations),
        layout.APPROVALS: _serialize_jsonl(evidence.approvals),
    }
    contents.update({name: content for name, content in optional_contents.items() if content})
    destination = destination.resolve()
    temp_directory = destination.with_name(f".{destination.name}.{os.urandom(4).hex()}.partial")
    temp_directory.mkdir(parents=True)
    try:
        hashes = {name: _write_file(temp_directory / name, content) for name, content in contents.items()}
        links = {
            "scorecard_id": scorecard.scorecard_id,
            "trace_ids": build_trace_ids(scorecard.run_id, evidence.table),
        }
        manifest = evidence.manifest.model_copy(
            update={
                "schema_version": RAGRunManifest.model_fields["schema_version"].default,
                "completed_at": datetime.now(UTC),
                "artifacts": [
                    Artifact(kind=layout.ARTIFACT_KINDS[name], path=name, sha256=digest)
                    for name, digest in hashes.items()
                ],
                "links": evidence.manifest.links.model_copy(update=links),
            }
        )
        hashes[layout.MANIFEST] = _write_file(temp_directory / layout.MANIFEST, _serialize_json(manifest))
        _write_file(temp_directory / layout.CHECKSUMS, layout.format_checksums(hashes))
        if destination.is_dir():
            destination.rmdir()
        temp_directory.rename(destination)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)
    return Bundle(replace(evidence, manifest=manifest), scorecard, summary, destination)


def _serialize_json(model: BaseModel) -> bytes:
    return model.model_dump_json(indent=2).encode() + b"\n"


def _serialize_jsonl(models: Iterable[BaseModel]) -> bytes:
    return b"".join(model.model_dump_json().encode() + b"\n" for model in models)


def _write_file(path: Path, content: FileContent) -> str:
    """Write `content` to a new file at `path`, sync it to disk, and return its SHA-256 hash."""
    with path.open("xb") as stream:
        if isinstance(content, Path):
            with content.open("rb") as source:
                shutil.copyfileobj(source, stream)
        else:
            stream.writelines([content] if isinstance(content, bytes) else content)
        stream.flush()
        os.fsync(stream.fileno())
    return hash_file(path)
