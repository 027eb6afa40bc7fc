import json
from math import sqrt

import numpy as np
import pytest
from scipy import stats

from tests.support.processes import read_log_lines
from tests.support.project import make_numbered_cases

# A target that returns scores.quality from scores.json, which has one row per trial.
SCRIPTED_APP = """
import json, os

def answer(query):
    with open("calls", "a+") as calls:
        calls.seek(0)
        done = calls.read().split().count(query)
        print(query, file=calls)
    rows = json.load(open("scores.json"))
    value = rows[done % len(rows)][int(query[1:])]
    return {"scores": {"quality": value}, "cost_usd": value}
"""


def run_with_scores(project, trial_scores, *args):
    """Run a target that returns `trial_scores[trial_index][case_index]`, cycling through the trials."""
    project.write_file("app.py", SCRIPTED_APP)
    project.write_file("cases.jsonl", make_numbered_cases(len(trial_scores[0])))
    project.write_file("scores.json", np.array(trial_scores).tolist())
    project.write_file("calls", "")
    return project.run_suite(*args)


def run_against_baseline(project, baseline_scores, current_scores, max_regression, *args):
    """Record a baseline with `baseline_scores`, and return the result of a run with `current_scores`."""
    project.write_default_files().write_policy(
        {"metric": "scores.quality", "min": 0, "max_regression": max_regression}
    )
    baseline = run_with_scores(project, baseline_scores, "--passes", len(baseline_scores)).bundle
    return run_with_scores(project, current_scores, "--baseline", baseline, *args)


def test_deterministic_target_ships_unchanged_and_blocks_on_regression(project):
    baseline = project.write_default_files().run_suite().bundle
    unchanged_result = project.run_suite("--baseline", baseline)
    assert (unchanged_result.exit_code, unchanged_result.scorecard["passes"]) == (0, 1)
    project.write_app(wrong=[2, 5, 7])
    regressed_result = project.run_suite("--baseline", baseline)
    assert (regressed_result.exit_code, regressed_result.scorecard["passes"]) == (1, 2)
    notes = regressed_result.scorecard["diagnosis"]["worse"]["cases"]
    assert [(note["case_id"], note["line"]) for note in notes] == [("c2", 3), ("c5", 6), ("c7", 8)]
    assert notes[0]["documents"] == [{"id": "d2", "rank": None, "baseline_rank": 1}]
    assert project.run_cli("verify", regressed_result.bundle).exit_code == 1


def test_regression_gate_is_reported_skipped_without_base_or_baseline(project):
    project.write_default_files().write_policy(
        {"metric": "f1", "min": 0}, {"metric": "mrr", "max_regression": 0}
    )
    result = project.run_suite()
    assert (result.exit_code, result.get_check("mrr")["status"]) == (0, "skipped")
    assert "1 skipped" in result.scorecard["reason"]


