"""Groups runs into series. Trends and deltas compare only the runs of one series."""

from collections.abc import Iterable
from copy import replace
from typing import NamedTuple, get_args

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.types import Mode
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.store import EvidenceStore

# Ordered by relevance to a release, production first.
MODES: tuple[Mode, ...] = get_args(Mode)[::-1]


class RunSeries(NamedTuple):
    """The runs of one config and its suite, in one mode."""

    target_id: str
    suite: str
    config_path: str
    mode: str

    @classmethod
    def from_manifest(cls, manifest: RAGRunManifest) -> RunSeries:
        return cls(manifest.target.id, manifest.eval.suite, manifest.eval.config_path or "", manifest.mode)

    def __str__(self) -> str:
        return f"suite {self.suite}{f' ({self.config_path})' if self.config_path else ''} in {self.mode}"

    def narrow_filter(self, run_filter: RunFilter) -> RunFilter:
        """Return `run_filter` restricted to this series."""
        return replace(
            run_filter,
            target_name=None,
            target_id=self.target_id,
            suite=self.suite,
            config_path=self.config_path,
            modes=[self.mode],
        )


def list_runs_by_series(
    store: EvidenceStore, run_filter: RunFilter, limit: int
) -> dict[RunSeries, list[StoredRun]]:
    """Return the newest `limit` runs of each series that has a run that matches `run_filter`."""
    with store.database.read():
        matching_series = {
            RunSeries(suite.target_id, suite.suite, suite.config_path, suite.mode)
            for suite in store.get_target(run_filter.target_name).suites
            if suite.matches(run_filter)
        }
        return {
            series: runs
            for series in _sort_series(matching_series)
            if (runs := store.list_runs(series.narrow_filter(run_filter), limit))
        }


def group_runs_by_series(runs: Iterable[StoredRun]) -> dict[RunSeries, list[StoredRun]]:
    """Group those of `runs` that have a manifest, and keep their order."""
    runs_by_series: dict[RunSeries, list[StoredRun]] = {}
    for run in runs:
        if run.manifest:
            runs_by_series.setdefault(RunSeries.from_manifest(run.manifest), []).append(run)
    return {series: runs_by_series[series] for series in _sort_series(runs_by_series)}


def is_compared_with_unreleased(run: StoredRun) -> bool:
    """Return whether the run before `run` may be of a pull request or a dirty tree.

    Only a dirty tree follows such a run. A commit does not contain that run's changes.
    """
    return bool(run.manifest and run.manifest.source_control.dirty)


def find_previous_run(store: EvidenceStore, run: StoredRun) -> StoredRun | None:
    """Return the run that precedes `run` in its series, if there is one."""
    if run.manifest is None:
        return None
    run_filter = RunFilter(
        before=run.started_at, unreleased=None if is_compared_with_unreleased(run) else False
    )
    earlier_runs = store.iter_runs(RunSeries.from_manifest(run.manifest).narrow_filter(run_filter))
    # Exclude `run` itself: a manifest that was built in code may be dated before its scorecard.
    return next((candidate for candidate in earlier_runs if candidate.run_id != run.run_id), None)


def _sort_series(series: Iterable[RunSeries]) -> list[RunSeries]:
    rank_by_mode = dict[str, int](zip(MODES, range(len(MODES)), strict=True))
    return sorted(series, key=lambda entry: (entry.target_id, rank_by_mode.get(entry.mode, 0), entry))
