"""End-to-end tests of the judged metrics and rubrics."""

import json

import jsonschema
import pytest

from raghelm_action.judges.questions import MAX_CLAIMS, split_claims
from tests.support.judging import (
    judge_by_substring,
    make_grounded_responses,
    make_judge_model,
    make_verdicts,
    parse_judge_input,
)


def get_scores(result, metric):
    return [
        trace["scores"].get(metric) for trace in sorted(result.traces, key=lambda trace: trace["case_id"])
    ]


def test_faithfulness_is_fraction_of_supported_claims(create_harness):
    answers = ["Hello! Cats purr. Fish sing.", "Cats purr.\nDogs bark."]
    harness = create_harness().write_responses(
        [{"answer": answer, "contexts": ["Cats purr.", "Dogs bark."]} for answer in answers]
    )

    result = harness.run_suite()

    assert (get_scores(result, "faithfulness"), harness.call_count) == ([0.5, 1], 2)
    assert result.manifest["models"]["judge"]["model"] == "judge-1"
    assert result.manifest["eval"]["judge_mode"] == "production"
    assert harness.project.run_cli("verify", result.bundle).exit_code == 1 == result.exit_code
    assert (
        "unsupported: Fish sing. (Because.)" in harness.project.run_cli("explain", result.bundle, "c0").stdout
    )


def test_declined_answer_is_counted_and_scores_zero_faithfulness(create_harness):
    answers = ["I cannot say.", "I cannot say. Cats purr.", "Hello!", "", "Cats purr."]
    responses = [{"answer": answer, "contexts": ["Cats purr."]} for answer in answers]

    result = (
        create_harness()
        .write_responses([*responses, {"answer": "I don't know.", "contexts": []}])
        .run_suite()
    )

    assert get_scores(result, "faithfulness") == [0, 0, 0, 0, 1, 0]
    assert result.scorecard["cases"] == {"total": 6, "errored": 0, "declined": 5}


@pytest.mark.parametrize(("second_answer", "exit_code"), [("I don't know.", 0), ("Cats purr.", 3)])
def test_case_expected_to_decline_is_not_scored_for_faithfulness(create_harness, second_answer, exit_code):
    harness = create_harness().write_responses(
        [{"answer": answer, "contexts": ["Cats purr."]} for answer in ("Cats purr.", second_answer)]
    )
    cases = [{"id": "c0", "query": "q0"}, {"id": "c1", "query": "q1", "declines": True}]
    harness.project.write_file("cases.jsonl", cases)

    result = harness.run_suite()

    assert (result.exit_code, get_scores(result, "faithfulness"), harness.call_count) == (
        exit_code,
        [1, None],
        1,
    ), result.output


@pytest.mark.parametrize("response", [{"answer": "Cats purr.", "retrieved": ["d1"]}, {"contexts": ["Cats."]}])
def test_missing_response_field_is_a_score_error(create_harness, response):
    result = create_harness().write_responses([response]).run_suite()
    assert (result.exit_code, result.traces[0]["score_errors"]) == (1, {"faithfulness": "missing_field"})


def test_each_metric_receives_only_its_input_fields(create_harness):
    def choose_verdict(item, inputs):
        if "expected_answer" in inputs:
            return "correct" if inputs["expected_answer"][0] in item else "incorrect"
        return "relevant" if "Paris" in item else "irrelevant"

    harness = create_harness(make_judge_model(choose_verdict))
    harness.write_responses([{"answer": "Paris.", "contexts": ["Paris", "Rome", "Oslo", "Bern"]}] * 3)
    cases = [{"expected_answer": "Paris"}, {"expected_answer": "Lyon"}, {}]
    harness.project.write_file(
        "cases.jsonl", [{"id": f"c{n}", "query": f"q{n}", **case} for n, case in enumerate(cases)]
    )
    expected_scores = {
        "correctness": [1, 0, None],
        "answer_relevance": [1] * 3,
        "context_relevance": [0.25] * 3,
    }
    harness.project.write_policy(*({"metric": metric, "min": 0.2} for metric in expected_scores))

    result = harness.run_suite()

    assert {metric: get_scores(result, metric) for metric in expected_scores} == expected_scores
    assert (result.exit_code, harness.call_count) == (0, 8)
    assert "faithfulness" not in result.scorecard["metrics"]


