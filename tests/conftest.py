import compileall
import gc
import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.project import DATA, ROOT, Project
from tests.support.server import LoopbackServer

pytest_plugins = ["tests.support.database", "tests.support.installation"]

# Matches the skip reasons of opt-in tests, whose prerequisites `.ci/run` does not provide.
OPT_IN_SKIP_PATTERN = re.compile(r"RAGHELM_TEST_(DATA|JUDGE_URL|ENCODER|RAGAS_PYTHON)|make test-platform")
# A test that uses one of these fixtures is marked `slow`.
SLOW_FIXTURES = {"data_directory", "open_browser"}
BROWSER_NAMES = ("chromium-headless-shell", "chromium", "google-chrome")
MEMORY_DIRECTORY = Path("/dev/shm")
MIN_FREE_BYTES = 2 * 1024**3


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and some tests cancel an in-process run.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # As in the CLI. The test process holds many modules, so frequent garbage collection is expensive.
    gc.set_threshold(200_000, 20, 100)
    enable_bytecode_cache()
    use_memory_for_temp_files()


def enable_bytecode_cache():
    """Prevent each child process from compiling its imports. A worker never caches a checkout's bytecode."""
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(ROOT / "raghelm_action", quiet=2)


def use_memory_for_temp_files():
    """Default TMPDIR to a tmpfs, where fsync is free, if it is large enough and permits executables."""
    if (
        os.access(MEMORY_DIRECTORY, os.W_OK)
        and shutil.disk_usage(MEMORY_DIRECTORY).free >= MIN_FREE_BYTES
        and not os.statvfs(MEMORY_DIRECTORY).f_flag & os.ST_NOEXEC
    ):
        tempfile.tempdir = os.environ.setdefault("TMPDIR", str(MEMORY_DIRECTORY))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Under `.ci/run`, which installs every dependency,
    turn a skip into a failure unless the test is opt-in.
    """
    report = yield
    if (
        report.skipped
        and os.environ.get("RAGHELM_TEST_NO_SKIPS")
        and not OPT_IN_SKIP_PATTERN.search(str(report.longrepr))
    ):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True, scope="session")
def clean_environment(tmp_path_factory):
    """Make the environment variables the same on a developer's machine and on a CI runner."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(
                (
                    "GITHUB_",
                    "GH_",
                    "RAGHELM_ENCRYPTION",
                    "INPUT_",
                    "GIT_",
                    "RAGHELM_OBSERVABILITY",
                    "RAGHELM_KEY",
                    "RAGHELM_READ",
                    "RAGHELM_ADMIN",
                )
            ):
                patch.delenv(name)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        # By default, each commit starts a maintenance process, and each repository gets sample hooks.
        git_config = tmp_path_factory.mktemp("git") / "config"
        git_config.write_text("[maintenance]\nauto = false\n[init]\ntemplateDir =\n")
        patch.setenv("GIT_CONFIG_GLOBAL", str(git_config))
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "Test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def start_server():
    """`start_server(responder)` starts a loopback server that stops when the test ends."""
    servers = []

    def start_loopback_server(responder):
        servers.append(LoopbackServer(responder))
        return servers[-1]

    yield start_loopback_server
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the public data sets, which are not in the repository."""
    if not DATA.is_dir():
        pytest.skip("the public data sets are absent; set RAGHELM_TEST_DATA to their directory")
    return DATA


@pytest.fixture
def open_browser():
    """`with open_browser() as browser:` starts Chromium. It occupies this thread's event loop, so run the CLI
    outside the block.
    """
    # The headless shell takes a third of the CPU time of a full browser.
    executable = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if not executable:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    @contextmanager
    def launch_browser():
        with sync_playwright() as playwright:
            yield playwright.chromium.launch(
                executable_path=executable, args=["--disable-gpu", "--disable-quic"]
            )

    return launch_browser
