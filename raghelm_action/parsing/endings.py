"""Recognises the events with which a stream reports that it is complete, or that it failed."""

from __future__ import annotations

from typing import Any

DONE_SENTINEL = "[DONE]"

# The user gets an answer that reached the token limit, so it counts as complete.
COMPLETE_FINISH_REASONS = frozenset(
    {"stop", "stop_sequence", "end_turn", "eos", "eos_token", "complete", "completed"}
    | {"length", "max_tokens", "model_length"}
    | {"tool_calls", "tool-calls", "tool_use", "function_call"}
)
FILTERED_FINISH_REASONS = frozenset({"content_filter", "content-filter", "sensitive", "safety"})
FAILED_FINISH_REASONS = FILTERED_FINISH_REASONS.union(
    {"error", "failed", "abort", "aborted", "canceled", "cancelled", "timeout"}
    | {"network_error", "insufficient_system_resource"}
)
_FINISH_REASON_KEYS = ("finish_reason", "finishReason", "done_reason", "stop_reason")
_EVENT_NAME_KEYS = ("type", "event", "object")
_CLOSING_EVENT_NAMES = frozenset(
    {"done", "end", "finish", "finished", "complete", "completed"}
    | {"message_end", "message_stop", "response.completed", "workflow_finished"}
)
_ERROR_EVENT_NAMES = frozenset({"error", "failed", "abort", "aborted", "response.failed"})


def get_event_name(event: dict[str, Any]) -> str | None:
    """Return the name of `event`, from the first of the keys that can hold one, or None."""
    for key in _EVENT_NAME_KEYS:
        if isinstance(name := event.get(key), str):
            return name
    return None


def normalize_finish_reason(value: Any) -> str | None:
    """Return the finish reason `value` in lower case, or None for a chunk that has none."""
    return None if not value or value == "null" else str(value).lower()


def is_closing_event(event: Any) -> bool:
    """Return whether `event` marks the end of an answer in any of the common stream formats."""
    if not isinstance(event, dict):
        return bool(event == DONE_SENTINEL)
    return bool(
        event.get("done")
        or event.get("finished") is True
        or event.get("data") == DONE_SENTINEL
        or event.get("status") in ("done", "complete", "completed")
        or _has_name_in(event, _CLOSING_EVENT_NAMES)
        or _find_finish_reason(_get_first_choice(event)) in COMPLETE_FINISH_REASONS
    )


def find_event_error(event: Any) -> Any:
    """Return the error that `event` or a reply's body reports, or None."""
    if not isinstance(event, dict):
        return None
    if error := event.get("error"):
        return error
    if event.get("status") == "error" or _has_name_in(event, _ERROR_EVENT_NAMES):
        return event
    choice = _get_first_choice(event)
    reason = _find_finish_reason(choice)
    return choice.get("error") or (
        describe_finish_reason(reason) if reason in FAILED_FINISH_REASONS else None
    )


def describe_finish_reason(reason: str | None) -> str:
    return f"the answer was stopped: {reason}"


def _has_name_in(event: dict[str, Any], names: frozenset[str]) -> bool:
    # A server-sent event can have a name and a `type`.
    other_name = event.get("event")
    return get_event_name(event) in names or (isinstance(other_name, str) and other_name in names)


def _get_first_choice(event: dict[str, Any]) -> dict[str, Any]:
    """Return the first choice of a chat completion chunk, or else `event`."""
    choices = event.get("choices")
    return choices[0] if choices and isinstance(choices, list) and isinstance(choices[0], dict) else event


def _find_finish_reason(fields: dict[str, Any]) -> str | None:
    for key in _FINISH_REASON_KEYS:
        if key in fields and (reason := normalize_finish_reason(fields[key])):
            return reason
    return None
