"""The waivers that would accept a run's failing gates, for `raghelm waive` and for reports."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.policy import Waiver
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.gate.assessment import FAILING_STATUSES
from raghelm_action.gate.baseline_validity import has_outage
from raghelm_action.gate.reference.waivers import has_failed_low

_SIGNIFICANT_DIGITS = 4
_PASSING_CODES = frozenset({"within_limits", "no_regression", "noise"})


def propose_waivers(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, reason: str, owner: str
) -> list[Waiver]:
    """Return a waiver with a `value` for each failing gate.

    A run that did not measure the whole target gets none. Neither does a gate that only needs a baseline.
    """
    if not manifest.eval.is_full_run or has_outage(scorecard):
        return []
    ignored_codes = _PASSING_CODES | {"stale_baseline"}
    if not manifest.baseline:
        ignored_codes |= {"not_compared"}
    return [
        Waiver(
            gate=check.id,
            value=_round_outwards(
                check.value, has_failed_low(check.codes, manifest.eval.metrics[check.metric].better)
            ),
            reason=reason,
            owner=owner,
        )
        for check in scorecard.checks
        if check.metric and check.value is not None and check.status in FAILING_STATUSES
        if not ignored_codes.issuperset(check.codes)
    ]


def _round_outwards(value: float, is_lower_bound: bool) -> float:
    """Return `value` rounded in the direction in which a waiver still covers it."""
    context = Context(_SIGNIFICANT_DIGITS, ROUND_FLOOR if is_lower_bound else ROUND_CEILING)
    # Twelve decimals remove the floating-point error of a mean, which is below FLOAT_TOLERANCE.
    return float(context.create_decimal(f"{value:.12f}"))
