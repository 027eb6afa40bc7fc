"""The judge against a real server and model. docs/reference/calibration.md says how to start one."""

import json
import os

import pytest

URL = os.environ.get("RAGHELM_TEST_JUDGE_URL")
pytestmark = [
    pytest.mark.skipif(
        not URL, reason="set RAGHELM_TEST_JUDGE_URL to an OpenAI-compatible server's base URL"
    ),
    pytest.mark.timeout(3600),
]


@pytest.fixture
def judge_config():
    model = os.environ.get("RAGHELM_TEST_JUDGE_MODEL", "SmolLM2-135M-Instruct")
    # Limit the tokens, because a small model can generate a reason that never ends.
    return {
        "base_url": URL,
        "model": model,
        "concurrency": 1,
        "timeout": 600,
        "parameters": {"max_tokens": 300},
    }


def test_real_model_scores_every_judged_metric(project, judge_config):
    metrics = ["faithfulness", "answer_relevance", "correctness", "context_relevance", "scores.polite"]
    response = {
        "answer": "Refunds take five days.",
        "contexts": ["A refund takes five days.", "We sell hats."],
    }
    project.write_file("app.py", f"answer = lambda query: {response}")
    project.write_file(
        "cases.jsonl", [{"query": "How long does a refund take?", "expected_answer": "five days"}]
    )
    project.write_config(
        judge=judge_config | {"reasons": False, "rubrics": {"polite": "The answer is polite."}}
    )
    project.write_policy(*({"metric": metric, "min": 0.5} for metric in metrics))

    result = project.run_suite("--passes", 1)

    assert result.scorecard["cases"]["errored"] == 0, result.output
    assert result.scorecard["usage"]["judge"]["calls"] == len(metrics)
    assert result.scorecard["usage"]["judge"]["input_tokens"] > 500


def test_calibrate_completes_with_real_model(project, judge_config, data_directory):
    rows = (data_directory / "begin_wow" / "dev.jsonl").read_text(encoding="utf-8").splitlines()[:120]
    project.write_file("labels.jsonl", list(map(json.loads, rows)))
    project.write_config(judge=judge_config)

    result = project.run_cli("calibrate", "labels.jsonl", "--repeat", 20, "--json")

    report = json.loads(result.stdout)
    print(json.dumps(report | {"disagreements": len(report["disagreements"])}, indent=2))
    assert report["n"] + sum(report["left_out"].values()) == len(rows)
    assert report["errors"] < len(rows) / 2
    assert result.exit_code == (report["kappa_low"] < 0.4)
