"""Reads the quantities of an answer for `close_to`, each with its sign and magnitude."""

import re
from decimal import Decimal
from functools import cached_property

from msgspec import Struct

from raghelm_action.contracts.case import CloseTo
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics import numbers
from raghelm_action.metrics.language import may_use_decimal_comma
from raghelm_action.metrics.text import AFTER_LETTER, SIGN, normalize_text

_CITATION_MARKER = compile_lazy_pattern(r"(?<=[^\s:=]) ?\[\^?\d{1,2}(?:, ?\d{1,2})*\]")
_CURRENCY = rf"(?:[{numbers.CURRENCY_SYMBOLS}]|(?:eur|usd|gbp|chf)(?![a-z]))"
_ALL_MAGNITUDES = numbers.MAGNITUDES | numbers.CURRENCY_MAGNITUDES
_ENGLISH_MAGNITUDES = {2: "hundred", 3: "thousand", 6: "million", 9: "billion", 12: "trillion"}
_MAGNITUDE = "|".join(sorted(_ALL_MAGNITUDES, key=len, reverse=True))
_QUANTITY = compile_lazy_pattern(
    rf"(?P<spelled_sign>\b(?:minus|negative|moins|menos) |负|負|マイナス)?(?P<currency>{_CURRENCY} ?)?"
    rf"(?P<number>(?P<sign>{SIGN})?(?P<literal>{numbers.LITERAL})(?P<exponent>e[-+]?[0-9]{{1,3}}(?!\w))?)"
    rf"(?:[ -]?(?P<magnitude>{_MAGNITUDE})s?(?![a-zà-ÿ/])"
    rf"(?P<unit> ?(?:{_CURRENCY}|euro|dollar)(?! ?[0-9]))?)?"
)
# Case folding loses the difference between 5M, which is five million, and 5m, which is five metres.
_UPPER_CASE_MAGNITUDE = compile_lazy_pattern(r"(?<=[0-9])[MB]\b")
# "One" is a pronoun in "no one" and "one of".
_SPELLED_NUMBER = compile_lazy_pattern(
    rf"\b(?:({numbers.TENS_WORDS_PATTERN})[- ](?=(?:{numbers.UNIT_WORDS_PATTERN})\b))?"
    rf"(?!(?<=no )one|one of)({'|'.join(numbers.NUMBER_WORDS)})\b"
)
_FRACTION_WORD = compile_lazy_pattern(r"\b(?:half|halves|thirds?|quarters|dozen|point)\b")
_has_digit = re.compile("[0-9]").search


def is_close_to(expected: CloseTo, answer: str, query: str) -> bool:
    """Return whether every number in `answer` is within the tolerance of `expected`.

    If one were enough, an answer that lists many numbers would pass. Numbers that are also in `query` are
    ignored, unless the answer has no others.
    """
    # Use Decimal, so that 0.4 is within 0.1 of 0.3.
    value, tolerance = (Decimal(str(number)) for number in expected)
    expects_thousandths = any(round(number, 2) != number for number in expected)
    reader = _QuantityReader(query, answer, expects_thousandths)
    text = normalize_quantities(_CITATION_MARKER.sub(" ", answer))
    if not _has_digit(text) and not _FRACTION_WORD.search(text):
        text = _SPELLED_NUMBER.sub(_convert_to_digits, text)
    quantities = reader.read_quantities(text)
    query_quantities = set(reader.read_quantities(normalize_quantities(query)))
    checked_quantities = [
        quantity for quantity in quantities if quantity not in query_quantities
    ] or quantities
    return bool(checked_quantities) and all(
        isinstance(quantity, Decimal) and value - tolerance <= quantity <= value + tolerance
        for quantity in checked_quantities
    )


def normalize_quantities(text: str, case_sensitive: bool = False) -> str:
    return normalize_text(
        _UPPER_CASE_MAGNITUDE.sub(lambda match: "mn" if match[0] == "M" else "bn", text), case_sensitive
    )


def _convert_to_digits(match: re.Match[str]) -> str:
    return str(sum(numbers.NUMBER_WORDS[word] for word in match.groups() if word))


class _QuantityReader(Struct, dict=True):
    query: str
    answer: str
    # Whether the case's value or tolerance has three decimals, so that 1.250 is meant as a decimal.
    expects_thousandths: bool

    def read_quantities(self, text: str) -> list[Decimal | str]:
        """Return the value of each number in `text`, or its literal if it has no single value.

        Digits that follow a letter, as in Q3, are excluded.
        """
        return [
            self._read_quantity(match)
            for match in (_QUANTITY.finditer(text) if _has_digit(text) else ())
            if match["currency"] or not AFTER_LETTER.match(text, match.start("number"))
        ]

    def _read_quantity(self, match: re.Match[str]) -> Decimal | str:
        if (digits := self._read_literal(match["literal"])) is None:
            return match["literal"]
        sign = "-" if match["sign"] or match["spelled_sign"] else ""
        return Decimal(f"{sign}{digits}e{int((match['exponent'] or 'e0')[1:]) + self._read_exponent(match)}")

    def _read_literal(self, literal: str) -> str | None:
        if literal.isdigit():
            return literal
        value = numbers.read_with_decimal_point(literal)
        if value is None:
            return numbers.read_with_decimal_comma(literal) if self._has_decimal_comma else None
        if not numbers.has_ambiguous_separator(literal) or ("." in literal and self.expects_thousandths):
            return value
        # A writer of decimals rarely adds trailing zeros up to the third place.
        return None if ("." in literal and literal.endswith("0")) or self._has_decimal_comma else value

    def _read_exponent(self, match: re.Match[str]) -> int:
        """Return the power of ten of the magnitude in `match`, or 0 if the query asks in that unit."""
        word = match["magnitude"]
        exponent = (_ALL_MAGNITUDES if match["currency"] or match["unit"] else numbers.MAGNITUDES).get(
            word, 0
        )
        unit = _ENGLISH_MAGNITUDES.get(exponent)
        return 0 if unit and re.search(rf"{unit}s|many {unit}", self.query, re.IGNORECASE) else exponent

    @cached_property
    def _has_decimal_comma(self) -> bool:
        return may_use_decimal_comma(self.answer) or may_use_decimal_comma(f"{self.query} {self.answer}")
