"""Runs the examples in the documentation of judges and agents."""

import os

import pytest

from tests.support.manual import read_code_blocks


def test_agents_example_case_passes_example_policy(project):
    project.write_file("cases.jsonl", read_code_blocks("reference/agents.md", "json")[0])
    project.write_file("raghelm.policy.yaml", read_code_blocks("reference/agents.md", "yaml")[0])
    project.write_file(
        "app.py", "answer = lambda _: {'tool_calls': [{'name': 'refund', 'args': {'order': 17}}]}"
    )
    project.write_config()

    result = project.run_suite()

    assert (result.exit_code, result.get_metric_value("pass^3"), result.scorecard["passes"]) == (0, 1, 3)


def test_judges_guide_example_prints_documented_output(project):
    config, policy = read_code_blocks("guides/judges.md", "yaml")[:2]
    verdict, reason = read_code_blocks("guides/judges.md", "text")[:2]
    project.write_file("answers.jsonl", read_code_blocks("guides/judges.md", "jsonl")[0])
    project.write_file("raghelm.yaml", config)
    project.write_file("raghelm.policy.yaml", policy)

    assert project.run_suite().stdout.startswith(verdict)
    assert reason.strip() in " ".join(project.run_cli("explain", "latest", "sale").stdout.split())


def test_ragas_metric_works_as_scorer(project):
    python = os.environ.get("RAGHELM_TEST_RAGAS_PYTHON")
    if not python:
        pytest.skip("set RAGHELM_TEST_RAGAS_PYTHON to a Python that has ragas and rapidfuzz")
    project.write_default_files(cases=2).write_app(wrong=[1])
    project.write_file("checks.py", read_code_blocks("reference/judges.md", "python")[0])
    project.write_config(scorers={"similarity": {"python": "checks:similarity", "interpreter": python}})
    project.write_policy({"metric": "scores.similarity", "min": 0.5})

    result = project.run_suite("--passes", 1, env={"RAGAS_DO_NOT_TRACK": "true"})

    assert (result.exit_code, result.get_metric_value("scores.similarity")) == (0, 0.5), result.output
