"""Decide whether a waiver or an approval covers a gate's failure.

A waiver is open until the reference closes it. One with no `value` closes at the first accepted run, which
fixes the level that it was written for. One with a `value` closes when the level reaches that value or moves
up, or when edits of the suite raise the gate above it. A closed waiver covers only a run that is no worse
than the reference.
"""

import re
from collections.abc import Sequence
from math import hypot, sqrt

from raghelm_action.contracts.policy import Gate, Waiver
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.pairing import get_score_range
from raghelm_action.gate.reference.comparison import ScoreComparison
from raghelm_action.gate.reference.findings import has_failed_baseline_test
from raghelm_action.gate.regression import AUTO_REVIEW_FRACTION, AUTO_THRESHOLD_FRACTION, FLOAT_TOLERANCE
from raghelm_action.gate.stopping import collect_samples
from raghelm_action.gate.variance import MACHINE_RELATIVE_ERROR, estimate_unpooled_variance
from raghelm_action.metrics.catalog import PERCENTILES, parse_pass_k
from raghelm_action.metrics.formatting import format_distinct_values

_UNCOMPARED_CODES = frozenset({"not_compared", "stale_baseline", "release_missing", "reference_missing"})
# The sentence of a reason that advises a waiver.
_WAIVER_HINT_PATTERN = r"\. (?:(?!\. ).)*`raghelm waive`"
_Z_ONE_SIDED_99 = 2.326
# An accepted value comes from a run that confirmed a failure, which takes at least this many trials.
_ACCEPTED_VALUE_TRIAL_COUNT = 2


def list_active_waivers(assessment: Assessment, gate: Gate) -> list[Waiver]:
    """Return the unexpired waivers of `gate`, those that last longest first."""
    day = assessment.evidence.manifest.decision_day
    waivers = (waiver for waiver in assessment.policy.waivers if waiver.gate == gate.name)
    return sorted(
        (waiver for waiver in waivers if waiver.last_day >= day),
        key=lambda waiver: waiver.last_day,
        reverse=True,
    )


def is_closed(assessment: Assessment, gate: Gate, waiver: Waiver) -> bool:
    """Return whether the reference has closed `waiver`."""
    reference = assessment.evidence.reference
    level = reference.levels.get(gate.series) if reference else None
    return level is not None and waiver.terms_hash in level.closed_waivers


def apply_waivers(
    assessment: Assessment, gate: Gate, check: Check, comparison: ScoreComparison | None
) -> None:
    """Mark the failing `check` as waived if a waiver covers it. Otherwise add to its reason why none does.

    `comparison` is that of the run with the gate's level, or None.
    """
    objections = []
    for waiver in list_active_waivers(assessment, gate):
        if objection := _find_objection(assessment, gate, check, comparison, waiver):
            objections.append(f"the waiver by {waiver.owner} {objection}")
        elif hint := _find_missing_comparison(assessment, gate, check, comparison, waiver):
            check.status = "review"
            check.reason += f"; the waiver by {waiver.owner} {hint}"
            return
        else:
            check.status, check.waived_until, check.waived_value = "waived", waiver.expires, waiver.value
            limits = {
                f" to {waiver.value}": waiver.value is not None,
                f" until {waiver.expires}": waiver.expires,
            }
            check.reason = re.sub(_WAIVER_HINT_PATTERN, "", check.reason) + (
                f"; waived by {waiver.owner}{''.join(filter(limits.get, limits))}: {waiver.reason}"
            )
            return
    objections = objections or [
        f"the waiver by {waiver.owner} expired on {waiver.expires}"
        for waiver in assessment.policy.waivers
        if waiver.gate == gate.name
    ]
    check.reason += "".join(f"; {objection}" for objection in objections[-1:])


