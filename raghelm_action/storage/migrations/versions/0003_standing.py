"""Data for the target status: suites by target id, unevaluated runs, and waiver expiry dates."""

import json
from compression import zstd

import sqlalchemy as sa
import yaml
from alembic import op

revision = "0003"
down_revision = "0002"

_SUITE_COLUMNS = ("target_id", "target_name", "mode", "suite", "config_path")


def upgrade() -> None:
    op.create_table("suites", *(sa.Column(name, sa.Text, primary_key=True) for name in _SUITE_COLUMNS))
    op.execute(f"INSERT INTO suites SELECT DISTINCT {', '.join(_SUITE_COLUMNS)} FROM manifests")
    op.create_table(
        "unevaluated_runs",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("target_id", "target_name", "config_path")),
        sa.Column("release_candidate", sa.Text),
        sa.Column("failed_at", sa.DateTime, nullable=False),
    )
    op.add_column("manifests", sa.Column("unreleased", sa.Boolean, nullable=False, server_default=sa.false()))
    manifests = sa.table("manifests", sa.column("outline", sa.Text), sa.column("unreleased", sa.Boolean))
    conditions = (
        manifests.c.outline.contains(substring, autoescape=True)
        for substring in ('"dirty":true', '"head_sha":"')
    )
    op.execute(manifests.update().where(sa.or_(*conditions)).values(unreleased=True))
    op.drop_index("manifests_by_mode", "manifests")
    op.create_index(
        "manifests_by_mode", "manifests", ["target_id", "mode", "suite", "config_path", "created_at"]
    )
    op.add_column("bundles", sa.Column("derived_scorecard", sa.Text))
    _backfill_waiver_expiry(op.get_bind())


def _backfill_waiver_expiry(connection: sa.Connection) -> None:
    """Add approval codes and waiver expiry dates to the scorecards of release 1.0.0, which has neither.

    Approvals are inferred from a check's `reason`, and expiry dates from the stored policy.
    """
    waived_query = sa.text(
        "SELECT run_id, document, zstd FROM scorecards JOIN bundle_files USING (run_id) "
        "JOIN file_contents USING (sha256) WHERE name = 'policy.yaml' AND document LIKE :mark"
    )
    update_statement = sa.text("UPDATE bundles SET derived_scorecard = :scorecard WHERE run_id = :run_id")
    for run_id, document, compressed_policy in connection.execute(
        waived_query, {"mark": '%"status": "waived"%'}
    ).all():
        try:
            scorecard = json.loads(document)
            waivers = yaml.load(zstd.decompress(compressed_policy), yaml.BaseLoader).get("waivers", [])
            for check in scorecard["checks"]:
                if check["status"] == "waived" and check["reason"].startswith("approved by "):
                    check["codes"] = ["approved"]
                elif check["status"] == "waived":
                    check["waived_until"] = max(
                        waiver["expires"][:10] for waiver in waivers if waiver["gate"] == check["id"]
                    )
        except ValueError, LookupError, AttributeError, yaml.YAMLError, zstd.ZstdError:
            # A damaged run must not prevent the store from opening. Its waiver counts as expired.
            continue
        connection.execute(update_statement, {"scorecard": json.dumps(scorecard), "run_id": run_id})
