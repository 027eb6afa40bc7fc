"""Helpers that poll real processes instead of sleeping for a fixed time."""

import socket
import subprocess
import time


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def read_log_lines(path):
    """Return the lines that a target has appended to `path`, or [] if it does not exist."""
    return path.read_text().splitlines() if path.exists() else []
