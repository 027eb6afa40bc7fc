import pytest

from raghelm_action.workflows.action import previous_runs
from tests.support.encryption import patch_key_stretching
from tests.support.fake_github_scenario import GitHubScenario


@pytest.fixture
def empty_scenario(tmp_path):
    scenario = GitHubScenario(tmp_path)
    yield scenario
    scenario.github.stop()


@pytest.fixture
def scenario(empty_scenario):
    """The default project on main with only a min threshold, so that a pull request needs no baseline."""
    project = empty_scenario.project.write_default_files()
    project.write_policy({"metric": "exact_match", "min": 0.8})
    project.commit_all()
    return empty_scenario


@pytest.fixture
def regression_scenario(empty_scenario):
    """The default project on main, with a regression gate and no baseline yet."""
    empty_scenario.project.write_default_files().commit_all()
    return empty_scenario


@pytest.fixture
def skip_key_stretching():
    with patch_key_stretching():
        yield


@pytest.fixture(autouse=True)
def poll_intervals(monkeypatch):
    """The intervals in seconds that jobs would have slept while polling other runs."""
    intervals = []
    monkeypatch.setattr(previous_runs, "sleep", intervals.append)
    return intervals
