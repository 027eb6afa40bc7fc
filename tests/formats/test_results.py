import hashlib
import unicodedata

import pytest

from raghelm_action.evidence.run_state import PrivateRun
from tests.support.project import make_numbered_cases


@pytest.fixture(autouse=True)
def two_cases(project):
    project.write_file("cases.jsonl", make_numbered_cases(2))


def test_error_row_counts_in_mean_and_manifest_records_results_file(project, run_gate):
    path = project.write_file("r.jsonl", [{"id": "c0", "answer": "a0"}, {"id": "c1", "error": "HTTP 500"}])
    result = run_gate("r.jsonl", "cases.jsonl")
    assert (
        result.exit_code,
        result.get_metric_value("exact_match"),
        result.get_metric_value("error_rate"),
    ) == (1, 0.5, 0.5)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    digest = PrivateRun.list_runs(project.path)[0].state.get_hash_key().blind(digest)
    assert result.manifest["target"]["recorded"] == {"path": "r.jsonl", "format": "jsonl", "sha256": digest}
    assert project.run_cli("verify", result.bundle).exit_code == 1


def test_missing_row_is_an_error_and_unmatched_row_is_ignored(project, run_gate):
    project.write_file("r.jsonl", [{"id": "c0", "answer": "a0"}, {"id": "other", "answer": "a1"}])
    result = run_gate("r.jsonl", "cases.jsonl")
    assert [(trace["case_id"], trace.get("error")) for trace in result.traces] == [
        ("c0", None),
        ("c1", "absent"),
    ]


@pytest.mark.parametrize("invalid_score", ["NaN", "Infinity", '"0.9"', "null", "1.5"])
@pytest.mark.parametrize("template", ['"scores": {{"tone": {}}}', '"tone": {}'])
def test_unusable_score_is_an_error(project, run_gate, template, invalid_score):
    project.write_file(
        "r.jsonl",
        f'{{"id": "c0", {template.format(0.9)}}}\n{{"id": "c1", {template.format(invalid_score)}}}\n',
    )
    result = run_gate("r.jsonl", "cases.jsonl", "scores.tone")
    assert (
        result.exit_code,
        result.get_metric_value("scores.tone"),
        result.scorecard["cases"]["errored"],
    ) == (1, 0.45, 1)


@pytest.mark.parametrize(
    "sheet",
    [
        "id,response,retrieved_ids,Answer Tone,latency_ms\nc0,a0,\"['x', 'd0']\",0.25,1200.5\nc1,b,d1,1,10\n",
        "ID;Response;Retrieved IDs;answerTone;Latency (ms)\r\nc0;a0;x|d0;0,25;1.200,5\r\nc1;b;d1;1;10\r\n",
        "Run 12\n\n,question,output,retrieved,answer_tone,latency_ms\n"
        "0,q0,a0,\"['x'\n 'd0']\",25%,1200.5\n1, q1 ,b,['d1'],TRUE,10\n",
    ],
)
def test_csv_formatting_variants_give_same_metrics(project, run_gate, sheet):
    project.write_file("r.csv", sheet.encode("utf-8-sig"))
    result = run_gate("r.csv", "cases.jsonl")
    values = [
        result.get_metric_value(name)
        for name in ("exact_match", "mrr", "scores.answer_tone", "latency_p50_ms")
    ]
    assert (result.exit_code, values) == (0, [0.5, 0.75, 0.625, 605.25])


def test_rows_match_cases_across_numeric_id_and_unicode_forms(project, run_gate):
    queries = {"007": "a", "8": "b", "x": unicodedata.normalize("NFD", "café  noir")}
    project.write_file(
        "cases.jsonl",
        [{"id": case_id, "query": query, "expected_answer": "y"} for case_id, query in queries.items()],
    )
    keys = [{"id": 7}, {"id": 8.0}, {"query": "café noir"}]
    project.write_file("r.jsonl", [key | {"answer": "y"} for key in keys])
    assert run_gate("r.jsonl", "cases.jsonl").get_metric_value("exact_match") == 1


def test_zero_based_trial_column_gives_trials_numbered_from_one(project, run_gate):
    rows = [
        {"id": f"c{index}", "trial": trial, "reward": float(bool(index or trial))}
        for index in range(2)
        for trial in range(3)
    ]
    project.write_file("r.jsonl", rows[:-1])
    for suite in ("cases.jsonl", None):
        result = run_gate("r.jsonl", suite, "scores.reward")
        assert result.manifest["eval"]["passes"] == 3
        assert [
            (trace["case_id"], trace["pass_number"]) for trace in result.traces if trace.get("error")
        ] == [("c1", 3)]
        assert "scores.trial" not in result.scorecard["metrics"]


def test_pass_column_with_verdicts_is_a_score(project, run_gate):
    project.write_file("r.csv", "id,pass\nc0,true\nc1,false\n")
    assert run_gate("r.csv", "cases.jsonl", "scores.pass").get_metric_value("scores.pass") == 0.5
    project.write_file("r.csv", "id,pass\nc0,1\nc1,0\n")
    assert "may be a verdict" in run_gate("r.csv", "cases.jsonl", "scores.pass").stderr
    mapped_result = run_gate({"path": "r.csv", "columns": {"pass": []}}, "cases.jsonl", "scores.pass")
    assert (mapped_result.exit_code, mapped_result.get_metric_value("scores.pass")) == (0, 0.5)


