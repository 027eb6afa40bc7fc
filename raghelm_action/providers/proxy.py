"""The proxy's server. It ties each request to a case, and logs it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module

from aiohttp import web
from yarl import URL

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import SettingError
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.providers.activity import ActivityLog
from raghelm_action.providers.calls import ProviderCall
from raghelm_action.providers.differences import describe_difference
from raghelm_action.providers.exchanges import ExchangeParser, ServedRequest
from raghelm_action.providers.injection import Injector
from raghelm_action.providers.prompts import PromptReader
from raghelm_action.providers.recording import CallRecord, Exchange
from raghelm_action.providers.replay import Replayer
from raghelm_action.providers.requests import MIN_CREDENTIAL_LENGTH, parse_request
from raghelm_action.providers.responder import Responder, build_error_response
from raghelm_action.providers.upstream import CONNECTION_ERRORS, MAX_HEADER_BYTES, Upstream, open_upstream
from raghelm_action.transport.http import is_http_url
from raghelm_action.transport.secrets import Secrets

_HOST = "127.0.0.1"
# Describing an untied request compares it with many recorded ones, and a few examples show the cause.
_MAX_UNTIED_DIFFERENCES = 3

_current_call: ContextVar[ProviderCall | None] = ContextVar("current_call", default=None)


@dataclass
class _Channel:
    """Implements `ProxyChannel`."""

    is_service: bool
    env: dict[str, str] = field(default_factory=dict)
    call: ProviderCall | None = None
    is_starting: Callable[[], bool] = lambda: False

    def bind(self, is_starting: Callable[[], bool]) -> None:
        self.call, self.is_starting = _current_call.get(), is_starting


class ProviderProxy:
    """Implements `TargetProxy`. It serves requests only inside `serve`.

    Each URL starts with a random segment, so that no other process can use the proxy or read the recording.
    """

    def __init__(
        self,
        config: TargetConfig,
        secrets: Secrets,
        replayer: Replayer,
        log: ActivityLog,
        *,
        is_paced: bool,
        reads_prompts: bool = False,
    ) -> None:
        """With `is_paced`, a replayed response takes its recorded time.

        With `reads_prompts`, each of the target's responses gets its `system_prompts`.
        """
        self._prompt_reader = PromptReader() if reads_prompts else None
        # By case id.
        self._injectors: dict[str, Injector] = {}
        self._config, self._secrets, self._is_paced = config, secrets, is_paced
        self._replayer, self.log = replayer, log
        self._env = secrets.expand_all(config.env)
        credentials = Secrets(MIN_CREDENTIAL_LENGTH)
        credentials.add_variables(self._env)
        self._parser = ExchangeParser(config.price, secrets.mask, credentials)
        self._responder = Responder(replayer, self._log_model_check)
        # By variable name.
        self._upstreams: dict[str, Upstream] = {}
        # By the first segment of the path.
        self._routes: dict[str, tuple[_Channel, Upstream]] = {}
        # By trace id.
        self._open_calls: dict[str, ProviderCall] = {}
        self._trial_number, self._untied_difference_count, self._port = 1, 0, 0

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[None]:
        if not self._config.price:
            # Loading the table during a call would add to that call's latency.
            import_module("genai_prices.data")
        async with AsyncExitStack() as stack:
            for name, template in self._config.providers.items():
                url = _validate_base_url(name, self._secrets.expand(template))
                self._upstreams[name] = await stack.enter_async_context(open_upstream(url))
            stack.push_async_callback(self._responder.wait_for_model_checks)
            server = web.Server(
                self._handle_request,
                handler_cancellation=True,
                access_log=None,
                auto_decompress=False,
                max_field_size=MAX_HEADER_BYTES,
            )
            runner = web.ServerRunner(server, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, _HOST, 0, backlog=1024).start()
            self._port = runner.addresses[0][1]
            yield

    def open_channel(self, *, is_service: bool = False) -> _Channel:
        channel = _Channel(is_service, _build_proxy_bypass_variables({**os.environ, **self._env}))
        for name, upstream in self._upstreams.items():
            self._routes[segment := os.urandom(16).hex()] = channel, upstream
            # The provider's path is kept, because some SDKs inspect its end.
            path = upstream.base_url.raw_path_qs.removesuffix("/")
            channel.env[name] = f"http://{_HOST}:{self._port}/{segment}{path}"
        return channel

    def get_trace_headers(self) -> dict[str, str]:
        call = _current_call.get()
        return {"traceparent": f"00-{call.trace_id}-{os.urandom(8).hex()}-01"} if call else {}

    @contextmanager
    def open_call(self, case: Case, trial_number: int) -> Iterator[ProviderCall]:
        """Tie the requests that the current task causes in the target to one attempt at `case`."""
        self._trial_number = max(self._trial_number, trial_number)
        baseline_record = self._replayer.read_call(case.id, trial_number)
        injector = self._injectors.setdefault(case.id, Injector(case)) if case.inject else None
        call = ProviderCall(
            case.id, trial_number, baseline_record, self._parser, injector, self._prompt_reader
        )
        self._open_calls[call.trace_id], token = call, _current_call.set(call)
        try:
            yield call
        finally:
            _current_call.reset(token)
            del self._open_calls[call.trace_id]
            if (record := call.build_record()).exchanges:
                self.log.add(record)

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        segment, _, path = request.raw_path[1:].partition("/")
        if segment not in self._routes:
            return build_error_response(404, "the URL does not start with the base URL that raghelm set")
        channel, upstream = self._routes[segment]
        call, url = self._find_call(channel, request), upstream.build_url(f"/{path}")
        is_websocket = request.headers.get("Upgrade", "").lower() == "websocket"
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        body = b"" if is_websocket else await request.content.read()
        served = ServedRequest(parse_request(request.method, url, request.headers, body))
        served.request.is_free &= not is_websocket
        if call and call.injector and served.request.api and served.request.api.kind == "generation":
            served.forbidden_tools = call.forbidden_tools
            if edited_body := call.injector.edit_request(body):
                body, served.is_injected = edited_body, True
                served.request = parse_request(request.method, url, request.headers, body)
        unused_exchanges = call.unused_exchanges if call else None
        match = self._replayer.take_exchange(served.request, self._trial_number, unused_exchanges)
        recorded, served.live_reason = (match, None) if isinstance(match, Exchange) else (None, match)
        with self._track_request(served, call, channel):
            try:
                if is_websocket:
                    return await upstream.relay_websocket(request, url)
                send = partial(upstream.send, request, url, body)
                return await self._responder.respond(request, served, recorded, send)
            except CONNECTION_ERRORS as error:
                served.response.status = served.response.status or 502
                cause = self._secrets.mask(str(error) or type(error).__name__)
                return build_error_response(502, f"the request to the provider failed: {cause}")
            finally:
                if recorded and served.live_reason:
                    self._replayer.restore_exchange(recorded, unused_exchanges)

    def _find_call(self, channel: _Channel, request: web.BaseRequest) -> ProviderCall | None:
        if not channel.is_service:
            return (
                self._open_calls.get(channel.call.trace_id)
                if channel.call and not channel.is_starting()
                else None
            )
        if self._config.concurrency == 1 and len(self._open_calls) == 1:
            return next(iter(self._open_calls.values()))
        return self._open_calls.get(request.headers.get("traceparent", "")[3:35])

    @contextmanager
    def _track_request(
        self, served: ServedRequest, call: ProviderCall | None, channel: _Channel
    ) -> Iterator[None]:
        """Add `served` to `call`, or log it when it ends if it is untied."""
        finished = asyncio.get_running_loop().create_future()
        is_from_service = not call and channel.is_service and bool(self._open_calls)
        # The time that an untied request saves could not be added to any case's latency.
        served.is_paced = self._is_paced or is_from_service
        if call:
            call.add_request(served, finished)
        elif is_from_service and not served.request.is_free:
            for open_call in self._open_calls.values():
                open_call.has_untied_requests = True
        try:
            yield
        finally:
            served.finished_at = time.monotonic()
            finished.set_result(None)
            if not call:
                self._log_untied_request(served, is_from_service)

    def _log_untied_request(self, served: ServedRequest, is_from_service: bool) -> None:
        exchange = self._parser.parse(served).exchange
        if (
            exchange.live_reason == "request_changed"
            and self._untied_difference_count < _MAX_UNTIED_DIFFERENCES
        ):
            self._untied_difference_count += 1
            if candidates := list(self._replayer.iter_untied_exchanges()):
                exchange.detail = describe_difference(exchange, candidates)
        self.log.add(CallRecord(None, self._trial_number, [exchange], is_from_service=is_from_service))

    def _log_model_check(self, served: ServedRequest) -> None:
        exchange = self._parser.parse(served).exchange
        # The application never received this response.
        exchange.response = None
        self.log.add(CallRecord(None, self._trial_number, [exchange]))


def _validate_base_url(name: str, url: str) -> str:
    if not is_http_url(url) or URL(url).user or URL(url).password:
        hint = "Write it as https://HOST/PATH. The application sends its own credentials."
        raise SettingError(("target", "providers", name), "is not a URL, or has a user or password", hint)
    return url


def _build_proxy_bypass_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep a process with `env` from sending loopback requests to an HTTP proxy."""
    if not any(env.get(name) or env.get(name.upper()) for name in ("http_proxy", "all_proxy")):
        return {}
    hosts = env.get("no_proxy") or env.get("NO_PROXY")
    return (
        {}
        if hosts == "*"
        else dict.fromkeys(("no_proxy", "NO_PROXY"), f"{hosts},{_HOST}" if hosts else _HOST)
    )
