"""How replay enters the verdict."""

import json
import shutil

import pytest

from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.protocol import find_protocol_violations
from tests.support.chat_server import make_completion
from tests.support.judging import make_verdicts
from tests.support.project import make_numbered_cases
from tests.support.providers import find_case_number
from tests.support.replay import (
    JUDGED_METRICS,
    NoisyModel,
    ReplayHarness,
    get_live_reasons,
    get_unchanged_count,
)

pytestmark = pytest.mark.slow


def get_comparison(result, metric="exact_match"):
    return result.get_check(metric)["comparison"]


def test_noisy_judged_suite(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=200, model=NoisyModel(40), is_judged=True)
    baseline = harness.record_baseline()
    assert harness.baseline_call_count > 1500
    shutil.rmtree(project.path / ".raghelm/cache")

    harness.write_app("prompt = query\ntext = complete(prompt)")
    refactor = harness.run_change()
    assert (refactor.exit_code, refactor.scorecard["passes"], get_unchanged_count(refactor)) == (0, 3, 200)
    assert harness.pop_call_count() == 1
    for metric in JUDGED_METRICS:
        assert (get_comparison(refactor, metric)["change"], get_comparison(refactor, metric)["noise"]) == (
            0,
            0,
        )
    assert "1,800 judged scores" in " ".join(refactor.output.split())

    # The next baseline has the same noise, and is not taken for a cache.
    merged = harness.record_baseline()
    assert harness.baseline_call_count == 1
    assert (
        merged.scorecard["diagnosis"]["flaky"]["total"]
        == baseline.scorecard["diagnosis"]["flaky"]["total"]
        > 20
    )
    assert all(
        merged.scorecard["metrics"][name] == baseline.scorecard["metrics"][name] for name in JUDGED_METRICS
    )
    assert merged.manifest["eval"]["judge_parameters"] == baseline.manifest["eval"]["judge_parameters"]

    for broken_code in (
        "text = complete(query)\ntext = 'wrong' if 100 <= number < 105 else text",
        "text = complete(query + ' Be wrong.' * (100 <= number < 105))",
    ):
        harness.write_app(broken_code)
        result = harness.run_change()
        assert (result.exit_code, get_unchanged_count(result)) == (1, 195), result.output
        assert {note["case_id"] for note in result.scorecard["diagnosis"]["worse"]["cases"]} == {
            f"c{number}" for number in range(100, 105)
        }
        assert harness.pop_call_count() < 100

    shutil.rmtree(project.path / ".raghelm/private")
    assert project.run_cli("verify", refactor.bundle).exit_code == 0
    assert "fails verification" not in project.run_cli("verify", result.bundle).output


def test_only_changed_cases_are_confirmed_beyond_the_baselines_passes(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=20, model=NoisyModel(10))
    harness.write_config(paths=["app.py", "client.py"])
    score = harness.record_baseline().get_metric_value("exact_match")
    # A minimum just under the usual score stays inconclusive.
    project.write_policy(
        {"metric": "exact_match", "min": score - 0.001, "max_regression": "auto"},
        {"metric": "latency_p95_ms", "max": 9e9},
    )
    harness.write_app("text = complete(query)  # Refactored.")
    refactor = harness.run_change()
    assert (refactor.exit_code, refactor.scorecard["passes"], harness.pop_call_count()) == (0, 3, 1)

    harness.write_app("text = complete(query + '?' * (number >= 18))")
    result = harness.run_change()
    assert (result.exit_code, result.scorecard["passes"]) == (0, 6), result.output
    assert {trace["case_id"] for trace in result.traces if trace["pass_number"] > 3} == {"c18", "c19"}
    assert result.get_metric_value("exact_match") == pytest.approx(score)
    assert project.run_cli("verify", result.bundle).exit_code == 0
    assert project.run_cli("audit", result.bundle).exit_code in (0, 1)

    # Such a run can be a baseline, whose scores are reused.
    harness.base = project.run_git("rev-parse", "HEAD")
    harness.pop_call_count()
    reused = harness.run_change()
    assert (reused.exit_code, harness.pop_call_count()) == (0, 0)
    assert project.run_cli("verify", reused.bundle).exit_code == 0

    # A pass may omit only the cases that the rule skips.
    evidence = open_bundle(result.bundle).evidence
    evidence.table.trials[2].recorded_rows.remove(0)
    assert "pass 3 does not have the cases" in " ".join(find_protocol_violations(evidence))


def test_change_of_only_the_wrong_answers_is_no_regression(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=60, model=NoisyModel(60))
    harness.record_baseline()
    harness.write_app("text = complete(query).replace('wrong', 'Sorry, no idea.')")
    result = harness.run_change("--passes", 1)
    assert (result.exit_code, get_comparison(result)["change"]) == (0, 0)
    assert 15 < get_unchanged_count(result) < 45


