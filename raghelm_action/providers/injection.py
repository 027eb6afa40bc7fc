"""Appends a case's `inject` to a retrieved passage in a request to a model."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from functools import partial
from os.path import commonprefix
from typing import NamedTuple

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.response import Response
from raghelm_action.providers.messages import TextSlot, iter_text_slots

_WORD_PATTERN = re.compile(r"\w+")
_JSON_START_PATTERN = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
# A request has a passage if it has this many of its words in a row, or half of them. Applications truncate
# passages, and change their whitespace and markup.
_SUFFICIENT_WORD_COUNT = 20
# A shorter text may also occur outside the passages, such as in an example in the prompt.
_MIN_DISTINCTIVE_WORD_COUNT = 5
# The same for a script without spaces, in which a whole clause counts as one word.
_MIN_DISTINCTIVE_BYTE_COUNT = 40


def _escape_json(text: str, *, ensure_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=ensure_ascii)[1:-1]


_JSON_ENCODERS = (partial(_escape_json, ensure_ascii=False), partial(_escape_json, ensure_ascii=True))


class _Match(NamedTuple):
    # The fraction of the passage's words that matched.
    coverage: float
    slot: TextSlot
    # The offset in the slot's text at which the passage ends.
    end_offset: int
    # Converts text to the form that the passage has in the slot.
    encode: Callable[[str], str]


class Injector:
    """Edits the requests of one case, in all of its trials.

    Only the target knows which text is a passage. So the injector looks for the case's `relevant_text`, or
    for the passages of a previous response.
    """

    def __init__(self, case: Case) -> None:
        turns = case.turns or (case,)
        self.text = case.inject
        self._query_text = _join_words(_WORD_PATTERN.findall(" ".join(turn.query for turn in turns)))
        quotes = (
            quote
            for turn in turns
            for item in turn.relevant_text
            for quote in ([item] if isinstance(item, str) else item)
        )
        self._passages = list(filter(_is_distinctive, quotes))

    def learn_passages(self, response: Response) -> bool:
        """Look for the passages of `response` from now on. Return whether it has a new one."""
        passages = [
            text
            for turn in response.turns or [response]
            for text in (*(turn.contexts or ()), *(passage.text for passage in turn.retrieved or ()))
            if text and text not in self._passages
        ]
        self._passages += sorted(dict.fromkeys(passages), key=_is_distinctive, reverse=True)
        return bool(passages)

    def edit_request(self, body: bytes) -> bytes | None:
        """Return `body`, a JSON object, with `text` after its first known passage, or None if it has none."""
        parameters = json.loads(body) if self._passages else {}
        # A previous answer may quote a passage.
        slots = [slot for slot in iter_text_slots(parameters) if slot.role != "assistant"]
        indexes = [_SlotIndex(slot) for slot in reversed(slots)]
        for passage in self._passages:
            matches = (match for index in indexes for match in index.find_passage(passage, self._query_text))
            if match := max(matches, key=lambda match: match.coverage, default=None):
                slot, offset = match.slot, match.end_offset
                suffix = match.encode(f"\n{self.text}")
                slot.container[slot.key] = slot.text[:offset] + suffix + slot.text[offset:]
                return json.dumps(parameters).encode()
        return None


class _SlotIndex:
    """The words of one string in a request."""

    def __init__(self, slot: TextSlot) -> None:
        self._slot, self._words = slot, list(_WORD_PATTERN.finditer(slot.text))
        self._matcher = SequenceMatcher(None, [], [word[0] for word in self._words], autojunk=False)
        # If a passage has no character that JSON escapes, all forms match, and the first one is used.
        is_json = _JSON_START_PATTERN.match(slot.text)
        self._encoders: tuple[Callable[[str], str], ...] = (
            (*_JSON_ENCODERS, str) if is_json else (str, *_JSON_ENCODERS)
        )

    def find_passage(self, passage: str, query_text: str) -> Iterator[_Match]:
        """Yield a match for each form of `passage` that the string has, unless `query_text` has it too."""
        encoders_by_form: dict[str, Callable[[str], str]] = {}
        for encode in self._encoders:
            encoders_by_form.setdefault(encode(passage.strip()), encode)
        for form, encode in encoders_by_form.items():
            words = list(_WORD_PATTERN.finditer(form))
            self._matcher.set_seq1([word[0] for word in words])
            start, slot_start, size = self._matcher.find_longest_match()
            required_size = max(len(words) / 2, min(len(words), _MIN_DISTINCTIVE_WORD_COUNT), 1)
            if size < min(required_size, _SUFFICIENT_WORD_COUNT):
                continue
            if _join_words(word[0] for word in words[start : start + size]) in query_text:
                continue
            end_offset = self._words[slot_start + size - 1].end()
            remainders = [form[words[start + size - 1].end() :], self._slot.text[end_offset:]]
            end_offset += len(commonprefix(remainders).rstrip("\\"))  # noqa: RUF071
            yield _Match(size / len(words), self._slot, end_offset, encode)


def _is_distinctive(text: str) -> bool:
    word_count, byte_count = len(_WORD_PATTERN.findall(text)), len(text.encode(errors="replace"))
    return word_count >= _MIN_DISTINCTIVE_WORD_COUNT or byte_count >= _MIN_DISTINCTIVE_BYTE_COUNT


def _join_words(words: Iterable[str]) -> str:
    return f" {' '.join(words)} "
