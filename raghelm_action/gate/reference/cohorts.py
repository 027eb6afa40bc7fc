"""Test a gate on the cases that it had before it grew, so that easy new cases cannot dilute a regression.

A cohort is the cases that a level had at some earlier run. New cases that are like the old ones are as likely
to get worse, and then the threshold rightly applies to them all. So a cohort is tested only if it degraded
significantly more than the newer cases did.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace
from math import sqrt

from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.pairing import MetricChange
from raghelm_action.gate.reference.comparison import (
    LevelPairing,
    ScoreComparison,
    run_comparisons,
    select_rows,
)
from raghelm_action.gate.regression import ALPHA, FLOAT_TOLERANCE
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.statistics import compute_mean, compute_t_survival, sum_squared_deviations

# The size of each tested cohort, at most, relative to the next larger one. It bounds the number of tests.
_MAX_SIZE_RATIO = 0.8


def compare_cohorts(pairing: LevelPairing, comparison: ScoreComparison) -> Iterator[ScoreComparison]:
    """Yield the comparison of each cohort that is past the threshold, and worse than the newer cases.

    `comparison` is that of all cases with the level.
    """
    assessment, gate, level = pairing.assessment, pairing.gate, pairing.level
    if not (level.generations and is_quality_metric(gate.metric, level.definitions.get(gate.metric))):
        return
    losses = {row: previous - current for row, (previous, current) in comparison.score_pairs.items()}
    generations = {row: level.generations[pairing.row_map[row]] for row in losses}
    limits = list(_iter_generation_limits(Counter(generations.values())))
    for limit in limits:
        older_losses = [loss for row, loss in losses.items() if generations[row] <= limit]
        newer_losses = [loss for row, loss in losses.items() if generations[row] > limit]
        if not _is_concentrated(older_losses, newer_losses, ALPHA / len(limits)):
            continue
        rows = {row for row, generation in enumerate(level.generations) if generation <= limit}
        columns = select_rows(level.scores, rows)
        cohort = run_comparisons(assessment.method, [(gate, pairing.compare_with_run(columns))]).get(
            gate.name
        )
        if cohort and cohort.test.significance.exceeds_threshold:
            yield replace(cohort, is_cohort=True)


def describe_degraded_cases(cohort: ScoreComparison) -> str:
    """Return a line that names the cases of `cohort` that are worse than the level, largest loss first."""
    cases = cohort.tables.pairing.current.table.cases
    differences = sorted((current - previous, row) for row, (previous, current) in cohort.score_pairs.items())
    case_ids = [cases[row].id for difference, row in differences if difference < -FLOAT_TOLERANCE]
    return f"Older cases that got worse: {format_truncated_list(case_ids, 10)}"


def _iter_generation_limits(case_counts: Counter[int]) -> Iterator[int]:
    """Yield the newest generation of each cohort to test, given the number of cases in each generation."""
    size = tested_size = case_counts.total()
    for generation in sorted(case_counts, reverse=True):
        if size <= _MAX_SIZE_RATIO * tested_size:
            tested_size = size
            yield generation
        size -= case_counts[generation]


def _is_concentrated(losses: Sequence[float], newer_losses: Sequence[float], alpha: float) -> bool:
    """Return whether `losses` are positive, and exceed `newer_losses` by more than those vary by chance."""
    excess_loss = compute_mean(losses) - max(0.0, compute_mean(newer_losses))
    if excess_loss <= FLOAT_TOLERANCE:
        return False
    degrees_of_freedom = len(newer_losses) - 1
    variance = sum_squared_deviations(newer_losses) / max(1, degrees_of_freedom)
    standard_error = sqrt(variance * (1 / len(losses) + 1 / len(newer_losses)))
    return not standard_error or compute_t_survival(excess_loss / standard_error, degrees_of_freedom) <= alpha


def may_fail_gate(pairing: LevelPairing, cohort: ScoreComparison) -> bool:
    """Return whether `cohort` is clearly worse than the level, or past the threshold against the baseline.

    The baseline counts where it does for the whole gate: if it is enforced, or if nothing has changed since.
    """
    assessment, gate, baseline = pairing.assessment, pairing.gate, pairing.assessment.evidence.baseline
    if (loss := _compute_baseline_loss(assessment, cohort)) is None or baseline is None:
        return cohort.is_clearly_worse
    last_accepted, manifest = pairing.reference.last_accepted, baseline.manifest
    is_last_accepted = (
        manifest.source_control.git_sha == last_accepted.git_sha
        and manifest.created_at <= last_accepted.created_at
    )
    # An accepted loss must not start to fail only because the newer cases improve or grow in number.
    if is_last_accepted and loss <= FLOAT_TOLERANCE:
        return False
    is_enforced = gate.name in assessment.regression_tests or (
        is_last_accepted and last_accepted.has_same_inputs(assessment.evidence.manifest)
    )
    return cohort.is_clearly_worse or (
        is_enforced and loss > cohort.test.significance.threshold + FLOAT_TOLERANCE
    )


def _compute_baseline_loss(assessment: Assessment, cohort: ScoreComparison) -> float | None:
    """Return the mean degradation of `cohort` from the baseline, or None if they cannot be compared."""
    gate = cohort.test.gate
    if not (assessment.pairing and isinstance(assessment.get_change(gate.metric, gate.tag), MetricChange)):
        return None
    sign = 1 if cohort.test.change.better == "higher" else -1
    pairs = assessment.pairing.list_score_pairs(gate.metric, list(cohort.score_pairs))
    return compute_mean([sign * (previous - current) for _, previous, current in pairs]) if pairs else None
