"""The reference on GitHub, where push and scheduled runs are compared with it."""

import pytest

from tests.support.fake_github import make_error_reply
from tests.support.fake_github_scenario import get_job_permissions
from tests.support.main_branch import get_outcome

pytestmark = pytest.mark.slow

DRIFTING_CODE = """
WRONG += range(int(os.environ.get("PROVIDER_WRONG_COUNT", 0)))
"""


@pytest.fixture
def scenario(regression_scenario):
    return regression_scenario


def expire_artifacts(scenario, keep=0):
    """Expire all but the `keep` newest artifacts."""
    for artifact in scenario.github.artifacts[keep:]:
        artifact["expired"] = True


def test_drift_stays_red_until_waived(scenario, monkeypatch):
    project = scenario.project
    project.write_file("app.py", (project.path / "app.py").read_text() + DRIFTING_CODE)
    project.commit_all()
    assert scenario.push_branch().exit_code == 0
    monkeypatch.setenv("PROVIDER_WRONG_COUNT", "3")
    drift = scenario.push_branch()
    assert get_outcome(drift) == (3, "drift")

    pull, job = scenario.open_pull(lambda project: project.write_file("README.md", "Text"))
    assert get_outcome(job) == (3, "inherited")
    assert scenario.submit_review(pull, "maintainer").exit_code == 0
    # The approval was for the change, and does not accept the drift.
    assert get_outcome(scenario.merge_pull(pull)) == (3, "cumulative_regression")
    expire_artifacts(scenario, keep=1)
    assert scenario.push_branch().exit_code == 3

    policy = (project.path / "raghelm.policy.yaml").read_text() + drift.summary.split("```\n")[1]
    pull, job = scenario.open_pull(lambda project: project.write_file("raghelm.policy.yaml", policy))
    assert (job.exit_code, scenario.submit_review(pull, "maintainer").exit_code) == (3, 0)
    assert scenario.merge_pull(pull).exit_code == 0
    assert scenario.open_pull()[1].exit_code == 0


def test_approval_moves_reference_down_but_covers_no_further_drop(scenario, monkeypatch):
    project = scenario.project
    project.write_policy({"metric": "exact_match", "min": 0.1, "max_regression": "auto", "on_fail": "review"})
    project.commit_all()
    scenario.push_branch()

    def change(project):
        project.write_app(wrong=[7, 8, 9])
        project.write_file("app.py", (project.path / "app.py").read_text() + DRIFTING_CODE)

    pull, _ = scenario.open_pull(change)
    scenario.submit_review(pull, "maintainer")
    assert get_outcome(scenario.merge_pull(pull)) == (0, "approved")
    assert get_outcome(scenario.push_branch()) == (0, "no_regression")
    monkeypatch.setenv("PROVIDER_WRONG_COUNT", "3")
    assert get_outcome(scenario.push_branch()) == (3, "drift")


@pytest.mark.parametrize(
    ("wrong_count", "outcome"), [(3, (0, "approved")), (6, (3, "cumulative_regression"))]
)
def test_approval_outlives_a_failed_run_of_its_merge(scenario, wrong_count, outcome):
    project = scenario.project
    project.write_policy({"metric": "exact_match", "min": 0.1, "max_regression": "auto", "on_fail": "review"})
    project.commit_all()
    scenario.push_branch()
    pull, _ = scenario.open_pull(lambda project: project.write_app(wrong=range(3)))
    scenario.submit_review(pull, "maintainer")
    scenario.github.faults["actions/list-artifacts-for-repo"] = [make_error_reply(403, "Forbidden")]
    assert scenario.merge_pull(pull).exit_code == 2
    project.write_app(wrong=range(wrong_count))
    project.commit_all()
    assert get_outcome(scenario.push_branch()) == outcome


@pytest.mark.parametrize(
    "operation", ["actions/list-artifacts-for-repo", "actions/download-artifact", "repos/list-commits"]
)
def test_push_that_cannot_read_reference_has_no_verdict(scenario, operation):
    scenario.push_branch()
    scenario.project.write_app(wrong=range(3))
    scenario.project.commit_all()
    scenario.github.faults[operation] = [make_error_reply(403, "Forbidden")] * 5
    job = scenario.push_branch()
    assert (job.exit_code, "the reference cannot be read" in job.summary) == (2, True)


def test_reference_that_expired_starts_again_only_with_an_approval(scenario):
    scenario.push_branch()
    expire_artifacts(scenario)
    scenario.project.write_app(wrong=range(3))
    for _ in range(2):
        scenario.project.commit_all()
        job = scenario.push_branch()
        assert (get_outcome(job), "waivers:" in job.summary) == ((3, "reference_missing"), True)
    pull, job = scenario.open_pull()
    assert (job.exit_code, scenario.submit_review(pull, "maintainer").exit_code) == (3, 0)
    assert scenario.merge_pull(pull).exit_code == 0
    assert scenario.open_pull()[1].exit_code == 0


@pytest.mark.parametrize("has_asset", [False, True])
def test_release_after_artifacts_expire(scenario, has_asset):
    project = scenario.project
    project.write_config(models="none", retrieval="none", privacy="none")
    project.commit_all()
    permissions = get_job_permissions("raghelm") | ({"contents": "write"} if has_asset else {})
    assert scenario.run_job(scenario.create_tag_trigger("v1"), permissions).exit_code == 0
    for release in scenario.github.releases:
        release.update(draft=False, published_at=scenario.github.advance_clock())
    expire_artifacts(scenario)
    project.write_app(wrong=range(3))
    project.commit_all()
    if has_asset:
        assert get_outcome(scenario.push_branch()) == (3, "cumulative_regression")
    else:
        assert get_outcome(scenario.run_job(scenario.create_tag_trigger("v2"))) == (3, "release_missing")
