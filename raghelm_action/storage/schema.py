"""Reads a store's schema revision and upgrades it."""

from functools import cache
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from raghelm_action.contracts.errors import UnavailableError

VERSION_TABLE = "raghelm_version"
_MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")


@cache
def list_revisions() -> list[str]:
    """Return the revisions, oldest first. They come from file names, so a current store needs no Alembic."""
    return sorted(
        path.name.partition("_")[0] for path in (_MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py")
    )


def read_revision(connection: Connection, store_name: str) -> str | None:
    """Return the store's revision, or None if it has no schema yet.

    Raises UnavailableError for a revision from a later release.
    """
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision not in list_revisions():
        message = f"a newer raghelm wrote this store, with schema {revision!s:.32}; this one reads up to "
        raise UnavailableError(
            message + list_revisions()[-1], "Upgrade raghelm. The store was not changed.", where=store_name
        )
    return revision


def upgrade_schema(connection: Connection) -> None:
    """Migrate within the caller's transaction, so that a schema change and its revision commit together."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, "head")
