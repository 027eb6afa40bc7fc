"""Renders pages and error responses. All values are escaped, and pages load only this server's styles."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode

from fastapi import Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BeforeValidator
from starlette.exceptions import HTTPException

from raghelm_action.contracts.errors import RaghelmError, RefusalError, UnavailableError
from raghelm_action.gate.badge_eligibility import NOT_INTACT
from raghelm_action.metrics.formatting import format_count, format_metric_value
from raghelm_action.reports.html import create_template_environment
from raghelm_action.workflows.failures import format_error, sanitize_for_terminal

TEMPLATES = create_template_environment(__package__)
_STATUS_BY_ERROR_CODE = {
    "application_unresolved": 404,
    "invalid_message": 400,
    "guardrail_refused": 422,
    "content_filtered": 422,
    "gateway_failed": 502,
}

PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]
# An empty filter, as a URL template may send, means no filter. It must not hide a failure as "no evidence".
EMPTY_AS_NONE = BeforeValidator(lambda value: value or None)


class Failure(NamedTuple):
    status: int
    detail: str
    headers: Mapping[str, str] | None = None


def to_failure(error: HTTPException | RaghelmError) -> Failure:
    """Convert `error` to the response for the client. Details for the operator go to the log only."""
    if isinstance(error, HTTPException):
        return Failure(error.status_code, error.detail, error.headers)
    if isinstance(error, UnavailableError):
        print(format_error(error), file=sys.stderr)
        return Failure(503, sanitize_for_terminal(f"{error.message}. The server's log has the cause."))
    code = getattr(error, "code", None)
    status = _STATUS_BY_ERROR_CODE.get(code, 503) if code else 409 if isinstance(error, RefusalError) else 400
    if status >= 500:
        # The gateway's error text may echo the user's message, so the log omits `detail`.
        print(format_error(RaghelmError(error.message, error.remedy)), file=sys.stderr)
    return Failure(status, sanitize_for_terminal(f"{error}\n{error.remedy}"))


def render_page(
    request: Request, template: str, failure: Failure | None = None, **values: Any
) -> HTMLResponse:
    access = request.app.state.access
    values.update(failure=failure, writable=bool(access.admin_token), signed_in=access.is_signed_in(request))
    status, headers = (failure.status, failure.headers) if failure else (200, None)
    return HTMLResponse(TEMPLATES.get_template(template).render(values), status, headers)


def build_url(path: str, **query: object) -> str:
    """Return `path` with the non-None `query` values.

    Names go in the query, where `/` and `.` are literal.
    """
    query_string = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{query_string}" if query_string else path


def format_timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def format_age(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, unit_seconds in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if abs(seconds) >= unit_seconds:
            duration = format_count(int(abs(seconds) // unit_seconds), unit)
            return f"{duration} ago" if seconds > 0 else f"in {duration}"
    return "just now"


def get_status_class(label: str) -> str:
    """Return the CSS class that colours the status `label`."""
    return {"ship": "ship", "review": "review", "block": "block", NOT_INTACT: "block"}.get(label, "skipped")


TEMPLATES.globals.update(
    build_url=build_url, format_metric_value=format_metric_value, format_count=format_count
)
TEMPLATES.filters.update(
    format_timestamp=format_timestamp, format_age=format_age, get_status_class=get_status_class
)
