"""Stream the spans of a trace file, so that memory use does not depend on the file size."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, TextIO

from raghelm_action.contracts.errors import BadValueError, InputError
from raghelm_action.datasets.records import read_records
from raghelm_action.datasets.traces.span import Span
from raghelm_action.files.json_stream import Envelope, JsonRecordReader, RecordSizeError
from raghelm_action.files.limits import MAX_COMPRESSION_RATIO, MAX_LINE_BYTES, MIB, exceeds_compression_ratio
from raghelm_action.files.source import SourceFile

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", *_TABLE_SUFFIXES)

_HEAD_CHARS = 1 << 16
_OTLP_SPANS: Envelope = {"scopeSpans": {"spans": None}, "instrumentationLibrarySpans": {"spans": None}}
_ENVELOPE: Envelope = {
    "resourceSpans": _OTLP_SPANS,
    "batches": _OTLP_SPANS,
    "resourceLogs": {"scopeLogs": {"logRecords": None}},
    # A collector may write metrics to the same file. They describe no single request.
    "resourceMetrics": {},
    "data": None,
    "runs": None,
}
# Reading the first record can require parsing 16 MiB, so the file's head must match this first.
_TRACE_MARKER = re.compile(
    r"resourceSpans|scopeSpans|run_type|trace_?id|html_?path|bookmarked|observations", re.I
)
_FORMAT_HINT = "Name OTLP JSON, or an export of Langfuse, LangSmith or Phoenix, exactly as it was written."
_DECODING_ERRORS = (json.JSONDecodeError, UnicodeError, EOFError, gzip.BadGzipFile, zlib.error)


def is_trace_file(file: SourceFile) -> bool:
    """Return whether the first record of `file` has the fields of a trace record, even if one is invalid."""
    if (suffix := file.path.suffix.lower()) not in SUFFIXES:
        return False
    try:
        if suffix != ".parquet":
            with _open_text(file) as stream:
                if not _TRACE_MARKER.search(stream.read(_HEAD_CHARS)):
                    return False
        first_record = None if suffix == ".gz" else next(_read_trace_records(file), None)
    except (InputError, OSError, ValueError, RecursionError, RecordSizeError, *_DECODING_ERRORS):
        return False
    # Only traces are read from a compressed file.
    return suffix == ".gz" or (first_record is not None and _parse_record(*first_record) is not None)


def read_spans(file: SourceFile) -> Iterator[Span]:
    record_number = 1
    try:
        for list_key, record in _read_trace_records(file):
            if (spans := _parse_record(list_key, record)) is None:
                raise BadValueError("is not a span, run, observation or score", _FORMAT_HINT)
            yield from spans
            record_number += 1
    except RecordSizeError:
        message = f"record {record_number:,} is over the limit of {MAX_LINE_BYTES // MIB} MiB"
        raise file.build_error(None, message, "Remove it, or limit the length of span attributes.") from None
    except _DECODING_ERRORS:
        message = f"the file is truncated or is not valid JSON in UTF-8, at record {record_number:,}"
        raise file.build_error(None, message, f"{_FORMAT_HINT} If it is still being written, wait.") from None
    except BadValueError as error:
        raise file.build_error(None, f"record {record_number:,} {error.message}", error.hint) from None
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        type_mismatch = "has a field of the wrong type, or a time that is not ISO 8601"
        cause = f"lacks {error}" if isinstance(error, KeyError) else type_mismatch
        raise file.build_error(None, f"record {record_number:,} {cause}", _FORMAT_HINT) from None


def _parse_record(list_key: str, record: Any) -> Iterator[Span] | None:
    """Return a lazy iterator of the spans of `record`, or None if its type is not recognized."""
    from raghelm_action.datasets.traces.exports import parse_export_record
    from raghelm_action.datasets.traces.otlp import parse_log_record, parse_otlp_record

    if not isinstance(record, dict):
        return None
    if list_key == "logRecords":
        return parse_log_record(record)
    return parse_otlp_record(record) if "spanId" in record else parse_export_record(record)


def _read_trace_records(file: SourceFile) -> Iterator[tuple[str, Any]]:
    """Yield each record of `file`, with the key of the JSON list that holds it, if any."""
    if (suffix := file.path.suffix.lower()) in _TABLE_SUFFIXES:
        yield from (("", row) for _, row in read_records(file, ("trace_id", "start_time", "timestamp")))
        return
    file.validate_file()
    if suffix == ".gz":
        _validate_compression_ratio(file)
    with _open_text(file) as stream:
        yield from JsonRecordReader(stream).iter_records(_ENVELOPE)


def _validate_compression_ratio(file: SourceFile) -> None:
    """Raise InputError if any prefix of the gzip `file` expands too far, before time is spent parsing it."""
    with file.path.open("rb") as compressed_stream, gzip.open(compressed_stream) as stream:
        while stream.read(MIB):
            if exceeds_compression_ratio(stream.tell(), compressed_stream.tell()):
                message = f"the file expands to over the limit of {MAX_COMPRESSION_RATIO} times its size"
                raise file.build_error(None, message, "If you trust it, decompress it first.")


def _open_text(file: SourceFile) -> TextIO:
    open_file = gzip.open if file.path.suffix.lower() == ".gz" else open
    return open_file(file.path, "rt", encoding="utf-8-sig")
