"""Measures how long the runner action takes to install raghelm, and then to run a small suite for the first
time.

Usage: python -m benchmarks.action_start [REPEATS]. Packages come from pip's configured index.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.project import ROOT, Project


def time_command(command, **options):
    """Run `command`, and return its wall time and CPU time in seconds."""

    def read_clocks():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    start_times = read_clocks()
    subprocess.run(command, check=True, capture_output=True, **options)
    return [end - start for end, start in zip(read_clocks(), start_times, strict=True)]


def time_job(directory):
    output_path, project = directory / "output", Project(directory / "project").write_default_files()
    env = os.environ | {"GITHUB_ACTION_PATH": str(ROOT / "runner"), "GITHUB_OUTPUT": str(output_path)}
    env |= {
        "RUNNER_TEMP": str(directory),
        "RUNNER_OS": "Linux",
        "PIP_NO_CACHE_DIR": "1",
        "INPUT_MODE": "local",
    }
    env |= {"FOUND_PYTHON": sys.executable, "FETCHED_PYTHON": ""}
    env |= {
        f"GIT_{role}_{field}": "benchmark" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
    }
    subprocess.run(
        "git init -q && git add . && git commit -qm Start", shell=True, cwd=project.path, env=env, check=True
    )
    setup_times = time_command(["bash", ROOT / "runner" / "set-up.sh"], env=env)
    python = output_path.read_text().splitlines()[0].removeprefix("python=")
    return *setup_times, *time_command(
        [python, "-I", "-m", "raghelm_action", "action"], env=env, cwd=project.path
    )


if __name__ == "__main__":
    job_times = []
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        with tempfile.TemporaryDirectory() as temp_directory:
            job_times.append(time_job(Path(temp_directory)))
    medians = map(statistics.median, zip(*job_times, strict=True))
    print(
        "Set-up {:.1f} s ({:.1f} s of CPU); first run of ten cases {:.1f} s ({:.1f} s of CPU)".format(
            *medians
        )
    )
