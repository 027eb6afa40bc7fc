"""Streams traces to a file, and keeps only their scores in memory."""

import sys
from collections.abc import Container, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import msgspec
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.trace import ContextCoverage, TraceRecord, format_trace_id
from raghelm_action.files.limits import MAX_LINE_BYTES
from raghelm_action.metrics.table import ScoreTable


def _to_struct_field(name: str, field: FieldInfo) -> tuple[Any, ...]:
    annotation: Any = field.annotation
    for bound in field.metadata:
        annotation = Annotated[annotation, msgspec.Meta(ge=bound.ge)]
    return (
        (name, annotation)
        if field.is_required()
        else (name, annotation, field.get_default(call_default_factory=True))
    )


if TYPE_CHECKING:
    Trace = TraceRecord
else:
    # A struct with the fields of `TraceRecord` but not its methods. It is much faster to create, encode and
    # decode.
    Trace = msgspec.defstruct(
        "Trace",
        [_to_struct_field(*name_and_field) for name_and_field in TraceRecord.model_fields.items()],
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )


def _decode_nested_model(model: Any, fields: object) -> object:
    if model is ContextCoverage and isinstance(fields, dict):
        return _parse_context_coverage(*fields.items())
    return None if fields is None else model.model_validate(fields)


# Most traces of a RAG suite have one of a few values. Sharing them makes `verify` about 7% faster.
@lru_cache(maxsize=1024)
def _parse_context_coverage(*fields: tuple[str, Any]) -> ContextCoverage:
    return ContextCoverage.model_validate(dict(fields))


_encode_json = msgspec.json.Encoder(enc_hook=BaseModel.model_dump).encode
_decode_trace = msgspec.json.Decoder(Trace, dec_hook=_decode_nested_model).decode


def encode_trace(trace: Trace) -> bytes:
    """Return `trace` as a line of a traces file."""
    return _encode_json(trace) + b"\n"


def read_traces(path: Path) -> Iterator[Trace]:
    """Yield the traces in the file at `path`. Raises ValueError for a line that is not a valid trace."""
    with path.open("rb", buffering=1 << 16) as stream:
        yield from map(_decode_trace, iter(partial(stream.readline, MAX_LINE_BYTES), b""))


def read_case_traces(path: Path, case_ids: Container[str]) -> Iterator[Trace]:
    """Yield the traces of `case_ids` in the verified file at `path`, without fully decoding the others."""
    decode_header = msgspec.json.Decoder(msgspec.defstruct("TraceHeader", [("case_id", str)])).decode
    with path.open("rb", buffering=1 << 16) as stream:
        for line in stream:
            header: Any = decode_header(line)
            if header.case_id in case_ids:
                yield _decode_trace(line)


def open_for_append(path: Path) -> BinaryIO:
    """Open `path` for appending, with an exclusive lock.

    An incomplete last line, which a killed process or a full disk can leave, is truncated.
    """
    stream = path.open("a+b")
    if sys.platform != "win32":
        from fcntl import LOCK_EX, LOCK_NB, flock

        try:
            flock(stream, LOCK_EX | LOCK_NB)
        except BlockingIOError:
            stream.close()
            raise InputError(f"run {path.parent.name} is in progress", "Wait for it, or stop it.") from None
    stream.seek(0)
    stream.truncate(sum(len(line) for line in stream if line.endswith(b"\n")))
    return stream


class TraceRecorder:
    """Appends traces to a file. Traces that are already in the file are loaded into `table`."""

    def __init__(self, path: Path, run_id: str) -> None:
        self.path, self.run_id = path, run_id
        self.table = ScoreTable()
        self._stream = open_for_append(path)
        for trace in read_traces(path):
            self.table.add_trace(trace)

    def add(self, trace: Trace) -> None:
        """Append `trace`, overwriting its `run_id` and `trace_id` with those of this run."""
        trace.run_id = self.run_id
        trace.trace_id = format_trace_id(
            self.run_id, trace.pass_number, self.table.get_row_index(trace.case_id) + 1
        )
        line = encode_trace(trace)
        # Decode the line again, so that the verdict is based on exactly what `verify` will read.
        self.table.add_trace(_decode_trace(line))
        self._stream.write(line)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()
