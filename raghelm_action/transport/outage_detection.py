"""Retries calls to an external service, and distinguishes an outage from failures of individual cases."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from itertools import count

from raghelm_action.contracts.errors import CallError, UnavailableError
from raghelm_action.transport.http_errors import AUTH_STATUSES, is_transient_failure
from raghelm_action.transport.rate_limiter import AdaptiveRateLimiter

_INITIAL_CALL_COUNT = 10
# Long enough for a per-minute quota to reset.
QUOTA_WAIT_SECONDS = 75.0
_MAX_OUTAGE_WAIT_SECONDS = 30.0
_RESUME_HINT = "Wait, or fix the error above. `raghelm run --resume` then continues a run where it stopped."
_CREDENTIALS_HINT = (
    "Renew them, and continue with `raghelm run --resume`. For a model's token that expires, set `auth`."
)


class RetryingCaller:
    """Calls one target, judge or scorer with rate limiting, retries and outage detection."""

    def __init__(
        self, role: str, hint: str, concurrency: int, retries: int, max_rps: float | None = None
    ) -> None:
        """`role`, such as "the judge", and `hint` appear in the UnavailableError for an
        unreachable service.
        """
        self._role, self._hint = role, hint
        self._rate_limiter = AdaptiveRateLimiter(concurrency, retries, max_rps, QUOTA_WAIT_SECONDS)
        # The first calls to start, not the first to finish, because failures often return sooner than
        # successes.
        self._initial_call_errors: dict[Hashable, CallError | None] = {}
        self._key_counter = count()
        self._has_succeeded = self._is_in_final_retries = self._has_deferred_calls = False
        self._probe: Callable[[], Awaitable[object]] | None = None

    async def call[T](
        self, attempt: Callable[[], Awaitable[T]], *, is_final_attempt: bool = False, key: Hashable = None
    ) -> T:
        """Run `attempt` with rate limiting and retries, and return its result.

        Raise CallError, or UnavailableError if the quota is exhausted or all of the initial calls fail. Calls
        with the same `key`, such as the attempts for one case, count as one initial call.
        """
        if is_final_attempt and not self._is_in_final_retries:
            self._rate_limiter.reset_circuit_breaker()
        self._is_in_final_retries = is_final_attempt
        key = next(self._key_counter) if key is None else key
        if not is_final_attempt and len(self._initial_call_errors) < _INITIAL_CALL_COUNT:
            self._initial_call_errors.setdefault(key)
        try:
            result = await self._rate_limiter.call(attempt, is_final_attempt=is_final_attempt)
        except CallError as error:
            if error.kind == "rate_limited":
                message = f"{self._role} is over its quota, so there is no verdict"
                raise UnavailableError(message, _RESUME_HINT, detail=str(error)) from None
            if key in self._initial_call_errors:
                self._initial_call_errors[key] = error
                if len(self._initial_call_errors) == _INITIAL_CALL_COUNT:
                    self.raise_if_unreachable()
            raise
        self._has_succeeded = True
        return result

    async def call_with_outage_detection[T](
        self, attempt: Callable[[], Awaitable[T]], is_final_attempt: bool, outage_timeout: float
    ) -> T:
        """Run an idempotent `attempt` against a service whose outage must not count as a failure of the case.

        Unless `is_final_attempt` is set, a CallError is marked transient, except one that the case clearly
        caused. On the final attempt, a previously successful call is repeated as a probe. If the probe fails
        for `outage_timeout` seconds, raise UnavailableError.
        """
        try:
            # If the caller has deferred no call, this one has not been retried yet, so it gets the normal
            # retries.
            result = await self.call(attempt, is_final_attempt=is_final_attempt and self._has_deferred_calls)
        except CallError as error:
            if error.kind == "target_error" and not error.transient and self._probe:
                raise
            if not is_final_attempt:
                error.transient = self._has_deferred_calls = True
                raise
            self.raise_if_unreachable()
            if self._probe and (probe_error := await self.wait_for_recovery(self._probe, outage_timeout)):
                if probe_error.status in AUTH_STATUSES:
                    message = f"{self._role} no longer accepts its credentials, so there is no verdict"
                    raise UnavailableError(message, _CREDENTIALS_HINT, detail=str(probe_error)) from None
                message = f"{self._role} stopped responding ({probe_error.kind}), so there is no verdict"
                raise UnavailableError(message, _RESUME_HINT, detail=str(probe_error)) from None
            result = await self.call(attempt, is_final_attempt=True)
        self._probe = attempt
        return result

    async def wait_for_rate_limit(self) -> None:
        """Wait until the rate limit allows an additional request within one attempt."""
        await self._rate_limiter.wait_for_rate_limit()

    def reduce_concurrency(self) -> None:
        self._rate_limiter.reduce_concurrency()

    def mark_reachable(self) -> None:
        """Record that the service is known to have responded, as in a resumed run."""
        self._has_succeeded = True

    def raise_if_unreachable(self) -> None:
        """Raise UnavailableError if all of the initial calls failed and no call has succeeded."""
        errors = [error for error in self._initial_call_errors.values() if error]
        if not self._has_succeeded and errors and len(errors) == len(self._initial_call_errors):
            message = f"{self._role} failed on all {len(errors)} of its first calls ({errors[0].kind})"
            raise UnavailableError(message, self._hint, detail=str(errors[0]))

    @property
    def is_circuit_open(self) -> bool:
        """Whether the most recent calls have all exhausted their retries."""
        return self._rate_limiter.is_circuit_open

    async def wait_for_recovery(
        self, probe: Callable[[], Awaitable[object]], timeout: float
    ) -> CallError | None:
        """Repeat `probe`, a previously successful call, until it succeeds or `timeout` (at most 30 s)
        expires.

        Return None on success, and otherwise the last error.
        """
        deadline, delay = time.monotonic() + min(timeout, _MAX_OUTAGE_WAIT_SECONDS), 0.5
        while True:
            try:
                await self._rate_limiter.call(probe, is_final_attempt=True)
                return None
            except CallError as error:
                if not is_transient_failure(error) or time.monotonic() + delay >= deadline:
                    return error
            await asyncio.sleep(delay)
            delay = min(2 * delay, 4)
