"""Edits the rows of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raghelm_action.datasets.editing.splices import (
    RowEdit,
    Splice,
    apply_splices,
    list_line_offsets,
    unwrap_single_item,
)
from raghelm_action.datasets.fields import normalize_column_name

_decode_value = json.JSONDecoder().raw_decode
_SEPARATOR = re.compile(r"[\s,:]*")


class _Member(NamedTuple):
    # A normalized key, or an array index.
    key: str | int
    # The text before the key, and between the key and the value.
    prefix: str
    colon: str
    start: int
    end: int


def edit_json_lines(text: str, edits: Sequence[RowEdit]) -> str:
    line_offsets = list_line_offsets(text)
    return apply_splices(
        text,
        (_build_splice(text, text.index("{", line_offsets[(edit.line or 1) - 1]), edit) for edit in edits),
    )


def edit_json(text: str, edits: Sequence[RowEdit], rows_key: str | None) -> str:
    """`rows_key` is the top-level key that holds the rows, if any."""
    offset = _skip_separator(text, 0)
    if rows_key is not None:
        offset = _find_member(text, offset, normalize_column_name(rows_key)).start
    rows = [row for row in _iter_members(text, offset) if text[row.start : row.end] != "{}"]
    return apply_splices(text, (_build_splice(text, rows[edit.row_index].start, edit) for edit in edits))


def _build_splice(text: str, offset: int, edit: RowEdit) -> Splice:
    for key in edit.path[:-1]:
        offset = _find_member(text, offset, key).start
    members, name = list(_iter_members(text, offset)), edit.path[-1]
    if member := next((member for member in members if member.key == name), None):
        value = edit.value if text[member.start] == "[" else unwrap_single_item(edit.value)
        return Splice(member.start, member.end, json.dumps(value, ensure_ascii=False))
    last = members[-1]
    prefix = last.prefix if len(members) > 1 else "," + (last.prefix or last.colon.rpartition(":")[2])
    value_text = json.dumps(unwrap_single_item(edit.value), ensure_ascii=False)
    return Splice(last.end, last.end, f"{prefix}{json.dumps(name)}{last.colon}{value_text}")


def _find_member(text: str, offset: int, key: str | int) -> _Member:
    return {member.key: member for member in _iter_members(text, offset)}[key]


def _iter_members(text: str, offset: int) -> Iterator[_Member]:
    """Yield the members of the object or array at `offset`. Raise LookupError for any other value."""
    is_object, end, index = {"{": True, "[": False}[text[offset]], offset + 1, 0
    while text[start := _skip_separator(text, end)] not in "]}":
        key: str | int = index
        prefix, colon = text[end:start], ""
        if is_object:
            raw_key, key_end = _decode_value(text, start)
            key, start = normalize_column_name(raw_key), _skip_separator(text, key_end)
            colon = text[key_end:start]
        end, index = _decode_value(text, start)[1], index + 1
        yield _Member(key, prefix, colon, start, end)


def _skip_separator(text: str, offset: int) -> int:
    match = _SEPARATOR.match(text, offset)
    assert match
    return match.end()
