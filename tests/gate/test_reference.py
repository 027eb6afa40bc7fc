"""The reference: no drop becomes the level that later runs are compared with, unless someone accepts it."""

import json
import shutil

import pytest

from tests.support.main_branch import GATE, get_level, get_outcome
from tests.support.project import Project, make_numbered_cases

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("has_store", [False, True], ids=["local", "store"])
def test_provider_drift_is_reported_on_main_and_inherited_by_changes(
    branch, tmp_path, monkeypatch, has_store
):
    if has_store:
        monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", str(tmp_path / "store.sqlite3"))

    def clear_local_runs():
        if has_store:
            shutil.rmtree(branch.project.path / ".raghelm")

    first_commit = branch.run("--passes", 2).manifest["source_control"]["git_sha"]
    clear_local_runs()
    branch.provider_wrong = range(15)
    drift = branch.run()
    assert get_outcome(drift) == (3, "drift")
    drift_date = drift.manifest["created_at"][:10]
    assert first_commit[:7] in drift.scorecard["reason"]
    assert drift.scorecard["diagnosis"]["worse"]["total"] == 15
    clear_local_runs()
    assert get_outcome(branch.push()) == (3, "cumulative_regression")
    clear_local_runs()
    inherited = branch.propose()
    assert get_outcome(inherited) == (3, "inherited")
    assert f"since {first_commit[:7]} on {drift_date}" in inherited.scorecard["reason"]
    assert branch.project.run_cli("verify", inherited.bundle).exit_code == 3
    if has_store:
        history = branch.project.run_cli("history", "--json").stdout
        assert json.loads(history)[0]["reference"] == {"exact_match": 1}
        assert "Reference" in branch.project.run_cli("history").stdout
    else:
        assert get_outcome(branch.propose(range(90, 95))) == (1, "regressed")
        branch.provider_wrong = []
        assert get_outcome(branch.propose(range(85, 100))) == (1, "regressed")
        assert get_outcome(branch.run()) == (0, "no_regression")
        assert get_outcome(branch.propose(range(15))) == (1, "regressed")


def test_outage_of_base_explains_nothing(branch):
    branch.run("--passes", 2)
    assert branch.run(env={"PROVIDER_DOWN": "1"}).exit_code == 1
    assert "no failing gate that a waiver can accept" in branch.waive().stderr
    assert get_outcome(branch.propose(range(1, 60))) == (1, "regressed")


def test_small_drops_add_up_until_waived(branch):
    branch.run("--passes", 2)
    assert [branch.push(range(count)).exit_code for count in (2, 4)] == [0, 0]
    # The four points were already there when this commit was accepted.
    assert get_outcome(branch.run()) == (0, "noise")
    branch.provider_wrong = range(95, 98)
    assert get_outcome(branch.run()) == (3, "drift")
    branch.provider_wrong = []
    assert branch.push(range(5)).exit_code == 0
    assert get_outcome(branch.propose(range(6))) == (3, "cumulative_regression")
    red_main = branch.push(range(6))
    assert (get_outcome(red_main), get_level(red_main)) == ((3, "cumulative_regression"), 1)
    assert "\nwaivers:\n  - {gate: exact_match, value: 0.94, reason: WHY, owner: WHO}\n" in red_main.stdout

    assert branch.waive().exit_code == 0
    assert branch.push().get_check("exact_match")["status"] == "waived"
    branch.project.write_policy(GATE)
    after_removal = branch.push()
    assert (after_removal.exit_code, get_level(after_removal)) == (0, 0.94)


def test_improvement_raises_reference_and_new_cases_join_it(branch):
    branch.push(range(20))
    assert get_level(branch.push(range(10))) == 0.8
    cases = [{**case, "relevant_ids": None} for case in make_numbered_cases(120)]
    cases[50]["expected_answer"] = "edited"
    branch.project.write_file("cases.jsonl", cases[:90] + cases[100:])
    edited = branch.push()
    assert (edited.exit_code, edited.get_check("exact_match")["reference"]["paired"]) == (0, 89)
    broken_new_cases = branch.push([*range(10), *range(100, 120)])
    assert get_outcome(broken_new_cases) == (3, "cumulative_regression")

    branch.project.write_file("cases.jsonl", [case | {"metadata": {"version": 2}} for case in cases])
    assert get_outcome(branch.push()) == (3, "not_compared")
    branch.waive()
    assert branch.push().exit_code == 0


