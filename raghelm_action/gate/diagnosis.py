"""List the cases that explain a verdict, and the differences between the run and its baseline."""

from collections.abc import Iterable, Iterator
from functools import partial
from heapq import nsmallest
from math import inf
from typing import NamedTuple

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import CaseList, Check, Diagnosis, TagChange
from raghelm_action.gate.answering_models import describe_model_changes
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.baseline_validity import get_passing_score, is_quality_metric
from raghelm_action.gate.builtin_checks import iter_failed_case_checks
from raghelm_action.gate.causes import CauseAnalyzer
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.pairing import MetricChange, Pairing
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.gate.rules import assess_evidence
from raghelm_action.metrics.formatting import format_count, format_truncated_list
from raghelm_action.metrics.statistics import compute_mean

MAX_LISTED_CASES = 50
_MAX_LISTED_TAGS = 10


class NotableScore(NamedTuple):
    """One case's score on one metric, as a candidate for a case list of the diagnosis."""

    # The sort key. It is a fraction of the metric's range, so that different metrics can be ranked together.
    magnitude: float
    row: int
    metric: str
    baseline: float | None = None


class ListedGate(NamedTuple):
    """A gate whose cases the diagnosis lists."""

    gate: Gate
    # The range that normalizes the metric's scores. It is negative if lower is better.
    signed_range: float


def diagnose(assessment: Assessment, max_cases: int = MAX_LISTED_CASES) -> Diagnosis:
    """Return the worst and the flaky cases and, given a baseline, the cases, tags and inputs that changed."""
    gates, analyzer = list(_select_gates(assessment)), CauseAnalyzer(assessment)
    build_case_list = partial(_build_case_list, assessment, analyzer, max_cases)
    diagnosis = Diagnosis(
        worst=build_case_list(iter_worst_scores(assessment, gates)),
        flaky=build_case_list(iter_flaky_scores(assessment, gates)),
        label_problems=list(_iter_label_warnings(assessment, analyzer)),
    )
    if assessment.pairing and assessment.evidence.baseline:
        comparable_gates = [
            listed
            for listed in gates
            if isinstance(assessment.get_change(listed.gate.metric, listed.gate.tag), MetricChange)
        ]
        diagnosis.worse = build_case_list(iter_changed_scores(assessment.pairing, comparable_gates, -1))
        diagnosis.better = build_case_list(
            iter_changed_scores(assessment.pairing, comparable_gates, +1), explain=False
        )
        diagnosis.tags = _list_tag_changes(assessment.pairing, comparable_gates)
        diagnosis.differences = _list_run_differences(assessment.evidence.baseline, assessment.evidence)
    return diagnosis


def _iter_label_warnings(assessment: Assessment, analyzer: CauseAnalyzer) -> Iterator[str]:
    """Yield a warning if retrieval labels match no retrieved id, and one if labelled quotes are stale."""
    if analyzer.label_mismatch:
        yield (
            "No retrieved id or source matches any label: one label is {}, and retrieved ids look like {}. "
            "Return ids as the labels spell them, or label with quotes in `relevant_text`."
        ).format(*analyzer.label_mismatch)
    if stale_case_ids := assessment.evidence.manifest.eval.stale_labels:
        yield (
            f"Stale label in {format_count(len(stale_case_ids), 'case')}: "
            f"{format_truncated_list(stale_case_ids)}. "
            "The corpus no longer has a quote "
            "of its `relevant_text`. Update the quote, or restore the text."
        )


def _select_gates(assessment: Assessment) -> Iterator[ListedGate]:
    """Yield the gates that failed or were waived or, if there are none, all gates on bounded metrics.

    A passing gate on an unbounded metric, such as cost, is omitted because no case has a perfect score on it.
    """
    measured_gates = [
        (gate, check)
        for gate, check in zip(assessment.policy.gates, assessment.gate_checks, strict=True)
        if check.value is not None
    ]
    failing_gates = [
        (gate, check) for gate, check in measured_gates if check.status in (*FAILING_STATUSES, "waived")
    ]
    for gate, check in failing_gates or measured_gates:
        definition = assessment.aggregator.definitions[gate.metric]
        if definition.max is not None or failing_gates:
            yield build_listed_gate(gate, check, definition)


