"""Checks that the files of a bundle match its manifest."""

from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.evidence import format1, layout
from raghelm_action.files.limits import MAX_JSON_BYTES
from raghelm_action.files.source import hash_file
from raghelm_action.files.validation import format_location


def build_invalid_file_error(bundle_path: Path, name: str, error: ValueError) -> EvidenceError:
    if not isinstance(error, ValidationError):
        return EvidenceError(bundle_path, [f"{name} is invalid: {error}"])
    errors = [
        f"{name} is invalid: {format_location(detail['loc'])}: {detail['msg']}"
        for detail in error.errors()[:5]
    ]
    return EvidenceError(bundle_path, errors)


def read_bytes(bundle_path: Path, name: str) -> bytes:
    path = bundle_path / name
    if not path.is_file():
        raise EvidenceError(bundle_path, [f"{name} is missing"])
    if path.stat().st_size > MAX_JSON_BYTES:
        raise EvidenceError(bundle_path, [f"{name} exceeds the size limit of {MAX_JSON_BYTES:,} bytes"])
    return path.read_bytes()


def parse_document[M: BaseModel](bundle_path: Path, name: str, content: bytes, model: type[M]) -> M:
    try:
        raw = from_json(content, cache_strings="keys")
        version = raw.get("schema_version") if isinstance(raw, dict) else None
        max_version = max(get_args(model.model_fields["schema_version"].annotation))
        if version not in range(1, max_version + 1):
            message = f"{name} has schema_version {version!r:.20}; this raghelm reads up to {max_version}"
            raise EvidenceError(bundle_path, [message])
        return model.model_validate(format1.upgrade_document(model, raw))
    except ValueError as error:
        raise build_invalid_file_error(bundle_path, name, error) from None


def read_document[M: BaseModel](bundle_path: Path, name: str, model: type[M]) -> M:
    return parse_document(bundle_path, name, read_bytes(bundle_path, name), model)


def read_verified_manifest(bundle_path: Path) -> RAGRunManifest:
    """Return the manifest in `bundle_path`. Raises EvidenceError if any file does not match it."""
    manifest = read_document(bundle_path, layout.MANIFEST, RAGRunManifest)
    listed_hashes = {artifact.path: artifact.sha256 for artifact in manifest.artifacts}
    errors = [
        f"the manifest has no hash for {name}" for name in layout.REQUIRED_FILES if name not in listed_hashes
    ]
    errors += [
        f"the manifest lists {artifact.path!r:.80} as {artifact.kind}, which no bundle holds"
        for artifact in manifest.artifacts
        if layout.ARTIFACT_KINDS.get(artifact.path) != artifact.kind
    ]
    expected_hashes = listed_hashes | {layout.MANIFEST: hash_file(bundle_path / layout.MANIFEST)}
    actual_files = {path.name: path for path in bundle_path.iterdir()}
    for name in sorted({*expected_hashes, *actual_files, layout.CHECKSUMS}):
        if name not in actual_files:
            errors.append(f"{name} is missing")
        elif name not in expected_hashes and name != layout.CHECKSUMS:
            errors.append(f"{name} was added")
        elif actual_files[name].is_symlink() or not actual_files[name].is_file():
            errors.append(f"{name} is not a regular file")
        elif name in listed_hashes and hash_file(actual_files[name]) != listed_hashes[name]:
            errors.append(f"{name} was changed")
    if not errors and read_bytes(bundle_path, layout.CHECKSUMS) != layout.format_checksums(expected_hashes):
        errors.append(f"{layout.MANIFEST} or {layout.CHECKSUMS} was changed")
    if errors:
        raise EvidenceError(bundle_path, errors)
    return manifest
