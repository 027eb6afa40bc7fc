"""Retrieval metrics based on quoted text, so that labels stay valid when the chunking changes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import lru_cache
from itertools import accumulate
from operator import add, or_
from string import digits
from typing import NamedTuple

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.contracts.response import RankedIds, Response
from raghelm_action.contracts.trace import ContextCoverage
from raghelm_action.metrics.metric import MetricFamily
from raghelm_action.metrics.phrases import has_phrase
from raghelm_action.metrics.text import find_offsets, fold_case, normalize_characters

# A shorter substring may occur in two texts by chance.
_MIN_OVERLAP = 16
# Chunkers often put a title before a passage. An overlap that starts after a title must be longer.
_MAX_TITLE_LENGTH = 200
_MIN_OVERLAP_AFTER_TITLE = 32
# A title ends with a blank line, a heading, a line that is too short to be wrapped, or punctuation.
_TITLE_END = compile_lazy_pattern(r"\n\s*\n|^#.*\n|^.{1,49}\n|[.!?:|>\]。：—–]|\s-\s", re.MULTILINE)
# The end of a title may equal this many characters of the quote by chance.
_MAX_TITLE_COINCIDENCE = 3
_MIN_PHRASE_LENGTH = 4
_PREFIX_LENGTH = 8
# With more short quotes, listing a document's substrings is faster than searching it for each quote.
_MAX_SEARCHED_PREFIXES = 500

_LOWER_CASE_TABLE = bytes(range(256)).lower()
_FORMATTING_BYTES = b" \t\n\r\f\v*_`#\\"
_ASCII_BYTES = bytes(range(128))
_MAX_REPLACED_CHARACTERS = 12

# The start and end offsets of a substring of a quote.
Span = tuple[int, int]
# A quote, or a tuple of alternative quotes of which any one matches.
QuoteLabel = str | tuple[str, ...]


class QuoteCoverage(NamedTuple):
    # At index k, from 0: the number of the quotes' characters that the first k passages contain.
    covered_lengths: list[int]
    # The character count of each passage, and the total character count of the quotes.
    passage_lengths: list[int]
    total_length: int

    def get_covered_length(self, k: int) -> int:
        return self.covered_lengths[min(k, len(self.passage_lengths))]


def compact_text(text: str) -> str:
    """Return `text` without case, typography, whitespace and Markdown markup,
    all of which chunkers change.
    """
    if not text.isascii():
        text = _fold_non_ascii(text)
    return text.encode(errors="replace").translate(_LOWER_CASE_TABLE, _FORMATTING_BYTES).decode()


def _fold_non_ascii(text: str) -> str:
    """Normalize and case-fold the non-ASCII characters of `text`.

    Most passages have few distinct ones, and replacing those is many times faster than translating the whole
    text.
    """
    non_ascii_chars = set(text.encode(errors="replace").translate(None, _ASCII_BYTES).decode())
    if len(non_ascii_chars) > _MAX_REPLACED_CHARACTERS or any(
        "\u0300" <= char <= "\u036f" for char in non_ascii_chars
    ):
        return "".join(fold_case(normalize_characters(text)).split())
    for char in non_ascii_chars:
        text = text.replace(char, _fold_character(char))
    return text


@lru_cache(maxsize=4096)
def _fold_character(char: str) -> str:
    return fold_case(normalize_characters(char)).strip()


def _find_full_match(quote: str, raw_quote: str, passages: Iterable[str], texts: Sequence[str]) -> int | None:
    """Return the index of the first of `passages` that contains all of `quote`, or None.

    A number in `quote` may be part of a longer one, as 5 is of 45. Where that is possible, `raw_quote` must
    also match as a phrase in `texts`.
    """
    is_short_numeric = len(quote) < _MIN_OVERLAP_AFTER_TITLE and any(map(str.isnumeric, quote))
    for index, passage in enumerate(passages):
        if (start := passage.find(quote)) < 0:
            continue
        end = start + len(quote)
        may_split_number = (
            is_short_numeric
            or (quote[:1].isnumeric() and passage[max(0, start - 2) : start].rstrip(".,")[-1:].isnumeric())
            or (quote[-1:].isnumeric() and passage[end : end + 2].lstrip(".,")[:1].isnumeric())
        )
        if not may_split_number or has_phrase(texts[index], raw_quote, in_ranges=True):
            return index
    return None


def _find_overlaps(quote: str, passage: str) -> Iterator[tuple[int, Span]]:
    """Yield the spans of `quote` that `passage` may contain because a chunk boundary is inside the quote.

    Each comes with the number of characters before it that must be a title.
    """
    if min(len(quote), len(passage)) < _MIN_OVERLAP:
        return
    # The passage ends inside the quote.
    for offset in find_offsets(quote, passage[-_MIN_OVERLAP:]):
        end = offset + _MIN_OVERLAP
        overlap = _compute_common_suffix_length(quote[:end], passage)
        yield 0 if overlap == end else len(passage) - overlap, (end - overlap, end)
    # The passage starts inside the quote.
    for offset in find_offsets(passage[: len(quote) + _MAX_TITLE_LENGTH], quote[-_MIN_OVERLAP:]):
        end = offset + _MIN_OVERLAP
        overlap = _compute_common_suffix_length(quote, passage[:end])
        yield end - overlap, (len(quote) - overlap, len(quote))


def _ends_title(text: str, length: int) -> bool:
    """Return whether a separator follows the first `length` compact characters of `text`."""
    for title_end in _TITLE_END.finditer(text, 0, 2 * _MAX_TITLE_LENGTH):
        # A colon that the quote also has follows a label, as in "Interns: not eligible".
        max_coincidence = 0 if title_end[0] in ":：|" else _MAX_TITLE_COINCIDENCE
        if 0 <= len(compact_text(text[: title_end.end()])) - length <= max_coincidence:
            return True
    return False


def _is_shared_title(title: str, quote: str, passages: Sequence[str]) -> bool:
    """Return whether several of `passages` start with `title`, apart from a trailing chunk number."""
    prefix = title.rstrip(digits)
    return (
        len(prefix) >= _MIN_OVERLAP
        and prefix[:_MIN_PHRASE_LENGTH] != quote[:_MIN_PHRASE_LENGTH]
        and len({passage for passage in passages if passage.startswith(prefix)}) > 1
    )


def _compute_common_suffix_length(left: str, right: str) -> int:
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if left.endswith(right[-middle:]) else (low, middle - 1)
    return low


def _find_partial_matches(
    quote: str, all_passages: Sequence[str], texts: Sequence[str], passage_count: int | None
) -> Iterator[tuple[int, Span]]:
    """Yield (passage index, span of `quote`) for each partial match in the first `passage_count` passages.

    Only a title may precede a match, because other text replaces the start of the quote and may reverse its
    meaning. A fragment that is no match by itself counts if it continues a match in another passage.
    """
    passages = all_passages[:passage_count]
    matches = [
        (index, (start, end))
        for index, passage in enumerate(passages)
        for title_length, (start, end) in _find_overlaps(quote, passage)
        if title_length == 0
        or (
            title_length <= _MAX_TITLE_LENGTH
            and end - start >= _MIN_OVERLAP_AFTER_TITLE
            and (
                _ends_title(texts[index], title_length)
                or _is_shared_title(passage[:title_length], quote, all_passages)
            )
        )
    ]
    yield from matches
    for index, (start, end) in matches:
        for other_index, passage in enumerate(passages):
            if other_index == index:
                continue
            if 0 < start < _MIN_OVERLAP and passage.endswith(quote[:start]):
                yield max(index, other_index), (0, start)
            if continued_end := _find_continuation(quote, end, passage):
                yield max(index, other_index), (end, continued_end)


def _find_continuation(quote: str, start: int, passage: str) -> int | None:
    """Return the offset up to which `passage`, after any title, continues `quote` from `start`, or None."""
    remainder = quote[start:]
    head = remainder[:_MIN_OVERLAP_AFTER_TITLE]
    if not head or (offset := passage.find(head, 0, _MAX_TITLE_LENGTH + len(head))) < 0:
        return None
    continuation = passage[offset : offset + len(remainder)]
    return start + len(continuation) if remainder.startswith(continuation) else None


# The same passages are retrieved many times in one run.
_compact_passage = lru_cache(maxsize=2048)(compact_text)


def _count_covered_characters(
    quote: str, raw_quote: str, passages: Sequence[str], texts: Sequence[str]
) -> Iterator[int]:
    """Yield the number of characters of `quote` in the first k of `passages`, for each k from 1."""
    full_match_index = _find_full_match(quote, raw_quote, passages, texts)
    # One bit for each character of the quote.
    bitmasks = [0] * len(passages)
    if full_match_index is not None:
        bitmasks[full_match_index] = (1 << len(quote)) - 1
    for index, (start, end) in _find_partial_matches(quote, passages, texts, full_match_index):
        bitmasks[index] |= (1 << end) - (1 << start)
    return map(int.bit_count, accumulate(bitmasks, or_))


def get_alternatives(label: QuoteLabel) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else label


# Cached because the scores and then the trace need the same result.
@lru_cache(maxsize=2)
def _compute_quote_coverage(labels: tuple[QuoteLabel, ...], texts: tuple[str, ...]) -> QuoteCoverage:
    passages = list(map(_compact_passage, texts))
    covered_lengths, total_length = [0] * len(passages), 0
    for label in dict.fromkeys(labels):
        quotes = {
            quote: raw_quote for raw_quote in get_alternatives(label) if (quote := compact_text(raw_quote))
        }
        # A label's weight is the length of its first alternative, whichever alternative matches.
        weight = len(next(iter(quotes), ""))
        best_counts = [0] * len(passages)
        for quote, raw_quote in quotes.items():
            counts = _count_covered_characters(quote, raw_quote, passages, texts)
            best_counts = [
                max(best_count, count * weight // len(quote))
                for best_count, count in zip(best_counts, counts, strict=True)
            ]
        covered_lengths, total_length = (
            list(map(add, covered_lengths, best_counts, strict=True)),
            total_length + weight,
        )
    return QuoteCoverage([0, *covered_lengths], list(map(len, passages)), total_length)


def _get_passage_texts(response: Response) -> Sequence[str] | None:
    """Return the passages' texts in rank order. A passage with no text keeps its rank, as an empty string."""
    if response.retrieved and not isinstance(response.retrieved, RankedIds):
        texts = [passage.text or "" for passage in response.retrieved]
        if any(texts):
            return texts
    return response.contexts


