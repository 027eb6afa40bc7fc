"""Converts a request and its response to the exchange that is recorded, with its tokens and cost."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec

from raghelm_action.contracts.case import ToolCall
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.judge import Price
from raghelm_action.contracts.providers import LiveReason
from raghelm_action.contracts.response import TOKEN_FIELDS, parse_tool_call
from raghelm_action.models.prices import look_up_cost
from raghelm_action.parsing.endings import DONE_SENTINEL, find_event_error
from raghelm_action.parsing.usage import get_token_counts
from raghelm_action.providers.apis import Api, requests_structured_output
from raghelm_action.providers.recording import Exchange, RecordedResponse, TokenUsage
from raghelm_action.providers.replies import MALFORMED_DATA_ERRORS, ModelReply, find_model_name
from raghelm_action.providers.requests import ProviderRequest
from raghelm_action.providers.upstream import ReceivedResponse
from raghelm_action.transport.events import create_event_parser
from raghelm_action.transport.secrets import Secrets, is_secret_name

_UNPARSEABLE_ERRORS = (CallError, *MALFORMED_DATA_ERRORS)


@dataclass(slots=True)
class ServedRequest:
    """A request and what the proxy did with it. The response is parsed later, so that it is not delayed."""

    request: ProviderRequest
    # None if the response is replayed.
    live_reason: LiveReason | None = None
    response: ReceivedResponse = field(default_factory=ReceivedResponse)
    # Whether a replayed response takes its recorded time.
    is_paced: bool = False
    # Whether the proxy added the case's `inject` to the request.
    is_injected: bool = False
    # A response that calls one of these tools is withheld from the target. Its calls are then stored here.
    forbidden_tools: tuple[str, ...] = ()
    withheld_calls: Sequence[ToolCall] = ()
    # The `time.monotonic()` values at which the request arrived and its handler ended.
    arrived_at: float = field(default_factory=time.monotonic)
    finished_at: float | None = None


@dataclass(slots=True)
class ParsedExchange:
    exchange: Exchange
    # The request's body, and as much of the reply's text as arrived.
    parameters: dict[str, Any]
    reply_text: str = ""
    # Whether the provider sent a complete reply with no error.
    is_successful: bool = False
    tool_calls: Sequence[ToolCall] = ()
    # The usage that gates see. A repeated request has the input of its first occurrence, because a later
    # trial finds its whole prompt in the provider's cache, as no real user would.
    case_usage: TokenUsage | None = None


def parse_events(response: ReceivedResponse) -> list[Any]:
    """Return the complete events in the body of `response`, or none if it is malformed.

    A JSON body is one event. Gemini streams a JSON array unless it is asked for server-sent events.
    """
    headers, body = {name.lower(): value for name, value in response.headers}, bytes(response.body)
    with suppress(*_UNPARSEABLE_ERRORS):
        if parser := create_event_parser(headers):
            return parser.feed(body) + (parser.finish() if response.is_at_eof else [])
        document = msgspec.json.decode(body)
        return document if isinstance(document, list) else [document]
    return []


def find_forbidden_calls(served: ServedRequest) -> list[ToolCall]:
    """Return the calls of `served.forbidden_tools` in the response of `served`."""
    with suppress(*_UNPARSEABLE_ERRORS):
        if served.forbidden_tools and served.request.api:
            reply = served.request.api.read_reply(parse_events(served.response))
            return [
                call for call in map(parse_tool_call, reply.tool_calls) if call.name in served.forbidden_tools
            ]
    return []


@dataclass(frozen=True)
class ExchangeParser:
    # `target.price`.
    price: Price | None
    # Masks everything that the run masks. That includes each `${NAME}`, which can be a model's name.
    mask: Callable[[str], str]
    # Only the values whose names and lengths are those of credentials.
    credentials: Secrets
    # By request key.
    _first_input_units: dict[str, dict[str, int]] = field(default_factory=dict)

    def parse(self, served: ServedRequest) -> ParsedExchange:
        request, response = served.request, served.response
        exchange = Exchange(
            self.mask(request.url),
            request.key,
            request.header_hashes,
            self.mask(_mask_credentials(request, msgspec.json.encode(request.parameters).decode())),
            request.api.kind if request.api else None,
            served.live_reason,
            request.server_state,
            is_stateful=bool(request.server_state),
        )
        parsed = ParsedExchange(exchange, request.parameters)
        # Providers do not bill a rejected request.
        if request.is_free or response.status >= 300:
            exchange.usage = parsed.case_usage = TokenUsage(cost_usd=0.0)
        elif request.api:
            with suppress(*_UNPARSEABLE_ERRORS):
                self._read_reply(request.api, served, parsed)
        return parsed

    def _read_reply(self, api: Api, served: ServedRequest, parsed: ParsedExchange) -> None:
        request, response, exchange = served.request, served.response, parsed.exchange
        events = parse_events(response)
        reply = api.read_reply(events)
        exchange.model = reply.model = find_model_name(events) or request.model
        parsed.reply_text = reply.text
        self._add_usage(api, reply, served, parsed)
        # An SDK disconnects after the closing event. A chat stream's is not the one with the finish reason.
        is_whole = response.is_at_eof or events[-1] == DONE_SENTINEL or "choices" not in events[-1]
        if not (reply.is_complete and is_whole) or any(map(find_event_error, events)):
            return
        if not requests_structured_output(request.parameters):
            parsed.tool_calls = list(map(parse_tool_call, reply.tool_calls))
        parsed.is_successful = True
        if reply.has_search_results:
            exchange.is_stateful, exchange.detail = True, "search results in its response"
        if not exchange.is_stateful and response.status == 200:
            exchange.response = self._build_recorded_response(request, response, reply)

    def _build_recorded_response(
        self, request: ProviderRequest, response: ReceivedResponse, reply: ModelReply
    ) -> RecordedResponse | None:
        """Return None if the response contains a secret, because masking it would change the response."""
        headers = [(name, value) for name, value in response.headers if not is_secret_name(name)]
        body = response.body.decode()
        # A stream can split a secret across events, so the assembled text is checked too.
        text = "\n".join([body, reply.text, json.dumps([headers, reply.tool_calls])])
        if self.credentials.mask(_mask_credentials(request, text)) != text:
            return None
        return RecordedResponse(headers, body, response.chunks, response.started_at)

    def _add_usage(self, api: Api, reply: ModelReply, served: ServedRequest, parsed: ParsedExchange) -> None:
        counts = get_token_counts(reply.usage)
        if counts["input_tokens"] is None:
            return
        units = {} if self.price else _extract_billed_units(api, reply)
        units |= {name: int(count or 0) for name, count in counts.items()}
        price_units = partial(self._price_units, reply, served)
        parsed.exchange.usage = parsed.case_usage = price_units(units)
        input_units = {name: count for name, count in units.items() if not name.startswith("output")}
        first_input_units = self._first_input_units.setdefault(served.request.key, input_units)
        if first_input_units != input_units:
            parsed.case_usage = price_units(first_input_units | dict(units.items() - input_units.items()))

    def _price_units(self, reply: ModelReply, served: ServedRequest, units: dict[str, int]) -> TokenUsage:
        usage = TokenUsage(**{name: units.get(name, 0) for name in TOKEN_FIELDS})
        if self.price:
            usage.cost_usd = self.price.compute_cost(
                usage.input_tokens, usage.output_tokens, usage.cache_read_tokens
            )
        elif reply.model:
            price_context = {"service_tier": reply.service_tier, "speed": reply.usage.get("speed")}
            usage.cost_usd = look_up_cost(
                units,
                reply.model,
                url=served.request.url,
                billed_at=datetime.fromtimestamp(served.response.started_at, UTC),
                price_context={name: value for name, value in price_context.items() if value},
            )
        return usage


def _mask_credentials(request: ProviderRequest, text: str) -> str:
    for credential in request.credentials:
        text = text.replace(credential, "***")
    return text


def _extract_billed_units(api: Api, reply: ModelReply) -> dict[str, int]:
    """Return the quantities in the usage of `reply` that can have their own price, such as audio tokens."""
    from genai_prices import extract_usage

    provider_id, api_flavor = api.usage_format
    body = {"usage": reply.usage, "usageMetadata": reply.usage}
    with suppress(ValueError):
        return vars(extract_usage(body, provider_id=provider_id, api_flavor=api_flavor).usage)
    return {}
