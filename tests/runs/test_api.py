"""Tests of `raghelm_action.evaluate`, including the examples in the manual."""

import asyncio
import subprocess
import sys

import pandas
import pytest

import raghelm_action
from raghelm_action import aevaluate, evaluate
from raghelm_action.contracts.errors import InputError
from tests.support.manual import read_code_blocks
from tests.support.project import make_numbered_cases

GATES = [{"metric": "exact_match", "min": 0.5, "max_regression": "auto"}]


def run_python(project, *args):
    return subprocess.run([sys.executable, *args], cwd=project.path, capture_output=True, text=True)


@pytest.mark.slow
def test_documented_pytest_example_passes_or_fails_with_report(project):
    example = read_code_blocks("guides/python.md", "python")[0]
    project.write_file(
        "test_support.py",
        example + example.replace("Five", "Nine").replace("_answers", "_again").replace("ANSWERS", "WRONG"),
    )
    stdout = run_python(project, "-m", "pytest", "-p", "no:cacheprovider").stdout
    assert "1 failed, 1 passed" in stdout
    assert "BLOCK: contains: 0.000 is below the minimum" in stdout


@pytest.mark.slow
def test_documented_notebook_example_works_in_running_event_loop(project):
    project.write_file("cell.py", read_code_blocks("guides/python.md", "python")[1])
    kernel = "import asyncio, runpy\nasync def cell(): runpy.run_path('cell.py')\nasyncio.run(cell())"
    result = run_python(project, "-c", kernel)
    assert result.stdout == read_code_blocks("guides/python.md", "text")[0], result.stderr


def test_evaluate_matches_cli_run(project):
    project.write_default_files().write_app(wrong=[1, 4])
    cli_result, namespace = project.run_suite(), {}
    exec((project.path / "app.py").read_text(), namespace)
    paths = project.path / "cases.jsonl", project.path / "raghelm.policy.yaml"
    result = evaluate(namespace["answer"], *paths, folder=project.path)
    deterministic_metrics = [name for name in cli_result.scorecard["metrics"] if "latency" not in name]
    assert {name: result.metrics[name] for name in deterministic_metrics} == {
        name: cli_result.get_metric_value(name) for name in deterministic_metrics
    }
    assert project.run_cli("verify", result.bundle).exit_code == 0
    assert "wrong" in project.run_cli("explain", result.bundle, "c4").stdout
    table = pandas.DataFrame(result.cases)
    assert (list(table.id), list(table[table.failed].answer)) == ([f"c{n}" for n in range(10)], ["wrong"] * 2)


def test_aevaluate_uses_caller_event_loop_and_records_target_errors(tmp_path):
    async def main():
        loop = asyncio.get_running_loop()

        async def answer(query):
            assert asyncio.get_running_loop() is loop
            return "a" + query[1:] if query != "q2" else 1 / 0

        with pytest.warns(UserWarning, match="ZeroDivisionError"):
            return await aevaluate(answer, pandas.DataFrame(make_numbered_cases(4)), GATES, folder=tmp_path)

    result = asyncio.run(main())
    assert (result.decision, [case["error"] for case in result.cases]) == (
        "block",
        [None, None, "target_error", None],
    )


def test_notebook_html_escapes_user_text(tmp_path):
    gates = [{"id": "<script>", "metric": "exact_match", "min": 1}]
    html = evaluate(str.upper, make_numbered_cases(2), gates, folder=tmp_path)._repr_html_()
    assert "<table>" in html
    assert "<script>" not in html


@pytest.mark.parametrize(
    ("cases", "gates", "options", "expected_message"),
    [
        ([], GATES, {}, "no case"),
        (make_numbered_cases(1), [], {}, "would check nothing"),
        (make_numbered_cases(1), [{"metric": "exact_mach", "min": 1}], {}, "unknown metric"),
        (make_numbered_cases(1), [{"metric": "f1", "min": 80}], {}, "out of range"),
        (make_numbered_cases(1), GATES, {"concurency": 2}, "concurency"),
        ("absent.jsonl", GATES, {}, "no file matches"),
    ],
)
def test_evaluate_raises_input_error_for_invalid_input(tmp_path, cases, gates, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        evaluate(str, cases, gates, folder=tmp_path, **options)


def test_package_import_loads_no_other_modules(project):
    script = "import sys; known = set(sys.modules); import raghelm_action; print(*set(sys.modules) - known)"
    assert run_python(project, "-c", script).stdout.split() == ["raghelm_action"]


def test_package_exposes_its_version(project):
    assert project.run_cli("--version").stdout.split()[-1] == raghelm_action.__version__


def test_result_is_truthy_only_for_ship_and_prune_needs_no_config(project):
    cases, gates = [{"query": "q", "expected_answer": "a"}], [{"metric": "exact_match", "min": 1}]
    assert evaluate(lambda query: "a", cases, gates, folder=project.path)
    assert not evaluate(lambda query: "b", cases, gates, folder=project.path)
    with pytest.raises(InputError, match="`policy` is not a keyword"):
        evaluate(lambda query: "a", cases, gates, folder=project.path, policy="strict.yaml")
    assert "Deleted 4 items" in project.run_cli("prune", "--days", 0).stdout


def test_evaluate_rejects_baseline_that_names_no_run(tmp_path):
    for baseline in ("", False, []):
        with pytest.raises(InputError, match="is not a Result or a path"):
            evaluate(str, [{"query": "a"}], [{"metric": "f1", "min": 0}], baseline=baseline, folder=tmp_path)


def test_waiver_of_explicit_baseline_covers_no_further_drop(tmp_path):
    cases = [{"query": str(number), "expected_answer": str(number)} for number in range(20)]
    waiver = {"gate": "exact_match", "reason": "Cheaper", "owner": "ml", "expires": "2999-01-01"}
    policy = {"gates": [{"metric": "exact_match", "min": 1}], "waivers": [waiver]}
    baseline = evaluate(lambda query: query if query != "0" else "", cases, policy, folder=tmp_path)
    assert baseline.decision == "ship"
    assert evaluate(lambda query: "", cases, policy, baseline=baseline, folder=tmp_path).decision == "block"
