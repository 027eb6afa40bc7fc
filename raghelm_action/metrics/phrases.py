"""Searches a text for a phrase, whatever the typography of either."""

import re
from collections.abc import Iterator

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics import numbers
from raghelm_action.metrics.magnitudes import expand_numbers, may_expand_to
from raghelm_action.metrics.text import DIGITS, NUMBER, find_offsets, is_marked_up, normalize_text

_NUMBERS = compile_lazy_pattern(NUMBER)
# Two numbers make a range, a fraction or a power; three make a date or a code.
_RANGES_OR_NUMBERS = compile_lazy_pattern(rf"(?<![0-9][-/]){NUMBER}[-/^]{DIGITS}(?![-/][0-9])|{NUMBER}")
_has_digit = re.compile("[0-9]").search
_starts_or_ends_with_number = re.compile(r"\A-?[0-9]|[0-9]\Z").search
_match_next_word = re.compile(r"[- ]?\w").match

# The patterns below match a boundary of a phrase, marked with NUL, in this many characters on each side.
_CONTEXT_LENGTH = 24
_FIRST_HAN_OR_KANA = "\u3000"
_NUMBER_WORD = "|".join(numbers.NUMBER_WORDS)
_MAGNITUDE = "|".join(word for word in numbers.MAGNITUDES if word < _FIRST_HAN_OR_KANA)
_HAN_DIGIT, _HAN_MAGNITUDE = "[0-9一二两兩三四五六七八九]", "[十百千万萬亿億]"
_INSIDE_SPELLED_NUMBER = compile_lazy_pattern(
    rf"(?:{numbers.TENS_WORDS_PATTERN})(?:[- ]\0|\0[- ])(?:{numbers.UNIT_WORDS_PATTERN})\b"
    rf"|(?:hundred|thousand|million)(?: (?:and )?\0|\0 (?:and )?)(?:{_NUMBER_WORD})\b"
    rf"|(?:[0-9]|\b(?:{_NUMBER_WORD}))\0 ?(?:{_MAGNITUDE})s?\b"
    rf"|[{numbers.CURRENCY_SYMBOLS}][0-9.]+\0(?:{'|'.join(numbers.CURRENCY_MAGNITUDES)})\b"
    r"|(?:four|six|seven|eight|nine)\0t?(?:een|y)\b|(?:ein|zwei|drei|vier|fünf|sechs|sieben|acht|neun)und\0"
    rf"|{_HAN_DIGIT}\0{_HAN_MAGNITUDE}|{_HAN_MAGNITUDE}\0(?:{_HAN_DIGIT}|{_HAN_MAGNITUDE}|零)"
    rf"|(?:[零〇]|[零〇十一二三四五六七八九]点)\0{_HAN_DIGIT}",
    re.IGNORECASE,
)
# This range has no cased character, and compiles several times faster without IGNORECASE.
_HAN_OR_KANA = "(?-i:[\u3007-\u9fff])"
_STARTS_WITH_NUMERAL = compile_lazy_pattern(rf"{_NUMBER_WORD}|[a-zß]+[zsß]ig|{_HAN_OR_KANA}", re.IGNORECASE)
_ENDS_WITH_NUMERAL = compile_lazy_pattern(
    rf"(?:[0-9]|{_HAN_OR_KANA}|{_NUMBER_WORD}|hundred|thousand|million)\Z", re.IGNORECASE
)
# After any other word, "minus" is a subtraction, as in "the price minus $5".
_AFTER_NEGATION = compile_lazy_pattern(
    r"(?:\bnegative|(?:^|: |\b(?:is|was|are|were|be|to|of|at|about|around) )minus) "
    rf"(?:[{numbers.CURRENCY_SYMBOLS}]?\0[0-9]|\0[{numbers.CURRENCY_SYMBOLS}][0-9])"
    r"|\b(?:un|in|im|il|ir|dis|non|non-)\0[^\W\d]",
    re.IGNORECASE,
)
# The rest of "cannot", "can't" and "isn't".
_NEGATING_SUFFIX = compile_lazy_pattern(r"(?:(?<=can)not|n?'t)\b", re.IGNORECASE)
# A phrase may be part of a word, but a shorter one is part of many unrelated words, as "no" is of "know".
_MIN_INFIX_LENGTH, _MIN_PREFIX_LENGTH = 4, 3


