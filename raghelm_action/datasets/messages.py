"""Parse lists of chat messages in the formats of OpenAI, LangChain, Ragas, DeepEval and ShareGPT."""

from typing import Any, NamedTuple

from raghelm_action.contracts.case import Message
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.cells import parse_cell_value
from raghelm_action.parsing.messages import MessageFormat, get_role, merge_replies, parse_message

_MESSAGE_FORMAT = MessageFormat(
    role_keys=("role", "type", "from", "speaker"),
    content_keys=("content", "value", "text", "parts"),
    role_aliases=dict.fromkeys(("gpt", "bot", "agent"), "assistant"),
)
_FORMAT_HINT = 'Write [{"role": "user", "content": "Hello"}].'


class Chat(NamedTuple):
    """A list of messages, split at the last user message."""

    history: tuple[Message, ...]
    query: str
    # One response per user message, built from the messages that follow it.
    replies: list[dict[str, Any]]
    # The names of the fields that are non-empty in at least one message.
    field_names: set[str]


def is_chat(value: Any) -> bool:
    """Return whether `value` is a list of messages, or a cell that contains a serialized one."""
    first_item = next(iter(_parse_items(value) or ()), None)
    return (
        isinstance(first_item, dict)
        and "query" not in first_item
        and bool(parse_message(first_item, _MESSAGE_FORMAT))
    )


def read_chat(value: Any) -> Chat:
    messages = [_read_message(item) for item in _parse_items(value) or []]
    user_indexes = [index for index, (role, _, _) in enumerate(messages) if role == "user"]
    if not user_indexes:
        raise BadValueError("has no message from the user", _FORMAT_HINT)
    replies = [
        _build_reply(messages[start + 1 : end])
        for start, end in zip(user_indexes, [*user_indexes[1:], None], strict=True)
    ]
    field_names = {name for _, _, fields in messages for name in fields if fields[name] not in (None, [])}
    return Chat(
        _to_text_messages(messages[: user_indexes[-1]]), messages[user_indexes[-1]][1], replies, field_names
    )


def read_history(value: Any) -> tuple[Message, ...]:
    """Parse `value`, a list of messages or of [question, answer] pairs, into messages."""
    if (items := _parse_items(value)) is None:
        raise BadValueError("is not a list of messages", _FORMAT_HINT)
    messages = []
    for item in items:
        if isinstance(item, list) and len(item) == 2:
            pairs = (
                [item]
                if get_role(str(item[0]), _MESSAGE_FORMAT)
                else zip(("user", "assistant"), item, strict=True)
            )
            messages += [_read_message({"role": role, "content": text}) for role, text in pairs]
        else:
            messages.append(_read_message(item))
    return _to_text_messages(messages)


def _parse_items(value: Any) -> list[Any] | None:
    if not isinstance(value := parse_cell_value(value), list):
        return None
    # BFCL wraps the list of messages in another list.
    is_wrapped = (
        len(value) == 1 and isinstance(value[0], list) and all(isinstance(item, dict) for item in value[0])
    )
    return list(value[0]) if is_wrapped else value


def _read_message(item: Any) -> tuple[str, str, dict[str, Any]]:
    """Return the role, the text and all fields of the message `item`."""
    if (message := parse_message(item, _MESSAGE_FORMAT)) is None:
        raise BadValueError("has a message whose role is not user, assistant, system or tool", _FORMAT_HINT)
    role, content, fields = message
    text = "" if role == "tool" else _extract_text(content)
    if role == "user" and not text.strip():
        raise BadValueError("has a message from the user with no text", _FORMAT_HINT)
    return role, text, fields


def _extract_text(content: Any) -> str:
    """Return the text of `content`. A part such as an image is an error, because a case would lose it."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_extract_text, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if str(content.get("type")).startswith("tool_"):
        return ""
    if not isinstance(text := content.get("text", content.get("content")), str):
        raise BadValueError("has a message with a part that is not text", "Keep only its text.")
    return text


def _to_text_messages(messages: list[tuple[str, str, dict[str, Any]]]) -> tuple[Message, ...]:
    """Return the messages that have text, which excludes tool calls and tool results."""
    return tuple(Message(role=role, content=text) for role, text, _ in messages if text)


def _build_reply(messages: list[tuple[str, str, dict[str, Any]]]) -> dict[str, Any]:
    return merge_replies(
        [
            {
                "answer": text,
                "tool_calls": fields.get("tool_calls") or fields.get("tools_called") or [],
                "contexts": fields.get("retrieval_context"),
            }
            for role, text, fields in messages
            if role == "assistant"
        ]
    )
