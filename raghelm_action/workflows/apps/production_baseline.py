"""Supplies the runs of the version that Production serves, as baseline candidates for another version."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.policy import Policy
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.baselines.acceptance import is_valid_production_baseline
from raghelm_action.gate.baselines.ranking import shortlist_candidates
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.project.loading import Project
from raghelm_action.workflows.apps.registry import get_production_move
from raghelm_action.workflows.store import open_store, resolve_store_location


def load_production_runs(project: Project, temp_directory: Path) -> list[Bundle]:
    """Return the bundles that could be Production's baseline for the suite of `project`."""
    name = (project.config.target.app or "").partition("@")[0]
    with open_store(resolve_store_location(project.directory.path)) as store:
        runs = list(iter_production_runs(store, name, project.config.suite.name))
        return load_comparable_runs(store, runs, project.policy, temp_directory)


def load_comparable_runs(
    store: EvidenceStore, runs: Sequence[StoredRun], policy: Policy, temp_directory: Path
) -> list[Bundle]:
    """Return the verified bundles of a shortlist of the `runs` with the cases and metrics of `runs[0]`."""
    comparable_runs = [
        (run.run_id, run.scorecard)
        for run in runs
        if _get_comparability_key(run) == _get_comparability_key(runs[0])
    ]
    bundles = []
    for run_id in shortlist_candidates(comparable_runs, policy):
        with suppress(EvidenceError):
            bundles.append(
                open_bundle(store.restore_bundle(run_id, Path(tempfile.mkdtemp(dir=temp_directory))))
            )
    return bundles


def iter_production_runs(store: EvidenceStore, name: str, suite: str) -> Iterator[StoredRun]:
    """Yield the runs that can be Production's baseline for `suite`, in order of preference.

    The first is the run that backed the promotion, unless Production has since been evaluated on other cases
    or metrics.
    """
    if (move := get_production_move(store, name)) is None:
        return
    version_runs = store.iter_runs(RunFilter(application_version=move.version_id, suite=suite))
    runs = [run for run in version_runs if run.verified and get_evaluated_hashes(run) == move.pins]
    backing_runs = [run for run in runs if run.run_id in move.list_evidence_run_ids(suite)]
    later_runs = [
        run
        for run in runs
        if not run.unreleased and all(run.started_at > backing_run.started_at for backing_run in backing_runs)
    ]
    yield from (
        run
        for run in later_runs
        if is_valid_production_baseline(run.scorecard)
        and _get_comparability_key(run) not in map(_get_comparability_key, backing_runs)
    )
    yield from backing_runs
    yield from (run for run in runs if run.decision == "ship" and not run.unreleased)


def get_evaluated_hashes(run: StoredRun) -> dict[str, str]:
    """Return the hash of each application component that `run` evaluated, by kind."""
    application = run.manifest.target.application if run.manifest else None
    return application.components if application else {}


def _get_comparability_key(run: StoredRun) -> object:
    return run.manifest and (run.manifest.eval.suite_sha256, run.manifest.eval.metrics)
