"""Baseline selection across sequences of commits and runs."""

import pytest

from raghelm_action.observability.runs import RunFilter
from raghelm_action.storage.location import Location
from raghelm_action.workflows.history import build_target_badge
from raghelm_action.workflows.store import open_store
from tests.support.project import Project, make_numbered_cases

APP = """
import os

def answer(query):
    number = int(query[1:])
    right = number < int(os.environ.get("RIGHT", {right}))
    return {{"answer": f"a{{number}}" if right else "wrong", "retrieved": [f"d{{number}}"]}}
"""
PRODUCTION_DECLARATIONS = {"models": "none", "retrieval": "none", "privacy": "none"}
GATE = {"metric": "exact_match", "min": 0.5, "max_regression": "auto"}
STAGING_ARGS = ("--mode", "staging")
PRODUCTION_ARGS = ("--mode", "production")


def commit_app(project, correct_count):
    project.write_file("app.py", APP.format(right=correct_count))
    return project.commit_all()


@pytest.fixture(params=["local runs", "store"])
def repo(request, project, tmp_path, monkeypatch):
    """A repository whose main branch answers 38 of 40 cases. With a store, local runs are hidden."""
    project.write_file("cases.jsonl", make_numbered_cases(40))
    project.write_config(**PRODUCTION_DECLARATIONS)
    project.write_policy(GATE)
    commit_app(project, 38)
    if request.param == "store":
        monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", str(tmp_path / "store.sqlite3"))
        monkeypatch.setattr("raghelm_action.evidence.local.list_local_runs", lambda directory: [])
    return project


def commit_app_on_branch(project, correct_count):
    project.run_git("switch", "-qc", "change")
    return commit_app(project, correct_count)


@pytest.mark.slow
def test_blocked_commit_is_not_its_own_baseline(repo):
    repo.run_suite(*PRODUCTION_ARGS)
    commit_app(repo, 26)
    assert [repo.run_suite(*PRODUCTION_ARGS, "--base", "main").exit_code for _ in range(2)] == [1, 1]


@pytest.mark.slow
def test_accepted_commit_is_not_its_own_baseline(repo):
    baseline_result = repo.run_suite()
    commit_app(repo, 36)
    assert repo.run_suite().exit_code == 0
    result = repo.run_suite("--base", "main")
    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (
        1,
        baseline_result.manifest["run_id"],
    )


@pytest.mark.slow
def test_uncommitted_edits_are_compared_with_their_commit(repo):
    repo.run_suite()
    repo.write_file("app.py", APP.format(right=26))
    assert repo.run_suite("--base", "main").get_check("exact_match")["codes"] == [
        "within_limits",
        "regressed",
    ]


@pytest.mark.slow
def test_blocked_run_is_not_a_baseline(repo):
    repo.run_suite()
    assert repo.run_suite("--passes", 3, env={"RIGHT": "0"}).exit_code == 1
    assert repo.run_suite().exit_code == 0
    commit_app_on_branch(repo, 22)
    result = repo.run_suite("--base", "main")
    assert result.get_check("exact_match")["codes"] == ["within_limits", "regressed"]
    assert "its decision was block" in result.output


@pytest.mark.slow
@pytest.mark.parametrize("trial_count", [1, 3])
def test_best_accepted_run_of_a_commit_is_the_baseline(repo, trial_count):
    degraded_run_ids = [
        repo.run_suite("--passes", trial_count, env={"RIGHT": "25"}).manifest["run_id"] for _ in range(4)
    ]
    best_run_id = repo.run_suite().manifest["run_id"]
    commit_app_on_branch(repo, 25)
    result = repo.run_suite("--base", "main")
    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (1, best_run_id)
    assert degraded_run_ids[-1] in result.output


@pytest.mark.slow
def test_merge_commit_uses_better_baseline_of_its_parents(repo):
    commit_app(repo, 26)
    repo.run_git("switch", "-qc", "side")
    repo.write_file("notes.txt", "harmless")
    repo.commit_all()
    repo.run_suite()
    repo.run_git("switch", "-q", "main")
    commit_app(repo, 38)
    improved_run_id = repo.run_suite().manifest["run_id"]
    repo.run_git("merge", "-q", "--no-edit", "side")
    commit_app_on_branch(repo, 26)
    result = repo.run_suite("--base", "main")
    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (1, improved_run_id)


