"""The choice of the Python that runs a target."""

import os
import sys
import venv

import pytest


@pytest.mark.slow
def test_target_runs_in_nearest_venv_unless_another_environment_is_active(project, tmp_path):
    for path in (project.path / ".venv", tmp_path / "active"):
        venv.create(path, symlinks=True)
    project.write_file("bot/app.py", "import sys\ndef answer(query): return sys.prefix")
    project.write_file(
        "bot/raghelm.yaml", {"target": {"python": "app:answer"}, "suite": {"cases": "c.jsonl"}}
    )
    project.write_file("bot/raghelm.policy.yaml", {"gates": [{"metric": "exact_match", "min": 1}]})

    def assert_target_runs_in(prefix, **env):
        project.write_file("bot/c.jsonl", [{"query": "Which prefix?", "expected_answer": str(prefix)}])
        result = project.run_suite("--config", "bot/raghelm.yaml", env={"VIRTUAL_ENV": None, **env})
        assert result.get_metric_value("exact_match") == 1

    # Outside a repository, only the config's directory is searched.
    assert_target_runs_in(sys.prefix)
    project.write_file(".gitignore", ".venv")
    project.commit_all()
    assert_target_runs_in(project.path / ".venv")
    assert_target_runs_in(project.path / ".venv", VIRTUAL_ENV=sys.prefix)
    active_path = f"{tmp_path}/active/bin{os.pathsep}{os.environ['PATH']}"
    assert_target_runs_in(tmp_path / "active", VIRTUAL_ENV=f"{tmp_path}/active", PATH=active_path)
