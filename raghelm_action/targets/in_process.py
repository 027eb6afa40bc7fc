"""A target that is a function or framework object passed to the Python API and called in the same process."""

import asyncio
import inspect
import json
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing
from contextvars import copy_context
from copy import deepcopy
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.ports import TargetCall
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.frameworks import Responder
from raghelm_action.targets.function import parse_function_result
from raghelm_action.targets.history import wrap_with_history_warning
from raghelm_action.transport.functions import build_exception_error
from raghelm_action.transport.http_errors import build_timeout_error
from raghelm_action.transport.worker import serialize_exception, to_jsonable

# A thread's work queue. Each item is a function and the future for its result; None stops the thread.
_WorkQueue = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


@asynccontextmanager
async def open_callable(
    target: object, config: TargetConfig, warn: Callable[[str], None]
) -> AsyncIterator[TargetCall]:
    """Yield a function that calls `target`. Sync code runs in threads, and async code on the running loop."""
    try:
        responder = Responder(target)
    except TypeError as error:
        hint = "Pass a function of the query, or a chain, engine, pipeline or agent."
        raise InputError("the target cannot be called", hint, detail=str(error)) from None
    warn_once = cache(warn)

    async def call_target(case: Case) -> Response:
        try:
            async with asyncio.timeout(config.timeout) as call_timeout:
                result = await thread_pool.submit(partial(responder, deepcopy(case.build_request())))
                if inspect.isawaitable(result):
                    result = await result
            # Copy the result, because the target may reuse a mutable value in its next response.
            fields = json.loads(json.dumps(result, default=to_jsonable))
        except Exception as error:
            raise (
                build_timeout_error(config.timeout)
                if call_timeout.expired()
                else build_exception_error(serialize_exception(error))
            ) from None
        response = parse_function_result(fields, warn_once)
        # Ignore any latency that the target reports; the run measures it.
        response.latency_ms = None
        return response

    with closing(_DaemonThreadPool()) as thread_pool:
        yield wrap_with_history_warning(call_target, responder.conversation_fields, warn)


class _DaemonThreadPool:
    """An unbounded pool of daemon threads.

    In a ThreadPoolExecutor, a hung call would occupy a worker slot and prevent the program from exiting.
    """

    def __init__(self) -> None:
        self._work_queues: list[_WorkQueue] = []
        self._idle_queues: list[_WorkQueue] = []

    def submit(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        if self._idle_queues:
            work_queue = self._idle_queues.pop()
        else:
            self._work_queues.append(work_queue := SimpleQueue())
            threading.Thread(target=self._run_worker, args=(work_queue,), daemon=True).start()
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        work_queue.put((partial(copy_context().run, function), future))
        return asyncio.wrap_future(future)

    def close(self) -> None:
        for work_queue in self._work_queues:
            work_queue.put(None)

    def _run_worker(self, work_queue: _WorkQueue) -> None:
        for function, future in iter(work_queue.get, None):
            try:
                future.set_result(function())
            except (StopIteration, SystemExit) as error:
                # An asyncio future cannot propagate either of these as an ordinary exception.
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)
            self._idle_queues.append(work_queue)
