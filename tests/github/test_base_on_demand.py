"""With `target.setup`, the Action measures the base of a pull request that has no recorded baseline."""

import os
import sys

import pytest

from tests.support.fake_github_runner import check_out, check_out_sparse
from tests.support.project import APP, Project

pytestmark = pytest.mark.slow

# The index is outside the checkout, as in a database that the job starts.
SETUP = 'cp wrong.json "$CALL_LOG.index" && echo "$PWD ${INPUT_TOKEN:-no-token}" >> "$CALL_LOG"'
INDEX_CODE = "\nimport json, os\nWRONG = json.load(open(os.environ['CALL_LOG'] + '.index'))\n"


def commit_built_target(project, app_code=""):
    project.write_default_files(cases=20)
    project.write_file("app.py", APP.format(wrong=[]) + INDEX_CODE + app_code)
    project.write_file("wrong.json", [])
    project.write_config({"python": "app:answer", "concurrency": 1, "setup": SETUP})
    return project.commit_all()


def test_first_pull_request_of_a_fork_is_compared_with_its_base(empty_scenario):
    scenario = empty_scenario
    scenario.project.write_file("docs/outside-the-sparse-checkout.md", "A note")
    commit_built_target(scenario.project)
    pull = scenario.create_pull(lambda project: project.write_file("wrong.json", list(range(8))), fork=True)
    job = scenario.run_job(scenario.create_pull_trigger(pull), checkout=check_out_sparse)
    assert (job.exit_code, "worse than the baseline's 1.000" in job.outputs["reason"]) == (1, True)
    setups = [line.rsplit(" ", 1) for line in scenario.call_log.read_text().splitlines()]
    assert [(directory.endswith("/workspace"), token) for directory, token in setups] == [
        (True, "no-token"),
        (False, "no-token"),
        (True, "no-token"),
    ]
    assert not [artifact for artifact in scenario.github.artifacts if "baseline" in artifact["name"]]


def test_install_runs_for_the_merge_base_of_a_shallow_head(empty_scenario):
    scenario = empty_scenario
    # Installing pip in each virtual environment would take seconds.
    python = Project(scenario.directory / "bin").write_file(
        "python", f'#!/bin/sh\nexec {sys.executable} "$@" --without-pip'
    )
    python.chmod(0o755)
    scenario.project.write_file("lib/library.py", "EXTRA = []")
    merge_base = commit_built_target(scenario.project, "from library import EXTRA\nWRONG += EXTRA\n")
    pull = scenario.create_pull(lambda project: project.write_file("lib/library.py", "EXTRA = range(8)"))
    # This is what an editable install does.
    install = 'echo "$PWD/lib" > "$(echo "$VIRTUAL_ENV"/lib/*/site-packages)/library.pth"'
    pull.raw["base"]["sha"] = scenario.project.commit_all()
    job = scenario.run_job(
        scenario.create_pull_trigger(pull),
        inputs={"install": install},
        env={"PATH": f"{python.parent}:{os.environ['PATH']}"},
        checkout=lambda github, workspace, _: check_out(github, workspace, pull.head),
    )
    assert (job.exit_code, job.manifest["baseline"]["git_sha"]) == (1, merge_base), job.output
