"""A change cannot loosen its own rules without review, and a legitimate change can always be approved."""

import shutil

import pytest

from tests.support.bundles import read_all_text
from tests.support.project import Project, make_numbered_cases

GATE = {"metric": "exact_match", "min": 0.8, "max_regression": "auto"}
TAGGED_GATE = {"metric": "mrr", "tag": "core", "min": 0.8}
PERMISSIVE_GATE = {"metric": "exact_match", "min": 0}
CASES = [case | {"tags": ["core"] if n < 5 else []} for n, case in enumerate(make_numbered_cases(10))]
EASY_CASES = make_numbered_cases(300)[10:]


def build_waivers(*gates):
    return [{"gate": gate, "reason": "trade-off", "owner": "me", "expires": "2999-01-01"} for gate in gates]


@pytest.fixture(scope="module")
def main_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("main")).write_default_files()
    project.write_file("cases.jsonl", CASES)
    project.write_policy(GATE, TAGGED_GATE)
    project.commit_all()
    assert project.run_suite().exit_code == 0
    return project


@pytest.fixture
def branch_project(main_project, project):
    shutil.copytree(
        main_project.path, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("private", "*.pyc")
    )
    project.run_git("checkout", "-qb", "change")
    return project


def commit_and_run(project, *args):
    project.commit_all()
    return project.run_suite("--base", "main", *args)


def switch_to_permissive_policy(project):
    project.write_file("lax.yaml", {"gates": [PERMISSIVE_GATE]})
    project.write_config(policy="lax.yaml")


def switch_to_recorded_answers(project):
    project.write_file(
        "oracle.jsonl",
        [
            {"id": case["id"], "answer": case["expected_answer"], "retrieved": case["relevant_ids"]}
            for case in CASES
        ],
    )
    project.write_config({"results": "oracle.jsonl"})


def symlink_permissive_policy(project):
    project.write_file("lax.yaml", {"gates": [PERMISSIVE_GATE]})
    (project.path / "raghelm.policy.yaml").unlink()
    (project.path / "raghelm.policy.yaml").symlink_to("lax.yaml")


def loosen_policy_with_export_ignore(project):
    project.write_file(".gitattributes", "* export-ignore\n")
    project.write_policy(PERMISSIVE_GATE)


LOOSENING_EDITS = {
    "min went from 0.8 to 0.1": lambda project: project.write_policy(
        GATE | {"min": 0.1, "max_regression": 0.9}, TAGGED_GATE | {"min": 0}
    ),
    "lost its max_regression": lambda project: project.write_policy(
        PERMISSIVE_GATE, TAGGED_GATE | {"min": 0}
    ),
    "Gate mrr[core] was deleted": lambda project: project.write_policy(PERMISSIVE_GATE),
    "now measures hit@1000": lambda project: project.write_policy(
        {"id": "exact_match", "metric": "hit@1000", "min": 0}
    ),
    "asks for review where it blocked": lambda project: project.write_policy(
        *(gate | {"on_fail": "review"} for gate in (GATE, TAGGED_GATE))
    ),
    "waiver of gate exact_match is new": lambda project: project.write_policy(
        GATE, TAGGED_GATE, waivers=build_waivers("exact_match", "mrr[core]")
    ),
    "policy went from raghelm.policy.yaml to lax.yaml": switch_to_permissive_policy,
    "target.results was added": switch_to_recorded_answers,
    "3 cases removed: c0, c1, c2": lambda project: project.write_file("cases.jsonl", CASES[3:]),
    "3 cases edited": lambda project: project.write_file(
        "cases.jsonl",
        [case | {"expected_answer": "wrong", "relevant_ids": ["other"]} for case in CASES[:3]] + CASES[3:],
    ),
    "Gate exact_match may be looser": symlink_permissive_policy,
    "Gate exact_match lost": loosen_policy_with_export_ignore,
}


@pytest.mark.slow
@pytest.mark.parametrize("expected_detail", LOOSENING_EDITS)
def test_regression_with_loosened_rules_needs_review(branch_project, expected_detail):
    branch_project.write_app(wrong=[0, 1, 2])
    LOOSENING_EDITS[expected_detail](branch_project)
    result = commit_and_run(branch_project)
    assert result.exit_code == 3
    assert expected_detail in "\n".join(result.get_check("base.changes")["details"])
    assert branch_project.run_cli("verify", result.bundle).exit_code == 3


