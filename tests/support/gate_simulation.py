"""Simulates suites with known true scores, and runs the real gate code on them."""

import random
from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil
from typing import Literal, NamedTuple

from raghelm_action.contracts.manifest import MetricDefinition, RAGRunManifest, RuleChoice
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate.assessment import get_worst_status
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.rules import assess_evidence, plan_next_trial
from raghelm_action.metrics.table import CaseRow, ScoreTable, Trial

METRICS = [f"m{index}" for index in range(20)]
MANIFEST = RAGRunManifest.model_validate(
    {
        "manifest_id": "simulated",
        "run_id": "simulated",
        "created_at": datetime(2027, 1, 1, tzinfo=UTC),
        "mode": "local",
        "source_control": {},
        "target": {"id": "t", "name": "t", "type": "external_rag", "remote": False},
        "pipeline": {"release_policy_id": "release", "release_policy_version": "1"},
        "eval": {
            "suite": "s",
            "mode": "local",
            "rule": {"name": "sequential-3"},
            "metrics": {name: MetricDefinition() for name in METRICS}
            | {"error_rate": MetricDefinition(better="lower")},
        },
        "baseline": {"run_id": "baseline"},
    }
)


@dataclass(frozen=True)
class Scenario:
    """One simulated suite and change.

    Its repr seeds the simulation, so renaming the class or a field changes the results in the docs.
    """

    cases: int
    # The drop in the first gate's metric. "detected" is the minimum detectable effect that a run with no drop
    # reports.
    drop: float | Literal["detected"] = 0
    shape: Literal["broken", "spread", "flaky"] = "broken"
    scores: Literal["binary", "continuous", "skewed"] = "binary"
    flaky: float = 0.2
    gates: int = 5
    correlated: bool = False
    baseline_passes: int = 3
    fixed_passes: int | None = None
    limit: float | str = "auto"
    # If set, gate on a `min` threshold this far below the true mean, with no baseline.
    floor: float | None = None
    # The standard deviation of a shift in the pass probability, which all flaky cases of a trial share.
    shared_deviation: float = 0

    def __str__(self):
        size = "The detected" if self.drop == "detected" else f"{self.drop * 100:g}-point"
        notes = {
            "spread over all cases": self.shape == "spread",
            "in the flaky cases alone": self.shape == "flaky",
            f"{self.scores} scores": self.scores != "binary",
            f"{self.flaky:.0%} flaky": self.flaky != 0.2,
            "one gate" if self.gates == 1 else f"{self.gates} gates": self.gates != 5,
            "correlated gates": self.correlated,
            "noise that a pass shares": self.shared_deviation,
            "one-pass baseline": self.baseline_passes == 1,
            f"`--passes {self.fixed_passes}`": self.fixed_passes,
            f"threshold {self.limit}": self.limit != "auto",
            f"`min` {(self.floor or 0) * 100:g} points under the mean": self.floor is not None,
        }
        return ", ".join([f"{size} drop" if self.drop else "None", *filter(notes.get, notes)])

    @property
    def metrics(self):
        return METRICS[: self.gates]

    def draw_means(self, rng):
        """Return each case's true mean, by metric."""
        shared_means = self._draw_case_means(rng)
        return {
            name: shared_means if self.correlated else self._draw_case_means(rng) for name in self.metrics
        }

    def _draw_case_means(self, rng):
        if self.scores == "continuous":
            return [rng.uniform(0.6, 0.95) for _ in range(self.cases)]
        if self.scores == "skewed":
            return [1 - 0.3 * rng.random() ** 3 for _ in range(self.cases)]
        flaky_count, failing_count = round(self.cases * self.flaky), self.cases // 10
        stable_means = [0.0] * failing_count + [1.0] * (self.cases - flaky_count - failing_count)
        return [rng.uniform(0.2, 0.8) for _ in range(flaky_count)] + stable_means

    def apply_drop(self, means, drop):
        if self.shape == "broken" and self.scores == "binary":
            broken_count = ceil(round(drop * self.cases, 6))
            return means[: len(means) - broken_count] + [0.0] * broken_count
        affected_count = round(self.cases * self.flaky) if self.shape == "flaky" else self.cases
        scale_factor = max(0.0, 1 - drop * self.cases / sum(means[:affected_count]))
        return [mean * scale_factor for mean in means[:affected_count]] + means[affected_count:]

    def draw_trial(self, means, rng):
        if shift := self.shared_deviation and rng.gauss(0, self.shared_deviation):
            means = {
                name: [min(1.0, max(0.0, mean + shift)) if 0 < mean < 1 else mean for mean in case_means]
                for name, case_means in means.items()
            }
        # Correlated gates use the same random draw for a case with probability 0.7.
        shared_draws = [rng.random() for _ in range(self.cases)] if self.correlated else []
        columns = {name: self._draw_scores(means[name], shared_draws, rng) for name in self.metrics}
        return Trial(columns, set(range(self.cases)))

    def _draw_scores(self, means, shared_draws, rng):
        draw = rng.random
        if self.scores == "continuous":
            return [min(1.0, max(0.0, rng.gauss(mean, 0.1))) for mean in means]
        if self.scores == "skewed":
            # A log-normal loss with a mean of `1 - mean`: usually small, and occasionally the entire score.
            return [max(0.0, 1 - (1 - mean) * rng.lognormvariate(-0.5, 1)) for mean in means]
        if shared_draws:
            pairs = zip(means, shared_draws, strict=True)
            return [float((shared_draw if draw() < 0.7 else draw()) < mean) for mean, shared_draw in pairs]
        return [float(draw() < mean) if 0 < mean < 1 else mean for mean in means]


