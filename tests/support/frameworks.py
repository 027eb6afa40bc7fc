"""The Python and Node environments with the real frameworks and SDKs, which `make frameworks` builds."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from raghelm_action.targets.function import parse_function_result
from raghelm_action.transport import worker
from raghelm_action.transport.functions import build_exception_error
from tests.support.agent_model import build_provider_env
from tests.support.project import ROOT

# Environment variables that disable the frameworks' telemetry.
NO_TELEMETRY_ENV = {
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "TRACELOOP_TELEMETRY": "false",
}


def get_frameworks_python():
    """Return the environment's interpreter, or skip the test if the environment does not exist."""
    if configured_path := os.environ.get("RAGHELM_TEST_FRAMEWORKS_PYTHON"):
        return Path(configured_path)
    if not (ROOT / ".cache/frameworks/.done").exists():
        pytest.skip("the frameworks are not installed; run `make frameworks`")
    return ROOT / ".cache/frameworks/bin/python"


def link_node_modules(directory):
    """Make the Node SDKs importable from `directory`, or skip the test if they are not installed."""
    if not (ROOT / ".cache/frameworks/node/.done").exists():
        pytest.skip("the Node SDKs are not installed; run `make frameworks`")
    (directory / "node_modules").symlink_to(ROOT / ".cache/frameworks/node/node_modules")


# The worker's own loop, over every object of a module.
DRIVER_SOURCE = """
import functools, runpy, sys, types
worker = runpy.run_path(sys.argv[1])
worker["disable_checkout_bytecode_cache"]()

@functools.lru_cache(maxsize=None)
def load_responder(name):
    return worker["load_function"](f"{sys.argv[2]}:{name}", "targets.frameworks:Responder")

sys.modules["driver"] = types.SimpleNamespace(call=lambda name, request: load_responder(name)(request))
worker["serve_requests"]("driver:call", "")
"""


class FrameworkProcess:
    """Calls the objects of one module in tests/targets/apps. Importing a framework takes seconds."""

    def __init__(self, library, provider_url):
        self.warnings = []
        self._process = subprocess.Popen(
            [get_frameworks_python(), "-c", DRIVER_SOURCE, worker.__file__, f"with_{library}"],
            cwd=ROOT / "tests/targets/apps",
            env=NO_TELEMETRY_ENV | build_provider_env(provider_url),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._process.stdout.readline()

    def call(self, name, query="cats", **request):
        """Return the response of the object `name`, or raise CallError."""
        self.warnings.clear()
        request = {"id": "c", "query": query, "metadata": {}, **request}
        print(json.dumps([name, request]), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        if "result" not in reply:
            raise build_exception_error(reply)
        return parse_function_result(reply["result"], self.warnings.append)

    def close(self):
        self._process.kill()
        self._process.communicate()
