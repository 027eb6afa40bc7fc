"""Runs async jobs with bounded concurrency."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

_JOBS_PER_YIELD = 256


async def run_jobs[T](
    jobs: Iterable[T], handle_job: Callable[[T], Awaitable[object]], worker_count: int
) -> None:
    """Call `handle_job` on each of `jobs`, `worker_count` at a time.

    The first exception cancels the other workers, and is raised without an ExceptionGroup.
    """
    job_iterator = iter(jobs)

    async def run_worker() -> None:
        for completed_count, job in enumerate(job_iterator, 1):
            await handle_job(job)
            # Yield to the event loop, or jobs that never suspend would block the handling of Ctrl-C.
            if not completed_count % _JOBS_PER_YIELD:
                await asyncio.sleep(0)

    if worker_count == 1:
        return await run_worker()
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(worker_count):
                group.create_task(run_worker())
    except ExceptionGroup as exception_group:
        raise exception_group.exceptions[0] from None


async def run_jobs_with_final_retry[T](
    jobs: Iterable[T],
    handle_job: Callable[[T, bool], Awaitable[bool]],
    worker_count: int,
    before_final_retry: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Run `jobs`, then retry once each job for which `handle_job` returned False.

    The second argument of `handle_job` is True on that final retry.
    """
    deferred_jobs: list[T] = []

    async def run_first_attempt(job: T) -> None:
        if not await handle_job(job, False):
            deferred_jobs.append(job)

    await run_jobs(jobs, run_first_attempt, worker_count)
    if deferred_jobs:
        if before_final_retry:
            await before_final_retry()
        await run_jobs(deferred_jobs, lambda job: handle_job(job, True), worker_count)
