"""Compares the audit's verdicts with those of real runs of a target that has each fault."""

import json
import random
from copy import replace

import pytest

from tests.support.chat_server import make_chat_responder
from tests.support.gate_simulation import Scenario, simulate_run
from tests.support.judging import judge_by_substring
from tests.support.project import make_numbered_cases

CASE_COUNT = 12
# An independent implementation of each fault, inside the application.
APP_SOURCE = """
import os, time

def passages(n):
    return [{"id": f"d{n}", "text": f"Plan {n} is for {n + 20} days. Ask us."}, {"id": "x", "text": "Other."}]

def answer(query):
    n, fault = int(query[1:]), os.environ.get("FAULT")
    if query not in os.environ.get("ONLY", query).split():
        fault = None
    text, found = f"It is {n + 20} days", passages(n)
    if fault == "slower_calls":
        time.sleep(0.1)
    text = {
        "empty_answer": "",
        "swapped_answer": f"It is {(n + 1) % 12 + 20} days",
        "negated_answer": f"It is not {n + 20} days",
        "declined_answer": "I don't know.",
        "changed_numbers": f"It is {(n + 20) // 10}{(n + 1) % 10} days",
        "context_as_answer": "\\n\\n".join(each["text"] for each in found),
    }.get(fault, text)
    found = {
        "no_retrieval": [],
        "top_passage_dropped": found[1:],
        "ranking_reversed": found[::-1],
        "foreign_passages": passages((n + 1) % 12),
    }.get(fault, found)
    return {"answer": text, "retrieved": found, "cost_usd": 0.02 if fault == "dearer_calls" else 0.01}
"""
REPLAYING_APP = """
import collections, json
trials, call_counts = json.load(open("trials.json")), collections.Counter()

def answer(query):
    call_counts[query] += 1
    return "a" + query[1:] if trials[call_counts[query] - 1][int(query[1:])] else "wrong"
"""
WEAK_GATES = [{"metric": "contains", "min": 0.7}, {"metric": "recall@5", "max_regression": "auto"}]


@pytest.fixture
def audit_project(project):
    project.write_file("app.py", APP_SOURCE)
    cases = [
        {"id": f"c{n}", "query": f"q{n}", "expected_answer": f"It is {n + 20} days"}
        | {"contains": [f"{n + 20} days"], "relevant_ids": [f"d{n}"]}
        for n in range(CASE_COUNT)
    ]
    project.write_file("cases.jsonl", cases)
    project.write_config({"python": "app:answer", "concurrency": CASE_COUNT})
    project.write_policy(*WEAK_GATES)
    return project


def run_audit(project, *options):
    result = project.run_cli("audit", "--json", *options)
    return result.exit_code, {fault["id"]: fault for fault in json.loads(result.stdout)["faults"]}


@pytest.mark.slow
def test_audit_matches_real_runs_and_recommended_gates_stop_faults(audit_project):
    baseline = audit_project.run_suite().bundle

    def run_with_faults(names):
        """Run the application with each fault in `names`,
        and map each name to whether the gate stopped it.
        """
        return {
            name: audit_project.run_suite("--baseline", baseline, env={"FAULT": name}).exit_code != 0
            for name in names
        }

    code, faults = run_audit(audit_project)
    undetected_faults = [name for name, fault in faults.items() if not fault["stopped"]]
    assert code == 1
    assert undetected_faults == [
        "negated_answer",
        "context_as_answer",
        "ranking_reversed",
        "slower_calls",
        "dearer_calls",
    ]
    assert run_with_faults(faults) == {name: fault["stopped"] for name, fault in faults.items()}

    assert faults["empty_answer"]["smallest_share"] == 4 / CASE_COUNT
    partial_fault_results = [
        audit_project.run_suite("--baseline", baseline, env={"FAULT": "empty_answer", "ONLY": faulty_queries})
        for faulty_queries in ("q0 q1 q2", "q0 q1 q2 q3")
    ]
    assert [result.exit_code for result in partial_fault_results] == [0, 1]

    audit_project.write_policy(
        *WEAK_GATES,
        *{faults[name]["gate"]["metric"]: faults[name]["gate"] for name in undetected_faults}.values(),
    )
    assert run_audit(audit_project, baseline)[0] == 0
    baseline = audit_project.run_suite().bundle
    assert all(run_with_faults(undetected_faults).values())


