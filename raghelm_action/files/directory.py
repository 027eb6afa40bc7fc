"""The directory that a config's paths are relative to."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.files.source import SourceFile

_EXCLUDED_DIRECTORIES = frozenset({".git", ".raghelm", ".venv", "__pycache__", "node_modules"})
_has_glob_syntax = re.compile(r"[*?[]").search


@dataclass
class ProjectDirectory:
    path: Path
    # The repository's top-level directory, or `path` outside git. File names are relative to it.
    root: Path

    def resolve_path(self, pattern: str) -> Path:
        """Return the normalized filesystem path of `pattern`, a path or glob."""
        return Path(os.path.normpath(self.path / pattern))

    def get_file(self, relative_path: str) -> SourceFile:
        """Return the file at `relative_path`, which need not exist."""
        return self._to_source_file(self.resolve_path(relative_path))

    def find_files(self, patterns: Iterable[str], *, include_hidden: bool = False) -> list[SourceFile]:
        """Return the files that `patterns` (paths, directories and globs) match, without duplicates.

        Raise MissingFileError if a pattern matches no file.
        """
        matched_paths: dict[Path, None] = {}
        for pattern in patterns:
            files = [
                file for match in self._expand_pattern(pattern, include_hidden) for file in _list_files(match)
            ]
            if not files:
                hint = "Check the path, which is relative to the config file."
                raise MissingFileError(f"no file matches '{pattern}'", hint)
            matched_paths.update(dict.fromkeys(files))
        return [self._to_source_file(path) for path in matched_paths]

    def find_files_strict(self, patterns: Sequence[str]) -> list[SourceFile]:
        """Return the same as `find_files`, but raise OSError for an unreadable path that it would skip."""
        for pattern in patterns:
            parts = Path(pattern).parts
            for depth in range(1, len(parts) + 1):
                is_last_part = depth == len(parts)
                # An unreadable intermediate directory is skipped silently only if a glob has to list or match
                # it.
                if is_last_part or any(map(_has_glob_syntax, parts[: depth + 1])):
                    for path in self._expand_pattern(str(Path(*parts[:depth])), include_hidden=False):
                        _require_readable(path, recursive=is_last_part)
        return self.find_files(patterns)

    def _expand_pattern(self, pattern: str, include_hidden: bool) -> list[Path]:
        resolved_path = self.resolve_path(pattern)
        if resolved_path.exists():
            return [resolved_path]
        # Glob relative to `anchor`, so that brackets in the directory's own path are not glob syntax.
        anchor = Path(os.path.commonpath([resolved_path, self.path]))
        relative_pattern = str(resolved_path.relative_to(anchor))
        names = glob.glob(relative_pattern, root_dir=anchor, recursive=True, include_hidden=include_hidden)  # noqa: PTH207
        return [anchor / name for name in sorted(names) if _EXCLUDED_DIRECTORIES.isdisjoint(Path(name).parts)]

    def _to_source_file(self, path: Path) -> SourceFile:
        # Evidence must not contain machine-specific paths.
        is_under_root = path.is_relative_to(self.root)
        return SourceFile(path, path.relative_to(self.root).as_posix() if is_under_root else path.name)


def _require_readable(path: Path, *, recursive: bool) -> None:
    """Raise OSError if `path` is unreadable or, with `recursive`, if a path under it is.

    `is_file`, `glob` and `os.walk` all treat an unreadable path as absent.
    """
    for entry in (path, *(_walk_paths(path) if recursive else ())):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.scandir(f"{entry}/.").close()


def _list_files(path: Path) -> list[Path]:
    return sorted(entry for entry in (path, *_walk_paths(path)) if entry.is_file())


def _walk_paths(path: Path) -> Iterator[Path]:
    """Yield the files and directories under `path`, at any depth."""
    visited: set[str] = set()
    for directory, subdirectories, file_names in os.walk(path, followlinks=True):
        visited.add(os.path.realpath(directory))
        unvisited_names = (
            name for name in subdirectories if os.path.realpath(Path(directory, name)) not in visited
        )
        subdirectories[:] = sorted(name for name in unvisited_names if name not in _EXCLUDED_DIRECTORIES)
        yield from (Path(directory, name) for name in (*subdirectories, *file_names))
