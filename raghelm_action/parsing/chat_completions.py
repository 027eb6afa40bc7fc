"""Parses OpenAI's chat completions, streamed or not.

Malformed data raises AttributeError, LookupError or TypeError.
"""

from __future__ import annotations

import json
from typing import Any

from .endings import FAILED_FINISH_REASONS, describe_finish_reason, normalize_finish_reason
from .messages import join_text_parts
from .streams import StreamAccumulator


class CompletionStoppedError(Exception):
    """The provider stopped a completion with an error or a content filter. `args[0]` is its error."""


def extract_message_text(message: dict[str, Any]) -> str | None:
    """Return the text or the refusal in the `message` or `delta` of a choice, or None if it has neither."""
    content = message.get("content") or message.get("refusal")
    return join_text_parts(content) if content else None


class ChatCompletionParser:
    """Adds the text and usage of a completion's first choice to `stream`, and collects its tool calls."""

    def __init__(self, stream: StreamAccumulator) -> None:
        self._stream = stream
        self.tool_calls: list[dict[str, Any]] = []
        self.finish_reason: str | None = None

    def add_event(self, event: dict[str, Any]) -> None:
        """Read `event`, which is one chunk of a stream or an entire completion."""
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._read_choice(choice)
        if usage := event.get("usage"):
            self._stream.fields["usage"] = usage

    def _read_choice(self, choice: dict[str, Any]) -> None:
        message = choice.get("delta") or choice.get("message") or {}
        if (text := extract_message_text(message)) is not None:
            self._stream.add_text(text)
        for tool_call_delta in message.get("tool_calls") or ():
            self._read_tool_call_delta(tool_call_delta)
        if finish_reason := normalize_finish_reason(choice.get("finish_reason")):
            if finish_reason in FAILED_FINISH_REASONS:
                raise CompletionStoppedError(choice.get("error") or describe_finish_reason(finish_reason))
            self.finish_reason = finish_reason

    def _read_tool_call_delta(self, delta: dict[str, Any]) -> None:
        function = delta.get("function") or {}
        index, call_id, name = delta.get("index"), delta.get("id"), function.get("name")
        tool_call = next(
            (candidate for candidate in reversed(self.tool_calls) if candidate["index"] == index), None
        )
        # Some servers give all tool calls the same index, or none. Others repeat the id and name in every
        # delta.
        if tool_call is None or (name and tool_call["name"] and not (call_id and call_id == tool_call["id"])):
            self.tool_calls.append(tool_call := {"index": index, "id": call_id, "name": "", "arguments": ""})
        arguments = function.get("arguments") or ""
        tool_call["name"] = name or tool_call["name"]
        tool_call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