def is_within_value(assessment: Assessment, gate: Gate, codes: Sequence[str], accepted_value: float) -> bool:
    """Return whether the gate's value is no worse than `accepted_value`, within noise.

    `codes` are those of the gate's check, which give the direction of its failure.
    """
    shortfall = compute_shortfall(assessment, gate, codes, accepted_value)
    if shortfall is None:
        return False
    return shortfall <= FLOAT_TOLERANCE or shortfall <= _estimate_noise_margin(
        assessment, gate, accepted_value
    )


def compute_shortfall(
    assessment: Assessment, gate: Gate, codes: Sequence[str], accepted_value: float
) -> float | None:
    """Return by how much the gate's value is worse than `accepted_value`, or None if it covers no case."""
    metric_value = assessment.aggregator.get_value(gate.metric, gate.tag)
    if metric_value is None:
        return None
    is_too_low = has_failed_low(codes, assessment.aggregator.definitions[gate.metric].better)
    return accepted_value - metric_value.value if is_too_low else metric_value.value - accepted_value


def has_failed_low(codes: Sequence[str], better: str) -> bool:
    """Return whether a gate that failed with `codes` did so because its value is too low."""
    return "below_min" in codes or ("above_max" not in codes and better == "higher")


def _find_objection(
    assessment: Assessment, gate: Gate, check: Check, comparison: ScoreComparison | None, waiver: Waiver
) -> str | None:
    """Return the reason why the active `waiver` does not cover the failing `check`, or None if it does."""
    if waiver.value is not None and not is_within_value(assessment, gate, check.codes, waiver.value):
        return (
            f"accepts no worse than {format_distinct_values(gate.metric, waiver.value, check.value or 0)[0]}"
        )
    if not is_closed(assessment, gate, waiver):
        return None
    is_worse = has_failed_baseline_test(assessment, gate) or check.value is None
    if comparison:
        is_worse = comparison.is_worse or (is_worse and comparison.test.result.status != "pass")
    return "was for an earlier drop" if is_worse else None


def _find_missing_comparison(
    assessment: Assessment, gate: Gate, check: Check, comparison: ScoreComparison | None, waiver: Waiver
) -> str | None:
    """Return why nothing shows that `check` is the failure that `waiver` was written for, or None."""
    base, was_closed = assessment.evidence.base, is_closed(assessment, gate, waiver)
    base_waivers = base.policy.waivers if base and base.policy else []
    is_from_base = any(base_waiver.terms_hash == waiver.terms_hash for base_waiver in base_waivers)
    if (was_closed or is_from_base) and _UNCOMPARED_CODES.intersection(check.codes):
        return "is for an earlier failure, and does not replace a comparison"
    has_level = was_closed and (comparison or gate.name in assessment.regression_tests)
    if is_from_base and waiver.value is None and not has_level:
        return (
            "has no `value`, and no accepted run of the base shows the level that it accepts. "
            "Give it a `value`, or record a baseline on the base"
        )
    return None


def _estimate_noise_margin(assessment: Assessment, gate: Gate, accepted_value: float) -> float:
    """Return the amount by which another run of the same system can be worse than `accepted_value`.

    It is capped, so that a change cannot widen it much by failing at random.
    """
    if parse_pass_k(gate.metric) or not assessment.scores.is_repeatable:
        # No number of trials gives a variance estimate.
        return AUTO_THRESHOLD_FRACTION * abs(accepted_value)
    samples = collect_samples(assessment.aggregator, gate, 1)
    estimate = estimate_unpooled_variance([((), values) for values in samples])
    trial_variance = estimate.per_trial_variance if estimate else 0.0
    standard_error = hypot(
        sqrt(trial_variance * (1 / max(map(len, samples)) + 1 / _ACCEPTED_VALUE_TRIAL_COUNT)),
        MACHINE_RELATIVE_ERROR * accepted_value if gate.metric in PERCENTILES else 0.0,
    )
    scale = get_score_range(assessment.aggregator.definitions[gate.metric]) or abs(accepted_value)
    return min(_Z_ONE_SIDED_99 * standard_error, AUTO_REVIEW_FRACTION * scale)
