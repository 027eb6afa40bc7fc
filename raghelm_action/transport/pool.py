"""A pool of child processes. Each handles one call at a time, so a hung call can be killed in isolation."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from raghelm_action.contracts.errors import CallError, UnavailableError
from raghelm_action.transport.http_errors import build_timeout_error
from raghelm_action.transport.process import LineProcess, Program, Reaper, wait_for_exit

# Starting a process may load a model, so another is spawned only after a call has been queued this long.
_SPAWN_DELAY_SECONDS = 0.05
_EXIT_GRACE_SECONDS = 2.0

_pinned_processes: ContextVar[dict[ProcessPool, LineProcess] | None] = ContextVar(
    "pinned_processes", default=None
)


@contextmanager
def pin_process() -> Iterator[None]:
    """Route the current task's calls inside this block to one process per pool, reserved until the block
    exits.
    """
    pinned_processes: dict[ProcessPool, LineProcess] = {}
    token = _pinned_processes.set(pinned_processes)
    try:
        yield
    finally:
        _pinned_processes.reset(token)
        for pool, process in pinned_processes.items():
            pool.release_process(process)


class ProcessPool:
    """A pool of worker processes.

    With `has_handshake`, a worker is ready after its first stdout line; otherwise after it first reads stdin.
    """

    def __init__(
        self,
        role: str,
        program: Program,
        max_size: int,
        startup_timeout: float,
        *,
        has_handshake: bool = False,
        on_unsolicited_line: Callable[[bytes], None] | None = None,
        startup_hint: str = "Fix the error above. It ran in the config's directory.",
    ) -> None:
        self._role, self._program, self._startup_hint = role, program, startup_hint
        self._max_size, self._startup_timeout = max_size, startup_timeout
        self._has_handshake, self._on_unsolicited_line = has_handshake, on_unsolicited_line
        self._running_processes: set[LineProcess] = set()
        self._idle_processes: list[LineProcess] = []
        self._waiters: deque[asyncio.Future[LineProcess]] = deque()
        self._spawn_tasks: set[asyncio.Task[None]] = set()
        self._process_count = 0
        self.handshake_line = b""

    async def __aenter__(self) -> Self:
        self._reaper = Reaper()
        try:
            self._idle_processes.append(await self._start_process())
        except BaseException as error:
            await self.__aexit__(type(error))
            if not isinstance(error, CallError):
                raise
            message = f"{self._role} cannot start"
            raise UnavailableError(message, self._startup_hint, detail=str(error)) from None
        self._process_count = 1
        return self

    async def __aexit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        for task in self._spawn_tasks:
            task.cancel()
        await asyncio.gather(*self._spawn_tasks, return_exceptions=True)
        if exception_type is None:
            for process in self._idle_processes:
                process.close_stdin()
            await wait_for_exit(self._idle_processes, _EXIT_GRACE_SECONDS)
        for process in self._running_processes:
            if not process.exited.is_set():
                process.kill()
        await wait_for_exit(list(self._running_processes), 5)
        self._reaper.set_process_groups([])
        self._reaper.close()

    async def call[T](
        self, request: bytes, read_reply: Callable[[LineProcess], Awaitable[T]], timeout: float
    ) -> tuple[T, float]:
        """Send `request` to a process. Return the result of `read_reply`, and the latency in ms without
        queueing.
        """
        pinned_processes = _pinned_processes.get()
        pinned_process = pinned_processes.pop(self, None) if pinned_processes else None
        process = pinned_process or await self._acquire_process()
        start_time, is_ready = time.perf_counter(), self._has_handshake or process.response_count > 0
        if process.channel:
            process.channel.bind(process.has_unread_input)
        try:
            async with asyncio.timeout(timeout + (0 if is_ready else self._startup_timeout)):
                process.send_line(request)
                if not is_ready:
                    # Exclude the program's start-up time from the latency of its first call.
                    await process.wait_until_stdin_read()
                    start_time, is_ready = time.perf_counter(), True
                reply = await read_reply(process)
        except (TimeoutError, CallError) as error:
            # A pinned process that has responded more than once may hold the state of previous calls, so the
            # call cannot move to another process. Only a one-shot script is known to be stateless.
            if self._replace_process(process, is_startup_failure=not is_ready) and not (
                pinned_process and pinned_process.response_count > 1
            ):
                return await self.call(request, read_reply, timeout)
            output_detail = f"; it last printed:\n{process.output}" if process.output else ""
            raise (
                error if isinstance(error, CallError) else build_timeout_error(timeout, output_detail)
            ) from None
        process.stop_listening()
        process.response_count += 1
        if pinned_processes is None:
            self.release_process(process)
        else:
            pinned_processes[self] = process
        return reply, (time.perf_counter() - start_time) * 1000

    def _replace_process(self, process: LineProcess, *, is_startup_failure: bool = False) -> bool:
        """Kill `process`, and schedule a replacement if calls are queued.

        Return whether the process, rather than the call, caused the failure, in which case the call is
        retried.
        """
        self._process_count -= 1
        # With no handshake, a second instance that finds a port or lock in use can only be detected by its
        # exiting or blocking.
        failed_to_start = (
            not self._has_handshake
            and not process.response_count
            and (is_startup_failure or process.exited.is_set())
        )
        exceeds_capacity = failed_to_start and self._process_count > 0 and self._max_size > 1
        self._max_size -= exceeds_capacity
        process.kill()
        if self._waiters:
            self._schedule_spawn()
        return exceeds_capacity or process.has_exited_after_response

    async def _acquire_process(self) -> LineProcess:
        while self._idle_processes:
            if not (process := self._idle_processes.pop()).exited.is_set():
                return process
            self._process_count -= 1
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        timer = loop.call_later(_SPAWN_DELAY_SECONDS if self._process_count else 0, self._schedule_spawn)
        try:
            return await waiter  # type: ignore[no-any-return]
        finally:
            timer.cancel()

    def release_process(self, process: LineProcess) -> None:
        if process.exited.is_set():
            self._replace_process(process)
            return
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(process)
                return
        self._idle_processes.append(process)

    def _schedule_spawn(self) -> None:
        if self._process_count < self._max_size:
            self._process_count += 1
            task = asyncio.create_task(self._add_process())
            self._spawn_tasks.add(task)
            task.add_done_callback(self._spawn_tasks.discard)

    async def _add_process(self) -> None:
        try:
            self.release_process(await self._start_process())
        except CallError as error:
            # A second instance may find a port or lock in use. Continue with the processes that did start.
            self._process_count -= 1
            self._max_size = max(1, self._process_count)
            while self._waiters and not self._process_count:
                if not (waiter := self._waiters.popleft()).done():
                    waiter.set_exception(error)

    async def _start_process(self) -> LineProcess:
        process = await LineProcess.start(self._program, self._on_unsolicited_line)
        self._running_processes = {
            process,
            *(other for other in self._running_processes if not other.exited.is_set()),
        }
        self._reaper.set_process_groups([running_process.pid for running_process in self._running_processes])
        if self._has_handshake:
            try:
                self.handshake_line = await asyncio.wait_for(process.receive_line(), self._startup_timeout)
            except TimeoutError:
                process.kill()
                raise build_timeout_error(
                    self._startup_timeout, " of start-up; see `startup_timeout`"
                ) from None
        return process
