"""A path that the user has no permission to read is an error, and is never treated as missing."""

import os
import subprocess
import sys

import pytest

from tests.support.project import make_numbered_cases

# Root bypasses file permissions unless it drops these capabilities.
DROP_CAPABILITIES_PREFIX = (
    [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
)


def run_unprivileged(project, *args, **env):
    command = [*DROP_CAPABILITIES_PREFIX, sys.executable, "-m", "raghelm_action", *args]
    return subprocess.run(command, cwd=project.path, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "mode"),
    [
        ("evals", 0o000),
        ("evals", 0o644),
        ("evals/**/*.jsonl", 0o111),
        ("evals/*/cases.jsonl", 0o644),
        ("links/*.jsonl", 0o000),
    ],
)
def test_unreadable_case_directory_exits_2_with_permission_error(project, pattern, mode):
    project.write_default_files().write_config(suite={"cases": pattern})
    (project.path / "links").mkdir()
    for name, case in zip(("easy", "hard"), make_numbered_cases(2), strict=True):
        (project.path / f"links/{name}.jsonl").symlink_to(
            project.write_file(f"evals/{name}/cases.jsonl", [case])
        )
    assert project.run_suite().scorecard["cases"]["total"] == 2
    (project.path / "evals/hard").chmod(mode)
    result = run_unprivileged(project, "run")
    (project.path / "evals/hard").chmod(0o755)
    assert (result.returncode, "Permission denied" in result.stderr, "hard" in result.stderr) == (
        2,
        True,
        True,
    )


def test_unreadable_store_directory_exits_2_with_permission_error(project):
    (unreadable_directory := project.path / "closed").mkdir(0o000)
    result = run_unprivileged(
        project, "history", RAGHELM_OBSERVABILITY_DB=str(unreadable_directory / "store.sqlite3")
    )
    unreadable_directory.chmod(0o755)
    assert (result.returncode, "Permission denied" in result.stderr) == (2, True)
