"""Search the candidates of all sources by commit, and load only those that can affect the result."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from raghelm_action.contracts.errors import ExpiredEvidenceError, InputError, RaghelmError, RefusalError
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey, BaselineSource
from raghelm_action.contracts.reference import RunOrigin
from raghelm_action.contracts.types import Mode
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.baselines.ancestry import Ancestry, find_nearest_runs
from raghelm_action.gate.baselines.ranking import shortlist_candidates

# The limit applies per search, since each load may be a download.
_MAX_LOADS = 50
_MAX_SKIP_REASONS = 5
_CACHED_RUN_COUNT = 4
_MAX_LOADS_PER_ORIGIN = 3


class RunSearch[R: DecidedRun]:
    """Searches the previous runs of one config, target and suite, and records why it skips a candidate."""

    def __init__(
        self,
        key: BaselineKey,
        policy: Policy,
        sources: Iterable[BaselineSource],
        load_run: Callable[[BaselineCandidate], R],
        ancestry: Ancestry,
    ) -> None:
        self._key, self._policy, self._sources = key, policy, sources
        # Several searches start at the same runs.
        self._load_run, self._ancestry = lru_cache(_CACHED_RUN_COUNT)(load_run), ancestry
        # The errors that a later attempt may not have, such as a failed download.
        self.transient_errors: list[RaghelmError] = []
        # Production runs whose scorecard says `ship` but whose bundle fails verification.
        self.corrupt_releases: list[str] = []
        # The first commit found whose evidence has expired.
        self.expired_commit: str | None = None
        self._skip_reasons: dict[str, None] = {}
        self._load_count = 0

    @property
    def skip_reasons(self) -> list[str]:
        return list(self._skip_reasons)[:_MAX_SKIP_REASONS]

    @property
    def has_candidates(self) -> bool:
        return bool(self._candidates_by_commit)

    def find_nearest_accepted(self, commits: Iterable[str], modes: Collection[Mode] | None = None) -> list[R]:
        """Return the accepted runs that are nearest in `commits`. With `modes`, other modes are ignored."""
        self._load_count = 0
        return find_nearest_runs(
            filter(self._candidates_by_commit.__contains__, commits),
            lambda commit: self._list_accepted_runs(commit, modes),
            self._ancestry.list_ancestors,
        )

    def find_nearest_reference_runs(
        self, commits: Sequence[str], modes: Collection[Mode] | None
    ) -> list[list[R]]:
        """Return, for each line of history in `commits`, the nearest runs that pass on a reference.

        A line has several only if none of them was compared with a reference. A run with a base has only
        that base's reference, so the nearest runs with no base since that commit are returned too.
        """

        def find_groups(commits: Iterable[str], *, allow_base: bool) -> list[list[R]]:
            def list_groups(commit: str) -> list[list[R]]:
                runs = self._list_reference_runs(commit, modes)
                return [runs] if runs and (allow_base or runs[0].evidence.base is None) else []

            run_commits = filter(self._candidates_by_commit.__contains__, commits)
            return find_nearest_runs(run_commits, list_groups, self._ancestry.list_ancestors)

        self._load_count = 0
        groups = find_groups(commits, allow_base=True)
        for run in [runs[0] for runs in groups]:
            if (base := run.evidence.base) and base.git_sha in commits:
                base_ancestors = set(self._ancestry.list_ancestors(base.git_sha))
                ancestors = self._ancestry.list_ancestors(run.manifest.source_control.git_sha or "")
                groups += find_groups(
                    (sha for sha in ancestors if sha not in base_ancestors), allow_base=False
                )
        return groups

    def find_newest_reference_runs(self, modes: Collection[Mode] | None) -> list[list[R]]:
        """Like `find_nearest_reference_runs`, but by date among the runs of all commits that had no base."""
        self._load_count = 0
        run_groups = (self._list_reference_runs(commit, modes) for commit in self._candidates_by_commit)
        return next(([runs] for runs in run_groups if runs and runs[0].evidence.base is None), [])

    def find_run(self, origin: RunOrigin) -> R | None:
        """Return the run that `origin` identifies, or None if it is gone."""
        self._load_count = 0
        candidates = sorted(
            self._candidates_by_commit.get(origin.git_sha or "", []),
            key=lambda candidate: abs(candidate.created_at - origin.created_at),
        )
        runs = map(self._try_load_run, candidates[:_MAX_LOADS_PER_ORIGIN])
        return next((run for run in runs if run and run.manifest.run_id == origin.run_id), None)

    def has_failed_since(self, baseline: R, commits: Iterable[str], modes: Collection[Mode] | None) -> bool:
        """Return whether the latest run of `commits` with no base is after `baseline` and not accepted."""
        self._load_count = 0
        for commit in commits:
            for candidate in self._candidates_by_commit.get(commit, []):
                if candidate.dirty:
                    continue
                if (run := self._try_load_run(candidate)) is None:
                    return True
                if run.evidence.base is None and (modes is None or run.manifest.mode in modes):
                    return (
                        bool(run.rejection_reason) and run.manifest.created_at > baseline.manifest.created_at
                    )
            if commit == baseline.manifest.source_control.git_sha:
                break
        return False

    def has_production_run(self, commit: str) -> bool:
        """Return whether a local or stored run of `commit` is in production mode, whatever its decision."""
        scorecards = (candidate.peek_scorecard() for candidate in self._candidates_by_commit.get(commit, []))
        return any(scorecard and scorecard.mode == "production" for scorecard in scorecards)

    def iter_unshipped_runs(self, commit: str) -> Iterator[R]:
        """Yield the runs of `commit` whose decision is not `ship`, oldest first."""
        self._load_count = 0
        for candidate in reversed(self._candidates_by_commit.get(commit, [])):
            scorecard = candidate.peek_scorecard()
            run = None if scorecard and scorecard.decision == "ship" else self._try_load_run(candidate)
            if run and run.scorecard.decision != "ship":
                yield run

    @cached_property
    def _candidates_by_commit(self) -> dict[str, list[BaselineCandidate]]:
        """The candidates of all sources, grouped by commit, newest first."""
        candidates: list[BaselineCandidate] = []
        for source in self._sources:
            try:
                candidates += source(self._key)
            except RaghelmError as error:
                self._skip_reasons[self._record_error(error)] = None
        candidates_by_commit: dict[str, list[BaselineCandidate]] = {}
        for candidate in sorted(candidates, key=lambda candidate: candidate.created_at, reverse=True):
            candidates_by_commit.setdefault(candidate.git_sha, []).append(candidate)
        return candidates_by_commit

    def _list_accepted_runs(self, commit: str, modes: Collection[Mode] | None) -> list[R]:
        eligible_candidates = []
        for candidate in self._candidates_by_commit[commit]:
            if candidate.dirty:
                self._record_skip(candidate, "its tree had uncommitted changes")
            elif (scorecard := candidate.peek_scorecard()) and scorecard.decision != "ship":
                self._record_skip(candidate, f"its decision was {scorecard.decision}")
            elif scorecard is None or modes is None or scorecard.mode in modes:
                eligible_candidates.append((candidate, scorecard))
            else:
                self._record_skip(candidate, f"it is {scorecard.mode} evidence")
        # Several sources may supply the same run.
        runs_by_id: dict[str, R] = {}
        for candidate in shortlist_candidates(eligible_candidates, self._policy):
            run = self._try_load_run(candidate)
            if run and run.rejection_reason:
                self._record_skip(candidate, run.rejection_reason)
            elif run and (modes is None or run.manifest.mode in modes):
                runs_by_id[run.manifest.run_id] = run
            elif run:
                self._record_skip(candidate, f"it is {run.manifest.mode} evidence")
        return list(runs_by_id.values())

    def _list_reference_runs(self, commit: str, modes: Collection[Mode] | None) -> list[R]:
        """Return the newest run of `commit` that was compared with a reference, or else its accepted runs.

        A run with no base comes first, since one with a base has the reference of whichever commit that was.
        """
        runs_with_base: list[R] = []
        for candidate in self._candidates_by_commit[commit]:
            scorecard = None if candidate.dirty or modes is None else candidate.peek_scorecard()
            if candidate.dirty or (scorecard and modes and scorecard.mode not in modes):
                continue
            run = self._try_load_run(candidate)
            if not (run and run.is_of_commit and (modes is None or run.manifest.mode in modes)):
                continue
            if run.evidence.reference is None:
                if run.rejection_reason is None:
                    return runs_with_base or self._list_accepted_runs(commit, modes)
                # A shallow clone's ancestry may end at this run, before the expired evidence.
                if history := run.manifest.history:
                    self.expired_commit = self.expired_commit or history.missing_reference
            elif run.evidence.base is None:
                return [run]
            else:
                runs_with_base = runs_with_base or [run]
        return runs_with_base

    def _try_load_run(self, candidate: BaselineCandidate) -> R | None:
        """Return the verified run of `candidate`, or None if it is unreadable or not the run it claims."""
        self._load_count += 1
        if self._load_count > _MAX_LOADS:
            return None
        try:
            run = self._load_run(candidate)
        except RefusalError as error:
            reason, scorecard = error.reasons[0], candidate.peek_scorecard()
            if scorecard and scorecard.mode == "production" and scorecard.decision == "ship":
                self.corrupt_releases.append(f"run {scorecard.run_id}: {reason}")
        except RaghelmError as error:
            reason = self._record_error(error)
            if isinstance(error, ExpiredEvidenceError):
                self.expired_commit = self.expired_commit or candidate.git_sha
        else:
            has_same_key = BaselineKey.from_manifest(run.manifest) == self._key
            if has_same_key and run.manifest.source_control.git_sha == candidate.git_sha:
                return run
            reason = "it is of another commit, config, target or suite"
        self._record_skip(candidate, reason)
        return None

    def _record_error(self, error: RaghelmError) -> str:
        """Add `error` to `transient_errors` unless the evidence itself causes it, and return its text."""
        if not isinstance(error, InputError):
            self.transient_errors.append(error)
        return f"{error}. {error.remedy}"

    def _record_skip(self, candidate: BaselineCandidate, reason: str) -> None:
        self._skip_reasons[f"Evidence of {candidate.git_sha[:7]} was skipped: {reason}"] = None