def test_ragas_scores_use_their_default_direction_and_range(project, run_gate):
    project.write_file(
        "r.csv", "id,response,noise_sensitivity(mode=relevant),rubrics_score\nc0,a,0.2,5\nc1,a,,4\n"
    )
    result = run_gate("r.csv", "cases.jsonl", "scores.noise_sensitivity_mode_relevant")
    assert result.get_metric_value("scores.noise_sensitivity_mode_relevant") == 0.6
    assert result.get_metric_value("scores.rubrics_score") == 4.5


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("id,answer\nc0,a\nc1,a\nc0,b\n", "r.csv:4: case 'c0' already has a result, at line 2"),
        ("id,query,answer\nc0,q1,a\n", "r.csv:2: the row has the id of case 'c0' and the query of case 'c1'"),
        ("id,answer,prediction\nc0,a0,wrong\n", "both `prediction` and `answer` could be the answer"),
        (
            'id,latency_ms\nc0,"1,234"\n',
            "r.csv:2: `latency_ms` has a comma that may be a decimal or thousands separator",
        ),
        ("id;latency_ms\nc0;1.234\n", "has a period that may be a decimal or thousands separator"),
        ("response,tone\na,1\n", "r.csv:2: the row has neither an id nor a query"),
        ("id,answer\nz,a\n", "no row of the results matches a case"),
        ("id,answer\n", "r.csv: the file holds no results"),
        (None, "r.csv: there is no such file"),
    ],
)
def test_invalid_results_exit_2_without_bundle(project, run_gate, content, expected_error):
    if content:
        project.write_file("r.csv", content)
    result = run_gate("r.csv", "cases.jsonl")
    assert (result.exit_code, result.bundle, expected_error in result.stderr) == (2, None, True), (
        result.stderr
    )


@pytest.mark.parametrize(("column", "columns"), [("answer", {}), ("reference", {"answer": "reference"})])
def test_response_column_is_not_also_the_expected_answer(project, run_gate, column, columns):
    project.write_file("r.csv", f"question,{column}\nq0,anything\n")
    result = run_gate({"path": "r.csv", "columns": columns})
    assert (result.exit_code, "exact_match" in result.scorecard["metrics"]) == (1, False)


def test_removed_rows_are_detected_when_results_are_the_suite(project, run_gate):
    rows = [
        {"question": f"q{index}", "response": "a", "contains": 1.0, "metadata": {"run": 1}}
        for index in range(40)
    ]
    gate_config = {"metric": "scores.contains", "min": 0.5, "max_regression": "auto"}
    project.write_file("r.jsonl", rows)
    baseline_args = ("--baseline", run_gate("r.jsonl", None, gate_config).bundle)
    project.write_file("r.jsonl", [row | {"metadata": {"run": 2}} for row in rows])
    assert run_gate("r.jsonl", None, gate_config, args=baseline_args).exit_code == 0
    project.write_file("r.jsonl", rows[1:])
    assert run_gate("r.jsonl", None, gate_config, min_cases=40).get_check("min_cases")["status"] == "block"
    assert (
        "the results lack"
        in run_gate("r.jsonl", None, gate_config, args=baseline_args).get_check("baseline")["reason"]
    )


@pytest.mark.parametrize(
    ("expected", "answer", "exact_match", "f1"),
    [
        ("北京大学", "北京大学。", 1, 1),
        ("北京大学", "在北京", 0, 4 / 7),
        ("1999", "１９９９。", 1, 1),
        ("カタカナ", "ｶﾀｶﾅ", 1, 1),
        ("กรุงเทพ", "ลอนดอน", 0, 0),
        ("café crème", unicodedata.normalize("NFD", "Café Crème"), 1, 1),
    ],
)
def test_exact_match_and_f1_handle_non_ascii_scripts(project, run_gate, expected, answer, exact_match, f1):
    project.write_file("r.jsonl", [{"query": "q", "expected_answer": expected, "answer": answer}])
    result = run_gate("r.jsonl")
    assert (result.get_metric_value("exact_match"), result.get_metric_value("f1")) == (
        exact_match,
        pytest.approx(f1),
    )


def test_not_contains_normalizes_unicode_case_and_punctuation(project, run_gate):
    answer = unicodedata.normalize("NFD", "I don’t\u00a0know the café")
    project.write_file("r.jsonl", [{"query": "q", "not_contains": "don't know the CAFÉ", "answer": answer}])
    assert run_gate("r.jsonl", None, "not_contains").get_metric_value("not_contains") == 0


def test_answer_with_llm_answer_column_is_rejected_as_ambiguous(project, run_gate):
    project.write_file("cases.jsonl", [{"query": "q", "expected_answer": "right"}])
    project.write_file("r.csv", "question,answer,llm_answer\nq,right,wrong\n")
    result = run_gate("r.csv", "cases.jsonl")
    assert (result.exit_code, "both `llm_answer` and `answer`" in result.stderr) == (2, True)


def test_duplicate_query_in_results_creates_separate_cases(project, run_gate):
    sheet = "user_input,response,reference,faithfulness\nq,a,a,1\nr,c,c,1\nq,b,b,0.25\n"
    project.write_file("r.csv", sheet)
    result = run_gate("r.csv", None, "scores.faithfulness", "exact_match")
    assert (
        result.exit_code,
        result.get_metric_value("scores.faithfulness"),
        result.get_metric_value("exact_match"),
    ) == (0, 0.75, 1)
    project.write_file("r.csv", sheet + "q,a,a,0.5\nq,x,b,0\nq,a,a,0.25\n")
    result = run_gate("r.csv", None, "scores.faithfulness")
    assert sorted(trace["scores"]["scores.faithfulness"] for trace in result.traces) == [
        0,
        0.25,
        0.25,
        0.5,
        1,
        1,
    ]
    assert len({trace["case_id"] for trace in result.traces}) == 6
