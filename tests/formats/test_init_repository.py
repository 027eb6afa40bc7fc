"""How `init` fits a repository: its toolchain, its existing workflows and its judge."""

import json

import pytest
import yaml

from tests.support.chat_server import make_chat_responder
from tests.support.judging import make_judge_model
from tests.support.project import make_numbered_cases

UV_COMMAND = "pip install uv && uv sync --locked --active --inexact"


def read_workflow(project, name="raghelm"):
    return yaml.safe_load((project.path / f".github/workflows/{name}.yml").read_text())


def run_init(project, files, *options):
    """Return the output of `init` in a repository with `files`, and the inputs of all the gate's steps."""
    for name, text in files.items():
        project.write_file(name, text)
    project.run_git("init", "-q")
    result = project.run_cli("init", *options)
    assert result.exit_code == 0, result.output
    steps = read_workflow(project)["jobs"]["raghelm"]["steps"]
    return result.stdout, {name: value for step in steps for name, value in step["with"].items()}


def format_pyproject(constraint):
    return f'[project]\nrequires-python = "{constraint}"'


@pytest.mark.parametrize(
    ("files", "expected_version"),
    [
        ({".python-version": b"\xef\xbb\xbf# pinned\r\n3.10.4\r\n"}, "3.10"),
        ({".python-version": "cpython@3.13", "pyproject.toml": format_pyproject(">=3.9")}, "3.13"),
        ({".python-version": "my-virtualenv"}, "3.11"),
        ({"pyproject.toml": format_pyproject(">=3.9")}, "3.11"),
        ({"pyproject.toml": format_pyproject(">= 3.12, != 3.13.1")}, "3.12"),
        ({"pyproject.toml": format_pyproject(">=3.8,<3.11")}, "3.10"),
        ({"pyproject.toml": format_pyproject("<3.10.8")}, "3.10"),
        ({"pyproject.toml": format_pyproject("==3.9.*")}, "3.9"),
        ({"pyproject.toml": format_pyproject("~=3.9")}, "3.11"),
        ({"pyproject.toml": format_pyproject("~=3.9.2")}, "3.9"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.12"'}, "3.12"),
        ({"pyproject.toml": "[project"}, "3.11"),
    ],
)
def test_workflow_has_pinned_python_or_allowed_one_nearest_to_venv(project, files, expected_version):
    project.write_file(".venv/bin/python", "#!/bin/sh\necho 11").chmod(0o755)
    assert run_init(project, files)[1]["python-version"] == expected_version


@pytest.mark.parametrize(
    ("file_names", "expected_command"),
    [
        ([], None),
        (["requirements.txt", "package.json"], "pip install -r requirements.txt"),
        (["requirements.txt", "uv.lock"], UV_COMMAND),
        (["requirements.txt", "bot/poetry.lock"], "pipx run poetry install --project bot"),
        (["requirements.txt", "bot/package.json"], "(cd bot && npm install --no-package-lock)"),
        (["package.json", "package-lock.json", "pyproject.toml"], "npm ci"),
        (["pnpm-lock.yaml", "bot/package.json"], "npx --yes pnpm install --frozen-lockfile"),
        (["package.json", "yarn.lock"], "npx --yes yarn install --frozen-lockfile"),
        (["package.json", "yarn.lock", ".yarnrc.yml"], "npx --yes corepack yarn install --immutable"),
        (["package.json", "bun.lock"], "npx --yes bun install --frozen-lockfile"),
    ],
)
def test_workflow_installs_nearest_project_with_its_package_manager(project, file_names, expected_command):
    _, inputs = run_init(project, dict.fromkeys(file_names, ""), "--config", "bot/raghelm.yaml")
    assert inputs.get("install") == expected_command
    assert ("node-version" in inputs) == ("np" in (expected_command or "")) != ("python-version" in inputs)


@pytest.mark.parametrize(
    ("lock_text", "expected_command"),
    [('source = { virtual = "bot" }', f"{UV_COMMAND} --project bot"), ("", "pip install -e ./bot")],
)
def test_only_member_of_uv_workspace_is_installed_from_its_lock(project, lock_text, expected_command):
    files = {"uv.lock": lock_text, "bot/pyproject.toml": "[project]"}
    assert run_init(project, files, "--config", "bot/raghelm.yaml")[1]["install"] == expected_command


@pytest.mark.parametrize(
    ("file_names", "expected_text"),
    [
        (["poetry.lock"], "Next: poetry run raghelm run"),
        (["uv.lock"], "Next: uv run raghelm run"),
        (["uv.lock", ".venv/pyvenv.cfg"], "Next: raghelm run"),
    ],
)
def test_next_command_runs_in_environment_of_project(project, file_names, expected_text):
    assert expected_text in run_init(project, dict.fromkeys(file_names, ""))[0]


@pytest.mark.slow
@pytest.mark.parametrize(("pinned_version", "expected_version"), [("v22.1.0", "26"), ("28", "28")])
def test_node_repository_gets_typescript_sample_that_passes_audit(project, pinned_version, expected_version):
    stdout, inputs = run_init(project, {"package.json": {"type": "commonjs"}, ".nvmrc": pinned_version})
    assert (inputs["node-version"], list(project.path.glob("*.py"))) == (expected_version, [])
    assert "Call your application in raghelm_target.mts" in stdout
    assert (project.run_suite().exit_code, project.run_cli("audit").exit_code) == (0, 0)


def test_typescript_file_without_export_is_rejected_with_example(project):
    result = project.run_cli("init", "--target", "src/rag.ts")
    assert (result.exit_code, "src/rag.ts:answer" in result.stderr) == (2, True)


def test_remote_target_with_scorers_gets_runner_action_and_both_toolchains(project):
    project.write_config({"http": "https://bot.example"}, scorers={"a": "s:score", "b": "s.ts:score"})
    _, inputs = run_init(project, {"requirements.txt": "", "package-lock.json": ""})
    assert inputs["install"] == "pip install -r requirements.txt && npm ci"
    assert {"python-version", "node-version"} <= inputs.keys()


def test_schedule_is_in_separate_workflow_that_calls_gate(project):
    run_init(project, {})
    gate, schedule = read_workflow(project), read_workflow(project, "raghelm-schedule")
    # GitHub disables a workflow that has a schedule after 60 idle days, with all its triggers.
    assert (list(schedule[True]), "schedule" in gate[True]) == (["schedule"], False)
    (job,) = schedule["jobs"].values()
    assert (job["uses"], "workflow_call" in gate[True]) == ("./.github/workflows/raghelm.yml", True)
    # GitHub rejects a called workflow whose jobs ask for more than the caller grants.
    for called_job in gate["jobs"].values():
        for scope, level in called_job["permissions"].items():
            assert job["permissions"][scope] in (level, "write")


def test_each_further_config_gets_own_required_check_once(project):
    run_init(project, {}, "--config", "services/a/raghelm.yaml")
    for config, name in (
        ("services/b/raghelm.yaml", "raghelm-services-b"),
        ("services-b/raghelm.yaml", "raghelm-services-b-2"),
        ("services/a/safety.yaml", "raghelm-services-a-safety"),
        ("raghelm.yaml", "raghelm-2"),
    ):
        assert f"require the check `{name}`" in project.run_cli("init", "--config", config).stdout
        jobs = read_workflow(project, name)["jobs"]
        assert (jobs[name]["steps"][-1]["with"]["config"], jobs["rerun"]["needs"]) == (config, name)
        assert f"workflows/{name}.yml" in json.dumps(read_workflow(project, f"{name}-schedule")["jobs"])
        assert "Wrote" not in project.run_cli("init", "--config", config).stdout


def test_config_in_matrix_gets_no_second_workflow_and_ungated_one_is_named(project):
    step = {"uses": "greynewell/raghelm-action@v1", "with": {"config": "./${{ matrix.app }}/raghelm.yaml"}}
    job = {"strategy": {"matrix": {"app": ["a"], "include": [{"app": "b"}]}}, "steps": [step]}
    project.write_file(".github/workflows/ci.yaml", {"jobs": {"gate": job}})
    project.write_file(".github/workflows/raghelm.yml", "jobs: [")
    project.run_git("init", "-q")
    for name in "ab":
        assert "ci.yaml, which gates" in project.run_cli("init", "--config", f"{name}/raghelm.yaml").stdout
    assert "No workflow gates" in project.run_cli("init", "--config", "c/raghelm.yaml").stdout
    assert len(list(project.path.glob(".github/workflows/*"))) == 2


@pytest.mark.parametrize(
    ("row", "expected_metrics"),
    [
        (None, {"correctness"}),
        ({"expected_answer": "Five days"}, {"correctness"}),
        ({"expected_answer": "Five days", "response": "Five days"}, {"correctness"}),
        ({"contains": "five"}, {"answer_relevance"}),
        ({"contains": "five", "response": "five"}, {"answer_relevance"}),
        ({"response": "five", "contexts": ["five"]}, {"answer_relevance", "faithfulness"}),
        ({"relevant_ids": ["refunds"]}, set()),
    ],
)
def test_judge_gets_a_gate_unless_target_only_retrieves(project, row, expected_metrics):
    files = {"rows.jsonl": [{"query": "How long?", **row}]} if row else {}
    options = ["--judge-url", "http://127.0.0.1/v1", "--judge-model", "m"]
    stdout, _ = run_init(project, files, *options, *(["--from", "rows.jsonl"] if row else []))
    metrics = {line.split()[1].rstrip(":") for line in stdout.splitlines() if line.startswith("Gate ")}
    assert metrics & {"f1", "correctness", "answer_relevance", "faithfulness"} == expected_metrics


@pytest.mark.slow
def test_judged_suite_ships_reworded_answers_and_deleted_case(project, start_server):
    def judge_answer(item, judge_input):
        return "correct" if judge_input["expected_answer"][0] in item else "incorrect"

    url = start_server(make_chat_responder(make_judge_model(judge_answer))).url
    cases = [
        {"query": case["query"], "expected_answer": case["expected_answer"]}
        for case in make_numbered_cases(5)
    ]
    files = {"cases.jsonl": cases, "app.py": "def answer(query): return f'As I see it, that is a{query[1:]}'"}
    options = ("--target", "app:answer", "--judge-url", f"{url}/v1", "--judge-model", "m")
    run_init(project, files, "--from", "cases.jsonl", *options)

    project.write_file("cases.jsonl", cases[1:])
    assert (result := project.run_suite()).exit_code == 0, result.output
    project.write_file("cases.jsonl", cases[2:])
    assert project.run_suite().get_check("min_cases")["status"] == "block"
