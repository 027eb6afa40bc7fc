"""The scores of each trace, indexed by run and case."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic_core import from_json, to_json

revision = "0006"
down_revision = "0005"

_BATCH_SIZE = 10_000
_MEASURED_FIELDS = ("latency_ms", "cost_usd", "ttft_ms", "input_tokens", "output_tokens")


def upgrade() -> None:
    op.create_table(
        "case_scores",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("run_id", "case_id", "trace_id")),
        sa.Column("pass_number", sa.Integer, nullable=False),
        sa.Column("case_hash", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("scores", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    connection, last_trace_id = op.get_bind(), None
    traces = sa.table("traces", sa.column("run_id"), sa.column("trace_id"), sa.column("document"))
    query = sa.select(traces).order_by(traces.c.trace_id).limit(_BATCH_SIZE)
    while batch := connection.execute(
        query if last_trace_id is None else query.where(traces.c.trace_id > last_trace_id)
    ).all():
        _insert_rows(connection, list(_iter_rows(batch)))
        last_trace_id = batch[-1].trace_id


def _iter_rows(traces: Sequence[Sequence[Any]]) -> Iterator[tuple[object, ...]]:
    for run_id, trace_id, document in traces:
        # A damaged trace must not prevent the store from opening.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            trace = from_json(document)
            measurements = {name: trace[name] for name in _MEASURED_FIELDS if trace.get(name) is not None}
            yield (
                run_id,
                trace["case_id"].replace("\0", "\ufffd"),
                trace_id,
                int(trace.get("pass_number", 1)),
                trace["case_hash"].replace("\0", "\ufffd"),
                trace.get("error"),
                to_json(trace.get("scores", {}) | measurements).decode(),
            )


def _insert_rows(connection: sa.Connection, rows: list[tuple[object, ...]]) -> None:
    if connection.dialect.name == "postgresql":
        # Other writers wait for the migration, and COPY is several times faster than INSERT.
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy("COPY case_scores FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    elif rows:
        connection.exec_driver_sql("INSERT INTO case_scores VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
