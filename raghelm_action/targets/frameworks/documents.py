"""Converts the frameworks' documents to passages, and tools' results to JSON values."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import date
from enum import Enum
from typing import Any

from ...parsing.documents import LIVE_METADATA_KEYS, build_passage
from .classes import find_by_class, is_instance_of


def is_document(value: Any) -> bool:
    is_scored_pair = isinstance(value, tuple) and len(value) == 2 and not isinstance(value[1], (str, list))
    return bool(find_by_class(_DOCUMENT_PARSERS, value[0] if is_scored_pair else value))


def to_passage(document: Any, score: Any = None) -> Any:
    """Return a framework's `document` as the fields of a passage. Any other value is returned unchanged."""
    if not is_document(document):
        return document
    if isinstance(document, tuple):
        return to_passage(*document)
    if is_instance_of(document, "llama_index.NodeWithScore"):
        return to_passage(document.node, document.score)
    document_id, text, metadata = find_by_class(_DOCUMENT_PARSERS, document)(document)
    score = getattr(document, "score", None) if score is None else score
    passage = build_passage(document_id, text, score, metadata, LIVE_METADATA_KEYS)
    source = passage["source"] or getattr(document, "ref_doc_id", None)
    return {
        **passage,
        "source": str(source) if source else None,
        "metadata": json.loads(json.dumps(metadata, default=str, skipkeys=True)),
    }


# Each parser returns the document's id, text and metadata.
_DOCUMENT_PARSERS: dict[str, Callable[[Any], Any]] = {
    "langchain_core.Document": lambda document: (document.id, document.page_content, document.metadata),
    "llama_index.BaseNode": lambda node: (node.node_id, node.get_content(), node.metadata),
    "llama_index.NodeWithScore": lambda node: (node.node_id, node.get_content(), node.metadata),
    "haystack.Document": lambda document: (document.id, document.content, document.meta),
}


def to_json_value(value: Any) -> Any:
    """Return `value` as built-in types, with passages for documents. An unknown object becomes its text."""
    if is_document(value):
        return to_passage(value)
    if isinstance(value, (list, tuple, set)):
        return list(map(to_json_value, value))
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if hasattr(value, "source_nodes"):
        return to_json_value(value.source_nodes)
    if hasattr(value, "model_dump"):
        return to_json_value(value.model_dump())
    if hasattr(value, "__dataclass_fields__"):
        return to_json_value({name: getattr(value, name) for name in value.__dataclass_fields__})
    if hasattr(value, "tolist"):
        return to_json_value(value.tolist())
    if isinstance(value, Enum):
        return to_json_value(value.value)
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def format_output(output: Any) -> str:
    """Return an agent's `output` as an answer: text as it is, and structured output as JSON."""
    value = to_json_value(output)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
