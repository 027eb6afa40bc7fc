"""Finds the texts in the body of a generation request, in any of the formats of `apis.py`."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

# `user` includes the results of tools.
type Role = Literal["system", "user", "assistant"]

_SYSTEM_PARAMETERS = ("system", "instructions", "systemInstruction", "system_instruction")
_MESSAGE_PARAMETERS = ("messages", "input", "contents")
# By a message's role, or by the type of an item of the Responses API.
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "model", "function_call", "custom_tool_call", "reasoning"), "assistant"),
}


class TextSlot(NamedTuple):
    """A string in a request, which is `container[key]`."""

    role: Role
    container: Any
    key: str | int

    @property
    def text(self) -> str:
        return str(self.container[self.key])

    @property
    def is_message_text(self) -> bool:
        """Whether the string is the text of a message, and not an id, a type or a file."""
        return isinstance(self.key, int) or self.key in (
            "content",
            "text",
            *_SYSTEM_PARAMETERS,
            *_MESSAGE_PARAMETERS,
        )


def iter_text_slots(parameters: dict[str, Any]) -> Iterator[TextSlot]:
    """Yield each string in the system prompt and the messages of `parameters`, in the model's order."""
    for name in filter(parameters.get, _SYSTEM_PARAMETERS):
        yield from _iter_strings("system", parameters, name)
    for name in filter(parameters.get, _MESSAGE_PARAMETERS):
        if not isinstance(messages := parameters[name], list):
            yield from _iter_strings("user", parameters, name)
            continue
        for index, message in enumerate(messages):
            role_name = message.get("role") or message.get("type") if isinstance(message, dict) else None
            yield from _iter_strings(_ROLES.get(str(role_name), "user"), messages, index)


def _iter_strings(role: Role, container: Any, key: str | int) -> Iterator[TextSlot]:
    if isinstance(value := container[key], str):
        yield TextSlot(role, container, key)
    elif isinstance(value, dict | list):
        for child_key in value if isinstance(value, dict) else range(len(value)):
            yield from _iter_strings(role, value, child_key)
