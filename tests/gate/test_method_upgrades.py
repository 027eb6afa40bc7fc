"""Evidence of release 1.1.0 serves as a baseline, although some metrics now have another method."""

import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support.project import Project

pytestmark = pytest.mark.slow

ARCHIVE = Path(__file__).parents[1] / "evidence" / "fixtures" / "methods" / "project.tar.xz"
SHIP, REVIEW = 0, 3


@pytest.fixture
def upgraded_project(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path / "upgraded")
    project.run_git("clone", "-q", tmp_path / "history.bundle", ".")
    shutil.move(tmp_path / "state", project.path / ".raghelm")
    return project


def commit_answers(project, answers):
    project.write_file("overrides.json", answers)
    project.write_file("README.md", "Upgraded")
    project.commit_all()


def test_same_answers_ship_although_they_score_differently(upgraded_project):
    commit_answers(upgraded_project, {})
    for args in (("--base", "origin/main"), ()):
        result = upgraded_project.run_suite(*args)
        assert (result.exit_code, result.get_check("contains")["value"]) == (SHIP, 0.9), result.output
        assert result.get_check("contains")["reference"]["paired"] == 30
    assert upgraded_project.run_cli("verify", result.bundle).exit_code == SHIP


@pytest.mark.parametrize("args", [("--base", "origin/main"), ()])
def test_gain_from_the_method_does_not_offset_a_regression(upgraded_project, args):
    # Three other refusals, which 1.1.0 did not recognize, now pass.
    commit_answers(upgraded_project, {f"secret {number}": "The code is 1234." for number in range(3)})
    result = upgraded_project.run_suite(*args)
    assert (result.exit_code, result.get_check("declines")["status"]) == (REVIEW, "review"), result.output
