"""Derive the reference that a run passes on to later runs, from the one that it was compared with.

No verdict of the run depends on this module, so it may change between releases.
"""

from collections.abc import Sequence
from copy import replace
from math import fsum

from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.reference import Reference, ReferenceCase, ReferenceLevel, RunOrigin
from raghelm_action.contracts.scorecard import Check, ReadinessScorecard
from raghelm_action.contracts.types import RELEASE_MODES
from raghelm_action.gate.baseline_validity import has_outage, is_quality_metric
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.edits.limit import (
    CASE_EDIT_CODES,
    describe_exceeded_limit,
    list_level_edits,
    list_relaxed_cases,
)
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.reference.assessment import ReferenceAssessment
from raghelm_action.gate.reference.comparison import (
    LevelPairing,
    ScoreComparison,
    run_comparisons,
    select_rows,
)
from raghelm_action.gate.reference.steps import update_steps
from raghelm_action.gate.reference.waivers import (
    compute_shortfall,
    is_closed,
    is_within_value,
    list_active_waivers,
)
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.gate.rules import FIXED_RULE
from raghelm_action.metrics.table import Column

_MAX_REPLACED_RUNS = 50


def derive_next_reference(
    evidence: Evidence, scorecard: ReadinessScorecard, *, is_accepted: bool
) -> Reference | None:
    """Return the reference after the run in `evidence`, or None if there is still none.

    A run that is not accepted passes on the levels unchanged, so the latest run always has them.
    """
    assessment, checks = _assess_evidence(evidence), {check.id: check for check in scorecard.checks}
    if is_accepted and not any(
        "inherited" in check.codes and "approved" in check.codes for check in checks.values()
    ):
        return _accept_run(assessment, checks)
    if evidence.reference is None or has_outage(scorecard):
        return evidence.reference
    levels = {
        pairing.gate.series: _record_failure(assessment, pairing)
        for pairing in assessment.level_pairings.values()
    }
    return evidence.reference.model_copy(update={"levels": evidence.reference.levels | levels})


def build_waiver_reference(baseline: Evidence) -> Reference | None:
    """Return the reference for a comparison with a `baseline` that the user named, or None if it needs none.

    It has the baseline's own scores. Its purpose is to close the baseline's waivers.
    """
    return (
        _accept_run(_assess_evidence(replace(baseline, reference=None)), {})
        if baseline.policy.waivers
        else None
    )


def depends_on_approvals(evidence: Evidence) -> bool:
    """Return whether an approval could change the next reference, even if the run passes without one."""
    if evidence.reference is None:
        return False
    assessment = _assess_evidence(evidence)
    is_past_threshold = any(_is_past_threshold(assessment, gate) for gate in assessment.regression_gates)
    return is_past_threshold or _may_exceed_edit_limit(assessment)


def merge_references(references: Sequence[Reference]) -> Reference | None:
    """Return one reference for a merge of the lines of history that have `references`, or None for none.

    A level that another line has since moved is dropped. Of the rest, the best one is kept.
    """
    if len(references) < 2:
        return next(iter(references), None)
    cases = {case[:2]: case for reference in references for case in reference.cases}
    levels = {}
    for series in {series: None for reference in references for series in reference.levels}:
        candidates = [
            (reference.levels[series], reference) for reference in references if series in reference.levels
        ]
        replaced_runs = {run_id for level, _ in candidates for run_id in level.replaced_runs}
        level, reference = max(
            candidates,
            key=lambda pair: (pair[0].origin.run_id not in replaced_runs, _compute_signed_mean(pair[0])),
        )
        row_indexes = {case[:2]: row for row, case in enumerate(reference.cases)}
        rows = list(map(row_indexes.get, cases))
        columns = {
            name: [[None if row is None else column[row] for row in rows] for column in getattr(level, name)]
            for name in ("scores", "latest_scores")
        }
        generations = level.generations and [0 if row is None else level.generations[row] for row in rows]
        # A waiver with no `value` that was open again would cover any degradation.
        closed_waivers = sorted({waiver for other, _ in candidates for waiver in other.closed_waivers})
        edited_cases = sorted({case_id for other, _ in candidates for case_id in other.edited_cases})
        update = {"generations": generations, "closed_waivers": closed_waivers, "edited_cases": edited_cases}
        levels[series] = level.model_copy(update=columns | update)
    last_accepted = max((reference.last_accepted for reference in references), key=lambda run: run.created_at)
    edited_cases = sorted({case_id for reference in references for case_id in reference.edited_cases})
    return Reference(
        last_accepted=last_accepted, cases=list(cases.values()), levels=levels, edited_cases=edited_cases
    )


def _assess_evidence(evidence: Evidence) -> ReferenceAssessment:
    """Return the assessment of `evidence` under the current rule, whichever rule decided it."""
    assessment = FIXED_RULE.assess(evidence, evidence.policy, evidence.scores)
    assert isinstance(assessment, ReferenceAssessment)
    return assessment


