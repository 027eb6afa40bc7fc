"""The model's record of commits, waivers and runs."""

from dataclasses import dataclass, field
from functools import cached_property


@dataclass(eq=False)
class Acceptance:
    """A waiver or an approval: a person's decision to accept a lower quality of `gate`."""

    gate: str
    # None accepts the quality of the next accepted run.
    quality: int | None
    # The entry in the policy's `waivers`. None for an approval.
    waiver: dict | None = None


@dataclass(eq=False, repr=False)
class Commit:
    sha: str
    parents: tuple[Commit, ...]
    # The quality of the code, with no experiment and no drift.
    quality: dict[str, int]
    acceptances: tuple[Acceptance, ...] = ()
    # The runs of this commit that called the target and had no outage.
    measured_runs: list[Run] = field(default_factory=list)
    # The runs of this commit that exited with 0.
    accepted_runs: list[Run] = field(default_factory=list)

    @cached_property
    def ancestors(self):
        """This commit and its ancestors."""
        return {self}.union(*(parent.ancestors for parent in self.parents))

    def find_nearest_runs(self, modes):
        """Return the nearest accepted runs in `modes`, on each line of history."""
        runs = [run for commit in self.ancestors for run in commit.accepted_runs if run.mode in modes]
        superseded = {commit for run in runs for commit in run.commit.ancestors - {run.commit}}
        return [run for run in runs if run.commit not in superseded]


@dataclass(eq=False)
class Run:
    # The position among the history's runs.
    index: int
    commit: Commit
    base: Commit | None
    mode: str
    # The quality that the run observed, and the provider's drift that is part of it.
    quality: dict[str, int]
    drift: dict[str, int]
    # Whether the run shows that the target has no noise.
    is_exact: bool
    # By gate that failed, the codes of its check.
    failure_codes: dict[str, list[str]]