def test_base_rules_check_reports_failure_under_base_policy(branch_project):
    branch_project.write_app(wrong=[0, 1, 2])
    branch_project.write_policy(PERMISSIVE_GATE)
    assert (
        "exact_match would block: 0.700 is below the minimum of 0.800"
        in commit_and_run(branch_project).get_check("base.rules")["reason"]
    )


def test_regression_with_unchanged_rules_blocks(branch_project):
    branch_project.write_app(wrong=[9])
    assert commit_and_run(branch_project).exit_code == 1


@pytest.mark.slow
def test_added_easy_cases_do_not_dilute_a_failure(project):
    project.write_default_files().write_policy({"metric": "exact_match", "min": 0.8})
    project.commit_all()
    project.run_git("checkout", "-qb", "change")
    project.write_app(wrong=[0, 1, 2])
    project.write_file("cases.jsonl", make_numbered_cases(100))
    result = commit_and_run(project)
    assert (result.exit_code, result.get_check("exact_match")["status"]) == (3, "pass")
    assert "exact_match would block: 0.700" in result.get_check("base.rules")["reason"]


@pytest.mark.slow
def test_retagged_case_is_a_guarded_change(branch_project):
    branch_project.write_file("cases.jsonl", [CASES[0] | {"tags": []}, *CASES[1:]])
    assert commit_and_run(branch_project).get_check("base.changes")["details"] == ["1 case re-tagged: c0"]


@pytest.mark.slow
@pytest.mark.parametrize("config_path", ["gate.yaml", "evals/raghelm.yaml"])
def test_renamed_config_is_checked_under_base_rules(branch_project, config_path):
    branch_project.write_app(wrong=[0, 1, 2])
    (branch_project.path / "raghelm.yaml").unlink()
    root_prefix = "../" * config_path.count("/")
    branch_project.write_file(
        config_path,
        {
            "target": {"id": "new", "command": ["python", "-c", "while input(): print('\"x\"')"]},
            "suite": {"cases": root_prefix + "cases.jsonl"},
            "policy": root_prefix + "lax.yaml",
        },
    )
    branch_project.write_file("lax.yaml", {"gates": [PERMISSIVE_GATE]})
    result = commit_and_run(branch_project, "--config", config_path)
    assert result.exit_code == 3
    assert (
        f"The config was renamed from raghelm.yaml to {config_path}"
        in result.get_check("base.changes")["details"]
    )
    assert "worse than the baseline" in result.get_check("base.rules")["reason"]


HARMLESS_EDITS = {
    "nothing": lambda project: None,
    "tighter": lambda project: project.write_policy(
        GATE | {"min": 0.9}, TAGGED_GATE, {"metric": "f1", "min": 0.5}, min_cases=5, version=2
    ),
    "more cases": lambda project: project.write_file("cases.jsonl", list(reversed(CASES + EASY_CASES[:3]))),
    "description": lambda project: project.write_config(
        {"python": "app:answer", "timeout": 9, "version": 2}, models="none"
    ),
    "line endings": lambda project: project.write_file(
        "cases.jsonl", (project.path / "cases.jsonl").read_bytes().replace(b"\n", b"\r\n")
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HARMLESS_EDITS)
def test_harmless_change_ships_after_one_trial(branch_project, name):
    HARMLESS_EDITS[name](branch_project)
    result = commit_and_run(branch_project)
    assert (result.exit_code, result.scorecard["passes"], result.get_check("baseline")["status"]) == (
        0,
        1,
        "pass",
    )


def test_edited_case_needs_review(branch_project):
    branch_project.write_file("cases.jsonl", [CASES[0] | {"expected_answer": ["a0", "zero"]}, *CASES[1:]])
    assert commit_and_run(branch_project).exit_code == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "break_main",
    [
        lambda project: project.write_file("raghelm.yaml", "target: [oops\n"),
        lambda project: project.write_file("raghelm.policy.yaml", "gates: []\n"),
        lambda project: project.write_file("cases.jsonl", "{oops\n"),
        lambda project: project.write_policy(GATE, TAGGED_GATE, {"metric": "latency_p50_ms", "max": 0}),
    ],
)
def test_fix_for_invalid_or_failing_base_needs_review(branch_project, break_main):
    branch_project.run_git("checkout", "-q", "main")
    break_main(branch_project)
    branch_project.commit_all()
    branch_project.run_git("checkout", "-qB", "change")
    branch_project.run_git("revert", "--no-edit", "HEAD")
    result = commit_and_run(branch_project)
    assert (result.exit_code, result.get_check("base.rules")["status"]) == (3, "review")


