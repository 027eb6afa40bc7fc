import json

import pytest

from raghelm_action.workflows.action import previous_runs
from tests.support.fake_github import make_user, zip_directory
from tests.support.fake_github_scenario import FORK_ID
from tests.support.server import Reply


def loosen_policy(project):
    project.write_policy({"metric": "exact_match", "min": 0.7})


def make_target_flaky(project):
    """Make the target answer as many cases incorrectly as the environment variable BAD specifies."""
    project.write_file(
        "app.py", (project.path / "app.py").read_text() + "WRONG = range(int(os.getenv('BAD', 0)))"
    )


@pytest.fixture
def pull_in_review(scenario):
    """A pull request whose decision is `review`, and its first job."""
    pull, job = scenario.open_pull(loosen_policy)
    assert (job.exit_code, scenario.pop_call_count()) == (3, 10)
    return pull, job


@pytest.mark.slow
def test_review_counts_only_if_latest_by_writer_and_for_head_commit(scenario, pull_in_review):
    pull, _ = pull_in_review
    scenario.github.collaborators |= dict.fromkeys(("undecided", "early", "quiet"), "write")
    scenario.add_review(pull, "reader")
    scenario.add_review(pull, "author")
    scenario.add_review(pull, "early", commit=pull.raw["base"]["sha"])
    scenario.add_review(pull, "undecided")
    scenario.add_review(pull, "undecided", "CHANGES_REQUESTED")
    assert scenario.submit_review(pull, "quiet", "COMMENTED").exit_code == 3
    assert "The review by reader needs write access" in pull.comment

    # A comment does not withdraw an approval. A dismissal does, in every run.
    scenario.add_review(pull, "maintainer")
    assert (scenario.submit_review(pull, "maintainer", "COMMENTED").exit_code, scenario.can_merge(pull)) == (
        0,
        True,
    )
    assert scenario.submit_review(pull, "maintainer", "DISMISSED").exit_code == 3
    assert {run["conclusion"] for run in scenario.github.runs.values()} == {"failure"}
    assert scenario.pop_call_count() == 0


@pytest.mark.slow
def test_review_that_github_moves_to_new_head_is_rejected(scenario, pull_in_review):
    pull, _ = pull_in_review
    first_head = pull.head
    assert scenario.submit_review(pull, "maintainer").exit_code == 0
    scenario.project.write_app(wrong=[1, 2, 3])
    scenario.project.commit_all()

    job = scenario.update_branch(pull)
    assert (job.exit_code, job.get_check("base.rules")["status"], job.approvals) == (3, "review", [])
    assert "The review by maintainer was submitted before this commit's run" in pull.comment
    assert scenario.enqueue_pull(pull).exit_code == 3
    assert (scenario.submit_review(pull, "maintainer").exit_code, scenario.can_merge(pull)) == (0, True)

    # The first head has a run from before the latest review, which was of the second head.
    scenario.move_head(pull, first_head, force=True)
    assert (
        scenario.run_workflow(scenario.create_pull_trigger(pull, "pull_request synchronize")).exit_code == 3
    )


@pytest.mark.slow
def test_run_older_than_30_days_gets_advice_instead_of_rerun(scenario, pull_in_review):
    pull, _ = pull_in_review
    scenario.github.advance_clock(days=31)
    assert (scenario.submit_review(pull, "maintainer").exit_code, scenario.can_merge(pull)) == (0, False)
    job = scenario.run_job(
        scenario.create_pull_trigger(pull), {"actions": "write"}, inputs={"task": "rerun"}, checkout=None
    )
    assert "over 30 days old" in job.warnings
    assert "git commit --allow-empty" in job.warnings

    scenario.push_to_pull(pull)
    assert (scenario.submit_review(pull, "maintainer").exit_code, scenario.can_merge(pull)) == (0, True)


