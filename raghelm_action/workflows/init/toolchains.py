"""Detects a project's language, its version and the command that installs its packages."""

import re
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.github import pinned_actions
from raghelm_action.transport.interpreters import find_python

Language = Literal["python", "node"]

_MIN_NODE_VERSION = 26
_VERSION_COMMAND_TIMEOUT_SECONDS = 10
# The first match wins. Node.js no longer includes Corepack, so npx fetches each package manager.
_NODE_INSTALL_COMMANDS = {
    "pnpm-lock.yaml": "npx --yes pnpm install --frozen-lockfile",
    ".yarnrc.yml": "npx --yes corepack yarn install --immutable",
    "yarn.lock": "npx --yes yarn install --frozen-lockfile",
    "bun.lock": "npx --yes bun install --frozen-lockfile",
    "package-lock.json": "npm ci",
}


class Toolchain(NamedTuple):
    setup_action: str
    setup_inputs: dict[str, str]
    # Runs in the repository's root. Empty if the project declares no packages.
    install_command: str


def detect_language(directory: ProjectDirectory) -> Language | None:
    """Return the language of the nearest project, from the config's directory up to the repository's root."""
    for path in _iter_ancestors(directory):
        if _build_python_install_command(path, directory.root):
            return "python"
        if (path / "package.json").is_file():
            return "node"
    return None


def detect_toolchain(directory: ProjectDirectory, language: Language) -> Toolchain:
    if language == "node":
        version = _find_pinned_version(directory, (".nvmrc", ".node-version"), r"v?(\d+)") or 0
        # The action's cache would fail the step unless a lock file is in the repository's root.
        inputs = {"node-version": f'"{max(version, _MIN_NODE_VERSION)}"', "package-manager-cache": "false"}
        return Toolchain(pinned_actions.SETUP_NODE, inputs, _build_node_install_command(directory))
    commands = (_build_python_install_command(path, directory.root) for path in _iter_ancestors(directory))
    inputs = {"python-version": f'"3.{_detect_python_minor_version(directory)}"'}
    return Toolchain(pinned_actions.SETUP_PYTHON, inputs, next(filter(None, commands), ""))


def detect_command_prefix(directory: ProjectDirectory) -> str:
    """Return the prefix that runs raghelm in the project's Python environment, if it has no `.venv`."""
    for path in _iter_ancestors(directory):
        if (path / ".venv").is_dir():
            break
        for tool in ("uv", "poetry"):
            if (path / f"{tool}.lock").is_file():
                return f"{tool} run "
    return ""


def _iter_ancestors(directory: ProjectDirectory) -> Iterator[Path]:
    return (path for path in (directory.path, *directory.path.parents) if path.is_relative_to(directory.root))


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _read_pyproject_value(path: Path, *keys: str) -> Any:
    """Return the value at `keys` in the pyproject.toml in `path`, or None."""
    with suppress(ValueError, LookupError, TypeError):
        value: Any = tomllib.loads(_read_text(path / "pyproject.toml"))
        for key in keys:
            value = value[key]
        return value
    return None


def _find_pinned_version(
    directory: ProjectDirectory, file_names: tuple[str, ...], pattern: str
) -> int | None:
    """Return the group of `pattern` at the start of a line, in the nearest of `file_names` that has one."""
    matches = (
        re.search(rf"(?m)^\s*{pattern}", _read_text(path / name))
        for path in _iter_ancestors(directory)
        for name in file_names
    )
    return next((int(match[1]) for match in matches if match), None)


def _detect_python_minor_version(directory: ProjectDirectory) -> int:
    """Return the pinned version, or else the allowed one that is nearest to the target's local Python."""
    if pinned_version := _find_pinned_version(directory, (".python-version",), r"(?:c?python[-@]?)?3\.(\d+)"):
        return pinned_version
    version = sys.version_info.minor
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        argv = [find_python(directory.path), "-c", "import sys; print(sys.version_info[1])"]
        version = int(subprocess.check_output(argv, timeout=_VERSION_COMMAND_TIMEOUT_SECONDS))
    constraints = (
        _read_pyproject_value(path, *keys)
        for path in _iter_ancestors(directory)
        for keys in (("project", "requires-python"), ("tool", "poetry", "dependencies", "python"))
    )
    return _clamp_minor_version(version, str(next(filter(None, constraints), "")))


def _clamp_minor_version(version: int, constraint: str) -> int:
    """Return the minor version of Python 3 nearest to `version` that satisfies a PEP 440 or Poetry range."""
    for operator, minor, patch in re.findall(r"([<>=!~^]*)\s*3\.(\d+)(\.\d+)?", constraint):
        bound = int(minor)
        if operator in ("", "==", "~") or (operator == "~=" and patch):
            version = bound
        elif operator in (">=", ">", "~=", "^"):
            version = max(version, bound)
        elif operator in ("<", "<="):
            version = min(version, bound - (operator == "<" and patch in ("", ".0")))
    return version


def _build_python_install_command(path: Path, root: Path) -> str:
    """Return the command that installs the Python project in `path`, or "" if there is none."""
    relative_path = path.relative_to(root)
    project_option = f" --project {shlex.quote(relative_path.as_posix())}" if relative_path.name else ""
    has_project = _read_pyproject_value(path, "project") is not None
    # A uv workspace has one lock file, which names each member by its path.
    is_workspace_member = has_project and any(
        f'"{path.relative_to(root / parent).as_posix()}" }}' in _read_text(root / parent / "uv.lock")
        for parent in relative_path.parents
    )
    if (path / "uv.lock").is_file() or is_workspace_member:
        # --inexact keeps uv itself installed in the environment.
        return f"pip install uv && uv sync --locked --active --inexact{project_option}"
    if (path / "poetry.lock").is_file():
        # pipx keeps Poetry's packages apart from the target's.
        return f"pipx run poetry install{project_option}"
    if (path / "requirements.txt").is_file():
        return f"pip install -r {shlex.quote((relative_path / 'requirements.txt').as_posix())}"
    if has_project:
        return f"pip install -e {shlex.quote(f'./{relative_path.as_posix()}' if relative_path.name else '.')}"
    return ""


def _build_node_install_command(directory: ProjectDirectory) -> str:
    # A workspace's lock file is in an ancestor, so a lock file anywhere precedes a package.json.
    for commands in (_NODE_INSTALL_COMMANDS, {"package.json": "npm install --no-package-lock"}):
        for path in _iter_ancestors(directory):
            for file_name, command in commands.items():
                if (path / file_name).is_file():
                    relative_path = shlex.quote(path.relative_to(directory.root).as_posix())
                    return command if path == directory.root else f"(cd {relative_path} && {command})"
    return ""
