"""Find the guarded changes between the base and head commits' policy and config.

A difference in a guarded setting is reported unless it provably makes the rules stricter.

The released rules replay `list_guarded_changes`, so its results must not change. `diff_configs` runs
only before a run, which stores its results in `BaseRules.changes`.
"""

from collections.abc import Iterator
from typing import Any

from raghelm_action.contracts.base_rules import BaseRules, GuardedChange
from raghelm_action.contracts.config import Config
from raghelm_action.contracts.judge import Price
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.metrics.catalog import infer_score_scales
from raghelm_action.metrics.formatting import format_count, format_truncated_list

_CALL_LIMIT_KEYS = {"concurrency", "timeout", "max_rps", "retries", "budget", "price"}
# Keys that describe the system under test, limit the calls, or do only what the application's code could. The
# suite's files are compared case by case instead.
_UNGUARDED_KEYS: dict[str, Any] = {
    **dict.fromkeys(("models", "retrieval", "prompts", "pipeline", "variants"), True),
    "target": {
        **dict.fromkeys((*_CALL_LIMIT_KEYS, "version", "revision", "startup_timeout", "paths"), True),
        **dict.fromkeys(("python", "node", "command", "interpreter", "setup", "env"), True),
        "service": {"start", "ready"},
    },
    "suite": {"version", "cases", "qrels", "ignore"},
    "judge": _CALL_LIMIT_KEYS,
    "similarity": _CALL_LIMIT_KEYS,
    "scorers": {"__all__": _CALL_LIMIT_KEYS},
}
_SECTION_TITLES = {
    "target": "The target",
    "judge": "The judge",
    "scorers": "A scorer",
    "scores": "A score's scale",
    "policy": "The policy file",
}
# Keys whose values may be published. Others, such as a URL, a header or a rubric, may hold a secret or user
# text.
_PUBLISHABLE_KEYS = frozenset(
    {"id", "name", "python", "node", "app", "path", "policy", "provider", "model", "better"}
)

# By change code. The positional fields are the elements of `GuardedChange.subjects`.
_MESSAGE_TEMPLATES = {
    "policy.setting": "The policy's {0} changed from {before} to {after}",
    "policy.direction": "The thresholds on {0} now suggest the opposite direction for it",
    "policy.ungated": "The policy leaves more ungated: {ids}",
    "policy.waiver": "A waiver of gate {0} is new, by {1} until {after}",
    "policy.waiver_value": "A waiver of gate {0} is new, by {1}, and accepts {after}",
    "gate.deleted": "Gate {0} was deleted",
    "gate.metric": "Gate {0} now measures {after} in place of {before}",
    "gate.limit_removed": "Gate {0} lost its {1} of {before}",
    "gate.limit_looser": "Gate {0} may be looser: its {1} went from {before} to {after}",
    "gate.on_fail": "Gate {0} is looser: it asks for review where it blocked",
    "key.added": "{section} changed: {0} was added",
    "key.removed": "{section} changed: {0} was removed",
    "key.edited": "{section} changed: {0} was edited",
    "key.value": "{section} changed: {0} went from {before} to {after}",
    "config.renamed": "The config was renamed from {before} to {after}",
    "config.removed": "The config {0} was removed",
    "paths.dropped": "The config no longer lists {0}, so scores would be reused after an edit of it",
    "baseline.replaced": "The baseline that is kept in git was replaced",
    "cases.removed": "{cases} removed: {ids}",
    "cases.edited": "{cases} edited: {ids}",
    "cases.retagged": "{cases} re-tagged: {ids}",
    "cases.marked": "{cases} marked `known_failure`: {ids}",
    "price.lowered": "The target's price may be lower for the same model, which loosens the gate on cost",
    **{
        f"{kind}.{action}": f"{name} {{0}} was {action}"
        for kind, name in (("calibration", "The calibration record"), ("scorer", "The scorer in"))
        for action in ("added", "removed", "edited")
    },
}


