"""The files that can affect a target that declares `target.paths`."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile, hash_files
from raghelm_action.project.content_hashes import find_entry_files
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository


def _list_patterns(config: Config) -> list[str]:
    """Return the patterns of `target.paths`, `prompts` and `retrieval.corpus`."""
    return [*config.target.paths, *config.prompts, *(config.retrieval.corpus if config.retrieval else ())]


def find_target_files(project: Project) -> list[SourceFile]:
    """Return the files that the config lists or starts, and the repository's files that those import.

    The workflows that run raghelm are included, since they set the variables that the target inherits.
    """
    from raghelm_action.project.imports import ImportResolver

    directory, target = project.directory, project.config.target
    resolver = ImportResolver(directory.path, directory.root, partial(_list_files, directory))
    command = [
        target.python or "",
        target.setup or "",
        *(target.command or ()),
        *(target.service.start if target.service else ()),
    ]
    listed_paths = _find_existing_paths(directory, _list_patterns(project.config))
    # The corpus and the prompts are data, even if they are source files.
    code_paths = [
        *_find_existing_paths(directory, target.paths),
        *resolver.resolve_command(" ".join(command)),
    ]
    entry_paths = [file.path for file in find_entry_files(directory, target)]
    paths = listed_paths | resolver.find_transitive_imports([*code_paths, *entry_paths])
    paths.update(
        path for path in directory.root.glob(".github/workflows/*.y*ml") if b"raghelm" in path.read_bytes()
    )
    return [directory.get_file(str(path)) for path in paths]


def hash_target_files(files: list[SourceFile]) -> str:
    """Return a hash of the names, contents and executable bits of `files`."""
    executable_names = sorted(file.name for file in files if file.path.stat().st_mode & stat.S_IXUSR)
    return hash_text("\n".join([hash_files(files), *executable_names]))


def list_dropped_patterns(base_config: Config, project: Project) -> list[str]:
    """Return the patterns of `base_config` that match a file which no longer prevents reuse in `project`."""
    head_patterns = _list_patterns(project.config)
    patterns = [pattern for pattern in _list_patterns(base_config) if pattern not in head_patterns]
    if not (patterns and project.config.target.paths):
        return []
    target_paths = {file.path for file in find_target_files(project)}
    return [
        pattern for pattern in patterns if _find_existing_paths(project.directory, [pattern]) - target_paths
    ]


def _find_existing_paths(directory: ProjectDirectory, patterns: Iterable[str]) -> set[Path]:
    paths = set[Path]()
    for pattern in patterns:
        with suppress(MissingFileError):
            paths.update(file.path for file in directory.find_files([pattern], include_hidden=True))
    return paths


def _list_files(directory: ProjectDirectory) -> Iterable[Path]:
    repository = Repository.discover(directory.path)
    return repository.list_files() if repository else _find_existing_paths(directory, ["."])
