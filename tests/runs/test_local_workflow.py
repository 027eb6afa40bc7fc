"""Selections, `latest`, dry runs, reuse by case and `prune`."""

import json
from copy import replace

import pytest

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.metrics import catalog
from tests.support.project import make_numbered_cases

LOGGING_APP_TEMPLATE = """
def answer(query):
    with open({log!r}, "a") as log:
        log.write(query + " ")
    n = query[1:]
    return {{"answer": "a" + n, "retrieved": ["other", "d" + n], "cost_usd": 0.01}}
"""


def list_case_ids(result):
    return sorted({trace["case_id"] for trace in result.traces})


@pytest.mark.slow
def test_failed_flag_reruns_and_prints_only_still_failing_cases(project):
    project.write_default_files().write_app(wrong=[2, 5, 7])
    project.run_suite()
    project.write_app(wrong=[5, 7])
    rerun = project.run_suite("--failed")
    assert (rerun.exit_code, list_case_ids(rerun)) == (1, ["c2", "c5", "c7"])
    assert [f"q{n}" in rerun.stdout for n in (2, 5, 7)] == [False, True, True]
    project.write_app()
    assert project.run_suite("--case", "c5").exit_code == 0
    assert list_case_ids(project.run_suite("--failed")) == ["c7"]
    assert "no case is failing" in project.run_suite("--failed").stderr


@pytest.mark.slow
def test_failed_flag_selects_regressed_case_above_min_threshold(project):
    project.write_default_files().write_policy({"metric": "mrr", "min": 0.4, "max_regression": "auto"})
    baseline = project.run_suite().bundle
    project.write_file(
        "app.py", "def answer(q):\n    return {'retrieved': ['x'] * (q == 'q4') + ['d' + q[1:]]}\n"
    )
    project.run_suite("--baseline", baseline)
    assert list_case_ids(project.run_suite("--failed")) == ["c4"]


@pytest.mark.slow
def test_selection_is_rejected_as_evidence(project, tmp_path):
    env = {"RAGHELM_OBSERVABILITY_DB": str(tmp_path / "store.sqlite3")}
    project.write_default_files().commit_all()
    selection_result = project.run_suite("--limit", 2, env=env)
    assert (selection_result.exit_code, list_case_ids(selection_result)) == (0, ["c0", "c1"])
    assert "never evidence" in project.run_cli("verify").stderr
    assert project.run_cli("verify", selection_result.bundle).exit_code == 1
    assert project.run_suite("--baseline", "latest").exit_code == 2
    assert json.loads(project.run_cli("history", "--json", env=env).stdout) == []
    assert project.run_cli("store", "add", selection_result.bundle, env=env).exit_code == 1
    project.commit_all("Next")
    assert project.run_suite("--base", "main").manifest["baseline"] is None
    for option in (["--mode", "staging"], ["--base", "main"], ["--shard", "1/2"]):
        assert project.run_suite("--limit", 2, *option).exit_code == 2


def test_selection_skips_gates_without_cases_but_blocks_if_all_are_skipped(project):
    cases = [case | {"tags": ["odd" if n % 2 else "even"]} for n, case in enumerate(make_numbered_cases(6))]
    project.write_default_files().write_file("cases.jsonl", [*cases, {"id": "free", "query": "q9"}])
    gates = ({"metric": "exact_match", "tag": tag, "min": 1} for tag in ("odd", "even"))
    project.write_policy(*gates, min_cases=7)
    result = project.run_suite("--tag", "odd", "--limit", 2)
    assert (result.exit_code, list_case_ids(result)) == (0, ["c1", "c3"])
    assert project.run_suite("--case", "free").exit_code == 1
    assert "Did you mean 'even'?" in project.run_suite("--tag", "evn").stderr


