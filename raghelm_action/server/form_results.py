"""Keeps a form's result in memory between its POST and the GET that displays it.

Every form redirects, even after an error, because a browser cannot go back to the response to a POST.
"""

import secrets
from collections import deque
from typing import Any, NamedTuple

from fastapi import Request
from fastapi.responses import RedirectResponse

from raghelm_action.server.pages import Failure, build_url

_MAX_RESULT_COUNT = 32


class FormResult(NamedTuple):
    failure: Failure | None
    # The submitted values, and what the action returned.
    values: dict[str, Any]


class FormResults:
    def __init__(self) -> None:
        self._entries: deque[tuple[str, bool, FormResult]] = deque(maxlen=_MAX_RESULT_COUNT)

    def add(self, result: FormResult, *, is_private: bool) -> str:
        """Store `result` and return its id. The oldest result is evicted."""
        result_id = secrets.token_urlsafe()
        self._entries.append((result_id, is_private, result))
        return result_id

    def get(self, result_id: str, *, include_private: bool) -> FormResult:
        """Return the result for `result_id`, or an empty one if it is unknown, evicted or private."""
        for entry_id, is_private, result in self._entries.copy():
            if entry_id == result_id and (include_private or not is_private):
                return result
        return FormResult(None, {})


def redirect_to_result(
    request: Request, path: str, query: dict[str, str], failure: Failure | None = None, **values: Any
) -> RedirectResponse:
    """Redirect to `path`, which displays `failure` and `values`. Only the admin sees the admin's results."""
    state = request.app.state
    result_id = state.form_results.add(FormResult(failure, values), is_private=state.access.is_admin(request))
    return RedirectResponse(build_url(path, **query, result=result_id), 303)


def get_form_result(request: Request) -> FormResult:
    results: FormResults = request.app.state.form_results
    is_admin = request.app.state.access.is_admin(request)
    return results.get(request.query_params.get("result", ""), include_private=is_admin)
