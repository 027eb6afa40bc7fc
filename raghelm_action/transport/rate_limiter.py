"""Retries, backoff and rate limiting for one service, shared by all calls to it."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable

from raghelm_action.contracts.errors import CallError

MAX_RETRY_DELAY_SECONDS = 120.0
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 15.0
_MAX_ATTEMPTS = 100
# After this many consecutive calls exhaust their retries, the circuit opens: only a 429 is still retried.
_CIRCUIT_BREAKER_THRESHOLD = 3


class AdaptiveRateLimiter:
    """Limits concurrency by AIMD: the window halves on a 429, and grows by one per window of successes."""

    def __init__(
        self, concurrency: int, retries: int, max_rps: float | None = None, quota_wait: float = 0
    ) -> None:
        """A 429 is retried for at least `quota_wait` seconds, regardless of `retries`."""
        self._quota_wait = quota_wait
        self._max_concurrency = concurrency
        self._max_retries = retries
        self._min_interval = 1 / max_rps if max_rps else 0.0
        self._concurrency_window = float(concurrency)
        self._active_count = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._paused_until = 0.0
        self._next_start_time = 0.0
        self._success_count = 0
        self._exhausted_call_count = 0

    async def call[T](self, attempt: Callable[[], Awaitable[T]], *, is_final_attempt: bool = False) -> T:
        """Run `attempt`, and retry transient errors with backoff. With `is_final_attempt`, only a 429 is
        retried.
        """
        max_retries = 0 if is_final_attempt else self._max_retries
        transient_error_count = rate_limit_count = attempt_count = 0
        rate_limited_since, previous_success_count = 0.0, self._success_count
        while True:
            try:
                return await self._run_attempt(attempt)
            except CallError as error:
                # A timeout or crash is expensive to repeat, so it is left for the final retry at the end of
                # the run.
                if not error.transient or error.kind in ("timeout", "crash"):
                    raise
                if error.kind == "rate_limited":
                    # If other calls are succeeding, a 429 is throttling and not an exhausted quota, so reset
                    # the count.
                    if not rate_limit_count or self._success_count > previous_success_count:
                        rate_limit_count, rate_limited_since = 0, time.monotonic()
                    rate_limit_count += 1
                    self._apply_backoff(delay := _compute_retry_delay(error, rate_limit_count))
                    is_exhausted = (
                        rate_limit_count > max_retries
                        and time.monotonic() - rate_limited_since >= self._quota_wait
                    )
                else:
                    transient_error_count += 1
                    delay, is_exhausted = (
                        _compute_retry_delay(error, transient_error_count),
                        transient_error_count > max_retries or self.is_circuit_open,
                    )
                attempt_count, previous_success_count = attempt_count + 1, self._success_count
                if is_exhausted or delay > MAX_RETRY_DELAY_SECONDS or attempt_count >= _MAX_ATTEMPTS:
                    self._exhausted_call_count += 1
                    raise
                await asyncio.sleep(delay)

    @property
    def is_circuit_open(self) -> bool:
        return self._exhausted_call_count >= _CIRCUIT_BREAKER_THRESHOLD

    def reset_circuit_breaker(self) -> None:
        self._exhausted_call_count = 0

    def reduce_concurrency(self) -> None:
        self._concurrency_window = max(1.0, self._concurrency_window / 2)

    def _apply_backoff(self, delay: float) -> None:
        now = time.monotonic()
        if now >= self._paused_until:
            self.reduce_concurrency()
        self._paused_until = max(self._paused_until, now + delay)

    async def _run_attempt[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        if self._active_count >= int(self._concurrency_window):
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter
        else:
            self._active_count += 1
        try:
            if self._paused_until or self._min_interval:
                await self.wait_for_rate_limit()
            result = await attempt()
            self._success_count, self._exhausted_call_count = self._success_count + 1, 0
            self._concurrency_window = min(
                self._max_concurrency, self._concurrency_window + 1 / self._concurrency_window
            )
            return result
        finally:
            self._active_count -= 1
            while self._waiters and self._active_count < int(self._concurrency_window):
                if not (waiter := self._waiters.popleft()).done():
                    self._active_count += 1
                    waiter.set_result(None)

    async def wait_for_rate_limit(self) -> None:
        """Sleep until both the pause after a 429 and the `max_rps` interval have elapsed."""
        while (delay := max(self._paused_until, self._next_start_time) - (now := time.monotonic())) > 0:
            if (remaining_pause := self._paused_until - now) > MAX_RETRY_DELAY_SECONDS:
                raise CallError(
                    "rate_limited", f"the service asks for a wait of {remaining_pause:.0f} s more"
                )
            await asyncio.sleep(delay)
        self._next_start_time = now + self._min_interval


def _compute_retry_delay(error: CallError, failure_count: int) -> float:
    if error.retry_after is not None:
        return error.retry_after
    return min(
        _MAX_BACKOFF_SECONDS, _INITIAL_BACKOFF_SECONDS * 2.0 ** max(0, failure_count - 1)
    ) * random.uniform(0.75, 1.25)
