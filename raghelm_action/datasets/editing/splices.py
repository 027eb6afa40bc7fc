"""The edits that each syntax applies, and their form in a text file."""

import re
from collections.abc import Iterable
from typing import NamedTuple

type FieldValue = list[str] | str | bool


class RowEdit(NamedTuple):
    # The row's index among the non-empty rows of the file, and its line or sheet row if it has one.
    row_index: int
    line: int | None
    # A normalized column name. For a turn, it is followed by the turn's index and normalized key.
    path: tuple[str | int, ...]
    value: FieldValue


class Splice(NamedTuple):
    start: int
    end: int
    replacement: str


def apply_splices(text: str, splices: Iterable[Splice]) -> str:
    """Return `text` with `splices` applied. Insertions at one offset keep their order."""
    parts, offset = [], 0
    for start, end, replacement in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[offset:start], replacement]
        offset = end
    return "".join([*parts, text[offset:]])


def list_line_offsets(text: str) -> list[int]:
    """Return the offset of each line of `text`, with universal newlines."""
    return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text))]


def unwrap_single_item(value: FieldValue) -> FieldValue:
    return value[0] if isinstance(value, list) and len(value) == 1 else value
