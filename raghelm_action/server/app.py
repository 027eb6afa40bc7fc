"""Assembles the server: its routes, the access middleware and the error handlers."""

import gc
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raghelm_action.contracts.errors import InputError, RaghelmError
from raghelm_action.files.validation import format_location
from raghelm_action.server import api, applications, dashboard
from raghelm_action.server.access import AccessControl, build_session_cookie_header
from raghelm_action.server.form_results import FormResults
from raghelm_action.server.pages import Failure, render_page, to_failure
from raghelm_action.server.stores import StoreProvider
from raghelm_action.storage.location import Location
from raghelm_action.version import __version__
from raghelm_action.workflows.store import resolve_store_location

_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # A cached passing status must not be served after a failure.
    "Cache-Control": "no-store",
}


def create_app(location: Location, access: AccessControl) -> FastAPI:
    # FastAPI's own pages load their scripts from a CDN.
    app = FastAPI(title="raghelm", version=__version__, docs_url=None, redoc_url=None)
    app.state.access, app.state.store = access, StoreProvider(location)
    app.state.form_results, app.state.pending_replies = FormResults(), {}
    for router in (api.router, dashboard.router, applications.router, applications.page_router):
        app.include_router(router)
    app.add_middleware(_AccessMiddleware, access=access)
    app.exception_handler(HTTPException)(_handle_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(RaghelmError)(_handle_error)
    return app


def run_server(access: AccessControl, port: int, announce: Callable[[str], None]) -> None:
    """Serve on `port` until the process is interrupted. `announce` receives the startup message."""
    location, host = resolve_store_location(), access.host
    app = create_app(location, access)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"cannot listen on {host}, port {port}"
        raise InputError(message, "Choose another --port or --host.", detail=error.strerror or "") from None
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, each response is delayed 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url_host = f"[{host}]" if family == socket.AF_INET6 else host
    config = uvicorn.Config(app, log_level="warning", ws="none", lifespan="off", server_header=False)
    # Otherwise the garbage collector pauses every few requests to traverse all imported objects.
    gc.freeze()
    with listener, suppress(KeyboardInterrupt):
        announce(f"Serving {location.name} at http://{url_host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


class _AccessMiddleware:
    def __init__(self, app: ASGIApp, access: AccessControl) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    _RESPONSE_HEADERS | build_session_cookie_header(Request(scope))
                )
            await send(message)

        # Create the state here, so that the middleware and the request's handler share it.
        scope.setdefault("state", {})
        handler = self.app
        if scope["type"] == "http":
            _apply_forwarded_headers(scope, self.access)
            try:
                self.access.check_request(request := Request(scope))
            except HTTPException as error:
                handler = _handle_error(request, error)
        await handler(scope, receive, send_with_headers)


def _apply_forwarded_headers(scope: Scope, access: AccessControl) -> None:
    """Give `scope` the scheme and host that the client sent to a reverse proxy, for absolute links."""
    headers = MutableHeaders(scope=scope)
    scheme, host = (headers.get(f"x-forwarded-{name}", "").partition(",")[0] for name in ("proto", "host"))
    if scheme == "https":
        scope["scheme"] = scheme
    # A page on a rebound DNS name can set X-Forwarded-Host, so the Host header itself must be allowed too.
    if access.is_allowed_host(headers.get("host", "")) and access.is_allowed_host(host):
        headers["host"] = host


def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    """Return a 422 response that, unlike FastAPI's default, does not echo the input."""
    return _build_error_response(
        request, Failure(422, " ".join(map(_format_validation_error, error.errors())))
    )


def _format_validation_error(details: Mapping[str, Any]) -> str:
    location, *path = details["loc"]
    if details["type"] == "json_invalid" or not path:
        return "The body must be a JSON object, sent as application/json."
    subject = f"{'The body' if location == 'body' else 'The URL'} needs `{format_location(tuple(path))}`"
    if details["type"] == "missing":
        return f"{subject}."
    choices = details.get("ctx", {}).get("expected")
    return f"{subject} to be {choices}." if choices else f"{subject} to have another value."


def _handle_error(request: Request, error: HTTPException | RaghelmError) -> Response:
    return _build_error_response(request, to_failure(error))


def _build_error_response(request: Request, failure: Failure) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        # The reason phrase of 422, "Unprocessable Entity", is unclear to users, so use that of 400.
        heading = HTTPStatus(400 if failure.status == 422 else failure.status).phrase
        return render_page(request, "problem.html", failure, heading=heading)
    return JSONResponse({"detail": failure.detail}, failure.status, failure.headers)