def build_guarded_change(
    code: str, *subjects: str, before: object = None, after: object = None
) -> GuardedChange:
    """Return a `GuardedChange`, with `before` and `after` converted to strings unless they are None."""
    base_text, head_text = (None if value is None else str(value) for value in (before, after))
    return GuardedChange(code=code, subjects=subjects, before=base_text, after=head_text)


def describe_change(change: GuardedChange) -> str:
    """Return the message that describes `change` in reports."""
    subjects = [*change.subjects, "", ""]
    return _MESSAGE_TEMPLATES.get(change.code, "{0}").format(
        *subjects,
        before=change.before,
        after=change.after,
        section=_SECTION_TITLES.get(subjects[0].partition(".")[0], "The config"),
        cases=format_count(len(change.subjects), "case"),
        ids=format_truncated_list(list(change.subjects), 10),
    )


def list_guarded_changes(base: BaseRules, head_policy: Policy) -> list[GuardedChange]:
    """Return the guarded changes from `base.policy` to `head_policy`, followed by `base.changes`."""
    return [*(diff_policies(base.policy, head_policy) if base.policy else ()), *base.changes]


def diff_policies(base_policy: Policy, head_policy: Policy) -> Iterator[GuardedChange]:
    """Yield each difference from `base_policy` to `head_policy` that may make the policy less strict."""
    head_gates = {gate.name: gate for gate in head_policy.gates}
    for gate in base_policy.gates:
        yield from _diff_gates(gate, head_gates.get(gate.name))
    is_loosened = {
        "id": head_policy.id != base_policy.id,
        "max_error_rate": head_policy.max_error_rate > base_policy.max_error_rate,
        "max_retry_rate": head_policy.max_retry_rate > base_policy.max_retry_rate,
        "min_cases": head_policy.min_cases < base_policy.min_cases,
        "max_age": head_policy.max_age_duration > base_policy.max_age_duration,
        "confirm_passes": head_policy.confirm_passes != base_policy.confirm_passes,
        "baseline_passes": head_policy.baseline_passes < base_policy.baseline_passes,
    }
    for name in filter(is_loosened.get, is_loosened):
        yield build_guarded_change(
            "policy.setting", name, before=getattr(base_policy, name), after=getattr(head_policy, name)
        )
    if newly_ungated := sorted(set(head_policy.ungated) - set(base_policy.ungated)):
        yield build_guarded_change("policy.ungated", *newly_ungated)
    reversed_scores = infer_score_scales(base_policy).keys() ^ infer_score_scales(head_policy).keys()
    for metric in base_policy.metrics:
        if metric.removeprefix("scores.") in reversed_scores and metric in head_policy.metrics:
            yield build_guarded_change("policy.direction", metric)
    for name in head_policy.calibration.list_loosened_rules(base_policy.calibration):
        base_value = getattr(base_policy.calibration, name)
        head_value = getattr(head_policy.calibration, name)
        yield build_guarded_change(
            "policy.setting", f"calibration.{name}", before=base_value, after=head_value
        )
    yield from _diff_waivers(base_policy, head_policy)


def _diff_waivers(base_policy: Policy, head_policy: Policy) -> Iterator[GuardedChange]:
    """Yield each waiver of `head_policy` that `base_policy` lacks, or has with an earlier expiry."""
    for waiver in head_policy.waivers:
        if not any(
            waiver.terms_hash == base_waiver.terms_hash and waiver.last_day <= base_waiver.last_day
            for base_waiver in base_policy.waivers
        ):
            if waiver.value is None:
                yield build_guarded_change("policy.waiver", waiver.gate, waiver.owner, after=waiver.expires)
            else:
                limits = f"{waiver.value}" + (f" until {waiver.expires}" if waiver.expires else "")
                yield build_guarded_change("policy.waiver_value", waiver.gate, waiver.owner, after=limits)


