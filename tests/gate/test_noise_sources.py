"""Trade-offs between cases, noise that a whole trial shares, and targets that cache their responses."""

import json
import random
import time
from copy import replace

import pytest
from scipy import stats

from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.rules import assess_evidence
from raghelm_action.metrics.table import Trial
from tests.support.gate_simulation import MANIFEST, Scenario, build_empty_table, simulate_run
from tests.support.processes import read_log_lines

CACHING_APP = """
import os, time
cache = set()
print(os.getpid(), file=open("starts", "a"), flush=True)

def answer(query):
    if query in cache:
        return {"answer": "a" + query[1:], "cost_usd": 0}
    cache.add(query)
    return {"answer": "a" + query[1:], "cost_usd": 0.03}
"""
SEEDED_CACHING_APP = """
import functools, os, random
generator = random.Random(os.environ["SEED"])

@functools.cache
def answer(query):
    return "a" + query[1:] if generator.random() < 0.6 else "wrong"
"""


def check_trials(baseline_trials, current_trials, max_regression="auto"):
    """Return the check of a regression gate, given the scores of each trial on each side."""
    baseline, current = (
        replace(
            build_empty_table(len(trials[0])),
            trials=[Trial({"m0": list(map(float, scores))}, set(range(len(scores)))) for scores in trials],
        )
        for trials in (baseline_trials, current_trials)
    )
    policy = Policy(gates=[Gate(metric="m0", min=0, max_regression=max_regression)])
    return assess_evidence(Evidence(MANIFEST, policy, current, Baseline(MANIFEST, baseline))).gate_checks[0]


@pytest.mark.parametrize(
    ("worse_count", "better_count", "code"),
    [
        (6, 3, "trade_off"),
        (6, 2, "regressed"),
        (1, 0, "regressed"),
        (40, 20, "regressed"),
        (5, 5, "no_regression"),
    ],
)
def test_trade_off_needs_half_as_many_improvements_and_no_significance(worse_count, better_count, code):
    baseline = [1] * worse_count + [0] * better_count + [1] * 30
    current = [0] * worse_count + [1] * better_count + [1] * 30
    assert check_trials([baseline] * 3, [current] * 2).codes[-1] == code


@pytest.mark.slow
def test_run_compare_and_table_report_the_same_trade_off(project):
    project.write_default_files(40).write_app(wrong=[0, 1, 2])
    baseline = project.run_suite("--passes", 2).bundle
    project.write_app(wrong=range(3, 9))
    result = project.run_suite("--baseline", baseline)
    check = result.get_check("exact_match")
    assert (result.exit_code, check["codes"][-1]) == (3, "trade_off")
    assert "6 cases got worse and 3 got better" in check["reason"]
    assert result.stdout.count("0.000 → 1.000") == 3
    assert (
        json.loads(project.run_cli("compare", baseline, "--json").stdout)["reason"]
        == result.scorecard["reason"]
    )
    run = json.loads(project.run_cli("compare", baseline, "--table", "--json").stdout)["runs"][1]
    (regression,) = run["regressions"]
    assert (regression["reason"], sorted(regression["better"])) == (check["reason"], ["c0", "c1", "c2"])
    assert not run["differences"]["exact_match"]["beyond_noise"]
    assert "Worse: c3, c4" in " ".join(project.run_cli("compare", baseline, "--table").stdout.split())
    project.write_app(wrong=range(4))
    assert project.run_suite("--baseline", baseline).exit_code == 1
    assert "(-0.025*)" in project.run_cli("compare", baseline, "--table").stdout


def test_paired_t_test_and_its_hint_use_one_significance_level():
    baseline, current = [1] * 40, [0] * 2 + [1] * 38
    check = check_trials([baseline], [current])
    t_statistic, critical_value = stats.ttest_rel(baseline, current).statistic, stats.t.isf(0.05, 39)
    assert "alpha=0.05" in check.reason
    assert f"about {int(40 * (critical_value / t_statistic) ** 2) + 1} cases" in check.reason


