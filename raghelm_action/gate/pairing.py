"""Pair the cases of a run with those of its baseline, and compute each metric's change and variance."""

from array import array
from collections.abc import Container, Sequence
from functools import cached_property
from math import fsum, isclose, sqrt
from operator import sub
from typing import Literal, NamedTuple

from msgspec import Struct

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.gate.variance import (
    PairedSamples,
    VarianceEstimate,
    VarianceEstimator,
    estimate_latency_variance,
    estimate_paired_variance,
)
from raghelm_action.metrics.aggregation import (
    MetricAggregator,
    compute_trial_percentiles,
    count_values,
    group_values_by_case,
    select_values,
)
from raghelm_action.metrics.catalog import PERCENTILES, parse_pass_k
from raghelm_action.metrics.statistics import compute_mean
from raghelm_action.metrics.table import Column, ScoreTable

MIN_PAIRED_FRACTION = 0.95
_NEW_BASELINE_HINT = "record a new baseline, with `raghelm run --passes 3` on the base"
_APPROVAL_HINT = "a person must approve the change or waive the gate"


class PairingFailure(NamedTuple):
    """The reason why a metric cannot be compared with the baseline, and how to fix that."""

    message: str
    hint: str


class MetricChange(Struct, frozen=True):
    """A metric's baseline and current values on the paired cases, with the variance of their difference.

    Of the `covered_count` cases that the current run scored, `paired_count` also have a baseline score, and
    `excluded_count` match a baseline case that has no usable score.
    """

    better: Literal["higher", "lower"]
    baseline: float
    current: float
    variance_estimate: VarianceEstimate | None
    # The number of trials that scored this metric, on each side.
    baseline_trial_count: int
    trial_count: int
    paired_count: int
    excluded_count: int
    covered_count: int
    # Maximum minus minimum of the metric's scale, or zero for an unbounded metric such as cost.
    score_range: float
    # The standard error of the change under the null hypothesis that the per-case differences are symmetric
    # about zero, estimated from the cases that degraded.
    null_standard_error: float
    # The change of each paired case's mean. A positive difference is an improvement.
    differences: Sequence[float]
    # Whether a trial of the current run is excluded because the target answered it from a cache.
    has_cached_trials: bool

    @property
    def trial_variance_estimate(self) -> VarianceEstimate | None:
        """`variance_estimate` if it was estimated between trials, or else None."""
        estimate = self.variance_estimate
        return estimate if estimate and estimate.method == "passes" else None

    @property
    def is_unchanged(self) -> bool:
        """Whether every covered case is paired and has the same score as in the baseline."""
        return (
            self.paired_count == self.covered_count
            and not self.null_standard_error
            and isclose(self.baseline, self.current)
        )

    @property
    def degradation(self) -> float:
        """The change in the metric's bad direction: positive if the current run is worse."""
        return self.baseline - self.current if self.better == "higher" else self.current - self.baseline


def pair_rows(current: ScoreTable, baseline: ScoreTable) -> dict[int, int]:
    """Map each row of `current` to the row of `baseline` with the same case id and content hash."""
    if current.cases == baseline.cases and len(baseline.row_indexes) == len(baseline.cases):
        return dict(enumerate(range(len(current.cases))))
    return {
        row: baseline_row
        for row, case in enumerate(current.cases)
        if (baseline_row := baseline.row_indexes.get(case.id)) is not None
        and baseline.cases[baseline_row].content_hash == case.content_hash
    }


def find_unanswered_rows(table: ScoreTable) -> set[int]:
    """Return the rows of `table` whose call ended in an error in every trial."""
    return set.intersection(*(set(trial.errors) for trial in table.trials))