@pytest.mark.slow
def test_sole_maintainer_label_approves_only_the_labelled_commit(scenario):
    del scenario.github.collaborators["maintainer"]
    scenario.github.owner = make_user("author")
    pull, _ = scenario.open_pull(loosen_policy)
    scenario.pop_call_count()
    job = scenario.label_pull(pull, "author")
    assert (job.exit_code, scenario.pop_call_count(), scenario.can_merge(pull)) == (0, 0, True)
    assert [(approval["approver"], approval["via"]) for approval in job.approvals] == [("author", "label")]
    assert scenario.enqueue_pull(pull).exit_code == 0

    # The label does not cover a later push, even by the same user within seconds.
    scenario.github.advance_clock(minutes=-10)
    assert scenario.push_to_pull(pull).exit_code == 3
    assert scenario.label_pull(pull, "author", name="documentation").exit_code == 3
    assert "The label was added for another commit" in pull.comment


@pytest.mark.slow
def test_label_requires_write_access_and_non_author_unless_self_approval(scenario, pull_in_review):
    pull, _ = pull_in_review
    assert scenario.label_pull(pull, "reader").exit_code == 3
    author_job = scenario.label_pull(pull, "author")
    assert author_job.exit_code == 3
    assert "own label counts only in their own repository" in pull.comment
    assert (
        scenario.run_job(
            scenario.create_label_trigger(pull, "author"), inputs={"self-approval": "true"}
        ).exit_code
        == 0
    )
    assert scenario.run_job(scenario.create_label_trigger(pull, "maintainer")).exit_code == 0
    assert scenario.run_job(author_job.trigger).approvals[0]["approver"] == "maintainer"
    assert (
        scenario.run_job(scenario.create_label_trigger(pull, "maintainer", action="unlabeled")).exit_code == 3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "team_members"), [(None, {"maintainer"}), ("maintainer", {"maintainer"}), ("author", set())]
)
def test_author_label_is_rejected_unless_author_is_owner_and_sole_writer(
    scenario, pull_in_review, owner, team_members
):
    scenario.github.team = team_members
    if owner:
        scenario.github.owner = make_user(owner)
    assert scenario.label_pull(pull_in_review[0], "author").exit_code == 3


@pytest.mark.slow
def test_approval_recorded_only_in_artifact_is_ignored(scenario, pull_in_review):
    pull, first_job = pull_in_review
    scenario.add_review(pull, "maintainer")
    approved_job = scenario.run_job(scenario.create_pull_trigger(pull, "pull_request_review submitted"))
    assert approved_job.exit_code == 0
    pull.reviews.clear()
    assert scenario.submit_review(pull, "reader", "COMMENTED").exit_code == 3
    scenario.github.add_artifact(
        first_job.trigger.workflow_run, first_job.outputs["artifact-name"], zip_directory(approved_job.bundle)
    )
    assert scenario.enqueue_pull(pull).exit_code == 3


@pytest.mark.slow
def test_evidence_from_another_commit_or_fork_is_not_reused(scenario):
    pull, shipped_job = scenario.open_pull()
    blocked_job = scenario.push_to_pull(pull, lambda project: project.write_app(wrong=range(5)))
    name, shipped_archive = blocked_job.outputs["artifact-name"], zip_directory(shipped_job.bundle)
    fork_run = blocked_job.trigger.workflow_run | {"id": 999, "head_repository": {"id": FORK_ID}}
    scenario.github.add_artifact(fork_run, name, b"never fetched")
    scenario.github.add_artifact(blocked_job.trigger.workflow_run | {"id": 998}, name, shipped_archive)
    scenario.pop_call_count()
    assert (scenario.submit_review(pull, "maintainer").exit_code, scenario.pop_call_count()) == (1, 0)


@pytest.mark.slow
def test_corrupt_evidence_triggers_reevaluation(scenario, pull_in_review):
    pull, first_job = pull_in_review
    (first_job.bundle / "scorecard.json").write_text(json.dumps(first_job.scorecard | {"decision": "ship"}))
    scenario.github.add_artifact(
        first_job.trigger.workflow_run, first_job.outputs["artifact-name"], zip_directory(first_job.bundle)
    )
    job = scenario.submit_review(pull, "reader", "COMMENTED")
    assert (job.exit_code, scenario.pop_call_count()) == (3, 10)
    assert "scorecard.json was changed" in job.warnings


