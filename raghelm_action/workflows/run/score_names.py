"""Keeps a live target's data out of the score names in evidence.

A name that most cases have is a field of the response. Any other may come from a query or a document.
"""

from collections.abc import Collection
from contextlib import closing
from typing import Any

from raghelm_action.evidence.recorder import TraceRecorder, encode_trace, read_traces
from raghelm_action.metrics.catalog import is_custom_score
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.table import ScoreTable
from raghelm_action.workflows.run.plan import Plan


def remove_rare_scores(plan: Plan, recorder: TraceRecorder, base_recorder: TraceRecorder) -> None:
    """Remove from both closed recorders each score that no gate or config names, and that few cases have."""
    if not plan.description.target.repeatable:
        return
    specs, table = plan.metric_specs, recorder.table
    declared_names = {*specs.required, specs.agent.success, *(f"scores.{name}" for name in specs.scales)}
    names = (_list_score_names(table) | _list_score_names(base_recorder.table)) - declared_names
    if rare_names := {name for name in names if not _is_common(table, name)}:
        _remove_scores(recorder, rare_names)
        _remove_scores(base_recorder, rare_names)
        plan.warn(
            f"Left out of evidence: {format_truncated_list(sorted(rare_names), 3)}, which at most half of "
            "the responses have. To keep a score, gate it or list it under `scores` in the config."
        )


def _list_score_names(table: ScoreTable) -> set[str]:
    return {name for trial in table.trials for name in trial.columns if is_custom_score(name)}


def _is_common(table: ScoreTable, name: str) -> bool:
    return any(
        2 * len(trial.get_scored_rows(name).difference(trial.errors))
        > len(trial.recorded_rows) - len(trial.errors)
        for trial in table.trials[:1]
    )


def _remove_scores(recorder: TraceRecorder, names: Collection[str]) -> None:
    temporary_path = recorder.path.with_suffix(".tmp")
    with temporary_path.open("wb") as stream:
        for trace in read_traces(recorder.path):
            mappings: list[dict[str, Any]] = [
                trace.scores,
                trace.score_errors or {},
                *(trace.turn_scores or ()),
            ]
            for values in mappings:
                for name in [name for name in values if name in names]:
                    del values[name]
            stream.write(encode_trace(trace))
    temporary_path.replace(recorder.path)
    with closing(TraceRecorder(recorder.path, recorder.run_id)) as new_recorder:
        recorder.table = new_recorder.table
