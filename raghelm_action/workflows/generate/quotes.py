"""Extracts and indexes the sentences of a corpus from which questions can be generated."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import PurePosixPath

from raghelm_action.contracts.digests import hash_text
from raghelm_action.corpus.documents import Document
from raghelm_action.corpus.passages import split_sections, tokenize_words
from raghelm_action.metrics.sentences import split_sentences
from raghelm_action.metrics.text import extract_numbers

_MAX_QUOTE_LENGTH = 600
_MAX_ALTERNATIVES = 10
# The most sentences that are compared with one question, so that time is linear in the number of cases.
_MAX_CANDIDATES = 500
# The minimum weighted fraction of a question's subject words that an alternative sentence must contain.
_MIN_SUBJECT_OVERLAP = 0.8
_CODE_OR_COMMENT = re.compile(r"^[ \t]*(`{3,}|~{3,}).*?(^[ \t]*\1|\Z)|<!--.*?(-->|\Z)", re.M | re.S)
# A blank line, a list or blockquote marker, or a line that is a table row, an HTML tag or a horizontal rule.
_BLOCK_SEPARATOR = re.compile(r"\n[ \t]*(?:(?=\n)|(?:[-*+•]|\d{1,3}[.)])[ \t]|>|[|<].*|[-=~^]{3,}.*)")
_SENTENCE_END = re.compile(r"[.!。！।][\"'”’)\]*_]*$")


@dataclass(frozen=True, slots=True)
class Quote:
    document: str
    # The headings above the sentence, or the document's name if there are none.
    topic: str
    text: str


class QuoteIndex:
    """The distinct sentences of a corpus. Any prefix of `ordered`, a seeded order, spans the corpus."""

    def __init__(self, documents: Sequence[Document], seed: int) -> None:
        self.by_text: dict[str, Quote] = {}
        for document in documents:
            for quote in _extract_quotes(document):
                self.by_text.setdefault(quote.text, quote)
        self._quotes = list(self.by_text.values())
        self._positions = {quote: position for position, quote in enumerate(self._quotes)}
        self._positions_by_word: dict[str, list[int]] = defaultdict(list)
        for position, quote in enumerate(self._quotes):
            for word in _get_quote_and_topic_words(quote):
                self._positions_by_word[word].append(position)
        self.ordered = _interleave_documents(self._quotes, seed)

    def get_next_quote(self, quote: Quote) -> Quote | None:
        """Return the sentence after `quote` under the same heading, or None."""
        for next_quote in self._quotes[self._positions[quote] + 1 : self._positions[quote] + 2]:
            if (next_quote.document, next_quote.topic) == (quote.document, quote.topic):
                return next_quote
        return None

    def find_alternatives(self, quote: Quote, question: str, answer: str) -> list[str]:
        """Return other sentences than `quote` that contain `answer` and the subject words of `question`."""
        answer_words = set(tokenize_words(answer))
        # Weight words by inverse frequency: rare words identify the subject, and words like "the" do not.
        subject_weights = {
            word: math.log(1 + len(self._quotes) / len(self._positions_by_word[word])) ** 2
            for word in _get_quote_and_topic_words(quote).intersection(tokenize_words(question))
            - answer_words
            if word in self._positions_by_word
        }
        matches = []
        for position in self._find_candidates(answer_words, subject_weights):
            other = self._quotes[position]
            other_words = _get_quote_and_topic_words(other)
            overlap = math.fsum(
                subject_weights[word] for word in other_words & subject_weights.keys()
            ) / math.fsum(subject_weights.values())
            if (
                other.text != quote.text
                and overlap >= _MIN_SUBJECT_OVERLAP
                and contains_answer(other.text, answer)
            ):
                matches.append((-overlap, other.text))
        return [text for _, text in sorted(matches)[:_MAX_ALTERNATIVES]]

    def _find_candidates(self, answer_words: set[str], subject_weights: dict[str, float]) -> set[int]:
        """Return the positions of the sentences that can have `answer_words` and enough subject words."""
        # A sentence that lacks each of the rarest subject words cannot reach the minimum overlap.
        subject_postings: list[list[int]] = []
        remaining_weight = total_weight = math.fsum(subject_weights.values())
        for word in sorted(subject_weights, key=lambda word: (-subject_weights[word], word)):
            if remaining_weight >= _MIN_SUBJECT_OVERLAP * total_weight - 1e-9:
                subject_postings.append(self._positions_by_word[word])
                remaining_weight -= subject_weights[word]
        answer_postings = ([self._positions_by_word.get(word, [])] for word in sorted(answer_words))
        shortest = min([subject_postings, *answer_postings], key=lambda postings: sum(map(len, postings)))
        return set(islice(chain.from_iterable(shortest), _MAX_CANDIDATES))


def contains_answer(text: str, answer: str) -> bool:
    """Return whether `text` has every word of `answer`, in any order.

    Numbers must match exactly: 2.5 does not contain 5.
    """
    answer_words = set(tokenize_words(answer))
    return (
        bool(answer_words)
        and answer_words <= set(tokenize_words(text))
        and set(extract_numbers(answer)) <= set(extract_numbers(text))
    )


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _get_quote_and_topic_words(quote: Quote) -> set[str]:
    return set(tokenize_words(f"{quote.topic} {quote.text}"))


def _extract_quotes(document: Document) -> Iterator[Quote]:
    name = re.sub(r"[-_]+", " ", PurePosixPath(document.name).stem)
    for title, body in split_sections(
        document if document.prose is None else document._replace(text=document.prose)
    ):
        for block in _BLOCK_SEPARATOR.split("\n" + _CODE_OR_COMMENT.sub("\n\n", body)):
            for text in split_sentences(collapse_whitespace(block)):
                if _is_statement(text):
                    yield Quote(document.name, title or name, text)


def _is_statement(text: str) -> bool:
    if len(text) > _MAX_QUOTE_LENGTH or text.endswith(("?", "？", ":", "：")):
        return False
    # Require more words without a final period: the text may be a list item, but also a caption or a menu.
    min_words = 4 if _SENTENCE_END.search(text) else 8
    return len(tokenize_words(text)) >= min_words and sum(map(str.isalpha, text)) >= 0.4 * len(text)


def _interleave_documents(quotes: list[Quote], seed: int) -> list[Quote]:
    """Return `quotes` in a pseudo-random order determined by `seed`.

    Each document's fraction of a prefix grows with the square root of its length, so that one long document
    does not dominate.
    """

    def hash_to_unit_interval(text: str) -> float:
        return int(hash_text(f"{seed} {text}")[:12], 16) / 16**12

    lengths, taken_counts = Counter(quote.document for quote in quotes), Counter[str]()
    sort_keys = {}
    for quote in sorted(quotes, key=lambda quote: hash_to_unit_interval(quote.text)):
        name = quote.document
        sort_keys[quote] = (taken_counts[name] + hash_to_unit_interval(name)) / math.sqrt(lengths[name])
        taken_counts[name] += 1
    return sorted(quotes, key=sort_keys.__getitem__)
