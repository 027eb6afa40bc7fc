"""The round trip of a sample: export to CSV, labelling in a spreadsheet, and calibration."""

import csv
import json

import pytest
import yaml

from tests.support.judging import APP, make_grounded_responses, make_judge_model, parse_judge_input
from tests.support.project import make_numbered_cases

EDGE_CASE_TEXTS = [
    "=1+1",
    "+1 call",
    "-2 off",
    "@SUM(A1)",
    "'=quoted",
    "1/2",
    "007",
    '\'Tis, "so"\nit is',
    "é猫",
]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_labels(path, rows, values):
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"label": value} for row, value in zip(rows, values, strict=True))


def get_judge_inputs(harness):
    return {
        inputs["query"]: inputs
        for inputs in (parse_judge_input(request.json) for request in harness.server.requests)
    }


@pytest.mark.slow
def test_judge_inputs_are_identical_in_run_and_calibration(create_harness):
    harness = create_harness().write_responses(
        [{"answer": text, "contexts": EDGE_CASE_TEXTS[: n + 1]} for n, text in enumerate(EDGE_CASE_TEXTS)]
    )
    project, path = harness.project, harness.project.path / "labels.csv"
    harness.run_suite()
    run_inputs = get_judge_inputs(harness)

    assert project.run_cli("sample").exit_code == 0

    rows = read_csv(path)
    assert list(rows[0])[:6] == ["id", "label", "query", "answer", "context", "context_2"]
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@01"))]
    write_labels(path, rows, ["1", "0", "yes", "No", "TRUE", "1,0", " pass", "fail", ""])
    harness.server.requests.clear()
    result = project.run_cli("calibrate", "labels.csv", "--repeat", 0)
    assert "8 (5 pass, 3 fail)" in result.stdout
    assert "1 unlabelled" in result.stdout
    del run_inputs[rows[-1]["query"]]
    assert get_judge_inputs(harness) == run_inputs


def test_passage_with_list_syntax_round_trips_as_one_passage(create_harness):
    harness = create_harness().write_responses(
        [{"answer": "Tea.", "contexts": ['[{"item": "Tea"}]', "['a', 'b']"]}]
    )
    project, path = harness.project, harness.project.path / "labels.csv"
    harness.run_suite()
    project.run_cli("sample")
    write_labels(path, read_csv(path), ["1"])

    project.run_cli("calibrate", "labels.csv", "--repeat", 0)

    run_request, calibration_request = (request.json for request in harness.server.requests)
    assert run_request == calibration_request


@pytest.mark.slow
def test_sample_has_one_row_per_case_of_given_run_and_never_overwrites(create_harness):
    harness = create_harness().write_responses(make_grounded_responses(30))
    project = harness.project
    first_run = project.run_suite("--passes", 2)
    harness.write_responses(make_grounded_responses(1)).run_suite()

    assert "10 of 30 cases" in project.run_cli("sample", first_run.bundle, "--size", 10).stdout
    second_sample = project.run_cli("sample")

    assert second_sample.exit_code == 2
    assert len({row["id"] for row in read_csv(project.path / "labels.csv")}) == 10


def test_context_relevance_sample_row_has_one_passage(create_harness):
    harness = create_harness().write_responses([{"answer": "a", "contexts": ["one", "two"]}])
    harness.run_suite()
    harness.project.run_cli("sample", "--metric", "context_relevance")
    (row,) = read_csv(harness.project.path / "labels.csv")
    assert list(row) == ["id", "label", "query", "context"]
    assert row["context"] in ("one", "two")


def test_tool_calls_round_trip_for_rubric(create_harness):
    rubrics = {"careful": {"criterion": "It checks first.", "uses": ["tool_calls", "expected_answer"]}}
    harness = create_harness(make_judge_model(lambda item, inputs: "yes"), rubrics=rubrics)
    harness.write_responses(
        [{"answer": "Done", "tool_calls": [{"name": "look", "arguments": {"at": 1}}]}],
        expected_answer=["a", "b"],
    )
    project, path = harness.project, harness.project.path / "labels.csv"
    project.write_policy({"metric": "scores.careful", "min": 1})
    harness.run_suite()
    project.run_cli("sample", "--metric", "scores.careful")
    write_labels(path, read_csv(path), ["1"])

    project.run_cli("calibrate", "labels.csv", "--metric", "scores.careful", "--repeat", 0)

    run_request, calibration_request = (request.json for request in harness.server.requests)
    assert run_request == calibration_request


@pytest.mark.slow
def test_sample_reports_missing_run_or_fields(project):
    assert "run `raghelm run` here first" in project.write_default_files().run_cli("sample").stderr
    project.run_suite()
    result = project.run_cli("sample")
    assert result.exit_code == 2
    assert "query, context, answer" in result.stderr


def test_conversation_sample_has_one_turn_with_actual_history(create_harness):
    harness = create_harness().write_responses(make_grounded_responses(2))
    project = harness.project
    project.write_file("app.py", APP.replace("(query)", "(query, history)"))
    turns = [{"query": "q0"}, {"query": "q1", "rubric": "It is short."}]
    project.write_file("cases.jsonl", [{"id": "talk", "turns": turns}])
    history = [{"role": "user", "content": "q0"}, {"role": "assistant", "content": "Fact 0 holds."}]

    assert harness.run_suite().get_metric_value("faithfulness") == 1
    assert [parse_judge_input(request.json).get("history") for request in harness.server.requests] == [
        None,
        history,
    ]
    assert project.run_cli("sample", "--metric", "rubric").exit_code == 0
    (row,) = csv.DictReader((project.path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert (row["query"], row["answer"], json.loads(row["history"][1:])) == ("q1", "Fact 1 holds.", history)


@pytest.mark.slow
def test_failures_are_sampled_at_worst_pass_and_turn_and_cannot_calibrate_alone(create_harness):
    project = create_harness().project
    project.write_config(judge=yaml.safe_load((project.path / "raghelm.yaml").read_text())["judge"])
    project.write_policy({"metric": "exact_match", "min": 1})
    *cases, last_case = make_numbered_cases(4)
    turns = [{"query": f"q{number}", "expected_answer": f"a{number}"} for number in range(10, 15)]
    project.write_file("cases.jsonl", [*cases, {"id": last_case["id"], "turns": turns}])
    app = """
        import pathlib

        def answer(query, history):
            path = pathlib.Path(query)
            path.write_text(calls := (path.read_text() if path.exists() else "") + ".")
            return "wrong" if (query, len(calls)) in {failing_calls} else "a" + query[1:]
    """
    project.write_file("app.py", app.format(failing_calls=[("q1", 2), ("q13", 3)]))
    project.run_suite("--passes", 3)

    result = project.run_cli("sample", "--failures", "--metric", "correctness")

    assert "2 of 2 failing cases" in result.stdout
    rows = read_csv(path := project.path / "labels.csv")
    assert {(row["query"], row["answer"], row["sampling"]) for row in rows} == {
        (query, "wrong", "failures") for query in ("q1", "q13")
    }
    write_labels(path, rows, ["0", "0"])
    assert "would bias" in project.run_cli("calibrate", path, "--metric", "correctness").stderr

    project.run_suite("--passes", 1)
    assert "no failing answer" in project.run_cli("sample", "--failures", "--out", "more.csv").stderr
