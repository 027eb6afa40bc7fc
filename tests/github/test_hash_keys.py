"""The Action's shallow checkout has the hash key of a full clone, and recovers that of an earlier run."""

import pytest

from tests.support.project import make_numbered_cases


@pytest.mark.slow
def test_shallow_checkout_pairs_for_a_fork_and_after_a_change_of_key(regression_scenario):
    scenario, project = regression_scenario, regression_scenario.project
    project.write_file("cases.jsonl", [case | {"id": None} for case in make_numbered_cases(10)])
    project.commit_all()
    key_id = scenario.push_branch().manifest["hash_key"]["id"]
    local_run = project.run_suite("--limit", 1, env={"CALL_LOG": str(scenario.call_log)})
    assert local_run.manifest["hash_key"]["id"] == key_id
    _, job = scenario.open_pull(fork=True)
    assert (job.exit_code, job.manifest["hash_key"]["id"]) == (0, key_id)

    # The baseline's commit is now behind the base, so the checkout lacks it.
    project.write_config(suite={"cases": "cases.jsonl", "salt": "0f3a9c1d5e7b2468"})
    project.commit_all()
    _, job = scenario.open_pull(lambda project: project.write_app(wrong=range(4)))
    assert job.manifest["hash_key"]["id"] != key_id
    assert job.get_check("exact_match")["comparison"]["paired"] == 10
    assert job.exit_code == 1
