"""Converts a case's request to the inputs that a target accepts."""

from __future__ import annotations

import uuid
from typing import Any

QUERY_KEYS = ("question", "query", "input", "text")
HISTORY_KEYS = ("chat_history", "history")
CONVERSATION_FIELDS = ("history", "session_id")
# The maximum of `target.concurrency`, so only finished conversations are evicted.
_MAX_SESSION_COUNT = 1024


def get_or_create_session_id(request: dict[str, Any]) -> str:
    return request.get("session_id") or str(uuid.uuid4())


def build_messages(request: dict[str, Any]) -> list[dict[str, str]]:
    return [*request.get("history", ()), {"role": "user", "content": request["query"]}]


def build_named_inputs(keys: list[str], request: dict[str, Any], messages: list[Any]) -> dict[str, Any]:
    """Return a value for each input in `keys` that `request` or `messages` can supply.

    Raise TypeError if it is ambiguous which input receives the query.
    """
    values = {key: request["metadata"][key] for key in keys if key in request["metadata"]}
    values.update({key: messages[:-1] for key in keys if key in HISTORY_KEYS})
    if "messages" in keys:
        values["messages"] = messages
    unfilled_keys = [key for key in keys if key not in values]
    query_keys = [key for key in keys if key in QUERY_KEYS]
    for key in query_keys or (unfilled_keys if len(unfilled_keys) == 1 and "messages" not in keys else ()):
        values[key] = request["query"]
    if not query_keys and "messages" not in keys and len(unfilled_keys) != 1:
        hint = "Name one `question`, give the others in each case's `metadata`, or wrap it in a function."
        raise TypeError(f"it is not clear which of the inputs {', '.join(keys)} takes the query. {hint}")
    return values


class SessionStore:
    """Keeps an agent's state between the turns of a conversation. Unlike `history`, it has tools' results."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    def pop_state(self, request: dict[str, Any]) -> Any:
        """Remove and return the state after the previous turn, because a failed turn may corrupt it."""
        return self._states.pop(request.get("session_id") or "", None)

    def save_state(self, request: dict[str, Any], state: Any) -> None:
        if request.get("session_id"):
            self._states[request["session_id"]] = state
            for session_id in list(self._states)[:-_MAX_SESSION_COUNT]:
                self._states.pop(session_id, None)
