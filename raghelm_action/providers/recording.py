"""A recording: the file of one run's requests to its providers, and their responses. It is private text.

Each line is a `CallRecord` in JSON. Later runs read a line only when they replay it.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from raghelm_action.contracts.providers import LiveReason, ModelKind

RECORDING_TTL_SECONDS = 14 * 86400


class TokenUsage(msgspec.Struct, omit_defaults=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # None if the model has no known price.
    cost_usd: float | None = None


class RecordedResponse(msgspec.Struct):
    headers: list[tuple[str, str]]
    body: str
    # For each chunk of the body: the seconds after the request, and its end offset in bytes.
    chunks: list[tuple[float, int]]
    # The Unix time at which the provider got the request. Replaying the response does not change it.
    recorded_at: float


class Exchange(msgspec.Struct, omit_defaults=True):
    """A request and its outcome."""

    url: str
    # The fields of the same names in `ProviderRequest`. `parameters` is JSON, with secrets masked.
    key: str = ""
    header_hashes: dict[str, str] = {}
    parameters: str = "{}"
    kind: ModelKind | None = None
    # None if the response was replayed.
    live_reason: LiveReason | None = None
    # More about `live_reason`, such as where the request differs from the recorded one.
    detail: str | None = None
    # Whether the response may depend on state that the provider holds.
    is_stateful: bool = False
    # The model that answered.
    model: str | None = None
    # None if the provider reported no token counts.
    usage: TokenUsage | None = None
    # None unless the response can be replayed.
    response: RecordedResponse | None = None


class CallRecord(msgspec.Struct, omit_defaults=True):
    """The exchanges of one attempt at a case in a trial, or one exchange that is not tied to a case."""

    case_id: str | None
    trial_number: int
    exchanges: list[Exchange]
    # The hash of the target's response, or None if the attempt failed.
    response_hash: str | None = None
    # Whether the exchange came from a service that did not say which case it was for.
    is_from_service: bool = False


decode_record = msgspec.json.Decoder(CallRecord).decode


def iter_records(stream: BinaryIO) -> Iterator[tuple[int, CallRecord]]:
    """Yield the offset and the record of each complete line. Raise ValueError if one is invalid."""
    offset = stream.seek(0)
    for line in stream:
        if line.endswith(b"\n"):
            yield offset, decode_record(line)
            offset += len(line)


def hash_recording(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class RecordingWriter:
    """Appends to the recording at `path`, which an interrupted run may have started."""

    def __init__(self, path: Path) -> None:
        self._stream = path.open("a+b")
        self._stream.seek(0)
        self._stream.truncate(sum(len(line) for line in self._stream if line.endswith(b"\n")))

    def iter_existing_records(self) -> Iterator[CallRecord]:
        return (record for _, record in iter_records(self._stream))

    def add(self, record: CallRecord) -> None:
        self._stream.write(msgspec.json.encode(record) + b"\n")
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()
