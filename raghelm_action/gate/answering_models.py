"""Compare the models that answered through the proxy with the declared ones, and with another run's."""

import re
from collections.abc import Mapping, Sequence

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.providers import ModelKind
from raghelm_action.contracts.scorecard import Check
from raghelm_action.metrics.formatting import format_truncated_list

type ModelsByKind = Mapping[ModelKind, Sequence[str]]

# What a provider appends to a model's name to identify a snapshot of it.
_SNAPSHOT_SUFFIX = r"([-@](\d{4}-\d\d-\d\d|\d\d-\d{4}|\d{8}|\d{3,4}|v\d+))?"


def build_declared_model_checks(manifest: RAGRunManifest) -> list[Check]:
    """Return the `models` check, for a run with `target.providers` that declares a model.

    A declared model that did not answer needs review in production.
    """
    if manifest.providers is None:
        return []
    answered = manifest.providers.models
    declared = {"generation": manifest.models.generation, "embeddings": manifest.models.embeddings}
    # An application often computes embeddings in its own process, where the proxy cannot see them.
    names_by_kind = {
        kind: (model.model, answered.get(kind, []))
        for kind in ("generation", "embeddings")
        if (model := declared[kind])
        and (kind in answered or (kind == "generation" and model.model != "none"))
    }
    mismatches = [
        f"`models.{kind}` is {name}, but {format_truncated_list(names) or 'no model'} answered"
        for kind, (name, names) in names_by_kind.items()
        if not any(_is_snapshot_of(answered_name, name) for answered_name in names)
    ]
    if not mismatches:
        return (
            [Check(id="models", status="pass", reason="the declared models answered")]
            if names_by_kind
            else []
        )
    return [
        Check(
            id="models",
            status="review" if manifest.mode == "production" else "skipped",
            codes=["model_mismatch"],
            reason=f"{'; '.join(mismatches)}. Correct the declaration, or the application's model",
        )
    ]


def describe_model_changes(previous: ModelsByKind, current: ModelsByKind) -> list[str]:
    """Return a description for each kind of model that both runs used, if other models answered."""
    return [
        f"the {kind} model that answered changed from {format_truncated_list(list(previous[kind]))} "
        f"to {format_truncated_list(list(names))}"
        for kind, names in current.items()
        if kind in previous and set(previous[kind]) != set(names)
    ]


def _is_snapshot_of(answered_name: str, declared_name: str) -> bool:
    """Return whether the names are equal, ignoring a gateway's prefix and a snapshot's date or number."""
    answered_base, declared_base = (
        re.sub(r"^.*/|[-:]latest$", "", name.lower()) for name in (answered_name, declared_name)
    )
    return re.fullmatch(re.escape(declared_base) + _SNAPSHOT_SUFFIX, answered_base) is not None
