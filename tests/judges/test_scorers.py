"""Custom Python functions as scorers."""

import pytest

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.judge import ScorerConfig
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.judges.scorers import compute_scorer_method, find_scorer_files
from tests.support.judging import make_label_rows
from tests.support.project import Project


@pytest.fixture
def configure_scorer(project):
    def configure(body, gate=None, **config):
        project.write_default_files(cases=2).write_config(scorers={"mine": "checks:score"}, **config)
        project.write_file("checks.py", f"def score(case, response):\n    {body}\n")
        project.write_policy({"metric": "scores.mine", **(gate or {"min": 0.4})})
        return project

    return configure


def test_scorer_receives_case_and_response(configure_scorer):
    project = configure_scorer(
        "return response['answer'] == case['expected_answer'] and response['contexts'] is None"
    )
    project.write_app(wrong=[1])

    result = project.run_suite("--passes", 1)

    assert (result.exit_code, result.get_metric_value("scores.mine")) == (0, 0.5)
    assert result.manifest["eval"]["judge_mode"] == "none"


@pytest.mark.slow
def test_async_scorer_returns_reason_and_score_on_custom_scale(configure_scorer):
    project = configure_scorer("pass", {"min": 4}, scores={"mine": {"min": 1, "max": 5}})
    project.write_file(
        "checks.py", "async def score(case, response): return {'score': 3, 'reason': 'Middling'}"
    )

    result = project.run_suite("--passes", 1)

    assert (result.exit_code, result.get_metric_value("scores.mine")) == (1, 3)
    assert "Middling" in project.run_cli("explain", result.bundle, "c0").stdout
    assert not any(b"Middling" in path.read_bytes() for path in result.bundle.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression", ["float('nan')", "float('inf')", "'0.9'", "None", "7", "10**400", "{}", "1/0"]
)
def test_unusable_score_is_an_error(configure_scorer, expression):
    result = configure_scorer(f"return 0.9 if case['id'] == 'c0' else {expression}").run_suite("--passes", 1)
    assert (
        result.exit_code,
        result.get_metric_value("scores.mine"),
        result.scorecard["cases"]["errored"],
    ) == (1, 0.45, 1)


def test_scorer_with_max_threshold_scores_maximum_on_error(configure_scorer):
    result = configure_scorer("return 0 if case['id'] == 'c0' else None", {"max": 0.1}).run_suite(
        "--passes", 1
    )
    assert result.get_metric_value("scores.mine") == 0.5


@pytest.mark.parametrize(
    ("body", "expected_message"), [("return (", "SyntaxError"), ("return case.id", "AttributeError")]
)
def test_scorer_that_always_fails_exits_2(configure_scorer, body, expected_message):
    result = configure_scorer(body).run_suite()
    assert (result.exit_code, result.stderr.count(expected_message)) == (2, 1)


def test_ungated_scorer_is_not_started(configure_scorer):
    project = configure_scorer("return (")
    project.write_policy({"metric": "exact_match", "min": 1})
    assert project.run_suite().exit_code == 0


@pytest.mark.slow
def test_editing_scorer_requires_review_and_invalidates_baseline(configure_scorer):
    project = configure_scorer("return 0.5", {"min": 0.4, "max_regression": "auto"})
    base_commit = project.commit_all()
    project.run_suite("--passes", 1)
    project.write_file("checks.py", "def score(case, response): return 1")
    project.commit_all()

    result = project.run_suite("--base", base_commit, "--passes", 1)

    assert result.exit_code == 3
    assert result.get_check("base.changes")["details"] == ["The scorer in checks.py was edited"]
    assert "another judge, scorer or definition" in result.get_check("scores.mine")["reason"]


def test_scorer_receives_full_passages_and_all_case_fields(configure_scorer):
    project = configure_scorer(
        "return response['retrieved'][0]['metadata']['tenant'] == case['metadata']['tenant'] "
        "and case['close_to']['within'] == 1 and case['history'] == [] and case['declines'] is None"
    )
    case = {"id": "c0", "query": "q", "metadata": {"tenant": "a"}, "close_to": {"value": 3, "within": 1}}
    project.write_file("cases.jsonl", [case])
    project.write_file(
        "app.py", "answer = lambda _: {'answer': '3', 'retrieved': [{'id': 1, 'metadata': {'tenant': 'a'}}]}"
    )
    assert project.run_suite("--passes", 1).get_metric_value("scores.mine") == 1


def find_scorer_file_names(project, files, /, **config):
    for name, text in files.items():
        project.write_file(name, text)
    source_files = find_scorer_files(
        ProjectDirectory(project.path, project.path), ScorerConfig(python="checks:score", **config)
    )
    return {file.name for file in source_files}


