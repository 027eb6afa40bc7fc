"""The interim analyses of gates that are also compared with the reference, or that have a waiver."""

from collections.abc import Iterator

from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.reference.assessment import ReferenceAssessment
from raghelm_action.gate.reference.comparison import LARGE_DEGRADATION_FACTOR
from raghelm_action.gate.reference.findings import find_unchanged_run
from raghelm_action.gate.reference.waivers import is_closed, list_active_waivers
from raghelm_action.gate.sequential import InterimAnalysis, analyze_regression
from raghelm_action.gate.stopping import analyze_gate

# A degradation from the level with a larger p-value requests no trial. This matters for a level of one trial,
# against which the analysis of a baseline would confirm every degradation past the threshold.
_MAX_CONTINUATION_P_VALUE = 0.2


def iter_interim_analyses(assessment: Assessment) -> Iterator[tuple[Check, InterimAnalysis]]:
    """Yield the gate's check and an analysis, for each threshold and level of each measured gate."""
    assert isinstance(assessment, ReferenceAssessment)
    for gate, check in zip(assessment.policy.gates, assessment.gate_checks, strict=True):
        if check.value is None:
            continue
        analyses = [*analyze_gate(assessment, gate, check.value), *_analyze_level(assessment, gate)]
        if list_active_waivers(assessment, gate):
            # A confirmed violation of a threshold does not confirm that the waiver fails to cover it.
            analyses = [InterimAnalysis(False, _may_fail_despite_waiver(assessment, gate, check, analyses))]
        yield from ((check, analysis) for analysis in analyses)


def _analyze_level(assessment: ReferenceAssessment, gate: Gate) -> Iterator[InterimAnalysis]:
    """Yield the analysis of the comparison of `gate` with its level, if that could fail."""
    if (comparison := assessment.full_comparisons.get(gate.name)) is None:
        return
    for cohort in assessment.cohort_comparisons[gate.name]:
        analysis = analyze_regression(cohort.test.significance)
        yield analysis._replace(may_fail=True) if cohort.fails_gate else analysis
    change, analysis = comparison.test.change, analyze_regression(comparison.test.significance)
    if comparison.is_clearly_worse:
        yield analysis._replace(may_fail=True)
        return
    estimate = change.variance_estimate
    if (
        estimate
        and estimate.compute_p_value(change.degradation, change.trial_count) > _MAX_CONTINUATION_P_VALUE
    ):
        return
    is_halfway = change.degradation > LARGE_DEGRADATION_FACTOR * comparison.test.significance.threshold / 2
    if is_halfway or find_unchanged_run(assessment.level_pairings[gate.name]):
        yield analysis


def _may_fail_despite_waiver(
    assessment: ReferenceAssessment, gate: Gate, check: Check, analyses: list[InterimAnalysis]
) -> bool:
    """Return whether more trials could change the status of a gate that has an active waiver."""
    if check.status in FAILING_STATUSES:
        return True
    if check.status != "waived":
        return any(analysis.is_inconclusive for analysis in analyses)
    if all(is_closed(assessment, gate, waiver) for waiver in list_active_waivers(assessment, gate)):
        return any(analysis.is_inconclusive for analysis in _analyze_level(assessment, gate))
    return False
