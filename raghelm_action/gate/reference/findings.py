"""The result of a gate's `max_regression`, from its comparisons with the baseline and with the reference."""

from math import fsum

from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.reference import RunOrigin
from raghelm_action.gate.answering_models import describe_model_changes
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.baseline_validity import OUTAGE_HINT, apply_baseline_validity
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.edits.uncompared import (
    align_release_scores,
    excuse_missing_comparison,
    has_relaxed_level,
)
from raghelm_action.gate.gate_checks import check_regression_threshold
from raghelm_action.gate.provenance import detect_outage
from raghelm_action.gate.reference.comparison import (
    LevelPairing,
    ScoreComparison,
    build_aligned_scores,
    is_regression,
    run_comparisons,
    select_rows,
)
from raghelm_action.gate.regression import ThresholdResult, describe_change
from raghelm_action.metrics.formatting import format_metric_value

# A degradation is inherited only if the base has at least this fraction of it, in the same cases.
_MIN_INHERITED_FRACTION = 0.5
_ACCEPT_HINT = "Repair it, or accept it with `raghelm waive`"
_INHERITED_HINT = "An approval lets this change merge; the base needs a repair, or `raghelm waive`"


def check_regression(
    assessment: Assessment, gate: Gate, pairing: LevelPairing | None, comparison: ScoreComparison | None
) -> ThresholdResult:
    """Return the one result that best explains `gate.max_regression`.

    `comparison` is that of the run with the level in `pairing`. Both are None if the gate has no level.
    """
    baseline_result = check_regression_threshold(assessment, gate)
    assert baseline_result
    failure = baseline_result if has_failed_baseline_test(assessment, gate) else None
    if pairing and comparison:
        failure = failure or _check_level(pairing, comparison)
        if failure and _is_inherited(pairing, comparison):
            return _build_inherited_result(pairing, comparison)
    if failure:
        return _attribute_regression(assessment, gate, failure)
    if (history := assessment.evidence.manifest.history) and (release := history.missing_release):
        reason = (
            f"the evidence of the last release, {release}, is gone, so nothing was compared with it. "
            "Run that tag in production mode again, or accept today's value with `raghelm waive`"
        )
        return ThresholdResult("review", "release_missing", reason)
    if history and (commit := history.missing_reference):
        reason = (
            f"regression not checked: the reference expired with the evidence of {commit[:7]}. "
            "Accept today's value with `raghelm waive`"
        )
        return ThresholdResult("review", "reference_missing", reason)
    if assessment.evidence.enforces_regression_gates:
        if baseline_result.code != "not_compared":
            return baseline_result
        return (
            excuse_missing_comparison(assessment, gate, comparison is not None)
            or (comparison and _compare_with_edited_release(assessment, gate))
            or baseline_result
        )
    if pairing and comparison:
        is_past_threshold = comparison.test.significance.exceeds_threshold
        suffix = ", which is not yet clearly worse" if is_past_threshold else ""
        code = "noise" if is_past_threshold else "no_regression"
        return ThresholdResult(
            "pass", code, describe_change(comparison.test.significance, "reference")[0] + suffix
        )
    reference, key_id = assessment.evidence.reference, assessment.evidence.manifest.hash_key_id
    level = reference.levels.get(gate.series) if reference else None
    if level and level.origin.hash_key_id != key_id:
        reason = (
            f"regression not checked: the reference, set at {level.origin}, has another hash key. "
            "Run in a full clone with the same `suite.salt`, or accept today's value with `raghelm waive`"
        )
        return ThresholdResult("review", "not_compared", reason)
    if pairing and pairing.level_rows and has_relaxed_level(assessment, gate):
        reason = (
            f"regression not checked: no case is as it was in the reference, set at {pairing.level.origin}. "
            "If they were all edited on purpose, accept today's value with `raghelm waive`"
        )
        return ThresholdResult("review", "not_compared", reason)
    if baseline_result.status == "skipped":
        return baseline_result._replace(reason="regression not checked: no earlier run has comparable scores")
    return baseline_result


def has_failed_baseline_test(assessment: Assessment, gate: Gate) -> bool:
    """Return whether `gate` was compared with an enforced baseline, and did not pass."""
    test = assessment.regression_tests.get(gate.name)
    return test is not None and test.result.status in FAILING_STATUSES


def find_unchanged_run(pairing: LevelPairing) -> RunOrigin | None:
    """Return the latest accepted run, or else the level's origin, if it had this run's inputs."""
    manifest = pairing.assessment.evidence.manifest
    origins = (pairing.reference.last_accepted, pairing.level.origin)
    return next((origin for origin in origins if origin.has_same_inputs(manifest)), None)


def _compare_with_edited_release(assessment: Assessment, gate: Gate) -> ThresholdResult | None:
    """Return a pass if `gate` is within its threshold of a release whose cases had routine edits, or None.

    No trial confirms this comparison, so a degradation past the threshold never passes as noise.
    """
    if not (columns := align_release_scores(assessment, gate)):
        return None
    scores = build_aligned_scores(assessment, gate, columns, assessment.scores.definitions)
    tables = compare_tables(scores, assessment.scores, assessment.policy.gates, assessment.method)
    comparison = run_comparisons(assessment.method, [(gate, tables)]).get(gate.name)
    if comparison is None or comparison.test.result.code != "no_regression":
        return None
    return apply_baseline_validity(assessment.evidence.manifest, comparison.test.result)


