"""Custom scorers: finds the source files of a scorer, and calls it as a grader."""

import ast
import os
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import CallError, MissingFileError
from raghelm_action.contracts.judge import ScorerConfig
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.contracts.response import parse_finite_number
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.javascript import find_export_files, read_path_aliases
from raghelm_action.files.source import SourceFile, hash_files
from raghelm_action.judges.questions import Grader, GradeResult
from raghelm_action.metrics.scorer import clamp_to_scale
from raghelm_action.transport.functions import build_node_command, build_python_command, open_remote_function
from raghelm_action.transport.outage_detection import RetryingCaller

_MAX_RETRIES = 3
_EXCLUDED_CASE_FIELDS = (
    *("file", "line", "sheet", "turns", "known_failure", "content_hash"),
    *("hash_key", "unkeyed_id", "unkeyed_tags", "unkeyed_hash"),
)


def compute_scorer_method(directory: ProjectDirectory, config: ScorerConfig) -> str:
    """Return the metric's `method`: a hash of the scorer's function name and source files."""
    return hash_text(config.function + hash_files(find_scorer_files(directory, config)))


def find_scorer_files(directory: ProjectDirectory, config: ScorerConfig) -> list[SourceFile]:
    """Return the scorer's module, its transitive imports in the repository, and `config.files`.

    Imports are found by static analysis, because code from the base commit is never run.
    """
    source_files = (
        find_export_files(directory, config.node)
        if config.node
        else _find_python_files(directory, config.function)
    )
    # Skip empty files such as `__init__.py`, which have no effect.
    nonempty_files = [file for file in source_files if file.path.stat().st_size]
    return sorted({*nonempty_files, *directory.find_files(config.files)}, key=lambda file: file.name)


def _find_python_files(directory: ProjectDirectory, function_name: str) -> list[SourceFile]:
    resolver, source_files = _ModuleResolver(directory), set[SourceFile]()
    imports: set[tuple[Path | None, str]] = {(None, function_name.partition(":")[0])}
    # A file may add a directory to the search path, so repeat until no new file is found.
    while (
        new_files := {
            file for package_and_name in imports for file in resolver.resolve_module(*package_and_name)
        }
        - source_files
    ):
        source_files |= new_files
        for file in new_files:
            nodes = _parse_ast_nodes(file)
            imports.update(_iter_imports(file.path, nodes))
            resolver.primary_roots.update(_iter_sys_path_roots(directory, file.path, nodes))
    return list(source_files)


class _ModuleResolver:
    """Resolves module names to files in the repository, following Python's import rules."""

    def __init__(self, directory: ProjectDirectory) -> None:
        self._directory = directory
        self.primary_roots, self._fallback_roots = (
            {directory.path, directory.path / "src"},
            set(_iter_package_roots(directory)),
        )
        # Cached because, in a commit's snapshot, each lookup calls git.
        self._inspect_cached = cache(self._inspect_path)

    def resolve_module(self, package: Path | None, name: str) -> list[SourceFile]:
        """Return the files that importing `name` executes: those of its parent packages, and its own."""
        for roots in [{package}] if package else [self.primary_roots, self._fallback_roots]:
            if files := [file for root in roots for file in self._resolve_under_root(root, name.split("."))]:
                return files
        return []

    def _resolve_under_root(self, root: Path, parts: list[str]) -> list[SourceFile]:
        files, is_directory = self._inspect_cached(root / parts[0])
        return (
            files + self._resolve_under_root(root / parts[0], parts[1:])
            if is_directory and parts[1:]
            else files
        )

    def _inspect_path(self, stem: Path) -> tuple[list[SourceFile], bool]:
        """Return the module files for the suffixless path `stem`, and whether it is a directory."""
        directory = self._directory
        if (
            not stem.is_relative_to(directory.root)
            or "site-packages" in stem.relative_to(directory.root).parts
        ):
            return [], False
        # Go through the repository root, because a package may have the same name as the config directory.
        name = str(Path(os.path.relpath(directory.root, directory.path), stem.relative_to(directory.root)))
        is_directory = directory.resolve_path(name).is_dir()
        files = map(
            directory.get_file, [f"{name}.py", f"{name}/__init__.py"] if is_directory else [f"{name}.py"]
        )
        return [file for file in files if file.path.is_file()], is_directory


