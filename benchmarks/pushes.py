"""Replays recorded runs of a real RAG system as pushes to a main branch.

Each history has its own random suite, and carries its reference from push to push through the real gate code.
"""

import random
from dataclasses import dataclass, field
from itertools import cycle, islice

from benchmarks.repeats import FILES, read_runs
from tests.support.gate_simulation import SimulationResult
from tests.support.push_simulation import Branch


@dataclass(frozen=True)
class PushHistory:
    """Runs on main that cycle through `systems` of zep. Its repr seeds the simulation."""

    description: str
    systems: tuple[str, ...]
    has_new_commits: bool = True
    # The number of runs after the first, which only sets the reference.
    push_count: int = 10
    cases: int = 200
    # The sizes of the suite in the first runs, before it has all of its cases.
    earlier_case_counts: tuple[int, ...] = field(default=(), repr=False)

    def __str__(self):
        return self.description

    def simulate_runs(self, seed):
        """Return the result of each run after the first that has all cases."""
        rng, files = random.Random(f"{self!r} {seed}"), FILES["zep"]
        runs = read_runs(files["correct"], self.systems[0])
        rows = rng.sample(range(len(runs[0])), self.cases)
        branch, recordings_by_run, results = Branch(list(files), self.cases), {}, []
        pushes = [(self.systems[0], case_count) for case_count in self.earlier_case_counts]
        pushes += [(system, self.cases) for system in islice(cycle(self.systems), self.push_count + 1)]
        for system, branch.case_count in pushes:
            # A run that shared recordings with the reference would have too little noise, so those come last.
            levels = branch.reference.levels.values() if branch.reference else ()
            used_recordings = {
                recording for level in levels for recording in recordings_by_run[level.origin.run_id]
            }
            recordings = [(system, run_index) for run_index in rng.sample(range(len(runs)), len(runs))]
            recordings.sort(key=used_recordings.__contains__)
            trials = (
                {
                    metric: [read_runs(file_name, name)[run_index][row] for row in rows[: branch.case_count]]
                    for metric, file_name in files.items()
                }
                for name, run_index in recordings
            )
            scorecard = branch.push(trials, is_new_commit=self.has_new_commits).scorecard
            recordings_by_run[scorecard.run_id] = recordings[: scorecard.passes]
            results.append(
                SimulationResult(scorecard.decision.replace("ship", "pass"), scorecard.passes, None)
            )
        return results[-self.push_count :]
