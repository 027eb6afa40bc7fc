"""Group spans by trace into interactions: the query and the result of each traced request."""

import pickle
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from math import fsum
from operator import itemgetter
from statistics import fmean
from typing import Any

from raghelm_action.contracts.case import Message
from raghelm_action.contracts.response import normalize_score_name
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.table import Table
from raghelm_action.datasets.traces.files import read_spans
from raghelm_action.datasets.traces.span import (
    Span,
    decode_json,
    extract_answer,
    extract_conversation,
    extract_passages,
    extract_tool_calls,
)
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.source import SourceFile
from raghelm_action.metrics.formatting import format_count


@dataclass
class Interaction:
    """One traced request. A value that the trace does not record is None."""

    trace_id: str
    session_id: str
    start_time: float
    # Ends with the query, or is empty.
    conversation: list[Message]
    # Whether any step failed, even if the request recovered.
    had_error: bool
    # The mean of the numeric values of each score, keyed by its snake_case name.
    scores: dict[str, float]
    # The fields of a recorded result.
    result: dict[str, Any]


@dataclass
class SkippedRecords:
    """The numbers of records that are part of no interaction. Complete once all interactions are read."""

    # Health checks, indexing jobs and the like.
    trace_count: int = 0
    score_count: int = 0


def read_interactions(files: Iterable[SourceFile], skipped: SkippedRecords) -> Iterator[Interaction]:
    """Yield one interaction per trace. The spans of a trace may be in any order, and in several `files`."""
    has_tool_spans = False
    # The feedback that names no trace, by its `reference_id`.
    linked_feedback: dict[str, list[Span]] = {}

    def iter_keyed_spans() -> Iterator[tuple[str, Span]]:
        nonlocal has_tool_spans
        for file in files:
            for span in read_spans(file):
                has_tool_spans |= span.kind == "tool"
                if span.kind == "feedback" and not span.trace_id:
                    linked_feedback.setdefault(span.reference_id, []).append(span)
                else:
                    yield span.trace_id, span

    matched_ids: set[str] = set()
    for trace_spans in group_by_key(iter_keyed_spans()):
        reference_ids = linked_feedback.keys() & {
            reference_id
            for span in trace_spans
            if linked_feedback and span.kind != "feedback"
            for reference_id in (span.id, span.reference_id, span.session_id)
            if reference_id
        }
        matched_ids |= reference_ids
        trace_spans.extend(span for reference_id in reference_ids for span in linked_feedback[reference_id])
        # Deduplicate by id, because overlapping exports contain a span twice.
        spans = list({span.id: span for span in trace_spans}.values())
        if interaction := _build_interaction(spans, has_tool_spans):
            yield interaction
        else:
            skipped.trace_count += any(span.kind != "feedback" for span in spans)
            skipped.score_count += sum(len(span.scores) for span in spans)
    skipped.score_count += sum(len(linked_feedback[key]) for key in linked_feedback.keys() - matched_ids)


def read_table(file: SourceFile, unused: UnusedParts) -> Table:
    """Return one row per request. Repeated queries are retained, as dropping one could hide a failure."""

    def build_row(interaction: Interaction) -> dict[str, Any]:
        query, history = (
            interaction.conversation[-1]["content"] if interaction.conversation else None,
            interaction.conversation[:-1],
        )
        key_fields = {"id": interaction.trace_id, "query": query, "history": history or None}
        return key_fields | interaction.result

    def iter_records() -> Iterator[Record]:
        skipped = SkippedRecords()
        yield from ((None, build_row(interaction)) for interaction in read_interactions([file], skipped))
        if skipped.trace_count:
            unused.add_part("other_traces", f"{format_count(skipped.trace_count, 'trace')} with no request")
        if skipped.score_count:
            unused.add_part("unmatched_scores", f"{format_count(skipped.score_count, 'score')} of no request")

    return Table("traces", iter_records(), has_explicit_scores=True)


