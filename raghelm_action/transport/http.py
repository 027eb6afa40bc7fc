"""An HTTP client that makes one attempt per request, and raises every failure as a CallError."""

import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct

from raghelm_action.contracts.errors import CallError, InputError
from raghelm_action.transport.http_errors import (
    MAX_RESPONSE_BYTES,
    build_response_error,
    build_size_limit_error,
    build_timeout_error,
)
from raghelm_action.transport.network import create_tls_context, get_ca_bundle_path, get_proxy_url
from raghelm_action.transport.secrets import Secrets
from raghelm_action.version import __version__


class Reply(Struct):
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise CallError("invalid_response", f"the reply is not JSON: {error}") from None


@dataclass
class HttpClient:
    session: aiohttp.ClientSession
    # Passed with each request, because aiohttp also sends a session's headers to the proxy, unencrypted.
    headers: dict[str, str]
    timeout: float
    secrets: Secrets

    async def request(
        self, method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        return await self.send(method, url, body, headers, _read_reply)

    async def send[T](
        self,
        method: str,
        url: str,
        body: Any,
        headers: Mapping[str, str] | None,
        read_response: Callable[[aiohttp.ClientResponse], Awaitable[T]],
    ) -> T:
        """Send a request within the timeout, and return the result of `read_response` on a successful
        response.

        A `body` that is not bytes is sent as JSON.
        """
        if body is not None:
            body = aiohttp.BytesPayload(body if isinstance(body, bytes) else json.dumps(body).encode())
        request_headers = {**self.headers, **headers} if headers else self.headers
        try:
            # Following a redirect could send the case or a credential to a host that the user did not
            # configure.
            async with self.session.request(
                method, url, data=body, headers=request_headers, allow_redirects=False
            ) as response:
                if response.status < 300:
                    return await read_response(response)
                error_text = response.headers.get("Location") or (await _read_reply(response)).body.decode(
                    errors="replace"
                )
                raise build_response_error(response.status, response.headers, self.secrets.mask(error_text))
        except TimeoutError:
            raise build_timeout_error(self.timeout) from None
        except (aiohttp.ClientError, OSError) as error:
            message = self.secrets.mask(str(error) or type(error).__name__)
            raise CallError("connection", message, transient=True) from None


async def read_chunks(response: aiohttp.ClientResponse, on_chunk: Callable[[bytes], None]) -> None:
    """Pass each chunk of the body to `on_chunk`. Raise CallError if the body exceeds MAX_RESPONSE_BYTES."""
    byte_count = 0
    while chunk := await response.content.readany():
        if (byte_count := byte_count + len(chunk)) > MAX_RESPONSE_BYTES:
            raise build_size_limit_error()
        on_chunk(chunk)


async def _read_reply(response: aiohttp.ClientResponse) -> Reply:
    chunks: list[bytes] = []
    await read_chunks(response, chunks.append)
    return Reply(b"".join(chunks))


@asynccontextmanager
async def open_http_client(
    url: str, headers: Mapping[str, str], timeout: float, secrets: Secrets, *, bypass_proxy: bool = False
) -> AsyncIterator[HttpClient]:
    """Yield a client for the host in `url`. With `bypass_proxy`, it connects directly."""
    if not is_http_url(url):
        raise InputError(
            "a configured URL is not valid", "Write it as http://HOST:PORT/PATH or with https://."
        )
    if any("\n" in text or "\r" in text for header in headers.items() for text in header):
        raise InputError("a header contains a line break", "Remove it from the config or the variable.")
    if urlsplit(url).username and "authorization" in map(str.lower, headers):
        raise InputError(
            "a URL contains a user name, and an Authorization header is also set", "Keep one of them."
        )
    default_headers = {"content-type": "application/json", "user-agent": f"raghelm/{__version__}"}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=build_ssl_context() if url.startswith("https") else True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=timeout, ceil_threshold=inf),
        # Resolve the proxy once. aiohttp's `trust_env` would resolve it in a thread for every request.
        proxy=None if bypass_proxy else get_proxy_url(url),
    ) as session:
        yield HttpClient(
            session,
            default_headers | {name.lower(): value for name, value in headers.items()},
            timeout,
            secrets,
        )


@asynccontextmanager
async def open_api_endpoint(
    base_url: str,
    path: str,
    api_key: str | None,
    timeout: float,
    secrets: Secrets,
    headers: Mapping[str, str] | None = None,
) -> AsyncIterator[tuple[HttpClient, str]]:
    """Yield a client and the URL of `path`. `base_url` may already end in `path`, and may have a query
    string.
    """
    url_without_query, separator, query = base_url.partition("?")
    url = url_without_query.rstrip("/").removesuffix(path) + path + separator + query
    request_headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    request_headers.update(headers or {})
    secrets.add_headers(request_headers)
    async with open_http_client(url, request_headers, timeout, secrets) as client:
        yield client, url


def is_http_url(url: str) -> bool:
    try:
        url_parts = urlsplit(url)
        return url_parts.scheme in ("http", "https") and bool(url_parts.hostname) and url_parts.port != 0
    except ValueError:
        return False


def build_ssl_context() -> ssl.SSLContext | bool:
    """Return an SSL context that trusts the system's CAs and the user's CA bundle, or True if there is no
    bundle.
    """
    if not (path := get_ca_bundle_path()):
        return True
    context = create_tls_context()
    try:
        context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path, None)))
    except OSError:
        hint = "Name a PEM file in REQUESTS_CA_BUNDLE or SSL_CERT_FILE."
        raise InputError("the certificates cannot be read", hint, where=path) from None
    return context
