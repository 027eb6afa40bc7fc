"""The connection to the server of the `judge` or the `similarity` model."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from raghelm_action.contracts.judge import ModelServer
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.env_files import read_env_files
from raghelm_action.transport.bearer_tokens import BearerTokenProvider
from raghelm_action.transport.http import HttpClient, Reply, open_api_endpoint
from raghelm_action.transport.outage_detection import RetryingCaller
from raghelm_action.transport.process import Program
from raghelm_action.transport.queue_timeout import QueueAwareTimeout
from raghelm_action.transport.secrets import Secrets


@dataclass
class _ModelHttpClient(HttpClient):
    queue_timeout: QueueAwareTimeout
    token_provider: BearerTokenProvider | None

    async def request(
        self, method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        send_request = partial(super().request, method, url, body)

        async def send_with_timeout(auth_headers: dict[str, str]) -> Reply:
            return await self.queue_timeout.run(partial(send_request, {**(headers or {}), **auth_headers}))

        if self.token_provider:
            return await self.token_provider.send_authorized(send_with_timeout)
        return await send_with_timeout({})


@asynccontextmanager
async def open_endpoint(
    section: str,
    server: ModelServer,
    path: str,
    caller: RetryingCaller,
    secrets: Secrets,
    directory: ProjectDirectory,
) -> AsyncIterator[tuple[HttpClient, str]]:
    """Yield an HTTP client and the URL of `path`, for the config's `section`.

    An unset variable is read from `.env`. A slow queue lowers the concurrency of `caller`.
    """
    secrets = secrets.with_fallback(partial(read_env_files, directory))
    api_key = secrets.read_secret(server.api_key_env) if server.api_key_env else None
    headers = {name: secrets.expand(value) for name, value in server.headers.items()}
    token_provider = None
    if server.auth:
        token_provider = BearerTokenProvider(
            f"{section}.auth",
            server.auth,
            server.timeout,
            secrets,
            lambda argv: Program(argv, directory.path, {}),
        )
    queue_timeout = QueueAwareTimeout(server.timeout, server.concurrency, caller.reduce_concurrency)
    async with open_api_endpoint(
        secrets.expand(str(server.base_url)), path, api_key, queue_timeout.max_duration, secrets, headers
    ) as (http, url):
        yield _ModelHttpClient(**vars(http), queue_timeout=queue_timeout, token_provider=token_provider), url
