"""A timeout that excludes the time that a request waits in the server's queue."""

import asyncio
from collections.abc import Awaitable, Callable

from raghelm_action.transport.http_errors import build_timeout_error


class QueueAwareTimeout:
    """Times the concurrent requests to a server that may process only one at a time, as Ollama does.

    Such a server gives no signal that a request is queued. So a request's timeout restarts whenever another
    request completes, until more have completed than could have been ahead of it.
    """

    def __init__(self, timeout: float, concurrency: int, on_slow_queue: Callable[[], None]) -> None:
        """`on_slow_queue` is called when a request succeeds only because its timeout restarted."""
        self._timeout, self._on_slow_queue = timeout, on_slow_queue
        # A queue is only roughly in order of arrival.
        self._max_restarts = 2 * (concurrency - 1)
        self.max_duration = timeout * (self._max_restarts + 1)
        self._completion_count, self._last_completion_time = 0, 0.0

    async def run[T](self, request: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `request`. Raise CallError on a timeout."""
        loop, initial_count = asyncio.get_running_loop(), self._completion_count
        start_time = loop.time()
        timer: asyncio.TimerHandle

        def restart_or_expire() -> None:
            nonlocal timer
            deadline = self._last_completion_time + self._timeout
            if deadline > loop.time() and self._completion_count - initial_count <= self._max_restarts:
                timer = loop.call_at(deadline, restart_or_expire)
            else:
                scope.reschedule(0)

        timer = loop.call_later(self._timeout, restart_or_expire)
        try:
            async with asyncio.timeout(None) as scope:
                result = await request()
        except TimeoutError:
            raise build_timeout_error(self._timeout) from None
        finally:
            timer.cancel()
        self._completion_count, self._last_completion_time = self._completion_count + 1, loop.time()
        if self._last_completion_time - start_time > self._timeout:
            self._on_slow_queue()
        return result