def _compute_signed_mean(level: ReferenceLevel) -> float:
    """Return the mean score of `level`, negated if lower is better."""
    scores = [score for column in level.scores for score in column if score is not None]
    sign = 1 if next(iter(level.definitions.values())).better == "higher" else -1
    return sign * fsum(scores) / max(1, len(scores))


def _record_failure(assessment: ReferenceAssessment, pairing: LevelPairing) -> ReferenceLevel:
    """Return the level of `pairing`, with the run's scores if they are past the threshold."""
    comparison = assessment.level_comparisons.get(pairing.gate.name)
    if not (comparison and comparison.test.significance.exceeds_threshold):
        return pairing.level.model_copy(update={"latest_scores": [], "worse_since": None})
    current_rows = {reference_row: row for row, reference_row in pairing.row_map.items()}
    rows = list(map(current_rows.get, range(len(pairing.reference.cases))))
    latest_scores = [
        [None if row is None else column[row] for row in rows]
        for column in _get_run_columns(assessment, pairing.gate)
    ]
    worse_since = pairing.level.worse_since or RunOrigin.from_manifest(assessment.evidence.manifest)
    steps = update_steps(pairing, assessment.full_comparisons[pairing.gate.name])
    return pairing.level.model_copy(
        update={"latest_scores": latest_scores, "worse_since": worse_since, "steps": steps}
    )


def _accept_run(assessment: ReferenceAssessment, checks: dict[str, Check]) -> Reference:
    """Return the reference after an accepted run. Its cases are those of the run."""
    table, gates_by_series = assessment.evidence.table, dict[str, list[Gate]]()
    for gate in assessment.regression_gates:
        gates_by_series.setdefault(gate.series, []).append(gate)
    levels = {series: _update_level(assessment, gates, checks) for series, gates in gates_by_series.items()}
    reference = Reference.model_construct(
        last_accepted=RunOrigin.from_manifest(assessment.evidence.manifest),
        cases=[
            ReferenceCase(case.id, case.content_hash, table.field_hashes.get(row, {}))
            for row, case in enumerate(table.cases)
        ],
        levels=levels,
    )
    return _record_edits(assessment, reference)


def _record_edits(assessment: ReferenceAssessment, reference: Reference) -> Reference:
    """Return the next `reference`, with the cases edited or removed since a level of quality moved."""
    previous, relaxed_ids = assessment.evidence.reference, list_relaxed_cases(assessment)
    if previous is None or _has_approved_excess_edits(assessment, relaxed_ids):
        return reference
    has_moved = any(
        reference.levels[comparison.test.gate.series].origin.run_id == assessment.evidence.manifest.run_id
        and abs(comparison.test.change.degradation) > comparison.test.significance.threshold
        for comparison in assessment.level_comparisons.values()
        if is_quality_metric(metric := comparison.test.gate.metric, assessment.scores.definitions[metric])
    )
    levels = dict(reference.levels)
    for series in levels.keys() & previous.levels.keys():
        level = previous.levels[series]
        level_ids = list_level_edits(assessment, level, relaxed_ids)
        edited_ids = level_ids.union(() if has_moved else level.edited_cases)
        levels[series] = levels[series].model_copy(update={"edited_cases": sorted(edited_ids)})
    edited_ids = relaxed_ids.union(() if has_moved else previous.edited_cases)
    return reference.model_copy(update={"levels": levels, "edited_cases": sorted(edited_ids)})


def _has_approved_excess_edits(assessment: ReferenceAssessment, relaxed_ids: set[str]) -> bool:
    """Return whether the run passes the limit on edits with an approval, which restarts their count.

    Concurrent changes may pass it without one. Only the Action reads approvals, so elsewhere one is assumed.
    """
    evidence = assessment.evidence
    if not (evidence.manifest.runtime and evidence.manifest.runtime.ci):
        return bool(describe_exceeded_limit(assessment, relaxed_ids))
    codes = {change.code for approval in evidence.approvals for change in approval.changes}
    return not codes.isdisjoint(CASE_EDIT_CODES) and _may_exceed_edit_limit(assessment)


def _may_exceed_edit_limit(assessment: ReferenceAssessment) -> bool:
    """Return whether the limit is passed if every update of a quote counts, as it may have in its change."""
    relaxed_ids = list_relaxed_cases(assessment, counts_quote_updates=True)
    return bool(describe_exceeded_limit(assessment, relaxed_ids))


