"""Decides whether a policy stops a fault, given the scores of a run with and without that fault."""

from collections.abc import Iterator, Sequence
from copy import replace
from itertools import cycle, islice

from raghelm_action.contracts.policy import Gate
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.builtin_checks import iter_coverage_gaps, iter_unmet_label_gaps
from raghelm_action.gate.comparison import TableComparison, compare_tables
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.gate_checks import check_absolute_thresholds
from raghelm_action.gate.method_3 import build_comparison_method
from raghelm_action.gate.pairing import MetricChange
from raghelm_action.gate.rules import assess_evidence
from raghelm_action.gate.sensitivity import SensitivityModel, SumLimit, find_min_detected_count
from raghelm_action.metrics.table import ScoreTable


class FaultEvaluator:
    """Treats a faulty score table as a change whose baseline is the run in `evidence`."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, original = evidence, assess_evidence(evidence)
        self._gates = original.compared_gates
        self._original_failures = set(_iter_absolute_failures(original))
        self._original_gap_ids = _find_gap_case_ids(original)
        self.sensitivity = SensitivityModel(
            evidence.scores, evidence.policy.model_copy(update={"gates": self._gates})
        )
        failing_ids = {check.id for check in original.checks if check.status in FAILING_STATUSES}
        self.failing_check_ids = sorted(failing_ids | ({"coverage"} if self._original_gap_ids else set()))

    def evaluate_table(self, table: ScoreTable, shuffled_rows: Sequence[int]) -> tuple[list[str], int | None]:
        """Return the ids of the checks that stop `table`, which has the fault in all of `shuffled_rows`.

        Also return the number of those rows at which 95% of runs are stopped, or None if there is none.
        """
        faulty = assess_evidence(replace(self._evidence, table=table))
        check_ids = {name for name, _ in set(_iter_absolute_failures(faulty)) - self._original_failures}
        check_ids.update(_iter_regressed_gates(self._compare(table, self._gates)))
        limits = list(self.sensitivity.iter_limits(faulty.aggregator, sorted(check_ids)))
        if gap_ids := _find_gap_case_ids(faulty) - self._original_gap_ids:
            check_ids.add("coverage")
            limits.append(SumLimit({table.row_indexes[case_id]: 1.0 for case_id in gap_ids}, 0))
        return sorted(check_ids), find_min_detected_count(limits, shuffled_rows)

    def find_stopping_gate(self, table: ScoreTable) -> Gate | None:
        """Return a gate that stops `table`, trying the most degraded metric first, or None."""
        definitions, comparison = self._evidence.scores.definitions, self._compare(table, ())
        relative_degradations = {
            name: change.degradation / (abs(change.baseline) or 1)
            for name in definitions
            if isinstance(change := comparison.get_change(name), MetricChange) and change.degradation > 0
        }

        def get_sort_key(name: str) -> tuple[float, bool, bool]:
            is_ungated = name not in self._evidence.policy.metrics
            return -round(relative_degradations[name], 2), is_ungated, "p50" in name

        gates = (
            Gate(metric=name, max_regression="25%" if definitions[name].max is None else "auto")
            for name in sorted(relative_degradations, key=get_sort_key)
        )
        return next(
            (gate for gate in gates if any(_iter_regressed_gates(self._compare(table, [gate])))), None
        )

    def _compare(self, table: ScoreTable, gates: Sequence[Gate]) -> TableComparison:
        """Compare `table` with the original. Several trials are repeated, as confirmation would add more."""
        original, max_trial_count = self._evidence.scores, self._evidence.policy.confirm_passes
        if 1 < len(table.trials) < max_trial_count and gates:
            table = replace(table, trials=list(islice(cycle(table.trials), max_trial_count)))
        return compare_tables(original, replace(original, table=table), gates, build_comparison_method())


def _iter_absolute_failures(assessment: Assessment) -> Iterator[tuple[str, str]]:
    """Yield (check id, code) for each violated `min`, `max` or `max_error_rate` that is not waived."""
    for gate, check in zip(assessment.policy.gates, assessment.gate_checks, strict=True):
        result = check_absolute_thresholds(assessment, gate)
        if check.status in FAILING_STATUSES and (result is None or result.status in FAILING_STATUSES):
            yield gate.name, result.code if result else "no_cases"
    if assessment.error_rate_check.status in FAILING_STATUSES:
        yield assessment.error_rate_check.id, ""


def _iter_regressed_gates(comparison: TableComparison) -> Iterator[str]:
    return (name for name, test in comparison.regression_tests.items() if test.result.status != "pass")


def _find_gap_case_ids(assessment: Assessment) -> set[str]:
    gaps = (*iter_coverage_gaps(assessment), *iter_unmet_label_gaps(assessment))
    return {case_id for gap in gaps for case_id in gap.case_ids}
