"""Resolves the component references in a manifest to exact, hashed versions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from raghelm_action.apps.catalog import Component, ComponentKind, add_component, find_component
from raghelm_action.apps.errors import ApplicationError
from raghelm_action.contracts.application import (
    HASH_DIMENSIONS,
    LATEST,
    TOKEN_HASH_ENCODER,
    GenAIApplication,
    GuardrailPolicy,
    GuardrailRules,
)
from raghelm_action.contracts.digests import hash_json
from raghelm_action.contracts.errors import InputError
from raghelm_action.storage.database import Database
from raghelm_action.transport.secrets import Secrets

PLACEHOLDER_PATTERN = re.compile(r"\{\{ *(context|query) *\}\}")

# Production pins this policy by its hash, so a new detector requires a policy with another name.
_SENSITIVE_DATA_DETECTORS = ["email", "phone", "card", "iban", "ssn", "ip_address", "secret"]
_DEFAULT_POLICY_CONTENT = GuardrailPolicy(
    input=GuardrailRules(detectors=[*_SENSITIVE_DATA_DETECTORS, "injection"]),
    output=GuardrailRules(detectors=_SENSITIVE_DATA_DETECTORS),
).model_dump(exclude_defaults=True)
DEFAULT_POLICY = Component(
    "guardrail", "default", 1, hash_json(_DEFAULT_POLICY_CONTENT), _DEFAULT_POLICY_CONTENT
)
_HASH_ENCODER_CONTENT = {"model": TOKEN_HASH_ENCODER, "dimensions": HASH_DIMENSIONS}
_BUILT_IN_COMPONENTS = {
    (component.kind, component.name): component
    for component in (
        DEFAULT_POLICY,
        Component("encoder", TOKEN_HASH_ENCODER, 1, hash_json(_HASH_ENCODER_CONTENT), _HASH_ENCODER_CONTENT),
    )
}


@dataclass
class Resolution:
    manifest: GenAIApplication
    components: dict[ComponentKind, Component]
    failures: list[ApplicationError]

    @property
    def hashes(self) -> dict[str, str]:
        return {kind: component.sha256 for kind, component in self.components.items()}

    @property
    def names(self) -> list[str]:
        return [
            f"{kind} {component.name} v{component.version}" for kind, component in self.components.items()
        ]


def has_context_placeholder(prompt: str) -> bool:
    return "context" in PLACEHOLDER_PATTERN.findall(prompt)


def get_component_references(manifest: GenAIApplication) -> dict[ComponentKind, tuple[str, str | int]]:
    """Return the name and the label or version of each component that `manifest` declares."""
    rag, prompt = manifest.rag, manifest.prompt
    references: dict[ComponentKind, tuple[str, str | int]] = {"route": (manifest.route.model, LATEST)}
    if rag:
        references["kb"] = rag.kb, rag.version or LATEST
        if rag.encoder and rag.retrieval != "lexical":
            references["encoder"] = rag.encoder, LATEST
    references["prompt"] = prompt.name, prompt.version or prompt.label or LATEST
    references["guardrail"] = manifest.guardrail.policy, LATEST
    return references


def resolve_components(
    database: Database, manifest: GenAIApplication, pins: Mapping[str, str] | None
) -> Resolution:
    """Resolve the components of `manifest` without writing to `database`.

    With `pins`, components are looked up by hash and labels are ignored.
    """
    resolution = Resolution(manifest, {}, [])
    with database.read() as connection:
        for kind, (name, label_or_version) in get_component_references(manifest).items():
            pinned_sha256 = None if pins is None else pins.get(kind, "")
            if (built_in := _BUILT_IN_COMPONENTS.get((kind, name))) and pinned_sha256 in (
                None,
                built_in.sha256,
            ):
                resolution.components[kind] = built_in
                continue
            try:
                resolution.components[kind] = find_component(
                    connection, kind, name, label_or_version, sha256=pinned_sha256
                )
            except ApplicationError as error:
                resolution.failures.append(error)
    prompt = resolution.components.get("prompt")
    if prompt and not manifest.rag and has_context_placeholder(prompt.content["text"]):
        message = f"the {prompt} has a context placeholder, but the manifest has no `rag` section"
        resolution.failures.append(
            ApplicationError("prompt_unresolved", message, "Add `rag`, or remove the placeholder.")
        )
    return resolution


def resolve_or_raise(
    database: Database, manifest: GenAIApplication, pins: Mapping[str, str] | None
) -> Resolution:
    """Resolve the components of `manifest`, and raise one error that names every failure.

    On an encoder's first use, record which files it consists of.
    """
    resolution = resolve_components(database, manifest, pins)
    failures = [
        failure for failure in resolution.failures if pins is not None or failure.code != "encoder_unresolved"
    ]
    if failures:
        message = "; ".join(failure.message for failure in failures)
        raise ApplicationError(failures[0].code, message, " ".join(failure.remedy for failure in failures))
    if resolution.failures:
        resolution.components["encoder"] = record_encoder(
            database, get_component_references(manifest)["encoder"][0]
        )
    return resolution


def read_api_key(key_ref: str | None, secrets: Secrets) -> str | None:
    """Return the API key that `key_ref` names, read from its `RAGHELM_KEY_*` variable."""
    if key_ref is None:
        return None
    try:
        return secrets.read_secret("RAGHELM_KEY_" + re.sub(r"\W", "_", key_ref).upper())
    except InputError as error:
        message = f"the key '{key_ref}' is missing: {error.message}"
        raise ApplicationError("key_unresolved", message, error.remedy) from None


def record_encoder(database: Database, name: str) -> Component:
    """Return the built-in encoder `name`, or store the model's description as a component."""
    from raghelm_action.apps.knowledge.encoders import describe_encoder

    if built_in := _BUILT_IN_COMPONENTS.get(("encoder", name)):
        return built_in
    description = describe_encoder(name)
    with database.write() as connection:
        return add_component(connection, "encoder", name, description)
