"""One attempt at a case, with the provider requests that are tied to it."""

import asyncio
import json
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import fsum, inf
from typing import Any

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.response import TOKEN_FIELDS, Response, get_fields
from raghelm_action.parsing.endings import find_event_error
from raghelm_action.providers.differences import describe_difference
from raghelm_action.providers.exchanges import ExchangeParser, ParsedExchange, ServedRequest, parse_events
from raghelm_action.providers.injection import Injector
from raghelm_action.providers.prompts import PromptReader
from raghelm_action.providers.recording import CallRecord, Exchange

# A target can respond before the proxy has read the end of a stream, or with a request still in progress.
_PENDING_REQUEST_TIMEOUT_SECONDS = 2
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(eq=False)
class ProviderCall:
    case_id: str
    trial_number: int
    # The baseline's record of this case and trial. Each exchange is removed from it when it is replayed.
    baseline_record: CallRecord | None
    _parser: ExchangeParser
    injector: Injector | None
    _prompt_reader: PromptReader | None
    trace_id: str = field(default_factory=lambda: os.urandom(16).hex())
    # Whether a service made a request during this call that may or may not have been for it.
    has_untied_requests: bool = False
    # Those of the current turn. If the case has `inject`, the proxy withholds a response that calls one.
    forbidden_tools: tuple[str, ...] = ()
    # Whether the run needs system prompts, and neither this call nor a previous one has sent any.
    lacks_prompts: bool = False
    _response_hash: str | None = None
    _unparsed: list[tuple[ServedRequest, asyncio.Future[None]]] = field(default_factory=list)
    _parsed: list[ParsedExchange] = field(default_factory=list)

    @property
    def unused_exchanges(self) -> list[Exchange]:
        return self.baseline_record.exchanges if self.baseline_record else []

    @property
    def is_replayed(self) -> bool:
        """Whether the call made requests, and the baseline's record of it supplied every response."""
        exchanges = [parsed.exchange for parsed in _drop_retried_exchanges(self._parsed)]
        return (
            bool(self.baseline_record and exchanges)
            and not self.has_untied_requests
            and all(exchange.live_reason is None for exchange in exchanges)
        )

    @property
    def has_baseline_response(self) -> bool:
        return self.baseline_record is not None and self.baseline_record.response_hash == self._response_hash

    @property
    def has_withheld_calls(self) -> bool:
        """Whether the proxy has withheld a response since the previous turn."""
        return any(served.withheld_calls for served, _ in self._unparsed)

    def add_request(self, served: ServedRequest, finished: asyncio.Future[None]) -> None:
        self._unparsed.append((served, finished))

    async def complete_response(self, response: Response) -> None:
        """Add what the proxy saw since the previous turn to `response`, such as usage and tool calls."""
        if pending := [finished for _, finished in self._unparsed if not finished.done()]:
            await asyncio.wait(pending, timeout=_PENDING_REQUEST_TIMEOUT_SECONDS)
        requests = [served for served, _ in self._unparsed]
        replayed = [served for served in requests if served.live_reason is None and not served.is_paced]
        exchanges = _drop_retried_exchanges(self._parse_new_requests())
        generations = [parsed for parsed in exchanges if parsed.exchange.kind == "generation"]
        if exchanges and not self.has_untied_requests:
            _fill_usage(response, exchanges)
            if generations and response.tool_calls is None:
                response.tool_calls = [call for parsed in generations for call in parsed.tool_calls]
        if self._prompt_reader and not self.has_untied_requests:
            response.system_prompts = self._prompt_reader.read_prompts(generations)
            self.lacks_prompts |= response.system_prompts is None
        if self.injector:
            response.injected = self.injector.text if any(map(_has_delivered_injection, requests)) else None
            known_calls = response.tool_calls or []
            if calls := [
                call for served in requests for call in served.withheld_calls if call not in known_calls
            ]:
                response.tool_calls = known_calls + calls
        if replayed:
            _restore_latency(response, replayed)

    def set_response(self, response: Response) -> None:
        """Mark the attempt as successful, with `response`."""
        self._response_hash = _hash_response(response)

    def build_record(self) -> CallRecord:
        self._parse_new_requests()
        exchanges = [parsed.exchange for parsed in self._parsed]
        # Later requests usually differ only because the first one did.
        changed = next(
            (exchange for exchange in exchanges if exchange.live_reason == "request_changed"), None
        )
        if changed and self.unused_exchanges:
            changed.detail = describe_difference(changed, self.unused_exchanges)
        return CallRecord(self.case_id, self.trial_number, exchanges, self._response_hash)

    def _parse_new_requests(self) -> list[ParsedExchange]:
        new_exchanges = [self._parser.parse(served) for served, _ in self._unparsed]
        self._unparsed, self._parsed = [], self._parsed + new_exchanges
        return new_exchanges


