"""Queries the store for the status and run history of targets."""

from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.types import suggest_name
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.series import MODES, RunSeries, group_runs_by_series, list_runs_by_series
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.observability.target_status import NO_EVIDENCE, TargetStatus, get_target_status
from raghelm_action.reports.badge import Badge
from raghelm_action.workflows.store import open_required_store


@dataclass(frozen=True)
class TargetSummary:
    name: str
    # The mode that `status` applies to.
    mode: str
    status: TargetStatus


@dataclass(frozen=True)
class History:
    # Newest first.
    runs: list[StoredRun]
    summaries: list[TargetSummary]
    runs_by_series: dict[RunSeries, list[StoredRun]]


def get_target_summary(store: EvidenceStore, run_filter: RunFilter) -> TargetSummary:
    """Return the target's status in the first mode of `run_filter.modes` (default `MODES`) that has a run."""
    now, modes = datetime.now(UTC), run_filter.modes or MODES
    for mode in modes:
        if (status := get_target_status(store, replace(run_filter, modes=[mode]), now)).suites:
            return TargetSummary(run_filter.target_name or "", mode, status)
    return TargetSummary(run_filter.target_name or "", modes[0], TargetStatus([]))


def list_target_summaries(store: EvidenceStore, run_filter: RunFilter) -> list[TargetSummary]:
    """Return one summary per target, under its newest name, most severe status first."""
    names = set(store.list_target_names())
    names_by_id: dict[str, set[str]] = {}
    for suite in store.get_target(None).suites:
        names_by_id.setdefault(suite.target_id, set()).add(suite.target_name)
    for target_id, target_names in names_by_id.items():
        if len(target_names) > 1 and (latest := store.get_latest_run(RunFilter(target_id=target_id))):
            other_targets_names = set().union(
                *(name_set for name_set in names_by_id.values() if name_set is not target_names)
            )
            names -= target_names - other_targets_names - {latest.scorecard.target_name}
    summaries = [get_target_summary(store, replace(run_filter, target_name=name)) for name in sorted(names)]
    return sorted(summaries, key=lambda summary: -summary.status.severity)


def build_target_badge(store: EvidenceStore | None, run_filter: RunFilter) -> Badge:
    message = get_target_status(store, run_filter, datetime.now(UTC)).badge_message if store else NO_EVIDENCE
    scope = (run_filter.suite and f"suite {run_filter.suite}", run_filter.config_path)
    return Badge(message, run_filter.release_candidate, ", ".join(filter(None, scope)))


def load_history(run_filter: RunFilter, limit: int) -> History:
    """Return the newest `limit` runs that match `run_filter`, with their targets' statuses.

    For a single target each series has its own `limit`, so that frequent runs of one do not hide another.
    """
    with open_required_store() as store, store.database.read():
        require_known_target(store, run_filter.target_name)
        runs = store.list_runs(run_filter, limit)
        summaries = (
            [get_target_summary(store, run_filter)]
            if run_filter.target_name
            else list_target_summaries(store, run_filter)
        )
        summaries = [summary for summary in summaries if summary.status.suites]
        return History(
            runs,
            summaries,
            list_runs_by_series(store, run_filter, limit)
            if len(summaries) == 1
            else group_runs_by_series(runs),
        )


def list_runs_with_status(run_filter: RunFilter, limit: int) -> list[tuple[StoredRun, TargetSummary]]:
    """Return the newest `limit` runs that match `run_filter`, each with the current status of its target."""
    with open_required_store() as store, store.database.read():
        require_known_target(store, run_filter.target_name)
        runs = store.list_runs(run_filter, limit)
        summaries = {
            name: get_target_summary(store, replace(run_filter, target_name=name))
            for name in {run.scorecard.target_name for run in runs}
        }
        return [(run, summaries[run.scorecard.target_name]) for run in runs]


def require_known_target(store: EvidenceStore, name: str | None) -> None:
    """Raise InputError if `name` is set, and is none of the targets that `store` has."""
    valid_names = store.list_target_names() if name and not store.get_target(name).suites else []
    if name and valid_names and name not in valid_names:
        raise InputError(f"the store has no target '{name}'", suggest_name(name, valid_names))


def resolve_config_path(config: Path) -> str:
    """Return `config` as the store has it, from the repository's root. A missing file is returned as is."""
    from raghelm_action.project.loading import resolve_config_directory

    if not config.is_file():
        return config.as_posix()
    return resolve_config_directory(config)[0].get_file(config.name).name
