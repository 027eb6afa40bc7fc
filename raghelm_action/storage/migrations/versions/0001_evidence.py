"""Manifests, scorecards, traces, and the files of verified bundles."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _build_required_columns(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def _build_optional_columns(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text) for name in names]


def upgrade() -> None:
    op.create_table(
        "manifests",
        sa.Column("manifest_id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        *_build_required_columns("target_name", "target_id", "mode", "suite", "config_path"),
        *_build_optional_columns("release_candidate", "suite_version", "application_version", "clean_commit"),
        *_build_required_columns("outline", "document"),
    )
    op.create_index("manifests_by_suite", "manifests", ["target_name", "suite", "created_at"])
    op.create_index(
        "manifests_by_mode", "manifests", ["target_name", "mode", "suite", "config_path", "created_at"]
    )
    op.create_index("manifests_by_application", "manifests", ["application_version", "suite", "created_at"])
    op.create_index("manifests_by_config", "manifests", ["target_id", "suite", "config_path"])
    op.create_table(
        "scorecards",
        sa.Column("scorecard_id", sa.Text, primary_key=True),
        sa.Column("manifest_id", sa.Text, nullable=False, unique=True),
        sa.Column("run_id", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        *_build_required_columns("target_name", "mode", "decision"),
        *_build_optional_columns("release_candidate"),
        *_build_required_columns("document"),
    )
    op.create_index("scorecards_by_time", "scorecards", ["created_at"])
    op.create_index("scorecards_by_target", "scorecards", ["target_name", "created_at"])
    op.create_index("scorecards_by_mode", "scorecards", ["target_name", "mode", "created_at"])
    op.create_index("scorecards_by_release", "scorecards", ["target_name", "release_candidate", "created_at"])
    op.create_table(
        "traces",
        sa.Column("trace_id", sa.Text, primary_key=True),
        *_build_required_columns("run_id", "document"),
    )
    op.create_index("traces_by_run", "traces", ["run_id"])
    op.create_table(
        "bundles",
        sa.Column("run_id", sa.Text, sa.ForeignKey("manifests.run_id"), primary_key=True),
        *_build_required_columns("manifest_sha256"),
    )
    op.create_table(
        "file_contents",
        sa.Column("sha256", sa.Text, primary_key=True),
        sa.Column("zstd", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "bundle_files",
        sa.Column("run_id", sa.Text, sa.ForeignKey("bundles.run_id"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sha256", sa.Text, sa.ForeignKey("file_contents.sha256"), nullable=False),
    )
