"""`python -m benchmarks.bisection`: runs the search of `raghelm bisect` on zep's recorded runs, in memory.

A history has 64 commits after the good one and a random suite of 200 cases. A random commit switches the
system. Each pass is a random recorded run, and no commit uses a run twice before it has used all ten.
"""

import random
from dataclasses import dataclass
from itertools import cycle
from statistics import mean

from benchmarks.repeats import read_runs
from raghelm_action.gate.bisection import Bisection

HISTORY_COUNT = 200
COMMIT_COUNT = 64
CASE_COUNT = 200


@dataclass(frozen=True)
class Scenario:
    before: str
    after: str
    # The fraction of commits that cannot run, apart from the endpoints and the two around the drop.
    broken_fraction: float = 0.0

    def simulate_history(self, seed):
        """Return whether the right commit was named, whether a wrong one was, and the number of passes."""
        rng = random.Random(f"{self!r} {seed}")
        before, after = (read_runs("zep-correct", system) for system in (self.before, self.after))
        rows, first_bad_index = rng.sample(range(len(before[0])), CASE_COUNT), rng.randint(1, COMMIT_COUNT)
        runs_by_commit = [
            cycle(rng.sample(before if index < first_bad_index else after, len(before)))
            for index in range(COMMIT_COUNT + 1)
        ]
        broken_indexes = {index for index in range(1, COMMIT_COUNT) if rng.random() < self.broken_fraction}
        broken_indexes -= {first_bad_index - 1, first_bad_index}
        trial_count = 0

        def run_trials(index):
            nonlocal trial_count
            if index in broken_indexes:
                return []
            trial_count += 1
            run = next(runs_by_commit[index])
            return [[run[row] for row in rows]]

        result = Bisection(COMMIT_COUNT + 1, run_trials).find_first_bad_commit()
        is_found = result.outcome == "found"
        is_right = is_found and self.before != self.after and result.candidates[0] == first_bad_index
        return is_right, is_found and not is_right, trial_count

    def compute_drop(self):
        before, after = (
            mean(map(mean, read_runs("zep-correct", system))) for system in (self.before, self.after)
        )
        return before - after


SCENARIOS = [
    Scenario("e20n20", "e10n2"),
    Scenario("e20n20", "e10n2", broken_fraction=0.2),
    Scenario("e20n20", "e5n2"),
    Scenario("e20n20", "e15n5"),
    Scenario("e20n20", "e20n20"),
]


def main():
    print(
        "| Change | Drop, in points | Commits that cannot run | Right commit | Wrong commit | Mean passes |"
    )
    print("|---|---|---|---|---|---|")
    for scenario in SCENARIOS:
        right, wrong, passes = map(
            mean, zip(*map(scenario.simulate_history, range(HISTORY_COUNT)), strict=True)
        )
        print(
            f"| `{scenario.before}` to `{scenario.after}` | {100 * scenario.compute_drop():.1f} "
            f"| {scenario.broken_fraction:.0%} | {right:.1%} | {wrong:.1%} | {passes:.1f} |"
        )


if __name__ == "__main__":
    main()
