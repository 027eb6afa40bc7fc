"""`raghelm app register`, `list`, `show`, `diff`, `history` and `rollback`."""

import getpass
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raghelm_action.apps import registry
from raghelm_action.apps.diff import ComponentDiff, diff_resolutions
from raghelm_action.apps.errors import ApplicationError
from raghelm_action.apps.registry import Version
from raghelm_action.apps.resolution import Resolution, read_api_key, resolve_components
from raghelm_action.contracts.application import LATEST, AliasChange, GenAIApplication
from raghelm_action.contracts.errors import RefusalError
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.store import open_existing_store, open_store


@dataclass(frozen=True)
class HistoryEntry:
    """An alias move, with the version number and the components that it made the alias serve."""

    move: AliasChange
    version_number: int
    # The pinned components. Only Production pins any.
    components: list[str]


@dataclass(frozen=True)
class AliasState:
    current: HistoryEntry
    # What a rollback would restore, or None if the alias has no earlier promotion.
    fallback: HistoryEntry | None


def get_local_actor() -> str:
    """Return the actor's name from the environment. It is recorded, but not authenticated."""
    if actor := os.environ.get("RAGHELM_ACTOR") or os.environ.get("GITHUB_ACTOR"):
        return actor
    # A container's user may have no name.
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "unknown"


def require_store(reference: str) -> EvidenceStore:
    """Return the existing store.

    If there is none, raise that `reference` is unregistered; do not create one.
    """
    if store := open_existing_store():
        return store
    raise registry.build_unregistered_error(reference.partition("@")[0])


def find_by_reference(store: EvidenceStore, reference: str) -> Version:
    """Return the version for `reference`, which is `NAME@REF`. A bare name means Production."""
    name, separator, version_reference = reference.partition("@")
    with store.database.read() as connection:
        return registry.find_version(connection, name, version_reference if separator else "Production")


def register_file(path: Path) -> tuple[Version, bool]:
    manifest = validate_document(read_yaml(SourceFile.from_path(path)), GenAIApplication)
    with open_store() as store, store.database.write() as connection:
        return registry.register_version(connection, manifest, get_local_actor())


def register_text(store: EvidenceStore, text: str, actor: str) -> tuple[Version, bool]:
    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        file = SourceFile(Path(temp_directory, "manifest"), "manifest")
        file.path.write_bytes(text.encode(errors="replace"))
        manifest = validate_document(read_yaml(file), GenAIApplication)
    with store.database.write() as connection:
        return registry.register_version(connection, manifest, actor)


def list_versions(store: EvidenceStore | None, name: str | None = None) -> list[Version]:
    if store is None:
        return []
    with store.database.read() as connection:
        return registry.list_versions(connection, name)


def summarize_version(version: Version) -> dict[str, Any]:
    return {
        "name": version.manifest.name,
        "version_id": version.version_id,
        "number": version.number,
        "aliases": version.aliases,
        "created_at": version.created_at.isoformat(),
        "actor": version.actor,
    }


def _resolve_version(store: EvidenceStore, reference: str) -> tuple[Version, Resolution]:
    """Find and resolve `reference`.

    A bare name means Production if it is set, otherwise the latest version.
    """
    if "@" not in reference:
        reference += "" if get_production_move(store, reference) else f"@{LATEST}"
    version = find_by_reference(store, reference)
    return version, resolve_components(store.database, version.manifest, version.pins)


def get_production_move(store: EvidenceStore, name: str) -> AliasChange | None:
    with store.database.read() as connection:
        return registry.get_current_move(connection, name, "Production")


def list_alias_states(store: EvidenceStore, name: str) -> list[AliasState]:
    with store.database.read() as connection:
        return [
            AliasState(
                _build_history_entry(store, name, move),
                _build_history_entry(store, name, registry.get_move(connection, name, move.falls_back_to))
                if move.falls_back_to
                else None,
            )
            for move in registry.list_current_moves(connection, name)
        ]


def describe_version(store: EvidenceStore, reference: str) -> dict[str, Any]:
    """Return the JSON description of the version that `reference` names, with its resolved components."""
    version, resolution = _resolve_version(store, reference)
    return summarize_version(version) | {
        "manifest": version.manifest.to_canonical_dict(),
        "alias": version.alias,
        "pinned": version.pins is not None,
        "components": {
            kind: {"name": component.name, "version": component.version, "sha256": component.sha256}
            for kind, component in resolution.components.items()
        },
        "unresolved": [failure.message for failure in resolution.failures],
        "missing_keys": _find_missing_keys(resolution),
    }


def _find_missing_keys(resolution: Resolution) -> list[str]:
    """Return an error message for each API key of `resolution` that this process's environment lacks."""
    guardrail = (
        None if resolution.manifest.guardrail.mode == "off" else resolution.components.get("guardrail")
    )
    moderation = guardrail.content.get("moderation", {}) if guardrail else {}
    error_messages = []
    for key_ref in (resolution.manifest.route.key_ref, moderation.get("key_ref")):
        try:
            read_api_key(key_ref, Secrets())
        except ApplicationError as error:
            error_messages.append(error.message)
    return error_messages


def compare_versions(store: EvidenceStore, old_reference: str, new_reference: str) -> list[ComponentDiff]:
    """Return the differences between two versions, each resolved as it would be served now."""
    return diff_resolutions(
        _resolve_version(store, old_reference)[1], _resolve_version(store, new_reference)[1]
    )


def list_history(
    store: EvidenceStore, name: str, limit: int | None = None, offset: int = 0
) -> list[HistoryEntry]:
    """Return the alias moves of application `name`, newest first."""
    with store.database.read() as connection:
        registry.find_version(connection, name, LATEST)
        moves = registry.list_moves(connection, name)[offset:][:limit]
    return [_build_history_entry(store, name, move) for move in moves]


def _build_history_entry(store: EvidenceStore, name: str, move: AliasChange) -> HistoryEntry:
    version = find_by_reference(store, f"{name}@{move.version_id}")
    components = resolve_components(store.database, version.manifest, move.pins).names if move.pins else []
    return HistoryEntry(move, version.number, components)


def roll_back_alias(
    store: EvidenceStore, name: str, alias: str, actor: str, *, expected_sequence: int | None = None
) -> AliasChange:
    """Roll `alias` back by one promotion.

    This needs no new evidence: the restored version has passed the gate, and an outage cannot wait for a run.
    `expected_sequence` is the current move as the caller saw it. If that move was just rolled back, return
    the rollback, so that a form that is submitted twice has one effect and one result.
    """
    target_alias = registry.parse_alias(alias)
    with store.database.write() as connection:
        moves = [move for move in registry.list_moves(connection, name) if move.alias == target_alias]
        if not moves or expected_sequence in (None, moves[0].sequence):
            return registry.roll_back_alias(connection, name, target_alias, actor)
        if moves[0].action == "rollback" and moves[1].sequence == expected_sequence:
            return moves[0]
    reasons = ["it has moved since the page was loaded"]
    raise RefusalError(f"{name}@{target_alias} was not rolled back", reasons, "Check what it serves now.")
