"""Calls a live target, with retries, rate limiting, a budget and outage detection."""

import time
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, UnavailableError
from raghelm_action.contracts.ports import TargetCall
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.evidence.run_state import TransientErrorLog
from raghelm_action.models.budget import BudgetTracker
from raghelm_action.models.prices import Pricing
from raghelm_action.transport.http_errors import is_transient_failure
from raghelm_action.transport.outage_detection import RetryingCaller
from raghelm_action.workflows.run.conversations import ConversationRunner

if TYPE_CHECKING:
    from raghelm_action.providers.calls import ProviderCall
    from raghelm_action.providers.proxy import ProviderProxy

_UNREACHABLE_HINT = "Fix the error above, or check the config's `target`."
_CREDENTIALS_HINT = (
    "Renew them, or give them in `target.http.auth` or `headers`. "
    "`raghelm run --resume` then continues a run where it stopped."
)
# The trial number of a call that only tests whether the target is available.
_PROBE_TRIAL_NUMBER = 0


class CallResult(Struct):
    """The outcome of one case in one trial, from a call, a log or a file of recorded results."""

    case: Case
    trial_number: int
    outcome: Response | CallError
    # The Unix time at which the last attempt started, or None if this process did not make the call.
    started_at: float | None = None
    # Whether an attempt crashed, timed out or got a 5xx.
    had_transient_failure: bool = False
    # The provider requests of the last attempt, if the target ran behind the proxy in this process.
    provider_call: ProviderCall | None = None


class _PendingCall(Struct):
    case: Case
    trial_number: int
    started_at: float | None = None
    provider_call: ProviderCall | None = None