DETERMINISTIC_SCORES = [[1.0] * 8 + [0.0] * 2]
FLAKY_SCORES = [[1.0] * 6 + [1, 0, 1, 1], [1.0] * 6 + [1, 1, 0, 1], [1.0] * 6 + [0, 1, 1, 1]]
LOWER_FLAKY_SCORES = [[1.0] * 6 + [1, 0, 0, 1], [1.0] * 6 + [0, 1, 0, 1], [1.0] * 6 + [0, 1, 1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline_scores", "current_scores", "max_regression", "exit_code", "expected_reason"),
    [
        (DETERMINISTIC_SCORES, [[1.0] * 7 + [0.0] * 3], 0.1, 0, "within the threshold"),
        (DETERMINISTIC_SCORES, [[1.0] * 7 + [0.0] * 3], "12.5%", 0, "within the threshold"),
        (DETERMINISTIC_SCORES, [[1.0] * 7 + [0.0] * 3], "12%", 1, "and is statistically significant"),
        (DETERMINISTIC_SCORES, [[1.0] * 10], 0, 0, "better"),
        (FLAKY_SCORES, LOWER_FLAKY_SCORES, "auto", 0, "which is not statistically significant"),
        (FLAKY_SCORES, LOWER_FLAKY_SCORES, 0.03, 3, "passes on each side"),
        (
            [row[6:] for row in FLAKY_SCORES],
            [row[6:] for row in LOWER_FLAKY_SCORES],
            "auto",
            3,
            "but is not statistically significant (p=",
        ),
        (
            FLAKY_SCORES,
            [[0.0] * 5 + row[5:] for row in FLAKY_SCORES],
            "auto",
            1,
            "and is statistically significant",
        ),
    ],
)
def test_regression_outcome_depends_on_threshold_and_significance(
    project, baseline_scores, current_scores, max_regression, exit_code, expected_reason
):
    result = run_against_baseline(project, baseline_scores, current_scores, max_regression)
    assert result.exit_code == exit_code
    assert expected_reason in result.get_check("scores.quality")["reason"]


@pytest.mark.slow
def test_threshold_below_margin_of_error_warns_and_lists_flaky_cases(project):
    scorecard = run_against_baseline(project, FLAKY_SCORES, LOWER_FLAKY_SCORES, 0.03).scorecard
    assert "below its margin of error" in scorecard["notes"][0]
    assert scorecard["checks"][0]["comparison"]["detectable"] > 0.2
    assert [note["case_id"] for note in scorecard["diagnosis"]["flaky"]["cases"]] == ["c6", "c7", "c8", "c9"]


@pytest.mark.slow
def test_standard_error_and_p_value_match_scipy(project):
    rng = np.random.default_rng(4)
    baseline_scores, current_scores = rng.uniform(0.5, 0.9, (2, 12)), rng.uniform(0.4, 0.8, (3, 12))
    comparison = run_against_baseline(
        project, baseline_scores, current_scores, 0.01, "--passes", 3
    ).get_check("scores.quality")["comparison"]
    per_case_test = stats.ttest_ind(baseline_scores, current_scores, equal_var=False)
    # Satterthwaite's degrees of freedom for equal variances, summed over the 12 cases.
    degrees_of_freedom = 12 * stats.ttest_ind([-(0.5**0.5), 0.5**0.5], [-1, 0, 1], equal_var=False).df
    standard_error = (
        sqrt((((baseline_scores.mean(0) - current_scores.mean(0)) / per_case_test.statistic) ** 2).sum()) / 12
    )
    change = current_scores.mean() - baseline_scores.mean()
    assert comparison["noise"] == pytest.approx(standard_error)
    assert comparison["p_value"] == pytest.approx(stats.t.cdf(change / standard_error, degrees_of_freedom))
    assert (comparison["low"], comparison["high"]) == pytest.approx(
        stats.t.interval(0.95, degrees_of_freedom, change, standard_error)
    )


def test_min_threshold_uses_mean_of_confirmation_trials(project):
    project.write_default_files().write_policy({"metric": "scores.quality", "min": 0.7})
    result = run_with_scores(project, [[0.6], [0.9], [0.9]])
    assert (result.exit_code, result.get_metric_value("scores.quality")) == (0, pytest.approx(0.8))
    assert run_with_scores(project, [[0.6], [0.9]], "--passes", 1).exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline_cost", "current_cost", "exit_code"), [(0.5, 0.1, 0), (0.1, 0.5, 1), (0.0, 0.0001, 1)]
)
def test_cost_increase_is_a_regression_even_from_zero(project, baseline_cost, current_cost, exit_code):
    project.write_default_files().write_policy({"metric": "cost_usd", "max": 1, "max_regression": "50%"})
    baseline = run_with_scores(project, [[baseline_cost] * 3]).bundle
    assert run_with_scores(project, [[current_cost] * 3], "--baseline", baseline).exit_code == exit_code


@pytest.mark.slow
@pytest.mark.parametrize(("error_count", "exit_code"), [(1, 1), (3, 3)])
def test_baseline_errors_do_not_mask_a_regression(project, error_count, exit_code):
    baseline_scores = [[None] * error_count + [1.0] * (40 - error_count)]
    result = run_against_baseline(project, baseline_scores, [[1.0] * 39 + [0.0]], 0.01)
    assert result.exit_code == exit_code
    if exit_code == 1:
        comparison = result.get_check("scores.quality")["comparison"]
        assert (comparison["paired"], comparison["left_out"], comparison["baseline"]) == (39, 1, 1)


def test_scores_with_different_definition_are_not_compared(project):
    project.write_default_files().write_policy({"metric": "scores.quality", "min": 0, "max_regression": 0.01})
    baseline = run_with_scores(project, DETERMINISTIC_SCORES).bundle
    project.write_config(scores={"quality": {"max": 5}})
    result = run_with_scores(project, DETERMINISTIC_SCORES, "--baseline", baseline)
    assert (result.exit_code, result.get_check("scores.quality")["comparison"]) == (3, None)


@pytest.mark.slow
@pytest.mark.parametrize(("wrong_cases", "status"), [([], "pass"), ([1, 2], "block")])
def test_edited_retrieval_labels_do_not_unpair_answer_gate(project, wrong_cases, status):
    gates = [{"metric": name, "min": 0, "max_regression": "auto"} for name in ("exact_match", "mrr")]
    project.write_default_files().write_policy(*gates)
    baseline = project.run_suite().bundle
    project.write_file("cases.jsonl", [case | {"relevant_ids": ["x"]} for case in make_numbered_cases(10)])
    project.write_app(wrong=wrong_cases)
    result = project.run_suite("--baseline", baseline)
    answer_check, retrieval_check = result.get_check("exact_match"), result.get_check("mrr")
    assert (answer_check["status"], answer_check["comparison"]["paired"]) == (status, 10)
    assert (retrieval_check["status"], retrieval_check["comparison"]) == ("review", None)


