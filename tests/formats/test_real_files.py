"""Tests on files that the third-party tools themselves wrote."""

import csv
import json

import pytest

from raghelm_action.contracts.response import normalize_score_name

SCORE_NAME_BY_FILE = {
    "deepeval-test-run.json": "exact_match",
    "deepeval-test-run-pytest.json": "exact_match",
    "inspect-log.json": "match",
    "ragas-evaluate.csv": "exact_match",
    "ragas-evaluate.jsonl": "exact_match",
    "ragas-experiment.csv": "exact_match",
    "ragas-experiment.jsonl": "exact_match",
    "ragas-experiment-error-dropped.csv": "exact_match",
}


@pytest.mark.parametrize(("name", "score_name"), SCORE_NAME_BY_FILE.items())
def test_same_run_gives_same_metrics_in_every_tool_format(
    project, run_gate, data_directory, name, score_name
):
    shipping_days = dict(enumerate([3, 4, 5, 6, 7, 8, 2, 3], 1))
    cases = [
        {
            "id": f"case-{number}",
            "query": f"How fast does item {number} ship?",
            "expected": f"Item {number} ships in {day_count} days.",
        }
        for number, day_count in shipping_days.items()
    ]
    project.write_file("cases.jsonl", cases)
    result = run_gate(
        data_directory / "own_runs" / name, "cases.jsonl", "exact_match", f"scores.{score_name}"
    )
    assert (
        result.exit_code,
        result.get_metric_value("exact_match"),
        result.get_metric_value(f"scores.{score_name}"),
    ) == (1, 5 / 8, 5 / 8)
    assert [trace["case_id"] for trace in result.traces if trace.get("error")] == ["case-5"]
    passing_case_numbers = {
        trace["case_id"][-1] for trace in result.traces if trace["scores"].get(f"scores.{score_name}")
    }
    assert (passing_case_numbers, result.scorecard["cases"]["errored"]) == (set("12478"), 1)


def get_recorded_scores(result):
    return [
        {name[7:]: value for name, value in trace["scores"].items() if name.startswith("scores.")}
        for trace in result.traces
    ]


@pytest.mark.parametrize(
    "name", ["new_result", "old_result_baseline", "old_result_hyde", "old_result_unnamed_index"]
)
def test_ragas_scores_match_source_file(run_gate, data_directory, name):
    path = data_directory / "ragas_files" / f"{name}.csv"
    metrics = ("context_precision", "context_recall", "faithfulness", "answer_correctness")
    with path.open(encoding="utf-8", newline="") as stream:
        expected = [
            {key: float(row[key]) for key in metrics if row.get(key)} for row in csv.DictReader(stream)
        ]
    assert get_recorded_scores(run_gate(path, None, "scores.faithfulness")) == expected


@pytest.mark.parametrize("provider", ["retrieve_base", "level_two", "level_three"])
def test_promptfoo_scores_match_source_file(run_gate, data_directory, provider):
    path = data_directory / "promptfoo_files" / "v2_rag_retrieval.json"
    rows = [
        row
        for row in json.loads(path.read_bytes())["results"]["results"]
        if provider in row["provider"]["id"]
    ]
    suite = {"cases": str(path), "columns": {"relevant_ids": "correct_chunks"}}
    result = run_gate({"path": str(path), "provider": provider}, suite, "mrr")
    scores = get_recorded_scores(result)
    assert [(case_scores["score"], case_scores["success"]) for case_scores in scores] == [
        (row["score"], row["success"]) for row in rows
    ]
    assert result.get_metric_value("mrr") == pytest.approx(result.get_metric_value("scores.mrr"))


def test_deepeval_scores_match_source_file(run_gate, data_directory):
    path = data_directory / "deepeval_files" / "test_run_upstream.json"
    [case] = json.loads(path.read_bytes())["testCases"]
    expected = {normalize_score_name(metric["name"]): metric["score"] for metric in case["metricsData"]}
    assert get_recorded_scores(run_gate(path, None, "scores.success")) == [expected | {"success": 0}]


@pytest.mark.parametrize(
    ("name", "options", "expected_output"),
    [
        ("deepeval_files/goldens_upstream.csv", [], "15 cases"),
        ("deepeval_files/goldens_upstream.json", [], "15 cases"),
        ("promptfoo_files/tests_classification.csv", [], "a suite of 68 cases"),
        ("promptfoo_files/tests_simple.csv", [], "no query, only `language`, `body`, `style_config`"),
        ("promptfoo_files/tests_simple.csv", ["--column", "query=body"], "a suite of 4 cases"),
        ("promptfoo_files/tests_retrieval.csv", [], "cannot run the assertion `python`"),
        (
            "promptfoo_files/tests_retrieval.csv",
            ["--ignore", "python", "--column", "relevant_ids=correct_chunks"],
            "a suite of 100 cases",
        ),
    ],
)
def test_init_loads_upstream_suite_or_reports_error(project, data_directory, name, options, expected_output):
    assert expected_output in project.run_cli("init", "--from", data_directory / name, *options).output


def test_squad_predictions_match_published_scores(run_gate, data_directory):
    result = run_gate(
        data_directory / "squad/predictions-v1.1/bert_ensemble.json",
        data_directory / "squad/dev-v1.1.json",
        "squad_em",
        "squad_f1",
    )
    assert (round(result.get_metric_value("squad_em"), 6), round(result.get_metric_value("squad_f1"), 6)) == (
        0.862062,
        0.921956,
    )


def test_chinese_answers_get_partial_f1(project, run_gate, data_directory):
    path = data_directory / "xquad" / "xquad.zh.json"
    articles = json.loads(path.read_bytes())["data"]
    questions = [
        question
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    project.write_file(
        "wordy.json", {question["id"]: f"答案是{question['answers'][0]['text']}。" for question in questions}
    )
    result = run_gate("wordy.json", path)
    assert (
        result.get_metric_value("exact_match"),
        min(trace["scores"]["f1"] for trace in result.traces),
    ) == (0, 0.4)
