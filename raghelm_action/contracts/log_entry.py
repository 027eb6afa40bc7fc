"""An entry of a run's private log. It contains user text, so it is never part of the evidence."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from raghelm_action.contracts.case import Message
from raghelm_action.contracts.response import Response


class LogEntry(Struct):
    """The text of one case in one trial, or of one turn. Either `response` or `error` is set."""

    query: str
    # The result of `Case.get_expectations`.
    expected: dict[str, Any]
    history: Sequence[Message] = ()
    response: Response | None = None
    error: str | None = None
    # The sent turns of a conversation. The fields above then describe the last one, with the total usage.
    turns: Sequence[LogEntry] = ()
    # The graders' explanations and error messages, by metric.
    notes: dict[str, str] = field(default_factory=dict)
    # Whether a secret was masked, so that the text differs from what the target received or returned.
    masked: bool = False
