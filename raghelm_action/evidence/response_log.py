"""The private log of a run: its queries, responses and grader notes. No other module knows its format.

Each line is a JSON object with `id` and `pass`. It has either `notes`, or a call's `query`, `expected` and
`history` with its `response` or `error`. A conversation's line also has each sent turn in `turns`. A line
whose `id` is keyed also has `unkeyed_id`.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from pydantic import TypeAdapter

from raghelm_action.contracts.case import Case, Message
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.log_entry import LogEntry
from raghelm_action.contracts.response import Response, get_fields
from raghelm_action.evidence.recorder import open_for_append

# A case id and a trial number.
type CallKey = tuple[str, int]
type CallFilter = Callable[[str, int], bool]

_encode_json = json.JSONEncoder(separators=(",", ":"), default=get_fields).encode


class _LineHeader(msgspec.Struct):
    """The fields that identify a line. Decoding only these makes skipping a line several times faster."""

    id: str
    trial_number: int = msgspec.field(name="pass")
    unkeyed_id: str | None = None


_decode_header = msgspec.json.Decoder(_LineHeader).decode


def read_log_entries(
    path: Path, is_requested: CallFilter, hash_key: HashKey | None = None
) -> dict[CallKey, LogEntry]:
    """Return the entries of the log at `path` that `is_requested` accepts. A missing log has none.

    A call that was repeated after an interruption replaces the previous entry. With `hash_key`, case ids
    are under that key instead of the logged run's.
    """
    entries: dict[CallKey, LogEntry] = {}
    for header, raw_line in _iter_lines(path):
        case_id = hash_key.blind_name(header.unkeyed_id or header.id) if hash_key else header.id
        if not is_requested(*(key := (case_id, header.trial_number))):
            continue
        if not (line := _parse_line(raw_line)):
            continue
        if "notes" not in line:
            entries[key] = _parse_entry(line)
        elif key in entries:
            entries[key].notes = line["notes"]
    return entries


def has_logged_response(path: Path) -> bool:
    """Return whether any call in the log at `path` succeeded."""
    return any("response" in _parse_line(raw_line) for _, raw_line in _iter_lines(path))


def get_unmasked_responses(entries: Mapping[CallKey, LogEntry]) -> dict[CallKey, Response]:
    """Return the responses in `entries` that are exactly what the target returned, and so can be scored."""
    return {key: entry.response for key, entry in entries.items() if entry.response and not entry.masked}


def _iter_lines(path: Path) -> Iterator[tuple[_LineHeader, bytes]]:
    with suppress(FileNotFoundError), path.open("rb", buffering=1 << 16) as stream:
        for line in stream:
            # The header precedes `query`. Skipping the text opens a large run in `view` about 8% faster.
            header_end = line.find(b',"query":')
            try:
                yield _decode_header(line[:header_end] + b"}" if header_end > 0 else line), line
            except msgspec.DecodeError:
                # msgspec rejects NaN and lone surrogates.
                with suppress(ValueError):
                    yield msgspec.convert(_parse_line(line), _LineHeader), line


def _parse_line(line: bytes) -> dict[str, Any]:
    """Return the fields of `line`, or none if it is incomplete, as a killed process can leave it."""
    try:
        fields: dict[str, Any] = json.loads(line)
    except ValueError:
        return {}
    return fields


def _parse_entry(line: dict[str, Any], conversation_history: Sequence[Message] = ()) -> LogEntry:
    history = line.get("history", conversation_history[: line.get("history_length", 0)])
    turns, response = [_parse_entry(turn, history) for turn in line.get("turns", ())], None
    if (fields := line.get("response")) is not None:
        if "retrieved" not in fields and "retrieved_ids" in fields:
            fields["retrieved"] = [{"id": passage_id} for passage_id in fields["retrieved_ids"]]
        response = _build_response_adapter().validate_python(fields)
        response.turns = [turn.response for turn in turns if turn.response] or None
    return LogEntry(
        query=line["query"],
        expected=line["expected"],
        history=history,
        response=response,
        error=line.get("error"),
        turns=turns,
        masked=line.get("masked", False),
    )


@cache
def _build_response_adapter() -> TypeAdapter[Response]:
    return TypeAdapter(Response)


class ResponseLog:
    """Appends to the log at `path`, with secrets masked."""

    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        self._stream, self._mask = open_for_append(path), mask

    def add(
        self,
        case: Case,
        trial_number: int,
        outcome: Response | CallError,
        turns: Sequence[tuple[Case, Response | CallError]] = (),
    ) -> None:
        """Log the `outcome` of `case`. For a conversation, `turns` are the turns that were sent."""
        line = {
            **_identify_call(case, trial_number),
            **_serialize_call(turns[-1][0] if turns else case, outcome),
        }
        if turns:
            line["turns"] = [_serialize_call(*turn) for turn in turns]
            # Each turn's history is a prefix of the last one's. Repeating it would take quadratic space.
            for turn_line in line["turns"]:
                turn_line["history_length"] = len(turn_line.pop("history", ()))
        self._write_line(line)

    def add_notes(self, case: Case, trial_number: int, notes: dict[str, str]) -> None:
        self._write_line(_identify_call(case, trial_number) | {"notes": notes})

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()

    def _write_line(self, line: dict[str, Any]) -> None:
        text = _encode_json(line)
        if self._mask(text) != text:
            text = _encode_json(self._mask_values(json.loads(text)) | {"id": line["id"], "masked": True})
        self._stream.write(text.encode() + b"\n")

    def _mask_values(self, value: Any) -> Any:
        """Mask each string value separately, because a secret may also match a number or a key."""
        if isinstance(value, dict):
            return {key: self._mask_values(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_values(item) for item in value]
        return self._mask(value) if isinstance(value, str) else value


def _identify_call(case: Case, trial_number: int) -> dict[str, Any]:
    line = {"id": case.id, "pass": trial_number}
    return line if case.id == case.unkeyed_id else line | {"unkeyed_id": case.unkeyed_id}


def _serialize_call(case: Case, outcome: Response | CallError) -> dict[str, Any]:
    line: dict[str, Any] = {"query": case.query, "expected": case.get_expectations()}
    if case.history:
        line["history"] = case.history
    if isinstance(outcome, CallError):
        line["error"] = f"{outcome.kind}: {outcome}"
    else:
        fields = outcome.to_json()
        del fields["turns"]
        line["response"] = {name: value for name, value in fields.items() if value is not None}
    return line