def _prepare_quote_coverage(case: Case, response: Response, _: object) -> QuoteCoverage | None:
    texts = _get_passage_texts(response)
    return None if texts is None else _compute_quote_coverage(case.relevant_text, tuple(texts))


QUOTE_FAMILY = MetricFamily("relevant_text", lambda case: case.relevant_text, None, _prepare_quote_coverage)

CUTOFF_METRICS: dict[str, Callable[[QuoteCoverage, int], float]] = {
    "text_recall": lambda coverage, k: coverage.get_covered_length(k) / (coverage.total_length or 1),
    "text_precision": lambda coverage, k: min(
        1.0, coverage.get_covered_length(k) / (sum(coverage.passage_lengths[:k]) or 1)
    ),
}


def compute_context_coverage(case: Case, response: Response) -> ContextCoverage | None:
    """Return how much of `case.relevant_text`, or else of the expected phrases, is in `response.contexts`."""
    texts = response.contexts
    if texts is None or case.turns:
        return None
    if case.relevant_text:
        coverage = _compute_quote_coverage(case.relevant_text, tuple(texts))
        covered_length = coverage.covered_lengths[-1]
        return ContextCoverage(
            kind="quotes",
            share=covered_length / (coverage.total_length or 1),
            rank=coverage.covered_lengths.index(covered_length) or None,
        )
    labels = map(get_alternatives, case.contains or [case.contains_any or case.expected_answers])
    ranks = [
        _find_first_rank(alternatives, texts)
        for alternatives in labels
        if alternatives and all(map(_is_distinctive, alternatives))
    ]
    if not ranks:
        return None
    matched_ranks = [rank for rank in ranks if rank]
    return ContextCoverage(
        kind="phrases", share=len(matched_ranks) / len(ranks), rank=max(matched_ranks, default=None)
    )


