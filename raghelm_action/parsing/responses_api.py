"""Parses a response of OpenAI's Responses API.

Malformed data raises AttributeError, LookupError or TypeError.
"""

from __future__ import annotations

from typing import Any

from .endings import FAILED_FINISH_REASONS, describe_finish_reason
from .messages import build_reply
from .tool_results import TOOL_RESULTS_FIELD, WITHHELD_RESULT


def parse_openai_response(response: dict[str, Any]) -> dict[str, Any]:
    """Return the response fields of `response`, with the results of its hosted tools."""
    items = response["output"]
    messages = [item for item in items if item["type"] == "message"]
    # An earlier message is a preamble to a tool call.
    parts = messages[-1]["content"] if messages else ()
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    calls = [
        item for item in items if item["type"].endswith("_call") or item["type"] == "mcp_approval_request"
    ]
    fields = build_reply(text, map(parse_call_item, calls), response.get("usage"))
    results = [_get_hosted_result(call) for call in calls if call["type"] in _HOSTED_CALL_TYPES]
    if results or any(tool["type"] == "file_search" for tool in response.get("tools") or ()):
        fields[TOOL_RESULTS_FIELD] = results
    reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    if reason in FAILED_FINISH_REASONS:
        fields["error"] = response.get("error") or describe_finish_reason(reason)
    return fields


def parse_call_item(item: dict[str, Any]) -> tuple[str, Any]:
    """Return the tool's name and the arguments in the output `item`. A hosted tool is named by its type."""
    arguments = next((item[key] for key in ("arguments", "input", "action") if key in item), None)
    if "queries" in item:
        arguments = {"queries": item["queries"]}
    return item.get("name") or item["type"][: -len("_call")], arguments


_HOSTED_CALL_TYPES = ("file_search_call", "web_search_call", "mcp_call")


def _get_hosted_result(call: dict[str, Any]) -> Any:
    if call["type"] == "mcp_call":
        return call.get("output")
    results = call.get("results")
    if results is None and (action := call.get("action")):
        sources = action.get("sources") if action["type"] == "search" else [action]
        results = sources and [{"source": source.get("url") or source.get("name")} for source in sources]
    return WITHHELD_RESULT if results is None else results
