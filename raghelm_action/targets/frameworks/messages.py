"""Reads the messages and responses of LangChain, LlamaIndex, Haystack and OpenAI."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...parsing.function_results import FROM_LANGCHAIN_FIELD, OUTPUT_TOOL_FIELD
from ...parsing.messages import build_reply, join_text_parts
from ...parsing.responses_api import parse_call_item, parse_openai_response
from ...parsing.tool_results import TOOL_RESULTS_FIELD, WITHHELD_RESULT, build_run_fields, find_passages
from .classes import find_by_class, is_instance_of
from .documents import format_output, to_json_value, to_passage


def is_message(value: Any) -> bool:
    return is_instance_of(value, "langchain_core.BaseMessage", "haystack.ChatMessage")


def get_role(message: Any) -> Any:
    """Return the role of a LangChain or Haystack message: `user`, `assistant`, `tool` or another."""
    role = getattr(message, "role", None) or message.type
    return {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}.get(role, role)


def extract_last_turn_fields(messages: Any, state: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the last answer, all tool calls and results, and the total usage since the last user message.

    `state` is the LangGraph state or the Haystack agent's result that has `messages`.
    """
    state = state or {}
    start_index = max(
        (index + 1 for index, item in enumerate(messages) if get_role(item) == "user"), default=0
    )
    turn = list(messages[start_index:])
    replies = [
        find_by_class(MESSAGE_PARSERS, message)(message)
        for message in turn
        if get_role(message) == "assistant"
    ]
    structured_output = state.get("structured_response")
    output_tool_name = None if structured_output is None else _find_output_tool(turn, structured_output)
    tool_messages = [message for message in turn if get_role(message) == "tool"]
    tool_results = [
        result
        for message in tool_messages
        if not output_tool_name or message.name != output_tool_name
        for result in iter_tool_results(message)
    ]
    fields = build_run_fields(replies, tool_results, has_tools=bool(state.get("tool_call_counts")))
    if structured_output is not None:
        fields["answer"], fields[OUTPUT_TOOL_FIELD] = format_output(structured_output), output_tool_name
        fields["tool_calls"] = [
            call for call in fields.get("tool_calls", ()) if call["name"] != output_tool_name
        ]
    elif replies and tool_messages and turn[-1] is tool_messages[-1]:
        fields["answer"] = _get_direct_answer(turn[-1], state) or fields["answer"]
    if state.get("exit_reason") == "content_filter":
        fields["error"] = "the answer was stopped: content_filter"
    return fields


def _find_output_tool(turn: list[Any], structured_output: Any) -> str | None:
    """Return the name of the tool through which a LangChain agent gave `structured_output`, if any."""
    last_reply = next((message for message in reversed(turn) if get_role(message) == "assistant"), None)
    # The run ends with the reply that calls it, and that reply may call other tools too.
    calls = getattr(last_reply, "tool_calls", [])
    output = to_json_value(structured_output)
    matching_calls = [
        call for call in calls if call["name"] == type(structured_output).__name__ or call["args"] == output
    ]
    return next((call["name"] for call in matching_calls), None)


def _get_direct_answer(tool_message: Any, state: dict[str, Any]) -> str | None:
    """Return the text of the `tool_message` that ends a run, if the agent returned it as the answer."""
    if not is_instance_of(tool_message, "haystack.ChatMessage"):
        return None if "__interrupt__" in state else _get_langchain_text(tool_message)
    result = tool_message.tool_call_result
    return format_output(result.result) if state.get("exit_reason") == result.origin.tool_name else None


def iter_tool_results(message: Any) -> Iterator[Any]:
    """Yield the successful results in a LangChain or Haystack tool message."""
    if is_instance_of(message, "haystack.ChatMessage"):
        yield from (to_json_value(result.result) for result in message.tool_call_results if not result.error)
    elif getattr(message, "status", None) != "error":
        passages = find_artifact_passages(message)
        yield to_json_value(message.content if passages is None else message.artifact)


def find_artifact_passages(tool_message: Any) -> list[Any] | None:
    """Return the documents that a LangChain tool attached to its message, or None."""
    return find_passages(to_json_value(getattr(tool_message, "artifact", None)))


