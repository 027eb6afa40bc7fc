"""An assessment that also compares the run with the reference, and bounds its waivers and approvals."""

from collections.abc import Mapping
from functools import cached_property

from raghelm_action.contracts.base_rules import Approval
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.contracts.scorecard import Check, ReferenceComparison
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.comparison import ComparisonMethod, Scores
from raghelm_action.gate.edits.known_failures import explain_new_failures
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.gate_checks import check_absolute_thresholds, combine_threshold_results
from raghelm_action.gate.reference.cohorts import compare_cohorts, describe_degraded_cases, may_fail_gate
from raghelm_action.gate.reference.comparison import (
    LevelPairing,
    ScoreComparison,
    pair_levels,
    run_comparisons,
)
from raghelm_action.gate.reference.findings import check_regression, has_failed_baseline_test
from raghelm_action.gate.reference.steps import describe_steps
from raghelm_action.gate.reference.waivers import apply_waivers, is_within_value, list_active_waivers
from raghelm_action.gate.regression import ThresholdResult


class ReferenceAssessment(Assessment):
    def __init__(self, evidence: Evidence, policy: Policy, scores: Scores, method: ComparisonMethod) -> None:
        super().__init__(evidence, policy, scores, method, lambda _, gate: self._build_gate_check(gate))

    @cached_property
    def compared_gates(self) -> list[Gate]:
        """The policy's gates. A waived gate with no `max_regression` gets `auto`."""
        return [
            gate.model_copy(update={"max_regression": "auto"})
            if gate.max_regression is None and list_active_waivers(self, gate)
            else gate
            for gate in self.policy.gates
        ]

    @cached_property
    def level_pairings(self) -> Mapping[str, LevelPairing]:
        """The level of each regression gate that has a comparable one, by gate id."""
        return pair_levels(self)

    @cached_property
    def level_comparisons(self) -> Mapping[str, ScoreComparison]:
        """The comparison that decides each gate: that of all cases, unless only that of a cohort fails."""
        return {
            name: next(
                (item for item in (comparison, *self.cohort_comparisons[name]) if item.fails_gate), comparison
            )
            for name, comparison in self.full_comparisons.items()
        }

    @cached_property
    def cohort_comparisons(self) -> Mapping[str, list[ScoreComparison]]:
        """Those of `degraded_cohorts` that fail their gate if they are statistically significant."""
        return {
            name: [cohort for cohort in cohorts if may_fail_gate(self.level_pairings[name], cohort)]
            for name, cohorts in self.degraded_cohorts.items()
        }

    @cached_property
    def degraded_cohorts(self) -> Mapping[str, list[ScoreComparison]]:
        """The result of `compare_cohorts` for each gate in `full_comparisons`."""
        return {
            name: list(compare_cohorts(self.level_pairings[name], comparison))
            for name, comparison in self.full_comparisons.items()
        }

    @cached_property
    def full_comparisons(self) -> Mapping[str, ScoreComparison]:
        """The comparison of each regression gate with its level, if they share a case, by gate id."""
        pairings = self.level_pairings.values()
        return run_comparisons(
            self.method,
            [(pairing.gate, pairing.compare_with_run(pairing.level.scores)) for pairing in pairings],
        )

    def is_within_approval(self, check: Check, approval: Approval) -> bool:
        """Return whether the gate is no worse than the approver saw, within noise.

        An approval of an inherited degradation does not accept that degradation on the base.
        """
        gate = next((gate for gate in self.policy.gates if gate.name == check.id), None)
        if check.id in approval.inherited and "inherited" not in check.codes:
            return False
        if gate is None or check.id not in approval.values:
            return True
        return is_within_value(self, gate, check.codes, approval.values[check.id])

    def _build_gate_check(self, gate: Gate) -> Check:
        check = combine_threshold_results(
            self, gate, (check_absolute_thresholds, lambda _, gate: self._check_regression(gate))
        )
        if comparison := self.level_comparisons.get(gate.name):
            change = self.full_comparisons[gate.name].test.change
            origin = self.level_pairings[gate.name].level.origin
            check.reference = ReferenceComparison(
                value=change.baseline,
                change=change.current - change.baseline,
                paired=change.paired_count,
                run_id=origin.run_id,
                git_sha=origin.git_sha,
            )
            if comparison.is_cohort:
                check.details = [describe_degraded_cases(comparison)]
            if "cumulative_regression" in check.codes:
                pairing = self.level_pairings[gate.name]
                check.details += describe_steps(pairing, self.full_comparisons[gate.name])
        if "below_min" in check.codes or "above_max" in check.codes:
            check.details += explain_new_failures(self, gate, is_too_low="below_min" in check.codes)
        if check.status in FAILING_STATUSES:
            apply_waivers(self, gate, check, comparison)
        return check

    def _check_regression(self, gate: Gate) -> ThresholdResult | None:
        compared_gate = self.compared_gates[self.policy.gates.index(gate)]
        if compared_gate.max_regression is None:
            return None
        pairing, comparison = self.level_pairings.get(gate.name), self.level_comparisons.get(gate.name)
        # A gate that is compared only because it is waived does not require a baseline.
        is_worse = has_failed_baseline_test(self, gate) or (comparison and comparison.is_worse)
        if gate.max_regression is None and not is_worse:
            return None
        return check_regression(self, compared_gate, pairing, comparison)
