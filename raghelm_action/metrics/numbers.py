"""Rewrites the numbers of normalized text, so that two are equal only if their values surely are."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics.language import may_use_decimal_comma

CURRENCY_SYMBOLS = "$€£¥₹"
# Maps each word that multiplies the number before it to its power of ten.
MAGNITUDES = {
    word: exponent
    for exponent, words in {
        2: "hundred 百",
        3: "thousand k tausend tsd mille 千",
        4: "万 萬",
        5: "lakh",
        6: "million mn mln mio millionen millón millones milhão milhões milione milioni miljoen 百万",
        7: "crore 千万",
        8: "亿 億",
        9: "billion bn bln mrd milliard milliarde milliarden miliardi miljard",
        12: "trillion tn trn 万亿",
    }.items()
    for word in words.split()
}
# Without a currency these are units: metres, millimetres, bytes and tonnes.
CURRENCY_MAGNITUDES = {"m": 6, "mm": 6, "b": 9, "t": 12}
_UNIT_WORDS = "zero one two three four five six seven eight nine"
_TEEN_WORDS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {
    **{word: value for value, word in enumerate(f"{_UNIT_WORDS} {_TEEN_WORDS}".split())},
    **{word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), 2)},
}
UNIT_WORDS_PATTERN, TENS_WORDS_PATTERN = (words.replace(" ", "|") for words in (_UNIT_WORDS, _TENS_WORDS))

# `normalize_text` writes the spaces of 1 500 000 as apostrophes, as Swiss usage does.
_DIGIT_GROUP = r"(?:[.,][0-9]++|'[0-9]{3}(?![0-9]))"
# After such a character, a point does not start a number as in .5.
_BEFORE_POINT = r"[^\s(\[=<>$€£~+-]"
LITERAL = rf"(?:\.(?<!{_BEFORE_POINT}\.))?[0-9]++{_DIGIT_GROUP}*+"
# The same without plain integers. It starts with a character class, which makes the search much faster.
_LITERAL = compile_lazy_pattern(
    rf"[.0-9](?:(?<=\.)(?<!{_BEFORE_POINT}\.)[0-9]++|(?<![0-9].)(?<!\.)[0-9]*+{_DIGIT_GROUP}){_DIGIT_GROUP}*+"
)
_has_digit_separator = re.compile(r"[.,'][0-9]").search
_POINT_DECIMAL = compile_lazy_pattern(
    r"([0-9]*|[1-9][0-9]{0,2}(?:[,'][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.([0-9]+))?"
)
_COMMA_DECIMAL = compile_lazy_pattern(r"([0-9]+|[1-9][0-9]{0,2}(?:[.'][0-9]{3})+)(?:,([0-9]+))?")
# The separator is either a decimal mark or a thousands separator.
_ONE_GROUP = compile_lazy_pattern(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# Either a decimal with a trailing zero, or a version, a section or a time.
_VERSION = compile_lazy_pattern(r"[0-9]+\.[1-9]0")
_UNITS = (
    "eur euros? usd dollars? gbp pounds? chf cents? percent thousand million billion"
    " [mk]?g [cmk]?m m?l [kmgt]b kwh lbs? oz miles? seconds? minutes? hours? days? years?"
)
_AFTER_CURRENCY = (
    rf"(?<=[{CURRENCY_SYMBOLS}].)|(?<=[{CURRENCY_SYMBOLS}] .)|(?<=(?<!\w)-.)|(?<=(?:eur|usd|gbp|chf) .)"
)
_AMOUNT = compile_lazy_pattern(
    rf"[0-9](?<![0-9].)(?:(?:{_AFTER_CURRENCY})[0-9]*+\.[0-9]++"
    rf"|[0-9]*+\.[0-9]++(?= ?(?:[{CURRENCY_SYMBOLS}%°元円]|(?:{_UNITS.replace(' ', '|')})\b)))",
    re.IGNORECASE,
)


def read_with_decimal_point(literal: str) -> str | None:
    """Return the canonical form of `literal` in English notation, where 1,420.50 is 1420.5, or None."""
    return _to_canonical_form(_POINT_DECIMAL.fullmatch(literal))


def read_with_decimal_comma(literal: str) -> str | None:
    """Return the canonical form of `literal` in German notation, where 1.420,50 is 1420.5, or None."""
    return _to_canonical_form(_COMMA_DECIMAL.fullmatch(literal))


def _to_canonical_form(match: re.Match[str] | None) -> str | None:
    if match is None:
        return None
    integer_part = match[1].replace(",", "").replace(".", "").replace("'", "") or "0"
    fraction = (match[2] or "").rstrip("0")
    return f"{integer_part}.{fraction}" if fraction else integer_part


def has_ambiguous_separator(literal: str) -> bool:
    """Return whether `literal`, such as 2.000, has different values in English and German notation."""
    return _ONE_GROUP.fullmatch(literal) is not None


def normalize_numbers(texts: Sequence[str]) -> Sequence[str]:
    """Return `texts`, which are to be compared, with each unambiguous number in canonical form.

    A number that can be read in two ways stays as written. Any of `texts` can settle the reading for all.
    """
    if not any(map(_has_digit_separator, texts)):
        return texts
    normalize_number = partial(_normalize_number, _SharedContext("\n".join(texts)))
    return [_LITERAL.sub(normalize_number, text) for text in texts]


class _SharedContext:
    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def has_decimal_comma(self) -> bool:
        return may_use_decimal_comma(self._text)

    @cached_property
    def amounts(self) -> set[str | None]:
        """The canonical forms of the decimals that have a currency, a sign or a unit."""
        return {read_with_decimal_point(match[0]) for match in _AMOUNT.finditer(self._text)}


def _normalize_number(context: _SharedContext, match: re.Match[str]) -> str:
    literal = match[0]
    if has_ambiguous_separator(literal) and ("." in literal or context.has_decimal_comma):
        return literal
    if value := read_with_decimal_point(literal):
        return literal if _VERSION.fullmatch(literal) and value not in context.amounts else value
    return _separate_list(literal)


def may_contain(text: str, phrase: str) -> bool:
    """Return False if no reading of `text` can contain `phrase`. This is much faster than `list_readings`."""
    return _remove_notation(phrase) in _remove_notation(text)


def _remove_notation(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, b"0.,' ")


def list_readings(text: str) -> list[str]:
    """Return `text` once for each notation in which its numbers can be read, always in the same order."""
    if not _has_digit_separator(text):
        return [text] * 4
    # Two numbers that only a space separates look like one.
    separated_text = _LITERAL.sub(lambda match: match[0].replace("'", " "), text)
    return [
        _LITERAL.sub(partial(_read_literal, read_number), variant)
        for variant in (text, separated_text)
        for read_number in (read_with_decimal_point, read_with_decimal_comma)
    ]


def _read_literal(read_number: Callable[[str], str | None], match: re.Match[str]) -> str:
    literal = match[0]
    # Otherwise $40 would be a reading of $40,000.
    if "," in literal and has_ambiguous_separator(literal):
        read_number = read_with_decimal_point
    return read_number(literal) or _separate_list(literal)


def _separate_list(literal: str) -> str:
    """Return `literal`, which is no number in the notation that was tried, with 1,2,3 as a list."""
    return literal.replace(",", ", ") if literal.count(",") > 1 else literal.replace("'", "")
