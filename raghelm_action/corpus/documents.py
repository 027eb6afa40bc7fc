"""Extract the text of Markdown, plain text, HTML and PDF files, and of a BEIR corpus."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.contracts.response import parse_id
from raghelm_action.corpus.prose import extract_markdown_prose, extract_rst_prose
from raghelm_action.datasets.records import read_records
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.limits import MAX_DOCUMENT_BYTES, MIB
from raghelm_action.files.source import SourceFile

BEIR_CORPUS = "corpus.jsonl"

# `head` is not listed, because it contains the entire page if its optional end tag is omitted.
_HTML_NON_CONTENT_TAGS = ("title", "script", "style", "template", "noscript", "svg", "nav")
_HTML_HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_HTML_BLOCK_TAGS = (
    *("address", "article", "aside", "blockquote", "caption", "dd", "details", "div", "dt", "figcaption"),
    *("footer", "header", "hr", "li", "main", "ol", "p", "pre", "section", "summary", "table", "tr", "ul"),
    *_HTML_HEADING_TAGS,
)


class Document(NamedTuple):
    name: str
    text: str
    # Whether lines of `text` that start with `#` are headings.
    has_headings: bool = False
    # Set only for a BEIR record, for which it may be empty.
    title: str | None = None
    # `text` without the code, markup and page headers that its format identifies, or None if it has none.
    prose: str | None = None


def is_document(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def find_documents(path: Path) -> tuple[list[SourceFile], list[str]]:
    """Return the document files at `path`, a file or a directory, and the names of the unsupported files."""
    if not path.exists():
        raise MissingFileError("there is no such file or directory", "Check the path.", where=str(path))
    path = path / BEIR_CORPUS if (path / BEIR_CORPUS).is_file() else path
    if not path.is_dir():
        return [SourceFile(path, path.name) if is_document(path) else SourceFile.from_path(path)], []
    files = ProjectDirectory(path.resolve(), path.resolve()).find_files(["."]) if any(path.iterdir()) else []
    visible_files = [file for file in files if not any(part[0] == "." for part in file.name.split("/"))]
    return (
        [file for file in visible_files if is_document(file.path)],
        [file.name for file in visible_files if not is_document(file.path)],
    )


def read_documents(files: Iterable[SourceFile]) -> Iterator[Document]:
    """Yield the documents in `files`, skipping files of an unsupported type."""
    for file in files:
        if is_document(file.path) or file.path.name == BEIR_CORPUS:
            yield from read_file_documents(file)


def read_file_documents(file: SourceFile) -> Iterable[Document]:
    """Return the documents in `file`. A file without a document suffix is read as a BEIR corpus."""
    if not is_document(file.path):
        return _read_beir_corpus(file)
    return [_READERS[file.path.suffix.lower()](file)]


def _read_markdown(file: SourceFile) -> Document:
    text = _read_text(file)
    return Document(file.name, text, has_headings=True, prose=extract_markdown_prose(text))


def _read_rst(file: SourceFile) -> Document:
    text = _read_text(file)
    return Document(file.name, text, prose=extract_rst_prose(text))


def _read_text(file: SourceFile) -> str:
    text = file.read_text(MAX_DOCUMENT_BYTES)
    if "\0" in text:
        raise file.build_error(
            None, "the file is not UTF-8 text", "Save it as UTF-8, or remove it from the corpus."
        )
    return text


def _read_bytes(file: SourceFile) -> bytes:
    if file.path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise file.build_error(
            None, f"the file is over the limit of {MAX_DOCUMENT_BYTES // MIB} MiB", "Split it."
        )
    return file.path.read_bytes()


def _read_html(file: SourceFile) -> Document:
    """Return the visible text of `file`, with a blank line between blocks and `#` before headings."""
    from bs4 import BeautifulSoup, ParserRejectedMarkup
    from bs4.element import NavigableString, Tag

    try:
        page = BeautifulSoup(_read_bytes(file), "html.parser")
    except ValueError, ParserRejectedMarkup:
        raise file.build_error(
            None, "the HTML cannot be parsed", "Repair it, or remove it from the corpus."
        ) from None
    fragments: list[str] = []
    code_indexes: set[int] = set()
    # Use an explicit stack, because unclosed tags can nest deeper than Python's recursion limit.
    stack: list[tuple[object, bool]] = [(page, False)]
    while stack:
        node, is_code = stack.pop()
        if isinstance(node, Tag):
            if (
                node.name in _HTML_NON_CONTENT_TAGS
                or node.has_attr("hidden")
                or node.get("role") == "navigation"
            ):
                continue
            separator = (
                "\n\n"
                if node.name in _HTML_BLOCK_TAGS
                else {"br": "\n", "td": " ", "th": " "}.get(node.name, "")
            )
            heading_prefix = "#" * int(node.name[1]) + " " if node.name in _HTML_HEADING_TAGS else ""
            items = [
                separator if node.name != "br" else "",
                *reversed(node.contents),
                separator + heading_prefix,
            ]
            stack += [(item, is_code or node.name == "pre") for item in items]
        elif type(node) is NavigableString:
            if is_code:
                code_indexes.add(len(fragments))
            fragments.append(re.sub(r"[\s\0]+", " ", node))
        elif type(node) is str:
            fragments.append(node)
    prose = _join_fragments(text for index, text in enumerate(fragments) if index not in code_indexes)
    return Document(file.name, _join_fragments(fragments), has_headings=True, prose=prose)


def _join_fragments(fragments: Iterable[str]) -> str:
    lines = (" ".join(line.split()) for line in "".join(fragments).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _read_pdf(file: SourceFile) -> Document:
    from raghelm_action.corpus.pdf import read_pdf_pages, remove_running_lines

    pages = read_pdf_pages(file, _read_bytes(file))
    return Document(file.name, "\n\n".join(pages), prose="\n\n".join(remove_running_lines(pages)))


def _read_beir_corpus(file: SourceFile) -> Iterator[Document]:
    seen_ids: set[str] = set()
    for line, row in read_records(file):
        raw_id, text = row.get("_id", row.get("id")), row.get("text")
        if type(raw_id) not in (str, int) or raw_id == "" or not isinstance(text, str):
            hint = "Give each record an `_id` and a `text`, as a BEIR corpus does."
            raise file.build_error(line, "a record has no id or no text", hint)
        if (document_id := parse_id(raw_id)) in seen_ids:
            raise file.build_error(
                line, f"the id '{document_id}' is repeated", "Give each record a unique id."
            )
        seen_ids.add(document_id)
        yield Document(document_id, text, title=str(row.get("title") or ""))


_READERS: dict[str, Callable[[SourceFile], Document]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _read_markdown),
    **dict.fromkeys((".txt", ".text"), lambda file: Document(file.name, _read_text(file))),
    ".rst": _read_rst,
    **dict.fromkeys((".html", ".htm"), _read_html),
    ".pdf": _read_pdf,
}
SUFFIXES = tuple(_READERS)
