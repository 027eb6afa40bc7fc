"""The cases in which a gate may lack a comparison with the baseline, because nothing can hide behind that."""

from raghelm_action.contracts.policy import Gate
from raghelm_action.gate.assessment import Assessment, find_base_rows
from raghelm_action.gate.baseline_validity import apply_baseline_validity
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.edits.base_suite import build_base_scores
from raghelm_action.gate.edits.fields import has_only_added_assertions
from raghelm_action.gate.edits.limit import get_case_samples, list_relaxed_cases, list_updated_quotes
from raghelm_action.gate.pairing import MIN_PAIRED_FRACTION, MetricChange
from raghelm_action.gate.regression import ThresholdResult
from raghelm_action.metrics.table import Column


def excuse_missing_comparison(assessment: Assessment, gate: Gate, has_level: bool) -> ThresholdResult | None:
    """Return the result that replaces `not_compared` for `gate`, or None if it needs review.

    `has_level` says whether the run was compared with the gate's level in the reference.
    """
    evidence, base = assessment.evidence, assessment.evidence.base
    baseline, baseline_ref = evidence.baseline, evidence.manifest.baseline
    base_policy = base and (base.merge_base_policy or base.policy)
    if base_policy and not any(
        base_gate.series == gate.series and base_gate.max_regression is not None
        for base_gate in base_policy.gates
    ):
        return ThresholdResult("skipped", "new_gate", "the gate is new, and has no baseline yet")
    if baseline is None or baseline_ref is None:
        return None
    if baseline_ref.role == "release" and gate.metric not in baseline.manifest.eval.metrics and has_level:
        reason = "the last release lacks this metric, so only the reference is compared"
        return ThresholdResult("skipped", "new_gate", reason)
    # A run after the merge fails if every case was relaxed, so the change's approval must name the gate.
    if not (base and base.cases) or (not has_level and has_relaxed_level(assessment, gate)):
        return None
    tables = compare_tables(
        baseline.scores, build_base_scores(evidence), [gate], base_rows=find_base_rows(evidence)
    )
    if isinstance(tables.get_change(gate.metric, gate.tag), MetricChange):
        reason = "its cases were edited, so `base.rules` compares them as the base has them"
        return apply_baseline_validity(evidence.manifest, ThresholdResult("pass", "base_cases", reason))
    return None


def align_release_scores(assessment: Assessment, gate: Gate) -> list[Column]:
    """Return the last release's scores for `gate` by current row, or [] if too few of its cases are left.

    A case still pairs if it only gained an assertion, or if its quote followed the corpus. The score of a
    stale quote is omitted, so that its repair offsets no regression.
    """
    pairing, baseline, baseline_ref = (
        assessment.pairing,
        assessment.evidence.baseline,
        assessment.evidence.manifest.baseline,
    )
    metric = assessment.aggregator.get_source_metric(gate.metric)
    if not (pairing and baseline and baseline_ref and baseline_ref.role == "release") or not all(
        pairing.current.definitions[name].is_comparable_to(pairing.baseline.definitions.get(name))
        for name in (gate.metric, metric)
    ):
        return []
    table, release_table = pairing.current.table, pairing.baseline.table
    row_map, quote_ids = dict(pairing.get_row_map(gate.metric)), list_updated_quotes(assessment)
    for row, case in enumerate(table.cases):
        release_row = release_table.row_indexes.get(case.id)
        if release_row is not None and has_only_added_assertions(
            release_table.field_hashes.get(release_row, {}),
            table.field_hashes.get(row, {}),
            is_quote_update=case.id in quote_ids,
        ):
            row_map[row] = release_row
    means, release_means = (
        pairing.current.get_case_means(gate.metric),
        pairing.get_baseline_means(gate.metric),
    )
    row_map = {
        row: release_row
        for row, release_row in row_map.items()
        if means[row] is not None and release_means[release_row] is not None
    }
    covered_means = pairing.baseline.get_case_means(gate.metric)
    covered_rows = {row for row in pairing.baseline.get_rows(gate.tag) if covered_means[row] is not None}
    gated_rows = set(map(row_map.get, pairing.current.get_rows(gate.tag)))
    if len(covered_rows & gated_rows) < MIN_PAIRED_FRACTION * len(covered_rows):
        return []
    stale_ids = set(baseline.manifest.eval.stale_labels)
    rows = [None if case.id in stale_ids else row_map.get(row) for row, case in enumerate(table.cases)]
    return [
        [None if row is None else column[row] for row in rows]
        for column in pairing.baseline.get_columns(metric, drop_errors=True)
    ]


def has_relaxed_level(assessment: Assessment, gate: Gate) -> bool:
    """Return whether a case of the level of `gate` is gone, or may check less than it did."""
    reference = assessment.evidence.reference
    if reference is None or (level := reference.levels.get(gate.series)) is None:
        return False
    relaxed_ids, table = list_relaxed_cases(assessment), assessment.scores.table
    gated_ids = {table.cases[row].id for row in assessment.aggregator.get_rows(gate.tag)}
    return any(
        case.id in relaxed_ids or case.id not in gated_ids
        for row, case in enumerate(reference.cases)
        if get_case_samples(level.scores, row)
    )
