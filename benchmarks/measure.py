"""Times entire processes, including start-up, with bytecode caching enabled."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

RAGHELM = str(Path(sys.executable).with_name("raghelm"))
# A command is not repeated after its runs total this many seconds.
TIME_BUDGET_SECONDS = 25


@dataclass
class Measurement:
    seconds: float
    # On Linux, a child inherits its parent's peak RSS, so this is accurate only above the benchmark's peak.
    peak_mb: float
    output: str


def measure_command_once(command, directory, env=None, expected_exit_codes=(0,)):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile() as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=directory, env=environment | (env or {}), stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        log.seek(0)
        output = log.read().decode(errors="replace")
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in expected_exit_codes:
        sys.exit(f"{command} exited with {process.returncode}:\n{output[-3000:]}")
    return Measurement(seconds, usage.ru_maxrss / 1024, output)


def measure_command(command, directory, env=None, expected_exit_codes=(0,), max_runs=5):
    """Run `command` up to `max_runs` times. Return the median time, with the last run's memory and output."""
    results = [measure_command_once(command, directory, env, expected_exit_codes)]
    while len(results) < max_runs and sum(result.seconds for result in results) < TIME_BUDGET_SECONDS:
        results.append(measure_command_once(command, directory, env, expected_exit_codes))
    results[-1].seconds = statistics.median(result.seconds for result in results)
    return results[-1]


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))
