"""Applications, their aliases, and the components that they refer to."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _build_text_columns(*names: str, primary_key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=primary_key, nullable=False) for name in names]


def _build_integer_column(name: str, primary_key: bool = False) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, primary_key=primary_key, nullable=False, autoincrement=False)


def upgrade() -> None:
    op.create_table(
        "genai_parts",
        *_build_text_columns("kind", "name", primary_key=True),
        _build_integer_column("version", primary_key=True),
        *_build_text_columns("sha256", "content"),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.UniqueConstraint("kind", "name", "sha256", name="genai_parts_by_content"),
    )
    op.create_table(
        "genai_labels",
        *_build_text_columns("kind", "name", "label", primary_key=True),
        _build_integer_column("version"),
    )
    op.create_table(
        "genai_passages",
        *_build_text_columns("kb_sha256", primary_key=True),
        _build_integer_column("position", primary_key=True),
        *_build_text_columns("document", "text"),
    )
    op.create_table(
        "genai_indexes",
        *_build_text_columns("kb_sha256", "name", primary_key=True),
        _build_integer_column("piece", primary_key=True),
        sa.Column("npz", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "genai_applications",
        *_build_text_columns("version_id", primary_key=True),
        *_build_text_columns("name"),
        _build_integer_column("number"),
        *_build_text_columns("manifest"),
        sa.Column("created_at", sa.DateTime, nullable=False),
        *_build_text_columns("actor"),
        sa.UniqueConstraint("name", "number", name="genai_applications_by_name"),
    )
    op.create_table(
        "genai_app_alias_history",
        *_build_text_columns("name", primary_key=True),
        _build_integer_column("sequence", primary_key=True),
        sa.Column("version_id", sa.Text, sa.ForeignKey("genai_applications.version_id"), nullable=False),
        *_build_text_columns("document"),
    )
    op.create_table(
        "genai_app_aliases",
        *_build_text_columns("name", "alias", primary_key=True),
        _build_integer_column("sequence"),
    )