class SimulationResult(NamedTuple):
    status: str
    trial_count: int
    min_detectable_effect: float | None


def build_empty_table(case_count):
    return ScoreTable(
        [CaseRow(str(index), "") for index in range(case_count)],
        {str(index): index for index in range(case_count)},
    )


def run_gate(evidence, trials):
    """Consume as many `trials` as the rule requests, and return a result with the worst gate status."""
    evidence = replace(evidence, table=evidence.table.take_first_trials(0))
    while plan_next_trial(evidence):
        evidence.table.trials.append(next(trials))
    checks = assess_evidence(evidence).gate_checks
    min_detectable_effect = checks[0].comparison.detectable if checks[0].comparison else None
    return SimulationResult(
        get_worst_status(check.status for check in checks), len(evidence.table.trials), min_detectable_effect
    )


def simulate_run(scenario, seed):
    rng = random.Random(f"{scenario!r} {seed}")
    means, first_metric = scenario.draw_means(rng), METRICS[0]
    evidence = _build_evidence(scenario, means, rng)

    def run_with_drop(drop):
        degraded_means = means | {first_metric: scenario.apply_drop(means[first_metric], drop)}
        return run_gate(evidence, iter(lambda: scenario.draw_trial(degraded_means, rng), None))

    if scenario.drop != "detected":
        return run_with_drop(scenario.drop)
    min_detectable_effect = run_with_drop(0).min_detectable_effect
    return run_with_drop(min_detectable_effect)._replace(min_detectable_effect=min_detectable_effect)


def _build_evidence(scenario, means, rng):
    table, manifest = build_empty_table(scenario.cases), MANIFEST
    if scenario.floor is not None:
        min_thresholds = {
            name: sum(case_means) / len(case_means) - scenario.floor for name, case_means in means.items()
        }
        policy = Policy(
            gates=[Gate(metric=name, min=threshold) for name, threshold in min_thresholds.items()]
        )
        return Evidence(manifest.model_copy(update={"baseline": None}), policy, table)
    if scenario.fixed_passes:
        rule = RuleChoice(name="fixed-3", passes=scenario.fixed_passes)
        manifest = manifest.model_copy(update={"eval": manifest.eval.model_copy(update={"rule": rule})})
    policy = Policy(gates=[Gate(metric=name, min=0, max_regression=scenario.limit) for name in means])
    baseline_table = replace(
        table, trials=[scenario.draw_trial(means, rng) for _ in range(scenario.baseline_passes)]
    )
    return Evidence(manifest, policy, table, Baseline(MANIFEST, baseline_table))