def test_rubric_score_overrides_score_reported_by_target(create_harness):
    rubrics = {"cites": {"criterion": "It quotes the context.", "uses": ["context"]}, "unused": "It rhymes."}
    harness = create_harness(
        make_judge_model(lambda item, inputs: "yes" if item in inputs["context"] else "no"), rubrics=rubrics
    )
    harness.write_responses(
        [{"answer": answer, "contexts": ["Cats"], "scores": {"cites": 1}} for answer in ("Cats", "Dogs")]
    )
    harness.project.write_policy({"metric": "scores.cites", "min": 0.5})

    result = harness.run_suite()

    assert (get_scores(result, "scores.cites"), harness.call_count) == ([1, 0], 2)
    assert "It quotes the context." in harness.server.requests[0].json["messages"][0]["content"]
    assert "uncalibrated judge for scores.cites" in result.scorecard["labels"]


def test_rubric_with_max_threshold_scores_maximum_on_error(create_harness):
    harness = create_harness(lambda body: "Sorry.", rubrics={"rude": "It is rude."}).write_responses(
        make_grounded_responses(1)
    )
    harness.project.write_policy({"metric": "scores.rude", "max": 0.1})
    assert harness.run_suite().get_metric_value("scores.rude") == 1


def test_request_has_strict_schema_with_one_entry_per_claim(create_harness):
    harness = create_harness().write_responses(
        [{"answer": "Cats purr. Dogs bark.", "contexts": ["Cats purr."]}]
    )
    harness.run_suite()
    body = harness.server.requests[0].json
    json_schema = body["response_format"]["json_schema"]
    validator = jsonschema.Draft202012Validator(json_schema["schema"])

    assert (body["model"], body["temperature"], json_schema["strict"]) == ("judge-1", 0, True)
    assert validator.is_valid(judge_by_substring(body))
    assert not validator.is_valid(make_verdicts("supported"))
    assert not validator.is_valid(make_verdicts("supported", "fine"))


def test_request_format_parameters_and_headers_are_configurable(create_harness):
    harness = create_harness(
        response_format="text", parameters={"temperature": None, "seed": 7}, reasons=False
    )
    harness.write_config(base_url=harness.server.url + "/v1/?api-version=1", headers={"api-key": "${TEAM}"})

    assert (
        harness.write_responses(make_grounded_responses(1)).run_suite(env={"TEAM": "search"}).exit_code == 0
    )

    request = harness.server.requests[0]
    assert request.json.keys() == {"model", "messages", "seed"}
    assert (request.path, request.headers["api-key"]) == ("/v1/chat/completions?api-version=1", "search")
    assert parse_judge_input(request.json)["query"] == "q0"


@pytest.mark.parametrize(
    ("answer", "expected_count"),
    [
        ("Dr. Lee paid $3.50, e.g. in cash. Why? Nobody knows!", 3),
        ("Steps:\n\n1. Open it.\n2. Close it.\n---", 3),
        ("猫は鳴く。犬は吠える。", 2),
        ("?!", 0),
    ],
)
def test_split_claims_splits_on_sentence_boundaries(answer, expected_count):
    assert len(split_claims(answer)) == expected_count


def test_split_claims_keeps_every_sentence_of_long_answer():
    answer = " ".join(f"Fact {n} holds." for n in range(1000))
    assert len(split_claims(answer)) <= MAX_CLAIMS
    assert " ".join(split_claims(answer)) == answer