@pytest.mark.slow
def test_stale_baseline_needs_review_until_base_is_run(repo):
    repo.run_suite()
    for _ in range(10):
        repo.commit_all()
    commit_app_on_branch(repo, 38)
    assert "10 commits behind the base" in (result := repo.run_suite("--base", "main")).stdout
    assert result.exit_code == 0
    repo.run_git("switch", "-q", "main")
    repo.commit_all("The eleventh")
    repo.run_git("switch", "-qc", "later")
    repo.commit_all()
    assert repo.run_suite("--base", "main").exit_code == 3
    repo.run_git("switch", "-q", "main")
    repo.run_suite()
    repo.run_git("switch", "-q", "later")
    assert repo.run_suite("--base", "main").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("paths", ["src/", "src/*", "src/**/*.py", "link/"])
def test_baseline_age_counts_only_commits_in_target_paths(project, paths):
    project.write_default_files().write_config({"python": "app:answer", "paths": [paths]})
    for name in ("src/deep/kept.py", "src/deep/deleted.py"):
        project.write_file(name, "")
    (project.path / "link").symlink_to("src")
    project.commit_all()
    project.run_suite()
    for name in ("notes.txt", "src/deep/kept.py", "notes.txt", "app.py"):
        with (project.path / name).open("a") as file:
            file.write("# More\n")
        project.commit_all()
    (project.path / "src/deep/deleted.py").unlink()
    base = project.commit_all()
    project.commit_all()
    result = project.run_suite("--base", base)
    assert (result.exit_code, result.manifest["baseline"]["behind"]) == (0, 3)


@pytest.mark.slow
def test_production_run_does_not_reuse_scores(project):
    project.write_default_files().write_config(
        {"python": "app:answer", "paths": ["app.py"]}, **PRODUCTION_DECLARATIONS
    )
    base = project.commit_all()
    project.run_suite(*STAGING_ARGS)
    project.commit_all()
    results = [project.run_suite("--base", base, "--mode", mode) for mode in ("staging", "production")]
    assert [result.scorecard["usage"]["calls"] for result in results] == [0, 10]


@pytest.mark.slow
def test_base_with_stale_evidence_needs_review_where_the_last_release_is_the_baseline(project):
    project.write_default_files().write_config(**PRODUCTION_DECLARATIONS)
    project.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": 0.15})
    project.commit_all()
    assert project.run_suite("--mode", "production").exit_code == 0
    project.write_app(wrong=[0])
    project.commit_all()
    assert project.run_suite(*STAGING_ARGS).exit_code == 0
    for _ in range(12):
        project.commit_all()
    result = project.run_suite("--base", "HEAD~1", "--mode", "production")
    assert result.manifest["baseline"]["role"] == "release"
    assert (result.exit_code, result.get_check("exact_match")["codes"][-1]) == (3, "stale_baseline")


def test_corrupt_last_release_is_an_error(project):
    project.write_default_files().write_config(**PRODUCTION_DECLARATIONS)
    project.commit_all()
    release_bundle = project.run_suite(*PRODUCTION_ARGS).bundle
    (release_bundle / "traces.jsonl").write_text("")
    project.write_app(wrong=[1, 2, 3])
    project.commit_all()
    result = project.run_suite(*PRODUCTION_ARGS)
    assert (result.exit_code, f"run {release_bundle.name}: traces.jsonl was changed" in result.stderr) == (
        2,
        True,
    )


@pytest.mark.slow
def test_incomparable_release_gives_a_working_hint(repo):
    repo.run_suite(*PRODUCTION_ARGS)
    repo.write_file("cases.jsonl", [case | {"metadata": {"v": 2}} for case in make_numbered_cases(40)])
    repo.commit_all()
    result = repo.run_suite(*PRODUCTION_ARGS)
    assert (result.exit_code, "--baseline" in result.stdout, "--passes 3" in result.stdout) == (
        3,
        True,
        False,
    )
    assert repo.run_suite(*PRODUCTION_ARGS, "--baseline", repo.run_suite().bundle).exit_code == 0


