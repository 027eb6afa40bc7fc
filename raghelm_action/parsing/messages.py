"""Parses chat messages, and converts a model's messages to response fields."""

from __future__ import annotations

from typing import Any, NamedTuple

from .usage import get_token_counts, sum_usage

_COMMON_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


class MessageFormat(NamedTuple):
    """The keys under which one source of messages stores their fields, in order of precedence."""

    role_keys: tuple[str, ...]
    content_keys: tuple[str, ...]
    # Maps each lowercase role name that is particular to this source to a standard role.
    role_aliases: dict[str, str]


class ParsedMessage(NamedTuple):
    # One of `user`, `assistant`, `system` and `tool`.
    role: str
    # A string or a list of parts, not validated.
    content: Any
    fields: dict[str, Any]


def parse_message(item: Any, message_format: MessageFormat) -> ParsedMessage | None:
    """Return `item` as a message, or None if it is not a mapping with a known role."""
    if not isinstance(item, dict):
        return None
    for role_key in message_format.role_keys:
        name = str(item.get(role_key)).lower()
        if role := get_role(name, message_format):
            # LangChain's `messages_to_dict` nests the fields under `data`.
            fields = item["data"] if isinstance(item.get("data"), dict) else item
            content = next((fields[key] for key in message_format.content_keys if key in fields), None)
            return ParsedMessage(role, content, fields)
    return None


def get_role(name: str, message_format: MessageFormat) -> str | None:
    """Return the standard role for the lowercase `name`, or None."""
    return _COMMON_ROLES.get(name) or message_format.role_aliases.get(name)


def join_text_parts(content: Any) -> str:
    """Return the text of a model's `content`: a string, or a list of parts that each have a `type`."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def build_reply(text: Any, tool_calls: Any, usage: Any) -> dict[str, Any]:
    """Return the response fields of one model message. `tool_calls` has (name, arguments) pairs."""
    fields = {
        "answer": text or "",
        "tool_calls": [{"name": name, "arguments": arguments} for name, arguments in tool_calls],
    }
    token_counts = get_token_counts(usage or {})
    if token_counts["input_tokens"] is not None:
        fields["usage"] = {**token_counts, "output_tokens": token_counts["output_tokens"] or 0}
    return fields


def merge_replies(replies: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the response fields of one turn: the last of `replies`, with all tool calls and total usage."""
    if not replies:
        return {}
    tool_calls = [call for reply in replies for call in reply["tool_calls"]]
    return {**replies[-1], "tool_calls": tool_calls, "usage": sum_usage(replies)}
