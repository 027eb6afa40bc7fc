"""The components that manifests refer to: immutable, numbered versions with mutable labels."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, func, insert, select

from raghelm_action.apps.errors import ApplicationError, ErrorCode
from raghelm_action.apps.tables import labels, parts
from raghelm_action.contracts.application import LATEST, NAME_HINT, NAME_PATTERN
from raghelm_action.contracts.digests import hash_json, to_canonical_json
from raghelm_action.contracts.errors import InputError

ComponentKind = Literal["route", "kb", "encoder", "prompt", "guardrail"]

# For each kind: its display name, its error code, and the command that creates one.
COMPONENT_KINDS: dict[ComponentKind, tuple[str, ErrorCode, str]] = {
    "route": ("route", "route_unresolved", "route add {name} --base-url URL --model MODEL"),
    "kb": ("knowledge base", "kb_unresolved", "kb ingest {name} PATH"),
    "encoder": ("recorded encoder", "encoder_unresolved", "kb ingest NAME PATH --encoder {name}"),
    "prompt": ("prompt", "prompt_unresolved", "prompt add {name} FILE --label {label}"),
    "guardrail": ("guardrail policy", "guardrail_unresolved", "guardrail add {name} FILE"),
}


@dataclass(frozen=True)
class Component:
    """One version of a component. The field names are keys in the JSON output of the `list` commands."""

    kind: ComponentKind
    name: str
    version: int
    sha256: str
    content: dict[str, Any]

    def __str__(self) -> str:
        return f"{COMPONENT_KINDS[self.kind][0]} '{self.name}' version {self.version} ({self.sha256[:12]})"


def validate_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"'{name[:100]}' is not a valid name or label", NAME_HINT)


def add_component(
    connection: Connection, kind: ComponentKind, name: str, content: dict[str, Any]
) -> Component:
    """Store `content` and label it `latest`. Content that is already stored keeps its version number."""
    digest, name_condition = hash_json(content), _build_name_condition(parts, kind, name)
    version = connection.scalar(select(parts.c.version).where(name_condition, parts.c.sha256 == digest))
    if version is None:
        version = (connection.scalar(select(func.max(parts.c.version)).where(name_condition)) or 0) + 1
        row = {"kind": kind, "name": name, "version": version, "sha256": digest}
        content_json = to_canonical_json(content).decode()
        connection.execute(insert(parts).values(**row, content=content_json, created_at=datetime.now(UTC)))
    component = Component(kind, name, version, digest, content)
    set_label(connection, component, LATEST)
    return component


def set_label(connection: Connection, component: Component, label: str) -> None:
    validate_name(label)
    connection.execute(
        delete(labels).where(
            _build_name_condition(labels, component.kind, component.name), labels.c.label == label
        )
    )
    connection.execute(
        insert(labels).values(
            kind=component.kind, name=component.name, label=label, version=component.version
        )
    )


def find_component(
    connection: Connection,
    kind: ComponentKind,
    name: str,
    label_or_version: str | int = LATEST,
    *,
    sha256: str | None = None,
) -> Component:
    """Look up a component by `sha256` if it is set, otherwise by `label_or_version`."""
    if sha256 is not None:
        version_condition, version_description = (
            parts.c.sha256 == sha256,
            f" with the pinned hash {sha256[:12]}",
        )
    elif isinstance(label_or_version, int):
        version_condition, version_description = (
            parts.c.version == label_or_version,
            f" at version {label_or_version}",
        )
    else:
        labelled_version = select(labels.c.version).where(
            _build_name_condition(labels, kind, name), labels.c.label == label_or_version
        )
        version_condition = parts.c.version == labelled_version.scalar_subquery()
        version_description = "" if label_or_version == LATEST else f" with the label '{label_or_version}'"
    display_name, code, command = COMPONENT_KINDS[kind]
    row = connection.execute(
        select(parts).where(_build_name_condition(parts, kind, name), version_condition)
    ).first()
    if row is None:
        command = command.format(
            name=name, label=label_or_version if isinstance(label_or_version, str) else LATEST
        )
        raise ApplicationError(
            code, f"there is no {display_name} '{name}'{version_description}", f"Run `raghelm {command}`."
        )
    component = _build_component(row)
    if hash_json(component.content) != component.sha256:
        raise ApplicationError(
            code, f"the stored {component} was altered", "Restore the store from a backup."
        )
    return component


def list_components(connection: Connection, kind: ComponentKind) -> Sequence[tuple[Component, list[str]]]:
    """Return every version of every component of `kind`, with its labels."""
    labels_by_version: dict[tuple[str, int], list[str]] = {}
    for label_row in connection.execute(select(labels).where(labels.c.kind == kind).order_by(labels.c.label)):
        labels_by_version.setdefault((label_row.name, label_row.version), []).append(label_row.label)
    rows = connection.execute(select(parts).where(parts.c.kind == kind).order_by("name", "version"))
    return [(_build_component(row), labels_by_version.get((row.name, row.version), [])) for row in rows]


def _build_name_condition(table: Table, kind: ComponentKind, name: str) -> ColumnElement[bool]:
    return (table.c.kind == kind) & (table.c.name == name)


def _build_component(row: Row[Any]) -> Component:
    return Component(row.kind, row.name, row.version, row.sha256, json.loads(row.content))