def build_listed_gate(gate: Gate, check: Check, definition: MetricDefinition) -> ListedGate:
    """Return `gate` with the range of its metric. For an unbounded metric, that is the value of `check`."""
    signed_range = (check.value or 1.0) if definition.max is None else definition.max - definition.min
    return ListedGate(gate, signed_range if definition.better == "higher" else -signed_range)


def iter_worst_scores(assessment: Assessment, gates: list[ListedGate]) -> Iterator[NotableScore]:
    """Yield each errored case with infinite magnitude, then each score in `gates` below the best score.

    For an unbounded metric, the best score is the gate's `max`.
    """
    for row in assessment.aggregator.errored_rows:
        yield NotableScore(inf, row, "error_rate")
    for gate, signed_range in gates:
        definition = assessment.aggregator.definitions[gate.metric]
        values = assessment.aggregator.get_case_means(gate.metric)
        best = definition.best if definition.max is not None else gate.max
        for row in assessment.aggregator.get_measured_rows(gate.metric, gate.tag):
            value = values[row]
            if value is not None and best is not None and (best - value) / signed_range > FLOAT_TOLERANCE:
                yield NotableScore((best - value) / signed_range, row, gate.metric)


def iter_flaky_scores(assessment: Assessment, gates: list[ListedGate]) -> Iterator[NotableScore]:
    """Yield each case whose score on a bounded metric varies between trials, with its normalized range."""
    for gate, signed_range in gates:
        columns = assessment.aggregator.get_columns(gate.metric)
        if len(columns) > 1 and assessment.aggregator.definitions[gate.metric].max is not None:
            for row in assessment.aggregator.get_rows(gate.tag):
                values = [value for column in columns if (value := column[row]) is not None]
                if values and max(values) - min(values) > FLOAT_TOLERANCE:
                    yield NotableScore((max(values) - min(values)) / abs(signed_range), row, gate.metric)


def iter_changed_scores(pairing: Pairing, gates: list[ListedGate], direction: int) -> Iterator[NotableScore]:
    """Yield each paired case that improved (`direction` is 1) or degraded (`direction` is -1)."""
    for gate, signed_range in gates:
        for row, baseline_score, current_score in pairing.list_score_pairs(
            gate.metric, pairing.current.get_rows(gate.tag)
        ):
            if (magnitude := direction * (current_score - baseline_score) / signed_range) > FLOAT_TOLERANCE:
                yield NotableScore(magnitude, row, gate.metric, baseline_score)


def _build_case_list(
    assessment: Assessment,
    analyzer: CauseAnalyzer,
    max_cases: int,
    scores: Iterable[NotableScore],
    *,
    explain: bool = True,
) -> CaseList:
    """Return the `max_cases` cases with the largest magnitude in `scores`, and the total count.

    Each case appears once, with its largest score. With `explain`, each note also has a cause.
    """
    largest_by_row: dict[int, NotableScore] = {}
    for score in scores:
        existing = largest_by_row.setdefault(score.row, score)
        if score.magnitude > existing.magnitude:
            largest_by_row[score.row] = score

    def get_sort_key(score: NotableScore) -> tuple[float, str, int, str]:
        """Return a key that sorts by descending magnitude, then by source location and case id."""
        case = assessment.evidence.table.cases[score.row]
        return -score.magnitude, case.file or "", case.line or 0, case.id

    top_scores = nsmallest(max_cases, largest_by_row.values(), key=get_sort_key)
    notes = [
        analyzer.build_note(score.row, score.metric, score.baseline, explain=explain) for score in top_scores
    ]
    return CaseList(total=len(largest_by_row), cases=notes)


