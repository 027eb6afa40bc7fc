"""Reads and writes a JSON Lines file of cases that commands append to and users edit."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from raghelm_action.files.atomic import replace_file
from raghelm_action.files.json_document import parse_json
from raghelm_action.files.source import SourceFile

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """Return the rows of `path` without validating them as cases, or no rows if it does not exist."""
    file = SourceFile.from_path(path)
    if path.suffix.lower() != ".jsonl":
        raise file.build_error(
            None, "cases are written as JSON Lines", "Give --out a name that ends in .jsonl."
        )
    rows = []
    for line_number, line in enumerate(file.read_lines() if path.exists() else (), 1):
        if not line.isspace():
            if not isinstance(row := parse_json(file, line, line_number), dict):
                raise file.build_error(
                    line_number,
                    "the line is not a case: expected a JSON object",
                    "Remove it, or give --out another name.",
                )
            rows.append(row)
    return rows


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    """Replace `path` with `rows` atomically, since the file may contain the user's edits."""
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    # `backslashreplace` writes a lone surrogate as its JSON escape sequence.
    replace_file(path, text.encode(errors="backslashreplace"))
