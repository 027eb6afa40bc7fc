import json
import struct

import pytest

from tests.support.project import make_numbered_cases
from tests.support.tool_files import (
    make_deepeval_case,
    make_deepeval_run,
    make_inspect_archive,
    make_inspect_log,
    make_inspect_sample,
    make_promptfoo_output,
    make_promptfoo_result,
)


def get_errors_by_case_id(result):
    return {trace["case_id"]: trace["error"] for trace in result.traces if trace.get("error")}


@pytest.mark.parametrize("name_template", ["test_case_{}", "test_rag[case{}]", "test_rag"])
def test_deepeval_generated_names_are_not_used_as_ids(project, run_gate, name_template):
    suite = [case | {"id": f"test_case_{index}"} for index, case in enumerate(make_numbered_cases(3))]
    project.write_file("cases.jsonl", suite)
    test_cases = [
        make_deepeval_case(name_template.format(position), f"q{index}", f"a{index}", Tone=1)
        for position, index in enumerate([1, 2])
    ]
    project.write_file("test_run_20270104", json.dumps({"testRunData": make_deepeval_run(*test_cases)}))
    result = run_gate("test_run_20270104", "cases.jsonl")
    assert (get_errors_by_case_id(result), result.get_metric_value("exact_match")) == (
        {"test_case_0": "absent"},
        pytest.approx(2 / 3),
    )


@pytest.mark.parametrize(
    ("score", "expected_direction", "expected_mean"), [(0.25, "lower", 0.625), (0.75, "higher", 0.375)]
)
def test_deepeval_metric_direction_is_inferred_from_verdicts(
    project, run_gate, score, expected_direction, expected_mean
):
    passed_case = make_deepeval_case("a", "q0", "x", **{"Bias [GEval]": {"score": score, "success": True}})
    failed_case = make_deepeval_case(
        "b", "q1", "x", **{"Bias [GEval]": {"error": "timeout", "success": False}}
    )
    project.write_file("run.json", make_deepeval_run(passed_case, failed_case))
    result = run_gate("run.json", None, "scores.bias")
    assert result.manifest["eval"]["metrics"]["scores.bias"].get("better", "higher") == expected_direction
    assert (result.exit_code, result.get_metric_value("scores.bias")) == (1, expected_mean)


def test_deepeval_conversational_cases_are_scored(project, run_gate):
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "go away"}]
    conversation = make_deepeval_case("chat", None, None, Tone=0) | {"turns": turns}
    project.write_file(
        "run.json", make_deepeval_run(make_deepeval_case("a", "q", "x", Tone=1), conversations=[conversation])
    )
    result = run_gate("run.json", None, "scores.tone")
    assert (
        result.get_metric_value("scores.tone"),
        result.get_metric_value("scores.success"),
        get_errors_by_case_id(result),
    ) == (0.5, 0.5, {})


def test_promptfoo_distinguishes_failed_assertion_from_error(project, run_gate):
    grader_error_result = {"componentResults": [{"metadata": {"graderError": True}}]}
    output = make_promptfoo_output(
        make_promptfoo_result({"question": "q0"}, "a0", namedScores={"Tone": 0.5}),
        make_promptfoo_result({"question": "q1"}, "no", 0.25),
        make_promptfoo_result({"question": "q2"}, None, 0, failureReason=2, gradingResult=None),
        make_promptfoo_result({"question": "q3"}, "a3", gradingResult=grader_error_result),
    )
    project.write_file("out.json", output | {"config": {"env": {"KEY": "sk-planted"}}})
    project.write_file("cases.jsonl", make_numbered_cases(4))
    result = run_gate("out.json", "cases.jsonl", "scores.score")
    assert [trace["scores"].get("scores.score") for trace in result.traces] == [1, 0.25, None, None]
    assert (get_errors_by_case_id(result), result.scorecard["cases"]["errored"]) == (
        {"c2": "target_error"},
        2,
    )
    assert result.traces[0]["scores"]["scores.tone"] == 0.5
    assert not any(b"sk-planted" in path.read_bytes() for path in result.bundle.iterdir())


def test_promptfoo_requires_one_provider_and_one_prompt(project, run_gate):
    scores = {("bot", "short"): 0.6, ("bot", "long"): 0.7, ("bot-2", "short"): 0.8, ("bot-2", "long"): 0.9}
    results = [make_promptfoo_result({"q": "a"}, "x", score, *column) for column, score in scores.items()]
    project.write_file("out.json", make_promptfoo_output(*results))

    def run_with_selection(**selection):
        return run_gate({"path": "out.json", **selection}, None, "scores.score")

    assert "has 2 providers" in run_with_selection().stderr
    assert "'bot-2'" in run_with_selection(provider="nobody").stderr
    assert "has 2 prompts" in run_with_selection(provider="bot").stderr
    assert run_with_selection(provider="bot", prompt="lo").get_metric_value("scores.score") == 0.7