@pytest.mark.slow
def test_cumulative_degradation_needs_review_at_release_unless_waived(repo):
    repo.write_policy(GATE | {"max_regression": 0.03})
    repo.commit_all()
    release_run_id = repo.run_suite(*PRODUCTION_ARGS).manifest["run_id"]
    for correct_count in (37, 36):
        commit_app(repo, correct_count)
        assert repo.run_suite("--base", "HEAD~1").exit_code == 0
    result = repo.run_suite(*PRODUCTION_ARGS)
    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (3, release_run_id)
    waiver = {"gate": "exact_match", "reason": "a cheaper model", "owner": "team", "expires": "2999-01-01"}
    repo.write_policy(GATE | {"max_regression": 0.03}, waivers=[waiver])
    repo.commit_all()
    assert repo.run_suite(*PRODUCTION_ARGS).exit_code == 0


@pytest.mark.slow
def test_release_uses_last_release_as_baseline_if_base_is_worse(repo):
    release_run_id = repo.run_suite(*PRODUCTION_ARGS).manifest["run_id"]
    commit_app(repo, 36)
    assert repo.run_suite(*STAGING_ARGS).exit_code == 0
    repo.commit_all()
    result = repo.run_suite(*PRODUCTION_ARGS, "--base", "HEAD~1")
    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (3, release_run_id)


@pytest.mark.slow
def test_release_cannot_apply_max_regression_twice_through_its_base(repo):
    repo.write_policy(GATE | {"max_regression": 0.05})
    repo.commit_all()
    release_run_id = repo.run_suite(*PRODUCTION_ARGS).manifest["run_id"]
    commit_app(repo, 36)
    assert repo.run_suite(*STAGING_ARGS, "--base", "HEAD~1").exit_code == 0
    commit_app(repo, 34)
    result = repo.run_suite(*PRODUCTION_ARGS, "--base", "HEAD~1")
    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (3, release_run_id)


@pytest.mark.slow
def test_first_release_is_compared_with_nearest_accepted_ancestor(repo):
    repo.run_suite(*STAGING_ARGS)
    commit_app(repo, 36)
    assert repo.run_suite(*PRODUCTION_ARGS).exit_code == 3


@pytest.mark.slow
def test_release_without_baseline_requires_absolute_thresholds(repo):
    assert "regression not checked" in repo.run_suite(*PRODUCTION_ARGS).get_check("exact_match")["reason"]
    repo.run_git("switch", "-q", "--orphan", "other")
    repo.run_git("checkout", "main", "--", ".")
    repo.write_policy(
        {"metric": "exact_match", "max_regression": "auto"}, {"metric": "latency_p95_ms", "max": 9999}
    )
    repo.commit_all()
    assert [repo.run_suite("--mode", mode).exit_code for mode in ("production", "staging")] == [3, 0]
    repo.commit_all()
    assert repo.run_suite(*PRODUCTION_ARGS).exit_code == 0


@pytest.mark.slow
def test_release_without_baseline_needs_review_if_min_is_zero(repo):
    repo.write_policy(GATE | {"min": 0})
    commit_app(repo, 0)
    assert repo.run_suite(*PRODUCTION_ARGS).exit_code == 3


@pytest.mark.slow
def test_passing_rerun_of_blocked_commit_needs_review(repo):
    blocked_run_id = repo.run_suite("--mode", "staging", env={"RIGHT": "5"}).manifest["run_id"]
    for _ in range(2):
        result = repo.run_suite("--mode", "staging")
        assert result.exit_code == 3
        assert blocked_run_id in result.get_check("history")["reason"]
    assert repo.run_suite().exit_code == 0
    repo.commit_all()
    assert repo.run_suite("--mode", "staging").exit_code == 0


@pytest.mark.slow
def test_inconclusive_regression_is_cleared_only_by_more_trials(repo):
    repo.run_suite(*STAGING_ARGS)
    commit_app_on_branch(repo, 38)
    staging_args = ("--mode", "staging", "--base", "main")
    inconclusive_result = repo.run_suite(*staging_args, "--passes", 1, env={"RIGHT": "37"})
    assert inconclusive_result.get_check("exact_match")["codes"] == ["within_limits", "inconclusive"]
    assert repo.run_suite(*staging_args).get_check("history")["status"] == "review"
    assert repo.run_suite(*staging_args, "--passes", 2).exit_code == 0


