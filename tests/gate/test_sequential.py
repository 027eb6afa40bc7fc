"""The trials that the sequential rule requests, the metrics that they grade, and their verification."""

import json
from copy import replace

import pytest

from raghelm_action.contracts.policy import Gate, Policy
from raghelm_action.gate import rules
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import TrialRequest, choose_rule, plan_next_trial
from raghelm_action.metrics.table import Trial
from tests.gate.test_regression import (
    DETERMINISTIC_SCORES,
    FLAKY_SCORES,
    LOWER_FLAKY_SCORES,
    run_against_baseline,
    run_with_scores,
)
from tests.support.gate_simulation import MANIFEST, build_empty_table
from tests.support.processes import read_log_lines

MIN_THRESHOLD_GATE = {"metric": "scores.quality", "min": 0.8}
SCORER = """
def score(case, response):
    with open("graded", "a") as graded:
        print(case["id"], file=graded)
    return 1
"""


def build_scores(correct_count, case_count=20, start_index=0):
    """Return `case_count` binary scores with `correct_count` ones from `start_index`, wrapping around."""
    return [float((n - start_index) % case_count < correct_count) for n in range(case_count)]


def get_decision_and_trial_count(result):
    return result.scorecard["decision"], result.scorecard["passes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trial_scores", "expected"),
    [
        pytest.param([build_scores(20)], ("ship", 1), id="far above the threshold"),
        pytest.param([build_scores(16)], ("ship", 2), id="at the threshold, zero variance"),
        pytest.param([build_scores(15)], ("block", 2), id="below the threshold, zero variance"),
        pytest.param([build_scores(16), *[build_scores(14)] * 5], ("block", 4), id="high first trial"),
        pytest.param([[0.8] * 20, *[[0.7] * 20] * 5], ("block", 3), id="equal scores in all cases"),
        pytest.param([build_scores(15), *[build_scores(20)] * 5], ("ship", 2), id="low first trial"),
        pytest.param([build_scores(5), build_scores(6)], ("block", 2), id="far below the threshold"),
    ],
)
def test_trials_continue_while_min_threshold_is_inconclusive(project, trial_scores, expected):
    project.write_default_files().write_policy(MIN_THRESHOLD_GATE)
    result = run_with_scores(project, trial_scores)
    assert get_decision_and_trial_count(result) == expected
    assert project.run_cli("verify", result.bundle).exit_code == result.exit_code


def test_value_near_max_threshold_triggers_confirmation_trials(project):
    project.write_default_files().write_policy({"metric": "cost_usd", "max": 0.5})
    assert get_decision_and_trial_count(run_with_scores(project, [[0.2] * 5, [0.9] * 5])) == ("ship", 1)
    assert run_with_scores(project, [[0.5] * 5, *[[0.6] * 5] * 5]).exit_code == 1


def test_trial_count_is_capped_at_confirm_passes(project):
    project.write_default_files().write_policy(MIN_THRESHOLD_GATE, confirm_passes=4)
    assert get_decision_and_trial_count(
        run_with_scores(project, [build_scores(16, start_index=n) for n in range(6)])
    ) == ("ship", 4)


def test_scores_identical_to_baseline_need_one_trial(project):
    project.write_default_files().write_policy(MIN_THRESHOLD_GATE | {"max_regression": "auto"})
    baseline = run_with_scores(project, [build_scores(16)]).bundle
    assert get_decision_and_trial_count(
        run_with_scores(project, [build_scores(16)], "--baseline", baseline)
    ) == ("ship", 1)


