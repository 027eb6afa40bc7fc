"""The proxy forwards requests and responses unchanged, and only for the run's target."""

import asyncio
import gzip
import json
import threading
from socket import create_server
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web

from raghelm_action.contracts.target import TargetConfig
from raghelm_action.providers.activity import ActivityLog
from raghelm_action.providers.proxy import ProviderProxy
from raghelm_action.providers.replay import Replayer
from raghelm_action.transport.secrets import Secrets
from tests.support.providers import API_KEY, FakeProvider, build_chat_reply, make_stream
from tests.support.server import Reply

CHAT_REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": "q1"}]}
AUTHORIZATION = {"Authorization": f"Bearer {API_KEY}"}
FIRST_CHUNK = {"model": "gpt-4o", "choices": [{"index": 0, "delta": {"content": "Hi"}}]}


@pytest.fixture
def use_proxy(tmp_path):
    """`use_proxy(url, scenario)` awaits `scenario(session, proxy_url)`, and returns the exchanges."""

    async def serve(url, scenario):
        config = TargetConfig(
            python="app:answer", providers={"BASE_URL": url}, price={"input": 1, "output": 1}
        )
        log = ActivityLog(tmp_path / "recording.jsonl")
        proxy = ProviderProxy(config, Secrets(), Replayer([], "no_baseline"), log, is_paced=False)
        async with proxy.serve(), aiohttp.ClientSession() as session:
            await scenario(session, proxy.open_channel().env["BASE_URL"])
        log.close()

    def run(url, scenario):
        asyncio.run(serve(url, scenario))
        lines = (tmp_path / "recording.jsonl").read_text().splitlines()
        return [exchange for line in lines for exchange in json.loads(line)["exchanges"]]

    return run


def test_unknown_api_passes_through_unchanged(use_proxy, start_server):
    content = bytes(range(256)) * 10_000
    headers = {"Content-Type": "audio/mpeg", "Content-Encoding": "gzip", "X-Request-Id": "r1"}
    server = start_server(lambda request: Reply(gzip.compress(content), 201, headers))

    async def scenario(session, url):
        request_headers = {"X-Tenant": "7", "Content-Type": "x/y", "User-Agent": "app", **AUTHORIZATION}
        async with session.put(
            f"{url}/a%2Fb?x=1&x=%20", data=content[:999_999], headers=request_headers, expect100=True
        ) as reply:
            assert (reply.status, await reply.read()) == (201, content)
            assert (reply.headers["Content-Type"], reply.headers["X-Request-Id"]) == ("audio/mpeg", "r1")
        (request,) = server.requests
        assert (request.method, request.path, request.body) == (
            "PUT",
            "/v1/a%2Fb?x=1&x=%20",
            content[:999_999],
        )
        assert request_headers.items() <= dict(request.headers).items()
        assert request.headers["Host"] == urlsplit(server.url).netloc

    (exchange,) = use_proxy(f"{server.url}/v1/", scenario)
    assert "response" not in exchange


def test_first_event_arrives_before_the_provider_sends_the_next(use_proxy, start_server):
    first_event_read = threading.Event()

    def iter_chunks():
        first_chunk, *other_chunks = build_chat_reply("a1", "gpt-4o", True).body()
        yield first_chunk
        if first_event_read.wait(20):
            yield from other_chunks

    server = start_server(lambda request: Reply(iter_chunks, headers={"Content-Type": "text/event-stream"}))

    async def scenario(session, url):
        async with session.post(f"{url}/chat/completions", json=CHAT_REQUEST) as reply:
            assert b'"content": "a"' in await reply.content.readline()
            first_event_read.set()
            assert (await reply.read()).endswith(b"data: [DONE]\n\n")

    (exchange,) = use_proxy(server.url, scenario)
    assert exchange["response"]["body"].endswith("data: [DONE]\n\n")


def test_failures_reach_the_application_and_are_not_recorded(use_proxy, start_server):
    replies = [
        Reply({"error": {"message": "Slow down"}}, 429, {"Retry-After": "7"}),
        Reply({"error": {"message": "Overloaded"}}, 200),
        Reply(b"", 307, {"Location": "/elsewhere"}),
        Reply(b"<html>"),
        make_stream([FIRST_CHUNK, {"error": {"message": "Overloaded"}}, "[DONE]"]),
        make_stream([FIRST_CHUNK]),
        # The response repeats the request's credential, across two events.
        build_chat_reply(API_KEY, "gpt-4o", True),
    ]
    server = start_server(lambda request: replies[len(server.requests) - 1])

    async def scenario(session, url):
        for _ in list(replies):
            outcomes = []
            for base_url in (url, server.url):
                options = {"json": CHAT_REQUEST, "headers": AUTHORIZATION, "allow_redirects": False}
                async with session.post(f"{base_url}/chat/completions", **options) as reply:
                    headers = [
                        reply.headers.get(name) for name in ("Retry-After", "Location", "Content-Type")
                    ]
                    outcomes.append((reply.status, headers, await reply.read()))
                if base_url == url:
                    server.requests.pop()
            assert outcomes[0] == outcomes[1]

    exchanges = use_proxy(server.url, scenario)
    assert [exchange.get("response") for exchange in exchanges] == [None] * len(replies)


def test_broken_connections_stay_errors(use_proxy, start_server):
    replies = iter([Reply(b'{"choices": [', headers={"Content-Length": 99}), Reply(status=0)])
    server = start_server(lambda request: next(replies))

    async def scenario(session, url):
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await session.post(f"{url}/chat/completions", json=CHAT_REQUEST)).read()
        async with session.post(f"{url}/chat/completions", json=CHAT_REQUEST) as reply:
            assert reply.status == 502
            assert "the request to the provider failed" in await reply.text()

    assert [exchange.get("response") for exchange in use_proxy(server.url, scenario)] == [None, None]


def test_request_without_the_targets_path_is_refused(use_proxy, start_server):
    server = start_server(FakeProvider())

    async def scenario(session, url):
        assert urlsplit(url).hostname == "127.0.0.1"
        for path in ("/v1/chat/completions", f"/{'0' * 32}/v1/chat/completions", "/"):
            other_url = f"http://{urlsplit(url).netloc}{path}"
            async with session.post(other_url, json=CHAT_REQUEST, headers=AUTHORIZATION) as reply:
                assert reply.status == 404

    assert (use_proxy(f"{server.url}/v1", scenario), server.requests) == ([], [])


def test_websocket_is_relayed(use_proxy):
    listener = create_server(("127.0.0.1", 0))

    async def echo(request):
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str(f"{request.path_qs} {request.headers['Authorization']}")
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4000)
        return socket

    async def scenario(session, url):
        runner = web.ServerRunner(web.Server(echo))
        await runner.setup()
        await web.SockSite(runner, listener).start()
        options = {"headers": AUTHORIZATION, "protocols": ["realtime"]}
        async with session.ws_connect(f"{url}/realtime?model=m", **options) as socket:
            assert await socket.receive_str() == f"/v1/realtime?model=m Bearer {API_KEY}"
            await socket.send_bytes(b"\0\1")
            assert (await socket.receive_bytes(), socket.protocol) == (b"\0\1", "realtime")
            assert (await socket.receive()).data == 4000
        await runner.cleanup()

    use_proxy(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", scenario)
