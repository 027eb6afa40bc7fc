"""Tests of the installed package, outside the source checkout."""

import re
import subprocess
import sys

import click
import pytest

from raghelm_action.cli.main import main
from tests.support.installation import install_package, run_command
from tests.support.project import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_work_after_install(project, tmp_path, request, source):
    if source == "wheel":
        venv = request.getfixturevalue("installed_wheel")
    elif (ROOT / ".git").exists():
        venv = install_package(f"git+file://{ROOT}", tmp_path)
    else:
        pytest.skip("this copy is not a git clone")
    run_command(venv / "bin/raghelm", "init", cwd=project.path)
    assert "SHIP" in run_command(venv / "bin/raghelm", "run", "--out", "bundle", cwd=project.path)
    assert "<html" in run_command(
        venv / "bin/raghelm", "report", "bundle", "--format", "html", cwd=project.path
    )


def list_imported_modules(project, *args):
    _, log = project.spawn_cli(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    return set(re.findall(r"\| +([\w.]+)$", log, re.MULTILINE))


@pytest.mark.slow
def test_help_and_run_do_not_import_heavy_modules(project):
    heavy_modules = {"aiohttp", "sqlalchemy", "numpy", "fastapi", "jinja2", "requests", "rich.console"}
    assert "click" in (help_imports := list_imported_modules(project, "--help"))
    assert help_imports.isdisjoint({*heavy_modules, "pydantic", "yaml", "git"})
    assert "pydantic" in (run_imports := list_imported_modules(project.write_default_files(), "run"))
    assert run_imports.isdisjoint(heavy_modules)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "extra"), [(["history"], "store"), (["app", "list"], "store"), (["serve"], "server")]
)
def test_missing_extra_error_names_the_extra(project, args, extra):
    blocked_modules = "sqlalchemy alembic fastapi uvicorn starlette numpy"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys('{blocked_modules}'.split())); "
        "import raghelm_action.__main__"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *args], cwd=project.path, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert f"[{extra}]" in result.stderr


def iter_command_paths(command=main, path=()):
    yield path
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from iter_command_paths(command.get_command(None, name), (*path, name))


def test_every_command_help_has_example(project):
    for path in iter_command_paths():
        help_text = project.run_cli(*path, "--help").stdout
        assert re.search(r"Examples?:(.*\n)+?.*raghelm " + " ".join(path[:1]), help_text), path
