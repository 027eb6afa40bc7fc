"""One case's scores over the runs of each series, and the commit at which they last changed."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from pydantic_core import from_json
from sqlalchemy import Connection, select

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.scorecard import MetricValue
from raghelm_action.metrics.catalog import is_custom_score
from raghelm_action.metrics.formatting import format_count, format_distinct_values, format_metric_value
from raghelm_action.observability.change_point import find_last_change, is_noisy
from raghelm_action.observability.runs import RunFilter, StoredRun, build_case_condition
from raghelm_action.observability.series import RunSeries, list_runs_by_series
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.observability.tables import case_scores, manifests
from raghelm_action.observability.trends import Trend, TrendPoint

# How many of a series' newest runs are searched for a change.
_MAX_SEARCHED_RUNS = 1000

type ChangeCause = Literal["error", "metric_changed", "case_edited", "same_commit"]

_CAUSE_SENTENCES: dict[ChangeCause | None, str] = {
    "error": " A call ended in an error, which counts as the worst score.",
    "metric_changed": " The metric's definition changed too.",
    "case_edited": " The case was edited.",
    "same_commit": " Both runs are of that commit, so the cause is outside the repository.",
    None: "",
}


@dataclass(slots=True)
class CaseResult:
    """The traces of a case in one run."""

    run_id: str
    is_released: bool
    case_hash: str
    # By metric, the score of each trial. None is an error.
    scores: dict[str, list[float | None]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def get_scores(self, metric: str, definition: MetricDefinition) -> list[float]:
        """Return the scores of `metric`. As in a gate, an error has the worst score, if there is one."""
        scores = (definition.worst if score is None else score for score in self.scores.get(metric, ()))
        return [score for score in scores if score is not None]

    def format_scores(self, metric: str, definition: MetricDefinition) -> str:
        """Format the mean score of `metric`, and its range if the trials differ."""
        if not (scores := self.get_scores(metric, definition)):
            return ""
        mean, low, high = (
            format_metric_value(metric, value) for value in (fmean(scores), min(scores), max(scores))
        )
        return mean if low == high else f"{mean} ({low} to {high})"

    @property
    def error_text(self) -> str:
        return ", ".join(dict.fromkeys(self.errors))


@dataclass(frozen=True)
class CaseChange:
    before: float
    after: float
    previous_run: StoredRun
    run: StoredRun
    cause: ChangeCause | None


@dataclass(frozen=True)
class MetricFinding:
    """The last change of a case's score on one metric, among the released runs of a series."""

    metric: str
    run_count: int
    is_noisy: bool
    change: CaseChange | None

    def __str__(self) -> str:
        runs = f"{format_count(self.run_count, 'run')} of clean commits"
        if not (change := self.change):
            if self.is_noisy:
                return f"{self.metric} varies, with no significant change in {runs}."
            if self.run_count < 2:
                return f"{self.metric} needs 2 runs of clean commits to show a change."
            return f"{self.metric} has not changed in {runs}."
        before, after = format_distinct_values(self.metric, change.before, change.after)
        subject = f"{self.metric} varies. Its mean" if self.is_noisy else self.metric
        return (
            f"{subject} {'fell' if change.after < change.before else 'rose'} from {before} to {after} "
            f"{'at about' if self.is_noisy else 'at'} {change.run.source or f'run {change.run.run_id}'} "
            f"on {change.run.started_at:%Y-%m-%d}.{_CAUSE_SENTENCES[change.cause]}"
        )


@dataclass(frozen=True)
class CaseSeries:
    series: RunSeries
    # Newest first.
    results: list[tuple[StoredRun, CaseResult]]
    # The per-case metrics that the newest run's gates are computed from, and that scored the case.
    definitions: dict[str, MetricDefinition]
    findings: list[MetricFinding]

    def compute_trends(self) -> list[Trend]:
        """Return a trend for each metric. A point's interval is the range of the run's trials."""
        trends = []
        for metric, definition in self.definitions.items():
            points = [
                TrendPoint(
                    run,
                    MetricValue(value=fmean(scores), n=1, low=min(scores), high=max(scores)),
                    run.get_metric_definition(metric),
                )
                for run, result in reversed(self.results)
                if (scores := result.get_scores(metric, definition))
            ]
            is_current = points and points[-1].run is self.results[0][0]
            trends.append(Trend(metric, points, None, points[-1] if is_current else None))
        return trends


