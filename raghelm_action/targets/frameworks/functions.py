"""The adapter for a plain function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from .answers import collect_response
from .inputs import CONVERSATION_FIELDS, get_or_create_session_id


def adapt_function(function: Any) -> tuple[Any, Any]:
    argument_getters: dict[str, Callable[[dict[str, Any]], Any]] = {
        "case": lambda request: request,
        "history": lambda request: request.get("history", []),
        "session_id": get_or_create_session_id,
    }
    try:
        parameter_names = [
            name for name in list(inspect.signature(function).parameters)[1:] if name in argument_getters
        ]
    except ValueError:
        parameter_names = []

    def call_target(request: dict[str, Any]) -> Any:
        keyword_arguments = {name: argument_getters[name](request) for name in parameter_names}
        return collect_response(partial(function, request["query"], **keyword_arguments))

    return call_target, CONVERSATION_FIELDS if "case" in parameter_names else parameter_names
