"""Resolves the imports of JavaScript and TypeScript files to the repository's files, without running them."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.contracts.exports import get_export_file
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile

JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
# The group is the specifier, which is empty if it is computed.
_IMPORT = r"""\b(?:from|import)\s*["']([^"'\n]+)|\b(?:import|require)\(\s*(?:["']([^"'\n]+)["']\s*[,)])?"""
_JSON_STRING = r'("(?:\\.|[^"\\])*")'


def list_import_specifiers(path: Path) -> list[str]:
    """Return the specifiers that the file at `path` imports. A computed one is an empty string."""
    return ["".join(groups) for groups in re.findall(_IMPORT, path.read_text("utf-8", "replace"))]


class JavaScriptResolver:
    """Resolves relative paths, tsconfig.json's `paths`, and package.json's `imports` and workspace packages.

    It does not read node_modules, so the result is the same in a commit's snapshot.
    """

    def __init__(self, directory: ProjectDirectory) -> None:
        self._directory = directory
        # Cached because, in a commit's snapshot, each lookup calls git.
        self._read_json = cache(self._read_json_file)
        self.resolve_path = cache(self._list_module_files)

    def resolve_import(self, specifier: str, importer: Path) -> list[Path]:
        """Return the files that `specifier` can refer to in the file `importer`."""
        if specifier.startswith("."):
            return self.resolve_path(importer.parent / specifier)
        files = []
        for pattern, replacement in [
            *self.list_path_aliases(importer),
            *self._iter_subpath_imports(importer),
        ]:
            if match := re.fullmatch(re.escape(pattern).replace(r"\*", "(.+)"), specifier):
                files += self.resolve_path(Path(replacement.replace("*", "".join(match.groups()))))
        if package_directory := self._workspace_packages.get(get_package_name(specifier)):
            package_files = self._directory.find_files([self._get_relative_name(package_directory)])
            files += [
                file.path for file in package_files if file.path.suffix in (*JAVASCRIPT_SUFFIXES, ".json")
            ]
        return files

    def list_path_aliases(self, importer: Path) -> list[tuple[str, str]]:
        """Return the (pattern, path) pairs of the tsconfig.json nearest to `importer`, by precedence."""
        if not (config_path := self._find_nearest_file(importer, "tsconfig.json")):
            return []
        paths, base_directory, paths_directory = {}, None, config_path.parent
        for path in reversed(self._list_extended_configs(config_path)):
            options = _get_mapping(self._read_json(path), "compilerOptions")
            if isinstance(options.get("baseUrl"), str):
                base_directory = path.parent / options["baseUrl"]
            if "paths" in options:
                paths, paths_directory = _get_mapping(options, "paths"), path.parent
        aliases = [
            (pattern, str((base_directory or paths_directory) / replacement))
            for pattern in sorted(paths, key=lambda pattern: ("*" in pattern, -pattern.find("*")))
            for replacement in _iter_strings(paths[pattern])
        ]
        return [*aliases, ("*", str(base_directory / "*"))] if base_directory else aliases

    def _list_extended_configs(self, config_path: Path) -> list[Path]:
        """Return `config_path` and the files that it extends by a relative path, by precedence."""
        paths = [config_path]
        for path in paths:
            for name in reversed(list(_iter_strings(self._read_json(path).get("extends")))):
                extended_path = Path(os.path.normpath(path.parent / f"{name.removesuffix('.json')}.json"))
                if name.startswith(".") and extended_path not in paths:
                    paths.append(extended_path)
        return paths

    def _iter_subpath_imports(self, importer: Path) -> Iterator[tuple[str, str]]:
        if manifest_path := self._find_nearest_file(importer, "package.json"):
            for pattern, targets in _get_mapping(self._read_json(manifest_path), "imports").items():
                yield from ((pattern, str(manifest_path.parent / path)) for path in _iter_strings(targets))

    @cached_property
    def _workspace_packages(self) -> dict[str, Path]:
        """The directories of the packages one or two levels below the root, by package name."""
        packages = {}
        for depth in ("*", "*/*"):
            with suppress(MissingFileError):
                pattern = self._get_relative_name(self._directory.root / depth / "package.json")
                for file in self._directory.find_files([pattern]):
                    packages[str(self._read_json(file.path).get("name"))] = file.path.parent
        return packages

    def _list_module_files(self, path: Path) -> list[Path]:
        """Return the files that an import of `path` can load, whichever suffix it has or omits."""
        path = Path(os.path.normpath(path))
        if not path.is_relative_to(self._directory.root):
            return []
        # TypeScript imports `name.ts` as `name.js`.
        stem = path.with_suffix("") if path.suffix in JAVASCRIPT_SUFFIXES else path
        # In a commit's snapshot, this checks out every candidate.
        self._directory.resolve_path(f"{glob.escape(self._get_relative_name(stem))}*")
        suffixes = (*JAVASCRIPT_SUFFIXES, ".json")
        candidates = {
            path,
            *(Path(f"{stem}{index}{suffix}") for index in ("", "/index") for suffix in suffixes),
        }
        return list(filter(Path.is_file, candidates))

    def _find_nearest_file(self, importer: Path, name: str) -> Path | None:
        paths = (parent / name for parent in importer.parents if parent.is_relative_to(self._directory.root))
        return next(filter(self._read_json, paths), None)

    def _read_json_file(self, path: Path) -> dict[str, Any]:
        """Return the object in `path`, which may have comments and trailing commas, or {} if it has none."""
        with suppress(OSError, ValueError, RecursionError):
            text = self._directory.resolve_path(self._get_relative_name(path)).read_text("utf-8-sig")
            for extension in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[]}])"):
                text = re.sub(f"{_JSON_STRING}|{extension}", r"\1", text, flags=re.DOTALL)
            if isinstance(value := json.loads(text), dict):
                return value
        return {}

    def _get_relative_name(self, path: Path) -> str:
        return os.path.relpath(path, self._directory.path)


def find_export_files(directory: ProjectDirectory, export_name: str) -> list[SourceFile]:
    """Return the file in `export_name`, if it exists, and its transitive imports."""
    resolver, entry_path = JavaScriptResolver(directory), directory.resolve_path(get_export_file(export_name))
    pending, visited = [entry_path] if entry_path.is_file() else [], set[Path]()
    while pending:
        if (path := pending.pop()) not in visited:
            visited.add(path)
            for specifier in list_import_specifiers(path) if path.suffix in JAVASCRIPT_SUFFIXES else ():
                pending += resolver.resolve_import(specifier, path)
                # The worker applies the path aliases of the entry file to every file.
                if not specifier.startswith("."):
                    pending += resolver.resolve_import(specifier, entry_path)
    return [directory.get_file(os.path.relpath(path, directory.path)) for path in sorted(visited)]


def read_path_aliases(config_directory: Path, export_name: str) -> list[tuple[str, str]]:
    """Return the path aliases that apply to the file in `export_name`."""
    directory = ProjectDirectory(config_directory, Path(config_directory.anchor))
    return JavaScriptResolver(directory).list_path_aliases(
        directory.resolve_path(get_export_file(export_name))
    )


def get_package_name(specifier: str) -> str:
    return "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])


def _get_mapping(fields: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := fields.get(key), dict) else {}


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
