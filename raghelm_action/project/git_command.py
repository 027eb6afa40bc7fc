"""Runs git through GitPython. No other module imports GitPython or starts git."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from raghelm_action.contracts.errors import InputError


def execute_git(
    root: Path,
    options: Sequence[str],
    operands: Sequence[str] = (),
    paths: Sequence[str] | None = None,
    *,
    env: Mapping[str, str] | None = None,
    required: bool = True,
    allow_unsafe_options: bool = False,
) -> str:
    """Run the git subcommand `options[0]` in the repository at `root`, and return its stdout.

    `options` must be raghelm's own. Git never parses `operands` or `paths` as options, so these may be user
    input. `allow_unsafe_options` permits an option that GitPython refuses by default.

    If git fails, raise InputError when `required` is true, and otherwise return an empty string.
    """
    arguments = [
        # GitPython replaces a missing working directory with the current one, whereas `-C` fails.
        *("-C", str(root)),
        # The user chose this directory and its code is about to run, so git's ownership check adds no safety.
        *("-c", f"safe.directory={root.as_posix()}"),
        "--no-optional-locks",
        *options,
        *(("--end-of-options", *operands) if operands else ()),
        *(() if paths is None else ("--", *paths)),
    ]
    exit_code, stdout, stderr = _run_process(arguments, env, allow_unsafe_options)
    if exit_code and required:
        detail = stderr.decode(errors="replace")
        raise InputError(f"git {options[0]} failed", "Repair the repository.", detail=detail)
    return "" if exit_code else stdout.decode(errors="surrogateescape").removesuffix("\n")


def _run_process(
    arguments: Sequence[str], env: Mapping[str, str] | None, allow_unsafe_options: bool
) -> tuple[int, bytes, bytes]:
    """Return git's exit code, stdout and stderr. Kill git if the wait is interrupted."""
    missing_git_error = InputError("git cannot be run", "Install git, and put it on PATH.")
    try:
        # The import is slow. It also runs `git version`, and fails if git is not on PATH.
        import git
    except ImportError:
        raise missing_git_error from None
    try:
        # With `as_process`, GitPython never logs the output, which can contain user text and credentials.
        handle = git.Git().execute(
            [git.Git.GIT_PYTHON_GIT_EXECUTABLE, *arguments],
            as_process=True,
            env=env,
            allow_unsafe_options=allow_unsafe_options,
        )
    except git.GitCommandNotFound:
        raise missing_git_error from None
    except git.UnsafeOptionError as error:
        # GitPython also refuses an operand that resembles an unsafe option.
        return 1, b"", str(error).encode()
    assert handle.proc
    with handle.proc as process:
        try:
            stdout, stderr = process.communicate()
        finally:
            process.kill()
    return process.returncode, stdout, stderr