def has_phrase(text: str, phrase: str, case_sensitive: bool = False, *, in_ranges: bool = False) -> bool:
    """Return whether `text` surely contains `phrase`: not in a longer number, nor with a negating affix.

    With `in_ranges`, "5 days" also matches in "3-5 days".
    """
    pair = _normalize_pair(text, phrase, case_sensitive)
    if not pair[1]:
        return phrase in text
    text, phrase = numbers.normalize_numbers(pair) if _has_digit(pair[1]) else pair
    return phrase in text and any(
        not _is_part_of_other_word(text, phrase, start) for start in _find_phrase(text, phrase, in_ranges)
    )


def may_have_phrase(text: str, phrase: str, case_sensitive: bool = False) -> bool:
    """Return whether `text` contains `phrase` under any reading of their numbers, in a range or word too."""
    normalized_text, normalized_phrase = _normalize_pair(text, phrase, case_sensitive)
    if not normalized_phrase:
        return phrase in text
    if _has_any_reading(normalized_text, normalized_phrase):
        return True
    expanded_phrase = expand_numbers(phrase, case_sensitive)
    if not _has_digit(expanded_phrase) or is_marked_up(phrase):
        return False
    if may_expand_to(normalized_text, expanded_phrase):
        return _has_any_reading(expand_numbers(text, case_sensitive), expanded_phrase)
    return expanded_phrase != normalized_phrase and _has_any_reading(normalized_text, expanded_phrase)


def _has_any_reading(normalized_text: str, normalized_phrase: str) -> bool:
    pairs = (
        zip(numbers.list_readings(normalized_text), numbers.list_readings(normalized_phrase), strict=True)
        if _has_digit(normalized_phrase) and numbers.may_contain(normalized_text, normalized_phrase)
        else [(normalized_text, normalized_phrase)]
    )
    return any(
        phrase in text and next(_find_phrase(text, phrase, in_ranges=True), None) is not None
        for text, phrase in dict.fromkeys(pairs)
    )


def _normalize_pair(text: str, phrase: str, case_sensitive: bool) -> tuple[str, str]:
    # In a phrase such as "```json", the markup is what must match.
    keep_markup = is_marked_up(phrase)
    return normalize_text(text, case_sensitive, keep_markup), normalize_text(
        phrase, case_sensitive, keep_markup
    )


def _find_phrase(text: str, phrase: str, in_ranges: bool) -> Iterator[int]:
    """Yield the start offset of each occurrence of `phrase` in `text` that does not split a number."""
    number_pattern = _NUMBERS if in_ranges else _RANGES_OR_NUMBERS
    # The phrase's first and last words decide whether a boundary can be inside a number.
    has_digit_boundary = _starts_or_ends_with_number(phrase)
    check_start = _STARTS_WITH_NUMERAL.match(phrase)
    for start in find_offsets(text, phrase):
        end = start + len(phrase)
        check_end = _match_next_word(text, end) and _ENDS_WITH_NUMERAL.search(phrase[-9:])
        if not (
            (has_digit_boundary and any(_is_inside(number_pattern, text, offset) for offset in (start, end)))
            or (check_start and _matches_at(_INSIDE_SPELLED_NUMBER, text, start))
            or (check_end and _matches_at(_INSIDE_SPELLED_NUMBER, text, end))
        ):
            yield start


def _is_inside(number_pattern: re.Pattern[str], text: str, offset: int) -> bool:
    if offset == 0 or " " in text[offset - 1 : offset + 1]:
        return False
    matches = number_pattern.finditer(text, max(0, offset - _CONTEXT_LENGTH), offset + _CONTEXT_LENGTH)
    return any(match.start() < offset < match.end() for match in matches)


def _is_part_of_other_word(text: str, phrase: str, start: int) -> bool:
    """Return whether the text around `phrase` at `start` makes it another word, or negates it."""
    may_be_negated = start and (text[start - 1] != " " or text.endswith(("minus ", "negative "), 0, start))
    if may_be_negated and _matches_at(_AFTER_NEGATION, text, start):
        return True
    if _NEGATING_SUFFIX.match(text, end := start + len(phrase)):
        return True
    if len(phrase) >= _MIN_INFIX_LENGTH or not (phrase.isascii() and phrase.isalpha()):
        return False
    neighbors = text[start - 1 : start] + (text[end : end + 1] if len(phrase) < _MIN_PREFIX_LENGTH else "")
    return any(char.isalpha() and char < _FIRST_HAN_OR_KANA for char in neighbors)


def _matches_at(pattern: re.Pattern[str], text: str, offset: int) -> bool:
    before, after = text[max(0, offset - _CONTEXT_LENGTH) : offset], text[offset : offset + _CONTEXT_LENGTH]
    return pattern.search(f"{before}\0{after}") is not None
