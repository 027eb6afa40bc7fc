import re
import shutil

import pytest

from tests.support.project import Project, make_numbered_cases


def get_row_cells(result, label):
    """Return the cells of the first table row in `result.stdout` that starts with `label`."""
    return re.split(r"\s{2,}", re.search(rf"^ +{label}  +(.*)", result.stdout, re.M)[1])


def test_explain_shows_baseline_and_current_answers(project, regression_runs):
    result = project.run_cli("explain", regression_runs[1].bundle, "c2")
    assert result.stdout.startswith("c2 · cases.jsonl:3")
    assert get_row_cells(result, "Query") == ["q2"]
    assert get_row_cells(result, "Expected answers") == ["a2"]
    assert get_row_cells(result, "Answer") == ["a2", "wrong"]
    assert get_row_cells(result, "Retrieved") == ["d2, other", "other"]
    assert get_row_cells(result, "exact_match") == ["1.000", "0.000"]
    assert (result.exit_code, result.stderr) == (0, "")


def test_explain_defaults_to_cases_behind_the_verdict(project, regression_runs):
    suggested_command = re.search("To see the answers: raghelm (.*)", regression_runs[1].stdout)[1]
    result = project.run_cli(*suggested_command.split(), "--limit", 1)
    assert (get_row_cells(result, "Query"), "q2" in result.stdout) == (["q1"], False)
    assert "c2" in result.stderr
    assert "No case scored badly" in project.run_cli("explain", regression_runs[0].bundle).stderr


@pytest.mark.slow
def test_explain_accepts_any_bundle_as_baseline(project, regression_runs):
    result = project.run_cli(
        "explain", regression_runs[0].bundle, "c1", "--baseline", regression_runs[1].bundle
    )
    assert get_row_cells(result, "Answer") == ["wrong", "a1"]


def test_explain_suggests_similar_id_for_unknown_case(project, regression_runs):
    result = project.run_cli("explain", regression_runs[1].bundle, "c22")
    assert (result.exit_code, "Did you mean 'c2'?" in result.stderr) == (2, True)


def test_explain_shows_failed_trial_of_flaky_case(project):
    project.write_default_files(2).write_config({"python": "app:answer", "concurrency": 1})
    app = """
        asked = []
        def answer(query):
            asked.append(query)
            if query == "q1" and asked.count(query) == 2:
                raise ValueError("index is locked")
            return "a" + query[1:]
    """
    project.write_file("app.py", app)
    result = project.run_cli("explain", project.run_suite("--passes", 3).bundle)
    assert "pass 2 of 3" in result.stdout
    assert "index is locked" in result.stdout
    assert get_row_cells(result, "exact_match") == ["1.000, error, 1.000"]


@pytest.mark.slow
def test_explain_does_not_pair_edited_or_new_case_with_baseline(project, regression_runs):
    cases = make_numbered_cases(11)
    cases[4]["expected_answer"] = "revised"
    project.write_file("cases.jsonl", cases)
    bundle = project.run_suite("--baseline", regression_runs[0].bundle, "--passes", 1).bundle
    assert "has changed since the baseline" in project.run_cli("explain", bundle, "c4").stdout
    assert get_row_cells(project.run_cli("explain", bundle, "c10"), "Answer") == ["a10"]


def test_explain_finds_private_log_for_bundle_outside_project(project, tmp_path):
    service = Project(project.path / "service").write_default_files()
    project.commit_all()
    project.run_suite("--config", "service/raghelm.yaml", "--out", tmp_path / "evidence")
    unrelated_project = Project(tmp_path / "elsewhere")
    for working_project, options in (
        (project, []),
        (service, []),
        (unrelated_project, ["--config", service.path / "raghelm.yaml"]),
    ):
        assert get_row_cells(
            working_project.run_cli("explain", tmp_path / "evidence", "c1", *options), "Answer"
        ) == ["a1"]


