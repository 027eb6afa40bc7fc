"""The fields that a function's result can have, and how the chunks of its stream are merged."""

from __future__ import annotations

from typing import Any

from .streams import StreamAccumulator
from .tool_results import TOOL_RESULTS_FIELD

RESULT_FIELDS = (
    *("answer", "retrieved", "contexts", "citations", "tool_calls", "steps", "usage", "cost_usd"),
    *("scores", "revision", "session_id", "error"),
)
# An agent's final output. It replaces the streamed text, which also has the text of earlier steps.
FINAL_ANSWER_FIELD = "_final_answer"
# Set if the answer is a LangChain message, and the function gave no usage or tool calls of its own.
FROM_LANGCHAIN_FIELD = "_from_langchain"
# The name of the tool through which a LangChain agent gave structured output.
OUTPUT_TOOL_FIELD = "_output_tool"
_MERGED_FIELDS = {*RESULT_FIELDS, FINAL_ANSWER_FIELD, FROM_LANGCHAIN_FIELD, OUTPUT_TOOL_FIELD} - {"answer"}

RESULT_FORMAT_HINT = (
    'Return the answer as a string, or {"answer": "...", "retrieved": [{"id": "...", "text": "..."}], '
    '"tool_calls": [{"name": "...", "arguments": {}}]} with the fields that your gates need.'
)


class ChunkMerger:
    """Merges the chunks of a function's stream. Times are in seconds, and the call began at `start_time`."""

    def __init__(self, start_time: float) -> None:
        self._start_time = start_time
        self.stream = StreamAccumulator(has_partial_values=False)

    def add_chunk(self, fields: Any, arrival_time: float | None = None) -> None:
        """Append the `answer` of the chunk `fields` to the text, and merge its other fields."""
        if not isinstance(fields, dict) or not isinstance(fields.get("answer") or "", str):
            raise TypeError(
                f"the stream yielded a {type(fields).__name__} that is not text or response fields"
            )
        if fields.get("answer") is not None:
            self.stream.add_text(fields["answer"], arrival_time)
        self.merge_fields(fields)

    def merge_fields(self, fields: dict[str, Any]) -> None:
        """Merge `fields`, except for `answer`."""
        for name, value in fields.items():
            # A later chunk never clears or replaces an error.
            if value is None or (name == "error" and self.stream.fields.get(name)):
                continue
            if name == TOOL_RESULTS_FIELD:
                self.stream.fields.setdefault(name, []).extend(value)
            elif name in _MERGED_FIELDS:
                self.stream.add_field(name, value)

    def finalize_response(self) -> dict[str, Any]:
        stream = self.stream
        fields = dict(stream.fields)
        fields["answer"] = fields.pop(FINAL_ANSWER_FIELD, stream.join_text() if stream.text_parts else None)
        if stream.first_token_at is not None:
            fields["ttft_ms"] = (stream.first_token_at - self._start_time) * 1000
        if all(value is None for value in fields.values()):
            raise ValueError("the stream ended with no answer")
        return fields