def _diff_gates(base_gate: Gate, head_gate: Gate | None) -> Iterator[GuardedChange]:
    """Yield each way in which `head_gate` may be less strict than `base_gate`. None is a deleted gate."""
    if head_gate is None:
        yield build_guarded_change("gate.deleted", base_gate.name)
        return
    if head_gate.series != base_gate.series:
        yield build_guarded_change(
            "gate.metric", base_gate.name, before=base_gate.series, after=head_gate.series
        )
    for name, is_as_strict in (
        ("min", float.__ge__),
        ("max", float.__le__),
        ("max_regression", _is_regression_threshold_as_strict),
    ):
        base_threshold, head_threshold = getattr(base_gate, name), getattr(head_gate, name)
        if base_threshold is not None and (
            head_threshold is None or not is_as_strict(head_threshold, base_threshold)
        ):
            code = "gate.limit_removed" if head_threshold is None else "gate.limit_looser"
            yield build_guarded_change(
                code, base_gate.name, name, before=base_threshold, after=head_threshold
            )
    if (base_gate.on_fail, head_gate.on_fail) == ("block", "review"):
        yield build_guarded_change("gate.on_fail", base_gate.name)


def _is_regression_threshold_as_strict(head_threshold: float | str, base_threshold: float | str) -> bool:
    """Return whether the `max_regression` value `head_threshold` is provably at most `base_threshold`.

    An absolute value, a percentage and `auto` cannot be ordered against each other without the baseline's
    value, so a change between them returns False.
    """
    if isinstance(head_threshold, float) and isinstance(base_threshold, float):
        return head_threshold <= base_threshold
    if str(head_threshold).endswith("%") and str(base_threshold).endswith("%"):
        return float(str(head_threshold)[:-1]) <= float(str(base_threshold)[:-1])
    return head_threshold == base_threshold


def diff_configs(base_config: Config, head_config: Config, base_policy: Policy) -> Iterator[GuardedChange]:
    """Yield a guarded change for each key outside `_UNGUARDED_KEYS` that differs between the two configs.

    A change includes the values only if they are safe to publish.
    """
    base_target, head_target = base_config.target, head_config.target
    # `paths.dropped` covers an edit of a list that the base has.
    if head_target.paths and not base_target.paths:
        yield build_guarded_change("key.added", "target.paths")
    is_cost_gated = "cost_usd" in base_policy.metrics and base_config.models == head_config.models
    if is_cost_gated and not _is_price_as_high(head_target.price, base_target.price):
        yield build_guarded_change("price.lowered")
    base_values, head_values = (
        config.model_dump(mode="json", exclude=_UNGUARDED_KEYS) for config in (base_config, head_config)
    )
    for path, base_value, head_value in _diff_values((), base_values, head_values):
        key = ".".join(path)
        if base_value is None or head_value is None:
            yield build_guarded_change("key.added" if base_value is None else "key.removed", key)
        elif path[-1] in _PUBLISHABLE_KEYS or (isinstance(head_value, int | float) and "http" not in path):
            yield build_guarded_change("key.value", key, before=base_value, after=head_value)
        else:
            yield build_guarded_change("key.edited", key)


def _is_price_as_high(head_price: Price | None, base_price: Price | None) -> bool:
    if not (head_price and base_price):
        return head_price == base_price
    token_counts = ((1, 0, 0), (0, 1, 0), (1, 0, 1))
    return all(
        head_price.compute_cost(*counts) >= base_price.compute_cost(*counts) for counts in token_counts
    )


def _diff_values(
    path: tuple[str, ...], base_value: Any, head_value: Any
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Yield (key path, base value, head value) for each differing leaf under `path`.

    The mappings `headers`, `body` and `env` are treated as leaves.
    """
    is_opaque = path[-1:] in (("headers",), ("body",), ("env",))
    if isinstance(base_value, dict) and isinstance(head_value, dict) and not is_opaque:
        for key in base_value | head_value:
            yield from _diff_values((*path, key), base_value.get(key), head_value.get(key))
    elif base_value != head_value:
        yield path, base_value, head_value