@pytest.mark.slow
def test_base_policy_threshold_triggers_confirmation_trials(project):
    project.write_default_files().write_policy(MIN_THRESHOLD_GATE)
    project.write_file(".gitignore", "calls\n.raghelm\n__pycache__\n")
    run_with_scores(project, [build_scores(20)])
    base = project.commit_all()
    project.write_policy(MIN_THRESHOLD_GATE | {"min": 0.1})
    result = run_with_scores(
        project, [build_scores(16), *[build_scores(10, start_index=n) for n in range(5)]], "--base", base
    )
    assert "below the minimum of 0.8" in result.get_check("base.rules")["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("args", [(), ("--passes", 3)])
def test_insignificant_degradation_passes_only_with_multi_trial_baseline(project, args):
    result = run_against_baseline(project, FLAKY_SCORES[:1], LOWER_FLAKY_SCORES, "auto", *args)
    assert (get_decision_and_trial_count(result), result.get_check("scores.quality")["codes"][-1]) == (
        ("review", 3),
        "one_pass_baseline",
    )
    assert "--passes 3" in result.scorecard["reason"]
    assert run_against_baseline(project, FLAKY_SCORES, LOWER_FLAKY_SCORES, "auto", *args).exit_code == 0


@pytest.mark.slow
def test_one_regressed_deterministic_case_blocks_at_second_trial(project):
    assert get_decision_and_trial_count(
        run_against_baseline(project, DETERMINISTIC_SCORES * 2, [[1.0] * 7 + [0.0] * 3], "auto")
    ) == ("block", 2)


@pytest.mark.parametrize(("second_scores", "expected_trial_count"), [([1.0, 0.0], 2), ([0.0, 1.0], 3)])
def test_baseline_runs_third_trial_only_if_first_two_differ(second_scores, expected_trial_count):
    policy = Policy(gates=[Gate(metric="m0", min=0)])
    rule = choose_rule(policy, ["m0"], trial_count=None, is_shard=False, records_baseline=True)
    manifest = MANIFEST.model_copy(update={"eval": MANIFEST.eval.model_copy(update={"rule": rule})})
    evidence = Evidence(manifest, policy, build_empty_table(2))
    while request := plan_next_trial(evidence):
        assert request.metrics is None
        evidence.table.trials.append(
            Trial({"m0": second_scores if evidence.table.trials else [1.0, 0.0]}, {0, 1})
        )
    assert len(evidence.table.trials) == expected_trial_count


@pytest.fixture
def run_with_scorer(project):
    """Return a function that runs a flaky gate near its threshold and a scorer's gate far above its own."""
    project.write_default_files().write_config(scorers={"mine": "checks:score"})
    project.write_file("checks.py", SCORER)
    project.write_policy(MIN_THRESHOLD_GATE, {"metric": "scores.mine", "min": 0.5, "max_regression": "auto"})
    return lambda *args: run_with_scores(
        project, [build_scores(16), build_scores(17, start_index=3), build_scores(20)], *args
    )


@pytest.mark.slow
def test_confirmation_trial_grades_only_inconclusive_metrics(project, run_with_scorer):
    result = run_with_scorer()
    assert (get_decision_and_trial_count(result), len(read_log_lines(project.path / "graded"))) == (
        ("ship", 3),
        20,
    )
    assert (result.get_metric_value("scores.mine"), result.get_metric_value("error_rate")) == (1, 0)
    assert project.run_cli("verify", result.bundle).exit_code == 0


@pytest.mark.slow
def test_metric_graded_in_one_trial_uses_paired_t_test(project, run_with_scorer):
    baseline = run_with_scorer().bundle
    comparison = run_with_scorer("--baseline", baseline).get_check("scores.mine")["comparison"]
    assert (comparison["method"], comparison["change"]) == ("paired_t", 0)


@pytest.mark.slow
def test_ungraded_trials_do_not_dilute_error_rate(project, run_with_scorer):
    project.write_file("checks.py", "def score(case, response):\n    return 1 / (case['id'] > 'c10')\n")
    project.write_policy(MIN_THRESHOLD_GATE, {"metric": "scores.mine", "min": 0.5}, max_error_rate=0.1)
    result = run_with_scorer()
    assert (result.get_check("max_error_rate")["status"], result.get_metric_value("error_rate")) == (
        "block",
        0.15,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tampered_rule", "expected_message"),
    [
        (
            lambda completed_trial_count, request: None if completed_trial_count == 1 else request,
            "stops after pass 1",
        ),
        (
            lambda completed_trial_count, request: (
                TrialRequest(frozenset()) if completed_trial_count == 3 else request
            ),
            "no pass after pass 3",
        ),
        (
            lambda completed_trial_count, request: request and TrialRequest(),
            "pass 2 does not grade scores.mine",
        ),
    ],
    ids=["stops early", "adds a trial", "grades a decided gate again"],
)
def test_verify_rejects_trials_that_violate_the_rule(
    project, run_with_scorer, monkeypatch, tampered_rule, expected_message
):
    assert expected_message in get_verification_errors(project, run_with_scorer, monkeypatch, tampered_rule)


@pytest.mark.slow
def test_verify_rejects_run_that_skipped_an_inconclusive_metric(project, run_with_scorer, monkeypatch):
    project.write_file("checks.py", "def score(case, response):\n    return 0.5\n")
    errors = get_verification_errors(
        project,
        run_with_scorer,
        monkeypatch,
        lambda completed_trial_count, request: request and TrialRequest(frozenset()),
    )
    assert "pass 2 does not grade scores.mine" in errors


def get_verification_errors(project, run, monkeypatch, tampered_rule):
    """Return the errors from `verify` for a complete, correctly hashed bundle run under `tampered_rule`."""
    rule = rules.RULES["sequential-3"]

    def plan_extra_trial(evidence, assessment):
        completed_trial_count = len(evidence.table.trials)
        return (
            tampered_rule(completed_trial_count, rule.plan_extra_trial(evidence, assessment))
            if completed_trial_count <= 3
            else None
        )

    with monkeypatch.context() as patch:
        patch.setitem(rules.RULES, "sequential-3", replace(rule, plan_extra_trial=plan_extra_trial))
        bundle = run().bundle
    report = json.loads(project.run_cli("verify", bundle, "--json").stdout)
    assert not report["verified"]
    return "\n".join(report["problems"])
