from contextlib import ExitStack, closing
from functools import cache

import pytest

from tests.support.agent_model import create_agent_provider
from tests.support.frameworks import FrameworkProcess
from tests.support.server import LoopbackServer


@pytest.fixture(scope="session")
def provider_server():
    server = LoopbackServer(create_agent_provider())
    yield server
    server.stop()


@pytest.fixture(scope="session")
def get_framework(provider_server):
    """`get_framework(library)` returns the one process that has imported `apps/with_LIBRARY.py`."""
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(closing(FrameworkProcess(name, provider_server.url))))
