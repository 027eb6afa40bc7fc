"""Immutable application versions, and the aliases that point to them."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select

from raghelm_action.apps.errors import ApplicationError
from raghelm_action.apps.tables import aliases, applications, history
from raghelm_action.contracts.application import ALIASES, LATEST, Alias, AliasChange, GenAIApplication
from raghelm_action.contracts.digests import to_canonical_json
from raghelm_action.contracts.errors import InputError, RefusalError

_ID_PREFIX_PATTERN = re.compile(r"gaa-[0-9a-f]{6,64}")
_REFERENCE_HINT = f"Name an alias ({', '.join(ALIASES)}), `{LATEST}`, a version's number, or its gaa- id."


@dataclass
class Version:
    version_id: str
    number: int
    manifest: GenAIApplication
    created_at: datetime
    actor: str
    aliases: list[Alias] = field(default_factory=list)
    # Set when the version was looked up through an alias.
    alias: Alias | None = None
    # Set when the version was looked up through Production, which serves the evaluated components.
    pins: dict[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.manifest.name} version {self.number} ({self.version_id[:16]})"


def parse_alias(text: str) -> Alias:
    for alias in ALIASES:
        if alias.lower() == text.lower():
            return alias
    raise InputError(
        f"'{text[:100]}' is not an alias",
        f"After the application's name, write one of: {', '.join(ALIASES)}.",
    )


def register_version(connection: Connection, manifest: GenAIApplication, actor: str) -> tuple[Version, bool]:
    """Store `manifest` if it is new. Return its version and whether it was inserted."""
    version_id, name = manifest.version_id, manifest.name
    is_new = connection.scalar(select(applications.c.number).filter_by(version_id=version_id)) is None
    if is_new:
        last_number = connection.scalar(
            select(func.max(applications.c.number)).where(applications.c.name == name)
        )
        row = {"version_id": version_id, "name": name, "number": (last_number or 0) + 1, "actor": actor}
        manifest_json = to_canonical_json(manifest.to_canonical_dict()).decode()
        connection.execute(
            insert(applications).values(**row, manifest=manifest_json, created_at=datetime.now(UTC))
        )
    return find_version(connection, name, version_id), is_new


def list_versions(connection: Connection, name: str | None = None) -> list[Version]:
    """Return the versions of `name`, or of all applications, sorted by name and then newest first."""
    query = select(applications).order_by(applications.c.name, applications.c.number.desc())
    moves = list_current_moves(connection, name)
    rows = connection.execute(query if name is None else query.filter_by(name=name))
    return [_build_version(row, moves) for row in rows]


def find_version(connection: Connection, name: str, reference: str) -> Version:
    """Return the version that `reference` names: an alias, `latest`, a number or an id prefix."""
    moves = list_current_moves(connection, name)
    query = select(applications).filter_by(name=name).order_by(applications.c.number.desc())
    if connection.scalar(query.with_only_columns(applications.c.number).limit(1)) is None:
        raise build_unregistered_error(name)
    move = next((move for move in moves if move.alias.lower() == reference.lower()), None)
    if move or _ID_PREFIX_PATTERN.fullmatch(reference):
        query = query.where(applications.c.version_id.startswith(move.version_id if move else reference))
    elif re.fullmatch(r"[0-9]{1,9}", reference):
        query = query.filter_by(number=int(reference))
    elif reference == LATEST:
        query = query.limit(1)
    elif reference.title() in ALIASES:
        hint = f"Run `raghelm app promote {name} {reference.title()} {LATEST}`, or use {name}@{LATEST}."
        raise ApplicationError("application_unresolved", f"{name} has no {reference.title()} version", hint)
    else:
        raise ApplicationError(
            "application_unresolved", f"'{reference[:100]}' is not a valid version reference", _REFERENCE_HINT
        )
    rows = connection.execute(query).all()
    if len(rows) != 1:
        message = f"{name} has {'several versions' if rows else 'no version'} '{reference}'"
        raise ApplicationError("application_unresolved", message, "`raghelm app list` shows the versions.")
    version = _build_version(rows[0], moves)
    if move:
        version.alias, version.pins = move.alias, move.pins
    return version


def build_unregistered_error(name: str) -> ApplicationError:
    hint = "Run `raghelm app register FILE`; `raghelm app list` shows what the store has."
    return ApplicationError("application_unresolved", f"there is no application '{name[:100]}'", hint)


def list_current_moves(connection: Connection, name: str | None) -> list[AliasChange]:
    """Return the current move of each alias of `name`, or of all applications if `name` is None."""
    is_current = (aliases.c.name == history.c.name) & (aliases.c.sequence == history.c.sequence)
    query = select(history.c.document).join(aliases, is_current)
    documents = connection.scalars(query if name is None else query.where(history.c.name == name))
    return sorted(map(AliasChange.model_validate_json, documents), key=lambda move: ALIASES.index(move.alias))


def list_moves(connection: Connection, name: str) -> list[AliasChange]:
    """Return every alias move of application `name`, newest first."""
    query = select(history.c.document).filter_by(name=name).order_by(history.c.sequence.desc())
    return list(map(AliasChange.model_validate_json, connection.scalars(query)))


def move_alias(
    connection: Connection, name: str, alias: Alias, actor: str, **move_fields: Any
) -> AliasChange:
    """Record a promotion, or return the current move if it has the same `move_fields`.

    `move_fields` has `version_id`, and for Production also `pins` and `evidence`.
    """
    current_move = get_current_move(connection, name, alias)
    if current_move and all(getattr(current_move, key) == value for key, value in move_fields.items()):
        return current_move
    fallback_sequence = current_move.sequence if current_move else None
    # Promoting the served version on new evidence must not make the next rollback a no-op.
    if current_move and (current_move.version_id, current_move.pins) == (
        move_fields["version_id"],
        move_fields.get("pins"),
    ):
        fallback_sequence = current_move.falls_back_to
    return _record_move(
        connection,
        name,
        alias=alias,
        action="promote",
        actor=actor,
        falls_back_to=fallback_sequence,
        **move_fields,
    )


def roll_back_alias(connection: Connection, name: str, alias: Alias, actor: str) -> AliasChange:
    """Move `alias` one promotion further back. Never restore a promotion that was rolled back before."""
    find_version(connection, name, alias)
    current_move = get_current_move(connection, name, alias)
    if current_move is None or current_move.falls_back_to is None:
        reasons = ["there is no earlier promotion to return to"]
        raise RefusalError(f"{name}@{alias} cannot roll back", reasons, "Promote another version.")
    previous_move = get_move(connection, name, current_move.falls_back_to)
    restored_fields = previous_move.model_dump(exclude={"sequence", "action", "actor", "at"})
    return _record_move(connection, name, **restored_fields, action="rollback", actor=actor)


def get_move(connection: Connection, name: str, sequence: int) -> AliasChange:
    query = select(history.c.document).filter_by(name=name, sequence=sequence)
    return AliasChange.model_validate_json(connection.execute(query).scalar_one())


def get_current_move(connection: Connection, name: str, alias: Alias) -> AliasChange | None:
    return next((move for move in list_current_moves(connection, name) if move.alias == alias), None)


def _record_move(connection: Connection, name: str, **fields: Any) -> AliasChange:
    last_sequence = connection.scalar(select(func.max(history.c.sequence)).where(history.c.name == name))
    move = AliasChange(**fields, sequence=(last_sequence or 0) + 1, at=datetime.now(UTC))
    key = {"name": name, "sequence": move.sequence}
    connection.execute(
        insert(history).values(**key, version_id=move.version_id, document=move.model_dump_json())
    )
    connection.execute(delete(aliases).filter_by(name=name, alias=move.alias))
    connection.execute(insert(aliases).values(**key, alias=move.alias))
    return move


def _build_version(row: Row[Any], moves: list[AliasChange]) -> Version:
    manifest = GenAIApplication.model_validate(json.loads(row.manifest))
    if manifest.version_id != row.version_id:
        message = f"the stored manifest of {row.version_id[:16]} was altered"
        raise ApplicationError("application_unresolved", message, "Restore the store from a backup.")
    version_aliases = [move.alias for move in moves if move.version_id == row.version_id]
    return Version(row.version_id, row.number, manifest, row.created_at, row.actor, version_aliases)
