import asyncio
import sys
import threading

import pytest

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.in_process import open_callable


def call_target(target, *queries, timeout=30):
    async def run_calls():
        async with open_callable(target, TargetConfig(python="a:b", timeout=timeout), print) as call:
            return await asyncio.gather(*(call(Case("c", query)) for query in queries))

    return asyncio.run(run_calls())


def test_sync_calls_run_concurrently_and_async_calls_use_running_loop():
    barrier = threading.Barrier(2)

    def wait_at_barrier(query):
        barrier.wait(20)
        return query

    async def stream_answer(query):
        yield query
        yield str(threading.current_thread() is threading.main_thread())

    assert [
        response.answer
        for response in call_target(wait_at_barrier, "a", "b") + call_target(stream_answer, "c")
    ] == ["a", "b", "cTrue"]


@pytest.mark.parametrize(
    "target", [lambda query: 1 / 0, lambda query: next(iter(())), sys.exit, lambda query: object()]
)
def test_target_failure_raises_call_error(target):
    with pytest.raises(CallError) as exc_info:
        call_target(target, "q")
    assert exc_info.value.kind == "target_error"


def test_hung_call_times_out():
    release_event = threading.Event()
    with pytest.raises(CallError, match="no answer within"):
        call_target(lambda query: release_event.wait(), "q", timeout=0.05)
    release_event.set()