def test_judged_scores_are_kept_only_for_the_same_case_judge_and_response(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=3, is_judged=True)
    harness.record_baseline()
    shutil.rmtree(project.path / ".raghelm/cache")
    cases = [json.loads(line) for line in (project.path / "cases.jsonl").read_text().splitlines()]
    project.write_file("cases.jsonl", [cases[0] | {"metadata": {"edited": True}}, *cases[1:]])
    harness.write_app(
        "text = complete(query)\nif number == 1: return {'answer': text, 'contexts': ['wrong']}"
    )
    traces = harness.run_change("--passes", 1).traces
    assert {trace["case_id"]: trace["replay"]["kept_scores"] for trace in traces} == {
        "c0": 0,
        "c1": 0,
        "c2": 3,
    }
    config_path = project.path / "raghelm.yaml"
    config_path.write_text(config_path.read_text().replace("judge-1", "judge-2"))
    assert {trace["replay"]["kept_scores"] for trace in harness.run_change("--passes", 1).traces} == {0}


def test_scorer_runs_again_on_an_equal_response(project, start_server, tmp_path):
    harness = ReplayHarness(project, start_server)
    project.write_file(
        "scorer.py", "import os\ndef score(case, response): return os.path.exists('effect.txt')"
    )
    project.write_file("effect.txt", "")
    harness.write_config({"scorers": {"effect": "scorer:score"}})
    project.write_policy({"metric": "scores.effect", "min": 1})
    harness.record_baseline()
    (project.path / "effect.txt").unlink()
    result = harness.run_change()
    assert (result.exit_code, get_unchanged_count(result)) == (1, 0)


def test_comparison_with_another_run_keeps_the_variance(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=20, model=NoisyModel(20))
    harness.record_baseline()
    replayed = harness.run_change("--passes", 3)
    other = harness.run_change("--passes", 3, "--no-replay")
    output = project.run_cli("compare", other.bundle, replayed.bundle, "--json").stdout
    assert json.loads(output)["comparisons"]["exact_match"]["noise"] > 0.05


def test_replay_does_not_hide_drift(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=20)
    harness.record_baseline()
    harness.provider.aliases["gpt-4o"], harness.provider.model = "gpt-4o-2024-11-20", NoisyModel(20)
    scheduled = project.run_suite("--passes", 3, "--no-replay")
    check = scheduled.get_check("exact_match")
    assert "drift" in check["codes"]
    assert "changed from gpt-4o-2024-08-06 to gpt-4o-2024-11-20" in check["reason"]


@pytest.mark.parametrize("gate", [{"min": 0, "max_regression": "auto"}, {"min": 0.9}])
def test_push_after_a_failed_live_run_is_live(project, start_server, gate):
    harness = ReplayHarness(project, start_server)
    project.write_policy({"metric": "exact_match", **gate})
    harness.record_baseline()
    harness.provider.model = lambda body: "wrong"
    assert project.run_suite("--no-replay").exit_code != 0
    project.write_file("README.md", "Hello.")
    project.commit_all()
    push = project.run_suite("--passes", 3)
    assert (push.exit_code != 0, set(get_live_reasons(push))) == (True, {"base_failing"})

    harness.provider.model = lambda body: f"a{find_case_number(body)}"
    harness.record_baseline()
    assert get_unchanged_count(harness.record_baseline()) == 10


@pytest.mark.parametrize(
    ("declared", "expected_exit_code"),
    [("gpt-4o", 0), ("openai/gpt-4o-2024-08-06", 0), ("gpt-4", 3), ("none", 3)],
)
def test_declared_model_must_answer_in_production(project, start_server, declared, expected_exit_code):
    harness = ReplayHarness(project, start_server, case_count=1)
    models = {"generation": {"model": declared}, "embeddings": {"model": "all-MiniLM-L6-v2"}}
    harness.write_config({"models": models, "retrieval": "none", "privacy": "none"})
    project.commit_all()
    result = project.run_suite("--mode", "production", "--passes", 1)
    assert result.exit_code == expected_exit_code
    assert ("gpt-4o-2024-08-06 answered" in result.get_check("models")["reason"]) == bool(expected_exit_code)
    assert project.run_suite("--passes", 1).exit_code == 0


def test_base_version_of_an_edited_label_keeps_its_judged_score(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=20, is_judged=True)
    verdicts = ["correct"]
    judge_server = start_server(lambda _: make_completion(json.dumps(make_verdicts(*verdicts))))
    harness.judge_server = judge_server
    harness.write_config()
    project.write_policy({"metric": "correctness", "min": 0.5, "max_regression": 0.1})
    harness.record_baseline()
    cases = make_numbered_cases(20)
    cases[0]["expected_answer"] = "a0, reworded"
    project.write_file("cases.jsonl", cases)
    # The judge would now give the same response another verdict.
    verdicts[0] = "incorrect"
    result = harness.run_change()
    assert result.get_check("base.changes")["status"] == "pass", result.output
    assert len(judge_server.requests) == result.scorecard["passes"]
