"""Forwards a request to a provider, and relays its response without buffering."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from raghelm_action.transport.http import build_ssl_context
from raghelm_action.transport.network import get_proxy_url

# Headers of one connection. The proxy negotiates compression itself, because it must read the response.
_CONNECTION_HEADER_PATTERN = re.compile(
    r"host|connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|content-length"
    r"|accept-encoding|sec-websocket-.*",
    re.IGNORECASE,
)
MAX_HEADER_BYTES = 1 << 16
# A larger response is relayed, but neither read nor recorded. A batch of embeddings can exceed 100 MB.
_MAX_BUFFERED_BYTES = 256 << 20
# Shorter than the 5 s after which common servers close an idle connection.
_KEEPALIVE_SECONDS = 4
CONNECTION_ERRORS = (aiohttp.ClientError, OSError)


@dataclass(slots=True)
class ReceivedResponse:
    """As much of a provider's response as has arrived."""

    # The Unix time at which the request was sent.
    started_at: float = 0.0
    # 0 until the headers arrive.
    status: int = 0
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    # As in `RecordedResponse`.
    chunks: list[tuple[float, int]] = field(default_factory=list)
    # Whether the body has ended, with no error.
    is_at_eof: bool = False


class LiveResponse:
    """A response that is arriving. Everything that is read is also added to `received`."""

    def __init__(self, response: aiohttp.ClientResponse, received: ReceivedResponse) -> None:
        self._response, self.received = response, received
        self._is_buffering = True
        is_compressed = "Content-Encoding" in response.headers
        self._content_length = None if is_compressed else response.content_length
        received.status = response.status
        received.headers = [
            header for header in _filter_headers(response.headers) if header[0].lower() != "content-encoding"
        ]

    async def read_chunk(self) -> bytes:
        """Return the next chunk, or no bytes at the end. Raise one of CONNECTION_ERRORS if it is cut off."""
        chunk, received = await self._response.content.readany(), self.received
        if len(received.body) + len(chunk) > _MAX_BUFFERED_BYTES:
            self._is_buffering = False
        if self._is_buffering:
            if chunk:
                received.body += chunk
                received.chunks.append((round(time.time() - received.started_at, 4), len(received.body)))
            received.is_at_eof = self._response.content.at_eof()
        return chunk

    async def relay(self, request: web.BaseRequest) -> web.StreamResponse:
        """Send the response to the client of `request`, starting with what has already been read."""
        reply = web.StreamResponse(status=self.received.status, headers=self.received.headers)
        reply.content_length = self._content_length
        try:
            await reply.prepare(request)
            await reply.write(bytes(self.received.body))
            while chunk := await self.read_chunk():
                await reply.write(chunk)
            await reply.write_eof()
        except CONNECTION_ERRORS:
            # The client must see a broken connection, and not the end of a valid body.
            if request.transport:
                request.transport.close()
        finally:
            self.close()
        return reply

    async def read_to_end(self) -> None:
        """Read the rest of the response. If it is cut off, `relay` then breaks the client's connection."""
        try:
            with suppress(*CONNECTION_ERRORS):
                while await self.read_chunk():
                    pass
        except BaseException:
            self.close()
            raise

    async def discard(self) -> None:
        """Read the rest of the response without relaying it."""
        await self.read_to_end()
        self.close()

    def close(self) -> None:
        self._response.release()


@dataclass(frozen=True)
class Upstream:
    """One provider's server."""

    base_url: URL
    _session: aiohttp.ClientSession

    def build_url(self, raw_path: str) -> URL:
        """Return the URL on this server for `raw_path`, which starts with `/` and may have a query."""
        return URL(f"{self.base_url.origin()}{raw_path}", encoded=True)

    async def send(
        self, request: web.BaseRequest, url: URL, body: bytes, received: ReceivedResponse
    ) -> LiveResponse:
        """Send `request` to `url`, and return once the headers arrive. Raise one of CONNECTION_ERRORS."""
        received.started_at = time.time()
        response = await self._session.request(
            request.method,
            url,
            data=body or None,
            headers=_filter_headers(request.headers),
            allow_redirects=False,
        )
        return LiveResponse(response, received)

    async def relay_websocket(self, request: web.BaseRequest, url: URL) -> web.StreamResponse:
        """Connect the WebSocket of `request` to `url`, until either side closes."""
        offered_protocols = re.findall(r"[^,\s]+", request.headers.get("Sec-WebSocket-Protocol", ""))
        try:
            server_socket = await self._session.ws_connect(
                url, headers=_filter_headers(request.headers), protocols=offered_protocols, max_msg_size=0
            )
        except aiohttp.WSServerHandshakeError as error:
            return web.Response(status=error.status, text=error.message)
        async with server_socket:
            selected_protocols = [server_socket.protocol] if server_socket.protocol else []
            client_socket = web.WebSocketResponse(protocols=selected_protocols, max_msg_size=0)
            await client_socket.prepare(request)
            await asyncio.gather(
                _copy_messages(client_socket, server_socket), _copy_messages(server_socket, client_socket)
            )
        return client_socket


type _WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _copy_messages(source: _WebSocket, destination: _WebSocket) -> None:
    with suppress(*CONNECTION_ERRORS):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await destination.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await destination.send_bytes(message.data)
    await destination.close(code=source.close_code or aiohttp.WSCloseCode.OK)


def _filter_headers(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (str(name), value)
        for name, value in headers.items()
        if not _CONNECTION_HEADER_PATTERN.fullmatch(name)
    ]


@asynccontextmanager
async def open_upstream(base_url: str) -> AsyncIterator[Upstream]:
    """Yield a client for the server of `base_url`. It has no timeout, since the target has its own."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0,
            keepalive_timeout=_KEEPALIVE_SECONDS,
            ssl=build_ssl_context() if base_url.startswith("https") else True,
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        proxy=get_proxy_url(base_url),
        max_field_size=MAX_HEADER_BYTES,
    ) as session:
        yield Upstream(URL(base_url), session)
