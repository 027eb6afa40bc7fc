"""Keeps the processes of another commit apart from the user's checkout and Python environment.

The other files here run in the user's Python or Node.js. They import nothing from raghelm, and support Python
3.8 and later. This directory is put on PYTHONPATH, so they must not have the name of another module.
"""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from raghelm_action.contracts.errors import UnavailableError

_SCRIPT_DIRECTORY = Path(__file__).resolve().parent
_PACKAGE_DIRECTORY = _SCRIPT_DIRECTORY.parents[1]


class Isolation:
    """Redirects paths from `checkout` to `worktree`, and detects the use of a file of `checkout`."""

    def __init__(self, checkout: Path, worktree: Path, temp_directory: Path) -> None:
        self._checkout, self._worktree = checkout, worktree
        self._rules_path, self._log_path = temp_directory / "guard.json", temp_directory / "guard.log"
        # The rule of a path is that of its nearest ancestor in this mapping.
        self._is_allowed_by_path = {str(checkout): False} | dict.fromkeys(
            map(str, (checkout / ".git", temp_directory, _PACKAGE_DIRECTORY)), True
        )
        # The lookbehinds exclude the middle of another path, and the host of a URL.
        self._path_pattern = re.compile(
            rf"(?<![\w.-])(?<!:/){re.escape(str(checkout))}(?![\w.-])[^\s:;,'\"]*"
        )

    def create_overlay_environment(self, python: str, directory: Path) -> None:
        """Create a virtual environment in `directory` that also sees the packages of `python`.

        It does not see editable installs, and installing a package in it leaves those of `python` unchanged.
        """
        argv = [
            python,
            "-I",
            str(_SCRIPT_DIRECTORY / "raghelm_overlay.py"),
            str(directory),
            str(self._checkout),
        ]
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if result.returncode:
            detail = result.stderr.decode(errors="replace")
            raise UnavailableError("a virtual environment cannot be created", "Repair Python.", detail=detail)
        self._is_allowed_by_path |= json.loads(result.stdout)

    def redirect_paths(self, text: str) -> str:
        """Return `text` with each absolute path in the checkout replaced by that path in the worktree."""

        def redirect_path(match: re.Match[str]) -> str:
            path = Path(match[0])
            rules = (self._is_allowed_by_path.get(str(ancestor)) for ancestor in (path, *path.parents))
            if next((is_allowed for is_allowed in rules if is_allowed is not None), True):
                return match[0]
            return str(self._worktree) + match[0].removeprefix(str(self._checkout))

        return self._path_pattern.sub(redirect_path, text)

    def build_guard_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `environment`, so that Python and Node.js load the guard."""
        rules = {"is_allowed_by_path": self._is_allowed_by_path, "log_path": str(self._log_path)}
        self._rules_path.write_text(json.dumps(rules), encoding="utf-8")
        python_paths = filter(None, (str(_SCRIPT_DIRECTORY), environment.get("PYTHONPATH")))
        node_guard_url = (_SCRIPT_DIRECTORY / "guard.mjs").as_uri()
        return {
            "RAGHELM_GUARD_RULES": str(self._rules_path),
            "PYTHONPATH": os.pathsep.join(python_paths),
            "NODE_OPTIONS": f"--import={node_guard_url} {environment.get('NODE_OPTIONS', '')}".strip(),
        }

    @property
    def was_checkout_used(self) -> bool:
        """Whether the guard denied a file, even if the process handled that error."""
        return self._log_path.exists()

    def raise_if_checkout_was_used(self) -> None:
        if self.was_checkout_used:
            path = self._log_path.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
            raise UnavailableError(
                "it loads a file of the main checkout, so it would not be that commit's code",
                "Have `target.setup` install the project from its own directory, and use relative paths.",
                detail=path,
            ) from None