@pytest.mark.slow
def test_explain_without_private_log_warns_and_shows_bundle_data(project, regression_runs):
    shutil.rmtree(project.path / ".raghelm/private" / regression_runs[0].manifest["run_id"])
    result = project.run_cli("explain", regression_runs[1].bundle, "c1")
    assert get_row_cells(result, "Answer") == ["(the text is not on this machine)", "wrong"]
    baseline_ids, current_ids = get_row_cells(result, "Retrieved")
    assert (baseline_ids[:7], current_ids) == ("d1, id:", "other")
    assert f"{regression_runs[0].manifest['run_id']} is not on this machine" in result.stderr


def test_explain_finds_private_logs_of_merged_shards(project):
    project.write_default_files()
    for index in (1, 2):
        project.run_suite("--shard", f"{index}/2", "--out", f"shard{index}")
    project.run_cli("merge", "shard1", "shard2", "--out", "merged")
    for case_index in (0, 1):
        assert get_row_cells(project.run_cli("explain", "merged", f"c{case_index}"), "Answer") == [
            f"a{case_index}"
        ]


def test_explain_finds_private_log_of_reused_run(project):
    project.write_default_files().write_config({"python": "app:answer", "paths": ["app.py"]})
    result = project.run_suite()
    for _ in range(2):
        result = project.run_suite("--baseline", result.bundle)
        assert result.manifest["eval"]["reused_from"]
    assert get_row_cells(project.run_cli("explain", result.bundle, "c1"), "Answer") == ["a1", "a1"]


def test_explain_never_shows_the_text_from_before_a_case_was_edited(project):
    project.write_default_files(1).write_config({"python": "app:answer", "paths": ["app.py"]})
    unedited_case = {"id": "unedited", "query": "q5", "expected_answer": "a5"}
    runs = []
    for number in (1, 2, 2):
        case = {"id": "c", "query": f"q{number}", "expected_answer": f"a{number}"}
        project.write_file("cases.jsonl", [case, unedited_case])
        runs.append(project.run_suite(*(("--baseline", runs[-1].bundle) if runs else ())))
    assert all(run.manifest["eval"]["reused_from"] for run in runs[1:])
    assert get_row_cells(project.run_cli("explain", runs[2].bundle, "c"), "Answer") == ["a2", "a2"]
    shutil.rmtree(project.path / ".raghelm/private" / runs[1].manifest["run_id"])
    answers = get_row_cells(project.run_cli("explain", runs[1].bundle, "c"), "Answer")
    assert answers == ["a1", "(the text is not on this machine)"]


def test_explain_shows_tool_calls_and_judge_notes(project):
    project.write_default_files(1).write_config(judge={"provider": "offline"})
    response = {"answer": "[bold]Paris is purple.", "contexts": ["Rome is old."]}
    response["tool_calls"] = [{"name": "find", "arguments": {"city": "Paris"}}]
    project.write_file("app.py", f"answer = lambda query: {response}")
    project.write_policy({"metric": "faithfulness", "min": 0.9})
    result = project.run_cli("explain", project.run_suite("--passes", 1).bundle)
    assert get_row_cells(result, "Answer") == ["[bold]Paris is purple."]
    assert get_row_cells(result, "Tool calls") == ['find {"city": "Paris"}']
    assert get_row_cells(result, "Passages") == ["1. Rome is old."]
    assert get_row_cells(result, "Judge's notes")[0].startswith("faithfulness: ")


@pytest.mark.parametrize(("original", "edited"), [('"wrong"', '"tampered"'), ('"q2"', '"tampered"')])
def test_explain_withholds_text_that_the_bundle_did_not_hash(project, regression_runs, original, edited):
    run = regression_runs[1]
    log_path = project.path / ".raghelm" / "private" / run.manifest["run_id"] / "text.jsonl"
    log_path.write_text(log_path.read_text().replace(original, edited))
    result = project.run_cli("explain", run.bundle, "c2")
    assert "tampered" not in result.stdout
    assert f"differs from what {run.manifest['run_id']} hashed" in result.stderr
