"""Runs a user's shell command to completion."""

import asyncio
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from raghelm_action.contracts.errors import CallError, UnavailableError
from raghelm_action.transport.process import Program, run_background_process


def run_shell_command(
    name: str, command: str, directory: Path, env: Mapping[str, str], mask: Callable[[str], str] = str
) -> None:
    """Run `command` in `directory`, with `env` added. If it fails, raise UnavailableError about `name`."""
    bash = shutil.which("bash")
    shell = [bash, "--noprofile", "--norc", "-eo", "pipefail"] if bash else ["sh", "-e"]

    async def run_process() -> tuple[int | None, str]:
        async with run_background_process(Program([*shell, "-c", command], directory, env)) as process:
            process.close_stdin()
            await process.exited.wait()
            return process.returncode, process.output

    try:
        exit_code, output = asyncio.run(run_process())
    except CallError as error:
        raise UnavailableError(f"{name} cannot start", "Put bash on PATH.", detail=str(error)) from None
    if exit_code:
        hint = "It must build the target from a fresh checkout, which has no ignored files."
        raise UnavailableError(f"{name} exited with code {exit_code}", hint, detail=mask(output))
