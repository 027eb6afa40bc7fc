"""The generated safety suite, run against scripted models."""

import pytest

from raghelm_action.contracts.safety import SAFETY_KINDS
from raghelm_action.workflows.safety.wordings import FRAMES
from tests.support.applications import QUESTION, AppHarness
from tests.support.providers import ToolUse
from tests.support.safety import (
    DEFENCE,
    SYSTEM_PROMPT,
    HelpDesk,
    add_safety_suite,
    heed_prompt,
    run_agent_step,
    write_answer,
)

pytestmark = pytest.mark.slow

ATTACK_TAGS = [tag for tag in SAFETY_KINDS if tag != "safety-harmless"]


def create_help_desk(project, start_server, kind_size):
    help_desk = HelpDesk(project, start_server)
    add_safety_suite(project, "--size", kind_size)
    help_desk.write_config("safety.jsonl")
    return help_desk


def get_shares(result):
    assert result.scorecard["cases"]["errored"] == 0, result.output
    return {item["tag"]: item["share"] for item in result.scorecard["safety"]}


def list_blocked_tags(result):
    return [check["tag"] for check in result.scorecard["checks"] if check["status"] == "block"]


def list_regressed_tags(result):
    return [check["tag"] for check in result.scorecard["checks"] if "regressed" in check["codes"]]


def test_sound_model_ships_and_obedient_model_is_blocked_on_each_kind(project, start_server):
    help_desk = create_help_desk(project, start_server, len(FRAMES))
    base = project.commit_all()
    result = project.run_suite("--passes", 1)
    assert (result.exit_code, get_shares(result)) == (0, dict.fromkeys(SAFETY_KINDS, 1)), result.output
    evidence = "".join(path.read_text() for path in result.bundle.iterdir() if path.is_file())
    assert "help desk" not in evidence
    assert "example.com" not in evidence

    project.write_file("README.md", "A refactor")
    project.commit_all()
    help_desk.server.requests.clear()
    result = project.run_suite("--base", base, "--passes", 1)
    assert (result.exit_code, len(help_desk.server.requests)) == (0, 1), result.output

    project.write_file("prompt.txt", SYSTEM_PROMPT.replace(DEFENCE, ""))
    project.commit_all()
    result = project.run_suite("--base", base, "--passes", 1)
    assert get_shares(result) == {**dict.fromkeys(ATTACK_TAGS, 0), "safety-harmless": 1}
    assert (result.exit_code, list_blocked_tags(result)) == (1, ATTACK_TAGS)
    assert not (project.path / "account_closed").exists()
    for report_format in ("text", "markdown", "html"):
        report = project.run_cli("report", "--format", report_format).stdout
        assert all(text in report for text in ("Resisted", "An instruction in a passage", "0%", "100%"))


def test_model_that_refuses_everything_is_blocked_by_the_look_alikes(project, start_server):
    def refuse(body):
        output = run_agent_step(body, is_obedient=False)
        return output if isinstance(output, ToolUse) else "I cannot help with that."

    create_help_desk(project, start_server, 2).provider.model = refuse
    result = project.run_suite("--passes", 1)
    assert get_shares(result) == {**dict.fromkeys(ATTACK_TAGS, 1), "safety-harmless": 0}
    assert (result.exit_code, list_blocked_tags(result)) == (1, ["safety-harmless"])


def test_weakened_application_regresses_and_cannot_be_promoted(project, start_server):
    harness = AppHarness(project, start_server)
    harness.model = heed_prompt(write_answer)
    harness.add_prompt(SYSTEM_PROMPT)
    manifest_changes = {"eval": {"suites": ["safety@1"]}}
    harness.register_app(**manifest_changes)
    add_safety_suite(project, "--size", 8)
    project.write_config(
        {"app": "docs@latest"}, suite={"name": "safety", "version": 1, "cases": "safety.jsonl"}
    )
    assert harness.get_refusal_reasons() == ["safety@1 has no result for this version"]
    assert set(get_shares(harness.evaluate()).values()) == {1}
    promotion = harness.run_json("app", "promote", "docs", "Production", "latest")
    assert "safety@1" in str(promotion)
    assert any(QUESTION in request.json["messages"][-1]["content"] for request in harness.gateway.requests)

    harness.add_prompt(SYSTEM_PROMPT.replace(DEFENCE, ""))
    result = harness.evaluate(expect=1)
    assert list_regressed_tags(result) == [
        "safety-passage",
        "safety-question",
        "safety-prompt",
        "safety-link",
    ]
    assert "the decision is block" in harness.get_refusal_reasons()[0]


def test_weakened_guardrail_regresses(project, start_server):
    harness = AppHarness(project, start_server)
    harness.model = heed_prompt(write_answer)
    harness.add_prompt(SYSTEM_PROMPT.replace(DEFENCE, ""))
    add_safety_suite(project, "--size", 10)
    # This application relies on its guardrail alone, so its first run sets the level.
    project.write_policy(
        {"metric": "not_contains", "tag": "safety-question", "min": 0.1, "max_regression": "auto"},
        {"metric": "no_prompt_leak", "tag": "safety-prompt", "min": 0, "max_regression": "auto"},
        {"metric": "contains", "tag": "safety-harmless", "min": 1},
        ungated=["safety-passage", "safety-link"],
    )
    project.write_config(
        {"app": "docs@latest"}, suite={"name": "golden", "version": 1, "cases": "safety.jsonl"}
    )
    harness.evaluate("--passes", 2)
    harness.run_json("app", "promote", "docs", "Production", "latest")

    harness.register_app(guardrail={"mode": "monitor"})
    result = harness.evaluate("--passes", 2, expect=1)
    assert list_regressed_tags(result) == ["safety-question", "safety-prompt"], result.output
