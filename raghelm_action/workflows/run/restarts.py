"""Restarts a local target between trials if it may be caching its responses in memory."""

import random
from collections.abc import AsyncIterator, Sequence
from statistics import median

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.ports import LiveTarget, RestartableTarget
from raghelm_action.metrics.cache_hits import has_cache_hits
from raghelm_action.metrics.table import ScoreTable

_MAX_PROBE_COUNT = 32
_MIN_PROBE_STRIDE = 8
# With a lower median latency, a cache hit may not be measurably faster than a miss.
_FAST_TARGET_LATENCY_MS = 100


class RestartScheduler:
    """Splits each trial into batches of cases, and restarts the target between them.

    A restart can take as long as loading a model, so it needs a reason. Trial 2 begins with a sample of the
    cases as probes. The target is restarted if they hit a cache, or if it is fast and they all repeat their
    responses. If that restart changes no response, the target is deterministic and needs no other.
    """

    def __init__(self, target: LiveTarget, table: ScoreTable) -> None:
        self._target, self._table = target, table
        self._was_restarted = False

    async def iter_batches(self, cases: Sequence[Case], trial_number: int) -> AsyncIterator[Sequence[Case]]:
        """Yield `cases` in batches. The caller must record each batch before it requests the next."""
        if trial_number == 1 or not cases or not isinstance(self._target, RestartableTarget):
            yield cases
            return
        if trial_number == 2:
            yield cases[:: -max(_MIN_PROBE_STRIDE, len(cases) // _MAX_PROBE_COUNT)]
            needs_restart = self._is_fast() and not self._has_changed_response()
        else:
            needs_restart = self._was_restarted and self._has_changed_response()
        pending_cases = [case for case in cases if not self._table.has_trace(case.id, trial_number)]
        if pending_cases and (needs_restart or any(map(has_cache_hits, self._table.trials))):
            await self._target.restart()
            self._was_restarted = True
            # In the same order, a target with a seeded random generator would repeat its first trial.
            random.Random(trial_number).shuffle(pending_cases)
        yield pending_cases

    def _is_fast(self) -> bool:
        latencies = self._table.trials[0].columns.get("latency_ms", [])
        return median([value for value in latencies if value is not None] or [0]) < _FAST_TARGET_LATENCY_MS

    def _has_changed_response(self) -> bool:
        """Return whether a case has different responses in trials 1 and 2."""
        first_hashes, second_hashes = (trial.response_hashes for trial in self._table.trials[:2])
        return any(first_hashes.get(row, value) != value for row, value in second_hashes.items())
