"""The commit and the cause of a run that ended with no verdict."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("git_sha", "cause"):
        op.add_column("unevaluated_runs", sa.Column(name, sa.Text))
