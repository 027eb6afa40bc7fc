"""Reads the records in a stream of JSON documents, in memory that does not depend on the stream's length.

Unlike yajl, it accepts the NaN that Python writes, and takes linear time in the length of a string.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TextIO

from raghelm_action.files.limits import MAX_LINE_BYTES

# Maps the key of each list that wraps records to the envelope of its items, or to None if they are records.
type Envelope = Mapping[str, Envelope | None]

_READ_CHARS = 1 << 18
# A number, literal or escape sequence that ends this close to the end of the buffer may be incomplete.
_TOKEN_MARGIN = 32
_find_token = re.compile(r"[^ \t\r\n]").search
_decode_value = json.JSONDecoder().raw_decode


class RecordSizeError(Exception):
    """A record of more than `MAX_LINE_BYTES` characters."""


class JsonRecordReader:
    """Raises JSONDecodeError for invalid or truncated JSON, and RecordSizeError."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._buffer, self._index = stream, "", 0
        # The offset of the buffer in the stream.
        self._offset = 0

    def iter_records(self, envelope: Envelope) -> Iterator[tuple[str, Any]]:
        """Yield each record with the key of the list that holds it.

        A document, or an item of a top-level list, with no list of `envelope` is a record with the key "".
        """
        list_key = None
        while token := self._peek_token():
            for _ in self._iter_items("[", "]") if token == "[" else [None]:
                # Once the stream is known to hold bare records, decode each in one call, which is faster.
                if list_key == "" and (record := self._read_buffered_record(envelope)):
                    yield "", record
                    continue
                for list_key, record in self._iter_object_records(envelope, is_top_level=True):
                    yield list_key, record

    def _read_buffered_record(self, envelope: Envelope) -> dict[str, Any] | None:
        """Consume and return the next value, if the buffer holds it and it has no key of `envelope`."""
        self._peek_token()
        with suppress(json.JSONDecodeError):
            value, end = _decode_value(self._buffer, self._index)
            if value and isinstance(value, dict) and value.keys().isdisjoint(envelope):
                _validate_size(end - self._index)
                self._index = end
                return value
        return None

    def _iter_object_records(self, envelope: Envelope, is_top_level: bool) -> Iterator[tuple[str, Any]]:
        fields: dict[str, Any] = {}
        start_offset, is_record = self._offset + self._index, is_top_level
        for _ in self._iter_items("{", "}"):
            key = str(self._read_value())
            self._expect_token(":")
            if key in envelope and self._peek_token() == "[":
                is_record, item_envelope = False, envelope[key]
                for _ in self._iter_items("[", "]"):
                    if item_envelope is None:
                        yield key, self._read_value()
                    else:
                        yield from self._iter_object_records(item_envelope, is_top_level=False)
            elif is_record:
                fields[key] = self._read_value()
                _validate_size(self._offset + self._index - start_offset)
            else:
                self._read_value()
        if is_record and fields:
            yield "", fields

    def _iter_items(self, opening: str, closing: str) -> Iterator[None]:
        """Yield before each item of an array or object. The caller must consume the item."""
        self._expect_token(opening)
        if self._peek_token() != closing:
            yield
            while self._peek_token() == ",":
                self._index += 1
                yield
        self._expect_token(closing)

    def _expect_token(self, token: str) -> None:
        if self._peek_token() != token:
            raise json.JSONDecodeError(f"Expecting {token}", self._buffer, self._index)
        self._index += 1

    def _peek_token(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the stream."""
        while not (match := _find_token(self._buffer, self._index)):
            self._index = len(self._buffer)
            if not self._extend_buffer():
                return ""
        self._index = match.start()
        return match[0]

    def _read_value(self) -> Any:
        self._peek_token()
        while True:
            try:
                value, end = _decode_value(self._buffer, self._index)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _TOKEN_MARGIN
                if not (is_cut and self._extend_buffer()):
                    raise
                continue
            if len(self._buffer) - end >= _TOKEN_MARGIN or not self._extend_buffer():
                _validate_size(end - self._index)
                self._index = end
                return value

    def _extend_buffer(self) -> bool:
        """At least double the unread part of the buffer. Return False at the end of the stream."""
        unread_length = len(self._buffer) - self._index
        _validate_size(unread_length - _TOKEN_MARGIN)
        if text := self._stream.read(max(_READ_CHARS, unread_length)):
            self._offset += self._index
            self._buffer, self._index = self._buffer[self._index :] + text, 0
        return bool(text)


def _validate_size(length: int) -> None:
    if length > MAX_LINE_BYTES:
        raise RecordSizeError
