import random
from contextlib import closing
from datetime import date

import pytest

from raghelm_action.github import commits
from raghelm_action.github.client import Client
from tests.support.fake_github import REPOSITORY
from tests.support.fake_github_scenario import get_job_permissions

RELEASE_PERMISSIONS = get_job_permissions("raghelm") | {"contents": "write"}


@pytest.fixture
def scenario(scenario):
    scenario.project.write_config(models="none", retrieval="none", privacy="none")
    scenario.project.commit_all()
    return scenario


def run_verify_job(scenario, trigger, **inputs):
    return scenario.run_job(
        trigger, {"contents": "write"}, inputs={"task": "verify", **inputs}, checkout=None
    )


@pytest.mark.slow
def test_second_tag_run_adds_asset_and_verify_enforces_its_inputs(scenario):
    tag = scenario.create_tag_trigger("v1.0.0")
    first_job, second_job = (
        scenario.run_job(tag, RELEASE_PERMISSIONS),
        scenario.run_job(tag, RELEASE_PERMISSIONS),
    )
    (release,) = scenario.github.releases
    assert len({asset["name"] for asset in release["assets"]}) == 2

    assert (
        run_verify_job(scenario, tag, **{"manifest-sha256": second_job.outputs["manifest-sha256"]}).exit_code
        == 0
    )
    assert (
        run_verify_job(scenario, tag, **{"manifest-sha256": first_job.outputs["manifest-sha256"]}).exit_code
        == 1
    )
    assert run_verify_job(scenario, tag, bundle=first_job.bundle).exit_code == 0
    assert "not '0000000'" in run_verify_job(scenario, tag, sha="0000000").summary
    assert run_verify_job(scenario, tag, **{"release-candidate": "v9"}).exit_code == 2
    staging_job = scenario.run_job(scenario.create_push_trigger(), inputs={"passes": 1})
    assert (
        "staging evidence, not production" in run_verify_job(scenario, tag, bundle=staging_job.bundle).summary
    )

    release.update(draft=False, published_at=scenario.github.advance_clock())
    post_publish_job = scenario.run_job(tag, RELEASE_PERMISSIONS)
    assert (post_publish_job.exit_code, post_publish_job.manifest["baseline"], len(release["assets"])) == (
        0,
        None,
        2,
    )
    assert "Could not attach the evidence" in post_publish_job.warnings


def test_blocked_tag_creates_no_release_and_fails_verify(scenario):
    scenario.project.write_app(wrong=range(5))
    scenario.project.commit_all()
    tag = scenario.create_tag_trigger("v1.0.0")
    job = scenario.run_job(tag, RELEASE_PERMISSIONS)
    assert (job.exit_code, scenario.github.releases) == (1, [])
    assert run_verify_job(scenario, tag, bundle=job.bundle).exit_code == 1


@pytest.mark.slow
def test_release_baseline_is_an_ancestor_release(scenario):
    run_ids = {}
    for name in ("v1.0.0", "v2.0.0"):
        scenario.project.commit_all(name)
        run_ids[name] = scenario.run_job(scenario.create_tag_trigger(name), RELEASE_PERMISSIONS).manifest[
            "run_id"
        ]
        scenario.github.releases[-1].update(
            draft=False, published_at=scenario.github.advance_clock(seconds=1)
        )
    scenario.project.run_git("checkout", "-q", "-b", "fix", "v1.0.0")
    scenario.project.commit_all("Fix")
    tag = scenario.create_tag_trigger("v1.0.1")
    assert scenario.run_job(tag, RELEASE_PERMISSIONS).manifest["baseline"]["run_id"] == run_ids["v1.0.0"]

    scenario.github.artifacts.clear()
    scenario.github.blobs[scenario.github.releases[0]["assets"][0]["id"]] = b"damaged"
    job = scenario.run_job(tag, RELEASE_PERMISSIONS)
    assert (job.exit_code, job.manifest["baseline"]) == (0, None)
    assert "Could not read the last release" in job.warnings

    # With a regression gate, skipping the unreadable release could hide a regression.
    scenario.github.artifacts.clear()
    scenario.project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.1})
    scenario.project.commit_all()
    job = scenario.run_job(scenario.create_tag_trigger("v1.0.2"), RELEASE_PERMISSIONS)
    assert (job.exit_code, "the evidence of v1.0.0 cannot be read" in job.summary) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("is_published", [False, True])
def test_tag_baseline_is_nearest_release_even_if_older_is_published_or_rerun(scenario, is_published):
    scenario.project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.1})
    jobs = []
    for tag, wrong in (("v1", [1, 2]), ("v2", [])):
        scenario.project.write_app(wrong=wrong)
        scenario.project.commit_all()
        jobs.append(scenario.run_job(scenario.create_tag_trigger(tag), RELEASE_PERMISSIONS))
    if is_published:
        scenario.github.releases[0].update(draft=False, published_at=scenario.github.advance_clock())
    else:
        scenario.run_job(jobs[0].trigger)
    scenario.project.write_app(wrong=[1, 2])
    scenario.project.commit_all()
    job = scenario.run_job(scenario.create_tag_trigger("v3"))
    assert (job.exit_code, job.manifest["baseline"]["run_id"]) == (3, jobs[1].manifest["run_id"])


