"""Metrics that compare an answer with the expected answers."""

import re
import string
from collections import Counter
from typing import NamedTuple

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.response import Response
from raghelm_action.metrics import checks
from raghelm_action.metrics.metric import NORMALIZED_TEXT_DEFINITION, Metric, MetricFamily
from raghelm_action.metrics.text import normalize_text, tokenize_texts
from raghelm_action.metrics.units import mark_other_units

_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_HYPHEN_IN_WORD = re.compile(r"-(?<=[^\W\d]-)(?=[^\W\d])")
# Hyphens split a word into at most this many tokens, so a longer answer needs no second comparison.
_MAX_TOKENS_PER_WORD = 4


class AnswerTokens(NamedTuple):
    actual: list[str]
    expected: list[list[str]]


def _tokenize_squad(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_ASCII_PUNCTUATION)).split()


def _prepare_squad_tokens(case: Case, response: Response, _: object) -> AnswerTokens:
    return AnswerTokens(
        _tokenize_squad(response.answer or ""), list(map(_tokenize_squad, case.expected_answers))
    )


def _prepare_tokens(case: Case, response: Response, _: object) -> AnswerTokens:
    answer = response.answer or ""
    if answer in case.expected_answers and answer.strip():
        return AnswerTokens([answer], [[answer]])
    answer = mark_other_units(answer, case.expected_answers)
    actual, *expected = tokenize_texts((answer, *case.expected_answers))
    # A hyphen separates two tokens, but "e-mail" must still equal "email".
    if (
        len(actual) not in map(len, expected)
        and len(actual) <= _MAX_TOKENS_PER_WORD * max(map(len, expected))
        and _matches_without_hyphens(answer, case.expected_answers)
    ):
        expected.append(actual)
    return AnswerTokens(actual, expected)


def _matches_without_hyphens(answer: str, expected: tuple[str, ...]) -> bool:
    combined_text = "".join((answer, *expected))
    if combined_text.isascii() and "-" not in combined_text:
        return False
    texts = map(normalize_text, (answer, *expected))
    actual, *expected_tokens = tokenize_texts([_HYPHEN_IN_WORD.sub("", text) for text in texts])
    return actual in expected_tokens


def _compute_exact_match(answer_tokens: AnswerTokens) -> float:
    return float(answer_tokens.actual in answer_tokens.expected)


def _compute_token_f1(actual: list[str], expected: list[str]) -> float:
    distinct_tokens = set(expected)
    common_count = len(distinct_tokens.intersection(actual))
    if not common_count:
        return 0.0
    if len(distinct_tokens) < len(expected):
        common_count = (Counter(actual) & Counter(expected)).total()
    return 2 * common_count / (len(actual) + len(expected))


def _compute_max_f1(answer_tokens: AnswerTokens) -> float:
    if answer_tokens.actual and answer_tokens.actual in answer_tokens.expected:
        return 1.0
    return max(_compute_token_f1(answer_tokens.actual, expected) for expected in answer_tokens.expected)


def _get_expected_answers(case: Case) -> object:
    return case.expected_answers


_ANSWER_FAMILY = MetricFamily(
    "expected_answer",
    _get_expected_answers,
    "answer",
    _prepare_tokens,
    expectation_keys=("expected_answers",),
)
_SQUAD_FAMILY = MetricFamily(
    "expected_answer",
    _get_expected_answers,
    "answer",
    _prepare_squad_tokens,
    expectation_keys=("expected_answers",),
)

METRICS = {
    "exact_match": Metric(_ANSWER_FAMILY, _compute_exact_match, NORMALIZED_TEXT_DEFINITION),
    "f1": Metric(_ANSWER_FAMILY, _compute_max_f1, NORMALIZED_TEXT_DEFINITION),
    **checks.METRICS,
}
OPT_IN_METRICS = {
    "squad_em": Metric(_SQUAD_FAMILY, _compute_exact_match),
    "squad_f1": Metric(_SQUAD_FAMILY, _compute_max_f1),
    **checks.OPT_IN_METRICS,
}
