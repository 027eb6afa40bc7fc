"""Validates both actions and every workflow against GitHub's schemas, zizmor and the code."""

import re
import subprocess

import pytest
import yaml

from raghelm_action.github import pinned_actions
from raghelm_action.github.environment import CONTAINER_ACTION, RUNNER_ACTION
from raghelm_action.github.inputs import Inputs, read_inputs
from raghelm_action.workflows.action.artifact_upload import RETENTION_DAYS
from tests.support.fake_github_workflows import (
    ACTIONS,
    JUDGE,
    TEMPLATES,
    generate_workflow,
    read_documented_workflows,
    write_all_workflows,
)
from tests.support.manual import read_code_blocks
from tests.support.project import ROOT

CONTAINER_DEFINITION, RUNNER_DEFINITION = (yaml.safe_load((ROOT / name).read_text()) for name in ACTIONS)


@pytest.mark.slow
def test_actions_and_workflows_pass_schemas_and_zizmor(tmp_path):
    workflows = write_all_workflows(tmp_path)
    assert len(read_documented_workflows()) >= 4
    (gitlab_config,) = read_code_blocks("reference/other-ci.md", "yaml")
    (tmp_path / ".gitlab-ci.yml").write_text(gitlab_config)
    for command in (
        ["check-jsonschema", "--builtin-schema", "vendor.gitlab-ci", ".gitlab-ci.yml"],
        ["check-jsonschema", "--builtin-schema", "vendor.github-actions", *ACTIONS],
        ["check-jsonschema", "--builtin-schema", "vendor.github-workflows", *workflows],
        ["zizmor", "--offline", "--strict-collection", "--config", ".github/zizmor.yml", "."],
    ):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_action_inputs_and_defaults_match_inputs_model(monkeypatch):
    assert CONTAINER_DEFINITION["inputs"] == RUNNER_DEFINITION["inputs"]
    assert {name.replace("-", "_") for name in CONTAINER_DEFINITION["inputs"]} == set(Inputs.model_fields)
    steps = {step.get("id"): step for step in RUNNER_DEFINITION["runs"]["steps"]}
    step_env = steps["raghelm"]["env"]
    assert {kind: steps[kind]["with"].get("retention-days") for kind in RETENTION_DAYS} == RETENTION_DAYS
    for name, definition in CONTAINER_DEFINITION["inputs"].items():
        assert step_env[f"INPUT_{name.upper().replace('-', '_')}"] == f"${{{{ inputs.{name} }}}}"
        monkeypatch.setenv(f"INPUT_{name.upper()}", re.sub(r"\$\{\{.*", "", definition.get("default", "")))
    assert read_inputs() == (Inputs(), None)
    assert RUNNER_DEFINITION["outputs"] == {
        name: definition | {"value": f"${{{{ steps.raghelm.outputs.{name} }}}}"}
        for name, definition in CONTAINER_DEFINITION["outputs"].items()
    }


@pytest.mark.parametrize("name", TEMPLATES)
def test_init_selects_action_that_can_reach_target(name):
    step = yaml.safe_load(TEMPLATES[name])["jobs"]["raghelm"]["steps"][-1]
    assert step["uses"] == (CONTAINER_ACTION if name in ("remote", "results", "app") else RUNNER_ACTION)
    assert ("install" in step["with"]) == (name in ("python", "service"))


def test_every_file_pins_each_action_to_the_same_release():
    paths = [
        ROOT / "README.md",
        *ROOT.glob("docs/**/*.md"),
        *ROOT.glob(".github/workflows/*"),
        *ROOT.glob("runner/*.yml"),
    ]
    pins = {pin for path in paths for pin in re.findall(r"actions/[\w-]+@\w{40} # v[\d.]+", path.read_text())}
    pins |= {pin for name, pin in vars(pinned_actions).items() if name.isupper() and "#" in pin}
    assert len(pins) == len({pin.partition("@")[0] for pin in pins}) >= 4, sorted(pins)


def test_no_workflow_can_skip_its_required_job():
    dependent_job_count = 0
    for text in (TEMPLATES | read_documented_workflows()).values():
        if job := yaml.safe_load(text)["jobs"].get("raghelm"):
            assert job.get("if") == ("${{ always() }}" if "needs" in job else None)
            dependent_job_count += "needs" in job
    assert dependent_job_count


def test_documented_workflow_matches_init_output():
    assert (
        generate_workflow({"http": "https://bot.example/ask"}, JUDGE) in read_documented_workflows().values()
    )
