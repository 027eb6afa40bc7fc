"""Count the cases whose edits could hide a later regression, so that small edits cannot add up."""

from collections.abc import Collection, Iterator, Sequence

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.reference import Reference, ReferenceCase, ReferenceLevel
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.edits.fields import has_only_added_assertions, list_changed_fields
from raghelm_action.gate.pairing import get_score_range
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.metrics.table import Column

CASE_EDIT_CODES = ("cases.edited", "cases.removed")
_MAX_EDITED_FRACTION = 0.05
# A metric may cover only a few of the suite's cases, which would all fit in the suite's limit.
_MAX_EDITED_GATE_FRACTION = 0.2
# A case's score must fall by more than this fraction of the metric's range. Judged scores vary by less.
_MIN_CASE_DEGRADATION = 0.1


def list_relaxed_cases(assessment: Assessment, *, counts_quote_updates: bool = False) -> set[str]:
    """Return the ids of the reference's cases that this run lacks, or has in a form that may check less.

    An added assertion counts only if it lowers the case's score, since the case then has less to lose.
    """
    reference, table = assessment.evidence.reference, assessment.scores.table
    if reference is None:
        return set()
    updated_quote_ids = () if counts_quote_updates else list_updated_quotes(assessment)
    relaxed_ids = set[str]()
    # After a merge an id may have several versions, of which one match is enough.
    unchanged_ids = {
        case.id
        for case in reference.cases
        if (row := table.row_indexes.get(case.id)) is not None
        and table.cases[row].content_hash == case.case_hash
    }
    for reference_row, case in enumerate(reference.cases):
        if case.id in unchanged_ids:
            continue
        row = table.row_indexes.get(case.id)
        if (
            row is None
            or not has_only_added_assertions(
                case.field_hashes,
                table.field_hashes.get(row, {}),
                is_quote_update=case.id in updated_quote_ids,
            )
            or any(_iter_lowered_levels(assessment, reference, reference_row, row))
        ):
            relaxed_ids.add(case.id)
    return relaxed_ids


def list_level_edits(assessment: Assessment, level: ReferenceLevel, relaxed_ids: Collection[str]) -> set[str]:
    """Return the `relaxed_ids` with a score in `level` that are gone, or differ in a field that it reads."""
    reference, table = assessment.evidence.reference, assessment.scores.table
    assert reference

    def is_affected(case: ReferenceCase) -> bool:
        hashes = table.field_hashes.get(table.row_indexes.get(case.id, -1), {})
        fields = list_changed_fields(case.field_hashes, hashes)
        return not case.field_hashes or any(
            definition.reads is None or not fields.isdisjoint(("input", *definition.reads))
            for definition in level.definitions.values()
        )

    return {
        case.id
        for row, case in enumerate(reference.cases)
        if case.id in relaxed_ids and get_case_samples(level.scores, row) and is_affected(case)
    }


def describe_exceeded_limit(assessment: Assessment, relaxed_ids: Collection[str]) -> str | None:
    """Return which limit `relaxed_ids` take the edits since the reference moved past, or None if none."""
    if not (relaxed_ids and (reference := assessment.evidence.reference)):
        return None
    edited_ids = {*reference.edited_cases, *relaxed_ids}
    counts = [(len(edited_ids), len(reference.cases), _MAX_EDITED_FRACTION, "cases")]
    for series, level in reference.levels.items():
        new_ids = list_level_edits(assessment, level, relaxed_ids)
        if new_ids and len(gate_ids := new_ids.union(level.edited_cases)) > 1:
            level_ids = gate_ids.union(
                case.id for row, case in enumerate(reference.cases) if get_case_samples(level.scores, row)
            )
            counts.append((len(gate_ids), len(level_ids), _MAX_EDITED_GATE_FRACTION, f"cases of {series}"))
    return next(
        (
            f"{edit_count:,} of {case_count:,} {subject} were edited or removed "
            f"since the reference last moved, which is over {max_fraction:.0%}"
            for edit_count, case_count, max_fraction, subject in counts
            if edit_count > max_fraction * case_count + FLOAT_TOLERANCE
        ),
        None,
    )


def get_case_samples(columns: Sequence[Column], row: int) -> list[float]:
    """Return the score of `row` in each trial that has one."""
    return [score for column in columns if (score := column[row]) is not None]


def is_case_worse(definition: MetricDefinition, previous: Sequence[float], current: Sequence[float]) -> bool:
    """Return whether every `current` score is worse than every `previous` one, so a flaky case is not."""
    gap = min(previous) - max(current) if definition.better == "higher" else min(current) - max(previous)
    return gap > _MIN_CASE_DEGRADATION * get_score_range(definition) + FLOAT_TOLERANCE


def _iter_lowered_levels(
    assessment: Assessment, reference: Reference, reference_row: int, row: int
) -> Iterator[str]:
    """Yield each quality gate on which the edit of `row` may have lowered or removed its score."""
    aggregator, hashes = assessment.aggregator, assessment.scores.table.field_hashes[row]
    changed_fields = list_changed_fields(reference.cases[reference_row].field_hashes, hashes)
    for gate in assessment.regression_gates:
        level, metric = reference.levels.get(gate.series), aggregator.get_source_metric(gate.metric)
        definition = aggregator.definitions.get(metric)
        if not (level and definition and is_quality_metric(metric, definition)):
            continue
        previous = get_case_samples(level.scores, reference_row)
        current = get_case_samples(aggregator.get_columns(metric), row)
        is_affected = definition.reads is None or not changed_fields.isdisjoint(definition.reads)
        if previous and (not current or (is_affected and is_case_worse(definition, previous, current))):
            yield gate.name


def list_updated_quotes(assessment: Assessment) -> Collection[str]:
    """Return the cases whose `relevant_text` may have changed only to follow the corpus.

    A run with no base has no old quote to look for. It trusts the run of the change that made the edit.
    """
    evidence = assessment.evidence
    if evidence.base:
        return {case.id for case in evidence.base.cases if case.quote_update == "similar"}
    if evidence.baseline is None:
        return ()
    manifest, previous = evidence.manifest, evidence.baseline.manifest
    is_same_corpus = manifest.retrieval.corpus_sha256 == previous.retrieval.corpus_sha256
    case_ids = previous.eval.stale_labels if is_same_corpus else evidence.table.row_indexes
    return set(case_ids).difference(manifest.eval.stale_labels)
