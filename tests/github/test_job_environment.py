"""The environment that the action sets up for a run: the judge cache and the target's dependencies."""

import os

import pytest

from tests.support.fake_github import REPOSITORY_ID, zip_directory
from tests.support.judging import JudgeHarness, make_grounded_responses


@pytest.fixture
def judge_harness(empty_scenario, start_server):
    judge_harness = JudgeHarness(empty_scenario.project, start_server).write_responses(
        make_grounded_responses(10)
    )
    empty_scenario.project.write_policy({"metric": "faithfulness", "min": 0.5}, confirm_passes=1)
    empty_scenario.project.commit_all()
    return judge_harness


def pop_judge_call_count(judge_harness, job):
    assert job.exit_code == 0, job.output
    count = len(judge_harness.server.requests)
    judge_harness.server.requests.clear()
    return count


def change_one_response(project):
    responses = {
        f"q{n}": response
        for n, response in enumerate([*make_grounded_responses(9), make_grounded_responses(99)[-1]])
    }
    project.write_file("responses.json", responses)


@pytest.mark.slow
def test_judge_cache_is_restored_from_base_branch_or_same_pull_request(empty_scenario, judge_harness):
    scenario = empty_scenario
    baseline_job = scenario.push_branch()
    assert pop_judge_call_count(judge_harness, baseline_job) == 10
    assert not any(
        b"Fact" in path.read_bytes()
        for path in (baseline_job.workspace / baseline_job.outputs["cache"]).iterdir()
    )

    pull, job = scenario.open_pull(change_one_response)
    assert pop_judge_call_count(judge_harness, job) == 1
    assert pop_judge_call_count(judge_harness, scenario.push_to_pull(pull)) == 0
    # The base branch never uses a cache from a pull request's run.
    assert pop_judge_call_count(judge_harness, scenario.merge_pull(pull)) == 1


@pytest.mark.slow
def test_fork_cache_is_never_restored(empty_scenario, judge_harness):
    scenario = empty_scenario
    pull, job = scenario.open_pull(fork=True, branch="feature")
    assert pop_judge_call_count(judge_harness, job) == 10
    assert pop_judge_call_count(judge_harness, scenario.push_to_pull(pull)) == 10
    # It is not restored even if the uploading run reports this repository's ID and the same branch name.
    review_run = scenario.create_pull_trigger(pull, "pull_request_review submitted").workflow_run
    review_run["head_repository"]["id"] = REPOSITORY_ID
    scenario.github.add_artifact(
        review_run, job.outputs["cache-name"], zip_directory(job.workspace / job.outputs["cache"])
    )
    assert pop_judge_call_count(judge_harness, scenario.open_pull(branch="feature")[1]) == 10


def test_committed_cache_is_neither_used_nor_uploaded(empty_scenario, judge_harness):
    _, job = empty_scenario.open_pull(
        lambda project: project.write_file(".raghelm/cache/verdicts.sqlite", "forged")
    )
    assert (job.exit_code, judge_harness.server.requests, empty_scenario.github.artifacts) == (2, [], [])
    assert "git rm -r --cached" in job.summary


@pytest.mark.slow
def test_install_uses_separate_venv_and_cannot_inject_workflow_commands(scenario):
    def add_package_import(project):
        project.write_file("app.py", "import installed_package\n" + (project.path / "app.py").read_text())

    install_command = """
        test -z "$INPUT_TOKEN$GITHUB_OUTPUT"
        printf '::error::from install ##[error]x'
        touch "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/installed_package.py"
    """
    original_path = os.environ["PATH"]
    job = scenario.run_job(
        scenario.create_pull_trigger(scenario.create_pull(add_package_import)),
        inputs={"install": install_command},
    )
    assert (job.exit_code, job.commands, os.environ["PATH"]) == (0, [], original_path)
    assert "from install" in job.output