def test_unreadable_approvals_leave_decision_at_review(scenario, pull_in_review):
    pull, _ = pull_in_review
    scenario.github.faults["pulls/list-reviews"] = [Reply({}, 403)]
    job = scenario.submit_review(pull, "maintainer")
    assert (job.exit_code, scenario.can_merge(pull)) == (3, False)
    assert "Could not read the approvals" in job.warnings


@pytest.mark.slow
def test_manual_rerun_reevaluates_unless_approved(scenario, pull_in_review):
    pull, first_job = pull_in_review
    assert (scenario.submit_review(pull, "reader", "COMMENTED").exit_code, scenario.pop_call_count()) == (
        3,
        0,
    )
    assert (scenario.rerun_workflow(first_job.trigger, "author").exit_code, scenario.pop_call_count()) == (
        3,
        10,
    )
    scenario.add_review(pull, "maintainer")
    assert (scenario.rerun_workflow(first_job.trigger, "author").exit_code, scenario.pop_call_count()) == (
        0,
        0,
    )


@pytest.mark.slow
def test_review_run_waits_for_run_in_progress(scenario, monkeypatch):
    pull = scenario.create_pull(loosen_policy)
    opened_trigger = scenario.create_pull_trigger(pull)
    opened_trigger.workflow_run["status"] = "in_progress"
    finished_job = scenario.run_job(opened_trigger)
    artifact = scenario.github.artifacts.pop()

    def finish_run(seconds):
        scenario.github.artifacts.append(artifact)
        opened_trigger.workflow_run["status"] = "completed"

    monkeypatch.setattr(previous_runs, "sleep", finish_run)
    job = scenario.submit_review(pull, "maintainer")
    assert (job.exit_code, scenario.pop_call_count()) == (0, 10)
    assert job.manifest["links"]["derived_from"] == [finished_job.manifest["run_id"]]


@pytest.mark.slow
@pytest.mark.parametrize("first_to_start", ["opened", "labeled"])
def test_pull_request_opened_with_label_is_evaluated_once(scenario, monkeypatch, first_to_start):
    pull = scenario.create_pull()
    opened_trigger, label_trigger = (
        scenario.create_pull_trigger(pull),
        scenario.create_label_trigger(pull, "author", name="bug"),
    )
    if first_to_start == "opened":
        # The `opened` run starts while the `labeled` run is waiting.
        def finish_run(seconds):
            monkeypatch.setattr(previous_runs, "sleep", lambda seconds: None)
            scenario.run_workflow(opened_trigger)

        monkeypatch.setattr(previous_runs, "sleep", finish_run)
    scenario.run_workflow(label_trigger)
    if opened_trigger.workflow_run["status"] == "queued":
        scenario.run_workflow(opened_trigger)
    assert (scenario.can_merge(pull), scenario.pop_call_count()) == (True, 10)


@pytest.mark.slow
def test_review_during_second_evaluation_uses_its_evidence(scenario, monkeypatch):
    pull, first_job = scenario.open_pull(make_target_flaky)
    second_trigger = scenario.create_pull_trigger(pull, action="reopened")
    second_trigger.workflow_run["status"] = "in_progress"
    monkeypatch.setattr(
        previous_runs,
        "sleep",
        lambda _: scenario.run_workflow(second_trigger, lambda t: scenario.run_job(t, env={"BAD": "5"})),
    )
    assert (first_job.exit_code, scenario.submit_review(pull, "maintainer").exit_code) == (0, 1)


@pytest.fixture
def stacked_pull(scenario):
    """A harmless pull request whose base branch loosens the policy, and its first job."""
    scenario.project.run_git("checkout", "-q", "-b", "lax")
    loosen_policy(scenario.project)
    base_sha = scenario.project.commit_all()
    pull = scenario.create_pull()
    pull.raw["base"].update(ref="lax", sha=base_sha)
    pull.raw["head"]["sha"] = base_sha
    scenario.commit_to_pull(pull, lambda project: None)
    job = scenario.run_workflow(scenario.create_pull_trigger(pull))
    assert job.exit_code == 0
    return pull, job


