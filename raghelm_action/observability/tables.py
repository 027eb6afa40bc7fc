"""The evidence tables. `document` is a record's JSON, and the other columns are for lookup.

The `created_at` column uses the store's clock, so it may differ from the document's `created_at`.
"""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text, false

from raghelm_action.storage.columns import SanitizedText, UtcDateTime, metadata

manifests = Table(
    "manifests",
    metadata,
    Column("manifest_id", SanitizedText, primary_key=True),
    Column("run_id", SanitizedText, nullable=False, unique=True),
    Column("created_at", UtcDateTime, nullable=False),
    *(Column(name, SanitizedText, nullable=False) for name in ("target_name", "target_id", "mode", "suite")),
    Column("config_path", SanitizedText, nullable=False),
    *(Column(name, SanitizedText) for name in ("release_candidate", "suite_version", "application_version")),
    # Null if the tree had uncommitted changes, since such a run cannot be a baseline.
    Column("clean_commit", SanitizedText),
    # The document without its trace ids, which grow with the suite.
    Column("outline", Text, nullable=False),
    Column("document", Text, nullable=False),
    # True for a run of a pull request, or of a tree with uncommitted changes.
    Column("unreleased", Boolean, nullable=False, server_default=false()),
    Index("manifests_by_suite", "target_name", "suite", "created_at"),
    Index("manifests_by_mode", "target_id", "mode", "suite", "config_path", "created_at"),
    Index("manifests_by_application", "application_version", "suite", "created_at"),
    Index("manifests_by_config", "target_id", "suite", "config_path"),
)

# The distinct combinations in `manifests`, so that listing a target's names and suites scans no runs.
suites = Table(
    "suites",
    metadata,
    *(
        Column(name, SanitizedText, primary_key=True)
        for name in ("target_id", "target_name", "mode", "suite", "config_path")
    ),
)

# Production runs that ended with no verdict.
unevaluated_runs = Table(
    "unevaluated_runs",
    metadata,
    *(Column(name, SanitizedText, nullable=False) for name in ("target_id", "target_name", "config_path")),
    Column("release_candidate", SanitizedText),
    Column("failed_at", UtcDateTime, nullable=False),
    *(Column(name, SanitizedText) for name in ("git_sha", "cause")),
)

# A config's runs that started before `retired_at` no longer count towards its target's status.
retired_configs = Table(
    "retired_configs",
    metadata,
    *(Column(name, SanitizedText, nullable=False) for name in ("target_id", "config_path")),
    Column("retired_at", UtcDateTime, nullable=False),
)

scorecards = Table(
    "scorecards",
    metadata,
    Column("scorecard_id", SanitizedText, primary_key=True),
    *(Column(name, SanitizedText, nullable=False, unique=True) for name in ("manifest_id", "run_id")),
    Column("created_at", UtcDateTime, nullable=False),
    *(Column(name, SanitizedText, nullable=False) for name in ("target_name", "mode", "decision")),
    Column("release_candidate", SanitizedText),
    # Byte for byte the file that the manifest hashes.
    Column("document", Text, nullable=False),
    Index("scorecards_by_time", "created_at"),
    Index("scorecards_by_target", "target_name", "created_at"),
    Index("scorecards_by_mode", "target_name", "mode", "created_at"),
    Index("scorecards_by_release", "target_name", "release_candidate", "created_at"),
)

traces = Table(
    "traces",
    metadata,
    Column("trace_id", SanitizedText, primary_key=True),
    Column("run_id", SanitizedText, nullable=False),
    Column("document", Text, nullable=False),
    Index("traces_by_run", "run_id"),
)

# A row for each trace, so that a case's history is read without parsing the traces.
case_scores = Table(
    "case_scores",
    metadata,
    *(Column(name, SanitizedText, primary_key=True) for name in ("run_id", "case_id", "trace_id")),
    Column("pass_number", Integer, nullable=False),
    Column("case_hash", SanitizedText, nullable=False),
    Column("error", Text),
    # A JSON object of the trace's scores and measurements, by metric.
    Column("scores", Text, nullable=False),
    sqlite_with_rowid=False,
)

# The runs that were imported as verified bundles.
bundles = Table(
    "bundles",
    metadata,
    Column("run_id", SanitizedText, ForeignKey("manifests.run_id"), primary_key=True),
    Column("manifest_sha256", Text, nullable=False),
    # The scorecard derived from the traces, if its wording differs from the bundle's file.
    Column("derived_scorecard", Text),
)

# Content-addressed, so that a baseline's traces are stored once however many bundles copy them.
file_contents = Table(
    "file_contents",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("zstd", LargeBinary, nullable=False),
)

bundle_files = Table(
    "bundle_files",
    metadata,
    Column("run_id", SanitizedText, ForeignKey("bundles.run_id"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("sha256", Text, ForeignKey("file_contents.sha256"), nullable=False),
)
