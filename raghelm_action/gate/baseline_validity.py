"""How the age and origin of a baseline, and the earlier runs of a commit, affect its gates."""

from raghelm_action.contracts.manifest import MetricDefinition, RAGRunManifest
from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.types import RELEASE_MODES
from raghelm_action.gate.regression import ThresholdResult
from raghelm_action.metrics.formatting import format_count, format_truncated_list

MAX_COMMITS_BEHIND = 10
OUTAGE_HINT = "The run has errors or another revision, so fix that first and run again"
_FAILURE_CODES = frozenset({"below_min", "above_max", "regressed"})
_INCONCLUSIVE_CODES = frozenset({"inconclusive", "one_pass_baseline", "trade_off"})


def is_quality_metric(metric: str, definition: MetricDefinition | None) -> bool:
    """Return whether `metric` scores the content of responses, and not latency, cost, errors or retries."""
    return (
        definition is not None and definition.max is not None and metric not in ("error_rate", "retry_rate")
    )


def get_passing_score(gate: Gate, definition: MetricDefinition) -> float:
    """Return the worst score with which one case passes the quality gate `gate`.

    A missing threshold, or one at the worst score, cannot fail a case, so that requires the best score.
    """
    threshold = gate.min if definition.better == "higher" else gate.max
    score = definition.best if threshold in (None, definition.worst) else threshold
    assert score is not None
    return score


def has_outage(scorecard: ReadinessScorecard) -> bool:
    """Return whether the run failed `max_error_rate` or `binding`, so its scores are not the commit's."""
    return any(
        check.id in ("max_error_rate", "binding") and check.status == "block" for check in scorecard.checks
    )


def list_failed_quality_gates(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, *, include_inconclusive: bool = True
) -> list[str]:
    """Return the ids of the quality gates that failed in `scorecard`.

    With `include_inconclusive`, also return those that exceeded `max_regression` without statistical
    significance and need review. Return [] if the run had an outage.
    """
    codes = _FAILURE_CODES | _INCONCLUSIVE_CODES if include_inconclusive else _FAILURE_CODES
    if has_outage(scorecard):
        return []
    return [
        check.id
        for check in scorecard.checks
        if check.status in ("block", "review")
        if check.metric and is_quality_metric(check.metric, manifest.eval.metrics.get(check.metric))
        if codes.intersection(check.codes)
    ]


def format_record_command(manifest: RAGRunManifest) -> str:
    """Return the command that records a baseline that can serve the run of `manifest`."""
    return "raghelm run --passes 3" + (" --mode staging" if manifest.mode in RELEASE_MODES else "")


def build_no_baseline_result(manifest: RAGRunManifest, gate: Gate) -> ThresholdResult:
    """Return the result of `gate.max_regression` for a run with no base and no baseline.

    It is `skipped`, except in a production run with a recorded history, where it is `review` if `gate` has no
    absolute threshold that can fail.
    """
    if (
        manifest.history
        and manifest.mode == "production"
        and not _has_effective_absolute_threshold(manifest, gate)
    ):
        reason = (
            "there is nothing to compare with, and the gate has no other threshold that can fail. "
            "Give it a min or max, or run `raghelm run --mode staging` on an earlier commit first"
        )
        return ThresholdResult("review", "no_baseline", reason)
    return ThresholdResult("skipped", "no_baseline", "regression not checked, with no base or baseline")


def _has_effective_absolute_threshold(manifest: RAGRunManifest, gate: Gate) -> bool:
    """Return whether a score on the metric's scale can violate `gate.min` or `gate.max`.

    For example, no score from 0 to 1 can violate `min: 0`.
    """
    definition = manifest.eval.metrics[gate.metric]
    has_effective_max = gate.max is not None and (definition.max is None or gate.max < definition.max)
    return has_effective_max or (gate.min is not None and gate.min > definition.min)


def apply_baseline_validity(
    manifest: RAGRunManifest, result: ThresholdResult, *, is_outage: bool = False
) -> ThresholdResult:
    """Return the regression `result`, adjusted for the baseline that `manifest` names.

    A failure against the last release becomes `review`. So does a pass against a baseline that is disputed or
    more than `MAX_COMMITS_BEHIND` commits behind the base. With `is_outage`, no waiver is suggested.
    """
    baseline = manifest.baseline
    if baseline is None:
        return result
    if baseline.role == "release" and result.status != "pass":
        hint_prefix = "Or else" if result.code == "not_compared" else "Repair it, or"
        hint = OUTAGE_HINT if is_outage else f"{hint_prefix} accept it with `raghelm waive`"
        return ThresholdResult("review", result.code, f"since the last release, {result.reason}. {hint}")
    if result.status != "pass":
        return result
    if (baseline.behind or 0) > MAX_COMMITS_BEHIND:
        reason = (
            f"the baseline is {format_count(baseline.behind or 0, 'commit')} behind the base, "
            "and may hide a drop. "
            f"Record a newer one: run `{format_record_command(manifest)}` on the base, "
            "or the workflow on its branch"
        )
        return ThresholdResult("review", "stale_baseline", reason)
    if baseline.disputed_by:
        reason = (
            f"the accepted run {format_truncated_list(baseline.disputed_by, 2)} is better on some gate "
            "than the baseline, "
            f"{baseline.run_id}. Name the correct one with --baseline, or record one on a newer base commit"
        )
        return ThresholdResult("review", "disputed_baseline", reason)
    return result
