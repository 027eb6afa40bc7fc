"""Queries of the git repository. None of them switches, modifies or locks the user's checkout."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from raghelm_action.contracts.hash_key import format_commit_secret
from raghelm_action.project.git_command import execute_git


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def discover(cls, directory: Path) -> Repository | None:
        """Return the repository that contains `directory`, or None."""
        root = next(
            (candidate for candidate in (directory, *directory.parents) if (candidate / ".git").exists()),
            None,
        )
        return cls(root) if root else None

    def run_git(
        self,
        command: str,
        *operands: str,
        paths: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        required: bool = True,
    ) -> str:
        """Call `execute_git` with `command`, a literal subcommand with its options.

        Pass every variable value in `operands` or `paths`.
        """
        return execute_git(self.root, command.split(), operands, paths, env=env, required=required)

    def resolve_commit(self, ref: str) -> str | None:
        """Return the SHA of the commit that `ref` refers to, or None."""
        return self.run_git("rev-parse --verify", f"{ref}^{{commit}}", required=False) or None

    def is_shallow(self) -> bool:
        return self.run_git("rev-parse --is-shallow-repository") == "true"

    def resolve_tree(self, commit: str) -> str:
        """Return the id of the tree of `commit`, which identifies its files and their modes."""
        return self.run_git("rev-parse --verify", f"{commit}^{{tree}}")

    def list_files(self) -> list[Path]:
        """Return the tracked files, including those of submodules, and the untracked files not ignored."""
        return [
            self.root / name
            for options in ("--recurse-submodules", "--others --exclude-standard")
            for name in self.run_git(f"ls-files -z {options}").split("\0")
            if name
        ]

    def read_commit_secret(self, ref: str) -> str | None:
        """Return the secret of the commit `ref`, or None if the repository lacks it."""
        return self._read_last_commit_secret("--max-count=1", ref, [])

    def fetch_commit_secret(self, commit: str) -> str | None:
        """Fetch `commit` from `origin` if the clone is shallow. Return its secret, or None on failure."""
        if self.is_shallow():
            self.run_git(
                "fetch --no-tags --no-recurse-submodules --no-auto-gc --no-write-fetch-head --depth=1",
                "origin",
                commit,
                env={"GIT_TERMINAL_PROMPT": "0"},
                required=False,
            )
        return self.read_commit_secret(commit)

    def read_oldest_commit_secret(self, path: str) -> str | None:
        """Return the secret of the commit that added `path`, or None if it is not committed.

        In a shallow clone, this may be a later commit.
        """
        return self._read_last_commit_secret("", "HEAD", [f":(literal){path}"])

    def _read_last_commit_secret(self, options: str, ref: str, paths: Sequence[str]) -> str | None:
        # A clone without trees would otherwise download those of every commit, one at a time.
        output = self.run_git(
            f"rev-list --format=%H,%T,%at,%ct {options}",
            ref,
            paths=paths,
            env={"GIT_NO_LAZY_FETCH": "1"},
            required=False,
        )
        if not output:
            return None
        sha, tree, author_time, commit_time = output.rpartition("\n")[2].split(",")
        return format_commit_secret(sha, tree, int(author_time), int(commit_time))

    def get_name(self) -> str | None:
        """Return the origin remote's `owner/name`, without any credentials in its URL, or None."""
        url = self.run_git("config --get remote.origin.url", required=False)
        match = re.fullmatch(r"(?:\w+://[^/]+/|[^/:]+:)([\w.~/-]+?)(?:\.git)?/?", url)
        return match[1] if match and not url.startswith("file:") else None

    def list_changed_files(self, output_paths: Collection[Path] = ()) -> list[str]:
        """Return the files that differ from HEAD, except untracked bundles, bytecode and `output_paths`."""
        entries = self.run_git(
            "status --porcelain -z --untracked-files=all --ignore-submodules=none --no-renames"
        ).split("\0")
        entries += [f" M {name}" for name in self._list_hidden_edits()]
        bundle_directories = {
            directory
            for entry in entries
            if entry.startswith("??") and entry.endswith("/SHA256SUMS")
            if ((directory := (self.root / entry[3:]).parent) / "scorecard.json").is_file()
        }

        def is_generated_file(path: Path) -> bool:
            return (
                path in output_paths
                or path.parent in bundle_directories
                or "__pycache__" in path.parts
                or _is_redirected_output(path)
            )

        return [
            entry[3:]
            for entry in entries
            if entry and not (entry.startswith("??") and is_generated_file(self.root / entry[3:]))
        ]

    def _list_hidden_edits(self) -> list[str]:
        """Return the modified files that git ignores because of assume-unchanged or skip-worktree."""
        index_listing = self.run_git("ls-files -v --stage -z")
        flagged_entries = re.findall(r"(?:^|\0)[hsS] 100\d+ (\w+) \d\t([^\0]+)", index_listing)
        # Files outside a sparse checkout also have skip-worktree set, but do not exist on disk.
        existing_entries = [
            (blob_id, name) for blob_id, name in flagged_entries if (self.root / name).is_file()
        ]
        return [
            name for blob_id, name in existing_entries if self.run_git("hash-object", paths=[name]) != blob_id
        ]

    def find_merge_base(self, base: str) -> str:
        """Return the merge base of HEAD and `base`, or `base` in a shallow clone that lacks it."""
        return self.run_git("merge-base", "HEAD", base, required=False) or base

    def list_merge_base_ancestors(self, base: str) -> list[str]:
        """Return the merge base of HEAD and `base`, and its ancestors, nearest first."""
        return self.list_ancestors(self.find_merge_base(base))

    def list_ancestors(self, commit: str) -> list[str]:
        """Return `commit` and its ancestors, each before its parents."""
        return self.run_git("rev-list --topo-order", commit).split()

    def list_files_by_commit(self, start_commit: str, end_commit: str) -> list[list[Path]]:
        """Return the files that each commit in `start_commit..end_commit` changed.

        For a merge commit, these are only the files that differ from all of its parents.
        """
        command = "log --format=%x01 --name-only -z --no-renames --no-show-signature -c"
        _, *commits = self.run_git(command, f"{start_commit}..{end_commit}", paths=[]).split("\x01")
        return [[self.root / name for name in re.findall(r"[^\0\n]+", files)] for files in commits]

    def list_deleted_files(self, commit: str, *patterns: str) -> list[str]:
        """Return the files that match `patterns` and were deleted since `commit`."""
        names = self.run_git("diff --name-only -z --no-renames --diff-filter=D", commit, paths=patterns)
        return [name for name in names.split("\0") if name]

    def list_tracked_files(self, path: str) -> list[str]:
        names = self.run_git("ls-files -z", paths=[f":(literal,icase){path}"])
        return [name for name in names.split("\0") if name]

    def has_path(self, commit: str, path: str) -> bool:
        return bool(self.run_git("ls-tree", commit, paths=[path], required=False))

    def differs_from(self, commit: str, *pathspecs: str) -> bool:
        """Return whether tracked files that match `pathspecs` differ from `commit`.

        A path outside the repository never differs.
        """
        return bool(
            self.run_git("diff --name-only --ignore-submodules=none", commit, paths=pathspecs, required=False)
        )

    def list_worktrees(self) -> list[Path]:
        lines = self.run_git("worktree list --porcelain").splitlines()
        return [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]


def _is_redirected_output(path: Path) -> bool:
    """Return whether `path` is this process's stdout or stderr.

    For `raghelm run > FILE`, the shell creates the file before the run starts.
    """
    try:
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    except OSError:
        return False
