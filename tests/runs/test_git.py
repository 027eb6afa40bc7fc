"""Tests of how git is invoked."""

import logging
import shutil

import pytest

from raghelm_action.contracts.errors import InputError
from raghelm_action.project.repository import Repository


@pytest.fixture
def repository(project):
    project.write_default_files().commit_all()
    return Repository(project.path)


@pytest.mark.parametrize("command", ["rev-list", "rev-parse --verify", "log", "show", "diff", "ls-tree"])
def test_operand_is_never_parsed_as_option(repository, tmp_path, command):
    assert repository.run_git(command, "HEAD") or command == "diff"
    for operand in ("--all", "--stat", "--name-only", f"--output={tmp_path}/output"):
        with pytest.raises(InputError, match=f"git {command.split()[0]} failed"):
            repository.run_git(command, operand, "HEAD")
    assert not (tmp_path / "output").exists()


def test_ref_and_file_names_may_start_with_dash(project):
    project.write_default_files().write_file(
        "--output=cases.jsonl", (project.path / "cases.jsonl").read_text()
    )
    project.write_config(suite={"cases": "--output=cases.jsonl"})
    commit = project.commit_all()
    project.run_git("update-ref", "refs/heads/--all", commit)
    project.run_suite()
    project.commit_all()
    result = project.run_suite("--base=--all")
    assert (result.exit_code, result.manifest["baseline"]["git_sha"]) == (0, commit)


def test_log_omits_environment_and_output(project, repository, caplog, monkeypatch):
    project.run_git("remote", "add", "origin", "https://example.com/private-name")
    monkeypatch.setattr("git.Git.GIT_PYTHON_TRACE", "full")
    with caplog.at_level(logging.DEBUG):
        url = repository.run_git("config --get remote.origin.url", env={"TOKEN": "private-token"})
    assert url == "https://example.com/private-name"
    assert "remote.origin.url" in caplog.text
    assert "private" not in caplog.text


def test_deleted_root_does_not_fall_back_to_current_repository(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(repository.root)
    assert Repository(tmp_path / "deleted").resolve_commit("HEAD") is None


@pytest.mark.slow
def test_git_is_required_only_in_repository(project, repository, tmp_path):
    env = {"PATH": str(tmp_path)}
    # GitPython is already imported in this process, but not in a new one.
    assert "git cannot be run" in project.run_suite(env=env).stderr
    process = project.spawn_cli("run", env=env)
    assert "git cannot be run" in process.communicate()[1]
    assert process.returncode == 2
    shutil.rmtree(project.path / ".git")
    process = project.spawn_cli("run", env=env)
    assert "SHIP" in process.communicate()[0]
