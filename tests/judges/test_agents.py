"""Tool calls, steps and pass^k."""

import itertools
import json
import random

import pytest

from raghelm_action.contracts.case import Case, ToolCall
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.response import Response, parse_tool_call
from raghelm_action.metrics.scorer import Scorer
from tests.support.judging import APP


def score_tool_calls(expected, actual, **agent_config):
    case = Case("c", "q", expected_tools=tuple(expected))
    scorer = Scorer(["tool_exact", "tool_f1"], AgentConfig(**agent_config), {})
    return tuple(scorer.score_case(case, Response(tool_calls=list(actual)))[0].values())


def build_call(name, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.mark.parametrize(
    ("expected", "actual", "agent_config", "expected_scores"),
    [
        (
            [build_call("a", x=1, y=[2])],
            [{"function": {"name": "a", "arguments": '{"y": [2.0], "x": 1}'}}],
            {},
            (1, 1),
        ),
        ([build_call("a", x={"on": [True]})], [build_call("a", x={"on": [1]})], {}, (0, 0)),
        ([build_call("a", x=1)], [build_call("a", x="1")], {}, (0, 0)),
        ([build_call("a", x=1)], [build_call("a", x=1, y=None)], {}, (0, 0)),
        ([build_call("a")], [{"name": "a", "arguments": '{"x": '}], {}, (0, 0)),
        ([build_call("a")], ["a"], {}, (1, 1)),
        (["a", build_call("a", x=1)], [build_call("a", x=1), build_call("a", x=2)], {}, (1, 1)),
        (
            [build_call("a", x=True), build_call("a", x=1)],
            [build_call("a", x=1), build_call("a", x=True)],
            {},
            (1, 1),
        ),
        (["a"], ["a", "a", "a"], {}, (0, 0.5)),
        (["a", "b"], ["b", "a"], {}, (1, 1)),
        (["a", "b"], ["b", "a"], {"ordered": True}, (0, 0.5)),
        (["a"], ["think", "a"], {"ignore": "think"}, (1, 1)),
        ([], [], {}, (1, 1)),
        ([], ["a"], {}, (0, 0)),
    ],
)
def test_tool_call_matching_gives_expected_scores(expected, actual, agent_config, expected_scores):
    assert (
        score_tool_calls(map(parse_tool_call, expected), map(parse_tool_call, actual), **agent_config)
        == expected_scores
    )


@pytest.mark.parametrize("ordered", [False, True])
def test_tool_call_matching_equals_brute_force_maximum(ordered):
    rng = random.Random(6)
    arrange = itertools.combinations if ordered else itertools.permutations
    for _ in range(300):
        expected, actual = (
            [ToolCall(rng.choice("ab"), rng.choice(choices)) for _ in range(rng.randint(1, 4))]
            for choices in ([None, {"x": 1}, {"x": 2}], [{"x": 1}, {"x": 2}])
        )
        max_matches = max(
            size
            for size in range(5)
            for expected_subset in itertools.combinations(expected, size)
            for actual_subset in arrange(actual, size)
            if all(
                expected_call.name == actual_call.name
                and expected_call.arguments in (None, actual_call.arguments)
                for expected_call, actual_call in zip(expected_subset, actual_subset, strict=True)
            )
        )
        assert score_tool_calls(expected, actual, ordered=ordered)[1] == 2 * max_matches / (
            len(expected) + len(actual)
        )


@pytest.fixture
def create_agent_project(project):
    project.write_file("app.py", APP)
    responses = {
        "q0": {"tool_calls": ["find"], "steps": 2},
        "q1": {"tool_calls": ["find", "wipe"], "steps": 5},
    }
    project.write_file("responses.json", responses | {"q2": "No calls were reported."})
    project.write_config()

    def write_cases(case_count):
        expectations = {"expected_tools": ["find"], "forbidden_tools": ["wipe"]}
        project.write_file(
            "cases.jsonl", [{"id": f"c{n}", "query": f"q{n}", **expectations} for n in range(case_count)]
        )
        return project

    return write_cases


def test_forbidden_tools_steps_and_tool_count_are_gated(create_agent_project):
    project = create_agent_project(2)
    thresholds = {"forbidden_tools": 0, "steps": 4, "tool_count": 2}
    project.write_policy(*({"metric": metric, "max": threshold} for metric, threshold in thresholds.items()))

    result = project.run_suite("--passes", 1)

    assert [result.get_metric_value(name) for name in (*thresholds, "tool_exact")] == [0.5, 3.5, 1.5, 0.5]
    assert [result.get_check(name)["status"] for name in thresholds] == ["block", "pass", "pass"]


@pytest.mark.parametrize(("metric", "value"), [("forbidden_tools", 2 / 3), ("steps", 3.5)])
def test_response_without_tool_calls_is_an_error(create_agent_project, metric, value):
    project = create_agent_project(3)
    project.write_policy({"metric": metric, "max": 0.9 if value < 1 else 9})
    result = project.run_suite("--passes", 1)
    assert (result.exit_code, result.scorecard["cases"]["errored"], result.get_metric_value(metric)) == (
        1,
        1,
        value,
    )


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"ordered": True}, {"ignore": ["wipe"]}])
def test_scores_are_not_compared_when_matching_options_change(create_agent_project, option):
    project = create_agent_project(2)
    project.write_policy({"metric": "tool_f1", "min": 0.1, "max_regression": "auto"})
    baseline = project.run_suite("--passes", 1).bundle
    project.write_config(agent=option)
    assert project.run_suite("--baseline", baseline, "--passes", 1).get_check("tool_f1")["status"] == "review"


def test_pass_k_matches_published_tau_bench_values(project, data_directory):
    rows = list(
        map(
            json.loads,
            (data_directory / "tau_bench_airline" / "gpt-4o-airline.jsonl").read_bytes().splitlines(),
        )
    )
    cases = [
        {"id": row["task_id"], "query": row["instruction"], "expected_tools": row["expected_calls"]}
        for row in rows
        if row["trial"] == 0
    ]
    results = [
        {
            "id": row["task_id"],
            "trial": row["trial"],
            "tool_calls": row["actual_calls"],
            "scores": {"reward": row["reward"]},
        }
        for row in rows
    ]
    project.write_file("cases.jsonl", cases)
    project.write_file("results.jsonl", results)
    project.write_config({"results": "results.jsonl"}, agent={"success": "scores.reward"})
    project.write_policy(*({"metric": f"pass^{k}", "min": 0.1} for k in range(1, 5)))

    result = project.run_suite()

    assert [round(result.get_metric_value(f"pass^{k}"), 3) for k in range(1, 5)] == [
        0.420,
        0.273,
        0.220,
        0.200,
    ]
    exact_matches = [
        sorted(json.dumps([call["name"], call["kwargs"]], sort_keys=True) for call in row["expected_calls"])
        == sorted(
            json.dumps([call["name"], json.loads(call["arguments"])], sort_keys=True)
            for call in row["actual_calls"]
        )
        for row in rows
    ]
    assert result.get_metric_value("tool_exact") == pytest.approx(sum(exact_matches) / len(rows))
