"""Detects a conversation whose earlier messages cannot reach the target."""

from collections.abc import Callable, Collection
from functools import cache

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.ports import TargetCall
from raghelm_action.contracts.response import Response

_HISTORY_DROPPED_WARNING = (
    "The target takes no `history`, so it is scored without the earlier messages of conversations. "
    "Add that parameter to pass them on."
)


def wrap_with_history_check(
    call: TargetCall, conversation_fields: Collection[str], on_history_dropped: Callable[[Case], None]
) -> TargetCall:
    """Wrap `call` to invoke `on_history_dropped` for each case whose history cannot reach the target.

    `conversation_fields` lists which of `history` and `session_id` the target receives.
    """
    if "history" in conversation_fields:
        return call
    active_session_ids: set[str] = set()

    async def call_with_history_check(case: Case) -> Response:
        # A session contains only the turns that were sent in it, so it cannot supply a fixed history.
        if case.history and case.session_id not in active_session_ids:
            on_history_dropped(case)
        response = await call(case)
        if case.session_id and "session_id" in conversation_fields:
            active_session_ids.add(response.session_id or case.session_id)
        return response

    return call_with_history_check


def wrap_with_history_warning(
    call: TargetCall, conversation_fields: Collection[str], warn: Callable[[str], None]
) -> TargetCall:
    """Wrap `call` to `warn` once if a case's history cannot reach the target.

    This is not an error, because the target may store the conversation itself or be stateless by design.
    """
    warn_once = cache(lambda: warn(_HISTORY_DROPPED_WARNING))
    return wrap_with_history_check(call, conversation_fields, lambda case: warn_once())
