"""Derives an agent's `retrieved` and `contexts` from the results of its tools."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from .acknowledgements import is_acknowledgement
from .documents import LIVE_METADATA_KEYS, build_passage
from .messages import merge_replies
from .streams import SUPERSEDED_FIELD

# The field for the results of an agent's tools, as JSON values. It is absent unless the agent had tools,
# because an application without tools retrieves in some way that raghelm does not observe.
TOOL_RESULTS_FIELD = "_tool_results"
# The result of a provider's hosted search when the request's `include` did not ask for it.
WITHHELD_RESULT: dict[str, Any] = {"queries": [], "results": None}

_LIST_KEYS = ("results", "documents", "docs", "passages", "chunks", "hits", "matches", "sources", "data")
_TEXT_KEYS = ("text", "content", "page_content", "pageContent", "snippet", "chunk")
_ID_KEYS = ("id", "doc_id", "docId", "document_id", "documentId", "file_id", "fileId")
_SOURCE_KEYS = (*LIVE_METADATA_KEYS.source, "filename", "path")
_METADATA_KEYS = ("metadata", "meta", "attributes", "payload")
_LINK_KEYS = frozenset(("source", "url", "type", "title"))
_TEXT_PART_TYPES = ("text", "input_text")
_REQUEST_KEYS = ("query", "queries", "search_query", "filter", "filters")
# Printable ASCII without a space, such as a status, an id or a URL.
_TOKEN = re.compile(r"[!-~]*")
_MAX_RECORD_FIELD_BYTES = 60


def build_run_fields(
    replies: list[dict[str, Any]], tool_results: list[Any], *, has_tools: bool = False
) -> dict[str, Any]:
    """Return the response fields of an agent's turn, from the model's `replies` and its `tool_results`.

    A reply may have the results of hosted tools itself.
    """
    fields = {**merge_replies(replies), "steps": len(replies)} if replies else {}
    results = [*(result for reply in replies for result in reply.get(TOOL_RESULTS_FIELD, ())), *tool_results]
    if has_tools or results:
        fields[TOOL_RESULTS_FIELD] = results
    return fields


def is_withheld(result: Any) -> bool:
    return isinstance(result, dict) and "queries" in result and result.get("results", ()) is None


def merge_tool_results(fields: dict[str, Any], tool_results: list[Any]) -> dict[str, Any]:
    """Return the response `fields`, with those that they lack derived from `tool_results`.

    An explicit `retrieved` accounts for the tools' unnamed text, but the names in their results still count.
    """
    derived_fields = derive_retrieval_fields(tool_results, fields.get("tool_calls"))
    passages = derived_fields.pop(SUPERSEDED_FIELD)
    if fields.get("retrieved") is None:
        fields = {**derived_fields, **{name: value for name, value in fields.items() if value is not None}}
    else:
        passages = [{**passage, "text": None} for passage in (*derived_fields["retrieved"], *passages)]
    return {**fields, SUPERSEDED_FIELD: [*(fields.get(SUPERSEDED_FIELD) or ()), *passages]}


def derive_retrieval_fields(tool_results: list[Any], tool_calls: Any) -> dict[str, Any]:
    """Return the `retrieved` and `contexts` for `tool_results`.

    The ranking is the documents in the results. If there is none, any other result may be the text of a
    search, so each is a passage with no id, which a check on ids cannot pass. An acknowledgement of one of
    `tool_calls` is only context.
    """
    documents, other_passages, unranked_passages, contexts = [], [], [], []
    for result in map(_decode_result, tool_results):
        if (passages := find_passages(result)) is not None:
            documents += passages
            if list_key := _find_list_key(result):
                # The fields beside the list may name a document too. An echo of the request does not.
                fields = {key: result[key] for key in result if key not in (list_key, *_REQUEST_KEYS)}
                unranked_passages += [{"text": None, "metadata": fields}] if fields else []
        elif is_acknowledgement(result, tool_calls):
            passages = [{"text": result}]
        else:
            items = result if isinstance(result, list) else [result]
            items = [item for item in items if item not in (None, "")]
            passages = list(map(_build_unnamed_passage, items))
            other_passages += passages
            for item, passage in zip(items, passages):
                unranked_passages += find_passages(item) or [
                    passage if _has_passage_text(item) else {"text": None, "metadata": {"value": item}}
                ]
        contexts += [passage["text"] for passage in passages if passage["text"]]
    return {
        "retrieved": documents or other_passages,
        "contexts": contexts,
        # `not_retrieved` also reads the names in these, and cannot pass one that has a text and no name.
        SUPERSEDED_FIELD: unranked_passages,
    }


def find_passages(result: Any) -> list[dict[str, Any]] | None:
    """Return the passages in a tool's `result`, or None if it is not a document or a list of documents."""
    if isinstance(result, dict):
        result = result[list_key] if (list_key := _find_list_key(result)) else [result]
    if not isinstance(result, list):
        return None
    passages = [passage for passage in map(_parse_document, result) if passage]
    return passages if len(passages) == len(result) else None


