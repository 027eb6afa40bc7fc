"""Recognizes a tool result that only confirms an action, such as "Email sent", and so is no document."""

from __future__ import annotations

import json
import re
from typing import Any

_ACTIONS = frozenset(
    """added applied approved archived assigned booked canceled cancelled changed closed completed confirmed
    created deleted delivered done escalated forwarded handed initiated issued logged notified opened placed
    posted processed queued recorded refunded registered removed rescheduled reserved reset saved scheduled
    sent shipped started stored submitted transferred transferring updated uploaded""".split()  # noqa: SIM905
)
_GENERIC_WORDS = frozenset(
    """a agent an and at back been e email for from has have human id in is it mail message now number of off
    ok okay on request s success successful successfully the to was were with your""".split()  # noqa: SIM905
)
_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# A reference that the tool generated, such as T-4812.
_REFERENCE = re.compile(r"(?:[A-Z]+[-_])?\w*\d\w*")
_MAX_LENGTH = 200
_STEM_LENGTH = 4


def is_acknowledgement(result: Any, tool_calls: Any) -> bool:
    """Return whether `result` names a completed action and says nothing else.

    If a tool of `tool_calls` is named after that action, `result` may repeat its call and add one reference.
    """
    # A single token may be a document's id.
    if not (isinstance(result, str) and " " in result and len(result) <= _MAX_LENGTH):
        return False
    words = _list_words(result)
    stems = {"send" if action == "sent" else action[:_STEM_LENGTH] for action in words & _ACTIONS}
    known_words = set(_ACTIONS | _GENERIC_WORDS)
    calls = [
        call
        for call in (tool_calls if isinstance(tool_calls, list) else ())
        if any(word[:_STEM_LENGTH] in stems for word in _list_words(_get_tool_name(call)))
    ]
    if calls:
        known_words |= _list_words(json.dumps(calls, ensure_ascii=False))
        references = (_list_words(text) - known_words for text in _REFERENCE.findall(result))
        known_words |= next(filter(None, references), set())
    return bool(stems) and words <= known_words


def _get_tool_name(call: Any) -> str:
    return str(call.get("name", "") if isinstance(call, dict) else call)


def _list_words(text: str) -> set[str]:
    return set(_WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text).lower()))
