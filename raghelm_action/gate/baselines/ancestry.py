"""The commit graph, as baseline selection queries it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec import Struct


class Ancestry(Protocol):
    def list_merge_base_ancestors(self, base: str) -> Sequence[str]:
        """Return the merge base of the current commit and `base`, and its ancestors, nearest first."""

    def list_ancestors(self, commit: str) -> Sequence[str]:
        """Return `commit` and its ancestors, each before its parents."""

    def count_commits_between(self, ancestor: str, descendant: str) -> int:
        """Return the number of commits in `ancestor..descendant` that can affect the target."""

    def is_truncated(self) -> bool:
        """Return whether commits have ancestors that cannot be listed."""


class LinearAncestry(Struct, frozen=True):
    """The ancestry of a shallow checkout, which lacks the parents and changed files of `commits`.

    `commits` starts at the merge base, or at the current commit if the run has no base.
    """

    commits: Sequence[str]

    def list_merge_base_ancestors(self, base: str) -> Sequence[str]:
        return self.commits

    def list_ancestors(self, commit: str) -> Sequence[str]:
        return self.commits[self.commits.index(commit) :]

    def count_commits_between(self, ancestor: str, descendant: str) -> int:
        return self.commits.index(ancestor) - self.commits.index(descendant)

    def is_truncated(self) -> bool:
        return False


def find_nearest_runs[R](
    commits: Iterable[str],
    list_runs: Callable[[str], Sequence[R]],
    list_ancestors: Callable[[str], Iterable[str]],
) -> list[R]:
    """Return the runs of the first of `commits` that has any, and likewise on each merged line of history.

    `commits` has each commit before its parents. `list_runs` is not called for the ancestors of a commit that
    has runs.
    """
    nearest_runs: list[R] = []
    superseded_commits: set[str] = set()
    for commit in commits:
        if commit not in superseded_commits and (runs := list_runs(commit)):
            nearest_runs += runs
            superseded_commits.update(list_ancestors(commit))
    return nearest_runs