@pytest.mark.slow
def test_latest_resolves_per_config_and_missing_path_exits_2(project):
    project.write_default_files()
    assert project.run_cli("report").exit_code == 2
    project.run_suite()
    project.write_app(wrong=range(1, 10))
    newest = project.run_suite("--out", "elsewhere")
    project.write_file("other.yaml", (project.path / "raghelm.yaml").read_text())
    project.write_app()
    project.run_suite("--config", "other.yaml")
    assert json.loads(project.run_cli("verify", "--json").stdout)["decision"] == "block"
    assert project.run_cli("verify", "latest", "--config", "other.yaml").exit_code == 0
    assert "BLOCK" in project.run_cli("report").stdout
    assert project.run_cli("explain", "c4").stdout == project.run_cli("explain", newest.bundle, "c4").stdout
    for command in (["verify"], ["report"], ["explain"], ["compare", "latest"], ["run", "--baseline"]):
        assert project.run_cli(*command, "no/such").exit_code == 2


@pytest.mark.slow
def test_verify_latest_rejects_older_commit_after_run_error(project):
    project.write_default_files().commit_all()
    previous_bundle = project.run_suite().bundle
    project.write_file("app.py", "raise ImportError")
    project.commit_all()
    assert [
        project.run_cli(*args).exit_code for args in (["run"], ["verify"], ["verify", previous_bundle])
    ] == [2, 1, 0]


def test_compare_rejects_self_comparison_and_selection(project):
    project.write_default_files().write_policy({"metric": "exact_match", "min": 1})
    full_bundle = project.run_suite().bundle
    assert "compared with itself" in project.run_cli("compare", full_bundle).stderr
    project.run_suite("--limit", 1)
    assert project.run_cli("compare", full_bundle).exit_code == 2


@pytest.mark.slow
def test_explain_marks_changed_words_and_truncates_long_text(project):
    def write_app(days):
        text = " ".join(["lorem ipsum dolor"] * 150 + [f"within {days} days"] + ["sit amet"] * 300)
        project.write_file("app.py", f"def answer(query):\n    return {text!r}\n")

    project.write_default_files(cases=1)
    write_app(30)
    baseline = project.run_suite().bundle
    write_app(14)
    project.run_suite("--baseline", baseline)
    stdout = project.run_cli("explain", "c0").stdout
    assert "[-30-]" in stdout
    assert "{+14+}" in stdout
    assert len(stdout.splitlines()) < 25 < len(project.run_cli("explain", "c0", "--full").stdout.splitlines())


@pytest.fixture
def drain_call_log(project, tmp_path):
    """Record a two-trial baseline with `target.paths` set.

    Return a function that returns the queries that the target received since its previous call.
    """
    log = tmp_path / "calls"
    project.write_default_files().write_file("app.py", LOGGING_APP_TEMPLATE.format(log=str(log)))
    project.write_config({"python": "app:answer", "paths": ["app.py"]})
    project.write_policy(
        *({"metric": name, "min": 0.1, "max_regression": "auto"} for name in ("exact_match", "mrr"))
    )
    project.commit_all()
    project.run_suite("--passes", 2)

    def drain_queries():
        queries = sorted(log.read_text().split())
        log.write_text("")
        return queries

    drain_queries()
    return drain_queries


@pytest.mark.slow
def test_reuse_calls_target_only_for_new_and_edited_cases(project, drain_call_log):
    cases = make_numbered_cases(11)
    cases[3]["query"] = "q03"
    project.write_file("cases.jsonl", cases)
    estimate = json.loads(project.run_suite("--base", "main", "--dry-run", "--json").stdout)
    assert drain_call_log() == []
    result = project.run_suite("--base", "main")
    assert drain_call_log() == ["q03", "q03", "q10", "q10"]
    assert estimate["target_calls"] == {"least": 4, "most": 4}
    assert estimate["target_cost_usd"]["most"] == pytest.approx(result.scorecard["usage"]["cost_usd"])
    assert sorted({trace["case_id"] for trace in result.traces if not trace["reused"]}) == ["c10", "c3"]
    assert "spent: 4 target calls, $0.0400 · saved: 18 target calls, $0.1800, reused" in result.stdout
    assert "Verified" in project.run_cli("verify").stdout