@pytest.mark.slow
def test_rerunning_one_shard_does_not_clear_a_block(repo, tmp_path):
    def run_shard(shard, name, correct_count):
        options = ("--shard", shard, "--passes", 1, "--out", tmp_path / name)
        repo.run_suite("--mode", "staging", *options, env={"RIGHT": correct_count})
        return tmp_path / name

    first_shard = run_shard("1/2", "first", "38")
    assert (
        repo.run_cli(
            "merge", first_shard, run_shard("2/2", "bad", "0"), "--out", tmp_path / "blocked"
        ).exit_code
        == 1
    )
    result = repo.run_cli("merge", first_shard, run_shard("2/2", "lucky", "38"), "--out", tmp_path / "again")
    assert (result.exit_code, "of this same commit" in result.stdout) == (3, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", ["target: {python: 'app:absent'}\nsuite: {cases: cases.jsonl}", "target: [", ""]
)
def test_unevaluable_release_clears_green_badge_of_target_without_id(project, tmp_path, config):
    def get_badge_message():
        with open_store(Location.parse(tmp_path / "store.sqlite3")) as store:
            return build_target_badge(store, RunFilter(target_name="app")).message

    env = {"RAGHELM_OBSERVABILITY_DB": str(tmp_path / "store.sqlite3")}
    public_privacy = {
        "contains_private_customer_data": False,
        "synthetic_demo_data": False,
        "public_safe": True,
    }
    config_without_id = {"target": {"python": "app:answer"}, "suite": {"cases": "cases.jsonl"}}
    project.write_default_files().write_file(
        "raghelm.yaml", config_without_id | PRODUCTION_DECLARATIONS | {"privacy": public_privacy}
    )
    project.commit_all()
    assert (project.run_suite(*PRODUCTION_ARGS, env=env).exit_code, get_badge_message()) == (0, "ship")
    project.write_file("raghelm.yaml", config)
    project.commit_all()
    assert (project.run_suite(*PRODUCTION_ARGS, env=env).exit_code, get_badge_message()) == (
        2,
        "not evaluated",
    )


@pytest.mark.slow
def test_block_for_errors_does_not_affect_a_passing_rerun(repo):
    crash_code = "\nif os.environ.get('DOWN'):\n    answer = lambda q: 'a0' if q == 'q0' else 1 / 0\n"
    repo.write_file("app.py", APP.format(right=38) + crash_code)
    repo.commit_all()
    assert repo.run_suite("--mode", "staging", env={"DOWN": "1"}).exit_code == 1
    assert repo.run_suite("--mode", "staging").exit_code == 0


@pytest.mark.slow
def test_explicit_unaccepted_baseline_is_labelled(repo):
    blocked_bundle = repo.run_suite(env={"RIGHT": "5"}).bundle
    assert "the baseline is not accepted evidence" in repo.run_suite("--baseline", blocked_bundle).stdout


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_edit_hidden_by_index_flag_fails_clean_tree_check(project, flag):
    project.write_default_files().write_config(**PRODUCTION_DECLARATIONS)
    project.commit_all()
    project.run_git("update-index", flag, "app.py")
    assert project.run_suite(*PRODUCTION_ARGS).exit_code == 0
    project.write_app(wrong=[0])
    assert project.run_suite(*PRODUCTION_ARGS).get_check("production.clean_tree")["status"] == "block"


def test_edit_in_ignored_submodule_fails_clean_tree_check(project, tmp_path):
    library = Project(tmp_path / "library")
    library.write_app(wrong=range(10))
    library.commit_all()
    project.write_default_files().write_config({"python": "lib.app:answer"}, **PRODUCTION_DECLARATIONS)
    project.commit_all()
    project.run_git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.path, "lib")
    project.run_git("config", "-f", ".gitmodules", "submodule.lib.ignore", "dirty")
    project.commit_all()
    Project(project.path / "lib").write_app()
    assert project.run_suite(*PRODUCTION_ARGS).get_check("production.clean_tree")["status"] == "block"


@pytest.mark.slow
def test_crlf_checkout_has_no_differences_from_baseline(project, tmp_path):
    project.write_default_files().write_file("checks.py", "def one(case, response):\n    return 1\n")
    project.write_file("prompt.md", "Be brief.\nBe kind.\n")
    project.write_config(scorers={"one": "checks:one"}, prompts=["prompt.md"])
    project.write_policy(GATE, {"metric": "scores.one", "max_regression": "auto"})
    project.commit_all()
    baseline = project.run_suite().bundle
    project.run_git("clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    assert b"\r\n" in (clone.path / "checks.py").read_bytes()
    result = clone.run_suite("--base", "origin/main", "--baseline", baseline)
    assert (result.exit_code, result.scorecard["diagnosis"]["differences"]) == (0, []), result.output
