"""Denies a Python process the files that RAGHELM_GUARD_RULES forbids, and logs each attempt."""

# It avoids pathlib, which is slow to import and would run for each opened file.
# ruff: noqa: PTH120, PTH123

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from typing import Any

# By audit event, the index of the argument that is a path.
PATH_INDEXES = {"open": 0, "import": 1, "sqlite3.connect": 0, "ctypes.dlopen": 0}


def install_guard(is_allowed_by_path: dict[str, bool], log_path: str) -> None:
    def is_allowed(path: str) -> bool:
        while path not in is_allowed_by_path and path != os.path.dirname(path):
            path = os.path.dirname(path)
        return is_allowed_by_path.get(path, True)

    def check_event(event: str, args: tuple[Any, ...]) -> None:
        if event in PATH_INDEXES and isinstance(args[PATH_INDEXES[event]], (str, bytes, os.PathLike)):
            path = os.path.realpath(os.fsdecode(args[PATH_INDEXES[event]]))
            # Appending, as to a log, neither loads nor replaces anything.
            if not (is_allowed(path) or (event == "open" and args[1] == "a")):
                with open(log_path, "ab") as log:
                    log.write(os.fsencode(path) + b"\n")
                raise PermissionError(f"{path} belongs to the main checkout")

    sys.addaudithook(check_event)


def import_shadowed_module() -> None:
    """Import the `sitecustomize` module that Python would have imported instead of this one, if any."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    this_module = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize":
    with open(os.environ["RAGHELM_GUARD_RULES"], encoding="utf-8") as rules_file:
        install_guard(**json.load(rules_file))
    import_shadowed_module()
