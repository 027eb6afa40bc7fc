"""Responds to a request from its provider or from a recording."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from aiohttp import web

from raghelm_action.providers.exchanges import ServedRequest, find_forbidden_calls, parse_events
from raghelm_action.providers.recording import Exchange, RecordedResponse
from raghelm_action.providers.replay import Replayer
from raghelm_action.providers.replies import find_model_name
from raghelm_action.providers.upstream import LiveResponse, ReceivedResponse

# Sends the request to its provider. The argument receives the response.
type SendFunction = Callable[[ReceivedResponse], Awaitable[LiveResponse]]

# A stream names its model in its first events, or not at all.
_MAX_CHUNKS_BEFORE_MODEL = 8
_MODEL_CHECK_TIMEOUT_SECONDS = 30


class Responder:
    """Replays a model's responses only after a live request has shown that the same model still answers.

    That request also shows that the application's credentials work. Its response is discarded, so that its
    case stays comparable with the baseline. `log_model_check` receives it when it ends.
    """

    def __init__(self, replayer: Replayer, log_model_check: Callable[[ServedRequest], None]) -> None:
        self._replayer, self._log_model_check = replayer, log_model_check
        # Keyed by the URL, the requested model and the recorded model.
        self._checked_routes: set[tuple[str | None, ...]] = set()
        self._route_locks = defaultdict[tuple[str | None, ...], asyncio.Lock](asyncio.Lock)
        self._discard_tasks: set[asyncio.Task[None]] = set()

    async def wait_for_model_checks(self) -> None:
        if self._discard_tasks:
            await asyncio.wait(self._discard_tasks, timeout=_MODEL_CHECK_TIMEOUT_SECONDS)
            for task in self._discard_tasks:
                task.cancel()
            await asyncio.gather(*self._discard_tasks, return_exceptions=True)

    async def respond(
        self, request: web.BaseRequest, served: ServedRequest, recorded: Exchange | None, send: SendFunction
    ) -> web.StreamResponse:
        """Respond with `recorded` if it may be replayed, and otherwise live. Set the outcome in `served`."""
        if recorded and recorded.response:
            if live_response := await self._check_model(served, recorded.model, send):
                return await _relay_response(request, served, live_response)
            if (reason := self._replayer.disabled_reason) is None:
                return await self._replay(request, served, recorded.response)
            served.live_reason = reason
        return await _relay_response(request, served, await send(served.response))

    async def _check_model(
        self, served: ServedRequest, recorded_model: str | None, send: SendFunction
    ) -> LiveResponse | None:
        """Check the route of `served` once. Return the live response if it is an error or another model's."""
        route = (served.request.url, served.request.model, recorded_model)
        if route in self._checked_routes:
            return None
        served.live_reason = "model_check"
        async with self._route_locks[route]:
            if route in self._checked_routes or self._replayer.disabled_reason:
                return None
            live_response = await send(received := ReceivedResponse())
            served.response = received
            if received.status != 200:
                return live_response
            try:
                model = await _read_model_name(live_response)
            except BaseException:
                live_response.close()
                raise
            if (model or served.request.model) != recorded_model:
                # An error event has no model, and says nothing about the route.
                if model:
                    self._replayer.disabled_reason = "model_changed"
                return live_response
            self._checked_routes.add(route)
        model_check = ServedRequest(served.request, "model_check", received)
        self._discard_tasks.add(task := asyncio.create_task(live_response.discard()))
        task.add_done_callback(lambda _: self._log_model_check(model_check))
        return None

    async def _replay(
        self, request: web.BaseRequest, served: ServedRequest, recorded: RecordedResponse
    ) -> web.StreamResponse:
        body = recorded.body.encode()
        served.live_reason = None
        served.response = ReceivedResponse(
            recorded.recorded_at, 200, recorded.headers, bytearray(body), recorded.chunks, is_at_eof=True
        )
        if (error_response := _withhold_forbidden_calls(served)) is not None:
            return error_response
        if not served.is_paced:
            return web.Response(body=body, headers=recorded.headers)
        reply, start_offset = web.StreamResponse(headers=recorded.headers), 0
        for seconds, end_offset in recorded.chunks:
            await asyncio.sleep(served.arrived_at + seconds - time.monotonic())
            await reply.prepare(request)
            await reply.write(body[start_offset:end_offset])
            start_offset = end_offset
        return reply


def build_error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": f"raghelm's proxy: {message}"}}, status=status)


async def _relay_response(
    request: web.BaseRequest, served: ServedRequest, response: LiveResponse
) -> web.StreamResponse:
    if served.forbidden_tools:
        await response.read_to_end()
        if (error_response := _withhold_forbidden_calls(served)) is not None:
            response.close()
            return error_response
    return await response.relay(request)


def _withhold_forbidden_calls(served: ServedRequest) -> web.Response | None:
    """Return an error to send instead of a response that calls a forbidden tool, so that it never runs."""
    served.withheld_calls = find_forbidden_calls(served)
    message = "the response was withheld, because it calls one of the case's `forbidden_tools`"
    return build_error_response(400, message) if served.withheld_calls else None


async def _read_model_name(response: LiveResponse) -> str | None:
    """Read `response` until it names its model, and return the name, or None if it has none."""
    parsed_chunk_count = 0
    while await response.read_chunk() and parsed_chunk_count < _MAX_CHUNKS_BEFORE_MODEL:
        events = parse_events(response.received)
        if model := find_model_name(events):
            return model
        parsed_chunk_count += bool(events)
    return find_model_name(parse_events(response.received))
