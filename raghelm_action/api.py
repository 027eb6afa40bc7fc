"""The Python API of raghelm, for tests, scripts and notebooks."""

import asyncio
import os
import warnings
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.types import Decision
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.workflows.in_process import build_case_rows, run_in_process
from raghelm_action.workflows.report import render_html_fragment, render_verdict

PathLike = str | os.PathLike[str]
Cases = PathLike | Iterable[Mapping[str, Any]]
Gates = PathLike | Sequence[Mapping[str, Any]] | Mapping[str, Any]


class Result:
    """A run's verdict and scores."""

    def __init__(self, bundle: Bundle, case_ids: Sequence[str], directory: Path) -> None:
        self._bundle, self._case_ids, self._directory = bundle, case_ids, directory
        self.scorecard: ReadinessScorecard = bundle.scorecard
        self.decision: Decision = bundle.scorecard.decision
        self.metrics = {name: metric.value for name, metric in bundle.scorecard.metrics.items()}
        self.bundle: Path = bundle.path

    @cached_property
    def cases(self) -> list[dict[str, Any]]:
        """A flat row for each case, with its text and its mean score on each metric."""
        return build_case_rows(self._bundle, self._case_ids, self._directory)

    def assert_ships(self) -> None:
        """Raise AssertionError with the report, unless the decision is `ship`."""
        __tracebackhide__ = True
        if self.decision != "ship":
            raise AssertionError(f"{self}\nTo see the answers: raghelm explain {self.bundle}")

    def __bool__(self) -> bool:
        """Return whether the decision is `ship`, so that `assert evaluate(...)` can fail."""
        return self.decision == "ship"

    def __str__(self) -> str:
        return render_verdict(self._bundle.manifest, self.scorecard, "text").rstrip()

    def __repr__(self) -> str:
        return f"<raghelm {self.decision}: {self.scorecard.reason}>"

    def _repr_html_(self) -> str:
        return render_html_fragment(self._bundle)


async def aevaluate(
    target: object,
    cases: Cases,
    gates: Gates,
    *,
    baseline: Result | PathLike | None = None,
    passes: int | None = None,
    folder: PathLike = ".",
    **config: Any,
) -> Result:
    """Run `target` on `cases` in this process, and write local evidence under `folder`/.raghelm.

    `target` is any callable, or a chain, engine or pipeline. `cases` are mappings, or a suite's path. `gates`
    is a policy's list of gates, a whole policy, or a policy's path. Further keywords are keys of a config,
    such as `judge`, or of its `target`, such as `concurrency`.

    Raise RaghelmError where the CLI would exit 2.
    """
    if not (
        baseline is None
        or isinstance(baseline, Result | os.PathLike)
        or (isinstance(baseline, str) and baseline)
    ):
        raise InputError(
            f"baseline={baseline!r:.40} is not a Result or a path", "Pass None to compare nothing."
        )
    baseline_path = (
        baseline.bundle if isinstance(baseline, Result) else None if baseline is None else Path(baseline)
    )
    directory = Path(folder).resolve()
    bundle, case_ids = await run_in_process(
        target, cases, gates, config, directory, baseline_path, passes, warnings.warn
    )
    return Result(bundle, case_ids, directory)


def evaluate(target: object, cases: Cases, gates: Gates, **options: Any) -> Result:
    """Run `aevaluate` synchronously. This also works inside a running event loop, as in a notebook."""
    coroutine = aevaluate(target, cases, gates, **options)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_in_worker_thread(coroutine)
    return asyncio.run(coroutine)


def _run_in_worker_thread(coroutine: Coroutine[None, None, Result]) -> Result:
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    with closing(loop), ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(loop.run_until_complete, task).result()
        finally:
            # KeyboardInterrupt is raised only in this thread, so cancel the task to stop its calls.
            loop.call_soon_threadsafe(task.cancel)
