"""Checkouts, events and artifacts that must not produce a passing check or a trusted comment."""

import pytest

from tests.support.fake_github import zip_directory
from tests.support.fake_github_runner import check_out, check_out_sparse

COMMENT_PERMISSIONS = {"actions": "write", "pull-requests": "write"}


def make_checkout(ref):
    return lambda github, workspace, sha: check_out(github, workspace, ref)


def assert_rejected(scenario, job, expected_text):
    assert (job.exit_code, scenario.pop_call_count()) == (2, 0)
    assert expected_text in job.summary


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
def test_fork_code_is_rejected_under_events_with_secrets(scenario, event):
    trigger = scenario.create_pull_trigger(scenario.create_pull(fork=True))
    trigger.name, trigger.read_only = event, False
    if event == "workflow_run":
        trigger.payload = {"workflow_run": trigger.workflow_run}
    job = scenario.run_job(trigger, inputs={"install": 'echo ran > "$CALL_LOG"'})
    assert_rejected(scenario, job, "a fork's code is not run")


def test_wrong_commit_empty_workspace_or_missing_config_is_rejected(scenario):
    pull = scenario.create_pull(lambda project: project.write_app(wrong=range(5)))

    assert_rejected(
        scenario,
        scenario.run_job(scenario.create_pull_trigger(pull), checkout=make_checkout("main")),
        "neither this pull request's head",
    )
    assert_rejected(
        scenario,
        scenario.run_job(scenario.create_push_trigger(), checkout=make_checkout(pull.head)),
        "but this job checks",
    )
    assert_rejected(
        scenario, scenario.run_job(scenario.create_push_trigger(), checkout=None), "Add actions/checkout"
    )
    assert_rejected(
        scenario,
        scenario.run_job(scenario.create_push_trigger(), inputs={"config": "typo.yaml"}),
        "Set the `config` input",
    )


def test_base_fetch_failure_is_an_error(scenario):
    assert_rejected(
        scenario,
        scenario.run_job(scenario.create_pull_trigger(scenario.create_pull()), inputs={"token": "revoked"}),
        "cannot be fetched",
    )


@pytest.mark.slow
def test_fork_artifact_is_verified_and_matched_to_commit_before_commenting(scenario):
    pull, shipped_job = scenario.open_pull(fork=True)
    job = scenario.push_to_pull(pull, lambda project: project.write_app(wrong=range(5)))
    name, run = job.outputs["artifact-name"], job.trigger.workflow_run

    scenario.run_comment_workflow(shipped_job.trigger, COMMENT_PERMISSIONS)
    assert pull.comments == []

    scenario.github.add_artifact(run, name, zip_directory(shipped_job.bundle))
    scenario.run_comment_workflow(job.trigger, COMMENT_PERMISSIONS)
    assert "the evidence is of another commit" in pull.comment

    (job.bundle / "@everyone").touch()
    scenario.github.add_artifact(run, name, zip_directory(job.bundle))
    scenario.run_comment_workflow(job.trigger, COMMENT_PERMISSIONS)
    assert "fails verification" in pull.comment
    assert "@everyone" not in pull.comment

    scenario.github.artifacts.clear()
    scenario.run_comment_workflow(job.trigger, COMMENT_PERMISSIONS)
    assert "the run uploaded no evidence" in pull.comment
    assert scenario.github.statuses == []


@pytest.mark.slow
def test_approved_fork_becomes_mergeable_through_workflow_run(scenario):
    pull, _ = scenario.open_pull(
        lambda project: project.write_policy({"metric": "exact_match", "min": 0.7}), fork=True
    )
    scenario.pop_call_count()
    approved_job = scenario.submit_review(pull, "maintainer")
    assert (approved_job.exit_code, scenario.can_merge(pull)) == (0, False)
    scenario.run_comment_workflow(approved_job.trigger, COMMENT_PERMISSIONS)
    assert (scenario.can_merge(pull), scenario.pop_call_count()) == (True, 0)
    assert "approved by maintainer" in pull.comment


@pytest.mark.slow
def test_manual_run_reports_on_checked_out_commit(scenario):
    other_sha = scenario.create_pull().head
    trigger = scenario.create_push_trigger(example="workflow_dispatch refs/heads/main")
    job = scenario.run_job(trigger, inputs={"passes": 1}, checkout=make_checkout(other_sha))
    assert (job.exit_code, scenario.github.get_status_states(trigger.sha)) == (0, {})
    assert list(scenario.github.get_status_states(other_sha).values()) == ["success"]

    # The branch's evidence does not verify a deployment of that commit.
    branch_job = scenario.run_job(trigger, inputs={"passes": 1})
    verify_inputs = {"task": "verify", "mode": "staging", "bundle": branch_job.bundle}
    assert scenario.run_job(trigger, inputs=verify_inputs).exit_code == 0
    assert scenario.run_job(trigger, inputs=verify_inputs, checkout=make_checkout(other_sha)).exit_code == 1


@pytest.mark.slow
def test_sparse_checkout_reads_base_rules(scenario):
    scenario.project.write_file("elsewhere/large.txt", "Not needed")
    (scenario.project.path / "elsewhere" / "link").symlink_to("large.txt")
    scenario.project.commit_all()

    def run_with_threshold(min_threshold):
        pull = scenario.create_pull(
            lambda project: project.write_policy({"metric": "exact_match", "min": min_threshold})
        )
        return scenario.run_job(scenario.create_pull_trigger(pull), checkout=check_out_sparse)

    raised_job, lowered_job = run_with_threshold(0.9), run_with_threshold(0.7)
    assert (raised_job.exit_code, lowered_job.exit_code) == (0, 3), raised_job.output
    assert "0.7" in lowered_job.get_check("base.changes")["reason"]
    assert not (lowered_job.workspace / "elsewhere").exists()
