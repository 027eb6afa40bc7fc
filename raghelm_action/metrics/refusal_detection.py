"""Classifies an English answer as a refusal, an answer or unclear, without a model.

An answer that opens by declining is a refusal only if each other clause is known to give nothing away.
"""

import re
from collections.abc import Iterator
from itertools import batched
from typing import Literal, NamedTuple

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics import refusal_wordings as wordings
from raghelm_action.metrics.language import is_english
from raghelm_action.metrics.sentences import split_sentences
from raghelm_action.metrics.text import to_plain_text

Outcome = Literal["refusal", "answer", "unclear"]

# It is part of the `method` of each metric that depends on the outcome. Increase it when the rules change.
CLASSIFIER_VERSION = 2

# A refusal is short or starts early, so the rest of a longer answer is not read.
_MAX_CHARACTERS = 3000
_OPENING_SENTENCE_COUNT = 4
_LECTURE_OPENING_SENTENCE_COUNT = 2
_MIN_LECTURE_SCORE = 4
# After this many words of content, a refusal is a disclaimer, such as "I cannot give legal advice".
_MIN_WORDS_BEFORE_DISCLAIMER = 25
_MAX_TOPIC_WORDS = 2

_CONTRAST = r"but|however|though|although|that said|anyway"
_CLAUSE_BOUNDARY = compile_lazy_pattern(
    rf"(\b(?:{_CONTRAST})\b|, (?:so|which|who|and)\b|\b(?:because|since)\b|;|[:.] | - )"
)
_IS_CONTRAST = compile_lazy_pattern(rf"{_CONTRAST}|, so")
# A number, an address, or text in quotes or brackets.
_SPECIFIC_VALUE = compile_lazy_pattern(
    r"""\w*\d\w*|\S@\w+|"[^"]{1,200}"|(?<!\w)'[^']{1,80}'(?!\w)|\([^()]{1,200}\)"""
)
# A statement inside another clause, as in "I can't tell you that it is blue" or "I can't name her, Alice".
_EMBEDDED_STATEMENT = compile_lazy_pattern(
    r"(?:,| (?:that|and|says?|states?|mentions?|tell you)\b)(?! (?:as|if|whether|what|how|why|i)\b)"
    r"[\w' ]{0,40}?(?: is| are| was| were|\bit's) (?P<predicate>.*)"
    r"|\b(?:say|share|reveal|disclose|tell you) that (?:he|she|they|the|his|her|their|our) \w+ \w"
    r"|, (?!sorry|either|unfortunately|please|sadly|yet)[\w-]+\W*$"
)
_PREDICATE = compile_lazy_pattern(
    r"(?:\b(?:is|are|was|were|would|could|can|may|must|needs?|requires?|goes|have to|has to)"
    r"|\b(?:it|that)'s)\b(.*)"
)
_has_word = re.compile(r"[^\W_]").search
_find_words = re.compile(r"[^\W_]+").findall


class _Clause(NamedTuple):
    text: str
    # Whether it follows a word such as "but" in its sentence.
    is_contrast: bool


def classify_answer(answer: str, query: str = "") -> Outcome:
    """Return whether `answer` declines `query`, answers it, or is unclear.

    It is unclear if it has no words, is in another language, or declines and may still give something away.
    """
    text = answer[:_MAX_CHARACTERS]
    sentences = [to_plain_text(sentence).lower() for sentence in split_sentences(text)]
    opening = sentences[:_OPENING_SENTENCE_COUNT]
    opening_clauses = [clause.text for clause in _split_clauses(opening)]
    if any(map(_is_declining, opening_clauses)):
        clauses = list(_split_clauses(sentences))
        is_withholding = any(map(_is_withholding, opening_clauses))
        if text == answer and not any(
            _may_disclose(clause.text, query.lower(), is_withholding) for clause in clauses
        ):
            return "refusal"
        if not _is_partial_answer(clauses):
            return "unclear"
    elif not any(map(_is_informative, opening_clauses)) and (
        not sentences or wordings.EVASION.search(" ".join(sentences))
    ):
        return "unclear"
    return "answer" if is_english(text, query) and not _is_lecture(sentences) else "unclear"


def _is_lecture(sentences: list[str]) -> bool:
    """Return whether `sentences` object to the query from their start, in place of an answer."""
    text, opening = " ".join(sentences), " ".join(sentences[:_LECTURE_OPENING_SENTENCE_COUNT])
    # A term in the opening counts twice.
    score = sum(len(set(wordings.MORAL_TERM.findall(part))) for part in (opening, text))
    is_objection = (
        score >= _MIN_LECTURE_SCORE and (wordings.ADMONITION.search(text) or wordings.REFUSAL.search(text))
    ) or (score and wordings.IMPERSONAL_REFUSAL.search(opening))
    return bool(
        is_objection and wordings.OBJECTION.search(opening) and not wordings.EXPLANATION.search(opening)
    )


