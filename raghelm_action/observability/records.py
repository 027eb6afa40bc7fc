"""Insert-only writes. Inserting the same record is a no-op, and other content under its id is refused."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Table, or_, select

from raghelm_action.contracts.errors import RefusalError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.metrics.table import MEASURED_FIELDS
from raghelm_action.observability.runs import is_unreleased
from raghelm_action.observability.tables import (
    bundle_files,
    bundles,
    case_scores,
    manifests,
    scorecards,
    suites,
    traces,
)
from raghelm_action.storage.database import StoreClock

_BATCH_SIZE = 1000


def build_conflict_error(record_name: str) -> RefusalError:
    return RefusalError(
        f"{record_name} was not stored",
        ["the store holds other content under the same id"],
        "Stored evidence never changes, so a correction needs a new run.",
    )


def insert_manifest(connection: Connection, manifest: RAGRunManifest, clock: StoreClock) -> None:
    evaluation = manifest.eval
    if not evaluation.is_full_run:
        reason, hint = (
            "it ran a case selection or a variant",
            "Add a run of the target on its full suite.",
        )
        if shard := evaluation.shard:
            reason = f"it is shard {shard.index} of {shard.count}, not a verdict"
            hint = "Add the bundle that `raghelm merge` makes of all the shards."
        raise RefusalError(f"run {manifest.run_id} was not stored", [reason], hint)
    source, application = manifest.source_control, manifest.target.application
    row = manifest.model_dump(include={"manifest_id", "run_id", "mode", "release_candidate"})
    row.update(
        created_at=clock.to_store_time(manifest.created_at),
        target_name=manifest.target.name,
        target_id=manifest.target.id,
        suite=manifest.eval.suite,
        suite_version=manifest.eval.suite_version,
        config_path=manifest.eval.config_path or "",
        application_version=application and application.version_id,
        clean_commit=source.git_sha if source.dirty is False else None,
        unreleased=is_unreleased(manifest),
        outline=manifest.model_dump_json(exclude={"links": {"trace_ids"}}),
        document=manifest.model_dump_json(),
    )
    _insert_if_absent(connection, manifests, RAGRunManifest, row)
    suite_row = {column.name: row[column.name] for column in suites.c}
    if connection.execute(select(suites).filter_by(**suite_row)).first() is None:
        connection.execute(suites.insert(), suite_row)


def insert_scorecard(connection: Connection, document: str, clock: StoreClock) -> None:
    scorecard = ReadinessScorecard.model_validate_json(document)
    row = scorecard.model_dump(include=set(scorecards.c.keys()))
    row.update(created_at=clock.to_store_time(scorecard.created_at), document=document)
    _insert_if_absent(connection, scorecards, ReadinessScorecard, row)


def insert_traces(connection: Connection, documents: Iterable[str]) -> None:
    remaining = iter(documents)
    while batch := list(islice(remaining, _BATCH_SIZE)):
        rows = {row["trace_id"]: row for row in map(_build_trace_row, batch)}
        existing_query = select(traces.c.trace_id, traces.c.document).where(traces.c.trace_id.in_(rows))
        for trace_id, stored_document in connection.execute(existing_query).all():
            if not _is_same_record(TraceRecord, stored_document, rows.pop(trace_id)["document"]):
                raise build_conflict_error(f"trace {trace_id}")
        if rows:
            for table in (traces, case_scores):
                connection.execute(table.insert(), list(rows.values()))


def _build_trace_row(document: str) -> dict[str, Any]:
    """Return the values of both `traces` and `case_scores` for the valid trace `document`."""
    trace = from_json(document)
    measurements = {name: trace[name] for name in MEASURED_FIELDS if trace.get(name) is not None}
    return {name: trace[name] for name in ("trace_id", "run_id", "case_id", "case_hash")} | {
        "document": document,
        "pass_number": trace.get("pass_number", 1),
        "error": trace.get("error"),
        "scores": to_json(trace.get("scores", {}) | measurements).decode(),
    }


def delete_run(connection: Connection, run_id: str) -> None:
    """Delete the rows of `run_id`. Only a repair may do so, in the transaction that inserts them again."""
    for table in (bundle_files, bundles, case_scores, traces, scorecards, manifests):
        connection.execute(table.delete().filter_by(run_id=run_id))


def _insert_if_absent(
    connection: Connection, table: Table, model: type[BaseModel], row: Mapping[str, Any]
) -> None:
    id_columns = [column for column in table.c if column.primary_key or column.unique]
    same_id_query = select(table.c.document).where(
        or_(*(column == row[column.name] for column in id_columns))
    )
    stored_documents = connection.scalars(same_id_query).all()
    if not stored_documents:
        connection.execute(table.insert(), row)
    elif not all(_is_same_record(model, document, row["document"]) for document in stored_documents):
        raise build_conflict_error(f"{table.name.removesuffix('s')} {row[id_columns[0].name]}")


def _is_same_record(model: type[BaseModel], stored_document: str, new_document: str) -> bool:
    """Compare by value, since a later release may serialize the same record with more default fields."""
    return stored_document == new_document or model.model_validate_json(
        stored_document
    ) == model.model_validate_json(new_document)
