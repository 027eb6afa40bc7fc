"""`http:`: an HTTP service with configurable request and response formats. The response may be a stream."""

import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import ClientResponse

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, SettingError
from raghelm_action.contracts.ports import TargetCall
from raghelm_action.contracts.response import Response, parse_response
from raghelm_action.contracts.target import HttpConfig, TargetConfig
from raghelm_action.targets.context import TargetContext
from raghelm_action.targets.history import wrap_with_history_check
from raghelm_action.targets.replies import OpenAiReplyReader, ReplyFormat, ReplyReader
from raghelm_action.targets.template import RequestTemplate
from raghelm_action.transport.events import create_event_parser
from raghelm_action.transport.http import Reply, open_http_client, read_chunks

_CUSTOM_BODY_HINT = "If the service expects another request than the default, write it in `target.http.body`."


@asynccontextmanager
async def open_target(config: TargetConfig, context: TargetContext) -> AsyncIterator[TargetCall]:
    assert config.http
    http, secrets = _expand_api_preset(config.http), context.secrets
    template = RequestTemplate(http, secrets)
    reader_class = OpenAiReplyReader if http.api else ReplyReader
    reply_format = ReplyFormat.compile(http.response)
    read_response = partial(
        _read_response, partial(reader_class, reply_format), bool(reply_format.expressions or http.api)
    )
    token_provider = None
    if http.auth:
        from raghelm_action.transport.bearer_tokens import BearerTokenProvider

        token_provider = BearerTokenProvider(
            "target.http.auth", http.auth, config.timeout, secrets, context.build_program
        )
    async with open_http_client(
        secrets.expand(http.url),
        template.static_headers,
        config.timeout,
        secrets,
        bypass_proxy=bool(config.service),
    ) as client:

        async def send_request(case: Case, auth_headers: dict[str, str]) -> Response:
            url, body, headers = template.render(case)
            if context.proxy:
                headers = context.proxy.get_trace_headers() | headers
            start_time = time.perf_counter()
            fields, first_token_at = await client.send(
                http.method, url, body, headers | auth_headers, read_response
            )
            response = parse_response(fields)
            # Overwrite any timings that the service reports with the measured ones.
            response.latency_ms = (time.perf_counter() - start_time) * 1000
            response.ttft_ms = first_token_at and (first_token_at - start_time) * 1000
            return response

        async def call_target(case: Case) -> Response:
            try:
                response = await (
                    token_provider.send_authorized(partial(send_request, case))
                    if token_provider
                    else send_request(case, {})
                )
            except CallError as error:
                if error.status in (400, 422) and http.body is None:
                    error.args = (f"{error}\n{_CUSTOM_BODY_HINT}",)
                raise
            template.record_session_id(response)
            return response

        yield wrap_with_history_check(call_target, template.conversation_fields, _raise_history_dropped)
    reply_format.warn_of_unused_events(lambda message: context.warn(secrets.mask(message)))


def _raise_history_dropped(case: Case) -> None:
    hint = "Use {{history}} or {{messages}} in `body`. Live turns can use {{session_id}} instead."
    raise SettingError(("target", "http"), f"sends none of the earlier messages of case {case.id}", hint)


def _expand_api_preset(http: HttpConfig) -> HttpConfig:
    """Return `http` with the URL and body that `api: openai` implies."""
    if not http.api:
        return http
    body_overrides = http.body or {}
    body: dict[str, Any] = {"model": http.model, "messages": "{{messages}}", "stream": True}
    if body_overrides.get("stream", True):
        body["stream_options"] = {"include_usage": True}
    url = re.sub(r"(/v\d+|/openai)/?(?=$|\?)", r"\1/chat/completions", http.url, count=1)
    return http.model_copy(
        update={
            "url": url,
            "body": {key: value for key, value in (body | body_overrides).items() if value is not None},
        }
    )


async def _read_response(
    create_reader: Callable[[], ReplyReader], has_field_mapping: bool, reply: ClientResponse
) -> tuple[Any, float | None]:
    """Return the response fields in `reply`, and the time at which the first streamed token arrived,
    or None.
    """
    reader = create_reader()
    if parser := create_event_parser(reply.headers):
        await read_chunks(reply, lambda chunk: reader.add_events(parser.feed(chunk)))
        reader.add_events(parser.finish())
        return reader.finalize_response(), reader.stream.first_token_at
    chunks: list[bytes] = []
    first_chunk_at = None

    def append_chunk(chunk: bytes) -> None:
        nonlocal first_chunk_at
        first_chunk_at = first_chunk_at or time.perf_counter()
        chunks.append(chunk)

    await read_chunks(reply, append_chunk)
    if not (body := b"".join(chunks)):
        raise CallError("invalid_response", "the reply is empty")
    # Some servers send JSON as text/plain. HTML is a proxy or login page, and is never an answer.
    if (
        not has_field_mapping
        and not body.lstrip().startswith((b"{", b'"'))
        and reply.content_type == "text/plain"
    ):
        return body.decode(errors="replace"), first_chunk_at if reply.content_length is None else None
    return reader.parse_document(Reply(body).json()), None
