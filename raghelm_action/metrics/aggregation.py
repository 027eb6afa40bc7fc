"""Aggregation of a score table into metric values. A failed call counts, with the worst score."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import comb, fsum
from operator import countOf, ne
from types import NoneType
from typing import Any, cast

from raghelm_action.contracts.errors import ErrorKind
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.scorecard import MetricValue
from raghelm_action.metrics.catalog import PERCENTILES, parse_pass_k
from raghelm_action.metrics.statistics import (
    compute_mean,
    compute_mean_interval,
    compute_percentile,
    compute_percentile_interval,
)
from raghelm_action.metrics.table import Column, ScoreTable
from raghelm_action.scanning.redaction import format_redacted_hash


def select_values(column: Column, rows: Iterable[int]) -> list[float]:
    """Return the values of `column` at `rows`, without those that are None."""
    return [value for row in rows if (value := column[row]) is not None]


def count_values(column: Column) -> int:
    """Return the number of values in `column` that are not None."""
    return len(column) - countOf(map(type, column), NoneType)


def _has_missing_values(columns: Sequence[Column]) -> bool:
    return any(count_values(column) < len(column) for column in columns)


def group_values_by_case(columns: Sequence[Column]) -> list[Sequence[float]]:
    """Return each row's values across `columns`, without those that are None."""
    rows: list[Any] = list(zip(*columns, strict=True))
    if _has_missing_values(columns):
        return [[value for value in row if value is not None] for row in rows]
    return rows