def _find_list_key(result: Any) -> str | None:
    if not isinstance(result, dict):
        return None
    return next((key for key in _LIST_KEYS if isinstance(result.get(key), list)), None)


def _has_passage_text(value: Any, *, is_record_field: bool = False) -> bool:
    """Return whether `value` may be a document's text, unlike a number, a token or a short field."""
    if isinstance(value, dict):
        return any(
            _has_passage_text(item, is_record_field=key not in _TEXT_KEYS) for key, item in value.items()
        )
    if isinstance(value, list):
        return any(_has_passage_text(item, is_record_field=is_record_field) for item in value)
    if not isinstance(value, str) or _TOKEN.fullmatch(value):
        return False
    return not is_record_field or len(value.encode(errors="replace")) > _MAX_RECORD_FIELD_BYTES


def _decode_result(result: Any) -> Any:
    """Return the value that a framework or an MCP server serialized as `result`."""
    parts = result.get("content", [result]) if isinstance(result, dict) else result
    if isinstance(parts, list) and parts and all(map(_is_text_part, parts)):
        values = [_decode_result(part["text"]) for part in parts]
        return values[0] if len(values) == 1 else values
    if isinstance(result, str) and result.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(result)
    return result


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_PART_TYPES and "text" in part


def _parse_document(item: Any) -> dict[str, Any] | None:
    """Return `item` as a passage if it has an id or source with a text or score, or is only a link."""
    if not isinstance(item, dict):
        return None
    # The passage's metadata has all other fields, because any of them may name the document.
    fields = {**(_find_value(item, _METADATA_KEYS, dict) or {}), **item}
    fields = {key: value for key, value in fields.items() if value is not None and key not in _METADATA_KEYS}
    text, document_id = _find_value(fields, _TEXT_KEYS, str), _find_value(fields, _ID_KEYS, str, int)
    metadata = {key: value for key, value in fields.items() if value is not text}
    passage = build_passage(
        document_id, text, None, metadata, LIVE_METADATA_KEYS._replace(source=_SOURCE_KEYS, id=())
    )
    is_named = document_id is not None or isinstance(passage["source"], str)
    is_search_result = text is not None or passage["score"] is not None or fields.keys() <= _LINK_KEYS
    return {**passage, "metadata": metadata} if is_named and is_search_result else None


def _build_unnamed_passage(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"text": value}
    text = _find_value(value, _TEXT_KEYS, str) if isinstance(value, dict) else None
    return {"text": text or json.dumps(value, ensure_ascii=False), "metadata": value}


def _find_value(fields: dict[str, Any], keys: tuple[str, ...], *value_types: type) -> Any:
    return next((fields[key] for key in keys if type(fields.get(key)) in value_types), None)
