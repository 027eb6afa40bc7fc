"""A commit, checked out in a temporary git worktree that is removed even if raghelm is killed."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from raghelm_action.contracts.errors import UnavailableError
from raghelm_action.project.repository import Repository

_SUBMODULE_MODE = "160000"
# The second attempt covers read-only directories, and files that a dying child process was still writing.
_CLEANUP_SCRIPT = 'read -r _; rm -rf -- "$1" || { sleep 1; chmod -R u+rwX "$1"; rm -rf -- "$1"; }'


@contextmanager
def open_worktree(repository: Repository, commit: str) -> Iterator[Path]:
    """Yield the root of a new worktree of `commit`, with the submodules that `repository` has checked out.

    The root's parent is a private temporary directory, which the caller may use for other files.
    """
    with ExitStack() as stack:
        temp_directory = Path(tempfile.mkdtemp(prefix="raghelm-")).resolve()
        stack.enter_context(_remove_on_exit(temp_directory))
        # Tools such as Docker Compose name their resources after the directory, so the name is unique.
        root = temp_directory / f"raghelm-{os.urandom(4).hex()}"
        _add_worktree(repository, commit, root, stack)
        yield root


def copy_uncommitted_changes(repository: Repository, root: Path) -> None:
    """Make `root`, a worktree of HEAD, equal to the checkout of `repository` without its ignored files."""
    names = repository.list_changed_files()
    # All are removed first, because a file may have replaced a directory, or the reverse.
    for path in (root / name for name in names):
        # A symbolic link must not lead the removal out of the worktree.
        if not path.parent.resolve().is_relative_to(root):
            continue
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()
    for source, destination in ((repository.root / name, root / name) for name in names):
        if source.is_symlink() or source.is_file():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, destination, follow_symlinks=False)
        elif (source / ".git").exists():
            with open_worktree(submodule := Repository(source), "HEAD") as submodule_root:
                copy_uncommitted_changes(submodule, submodule_root)
                ignore = shutil.ignore_patterns(".git")
                shutil.copytree(submodule_root, destination, symlinks=True, ignore=ignore, dirs_exist_ok=True)


def _add_worktree(repository: Repository, commit: str, root: Path, stack: ExitStack) -> None:
    # With `--no-checkout`, git runs no post-checkout hook.
    repository.run_git("worktree add --detach --no-checkout", str(root), commit)
    git_directory = root / (root / ".git").read_text(encoding="utf-8").removeprefix("gitdir:").strip()
    stack.callback(_remove_if_empty, git_directory.parent)
    stack.enter_context(_remove_on_exit(git_directory))
    # Inside a git hook, these variables refer to the user's checkout.
    env = {
        "GIT_DIR": str(git_directory),
        "GIT_WORK_TREE": str(root),
        "GIT_INDEX_FILE": str(git_directory / "index"),
    }
    worktree = Repository(root)
    worktree.run_git("read-tree -u --reset --no-recurse-submodules", commit, env=env)
    for entry in worktree.run_git("ls-files --stage -z", env=env).split("\0"):
        name = entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE_MODE) and (repository.root / name / ".git").exists():
            submodule, submodule_commit = Repository(repository.root / name), entry.split()[1]
            if not submodule.resolve_commit(submodule_commit):
                message = f"the submodule {name} lacks the commit {submodule_commit[:7]}"
                raise UnavailableError(message, "Run `git fetch` in it.")
            _add_worktree(submodule, submodule_commit, root / name, stack)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def _remove_on_exit(path: Path) -> Iterator[None]:
    """Remove the directory `path` when the context exits. A shell does it, so that SIGKILL does too."""
    if os.name != "posix":
        try:
            yield
        finally:
            shutil.rmtree(path, ignore_errors=True)
        return
    with subprocess.Popen(
        ["/bin/sh", "-c", _CLEANUP_SCRIPT, "sh", path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.communicate()