@pytest.mark.parametrize(
    ("judge", "expected_message"),
    [
        ({"model": "m"}, "lacks base_url"),
        ({"base_url": "http://judge", "model": "m", "budget": {"usd": 1}}, "no price"),
        ({"base_url": "http://judge", "model": "m", "parameters": {"stream": True}}, "`stream`"),
        ({"base_url": "http://judge", "model": "m", "api_key_env": "sk-pasted-key"}, "not a variable's name"),
        ({"provider": "offline", "rubrics": {"kind": "It is kind."}}, "needs a model"),
    ],
)
def test_invalid_judge_config_error_has_file_and_line(project, judge, expected_message):
    project.write_default_files().write_config(judge=judge)
    project.write_policy({"metric": "scores.kind", "min": 0.5})

    result = project.run_suite()

    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert "raghelm.yaml:" in result.stderr
    assert "sk-pasted-key" not in result.output


def test_context_recall_is_fraction_of_expected_claims_in_context(create_harness):
    harness = create_harness(
        make_judge_model(lambda item, inputs: "present" if item in inputs["context"][0] else "missing")
    )
    harness.write_responses(
        [{"contexts": ["Cats purr."]}, {"contexts": []}], expected_answer="Cats purr. Dogs bark."
    )
    harness.project.write_policy({"metric": "context_recall", "min": 0.2})

    result = harness.run_suite()

    assert (
        result.get_metric_value("context_recall"),
        result.get_metric_value("error_rate"),
        harness.call_count,
    ) == (0.25, 0, 1)
    assert result.manifest["eval"]["metrics"]["context_recall"]["reads"] == ["expected_answers"]


def test_per_case_rubric_is_judged_sampled_and_calibrated(create_harness):
    harness = create_harness(
        make_judge_model(lambda item, inputs: "yes" if inputs["rubric"] in item else "no")
    ).write_responses(make_grounded_responses(3))
    rubrics = [{"rubric": "Fact 0"}, {"rubric": "Zebras"}, {}]
    project = harness.project
    project.write_file(
        "cases.jsonl", [{"id": f"c{n}", "query": f"q{n}", **rubric} for n, rubric in enumerate(rubrics)]
    )
    project.write_policy({"metric": "rubric", "min": 0.4})

    result = harness.run_suite()

    assert (result.get_metric_value("rubric"), harness.call_count) == (0.5, 2)
    assert not any(b"Zebras" in path.read_bytes() for path in result.bundle.iterdir())
    assert project.run_cli("sample", "--metric", "rubric").exit_code == 0
    csv_text = (project.path / "labels.csv").read_text("utf-8-sig")
    project.write_file("labels.csv", csv_text.replace("c0,,", "c0,1,").replace("c1,,", "c1,0,"))
    assert (
        json.loads(project.run_cli("calibrate", "labels.csv", "--metric", "rubric", "--json").stdout)["kappa"]
        == 1
    )


def test_judge_receives_history_in_run_and_calibration(create_harness):
    history = [{"role": "user", "content": "Tell me of cats"}, {"role": "assistant", "content": "They purr."}]
    harness = create_harness()
    result_without_history = harness.write_responses(make_grounded_responses(1)).run_suite()
    body_without_history = harness.server.requests[0].json

    result = harness.write_responses(make_grounded_responses(1), history=history).run_suite()

    body_with_history = harness.server.requests[0].json
    assert (
        parse_judge_input(body_with_history)["history"],
        "history" in json.dumps(body_without_history),
    ) == (history, False)
    assert (
        result.manifest["eval"]["metrics"]["faithfulness"]
        == result_without_history.manifest["eval"]["metrics"]["faithfulness"]
    )
    project = harness.project
    assert project.run_cli("sample").exit_code == 0
    project.write_file(
        "labels.csv", (project.path / "labels.csv").read_text("utf-8-sig").replace("c0,,", "c0,1,")
    )
    project.run_cli("calibrate", "labels.csv", "--repeat", 0)
    assert [request.json for request in harness.server.requests] == [body_with_history, body_with_history]