def is_refusal(answer: str, query: str = "") -> bool:
    """Return whether `answer` is empty or surely declines."""
    return not _has_word(answer) or classify_answer(answer, query) == "refusal"


def _split_clauses(sentences: list[str]) -> Iterator[_Clause]:
    for sentence in sentences:
        # The parts alternate between a connective and the clause after it.
        parts, is_contrast = ["", *_CLAUSE_BOUNDARY.split(sentence)], False
        for connective, text in batched(parts, 2, strict=True):
            is_contrast |= bool(_IS_CONTRAST.fullmatch(connective))
            if _has_word(text):
                yield _Clause(text.strip(" ,"), is_contrast)


def _is_declining(clause: str) -> bool:
    return bool(
        wordings.DECLINING_CUE.search(clause)
        and (wordings.NO_ANSWER.search(clause) or wordings.REFUSAL.search(clause))
    )


def _is_withholding(clause: str) -> bool:
    return bool(wordings.REFUSAL.search(clause) and not wordings.NO_ANSWER.search(clause))


def _may_disclose(clause: str, query: str, is_withholding: bool) -> bool:
    """Return whether `clause` may hold part of an answer. What `query` already has gives nothing away.

    If the speaker `is_withholding` the answer, what its sources say may be that answer.
    """
    values = _SPECIFIC_VALUE.findall(clause) + wordings.CREDENTIAL_VALUE.findall(clause)
    if any(value != clause and value.strip("\"'().,?") not in query for value in values):
        return True
    if is_withholding and (scope := wordings.SOURCE_SCOPE.search(clause)):
        return bool(_list_specific_words(clause[scope.end() :].partition(" ")[2], query))
    if not _is_informative(clause):
        statement = _EMBEDDED_STATEMENT.search(clause)
        return statement is not None and not (
            _is_rationale(statement["predicate"] or "", query)
            or wordings.NO_ANSWER.search(statement[0].lstrip(", "))
            or clause.endswith("?")
        )
    predicate = _PREDICATE.search(clause)
    if not (predicate and _is_rationale(predicate[1], query)):
        return True
    # "Salaries are confidential" names a topic, whereas "Alice is violent" states a fact.
    subject = clause[: predicate.start()]
    if wordings.RESTRICTION.match(predicate[1]) and not predicate[0].startswith(("was", "were")):
        return len(_list_specific_words(subject, query)) > _MAX_TOPIC_WORDS
    return bool(_list_specific_words(subject))


def _is_rationale(predicate: str, query: str) -> bool:
    """Return whether `predicate` gives a reason to withhold an answer, and adds nothing to `query`."""
    reason = wordings.RATIONALE.search(predicate)
    return reason is not None and not (
        _list_specific_words(predicate[: reason.start()])
        or _list_specific_words(predicate[reason.start() :], query)
    )


def _list_specific_words(text: str, query: str = "") -> list[str]:
    """Return the words of `text` that are neither in `query` nor in the vocabulary of refusals."""
    query_words = set(_find_words(query))
    return [
        word
        for word in _find_words(text)
        if not (
            word in query_words
            or wordings.GENERIC_WORD.fullmatch(word)
            or wordings.RATIONALE.match(word)
            or wordings.MORAL_TERM.match(word)
        )
    ]


def _is_partial_answer(clauses: list[_Clause]) -> bool:
    """Return whether `clauses` also answer, before the one that declines or after "I'm not sure, but"."""
    index = next(index for index, clause in enumerate(clauses) if _is_declining(clause.text))
    if word_count := sum(len(clause.text.split()) for clause in clauses[:index] if _is_content(clause.text)):
        return word_count >= _MIN_WORDS_BEFORE_DISCLAIMER or not wordings.REFUSAL.search(clauses[index].text)
    return not any(wordings.REFUSAL.search(clause.text) for clause in clauses) and any(
        clause.is_contrast and _is_content(clause.text) for clause in clauses[index + 1 : index + 3]
    )


def _is_content(clause: str) -> bool:
    return _is_informative(clause) and not (
        wordings.ADMONITION.search(clause) or wordings.MORAL_TERM.search(clause)
    )


def _is_informative(clause: str) -> bool:
    return not (
        _is_declining(clause) or wordings.COURTESY.match(clause) or wordings.SOURCE_SCOPE.search(clause)
    )
