"""`raghelm prune`: deletes old private logs and local runs, but never a baseline or a reference."""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from raghelm_action.contracts.errors import EvidenceError, InputError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.ports import BaselineKey
from raghelm_action.contracts.types import RELEASE_MODES, Mode
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.fetched import get_fetch_time, list_fetched_paths
from raghelm_action.evidence.local import compute_disk_usage, compute_runs_size, list_local_runs
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.recorder import open_for_append
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.gate.baseline_validity import list_failed_quality_gates
from raghelm_action.gate.baselines.ancestry import find_nearest_runs
from raghelm_action.project.loading import resolve_config_directory
from raghelm_action.project.repository import Repository

MB = 1_000_000


@dataclass(frozen=True)
class Removal:
    path: Path
    created_at: datetime
    size: int


@dataclass(frozen=True)
class PruneResult:
    removed: list[Removal]
    remaining_size: int


def prune_runs(
    config: Path, older_than: timedelta | None, max_size: int | None, *, dry_run: bool
) -> PruneResult:
    """Delete items older than `older_than`, then the oldest items until at most `max_size` bytes remain."""
    # `evaluate` writes runs in directories that have no config file.
    directory = (
        config.parent.resolve()
        if (config.parent / layout.STATE_DIRECTORY).is_dir()
        else resolve_config_directory(config)[0].path
    )
    now, repository = datetime.now(UTC), Repository.discover(directory)
    size, removed = compute_runs_size(directory), []
    for removal in sorted(
        _iter_removable_items(directory, repository), key=lambda removal: removal.created_at
    ):
        too_old = older_than is not None and now - removal.created_at > older_than
        if too_old or (max_size is not None and size > max_size):
            removed.append(removal)
            size -= removal.size
            if not dry_run:
                _remove_path(removal.path)
    return PruneResult(removed, size)


def _iter_removable_items(directory: Path, repository: Repository | None) -> Iterator[Removal]:
    """Yield the bundles and private files under `directory` that may be deleted.

    A bundle that `--out` wrote elsewhere belongs to the user, so it and the run state that points to it are
    kept.
    """
    runs, runs_directory = list_local_runs(directory), (directory / layout.STATE_DIRECTORY / "runs").resolve()
    required_paths = _find_required_bundles(runs, repository)
    removable = {path for path, _ in runs if path.parent == runs_directory} - required_paths
    for path, manifest in runs:
        if path in removable:
            yield Removal(path, manifest.created_at, compute_disk_usage(path))
    for path in list_fetched_paths(directory):
        yield Removal(path, get_fetch_time(path), compute_disk_usage(path))
    retained_paths = {path for path, _ in runs} - removable
    for private_run in PrivateRun.list_runs(directory):
        if private_run.state.bundle and Path(private_run.state.bundle) in retained_paths:
            if private_run.response_log_path.exists():
                yield Removal(
                    private_run.response_log_path,
                    private_run.state.created_at,
                    compute_disk_usage(private_run.response_log_path),
                )
        elif private_run.state.bundle or not _is_running(private_run):
            yield Removal(
                private_run.path, private_run.state.created_at, compute_disk_usage(private_run.path)
            )


def _find_required_bundles(
    runs: list[tuple[Path, RAGRunManifest]], repository: Repository | None
) -> set[Path]:
    """Return the bundles in `runs` that must be kept.

    These are each branch's baseline and reference against any other branch, for every mode, each branch's
    last release, and the failed runs of a commit that a branch or tag points to.
    """
    if repository is None:
        return set()
    ref_commits = set(repository.run_git("rev-list --no-walk --all").split())
    branches = repository.run_git("rev-list --no-walk --exclude=refs/tags/* --all").split()
    # For each key and search, the runs that the search accepts, by commit.
    searches: dict[tuple[BaselineKey, str, Collection[Mode] | None], dict[str, list[Path]]] = {}
    required_paths = set()
    for path, manifest in runs:
        commit = manifest.source_control.git_sha
        if not (commit and manifest.source_control.dirty is False and manifest.eval.is_full_run):
            continue
        with suppress(EvidenceError):
            bundle = open_bundle(path)
            if commit in ref_commits and list_failed_quality_gates(manifest, bundle.scorecard):
                required_paths.add(path)
            for kind, modes in _iter_searches(bundle):
                paths_by_commit = searches.setdefault((BaselineKey.from_manifest(manifest), kind, modes), {})
                paths_by_commit.setdefault(commit, []).append(path)
    recorded_commits = frozenset().union(*searches.values())

    @cache
    def list_recorded_ancestors(commit: str) -> list[str]:
        return [ancestor for ancestor in repository.list_ancestors(commit) if ancestor in recorded_commits]

    for paths_by_commit in searches.values():
        required_paths.update(_iter_baseline_paths(paths_by_commit, branches, list_recorded_ancestors))
    return required_paths


def _iter_searches(bundle: Bundle) -> Iterator[tuple[str, Collection[Mode] | None]]:
    """Yield the kind and the modes of each search of baseline selection that can return `bundle`."""
    is_accepted = bundle.rejection_reason is None
    if is_accepted and bundle.manifest.mode == "production":
        yield "release", None
    for modes in (None, RELEASE_MODES) if bundle.manifest.mode in RELEASE_MODES else (None,):
        if is_accepted:
            yield "accepted", modes
        if is_accepted or bundle.evidence.reference:
            yield "reference", modes


def _iter_baseline_paths(
    paths_by_commit: Mapping[str, Sequence[Path]],
    branch_tips: Sequence[str],
    list_ancestors: Callable[[str], Sequence[str]],
) -> Iterator[Path]:
    """Yield the runs that are nearest to each of `branch_tips`, and to each pair's fork point."""
    ancestries_by_tip = {
        tip: tuple(filter(paths_by_commit.__contains__, list_ancestors(tip))) for tip in branch_tips
    }
    distinct_ancestries = set(ancestries_by_tip.values())
    ancestries = {
        tuple(filter(set(first).__contains__, second))
        for first in distinct_ancestries
        for second in distinct_ancestries
    }
    # A branch tip is the baseline of later commits, and its own baseline is the preceding accepted commit.
    ancestries |= {
        tuple(commit for commit in commits if commit != tip) for tip, commits in ancestries_by_tip.items()
    }
    for commits in ancestries:
        yield from find_nearest_runs(commits, paths_by_commit.__getitem__, list_ancestors)


def _is_running(run: PrivateRun) -> bool:
    try:
        open_for_append(run.traces_path).close()
    except InputError:
        return True
    return False


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