def test_promptfoo_repeats_are_trials_and_match_tests_sharing_a_query(project, run_gate):
    project.write_file("tests.csv", "question,lang,__expected\nhi,fr,salut\nhi,de,hallo\n")
    answers = [("de", "hallo"), ("de", "hallo"), ("fr", "salut"), ("fr", "non")]
    results = [make_promptfoo_result({"question": "hi", "lang": lang}, answer) for lang, answer in answers]
    project.write_file("out.json", make_promptfoo_output(*results))
    result = run_gate("out.json", "tests.csv")
    assert (result.exit_code, result.manifest["eval"]["passes"], result.get_metric_value("exact_match")) == (
        0,
        2,
        0.75,
    )


def test_cached_promptfoo_response_fails_latency_gate(project, run_gate):
    cached_result = make_promptfoo_result({"q": "a"}, "x", response={"output": "x", "cached": True})
    project.write_file("out.json", make_promptfoo_output(cached_result))
    assert run_gate("out.json", None, {"metric": "latency_p95_ms", "max": 1000}).exit_code == 1


@pytest.mark.parametrize(("name", "serialize"), [("log.json", dict), ("log.eval", make_inspect_archive)])
def test_inspect_grades_convert_to_scores_and_epochs_to_trials(project, run_gate, name, serialize):
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": "attachment://h"}]
    values = {(1, 1): "C", (1, 2): "P", (2, 1): "N", (2, 2): float("nan")}
    samples = [
        make_inspect_sample(number, messages, "a0", epoch, match=value, judge={"tone": True})
        | {"attachments": {"h": f"q{2 - number}"}}
        for (number, epoch), value in values.items()
    ]
    project.write_file(name, serialize(make_inspect_log(*samples)))
    project.write_file("cases.jsonl", [{"id": index + 1, "query": f"q{index}"} for index in range(2)])
    result = run_gate(name, "cases.jsonl", "scores.match")
    scores = {
        (trace["case_id"], trace["pass_number"]): trace["scores"]["scores.match"] for trace in result.traces
    }
    assert scores == {("2", 1): 1, ("2", 2): 0.5, ("1", 1): 0, ("1", 2): None}
    assert (result.exit_code, result.get_metric_value("scores.judge_tone")) == (1, 1)


SAMPLE = make_inspect_sample("a", "q", "right", match="C")
ARCHIVE = make_inspect_archive(make_inspect_log(SAMPLE))


def build_archive_with_declared_size(size):
    """Return `ARCHIVE` with `size` as the sample's uncompressed size in the central directory."""
    offset = ARCHIVE.index(b"PK\x01\x02") + 24
    return ARCHIVE[:offset] + struct.pack("<I", size) + ARCHIVE[offset + 4 :]


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("a.json", make_inspect_log(SAMPLE, status="cancelled"), "the log lacks samples of its run"),
        (
            "a.json",
            make_inspect_log(SAMPLE, results={"total_samples": 2}),
            "the log lacks samples of its run",
        ),
        ("a.json", make_inspect_log(SAMPLE, invalidated=True), "invalidated"),
        ("a.json", make_inspect_log(), "holds no samples"),
        ("a.eval", ARCHIVE[:-30], "not a valid .eval archive"),
        ("a.eval", build_archive_with_declared_size(10), "not a valid .eval archive"),
        ("a.eval", build_archive_with_declared_size(3 << 30), "uncompressed size exceeds the limit"),
        ("a.json", {"testRunLink": "link"}, "a link to a test run, and no results"),
        (
            "a.json",
            {"testCases": [{"metricsData": [{}]}]},
            "not valid deepeval output: it lacks 'name'",
        ),
        ("a.json", {"evalId": "e", "results": {"version": 1}}, "not of version 2 or 3"),
        ("a.json", {"s1": "an answer"}, "has no queries"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_incomplete_or_corrupt_tool_output_exits_2(project, run_gate, name, content, expected_error):
    project.write_file(name, content)
    result = run_gate(name)
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr


def build_grading_result(score, metric=None, **fields):
    return {"score": score, "assertion": metric and {"type": "python", "metric": metric}, **fields}


FACTS_ASSERTIONS = [build_grading_result(1, "Facts"), build_grading_result(0, "Facts")]
UNNAMED_ASSERTIONS = [build_grading_result(1), build_grading_result(0)]


@pytest.mark.parametrize(
    ("components", "named_score", "fields"),
    [
        (FACTS_ASSERTIONS, 1, {}),
        (FACTS_ASSERTIONS, 0.5, {"namedScoreWeights": {"Facts": 2}}),
        (
            [
                build_grading_result(0.5, componentResults=FACTS_ASSERTIONS, namedScores={"Facts": 1}),
                *FACTS_ASSERTIONS,
            ],
            1,
            {},
        ),
        (
            [build_grading_result(0.5, "Facts", componentResults=UNNAMED_ASSERTIONS), *FACTS_ASSERTIONS],
            0.5,
            {},
        ),
    ],
    ids=["summed", "averaged", "in a set", "one assertion with parts"],
)
def test_promptfoo_assertions_sharing_a_metric_are_averaged(
    project, run_gate, components, named_score, fields
):
    grading = {"componentResults": components, **fields}
    test_result = make_promptfoo_result(
        {"q": "a"}, "x", gradingResult=grading, namedScores={"Facts": named_score}
    )
    project.write_file("out.json", make_promptfoo_output(test_result))
    assert run_gate("out.json", None, "scores.facts").get_metric_value("scores.facts") == 0.5
