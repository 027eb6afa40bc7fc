"""The scores of a run on the suite as the base commit has it."""

from copy import replace

from raghelm_action.contracts.base_rules import BaseCase
from raghelm_action.gate.assessment import AssessFunction, Assessment
from raghelm_action.gate.comparison import Scores
from raghelm_action.gate.evidence import Evidence
from raghelm_action.metrics.table_overlay import overlay_rows


def build_base_assessments(head_assessment: Assessment, assess: AssessFunction) -> list[Assessment]:
    """Return the assessment of the base's cases under the base's policy, or [] if it has no policy."""
    evidence, base = head_assessment.evidence, head_assessment.evidence.base
    if base is None or base.policy is None:
        return []
    if base.policy == head_assessment.policy and not (base.cases or base.foreign_cases or base.base_tags):
        return [head_assessment]
    return [assess(evidence, base.policy, build_base_scores(evidence))]


def build_base_scores(evidence: Evidence) -> Scores:
    """Return the scores of the base's version of each case. A version that was not scored is left out."""
    base = evidence.base
    assert base
    scored_ids = [case.id for case in base.cases if is_base_case_scored(evidence, case)]
    table = overlay_rows(evidence.table, evidence.base_table, scored_ids) if scored_ids else evidence.table
    if base.cases:
        table = replace(table, cases=list(table.cases))
    for case in base.cases:
        if (row := table.row_indexes.get(case.id)) is not None:
            table.cases[row] = table.cases[row]._replace(tags=case.tags, known_failure=case.known_failure)
    excluded_ids = set(base.foreign_cases).difference(scored_ids)
    return replace(evidence.scores, table=table, tag_overrides=base.base_tags, excluded_case_ids=excluded_ids)


def is_base_case_scored(evidence: Evidence, case: BaseCase) -> bool:
    """Return whether `evidence.base_table` has `case` in every trial of the run."""
    table, trial_count = evidence.base_table, len(evidence.table.trials)
    row = table.row_indexes.get(case.id)
    return (
        row is not None
        and table.cases[row].content_hash == case.case_hash
        and all(table.has_trace(case.id, trial_number) for trial_number in range(1, trial_count + 1))
    )
