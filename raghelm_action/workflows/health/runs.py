"""Loads the recent full runs of a config, from this machine and from the configured store."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import EvidenceError, MissingFileError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.store import STORE_ENV_VAR
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.project.loading import Project
from raghelm_action.workflows.latest import list_config_runs
from raghelm_action.workflows.rekeying import Rekeyer

# Runs are read until they have this many trials together.
_TRIAL_WINDOW = 10
_MAX_STORED_RUNS = 100

type RunOpener = Callable[[], AbstractContextManager[Bundle]]


def iter_recent_runs(
    project: Project, config: Path, cases: Sequence[Case], skip: Callable[[str], None]
) -> Iterator[Bundle]:
    """Yield verified runs under the hash key of `cases`, newest first. `skip` receives each run's error."""
    rekeyer, trial_count = Rekeyer(cases[0].hash_key, config, lambda: cases), 0
    with ExitStack() as stack:
        runs = {
            manifest.run_id: (manifest, open_run)
            for manifest, open_run in (*_iter_stored_runs(project, stack), *_iter_local_runs(config))
            # Reused scores are copies, and not repetitions.
            if manifest.eval.is_full_run and not manifest.eval.reused_from
        }
        for manifest, open_run in sorted(runs.values(), key=lambda run: run[0].created_at, reverse=True):
            if trial_count >= _TRIAL_WINDOW:
                return
            try:
                with open_run() as bundle:
                    yield rekeyer.convert_bundle(bundle)
                trial_count += manifest.eval.passes
            except EvidenceError as error:
                skip(f"Run {manifest.run_id}: it fails verification: {error.reasons[0]}.")


def _iter_local_runs(config: Path) -> Iterator[tuple[RAGRunManifest, RunOpener]]:
    def open_local_bundle(path: Path) -> AbstractContextManager[Bundle]:
        return nullcontext(open_bundle(path))

    with suppress(MissingFileError):
        for path, manifest in list_config_runs(config):
            yield manifest, partial(open_local_bundle, path)


def _iter_stored_runs(project: Project, stack: ExitStack) -> Iterator[tuple[RAGRunManifest, RunOpener]]:
    """Yield the stored runs of `project`, without those of pull requests. `stack` closes the store."""
    if not os.environ.get(STORE_ENV_VAR):
        return
    from raghelm_action.observability.runs import RunFilter
    from raghelm_action.workflows.store import open_existing_store, open_stored_bundle

    if (store := open_existing_store()) is None:
        return
    run_filter = RunFilter(
        target_id=project.config.target.id,
        suite=project.config.suite.name,
        config_path=project.config_document.file.name,
        unreleased=False,
    )
    for run in stack.enter_context(store).list_runs(run_filter, _MAX_STORED_RUNS):
        if run.manifest and run.verified:
            yield run.manifest, partial(open_stored_bundle, store, run.run_id)
