"""Creates a live target and its service, if any. The module of each target kind is imported on first use."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from raghelm_action.contracts.ports import LiveTarget, RestartableTarget, TargetCall, TargetProxy
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.context import TargetContext
from raghelm_action.transport.secrets import Secrets


def create_live_target(
    config: TargetConfig,
    directory: Path,
    secrets: Secrets,
    warn: Callable[[str], None] = lambda message: None,
    proxy: TargetProxy | None = None,
) -> LiveTarget:
    """Return a context manager for the target in `config`.

    No process is started and no environment variable is read until it is entered. Without `proxy`, the
    target calls its providers directly.
    """
    open_target = import_module(f"{__package__}.{config.kind}").open_target

    @asynccontextmanager
    async def open_live_target() -> AsyncIterator[TargetCall]:
        context = TargetContext(
            directory, secrets.expand_all(config.env | config.providers), secrets, warn, proxy
        )
        target = open_target(config, context)
        if config.service:
            from raghelm_action.targets.service import open_target_with_service

            target = open_target_with_service(target, config, context)
        async with target as call:
            yield call

    return open_live_target() if config.traits.remote else _LocalTarget(open_live_target)


class _LocalTarget(RestartableTarget):
    def __init__(self, open_target: Callable[[], LiveTarget]) -> None:
        self._open_target, self._stack = open_target, AsyncExitStack()

    async def __aenter__(self) -> TargetCall:
        self._call = await self._stack.enter_async_context(self._open_target())
        return lambda case: self._call(case)

    async def __aexit__(self, *exception_info: Any) -> None:
        await self._stack.__aexit__(*exception_info)

    async def restart(self) -> None:
        await self._stack.aclose()
        await self.__aenter__()
