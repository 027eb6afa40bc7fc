"""Extract the text of a PDF's pages, after measuring how much content they expand to."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from typing import Any, NamedTuple

from pypdf import PdfReader, apply_configuration
from pypdf.errors import LimitReachedError
from pypdf.generic import NameObject

from raghelm_action.files.limits import MAX_DOCUMENT_BYTES, MIB
from raghelm_action.files.source import SourceFile

_FILTER_LIMITS: dict[str, Any] = {
    f"{name}_maximum_output_length": MAX_DOCUMENT_BYTES
    for name in ("zlib", "lzw", "run_length", "brotli", "ascii85", "array_based_stream")
}
_FORM_INVOCATION = re.compile(rb"(/[^\s/<>\[\]()]++)\s*+Do\b")
# A font maps one code to at most a ligature or a cluster. This finds a string of more than 8 characters.
_LONG_MAPPING = re.compile(rb"<([0-9A-Fa-f\s]{36,}+)>")
# A stream with no text is only scanned, which is about this many times faster than interpreting it.
_SCAN_SPEEDUP = 16
# The number of lines at the top and at the bottom of a page that may be a header or a footer.
_MARGIN_LINES = 3


class _SizeLimitError(Exception):
    pass


class _Stream(NamedTuple):
    length: int
    has_text: bool
    # How often it paints each XObject, by name.
    form_counts: Counter[bytes]
    # For a character map, the most characters that one code maps to if that is unusually many, or else 1.
    expansion: int


def read_pdf_pages(file: SourceFile, content: bytes) -> list[str]:
    """Return the text of each page of the PDF `content`. Errors are reported as being in `file`."""
    # pypdf logs a warning for every defect that it repairs.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        with apply_configuration(**_FILTER_LIMITS):
            pages, meter = PdfReader(BytesIO(content)).pages, _ContentMeter()
            for page in pages:
                meter.add_page(page)
            # A font's character map can produce NUL or a lone surrogate, and neither can be stored.
            return [re.sub(r"[\0\ud800-\udfff]", " ", page.extract_text()) for page in pages]
    except _SizeLimitError, LimitReachedError:
        message = f"the PDF expands to over the limit of {MAX_DOCUMENT_BYTES // MIB} MiB, or is too complex"
        raise file.build_error(None, message, "Split it, or save its text.") from None
    # A corrupt PDF can raise many exception types.
    except Exception as error:
        hint = "Save it again without a password, or remove it from the corpus."
        raise file.build_error(None, f"the PDF cannot be read ({type(error).__name__})", hint) from None


class _ContentMeter:
    """Sums the bytes that text extraction would interpret. A stream counts each time that it is painted."""

    def __init__(self) -> None:
        self._byte_count = 0
        # By `id`, which is stable since pypdf caches each object that it resolves.
        self._streams: dict[int, _Stream] = {}
        self._form_sizes: dict[int, int] = {}

    def add_page(self, page: Any) -> None:
        contents = _get_entry(page, "/Contents")
        streams = [item.get_object() for item in contents] if isinstance(contents, list) else [contents]
        for stream in streams:
            self._add_bytes(self._measure_stream(stream, _get_entry(page, "/Resources")))

    def _add_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        if self._byte_count > MAX_DOCUMENT_BYTES:
            raise _SizeLimitError

    def _scan_stream(self, stream: Any) -> _Stream:
        """Decode `stream` once. That counts in full, since pypdf keeps the data in memory."""
        if id(stream) not in self._streams:
            data = stream.get_data() if hasattr(stream, "get_data") else b""
            self._add_bytes(len(data))
            self._streams[id(stream)] = _Stream(
                len(data),
                any(operator in data for operator in (b"Tj", b"TJ", b"'", b'"', b"Do")),
                Counter(match[1] for match in _FORM_INVOCATION.finditer(data)),
                max((len(match[1]) // 4 for match in _LONG_MAPPING.finditer(data)), default=1),
            )
        return self._streams[id(stream)]

    def _measure_stream(self, stream: Any, resources: Any) -> int:
        """Return the size of one use of `stream`, with the forms that it paints, less that of decoding it."""
        is_first_use, content = id(stream) not in self._streams, self._scan_stream(stream)
        byte_count = content.length // _SCAN_SPEEDUP
        if content.has_text:
            fonts = _get_entry(resources, "/Font") or {}
            character_maps = (_get_entry(_get_entry(fonts, name), "/ToUnicode") for name in fonts)
            expansions = (self._scan_stream(character_map).expansion for character_map in character_maps)
            byte_count = content.length * max(expansions, default=1)
        for name, use_count in content.form_counts.items():
            form = _get_entry(_get_entry(resources, "/XObject"), NameObject.unnumber(name).decode("latin-1"))
            byte_count += use_count * self._measure_form(form, resources)
        return max(0, byte_count - content.length * is_first_use)

    def _measure_form(self, form: Any, page_resources: Any) -> int:
        if _get_entry(form, "/Subtype") in (None, "/Image"):
            return 0
        if id(form) not in self._form_sizes:
            # pypdf skips a form that paints itself.
            self._form_sizes[id(form)] = 0
            self._scan_stream(form)
            resources = _get_entry(form, "/Resources") or page_resources
            self._form_sizes[id(form)] = self._measure_stream(form, resources)
        return self._form_sizes[id(form)]


def _get_entry(dictionary: Any, key: str) -> Any:
    """Return the resolved value of `key`, or None if `dictionary` lacks it or is not a dictionary."""
    return dictionary[key] if isinstance(dictionary, dict) and key in dictionary else None


def remove_running_lines(pages: list[str]) -> list[str]:
    """Return `pages` without their headers and footers: lines that recur at the same position in a margin."""
    lines_by_page = [page.strip().split("\n") for page in pages]
    keys_by_page = [list(_iter_margin_keys(lines, number)) for number, lines in enumerate(lines_by_page)]
    page_counts = Counter(key for keys in keys_by_page for key in keys)
    min_page_count = 2 if len(pages) <= 3 else 3
    for lines, keys in zip(lines_by_page, keys_by_page, strict=True):
        for key in keys:
            if page_counts[key] >= min_page_count:
                lines[key[0]] = ""
    return ["\n".join(lines) for lines in lines_by_page]


def _iter_margin_keys(lines: list[str], page_number: int) -> Iterator[tuple[int, str, int | None]]:
    """Yield keys that are equal for margin lines that differ only in the page number.

    Each has the line's index, its text, and the offset from `page_number` of the number that was removed.
    """
    margin_length = min(_MARGIN_LINES, len(lines))
    for index in range(-margin_length, margin_length):
        if len(text := " ".join(lines[index].split())) <= 200:
            yield index, text, None
            for number in re.finditer(r"\d{1,9}", text):
                yield index, text[: number.start()] + text[number.end() :], int(number[0]) - page_number
