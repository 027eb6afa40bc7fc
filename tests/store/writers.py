"""`python writers.py STORE JOBS`: run one writer process per job, concurrently.

A job is a list of bundle paths, and the number of write statements after which its process is killed, or
null. Prints the id of each run that the store acknowledged, then the exit codes as JSON.
"""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import alembic.command  # noqa: F401  # Loaded once, before the forks.
from sqlalchemy import Engine, event

from raghelm_action.evidence.reader import open_bundle
from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.workflows.store import record_bundle


def kill_after_statements(remaining_statements):
    @event.listens_for(Engine, "after_cursor_execute")
    def count_statement(connection, cursor, statement, *_):
        nonlocal remaining_statements
        if statement == "BEGIN IMMEDIATE":
            # Make uncommitted pages spill to the file, as those of a large run do.
            cursor.execute("PRAGMA cache_size = 1").execute("PRAGMA cache_spill = 1")
        remaining_statements -= statement.lstrip().startswith(("INSERT", "CREATE"))
        if not remaining_statements:
            os.kill(os.getpid(), signal.SIGKILL)


def write_bundles(location, bundles, max_statements, barrier):
    if max_statements:
        kill_after_statements(max_statements)
    barrier.wait()
    store = SQLiteObservabilityStore(location)
    for bundle in bundles:
        record_bundle(store, bundle)
        os.write(1, f"{bundle.manifest.run_id}\n".encode())


if __name__ == "__main__":
    jobs, context = json.loads(sys.argv[2]), multiprocessing.get_context("fork")
    barrier = context.Barrier(len(jobs))
    writers = [
        context.Process(
            target=write_bundles,
            args=(sys.argv[1], [open_bundle(Path(path)) for path in paths], max_statements, barrier),
        )
        for paths, max_statements in jobs
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    print(json.dumps([writer.exitcode for writer in writers]))
