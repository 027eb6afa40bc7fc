"""`raghelm bisect`, on real repositories."""

import json

import pytest

from tests.support.built_project import CASE_COUNT, GATE, BuiltProject
from tests.support.replay import ReplayHarness

pytestmark = pytest.mark.slow


@pytest.fixture
def built(project):
    return BuiltProject(project)


def run_bisect(built, *args):
    return built.project.run_cli("bisect", "--good", built.first_commit, *args, env=built.env)


def test_bisect_names_the_commit_and_skips_one_that_cannot_run(built, project):
    project.write_policy({"metric": "recall@1", "min": 0.5}, GATE)
    built.commit()
    project.run_git("rm", "-q", "wrong.json")
    broken_commit = built.commit()
    built.commit(wrong=[])
    bad_commit = built.commit(wrong=range(5), message="Shorten the prompt")
    built.commit()
    project.write_file("app.py", "An uncommitted edit")
    result = run_bisect(built)
    assert result.stdout.startswith(
        f"The first bad commit is {bad_commit}: Shorten the prompt\nConfidence: 99.9%"
    )
    assert "exact_match went from 1.000 to 0.750" in result.stdout
    assert f"{broken_commit[:9]} is skipped: `target.setup` exited with code 1" in result.stderr
    assert "5 commits left" in result.stderr
    assert project.run_git("status", "--porcelain") == "M app.py"
    assert not (built.has_worktrees())
    assert not (any(path.exists() for path in built.pop_worktrees()))


def test_bisect_follows_one_case_into_a_merged_branch_from_before_setup_was_added(project):
    built = BuiltProject(project, setup=None)
    built.start_branch()
    case_commit = built.commit(wrong=[7])
    built.commit(wrong=range(8))
    project.run_git("switch", "-q", "main")
    project.run_git("merge", "-q", "--no-ff", "-m", "Merge", "change")
    assert "cannot run without `target.setup`" in run_bisect(built).stderr
    built.write_config()
    report = json.loads(run_bisect(built, "--case", "c7", "--json").stdout)
    assert (report["first_bad_commit"], report["value_before"], report["value_after"]) == (case_commit, 1, 0)
    assert built.pop_call_count() == report["passes"]


def test_bisect_reports_drift_if_the_good_commit_is_bad_today(built):
    built.run("--passes", 2)
    built.commit()
    built.commit()
    built.set_provider_errors(range(6))
    report = json.loads(run_bisect(built, "--json").stdout)
    assert (report["outcome"], report["first_bad_commit"]) == ("drift", None)
    assert (report["good_value_before_drift"], report["good_value"]) == (1, 0.7)


def test_bisect_replays_the_good_commit(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=CASE_COUNT)
    harness.write_config(setup="true")
    good_commit = project.commit_all()
    project.commit_all()
    harness.write_app("text = complete(query) + '?!x' * (number < 5)")
    bad_commit = project.commit_all()
    report = json.loads(project.run_cli("bisect", "--good", good_commit, "--json").stdout)
    assert (report["first_bad_commit"], report["passes"]) == (bad_commit, 5)
    # The first passes of the two later commits each cost only the request that checks the model.
    assert harness.pop_call_count() == 3 * CASE_COUNT + 2


def test_bisect_rejects_bad_input_and_keeps_to_the_budget(project):
    built = BuiltProject(project, budget={"calls": 30})
    built.commit(wrong=[1])
    errors = {
        ("--bad", "nowhere"): "'nowhere' is not a commit",
        ("--bad", built.first_commit): "is not an ancestor",
        ("--gate", "exact"): "the policy has no gate 'exact'",
        ("--case", "c99"): "no case has the id 'c99'",
        (): "budget is spent",
    }
    for args, message in errors.items():
        result = run_bisect(built, *args)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert built.pop_call_count() == 30
