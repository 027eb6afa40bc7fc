"""Sanitize and escape user text, such as ids, tags and waivers, so that no report interprets it."""

import re

# Control characters can drive a terminal, and bidirectional marks can disguise text. XML allows neither
# control characters nor surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
# A CI runner interprets `::name` at the start of a line, and `##[name]` anywhere in a line.
_LOG_COMMAND = re.compile(r"(?<!\S):(?=:)|##(?=\w{0,9}\[)")

# GitHub detects mentions, links and emoji after it removes backslash escapes. It ignores code spans, so each
# word that could be markup is wrapped in one.
_MARKUP = re.compile(r"[\\`*_~<>&|#@\[\]]|\$(?!\d)|:\S|\.[^\W\d]|(?i:gh-\d|www)|^[-+=]+$")
_QUOTED_OR_WORD = re.compile(r"(?<!\S)\(?`[^`]{1,200}`[.,;:)]{0,3}(?!\S)|\S+")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?!\S)")


def sanitize_text(text: str) -> str:
    """Return `text` made safe for a terminal, a CI log and XML, with its line breaks preserved."""
    return _LOG_COMMAND.sub(r"\g<0> ", _UNPRINTABLE.sub(" ", text))


def sanitize_line(text: str) -> str:
    """Return `text` sanitized, with each sequence of whitespace replaced by one space."""
    return " ".join(sanitize_text(text).split())


def format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span, or "" if it is empty."""
    fence = _build_fence(text)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def format_code_block(text: str) -> str:
    """Return `text` as a fenced Markdown code block."""
    fence = f"``{_build_fence(text)}"
    return f"{fence}\n{text}\n{fence}"


def _build_fence(text: str) -> str:
    """Return a sequence of backticks that is longer than any in `text`."""
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)


def escape_markdown(text: str) -> str:
    """Return Markdown that displays the line `text` literally. Text in backticks remains a code span."""
    return _LIST_NUMBER.sub(r"\1\\\2", _QUOTED_OR_WORD.sub(_escape_word, text))


def _escape_word(match: re.Match[str]) -> str:
    word = match[0]
    left_stripped = word.lstrip("('\"")
    stripped = left_stripped.rstrip(".,;:)'\"")
    if not _MARKUP.search(stripped):
        return word
    quoted = re.fullmatch("`([^`]+)`", stripped)
    return (
        word[: -len(left_stripped)]
        + format_code_span(quoted[1] if quoted else stripped)
        + left_stripped[len(stripped) :]
    )
