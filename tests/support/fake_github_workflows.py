"""Every workflow that the repository contains, generates or documents."""

import re
import shutil

from raghelm_action.contracts.config import Config
from raghelm_action.github import pinned_actions
from raghelm_action.workflows.init.toolchains import Toolchain
from raghelm_action.workflows.init.workflow import render_schedule_workflow, render_workflow
from tests.support.manual import read_code_blocks
from tests.support.project import ROOT

ACTIONS = ("action.yml", "runner/action.yml")
JUDGE = {
    "provider": "openai",
    "base_url": "https://llm.example/v1",
    "model": "m",
    "api_key_env": "JUDGE_API_KEY",
}


def generate_workflow(target, judge=None, **options):
    config = Config.model_validate({"target": target, "suite": {"cases": "cases.jsonl"}, "judge": judge})
    return render_workflow(config, **options)


LOCAL_URL = "http://localhost:8000/ask"
PYTHON = Toolchain(
    pinned_actions.SETUP_PYTHON, {"python-version": '"3.11"'}, "pip install -r requirements.txt"
)
NODE = Toolchain(pinned_actions.SETUP_NODE, {"node-version": '"26"'}, "(cd bot && npm ci)")
TEMPLATES = {
    "python": generate_workflow({"python": "app:answer"}, JUDGE, toolchains=[PYTHON]),
    "command": generate_workflow({"command": ["./bot"]}, path="my evals/raghelm.yaml", branch="1.x"),
    "local": generate_workflow({"http": LOCAL_URL}),
    "service": generate_workflow(
        {"http": LOCAL_URL, "service": {"start": ["./serve"], "ready": LOCAL_URL}}, toolchains=[NODE]
    ),
    "remote": generate_workflow({"http": "${SERVICE_URL}/ask"}),
    "results": generate_workflow({"results": "results.jsonl"}),
    "app": generate_workflow({"app": "bot@staging"}),
}
_WORKFLOW_HEADER = """\
name: steps
on: pull_request
permissions: {}
jobs:
  raghelm:
    runs-on: ubuntu-latest
    steps:
"""


def read_documented_workflows():
    """Return the documented workflows by name. A YAML block that uses the action is either a full workflow or
    a list of steps, which is wrapped in one.
    """
    workflows = {}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        matching_blocks = (
            block
            for block in read_code_blocks(page, "yaml")
            if re.search(r"uses: \S*greynewell/|^jobs:", block, re.M)
        )
        for index, block in enumerate(matching_blocks):
            is_full_workflow = re.search("^jobs:", block, re.M)
            workflows[f"{page.stem}-{index}"] = (
                block if is_full_workflow else _WORKFLOW_HEADER + re.sub("(?m)^(?=.)", " " * 6, block)
            )
    return workflows


def write_all_workflows(directory, rewrite=lambda text: text):
    """Write all workflows and both actions to `directory` as one repository,
    and return the workflow paths.
    """
    shutil.copytree(ROOT / ".github", directory / ".github")
    shutil.copytree(ROOT / "runner", directory / "runner")
    for name in ("action.yml", "Dockerfile"):
        shutil.copy(ROOT / name, directory)
    schedule = {"schedule": render_schedule_workflow("python")}
    for name, text in (TEMPLATES | schedule | read_documented_workflows()).items():
        (directory / ".github" / "workflows" / f"{name}.yml").write_text(rewrite(text))
    return sorted(directory.glob(".github/workflows/*.yml"))
