"""Easy cases that a gate gains do not dilute a regression in its older cases, and stop no harmless change."""

import json

import pytest

from tests.support.shop_project import ANSWER_GATE, ShopProject

pytestmark = pytest.mark.slow

SHIP, REVIEW = 0, 3
GATE = ANSWER_GATE | {"max_regression": 0.05}


def push_cases(shop, numbers, assertions=("five days",)):
    for number in numbers:
        shop.cases[number] = {"id": f"c{number}", "query": f"p{number} ?", "contains": list(assertions)}
    assert shop.push().exit_code == SHIP


@pytest.fixture
def shop(project):
    shop = ShopProject(project, gates=[GATE], config={})
    shop.cases = {}
    return shop


def test_new_assertion_in_every_older_case_keeps_their_cohort(shop):
    push_cases(shop, range(10))
    push_cases(shop, range(50), ["five days", "ships"])
    shop.break_answers([3, 4])
    result = shop.push()
    assert result.exit_code == REVIEW
    assert "Older cases that got worse: c3, c4\n" in result.stdout
    assert "raghelm bisect" in result.stdout


def test_repair_of_newer_cases_does_not_fail_an_accepted_cohort(shop):
    push_cases(shop, range(5))
    push_cases(shop, range(5, 65))
    shop.break_answers([0, 50, 51])
    assert shop.push().exit_code == SHIP
    shop.settings["wrong"] = [0]
    assert shop.propose().exit_code == SHIP


def test_small_drift_in_a_cohort_is_stopped_and_its_waiver_moves_the_reference(shop):
    push_cases(shop, range(20))
    push_cases(shop, range(20, 60))
    drift = shop.project.run_suite(
        "--mode", "staging", env={"CALL_LOG": "/dev/null", "WRONG": json.dumps([0, 1])}
    )
    assert "drift" in drift.get_check("contains")["codes"]

    shop.break_answers([0, 1])
    shop.policy["waivers"] = [{"gate": "contains", "value": 0.9666, "reason": "Cheaper", "owner": "ml"}]
    assert shop.push().exit_code == SHIP
    assert shop.run().get_check("contains")["reference"]["change"] == 0


def test_large_drop_in_a_cohort_of_recorded_results_needs_no_significance(project):
    def run_results(case_count, wrong_count, *args):
        rows = [
            {
                "id": f"c{n}",
                "query": f"q{n}",
                "answer": "b" if n < wrong_count else "a",
                "expected_answer": "a",
            }
            for n in range(case_count)
        ]
        project.write_file("results.jsonl", rows)
        project.commit_all()
        return project.run_suite(*args)

    project.write_config({"results": "results.jsonl"}, suite={"cases": "results.jsonl"})
    project.write_policy(GATE | {"metric": "exact_match"})
    assert [run_results(case_count, 0).exit_code for case_count in (5, 50)] == [SHIP, SHIP]
    assert run_results(50, 2, "--base", "HEAD~1").exit_code == REVIEW


def test_further_drop_in_a_cohort_is_not_inherited(shop):
    push_cases(shop, range(10))
    push_cases(shop, range(10, 100))
    shop.break_answers([0, 1])
    assert shop.push().exit_code == REVIEW
    shop.project.write_file("README.md", "Shop")
    assert "inherited" in shop.propose().get_check("contains")["codes"]
    shop.break_answers([2, 3])
    assert "cumulative_regression" in shop.propose().get_check("contains")["codes"]
