"""Reads the stream of a LangGraph graph, in the modes `updates`, `values` and `messages`."""

from __future__ import annotations

from typing import Any

from ...parsing.function_results import FINAL_ANSWER_FIELD, RESULT_FIELDS, ChunkMerger
from .classes import is_instance_of
from .messages import get_role, is_message
from .results import extract_fields

_STREAM_MODES = ("values", "updates", "messages", "custom", "debug", "tasks", "checkpoints")


def is_graph_generator(chunks: Any) -> bool:
    frame = getattr(chunks, "gi_frame", None) or getattr(chunks, "ag_frame", None)
    return bool(frame and frame.f_globals.get("__name__", "").startswith("langgraph."))


def split_graph_chunk(chunk: Any, *, from_graph: bool) -> tuple[str, Any] | None:
    """Return the stream mode and the data of `chunk`, or None if it is not a chunk of a graph."""
    if isinstance(chunk, tuple) and len(chunk) == 2:
        if is_instance_of(chunk[0], "langchain_core.BaseMessage") and isinstance(chunk[1], dict):
            return "messages", chunk
        return (chunk[0], chunk[1]) if isinstance(chunk[0], str) and chunk[0] in _STREAM_MODES else None
    if not isinstance(chunk, dict):
        return None
    if chunk.keys() >= {"type", "ns", "data"}:
        return "custom" if chunk["ns"] and chunk["type"] != "messages" else chunk["type"], chunk["data"]
    updates = [value for key, value in chunk.items() if key != "__interrupt__"]
    if chunk.keys().isdisjoint(RESULT_FIELDS) and all(
        isinstance(value, (dict, type(None))) for value in updates
    ):
        return "updates", chunk
    messages = chunk.get("messages")
    return (
        ("values", chunk)
        if from_graph or (isinstance(messages, list) and any(map(is_message, messages)))
        else None
    )


class GraphStreamReader:
    """Rebuilds a graph's state from its stream. The state, not the tokens, has the answer."""

    def __init__(self, merger: ChunkMerger) -> None:
        self._merger = merger
        self._state: dict[str, Any] = {}
        # By id. A message that a later state omits is kept, so that no tool call is lost.
        self._state_messages: dict[Any, Any] = {}
        self._streamed_messages: dict[Any, Any] = {}
        self._last_text_message_id: Any = None

    def add_chunk(self, mode: str, data: Any) -> None:
        if mode == "messages":
            self._add_streamed_message(data[0])
        elif mode == "values":
            self._state.clear()
            self._update_state(dict(data))
        elif mode == "updates":
            for node_name, update in data.items():
                update = update if isinstance(update, dict) else {node_name: update}
                self._update_state(update)
                self._record_passages(update)

    def finalize_state(self) -> None:
        # The streamed messages also include those of nodes that add none to the state, such as a grader.
        if messages := list((self._state_messages if self._state else self._streamed_messages).values()):
            self._state["messages"] = messages
        fields = extract_fields(self._state, from_framework=True)
        answer = fields.get("answer")
        if isinstance(answer, str) and not self._merger.stream.tokens:
            self._merger.stream.add_text(answer)
        self._merger.merge_fields({**fields, FINAL_ANSWER_FIELD: answer})

    def _update_state(self, update: dict[str, Any]) -> None:
        self._state.update(update)
        messages = update.get("messages", [])
        for message in filter(is_message, messages if isinstance(messages, list) else [messages]):
            self._state_messages[message.id or id(message)] = message

    def _record_passages(self, update: dict[str, Any]) -> None:
        """Keep the passages of `update` for `not_retrieved`. A reducer may keep them in the state."""
        documents = {key: value for key, value in update.items() if key != "messages"}
        self._merger.merge_fields(
            {"retrieved": extract_fields(documents, from_framework=True).get("retrieved")}
        )

    def _add_streamed_message(self, message: Any) -> None:
        previous_part = self._streamed_messages.get(message.id)
        is_continued = previous_part and is_instance_of(message, "langchain_core.AIMessageChunk")
        self._streamed_messages[message.id] = previous_part + message if is_continued else message
        if get_role(message) == "assistant" and (text := extract_fields(message)["answer"]):
            # An earlier node, such as one that rewrites the query, does not give the answer's first token.
            if message.id != self._last_text_message_id:
                self._merger.stream.clear_text()
            self._last_text_message_id = message.id
            self._merger.stream.add_text(text)
