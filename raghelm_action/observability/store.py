"""The evidence store, on SQLite or PostgreSQL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

from sqlalchemy import Connection, bindparam, exists, select

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.ports import BaselineKey
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.store import UnevaluatedRun
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.gate.badge_eligibility import serialize_scorecard
from raghelm_action.observability import records
from raghelm_action.observability.archive import CompressedFile, insert_files, repair_contents, restore_files
from raghelm_action.observability.runs import RunFilter, StoredRun, find_runs
from raghelm_action.observability.tables import (
    bundles,
    case_scores,
    manifests,
    retired_configs,
    scorecards,
    suites,
    traces,
    unevaluated_runs,
)
from raghelm_action.storage.database import Database, StoreClock
from raghelm_action.storage.location import Location

type ImportOutcome = Literal["added", "repaired", "already stored"]

_PAGE_SIZE = 50
_NAME_PARAMETER = bindparam("name", type_=suites.c.target_name.type)
_TARGET_IDS_QUERY = select(suites.c.target_id).where(
    (suites.c.target_name == _NAME_PARAMETER) | (suites.c.target_id == _NAME_PARAMETER)
)
_ALL_SUITES_QUERY = select(suites).order_by(suites.c.suite, suites.c.config_path)
_TARGET_SUITES_QUERY = _ALL_SUITES_QUERY.where(suites.c.target_id.in_(_TARGET_IDS_QUERY.correlate(None)))
_UNEVALUATED_COLUMNS = unevaluated_runs.c
_UNEVALUATED_QUERY = (
    select(_UNEVALUATED_COLUMNS.failed_at, *(_UNEVALUATED_COLUMNS[name] for name in UnevaluatedRun._fields))
    .where(
        _UNEVALUATED_COLUMNS.target_id.in_(bindparam("identifiers", expanding=True))
        | _UNEVALUATED_COLUMNS.target_name.in_(bindparam("identifiers", expanding=True))
    )
    .order_by(_UNEVALUATED_COLUMNS.failed_at)
)
_RETIREMENTS_QUERY = select(retired_configs).order_by(retired_configs.c.retired_at)
_ORPHAN_SCORECARDS_QUERY = select(scorecards.c.run_id).where(
    scorecards.c.target_name.in_(bindparam("names", expanding=True)),
    scorecards.c.mode.in_(bindparam("modes", expanding=True)),
    scorecards.c.created_at >= bindparam("since"),
    ~exists().where(manifests.c.manifest_id == scorecards.c.manifest_id),
)


class Suite(NamedTuple):
    """A combination of target name, mode, suite and config that a target has run."""

    target_id: str
    target_name: str
    mode: str
    suite: str
    config_path: str

    def matches(self, run_filter: RunFilter) -> bool:
        """Return whether the modes, suite and config of `run_filter` allow this combination."""
        return (
            self.mode in (run_filter.modes or [self.mode])
            and run_filter.suite in (None, self.suite)
            and run_filter.config_path in (None, self.config_path)
        )


@dataclass(frozen=True)
class Target:
    """A target is identified by its id, so it keeps its runs when it is renamed."""

    names: list[str]
    suites: list[Suite]

    @property
    def identifiers(self) -> set[str]:
        """The target's ids and names."""
        return {*self.names, *(suite.target_id for suite in self.suites)}


class EvidenceStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def require_writable(self) -> None:
        with self.database.write() as connection:
            connection.execute(bundles.insert().from_select(bundles.c.keys(), select(bundles).limit(0)))

    def record_manifest(self, manifest: RAGRunManifest) -> None:
        # Validate again: `model_copy` and assignment skip validation, and a stored record cannot be removed.
        validated = RAGRunManifest.model_validate_json(manifest.model_dump_json())
        with self.database.write() as connection:
            records.insert_manifest(connection, validated, StoreClock.read(connection))

    def record_scorecard(self, scorecard: ReadinessScorecard) -> None:
        with self.database.write() as connection:
            records.insert_scorecard(connection, serialize_scorecard(scorecard), StoreClock.read(connection))

    def record_trace(self, trace: TraceRecord) -> None:
        document = trace.model_dump_json()
        TraceRecord.model_validate_json(document)
        with self.database.write() as connection:
            records.insert_traces(connection, [document])

    def record_bundle(
        self,
        manifest: RAGRunManifest,
        derived_scorecard: ReadinessScorecard,
        manifest_sha256: str,
        bundle_directory: Path,
        *,
        uses_local_clock: bool,
    ) -> ImportOutcome:
        """Store a verified bundle in one transaction, or repair its stored copy if that is damaged.

        `uses_local_clock` means that this machine's clock produced the run's timestamps.
        """
        files = {path.name: CompressedFile.from_path(path) for path in bundle_directory.iterdir()}
        _require_unchanged_files(manifest, manifest_sha256, files, bundle_directory)
        files_by_kind = {artifact.kind: files[artifact.path] for artifact in manifest.artifacts}
        with files_by_kind["scorecard"].open() as file:
            original_text = file.read().decode()
        # Verification does not compare wording, so the file's wording is never displayed.
        derived_values = {
            "derived_scorecard": derived_text
            if (derived_text := serialize_scorecard(derived_scorecard)) != original_text
            else None
        }
        run_id = manifest.run_id
        with self.database.write() as connection:
            clock = StoreClock.read(connection, uses_local_clock=uses_local_clock)
            has_damaged_file = repair_contents(connection, files.values())
            if stored_sha256 := connection.scalar(select(bundles.c.manifest_sha256).filter_by(run_id=run_id)):
                if stored_sha256 != manifest_sha256:
                    raise records.build_conflict_error(f"run {run_id}")
                stored_runs = find_runs(connection, RunFilter(run_id=run_id), [], 1, 0)
                if stored_runs and stored_runs[0].verified:
                    connection.execute(bundles.update().filter_by(run_id=run_id), derived_values)
                    return "repaired" if has_damaged_file else "already stored"
                if stored_runs:
                    # The run keeps its position in the order of runs.
                    clock = replace(clock, offset=stored_runs[0].started_at - manifest.created_at)
                records.delete_run(connection, run_id)
            records.insert_manifest(connection, manifest, clock)
            records.insert_scorecard(connection, original_text, clock)
            with files_by_kind["trace_bundle"].open() as lines:
                records.insert_traces(connection, (line.decode().rstrip() for line in lines))
            connection.execute(
                bundles.insert(), {"run_id": run_id, "manifest_sha256": manifest_sha256, **derived_values}
            )
            insert_files(connection, run_id, files)
        return "repaired" if stored_sha256 else "added"

    def record_unevaluated(self, run: UnevaluatedRun) -> None:
        """Record `run`, which has just ended."""
        with self.database.write() as connection:
            row = run._asdict() | {"failed_at": StoreClock.read(connection).now}
            connection.execute(unevaluated_runs.insert(), row)

    def retire_config(self, target_id: str, config_path: str) -> None:
        """Exclude the runs so far of `config_path` from the status of the target."""
        with self.database.write() as connection:
            row = {
                "target_id": target_id,
                "config_path": config_path,
                "retired_at": StoreClock.read(connection).now,
            }
            connection.execute(retired_configs.insert(), row)

    def get_retirement_times(self) -> dict[tuple[str, str], datetime]:
        """Return when each retired config was last retired, by target id and config path."""
        with self.database.read() as connection:
            return {
                (row.target_id, row.config_path): row.retired_at
                for row in connection.execute(_RETIREMENTS_QUERY)
            }

    def restore_bundle(self, run_id: str, output_directory: Path) -> Path:
        """Write the run's files into the empty `output_directory`. The caller must verify them."""
        with self.database.read() as connection:
            restore_files(connection, run_id, output_directory)
        return output_directory

    def list_runs(self, run_filter: RunFilter, limit: int, offset: int = 0) -> list[StoredRun]:
        """Return one page of the runs that match `run_filter`, newest first."""
        with self.database.read() as connection:
            target_names = (
                []
                if run_filter.target_name is None
                else _load_target(connection, run_filter.target_name).names
            )
            return find_runs(connection, run_filter, target_names, limit, offset)

    def iter_runs(self, run_filter: RunFilter) -> Iterator[StoredRun]:
        """Yield the matching runs, newest first.

        The first page has one run, since callers rarely need more.
        """
        offset, limit = 0, 1
        while page := self.list_runs(run_filter, limit, offset):
            yield from page
            offset, limit = offset + limit, _PAGE_SIZE

    def get_latest_run(self, run_filter: RunFilter) -> StoredRun | None:
        return next(iter(self.list_runs(run_filter, 1)), None)

    def latest_scorecard(
        self, target_name: str, release_candidate: str | None = None
    ) -> ReadinessScorecard | None:
        run = self.get_latest_run(RunFilter(target_name=target_name, release_candidate=release_candidate))
        # Return a copy: stored runs are cached and shared between readers, and the caller may mutate it.
        return run.scorecard.model_copy(deep=True) if run else None

    def get_manifest(self, manifest_id: str) -> RAGRunManifest | None:
        with self.database.read() as connection:
            document = connection.scalar(select(manifests.c.document).filter_by(manifest_id=manifest_id))
        return RAGRunManifest.model_validate_json(document) if document else None

    def list_traces(self, run_id: str) -> list[TraceRecord]:
        """Return the traces of `run_id`, sorted by trial number and then by case id."""
        with self.database.read() as connection:
            documents = connection.scalars(select(traces.c.document).filter_by(run_id=run_id)).all()
        trace_records = map(TraceRecord.model_validate_json, documents)
        return sorted(trace_records, key=lambda trace: (trace.pass_number, trace.case_id))

    def list_case_ids(self, run_id: str) -> list[str]:
        with self.database.read() as connection:
            return list(connection.scalars(select(case_scores.c.case_id).filter_by(run_id=run_id).distinct()))

    def list_target_names(self) -> list[str]:
        """Return every name that any target has had."""
        names = select(scorecards.c.target_name).distinct().union(select(_UNEVALUATED_COLUMNS.target_name))
        with self.database.read() as connection:
            return sorted(connection.scalars(names))

    def get_target(self, name: str | None) -> Target:
        """Return the target with the id or the current or former `name`. None combines all targets."""
        with self.database.read() as connection:
            return _load_target(connection, name)

    def has_orphan_scorecard(self, target: Target, modes: Sequence[str], since: datetime | None) -> bool:
        """Return whether a scorecard of `target` has no manifest. This is much cheaper than reading a run."""
        values = {"names": target.names, "modes": modes, "since": since or datetime.min.replace(tzinfo=UTC)}
        with self.database.read() as connection:
            return connection.scalar(_ORPHAN_SCORECARDS_QUERY, values) is not None

    def list_unevaluated_runs(
        self, identifiers: Collection[str], release_candidate: str | None
    ) -> list[tuple[UnevaluatedRun, datetime]]:
        """Return the last unevaluated run of each config with its end time, for the target ids and names in
        `identifiers`.
        """
        with self.database.read() as connection:
            rows = connection.execute(_UNEVALUATED_QUERY, {"identifiers": list(identifiers)}).all()
        last_runs = {
            (row.target_id, row.config_path): (UnevaluatedRun._make(row[1:]), row.failed_at)
            for row in rows
            if release_candidate in (None, row.release_candidate)
        }
        return list(last_runs.values())

    def list_baseline_candidates(self, key: BaselineKey) -> list[tuple[str, str, datetime]]:
        """Return the run id, commit and start time of each bundle for `key` that is from a clean tree."""
        query = (
            select(manifests.c.run_id, manifests.c.clean_commit, manifests.c.created_at)
            .filter_by(target_id=key.target_id, suite=key.suite, config_path=key.config_path)
            .where(manifests.c.clean_commit.is_not(None))
            .join(bundles)
        )
        with self.database.read() as connection:
            return [(run_id, commit, created_at) for run_id, commit, created_at in connection.execute(query)]


class SQLiteObservabilityStore(EvidenceStore):
    """The store in the SQLite file `path`, created or migrated as needed. A PostgreSQL URL also works."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(Database.open(Location.parse(path)))


def _load_target(connection: Connection, name: str | None) -> Target:
    rows = (
        connection.execute(_ALL_SUITES_QUERY)
        if name is None
        else connection.execute(_TARGET_SUITES_QUERY, {"name": name})
    )
    target_suites = list(map(Suite._make, rows))
    return Target(
        sorted({suite.target_name for suite in target_suites}) or ([] if name is None else [name]),
        target_suites,
    )


def _require_unchanged_files(
    manifest: RAGRunManifest,
    manifest_sha256: str,
    files: Mapping[str, CompressedFile],
    bundle_directory: Path,
) -> None:
    actual_hashes = {name: file.sha256 for name, file in files.items()}
    changed_paths = [
        artifact.path
        for artifact in manifest.artifacts
        if actual_hashes.get(artifact.path) != artifact.sha256
    ]
    if changed_paths or manifest_sha256 not in actual_hashes.values():
        raise EvidenceError(bundle_directory, ["its files changed after they were verified"])
