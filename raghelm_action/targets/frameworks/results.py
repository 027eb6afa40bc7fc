"""Extracts response fields from a Python target's return value: built-in types and framework objects."""

from __future__ import annotations

from typing import Any

from ...parsing.function_results import FROM_LANGCHAIN_FIELD, RESULT_FIELDS
from ...parsing.streams import merge_tool_calls
from ...parsing.tool_results import TOOL_RESULTS_FIELD
from .classes import find_by_class, is_instance_of
from .documents import is_document, to_json_value, to_passage
from .inputs import HISTORY_KEYS
from .messages import MESSAGE_PARSERS, extract_last_turn_fields, is_message, to_tool_call
from .runs import RUN_PARSERS

DOCUMENT_KEYS = ("context", "documents", "source_documents", "source_nodes")
_ANSWER_KEYS = ("output", "result", "response", "generation")
_RESPONSE_PARSERS = {**MESSAGE_PARSERS, **RUN_PARSERS}


def extract_fields(value: Any, *, from_framework: bool = False) -> Any:
    """Return the response fields in `value`.

    An unrecognised `value` is returned unchanged, so that the response parser rejects it.
    """
    if isinstance(value, str):
        return {"answer": value}
    if parse := find_by_class(_RESPONSE_PARSERS, value):
        return parse(value)
    if is_document(value):
        return {"retrieved": [to_passage(value)]}
    if isinstance(value, (list, tuple)):
        return _extract_sequence_fields(value)
    if hasattr(value, "model_dump"):
        attributes = vars(value)
        value = {
            key: attributes[key] if _contains_framework_objects(attributes.get(key)) else dumped
            for key, dumped in value.model_dump().items()
        }
    elif hasattr(value, "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if not isinstance(value, dict):
        return value
    is_framework_result = from_framework or any(
        _is_framework_output(key, item) for key, item in value.items()
    )
    return _convert_agent_fields(_extract_mapping_fields(value) if is_framework_result else value)


def _convert_agent_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with any framework objects in `tool_calls` and `usage` as built-in types."""
    if isinstance(fields.get("tool_calls"), list):
        fields = {**fields, "tool_calls": list(map(to_tool_call, fields["tool_calls"]))}
    return {**fields, "usage": to_json_value(fields["usage"])} if fields.get("usage") else fields


def _is_framework_output(key: Any, value: Any) -> bool:
    """Return whether a framework produced the entry `key`: `value`.

    That is so for framework objects, an empty list of documents, and a Haystack component's results.
    """
    if isinstance(value, list) and not value:
        return key in DOCUMENT_KEYS or isinstance(key, int)
    if isinstance(value, dict) and any(
        isinstance(value.get(name), list) for name in ("documents", "replies")
    ):
        return True
    return _contains_framework_objects(value)


def _contains_framework_objects(value: Any, depth: int = 3) -> bool:
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value[:2]
        return depth > 0 and any(_contains_framework_objects(item, depth - 1) for item in items)
    return not isinstance(value, str) and bool(find_by_class(_RESPONSE_PARSERS, value) or is_document(value))


def _extract_sequence_fields(values: Any) -> Any:
    if all(map(is_document, values)):
        return {"retrieved": list(map(to_passage, values))}
    if all(map(is_message, values)):
        return extract_last_turn_fields(values)
    if is_instance_of(values[0], "haystack.GeneratedAnswer"):
        return extract_fields(values[0])
    if isinstance(values, tuple) and (_contains_framework_objects(values) or values[1:] == ([],)):
        return _extract_mapping_fields({"answer": values[0], **dict(enumerate(values[1:]))})
    return values


def _extract_mapping_fields(mapping: dict[Any, Any]) -> dict[str, Any]:
    """Return the response fields in `mapping`.

    Keys that name a response field take precedence. Framework objects under other keys supply the remaining
    fields, and a later one overrides an earlier one.
    """
    inferred_fields: dict[str, Any] = {}
    # `last_message` duplicates an entry of `messages`, which has all of the tool calls and usage.
    skipped_keys = (
        *HISTORY_KEYS,
        "prompt",
        "input",
        "citations",
        *["last_message"] * ("messages" in mapping),
    )
    for key, value in mapping.items():
        if key == "replies" and isinstance(value, list) and value and isinstance(value[0], str):
            inferred_fields["answer"] = value[0]
        elif key not in skipped_keys and _is_framework_output(key, value):
            if key == "messages" and isinstance(value, list) and all(map(is_message, value)):
                fields = extract_last_turn_fields(value, mapping)
            else:
                fields = extract_fields(value, from_framework=True)
            if isinstance(fields, dict):
                merged_lists = {
                    name: merge_tool_calls(inferred_fields.get(name, []), fields[name])
                    for name in ("tool_calls", TOOL_RESULTS_FIELD)
                    if name in fields
                }
                inferred_fields.update(fields, **merged_lists)
    if key := next((key for key in _ANSWER_KEYS if isinstance(mapping.get(key), str)), None):
        inferred_fields["answer"] = mapping[key]
    explicit_fields = {name: mapping[name] for name in RESULT_FIELDS if mapping.get(name) is not None}
    if "usage" in explicit_fields or "tool_calls" in explicit_fields:
        inferred_fields.pop(FROM_LANGCHAIN_FIELD, None)
    if _contains_framework_objects(explicit_fields.get("answer")):
        explicit_fields["answer"] = extract_fields(explicit_fields["answer"]).get("answer")
    for name, passage_key in (("retrieved", None), ("contexts", "text"), ("citations", "id")):
        if _contains_framework_objects(explicit_fields.get(name)):
            passages = list(map(to_passage, explicit_fields[name]))
            explicit_fields[name] = (
                [passage[passage_key] or passage["source"] for passage in passages]
                if passage_key
                else passages
            )
    return {**inferred_fields, **explicit_fields}
