"""Store schema versions. Every directory in fixtures/ must open in every later release."""

import gzip
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

import raghelm_action
from raghelm_action.contracts.errors import UnavailableError
from raghelm_action.observability import SQLiteObservabilityStore, latest_ragops_summary
from raghelm_action.storage.columns import metadata
from raghelm_action.storage.schema import VERSION_TABLE

FIXTURES_DIRECTORY = Path(__file__).with_name("fixtures")


def test_migrations_match_declared_tables(store):
    for module in pkgutil.walk_packages(raghelm_action.__path__, "raghelm_action."):
        if module.name.endswith(".tables"):
            import_module(module.name)
    with store.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


@pytest.mark.slow
def test_store_from_newer_release_is_refused_unmodified(project, store, store_location, add_run):
    def read_contents():
        with store.database.read() as connection:
            tables = (VERSION_TABLE, "manifests", "scorecards", "traces")
            rows = [connection.execute(text(f"SELECT * FROM {table}")).all() for table in tables]
        return rows, store.database.location.path and store.database.location.path.read_bytes()

    bundle = add_run()
    with store.database.write() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    original_contents = read_contents()
    project.write_default_files()
    for command in (["run"], ["history"], ["store", "add", bundle.path], ["serve", "--port", 0]):
        result = project.run_cli(*command)
        assert (result.exit_code, result.bundle) == (2, None)
        assert "a newer raghelm wrote this store, with schema 9999" in result.stderr
    with pytest.raises(UnavailableError, match="newer raghelm"):
        add_run()
    assert read_contents() == original_contents


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1"])
def test_store_and_bundle_from_earlier_release_open(project, version):
    fixture, path = FIXTURES_DIRECTORY / version, project.path / "store.sqlite3"
    path.write_bytes(gzip.decompress((fixture / "store.sqlite3.gz").read_bytes()))
    env = {"RAGHELM_OBSERVABILITY_DB": str(path)}
    verify_result = project.run_cli("verify", fixture / "bundle", "--ignore-age")
    assert verify_result.exit_code == 0, verify_result.output
    with SQLiteObservabilityStore(path) as store:
        summary = latest_ragops_summary(store, "bot")
        assert len(store.list_traces(summary["run_id"])) == 18
    assert (summary["decision"], summary["verified"], summary["check_counts"]["waived"]) == ("ship", True, 1)
    assert summary["regression_deltas"]["exact_match"]["change"] == pytest.approx(-1 / 6)
    assert "Already stored" in project.run_cli("store", "add", fixture / "bundle", env=env).stdout
    exported = project.run_cli("store", "export", summary["run_id"], "--out", "out", env=env).bundle
    assert {"base.json", "baseline_traces.jsonl"} < {file.name for file in exported.iterdir()}
    assert all(
        file.read_bytes() == (fixture / "bundle" / file.name).read_bytes() for file in exported.iterdir()
    )
    assert "handbook" in project.run_cli("app", "show", "helper@Staging", env=env).stdout
    assert "release-team" in project.run_cli("app", "history", "helper", env=env).stdout
    assert project.write_default_files().run_suite(env=env).exit_code == 0
