"""OTLP JSON: a trace for each call and one for the verdict, with OpenInference attributes and no text.

The JSON form differs from protobuf's usual one: ids are hexadecimal, and enums are numbers.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.version import __version__

Json = dict[str, Any]

_SPAN_KIND_INTERNAL, _STATUS_OK, _STATUS_ERROR = 1, 1, 2
_KIND_ATTRIBUTE = "openinference.span.kind"


def render_otlp(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, traces: Iterable[TraceRecord]
) -> Iterator[str]:
    """Yield a single-line ExportTraceServiceRequest in chunks, to bound memory use for large runs."""
    resource = {
        "service.name": manifest.target.id,
        "service.version": manifest.release_candidate or manifest.target.version,
        "openinference.project.name": manifest.target.id,
        "vcs.ref.head.revision": manifest.source_control.git_sha,
        "raghelm.mode": manifest.mode,
        "raghelm.labels": scorecard.labels,
    }
    scope = {"name": "raghelm", "version": __version__}
    yield f'{{"resourceSpans":[{{"resource":{_serialize_json({"attributes": _encode_attributes(resource)})},'
    yield (
        f'"scopeSpans":[{{"scope":{_serialize_json(scope)},'
        f'"spans":[{_serialize_json(_build_verdict_span(manifest, scorecard))}'
    )
    for trace in traces:
        yield from (f",{_serialize_json(span)}" for span in _build_call_spans(manifest, trace))
    yield "]}]}]}\n"


def _build_verdict_span(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> Json:
    attributes = {
        _KIND_ATTRIBUTE: "EVALUATOR",
        "session.id": manifest.run_id,
        "raghelm.decision": scorecard.decision,
        **{f"raghelm.checks.{check.id}": check.status for check in scorecard.checks},
        **{f"raghelm.metrics.{name}": metric_value.value for name, metric_value in scorecard.metrics.items()},
    }
    start, end = manifest.created_at, manifest.completed_at or manifest.created_at
    error_message = None if scorecard.decision == "ship" else scorecard.decision
    return _build_span(
        manifest.run_id, "verdict", start.timestamp(), end.timestamp(), attributes, error_message
    )


def _build_call_spans(manifest: RAGRunManifest, trace: TraceRecord) -> Iterator[Json]:
    token_counts = [count for count in (trace.input_tokens, trace.output_tokens) if count is not None]
    attributes = {
        _KIND_ATTRIBUTE: "AGENT" if manifest.target.type.endswith("agent") else "CHAIN",
        "session.id": manifest.run_id,
        "tag.tags": trace.tags,
        "llm.model_name": manifest.models.generation.model if manifest.models.generation else None,
        "llm.token_count.prompt": trace.input_tokens,
        "llm.token_count.completion": trace.output_tokens,
        "llm.token_count.total": sum(token_counts) if token_counts else None,
        "llm.cost.total": trace.cost_usd,
        "raghelm.case_id": trace.case_id,
        "raghelm.pass": trace.pass_number,
        "raghelm.query_hash": trace.query_hash,
        "raghelm.answer_hash": trace.answer_hash,
        **{f"raghelm.scores.{name}": score for name, score in trace.scores.items()},
        **{f"raghelm.score_errors.{name}": kind for name, kind in (trace.score_errors or {}).items()},
    }
    # Recorded results have no start time.
    start = trace.started_at or manifest.created_at.timestamp()
    end = start + (trace.latency_ms or 0) / 1000
    call_span = _build_span(trace.trace_id, "case", start, end, attributes, trace.error)
    yield call_span
    if trace.retrieved_chunk_ids:
        ranked_ids = enumerate(trace.retrieved_chunk_ids)
        documents = {f"retrieval.documents.{rank}.document.id": name for rank, name in ranked_ids}
        # Only the whole call is timed, so the retrieval span has zero duration.
        retrieval_span = _build_span(
            trace.trace_id, "retrieve", start, start, {_KIND_ATTRIBUTE: "RETRIEVER", **documents}, None
        )
        yield retrieval_span | {"parentSpanId": call_span["spanId"]}


def _build_span(
    trace_key: str,
    name: str,
    start: float,
    end: float,
    attributes: Mapping[str, object],
    error_message: str | None,
) -> Json:
    """Return a span with ids hashed from `trace_key` and `name`, so that exports are reproducible."""
    return {
        "traceId": hash_text(trace_key)[:32],
        "spanId": hash_text(f"{trace_key} {name}")[:16],
        "name": name,
        "kind": _SPAN_KIND_INTERNAL,
        "startTimeUnixNano": str(round(start * 1e6) * 1000),
        "endTimeUnixNano": str(round(end * 1e6) * 1000),
        "attributes": _encode_attributes(attributes),
        "status": {"code": _STATUS_ERROR, "message": error_message}
        if error_message
        else {"code": _STATUS_OK},
    }


def _encode_attributes(values: Mapping[str, object]) -> list[Json]:
    return [
        {"key": key, "value": _encode_value(value)}
        for key, value in values.items()
        if value not in (None, ())
    ]


def _encode_value(value: object) -> Json:
    match value:
        case str():
            return {"stringValue": value}
        case int():
            return {"intValue": str(value)}
        case list() | tuple():
            return {"arrayValue": {"values": [_encode_value(item) for item in value]}}
        case _:
            return {"doubleValue": value}


def _serialize_json(value: Json) -> str:
    return to_json(value).decode()