def compute_row_means(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    if not _has_missing_values(columns):
        return [total / len(columns) for total in map(fsum, zip(*cast(Any, columns), strict=True))]
    return [fsum(values) / len(values) if values else None for values in group_values_by_case(columns)]


def compute_trial_percentiles(columns: Sequence[Column], rows: Sequence[int], quantile: float) -> list[float]:
    return [
        compute_percentile(sorted(values), quantile)
        for column in columns
        if (values := select_values(column, rows))
    ]


class MetricAggregator:
    """Computes metric values from a score table, and caches them.

    `gated_metrics` has the metric and tag of each gate: a missing score is an error only where a gate needs
    it. `tag_overrides` replaces the tags of cases, by case id.
    """

    def __init__(
        self,
        table: ScoreTable,
        definitions: Mapping[str, MetricDefinition],
        gated_metrics: Iterable[tuple[str, str | None]] = (),
        tag_overrides: Mapping[str, tuple[str, ...]] | None = None,
        excluded_case_ids: Iterable[str] = (),
    ) -> None:
        self.table, self.definitions, self._gated_metrics = table, definitions, list(gated_metrics)
        self._missing_field_cache: dict[tuple[str, str | None], set[int]] = {}
        self.all_rows = list(range(len(table.cases)))
        if excluded_ids := set(excluded_case_ids):
            self.all_rows = [row for row in self.all_rows if table.cases[row].id not in excluded_ids]
        self._tag_overrides = tag_overrides or {}
        self._column_cache: dict[tuple[str, bool], list[Column]] = {}
        self._source_cache: dict[str, tuple[list[Column], bool]] = {}
        # Keyed by the `id` of a list in `_column_cache`. Metrics with the same source share that list if it
        # has no errors.
        self._mean_cache: dict[int, Column] = {}
        self._value_cache: dict[tuple[str, str | None], MetricValue | None] = {}

    @cached_property
    def rows_by_tag(self) -> dict[str, list[int]]:
        rows_by_tag: dict[str, list[int]] = {}
        for row in self.all_rows:
            case = self.table.cases[row]
            if tags := self._tag_overrides.get(case.id, case.tags):
                for tag in dict.fromkeys(tags):
                    rows_by_tag.setdefault(tag, []).append(row)
        return rows_by_tag

    def get_rows(self, tag: str | None) -> list[int]:
        """Return the indexes of the rows with `tag`, or of all rows if `tag` is None.

        Evidence stores only the hash of a tag that is not publishable, so the hash also matches.
        """
        return (
            self.all_rows
            if tag is None
            else self.rows_by_tag.get(tag) or self.rows_by_tag.get(format_redacted_hash(tag), [])
        )

    def get_measured_rows(self, metric: str, tag: str | None) -> list[int]:
        """Return the rows with `tag` that count towards the value of `metric`.

        A known failure counts only towards the rates of errors and retries.
        """
        rows = self.get_rows(tag)
        if not self.known_failure_rows or metric in ("error_rate", "retry_rate"):
            return rows
        return [row for row in rows if row not in self.known_failure_rows]

    @cached_property
    def known_failure_rows(self) -> set[int]:
        return {row for row in self.all_rows if self.table.cases[row].known_failure}

    def get_source_metric(self, metric: str) -> str:
        """Return the per-case score that `metric` is derived from, or else `metric`."""
        definition = self.definitions.get(metric)
        return definition.source if definition and definition.source else metric

    def list_trial_indexes(self, metric: str) -> list[int]:
        """Return the indexes of the trials in which `metric` was requested."""
        source_metric = self.get_source_metric(metric)
        return [
            trial_index
            for trial_index, trial in enumerate(self.table.trials)
            if trial.not_run.get(source_metric) != trial.recorded_rows and not trial.is_excluded
        ]

    @cached_property
    def errors_by_trial(self) -> list[dict[int, ErrorKind]]:
        """For each trial, the error kind of each row that counts towards `error_rate`."""
        errors_by_trial = [dict(trial.errors) for trial in self.table.trials]
        for metric, tag in self._gated_metrics:
            source_metric = self.get_source_metric(metric)
            columns, has_errors = self._get_source_columns(source_metric)
            if not has_errors:
                continue
            for trial_errors, trial, column in zip(errors_by_trial, self.table.trials, columns, strict=True):
                for row in [row for row in self.get_rows(tag) if column[row] != column[row]]:
                    trial_errors.setdefault(
                        row, trial.score_errors.get(row, {}).get(source_metric, "missing_field")
                    )
        return errors_by_trial

    def get_rows_missing_field(self, metric: str, tag: str | None) -> set[int]:
        """Return the rows with `tag` whose response lacks, in any trial, a field that `metric` needs."""
        key = self.get_source_metric(metric), tag
        if key not in self._missing_field_cache:
            columns, _ = self._get_source_columns(key[0])
            self._missing_field_cache[key] = {
                row
                for trial, column in zip(self.table.trials, columns, strict=True)
                for row in self.get_rows(tag)
                if column[row] != column[row]
                and row not in trial.errors
                and trial.score_errors.get(row, {}).get(key[0], "missing_field") == "missing_field"
            }
        return self._missing_field_cache[key]

    @cached_property
    def errored_rows(self) -> dict[int, ErrorKind]:
        return {row: kind for trial_errors in self.errors_by_trial for row, kind in trial_errors.items()}

    def get_columns(self, metric: str, *, drop_errors: bool = False) -> list[Column]:
        """Return the column of `metric` for each trial.

        An error has the worst score, or None with `drop_errors` or if the metric has no worst score.
        """
        if (metric, drop_errors) not in self._column_cache:
            self._column_cache[metric, drop_errors] = self._build_columns(metric, drop_errors)
        return self._column_cache[metric, drop_errors]

    def get_case_means(self, metric: str, *, drop_errors: bool = False) -> Column:
        columns = self.get_columns(metric, drop_errors=drop_errors)
        if id(columns) not in self._mean_cache:
            self._mean_cache[id(columns)] = compute_row_means(columns)
        return self._mean_cache[id(columns)]

    def get_value(self, metric: str, tag: str | None = None) -> MetricValue | None:
        """Return the value of `metric` over the cases with `tag`, or None if it covers no case."""
        if (metric, tag) not in self._value_cache:
            self._value_cache[metric, tag] = (
                self._compute_value(metric, tag) if metric in self.definitions else None
            )
        return self._value_cache[metric, tag]

    def _compute_value(self, metric: str, tag: str | None) -> MetricValue | None:
        rows, definition = self.get_measured_rows(metric, tag), self.definitions[metric]
        values = select_values(self.get_case_means(metric), rows)
        if not values:
            return None
        if metric in PERCENTILES:
            columns = self.get_columns(metric)
            value = compute_mean(compute_trial_percentiles(columns, rows, PERCENTILES[metric]))
            pooled_values = sorted(chain.from_iterable(select_values(column, rows) for column in columns))
            low, high = compute_percentile_interval(pooled_values, PERCENTILES[metric])
            return MetricValue(value=value, n=len(values), low=min(low, value), high=max(high, value))
        bounds = compute_mean_interval(values, definition.min, definition.max) or (None, None)
        return MetricValue(value=compute_mean(values), n=len(values), low=bounds[0], high=bounds[1])

    def _get_source_columns(self, source_metric: str) -> tuple[list[Column], bool]:
        """Return the table's unmodified columns of `source_metric`, and whether any value is NaN."""
        if source_metric not in self._source_cache:
            columns = self.table.get_columns(source_metric)
            self._source_cache[source_metric] = (
                columns,
                any(any(map(ne, column, column, strict=True)) for column in columns),
            )
        return self._source_cache[source_metric]

    def _build_columns(self, metric: str, drop_errors: bool) -> list[Column]:
        if drop_errors and metric in ("error_rate", "retry_rate"):
            return self.get_columns(metric)
        if metric == "error_rate":
            return self._build_indicator_columns(self.errors_by_trial)
        if metric == "retry_rate":
            return self._build_indicator_columns([trial.retried for trial in self.table.trials])
        if k := parse_pass_k(metric):
            return [self._compute_pass_k(self.get_source_metric(metric), k, drop_errors)]
        worst_score = None if drop_errors else self.definitions[metric].worst
        columns, has_errors = self._get_source_columns(self.get_source_metric(metric))
        if not has_errors:
            return columns
        return [[value if value == value else worst_score for value in column] for column in columns]

    def _build_indicator_columns(self, flagged_rows_by_trial: Sequence[Iterable[int]]) -> list[Column]:
        """Return a column for each trial: 1 for a flagged row, 0 for another, and None for a row with no
        call.
        """
        columns, case_count = [], len(self.table.cases)
        for flagged_rows, trial in zip(flagged_rows_by_trial, self.table.trials, strict=True):
            column: Column = [0.0] * case_count
            for row in flagged_rows:
                column[row] = 1.0
            for row in (
                set(range(case_count)) - trial.recorded_rows if len(trial.recorded_rows) < case_count else ()
            ):
                column[row] = None
            columns.append(column)
        return columns

    def _compute_pass_k(self, source_metric: str, k: int, drop_errors: bool) -> Column:
        """Return, for each case, the probability that `k` of its trials, drawn without replacement, all
        succeed.
        """
        if source_metric not in self.definitions or len(self.table.trials) < k:
            return [None] * len(self.table.cases)
        best_score = self.definitions[source_metric].best

        def compute_probability(scores: tuple[float | None, ...]) -> float | None:
            trial_scores = [score for score in scores if score is not None]
            if not trial_scores or (
                drop_errors and (len(trial_scores) < k or any(score != score for score in trial_scores))
            ):
                return None
            # A case with fewer than k trials cannot have k successes.
            return (
                comb(sum(score == best_score for score in trial_scores), k) / comb(len(trial_scores), k)
                if len(trial_scores) >= k
                else 0.0
            )

        return list(map(compute_probability, zip(*self.table.get_columns(source_metric), strict=True)))
