import pytest

from tests.support.main_branch import MainBranch


@pytest.fixture
def branch(project):
    return MainBranch(project)
