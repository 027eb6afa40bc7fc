"""Reads a file of marks, and keeps one up to date for the local server."""

import os
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock

from pydantic import ValidationError

from raghelm_action.contracts.marks import MarksFile
from raghelm_action.evidence import layout
from raghelm_action.files.atomic import replace_file
from raghelm_action.files.json_document import read_json
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import format_location

LABELS_DIRECTORY = Path(layout.STATE_DIRECTORY, "labels")


def ensure_labels_directory(config_directory: Path) -> None:
    """Create `LABELS_DIRECTORY` in `config_directory`, for its owner only."""
    layout.ensure_state_directory(config_directory)
    (config_directory / LABELS_DIRECTORY).mkdir(mode=0o700, exist_ok=True)


def read_marks_file(path: Path) -> MarksFile:
    file = SourceFile.from_path(path)
    hint = "Pass the .json file that the page's Download button saves."
    if path.suffix.lower() in (".html", ".htm"):
        raise file.build_error(None, "the file is the page itself, which holds no marks", hint)
    try:
        return MarksFile.model_validate(read_json(file).value)
    except ValidationError as error:
        details = error.errors()[0]
        location = format_location(details["loc"]) or "the top level"
        message = f"the file does not hold marks from `raghelm view`: at {location:.80}, {details['msg']}"
        raise file.build_error(None, message, hint) from None


class MarksStore:
    """The marks of the page `page_id`. Updates are merged by key, so two tabs do not overwrite each other."""

    def __init__(self, config_directory: Path, page_id: str, config_path: str | None) -> None:
        self.path = config_directory / LABELS_DIRECTORY / f"{page_id}.json"
        self._config_directory, self._lock = config_directory, Lock()
        self._empty_file = MarksFile(
            raghelm_marks=1,
            config_path=config_path,
            review_id=os.urandom(8).hex(),
            saved_at=datetime.now(UTC),
        )

    def read_marks(self) -> MarksFile:
        return read_marks_file(self.path) if self.path.exists() else self._empty_file

    def merge_marks(self, update: MarksFile) -> None:
        with self._lock:
            saved = self.read_marks()
            merged = saved.model_copy(
                update={
                    "saved_at": datetime.now(UTC),
                    "marks": saved.marks | update.marks,
                    "edits": saved.edits | update.edits,
                }
            )
            ensure_labels_directory(self._config_directory)
            replace_file(self.path, merged.model_dump_json().encode())
