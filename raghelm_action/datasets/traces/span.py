"""The span model, and framework-independent extraction of queries, answers and passages from span data."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from raghelm_action.contracts.case import Message
from raghelm_action.contracts.response import TOOL_ARGUMENT_KEYS
from raghelm_action.datasets.cells import Cell, parse_cell_number
from raghelm_action.parsing.documents import TRACE_METADATA_KEYS, build_passage
from raghelm_action.parsing.messages import MessageFormat, parse_message
from raghelm_action.parsing.usage import get_token_counts

# `chain` is any application step that has no more specific kind. Text is never read from an `other` span.
SpanKind = Literal["chain", "model", "retriever", "reranker", "tool", "other", "feedback"]
# Pairs of a name and a value. The value is None if the evaluator failed, or its label is not a score.
Scores = tuple[tuple[str, float | None], ...]

_KIND_BY_NAME: dict[str, SpanKind] = {
    **dict.fromkeys(
        ("chain", "agent", "workflow", "task", "span", "invoke_agent", "invoke_workflow"), "chain"
    ),
    **dict.fromkeys(
        ("llm", "chat", "completion", "text_completion", "generate_content", "generation"), "model"
    ),
    **dict.fromkeys(("retriever", "retrieval", "vector_db_retrieve"), "retriever"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    "reranker": "reranker",
}
_QUESTION_KEYS = (
    *("query", "question", "query_str", "str_or_query_bundle", "query_bundle", "user_input", "user_msg"),
    *("input", "inputs", "message", "messages", "prompt", "prompts", "args", "kwargs"),
)
_ANSWER_KEYS = (
    *("answer", "response", "result", "output", "outputs", "output_text", "final_output", "completion"),
    *("choices", "generations", "message", "messages", "content", "text"),
)
_MESSAGE_FORMAT = MessageFormat(
    role_keys=("role", "type", "class_name"),
    content_keys=("content", "parts", "blocks"),
    role_aliases={
        "humanmessage": "user",
        "aimessage": "assistant",
        "aimessagechunk": "assistant",
        "systemmessage": "system",
        "toolmessage": "tool",
    },
)
_SCORE_BY_LABEL = {
    **dict.fromkeys(("thumbs_up", "up", "positive", "good", "pass", "correct", "true", "yes", "👍"), 1.0),
    **dict.fromkeys(
        ("thumbs_down", "down", "negative", "bad", "fail", "incorrect", "false", "no", "👎"), 0.0
    ),
}


class Span(NamedTuple):
    trace_id: str
    id: str
    kind: SpanKind
    parent_id: str = ""
    name: str = ""
    # Unix time in seconds, or 0 if unknown.
    start_time: float = 0
    end_time: float = 0
    # The raw logged values. They are decoded lazily, because few spans' values are needed.
    input: Any = None
    output: Any = None
    session_id: str = ""
    error: str = ""
    input_tokens: float | None = None
    output_tokens: float | None = None
    cost_usd: float | None = None
    scores: Scores = ()
    # The provider's id of a model's response or of a tool call. For feedback with no `trace_id`, the id of
    # the span, response or session that it scores.
    reference_id: str = ""


def parse_span_kind(name: Any) -> SpanKind:
    return _KIND_BY_NAME.get(str(name).lower(), "other")


def decode_json(value: Any) -> Any:
    """Decode `value` while it is a JSON string. Tools log structures as JSON, and some encode them twice."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            # JSON that was truncated by a length limit must not be used as a query.
            return None if value.startswith(('{"', '[{"')) else value
    return value


def parse_number(value: Any) -> float | None:
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        number = parse_cell_number(value) if isinstance(value, Cell) else float(value)
        return number if number is not None and abs(number) < 1e30 else None
    return None


def parse_score(name: Any, value: Any, label: Any = None) -> Scores:
    """Return `((name, score),)`. The score is `value`, or 1 or 0 if `label` is clearly good or bad."""
    score = parse_number(value)
    score = _SCORE_BY_LABEL.get(str(label).lower().replace(" ", "_")) if score is None else score
    return ((str(name), score),) if name else ()


def parse_timestamp(value: Any) -> float:
    """Return `value` as Unix time in seconds, or 0 if it is empty. A time without a time zone is UTC."""
    if not value:
        return 0
    if isinstance(value, int):
        # pandas writes milliseconds.
        return value / 1000
    timestamp = datetime.fromisoformat(value.strip('"'))
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


def sum_langfuse_usage(usage: dict[str, Any], direction: Literal["input", "output"]) -> float | None:
    """Return the tokens of one `direction` in `usage`, or None if it has no count of them.

    Langfuse stores disjoint counts: `input` excludes `input_cached_tokens`, and `output` excludes reasoning.
    """
    if direction not in usage:
        return parse_number(get_token_counts(usage)[f"{direction}_tokens"]) if usage else None
    return sum(
        parse_number(count) or 0
        for name, count in usage.items()
        if direction in name.replace("cached_modality", "input").split("_")
        # A priority tier repeats the other counts.
        if {"priority", "cost"}.isdisjoint(name.split("_"))
    )


