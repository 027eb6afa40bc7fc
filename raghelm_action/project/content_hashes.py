"""Hashes of the source files that a run depends on."""

from collections.abc import Sequence

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile, hash_files
from raghelm_action.project.repository import Repository

# Targets write logs, caches and indexes as they run, so a new or changed file counts as code only if it has
# one of these extensions.
CODE_EXTENSIONS = (
    *(
        ".py",
        ".js",
        ".mjs",
        ".cjs",
        ".jsx",
        ".ts",
        ".mts",
        ".cts",
        ".tsx",
        ".sh",
        ".rb",
        ".go",
        ".rs",
        ".java",
    ),
    *(".md", ".j2", ".jinja", ".prompt", ".yaml", ".yml", ".toml"),
)


def find_module_files(directory: ProjectDirectory, function_name: str) -> list[SourceFile]:
    """Return the file that defines `function_name` (`module:function`), as a list of at most one.

    The list is empty if the module is not under `directory`, as for an installed package.
    """
    module_path = function_name.partition(":")[0].replace(".", "/")
    candidate_paths = [
        f"{source_root}{module_path}{suffix}"
        for source_root in ("", "src/")
        for suffix in ("/__init__.py", ".py")
    ]
    return [file for file in map(directory.get_file, candidate_paths) if file.path.is_file()][:1]


def find_entry_files(directory: ProjectDirectory, target: TargetConfig) -> list[SourceFile]:
    """Return the module or scripts that `target` runs. They affect it even if `target.paths` omits them."""
    if target.python:
        return find_module_files(directory, target.python)
    if target.node:
        from raghelm_action.files.javascript import find_export_files

        return find_export_files(directory, target.node)
    command = target.command or (target.service.start if target.service else [])
    scripts = [argument for argument in command if len(argument) < 200 and "\0" not in argument]
    return [
        file
        for file in map(directory.get_file, scripts)
        if file.path.is_relative_to(directory.root) and file.path.is_file()
    ]


def hash_uncommitted_changes(repository: Repository, changed_files: Sequence[str]) -> str | None:
    """Return a hash of the diff of tracked files and of untracked code, or None if there is neither."""
    code_files = map(
        ProjectDirectory(repository.root, repository.root).get_file,
        (name for name in changed_files if name.endswith(CODE_EXTENSIONS)),
    )
    files = [file for file in code_files if file.path.is_file()]
    diff = (
        repository.run_git("diff --binary --no-ext-diff --submodule=diff --ignore-submodules=none HEAD")
        if changed_files
        else ""
    )
    return hash_text(diff + hash_files(files)) if diff or files else None


def hash_adjacent_code(directory: ProjectDirectory, target: TargetConfig) -> str:
    """Return a hash of the entry files of `target` and the Python files beside them or in `directory`.

    This identifies the code outside a git repository.
    """
    entry_files = find_entry_files(directory, target)
    sibling_paths = (
        path
        for parent in {directory.path, *(file.path.parent for file in entry_files)}
        for path in parent.glob("*.py")
    )
    return hash_files(
        [*entry_files, *(directory.get_file(str(path)) for path in sibling_paths if path.is_file())]
    )
