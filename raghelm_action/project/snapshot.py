"""A commit's files, checked out on demand into a temporary directory."""

import os
from pathlib import Path

from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.project.git_command import execute_git
from raghelm_action.project.repository import Repository

_SYMLINK_MODE = "120000"
_CHECKOUT_BATCH_SIZE = 200


class Snapshot:
    def __init__(self, repository: Repository, commit: str, temp_directory: Path) -> None:
        self.repository = repository
        self.root = temp_directory.resolve() / "tree"
        self.root.mkdir()
        self._index_env = {"GIT_INDEX_FILE": str(temp_directory / "index")}
        self._checked_out_names: set[str] = set()
        repository.run_git("read-tree", commit, env=self._index_env)
        # A path can go through a symlink, so check out all symlinks before any path is resolved.
        self._check_out_files(
            [name for name, mode in self._list_entries(".").items() if mode == _SYMLINK_MODE]
        )

    def get_directory(self, relative_path: Path) -> ProjectDirectory:
        return _CommitDirectory(self, relative_path)

    def check_out_pattern(self, pattern: Path) -> None:
        """Check out the files that match `pattern`, a path or glob under `root`."""
        real_path = Path(os.path.realpath(pattern))
        if not real_path.is_relative_to(self.root):
            return
        # Git's `*` also matches `/`, so this pathspec matches everything that the glob can.
        entries = self._list_entries(real_path.relative_to(self.root).as_posix().replace("**/", "*"))
        self._check_out_files([name for name in entries if name not in self._checked_out_names])
        for name, mode in entries.items():
            if (
                mode == _SYMLINK_MODE
                and not (link_path := (self.root / name)).exists()
                and link_path != real_path
            ):
                self.check_out_pattern(link_path)

    def _list_entries(self, pathspec: str) -> dict[str, str]:
        """Return the git file mode of each file that matches `pathspec`, by name."""
        index_listing = self.repository.run_git("ls-files --stage -z", paths=[pathspec], env=self._index_env)
        return {entry.partition("\t")[2]: entry[:6] for entry in index_listing.split("\0") if entry}

    def _check_out_files(self, names: list[str]) -> None:
        self._checked_out_names.update(names)
        for start in range(0, len(names), _CHECKOUT_BATCH_SIZE):
            execute_git(
                self.repository.root,
                ["checkout-index", f"--prefix={self.root}/"],
                paths=names[start : start + _CHECKOUT_BATCH_SIZE],
                env=self._index_env,
                # `--prefix` can write anywhere, but here it is this snapshot's temporary directory.
                allow_unsafe_options=True,
            )


class _CommitDirectory(ProjectDirectory):
    def __init__(self, snapshot: Snapshot, relative_path: Path) -> None:
        super().__init__(snapshot.root / relative_path, snapshot.root)
        self._snapshot = snapshot
        self._working_directory = ProjectDirectory(
            snapshot.repository.root / relative_path, snapshot.repository.root
        )

    def resolve_path(self, pattern: str) -> Path:
        working_path = self._working_directory.resolve_path(pattern)
        if not working_path.is_relative_to(self._working_directory.root):
            # The path is outside the repository, so no commit can modify it.
            return working_path
        snapshot_path = self.root / working_path.relative_to(self._working_directory.root)
        self._snapshot.check_out_pattern(snapshot_path)
        return snapshot_path
