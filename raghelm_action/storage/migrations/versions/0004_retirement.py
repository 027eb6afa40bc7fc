"""The configs that were retired with `raghelm store retire`."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "retired_configs",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("target_id", "config_path")),
        sa.Column("retired_at", sa.DateTime, nullable=False),
    )
