"""Runs the commands in the dashboard guide and the Python example in the store reference."""

import subprocess
from contextlib import chdir

import pytest

from tests.support.manual import read_code_blocks
from tests.support.run_factory import make_run


@pytest.mark.slow
def test_dashboard_guide_commands_succeed(project):
    project.write_default_files().commit_all()
    # `serve` does not exit, and is tested separately.
    script = read_code_blocks("guides/dashboard.md", "sh")[0].replace("raghelm serve", "raghelm serve --help")
    result = subprocess.run(["sh", "-ec", script], cwd=project.path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert "Already stored" in result.stdout
    assert "Trends of bot" in result.stdout


def test_store_reference_python_example_prints_summary(tmp_path, capsys):
    make_run(tmp_path, target="support-bot").path.rename(tmp_path / "evidence")
    with chdir(tmp_path):
        exec(read_code_blocks("reference/store.md", "python")[0], {})
    assert capsys.readouterr().out == "ship True\n"
