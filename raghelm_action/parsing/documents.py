"""Converts a retriever's document to the fields of a passage, which `parse_response` then validates."""

from __future__ import annotations

from typing import Any, NamedTuple


class MetadataKeys(NamedTuple):
    """The metadata keys that supply each field of a passage, in order of precedence."""

    source: tuple[str, ...]
    id: tuple[str, ...] = ()
    score: tuple[str, ...] = ()


# Users' labels refer to the ids and sources that these select, so a change here changes retrieval scores.
LIVE_METADATA_KEYS = MetadataKeys(
    source=("source", "url", "file_name", "file_path"), id=("id",), score=("relevance_score", "score")
)
TRACE_METADATA_KEYS = MetadataKeys(source=("source", "file_path", "file_name", "url"))


def build_passage(
    document_id: Any, text: Any, score: Any, metadata: dict[str, Any], keys: MetadataKeys
) -> dict[str, Any]:
    """Return the `id`, `source`, `text` and `score` of a document, with `metadata` as the fallback."""
    if document_id is None:
        metadata_id = _find_value(metadata, keys.id)
        document_id = metadata_id and str(metadata_id)
    return {
        "id": document_id,
        "source": next(filter(None, map(metadata.get, keys.source)), None),
        "text": text,
        "score": _find_value(metadata, keys.score) if score is None else score,
    }


def _find_value(metadata: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((value for value in map(metadata.get, keys) if value is not None), None)
