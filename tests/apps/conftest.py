import pytest

from tests.support.applications import AppHarness


@pytest.fixture
def harness(project, start_server):
    return AppHarness(project, start_server)
