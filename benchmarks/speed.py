"""Compares the speed of raghelm and its peers on one workload: `python -m benchmarks.speed [PEER...]`.

For each case, a tool makes one loopback HTTP call, scores exact match and contains, and writes the result.
Each tool is installed in its own virtual environment under .cache/peers. The argument `none` times only
raghelm.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure_command, measure_command_once, print_header, print_row
from benchmarks.service import run_service, write_cases
from tests.support.project import ROOT, Project

PEER_REQUIREMENTS = {
    "ragas": ["ragas==0.4.3", "langchain-community<0.4.2", "aiohttp"],
    "deepeval": ["deepeval==4.3.7", "aiohttp"],
    "inspect": ["inspect-ai==0.3.299", "aiohttp"],
}
QUIET_ENV = {"RAGAS_DO_NOT_TRACK": "true", "DEEPEVAL_TELEMETRY_OPT_OUT": "1", "INSPECT_DISPLAY": "none"}
# Each workload is a case count, the service's delay in milliseconds, and the concurrency.
WORKLOADS = {
    "100 cases": (100, 0, 16),
    "1,000": (1000, 0, 16),
    "10,000": (10_000, 0, 16),
    "1,000 at 50 ms": (1000, 50, 32),
}


def ensure_virtualenv(name, *requirements):
    directory = ROOT / ".cache/peers" / name
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
        install_command = [
            sys.executable,
            "-m",
            "pip",
            "--python",
            directory / "bin/python",
            "install",
            "--quiet",
        ]
        subprocess.run([*install_command, *requirements], check=True, stdout=sys.stderr)
        (directory / "ready").touch()
    return directory


def compute_installed_mb(directory):
    """Return the size in MB of the packages in the virtual environment `directory`, excluding bytecode."""
    return (
        sum(
            path.stat().st_size
            for path in directory.rglob("lib/**/*")
            if path.is_file() and path.suffix != ".pyc"
        )
        / 1e6
    )


def create_project(directory, url, case_count, delay_ms, concurrency):
    project = Project(Path(tempfile.mkdtemp(dir=directory)))
    write_cases(project.path / "cases.jsonl", case_count)
    project.write_config({"http": f"{url}/{delay_ms}", "concurrency": concurrency})
    project.write_policy({"metric": "exact_match", "min": 0.5}, {"metric": "contains", "min": 0.5})
    project.commit_all()
    return project.path


def measure_and_verify(command, directory):
    result = measure_command(command, directory, QUIET_ENV)
    if not re.search(r"exact_match\W+0\.900", result.output):
        sys.exit(f"{command} did not score the cases:\n{result.output[-2000:]}")
    return result


def compare_tools(directory, url, raghelm_venv, peers):
    print_header("Seconds", *WORKLOADS, "Installed")
    venv_by_tool = {"raghelm": raghelm_venv, "bare_loop": raghelm_venv} | {
        name: ensure_virtualenv(name, *PEER_REQUIREMENTS[name]) for name in peers
    }
    times = {name: [] for name in venv_by_tool}
    for case_count, delay_ms, concurrency in WORKLOADS.values():
        for name, venv in venv_by_tool.items():
            script_command = [
                venv / "bin/python",
                ROOT / f"benchmarks/peers/with_{name}.py",
                f"{url}/{delay_ms}",
                concurrency,
            ]
            command = [venv / "bin/raghelm", "run"] if name == "raghelm" else script_command
            times[name].append(
                measure_and_verify(
                    command, create_project(directory, url, case_count, delay_ms, concurrency)
                ).seconds
            )
    for name, venv in venv_by_tool.items():
        size = "" if name == "bare_loop" else f"{compute_installed_mb(venv):.0f} MB"
        print_row(name.replace("_", " "), *(f"{seconds:.2f}" for seconds in times[name]), size)
    if peers:
        fastest = map(min, zip(*(times[name] for name in peers), strict=True))
        print_row(
            "Fastest peer ÷ raghelm",
            *(
                f"{peer_seconds / raghelm_seconds:.1f}x"
                for peer_seconds, raghelm_seconds in zip(fastest, times["raghelm"], strict=True)
            ),
            "",
        )


def measure_scaling_and_startup(directory, url, raghelm_venv):
    print_header("raghelm", "Seconds", "Peak memory")
    commands = {
        f"{case_count:,} cases": (
            [raghelm_venv / "bin/raghelm", "run"],
            create_project(directory, url, case_count, 0, 16),
        )
        for case_count in (10_000, 100_000)
    }
    commands["`raghelm --help`"] = ([raghelm_venv / "bin/raghelm", "--help"], directory)
    commands['`python -c "import click"`'] = ([raghelm_venv / "bin/python", "-c", "import click"], directory)
    for name, (command, working_directory) in commands.items():
        result = measure_command(command, working_directory)
        print_row(name, f"{result.seconds:.3f}", f"{result.peak_mb:.0f} MB" if "cases" in name else "")


def main(*peer_names):
    shutil.rmtree(ROOT / ".cache/peers/raghelm", ignore_errors=True)
    raghelm_venv = ensure_virtualenv("raghelm", ROOT)
    with tempfile.TemporaryDirectory() as directory, run_service() as url:
        measure_command_once([raghelm_venv / "bin/raghelm", "run"], create_project(directory, url, 10, 0, 16))
        compare_tools(
            directory,
            url,
            raghelm_venv,
            [name for name in PEER_REQUIREMENTS if name in peer_names or not peer_names],
        )
        measure_scaling_and_startup(directory, url, raghelm_venv)


if __name__ == "__main__":
    main(*sys.argv[1:])
