"""Runs the files and commands in the applications documentation."""

import shlex
import subprocess

import pytest

from tests.support.applications import QUESTION, echo_first_passage, write_handbook
from tests.support.chat_server import make_chat_responder
from tests.support.manual import parse_code_blocks, read_code_blocks
from tests.support.project import ROOT


@pytest.mark.slow
def test_applications_guide_runs_from_ingestion_to_rollback(project, start_server):
    page = (ROOT / "docs/guides/applications.md").read_text(encoding="utf-8")
    gateway = start_server(make_chat_responder(echo_first_passage, api_key="your-gateway-key"))
    project.commit_all()
    write_handbook(project)
    environment, results, expected_outputs = {}, [], []
    for language, block in parse_code_blocks(page.replace("http://localhost:4000", gateway.url)):
        if language == "text":
            expected_outputs.append(block.split("\n", block.startswith("$"))[-1])
            continue
        if language != "sh":
            project.write_file("cases.jsonl" if language == "json" else block.split()[1], block)
            continue
        for line in block.splitlines():
            program, *args = shlex.split(line, comments=True)
            if program == "export":
                environment.update([args[0].split("=")])
            elif program == "raghelm":
                results.append(result := project.run_cli(*args, env=environment))
                assert result.exit_code == ("exits with 1" in line), f"{line}\n{result.output}"
            else:
                subprocess.run(line, shell=True, cwd=project.path, check=True, capture_output=True)

    assert [
        block for block in expected_outputs if not any(block in result.output for result in results)
    ] == []
    assert [result.exit_code for result in results].count(1) == 2
    assert any("Refunds take 14 days." in result.stdout for result in results)
    assert "Be brief." in gateway.requests[-1].json["messages"][0]["content"]
    assert project.run_cli("app", "invoke", "helpdesk", "-m", QUESTION, env=environment).exit_code == 0
    assert "Be brief." not in gateway.requests[-1].json["messages"][0]["content"]


def test_documented_guardrail_policy_is_valid(project):
    project.write_file("guardrail.yaml", read_code_blocks("reference/application-parts.md", "yaml")[0])
    assert project.run_cli("guardrail", "add", "support", "guardrail.yaml").exit_code == 0