class Pairing:
    """The case-by-case alignment of the current run with its baseline."""

    def __init__(
        self,
        current: MetricAggregator,
        baseline: MetricAggregator,
        estimator: VarianceEstimator | None,
        base_rows: Container[int],
        *,
        is_replay: bool = False,
    ) -> None:
        """Pair the cases of `current` with those of `baseline`.

        `base_rows` are the current rows whose cases the base commit also has, which its baseline is expected
        to cover. `estimator` estimates the between-trial variance, and is None for recorded results.
        `is_replay` is as in `compare_tables`.
        """
        self.current, self.baseline = current, baseline
        self._estimator, self._base_rows = estimator, base_rows
        self.row_map = pair_rows(current.table, baseline.table)
        self._aligned_means: dict[str, Column] = {}
        trials = current.table.trials if is_replay else ()
        self._replayed_rows = set[int]().union(*(trial.replayed for trial in trials))
        self._unchanged_rows = current.table.find_unchanged_rows() if is_replay else set()

    @cached_property
    def _edited_cases(self) -> dict[int, tuple[int, set[str]]]:
        """For each edited case's row, its baseline row and the names of the fields that differ.

        A case is included only if both runs recorded its field hashes.
        """
        current_table, baseline_table, edited_cases = self.current.table, self.baseline.table, {}
        for row in current_table.field_hashes.keys() - self.row_map.keys():
            baseline_row = baseline_table.row_indexes.get(current_table.cases[row].id)
            if baseline_row is not None and (
                baseline_hashes := baseline_table.field_hashes.get(baseline_row)
            ):
                edited_cases[row] = (
                    baseline_row,
                    {name for name, _ in current_table.field_hashes[row].items() ^ baseline_hashes.items()},
                )
        return edited_cases

    def get_row_map(self, metric: str) -> dict[int, int]:
        """Map current rows to baseline rows, for cases equal in every field that `metric` reads."""
        metric_fields = self.current.definitions[metric].reads
        if metric_fields is None or not self._edited_cases:
            return self.row_map
        compared_fields = {"input", *metric_fields}
        return self.row_map | {
            row: baseline_row
            for row, (baseline_row, edited_fields) in self._edited_cases.items()
            if not edited_fields & compared_fields
        }

    def _find_pairing_failure(self, metric: str) -> PairingFailure | None:
        """Return the reason why the baseline cannot be used for `metric`, or None if it can.

        Both runs must have the metric under the same definition, and at least `MIN_PAIRED_FRACTION` of the
        baseline's cases must have a usable score and be unchanged in the current run.
        """
        if metric not in self.baseline.definitions:
            hint = f"If the base measures it, {_NEW_BASELINE_HINT}. If this change adds it, {_APPROVAL_HINT}"
            return PairingFailure(f"the baseline has no {metric} scores", hint)
        if metric not in self.current.definitions:
            return PairingFailure(f"the current run has no {metric} scores", "")
        for name in dict.fromkeys((metric, self.current.get_source_metric(metric))):
            current_definition = self.current.definitions.get(name)
            if current_definition and not current_definition.is_comparable_to(
                self.baseline.definitions.get(name)
            ):
                return PairingFailure(
                    f"the baseline's {name} came from another judge, scorer or definition",
                    f"After an upgrade of raghelm, {_NEW_BASELINE_HINT}. "
                    f"If this change redefines it, {_APPROVAL_HINT}",
                )
        covered_count = count_values(self.baseline.get_case_means(metric))
        if self.baseline.definitions[metric].worst is None:
            covered_count += len(find_unanswered_rows(self.baseline.table))
        paired_count = count_values(self._get_aligned_baseline_means(metric))
        if paired_count < MIN_PAIRED_FRACTION * covered_count:
            message = (
                f"only {paired_count:,} of the baseline's {covered_count:,} cases "
                "were scored there and are unchanged"
            )
            return PairingFailure(message, self._build_hint(metric, covered_count))
        return None

    def _build_hint(self, metric: str, covered_count: int) -> str:
        """Return the hint for too few paired cases.

        It attributes them to errors if the baseline has usable scores for less than `MIN_PAIRED_FRACTION` of
        `covered_count` cases, and otherwise to edited or removed cases.
        """
        if count_values(self.get_baseline_means(metric)) < MIN_PAIRED_FRACTION * covered_count:
            return f"It had errors, so {_NEW_BASELINE_HINT}"
        return (
            f"If this change edits or removes those cases, {_APPROVAL_HINT}; "
            "to compare, run the base's code on "
            f"the new cases and name that run with --baseline. Otherwise {_NEW_BASELINE_HINT}"
        )

    def get_baseline_means(self, metric: str) -> Column:
        """Return the baseline's case means for `metric`, indexed by baseline row.

        Errors are dropped, because counting them as worst scores would mask a regression.
        """
        return self.baseline.get_case_means(metric, drop_errors=True)

    def _get_aligned_baseline_means(self, metric: str) -> Column:
        """Return the baseline's case means for `metric`, indexed by current row, with None if unpaired."""
        if metric not in self._aligned_means:
            baseline_means = self.get_baseline_means(metric)
            column = self._aligned_means[metric] = [None] * len(self.current.table.cases)
            for row, baseline_row in self.get_row_map(metric).items():
                column[row] = baseline_means[baseline_row]
            for row, (baseline_values, _) in self._match_replayed_trials(metric).items():
                column[row] = compute_mean(baseline_values)
        return self._aligned_means[metric]

    def _match_replayed_trials(self, metric: str) -> dict[int, tuple[list[float], list[float]]]:
        """For each replayed row, return its baseline and current values in the trials that the run has.

        A replayed trial shares its provider responses with that trial of the baseline. Against the mean of
        all the baseline's trials, a case would differ by chance although nothing changed. A row is omitted if
        the baseline lacks one of its trials.
        """
        if not self._replayed_rows or parse_pass_k(metric):
            return {}
        current_columns, row_map = self.current.get_columns(metric), self.get_row_map(metric)
        baseline_columns, matches = self.baseline.get_columns(metric, drop_errors=True), {}
        for row in self._replayed_rows & row_map.keys():
            current_values = [value for column in current_columns if (value := column[row]) is not None]
            baseline_values = [
                value
                for baseline_column, column in zip(baseline_columns, current_columns, strict=False)
                if column[row] is not None and (value := baseline_column[row_map[row]]) is not None
            ]
            if len(baseline_values) == len(current_values) > 0:
                matches[row] = baseline_values, current_values
        return matches

    def _remove_unchanged_variance(
        self, metric: str, rows: Sequence[int], samples: PairedSamples
    ) -> PairedSamples:
        """Return the `samples` of `rows`, with one constant for each unchanged case that has equal scores."""
        constant_rows = {
            row
            for row, (baseline_values, current_values) in self._match_replayed_trials(metric).items()
            if row in self._unchanged_rows and baseline_values == current_values
        }
        return (
            [
                ([current[0]] * len(baseline), [current[0]] * len(current))
                if row in constant_rows
                else (baseline, current)
                for row, (baseline, current) in zip(rows, samples, strict=True)
            ]
            if constant_rows
            else samples
        )

    def list_score_pairs(self, metric: str, rows: Sequence[int]) -> list[tuple[int, float, float]]:
        """Return (row, baseline mean, current mean) for each of `rows` that both runs scored on `metric`."""
        baseline_means = self._get_aligned_baseline_means(metric)
        current_means = self.current.get_case_means(metric)
        return [
            (row, baseline_score, current_score)
            for row in rows
            if (baseline_score := baseline_means[row]) is not None
            and (current_score := current_means[row]) is not None
        ]

    def compute_change(self, metric: str, tag: str | None) -> MetricChange | PairingFailure:
        """Return the change of `metric` on the cases with `tag`, or on all cases if `tag` is None.

        The variance is estimated between trials if possible, and otherwise across cases, as in a paired
        t-test. Return a `PairingFailure` if the baseline is unusable for `metric`, or if it scored less than
        `MIN_PAIRED_FRACTION` of the cases that it is expected to cover.
        """
        if failure := self._find_pairing_failure(metric):
            return failure
        current_means = self.current.get_case_means(metric)
        baseline_means = self._get_aligned_baseline_means(metric)
        row_map = self.get_row_map(metric)
        covered_rows = [row for row in self.current.get_rows(tag) if current_means[row] is not None]
        paired_rows = [row for row in covered_rows if baseline_means[row] is not None]
        unpaired_rows = (
            set(covered_rows).difference(paired_rows) if len(paired_rows) < len(covered_rows) else set()
        )
        expected_count = len(paired_rows) + sum(
            row in row_map or row in self._base_rows for row in unpaired_rows
        )
        if not paired_rows or len(paired_rows) < MIN_PAIRED_FRACTION * expected_count:
            message = f"the baseline scored only {len(paired_rows):,} of its {len(covered_rows):,} cases"
            return PairingFailure(message, self._build_hint(metric, 0))
        baseline_rows = [row_map[row] for row in paired_rows]
        baseline_scores = select_values(baseline_means, paired_rows)
        current_scores = select_values(current_means, paired_rows)
        baseline_columns = self.baseline.get_columns(metric, drop_errors=True)
        current_columns = self.current.get_columns(metric)
        definition = self.current.definitions[metric]
        sign = 1 if definition.better == "higher" else -1
        # A positive difference is an improvement.
        operands = (current_scores, baseline_scores) if sign > 0 else (baseline_scores, current_scores)
        differences = list(map(sub, *operands, strict=True))
        trial_estimate = None
        if quantile := PERCENTILES.get(metric):
            baseline_percentiles = compute_trial_percentiles(baseline_columns, baseline_rows, quantile)
            current_percentiles = compute_trial_percentiles(current_columns, paired_rows, quantile)
            baseline_value = compute_mean(baseline_percentiles)
            current_value = compute_mean(current_percentiles)
            null_standard_error = sqrt(2) * max(0.0, current_value - baseline_value)
            if self._estimator:
                trial_estimate = estimate_latency_variance(
                    baseline_percentiles, current_percentiles, self._estimator
                )
        else:
            baseline_value, current_value = compute_mean(baseline_scores), compute_mean(current_scores)
            null_standard_error = _compute_null_standard_error(differences)
            has_repeated_trials = len(baseline_columns) + len(current_columns) > 2
            if self._estimator and has_repeated_trials and not parse_pass_k(metric):
                baseline_samples = collect_signed_samples(baseline_columns, baseline_rows, sign)
                current_samples = collect_signed_samples(current_columns, paired_rows, sign)
                samples = list(zip(baseline_samples, current_samples, strict=True))
                trial_estimate = self._estimator(
                    self._remove_unchanged_variance(metric, paired_rows, samples), 0.0
                )
        return MetricChange(
            better=definition.better,
            baseline=baseline_value,
            current=current_value,
            variance_estimate=trial_estimate or estimate_paired_variance(differences),
            baseline_trial_count=len(self.baseline.list_trial_indexes(metric)),
            trial_count=len(self.current.list_trial_indexes(metric)),
            paired_count=len(paired_rows),
            excluded_count=len(unpaired_rows & row_map.keys()),
            covered_count=len(covered_rows),
            score_range=get_score_range(definition),
            null_standard_error=null_standard_error,
            differences=array("d", differences),
            has_cached_trials=any(trial.is_excluded for trial in self.current.table.trials),
        )


def _compute_null_standard_error(differences: list[float]) -> float:
    """Return the standard error of the mean of `differences`, if they are symmetric about zero.

    Only the negative differences are used, each counted twice, so that an improvement cannot increase it.
    """
    sum_of_squares = fsum([difference * difference for difference in differences if difference < 0])
    return sqrt(2 * sum_of_squares) / len(differences)


def get_score_range(definition: MetricDefinition) -> float:
    """Return the maximum minus the minimum of the scale in `definition`, or 0 if it is unbounded."""
    return 0.0 if definition.max is None else definition.max - definition.min


def collect_signed_samples(columns: list[Column], rows: Sequence[int], sign: int) -> list[Sequence[float]]:
    """Return the per-trial values of each of `rows`, negated if `sign` is negative.

    `columns` has one column per trial. Missing values are omitted.
    """
    if sign < 0:
        columns = [[value and -value for value in column] for column in columns]
    values_by_row = group_values_by_case(columns)
    return [values_by_row[row] for row in rows]
