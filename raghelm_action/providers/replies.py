"""Reads the model, usage and tool calls in a provider's reply, streamed or not.

Each reader takes the events of a stream, or a whole body as one event. Malformed data raises one of
`MALFORMED_DATA_ERRORS`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from raghelm_action.parsing.chat_completions import ChatCompletionParser, CompletionStoppedError
from raghelm_action.parsing.endings import DONE_SENTINEL
from raghelm_action.parsing.streams import StreamAccumulator

MALFORMED_DATA_ERRORS = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
# A chat server that searched by itself returns its results in one of these.
_SEARCH_RESULT_KEYS = ("citations", "search_results", "sources")


@dataclass(slots=True)
class ModelReply:
    model: str | None = None
    # In the provider's own format.
    usage: dict[str, Any] = field(default_factory=dict)
    service_tier: str | None = None
    text: str = ""
    # In any of the formats of `parse_tool_call`.
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    # Whether the reply has its closing event or finish reason.
    is_complete: bool = False
    has_search_results: bool = False


def find_model_name(events: Sequence[Any]) -> str | None:
    """Return the model that the first of `events` to name one reports, in any provider's format."""
    for event in events:
        if isinstance(event, dict):
            body = event.get("response") or event.get("message") or event
            name = isinstance(body, dict) and (body.get("model") or body.get("modelVersion"))
            if name and isinstance(name, str):
                return name
    return None


def read_chat_completion(events: Sequence[Any]) -> ModelReply:
    chunks = [event for event in events if event != DONE_SENTINEL]
    parser = ChatCompletionParser(stream := StreamAccumulator(has_partial_values=False))
    for chunk in chunks:
        with suppress(CompletionStoppedError):
            parser.add_event(chunk)
    return ModelReply(
        usage=stream.fields.get("usage", {}),
        service_tier=chunks[-1].get("service_tier"),
        text="".join(stream.text_parts),
        tool_calls=parser.tool_calls,
        is_complete=parser.finish_reason is not None,
        has_search_results=any(chunk.get(key) for chunk in chunks for key in _SEARCH_RESULT_KEYS),
    )


def read_openai_response(events: Sequence[Any]) -> ModelReply:
    """Read a reply of the Responses API. The closing event of a stream contains the whole response."""
    last_event = next(event for event in reversed(events) if event != DONE_SENTINEL)
    response = last_event.get("response") or last_event
    items = response.get("output") or []
    return ModelReply(
        usage=response.get("usage") or {},
        service_tier=response.get("service_tier"),
        text="".join(part.get("text", "") for item in items for part in item.get("content") or ()),
        tool_calls=[item for item in items if item["type"] in ("function_call", "custom_tool_call")],
        # `incomplete` means that the answer reached its token limit.
        is_complete=response.get("status") in ("completed", "incomplete"),
    )


def read_anthropic_message(events: Sequence[Any]) -> ModelReply:
    reply, text_parts = ModelReply(), []
    blocks: dict[int, dict[str, Any]] = {}
    for event in events:
        body = event.get("message") or event
        # The counts of `message_delta` are cumulative, and null where they are unchanged.
        reply.usage |= {name: value for name, value in (body.get("usage") or {}).items() if value is not None}
        blocks |= enumerate(body.get("content") or ())
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            text_parts.append(event["delta"].get("text", ""))
            if partial_json := event["delta"].get("partial_json"):
                block = blocks[event["index"]]
                block["arguments"] = block.get("arguments", "") + partial_json
        reply.is_complete |= event["type"] in ("message", "message_stop")
    reply.text = "".join([*(block.get("text", "") for block in blocks.values()), *text_parts])
    reply.tool_calls = [block for block in blocks.values() if block["type"] == "tool_use"]
    return reply


def read_gemini_content(events: Sequence[Any]) -> ModelReply:
    candidates = [event["candidates"][0] for event in events if event.get("candidates")]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", ())]
    return ModelReply(
        usage=next(filter(None, (event.get("usageMetadata") for event in reversed(events))), {}),
        text="".join(part.get("text", "") for part in parts),
        tool_calls=[part["functionCall"] for part in parts if "functionCall" in part],
        is_complete=any(candidate.get("finishReason") for candidate in candidates),
    )


def read_embeddings(events: Sequence[Any]) -> ModelReply:
    (body,) = events
    return ModelReply(
        usage=body.get("usage") or body.get("usageMetadata") or {},
        is_complete=any(body.get(key) for key in ("data", "embedding", "embeddings")),
    )
