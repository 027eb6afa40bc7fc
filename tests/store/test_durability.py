import json
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import text

from raghelm_action.contracts.errors import UnavailableError
from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.observability.runs import RunFilter
from raghelm_action.workflows.store import open_existing_store, open_stored_bundle, record_bundle
from tests.support.run_factory import make_run

CASE_COUNT = 12


def write_concurrently(location, jobs):
    command = [
        sys.executable,
        Path(__file__).with_name("writers.py"),
        location,
        json.dumps(jobs, default=str),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    *acknowledged, exit_codes = result.stdout.splitlines()
    return set(acknowledged), json.loads(exit_codes)


@pytest.mark.slow
def test_killed_concurrent_writers_leave_no_lost_or_partial_runs(store_location, tmp_path):
    shared_bundle = make_run(tmp_path, cases=CASE_COUNT).path
    # Creating the store takes a few dozen statements and a run about ten, so these limits kill a writer
    # mid-run.
    statement_limits = [None, None, None, 41, 43, 46, 48, 52]
    jobs = [
        [
            [
                shared_bundle,
                *(
                    make_run(tmp_path, 0.5 + n / 20, cases=CASE_COUNT).path
                    for n in range(7 if max_statements else 3)
                ),
            ],
            max_statements,
        ]
        for max_statements in statement_limits
    ]
    acknowledged, exit_codes = write_concurrently(store_location, jobs)
    assert exit_codes == [0, 0, 0, -9, -9, -9, -9, -9]
    assert {
        path.name for paths, max_statements in jobs if not max_statements for path in paths
    } < acknowledged
    with SQLiteObservabilityStore(store_location) as store:
        with store.database.read() as connection:
            for table in ("manifests", "scorecards", "bundles", "bundle_files", "traces"):
                assert set(connection.scalars(text(f"SELECT run_id FROM {table}"))) == acknowledged
            assert connection.scalar(text("SELECT count(*) FROM traces")) == CASE_COUNT * len(acknowledged)
        for run_id in acknowledged:
            with open_stored_bundle(store, run_id) as bundle:
                assert bundle.manifest.run_id == run_id


def test_nested_reads_see_new_runs_and_survive_query_error(store_location, tmp_path):
    with SQLiteObservabilityStore(store_location) as store, store.database.read() as outer:
        assert store.get_latest_run(RunFilter()) is None
        record_bundle(store, bundle := make_run(tmp_path, cases=CASE_COUNT))
        with pytest.raises(UnavailableError), store.database.read() as inner:
            inner.execute(text("SELECT * FROM no_such_table"))
        assert (inner, store.get_latest_run(RunFilter()).run_id) == (outer, bundle.manifest.run_id)


@pytest.mark.slow
def test_killed_migration_leaves_no_partial_schema(store_location):
    assert write_concurrently(store_location, [[[], 9]]) == (set(), [-9])
    assert open_existing_store() is None
    with SQLiteObservabilityStore(store_location) as store:
        assert store.list_target_names() == []
