import shutil

import pytest

from tests.support.project import Project
from tests.support.server import LoopbackServer
from tests.support.viewing import record_runs


@pytest.fixture(scope="session")
def recorded_project(tmp_path_factory):
    """The project of `record_runs`, whose judge stays up. Tests must not change it."""
    project, servers = Project(tmp_path_factory.mktemp("viewing")), []

    def start_server(responder):
        servers.append(LoopbackServer(responder))
        return servers[-1]

    baseline, run = record_runs(project, start_server)
    assert (baseline.exit_code, run.exit_code) == (0, 1), baseline.output + run.output
    yield project
    servers[0].stop()


@pytest.fixture
def reviewed_project(recorded_project, project):
    """A copy of `recorded_project`."""
    shutil.copytree(recorded_project.path, project.path, dirs_exist_ok=True)
    for state_path in project.path.glob(".raghelm/private/*/run.json"):
        state_path.write_text(state_path.read_text().replace(str(recorded_project.path), str(project.path)))
    return project
