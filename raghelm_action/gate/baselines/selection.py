"""Select the baseline and the reference of a run, by the rules in docs/reference/baselines.md."""

from collections.abc import Collection, Sequence
from itertools import islice

from msgspec import Struct

from raghelm_action.contracts.errors import InputError, UnavailableError
from raghelm_action.contracts.manifest import BaselineRef, History
from raghelm_action.contracts.reference import Reference
from raghelm_action.contracts.types import RELEASE_MODES, Mode
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.baselines.ancestry import Ancestry
from raghelm_action.gate.baselines.failure_history import build_failure_history
from raghelm_action.gate.baselines.query import BaselineQuery, Candidates
from raghelm_action.gate.baselines.ranking import SelectedRun, has_lower_score, is_worse, select_best_run
from raghelm_action.gate.baselines.reference_update import build_waiver_reference, merge_references
from raghelm_action.gate.baselines.search import RunSearch


class BaselineSelection[R](Struct, frozen=True):
    """The baseline and the reference of a run, and the previous failures of its commit."""

    run: R | None
    ref: BaselineRef | None
    reference: Reference | None
    history: History
    # Why candidates for the base's baseline were skipped.
    skip_reasons: list[str]
    # Whether replaying `run` would hide a failure that a later run of the branch found.
    is_replay_outdated: bool = False


def select_baseline[R: DecidedRun](
    query: BaselineQuery, candidates: Candidates[R], ancestry: Ancestry
) -> BaselineSelection[R]:
    """Return the baseline and the reference of `query` among `candidates`, and its commit's failures.

    Raises InputError if a regression gate needs the last release, and its evidence fails verification.
    Raises UnavailableError if a run with no base cannot read its reference.
    """
    return _Selector(query, candidates, ancestry).select_baseline()