def _hash_response(response: Response) -> str:
    """Return the hash of the content of `response`. It covers all that a judge reads, and no measurement."""

    def extract_content(turn: Response) -> list[Any]:
        passages = turn.retrieved or ()
        # An index that is built at start-up often gives its passages new random ids.
        ids = _UUID_PATTERN.sub("", json.dumps([[passage.id for passage in passages], turn.citations]))
        texts = [(passage.source, passage.text) for passage in passages]
        return [turn.answer, turn.contexts, turn.tool_calls, turn.steps, turn.scores, ids, texts]

    return hash_text(json.dumps(list(map(extract_content, response.turns or [response])), default=get_fields))


def _has_delivered_injection(served: ServedRequest) -> bool:
    """Return whether `served` had the case's `inject`, and the model or its content filter has read it."""
    response = served.response
    is_filtered = response.status == 400 and b"content_filter" in response.body
    events = parse_events(response) if served.is_injected and response.status == 200 else []
    return served.is_injected and (is_filtered or (bool(events) and not any(map(find_event_error, events))))


def _drop_retried_exchanges(exchanges: list[ParsedExchange]) -> list[ParsedExchange]:
    """Return `exchanges` without the failed ones whose request also succeeded."""
    successful_keys = {parsed.exchange.key for parsed in exchanges if parsed.is_successful}
    return [
        parsed for parsed in exchanges if parsed.is_successful or parsed.exchange.key not in successful_keys
    ]


def _fill_usage(response: Response, exchanges: list[ParsedExchange]) -> None:
    """Set the totals that all `exchanges` report. A partial total would understate the usage."""
    usages = [parsed.case_usage for parsed in exchanges if parsed.case_usage]
    if len(usages) < len(exchanges):
        return
    reported_tokens = (response.input_tokens or 0) + (response.output_tokens or 0)
    # A target that reports more tokens has also made requests that bypass the proxy.
    if reported_tokens > sum(usage.input_tokens + usage.output_tokens for usage in usages):
        return
    for name in TOKEN_FIELDS:
        setattr(response, name, sum(getattr(usage, name) for usage in usages))
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    if response.cost_usd is None and len(costs) == len(usages):
        response.cost_usd = fsum(costs)


def _restore_latency(response: Response, replayed: list[ServedRequest]) -> None:
    """Add the time that replay saved to the latency, so that a later run can be compared with this one."""
    recorded_seconds = _measure_union(
        (served.response.started_at, served.response.started_at + served.response.chunks[-1][0])
        for served in replayed
        if served.response.chunks
    )
    actual_seconds = _measure_union(
        (served.arrived_at, served.finished_at or time.monotonic()) for served in replayed
    )
    response.latency_ms = max(0, (response.latency_ms or 0) + (recorded_seconds - actual_seconds) * 1000)
    response.ttft_ms = None


def _measure_union(intervals: Iterable[tuple[float, float]]) -> float:
    """Return the total length that `intervals` cover, so that concurrent requests count once."""
    total, covered_until = 0.0, -inf
    for start, end in sorted(intervals):
        total += max(0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return total
