"""Splits text of an unknown language into sentences.

ICU and sentencex need the language: without it, both split the German "am 3. Oktober". These rules do not
split where a period is ambiguous in any language. Two sentences that are judged together must both hold,
whereas each half of a sentence can hold although the sentence does not.
"""

import re

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern

# It is part of the `method` of each metric that scores sentences. Increase it when the rules change.
SPLITTER_VERSION = 2

# Those of Chinese, Japanese, Indic scripts, Arabic, Urdu, Armenian, Ethiopic, Myanmar, Khmer and Tibetan.
_UNAMBIGUOUS_TERMINATORS = "。！？｡।॥؟۔։።፧။។།"
_CLOSING_MARKS = r"""["'”’“»)\]*_」』）]*+"""
_BOUNDARY = compile_lazy_pattern(
    rf"[\n.!?{_UNAMBIGUOUS_TERMINATORS}](?:(?<=\n)|(?<![.!?])[{_UNAMBIGUOUS_TERMINATORS}]*+{_CLOSING_MARKS}"
    rf"|(?P<closing_marks>{_CLOSING_MARKS})(?:\[\d{{1,3}}\])*+[^\S\n]++(?=\S))"
)
# Abbreviations that can precede a capital letter. One that precedes a digit or a small letter needs no entry.
_ABBREVIATIONS = frozenset(
    """
mr mrs ms dr prof st jr sr mt ft gen col lt sgt capt rev hon gov sen rep vs cf incl excl approx esp dept fig
no nr art abs bzw ca evtl ggf inkl exkl sog vgl zzgl bspw hr fr str mio mrd tsd
mme mlle mm av bd env sra srta dra ud uds avda aprox sig dott ing avv dhr mevr bijv
ul np tzw ул им др проф
""".split()  # noqa: SIM905
)
_MAX_WORD_LENGTH = 12
_LAST_WORD = compile_lazy_pattern(r"(?:[0-9][.,:])?\w*\Z")
# After these English words, a number is no ordinal.
_SENTENCE_OPENER = compile_lazy_pattern(
    r"(?:The|This|That|These|There|They|It|He|She|We|You|Your|Our|I|A|If|For|However|Please|After|Then)\b(?!\.)"
)
_LIST_NUMBER = compile_lazy_pattern(r"\W*\d+\.\W*")
_has_word = re.compile(r"\w").search


def split_sentences(text: str) -> list[str]:
    sentences, start = [], 0
    for boundary in _BOUNDARY.finditer(text):
        if boundary[0][0] not in ".!?" or _is_sentence_end(text, start, boundary):
            sentences.append(text[start : boundary.end()])
            start = boundary.end()
    return [sentence.strip() for sentence in (*sentences, text[start:]) if _has_word(sentence)]


def _is_sentence_end(text: str, sentence_start: int, boundary: re.Match[str]) -> bool:
    next_character, offset = text[boundary.end()], boundary.start()
    if text[offset] != ".":
        return not (boundary["closing_marks"] and next_character.islower())
    last_word = _LAST_WORD.search(text, max(sentence_start, offset - _MAX_WORD_LENGTH), offset)
    assert last_word
    word = last_word[0]
    if word.isdigit() and len(word) <= 2:
        is_list_number = offset - sentence_start < _MAX_WORD_LENGTH and _LIST_NUMBER.fullmatch(
            text, sentence_start, boundary.end()
        )
        return not is_list_number and bool(_SENTENCE_OPENER.match(text, boundary.end()))
    if (len(word) == 1 and word.isalpha()) or word.lower() in _ABBREVIATIONS:
        return False
    # A period after a space is a token of its own, as in tokenized text that has no capital letters.
    return text[offset - 1] == " " or not (
        next_character.islower() or (next_character.isdigit() and len(word) <= 5)
    )