def _check_level(pairing: LevelPairing, comparison: ScoreComparison) -> ThresholdResult | None:
    """Return `drift` or `cumulative_regression` if the run is worse than the level, or else None."""
    if not (comparison.fails_gate or (comparison.is_worse and _is_worse_with_same_inputs(pairing))):
        return None
    description = describe_change(comparison.test.significance, "reference")[0]
    unchanged_run, evidence = find_unchanged_run(pairing), pairing.assessment.evidence
    if comparison.is_cohort:
        description += " in the gate's older cases, which the newer ones dilute"
        # The last accepted run may have had the degradation too, if the baseline is a release.
        baseline_origin = evidence.baseline and RunOrigin.from_manifest(evidence.baseline.manifest)
        if baseline_origin and not baseline_origin.has_same_inputs(evidence.manifest):
            unchanged_run = None
    if detect_outage(pairing.assessment):
        code = "drift" if unchanged_run else "cumulative_regression"
        return ThresholdResult("review", code, f"{description}. {OUTAGE_HINT}")
    history = f"The reference was set at {pairing.level.origin}"
    if pairing.reference.last_accepted.git_sha != pairing.level.origin.git_sha:
        history += f", and the last accepted run was of {pairing.reference.last_accepted}"
    if pairing.level.worse_since:
        history += f". It has been worse since {pairing.level.worse_since}"
    if unchanged_run:
        cause = f"though nothing that the target reads has changed since {unchanged_run}"
        answering_models = pairing.assessment.evidence.manifest.answering_models
        cause = "; ".join([cause, *describe_model_changes(unchanged_run.answering_models, answering_models)])
        return ThresholdResult("review", "drift", f"drift: {description}, {cause}. {history}. {_ACCEPT_HINT}")
    return ThresholdResult("review", "cumulative_regression", f"{description}. {history}. {_ACCEPT_HINT}")


def _is_worse_with_same_inputs(pairing: LevelPairing) -> bool:
    """Return whether a run that is worse than the level is also worse than a run with the same inputs.

    A small degradation that an accepted run of these inputs already had is not drift.
    """
    assessment, gate = pairing.assessment, pairing.gate
    manifest, baseline = assessment.evidence.manifest, assessment.evidence.baseline
    if pairing.level.origin.has_same_inputs(manifest):
        return True
    if not (baseline and RunOrigin.from_manifest(baseline.manifest).has_same_inputs(manifest)):
        return False
    test = assessment.comparison.regression_tests.get(gate.name) if assessment.comparison else None
    return test is not None and is_regression(test)


def _is_inherited(pairing: LevelPairing, comparison: ScoreComparison) -> bool:
    """Return whether the base's latest run is worse than the level in the same cases, by about as much."""
    assessment, gate = pairing.assessment, pairing.gate
    source, worse_since = assessment.evidence.manifest.source_control, pairing.level.worse_since
    # A commit cannot inherit from its own previous run.
    if not (
        assessment.evidence.base and worse_since and (source.dirty or source.git_sha != worse_since.git_sha)
    ):
        return False
    columns = pairing.level.latest_scores
    if comparison.is_cohort:
        columns = select_rows(columns, {pairing.row_map[row] for row in comparison.score_pairs})
    base_comparison = run_comparisons(assessment.method, [(gate, pairing.compare_with_run(columns))]).get(
        gate.name
    )
    return base_comparison is not None and _shares_degradation(comparison, base_comparison)


def _shares_degradation(comparison: ScoreComparison, base_comparison: ScoreComparison) -> bool:
    """Return whether the base in `base_comparison` has the degradation in `comparison`, in the same cases."""
    previous_pairs, base_pairs = comparison.score_pairs, base_comparison.score_pairs
    total_loss = fsum(previous - current for previous, current in previous_pairs.values())
    shared_loss = fsum(
        max(0.0, previous_pairs[row][0] - max(base_pairs[row]))
        for row in previous_pairs.keys() & base_pairs.keys()
    )
    return not base_comparison.is_worse and shared_loss >= _MIN_INHERITED_FRACTION * total_loss > 0


def _attribute_regression(assessment: Assessment, gate: Gate, failure: ThresholdResult) -> ThresholdResult:
    """Return `inherited` if the live trial of the base has the regression in `failure` too."""
    trial = assessment.evidence.base.live_trial if assessment.evidence.base else None
    if not (trial and failure.code == "regressed" and gate.metric in trial.scores and assessment.comparison):
        return failure
    scores = build_aligned_scores(
        assessment, gate, [trial.scores[gate.metric]], assessment.scores.definitions
    )
    tables = compare_tables(scores, assessment.scores, assessment.policy.gates, assessment.method)
    test = assessment.regression_tests[gate.name]
    if (base_comparison := run_comparisons(assessment.method, [(gate, tables)]).get(gate.name)) is None:
        return failure
    base_change = base_comparison.test.change
    base_text = f"a live pass of the base scored {format_metric_value(gate.metric, base_change.baseline)}"
    # In a single trial, flaky cases fail by chance, so the base must also have lost as much on balance.
    has_net_loss = base_change.degradation <= (1 - _MIN_INHERITED_FRACTION) * test.change.degradation
    if has_net_loss and _shares_degradation(ScoreComparison(test, assessment.comparison), base_comparison):
        description = describe_change(test.significance)[0]
        reason = f"inherited: {description}, but {base_text}, failing the same cases. {_INHERITED_HINT}"
        return ThresholdResult("review", "inherited", reason)
    return failure._replace(reason=f"{failure.reason}; {base_text}")


def _build_inherited_result(pairing: LevelPairing, comparison: ScoreComparison) -> ThresholdResult:
    reason = (
        f"inherited: {describe_change(comparison.test.significance, 'reference')[0]}, but the base has been "
        f"worse in the same cases since {pairing.level.worse_since}. {_INHERITED_HINT}"
    )
    return ThresholdResult("review", "inherited", reason)