@pytest.mark.slow
def test_retargeting_invalidates_evidence_test_merge_and_previous_run(scenario, stacked_pull):
    pull, first_job = stacked_pull
    edited_trigger = scenario.create_retarget_trigger(pull, "main")
    scenario.github.faults["repos/compare-commits-with-basehead"] = [Reply({}, 403)]
    assert scenario.run_job(edited_trigger).exit_code == 2
    rerun_job = scenario.rerun_workflow(first_job.trigger, "author")
    assert rerun_job.exit_code == 2
    assert "the base is now main" in rerun_job.summary

    job = scenario.run_workflow(edited_trigger)
    assert (job.exit_code, job.get_check("base.changes")["status"]) == (3, "review")
    assert scenario.rerun_workflow(first_job.trigger, "author").exit_code == 3


@pytest.mark.slow
def test_retargeting_invalidates_approval(scenario, stacked_pull):
    pull, _ = stacked_pull
    scenario.add_review(pull, "maintainer")
    scenario.create_label_trigger(pull, "maintainer")
    edited_trigger = scenario.create_retarget_trigger(pull, "main")
    edited_trigger.sha = scenario.create_merge_commit(pull)
    assert scenario.run_workflow(edited_trigger).exit_code == 3
    for via in ("review", "label"):
        assert f"The {via} by maintainer was for another base branch" in pull.comment
    assert scenario.submit_review(pull, "maintainer").exit_code == 0


@pytest.mark.slow
def test_label_on_merged_pull_request_does_not_change_status_or_comment(scenario):
    pull, _ = scenario.open_pull()
    pull.raw["merged_at"] = scenario.github.advance_clock(seconds=1)
    scenario.project.run_git("merge", "-q", "--squash", pull.head)
    squash_sha, comment = scenario.project.commit_all("Squash"), pull.comment
    scenario.pop_call_count()
    for expected_exit_code in (0, 2):
        label_trigger = scenario.create_label_trigger(pull, "maintainer", name="backport")
        label_trigger.sha = squash_sha
        assert (scenario.run_workflow(label_trigger).exit_code, scenario.pop_call_count()) == (
            expected_exit_code,
            0,
        )
        assert (pull.comment, list(scenario.github.get_status_states(pull.head).values())) == (
            comment,
            ["success"],
        )
        scenario.github.artifacts.clear()


@pytest.mark.slow
def test_merge_queue_requires_review_of_check_not_covered_by_approval(scenario, pull_in_review):
    pull, _ = pull_in_review
    scenario.add_review(pull, "maintainer")
    scenario.project.write_app(wrong=[1, 2, 3])
    scenario.project.commit_all()
    job = scenario.enqueue_pull(pull)
    assert (job.exit_code, job.get_check("base.changes")["status"]) == (3, "waived")
    assert job.get_check("base.rules")["status"] == "review"
    assert "approval does not cover this" in job.summary


@pytest.mark.slow
def test_approved_merge_passes_on_main_and_direct_push_requires_review(empty_scenario):
    scenario = empty_scenario
    scenario.project.write_default_files().write_policy(
        {"metric": "exact_match", "min": 0.95, "on_fail": "review"}, confirm_passes=1
    )
    scenario.project.commit_all()
    pull, job = scenario.open_pull(lambda project: project.write_app(wrong=[1]))
    assert job.exit_code == 3
    scenario.add_review(pull, "maintainer")
    merge_job = scenario.merge_pull(pull)
    assert (merge_job.exit_code, merge_job.approvals[0]["approver"]) == (0, "maintainer")

    # A scheduled run keeps the approval after the pull request's artifact is deleted.
    scenario.github.artifacts.pop()
    assert scenario.run_workflow(scenario.create_push_trigger(example="schedule")).exit_code == 0

    scenario.project.commit_all()
    push_job = scenario.push_branch()
    assert push_job.exit_code == 3
    assert "Open a pull request" in push_job.summary