def _iter_package_roots(directory: ProjectDirectory) -> Iterator[Path]:
    """Yield the possible roots of the repository's installable packages, and the PYTHONPATH entries."""
    relative_root, projects = os.path.relpath(directory.root, directory.path), [directory.root]
    for depth in ("*", "*/*"):
        with suppress(MissingFileError):
            projects += [
                file.path.parent for file in directory.find_files([f"{relative_root}/{depth}/pyproject.toml"])
            ]
    yield from (root for project in projects for root in (project, project / "src"))
    yield from map(directory.resolve_path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


def _parse_ast_nodes(file: SourceFile) -> list[ast.AST]:
    """Return the AST nodes of `file`. If it does not parse, return those of each line that does."""
    source, nodes = file.path.read_bytes(), list[ast.AST]()
    with warnings.catch_warnings(action="ignore"):
        with suppress(SyntaxError, ValueError, RecursionError):
            return list(ast.walk(ast.parse(source)))
        for line in source.splitlines():
            with suppress(SyntaxError, ValueError, RecursionError):
                nodes += ast.walk(ast.parse(line.strip().replace(b"import (", b"import * #")))
    return nodes


def _iter_imports(path: Path, nodes: list[ast.AST]) -> Iterator[tuple[Path | None, str]]:
    """Yield (package, name) for each possible module import in `nodes`.

    `package` is the package's directory for a relative import, and None otherwise.
    """
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from ((None, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level) if level <= len(path.parents):
                package = path.parents[level - 1] if level else None
                for alias in names:
                    yield package, ".".join(filter(None, [module, alias.name.replace("*", "__init__")]))
            case ast.Call(function, [ast.Constant(str(name)), *_]) if name.replace(".", "_").isidentifier():
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield path.parent if name.startswith(".") else None, name.lstrip(".")


def _iter_sys_path_roots(directory: ProjectDirectory, path: Path, nodes: list[ast.AST]) -> Iterator[Path]:
    """Yield the directories that the file at `path` may add to `sys.path`.

    These are `directory` and the ancestors of `path`, each alone and joined with the string constants of the
    statement.
    """
    statements = (node for node in nodes if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign))
    for statement in (node for node in statements if ast.unparse(node).startswith("sys.path")):
        constants = [node for node in ast.walk(statement) if isinstance(node, ast.Constant)]
        constants.sort(key=lambda node: (node.lineno, node.col_offset))
        path_parts = [node.value for node in constants if isinstance(node.value, str)]
        for ancestor in (directory.path, *path.parents):
            yield from (ancestor, Path(os.path.normpath(ancestor.joinpath(*path_parts))))


@asynccontextmanager
async def open_scorer(
    config: ScorerConfig, scale: MetricDefinition, directory: Path
) -> AsyncIterator[Grader]:
    role = f"the scorer {config.function}"
    hint = "Fix the error above. A scorer is called with two objects, the case and the response."
    caller = RetryingCaller(role, hint, config.concurrency, _MAX_RETRIES)
    async with open_remote_function(
        role,
        build_node_command(config.node, config.interpreter, read_path_aliases(directory, config.node))
        if config.node
        else build_python_command(config.function, config.interpreter, directory),
        directory=directory,
        concurrency=config.concurrency,
        timeout=config.timeout,
    ) as function:

        async def grade(task: GradingTask) -> GradeResult:
            passages = task.response.retrieved
            response = task.response.to_json() | {"retrieved": None if passages is None else list(passages)}
            attempt = partial(function.call, [_serialize_case(task.case), response])
            result, _ = await caller.call_with_outage_detection(
                attempt, task.is_final_attempt, config.timeout
            )
            return _parse_scorer_result(result, scale)

        yield grade


def _serialize_case(case: Case) -> dict[str, Any]:
    """Return `case` as a dict in which every key is present, so that a scorer needs no key checks."""
    fields = {
        name: getattr(case, name) for name in case.__dataclass_fields__ if name not in _EXCLUDED_CASE_FIELDS
    }
    return fields | {
        "id": case.unkeyed_id,
        "metadata": case.metadata or {},
        "expected_answer": next(iter(case.expected_answers), None),
        "close_to": case.close_to and case.close_to._asdict(),
    }


def _parse_scorer_result(result: object, scale: MetricDefinition) -> GradeResult:
    value, note = (result.get("score"), result.get("reason")) if isinstance(result, dict) else (result, None)
    assert scale.max is not None
    # An int can be too large to convert to a float.
    overflows_float = isinstance(value, int) and value.bit_length() > 1000
    score = None if overflows_float else clamp_to_scale(parse_finite_number(value), scale.min, scale.max)
    if score is None:
        message = f"the scorer returned {result!r:.200}, not a number from {scale.min:g} to {scale.max:g}"
        raise CallError("unusable_score", message)
    return GradeResult(score, str(note or ""))
