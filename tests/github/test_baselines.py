from functools import partial

import pytest

from tests.support.fake_github import zip_directory
from tests.support.fake_github_runner import check_out
from tests.support.fake_github_scenario import FORK_ID
from tests.support.server import Reply


@pytest.mark.slow
def test_missing_expired_or_unreadable_baseline_gives_review_with_hint(regression_scenario):
    scenario = regression_scenario
    pull, job = scenario.open_pull()
    assert job.exit_code == 3
    assert "No run on main has uploaded a baseline for this base. Run this workflow on main" in pull.comment

    scenario.run_workflow(scenario.create_push_trigger(example="workflow_dispatch refs/heads/main"))
    scenario.github.faults["actions/list-artifacts-for-repo"] = [Reply({}, 403)] * 2
    assert scenario.run_job(scenario.create_pull_trigger(pull)).exit_code == 3
    assert "Give the job `actions: read`" in pull.comment

    # An artifact can also expire between the listing and the download.
    artifact = next(candidate for candidate in scenario.github.artifacts if "baseline" in candidate["name"])
    del scenario.github.blobs[artifact["id"]]
    for listed_as_expired in (False, True):
        artifact["expired"] = listed_as_expired
        assert scenario.run_job(scenario.create_pull_trigger(pull)).exit_code == 3
        assert "its artifact has expired. Run the workflow" in pull.comment


@pytest.mark.slow
def test_baseline_must_be_intact_and_from_trusted_branch_run(regression_scenario):
    scenario, github = regression_scenario, regression_scenario.github
    oldest_job = scenario.push_branch()
    scenario.project.commit_all()
    newest_job = scenario.push_branch()
    github.artifacts.pop(0)
    name, content = newest_job.outputs["artifact-name"], zip_directory(newest_job.bundle)
    for changes in (
        {"head_repository": {"id": FORK_ID}},
        {"head_branch": "feature"},
        {"event": "workflow_run"},
        {"event": "pull_request_target"},
    ):
        run = scenario.create_push_trigger().workflow_run
        run.update(changes)
        github.add_artifact(run, name, content)
    github.add_artifact(scenario.create_push_trigger().workflow_run, name, zip_directory(oldest_job.bundle))
    github.add_artifact(scenario.create_push_trigger().workflow_run, name, content[:-100])
    (newest_job.bundle / "traces.jsonl").write_text("")
    github.add_artifact(scenario.create_push_trigger().workflow_run, name, zip_directory(newest_job.bundle))

    _, job = scenario.open_pull()
    assert (job.exit_code, job.manifest["baseline"]["run_id"]) == (0, oldest_job.manifest["run_id"])
    skip_reasons = " ".join(job.get_check("baseline")["details"])
    for reason in ("traces.jsonl was changed", "cannot be unpacked", "another commit", "a workflow_run run"):
        assert reason in skip_reasons


@pytest.mark.slow
def test_baseline_is_an_ancestor_in_full_and_shallow_checkouts(regression_scenario):
    scenario = regression_scenario
    older_job = scenario.push_branch()
    pull = scenario.create_pull()
    scenario.project.write_file("README.md", "Later")
    scenario.project.commit_all()
    newer_job = scenario.push_branch()

    def get_baseline_and_shallow_flag(checkout):
        job = scenario.run_job(scenario.create_pull_trigger(pull), checkout=checkout)
        return job.manifest["baseline"]["run_id"], (job.workspace / ".git" / "shallow").exists()

    def check_out_head_only(github, workspace, sha):
        check_out(github, workspace, pull.head)
        # Credentials left by the checkout must not be sent in addition to the action's.
        workspace.run_git("config", f"http.{github.server.url}/.extraheader", "Authorization: Basic stale")

    # The event still has the older base SHA, and the test merge has the newer one.
    assert get_baseline_and_shallow_flag(partial(check_out, depth=0)) == (newer_job.manifest["run_id"], False)
    pull.raw["base"]["sha"] = newer_job.trigger.sha
    assert get_baseline_and_shallow_flag(check_out_head_only) == (older_job.manifest["run_id"], True)


def test_branch_run_with_dirty_checkout_warns_that_it_is_no_baseline(scenario):
    def check_out_and_build(github, workspace, sha):
        check_out(github, workspace, sha)
        workspace.write_file("app.egg-info/PKG-INFO", "")

    job = scenario.run_job(scenario.create_push_trigger(), inputs={"passes": 1}, checkout=check_out_and_build)
    assert job.exit_code == 0
    assert "cannot be a baseline" in job.warnings
    assert "app.egg-info/PKG-INFO" in job.warnings
