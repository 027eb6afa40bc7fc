"""Split documents into passages, the unit of retrieval."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from raghelm_action.contracts.errors import InputError
from raghelm_action.corpus.documents import (
    BEIR_CORPUS,
    SUFFIXES,
    Document,
    find_documents,
    read_file_documents,
)

# About 256 tokens, the input length that small encoders are trained on.
MAX_PASSAGE_CHARS = 1200
# A BEIR record is already a unit of retrieval, so only an unusually long one is split.
MAX_RECORD_CHARS = 8000
_MAX_HEADING_CHARS = 200
_HEADING_OR_FENCE = re.compile(r"^(?: {0,3}(?P<fence>`{3,}|~{3,})|(?P<level>#{1,6})[ \t])(?P<rest>.*)", re.M)
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?P<fields>[\w-]+:(?:.*\n){1,100}?)---[ \t]*\n")
_SEPARATORS = ("\n\n", "\n", ". ", "。", " ")
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese do not put spaces between words.
_UNSPACED_SCRIPT_RANGES = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED_SCRIPT_RANGES}]+")
# `\w` does not match the combining marks that Hebrew, Arabic and Indic scripts use inside words.
_WORD = re.compile(r"[\w\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff]+")
_ASCII_WORD = re.compile(r"\w+", re.ASCII)


class CorpusPassage(NamedTuple):
    document: str
    text: str


def read_passages(path: Path) -> tuple[list[CorpusPassage], list[str]]:
    """Return the passages at `path` in a deterministic order, and the names of the unsupported files."""
    files, skipped_names = find_documents(path)
    passages = [
        passage
        for file in files
        for document in read_file_documents(file)
        for passage in _split_document(document)
    ]
    if not passages:
        hint = f"Specify a directory with {', '.join(SUFFIXES)} files, or a BEIR {BEIR_CORPUS}."
        raise InputError("there is no text to ingest", hint, where=str(path))
    # Sort, so that the knowledge base version does not depend on the order of files or corpus records.
    return sorted(passages, key=lambda passage: passage.document), skipped_names


def split_text(text: str, max_chars: int) -> Iterator[str]:
    """Yield chunks of at most `max_chars`, each split at the strongest separator in its second half."""
    start = 0
    while start < len(text):
        end = start + max_chars
        if end < len(text):
            split_indexes = (
                index + len(separator)
                for separator in _SEPARATORS
                if (index := text.rfind(separator, end - max_chars // 2, end)) > 0
            )
            end = next(split_indexes, end)
        if chunk := text[start:end].strip():
            yield chunk
        start = end


def tokenize_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, with character bigrams for scripts without spaces.

    Stored indexes depend on this function: change it only together with the knowledge base format.
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = unicodedata.normalize("NFKC", text).casefold()
    runs = _UNSPACED_RUN.findall(text)
    bigrams = [run[index : index + 2] for run in runs for index in range(max(1, len(run) - 1))]
    return _WORD.findall(_UNSPACED_RUN.sub(" ", text)) + bigrams


def split_sections(document: Document) -> Iterator[tuple[str, str]]:
    """Yield the title and body of each section of `document`. A Markdown title is the heading path."""
    if document.has_headings:
        yield from _split_markdown_sections(document.text)
    else:
        yield document.title or "", document.text


def _split_document(document: Document) -> Iterator[CorpusPassage]:
    is_record = document.title is not None
    for title, body in split_sections(document):
        chunks = list(split_text(body, MAX_RECORD_CHARS if is_record else MAX_PASSAGE_CHARS))
        if not is_record:
            yield from (CorpusPassage(document.name, _prepend_title(title, chunk)) for chunk in chunks)
            continue
        for chunk in chunks or [""]:
            # PostgreSQL cannot store NUL, which occurs in scraped corpora.
            if text := _prepend_title(title, chunk).replace("\0", " ").strip():
                yield CorpusPassage(document.name, text)


def _split_markdown_sections(markdown: str) -> Iterator[tuple[str, str]]:
    headings: list[tuple[int, str]] = []
    start, open_fence = 0, ""
    # Strip front matter. As a separate passage it would be short, contain no answer and outrank the body
    # text.
    front_matter = _FRONT_MATTER.match(markdown)
    if front_matter and (title := re.search(r"^title:(.{1,200})$", front_matter["fields"], re.M)):
        headings.append((0, title[1].strip(" \t\"'")))
    markdown = markdown[front_matter.end() :] if front_matter else markdown

    def build_section(end: int, next_level: int) -> tuple[str, str]:
        title, body = " > ".join(name for _, name in headings), markdown[start:end]
        is_empty_leaf = headings and next_level <= headings[-1][0] and not body.strip()
        return ("", title) if is_empty_leaf else (title, body)

    for match in _HEADING_OR_FENCE.finditer(markdown):
        if fence_marker := match["fence"]:
            open_fence = (
                fence_marker if not open_fence else "" if fence_marker.startswith(open_fence) else open_fence
            )
        elif not open_fence and len(match["rest"]) <= _MAX_HEADING_CHARS:
            level = len(match["level"])
            yield build_section(match.start(), level)
            headings = [
                *(heading for heading in headings if heading[0] < level),
                (level, match["rest"].strip()),
            ]
            start = match.end()
    yield build_section(len(markdown), 0)


def _prepend_title(title: str, text: str) -> str:
    return f"{title}\n{text}" if title else text