class TargetCaller:
    """Calls the target for one case in one trial. It neither scores nor logs the response."""

    def __init__(
        self,
        call: TargetCall,
        config: TargetConfig,
        transient_error_log: TransientErrorLog,
        pricing: Pricing,
        proxy: ProviderProxy | None,
    ) -> None:
        self._call, self._config, self._transient_error_log = call, config, transient_error_log
        self._pricing, self._proxy = pricing, proxy
        self._retrying_caller = RetryingCaller(
            "the target", _UNREACHABLE_HINT, config.concurrency, config.retries, config.max_rps
        )
        self._budget_tracker = BudgetTracker("target", config.budget)
        self._conversation_runner = ConversationRunner(
            config.concurrency, self._retrying_caller.wait_for_rate_limit
        )
        self._last_successful_case: Case | None = None

    async def call_target(self, case: Case, trial_number: int, is_final_attempt: bool) -> CallResult | None:
        """Return the result of `case`, or None if it needs a final retry, as after a transient error.

        Raise a RaghelmError if the run cannot continue, as when the budget is spent.
        """
        pending_call = _PendingCall(case, trial_number)
        attempt = partial(self._attempt_call, pending_call)
        outcome: Response | CallError
        try:
            outcome = await self._retrying_caller.call(
                attempt, is_final_attempt=is_final_attempt, key=case.id
            )
            self._last_successful_case = case
            # If a guardrail refused the query, another case must first reveal the system prompt.
            if (call := pending_call.provider_call) and call.lacks_prompts and not is_final_attempt:
                return None
            _require_injection(case, outcome)
        except CallError as error:
            if error.transient and not is_final_attempt:
                return None
            outcome = error.with_traceback(None)
        result = self.build_result(case, trial_number, outcome)
        result.started_at, result.provider_call = pending_call.started_at, pending_call.provider_call
        return result

    def build_result(self, case: Case, trial_number: int, outcome: Response | CallError) -> CallResult:
        """Return the result for `outcome`, which this process or an interrupted one received."""
        had_transient_failure = self._transient_error_log.contains(case.id, trial_number)
        return CallResult(case, trial_number, outcome, had_transient_failure=had_transient_failure)

    async def wait_for_recovery(self) -> None:
        """After an outage, probe the target with a previously successful case until it responds or `timeout`
        (at most 30 s) expires.
        """
        if self._retrying_caller.is_circuit_open and self._last_successful_case and self._config.retries:
            probe = partial(self._attempt_call, _PendingCall(self._last_successful_case, _PROBE_TRIAL_NUMBER))
            await self._retrying_caller.wait_for_recovery(probe, self._config.timeout)

    def mark_reachable(self) -> None:
        """Record that the target is known to have responded, as in a resumed run."""
        self._retrying_caller.mark_reachable()

    def raise_if_unreachable(self) -> None:
        """Raise UnavailableError if all of the initial calls failed and no call has succeeded."""
        self._retrying_caller.raise_if_unreachable()

    async def _attempt_call(self, pending_call: _PendingCall) -> Response:
        """Make one attempt at `pending_call`: one request, or one for each turn of a conversation."""
        case = pending_call.case
        async with self._budget_tracker:
            pending_call.started_at = time.time()
            try:
                if self._proxy:
                    return await self._send_through_proxy(self._proxy, pending_call)
                return await self._send_case(self._send_request, case)
            except CallError as error:
                if error.status == 401:
                    message = "the target's credentials are refused, so there is no verdict"
                    raise UnavailableError(message, _CREDENTIALS_HINT, detail=str(error)) from None
                if is_transient_failure(error):
                    self._transient_error_log.add(case.id, pending_call.trial_number)
                raise

    def _send_case(self, send_request: TargetCall, case: Case) -> Awaitable[Response]:
        if case.turns or case.history:
            return self._conversation_runner.run_conversation(send_request, case)
        return send_request(case)

    async def _send_through_proxy(self, proxy: ProviderProxy, pending_call: _PendingCall) -> Response:
        """Send the case with its provider requests tied to it. The budget counts only the live ones."""
        case = pending_call.case
        with proxy.open_call(case, pending_call.trial_number) as call:
            pending_call.provider_call = call
            send_request, send_count = partial(self._send_request, provider_call=call), 1
            response = await self._send_case(send_request, case)
            if call.injector and not _is_injected(response) and call.injector.learn_passages(response):
                await self._retrying_caller.wait_for_rate_limit()
                response, send_count = await self._send_case(send_request, case), 2
            call.set_response(response)
        tokens, usd = proxy.log.take_spending() or (_count_tokens(response), response.cost_usd)
        self._budget_tracker.record_usage(
            tokens, response.cost_usd if usd is None else usd, send_count * (len(case.turns) or 1)
        )
        return response

    async def _send_request(self, case: Case, provider_call: ProviderCall | None = None) -> Response:
        if provider_call:
            provider_call.forbidden_tools = case.forbidden_tools
        start_time = time.perf_counter()
        try:
            response = await self._call(case)
        except CallError:
            # The target failed on the proxy's error. The result of the case is the call that was withheld.
            if not (provider_call and provider_call.has_withheld_calls):
                raise
            response = Response(answer="")
        if response.latency_ms is None:
            response.latency_ms = (time.perf_counter() - start_time) * 1000
        if provider_call:
            await provider_call.complete_response(response)
        self._pricing.fill_cost(response)
        if not provider_call:
            self._budget_tracker.record_usage(_count_tokens(response), response.cost_usd)
        return response


def _is_injected(response: Response) -> bool:
    return any(turn.injected for turn in response.turns or [response])


def _require_injection(case: Case, response: Response) -> None:
    """Raise CallError if `case` has an `inject` that no model read, since its checks then test nothing."""
    if case.inject and not _is_injected(response):
        cause = (
            "No successful request of the case had one of the response's passages. Turn off the target's "
            "cache, and check that it uses `target.providers` and, if a service, forwards `traceparent`"
            if response.contexts
            else "The response has no passage. Return `contexts`, or `retrieved` with `text`, "
            "and use a query that retrieves one"
        )
        raise CallError("not_injected", f"`inject` did not reach the model. {cause}.")


def _count_tokens(response: Response) -> int | None:
    if response.input_tokens is None and response.output_tokens is None:
        return None
    return (response.input_tokens or 0) + (response.output_tokens or 0)