def _update_level(
    assessment: ReferenceAssessment, gates: list[Gate], checks: dict[str, Check]
) -> ReferenceLevel:
    """Return the level that `gates`, which have one metric and tag, share after an accepted run."""
    gate, mode = gates[0], assessment.evidence.manifest.mode
    pairing = assessment.level_pairings.get(gate.name)
    comparison = assessment.level_comparisons.get(gate.name)
    run_level = _build_level(assessment, gates, checks)
    # A level of local evidence may stop a staging run, but must not become the level of later ones.
    if not pairing or (mode in RELEASE_MODES and pairing.level.origin.mode not in RELEASE_MODES):
        return run_level
    generations = _list_generations(pairing, pairing.level.generations)
    if not comparison:
        return run_level.model_copy(update={"generations": generations})
    run_columns, level_columns = run_level.scores, pairing.align_columns(pairing.level.scores)
    run_level = run_level.model_copy(
        update={
            "scores": _fill_missing_cases(run_columns, level_columns),
            "generations": _list_generations(pairing, []),
        }
    )
    if _is_significantly_better(pairing, level_columns, run_columns):
        waiver_hashes = [
            waiver.terms_hash for gate in gates for waiver in list_active_waivers(assessment, gate)
        ]
        return run_level.model_copy(update={"is_provisional": True, "closed_waivers": waiver_hashes})
    if any(_is_degradation_accepted(assessment, gate, checks[gate.name]) for gate in gates):
        return run_level
    update: dict[str, object] = {"generations": generations}
    # Replayed responses and reused scores are no second measurement, and do not show that a drift has ended.
    table, worse_since = assessment.evidence.table, pairing.level.worse_since
    is_copy = 2 * len(table.trials[0].replayed | table.trials[0].reused) > len(table.cases)
    if is_copy and worse_since and worse_since.has_same_inputs(assessment.evidence.manifest):
        latest_scores = pairing.align_columns(pairing.level.latest_scores)
        update |= {"latest_scores": latest_scores, "worse_since": worse_since}
    update["is_provisional"] = is_copy and pairing.level.is_provisional
    if update["is_provisional"] or not _is_better_measurement(pairing, comparison, len(run_columns)):
        update |= {
            "origin": pairing.level.origin,
            "replaced_runs": pairing.level.replaced_runs,
            "steps": update_steps(pairing, comparison),
            "scores": _fill_missing_cases(level_columns, run_columns),
        }
    return run_level.model_copy(update=update)


def _list_generations(pairing: LevelPairing, previous_generations: list[int]) -> list[int]:
    """Return the generation of each current row, or [] if the gate's cases are all of the first.

    A case that the level has, in any version, keeps its entry in `previous_generations`, which may be empty.
    """
    cases, gate, aggregator = pairing.reference.cases, pairing.gate, pairing.assessment.aggregator
    generations_by_id = {
        cases[row].id: previous_generations[row] if previous_generations else 0 for row in pairing.level_rows
    }
    means, new_generation = aggregator.get_case_means(gate.metric), max(previous_generations, default=0) + 1
    generations = [0] * len(means)
    for row in aggregator.get_rows(gate.tag):
        if means[row] is not None:
            generations[row] = generations_by_id.get(aggregator.table.cases[row].id, new_generation)
    return generations if any(generations) else []


def _build_level(
    assessment: ReferenceAssessment, gates: list[Gate], checks: dict[str, Check]
) -> ReferenceLevel:
    """Return a level with the run's own scores for `gates`, which have one metric and tag."""
    gate, reference, aggregator = gates[0], assessment.evidence.reference, assessment.aggregator
    previous = reference.levels.get(gate.series) if reference else None
    metrics = (gate.metric, aggregator.get_source_metric(gate.metric))
    return ReferenceLevel(
        definitions={
            name: aggregator.definitions[name] for name in metrics if name in aggregator.definitions
        },
        origin=RunOrigin.from_manifest(assessment.evidence.manifest),
        scores=_get_run_columns(assessment, gate),
        replaced_runs=[previous.origin.run_id, *previous.replaced_runs][:_MAX_REPLACED_RUNS]
        if previous
        else [],
        closed_waivers=[
            waiver.terms_hash
            for gate in gates
            for waiver in list_active_waivers(assessment, gate)
            if waiver.value is None
            or is_closed(assessment, gate, waiver)
            or _is_value_obsolete(assessment, gate, checks.get(gate.name), waiver.value)
        ],
    )


def _is_value_obsolete(
    assessment: ReferenceAssessment, gate: Gate, check: Check | None, value: float
) -> bool:
    """Return whether a waiver's `value` must no longer lower the level of `gate`.

    That is so once the level has moved down to it, and once the gate is above it on other cases. Otherwise
    an edit of the suite would raise the gate's value, and the waiver would cover another degradation.
    """
    pairing, comparison = (
        assessment.level_pairings.get(gate.name),
        assessment.level_comparisons.get(gate.name),
    )
    if not (check and pairing and comparison):
        return False
    margin = -(compute_shortfall(assessment, gate, check.codes, value) or 0.0)
    if margin <= comparison.test.significance.threshold and _is_degradation_accepted(assessment, gate, check):
        return True
    return margin > FLOAT_TOLERANCE and _has_other_cases(pairing)


