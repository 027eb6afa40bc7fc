"""Compare a run with evidence of release 1.1.0, which scored some metrics by their previous `method`.

The two methods differ only on unusual answers. Where a difference may be due to the method, it can neither
block a change nor offset a regression. This is part of rule generation 3.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import replace
from functools import partial

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.reference import Reference
from raghelm_action.gate.baseline_validity import format_record_command
from raghelm_action.gate.comparison import ComparisonMethod, Scores
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.regression import SignificanceTest, ThresholdResult
from raghelm_action.metrics.table import Column

# The previous and the current method of the metrics that read only the answer.
_ANSWER_METHODS = {
    **dict.fromkeys(("exact_match", "f1", "contains", "not_contains", "contains_any"), ("2", "3")),
    **dict.fromkeys(("json_schema", "close_to", "declines", "no_pii"), ("1", "2")),
}
_METHODS = _ANSWER_METHODS | {
    **dict.fromkeys(("text_recall", "text_precision", "not_retrieved"), ("1", "2")),
    # The offline judge.
    "faithfulness": (
        "880b977fcbf5196715591883aa57abb5527c8128e44a5733313c60c2a6f77273",
        "4934709bc6dea5460fff551ae9cc43c0896dbf4479c168e56dba73e833af6850",
    ),
}
# A model judge's method gained this suffix, and is otherwise the same.
_JUDGE_METHOD_SUFFIX = " sentences-2"


def list_upgraded_metrics(
    previous: Mapping[str, MetricDefinition], current: Mapping[str, MetricDefinition]
) -> list[str]:
    """Return the metrics whose definitions differ only by the upgrade from 1.1.0."""
    return [
        name
        for name, definition in current.items()
        if name in previous and _is_upgrade(name, previous[name], definition)
    ]


def upgrade_evidence(
    evidence: Evidence, scores: Scores, method: ComparisonMethod
) -> tuple[Evidence, ComparisonMethod]:
    """Return `evidence` with a baseline and a reference that are comparable with `scores`, and its method."""
    if evidence.reference:
        evidence = replace(evidence, reference=_upgrade_reference(evidence, evidence.reference, scores))
    baseline = evidence.baseline
    metrics = list_upgraded_metrics(baseline.manifest.eval.metrics, scores.definitions) if baseline else []
    if not (baseline and metrics):
        return evidence, method
    hint = (
        "raghelm 1.1.0 scored the baseline, and some answers score lower since. "
        f"To rule that out, run `{format_record_command(evidence.manifest)}` on the baseline's commit"
    )
    uncertain_metrics = {
        name for name, value in scores.definitions.items() if (value.source or name) in metrics
    }
    classify = partial(_classify_regression, method.classify_regression, uncertain_metrics, hint)
    return (
        replace(evidence, baseline=_upgrade_baseline(baseline, metrics, scores)),
        replace(method, classify_regression=classify),
    )


def _is_upgrade(name: str, previous: MetricDefinition, current: MetricDefinition) -> bool:
    if name == "declines" and current.judged:
        # 1.1.0 did not ask the judge.
        return previous.method == _METHODS[name][0]
    methods = previous.method, current.method
    return methods == _METHODS.get(name.partition("@")[0]) or (
        current.judged and current.method == previous.method + _JUDGE_METHOD_SUFFIX
    )


def _classify_regression(
    classify: Callable[[SignificanceTest], ThresholdResult],
    metrics: Collection[str],
    hint: str,
    test: SignificanceTest,
) -> ThresholdResult:
    result = classify(test)
    if result.status == "pass" or test.gate.metric not in metrics:
        return result
    return ThresholdResult("review", result.code, f"{result.reason}. {hint}")


def _upgrade_baseline(baseline: Baseline, metrics: Sequence[str], scores: Scores) -> Baseline:
    table, evaluation = baseline.table, baseline.manifest.eval
    case_ids = [case.id for case in table.cases]
    trials = [replace(trial, columns=dict(trial.columns)) for trial in table.trials]
    for metric in metrics:
        columns = _upgrade_columns(metric, table.get_columns(metric), case_ids, scores)
        for trial, column in zip(trials, columns, strict=True):
            trial.columns[metric] = column
    definitions = evaluation.metrics | {metric: scores.definitions[metric] for metric in metrics}
    manifest = baseline.manifest.model_copy(
        update={"eval": evaluation.model_copy(update={"metrics": definitions})}
    )
    return Baseline(manifest, replace(table, trials=trials))


def _upgrade_reference(evidence: Evidence, reference: Reference, scores: Scores) -> Reference:
    """Return `reference` with its upgraded levels. A run of a level's own inputs replaces the level."""
    levels = dict(reference.levels)
    for series, level in reference.levels.items():
        for metric in list_upgraded_metrics(level.definitions, scores.definitions):
            if not any(
                run.has_same_inputs(evidence.manifest) for run in (level.origin, reference.last_accepted)
            ):
                case_ids = [case.id for case in reference.cases]
                levels[series] = level.model_copy(
                    update={
                        "definitions": level.definitions | {metric: scores.definitions[metric]},
                        "scores": _upgrade_columns(metric, level.scores, case_ids, scores),
                    }
                )
    return reference.model_copy(update={"levels": levels})


def _upgrade_columns(
    metric: str, columns: Sequence[Column], case_ids: Sequence[str], scores: Scores
) -> list[Column]:
    """Return a copy of `columns` in which a case has its current score if the method can explain the change.

    That is so if its score is constant in each run, and it either improved or repeats its answer.
    """
    table, sign = scores.table, 1 if scores.definitions[metric].better == "higher" else -1
    current_columns, upgraded_columns = table.get_columns(metric), [list(column) for column in columns]
    for previous_row, case_id in enumerate(case_ids):
        if (row := table.row_indexes.get(case_id)) is None:
            continue
        match _list_distinct_scores(columns, previous_row), _list_distinct_scores(current_columns, row):
            case [previous], [current] if previous != current:
                is_same_answer = metric in _ANSWER_METHODS and all(
                    row in trial.baseline_answers for trial in table.trials if row in trial.recorded_rows
                )
                # An error is NaN, for which every comparison is false.
                if sign * (current - previous) > 0 or (is_same_answer and sign * (current - previous) < 0):
                    for column in upgraded_columns:
                        column[previous_row] = None if column[previous_row] is None else current
    return upgraded_columns


def _list_distinct_scores(columns: Sequence[Column], row: int) -> list[float]:
    return list({score for column in columns if (score := column[row]) is not None})