@pytest.mark.slow
def test_reuse_rescores_changed_relevant_ids_from_traces(project, drain_call_log):
    cases = make_numbered_cases(10)
    cases[0]["relevant_ids"], cases[1]["relevant_ids"] = ["other"], ["absent"]
    cases[2]["expected_answer"] = "another"
    project.write_file("cases.jsonl", cases)
    reused_result = project.run_suite("--base", "main")
    assert drain_call_log() == ["q2", "q2"]
    full_result = project.run_suite("--passes", 2)
    for name in ("mrr", "ndcg@10", "map", "exact_match"):
        assert reused_result.get_metric_value(name) == full_result.get_metric_value(name)
    assert project.run_cli("verify", reused_result.bundle).exit_code == 3


@pytest.mark.slow
def test_reuse_is_disabled_when_ungated_metric_definition_changes(project, drain_call_log, monkeypatch):
    modified_metric = replace(catalog.COMPUTED_METRICS["f1"], definition=MetricDefinition(method="later"))
    monkeypatch.setattr(
        catalog,
        "get_computed_metric",
        lambda name, original=catalog.get_computed_metric: (
            modified_metric if name == "f1" else original(name)
        ),
    )
    project.commit_all()
    project.run_suite("--base", "HEAD~1")
    assert len(drain_call_log()) == 10


def test_dry_run_reports_min_and_max_calls(project):
    project.write_default_files()
    assert "Target calls: 10 to 60" in project.run_suite("--dry-run").stdout
    assert "Target calls: 20\n" in project.run_suite("--dry-run", "--passes", 2).stdout
    assert not (project.path / ".raghelm" / "runs").exists()


@pytest.mark.slow
def test_prune_keeps_branch_baselines_and_external_bundles(project):
    project.write_default_files().commit_all()
    oldest = project.run_suite().bundle
    project.commit_all("Second")
    parent = project.run_suite().bundle
    project.commit_all("Third")
    baseline = project.run_suite().bundle
    project.run_git("switch", "-qc", "change")
    project.write_app(wrong=[1, 2, 3])
    dirty, external_result = project.run_suite().bundle, project.run_suite("--out", "../kept")
    assert "Deleted 0 items" in project.run_cli("prune").stdout
    assert str(dirty) in project.run_cli("prune", "--days", 0, "--dry-run").stdout
    assert dirty.exists()
    project.run_cli("prune", "--max-mb", 0)
    assert [path.exists() for path in (oldest, parent, baseline, dirty)] == [False, True, True, False]
    assert project.run_cli("verify", "../kept").exit_code == external_result.exit_code
    assert not list(project.path.glob(".raghelm/private/*/text.jsonl"))
    assert project.run_suite("--base", "main").get_check("exact_match")["status"] == "block"


@pytest.mark.slow
def test_prune_keeps_baseline_at_merge_base(project):
    project.write_default_files().commit_all()
    merge_base_bundle = project.run_suite().bundle
    for branch in ("change", "main"):
        project.run_git("switch", "-qC", branch, "main")
        for _ in range(2):
            project.commit_all(branch)
            project.run_suite()
    project.run_cli("prune", "--days", 0)
    project.run_git("switch", "-q", "change")
    assert project.run_suite("--base", "main").manifest["baseline"]["run_id"] == merge_base_bundle.name


@pytest.mark.slow
def test_prune_keeps_baseline_when_newer_bundles_fail_verification(project):
    project.write_default_files().commit_all()
    baseline = project.run_suite().bundle
    for _ in range(2):
        project.commit_all()
        (project.run_suite().bundle / "traces.jsonl").write_text("")
    project.run_cli("prune", "--days", 0)
    assert list(baseline.parent.iterdir()) == [baseline]


def test_run_suggests_prune_when_state_directory_is_large(project, monkeypatch):
    assert "prune" not in project.write_default_files().run_suite().output
    monkeypatch.setattr("raghelm_action.cli.run.PRUNE_WARNING_BYTES", 1000)
    assert "raghelm prune" in project.run_suite().stderr
