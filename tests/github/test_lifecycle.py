"""End-to-end tests of one repository, from the first installation to the second release."""

from fnmatch import fnmatch

import pytest
import yaml

from tests.support.fake_github import make_user
from tests.support.fake_github_scenario import get_job_permissions
from tests.support.fake_github_workflows import read_documented_workflows
from tests.support.project import ROOT

STATUS_CONTEXT = "raghelm: raghelm.yaml"
PROVENANCE_DECLARATIONS = {"models": "none", "retrieval": "none", "privacy": "none"}


def install_raghelm(project):
    project.write_default_files()
    project.write_config(**PROVENANCE_DECLARATIONS)


def loosen_policy(project):
    project.write_policy({"metric": "exact_match", "min": 0.4, "max_regression": "auto"})


@pytest.mark.slow
def test_lifecycle_from_installation_to_second_release(empty_scenario):
    scenario, github = empty_scenario, empty_scenario.github
    github.page_size = 2
    scenario.project.commit_all("Start")

    # First installation: the base has no rules and no baseline.
    pull, job = scenario.open_pull(install_raghelm)
    assert (job.exit_code, job.get_check("baseline")["status"], scenario.pop_call_count()) == (
        0,
        "skipped",
        10,
    )
    assert "raghelm: ship" in pull.comment

    # The merge records the baseline, with a second trial to estimate its variance.
    baseline_job = scenario.merge_pull(pull)
    assert (baseline_job.exit_code, baseline_job.scorecard["passes"], scenario.pop_call_count()) == (0, 2, 20)
    assert github.get_status_states(baseline_job.trigger.sha) == {f"{STATUS_CONTEXT} (branch)": "success"}

    # A harmless change finds the baseline from a depth-1 checkout.
    pull, job = scenario.open_pull(lambda project: project.write_file("README.md", "Hello"))
    source = job.manifest["source_control"]
    assert (job.exit_code, job.warnings) == (0, "")
    assert job.manifest["baseline"]["run_id"] == baseline_job.manifest["run_id"]
    assert (source["head_sha"], source["git_sha"], source["dirty"]) == (pull.head, job.trigger.sha, False)
    assert github.get_status_states(pull.head) == {STATUS_CONTEXT: "success"}
    assert job.outputs["decision"] == "ship"
    assert "raghelm: ship" in job.summary

    # A regression blocks and updates the same comment. An approval does not clear it.
    job = scenario.push_to_pull(pull, lambda project: project.write_app(wrong=[3, 4]))
    assert (job.exit_code, github.get_status_states(pull.head)) == (1, {STATUS_CONTEXT: "failure"})
    assert "raghelm: block" in pull.comment
    assert [(a["file"], a["line"]) for a in job.get_annotations("error")] == [("raghelm.policy.yaml", "2")]
    assert [(a["file"], a["line"]) for a in job.get_annotations("notice")] == [
        ("cases.jsonl", n) for n in "45"
    ]
    scenario.pop_call_count()
    assert (
        scenario.submit_review(pull, "maintainer").exit_code,
        scenario.pop_call_count(),
        scenario.can_merge(pull),
    ) == (1, 0, False)

    # A looser policy requires review.
    pull, review_job = scenario.open_pull(loosen_policy)
    assert (review_job.exit_code, review_job.get_check("base.changes")["status"]) == (3, "review")
    assert f"an approving review of {pull.head[:7]}" in pull.comment

    # The approval makes no target calls, records the approver, and makes the previous run pass too.
    scenario.pop_call_count()
    job = scenario.submit_review(pull, "maintainer")
    assert (job.exit_code, scenario.pop_call_count(), scenario.can_merge(pull)) == (0, 0, True)
    assert job.manifest["links"]["derived_from"] == [review_job.manifest["run_id"]]
    assert [(a["approver"], a["head_sha"]) for a in job.approvals] == [("maintainer", pull.head)]
    assert scenario.project.run_cli("verify", job.bundle, "--sha", pull.head).exit_code == 0
    assert github.get_status_states(pull.head) == {STATUS_CONTEXT: "success"}
    assert "approved by maintainer" in pull.comment

    # A later push invalidates the approval.
    assert (scenario.push_to_pull(pull).exit_code, scenario.can_merge(pull)) == (3, False)
    assert "The review by maintainer is of another commit" in pull.comment

    # A fork gets the same verdict with a read-only token, and its comment from workflow_run.
    fork_pull, job = scenario.open_pull(lambda project: project.write_app(wrong=[1, 2]), fork=True)
    assert (job.exit_code, fork_pull.comments, github.get_status_states(fork_pull.head)) == (1, [], {})
    assert "raghelm: block" in job.summary
    assert "Could not post the comment: GitHub answered 403" in job.warnings
    assert (
        scenario.run_comment_workflow(job.trigger, {"actions": "write", "pull-requests": "write"}).exit_code
        == 0
    )
    assert "raghelm: block" in fork_pull.comment

    # The approval also applies in the merge queue.
    assert scenario.submit_review(pull, "maintainer").exit_code == 0
    job = scenario.enqueue_pull(pull)
    assert (job.exit_code, job.get_check("base.changes")["status"]) == (0, "waived")
    assert github.get_status_states(job.trigger.sha) == {STATUS_CONTEXT: "success"}
    assert scenario.merge_pull(pull).exit_code == 0

    # A tag produces production evidence, attached to a draft release.
    release_permissions = get_job_permissions("raghelm") | {"contents": "write"}
    first_job = scenario.run_job(scenario.create_tag_trigger("v1.0.0"), release_permissions)
    (release,) = github.releases
    assert (first_job.exit_code, first_job.manifest["mode"], first_job.manifest["release_candidate"]) == (
        0,
        "production",
        "v1.0.0",
    )
    assert (release["tag_name"], release["draft"], len(release["assets"])) == ("v1.0.0", True, 1)
    release.update(draft=False, published_at=github.advance_clock())

    # A deploy job verifies it, with no checkout.
    deploy_job = scenario.run_job(
        first_job.trigger, {"contents": "read"}, inputs={"task": "verify"}, checkout=None
    )
    assert (deploy_job.exit_code, deploy_job.outputs["manifest-sha256"]) == (
        0,
        first_job.outputs["manifest-sha256"],
    )

    # The next tag requires review because of a regression since that release.
    scenario.project.write_app(wrong=[1, 2])
    scenario.project.commit_all()
    second_job = scenario.run_job(scenario.create_tag_trigger("v1.1.0"), release_permissions)
    assert (second_job.exit_code, second_job.manifest["baseline"]["role"]) == (3, "release")
    assert round(second_job.scorecard["comparisons"]["exact_match"]["change"], 6) == -0.2
    assert "v1.0.0" in second_job.summary


