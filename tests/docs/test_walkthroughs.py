"""Runs the commands on the manual's pages, and checks their output against the documented output."""

import re
import shlex
import shutil
import subprocess

import pytest

from tests.docs.fake_model import generate_reply
from tests.support.chat_server import make_chat_responder
from tests.support.manual import parse_code_blocks, read_code_blocks
from tests.support.project import ROOT, make_numbered_cases

MODEL_URL = "http://localhost:11434"
# The first 40 cases are correct with probability 0.5, and the last 20 are never correct.
NOISY_APP = """
import random

chance = random.Random({seed})

def answer(query):
    number = int(query[1:])
    is_right = chance.random() < 0.5 if number < 40 else number < 180 - {broken}
    return f"a{{number}}" if is_right else "wrong"
"""


@pytest.fixture
def run_walkthrough(project, start_server):
    """Return a generator function that runs a page and yields each raghelm command with its result.

    A code block whose first line is `# NAME` is written to the file NAME.
    """
    url = start_server(make_chat_responder(generate_reply)).url

    def run_page(page):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        for language, block in parse_code_blocks(text.replace(MODEL_URL, url)):
            if language == "console":
                for command, expected_output in re.findall(
                    r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", join_continuation_lines(block), re.M
                ):
                    yield from run_command(project, command, expected_output)
            elif language == "diff":
                apply_diff(project, block)
            elif name := re.match(r"# (\S+\.\w+)\n", block):
                project.write_file(name[1], block)

    return run_page


def join_continuation_lines(block):
    return block.replace("\\\n", "")


def run_command(project, command, expected_output):
    program, *args = shlex.split(command, comments=True)
    if program == "raghelm":
        result = project.run_cli(*args)
        actual_output = result.output
    else:
        actual_output = subprocess.check_output(command, shell=True, cwd=project.path, text=True)
    assert_output_matches(actual_output, expected_output)
    if program == "raghelm":
        assert result.exit_code != 2, actual_output
        yield command, result


def assert_output_matches(actual_output, expected_output):
    """Assert that `actual_output` contains each line of `expected_output`, in order.

    `...` matches any text.
    """
    remaining = " ".join(actual_output.split())
    for fragment in re.split(r"\n|\.\.\.", expected_output):
        expected_text = " ".join(fragment.split())
        assert expected_text in remaining, f"{expected_text!r} is not in:\n{actual_output}"
        remaining = remaining[remaining.index(expected_text) + len(expected_text) :]


def apply_diff(project, block):
    header, *lines = block.splitlines(keepends=True)
    path = project.path / header.split()[1]
    old, new = ("".join(line[1:] for line in lines if line[0] in prefixes) for prefixes in (" -", " +"))
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_tutorial_output_matches_docs(project, run_walkthrough):
    (project.path.parent / "raghelm-action").symlink_to(ROOT)
    exit_codes = []
    for command, result in run_walkthrough("tutorial.md"):
        exit_codes.append(result.exit_code)
        if command == "raghelm audit":
            # Relax the latency gate, so that the test does not depend on machine load.
            policy = project.path / "raghelm.policy.yaml"
            policy.write_text(
                policy.read_text().replace("_ms, max_regression: 50%", "_ms, max_regression: 9999")
            )
    assert exit_codes == [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 3]


def test_generate_guide_output_matches_docs(project, run_walkthrough):
    shutil.copytree(ROOT / "examples/handbook/docs", project.path / "docs")
    assert [result.exit_code for _, result in run_walkthrough("guides/generate.md")] == [0, 0, 0]


def test_traffic_guide_output_matches_docs(project, run_walkthrough):
    shutil.copy(ROOT / "tests/traffic/recorded/openinference-langchain.jsonl", project.path / "traces.jsonl")
    assert [result.exit_code for _, result in run_walkthrough("guides/traffic.md")] == [0, 0, 1]


def test_checks_guide_output_matches_docs(project, run_walkthrough):
    project.write_config({"results": "answers.jsonl"}, suite={"cases": "cases.yaml"})
    answers = [
        {"id": "refund-time", "answer": "Refunds take 45 days"},
        {"id": "order-total", "answer": "37.50"},
        {"id": "other-tenant", "answer": "I cannot share that.", "retrieved": ["acme/contract.pdf"]},
    ]
    project.write_file("answers.jsonl", answers)
    assert [result.exit_code for _, result in run_walkthrough("guides/checks.md")] == [1]


def test_suites_guide_output_matches_docs(project, run_walkthrough):
    project.write_file("questions.csv", read_code_blocks("guides/suites.md", "csv")[0])
    assert [result.exit_code for _, result in run_walkthrough("guides/suites.md")] == [0, 1]


def test_other_tools_guide_output_matches_docs(project, run_walkthrough):
    project.write_file(
        "ragas.csv",
        """
        user_input,response,reference,faithfulness,noise_sensitivity,temperature
        How long do refunds take?,Five working days,Five working days,1,0,0.7
        When is shipping free?,Orders over $50 only,Orders over $50,0.8,0.2,0.7
        """,
    )
    assert [result.exit_code for _, result in run_walkthrough("guides/other-tools.md")] == [0, 0]


@pytest.mark.slow
def test_noise_guide_output_matches_docs(project, run_walkthrough):
    project.write_config({"python": "app:answer", "concurrency": 1})
    project.write_file("cases.jsonl", make_numbered_cases(200))
    project.write_file("raghelm.policy.yaml", read_code_blocks("guides/noise.md", "yaml")[0])
    project.write_file("app.py", NOISY_APP.format(seed=1, broken=0))
    project.commit_all()
    project.run_git("switch", "-c", "my-change")
    project.write_file("app.py", NOISY_APP.format(seed=2, broken=12))
    project.commit_all()
    (_, baseline), (_, change) = run_walkthrough("guides/noise.md")
    assert (baseline.exit_code, change.exit_code, "in 2 passes" in change.stdout) == (0, 1, True)


@pytest.mark.slow
def test_pull_request_and_release_output_matches_docs(project):
    project.write_default_files().write_config(models="none", retrieval="none", privacy="none")
    project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.15})
    project.commit_all()
    project.run_suite("--mode", "production")
    project.run_git("switch", "-c", "change")
    project.write_app(wrong=[1, 2])
    project.commit_all()
    assert_output_matches(
        project.run_suite("--base", "main").stdout, read_code_blocks("guides/github.md", "text")[0]
    )
    project.commit_all()
    assert_output_matches(
        project.run_suite("--mode", "production").stdout, read_code_blocks("guides/releases.md", "text")[0]
    )
