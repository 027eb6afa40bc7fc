"""Chooses the Python that runs a user's function."""

import os
import shutil
import sys
from pathlib import Path


def find_python(directory: Path) -> str:
    """Return the Python of the nearest `.venv` from `directory` up to its repository's root, else of PATH.

    An activated virtual environment takes precedence, unless it is the one in which raghelm is installed.
    """
    active_environment = os.environ.get("VIRTUAL_ENV")
    is_activated = active_environment and Path(active_environment).resolve() != Path(sys.prefix).resolve()
    if not is_activated and (python := find_local_python(directory)):
        return str(python)
    return shutil.which("python") or shutil.which("python3") or sys.executable


def find_local_python(directory: Path) -> Path | None:
    """Return the Python of the nearest `.venv` from `directory` up to its repository's root, or None."""
    ancestors = [directory, *directory.parents]
    root_index = next((index for index, path in enumerate(ancestors) if (path / ".git").exists()), 0)
    name = "Scripts/python.exe" if os.name == "nt" else "bin/python"
    return next(filter(Path.is_file, (path / ".venv" / name for path in ancestors[: root_index + 1])), None)