def test_merge_keeps_each_lines_gain_and_each_accepted_drop(branch):
    project = branch.project
    cases = make_numbered_cases(100)
    project.write_file(
        "cases.jsonl",
        [
            case | {"relevant_ids": None, "tags": ["low" if index < 50 else "high"]}
            for index, case in enumerate(cases)
        ],
    )
    gates = [GATE | {"tag": tag} for tag in ("low", "high")]
    project.write_policy(*gates)
    branch.push(range(10))
    project.run_git("switch", "-qc", "cheaper")
    project.write_policy(
        *gates, waivers=[{"gate": "exact_match[high]", "value": 0.8, "reason": "-", "owner": "ml"}]
    )
    branch.provider_wrong = range(90, 100)
    assert branch.push().exit_code == 0
    project.write_policy(*gates)
    branch.commit()
    project.run_git("switch", "-q", "main")
    branch.provider_wrong = []
    assert branch.push([]).exit_code == 0
    project.run_git("merge", "-q", "--no-edit", "cheaper")
    branch.provider_wrong = range(90, 100)
    merged = branch.run()
    assert (
        merged.exit_code,
        get_level(merged, "exact_match[low]"),
        get_level(merged, "exact_match[high]"),
    ) == (0, 1, 0.8)


def test_run_against_an_old_base_does_not_reset_the_reference(branch):
    old_commit = branch.commit(range(30))
    branch.run()
    assert branch.push([]).exit_code == 0
    branch.commit(range(30))
    assert branch.run("--base", old_commit).exit_code == 0
    assert get_outcome(branch.push()) == (3, "cumulative_regression")


def test_merge_does_not_reopen_a_waiver(branch):
    project = branch.project
    branch.push(range(10))
    project.run_git("switch", "-qc", "cheaper")
    waiver = {"gate": "exact_match", "expires": "2999-01-01", "reason": "-", "owner": "ml"}
    project.write_policy(GATE, waivers=[waiver])
    assert branch.push().exit_code == 0
    project.run_git("switch", "-q", "main")
    assert branch.push([]).exit_code == 0
    project.run_git("merge", "-q", "--no-edit", "cheaper")
    result = branch.push(range(50))
    assert (result.exit_code, "was for an earlier drop" in result.output) == (3, True)


def test_reused_scores_do_not_hide_that_the_base_is_worse(branch):
    project = branch.project
    project.write_config({"python": "app:answer", "concurrency": 1, "paths": ["wrong.json"]})
    branch.push()
    branch.provider_wrong = range(15)
    assert get_outcome(branch.run()) == (3, "drift")
    branch.commit()
    reused = branch.run("--base", "HEAD~1")
    assert (reused.exit_code, bool(reused.manifest["eval"]["reused_from"])) == (0, True)
    assert get_outcome(branch.propose([0])) == (3, "inherited")


def test_blocked_commit_is_not_accepted_by_running_it_another_way(branch):
    old_commit = branch.push(range(50)).manifest["source_control"]["git_sha"]
    branch.push([])
    branch.commit(range(50))
    assert get_outcome(branch.run(mode="local")) == (3, "cumulative_regression")
    assert get_outcome(branch.run()) == (3, "cumulative_regression")
    assert branch.run("--base", old_commit).exit_code == 0
    assert get_outcome(branch.push(mode="production")) == (3, "cumulative_regression")


def test_local_evidence_can_stop_a_staging_run_but_cannot_serve_it(branch):
    branch.provider_wrong = range(10)
    branch.run("--passes", 2, mode="local")
    change = branch.propose()
    assert get_outcome(change) == (3, "not_compared")
    assert "it is local evidence" in change.stdout
    assert "`raghelm run --passes 3 --mode staging`" in change.stdout
    assert get_outcome(branch.push(range(50), mode="production")) == (3, "cumulative_regression")
    assert branch.push(range(11)).exit_code == 0
    assert get_level(branch.push()) == 0.89


def test_release_whose_evidence_is_gone_needs_review(branch):
    project = branch.project
    project.run_git("tag", "v1.0")
    shutil.rmtree(branch.run(mode="production").bundle)
    branch.push(range(3))
    project.run_git("tag", "nightly")
    branch.commit()
    release = branch.run(mode="production")
    assert get_outcome(release) == (3, "release_missing")
    assert "the last release, v1.0, is gone" in release.scorecard["reason"]
    project.run_git("tag", "v1.1")
    branch.waive()
    assert branch.push(mode="production").exit_code == 0
    project.run_git("tag", "v1.2")
    project.write_policy(GATE)
    assert get_outcome(branch.push(mode="production")) == (0, "no_regression")


def test_shallow_clone_finds_reference_in_store(branch, tmp_path, monkeypatch):
    monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", str(tmp_path / "store.sqlite3"))
    branch.run()
    branch.commit(range(20))
    branch.project.run_git("clone", "-q", "--depth=1", branch.project.path.as_uri(), tmp_path / "clone")
    assert get_outcome(Project(tmp_path / "clone").run_suite("--mode", "staging")) == (
        3,
        "cumulative_regression",
    )


def test_prune_keeps_reference_of_each_mode(branch):
    branch.run("--passes", 2)
    branch.provider_wrong = range(15)
    branch.push()
    branch.provider_wrong = []
    assert [branch.push(mode="local").exit_code for _ in range(2)] == [0, 0]
    branch.project.run_cli("prune", "--days", 0)
    branch.provider_wrong = range(15)
    assert get_outcome(branch.propose()) == (3, "inherited")
