"""The target's execution environment: the action's container, and the packages from the `install` input."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raghelm_action.contracts.errors import InputError, RaghelmError, UnavailableError
from raghelm_action.github import runner
from raghelm_action.transport.secrets import build_child_environment

CONTAINER_ACTION = "greynewell/raghelm-action@v1"
RUNNER_ACTION = "greynewell/raghelm-action/runner@v1"
_CONTAINER_HINT = (
    "This action runs in a container, which has neither the job's packages and tools nor its localhost. "
    "Give a Python target its dependencies with the `install` input, call a `services:` container by its "
    f"label, or use {RUNNER_ACTION}."
)
_MISSING_EXTRA_HINT = (
    "The action's own packages are fixed. It adds `parquet` if the config contains `.parquet`, even in a "
    "comment. Instead of `dense`, give `similarity` an embedding server."
)


def is_in_container() -> bool:
    """Return whether this process runs in the action's image, whose Dockerfile sets RAGHELM_CONTAINER."""
    return bool(os.environ.get("RAGHELM_CONTAINER"))


def switch_to_workspace_owner(workspace: Path) -> None:
    """Drop root privileges and run as the owner of `workspace`.

    The runner starts a container as root, and the job could not delete files that root creates.
    """
    workspace_stat = workspace.stat()
    if os.geteuid() != 0 or workspace_stat.st_uid == 0:
        return
    os.setgroups([])
    os.setgid(workspace_stat.st_gid)
    os.setuid(workspace_stat.st_uid)
    # The image has no account with this UID, and libraries look up a user name and a home directory.
    os.environ.update(USER="runner", LOGNAME="runner")
    if not os.access(os.environ.get("HOME", ""), os.W_OK):
        os.environ["HOME"] = tempfile.mkdtemp()


def append_action_hint(failure: RaghelmError) -> None:
    """Append advice that is specific to GitHub Actions to the hint of `failure`."""
    if isinstance(failure, UnavailableError) and is_in_container():
        failure.remedy = f"{failure.remedy} {_CONTAINER_HINT}"
    elif "` extra" in str(failure):
        failure.remedy = f"{failure.remedy} {_MISSING_EXTRA_HINT}"


def install_parquet_extra(config_path: Path, temp_directory: Path) -> None:
    """Make pyarrow importable if the config names a Parquet file. runner/install.py provides the command."""
    command_path = Path(sys.prefix, "install-parquet.json")
    if command_path.is_file() and config_path.is_file() and b".parquet" in config_path.read_bytes().lower():
        target_directory = str(temp_directory / "parquet")
        argv = [*json.loads(command_path.read_bytes()), "--target", target_directory]
        if _run_command(argv, temp_directory):
            raise InputError("pyarrow cannot be installed", "The log has pip's output. Run the job again.")
        sys.path.append(target_directory)


@contextmanager
def install_target_dependencies(command: str, workspace: Path, temp_directory: Path) -> Iterator[None]:
    """Run `command` in a new virtual environment of the job's Python, active until the context exits."""
    if not command:
        yield
        return
    venv_directory, original_environment = temp_directory / "target-venv", dict(os.environ)
    venv_command = [_find_executable("python", "python3"), "-I", "-m", "venv", str(venv_directory)]
    bash_command = [_find_executable("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", command]
    bin_directory = venv_directory / ("Scripts" if os.name == "nt" else "bin")
    os.environ.update(
        VIRTUAL_ENV=str(venv_directory), PATH=f"{bin_directory}{os.pathsep}{os.environ.get('PATH', '')}"
    )
    try:
        if exit_code := _run_command(venv_command, workspace) or _run_command(bash_command, workspace):
            hint = "The log has its output. It runs in the repository's root, and not as root."
            raise InputError(f"the `install` command exited with {exit_code}", hint)
        yield
    finally:
        del os.environ["VIRTUAL_ENV"]
        os.environ.update(original_environment)


def _find_executable(*names: str) -> str:
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable:
        raise InputError(f"`install` needs {names[0]} on PATH", "Set it up in an earlier step.")
    return executable


def _run_command(argv: list[str], directory: Path) -> int:
    """Run `argv` in `directory`, log its output, and return its exit code."""
    variables = build_child_environment()
    # Capture output in a file, so that a background process started by the command cannot write to the job
    # log.
    with tempfile.TemporaryFile() as output:
        result = subprocess.run(
            argv, cwd=directory, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        output.seek(0)
        if output_text := output.read().decode(errors="replace"):
            runner.write_log(output_text)
    return result.returncode
