"""Converts a case's traces and log entries to the JSON values that the page's script reads."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from raghelm_action.contracts.log_entry import LogEntry
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.metrics.formatting import format_metric_value
from raghelm_action.metrics.trace_values import get_trace_values


class TrialSerializer:
    """Replaces each passage's text with an index, because many calls retrieve the same passages."""

    def __init__(self, metrics: Sequence[str]) -> None:
        self._metrics = metrics
        self._text_indexes: dict[str, int] = {}
        self._new_texts: list[str] = []

    def pop_new_texts(self) -> list[str]:
        """Return the texts that got an index since the previous call, in order."""
        texts, self._new_texts = self._new_texts, []
        return texts

    def serialize_trials(
        self,
        traces: Sequence[TraceRecord],
        entries: Mapping[tuple[str, int], LogEntry],
        mismatched_calls: Collection[tuple[str, int]],
    ) -> dict[str, Any]:
        """Return the `trials` of one case in one run, and the distinct `calls` that they index."""
        calls: list[dict[str, Any]] = []
        trials = []
        for trace in traces:
            entry, call_index = entries.get(key := (trace.case_id, trace.pass_number)), None
            if entry:
                turns = entry.turns or [entry]
                call = {"history": turns[0].history, "turns": list(map(self._serialize_turn, turns))}
                if call not in calls:
                    calls.append(call)
                call_index = calls.index(call)
            trial = {
                "number": trace.pass_number,
                "call": call_index,
                "is_mismatched": key in mismatched_calls or None,
                "scores": self._format_scores(get_trace_values(trace)),
                "turn_scores": trace.turn_scores and list(map(self._format_scores, trace.turn_scores)),
                "error": trace.error,
                "notes": entry and (entry.notes or None),
            }
            trials.append(_remove_nulls(trial))
        return {"trials": trials, "calls": calls}

    def _format_scores(self, scores: Mapping[str, float | None]) -> dict[str, str]:
        return {
            metric: "error" if (score := scores[metric]) is None else format_metric_value(metric, score)
            for metric in self._metrics
            if metric in scores
        }

    def _serialize_turn(self, entry: LogEntry) -> dict[str, Any]:
        response = entry.response or Response()
        turn: dict[str, Any] = {
            "query": entry.query,
            "expected": entry.expected,
            "answer": response.answer,
            "error": entry.error,
            "reasoning": response.reasoning,
            "citations": response.citations,
            "tool_calls": response.tool_calls,
            "contexts": None
            if response.contexts is None
            else list(map(self._get_text_index, response.contexts)),
            "passages": [
                (passage.id, passage.source, self._get_text_index(passage.text) if passage.text else None)
                for passage in response.retrieved or ()
            ],
        }
        return _remove_nulls(turn)

    def _get_text_index(self, text: str) -> int:
        if text not in self._text_indexes:
            self._text_indexes[text] = len(self._text_indexes)
            self._new_texts.append(text)
        return self._text_indexes[text]


def _remove_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
