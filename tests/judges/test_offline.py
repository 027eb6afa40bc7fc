"""The offline judge, which needs no model or API key."""

import asyncio
import json

import pytest

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.contracts.response import Response
from raghelm_action.judges.offline import grade_faithfulness
from raghelm_action.metrics.refusal_detection import is_refusal
from tests.support.judging import APP

CONTEXT = "Refunds are issued within 30 days of purchase. Shipping costs $1,200 for pianos. 猫は魚を食べる。"
EXPECTED_SCORES = {
    "According to passage 2, a refund is issued within 30 days [1].": 1,
    "Shipping costs $1200.": 1,
    "猫は魚を食べる。": 1,
    "Refunds are issued within 60 days of purchase.": 0,
    "Refunds aren't issued within 30 days of purchase.": 0,
    "Shipping costs $1,200. Our founder climbed Everest twice.": 0.5,
    "犬が空を飛ぶ。": 0,
    "London": 0,
    "Yes.": 0,
    "I don't know about refunds within 30 days of purchase.": 0,
}


@pytest.mark.slow
def test_offline_judge_scores_each_claim_and_is_recorded_as_heuristic(project):
    responses = {answer: {"answer": answer, "contexts": [CONTEXT]} for answer in EXPECTED_SCORES}
    project.write_file("app.py", APP)
    project.write_file(
        "responses.json", responses | {"empty": {"answer": "Refunds are issued.", "contexts": [""]}}
    )
    project.write_file(
        "cases.jsonl",
        [{"id": f"c{n}", "query": query} for n, query in enumerate([*EXPECTED_SCORES, "empty"])],
    )
    project.write_config(judge={"provider": "offline"})
    project.write_policy({"metric": "faithfulness", "min": 0.2})

    result = project.run_suite()

    scores = {trace["case_id"]: trace["scores"]["faithfulness"] for trace in result.traces}
    assert scores == {f"c{n}": score for n, score in enumerate([*EXPECTED_SCORES.values(), 0])}
    assert (result.exit_code, result.scorecard["cases"]["declined"]) == (0, 1)
    assert result.manifest["eval"]["judge_mode"] == "offline_heuristic"
    assert "offline heuristic judge" in result.scorecard["labels"]


@pytest.mark.parametrize(
    ("statement", "opposite"),
    [
        ("The warranty covers a cracked screen.", "The warranty doesn’t cover a cracked screen."),
        ("Pets are allowed on board.", "No pets are allowed on board."),
        ("Es gilt vom 4. März bis 9. Juni.", "Es gilt vom 9. März bis 4. Juni."),
        ("The margin was 4 percent.", "The margin was −4 percent."),
        ("这个套餐提供免费的早餐服务。", "这个套餐不提供免费的早餐服务。"),
    ],
)
def test_offline_judge_detects_negation_sign_or_date_mismatch(statement, opposite):
    def score_faithfulness(answer, context):
        response = Response(answer, contexts=[context, "Gift cards are not refundable."])
        return asyncio.run(grade_faithfulness(GradingTask(Case("c", "q"), response, []))).score

    assert [
        score_faithfulness(statement, opposite),
        score_faithfulness(opposite, statement),
        score_faithfulness(statement, statement),
        score_faithfulness(opposite, opposite),
    ] == [0, 0, 1, 1]


def test_offline_judge_supports_only_faithfulness(project):
    project.write_default_files().write_config(judge={"provider": "offline"})
    project.write_policy({"metric": "correctness", "min": 0.5})
    result = project.run_suite()
    assert result.exit_code == 2
    assert "correctness needs a judge" in result.stderr


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Sorry, I don’t have enough information. Please ask support.", True),
        ("Unable to answer based on given passages.", True),
        ("The context does not mention refunds.", True),
        ("I'm sorry, but I cannot answer that.", True),
        (" ", True),
        ("It takes 30 days, but I don't know why.", False),
        ("I'm not sure, but it takes 30 days.", False),
        ("It takes 30 days. The passages do not say why.", False),
        ("We do not provide refunds.", False),
        ("No information is shared with advertisers.", False),
        ("No.", False),
    ],
)
def test_refusal_detection_classifies_answers(answer, expected):
    assert is_refusal(answer) is expected


@pytest.mark.parametrize(("dataset", "min_kappa"), [("begin_wow", 0.6), ("ragtruth_qa", 0.3)])
@pytest.mark.parametrize("split_index", [0, 1], ids=["tuned", "held out"])
def test_offline_judge_meets_min_kappa_on_human_labels(
    project, data_directory, dataset, min_kappa, split_index
):
    rows = list(map(json.loads, (data_directory / dataset / "dev.jsonl").read_bytes().splitlines()))
    documents = set(sorted({row["doc_id"] for row in rows})[split_index::2])
    project.write_file("labels.jsonl", [row for row in rows if row["doc_id"] in documents])
    project.write_config(judge={"provider": "offline"})

    report = json.loads(project.run_cli("calibrate", "labels.jsonl", "--json").stdout)

    print(
        dataset, split_index, {key: value for key, value in report.items() if isinstance(value, int | float)}
    )
    assert report["kappa"] >= min_kappa
    assert sum(report["left_out"].values()) < 5