def to_tool_call(call: Any) -> Any:
    """Return a framework's tool `call` as `{name, arguments}`. Any other value is returned unchanged."""
    if is_instance_of(call, "agents.RunItemBase"):
        name, arguments = parse_call_item(to_json_value(call.raw_item))
    elif hasattr(call, "tool_name"):
        name = call.tool_name
        arguments = next((getattr(call, key) for key in _ARGUMENT_ATTRIBUTES if hasattr(call, key)), None)
    else:
        return call
    return {"name": name, "arguments": arguments}


_ARGUMENT_ATTRIBUTES = ("args", "tool_kwargs", "arguments")


def _get_langchain_text(message: Any) -> str:
    return join_text_parts(
        [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": None, **part}
            for part in ([message.content] if isinstance(message.content, str) else message.content)
        ]
    )


def _parse_langchain_message(message: Any) -> dict[str, Any]:
    blocks = [] if isinstance(message.content, str) else getattr(message, "content_blocks", [])
    hosted_calls = [block for block in blocks if block["type"] == "server_tool_call"]
    calls = [*hosted_calls, *getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    fields = build_reply(
        _get_langchain_text(message),
        [(call["name"], call.get("args")) for call in calls],
        getattr(message, "usage_metadata", None),
    )
    if search_ids := [call["id"] for call in hosted_calls if call["name"] in ("file_search", "web_search")]:
        # Only the provider's own block tells an empty result from a withheld one.
        results = {part.get("id"): part.get("results") for part in message.content if isinstance(part, dict)}
        results.update({block["tool_call_id"]: block["output"] for block in blocks if "output" in block})
        fields[TOOL_RESULTS_FIELD] = [
            WITHHELD_RESULT if results.get(call_id) is None else results[call_id] for call_id in search_ids
        ]
    return {**fields, FROM_LANGCHAIN_FIELD: True}


def parse_llama_message(message: Any, usage: Any = None) -> dict[str, Any]:
    blocks = [block for block in message.blocks if hasattr(block, "tool_name")]
    return build_reply(message.content, [(block.tool_name, block.tool_kwargs) for block in blocks], usage)


def _parse_llama_response(response: Any) -> dict[str, Any]:
    answer: Any = getattr(response, "response", None)
    fields = {
        "answer": answer.model_dump_json() if hasattr(answer, "model_dump_json") else answer,
        "retrieved": list(map(to_passage, response.source_nodes)),
    }
    if hasattr(response, "sources"):
        tool_calls = [(tool_output.tool_name, tool_output.raw_input) for tool_output in response.sources]
        fields["tool_calls"] = [
            {"name": name, "arguments": raw_input.get("kwargs", raw_input)} for name, raw_input in tool_calls
        ]
    return fields


STREAMING_RESPONSE_PARSERS = dict.fromkeys(
    (f"llama_index.{prefix}Response" for prefix in ("Streaming", "AsyncStreaming", "StreamingAgentChat")),
    _parse_llama_response,
)
MESSAGE_PARSERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "langchain_core.BaseMessage": _parse_langchain_message,
    **STREAMING_RESPONSE_PARSERS,
    "llama_index.Response": _parse_llama_response,
    "llama_index.PydanticResponse": _parse_llama_response,
    "llama_index.AgentChatResponse": _parse_llama_response,
    "llama_index.ChatMessage": parse_llama_message,
    "llama_index.ChatResponse": lambda reply: parse_llama_message(reply.message, reply.additional_kwargs),
    "llama_index.CompletionResponse": lambda reply: build_reply(reply.text, (), reply.additional_kwargs),
    "haystack.ChatMessage": lambda message: build_reply(
        message.text,
        [(call.tool_name, call.arguments) for call in message.tool_calls],
        message.meta.get("usage"),
    ),
    "haystack.StreamingChunk": lambda chunk: {"answer": chunk.content, "usage": chunk.meta.get("usage")},
    "haystack.GeneratedAnswer": lambda answer: {
        "answer": answer.data,
        **({"retrieved": list(map(to_passage, answer.documents))} if answer.documents else {}),
    },
    "openai.Response": lambda response: parse_openai_response(to_json_value(response)),
}
