"""Locates the store, and imports and exports verified bundles."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from raghelm_action.contracts.errors import InputError, RaghelmError, UnavailableError
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.store import STORE_ENV_VAR, UnevaluatedRun
from raghelm_action.contracts.types import suggest_name
from raghelm_action.evidence import layout
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.store import EvidenceStore, ImportOutcome
from raghelm_action.project.repository import Repository
from raghelm_action.storage.database import Database
from raghelm_action.storage.location import Location

if TYPE_CHECKING:
    from raghelm_action.evidence.bundle import Bundle

_DEFAULT_FILE_NAME = "observability.sqlite3"


def resolve_store_location(directory: Path | None = None) -> Location:
    """Return the configured store location.

    The default is under the root of the repository that contains `directory`, or else under the working
    directory.
    """
    if configured_location := os.environ.get(STORE_ENV_VAR, "").strip():
        try:
            return Location.parse(configured_location)
        except InputError as error:
            raise InputError(error.message, error.remedy, where=STORE_ENV_VAR) from None
    repository = Repository.discover((directory or Path.cwd()).resolve())
    root_directory = repository.root if repository else Path.cwd()
    return Location.parse(root_directory / layout.STATE_DIRECTORY / _DEFAULT_FILE_NAME)


def open_store(location: Location | None = None) -> EvidenceStore:
    """Open the store at `location`, creating it if it does not exist."""
    location = location or resolve_store_location()
    store = EvidenceStore(Database.open(location))
    if location.path and location.path.parent.name == layout.STATE_DIRECTORY:
        layout.ensure_state_directory(location.path.parent.parent)
    return store


def open_existing_store(location: Location | None = None) -> EvidenceStore | None:
    database = Database.open_existing(location or resolve_store_location())
    return EvidenceStore(database) if database else None


def open_required_store() -> EvidenceStore:
    location = resolve_store_location()
    if store := open_existing_store(location):
        return store
    hint = f"Set {STORE_ENV_VAR} so that runs are recorded, or import bundles with `raghelm store add`."
    raise InputError("there is no store", hint, where=location.name)


def record_bundle(
    store: EvidenceStore, bundle: Bundle, *, has_local_timestamp: bool = False
) -> ImportOutcome:
    """Record `bundle` in `store`.

    `has_local_timestamp` says that the run's creation time came from this machine's clock.
    """
    return store.record_bundle(
        bundle.manifest,
        bundle.scorecard,
        bundle.manifest_sha256,
        bundle.path,
        uses_local_clock=has_local_timestamp,
    )


def add_bundle(store: EvidenceStore, path: Path) -> str:
    """Verify the bundle at `path`, store it regardless of its decision, and return a status message."""
    from raghelm_action.evidence.reader import open_bundle

    bundle = open_bundle(path)
    scorecard = bundle.scorecard
    outcome = record_bundle(store, bundle).capitalize()
    details = ", ".join((scorecard.target_name, scorecard.mode, scorecard.decision))
    return f"{outcome}: run {scorecard.run_id} ({details})"


def export_bundle(run_id: str, output_directory: Path) -> None:
    from raghelm_action.evidence.writer import check_output_directory

    check_output_directory(output_directory)
    with open_required_store() as store:
        if store.get_latest_run(RunFilter(run_id=run_id)) is None:
            raise InputError(f"the store has no run '{run_id}'", "`raghelm history` lists the runs.")
        with open_stored_bundle(store, run_id) as bundle:
            output_directory.mkdir(parents=True, exist_ok=True)
            for file in bundle.path.iterdir():
                shutil.copy(file, output_directory)


def retire_config(target_name: str, config_path: str) -> None:
    """Exclude the stored runs of `config_path` from the status of `target_name`, until it runs again."""
    with open_required_store() as store:
        target = store.get_target(target_name)
        unevaluated_runs = store.list_unevaluated_runs({target_name, *target.identifiers}, None)
        configs = {(suite.target_id, suite.config_path) for suite in target.suites}
        configs |= {(run.target_id, run.config_path) for run, _ in unevaluated_runs}
        if not configs:
            raise InputError(f"the store has no target '{target_name}'", "`raghelm history` lists the runs.")
        target_ids = [target_id for target_id, path in configs if path == config_path]
        if not target_ids:
            hint = suggest_name(config_path, {path for _, path in configs})
            raise InputError(f"{target_name} has no run of the config '{config_path}'", hint)
        for target_id in target_ids:
            store.retire_config(target_id, config_path)


@contextmanager
def open_stored_bundle(store: EvidenceStore, run_id: str) -> Iterator[Bundle]:
    """Restore and verify run `run_id`. Its files exist until the block exits. Raise EvidenceError if it is
    invalid.
    """
    from raghelm_action.evidence.reader import open_bundle

    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        yield open_bundle(store.restore_bundle(run_id, Path(temp_directory)))


class RunStoreAdapter:
    """Implements `RunStore`. Opens the store eagerly, so that a store error fails a run before its first
    call.
    """

    def __init__(self, directory: Path) -> None:
        self._store = open_store(resolve_store_location(directory))
        self._store.require_writable()

    def iter_baseline_candidates(self, key: BaselineKey) -> Iterator[BaselineCandidate]:
        for run_id, commit, created_at in self._store.list_baseline_candidates(key):
            yield BaselineCandidate(
                commit,
                created_at,
                partial(self._store.restore_bundle, run_id),
                partial(self._load_scorecard, run_id),
            )

    def _load_scorecard(self, run_id: str) -> ReadinessScorecard | None:
        with suppress(UnavailableError):
            return run.scorecard if (run := self._store.get_latest_run(RunFilter(run_id=run_id))) else None
        return None

    def record_unevaluated(self, run: UnevaluatedRun) -> None:
        self._store.record_unevaluated(run)

    def record_run(self, bundle: Bundle) -> None:
        # Reconnect, since a connection that was idle during a long run may have been dropped silently.
        self._store.database.close()
        try:
            record_bundle(self._store, bundle, has_local_timestamp=not bundle.manifest.links.derived_from)
        except RaghelmError as error:
            message = f"the run's decision is {bundle.scorecard.decision}, but it was not recorded: {error}"
            hint = f"{error.remedy} The bundle is in {bundle.path}, and `raghelm store add` imports it."
            raise UnavailableError(message, hint, detail=error.detail) from None
