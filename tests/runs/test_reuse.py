"""Scores are reused under `target.paths` only if nothing that the target reads has changed."""

import csv
import subprocess
import sys

import pytest

from raghelm_action.project.imports import ImportResolver
from tests.support.project import make_numbered_cases

MODEL_APP = """
import os
from libs.shared import PREFIX

def answer(query):
    is_right = os.environ.get("MODEL", "large") == "large" and os.access("tool.sh", os.X_OK)
    return PREFIX + query[1:] if is_right else "wrong"
"""
ENCRYPTION_ENV = {"RAGHELM_ENCRYPTION_KEY": "0123456789abcdef" * 2}


@pytest.fixture
def app_project(project):
    project.write_default_files().write_file("app.py", MODEL_APP)
    project.write_file("libs/shared.py", "PREFIX = 'a'")
    project.write_file("tool.sh", "").chmod(0o755)
    project.write_file("prompt.txt", "Answer.")
    project.write_policy({"metric": "exact_match", "min": 0, "max_regression": "auto"})
    return project


def write_config(project, env=None, **config):
    project.write_config({"python": "app:answer", "paths": ["tool.sh"], "env": env or {}}, **config)


def is_reused(result):
    return bool(result.manifest["eval"]["reused_from"])


@pytest.mark.slow
def test_changed_variable_import_or_file_mode_prevents_reuse(app_project):
    project = app_project
    write_config(project, {"MODEL": "${MODEL}"})
    project.commit_all()
    project.run_suite("--passes", 1, env={"MODEL": "large"})

    def run_change(model="large"):
        return project.run_suite("--base", "main", env={"MODEL": model})

    project.write_file("other/app.py", "import os")
    assert is_reused(run_change())
    assert run_change("small").exit_code == 1
    (project.path / "tool.sh").chmod(0o644)
    assert run_change().exit_code == 1
    (project.path / "tool.sh").chmod(0o755)
    project.write_file("libs/shared.py", "PREFIX = 'b'")
    assert run_change().exit_code == 1


@pytest.mark.slow
def test_variable_that_a_workflow_or_env_file_sets_prevents_reuse(app_project):
    project, workflow = app_project, "env: {MODEL: large}\nsteps: [{run: raghelm run}]"
    write_config(project)
    project.write_file(".gitignore", ".env\n__pycache__")
    project.write_file(".env", "MODEL=large\nOPENAI_API_KEY=first")
    project.write_file(".github/workflows/gate.yml", workflow)
    project.commit_all()
    project.run_suite("--passes", 1)
    project.write_file(".github/workflows/lint.yml", "steps: []")
    project.write_file(".env", "MODEL=large\nOPENAI_API_KEY=second")
    assert is_reused(project.run_suite("--base", "main"))
    project.write_file(".env", "MODEL=small")
    assert not is_reused(project.run_suite("--base", "main"))
    project.write_file(".env", "MODEL=large")
    project.write_file(".github/workflows/gate.yml", workflow.replace("large", "small"))
    assert not is_reused(project.run_suite("--base", "main"))


@pytest.mark.slow
def test_variables_are_comparable_only_with_a_key_outside_the_bundle(app_project):
    project = app_project
    write_config(project, {"PIN": "${PIN}"})
    project.commit_all()

    def run_on_new_machine(*args, **env):
        (project.path / ".raghelm/hash.key").unlink(missing_ok=True)
        return project.run_suite("--passes", 1, *args, env={"PIN": "1234", **env})

    first = run_on_new_machine()
    second = run_on_new_machine("--baseline", first.bundle)
    assert len({run.manifest["target"]["inputs"]["variables_hmac"] for run in (first, second)}) == 2
    assert not is_reused(second)
    assert "RAGHELM_ENCRYPTION_KEY" in second.stderr
    baseline = run_on_new_machine(**ENCRYPTION_ENV).bundle
    assert is_reused(run_on_new_machine("--baseline", baseline, **ENCRYPTION_ENV))
    assert "fewer than 32 characters" in run_on_new_machine(RAGHELM_ENCRYPTION_KEY="short").stderr


@pytest.mark.slow
def test_new_url_prevents_reuse_and_new_token_does_not(project, start_server):
    servers = [start_server(lambda _: "a0") for _ in range(2)]
    http = {"url": "${URL}", "headers": {"Authorization": "Bearer ${TOKEN}"}}
    project.write_default_files(1).write_config({"http": http, "paths": "app.py"})
    baseline = project.run_suite(env={"URL": servers[0].url, "TOKEN": "first"}).bundle
    results = [
        project.run_suite("--baseline", baseline, env={"URL": server.url, "TOKEN": "second"})
        for server in servers
    ]
    assert list(map(is_reused, results)) == [True, False]


