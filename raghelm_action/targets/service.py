"""`service:`: a server that is started from the checkout before the first call and stopped after the last."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, SettingError, UnavailableError
from raghelm_action.contracts.ports import LiveTarget, TargetCall
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.context import TargetContext
from raghelm_action.transport.http import is_http_url, open_http_client
from raghelm_action.transport.process import LineProcess, run_background_process

_DEFAULT_STARTUP_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05
_READINESS_REQUEST_TIMEOUT_SECONDS = 5


@asynccontextmanager
async def open_target_with_service(
    target: LiveTarget, config: TargetConfig, context: TargetContext
) -> AsyncIterator[TargetCall]:
    """Start `config.service`, wait until it is ready, then open `target` and yield its call function."""
    assert config.service
    expand_variables = context.secrets.expand
    readiness_url = expand_variables(config.service.ready)
    await _require_free_loopback_port(("target", "service", "ready"), readiness_url)
    if config.http:
        await _require_free_loopback_port(("target", "http", "url"), expand_variables(config.http.url))
    async with AsyncExitStack() as stack:
        try:
            program = context.build_program(
                list(map(expand_variables, config.service.start)), is_service=True
            )
            process = await stack.enter_async_context(run_background_process(program))
        except CallError as error:
            hint = "Correct `target.service.start`. It runs in the config's directory."
            raise UnavailableError("the service cannot start", hint, detail=str(error)) from None
        await _wait_until_ready(
            process, readiness_url, config.startup_timeout or _DEFAULT_STARTUP_TIMEOUT_SECONDS, context
        )
        call = await stack.enter_async_context(target)

        async def call_while_running(case: Case) -> Response:
            try:
                return await call(case)
            finally:
                # After the service exits, any response on its port comes from code other than the checkout's.
                _require_running(process, "during the run")

        yield call_while_running


async def _require_free_loopback_port(location: tuple[str, ...], url: str) -> None:
    """Raise unless `url` is a loopback URL whose port is not in use.

    The evidence is bound to the commit, so only the service may respond at `url`. `location` is the config
    key that errors name.
    """
    if not is_http_url(url) or not _is_loopback((url_parts := urlsplit(url)).hostname or ""):
        hint = "Write it as http://127.0.0.1:PORT/PATH, or remove `target.service`."
        raise SettingError(location, "is not a loopback URL, but the service runs on this machine", hint)
    port = url_parts.port or (443 if url_parts.scheme == "https" else 80)
    with suppress(OSError):
        _, connection = await asyncio.wait_for(asyncio.open_connection(url_parts.hostname, port), 5)
        connection.close()
        message = f"port {port} is already in use, by a process that may not be running the checkout's code"
        raise UnavailableError(message, "Stop it, or give the service another port.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    return host == "localhost"


async def _wait_until_ready(process: LineProcess, url: str, timeout: float, context: TargetContext) -> None:
    last_error = "no answer"
    with suppress(TimeoutError):
        async with (
            open_http_client(
                url, {}, _READINESS_REQUEST_TIMEOUT_SECONDS, context.secrets, bypass_proxy=True
            ) as client,
            asyncio.timeout(timeout),
        ):
            while True:
                _require_running(process, "before it was ready")
                try:
                    await client.request("GET", url)
                    return
                except CallError as error:
                    last_error = str(error)
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    hint = "Make `target.service.ready` answer GET with 200, or raise `target.startup_timeout`."
    detail = f"{process.output}\nLast readiness check: {last_error}".strip()
    raise UnavailableError(f"the service was not ready within {timeout:g} s", hint, detail=detail)


def _require_running(process: LineProcess, phase: str) -> None:
    if process.exited.is_set():
        hint = "Fix the error above. `target.service.start` must stay in the foreground."
        message = f"the service exited with code {process.returncode} {phase}"
        raise UnavailableError(message, hint, detail=process.output) from None
