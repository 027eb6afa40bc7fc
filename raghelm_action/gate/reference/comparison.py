"""Pair a run's cases with those of the reference, and test each gate against its level."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.reference import Reference, ReferenceLevel
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.comparison import ComparisonMethod, Scores, TableComparison, compare_tables
from raghelm_action.gate.pairing import MetricChange
from raghelm_action.gate.regression import ALPHA, AUTO_REVIEW_FRACTION, FLOAT_TOLERANCE, RegressionTest
from raghelm_action.gate.variance import estimate_paired_variance
from raghelm_action.metrics.aggregation import count_values
from raghelm_action.metrics.statistics import compute_mean
from raghelm_action.metrics.table import CaseRow, Column, ScoreTable, Trial

# A degradation of more than this many thresholds need not be statistically significant across cases.
LARGE_DEGRADATION_FACTOR = 3


class ScoreComparison(Struct, frozen=True, dict=True):
    """The regression test of one gate, with the per-case scores that it compares."""

    test: RegressionTest
    tables: TableComparison
    # Whether it covers only the gate's older cases, as `compare_cohorts` selects them.
    is_cohort: bool = False

    @cached_property
    def score_pairs(self) -> dict[int, tuple[float, float]]:
        """The previous and the current mean of each paired case, by current row. Higher is better."""
        gate, pairing = self.test.gate, self.tables.pairing
        sign = 1 if self.test.change.better == "higher" else -1
        pairs = pairing.list_score_pairs(gate.metric, pairing.current.get_rows(gate.tag))
        return {row: (sign * previous, sign * current) for row, previous, current in pairs}

    @property
    def is_worse(self) -> bool:
        return is_regression(self.test)

    @property
    def fails_gate(self) -> bool:
        """Whether this comparison with the level fails the gate, whatever has changed since."""
        if not self.is_cohort:
            return self.is_clearly_worse
        # A few flaky cases can lose over 20% by chance, so where trials can confirm that, they must.
        has_trial_variance = self.test.change.trial_variance_estimate is not None
        return self.test.significance.is_significant if has_trial_variance else self.is_worse

    @cached_property
    def is_clearly_worse(self) -> bool:
        """Whether `is_worse` holds, by a large degradation or by one that is significant across cases.

        Any real change moves some cases both ways. That is significant between trials, but not across cases.
        """
        if not self.is_worse:
            return False
        large_degradation = LARGE_DEGRADATION_FACTOR * self.test.significance.threshold
        if self.test.change.degradation > large_degradation + FLOAT_TOLERANCE:
            return True
        differences = [current - previous for previous, current in self.score_pairs.values()]
        estimate = estimate_paired_variance(differences)
        return estimate is not None and estimate.compute_min_p_value(-compute_mean(differences), 1) <= ALPHA


class LevelPairing(Struct, frozen=True, dict=True):
    """A level of the reference, aligned with the cases of the current run."""

    assessment: Assessment
    gate: Gate
    reference: Reference
    level: ReferenceLevel

    @cached_property
    def level_rows(self) -> list[int]:
        """The rows of the reference that have a score in the level."""
        return _list_scored_rows(self.level.scores)

    @cached_property
    def row_map(self) -> dict[int, int]:
        """The reference row of each current row that the gate covers, matched as for a baseline."""
        assessment, gate = self.assessment, self.gate
        cases = [self.reference.cases[row] for row in self.level_rows]
        table = _build_empty_table([CaseRow(case.id, case.case_hash) for case in cases])
        table.field_hashes = {row: case.field_hashes for row, case in enumerate(cases)}
        pairing = compare_tables(Scores(table, self.level.definitions), assessment.scores, ()).pairing
        table_rows = pairing.get_row_map(gate.metric)
        return {
            row: self.level_rows[table_rows[row]]
            for row in assessment.aggregator.get_rows(gate.tag)
            if row in table_rows
        }

    def align_columns(self, columns: Sequence[Column]) -> list[Column]:
        """Return `columns`, which are indexed by reference row, indexed by current row."""
        reference_rows = list(map(self.row_map.get, range(len(self.assessment.scores.table.cases))))
        return [[None if row is None else column[row] for row in reference_rows] for column in columns]

    def build_scores(self, aligned_columns: Sequence[Column]) -> Scores:
        return build_aligned_scores(self.assessment, self.gate, aligned_columns, self.level.definitions)

    def compare_with_run(self, columns: Sequence[Column]) -> TableComparison:
        """Compare the current run with `columns`, which are indexed by reference row."""
        assessment, previous = self.assessment, self.build_scores(self.align_columns(columns))
        return compare_tables(previous, assessment.scores, assessment.policy.gates, assessment.method)


def build_aligned_scores(
    assessment: Assessment, gate: Gate, columns: Sequence[Column], definitions: Mapping[str, MetricDefinition]
) -> Scores:
    """Return a table of the current cases that have a score in `columns`, which are indexed by current row.

    It has no unpaired case, so it can be compared however many cases were edited or removed.
    """
    current, rows = assessment.scores, _list_scored_rows(columns)
    source_metric = assessment.aggregator.get_source_metric(gate.metric)
    table = _build_empty_table([current.table.cases[row] for row in rows])
    table.trials = [_build_trial(source_metric, [column[row] for row in rows]) for column in columns]
    return Scores(table, definitions, current.is_repeatable)


def select_rows(columns: Sequence[Column], rows: Container[int]) -> list[Column]:
    """Return `columns` with None in each row that is not in `rows`."""
    return [[score if row in rows else None for row, score in enumerate(column)] for column in columns]


def pair_levels(assessment: Assessment) -> dict[str, LevelPairing]:
    """Return the level of each regression gate that has one with the same metric definitions, by gate id."""
    reference, definitions = assessment.evidence.reference, assessment.scores.definitions
    return {
        gate.name: LevelPairing(assessment, gate, reference, level)
        for gate in assessment.regression_gates
        if reference and (level := reference.levels.get(gate.series))
        if all(
            definition.is_comparable_to(definitions.get(name))
            for name, definition in level.definitions.items()
        )
    }


def run_comparisons(
    method: ComparisonMethod, tables_by_gate: Sequence[tuple[Gate, TableComparison]]
) -> Mapping[str, ScoreComparison]:
    """Test the gates of `tables_by_gate` as one family. A gate with no paired case is omitted."""
    tests = method.run_regression_tests(
        {
            gate.name: (gate, change)
            for gate, tables in tables_by_gate
            if isinstance(change := tables.get_change(gate.metric, gate.tag), MetricChange)
        }
    )
    return {
        gate.name: ScoreComparison(tests[gate.name], tables)
        for gate, tables in tables_by_gate
        if gate.name in tests
    }


def is_regression(test: RegressionTest) -> bool:
    """Return whether the degradation exceeds the threshold, and is statistically significant or very large.

    An inconclusive test does not count: every run is compared with the reference, and often one of one trial.
    """
    is_very_large = (
        test.change.degradation > AUTO_REVIEW_FRACTION * abs(test.change.baseline) + FLOAT_TOLERANCE
    )
    return test.significance.exceeds_threshold and (test.significance.is_significant or is_very_large)


def _list_scored_rows(columns: Sequence[Column]) -> list[int]:
    if columns and count_values(columns[0]) == len(columns[0]):
        return list(range(len(columns[0])))
    return [row for row, values in enumerate(zip(*columns, strict=True)) if values.count(None) < len(values)]


def _build_empty_table(cases: list[CaseRow]) -> ScoreTable:
    return ScoreTable(cases, {case.id: row for row, case in enumerate(cases)})


def _build_trial(metric: str, column: Column) -> Trial:
    """Return a trial from which an aggregator derives `column` for `metric`."""
    trial = Trial({metric: column}, {row for row, value in enumerate(column) if value is not None})
    if metric == "error_rate":
        trial.errors = {row: "target_error" for row, value in enumerate(column) if value}
    elif metric == "retry_rate":
        trial.retried = {row for row, value in enumerate(column) if value}
    return trial
