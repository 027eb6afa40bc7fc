"""Measures how often the real gate code stops harmless changes and regressions.

python -m benchmarks.noise [--runs N] [--processes N] [TABLE ...]

The tables `real`, `latency` and `pushes` read `repeats/` in the directory RAGHELM_TEST_DATA.
"""

import argparse
from collections import Counter
from itertools import chain
from multiprocessing import Pool

from benchmarks.pushes import PushHistory
from benchmarks.repeats import RealChange
from tests.support.gate_simulation import Scenario, simulate_run

_REAL_CHANGES = [
    ("zep", "e20n20", "e20n20"),
    ("zep", "e30n30", "e20n20"),
    ("cruxeval", "g4", "g4hot"),
    ("cruxeval", "cl13", "cl34"),
    ("zep", "e20n20", "e15n5"),
    ("zep", "e20n20", "e10n2"),
]
TABLES = {
    "real": [RealChange(*change, cases) for cases in (200, 50) for change in _REAL_CHANGES],
    "latency": [
        RealChange("zep latency", before, after, max_regression=threshold)
        for threshold in ("auto", "25%")
        for before, after in (("e10n2", "e10n2"), ("e20n20", "e20n20"), ("e5n2", "e15n5"))
    ],
    "pushes": [
        PushHistory("`e20n20`, on a schedule", ("e20n20",), has_new_commits=False),
        PushHistory("`e20n20`, in new commits", ("e20n20",)),
        PushHistory("`e20n20` and `e30n30` in turn", ("e20n20", "e30n30")),
        PushHistory("`e30n30` and `e20n20` in turn", ("e30n30", "e20n20")),
        PushHistory(
            "The same, after the suite grew", ("e30n30", "e20n20"), earlier_case_counts=(10, 20, 50, 100)
        ),
        PushHistory("Drift to `e15n5`", ("e20n20", "e15n5"), has_new_commits=False, push_count=1),
        PushHistory("A push of `e15n5`", ("e20n20", "e15n5"), push_count=1),
        PushHistory("A push of `e10n2`", ("e20n20", "e10n2"), push_count=1),
    ],
    "simulated": [
        Scenario(200),
        Scenario(200, 0.06),
        Scenario(200, 0.06, "spread"),
        Scenario(200, 0.06, "flaky"),
        Scenario(200, "detected", "spread"),
        Scenario(200, "detected", "spread", fixed_passes=3),
        Scenario(200, flaky=0.6, correlated=True),
        Scenario(200, gates=1, shared_deviation=0.15),
        Scenario(200, scores="skewed"),
        Scenario(200, baseline_passes=1),
        Scenario(40),
        Scenario(40, limit=0.03),
        Scenario(40, "detected", "spread"),
        *(Scenario(200, drop, floor=0.03) for drop in (0, 0.05)),
    ],
}


def simulate_runs(scenario, seed):
    return [simulate_run(scenario, seed)] if isinstance(scenario, Scenario) else scenario.simulate_runs(seed)


def format_row(scenario, results):
    status_counts, simulation_count = Counter(result.status for result in results), len(results)
    change = str(scenario)
    if isinstance(scenario, Scenario) and scenario.drop == "detected":
        mean_effect = sum(result.min_detectable_effect for result in results) / simulation_count
        change += f" ({mean_effect * 100:.1f} points)"
    stopped_fraction, blocked_fraction = (
        (simulation_count - status_counts["pass"]) / simulation_count,
        status_counts["block"] / simulation_count,
    )
    mean_trial_count = sum(result.trial_count for result in results) / simulation_count
    return (
        f"| {scenario.cases:,} | {change} | {stopped_fraction:.1%} | {blocked_fraction:.1%} | "
        f"{mean_trial_count:.2f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--runs", type=int, default=1000, help="The number of gated runs in each row.")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    with Pool(options.processes) as pool:
        for name in options.tables or TABLES:
            print(f"\n{name}\n\n| Cases | Change | Stopped | Blocked | Passes |\n|--:|---|--:|--:|--:|")
            for scenario in TABLES[name]:
                seeds = range(max(1, options.runs // getattr(scenario, "push_count", 1)))
                results = list(chain(*pool.starmap(simulate_runs, [(scenario, seed) for seed in seeds])))
                print(format_row(scenario, results), flush=True)


if __name__ == "__main__":
    main()