@pytest.mark.slow
@pytest.mark.parametrize("edit", [{"expected_answer": "other"}, {"metadata": {"user": "admin"}}])
def test_edited_cases_are_compared_after_recording_a_new_baseline(project, edit):
    baseline = project.write_default_files(20).run_suite().bundle
    cases = make_numbered_cases(20)
    project.write_file("cases.jsonl", [case | edit for case in cases[:2]] + cases[2:])
    result = project.run_suite("--baseline", baseline)
    assert result.exit_code == 3
    assert "run the base's code on the new cases" in result.get_check("exact_match")["reason"]
    assert project.run_suite("--baseline", project.run_suite().bundle).exit_code == 0


def test_diagnosis_reports_causes_and_differences_from_baseline(project):
    project.write_default_files().write_file(
        "cases.jsonl",
        [
            case | {"tags": ["even" if n % 2 == 0 else "odd"]}
            for n, case in enumerate(make_numbered_cases(10))
        ],
    )
    project.write_app(wrong=[9])
    project.write_file("system.md", "one")
    project.write_config(
        retrieval={"top_k": 5}, prompts=["system.md"], models={"generation": {"model": "big"}}
    )
    baseline = project.run_suite().bundle
    project.write_file(
        "app.py",
        """
        def answer(query):
            n = query[1:]
            ranked = ["x", "y", "d" + n] if n == "0" else ["d" + n]
            return {"answer": "no" if n in "02" else "a" + n, "retrieved": ranked}
        """,
    )
    project.write_file("system.md", "two")
    project.write_config(
        retrieval={"top_k": 2}, prompts=["system.md"], models={"generation": {"model": "small"}}
    )
    diagnosis = project.run_suite("--baseline", baseline).scorecard["diagnosis"]
    assert [note["cause"] for note in diagnosis["worse"]["cases"]] == ["lost_evidence", "wrong_answer"]
    assert "d0 was at rank 1, now at rank 3" in diagnosis["worse"]["cases"][0]["reason"]
    assert [note["case_id"] for note in diagnosis["better"]["cases"]] == ["c9"]
    assert [tag_change["tag"] for tag_change in diagnosis["tags"]] == ["even", "odd"]
    assert {"generation model: big → small", "top_k: 5 → 2", "most documents retrieved: 2 → 3"} < set(
        diagnosis["differences"]
    )
    assert any(difference.startswith("prompt system.md") for difference in diagnosis["differences"])


@pytest.mark.slow
def test_scores_are_reused_until_a_file_in_target_paths_changes(project):
    project.write_default_files().write_config({"python": "app:answer", "paths": ["scores.json"]})
    project.write_policy({"metric": "scores.quality", "min": 0, "max_regression": "auto"})
    baseline = run_with_scores(project, DETERMINISTIC_SCORES).bundle
    project.write_file("README.md", "Unrelated.")
    result = run_with_scores(project, DETERMINISTIC_SCORES, "--baseline", baseline)
    assert (result.exit_code, read_log_lines(project.path / "calls")) == (0, [])
    assert (
        result.manifest["eval"]["reused_from"]
        == json.loads((baseline / "manifest.json").read_text())["run_id"]
    )
    assert "reused" in result.stdout
    assert project.run_cli("verify", result.bundle).exit_code == 0
    project.write_file("app.py", "def answer(query):\n    return {'scores': {'quality': 0}}\n")
    assert project.run_suite("--baseline", baseline).exit_code == 1
    assert run_with_scores(project, [[0.5] * 10], "--baseline", baseline).exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paths", "edited_file"), [("svc/", "libs/shared/words.txt"), ("svc/**/*", "svc/.settings.json")]
)
def test_target_paths_include_symlinked_directories_and_dotfiles(project, paths, edited_file):
    project.write_default_files().write_config({"python": "app:answer", "paths": paths})
    for name in ("libs/shared/words.txt", "svc/.settings.json"):
        project.write_file(name, "old")
    (project.path / "svc/shared").symlink_to("../libs/shared")
    baseline = project.run_suite().bundle
    assert project.run_suite("--baseline", baseline).manifest["eval"]["reused_from"]
    project.write_file(edited_file, "new")
    assert not project.run_suite("--baseline", baseline).manifest["eval"]["reused_from"]


def test_scores_of_another_revision_are_not_reused(project, start_server):
    server = start_server(lambda _: "a0")
    project.write_default_files(1).write_config(
        {"http": server.url, "revision": "${DEPLOYED}", "paths": "app.py"}
    )
    sha = project.commit_all()
    mismatched_bundle = project.run_suite(env={"DEPLOYED": "deadbeef0"}).bundle
    project.run_suite("--mode", "staging", "--baseline", mismatched_bundle, env={"DEPLOYED": sha})
    assert len(server.requests) == 2