class _Selector[R: DecidedRun]:
    def __init__(self, query: BaselineQuery, candidates: Candidates[R], ancestry: Ancestry) -> None:
        self._query, self._candidates, self._ancestry = query, candidates, ancestry
        self._description, self._policy = query.description, query.policy
        self._search = RunSearch(query.key, query.policy, candidates.sources, candidates.load_run, ancestry)
        # The modes whose evidence serves this run, or None for all.
        self._modes = RELEASE_MODES if query.description.mode in RELEASE_MODES else None
        self._missing_release: str | None = None

    def select_baseline(self) -> BaselineSelection[R]:
        base, source, mode = self._query.base, self._description.source_control, self._description.mode
        baseline: SelectedRun[R] | None = None
        skip_reasons: list[str] = []
        if explicit_run := self._candidates.explicit_run:
            baseline = SelectedRun(explicit_run, explicit_run.to_baseline_ref())
        elif base is None:
            baseline = self._select_without_base()
        elif not base.new_config:
            baseline, skip_reasons = self._select_for_base(base.git_sha), self._search.skip_reasons
            is_pull_request = source.head_sha is not None
            if baseline and mode == "production" and not is_pull_request:
                baseline = self._apply_release_minimum(baseline)
        reference = None
        if self._needs_reference():
            reference_runs = self._find_reference_runs(baseline)
            reference = merge_references([run.next_reference for run in reference_runs if run.next_reference])
            if explicit_run and not reference:
                reference = build_waiver_reference(explicit_run.evidence)
            if reference and not (baseline or base):
                baseline = self._select_last_accepted(reference, reference_runs)
        if self._query.replays_baseline and not (baseline or base or reference):
            nearest = self._select_nearest(self._ancestry.list_merge_base_ancestors("HEAD"), self._modes)
            baseline = nearest and nearest.replace_ref_fields(role="drift")
        run, ref = baseline or (None, None)
        unshipped_runs = (
            self._search.iter_unshipped_runs(source.git_sha)
            if source.git_sha and mode in RELEASE_MODES
            else ()
        )
        history = build_failure_history(self._query, unshipped_runs, run)
        missing_reference = None if reference or baseline or base else self._search.expired_commit
        history = history.model_copy(
            update={"missing_release": self._missing_release, "missing_reference": missing_reference}
        )
        return BaselineSelection(run, ref, reference, history, skip_reasons, self._is_replay_outdated(run))

    def _is_replay_outdated(self, baseline: R | None) -> bool:
        """A pull request's run never becomes a baseline, so it may replay responses from before a drift."""
        base = self._query.base
        if baseline is None or not self._query.replays_baseline or self._description.source_control.head_sha:
            return False
        commits = self._ancestry.list_merge_base_ancestors(base.git_sha if base else "HEAD")
        return self._search.has_failed_since(baseline, commits, self._modes)

    def _needs_reference(self) -> bool:
        base, evaluation = self._query.base, self._description.eval
        policies = (self._policy, base.policy if base else None)
        return not (evaluation.selection or evaluation.variant or (base and base.new_config)) and any(
            policy and policy.compares_runs for policy in policies
        )

    def _find_reference_runs(self, baseline: SelectedRun[R] | None) -> list[R]:
        """Return the runs whose references apply: the latest on each line of history, or else a fallback.

        Raises the error of a source that failed, since a run that missed the reference would replace it.
        """
        base, explicit_run = self._query.base, self._candidates.explicit_run
        fallback_runs = [baseline.run] if baseline and not explicit_run else []
        # An application's versions succeed each other by promotion, not by commit.
        if self._description.target.application:
            return fallback_runs
        runs = self._find_latest_runs(self._modes) or fallback_runs
        if base is None and (errors := self._search.transient_errors):
            raise UnavailableError(f"the reference cannot be read: {errors[0]}", errors[0].remedy)
        if not runs and self._description.mode != "production":
            runs = list(islice(filter(_is_accepted_release, self._candidates.releases), 1))
        # Local evidence cannot show that a staging run is good enough, but it can show that one is worse.
        return runs or (self._find_latest_runs(None) if self._modes else [])

    def _find_latest_runs(self, modes: Collection[Mode] | None) -> list[R]:
        base = self._query.base
        if not self._search.has_candidates:
            return []
        commits = self._ancestry.list_merge_base_ancestors(base.git_sha if base else "HEAD")
        run_groups = self._search.find_nearest_reference_runs(commits, modes)
        if not (run_groups or base) and self._ancestry.is_truncated():
            run_groups = self._search.find_newest_reference_runs(modes)
        return [best.run for runs in run_groups if (best := self._select_best(runs))]

    def _select_last_accepted(
        self, reference: Reference, reference_runs: Sequence[R]
    ) -> SelectedRun[R] | None:
        """Return the last accepted run, from which a report shows the changes, or None if it is gone."""
        origin = reference.last_accepted
        run = next((run for run in reference_runs if run.manifest.run_id == origin.run_id), None)
        run = run or self._search.find_run(origin)
        return SelectedRun(run, run.to_baseline_ref("drift")) if run else None

    def _select_for_base(self, base_commit: str) -> SelectedRun[R] | None:
        commits = self._ancestry.list_merge_base_ancestors(base_commit)
        if not (baseline := self._select_nearest(commits, self._modes)):
            return None
        commit_count = self._ancestry.count_commits_between(baseline.ref.git_sha or "", commits[0])
        return baseline.replace_ref_fields(behind=commit_count)

    def _select_without_base(self) -> SelectedRun[R] | None:
        """Return the last release or promotion, if the run is a candidate for the next one."""
        description, baseline = self._description, None
        if description.eval.selection or description.eval.variant:
            return None
        if description.target.application:
            baseline = self._select_best(self._candidates.load_production_runs())
        if description.mode == "production" and not baseline:
            baseline = self._select_last_release() or self._select_nearest(
                self._ancestry.list_merge_base_ancestors("HEAD"), self._modes
            )
        return baseline.replace_ref_fields(role="release") if baseline else None

    def _apply_release_minimum(self, base_baseline: SelectedRun[R]) -> SelectedRun[R]:
        """Return the last release if `base_baseline` scores below it; otherwise return `base_baseline`."""
        release = self._select_last_release()
        if release is None or not any(
            predicate(base_baseline.run, release.run, self._policy)
            for predicate in (has_lower_score, is_worse)
        ):
            return base_baseline
        # The base may have improved on both since it was last measured.
        return release.replace_ref_fields(role="release", behind=base_baseline.ref.behind)

    def _select_last_release(self) -> SelectedRun[R] | None:
        """Return the last release that has evidence, and record a later one that has none."""
        if run := next(filter(_is_accepted_release, self._candidates.releases), None):
            release: SelectedRun[R] | None = SelectedRun(run, run.to_baseline_ref())
        else:
            release = self._select_nearest(self._ancestry.list_merge_base_ancestors("HEAD"), ["production"])
        if not any(gate.max_regression is not None for gate in self._policy.gates):
            return release
        if not run and (corrupt_releases := self._search.corrupt_releases):
            raise InputError(
                f"the last release's evidence fails verification, in {corrupt_releases[0]}",
                "Restore it, or specify another bundle with --baseline.",
            )
        iter_tags = self._candidates.iter_release_tags
        newer_tags = iter_tags(release.ref.git_sha if release else None) if iter_tags else ()
        self._missing_release = next(
            (tag for tag, commit in newer_tags if not self._search.has_production_run(commit)), None
        )
        return release

    def _select_nearest(
        self, commits: Sequence[str], modes: Collection[Mode] | None
    ) -> SelectedRun[R] | None:
        """Return the best of the accepted runs that are nearest in `commits`.

        The current commit could never regress against itself, so it counts only if the working tree is dirty,
        as the baseline of the uncommitted changes.
        """
        source = self._description.source_control
        eligible_commits = (commit for commit in commits if source.dirty or commit != source.git_sha)
        return self._select_best(self._search.find_nearest_accepted(eligible_commits, modes))

    def _select_best(self, runs: Sequence[R]) -> SelectedRun[R] | None:
        return select_best_run(runs, self._policy, self._description.eval.metrics)


def _is_accepted_release(run: DecidedRun) -> bool:
    return run.rejection_reason is None and run.manifest.mode == "production"