@pytest.mark.parametrize(
    "files",
    [
        {"checks.py": "import json, a", "a.py": "def f():\n    from b import g", "b.py": "import a, checks"},
        {
            "checks.py": "from p.q import r",
            "p/__init__.py": "from . import s",
            "p/s.py": "1",
            "p/q/r.py": "1",
        },
        {"checks.py": "import p.q.r", "p/q/r.py": "from ..s import *", "p/s/__init__.py": "1"},
        {"src/checks.py": "import a", "src/a.py": "1"},
        {"checks.py": "import importlib\nimportlib.import_module('p.a')", "p/a.py": "1"},
        {
            "checks.py": "sys.path.insert(0, str(Path(__file__).parent / 'x' / 'y'))\nimport a",
            "x/y/a.py": "1",
        },
        {"checks.py": "import a\nsyntax of a later Python\nfrom b import (\n  c)", "a.py": "1", "b.py": "1"},
    ],
    ids=["a cycle", "packages", "relative", "src", "by name", "sys.path", "unparsable"],
)
def test_scorer_files_include_transitive_imports(project, files):
    assert (
        find_scorer_file_names(project, files | {"app.py": "import checks", "p/unused.py": "1"})
        == files.keys()
    )


def test_scorer_files_include_repository_packages_and_configured_files(project):
    files = {"checks.py": "import grader", "libs/one/src/grader.py": "1", "prompt.txt": "Be fair."}
    project.write_file("libs/one/pyproject.toml", "")
    project.write_file("libs/one/checks.py", "'Of the same name, and never imported.'")
    assert find_scorer_file_names(project, files, files=["*.txt"]) == files.keys()


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_method_hash_is_stable_for_scorer_without_local_imports(project, line_ending):
    project.write_file("evals/__init__.py", "")
    project.write_file("evals/checks.py", b"import json" + line_ending)
    line = f"{hash_text('import json' + chr(10))} evals/checks.py"

    method = compute_scorer_method(
        ProjectDirectory(project.path, project.path), ScorerConfig(python="evals.checks:score")
    )

    assert method == hash_text("evals.checks:score" + hash_text(line))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "exit_code"),
    [
        ("lib/grader.py", "def grade(response): return 1", 3),
        ("statistics.py", "def mean(values): return 1", 3),
        ("lib/other.py", "x = 1", 0),
    ],
)
def test_changing_module_imported_by_scorer_requires_review(configure_scorer, name, text, exit_code):
    project = configure_scorer(
        "import statistics; from lib.grader import grade; return statistics.mean([grade(response)])"
    )
    project.write_file("lib/grader.py", "def grade(response): return 0.5")
    base_commit = project.commit_all()
    project.write_file(name, text)
    project.commit_all()

    result = project.run_suite("--base", base_commit, "--passes", 1)

    assert (result.exit_code, f"The scorer in {name}" in str(result.scorecard["checks"])) == (
        exit_code,
        bool(exit_code),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gate", "passing_score", "failing_score"),
    [({"min": 0.4}, 0.8, 0.3), ({"max": 0.9}, 0.3, 0.8)],
    ids=["higher", "lower"],
)
def test_scorer_is_labelled_uncalibrated_before_calibration_and_after_edit(
    configure_scorer, gate, passing_score, failing_score
):
    project = configure_scorer(
        f"return {failing_score} if 'fails' in response['answer'] else {passing_score}", gate
    )
    project.write_file("labels.jsonl", make_label_rows(100))

    def get_calibration_state():
        result = project.run_suite("--passes", 1)
        assert result.exit_code == 0
        checks = [
            check["status"] for check in result.scorecard["checks"] if check["id"] == "judge.scores.mine"
        ]
        return "uncalibrated scorer for scores.mine" in result.scorecard["labels"], checks

    assert get_calibration_state() == (True, [])
    assert (
        project.run_cli("calibrate", "labels.jsonl", "--metric", "scores.mine", "--repeat", 0).exit_code == 0
    )
    assert get_calibration_state() == (False, ["pass"])
    project.write_file("checks.py", "def score(case, response): return 0.5")
    assert get_calibration_state() == (True, [])


@pytest.mark.slow
def test_scorer_imports_resolve_on_base_commit_for_config_in_subdirectory(project):
    subproject = Project(project.path / "evals").write_default_files(cases=2)
    subproject.write_config(scorers={"mine": "evals.checks:score"})
    subproject.write_policy({"metric": "scores.mine", "min": 0.4})
    subproject.write_file("checks.py", "from shared.rules import score")
    project.write_file("shared/rules.py", "def score(case, response): return 0.5")
    base_commit, env = project.commit_all(), {"PYTHONPATH": str(project.path)}
    project.commit_all()
    assert subproject.run_suite("--base", base_commit, "--passes", 1, env=env).exit_code == 0

    project.write_file("shared/rules.py", "def score(case, response): return 1")
    project.commit_all()

    result = subproject.run_suite("--base", base_commit, "--passes", 1, env=env)
    assert result.get_check("base.changes")["details"] == ["The scorer in shared/rules.py was edited"]
