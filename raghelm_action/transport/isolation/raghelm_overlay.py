"""Creates a virtual environment that falls back on this Python's packages. Arguments: DIRECTORY CHECKOUT.

It prints, as JSON, the paths of this Python that a process of another commit may and may not use.
"""

from __future__ import annotations

import contextlib
import csv
import json
import os
import site
import sys
import sysconfig
import venv
from pathlib import Path
from typing import Iterator

# Without it, `pip` would be that of another Python on PATH, and would install packages there.
PIP_BOOTSTRAP_SCRIPT = b'#!/bin/sh\npython -m ensurepip --default-pip >&2 && exec python -m pip "$@"\n'


def list_package_directories() -> list[Path]:
    has_user_site = sys.prefix == sys.base_prefix
    return list(
        map(Path, [*([site.getusersitepackages()] if has_user_site else []), *site.getsitepackages()])
    )


def copy_console_scripts(bin_directory: Path) -> None:
    """Copy the scripts that run this Python, such as `pip` and `uvicorn`, and make them run the new one."""
    parent_directory = Path(sys.executable).parent
    old_python, new_python = (
        os.fsencode(directory / "python") for directory in (parent_directory, bin_directory)
    )
    scripts = {"pip": PIP_BOOTSTRAP_SCRIPT, "pip3": PIP_BOOTSTRAP_SCRIPT}
    for path in {*parent_directory.iterdir(), *Path(sysconfig.get_path("scripts")).glob("*")}:
        with contextlib.suppress(OSError), path.open("rb") as stream:
            # With a long path, the interpreter is on the second line.
            header = stream.read(1024)
            if header.startswith(b"#!") and old_python in header:
                scripts[path.name] = (header + stream.read()).replace(old_python, new_python, 1)
    for name, content in scripts.items():
        if not (bin_directory / name).exists():
            (bin_directory / name).write_bytes(content)
            (bin_directory / name).chmod(0o755)


def iter_installed_copies(package_directory: Path, checkout: Path) -> Iterator[Path]:
    """Yield the files in `package_directory` that were installed from a directory of `checkout`."""
    for path in package_directory.glob("*.dist-info/direct_url.json"):
        origin = json.loads(path.read_bytes())
        if "dir_info" in origin and f"{origin['url']}/".startswith(f"{checkout.as_uri()}/"):
            for row in csv.reader(path.with_name("RECORD").read_text(encoding="utf-8").splitlines()):
                if row and not row[0].startswith(("..", path.parent.name)):
                    yield package_directory / row[0]


def create_overlay(directory: Path, checkout: Path) -> dict[str, bool]:
    """Create the environment in `directory`, and return whether each path of this Python is allowed."""
    venv.create(directory, symlinks=os.name == "posix")
    package_directories = list_package_directories()
    # Python does not process the .pth files of these directories, and so omits their editable installs.
    site_packages = next(directory.glob("[Ll]ib/**/site-packages"))
    (site_packages / "overlay.pth").write_bytes(b"\n".join(map(os.fsencode, package_directories)))
    if os.name == "posix":
        copy_console_scripts(directory / "bin")
    # The environment may be inside the checkout. If it is the checkout itself, only its packages are allowed.
    allowed_paths = {*package_directories, Path(sys.prefix), Path(sys.base_prefix)}
    copies = (path for parent in package_directories for path in iter_installed_copies(parent, checkout))
    return {
        **{str(path.resolve()): True for path in allowed_paths if path.resolve() != checkout},
        **{str(path.resolve()): False for path in copies},
    }


if __name__ == "__main__":
    sys.stdout.write(json.dumps(create_overlay(*map(Path, sys.argv[1:]))))
