import json
import shutil

import pytest


def make_sharded_workflow(scenario, indexes=(1, 2)):
    def run_workflow(trigger):
        scenario.shard_jobs = [
            scenario.run_job(
                trigger, job="shard", inputs={"shard": f"{n}/2", "matrix": json.dumps({"shard": n})}
            )
            for n in indexes
        ]
        scenario.states_before_merge = set(
            scenario.github.get_status_states(trigger.workflow_run["head_sha"]).values()
        )
        return scenario.run_job(trigger, inputs={"task": "merge"})

    return run_workflow


@pytest.mark.slow
def test_merged_shards_support_verdict_baseline_and_approval(regression_scenario):
    scenario = regression_scenario
    scenario.workflow = make_sharded_workflow(scenario)
    baseline_job = scenario.push_branch()
    assert (baseline_job.exit_code, baseline_job.scorecard["cases"]["total"], scenario.pop_call_count()) == (
        0,
        10,
        30,
    )

    def regress_and_remove_regression_gate(project):
        project.write_app(wrong=[1, 2])
        project.write_policy({"metric": "exact_match", "min": 0.5})

    pull, job = scenario.open_pull(regress_and_remove_regression_gate)
    assert (job.exit_code, job.manifest["baseline"]["run_id"]) == (3, baseline_job.manifest["run_id"])
    assert [
        (shard_job.exit_code, shard_job.outputs.get("decision")) for shard_job in scenario.shard_jobs
    ] == [(0, None)] * 2
    assert scenario.states_before_merge == {"pending"}
    assert "worse than the baseline" in pull.comment

    scenario.pop_call_count()
    assert (
        scenario.submit_review(pull, "maintainer").exit_code,
        scenario.pop_call_count(),
        scenario.can_merge(pull),
    ) == (0, 0, True)


@pytest.mark.slow
def test_missing_shard_fails_merge(scenario):
    pull = scenario.create_pull()
    job = scenario.run_workflow(scenario.create_pull_trigger(pull), make_sharded_workflow(scenario, [2]))
    assert (job.exit_code, job.outputs["decision"]) == (1, "error")
    assert "shard 1 of 2 is missing" in pull.comment
    assert (
        scenario.run_workflow(
            scenario.create_pull_trigger(pull), make_sharded_workflow(scenario, [])
        ).exit_code
        == 2
    )
    assert "uploaded no shard" in pull.comment


def test_shards_of_another_commit_are_rejected(scenario):
    older_trigger = scenario.create_push_trigger()
    shard_job = scenario.run_job(older_trigger, inputs={"shard": "1/1"})
    scenario.project.commit_all()
    newer_trigger = scenario.create_push_trigger()
    scenario.github.artifacts[0]["workflow_run"]["id"] = newer_trigger.workflow_run["id"]
    job = scenario.run_job(newer_trigger, inputs={"task": "merge"})
    assert (shard_job.exit_code, job.exit_code) == (0, 2)
    assert f"not staging evidence of {newer_trigger.sha[:7]}" in job.summary


@pytest.mark.slow
def test_merge_on_enterprise_server_explains_that_shards_must_be_downloaded(scenario):
    scenario.github.enterprise_server = True
    trigger, download_directory = (
        scenario.create_pull_trigger(scenario.create_pull()),
        scenario.directory / "downloads",
    )
    for shard in ("1/2", "2/2"):
        job = scenario.run_job(trigger, job="shard", inputs={"shard": shard}, upload_step=True)
        shutil.copytree(job.bundle, download_directory / job.outputs["artifact-name"])
    (download_directory / "another-artifact").mkdir()
    job = scenario.run_job(trigger, inputs={"task": "merge"})
    assert job.exit_code == 2
    assert "Enterprise Server lists a run's artifacts only after it ends" in job.output
    assert scenario.run_job(trigger, inputs={"task": "merge", "bundle": download_directory}).exit_code == 0
