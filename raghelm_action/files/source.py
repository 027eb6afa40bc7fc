"""An input file, with the name that messages and evidence use for it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TextIO

from msgspec import Struct

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import InputError, MissingFileError
from raghelm_action.files.limits import MAX_FILE_BYTES, MAX_LINE_BYTES, MIB


class SheetRowNumber(int):
    """The line number of a row in a workbook, with the name of the row's sheet."""

    sheet: str

    def __new__(cls, row_number: int, sheet: str) -> Self:
        instance = super().__new__(cls, row_number)
        instance.sheet = sheet
        return instance


class SourceFile(Struct, frozen=True):
    path: Path
    name: str

    @classmethod
    def from_path(cls, path: Path) -> SourceFile:
        return cls(path, str(path))

    def build_error(self, line_number: int | None, message: str, hint: str) -> InputError:
        """Return an InputError located at `line_number` of this file, or at the file if that is None."""
        if isinstance(line_number, SheetRowNumber):
            message = f"in sheet '{line_number.sheet:.60}', {message}"
        return InputError(message, hint, where=f"{self.name}:{line_number}" if line_number else self.name)

    def validate_file(self, max_bytes: int = MAX_FILE_BYTES) -> None:
        """Raise InputError unless the file exists and has at most `max_bytes` bytes."""
        if not self.path.is_file():
            raise MissingFileError("there is no such file", "Check the path.", where=self.name)
        if self.path.stat().st_size > max_bytes:
            raise self.build_error(None, f"the file is over the limit of {max_bytes // MIB} MiB", "Split it.")

    @contextmanager
    def open(self, max_bytes: int = MAX_FILE_BYTES) -> Iterator[TextIO]:
        """Open the file as UTF-8 text, with or without a BOM, and with universal newlines."""
        self.validate_file(max_bytes)
        try:
            with self.path.open(encoding="utf-8-sig") as stream:
                yield stream
        except UnicodeDecodeError:
            hint = 'Save it as UTF-8 (in Excel, "CSV UTF-8").'
            raise self.build_error(None, "the file is not UTF-8 text", hint) from None

    def read_text(self, max_bytes: int) -> str:
        with self.open(max_bytes) as stream:
            return stream.read()

    def read_lines(self) -> Iterator[str]:
        with self.open() as stream:
            for line_number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    message = f"the line is over the limit of {MAX_LINE_BYTES // MIB} MiB"
                    raise self.build_error(line_number, message, "Put one record on each line.")
                yield line


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_normalized_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, with CRLF converted to LF.

    With git's `autocrlf`, checkouts of the same commit can have either line ending.
    """
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(MIB):
            if block.endswith(b"\r"):
                block += stream.read(1)
            digest.update(block.replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def hash_files(files: Iterable[SourceFile]) -> str:
    """Return an order-independent hash of the names and contents of `files`."""
    return hash_text("\n".join(sorted({f"{hash_normalized_file(file.path)} {file.name}" for file in files})))
