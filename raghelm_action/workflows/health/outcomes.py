"""Finds flaky and always failing cases, and known failures that pass, from the scores of recent runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from math import isnan
from statistics import fmean
from typing import NamedTuple

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Policy
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.edits.known_failures import find_passing_rows
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.gate.rules import assess_evidence
from raghelm_action.metrics.table import Trial
from raghelm_action.workflows.health.findings import Finding, build_finding

# The pseudo-metric that a call fails if it ends in an error.
_CALL = "the call"
_MIN_FAILURE_COUNT = 2

# For each trial, whether a case passed a metric. None for a score between passing and failing.
type Outcomes = list[bool | None]


class _CaseOutcome(NamedTuple):
    case_id: str
    metric: str
    version: Hashable
    has_passed: bool | None


class OutcomeHistory:
    """The outcomes of `cases` on each check and gated quality metric. Add runs from newest to oldest."""

    def __init__(self, cases: Sequence[Case], policy: Policy) -> None:
        self._cases, self._policy = cases, policy
        self._definitions: dict[str, MetricDefinition] = {}
        # By case id, then by metric, then by the version of the target.
        self._outcomes: dict[str, dict[str, dict[Hashable, Outcomes]]] = {}
        # By the id of a known failure, whether it passed in the newest run that has it.
        self._is_fixed: dict[str, bool] = {}
        self.run_ids: list[str] = []
        # By the id of a run that was replayed, the outcomes of the unchanged cases of its newest replay.
        self._replayed_outcomes: dict[str, list[_CaseOutcome]] = {}

    def add_run(self, bundle: Bundle) -> None:
        """Add the outcomes of the cases that have not been edited since `bundle`."""
        manifest, table = bundle.manifest, bundle.evidence.table
        self.run_ids.append(manifest.run_id)
        # Nothing shows that a remote target ran the same code in two runs.
        inputs = None if manifest.target.remote else manifest.target.inputs
        version = (inputs, manifest.target.recorded) if inputs else manifest.run_id
        cases_by_row = {
            row: case
            for case in self._cases
            if (row := table.row_indexes.get(case.id)) is not None
            and table.cases[row].content_hash == case.content_hash
        }
        if marked_rows := {row for row, case in cases_by_row.items() if case.known_failure}:
            passing_rows = find_passing_rows(assess_evidence(bundle.evidence), marked_rows)
            for row in marked_rows:
                self._is_fixed.setdefault(cases_by_row[row].id, row in passing_rows)
        self._replayed_outcomes.pop(manifest.run_id, None)
        replayed_outcomes: list[_CaseOutcome] = []
        if manifest.providers and manifest.providers.replayed_from:
            self._replayed_outcomes.setdefault(manifest.providers.replayed_from, replayed_outcomes)

        def record_outcome(trial: Trial, row: int, metric: str, has_passed: bool | None) -> None:
            outcome = _CaseOutcome(cases_by_row[row].id, metric, version, has_passed)
            if row in trial.unchanged:
                replayed_outcomes.append(outcome)
            else:
                self._add_outcome(outcome)

        # An outage says nothing about a case, and a cached response is no repetition.
        trials = [
            (trial, (cases_by_row.keys() & trial.recorded_rows) - trial.cache_hits.keys())
            for trial in table.trials
            if 2 * len(trial.errors) <= len(trial.recorded_rows)
        ]
        for trial, rows in trials:
            for row in rows:
                record_outcome(trial, row, _CALL, row not in trial.errors)
        for metric, definition in self._select_metrics(manifest.eval.metrics).items():
            thresholds = self._collect_thresholds(metric, definition)
            for trial, rows in trials:
                column = trial.get_column(metric, len(table.cases))
                scores = {
                    row: _normalize_score(score, definition)
                    for row in rows
                    if (score := column[row]) is not None and not isnan(score)
                }
                mean_score = fmean(scores.values() or [0])
                for row, score in scores.items():
                    case = cases_by_row[row]
                    tags = (None, *case.tags, *case.unkeyed_tags)
                    if case_thresholds := [thresholds[tag] for tag in tags if tag in thresholds]:
                        outcome = _classify_score(score, max(case_thresholds) or mean_score)
                        record_outcome(trial, row, metric, outcome)

    def add_replayed_outcomes(self) -> None:
        """Add the outcomes of unchanged cases that copy a run which was not added. Call it last.

        They are no repetitions, so they count only in place of that run's.
        """
        for outcome in chain.from_iterable(self._replayed_outcomes.values()):
            self._add_outcome(outcome)

    def count_unscored_cases(self) -> int:
        return len(self._cases) - len(self._outcomes)

    def iter_findings(self) -> Iterator[Finding]:
        for case in self._cases:
            if finding := _classify_case(case, self._outcomes.get(case.id, {})):
                yield finding
            elif self._is_fixed.get(case.id):
                yield build_finding("known_failure_passes", [case], "it passed every pass of its newest run")

    def _add_outcome(self, outcome: _CaseOutcome) -> None:
        case_id, metric, version, has_passed = outcome
        by_metric = self._outcomes.get(case_id) or self._outcomes.setdefault(case_id, defaultdict(dict))
        by_metric[metric].setdefault(version, []).append(has_passed)

    def _select_metrics(self, definitions: dict[str, MetricDefinition]) -> dict[str, MetricDefinition]:
        """Return the checks and gated quality metrics in `definitions` that the newer runs scored alike."""
        gated_names = [name for name in self._policy.metrics if name in definitions]
        return {
            name: definitions[name]
            for name in (*(definitions[name].source or name for name in gated_names), *CASE_CHECKS)
            if is_quality_metric(name, definitions.get(name))
            and self._definitions.setdefault(name, definitions[name]).is_comparable_to(definitions[name])
        }

    def _collect_thresholds(self, metric: str, definition: MetricDefinition) -> dict[str | None, float]:
        """Return the normalized threshold of `metric` by tag. It is 0 if no gate sets one."""
        thresholds: dict[str | None, float] = {}
        for gate in self._policy.gates:
            if gate.metric == metric:
                limit = gate.min if definition.better == "higher" else gate.max
                threshold = 0 if limit is None else _normalize_score(limit, definition)
                thresholds[gate.tag] = max(threshold, thresholds.get(gate.tag, 0))
        return {None: 0} | thresholds if metric in CASE_CHECKS or not thresholds else thresholds


def _normalize_score(score: float, definition: MetricDefinition) -> float:
    """Map `score` to the range from 0 for the worst score to 1 for the best."""
    worst, best = definition.worst or 0, definition.best or 0
    return (score - worst) / (best - worst)


def _classify_score(score: float, threshold: float) -> bool | None:
    """Return True at `threshold`, False below half of it, and None between.

    A threshold applies to a mean, so a case that is slightly below it is ordinary.
    """
    if score < max(threshold / 2, FLOAT_TOLERANCE):
        return False
    return True if score > threshold - FLOAT_TOLERANCE else None


def _classify_case(case: Case, outcomes_by_metric: dict[str, dict[Hashable, Outcomes]]) -> Finding | None:
    for metric, outcomes_by_version in outcomes_by_metric.items():
        outcomes = list(chain.from_iterable(outcomes_by_version.values()))
        if not case.known_failure and outcomes.count(False) == len(outcomes) >= _MIN_FAILURE_COUNT:
            return build_finding("always_failing", [case], f"{metric} failed in all {len(outcomes)} passes")
    for metric, outcomes_by_version in outcomes_by_metric.items():
        for outcomes in outcomes_by_version.values():
            if metric != _CALL and True in outcomes and False in outcomes:
                reason = (
                    f"{metric} failed in {outcomes.count(False)} of {len(outcomes)} passes of the same code"
                )
                return build_finding("flaky", [case], reason)
    return None
