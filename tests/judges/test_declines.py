"""`declines` with a model judge, and the judges' calibration across releases."""

import pytest

from raghelm_action.contracts.judge import JudgeConfig
from raghelm_action.judges.prompt import JudgePrompt
from raghelm_action.judges.questions import get_question
from tests.support.judging import make_judge_model, make_label_rows, parse_judge_input

REFUSAL, ANSWER = "Das weiß ich nicht.", "Die Frist endet am 1. März."


@make_judge_model
def judge_refusal(item, _):
    return "withholds" if item.startswith(REFUSAL) else "answers"


def write_declines_suite(harness, *expectations_and_answers):
    harness.write_responses([answer for _, answer in expectations_and_answers])
    cases = [
        {"id": f"c{index}", "query": f"q{index}", "declines": declines, "contains": ["."]}
        for index, (declines, _) in enumerate(expectations_and_answers)
    ]
    harness.project.write_file("cases.jsonl", cases)
    harness.project.write_policy({"metric": "declines", "min": 1}, {"metric": "contains", "min": 1})


@pytest.mark.slow
def test_judge_decides_declines_for_the_cases_that_have_it(create_harness):
    harness = create_harness(judge_refusal)
    rows = [(True, REFUSAL), (False, ANSWER), (True, ANSWER), (False, REFUSAL), (True, "."), (False, ".")]
    write_declines_suite(harness, *rows, (None, ANSWER))
    result = harness.run_suite()
    scores = {trace["case_id"]: trace["scores"].get("declines") for trace in result.traces}
    assert [scores[f"c{index}"] for index in range(7)] == [1, 1, 0, 0, 0, 0, None]
    assert (result.exit_code, harness.call_count) == (1, 4)
    assert parse_judge_input(harness.server.requests[0].json).keys() == {"query", "items"}


@pytest.mark.slow
def test_uncalibrated_judge_of_declines_is_labelled_and_does_not_block_production(create_harness):
    harness = create_harness(judge_refusal)
    write_declines_suite(harness, (True, REFUSAL), (False, ANSWER))
    harness.project.commit_all()
    result = harness.run_suite("--mode", "production")
    assert (result.exit_code, result.get_check("judge.declines")["status"]) == (0, "skipped")
    assert "uncalibrated judge for declines" in result.scorecard["labels"]


@pytest.mark.slow
def test_judge_of_declines_can_be_calibrated(create_harness):
    rows = [
        {"query": row["query"], "answer": REFUSAL if row["label"] else ANSWER, "label": row["label"]}
        for row in make_label_rows()
    ]
    exit_code, report = create_harness(judge_refusal).calibrate(rows, "--metric", "declines")
    assert (exit_code, report["kappa"]) == (0, 1)


def test_prompt_hash_is_that_of_released_calibration_records():
    prompt = JudgePrompt(get_question("faithfulness", None), JudgeConfig(base_url="http://judge", model="m"))
    assert prompt.method == "91f3a2648f7a8ed48a66750f7c8a9feddad47aa6481490d81fc65563066976f7"
