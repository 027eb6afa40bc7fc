"""Replays repeated runs of real LLM systems through the gate's code."""

import csv
import random
from copy import replace
from dataclasses import dataclass
from functools import cache

from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.metrics.catalog import define_metric
from raghelm_action.metrics.table import Trial
from tests.support.gate_simulation import MANIFEST, build_empty_table, run_gate
from tests.support.project import DATA

REPEATS_DIRECTORY = DATA / "repeats"
BASELINE_TRIAL_COUNT = 3
# By data set: the file of each gated metric.
FILES = {
    "zep": {"correct": "zep-correct", "context": "zep-context"},
    "zep latency": {"latency_p95_ms": "zep-latency-ms"},
    "cruxeval": {"correct": "cruxeval"},
}


@cache
def read_runs(file_name, system):
    """Return the runs of `system`, in order. Each is a list of scores, in the order of the case ids."""
    runs = {}
    with (REPEATS_DIRECTORY / f"{file_name}.csv").open() as stream:
        for row in csv.DictReader(stream):
            if row["system"] == system:
                runs.setdefault(int(row["repeat"]), {})[row["case"]] = float(row["score"])
    return [[score for _, score in sorted(run.items())] for _, run in sorted(runs.items())]


@dataclass(frozen=True)
class RealChange:
    """A change from one recorded system to another, or to itself. Its repr seeds the simulation."""

    data_set: str
    before: str
    after: str
    cases: int = 200
    max_regression: str = "auto"

    def __str__(self):
        name = f"`{self.before}` again" if self.before == self.after else f"`{self.before}` to `{self.after}`"
        return f"{self.data_set}, {name}" + f", `{self.max_regression}`" * (self.max_regression != "auto")

    def simulate_runs(self, seed):
        """Gate a random suite. Three random runs are the baseline, and the others are the change's passes."""
        rng, files = random.Random(f"{self!r} {seed}"), FILES[self.data_set]
        runs = read_runs(next(iter(files.values())), self.before)
        rows, run_indexes = (
            rng.sample(range(len(runs[0])), self.cases),
            rng.sample(range(len(runs)), len(runs)),
        )
        definitions = {
            name: define_metric(name, AgentConfig(), {}) if name.endswith("_ms") else MetricDefinition()
            for name in files
        }

        def build_trial(system, run_index):
            columns = {
                definitions[name].source or name: [
                    read_runs(file_name, system)[run_index][row] for row in rows
                ]
                for name, file_name in files.items()
            }
            return Trial(columns, set(range(self.cases)))

        metrics = definitions | {"error_rate": MANIFEST.eval.metrics["error_rate"]}
        manifest = MANIFEST.model_copy(update={"eval": MANIFEST.eval.model_copy(update={"metrics": metrics})})
        policy = Policy(
            gates=[Gate(metric=name, min=0, max_regression=self.max_regression) for name in files]
        )
        table = build_empty_table(self.cases)
        baseline_trials = [build_trial(self.before, index) for index in run_indexes[:BASELINE_TRIAL_COUNT]]
        evidence = Evidence(
            manifest, policy, table, Baseline(manifest, replace(table, trials=baseline_trials))
        )
        trials = (build_trial(self.after, index) for index in run_indexes[BASELINE_TRIAL_COUNT:])
        return [run_gate(evidence, trials)]
