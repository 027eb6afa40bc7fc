"""Parses a streamed reply into events, regardless of chunk boundaries."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from raghelm_action.contracts.errors import CallError

_JSON_LINES_MEDIA_TYPES = frozenset(
    f"application/{name}"
    for name in ("x-ndjson", "ndjson", "jsonl", "x-jsonl", "json-lines", "jsonlines", "x-jsonlines")
)


def build_truncated_stream_error(position: str) -> CallError:
    return CallError("connection", f"the stream stopped {position}", transient=True)


class JsonLinesParser:
    """Parses JSON Lines, with one event per line."""

    def __init__(self) -> None:
        self._partial_line = bytearray()

    def feed(self, chunk: bytes) -> list[Any]:
        """Return the events that `chunk` completes."""
        if b"\n" not in chunk and b"\r" not in chunk and not self._partial_line.endswith(b"\r"):
            # Splitting a long line again for each of its chunks would take quadratic time.
            self._partial_line += chunk
            return []
        lines = (bytes(self._partial_line) + chunk).splitlines(keepends=True)
        # A trailing carriage return may be the first half of a CRLF.
        self._partial_line[:] = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        try:
            return self._parse_lines(lines)
        except ValueError as error:
            raise CallError("invalid_response", f"an event of the stream is not JSON: {error}") from None

    def finish(self) -> list[Any]:
        """Return the last event if it lacks only its line break. Raise CallError if it is truncated."""
        try:
            return self._parse_lines([bytes(self._partial_line) + b"\n", b"\n"])
        except ValueError:
            raise build_truncated_stream_error("inside an event") from None

    def _parse_lines(self, lines: list[bytes]) -> list[Any]:
        return [_parse_json(line) for line in lines if not line.isspace()]


class PrefixedLinesParser(JsonLinesParser):
    """Parses lines such as `0:"Hi"`, the format of version 4 of Vercel's AI SDK."""

    def _parse_lines(self, lines: list[bytes]) -> list[Any]:
        parts = (line.partition(b":") for line in lines if not line.isspace())
        return [{"event": prefix.decode(), "data": _parse_json(data)} for prefix, _, data in parts]


class ServerSentEventsParser(JsonLinesParser):
    """Parses server-sent events, and returns the data of each.

    An event's name is added to object data under `event`. Other named data becomes `{"event": name, "data":
    data}`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._event_name = b""
        self._data_lines: list[bytes] = []

    def finish(self) -> list[Any]:
        has_partial_line = not self._partial_line.endswith(b"\r") and self._partial_line.strip()
        events = super().finish()
        # With no line break, only a JSON object or `[DONE]` is known to be complete.
        if has_partial_line and not (events and (isinstance(events[-1], dict) or events[-1] == "[DONE]")):
            raise build_truncated_stream_error("inside an event")
        return events

    def _parse_lines(self, lines: list[bytes]) -> list[Any]:
        events, data_lines = [], self._data_lines
        for line in lines:
            if line.startswith(b"data: "):
                data_lines.append(line[6:].rstrip(b"\r\n"))
            elif line[0] in b"\r\n":
                if data_lines or self._event_name:
                    events.append(self._build_event(b"\n".join(data_lines)))
                    data_lines.clear()
            else:
                field, _, value = line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").partition(b":")
                if field == b"data":
                    data_lines.append(value.removeprefix(b" "))
                elif field == b"event":
                    self._event_name = value.strip()
        return events

    def _build_event(self, data: bytes) -> Any:
        try:
            value = _parse_json(data)
        except ValueError:
            if data.startswith(b'{"'):
                raise
            value = None
        # Some servers send raw tokens, so `42`, `true` and `[1]` are text of the answer and not JSON.
        if not (isinstance(value, dict | str) or (self._event_name and isinstance(value, list))):
            value = data.decode()
        if not self._event_name:
            return value
        name, self._event_name = self._event_name.decode(), b""
        if isinstance(value, dict):
            return {"event": name} | value
        return value if name == "message" else {"event": name, "data": value}


def create_event_parser(headers: Mapping[str, str]) -> JsonLinesParser | None:
    """Return the parser for a reply with the case-insensitive `headers`, or None if it is not a stream."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if "x-vercel-ai-data-stream" in headers:
        return PrefixedLinesParser()
    if media_type == "text/event-stream":
        return ServerSentEventsParser()
    return JsonLinesParser() if media_type in _JSON_LINES_MEDIA_TYPES else None


def _parse_json(text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        # pydantic_core rejects a lone surrogate, which occurs when JavaScript splits a pair across tokens.
        if b"\\ud" not in text.lower():
            raise
        try:
            return json.loads(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
