"""Numbers with a check digit or issuing rules: payment cards, IBANs and US social security numbers."""

import re
from collections.abc import Callable
from functools import cache

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.scanning.text import END_BOUNDARY, START_BOUNDARY, Spans, is_preceded_by

_CARD = compile_lazy_pattern(
    rf"{START_BOUNDARY}(?<!\+)"
    rf"(?:[0-9]{{12,19}}|[0-9]{{4}}([ .-])[0-9]{{4,6}}(?:\1[0-9]{{1,5}}){{1,3}}){END_BOUNDARY}"
)
# Visa, Mastercard and Mir, American Express, Diners, JCB, then Discover, UnionPay, RuPay and Maestro.
_CARD_NETWORK = compile_lazy_pattern(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12,17}|35\d{14,17}"
    r"|(?:5[06-8]|6\d|8[12])\d{14,17}"
)
_LUHN_DOUBLING_TABLE = str.maketrans("0123456789", "0246813579")
_CARD_KEYWORD = compile_lazy_pattern(
    r"\b(?:cards?|cc|credit|debit|visa|mastercard|maestro|amex|jcb|pan)\b", re.I
)

_IBAN = compile_lazy_pattern(
    rf"{START_BOUNDARY}[A-Z]{{2}}[0-9]{{2}}"
    rf"(?:[A-Z0-9]{{11,30}}|(?:[ -][A-Z0-9]{{4}}){{2,7}}(?:[ -][A-Z0-9]{{1,3}})?){END_BOUNDARY}",
    re.I | re.A,
)

_SSN = compile_lazy_pattern(
    rf"{START_BOUNDARY}(?<![0-9]-)[0-9]{{3}}([ .-]?)[0-9]{{2}}\1[0-9]{{4}}{END_BOUNDARY}(?!-[0-9])"
)
_ISSUABLE_SSN = compile_lazy_pattern(r"(?!000|666|9)...-(?!00)..-(?!0000)....")
_SSN_KEYWORD = compile_lazy_pattern(r"\b(?:ssn|social security)\b|\bss ?#", re.I)
_GROUP = compile_lazy_pattern(r"[^ .-]+")


def find_card_numbers(text: str) -> Spans:
    def is_card(candidate: str, start: int) -> bool:
        digits = "".join(_GROUP.findall(candidate))
        # One number in ten passes the Luhn check by chance, so also require a network prefix or a keyword.
        is_plausible = _CARD_NETWORK.fullmatch(digits) or is_preceded_by(_CARD_KEYWORD, text, start)
        return bool(
            12 <= len(digits) <= 19 and is_plausible and digits.strip("0") and _has_luhn_checksum(digits)
        )

    return _find_grouped_numbers(_CARD, text, is_card)


def _has_luhn_checksum(digits: str) -> bool:
    doubled = digits[-2::-2].translate(_LUHN_DOUBLING_TABLE)
    return sum(map(int, digits[::-2] + doubled)) % 10 == 0


def has_iban_checksum(candidate: str) -> bool:
    compact = "".join(_GROUP.findall(candidate))
    return int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1


def find_ibans(text: str) -> Spans:
    def is_iban(candidate: str, _: int) -> bool:
        length = len(candidate) - candidate.count(" ") - candidate.count("-")
        return length == _get_iban_length(candidate[:2].upper()) and has_iban_checksum(candidate)

    return _find_grouped_numbers(_IBAN, text, is_iban)


@cache
def _get_iban_length(country_code: str) -> int:
    """Return the length of an IBAN of `country_code`, which is much cheaper to test than the checksum.

    The IBAN registry specifies a layout in the form `4!a6!n8!n`.
    """
    from stdnum import numdb

    layout = numdb.get("iban").info(country_code)[0][1].get("bban", "")
    return 4 + sum(map(int, re.findall(r"\d+", layout)))


def find_social_security_numbers(text: str) -> Spans:
    for match in _SSN.finditer(text):
        if _ISSUABLE_SSN.fullmatch(match[0]) or is_preceded_by(_SSN_KEYWORD, text, match.start()):
            yield match.span()


def _find_grouped_numbers(pattern: re.Pattern[str], text: str, is_valid: Callable[[str, int], bool]) -> Spans:
    """Yield the spans in `text` that match `pattern` and satisfy `is_valid`.

    A number written in groups can be adjacent to other numbers, so leading and trailing groups of a match may
    be dropped.
    """
    position = 0
    while match := pattern.search(text, position):
        start = match.start()
        group_ends = [group.end() for group in _GROUP.finditer(text, start, match.end())]
        end = next((end for end in reversed(group_ends) if is_valid(text[start:end], start)), None)
        if end:
            yield start, end
        position = end or group_ends[0]
