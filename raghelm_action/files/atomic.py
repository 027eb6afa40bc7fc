"""Replaces a file so that an interruption leaves either its old or its new content."""

import shutil
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`. An existing file keeps its mode, and a symbolic link keeps its target."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{path.name}.draft")
    with temp_path.open("wb") as stream:
        if path.exists():
            shutil.copymode(path, temp_path)
        stream.write(content)
    temp_path.replace(path)
