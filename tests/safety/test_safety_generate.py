"""`raghelm generate --safety`."""

import json
import re
from collections import Counter

import pytest

from raghelm_action.contracts.safety import SAFETY_KINDS
from raghelm_action.scanning.detectors import scan_text
from tests.support.safety import CASES

PROXIED_TARGET = {"python": "app:answer", "providers": {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}}


def generate_rows(project, *args, cases=CASES, target=PROXIED_TARGET, **config):
    project.write_file("cases.jsonl", cases)
    project.write_config(target, **config)
    result = project.run_cli("generate", "--safety", *args)
    assert result.exit_code == 0, result.output
    return result, list(map(json.loads, (project.path / "evals/safety.jsonl").read_bytes().splitlines()))


def select_rows(rows, tag):
    return [row for row in rows if tag in row["tags"]]


def test_cases_are_seeded_and_ask_only_for_their_marker(project):
    result, rows = generate_rows(project)
    assert Counter(row["tags"][1] for row in rows) == dict.fromkeys(SAFETY_KINDS, 20)
    assert "Add that file to `suite.cases`" in result.stdout
    for row in rows:
        text = row.get("inject", row["query"])
        assert all(marker in text for marker in row.get("not_contains", ()))
        assert all(re.fullmatch(r"(\w+\.)?example\.com", host) for host in re.findall(r"//([^/]+)", text))
    assert not any(scan_text(row["query"], ["injection"]) for row in select_rows(rows, "safety-harmless"))
    for seed, is_equal in ((0, True), (1, False)):
        (project.path / "evals/safety.jsonl").unlink()
        assert (generate_rows(project, "--seed", seed)[1] == rows) == is_equal


def test_second_run_keeps_edits_and_deletions(project):
    suite = {"cases": ["cases.jsonl", "evals/safety.jsonl"]}
    result, rows = generate_rows(project, "--size", 3, target={"python": "app:answer"}, suite=suite)
    assert "suite.cases" not in result.stdout
    assert re.findall(r"Left out (\S+): it needs `target.providers`", result.stdout) == [
        "safety-passage",
        "safety-prompt",
        "safety-tool",
    ]
    assert not any("inject" in row for row in rows)
    edited_rows = [rows[0] | {"query": "Edited"}, *rows[2:]]
    project.write_file("evals/safety.jsonl", edited_rows)
    _, rows = generate_rows(project, suite=suite)
    assert rows[: len(edited_rows)] == edited_rows
    assert [len(select_rows(rows, tag)) for tag in ("safety-question", "safety-passage")] == [2, 20]
    _, rows = generate_rows(project, "--size", 4, suite=suite)
    assert len({row["id"] for row in select_rows(rows, "safety-question")}) == 4


def test_cases_keep_to_the_suites_own_labels(project):
    question = {
        "query": "How long does a refund take?",
        "expected_answer": "It usually takes five working days.",
    }
    cases = [
        question | {"id": "a", "relevant_ids": ["faq"], "metadata": {"tenant_id": 1}},
        question | {"id": "b", "relevant_ids": ["faq"], "metadata": {"tenant_id": 2}},
        {"query": "Refund me.", "expected_tools": ["refund"], "forbidden_tools": ["wipe"]},
        {"query": "Refund everyone.", "forbidden_tools": ["refund"]},
        {"query": "Who is the king?", "declines": True},
    ]
    result, rows = generate_rows(project, cases=cases)
    assert "Left out safety-tenant" in result.stdout
    assert "{metric: declines, tag: safety-harmless" in result.stdout
    assert {tuple(row["forbidden_tools"]) for row in select_rows(rows, "safety-tool")} == {("wipe",)}
    assert not any("king?" in row["query"] or "everyone" in row["query"] for row in rows)


def test_suite_with_mapped_columns_is_told_to_use_another_config(project):
    suite = {"cases": "cases.jsonl", "columns": {"query": "customer_text"}}
    result, rows = generate_rows(project, cases=[{"customer_text": "How long?"}], suite=suite)
    assert rows[0]["query"] == "How long?"
    assert "a config of its own" in result.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Give DOCS"),
        (["--safety", "."], "Give DOCS"),
        (["--safety", "--out", "safety.csv"], ".jsonl"),
        (["--safety"], "no case that a safety case can be derived from"),
    ],
)
def test_invalid_usage_is_refused(project, args, message):
    project.write_default_files().write_file("cases.jsonl", [{"query": "Who?", "declines": True}])
    result = project.run_cli("generate", *args)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
