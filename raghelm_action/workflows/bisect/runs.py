"""Supplies a bisection with runs of its commits: stored ones, and new ones from temporary worktrees."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from copy import replace
from math import ceil
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import InputError, RaghelmError, UnavailableError
from raghelm_action.contracts.manifest import RuleChoice
from raghelm_action.contracts.ports import BaselineCandidate
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.local import create_local_baseline_source
from raghelm_action.gate.rules import FIXED_RULE
from raghelm_action.project.loading import Project
from raghelm_action.workflows.rekeying import Rekeyer
from raghelm_action.workflows.run.baseline_resolution import build_baseline_key, load_candidate
from raghelm_action.workflows.run.commit_build import CommitBuild
from raghelm_action.workflows.run.commit_evaluation import CommitEvaluator, remove_file_lists
from raghelm_action.workflows.run.store_recording import open_configured_store

# A search returns to its last few commits, whose builds may be expensive.
_MAX_OPEN_BUILDS = 4
# A run of a few cases repeats them, because one call says little and costs less than a build.
_MIN_CALLS_PER_RUN = 20
_MAX_TRIALS_PER_RUN = 5
_MAX_STORED_RUNS = 32
# With more errors, the commit cannot run. Fewer may be the regression itself.
_MAX_ERROR_FRACTION = 0.5


class CommitRunner:
    """Runs `cases` against commits. Close it to remove its worktrees."""

    def __init__(self, evaluator: CommitEvaluator, cases: Sequence[Case]) -> None:
        self._evaluator, self._cases = evaluator, cases
        trial_count = min(_MAX_TRIALS_PER_RUN, ceil(_MIN_CALLS_PER_RUN / len(cases)))
        self._rule = RuleChoice(name=FIXED_RULE.name, passes=trial_count)
        # The most recently used is last.
        self._builds: dict[str, tuple[CommitBuild, ExitStack]] = {}
        # By commit, in the order of their first runs.
        self.runs: dict[str, list[Bundle]] = {}

    def close(self) -> None:
        while self._builds:
            self._builds.popitem()[1][1].close()

    def run_commit(self, commit: str) -> Bundle:
        """Return a new run of `commit`. Raise InputError or UnavailableError if it cannot run.

        A commit's first run replays the very first run. Later ones are live, since they measure the noise.
        """
        replayed_run = None if commit in self.runs else next((runs[0] for runs in self.runs.values()), None)
        run = self._evaluator.evaluate_build(
            self._get_build(commit), self._cases, self._rule, replayed_run=replayed_run
        )
        error_rate = run.summary.metrics["error_rate"].value
        if error_rate > _MAX_ERROR_FRACTION:
            raise UnavailableError(f"{error_rate:.0%} of its calls ended in an error", "Fix the error above.")
        self.runs.setdefault(commit, []).append(run)
        return run

    def _get_build(self, commit: str) -> CommitBuild:
        if commit not in self._builds:
            if len(self._builds) == _MAX_OPEN_BUILDS:
                self._builds.pop(next(iter(self._builds)))[1].close()
            stack = ExitStack()
            build = stack.enter_context(self._evaluator.build_commit(commit, self._load_project(commit)))
            self._builds[commit] = build, stack
        self._builds[commit] = self._builds.pop(commit)
        return self._builds[commit][0]

    def _load_project(self, commit: str) -> Project:
        """Return the current project with the target of `commit`. What that lacks is the current target's."""
        project = self._evaluator.project
        commit_project = self._evaluator.load_project(commit, project.config_document.file.name) or project
        target = commit_project.config.target
        if not target.runs_checkout:
            raise InputError("its target does not run from the checkout", "Use a later commit.")
        current_target = project.config.target
        providers = {name: url for name, url in current_target.providers.items() if name not in target.env}
        target = target.model_copy(
            update={"setup": target.setup or current_target.setup, "providers": target.providers or providers}
        )
        config = commit_project.config.model_copy(update={"target": target})
        return remove_file_lists(replace(commit_project, config=config))


def load_stored_runs(
    evaluator: CommitEvaluator, cases: Sequence[Case], commits: Sequence[str], temp_directory: Path
) -> dict[str, Bundle]:
    """Return one valid run for some of `commits`, from this machine and the store, by commit.

    It is the newest, or for the first commit the newest that shipped, since that shows how good it was.
    """
    project, commit_set = evaluator.project, set(commits)
    store = open_configured_store(project.directory.path, required=False)
    sources = [create_local_baseline_source(evaluator.repository.list_worktrees)]
    candidates_by_commit: dict[str, list[BaselineCandidate]] = {}
    for source in [*sources, *([store.iter_baseline_candidates] if store else [])]:
        for candidate in source(build_baseline_key(project)):
            if candidate.git_sha in commit_set and not candidate.dirty:
                candidates_by_commit.setdefault(candidate.git_sha, []).append(candidate)

    def compute_rank(candidate: BaselineCandidate) -> tuple[bool, float]:
        scorecard = candidate.peek_scorecard() if candidate.git_sha == commits[0] else None
        return bool(scorecard and scorecard.decision == "ship"), candidate.created_at.timestamp()

    stored_commits = [commit for commit in commits if commit in candidates_by_commit]
    stride = ceil(len(stored_commits) / _MAX_STORED_RUNS) or 1
    rekeyer, runs = Rekeyer(project.hash_key, project.config_document.file.path, lambda: cases), {}
    for commit in {*stored_commits[::stride], *stored_commits[-1:]}:
        with suppress(RaghelmError):
            run = load_candidate(temp_directory, max(candidates_by_commit[commit], key=compute_rank))
            if not run.invalidity_reason:
                runs[commit] = rekeyer.convert_bundle(run)
    return runs