def load_workflow(scenario, text):
    """Return a function that runs the single-job workflow `text` with its permissions and inputs, and asserts
    that the event matches its filters.
    """
    workflow = yaml.safe_load(text)
    events, (job,) = workflow[True], workflow["jobs"].values()
    checkout_step, gate_step = job["steps"]
    assert (checkout_step["uses"].partition("@")[0], gate_step["uses"]) == (
        "actions/checkout",
        "greynewell/raghelm-action@v1",
    )

    def run_workflow(trigger):
        filters = events[trigger.name] or {}
        if trigger.name == "push":
            _, kind, name = trigger.ref.split("/", 2)
            assert any(
                fnmatch(name, pattern) for pattern in filters["tags" if kind == "tags" else "branches"]
            )
        if trigger.name == "pull_request":
            assert trigger.payload["action"] in filters.get("types", ["opened", "synchronize", "reopened"])
        return scenario.run_job(trigger, job["permissions"], inputs=gate_step.get("with"))

    return run_workflow


@pytest.mark.slow
def test_readme_workflow_supports_sole_maintainer(empty_scenario):
    scenario, github = empty_scenario, empty_scenario.github
    github.owner, github.collaborators = make_user("author"), {"author": "admin"}
    scenario.workflow, scenario.has_rerun_job = (
        load_workflow(scenario, read_documented_workflows()["README-0"]),
        False,
    )
    assert f"`{STATUS_CONTEXT}`" in (ROOT / "README.md").read_text()
    scenario.project.commit_all("Start")

    pull, first_job = scenario.open_pull(install_raghelm)
    baseline_job = scenario.merge_pull(pull)
    assert (first_job.exit_code, baseline_job.exit_code, first_job.warnings + baseline_job.warnings) == (
        0,
        0,
        "",
    )

    pull, job = scenario.open_pull(lambda project: project.write_app(wrong=[3, 4]))
    assert (job.exit_code, job.manifest["baseline"]["run_id"]) == (1, baseline_job.manifest["run_id"])
    assert (scenario.label_pull(pull, "author").exit_code, github.get_status_states(pull.head)) == (
        1,
        {STATUS_CONTEXT: "failure"},
    )

    pull, job = scenario.open_pull(loosen_policy)
    assert (job.exit_code, github.get_status_states(pull.head)) == (3, {STATUS_CONTEXT: "failure"})
    scenario.pop_call_count()
    assert (
        scenario.label_pull(pull, "author").exit_code,
        scenario.pop_call_count(),
        github.get_status_states(pull.head),
    ) == (
        0,
        0,
        {STATUS_CONTEXT: "success"},
    )
    scenario.label_pull(pull, "author", action="unlabeled")
    assert github.get_status_states(pull.head) == {STATUS_CONTEXT: "failure"}
    assert (scenario.label_pull(pull, "author").exit_code, scenario.merge_pull(pull).exit_code) == (0, 0)

    tag_job = scenario.run_workflow(scenario.create_tag_trigger("v1.0.0"))
    assert (tag_job.exit_code, tag_job.manifest["mode"], tag_job.warnings) == (0, "production", "")
    assert github.artifacts[0]["name"].startswith("raghelm-release-")
