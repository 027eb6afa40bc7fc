"""Read an eval set of Google's Agent Development Kit, in which each case is a conversation."""

from typing import Any

from raghelm_action.datasets.fields import normalize_column_name
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.json_document import JsonDocument
from raghelm_action.files.source import SourceFile

# The fields that describe the recording of a case, and do not affect its evaluation.
_RECORDING_FIELDS = (
    *("invocation_id", "creation_timestamp", "app_details"),
    *("duration", "model_duration", "tool_duration", "time_to_first_response_token"),
)


def read_table(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    key = "eval_cases" if "eval_cases" in document.value else "evalCases"
    rows: list[Record] = []
    for line, raw_case in zip(document.iter_item_lines(key), document.value[key], strict=False):
        case = _normalize_keys(raw_case)
        if "conversation" not in case:
            hint = "Write its `conversation`, since raghelm does not simulate the user."
            raise file.build_error(line, "the eval case has no conversation", hint)
        rubrics = case.pop("rubrics", [])
        turns = [_convert_invocation(_normalize_keys(item), rubrics) for item in case.pop("conversation")]
        row = {
            "id": case.pop("eval_id"),
            "metadata": _normalize_keys(case.pop("session_input", {})).get("state"),
        }
        rows.append((line, case | row | {"turns": turns}))
    return Table("adk", rows)


def _normalize_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the non-null `fields` in snake_case. ADK writes either that or camelCase."""
    named_fields = ((normalize_column_name(key), value) for key, value in fields.items())
    return {
        name: value for name, value in named_fields if value is not None and name not in _RECORDING_FIELDS
    }


def _convert_invocation(invocation: dict[str, Any], case_rubrics: list[Any]) -> dict[str, Any]:
    rubrics = (_normalize_keys(rubric) for rubric in (*case_rubrics, *invocation.pop("rubrics", ())))
    turn = {
        "query": _extract_text(invocation.pop("user_content")),
        "expected_answer": _extract_text(invocation.pop("final_response", {})),
        "expected_tools": _extract_tool_calls(invocation.pop("intermediate_data", None)),
        "rubric": "\n".join(_normalize_keys(rubric["rubric_content"])["text_property"] for rubric in rubrics),
    }
    # Any other field stays in the turn, to be reported as unused.
    return invocation | turn


def _extract_text(content: dict[str, Any]) -> str:
    parts = content.get("parts") or ()
    return "\n".join(part["text"] for part in parts if part.get("text") and not part.get("thought"))


def _extract_tool_calls(intermediate_data: dict[str, Any] | None) -> list[dict[str, Any]] | None:
    if intermediate_data is None:
        return None
    fields = _normalize_keys(intermediate_data)
    contents = (event.get("content") or {} for event in fields.get("invocation_events", ()))
    parts = (_normalize_keys(part) for content in contents for part in content.get("parts") or ())
    calls = [
        *fields.get("tool_uses", ()),
        *(part["function_call"] for part in parts if "function_call" in part),
    ]
    # ADK itself emits the `adk_request_*` calls, to ask the client for a confirmation or a credential.
    return [
        {"name": call["name"], "arguments": call.get("args") or {}}
        for call in calls
        if not call["name"].startswith("adk_request_")
    ]
