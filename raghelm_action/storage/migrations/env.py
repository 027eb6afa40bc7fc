"""Alembic runs this file. A migration is `versions/NNNN_topic.py` with revision NNNN, and never changes."""

from alembic import context

from raghelm_action.storage.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True
)
context.run_migrations()
