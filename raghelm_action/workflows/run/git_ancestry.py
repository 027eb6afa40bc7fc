"""The ancestry of a checkout that has its full history."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.project.target_files import find_target_files

_VERSION_TAG = re.compile(r"v\d+(\.\d+)*|\d+(\.\d+)+")
_MAX_RELEASE_TAGS = 20


class GitAncestry(Struct, frozen=True):
    """Implements `Ancestry` with git."""

    repository: Repository
    project: Project

    def list_merge_base_ancestors(self, base: str) -> list[str]:
        return self.repository.list_merge_base_ancestors(base)

    def list_ancestors(self, commit: str) -> list[str]:
        return self.repository.list_ancestors(commit)

    def is_truncated(self) -> bool:
        return self.repository.is_shallow()

    def iter_release_tags(self, since: str | None) -> Iterator[tuple[str, str]]:
        """Yield the name and commit of each version tag before HEAD and after `since` that has the config."""
        listing = self.repository.run_git(
            "for-each-ref --sort=-version:refname --merged=HEAD --no-contains=HEAD "
            f"--format=%(refname:short) {f'--no-merged={since}' if since else ''} refs/tags",
            required=False,
        )
        for tag in islice(filter(_VERSION_TAG.fullmatch, listing.split()), _MAX_RELEASE_TAGS):
            commit = self.repository.resolve_commit(f"refs/tags/{tag}")
            if commit and self.repository.has_path(commit, self.project.config_document.file.name):
                yield tag, commit

    def count_commits_between(self, ancestor: str, descendant: str) -> int:
        files_per_commit = self.repository.list_files_by_commit(ancestor, descendant)
        if not (files_per_commit and self.project.config.target.paths):
            return len(files_per_commit)
        watched_paths = self._find_watched_paths()
        # A deleted file may have belonged to the target.
        return sum(
            any(path in watched_paths or not path.exists() for path in files) for files in files_per_commit
        )

    def _find_watched_paths(self) -> set[Path]:
        """Return the paths that can affect the target, and the symlinks and submodules that lead to them."""
        files = [*find_target_files(self.project), self.project.config_document.file]
        paths = {path for file in files for path in (file.path, file.path.resolve())}
        return paths.union(*(path.parents for path in paths))