def extract_tool_calls(value: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield the id, name and arguments of each tool call that the model output `value` requests."""
    stack = [decode_json(value)]
    while stack:
        if isinstance(item := stack.pop(), list):
            stack += reversed(item)
        elif isinstance(item, dict):
            call = item["function"] if isinstance(item.get("function"), dict) else item
            if "name" in call and (key := next(filter(call.__contains__, TOOL_ARGUMENT_KEYS), None)):
                yield str(item.get("id") or ""), str(call["name"]), call[key]
            else:
                stack += reversed(item.values())


def extract_conversation(value: Any) -> list[Message]:
    """Return the messages in the span input `value` up to the last user message, which is the query.

    The list is empty if there is no user message.
    """
    value = decode_json(value)
    if messages := _parse_messages(value):
        conversation = _select_dialogue(messages)
        while conversation and conversation[-1]["role"] != "user":
            conversation.pop()
        return conversation
    if isinstance(value, dict):
        query_messages = next(
            filter(None, (extract_conversation(value.get(key)) for key in _QUESTION_KEYS)), []
        )
        history = (
            _parse_messages(value.get("chat_history") or value.get("history"))
            if len(query_messages) == 1
            else []
        )
        return [*_select_dialogue(history), *query_messages]
    if isinstance(value, list):
        return extract_conversation(value[0]) if value else []
    return [Message(role="user", content=text)] if (text := _extract_text(value)) else []


def extract_answer(value: Any) -> str | None:
    value = decode_json(value)
    if messages := _parse_messages(value):
        return messages[-1]["content"] if messages[-1]["role"] == "assistant" else None
    if isinstance(value, dict):
        answers = (extract_answer(value[key]) for key in _ANSWER_KEYS if key in value)
        return next((answer for answer in answers if answer is not None), None)
    if isinstance(value, list):
        return extract_answer(value[0]) if len(value) == 1 else None
    return _extract_text(value) if isinstance(value, str) and value != "__REDACTED__" else None


def extract_passages(value: Any) -> list[dict[str, Any]] | None:
    """Return the passages in the retriever output `value`, or None unless every document can be parsed."""
    value = decode_json(value)
    if isinstance(value, dict):
        value = next(
            (value[key] for key in ("documents", "output", "outputs", "nodes") if key in value), None
        )
    if not isinstance(value, list):
        return None
    passages = [_read_logged_document(decode_json(item)) for item in value]
    return passages if all(passages) else None


def _read_logged_document(item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        return {}
    wrapped_fields = item.get("node") or item.get("kwargs")
    fields = {"score": item.get("score")} | wrapped_fields if isinstance(wrapped_fields, dict) else item
    metadata = raw_metadata if isinstance(raw_metadata := decode_json(fields.get("metadata")), dict) else {}
    text = next(filter(None, map(fields.get, ("page_content", "pageContent", "content", "text"))), None)
    passage = build_passage(
        fields.get("id", fields.get("id_")), text, fields.get("score"), metadata, TRACE_METADATA_KEYS
    )
    score = parse_number(passage.pop("score"))
    text_fields = {name: str(value) for name, value in passage.items() if isinstance(value, str | int)}
    return text_fields and text_fields | {"score": score}


def _select_dialogue(messages: list[Message]) -> list[Message]:
    """Return the user's and the assistant's `messages` that have text."""
    return [
        message for message in messages if message["role"] in ("user", "assistant") and message["content"]
    ]


def _parse_messages(value: Any) -> list[Message]:
    """Return the messages in `value`, or [] unless it is a message or a list of messages."""
    messages = [_read_logged_message(item) for item in (value if isinstance(value, list) else [value])]
    return list(filter(None, messages))


def _read_logged_message(item: Any) -> Message | None:
    if isinstance(item, list) and len(item) == 2:
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return None
    # LangChain nests a message's fields, and stores its class path in `id`.
    wrapped_fields = item.get("kwargs") or item.get("data")
    fields = item | wrapped_fields if isinstance(wrapped_fields, dict) else item
    class_path = item.get("id")
    class_name = class_path[-1] if class_path and isinstance(class_path, list) else None
    # Tracing tools also log the fields that are empty. `data` has been unwrapped above.
    logged_fields = {key: value for key, value in fields.items() if value and key != "data"}
    if message := parse_message(logged_fields | {"class_name": class_name}, _MESSAGE_FORMAT):
        return Message(role=message.role, content=_extract_text(message.content))
    return None


def _extract_text(content: Any) -> str:
    """Return the text of `content`, which is a string or a list of message parts."""
    if isinstance(content, list):
        parts = (part if isinstance(part, dict) else {"text": part} for part in content)
        texts = (
            part.get("text") or part.get("content")
            for part in parts
            if "text" in str(part.get("type") or "text")
        )
        return "\n".join(filter(None, map(_extract_text, texts)))
    is_text = isinstance(content, str) and content != "__REDACTED__"
    return content.encode(errors="replace").decode().strip() if is_text else ""