def draw_trials(flaky_pass_counts, broken_count=0):
    """Return trials of 200 cases, in which the given numbers of 40 flaky cases pass."""
    rng = random.Random(repr(flaky_pass_counts))
    return [
        rng.sample([1] * count + [0] * (40 - count), 40) + [0] * broken_count + [1] * (160 - broken_count)
        for count in flaky_pass_counts
    ]


@pytest.mark.parametrize(
    ("current_trials", "status"),
    [
        pytest.param(draw_trials([8, 25, 14, 22, 9, 20]), "pass", id="as variable as the baseline"),
        pytest.param(
            draw_trials([18, 30, 24, 32, 16, 26], broken_count=10), "block", id="stable cases break"
        ),
        pytest.param([*draw_trials([24] * 5), [0] * 200], "review", id="one trial is broken"),
    ],
)
def test_shared_noise_explains_only_what_flaky_cases_can_cause(current_trials, status):
    assert check_trials(draw_trials([32, 16, 26]), current_trials).status == status


@pytest.mark.slow
def test_shared_noise_rarely_stops_an_unchanged_target():
    statuses = [
        simulate_run(Scenario(200, gates=1, shared_deviation=0.15), seed).status for seed in range(80)
    ]
    assert statuses.count("block") <= 1
    assert statuses.count("pass") >= 76


@pytest.mark.slow
def test_local_target_is_restarted_only_while_it_may_cache(project):
    project.write_default_files(20).write_config({"python": "app:answer", "concurrency": 1})
    project.write_policy({"metric": "cost_usd", "max": 0.029})

    def run_app(source):
        project.write_file("app.py", source)
        project.write_file("starts", "")
        result = project.run_suite("--passes", 4)
        return result, len(read_log_lines(project.path / "starts"))

    result, start_count = run_app(CACHING_APP)
    assert (result.exit_code, result.get_metric_value("cost_usd"), start_count) == (1, pytest.approx(0.03), 4)
    assert project.run_cli("verify", result.bundle).exit_code == 1
    deterministic_app = CACHING_APP.replace("cache.add(query)", "pass")
    assert run_app(deterministic_app)[1] <= 2
    assert run_app(deterministic_app.replace("query[1:]", "str(time.time())"))[1] == 1


@pytest.mark.slow
def test_restart_reveals_the_noise_of_a_fast_cached_target(project):
    project.write_default_files(40).write_file("app.py", SEEDED_CACHING_APP)
    project.write_config({"python": "app:answer", "concurrency": 1})
    result = project.run_suite("--passes", 3, env={"SEED": "1"})
    assert result.scorecard["diagnosis"]["flaky"]["total"] > 20


@pytest.mark.slow
@pytest.mark.parametrize(("slow_count", "trial_count"), [(10, 2), (2, None)])
def test_remote_cache_does_not_lower_latency(project, start_server, slow_count, trial_count):
    cache = set()

    def respond(request):
        query = request.json["query"]
        if query not in cache and int(query[1:]) < slow_count:
            time.sleep(0.6)
        cache.add(query)
        return "a" + query[1:]

    server = start_server(respond)
    project.write_default_files().write_config({"http": server.url, "concurrency": 10})
    project.write_policy({"metric": "latency_p95_ms", "max": 550})
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("latency_p95_ms") >= 600) == (1, True)
    assert {request.headers["Cache-Control"] for request in server.requests} == {"no-cache"}
    if trial_count:
        assert f"1 of {trial_count} passes from a cache" in result.scorecard["notes"][0]


@pytest.mark.slow
def test_cached_trials_do_not_make_noise_significant(project, start_server):
    cache, wrong_numbers = set(), set()

    def respond(request):
        number = int(request.json["query"][1:])
        cost = 0 if number in cache else 0.01
        cache.add(number)
        return {"answer": "wrong" if number in wrong_numbers else f"a{number}", "cost_usd": cost}

    project.write_default_files(40).write_config({"http": start_server(respond).url})
    baseline = project.run_suite("--passes", 3).bundle
    for wrong_count, exit_code in ((4, 3), (15, 1)):
        cache.clear()
        wrong_numbers.update(range(wrong_count))
        result = project.run_suite("--baseline", baseline)
        assert (result.exit_code, result.get_check("exact_match")["comparison"]["method"]) == (
            exit_code,
            "paired_t",
        )
