"""The README's commands with an installed wheel, in a uv project and in a TypeScript project."""

import os
import re
import shlex
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml

from tests.docs.fake_model import generate_reply
from tests.support.chat_server import make_chat_responder
from tests.support.fake_github_scenario import GitHubScenario
from tests.support.installation import run_command
from tests.support.manual import read_code_blocks
from tests.support.project import ROOT

pytestmark = pytest.mark.slow

# Each application imports a package that only its own environment has.
PYTHON_APP = """
import pathlib, sys
from word_overlap import count_common_words

assert sys.version_info[:2] == (3, {minor_version})
SENTENCES = [line for line in pathlib.Path("docs/leave.md").read_text().splitlines() if line[:1].isalpha()]

def chain(query, history=()):
    ranked = sorted(SENTENCES, key=lambda sentence: -count_common_words(query, sentence))
    return {{"answer": "I do not know." if "in charge" in query else ranked[0], "contexts": ranked[:5]}}
"""
PYTHON_PACKAGE = r"""
import re

def count_common_words(*texts):
    return len(set.intersection(*(set(re.findall(r"\b\w{4,5}", text.lower())) for text in texts)))
"""
TYPESCRIPT_APP = r"""
import { readFileSync } from "node:fs";
import { countCommonWords } from "word-overlap";

const sentences: string[] = readFileSync("docs/leave.md", "utf8").match(/^\w.*/gm) ?? [];

export async function answer(query: string, { history }: { history: unknown[] }) {
  const ranked = sentences.toSorted((a, b) => countCommonWords(query, b) - countCommonWords(query, a));
  return { answer: query.includes("in charge") ? "I do not know." : ranked[0], contexts: ranked.slice(0, 5) };
}
"""
NODE_PACKAGE = r"""
const getWords = (text) => new Set(text.toLowerCase().match(/\b\w{4,5}/g));
exports.countCommonWords = (a, b) => getWords(a).intersection(getWords(b)).size;
"""


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    """A repository with one document. No package manager may use the network."""
    for name in ("UV_OFFLINE", "UV_NO_CONFIG", "UV_NO_CACHE", "PIP_NO_INDEX"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("npm_config_offline", "true")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    scenario = GitHubScenario(tmp_path)
    scenario.project.write_file("docs/leave.md", (ROOT / "examples/handbook/docs/leave.md").read_bytes())
    scenario.project.write_file(".gitignore", ".venv\nnode_modules\n")
    yield scenario
    scenario.github.stop()


@pytest.fixture
def follow_readme(scenario, installed_wheel, start_server):
    """Return a function that runs the README's commands, and returns the steps of the generated workflow."""
    model_url = start_server(make_chat_responder(generate_reply)).url

    def run_commands(target="app:chain"):
        project, readme_path = scenario.project, ROOT / "README.md"
        assert f"--target {target}" in readme_path.read_text()
        project.commit_all()
        script = read_code_blocks(readme_path, "sh")[0].replace("http://localhost:11434", model_url)
        commands = re.findall("(?m)^raghelm (.*)", script.replace("app:chain", target))
        env = {"VIRTUAL_ENV": str(installed_wheel), "PATH": f"{installed_wheel}/bin:{os.environ['PATH']}"}
        for command in commands:
            run_command("raghelm", *shlex.split(command, comments=True), cwd=project.path, env=env)
        assert commands[-1] == "audit"
        project.commit_all()
        workflow = yaml.safe_load((project.path / ".github/workflows/raghelm.yml").read_text())
        return workflow["jobs"]["raghelm"]["steps"]

    return run_commands


def assert_push_records_baseline(scenario, gate_step, env=None):
    """Run `gate_step` in a fresh checkout, which has no installed packages."""
    job = scenario.run_job(scenario.create_push_trigger(), inputs=gate_step["with"], env=env)
    assert (job.exit_code, job.warnings) == (0, ""), job.output
    assert any("baseline" in artifact["name"] for artifact in scenario.github.artifacts)


def test_uv_project_on_older_python_reaches_audited_gate_and_working_workflow(
    scenario, follow_readme, tmp_path
):
    project = scenario.project
    system_python = Path("/usr/bin/python3").resolve()
    if not (version_match := re.fullmatch(r"python3\.(9|1[0-3])", system_python.name)):
        pytest.skip("/usr/bin/python3 is not a Python from 3.9 to 3.13")
    wheel_name = "word_overlap-1-py3-none-any.whl"
    with zipfile.ZipFile(project.path / wheel_name, "w") as wheel:
        wheel.writestr("word_overlap.py", PYTHON_PACKAGE)
        wheel.writestr(
            "word_overlap-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: word-overlap\nVersion: 1"
        )
        wheel.writestr("word_overlap-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("word_overlap-1.dist-info/RECORD", "")
    project.write_file("app.py", PYTHON_APP.format(minor_version=version_match[1]))
    run_command("uv", "init", "--bare", "--python", system_python, cwd=project.path)
    run_command("uv", "add", "--python", system_python, f"./{wheel_name}", cwd=project.path)

    _, setup_step, gate_step = follow_readme()

    # As setup-python does, put that version first on PATH. uv's metadata satisfies `pip install uv` offline.
    tool_directory, uv_distribution = tmp_path / "tools", distribution("uv")
    metadata_name = f"uv-{uv_distribution.version}.dist-info"
    tool_directory.mkdir()
    (tool_directory / "python").symlink_to(f"/usr/bin/python{setup_step['with']['python-version']}")
    (tool_directory / metadata_name).symlink_to(uv_distribution.locate_file(metadata_name))
    env = {"PATH": f"{tool_directory}:{os.environ['PATH']}", "PYTHONPATH": str(tool_directory)}
    assert_push_records_baseline(scenario, gate_step, env)


def test_typescript_project_reaches_audited_gate_and_working_workflow(scenario, follow_readme):
    project = scenario.project
    project.write_file("vendor/package.json", {"name": "word-overlap", "version": "1.0.0"})
    project.write_file("vendor/index.js", NODE_PACKAGE)
    project.write_file("package.json", {"type": "module", "dependencies": {"word-overlap": "file:vendor"}})
    project.write_file("src/rag.ts", TYPESCRIPT_APP)
    run_command("npm", "install", cwd=project.path)

    _, setup_step, gate_step = follow_readme("src/rag.ts:answer")

    assert setup_step["uses"].startswith("actions/setup-node@")
    assert_push_records_baseline(scenario, gate_step)