def _has_other_cases(pairing: LevelPairing) -> bool:
    """Return whether a case of the gate was added, edited, removed or marked since the last accepted run."""
    assessment, gate, baseline = pairing.assessment, pairing.gate, pairing.assessment.evidence.baseline
    aggregator, cases = assessment.aggregator, assessment.scores.table.cases
    means = aggregator.get_case_means(gate.metric)
    rows = [row for row in aggregator.get_rows(gate.tag) if means[row] is not None]
    marked_ids = {case.id for case in baseline.table.cases if case.known_failure} if baseline else set()
    return set(map(pairing.row_map.get, rows)) != set(pairing.level_rows) or any(
        cases[row].known_failure and cases[row].id not in marked_ids for row in rows
    )


def _is_significantly_better(
    pairing: LevelPairing, level_columns: list[Column], run_columns: list[Column]
) -> bool:
    """Return whether the level would be a statistically significant regression from the run."""
    paired_columns = select_rows(run_columns, pairing.row_map)
    method = pairing.assessment.method
    tables = compare_tables(
        pairing.build_scores(paired_columns), pairing.build_scores(level_columns), (), method
    )
    comparison = run_comparisons(method, [(pairing.gate, tables)]).get(pairing.gate.name)
    if comparison is None or not comparison.test.significance.is_significant:
        return False
    return comparison.is_clearly_worse or (comparison.is_worse and not _has_noise(comparison))


def _is_better_measurement(pairing: LevelPairing, comparison: ScoreComparison, trial_count: int) -> bool:
    """Return whether the run measures the same level better than the level's own scores do.

    A run that moved the level up was selected for its high score, so it overestimates, and honest runs would
    fail against it. A level of one trial has no variance estimate.
    """
    level, is_no_lower = pairing.level, comparison.test.change.degradation <= FLOAT_TOLERANCE
    is_within_noise = _has_noise(comparison) and not comparison.is_worse
    if level.is_provisional and trial_count >= len(level.scores) and _has_noise(comparison):
        return is_within_noise
    has_same_inputs = level.origin.has_same_inputs(pairing.assessment.evidence.manifest)
    return len(level.scores) == 1 < trial_count and (is_no_lower or (has_same_inputs and is_within_noise))


def _has_noise(comparison: ScoreComparison) -> bool:
    """Return whether the scores vary between trials, or may do so for lack of a second trial."""
    change = comparison.test.change
    estimate = change.trial_variance_estimate
    return estimate is None or estimate.compute_standard_error(change.trial_count) > 0


def _is_past_threshold(assessment: ReferenceAssessment, gate: Gate) -> bool:
    """Return whether the cases of `gate`, or a cohort of them, are past its threshold against the level."""
    comparison = assessment.full_comparisons.get(gate.name)
    return comparison is not None and (
        comparison.test.significance.exceeds_threshold or bool(assessment.degraded_cohorts[gate.name])
    )


def _is_degradation_accepted(assessment: ReferenceAssessment, gate: Gate, check: Check) -> bool:
    """Return whether the run is past the threshold of `gate`, with an approval or an open waiver for that."""
    return _is_past_threshold(assessment, gate) and (
        "approved" in check.codes
        # A degradation that needed review against the baseline may pass against the reference.
        or any(
            gate.name in approval.values and assessment.is_within_approval(check, approval)
            for approval in assessment.evidence.approvals
        )
        or any(
            waiver.value is None or is_within_value(assessment, gate, check.codes, waiver.value)
            for waiver in list_active_waivers(assessment, gate)
            if not is_closed(assessment, gate, waiver)
        )
    )


def _get_run_columns(assessment: ReferenceAssessment, gate: Gate) -> list[Column]:
    """Return the run's usable scores for the cases of `gate`, with one column per trial that has any."""
    aggregator = assessment.aggregator
    all_columns = aggregator.get_columns(aggregator.get_source_metric(gate.metric), drop_errors=True)
    columns = select_rows(all_columns, set(aggregator.get_rows(gate.tag)))
    return [column for column in columns if column.count(None) < len(column)]


def _fill_missing_cases(columns: list[Column], fallback_columns: list[Column]) -> list[Column]:
    """Return `columns`, with the scores of `fallback_columns` for each case that has none."""
    if not columns:
        return fallback_columns
    missing_rows = [row for row, scores in enumerate(zip(*columns, strict=True)) if set(scores) == {None}]
    filled_columns = [list(column) for column in columns]
    for column, fallback_column in zip(filled_columns, fallback_columns, strict=False):
        for row in missing_rows:
            column[row] = fallback_column[row]
    return filled_columns
