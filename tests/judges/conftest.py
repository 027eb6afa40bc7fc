import pytest

from tests.support.judging import JudgeHarness


@pytest.fixture
def create_harness(project, start_server):
    return lambda *args, **judge: JudgeHarness(project, start_server, *args, **judge)
