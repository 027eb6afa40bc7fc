"""`not_retrieved` for an agent whose tools returned no document."""

import pytest

APP = """
def answer(query):
    results = [[{"id": "public.md", "text": "Opening hours"}]] if "search" in query else []
    return {"answer": "a", "_tool_results": results}
"""
GREETING = {"id": "greeting", "query": "hello", "not_retrieved": ["secret.md"]}
SEARCH = {"id": "search", "query": "search", "not_retrieved": ["secret.md"]}


@pytest.fixture
def agent_project(project):
    project.write_default_files().write_file("app.py", APP)
    project.write_policy({"metric": "not_retrieved", "min": 1})
    return project


def test_agent_that_never_shows_a_retrieval_cannot_pass(agent_project):
    agent_project.write_file("cases.jsonl", [GREETING])
    result = agent_project.run_suite()
    assert (result.exit_code, result.get_metric_value("error_rate")) == (1, 1)
    assert "it may retrieve outside its tools" in result.output
    assert "Verified" in agent_project.run_cli("verify", result.bundle).output


@pytest.mark.slow
@pytest.mark.parametrize("other_case", [SEARCH, {"id": "chat", "turns": ["search", "thanks"]}])
def test_case_without_a_search_passes_if_another_case_shows_one(agent_project, other_case):
    agent_project.write_file("cases.jsonl", [GREETING, other_case])
    agent_project.write_policy({"metric": "not_retrieved", "min": 1}, ungated=["chat"])
    result = agent_project.run_suite()
    assert (result.exit_code, result.get_metric_value("not_retrieved")) == (0, 1)


@pytest.mark.slow
def test_shards_are_decided_by_the_retrieval_of_all(agent_project):
    agent_project.write_file("cases.jsonl", [GREETING, SEARCH])
    agent_project.commit_all()
    shards = [f".raghelm/shard-{index}" for index in (1, 2)]
    for index, shard in enumerate(shards, 1):
        agent_project.run_cli("run", "--shard", f"{index}/2", "--passes", 1, "--out", shard)
    assert agent_project.run_cli("merge", *shards, "--out", ".raghelm/merged").exit_code == 0
