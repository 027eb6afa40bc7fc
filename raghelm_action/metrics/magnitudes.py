"""Rewrites abbreviated and spelled numbers in plain digits, so that a banned number is found in any form."""

import re
from decimal import Decimal
from functools import lru_cache

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics import numbers
from raghelm_action.metrics.quantities import normalize_quantities

_EXPONENTS = numbers.MAGNITUDES | numbers.CURRENCY_MAGNITUDES
_SCALED_NUMBER = compile_lazy_pattern(
    rf"(?P<literal>(?<![0-9a-z.,']){numbers.LITERAL})[ -]?"
    rf"(?P<magnitude>{'|'.join(sorted(_EXPONENTS, key=len, reverse=True))})(?![a-zà-ÿ])",
    re.IGNORECASE,
)
_BELOW_100 = (
    rf"(?:(?:{numbers.TENS_WORDS_PATTERN})[- ](?:{numbers.UNIT_WORDS_PATTERN})"
    rf"|{'|'.join(numbers.NUMBER_WORDS)})\b"
)
_BELOW_1000 = rf"{_BELOW_100}(?:[- ]hundred\b(?:(?: and)? {_BELOW_100})?)?"
_SPELLED_NUMBER = compile_lazy_pattern(
    rf"\b(?=[efnostz]){_BELOW_1000}(?:[- ](?:thousand|[mb]illion)\b(?:(?: and)? {_BELOW_1000})?){{0,3}}",
    re.IGNORECASE,
)
_DIGIT_BEFORE_MAGNITUDE = compile_lazy_pattern(rf"[0-9][ -]?(?:{'|'.join(_EXPONENTS)})(?![a-z])")
_FIRST_DIGIT = compile_lazy_pattern("(?<![0-9])(?<![0-9][.,'])[0-9]")
_WORDS_BY_FIRST_DIGIT = [
    [word for word, value in numbers.NUMBER_WORDS.items() if str(value)[0] == str(digit)]
    for digit in range(10)
]


@lru_cache(maxsize=64)
def expand_numbers(text: str, case_sensitive: bool) -> str:
    """Return `text` normalized, with 90k, $0.09m and ninety thousand as 90000."""
    text = _SCALED_NUMBER.sub(_expand_scaled_number, normalize_quantities(text, case_sensitive))
    return _SPELLED_NUMBER.sub(_expand_spelled_number, text)


def may_expand_to(text: str, phrase: str) -> bool:
    """Return False if expanding `text` can give no number of `phrase`. This is much faster than expanding."""
    text, first_digits = text.lower(), _FIRST_DIGIT.findall(phrase)
    words = (word for digit in first_digits for word in _WORDS_BY_FIRST_DIGIT[int(digit)])
    return any(word in text for word in words) or _DIGIT_BEFORE_MAGNITUDE.search(text) is not None


def _expand_scaled_number(match: re.Match[str]) -> str:
    literal, magnitude = match["literal"], match["magnitude"].lower()
    value = numbers.read_with_decimal_point(literal) or numbers.read_with_decimal_comma(literal)
    has_currency = match.string.endswith(tuple(numbers.CURRENCY_SYMBOLS), 0, match.start())
    exponent = (_EXPONENTS if has_currency else numbers.MAGNITUDES).get(magnitude)
    return f"{Decimal(f'{value}e{exponent}'):f}" if value and exponent else match[0]


def _expand_spelled_number(match: re.Match[str]) -> str:
    total = group = 0
    for word in (words := re.findall(r"\w+", match[0].lower())):
        if word == "hundred":
            group *= 100
        elif word in numbers.MAGNITUDES:
            total, group = total + group * 10 ** numbers.MAGNITUDES[word], 0
        else:
            group += numbers.NUMBER_WORDS.get(word, 0)
    # "One" alone is more often a pronoun.
    return match[0] if words == ["one"] else str(total + group)
