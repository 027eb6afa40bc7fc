"""Decide whether a run under a sequential rule needs another trial, and which metrics that trial grades."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import AssessFunction, Assessment
from raghelm_action.gate.base_policy import build_base_assessments
from raghelm_action.gate.calibration import build_judge_checks
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.provenance import build_provenance_checks
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.gate.sequential import InterimAnalysis
from raghelm_action.gate.stopping import analyze_gate, are_trials_identical
from raghelm_action.metrics.catalog import PERCENTILES

# More trials of the current run cannot reduce the sampling error of a single-trial baseline.
_MAX_TRIALS_WITH_SINGLE_TRIAL_BASELINE = 3

# Yields an interim analysis for each threshold that can fail, with the check of its gate.
type GateAnalyzer = Callable[[Assessment], Iterator[tuple[Check, InterimAnalysis]]]


class TrialRequest(Struct, frozen=True):
    """A request for one more trial, which calls the target once for every case that is not skipped."""

    # The metrics that a judge or scorer must grade in the trial, or None for all metrics.
    metrics: frozenset[str] | None = None
    skipped_case_ids: frozenset[str] = frozenset()

    def includes_metric(self, metric: str) -> bool:
        """Return whether the trial must grade `metric`."""
        return self.metrics is None or metric in self.metrics


def plan_confirmation_trial(
    evidence: Evidence,
    head_assessment: Assessment,
    assess: AssessFunction,
    analyze: GateAnalyzer,
    assess_base: Callable[[Assessment, AssessFunction], list[Assessment]] = build_base_assessments,
) -> TrialRequest | None:
    """Return the next trial, or None to stop. `head_assessment` is that of `evidence` under its own policy.

    The trial grades only the metrics of the gates that are inconclusive under the head policy or the base
    policy. It grades all metrics if the run records a baseline or if the error rate is inconclusive. Sampling
    stops at the maximum trial count, or when the run is certain to block.
    """
    policy, choice, trial_count = evidence.policy, evidence.manifest.eval.rule, len(evidence.table.trials)
    assert choice
    if trial_count >= policy.confirm_passes:
        return None
    assessments = list(dict.fromkeys([head_assessment, *assess_base(head_assessment, assess)]))
    is_deterministic = trial_count > 1 and are_trials_identical(assessments)
    if choice.records_baseline and trial_count < policy.baseline_passes and not is_deterministic:
        return TrialRequest()
    max_trial_count = (
        get_max_compared_trial_count(evidence) if head_assessment.regression_tests else policy.confirm_passes
    )
    if trial_count >= max_trial_count:
        return None
    analyses = list(analyze(head_assessment))
    confirmed_failures = [check for check, analysis in analyses if analysis.is_confirmed_failure]
    if _is_certain_to_block(head_assessment, confirmed_failures, max_trial_count):
        return None
    for base_assessment in assessments[1:]:
        analyses += analyze(base_assessment)
    get_source_metric = head_assessment.aggregator.get_source_metric
    inconclusive_metrics = {
        get_source_metric(check.metric)
        for check, analysis in analyses
        if check.metric and analysis.is_inconclusive
    }
    if is_deterministic:
        # Latency varies between trials even if all scores are identical.
        inconclusive_metrics &= set(map(get_source_metric, PERCENTILES))
    # A trial that grades fewer metrics has fewer opportunities for an error, which would bias the error rate
    # downwards.
    exceeds_error_rate = any(assessment.error_rate_check.status == "block" for assessment in assessments)
    if "error_rate" in inconclusive_metrics or (exceeds_error_rate and not is_deterministic):
        return TrialRequest()
    return TrialRequest(frozenset(inconclusive_metrics)) if inconclusive_metrics else None


def get_max_compared_trial_count(evidence: Evidence) -> int:
    """Return the maximum trial count of a run in which some gate is compared with the baseline."""
    if evidence.baseline and len(evidence.baseline.table.trials) == 1:
        return min(evidence.policy.confirm_passes, _MAX_TRIALS_WITH_SINGLE_TRIAL_BASELINE)
    return evidence.policy.confirm_passes


def iter_unwaived_analyses(assessment: Assessment) -> Iterator[tuple[Check, InterimAnalysis]]:
    """Yield the gate's check and an analysis, for each threshold of each measured gate that is not waived."""
    policy, decision_day = assessment.policy, assessment.evidence.manifest.decision_day
    waived_gates = {waiver.gate for waiver in policy.waivers if waiver.last_day >= decision_day}
    for gate, check in zip(policy.gates, assessment.gate_checks, strict=True):
        if check.value is not None and gate.name not in waived_gates:
            for analysis in analyze_gate(assessment, gate, check.value):
                yield check, analysis


def _is_certain_to_block(
    assessment: Assessment, confirmed_failures: list[Check], max_trial_count: int
) -> bool:
    """Return whether the run blocks regardless of further trials, up to `max_trial_count`.

    That is so if the error rate would exceed its threshold even with no further error, if a check that does
    not depend on further trials blocks, or if one of the gate checks in `confirmed_failures` blocks.
    """
    completed_fraction = len(assessment.evidence.table.trials) / max_trial_count
    min_final_error_rate = (assessment.error_rate_check.value or 0) * completed_fraction
    if min_final_error_rate > assessment.policy.max_error_rate + FLOAT_TOLERANCE:
        return True
    unmeasured_checks = [check for check in assessment.gate_checks if check.value is None]
    final_provenance_checks = [
        check for check in build_provenance_checks(assessment) if check.id != "production.clean_tree"
    ]
    final_checks = [
        *unmeasured_checks,
        assessment.case_count_check,
        *final_provenance_checks,
        *build_judge_checks(assessment),
        *confirmed_failures,
    ]
    return any(check.status == "block" for check in final_checks)
