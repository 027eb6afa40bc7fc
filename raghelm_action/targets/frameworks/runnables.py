"""The adapter for a LangChain runnable or a LangGraph graph."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from ...parsing.tool_results import TOOL_RESULTS_FIELD
from .answers import collect_response
from .callbacks import get_listener_class, map_result
from .classes import is_instance_of
from .inputs import (
    CONVERSATION_FIELDS,
    HISTORY_KEYS,
    QUERY_KEYS,
    build_messages,
    build_named_inputs,
    get_or_create_session_id,
)
from .results import DOCUMENT_KEYS


def adapt_runnable(runnable: Any, method_name: str) -> tuple[Any, Any]:
    """Return a function that calls `method_name` of `runnable`,
    and the conversation fields that it forwards.
    """
    from langchain_core.messages import convert_to_messages  # type: ignore[import-not-found]

    schema = runnable.get_input_schema().model_json_schema()
    schema = schema.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
    input_keys = [key for key in schema.get("properties", ()) if key != "root"]
    accepts_messages = "messages" in input_keys or "HumanMessage" in json.dumps(schema.get("anyOf", ""))
    has_history_store = is_instance_of(runnable, "langchain_core.RunnableWithMessageHistory")
    is_stateful = has_history_store or bool(getattr(runnable, "checkpointer", None))
    seen_session_ids: set[str] = set()

    def build_input(request: dict[str, Any], messages: list[Any]) -> Any:
        if not input_keys and schema.get("type") != "object":
            return messages if accepts_messages and len(messages) > 1 else request["query"]
        values = build_named_inputs(input_keys or [*QUERY_KEYS, *HISTORY_KEYS], request, messages)
        return {
            key: value for key, value in values.items() if not has_history_store or key not in HISTORY_KEYS
        }

    def call_runnable(request: dict[str, Any]) -> Any:
        session_id, messages = get_or_create_session_id(request), convert_to_messages(build_messages(request))
        if has_history_store and session_id not in seen_session_ids and messages[:-1]:
            runnable.get_session_history(session_id).add_messages(messages[:-1])
        if has_history_store or (is_stateful and session_id in seen_session_ids):
            messages = messages[-1:]
        seen_session_ids.add(session_id)
        runnable_input = build_input(request, messages)
        try:
            return _invoke_with_listener(runnable, method_name, runnable_input, session_id)
        except TypeError as error:
            # An async-only step can be detected only by running the chain.
            if "synchronous" not in str(error):
                raise
            return _invoke_with_listener(runnable, f"a{method_name}", runnable_input, session_id)

    supports_history = is_stateful or accepts_messages or not set(input_keys).isdisjoint(HISTORY_KEYS)
    return call_runnable, CONVERSATION_FIELDS if supports_history else ()


def _invoke_with_listener(runnable: Any, method_name: str, runnable_input: Any, session_id: str) -> Any:
    listener, method = get_listener_class()(), getattr(runnable, method_name)
    config = {"callbacks": [listener], "configurable": {"session_id": session_id, "thread_id": session_id}}
    is_graph = is_instance_of(runnable, "langgraph.Pregel")
    if is_graph:
        listener.has_tools = any(
            is_instance_of(node.bound, "langgraph.ToolNode") for node in runnable.nodes.values()
        )
        if "stream" in method_name:
            method = partial(method, stream_mode=["messages", "values"])

    def complete_fields(result_fields: Any) -> Any:
        fields = listener.merge_fields(result_fields)
        if is_graph and isinstance(fields, dict) and _has_document_output(runnable):
            fields.setdefault(TOOL_RESULTS_FIELD, [])
        return fields

    fields = collect_response(partial(method, runnable_input, config), from_framework=True)
    return map_result(fields, complete_fields)


def _has_document_output(graph: Any) -> bool:
    """Return whether the state of `graph` has a list of documents, which is unset if no node retrieved."""
    channels = (graph.channels[key] for key in DOCUMENT_KEYS if key in graph.output_channels)
    return any("Document" in str(channel.ValueType) for channel in channels)