@pytest.mark.slow
def test_dropping_a_prompt_from_the_config_needs_review_unless_it_is_deleted(app_project):
    project = app_project
    write_config(project, prompts=["prompt.txt"])
    project.commit_all()
    project.run_suite("--passes", 1)
    write_config(project)
    check = project.run_suite("--base", "main").get_check("base.changes")
    assert (check["status"], check["changes"][0]["subjects"]) == ("review", ["prompt.txt"])
    (project.path / "prompt.txt").unlink()
    assert project.run_suite("--base", "main").exit_code == 0


@pytest.mark.slow
def test_sample_includes_reused_answers(app_project):
    project = app_project
    write_config(project)
    baseline = project.run_suite("--passes", 1).bundle
    project.write_file("cases.jsonl", make_numbered_cases(11))
    assert is_reused(project.run_suite("--baseline", baseline))
    assert "11 of 11 cases" in project.run_cli("sample", "--metric", "correctness").stdout
    with (project.path / "labels.csv").open(encoding="utf-8-sig") as stream:
        assert {row["answer"] for row in csv.DictReader(stream)} == {f"a{n}" for n in range(11)}


def resolve_command(project, command):
    root = project.path
    resolver = ImportResolver(
        root / "service", root, lambda: filter(lambda path: path.is_file(), root.rglob("*"))
    )
    paths = resolver.find_transitive_imports(resolver.resolve_command(command))
    return {path.relative_to(root).as_posix() for path in paths}


def test_python_imports_equal_those_of_the_interpreter(project):
    imported_files = {
        "service/server/__init__.py": "",
        "service/server/__main__.py": """
            import importlib, os, sys
            sys.path.append(os.path.abspath("../libs"))
            from . import (  # (first)
                routes as handlers,
                models,
            )
            if os: import utils
            importlib.import_module(f"plugins.{'search'}")
            print(*(module.__file__ for module in sys.modules.values() if getattr(module, "__file__", 0)))
        """,
        "service/server/routes.py": "from .deep.inner import *",
        "service/server/deep/inner.py": "from ..settings import \\\n    VALUE",
        "service/server/settings.py": "\ufeffimport shared.text as text\r\nVALUE = 1",
        "service/server/models.py": "",
        "service/utils.py": "",
        "service/plugins/search.py": "",
        "libs/shared/__init__.py": "",
        "libs/shared/text.py": "",
    }
    other_files = ["other/utils.py", "service/server/unused.py", "libs/shared/os.py", "service/test_app.py"]
    for name, content in (imported_files | dict.fromkeys(other_files, "")).items():
        project.write_file(name, content)
    output = subprocess.check_output(
        [sys.executable, "-Bm", "server"], cwd=project.path / "service", text=True
    )
    loaded_files = {
        path.removeprefix(f"{project.path}/") for path in output.split() if str(project.path) in path
    }
    assert resolve_command(project, "python3 -m server") == loaded_files == imported_files.keys()
    assert "service/server/settings.py" in resolve_command(project, "uvicorn server.routes:app --port 80")
    project.write_file("service/utils.py", "importlib.import_module(name)")
    assert resolve_command(project, "python utils.py") == {*imported_files, *other_files}


def test_javascript_and_shell_imports_are_followed(project):
    imported_files = {
        "service/package.json": '{"scripts": {"start": "sh bin/start.sh"}}',
        "service/bin/start.sh": '. "$(dirname "$0")/env.sh"\nexec node main.ts',
        "service/bin/env.sh": "",
        "service/main.ts": 'import fs from "node:fs"; import {a} from "./a.js"; import "@acme/text/words"',
        "service/a.ts": "const b = require('../libs/b'); await import('./data.json', {with: {}})",
        "service/data.json": "{}",
        "libs/b/index.js": "",
        "packages/text/words.js": "",
    }
    for name, content in (imported_files | {"other/main.ts": ""}).items():
        project.write_file(name, content)
    (project.path / "node_modules/@acme").mkdir(parents=True)
    (project.path / "node_modules/@acme/text").symlink_to("../../packages/text")
    assert resolve_command(project, "npm start") == imported_files.keys()
    for unresolvable_import in ("require('./' + name)", "import x from '@/lib/x'"):
        project.write_file("libs/b/index.js", unresolvable_import)
        assert "other/main.ts" in resolve_command(project, "npm start")
