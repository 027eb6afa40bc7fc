"""A step's output to the runner: log lines, annotations, step outputs and the step summary."""

import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

Level = Literal["error", "warning", "notice"]

# The runner discards a larger summary, and displays at most this many annotations per level and step.
MAX_SUMMARY_BYTES = 1 << 20
MAX_ANNOTATIONS = 10

_MESSAGE_ESCAPES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_MESSAGE_TRANSLATION = str.maketrans(_MESSAGE_ESCAPES)
_PROPERTY_TRANSLATION = str.maketrans(_MESSAGE_ESCAPES | {":": "%3A", ",": "%2C"})


def write_log(text: str) -> None:
    """Write `text` to the job log with workflow commands disabled.

    The runner parses `##[command]` anywhere in a line, so a line prefix would not make untrusted text safe.
    """
    token = secrets.token_hex(16)
    _write_line(f"::stop-commands::{token}\n{text}\n::{token}::")


def write_annotation(
    level: Level, message: str, *, title: str = "raghelm", file: str | None = None, line: int | None = None
) -> None:
    _write_line(format_annotation(level, message, title=title, file=file, line=line))


def format_annotation(
    level: Level, message: str, *, title: str = "raghelm", file: str | None = None, line: int | None = None
) -> str:
    properties = {"title": title, "file": file, "line": line}
    property_list = ",".join(
        f"{key}={str(value).translate(_PROPERTY_TRANSLATION)}" for key, value in properties.items() if value
    )
    return f"::{level} {property_list}::{message.translate(_MESSAGE_TRANSLATION)}"


def set_outputs(outputs: Mapping[str, object]) -> None:
    delimiter = secrets.token_hex(16)
    _append_to_runner_file(
        "GITHUB_OUTPUT",
        "".join(f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in outputs.items()),
    )


def write_summary(markdown: str) -> None:
    _append_to_runner_file("GITHUB_STEP_SUMMARY", markdown)


def _append_to_runner_file(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        try:
            with Path(path).open("a", encoding="utf-8", errors="replace", newline="\n") as stream:
                stream.write(text)
        except OSError as error:
            write_annotation(
                "warning", f"Could not write to {variable}: {error.strerror}. Check its path and owner."
            )


def _write_line(text: str) -> None:
    # The runner reads UTF-8 regardless of the platform's default encoding.
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()