@pytest.mark.slow
def test_tag_baseline_is_nearest_release_whatever_the_publication_order(scenario):
    """v0 is on an unrelated history, v1 is published after v2, and no artifact remains."""
    project, github = scenario.project, scenario.github
    project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.1})
    run_ids = {}
    for tag, wrong in (("v0", []), ("v1", [1, 2]), ("v2", [])):
        if tag == "v1":
            project.run_git("update-ref", "-d", "HEAD")
        project.write_app(wrong=wrong)
        project.commit_all()
        job = scenario.run_job(scenario.create_tag_trigger(tag), RELEASE_PERMISSIONS)
        run_ids[tag] = job.manifest["run_id"]
        github.artifacts.clear()
    for index in (0, 2, 1):
        github.releases[index].update(draft=False, published_at=github.advance_clock(seconds=1))
    project.write_app(wrong=[1, 2])
    project.commit_all()
    job = scenario.run_job(scenario.create_tag_trigger("v3"))
    assert (job.exit_code, job.manifest["baseline"]["run_id"]) == (3, run_ids["v2"])


@pytest.mark.slow
@pytest.mark.parametrize("has_assets", [False, True])
def test_request_count_does_not_grow_with_release_count(scenario, has_assets):
    project, github = scenario.project, scenario.github
    project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.1})
    tags = []
    for number in range(30):
        project.run_git("commit", "-qa", "--allow-empty", "-m", number)
        tags.append(scenario.create_tag_trigger(f"v{number}"))
    last_job = scenario.run_job(tags.pop(), RELEASE_PERMISSIONS)
    (last_release,), (last_artifact,) = github.releases, github.artifacts
    last_release.update(
        draft=False, published_at=github.advance_clock(), assets=last_release["assets"] * has_assets
    )
    for tag in tags:
        github.releases.append(last_release | {"tag_name": tag.workflow_run["head_branch"]})
        github.add_artifact(tag.workflow_run, last_artifact["name"], b"never fetched")

    for create_trigger in (lambda: scenario.create_tag_trigger("v30"), scenario.create_push_trigger):
        project.commit_all()
        github.remaining_requests = 25
        job = scenario.run_job(create_trigger())
        assert (job.exit_code, job.warnings) == (0, "")
        assert job.manifest["baseline"]["git_sha"] in (
            last_job.trigger.sha,
            project.run_git("rev-parse", "v30^0"),
        )


@pytest.mark.slow
@pytest.mark.parametrize("max_commits", [3, 1000])
def test_nearest_ancestors_are_ordered_by_distance_in_merged_history(scenario, monkeypatch, max_commits):
    """Commit dates, by which the API lists commits, do not give that order."""
    monkeypatch.setattr(commits, "_MAX_COMMITS", max_commits)
    project, rng = scenario.project, random.Random(5)
    shas = project.run_git("rev-list", "--reverse", "HEAD").split()
    for number in range(24):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{4_000_000_000 + number} +0000")
        parents = [f"-p{sha}" for sha in dict.fromkeys(rng.choices(shas[-6:], k=2))]
        shas.append(project.run_git("commit-tree", "HEAD^{tree}", *parents, "-m", number))
    ancestors = project.run_git("rev-list", shas[-1]).split()[1:]
    distances = {sha: int(project.run_git("rev-list", "--count", f"{sha}..{shas[-1]}")) for sha in ancestors}
    client = Client(scenario.github.api_url, REPOSITORY, scenario.github.create_token({"contents": "read"}))

    with closing(client):
        nearest_distances = [distances[sha] for sha in commits.iter_nearest_ancestors(client, shas[-1], shas)]

    assert nearest_distances == sorted(distances.values()) != list(distances.values())
    assert len(ancestors) < len(shas) - 1


@pytest.mark.slow
def test_cumulative_regression_puts_tag_in_review_until_waiver_is_approved(scenario):
    """The token has no permission to create a release."""
    gate = {"metric": "exact_match", "min": 0.5, "max_regression": 0.15}
    scenario.project.write_policy(gate)
    scenario.project.commit_all()
    scenario.push_branch()
    first_job = scenario.run_workflow(scenario.create_tag_trigger("v1"))
    for wrong in ([1], [1, 2]):
        pull, job = scenario.open_pull(lambda project, wrong=wrong: project.write_app(wrong=wrong))
        assert (job.exit_code, scenario.merge_pull(pull).exit_code) == (0, 0)
    job = scenario.run_workflow(scenario.create_tag_trigger("v2"))
    assert (first_job.exit_code, job.exit_code, job.manifest["baseline"]["run_id"]) == (
        0,
        3,
        first_job.manifest["run_id"],
    )
    assert "Then tag the commit that merges it" in job.summary

    waiver = {"gate": "exact_match", "reason": "Accepted", "owner": "search", "expires": date(2999, 1, 1)}
    pull, _ = scenario.open_pull(lambda project: project.write_policy(gate, waivers=[waiver]))
    assert (scenario.submit_review(pull, "maintainer").exit_code, scenario.merge_pull(pull).exit_code) == (
        0,
        0,
    )
    assert scenario.run_workflow(scenario.create_tag_trigger("v2.1")).exit_code == 0


@pytest.mark.slow
def test_first_tag_uses_nearest_ancestor_baseline(scenario):
    scenario.project.write_policy(
        {"metric": "exact_match", "max_regression": 0.1}, {"metric": "f1", "min": 0.5}
    )
    scenario.project.commit_all()
    assert scenario.run_workflow(scenario.create_tag_trigger("v0")).exit_code == 3
    baseline_job = scenario.push_branch()
    scenario.merge_pull(scenario.create_pull())
    job = scenario.run_workflow(scenario.create_tag_trigger("v1"))
    assert (job.exit_code, job.manifest["baseline"]["run_id"]) == (0, baseline_job.manifest["run_id"])
