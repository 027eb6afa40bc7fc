"""Parse OTLP JSON, with attributes in the OpenTelemetry GenAI, OpenInference or OpenLLMetry conventions."""

from collections.abc import Iterator
from typing import Any

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.datasets.traces.span import (
    Scores,
    Span,
    decode_json,
    parse_number,
    parse_score,
    parse_span_kind,
    sum_langfuse_usage,
)

# The candidate attribute keys for each span field, most specific first.
_KIND_KEYS = (
    *("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type"),
    "langfuse.observation.type",
)
_INPUT_KEYS = (
    *("gen_ai.retrieval.query.text", "gen_ai.input.messages", "gen_ai.tool.call.arguments", "input.value"),
    *("traceloop.entity.input", "gen_ai.task.input", "langfuse.observation.input", "langfuse.trace.input"),
)
_OUTPUT_KEYS = (
    *("gen_ai.retrieval.documents", "gen_ai.output.messages", "output.value", "traceloop.entity.output"),
    *("gen_ai.task.output", "langfuse.observation.output", "langfuse.trace.output"),
)
_ADK_ARGUMENTS_KEY = "gcp.vertex.agent.tool_call_args"
_SESSION_KEYS = ("session.id", "gen_ai.conversation.id", "traceloop.association.properties.session_id")
_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
_INPUT_TOKEN_KEYS = ("gen_ai.usage.input_tokens", "llm.token_count.prompt", "gen_ai.usage.prompt_tokens")
_OUTPUT_TOKEN_KEYS = (
    "gen_ai.usage.output_tokens",
    "llm.token_count.completion",
    "gen_ai.usage.completion_tokens",
)
# Matches the keys of flattened lists, which have one attribute per field of each item.
_FLATTENED_KEY = compile_lazy_pattern(
    r"(?P<list>llm\.(?:in|out)put_messages|gen_ai\.prompt|gen_ai\.completion|retrieval\.documents"
    r"|reranker\.output_documents|(?:trace\.)?(?:annotations|evaluations))\.(?P<index>\d{1,6})\."
    r"(?:message\.contents\.\d+\.message_content\.(?=text)|message\.|document\.|annotation\.|evaluation\.)?"
    r"(?P<field>\w+)"
)


def parse_otlp_record(record: dict[str, Any]) -> Iterator[Span]:
    attributes, status = _parse_attributes(record), record.get("status") or {}
    has_error = status.get("code") in (2, "2", "STATUS_CODE_ERROR")
    span = Span(
        _normalize_id(record["traceId"]),
        _normalize_id(record["spanId"]),
        "other",
        parent_id=_normalize_id(record.get("parentSpanId") or ""),
        name=str(record.get("name", "")),
        start_time=(parse_number(record.get("startTimeUnixNano")) or 0) / 1e9,
        end_time=(parse_number(record.get("endTimeUnixNano")) or 0) / 1e9,
        error=str(status.get("message") or attributes.get("error.type") or "error") if has_error else "",
    )
    scores = [
        score
        for event in record.get("events") or ()
        for score in parse_evaluation(event.get("name"), _parse_attributes(event))
    ]
    linked_trace_id = _normalize_id(record["links"][0].get("traceId", "")) if record.get("links") else ""
    is_truncated = bool(parse_number(record.get("droppedAttributesCount")))
    yield from build_spans(span, attributes, tuple(scores), linked_trace_id, is_truncated)


def parse_log_record(record: dict[str, Any]) -> Iterator[Span]:
    """Yield the feedback in the OTLP log `record`, if it is an evaluation result."""
    attributes = _parse_attributes(record)
    if scores := parse_evaluation(record.get("eventName") or attributes.get("event.name"), attributes):
        reference_id = str(attributes.get("gen_ai.response.id", ""))
        # A log record has no id. Overlapping exports repeat all of these.
        identity = (record.get("spanId"), record.get("timeUnixNano"), record.get("observedTimeUnixNano"))
        trace_id = _normalize_id(record.get("traceId") or "")
        yield Span(
            trace_id if trace_id.strip("0") else "",
            f"log {identity} {reference_id} {scores}",
            "feedback",
            scores=scores,
            reference_id=reference_id,
        )


def parse_evaluation(event_name: Any, attributes: dict[str, Any]) -> Scores:
    if event_name != "gen_ai.evaluation.result":
        return ()
    return parse_score(
        *(attributes.get(f"gen_ai.evaluation.{key}") for key in ("name", "score.value", "score.label"))
    )