def make_failing_workflow(scenario):
    return lambda trigger: scenario.run_job(trigger, env={"BAD": "5"})


@pytest.mark.slow
@pytest.mark.parametrize(("fork", "all_jobs"), [(False, True), (True, False), (True, True)])
def test_blocked_pull_request_passing_on_rerun_requires_new_approval(scenario, fork, all_jobs):
    pull = scenario.create_pull(make_target_flaky, fork=fork)
    blocked_job = scenario.run_workflow(scenario.create_pull_trigger(pull), make_failing_workflow(scenario))
    scenario.add_review(pull, "maintainer")
    rerun_jobs = [
        scenario.rerun_workflow(blocked_job.trigger, "maintainer", all_jobs=all_jobs) for _ in range(2)
    ]
    assert (blocked_job.exit_code, [job.exit_code for job in rerun_jobs]) == (1, [3, 3])
    assert "was given before this commit was tried again" in rerun_jobs[0].summary
    scenario.github.advance_clock(days=1)
    assert scenario.submit_review(pull, "maintainer").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("fork", [False, True])
def test_deleting_block_evidence_does_not_restore_previous_approval(scenario, fork):
    pull, _ = scenario.open_pull(
        lambda project: (make_target_flaky(project), loosen_policy(project)), fork=fork
    )
    assert scenario.submit_review(pull, "maintainer").exit_code == 0
    blocked_job = scenario.run_workflow(
        scenario.create_pull_trigger(pull, action="reopened"), make_failing_workflow(scenario)
    )
    assert (blocked_job.exit_code, scenario.rerun_workflow(blocked_job.trigger, "maintainer").exit_code) == (
        1,
        3,
    )


@pytest.mark.slow
def test_unreadable_statuses_do_not_hide_previous_block(scenario):
    blocked_job = scenario.run_workflow(
        scenario.create_pull_trigger(scenario.create_pull(make_target_flaky)), make_failing_workflow(scenario)
    )
    scenario.github.faults["repos/list-commit-statuses-for-ref"] = [Reply({}, 403)] * 9
    assert scenario.rerun_workflow(blocked_job.trigger, "author").exit_code == 3


@pytest.mark.slow
def test_fork_without_baseline_ships_after_following_hint(regression_scenario):
    scenario = regression_scenario
    _, review_job = scenario.open_pull(fork=True)
    assert (review_job.exit_code, "re-run the failed jobs" in review_job.summary) == (3, True)
    scenario.push_branch()
    assert scenario.rerun_workflow(review_job.trigger, "maintainer", all_jobs=False).exit_code == 0


@pytest.mark.slow
def test_blocked_main_commit_requires_review_when_rerun_or_tagged(scenario):
    make_target_flaky(scenario.project)
    scenario.project.write_config(models="none", retrieval="none", privacy="none")
    scenario.project.commit_all()
    blocked_job = scenario.run_workflow(scenario.create_push_trigger(), make_failing_workflow(scenario))
    assert (blocked_job.exit_code, scenario.rerun_workflow(blocked_job.trigger, "author").exit_code) == (1, 3)
    assert scenario.run_workflow(scenario.create_tag_trigger("v1")).exit_code == 3
    assert scenario.merge_pull(scenario.create_pull()).exit_code == 0


@pytest.mark.slow
def test_rerun_clears_block_caused_by_errors(scenario):
    def make_target_raise(project):
        source = (project.path / "app.py").read_text()
        project.write_file(
            "app.py", source.replace("number in WRONG", "1 / (number >= int(os.getenv('BAD', 0))) < 0")
        )

    blocked_job = scenario.run_workflow(
        scenario.create_pull_trigger(scenario.create_pull(make_target_raise)), make_failing_workflow(scenario)
    )
    assert (blocked_job.exit_code, scenario.rerun_workflow(blocked_job.trigger, "author").exit_code) == (1, 0)
