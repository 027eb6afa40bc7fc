"""`raghelm route`, `kb`, `prompt` and `guardrail`: manage the components that applications refer to."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from raghelm_action.apps.catalog import (
    Component,
    ComponentKind,
    add_component,
    find_component,
    list_components,
    set_label,
    validate_name,
)
from raghelm_action.apps.resolution import DEFAULT_POLICY, PLACEHOLDER_PATTERN, record_encoder
from raghelm_action.contracts.application import LATEST, GuardrailPolicy, RagSpec, Route
from raghelm_action.contracts.errors import BadValueError, InputError
from raghelm_action.contracts.types import suggest_name
from raghelm_action.files.limits import MIB
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.metrics.formatting import format_count, format_truncated_list
from raghelm_action.workflows.store import open_existing_store, open_store

# Prompt variables in the syntax of other tools.
_VARIABLE_PATTERN = re.compile(r"\{\{ *\w+ *\}\}|\{(?:context|query|question|input)(?:_str)?\}")


def add_route(name: str, **options: Any) -> Component:
    return _store_component("route", name, _validate_options(Route, options).model_dump(exclude_none=True))


def add_prompt(name: str, path: Path, labels: Sequence[str], warn: Callable[[str], None]) -> Component:
    file = SourceFile.from_path(path)
    text = file.read_text(MIB).strip()
    if not text or "\0" in text:
        raise file.build_error(
            None, "the file is empty, or is not UTF-8 text", "Write the prompt in it, as UTF-8."
        )
    if unknown_variables := sorted(set(_VARIABLE_PATTERN.findall(PLACEHOLDER_PATTERN.sub("", text)))):
        warn(
            f"The model gets {format_truncated_list(unknown_variables)} as written; "
            + "only {{context}} and {{query}} are filled in."
        )
    return _store_component("prompt", name, {"text": text}, labels)


def label_prompt(name: str, label: str, version: int) -> Component:
    with open_store() as store, store.database.write() as connection:
        component = find_component(connection, "prompt", name, version)
        set_label(connection, component, label)
    return component


def add_guardrail(name: str, path: Path) -> Component:
    from raghelm_action.scanning.detectors import DETECTORS

    if name == DEFAULT_POLICY.name:
        raise InputError("the policy 'default' is built in", "Choose another policy name.")
    document = read_yaml(SourceFile.from_path(path))
    policy = validate_document(document, GuardrailPolicy)
    for stage, rules in (("input", policy.input), ("output", policy.output)):
        for index, detector in enumerate(rules.detectors):
            if detector not in DETECTORS:
                line = document.get_line_number((stage, "detectors", index))
                raise document.file.build_error(
                    line, f"unknown detector '{detector}'", suggest_name(detector, DETECTORS)
                )
    return _store_component("guardrail", name, policy.model_dump(exclude_defaults=True))


def ingest_kb(name: str, path: Path, encoder: str | None, warn: Callable[[str], None]) -> Component:
    from raghelm_action.apps.knowledge.base import embed_passages, ingest_passages
    from raghelm_action.corpus.passages import read_passages

    validate_name(name)
    _validate_options(RagSpec, {"kb": name, "retrieval": "lexical", "encoder": encoder})
    passages, skipped = read_passages(path)
    if skipped:
        warn(
            f"Left out {format_count(len(skipped), 'file')} other than Markdown, text, HTML or PDF: "
            f"{format_truncated_list(skipped)}"
        )
    with open_store() as store:
        encoder_component = record_encoder(store.database, encoder) if encoder else None
        component = ingest_passages(store.database, name, passages)
        if encoder_component:
            embed_passages(store.database, component, encoder_component)
    return component


def list_all_components(kind: ComponentKind) -> list[tuple[Component, list[str]]]:
    """Return the built-in and stored components of `kind`, with their labels. Does not create a store."""
    built_in = [(DEFAULT_POLICY, [LATEST])] if kind == "guardrail" else []
    if (store := open_existing_store()) is None:
        return built_in
    with store, store.database.read() as connection:
        return [*built_in, *list_components(connection, kind)]


def _store_component(
    kind: ComponentKind, name: str, content: dict[str, Any], labels: Sequence[str] = ()
) -> Component:
    validate_name(name)
    with open_store() as store, store.database.write() as connection:
        component = add_component(connection, kind, name, content)
        for label in labels:
            set_label(connection, component, label)
    return component


def _validate_options[M: BaseModel](model: type[M], options: dict[str, Any]) -> M:
    try:
        return model(**options)
    except ValidationError as error:
        first_error = error.errors()[0]
        value_error = BadValueError.from_exception(
            first_error.get("ctx", {}).get("error") or ValueError(first_error["msg"])
        )
        option = "--" + str(first_error["loc"][0]).replace("_", "-")
        raise InputError(value_error.message, value_error.hint, where=option) from None