def _is_distinctive(phrase: str) -> bool:
    """Return whether `phrase` is long enough to be evidence. Any passage may contain "yes" or "no"."""
    return len(phrase) >= _MIN_PHRASE_LENGTH


def _find_first_rank(phrases: Sequence[str], texts: Sequence[str]) -> int | None:
    indexes = (
        _find_full_match(compact_text(phrase), phrase, map(_compact_passage, texts), texts)
        for phrase in phrases
    )
    return min((index + 1 for index in indexes if index is not None), default=None)


class QuoteFinder:
    """Finds which of many quotes occur in a document, in one scan of the document."""

    def __init__(self, quotes: Iterable[str]) -> None:
        self._raw_quotes: dict[str, set[str]] = {}
        for raw_quote in quotes:
            self._raw_quotes.setdefault(compact_text(raw_quote), set()).add(raw_quote)
        # In any occurrence of a long quote, one of its first `step` shingles starts at a multiple of `step`.
        self._long_quotes_by_shingle: dict[str, list[tuple[str, int]]] = {}
        self._short_quotes_by_prefix: dict[str, list[str]] = {}
        for quote in self._raw_quotes:
            if len(quote) < 2 * _MIN_OVERLAP:
                self._short_quotes_by_prefix.setdefault(quote[:_PREFIX_LENGTH], []).append(quote)
                continue
            for offset in range(_MIN_OVERLAP):
                shingle = quote[offset : offset + _MIN_OVERLAP]
                self._long_quotes_by_shingle.setdefault(shingle, []).append((quote, offset))
        self._prefix_lengths = set(map(len, self._short_quotes_by_prefix))

    def find_quotes(self, document: str) -> set[str]:
        text, step = compact_text(document), _MIN_OVERLAP
        prefixes: Set[str] = self._short_quotes_by_prefix.keys()
        if len(prefixes) > _MAX_SEARCHED_PREFIXES:
            prefixes &= {
                text[start : start + length] for length in self._prefix_lengths for start in range(len(text))
            }
        quotes = {
            quote for prefix in prefixes for quote in self._short_quotes_by_prefix[prefix] if quote in text
        }
        for start in range(0, len(text), step):
            for quote, offset in self._long_quotes_by_shingle.get(text[start : start + step], ()):
                if text.startswith(quote, start - offset):
                    quotes.add(quote)
        return {raw_quote for quote in quotes for raw_quote in self._raw_quotes[quote]}


def find_absent_quotes(quotes: Iterable[str], documents: Iterable[str]) -> set[str]:
    """Return the `quotes` that occur in none of `documents`."""
    finder = QuoteFinder(absent_quotes := set(quotes))
    for document in documents:
        absent_quotes -= finder.find_quotes(document)
        if not absent_quotes:
            break
    return absent_quotes
