"""Convert the spans that Phoenix's client and OpenTelemetry's console exporter write.

Both have the attributes of OTLP as plain values. A Phoenix dataframe has a column for each attribute.
"""

from collections.abc import Iterator
from typing import Any

from raghelm_action.datasets.cells import is_blank, parse_cell_value
from raghelm_action.datasets.fields import get_raw_name
from raghelm_action.datasets.traces.otlp import build_spans, parse_evaluation
from raghelm_action.datasets.traces.span import Span, parse_timestamp

# An attribute with one of these suffixes is one value, even if it is a mapping or a list.
_OPAQUE_SUFFIXES = ("metadata", ".value", ".arguments", ".messages", "gen_ai.retrieval.documents")


def parse_phoenix_record(record: dict[str, Any]) -> Iterator[Span]:
    events = parse_cell_value(record.get("events"))
    fields = {
        key: value
        for name in record.keys() - {"events"}
        for key, value in _flatten_value(get_raw_name(name), record[name])
    }
    attributes = {
        key.removeprefix("attributes."): value
        for key, value in fields.items()
        if key.startswith("attributes.")
    }
    if "span_kind" in fields:
        attributes.setdefault("openinference.span.kind", fields["span_kind"])
    has_error = fields.get("status_code", fields.get("status.status_code")) == "ERROR"
    span = Span(
        fields["context.trace_id"].removeprefix("0x"),
        fields["context.span_id"].removeprefix("0x"),
        "other",
        parent_id=fields.get("parent_id", "").removeprefix("0x"),
        name=str(fields.get("name", "")),
        start_time=parse_timestamp(fields["start_time"]),
        end_time=parse_timestamp(fields.get("end_time")),
        error=str(fields.get("status_message") or fields.get("status.description") or "error") * has_error,
    )
    scores = [
        score
        for event in (events if isinstance(events, list) else ())
        for score in parse_evaluation(event.get("name"), event.get("attributes") or {})
    ]
    yield from build_spans(span, attributes, tuple(scores))


def _flatten_value(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the non-blank leaves of `value`, with dotted keys as OpenInference flattens them."""
    parsed = value if key.endswith(_OPAQUE_SUFFIXES) else parse_cell_value(value)
    if isinstance(parsed, dict | list) and not key.endswith(_OPAQUE_SUFFIXES):
        for child_key, child in parsed.items() if isinstance(parsed, dict) else enumerate(parsed):
            yield from _flatten_value(f"{key}.{child_key}", child)
    elif not is_blank(value):
        yield key, str(value) if isinstance(value, str) else value
