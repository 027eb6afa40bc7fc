"""The `store_location` fixture: a new store location, parametrized over SQLite and PostgreSQL."""

import os
import uuid
from contextlib import contextmanager

import pytest

POSTGRES_VARIABLE = "RAGHELM_TEST_POSTGRES"
# Marks a test whose queries other tests already run on PostgreSQL.
sqlite_only = pytest.mark.parametrize("store_location", ["sqlite"], indirect=True)


@contextmanager
def create_postgres_schema(database_url):
    """Yield the URL of a temporary schema in `database_url`,
    which is much faster to create than a database.
    """
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            yield f"{database_url}{'&' if '?' in database_url else '?'}options=-csearch_path%3D{schema}"
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def postgres_location():
    database_url = os.environ.get(POSTGRES_VARIABLE)
    if not database_url:
        pytest.skip(f"no PostgreSQL: set {POSTGRES_VARIABLE} to a database's URL, as .ci/run does")
    with create_postgres_schema(database_url) as location:
        yield location


@pytest.fixture(params=["sqlite", "postgresql"])
def store_location(request, tmp_path, monkeypatch):
    """The store's path or URL, which is also set as RAGHELM_OBSERVABILITY_DB during the test."""
    is_sqlite = request.param == "sqlite"
    location = str(tmp_path / "store.sqlite3") if is_sqlite else request.getfixturevalue("postgres_location")
    monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", location)
    return location