def _list_tag_changes(pairing: Pairing, gates: list[ListedGate]) -> list[TagChange]:
    """Return the `_MAX_LISTED_TAGS` tags whose paired mean changed most, each with its largest change."""
    changes: list[tuple[float, TagChange]] = []
    for metric, signed_range in {listed.gate.metric: listed.signed_range for listed in gates}.items():
        for tag, rows in sorted(pairing.current.rows_by_tag.items()):
            if pairs := pairing.list_score_pairs(metric, rows):
                baseline_mean = compute_mean([pair[1] for pair in pairs])
                current_mean = compute_mean([pair[2] for pair in pairs])
                change = TagChange(
                    tag=tag, metric=metric, baseline=baseline_mean, current=current_mean, n=len(pairs)
                )
                changes.append((abs((current_mean - baseline_mean) / signed_range), change))
    largest_by_tag: dict[str, TagChange] = {}
    for magnitude, change in sorted(changes, key=lambda item: -item[0]):
        if magnitude > FLOAT_TOLERANCE:
            largest_by_tag.setdefault(change.tag, change)
    return list(largest_by_tag.values())[:_MAX_LISTED_TAGS]


def _list_run_differences(baseline: Baseline, current: Evidence) -> list[str]:
    """Return a line for each property of the system under test that differs from `baseline` to `current`."""
    baseline_properties = _collect_run_properties(baseline)
    current_properties = _collect_run_properties(current)
    return [
        f"{name}: {baseline_properties.get(name) or 'none'} → {current_properties.get(name) or 'none'}"
        for name in baseline_properties | current_properties
        if baseline_properties.get(name) != current_properties.get(name)
    ] + describe_model_changes(baseline.manifest.answering_models, current.manifest.answering_models)


def _collect_run_properties(run: Baseline | Evidence) -> dict[str, object]:
    """Return the models, prompts, retrieval settings and versions of `run`, by display name."""
    manifest = run.manifest
    retrieval, application = manifest.retrieval, manifest.target.application
    models = {name: model for name, model in manifest.models if model}
    return {
        **{
            f"{name} model": "/".join(filter(None, (model.provider, model.model)))
            for name, model in models.items()
        },
        **{f"prompt {prompt.name}": prompt.sha256[:12] for prompt in manifest.prompts},
        "corpus": (retrieval.corpus_sha256 or "")[:12],
        "top_k": retrieval.top_k,
        "most documents retrieved": run.table.max_retrieved_count,
        "retrieval backend": retrieval.vector_backend,
        "index": retrieval.index,
        "namespaces": ", ".join(retrieval.namespaces or ()),
        "retrieval policy": manifest.pipeline.retrieval_policy_version,
        "target version": manifest.target.version,
        "application": application.version_id[:16] if application else None,
        "suite": (manifest.eval.suite_sha256 or "")[:12],
    }


def list_failing_cases(evidence: Evidence) -> list[str]:
    """Return the ids of the failing cases, in source order."""
    cases = sorted(
        (evidence.table.cases[row] for row in find_failing_rows(assess_evidence(evidence))),
        key=lambda case: (case.file or "", case.line or 0, case.id),
    )
    return [case.id for case in cases]


def find_failing_rows(assessment: Assessment) -> set[int]:
    """Return the rows of the failing cases.

    A case fails if it errored, failed a case-level check, violated a quality gate's threshold, or scored
    worse than in the baseline on a quality gate.
    """
    aggregator = assessment.aggregator
    failing_rows = {
        *aggregator.errored_rows,
        *(row for _, rows in iter_failed_case_checks(assessment) for row in rows),
    }
    for gate in assessment.policy.gates:
        definition = aggregator.definitions.get(gate.metric)
        if definition is None or not is_quality_metric(gate.metric, definition):
            continue
        sign, required_score = 1 if definition.better == "higher" else -1, get_passing_score(gate, definition)
        scores, rows = aggregator.get_case_means(gate.metric), aggregator.get_rows(gate.tag)
        failing_rows |= {
            row
            for row in rows
            if (score := scores[row]) is not None and sign * (required_score - score) > FLOAT_TOLERANCE
        }
        if assessment.pairing and isinstance(assessment.get_change(gate.metric, gate.tag), MetricChange):
            failing_rows |= {
                row
                for row, baseline_score, current_score in assessment.pairing.list_score_pairs(
                    gate.metric, rows
                )
                if sign * (baseline_score - current_score) > FLOAT_TOLERANCE
            }
    return failing_rows