def list_case_series(store: EvidenceStore, run_filter: RunFilter, limit: int) -> list[CaseSeries]:
    """Return each series that has the case `run_filter.case_ids`, with its newest `limit` results."""
    all_series = []
    with store.database.read() as connection:
        for series, runs in list_runs_by_series(store, run_filter, limit).items():
            results = _load_results(connection, series, run_filter, max(limit, _MAX_SEARCHED_RUNS))
            listed_results = [(run, results[run.run_id]) for run in runs if run.run_id in results]
            if not listed_results:
                continue
            definitions = {
                metric: definition
                for metric, definition in _get_gated_definitions(runs).items()
                if any(metric in result.scores for _, result in listed_results)
            }
            released_results = [result for result in results.values() if result.is_released]
            findings = [
                _build_finding(store, metric, definition, released_results)
                for metric, definition in definitions.items()
                # An amount such as latency differs in every run.
                if definition.max is not None
            ]
            all_series.append(CaseSeries(series, listed_results, definitions, findings))
    return all_series


def _load_results(
    connection: Connection, series: RunSeries, run_filter: RunFilter, limit: int
) -> dict[str, CaseResult]:
    """Return the case's result in the newest `limit` runs of `series` by run id, oldest first."""
    criteria = series._asdict()
    if run_filter.release_candidate is not None:
        criteria["release_candidate"] = run_filter.release_candidate
    runs = (
        select(manifests.c.run_id, manifests.c.unreleased, manifests.c.created_at)
        .filter_by(**criteria)
        .where(build_case_condition(manifests))
        .order_by(manifests.c.created_at.desc())
        .limit(limit)
        .subquery()
    )
    query = (
        select(runs.c.run_id, runs.c.unreleased, *case_scores.c["case_hash", "error", "scores"])
        .join(case_scores, case_scores.c.run_id == runs.c.run_id)
        .where(case_scores.c.case_id.in_(run_filter.case_ids))
        .order_by(runs.c.created_at, runs.c.run_id, case_scores.c.pass_number)
    )
    results: dict[str, CaseResult] = {}
    for run_id, unreleased, case_hash, error, scores in connection.execute(
        query, {"case_ids": run_filter.case_ids}
    ):
        result = results.setdefault(run_id, CaseResult(run_id, not unreleased, case_hash))
        result.errors += [error] if error else []
        for metric, score in from_json(scores).items():
            result.scores.setdefault(metric, []).append(None if error else score)
    return results


def _get_gated_definitions(runs: Sequence[StoredRun]) -> dict[str, MetricDefinition]:
    """Return the definition of each gate's source metric, in the newest of `runs` that is intact."""
    definitions = {}
    if run := next((run for run in runs if not run.integrity_errors), None):
        for check in run.scorecard.checks:
            if check.metric and (definition := run.get_metric_definition(check.metric)):
                source = definition.source or check.metric
                definitions[source] = run.get_metric_definition(source) or definition
    return definitions


def _build_finding(
    store: EvidenceStore, metric: str, definition: MetricDefinition, results: Sequence[CaseResult]
) -> MetricFinding:
    scored_results = [
        (result, scores) for result in results if (scores := result.get_scores(metric, definition))
    ]
    scores_by_run = [scores for _, scores in scored_results]
    finding = MetricFinding(metric, len(scores_by_run), is_noisy(scores_by_run), None)
    if not (point := find_last_change(scores_by_run)):
        return finding
    previous_result, result = (scored_results[index][0] for index in (point.run_index - 1, point.run_index))
    previous_run, run = (
        store.get_latest_run(RunFilter(run_id=entry.run_id)) for entry in (previous_result, result)
    )
    assert previous_run
    assert run
    # Hashes under different keys are not comparable, and the definition of a custom score has one.
    has_same_key = len({entry.manifest and entry.manifest.hash_key_id for entry in (previous_run, run)}) == 1
    causes: dict[ChangeCause, bool] = {
        "error": None in (*previous_result.scores[metric], *result.scores[metric]),
        "metric_changed": (has_same_key or not is_custom_score(metric))
        and not (run.get_metric_definition(metric) or definition).is_comparable_to(
            previous_run.get_metric_definition(metric) or definition
        ),
        "case_edited": has_same_key and previous_result.case_hash != result.case_hash,
        "same_commit": not finding.is_noisy
        and run.git_sha is not None
        and run.git_sha == previous_run.git_sha,
    }
    cause = next((cause for cause, applies in causes.items() if applies), None)
    return replace(finding, change=CaseChange(point.before, point.after, previous_run, run, cause))
