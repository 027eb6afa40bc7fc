"""Reads the result and the events of an agent's run in Pydantic AI, OpenAI Agents and LlamaIndex."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from ...parsing.function_results import FINAL_ANSWER_FIELD
from ...parsing.messages import build_reply
from ...parsing.responses_api import parse_openai_response
from ...parsing.tool_results import TOOL_RESULTS_FIELD, WITHHELD_RESULT, build_run_fields
from .classes import is_instance_of
from .documents import format_output, to_json_value
from .messages import parse_llama_message, to_tool_call


def _parse_pydantic_run(result: Any) -> dict[str, Any]:
    messages = result.new_messages()
    # The model gives structured output by calling a tool, which is none of the agent's own.
    parts = [
        part
        for message in messages
        for part in message.parts
        if getattr(part, "tool_kind", None) != "output" and getattr(part, "tool_name", None) != "final_result"
    ]
    tool_results = [
        WITHHELD_RESULT if _is_pydantic_search_withheld(part) else to_json_value(part.content)
        for part in parts
        if is_instance_of(part, "pydantic_ai.BaseToolReturnPart")
        and getattr(part, "outcome", "success") == "success"
    ]
    # No public attribute has the tools that the model was offered.
    parameters = getattr(getattr(result, "_state", None), "last_model_request_parameters", None)
    has_tools = any(getattr(parameters, name, None) for name in ("function_tools", "native_tools"))
    is_deferred = is_instance_of(result.output, "pydantic_ai.DeferredToolRequests")
    calls = [
        (part.tool_name, part.args or {})
        for part in parts
        if is_instance_of(part, "pydantic_ai.BaseToolCallPart")
    ]
    usage = to_json_value(result.usage)
    reply = build_reply("" if is_deferred else format_output(result.output), calls, _drop_zero_usage(usage))
    return {
        **build_run_fields([reply], tool_results, has_tools=has_tools),
        "steps": sum(message.kind == "response" for message in messages),
    }


def _is_pydantic_search_withheld(part: Any) -> bool:
    is_hosted_search = part.part_kind != "tool-return" and part.tool_name in ("file_search", "web_search")
    return is_hosted_search and isinstance(part.content, dict) and part.content.keys() == {"status"}


def _drop_zero_usage(usage: dict[str, Any]) -> dict[str, Any] | None:
    """Return None for the zeros that an SDK reports when the provider gave no usage."""
    return usage if usage.get("input_tokens") else None


async def stream_pydantic_run(events: Any) -> AsyncIterator[Any]:
    """Yield the text in the context manager `events` of `run_stream_events`, and then the run's result."""
    async with events as event_iterator:
        async for event in event_iterator:
            if event.event_kind == "part_start" and event.part.part_kind == "text":
                yield event.part.content
            elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "text":
                yield event.delta.content_delta
            elif event.event_kind == "agent_run_result":
                yield event.result


def _parse_openai_run(result: Any) -> dict[str, Any]:
    replies = [
        parse_openai_response({"output": to_json_value(reply.output)}) for reply in result.raw_responses
    ]
    tool_results = [
        to_json_value(item.output) for item in result.new_items if item.type == "tool_call_output_item"
    ]
    agents = [result.last_agent, *(item.agent for item in result.new_items)]
    has_tools = any(agent.tools or agent.mcp_servers or agent.handoffs for agent in agents)
    return {
        **build_run_fields(replies, tool_results, has_tools=has_tools),
        "answer": format_output(result.final_output),
        # This total includes the agents that ran as tools.
        "usage": _drop_zero_usage(to_json_value(result.context_wrapper.usage)),
    }


async def _stream_openai_run(result: Any) -> AsyncIterator[Any]:
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta
    yield to_final_chunk(_parse_openai_run(result))


def _parse_llama_output(output: Any, replies: Any = None, calls: Any = None) -> dict[str, Any]:
    """Return the fields of an agent's final `output`.

    `replies` and `calls` come from the run's events. `output` alone has only the usage of the last reply.
    """
    calls = output.tool_calls if calls is None else calls
    tool_outputs = [
        call.tool_output for call in calls if hasattr(call, "tool_output") and call.tool_name != "handoff"
    ]
    raw_outputs = [tool_output.raw_output for tool_output in tool_outputs if not tool_output.is_error]
    fields = build_run_fields(
        replies or [_parse_llama_reply(output)], to_json_value(raw_outputs), has_tools=True
    )
    structured_output = output.structured_response
    fields["answer"] = format_output(
        output.response.content if structured_output is None else structured_output
    )
    fields["tool_calls"] = list(map(to_tool_call, calls))
    if calls and not replies:
        fields["usage"] = fields["steps"] = None
    # A query engine and structured output call the model too, and report no usage.
    if structured_output is not None or any(hasattr(value, "source_nodes") for value in raw_outputs):
        fields["usage"] = None
    # After a tool with `return_direct`, `output` has the calls without their results.
    if not all(hasattr(call, "tool_output") for call in calls):
        del fields[TOOL_RESULTS_FIELD]
    return fields


def _parse_llama_reply(output: Any) -> dict[str, Any]:
    raw_reply = output.raw if isinstance(output.raw, dict) else {}
    usage = raw_reply.get("usage") or raw_reply.get("usage_metadata") or raw_reply
    return parse_llama_message(output.response, to_json_value(usage))


async def _stream_llama_run(handler: Any) -> AsyncIterator[Any]:
    replies: list[dict[str, Any]] = []
    calls: list[Any] = []
    async for event in handler.stream_events():
        if is_instance_of(event, "llama_index.AgentStream"):
            yield event.delta
        elif is_instance_of(event, "llama_index.AgentOutput"):
            replies.append(_parse_llama_reply(event))
        elif is_instance_of(event, "llama_index.ToolCall"):
            calls.append(event)
        elif is_instance_of(event, "llama_index.ToolCallResult"):
            # Tools finish in any order, so a result takes the index of its call.
            pending_calls = [None if hasattr(call, "tool_output") else _get_call_key(call) for call in calls]
            calls[pending_calls.index(_get_call_key(event))] = event
    result = await handler
    is_agent_output = is_instance_of(result, "llama_index.AgentOutput")
    yield to_final_chunk(_parse_llama_output(result, replies, calls)) if is_agent_output else result


def _get_call_key(call: Any) -> tuple[Any, ...]:
    return call.tool_id, call.tool_name, call.tool_kwargs


def to_final_chunk(run_fields: dict[str, Any]) -> dict[str, Any]:
    """Return `run_fields` as a chunk whose answer replaces the streamed text."""
    return {**run_fields, "answer": None, FINAL_ANSWER_FIELD: run_fields["answer"]}


RUN_PARSERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "pydantic_ai.AgentRunResult": _parse_pydantic_run,
    "pydantic_ai.StreamedRunResult": lambda streamed_run: _parse_pydantic_run(streamed_run.result),
    "agents.RunResultBase": _parse_openai_run,
    "llama_index.AgentOutput": _parse_llama_output,
}
# For a run that is in progress, a function that yields its text and then its result.
RUN_STREAMERS: dict[str, Callable[[Any], AsyncIterator[Any]]] = {
    "pydantic_ai._RunStreamEventsContext": stream_pydantic_run,
    "agents.RunResultStreaming": _stream_openai_run,
    "workflows.WorkflowHandler": _stream_llama_run,
}
