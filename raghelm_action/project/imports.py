"""Finds the repository's source files that a program imports, without running it.

The result is a superset: an extra file only causes calls, whereas a missed file lets stale scores be reused.
Patterns are used instead of parsers, because the program may have a syntax that this Python cannot parse.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.javascript import (
    JAVASCRIPT_SUFFIXES,
    JavaScriptResolver,
    get_package_name,
    list_import_specifiers,
)

_PYTHON_SUFFIXES = (".py",)
_PYTHON_IMPORT = r"(?m)(?:^|[:;])[ \t]*(?:lazy )?(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*|[^\n;]*)"
# The group is the literal prefix of the module name, which is empty if the whole name is computed.
_PYTHON_DYNAMIC_IMPORT = (
    r"""\b(?:import_module|__import__|run_module)\(\s*(?:f?["'](\w[\w.]*))?"""
    r"|\b(?:spec_from_file_location|run_path)\("
)
_COMMAND_WORD = r"[\w./@+-]{1,200}"


class ImportResolver:
    """Follows the imports of Python, JavaScript and TypeScript, and the commands of shell scripts.

    `directory` is the program's working directory, and `root` the repository's. `list_files` returns all
    files of the repository, and is called at most once.
    """

    def __init__(self, directory: Path, root: Path, list_files: Callable[[], Iterable[Path]]) -> None:
        self._directory, self._root, self._list_files = directory, root, list_files
        self._javascript_resolver = JavaScriptResolver(ProjectDirectory(directory, root))

    def find_transitive_imports(self, files: Iterable[Path]) -> set[Path]:
        """Return `files`, and the files that they import directly or indirectly."""
        pending, visited = list(files), set[Path]()
        while pending:
            if (path := pending.pop()) not in visited:
                visited.add(path)
                pending += self._iter_direct_imports(path)
        return visited

    def resolve_command(self, command: str, script_directory: Path | None = None) -> Iterator[Path]:
        """Yield the files that a word of `command` names, as a script or as a Python module."""
        directories = [self._directory, script_directory or self._directory]
        for word in set(re.findall(_COMMAND_WORD, command)):
            # In a script, a path often follows a variable, as in `$(dirname "$0")/lib.sh`.
            yield from self._filter_files(directory / word.lstrip("/") for directory in directories)
            if word in ("npm", "pnpm", "yarn", "bun"):
                yield from self._filter_files([self._directory / "package.json"])
            if all(map(str.isidentifier, word.split("."))):
                yield from self._resolve_python_module(f"{word}.__main__", self._directory)

    def _iter_direct_imports(self, path: Path) -> Iterator[Path]:
        if path.suffix in _PYTHON_SUFFIXES:
            yield from self._iter_python_imports(path)
        elif path.suffix in JAVASCRIPT_SUFFIXES:
            yield from self._iter_javascript_imports(path)
        elif path.suffix == ".sh" or path.name == "package.json":
            yield from self.resolve_command(path.read_text("utf-8", "replace"), path.parent)

    def _iter_python_imports(self, path: Path) -> Iterator[Path]:
        source = re.sub(r"#.*|\\\n", " ", path.read_text("utf-8-sig", "replace"))
        for package, names in re.findall(_PYTHON_IMPORT, source):
            for name in re.findall(r"(?:^|[(,])\s*([\w.*]+)", names):
                yield from self._resolve_python_module(
                    f"{package}.{name}" if package.strip(".") else package + name, path.parent
                )
        for prefix in re.findall(_PYTHON_DYNAMIC_IMPORT, source):
            yield from self._resolve_python_module(prefix, path.parent)
            for name, paths in self._python_modules.items():
                if name.startswith(prefix):
                    yield from paths

    def _resolve_python_module(self, name: str, importer_directory: Path) -> list[Path]:
        """Return the files of the module `name` and of its parent packages."""
        parts = name.lstrip(".").split(".")
        if level := len(name) - len(name.lstrip(".")):
            directories = [importer_directory.joinpath(*[".."] * (level - 1))]
        else:
            directories = [self._directory, self._directory / "src", importer_directory]
        files = []
        for length in range(1, len(parts) + 1):
            local_files = self._filter_files(
                directory / f"{'/'.join(parts[:length])}{suffix}"
                for directory in directories
                for suffix in (".py", "/__init__.py")
            )
            # An editable install or an edit of `sys.path` can make any directory an import root.
            files += local_files or self._python_modules.get(".".join(parts[:length]), [])
        return files

    def _iter_javascript_imports(self, path: Path) -> Iterator[Path]:
        for specifier in list_import_specifiers(path):
            files = self._javascript_resolver.resolve_import(specifier, path)
            yield from files
            if not specifier.startswith("."):
                yield from self._resolve_javascript_package(specifier, path, is_resolved=bool(files))

    def _resolve_javascript_package(self, specifier: str, importer: Path, *, is_resolved: bool) -> list[Path]:
        """Return the files that `specifier`, which is not a relative path, can refer to."""
        name = get_package_name(specifier)
        for directory in importer.parents if name else ():
            if (installed_path := directory / "node_modules" / name).exists():
                # A workspace package is a symlink to a directory of the repository.
                package_directory = installed_path.resolve()
                return [path for path in self._javascript_files if path.is_relative_to(package_directory)]
        if specifier[:1].isalpha():
            # This is a built-in module, or a path from TypeScript's `baseUrl`.
            roots = (self._directory, self._directory / "src")
            return [
                path for root in roots for path in self._javascript_resolver.resolve_path(root / specifier)
            ]
        # The specifier is computed, or is an alias such as `@/lib` that only the bundler can resolve.
        return [] if is_resolved else self._javascript_files

    def _filter_files(self, paths: Iterable[Path]) -> list[Path]:
        """Return those of `paths` that are files under the root, normalized."""
        files = (Path(os.path.normpath(path)) for path in paths if path.is_file())
        return [path for path in files if path.is_relative_to(self._root)]

    def _filter_by_suffix(self, suffixes: tuple[str, ...]) -> list[Path]:
        return self._filter_files(path for path in self._files if path.name.endswith(suffixes))

    @cached_property
    def _files(self) -> Sequence[Path]:
        return list(self._list_files())

    @cached_property
    def _javascript_files(self) -> list[Path]:
        return self._filter_by_suffix(JAVASCRIPT_SUFFIXES)

    @cached_property
    def _python_modules(self) -> dict[str, list[Path]]:
        """The Python files, by each name that they have from a directory that is not itself a package."""
        files, modules = self._filter_by_suffix(_PYTHON_SUFFIXES), dict[str, list[Path]]()
        packages = {path.parent for path in files if path.stem == "__init__"}
        for path in files:
            module_path = path.parent if path.stem == "__init__" else path.with_suffix("")
            for import_root in module_path.parents:
                if import_root.is_relative_to(self._root) and import_root not in packages:
                    modules.setdefault(".".join(module_path.relative_to(import_root).parts), []).append(path)
        return modules
