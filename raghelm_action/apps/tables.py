"""Tables for applications and their components. Only labels and aliases are ever updated."""

from sqlalchemy import Column, ForeignKey, Integer, LargeBinary, Table, Text, UniqueConstraint

from raghelm_action.storage.columns import SanitizedText, UtcDateTime, metadata

parts = Table(
    "genai_parts",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", SanitizedText, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("sha256", Text, nullable=False),
    Column("content", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    UniqueConstraint("kind", "name", "sha256", name="genai_parts_by_content"),
)
labels = Table(
    "genai_labels",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", SanitizedText, primary_key=True),
    Column("label", SanitizedText, primary_key=True),
    Column("version", Integer, nullable=False),
)
passages = Table(
    "genai_passages",
    metadata,
    Column("kb_sha256", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("document", SanitizedText, nullable=False),
    Column("text", SanitizedText, nullable=False),
)
indexes = Table(
    "genai_indexes",
    metadata,
    Column("kb_sha256", Text, primary_key=True),
    # `bm25`, or the hash of an encoder.
    Column("name", Text, primary_key=True),
    Column("piece", Integer, primary_key=True, autoincrement=False),
    Column("npz", LargeBinary, nullable=False),
)
applications = Table(
    "genai_applications",
    metadata,
    Column("version_id", Text, primary_key=True),
    Column("name", SanitizedText, nullable=False),
    Column("number", Integer, nullable=False),
    Column("manifest", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("actor", SanitizedText, nullable=False),
    UniqueConstraint("name", "number", name="genai_applications_by_name"),
)
history = Table(
    "genai_app_alias_history",
    metadata,
    Column("name", SanitizedText, primary_key=True),
    Column("sequence", Integer, primary_key=True, autoincrement=False),
    Column("version_id", Text, ForeignKey("genai_applications.version_id"), nullable=False),
    Column("document", Text, nullable=False),
)
aliases = Table(
    "genai_app_aliases",
    metadata,
    Column("name", SanitizedText, primary_key=True),
    Column("alias", Text, primary_key=True),
    # The sequence number of the alias's current move.
    Column("sequence", Integer, nullable=False),
)