def group_by_key[T](items: Iterable[tuple[str, T]]) -> Iterator[list[T]]:
    """Yield the values of `items` grouped by key. They are buffered in a private temporary database."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE items (key BLOB, value BLOB)")
        rows = ((key.encode(errors="replace"), pickle.dumps(value)) for key, value in items)
        database.executemany("INSERT INTO items VALUES (?, ?)", rows)
        database.execute("CREATE INDEX by_key ON items (key)")
        for _, group in groupby(database.execute("SELECT * FROM items ORDER BY key"), itemgetter(0)):
            yield [pickle.loads(value) for _, value in group]


def _build_interaction(spans: list[Span], has_tool_spans: bool) -> Interaction | None:
    """Build the interaction of `spans`, or return None for a non-request (health check, indexing)."""
    # The outermost step starts first and ends last. A span whose id is the trace id represents the entire
    # trace.
    steps = sorted(
        (span for span in spans if span.kind != "feedback"),
        key=lambda span: (span.id != span.trace_id, span.start_time, bool(span.parent_id), -span.end_time),
    )
    query_spans = (span for span in steps if span.kind in ("chain", "retriever", "model"))
    conversation = next(filter(None, (extract_conversation(span.input) for span in query_spans)), [])
    if not conversation and not any(
        span.kind in ("retriever", "model") or (span.kind == "chain" and span.error) for span in steps
    ):
        return None
    values_by_name, unusable_names = defaultdict[str, list[float]](list), set[str]()
    for name, value in (score for span in spans for score in span.scores):
        if value is None:
            unusable_names.add(normalize_score_name(name))
        else:
            values_by_name[normalize_score_name(name)].append(value)
    scores = {name: fmean(values) for name, values in values_by_name.items()}
    start_time, end_time = (
        min((span.start_time for span in steps if span.start_time), default=0),
        max(span.end_time for span in steps),
    )
    result = {
        **_extract_outcome(steps),
        "retrieved": _extract_retrieved(steps),
        "tool_calls": _extract_tool_calls(steps) if has_tool_spans else None,
        "latency_ms": round((end_time - start_time) * 1000, 3) if 0 < start_time <= end_time else None,
        **{name: _sum_model_usage(steps, name) for name in ("input_tokens", "output_tokens", "cost_usd")},
        # The mean of only some of a score's values could pass a gate that the others would fail.
        "scores": {name: None if name in unusable_names else scores[name] for name in scores} or None,
    }
    return Interaction(
        steps[0].trace_id,
        next((span.session_id for span in steps if span.session_id), ""),
        start_time,
        conversation,
        any(span.error for span in steps),
        scores,
        result,
    )


def _extract_tool_calls(steps: list[Span]) -> list[dict[str, Any]]:
    """Return the call of each tool span. Arguments that it lacks are those that a model requested."""
    tool_spans = [span for span in steps if span.kind == "tool"]
    arguments_by_id: dict[str, Any] = {}
    arguments_by_name: dict[str, list[Any]] = defaultdict(list)
    if any(span.input is None for span in tool_spans):
        for model_span in (span for span in steps if span.kind == "model"):
            for call_id, name, arguments in extract_tool_calls(model_span.output):
                # A wrapper span repeats the output of the call inside it.
                if not call_id or call_id not in arguments_by_id:
                    arguments_by_id[call_id] = arguments
                    arguments_by_name[name].append(arguments)
    span_counts, calls = Counter(span.name for span in tool_spans), []
    # With no ids, requests pair with spans in order, provided that each request was executed once.
    pending_arguments = {
        name: iter(arguments_by_name[name])
        for name in span_counts
        if len(arguments_by_name[name]) == span_counts[name]
    }
    for span in tool_spans:
        requested = next(pending_arguments.get(span.name, iter(())), None)
        requested = arguments_by_id.get(span.reference_id, requested) if span.reference_id else requested
        calls.append(
            {"name": span.name, "arguments": decode_json(requested if span.input is None else span.input)}
        )
    return calls


def _extract_outcome(steps: list[Span]) -> dict[str, str | None]:
    """Return the error, and the answer of the outermost step or else of the last model call."""
    kind_by_span_id = {span.id: span.kind for span in steps}
    # A step that crashes may never be exported. A single missing parent is just a caller in another service.
    if (
        len(missing_parent_ids := {span.parent_id for span in steps} - kind_by_span_id.keys()) > 1
        and "" not in missing_parent_ids
    ):
        return {"answer": None, "error": "the trace lacks its outer spans"}
    steps_latest_first = sorted(
        steps, key=lambda span: (span.id == span.trace_id, span.end_time, not span.parent_id), reverse=True
    )
    answer = error = None
    for span in steps_latest_first:
        is_outermost = span.kind == "chain" and kind_by_span_id.get(span.parent_id, "other") == "other"
        # An error inside or before the step that produced the answer is one that the application recovered
        # from.
        if span.error and (answer is None or not span.parent_id):
            error = error or span.error.strip().partition("\n")[0]
        elif answer is None and not error and (is_outermost or span.kind == "model"):
            answer = extract_answer(span.output)
    return {"answer": answer, "error": error}


def _extract_retrieved(steps: list[Span]) -> list[dict[str, Any]] | None:
    """Return the output of the last reranker, or else the distinct passages of all retrievers in order."""
    retriever_spans = [span for span in steps if span.kind == "retriever"]
    retriever_ids = {span.id for span in retriever_spans}
    source_spans = [span for span in steps if span.kind == "reranker"][-1:] or [
        span for span in retriever_spans if span.parent_id not in retriever_ids
    ]
    passage_lists = [extract_passages(span.output) for span in source_spans]
    if not passage_lists or None in passage_lists:
        return None
    distinct_passages: dict[object, dict[str, Any]] = {}
    for passage in (passage for passages in passage_lists for passage in passages or ()):
        distinct_passages.setdefault(tuple(map(passage.get, ("id", "source", "text"))), passage)
    return list(distinct_passages.values())


def _sum_model_usage(steps: list[Span], field_name: str) -> float | None:
    """Sum `field_name` over the model calls in `steps`, or return None if a successful call lacks it.

    A wrapper call and the call inside it report the same usage, so either is sufficient.
    """
    model_spans = [span for span in steps if span.kind == "model"]
    # Langfuse and LangSmith write 0 for usage that was not reported.
    reporting_spans = {span.id: span for span in model_spans if getattr(span, field_name)}
    wrapper_ids = {span.parent_id for span in reporting_spans.values()}
    covered_ids = wrapper_ids | reporting_spans.keys()
    if not reporting_spans or not all(
        span.error or span.id in covered_ids or span.parent_id in reporting_spans for span in model_spans
    ):
        return None
    return fsum(getattr(span, field_name) for span in reporting_spans.values() if span.id not in wrapper_ids)
