"""Convert the records of Langfuse, LangSmith and Phoenix exports to spans."""

from collections.abc import Callable, Iterator
from typing import Any

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.fields import normalize_column_name
from raghelm_action.datasets.traces.phoenix import parse_phoenix_record
from raghelm_action.datasets.traces.span import (
    Span,
    decode_json,
    parse_number,
    parse_score,
    parse_span_kind,
    parse_timestamp,
    sum_langfuse_usage,
)

Fields = dict[str, Any]


def parse_export_record(record: Fields) -> Iterator[Span] | None:
    """Return the spans of `record`, or None if its type is not recognized."""
    fields = {normalize_column_name(name): value for name, value in record.items()}
    context = fields.get("context")
    if "start_time" in fields and (
        "context_span_id" in fields or (isinstance(context, dict) and "span_id" in context)
    ):
        return parse_phoenix_record(record)
    for required_fields, parse in _RECORD_PARSERS:
        if all(not fields.keys().isdisjoint(names.split("|")) for names in required_fields.split()):
            return parse(fields)
    return None


def _parse_langsmith_run(run: Fields) -> Iterator[Span]:
    trace_id, metadata = (
        str(run.get("trace_id") or run["id"]),
        _to_mapping(_to_mapping(run.get("extra")).get("metadata")),
    )
    # The run's top-level `session_id` identifies its LangSmith project, not a conversation.
    session_ids = map(metadata.get, ("thread_id", "session_id", "conversation_id"))
    feedback = _to_mapping(run.get("feedback_stats"))
    yield Span(
        trace_id,
        str(run["id"]),
        parse_span_kind(run["run_type"]),
        parent_id=str(run.get("parent_run_id") or ""),
        name=str(run.get("name")),
        start_time=parse_timestamp(run["start_time"]),
        end_time=parse_timestamp(run.get("end_time")),
        input=run["inputs"],
        output=run.get("outputs"),
        session_id=str(next(filter(None, session_ids), "")),
        error=str(run.get("error") or ("" if run.get("end_time") else "the run did not end")),
        input_tokens=parse_number(run.get("prompt_tokens")),
        output_tokens=parse_number(run.get("completion_tokens")),
        cost_usd=parse_number(run.get("total_cost")),
        scores=sum(
            (parse_score(name, _to_mapping(stats).get("avg")) for name, stats in feedback.items()), ()
        ),
    )
    yield from _parse_nested_records(run.get("child_runs"), trace_id)


def _parse_langsmith_feedback(feedback: Fields) -> Iterator[Span]:
    scores = parse_score(feedback["key"], feedback["score"], feedback.get("value"))
    trace_id = str(feedback.get("trace_id") or feedback["run_id"])
    yield Span(trace_id, f"score {feedback.get('id') or scores}", "feedback", scores=scores)


def _parse_langfuse_trace(trace: Fields) -> Iterator[Span]:
    start_time, duration_seconds = parse_timestamp(trace["timestamp"]), parse_number(trace.get("latency"))
    yield Span(
        str(trace["id"]),
        str(trace["id"]),
        "chain",
        start_time=start_time,
        end_time=start_time + duration_seconds if duration_seconds else 0,
        input=trace.get("input"),
        output=trace.get("output"),
        session_id=str(trace.get("session_id") or ""),
    )
    for key in ("observations", "scores"):
        yield from _parse_nested_records(trace.get(key), trace["id"])


def _parse_langfuse_observation(observation: Fields) -> Iterator[Span]:
    usage = _to_mapping(observation.get("usage_details") or observation.get("usage"))
    has_error = observation.get("level") == "ERROR"
    yield Span(
        str(observation["trace_id"]),
        str(observation["id"]),
        parse_span_kind(observation["type"]),
        parent_id=str(observation.get("parent_observation_id") or ""),
        name=str(observation.get("name")),
        start_time=parse_timestamp(observation["start_time"]),
        end_time=parse_timestamp(observation.get("end_time")),
        input=observation.get("input"),
        output=observation.get("output"),
        session_id=str(observation.get("session_id") or ""),
        error=str(observation.get("status_message") or "error") if has_error else "",
        input_tokens=sum_langfuse_usage(usage, "input"),
        output_tokens=sum_langfuse_usage(usage, "output"),
        cost_usd=parse_number(
            _to_mapping(observation.get("cost_details")).get("total", observation.get("total_cost"))
        ),
    )


def _parse_langfuse_score(record: Fields) -> Iterator[Span]:
    # For a categorical or text score, `value` is only a placeholder.
    value = record.get("value") if record["data_type"] in ("NUMERIC", "BOOLEAN") else None
    if value and record["data_type"] == "NUMERIC":
        # Raise ValueError for a number that a spreadsheet reformatted, instead of silently dropping the
        # feedback.
        value = float(value)
    scores = parse_score(record["name"], value, record.get("string_value") or record.get("value"))
    # Version 3 of the API names what is scored in `subject`: a trace, observation, session or experiment.
    subject = {normalize_column_name(key): item for key, item in _to_mapping(record.get("subject")).items()}
    if not subject and "trace_id" not in record:
        raise BadValueError("is a score with no `subject`", "Export the scores with `fields=subject`.")
    yield Span(
        str(subject["id"] if subject.get("kind") == "trace" else (subject or record).get("trace_id") or ""),
        f"score {record.get('id') or scores}",
        "feedback",
        scores=scores,
        reference_id=str(subject.get("id") or record.get("session_id") or ""),
    )


def _parse_langfuse_download(download: Fields) -> Iterator[Span]:
    """Yield the spans of the file that Langfuse's interface downloads for one trace."""
    trace = {normalize_column_name(key): value for key, value in _to_mapping(download["trace"]).items()}
    yield from _parse_langfuse_trace(trace)
    for key in ("observations", "scores"):
        yield from _parse_nested_records(download.get(key), trace["id"])


def _parse_nested_records(records: Any, trace_id: str) -> Iterator[Span]:
    """Yield the spans of the child `records` with `trace_id`. Children that are only ids are skipped."""
    for record in records if isinstance(records := decode_json(records), list) else ():
        if isinstance(record, dict):
            if (spans := parse_export_record({"trace_id": trace_id} | record)) is None:
                raise BadValueError("has a child that is not a run, observation or score", "Export it again.")
            yield from (span._replace(trace_id=str(trace_id)) for span in spans)


def _to_mapping(value: Any) -> Fields:
    """Return `value` as a dict, or {} if it is not one. Parquet stores a map as a list of pairs."""
    value = decode_json(value)
    return dict(value) if isinstance(value, dict | list) else {}


# For each record type: the fields that identify it (`|` separates alternatives), and its parser.
_RECORD_PARSERS: tuple[tuple[str, Callable[[Fields], Iterator[Span]]], ...] = (
    ("id run_type inputs start_time", _parse_langsmith_run),
    ("run_id key score", _parse_langsmith_feedback),
    ("id trace_id type start_time", _parse_langfuse_observation),
    ("trace_id|subject|project_id name data_type", _parse_langfuse_score),
    ("trace observations", _parse_langfuse_download),
    ("id timestamp input html_path|bookmarked|observations", _parse_langfuse_trace),
)
