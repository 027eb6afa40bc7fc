"""Parse one query's lines of a TREC run into a ranking.

This module also runs as a worker script, so it imports only the standard library.
"""

import re
import sys
from collections.abc import Sequence
from itertools import compress, count, islice
from math import isnan
from operator import eq
from typing import BinaryIO

# The byte ranges of a query's lines, as alternating start and end offsets.
Spans = Sequence[int]

_FIRST_LINE = re.compile(rb"(\S+[ \t]+\S+[ \t]+)\S+[ \t]+\S+[ \t]+\S+([ \t]+\S+[ \t\r]*\n)")


def read_ranking(stream: BinaryIO, spans: Spans) -> str:
    """Return the document ids at `spans` in rank order, separated by spaces.

    Raise ValueError for an invalid line or a duplicate document.
    """
    parts = []
    for start, end in zip(spans[::2], spans[1::2], strict=True):
        stream.seek(start)
        parts.append(stream.read(end - start))
    documents, raw_scores = _parse_columns(b"".join(parts))
    scores = list(map(float, raw_scores))
    if len(set(documents)) < len(documents) or (isnan(sum(scores)) and any(map(isnan, scores))):
        raise ValueError
    return b" ".join(_sort_documents(documents, scores)).decode()


def _parse_columns(text: bytes) -> tuple[list[bytes], list[bytes]]:
    """Return the document ids and the scores in `text`."""
    if first_line_match := _FIRST_LINE.match(text):
        # The tag, query and Q0 columns repeat on every line. Removing them before splitting halves the work.
        repeated_text = first_line_match[2] + first_line_match[1]
        compacted_text = text.replace(repeated_text, b" ")
        cells = compacted_text.split()
        line_count = (len(text) - len(compacted_text)) // (len(repeated_text) - 1) + 1
        if len(cells) == 3 * line_count + 3:
            return cells[2:-1:3], cells[4::3]
    rows = [line.split(None, 5) for line in text.splitlines()]
    if any(len(row) < 6 for row in rows):
        raise ValueError
    return [row[2] for row in rows], [row[4] for row in rows]


def _sort_documents(documents: list[bytes], scores: list[float]) -> list[bytes]:
    """Sort `documents` as trec_eval does: by score, then by id, both descending, ignoring the rank."""
    if scores == sorted(scores, reverse=True):
        tie_indexes = list(compress(count(), map(eq, scores, islice(scores, 1, None), strict=False)))
        if len(tie_indexes) < len(scores) // 4:
            end = 0
            for start in tie_indexes:
                if start >= end:
                    end = start + 2
                    while end < len(scores) and scores[end] == scores[start]:
                        end += 1
                    documents[start:end] = sorted(documents[start:end], reverse=True)
            return documents
    return [document for _, document in sorted(zip(scores, documents, strict=True), reverse=True)]


if __name__ == "__main__":
    import pickle

    with open(sys.argv[1], "rb") as run_file:  # noqa: PTH123
        for query_spans in pickle.load(sys.stdin.buffer):
            sys.stdout.buffer.write(read_ranking(run_file, query_spans).encode() + b"\n")
