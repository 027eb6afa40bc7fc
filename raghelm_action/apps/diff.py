"""Computes the differences between two versions of an application, per component."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from raghelm_action.apps.catalog import COMPONENT_KINDS, Component, ComponentKind
from raghelm_action.apps.resolution import Resolution
from raghelm_action.contracts.application import GuardrailPolicy
from raghelm_action.metrics.formatting import format_count

# The manifest section that configures each kind of component.
_MANIFEST_SECTIONS: dict[ComponentKind, str] = {
    "route": "route",
    "kb": "rag",
    "prompt": "prompt",
    "guardrail": "guardrail",
}
_MODES_BY_STRICTNESS = ("off", "monitor", "enforce")


@dataclass(frozen=True)
class ComponentDiff:
    """The changes to one component. The field names are keys of `raghelm app diff --json`."""

    part: str
    # Changes to the manifest, and to the component version that it resolves to.
    changes: list[str]
    # Changes to the component's content. They may quote a prompt, a gateway URL or guardrail phrases.
    content: list[str]
    # Each way in which the new version checks less than the old one.
    weakened: list[str]


def diff_resolutions(old: Resolution, new: Resolution) -> list[ComponentDiff]:
    """Return a diff for each component, and for the required evidence, that differs from `old` to `new`."""
    old_manifest, new_manifest = old.manifest.to_canonical_dict(), new.manifest.to_canonical_dict()

    def diff_section(section: str) -> list[str]:
        return list(_diff_values(section, old_manifest.get(section), new_manifest.get(section)))

    diffs = []
    for kind, (display_name, _, _) in COMPONENT_KINDS.items():
        old_component, new_component = old.components.get(kind), new.components.get(kind)
        changes = diff_section(_MANIFEST_SECTIONS[kind]) if kind in _MANIFEST_SECTIONS else []
        if (old_component and old_component.sha256) != (new_component and new_component.sha256):
            changes.append(f"{_format_component(old_component)} → {_format_component(new_component)}")
        weakened = list(_find_weakened_checks(old, new)) if kind == "guardrail" else []
        diffs.append(
            ComponentDiff(
                display_name,
                changes,
                _diff_content(old_component, new_component) if old_component and new_component else [],
                weakened,
            )
        )
    dropped_suites = [
        f"it no longer needs evidence of {suite}"
        for suite in _get_suite_names(old)
        if suite not in _get_suite_names(new)
    ]
    diffs.append(ComponentDiff("evidence", diff_section("eval"), [], dropped_suites))
    return [diff for diff in diffs if diff.changes]


def _format_component(component: Component | None) -> str:
    return f"{component.name} version {component.version}" if component else "none"


def _get_suite_names(resolution: Resolution) -> list[str]:
    suites = resolution.manifest.eval.suites if resolution.manifest.eval else []
    return [suite.rpartition("@")[0] for suite in suites]


def _diff_content(old: Component, new: Component) -> list[str]:
    if old.kind == "prompt":
        old_lines, new_lines = (component.content["text"].splitlines() for component in (old, new))
        return list(difflib.unified_diff(old_lines, new_lines, lineterm="", n=1))[2:]
    return list(_diff_values("", old.content, new.content))


def _diff_values(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, Mapping) or isinstance(new, Mapping):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _diff_values(f"{path}.{key}".lstrip("."), old.get(key), new.get(key))
    elif old != new:
        yield f"{path}: {_format_value(old)} → {_format_value(new)}"


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "none" if value is None else str(value)


def _find_weakened_checks(old: Resolution, new: Resolution) -> Iterator[str]:
    modes = old.manifest.guardrail.mode, new.manifest.guardrail.mode
    if _MODES_BY_STRICTNESS.index(modes[1]) < _MODES_BY_STRICTNESS.index(modes[0]):
        yield f"its mode is lowered from {modes[0]} to {modes[1]}"
    if "off" in modes or "guardrail" not in old.components.keys() & new.components.keys():
        return
    old_policy, new_policy = (
        GuardrailPolicy(**resolution.components["guardrail"].content) for resolution in (old, new)
    )
    for stage, old_rules, new_rules in (
        ("input", old_policy.input, new_policy.input),
        ("output", old_policy.output, new_policy.output),
    ):
        if removed_detectors := [name for name in old_rules.detectors if name not in new_rules.detectors]:
            yield f"it no longer detects {', '.join(removed_detectors)} in the {stage}"
        if removed_phrases := set(old_rules.phrases) - set(new_rules.phrases):
            yield f"it drops {format_count(len(removed_phrases), 'phrase')} for the {stage}"
        if changed_patterns := [
            name for name, pattern in old_rules.patterns.items() if pattern not in new_rules.patterns.values()
        ]:
            yield f"it drops or changes the {stage} pattern {', '.join(changed_patterns)}"
    if newly_allowed := set(new_policy.allow) - set(old_policy.allow):
        yield f"it allows {format_count(len(newly_allowed), 'more finding')}"
    if old_policy.moderation and not new_policy.moderation:
        yield "it no longer calls a moderation endpoint"
