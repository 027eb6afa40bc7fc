"""Merges the chunks of a streamed response into response fields."""

from __future__ import annotations

import time
from typing import Any

from .reasoning import find_answer_offset

# The response field for the passages that a stream sent and then replaced with another list.
SUPERSEDED_FIELD = "superseded"
_LIST_FIELDS = ("retrieved", "contexts", "citations", "tool_calls")


class StreamAccumulator:
    """Concatenates the text, tool calls and citations of a stream, and merges the entries of mappings.

    For any other field, the last value wins. With `has_partial_values`, a value may also be one more item of
    a list, and an empty list clears nothing.
    """

    def __init__(self, *, has_partial_values: bool) -> None:
        self._has_partial_values = has_partial_values
        self.text_parts: list[str] = []
        self.fields: dict[str, Any] = {}
        # Every non-empty text, including any that was replaced, and its `time.perf_counter()` value.
        self.tokens: list[str] = []
        self._arrival_times: list[float] = []

    @property
    def first_token_at(self) -> float | None:
        """The `time.perf_counter()` value at which the first text after any reasoning arrived, or None."""
        if not self.tokens:
            return None
        remaining_length = find_answer_offset("".join(self.tokens))
        for index, part in enumerate(self.tokens):
            if (remaining_length := remaining_length - len(part)) < 0:
                return self._arrival_times[index]
        return self._arrival_times[-1]

    def add_text(self, text: str, arrival_time: float | None = None) -> None:
        self.text_parts.append(text)
        if text:
            self.tokens.append(text)
            self._arrival_times.append(time.perf_counter() if arrival_time is None else arrival_time)

    def clear_text(self) -> None:
        """Discard the text so far, and the time of its first token."""
        self.text_parts, self.tokens, self._arrival_times = [], [], []

    def join_text(self) -> str:
        # Rejoin any surrogate pair that was split across two deltas.
        return "".join(self.text_parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def add_field(self, name: str, value: Any) -> None:
        if self._has_partial_values and name in _LIST_FIELDS:
            if not isinstance(value, list):
                self.fields.setdefault(name, []).append(value)
                return
            value = list(value) or self.fields.get(name, [])
        if name in ("tool_calls", "citations") and isinstance(value, list):
            self.fields[name] = merge_tool_calls(self.fields.get(name, []), value)
        elif isinstance(value, dict) and name not in _LIST_FIELDS:
            self._merge_entries(name, value)
        else:
            if name == "retrieved":
                self._record_superseded_passages(value)
            self.fields[name] = value

    def _merge_entries(self, name: str, entries: dict[str, Any]) -> None:
        if not isinstance(previous_entries := self.fields.get(name, {}), dict):
            self.fields[name] = entries
        elif non_null_entries := {key: entry for key, entry in entries.items() if entry is not None}:
            self.fields[name] = {**previous_entries, **non_null_entries}

    def _record_superseded_passages(self, new_passages: Any) -> None:
        """Keep the passages that `new_passages` replaces, because they have already reached the client."""
        previous_passages = self.fields.get("retrieved")
        if isinstance(previous_passages, list) and not (
            isinstance(new_passages, list) and new_passages[: len(previous_passages)] == previous_passages
        ):
            self.fields.setdefault(SUPERSEDED_FIELD, []).extend(previous_passages)


def merge_tool_calls(previous_calls: list[Any], new_calls: list[Any]) -> list[Any]:
    """Merge two lists of tool calls without dropping any. `new_calls` is either cumulative or incremental."""
    return new_calls if new_calls[: len(previous_calls)] == previous_calls else [*previous_calls, *new_calls]
