"""Property tests of the pure gate, with seeded random evidence."""

import random
from copy import replace
from math import nan

import pytest

from raghelm_action.contracts.manifest import MetricDefinition, RuleChoice
from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.table import Trial
from tests.support.gate_simulation import (
    MANIFEST,
    METRICS,
    Scenario,
    build_empty_table,
    run_gate,
    simulate_run,
)

SEED_COUNT = 100
DECISION_ORDER = ["block", "review", "ship"]


def replace_fields(manifest, section, **fields):
    """Return a copy of `manifest` with `fields` replaced in its model `section`."""
    return manifest.model_copy(update={section: getattr(manifest, section).model_copy(update=fields)})


def build_random_evidence(rng, rule, trial_count):
    scenario = Scenario(rng.choice([5, 10, 30]), scores=rng.choice(["binary", "continuous"]), gates=2)
    means = scenario.draw_means(rng)
    baseline_table, current_table = build_empty_table(scenario.cases), build_empty_table(scenario.cases)
    baseline_table.trials = [scenario.draw_trial(means, rng) for _ in range(rng.choice([1, 2, 3]))]
    current_table.trials = [scenario.draw_trial(means, rng) for _ in range(trial_count)]
    gates = [
        Gate(metric=name, min=rng.uniform(0, 0.6), max_regression=rng.choice([None, "auto", 0.03, "10%"]))
        for name in METRICS[:2]
    ]
    manifest = replace_fields(MANIFEST, "eval", rule=RuleChoice(name=rule))
    policy = Policy(gates=gates, max_error_rate=rng.choice([0, 0.5]))
    return Evidence(manifest, policy, current_table, Baseline(MANIFEST, baseline_table))


def get_decision_rank(evidence):
    return DECISION_ORDER.index(decide(evidence)[0].decision)


def degrade_random_score(table, rng, error_probability=0.0):
    trial, row = rng.choice(table.trials), rng.randrange(len(table.cases))
    if rng.random() < error_probability:
        trial.errors[row] = "timeout"
        for column in trial.columns.values():
            column[row] = nan
    else:
        trial.columns[METRICS[0]][row] *= rng.choice([0, rng.random()])


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["fixed-1", "fixed-2", "fixed-3"])
def test_lowering_a_score_or_failing_a_case_never_improves_the_decision(rule):
    observed_outcomes = set()
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        evidence = build_random_evidence(rng, rule, rng.choice([1, 3]))
        manifest = replace_fields(evidence.manifest, "target", repeatable=rng.choice([True, True, False]))
        evidence = replace(evidence, manifest=manifest)
        ranks = [get_decision_rank(evidence)]
        for _ in range(8):
            degrade_random_score(evidence.table, rng, error_probability=0.2)
            ranks.append(get_decision_rank(evidence))
        assert ranks == sorted(ranks, reverse=True), f"seed {seed}"
        observed_outcomes.update(ranks)
    assert observed_outcomes == {0, 1, 2}


@pytest.mark.slow
def test_lowering_a_score_never_improves_the_sequential_decision():
    observed_outcomes = set()
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        evidence = build_random_evidence(rng, "sequential-3", 6)
        results = []
        for _ in range(10):
            # The rule treats a target with two identical trials as deterministic and ignores later trials.
            if evidence.table.trials[0] != evidence.table.trials[1]:
                results.append(run_gate(evidence, iter(evidence.table.trials)))
            for _ in range(rng.choice([1, 4])):
                degrade_random_score(evidence.table, rng)
        ranks = [["block", "review", "pass"].index(result.status) for result in results]
        assert ranks == sorted(ranks, reverse=True), f"seed {seed}"
        observed_outcomes.update((result.status, result.trial_count) for result in results)
    assert observed_outcomes >= {
        ("pass", 1),
        ("pass", 6),
        ("review", 3),
        ("review", 6),
        ("block", 2),
        ("block", 6),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "min_stopped", "max_stopped"),
    [(Scenario(40), 0, 3), (Scenario(40, 0.15), 58, 60), (Scenario(40, "detected", "spread"), 54, 60)],
    ids=str,
)
def test_auto_threshold_stops_regressions_and_passes_unchanged_runs(scenario, min_stopped, max_stopped):
    assert (
        min_stopped <= sum(simulate_run(scenario, seed).status != "pass" for seed in range(60)) <= max_stopped
    )


def test_case_absent_from_a_trial_is_neither_error_nor_success():
    first_trial = Trial({"m0": [1.0, 1.0, 1.0, nan]}, {0, 1, 2, 3}, errors={3: "timeout"})
    second_trial = Trial({"m0": [1.0, nan]}, {0, 1}, errors={1: "timeout"})
    definitions = MANIFEST.eval.metrics | {"pass^2": MetricDefinition(source="m0")}
    aggregator = MetricAggregator(
        replace(build_empty_table(4), trials=[first_trial, second_trial]), definitions
    )
    assert aggregator.get_case_means("error_rate") == [0, 0.5, 0, 1]
    assert aggregator.get_case_means("pass^2") == [1, 0, 0, 0]
    assert (aggregator.get_value("error_rate").value, aggregator.get_value("pass^2").value) == (0.375, 0.25)


@pytest.mark.parametrize(
    ("baseline_latencies", "current_latencies", "max_regression", "decision"),
    [
        ([2, 2, 2], [6, 6, 6], "25%", "ship"),
        ([500, 502, 498], [570, 571, 569], "auto", "ship"),
        ([500, 700, 400], [800, 500, 750], "25%", "review"),
        ([500, 502, 498], [800, 805, 795], "25%", "block"),
        ([500], [1000], "auto", "block"),
    ],
)
def test_latency_variance_includes_trial_and_machine_variance(
    baseline_latencies, current_latencies, max_regression, decision
):
    metrics = {"latency_p95_ms": MetricDefinition(better="lower", max=None, source="latency_ms")}
    manifest, tables = replace_fields(MANIFEST, "eval", metrics=metrics), []
    for latencies in (baseline_latencies, current_latencies):
        tables.append(build_empty_table(500))
        tables[-1].trials = [
            Trial({"latency_ms": [float(latency)] * 500}, set(range(500))) for latency in latencies
        ]
    policy = Policy(gates=[Gate(metric="latency_p95_ms", max=9999, max_regression=max_regression)])
    assert (
        decide(Evidence(manifest, policy, tables[1], Baseline(manifest, tables[0])))[0].decision == decision
    )