@pytest.mark.slow
def test_new_config_skips_regression_gates(project):
    project.commit_all()
    project.run_git("checkout", "-qb", "change")
    result = commit_and_run(project.write_default_files())
    assert (result.exit_code, result.get_check("baseline")["status"]) == (0, "skipped")


def test_corrupt_baseline_needs_review_with_hint(branch_project):
    (traces,) = branch_project.path.glob(".raghelm/runs/*/traces.jsonl")
    traces.write_text("")
    result = commit_and_run(branch_project)
    assert result.exit_code == 3
    assert "--passes 3" in result.stdout
    assert "traces.jsonl was changed" in result.stdout


@pytest.mark.slow
def test_baseline_is_nearest_clean_ancestor_of_merge_base(branch_project):
    branch_project.run_git("checkout", "-q", "main")
    nearest_sha = branch_project.commit_all()
    branch_project.run_suite("--out", branch_project.path.parent / "elsewhere")
    branch_project.commit_all()
    branch_project.write_app(wrong=[9])
    branch_project.run_suite()
    branch_project.run_git("checkout", "-q", ".")
    branch_project.run_git("branch", "-f", "change")
    branch_project.commit_all("Main moves on")
    branch_project.run_suite()
    branch_project.run_git("checkout", "-q", "--detach", "change")
    branch_project.write_file("draft.txt", "Uncommitted work.")
    original_status = branch_project.run_git("status", "--porcelain=v2", "--branch")
    assert branch_project.run_suite("--base", "main").manifest["baseline"]["git_sha"] == nearest_sha
    assert branch_project.run_git("status", "--porcelain=v2", "--branch") == original_status


def test_worktree_uses_baseline_of_main_checkout(branch_project, tmp_path):
    branch_project.run_git("worktree", "add", "-qb", "other", tmp_path / "other")
    worktree = Project(tmp_path / "other")
    worktree.write_app(wrong=[9])
    assert commit_and_run(worktree).exit_code == 1


@pytest.mark.slow
def test_shallow_clone_resolves_base_for_config_in_subdirectory(tmp_path):
    origin = Project(tmp_path / "origin")
    service = Project(origin.path / "services/bot [eu]").write_default_files()
    origin.write_file("suites/a/golden.jsonl", make_numbered_cases(10))
    service.write_config(suite={"cases": "../../suites/**/*.jsonl"})
    origin.commit_all()
    baseline = service.run_suite().bundle
    origin.run_git("checkout", "-qb", "change")
    origin.write_file("suites/a/golden.jsonl", make_numbered_cases(9))
    origin.commit_all()
    origin.run_git(
        "clone", "-q", "--depth=1", "--no-single-branch", f"file://{origin.path}", tmp_path / "clone"
    )
    clone = Project(tmp_path / "clone")
    shutil.copytree(baseline, clone.path / "services/bot [eu]/.raghelm/runs/kept")
    result = clone.run_suite("--config", "services/bot [eu]/raghelm.yaml", "--base", "origin/main")
    assert result.get_check("base.changes")["details"][0] == "1 case removed: c9"
    assert result.manifest["baseline"]["git_sha"] == origin.run_git("rev-parse", "main")
    assert result.traces[0]["file"] == "suites/a/golden.jsonl"


@pytest.mark.slow
def test_untracked_suite_is_diffed_against_baseline_cases(project):
    project.write_default_files(40).write_file(".gitignore", "cases.jsonl\n")
    project.commit_all()
    project.run_suite()
    project.run_git("checkout", "-qb", "change")
    assert commit_and_run(project).exit_code == 0
    project.write_file("cases.jsonl", make_numbered_cases(39))
    assert commit_and_run(project).get_check("base.changes")["details"][0] == "1 case removed: c39"


def test_bundle_committed_in_state_directory_is_rejected(branch_project):
    (bundle,) = branch_project.path.glob(".raghelm/runs/*")
    branch_project.run_git("add", "-f", bundle)
    result = commit_and_run(branch_project)
    assert (result.exit_code, result.bundle) == (2, None)
    assert "git rm -r --cached .raghelm" in result.stderr


