"""Find the reasons why a change's edits and removals of cases could hide a regression."""

from collections.abc import Iterator

from raghelm_action.contracts.base_rules import BaseCase
from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.edits.base_suite import is_base_case_scored
from raghelm_action.gate.edits.fields import has_only_added_assertions, list_changed_fields
from raghelm_action.gate.edits.limit import (
    describe_exceeded_limit,
    get_case_samples,
    is_case_worse,
    list_relaxed_cases,
)
from raghelm_action.metrics.catalog import is_custom_score
from raghelm_action.metrics.formatting import format_truncated_list


def list_objections(head_assessment: Assessment, base_assessment: Assessment) -> list[str]:
    """Return a message for each reason, with the cases that it applies to. With none, the edits may ship.

    `base_assessment` is that of the base's cases under the base's policy.
    """
    inspector, ids_by_objection = _EditInspector(head_assessment, base_assessment), dict[str, list[str]]()
    base = head_assessment.evidence.base
    cases = [case for case in (base.cases if base else ()) if case.edit in ("edited", "removed")]
    for case in cases:
        if objection := inspector.find_objection(case):
            ids_by_objection.setdefault(objection, []).append(case.id)
    return [
        *(
            f"{objection}: {format_truncated_list(sorted(case_ids), 10)}"
            for objection, case_ids in ids_by_objection.items()
        ),
        *_iter_limit_objections(head_assessment, cases),
    ]


def _iter_limit_objections(assessment: Assessment, cases: list[BaseCase]) -> Iterator[str]:
    if assessment.evidence.reference is None:
        if not all(_has_only_added_assertions(assessment, case) for case in cases):
            yield "Edits cannot be counted with no reference, which needs a gate with `max_regression`"
        return
    relaxed_ids = list_relaxed_cases(assessment) if cases else set()
    # The reference lacks a case that the base added after its last accepted run.
    relaxed_ids |= {
        case.id
        for case in cases
        if case.quote_update != "similar" and not _has_only_added_assertions(assessment, case)
    }
    if any(case.id in relaxed_ids for case in cases) and (
        description := describe_exceeded_limit(assessment, relaxed_ids)
    ):
        yield description


def _get_head_hashes(assessment: Assessment, case: BaseCase) -> dict[str, str]:
    table = assessment.evidence.table
    return table.field_hashes.get(table.row_indexes.get(case.id, -1), {})


def _has_only_added_assertions(assessment: Assessment, case: BaseCase) -> bool:
    return has_only_added_assertions(case.field_hashes, _get_head_hashes(assessment, case))


class _EditInspector:
    def __init__(self, head_assessment: Assessment, base_assessment: Assessment) -> None:
        self._head_assessment, self._assessment = head_assessment, base_assessment
        self._aggregator, policy = base_assessment.aggregator, base_assessment.policy
        definitions = self._aggregator.definitions
        self._gates = [
            gate for gate in policy.gates if is_quality_metric(gate.metric, definitions.get(gate.metric))
        ]
        self._rows_by_tag = {gate.tag: set(self._aggregator.get_rows(gate.tag)) for gate in self._gates}
        # `coverage` tolerates no failure of these checks in a case that no gate on them covers.
        self._check_names = [
            name for name in CASE_CHECKS if name in definitions and name not in policy.ungated
        ]
        pairing, self._row_maps = base_assessment.pairing, dict[str, dict[int, int]]()
        for metric in (*(gate.metric for gate in self._gates), *self._check_names):
            if pairing and definitions[metric].is_comparable_to(pairing.baseline.definitions.get(metric)):
                self._row_maps[metric] = pairing.get_row_map(metric)

    def find_objection(self, case: BaseCase) -> str | None:
        """Return the most serious reason why the edit or removal of `case` needs approval, or None."""
        if not is_base_case_scored(self._assessment.evidence, case) or self._has_recorded_scores():
            return "Cannot be scored as the base has it"
        if _has_only_added_assertions(self._head_assessment, case):
            return None
        row = self._aggregator.table.row_indexes[case.id]
        fields = list_changed_fields(case.field_hashes, _get_head_hashes(self._head_assessment, case))
        gates = [
            gate
            for gate in self._gates
            if row in self._rows_by_tag[gate.tag] and self._is_affected(gate.metric, row, fields)
        ]
        gated_metrics = [gate.metric for gate in gates]
        ungated_checks = [
            name
            for name in self._check_names
            if name not in gated_metrics and self._is_affected(name, row, fields)
        ]
        for metric in (*gated_metrics, *ungated_checks):
            if objection := self._compare_with_baseline(metric, row, case):
                return objection
        for gate in gates:
            if gate.tag or _has_no_tolerance(gate, self._aggregator.definitions[gate.metric]):
                return f"In the gate {gate.name}, which has {'a tag' if gate.tag else 'no tolerance'}"
        return f"Checked by `{ungated_checks[0]}`, which has no tolerance" if ungated_checks else None

    def _has_recorded_scores(self) -> bool:
        """Return whether a gate reads a score that another tool computed, under the change's labels."""
        definitions = self._aggregator.definitions
        return not self._assessment.scores.is_repeatable and any(
            is_custom_score(metric) and not (definitions[metric].judged or definitions[metric].from_scorer)
            for gate in self._gates
            if (metric := self._aggregator.get_source_metric(gate.metric)) in definitions
        )

    def _is_affected(self, metric: str, row: int, changed_fields: set[str]) -> bool:
        """Return whether `metric` covers the case at `row`, and reads one of `changed_fields`."""
        read_fields = self._aggregator.definitions[metric].reads
        return self._aggregator.get_case_means(metric)[row] is not None and (
            read_fields is None or not changed_fields.isdisjoint(("input", *read_fields))
        )

    def _compare_with_baseline(self, metric: str, row: int, case: BaseCase) -> str | None:
        definition, pairing = self._aggregator.definitions[metric], self._assessment.pairing
        current, previous = get_case_samples(self._aggregator.get_columns(metric), row), []
        if pairing and (baseline_row := self._row_maps.get(metric, {}).get(row)) is not None:
            previous = get_case_samples(pairing.baseline.get_columns(metric, drop_errors=True), baseline_row)
        if not previous:
            return None if definition.best in current else f"Fails {metric}, and has no baseline"
        label = "with its new quote" if case.quote_update else "as the base has it"
        return f"Got worse on {metric}, {label}" if is_case_worse(definition, previous, current) else None


def _has_no_tolerance(gate: Gate, definition: MetricDefinition) -> bool:
    threshold = gate.min if definition.better == "higher" else gate.max
    return threshold == definition.best or gate.max_regression in (0, "0%")