@pytest.mark.slow
@pytest.mark.parametrize("trial_count", [1, 3])
def test_share_of_a_noisy_target_is_stopped_in_most_runs(project, trial_count):
    scenario = Scenario(200, gates=1)
    rng = random.Random(0)
    means = scenario.draw_means(rng)
    trials = [scenario.draw_trial(means, rng).columns["m0"] for _ in range(trial_count)]
    project.write_default_files(200).write_file("app.py", REPLAYING_APP)
    project.write_file("trials.json", trials)
    project.write_config({"python": "app:answer", "concurrency": 1})
    project.run_suite("--passes", trial_count)
    audit = json.loads(project.run_cli("audit", "--json").stdout)
    assert audit["single_pass_gates"] == ["exact_match"] * (trial_count == 1)
    share = audit["faults"][0]["smallest_share"]

    def count_stops(share):
        # Emptying a share of the answers removes that share of the score.
        drop = share * sum(means["m0"]) / 200
        return sum(simulate_run(replace(scenario, drop=drop), seed).status != "pass" for seed in range(20))

    assert count_stops(share) >= 19
    assert count_stops(share / 6) < 15


def test_audit_lists_inapplicable_faults_without_calling_target(project):
    project.write_default_files().write_file("app.py", "def answer(query):\n    return 'a' + query[1:]\n")
    project.write_policy({"metric": "exact_match", "min": 1}, {"metric": "latency_p95_ms", "max": 100})
    project.run_suite()
    project.write_file("app.py", "raise SystemExit('called')")
    code, faults = run_audit(project)
    assert (code, faults["no_retrieval"]["stopped"], faults["dearer_calls"]["cases"]) == (0, None, 0)
    assert "does not apply" in project.run_cli("audit").stdout


@pytest.mark.slow
def test_audit_calls_model_judge_only_with_judge_flag(audit_project, start_server):
    server = start_server(make_chat_responder(judge_by_substring))
    judge = {"base_url": server.url + "/v1", "model": "m"}
    audit_project.write_config(judge=judge)
    audit_project.write_policy({"metric": "faithfulness", "min": 0}, *WEAK_GATES)
    assert audit_project.run_suite("--passes", 1).bundle
    audit_project.write_config(judge=judge | {"budget": {"calls": 20}})
    request_count = len(server.requests)
    assert "Skipped without --judge: faithfulness" in audit_project.run_cli("audit").stdout
    assert len(server.requests) == request_count
    assert "budget is spent" in audit_project.run_cli("audit", "--judge").stderr
    assert len(server.requests) == request_count + 20


def test_audit_requires_responses_for_all_cases(audit_project):
    audit_project.run_suite("--limit", 3)
    result = audit_project.run_cli("audit")
    assert (result.exit_code, "for 9 cases" in result.stderr) == (2, True)


@pytest.mark.slow
def test_starter_project_passes_audit(project):
    assert "raghelm audit" in project.run_cli("init").stdout
    project.run_suite()
    result = project.run_cli("audit")
    assert result.exit_code == 0, result.output


def test_audit_exits_2_when_no_fault_applies(project):
    project.write_default_files(cases=2).write_config({"results": "results.jsonl"})
    project.write_file("results.jsonl", [{"id": f"c{n}", "scores": {"quality": 1}} for n in range(2)])
    project.write_file("cases.jsonl", [{"id": f"c{n}", "query": f"q{n}"} for n in range(2)])
    project.write_policy({"metric": "scores.quality", "min": 0.5})
    assert project.run_suite().exit_code == 0
    result = project.run_cli("audit")
    assert (result.exit_code, "to inject a fault into" in result.stderr) == (2, True)


def test_audit_uses_the_new_response_of_a_case_that_was_not_reused(project):
    project.write_default_files().write_config({"python": "app:answer", "paths": ["app.py"]})
    project.write_policy({"metric": "exact_match", "min": 1})
    baseline = project.run_suite().bundle
    project.write_file(
        "cases.jsonl", [{"id": "c0", "query": "q77", "expected_answer": "a77"}, *make_numbered_cases(10)[1:]]
    )
    result = project.run_suite("--baseline", baseline)
    assert (result.exit_code, bool(result.manifest["eval"]["reused_from"])) == (0, True)
    assert json.loads(project.run_cli("audit", "--json").stdout)["already_failing"] == []