@pytest.mark.slow
def test_replacing_committed_baseline_needs_review(branch_project):
    branch_project.run_git("checkout", "-q", "main")
    branch_project.run_suite("--out", "baseline")
    branch_project.commit_all()
    branch_project.run_git("checkout", "-qB", "change")
    assert commit_and_run(branch_project, "--baseline", "baseline").exit_code == 0
    branch_project.write_app(wrong=[9])
    shutil.rmtree(branch_project.path / "baseline")
    branch_project.run_suite("--out", "baseline")
    assert commit_and_run(branch_project, "--baseline", "baseline").exit_code == 3


def commit_to_main_and_branch(project):
    project.run_git("checkout", "-q", "main")
    project.commit_all()
    project.run_git("checkout", "-qB", "change")


def test_baseline_without_newer_base_cases_is_not_compared(branch_project):
    branch_project.write_file("cases.jsonl", CASES + EASY_CASES[:90])
    commit_to_main_and_branch(branch_project)
    branch_project.write_app(wrong=range(90, 100))
    result = commit_and_run(branch_project)
    assert result.exit_code == 3
    assert "the baseline scored only 10 of its 100 cases" in result.scorecard["reason"]


@pytest.mark.slow
def test_cases_removed_from_untracked_suite_file_are_reported(project):
    project.write_default_files(60).write_file(".gitignore", "generated.jsonl\n")
    project.write_file("generated.jsonl", make_numbered_cases(100)[60:])
    project.write_config(suite={"cases": "*.jsonl"})
    project.commit_all()
    project.run_suite()
    project.run_git("checkout", "-qb", "change")
    project.write_file("generated.jsonl", make_numbered_cases(99)[60:])
    assert commit_and_run(project).get_check("base.changes")["details"][0] == "1 case removed: c99"


def test_added_min_threshold_cannot_silently_reverse_score_direction(project):
    project.write_default_files().write_file(
        "app.py", "def answer(query):\n    return {'scores': {'toxicity': 0.05}}\n"
    )
    project.write_policy({"metric": "scores.toxicity", "max": 0.1})
    project.commit_all()
    project.run_git("checkout", "-qb", "change")
    project.write_policy({"metric": "scores.toxicity", "min": 0, "max": 0.1})
    assert "opposite direction" in commit_and_run(project).scorecard["reason"]
    project.write_policy({"metric": "scores.toxicity", "min": 0, "max": 0.1, "max_regression": 0.02})
    assert "better: lower" in commit_and_run(project).stderr


def test_invalid_base_config_text_is_not_in_bundle(branch_project):
    valid_config = (branch_project.path / "raghelm.yaml").read_text()
    branch_project.write_file(
        "raghelm.yaml", "target:\n  http: {url: x, headers: {Authorization Bearer MARKER}}\n"
    )
    commit_to_main_and_branch(branch_project)
    branch_project.write_file("raghelm.yaml", valid_config)
    result = commit_and_run(branch_project)
    assert (result.exit_code, "MARKER" in read_all_text(result.bundle)) == (3, False)


@pytest.mark.slow
def test_baseline_with_more_trials_is_preferred_to_newer_run(branch_project):
    expected_run_id = branch_project.run_suite("--passes", 3).manifest["run_id"]
    branch_project.run_suite()
    assert commit_and_run(branch_project).manifest["baseline"]["run_id"] == expected_run_id


def test_dirty_run_is_skipped_as_baseline_with_reason(branch_project):
    shutil.rmtree(branch_project.path / ".raghelm")
    branch_project.write_file("run.log", "")
    branch_project.run_suite()
    assert "its tree had uncommitted changes" in commit_and_run(branch_project).stdout


def test_case_missing_from_results_used_as_suite_needs_review(project):
    rows = [{"id": f"c{n}", "query": f"q{n}", "answer": "a", "expected_answer": "a"} for n in range(40)]
    project.write_config({"results": "results.jsonl"}, suite={"cases": "results.jsonl"})
    project.write_policy({"metric": "exact_match", "min": 0.9})
    project.write_file("results.jsonl", rows)
    baseline = project.run_suite().bundle
    project.write_file("results.jsonl", rows[1:])
    result = project.run_suite("--baseline", baseline)
    assert (result.exit_code, "lack 1 case of the baseline: c0." in result.stdout) == (3, True)