def build_spans(
    span: Span,
    attributes: dict[str, Any],
    scores: Scores,
    linked_trace_id: str = "",
    is_truncated: bool = False,
) -> Iterator[Span]:
    """Yield the feedback on `span`, if any, and `span` with the fields that its `attributes` hold.

    `scores` are those of its events. `is_truncated` means that the SDK dropped some attributes.
    """
    lists = _unflatten_lists(attributes)
    for list_name, items in lists.items():
        for item in items if list_name.endswith(("annotations", "evaluations")) else ():
            scores += parse_score(item.get("name"), item.get("score"), item.get("label"))
    if scores:
        # Feedback that is recorded later is a separate span with a link to the span that it scores.
        is_linked = linked_trace_id and not _get_first_value(attributes, _KIND_KEYS)
        yield Span(
            linked_trace_id if is_linked else span.trace_id, f"scores of {span.id}", "feedback", scores=scores
        )
    name = str(_get_first_value(attributes, _NAME_KEYS) or span.name)
    # OpenLLMetry does not set a retriever kind on LlamaIndex retriever spans.
    kind = (
        "retriever"
        if name.endswith("Retriever.task")
        else parse_span_kind(_get_first_value(attributes, _KIND_KEYS))
    )
    # Google ADK adds this span around parallel calls, each of which has a span of its own.
    kind = "other" if name == "(merged tools)" else kind
    span_input, span_output = (
        _get_first_value(attributes, _INPUT_KEYS),
        _get_first_value(attributes, _OUTPUT_KEYS),
    )
    # If ADK does not capture content, it writes `{}` for any arguments.
    if span_input is None and attributes.get(_ADK_ARGUMENTS_KEY) != "{}":
        span_input = attributes.get(_ADK_ARGUMENTS_KEY)
    # A flattened list may have lost items, so it is not used.
    if not is_truncated:
        span_input = _get_first_value(lists, ("llm.input_messages", "gen_ai.prompt")) or span_input
        output_keys = (
            "retrieval.documents",
            "reranker.output_documents",
            "llm.output_messages",
            "gen_ai.completion",
        )
        span_output = _get_first_value(lists, output_keys) or span_output
    usage = decode_json(attributes.get("langfuse.observation.usage_details")) or {}
    yield span._replace(
        kind=kind,
        name=name,
        input=None if kind == "other" else span_input,
        output=None if kind == "other" else span_output,
        session_id=str(_get_first_value(attributes, _SESSION_KEYS) or ""),
        error=span.error or str(attributes.get("error.type") or ""),
        input_tokens=parse_number(_get_first_value(attributes, _INPUT_TOKEN_KEYS))
        or sum_langfuse_usage(usage, "input"),
        output_tokens=parse_number(_get_first_value(attributes, _OUTPUT_TOKEN_KEYS))
        or sum_langfuse_usage(usage, "output"),
        cost_usd=parse_number(attributes.get("llm.cost.total")),
        reference_id=str(
            attributes.get("gen_ai.tool.call.id" if kind == "tool" else "gen_ai.response.id", "")
        ),
    )


def _normalize_id(raw_id: Any) -> str:
    """Lowercase `raw_id` if it is hex. Base64 ids, which have other lengths, are case-sensitive."""
    if not isinstance(raw_id, str):
        raise TypeError("an id is not a string")
    return raw_id.lower() if len(raw_id) in (16, 32) else raw_id


def _get_first_value(values: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in values:
            return values[key]
    return None


def _parse_attributes(container: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {
        attribute["key"]: _parse_any_value(attribute.get("value") or {})
        for attribute in container.get(key) or ()
    }


def _parse_any_value(any_value: dict[str, Any]) -> Any:
    if "arrayValue" in any_value:
        return [_parse_any_value(item) for item in any_value["arrayValue"].get("values", ())]
    if "kvlistValue" in any_value:
        return _parse_attributes(any_value["kvlistValue"], "values")
    return next(iter(any_value.values()), None)


def _unflatten_lists(attributes: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    items_by_list: dict[str, dict[int, dict[str, Any]]] = {}
    for match in filter(None, map(_FLATTENED_KEY.fullmatch, attributes)):
        item = items_by_list.setdefault(match["list"], {}).setdefault(int(match["index"]), {})
        if match["field"] == "text":
            item.setdefault("parts", []).append(attributes[match[0]])
        else:
            item[match["field"]] = attributes[match[0]]
    return {name: [items[index] for index in sorted(items)] for name, items in items_by_list.items()}
