"""Telephone numbers. Most have no distinctive format, so detection also uses the surrounding words."""

import re

from raghelm_action.scanning.text import END_BOUNDARY, START_BOUNDARY, Spans, is_preceded_by

_EXTENSION = r"(?: ?(?i:x|ext\.?|extension) ?[0-9]{1,6})?"
_CANDIDATE = re.compile(
    rf"{START_BOUNDARY}(?<![0-9][:/-])(?<![$€£¥#])"
    r"(?P<number>(?:\(?\+ ?)?(?:\(?[0-9]{1,15}+(?:\)[ .-]?|[ .-]|(?=\())){0,7}[0-9]{1,15}+)"
    rf"{_EXTENSION}{END_BOUNDARY}(?!:[0-9]|%)"
)
_NORTH_AMERICAN = re.compile(
    rf"{START_BOUNDARY}(?<![0-9]-)(?:(?:00)?1[ .-]?)?(?:\(\d{{3}}\)[ -]?\d{{3}}[ .-]|\d{{3}}([.-])\d{{3}}\1"
    # Spaces also separate thousands and adjacent numbers, so this format must not be next to a number.
    r"|(?<![0-9$€£] )(?<![$€£])[2-9]\d\d[ /][2-9]\d\d[ -](?!\d{4} \d))\d{4}"
    rf"{_EXTENSION}{END_BOUNDARY}(?!-[0-9])"
)
# A trunk prefix or a bracketed area code, then digit groups: the national format of most other countries.
_NATIONAL = re.compile(r"(?:0[1-9]\d{0,3}[ .-]|\(\d{2,5}\) ?)\d{2,8}(?:[ .-]\d{2,6}){0,3}")
_DATE_OR_DECIMAL = re.compile(
    r"(?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d(?: .*)?"
    r"|[0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d(?: .*)?"
    r"|\(?(?:1[5-9]|20)\d\d\)?(?:[ -](?:1[5-9]|20)\d\d)+"
    r"|\d+\.\d+(?:[ -]\d+\.\d+)*"
)
_PHONE_LABELS = r"(?:tele|cell)?phones?|tel|mobile|fax|whatsapp|hotline|helpline|landline|sms"
_KEYWORD_BEFORE = re.compile(
    rf"(?:\b(?:{_PHONE_LABELS}|call(?:s|ed|ing)?|dial(?:l?ed)?|ring|text(?:ed)?|messages?|voicemail|reach(?:ed)?"
    r"|contact(?:ed)?|(?:my|your|his|her|our|their|this|new) number"
    r"|telefon\w{0,9}|tel[eé]fono|t[eé]l[eé]phone)\b"
    r"|\b(?:cell|office|home|work|desk|direct|ph)(?= ?[:#])|电话|手机|電話)"
    r"[^0-9]{0,40}\Z",
    re.I,
)
_LABEL_AFTER = re.compile(rf"[ (-]{{1,3}}(?:{_PHONE_LABELS}|office|home|work|cell)\b(?! [a-z])", re.I)
_NON_PHONE_LABEL = re.compile(
    r"\b(?:order|invoice|ticket|case|account|reference|ref|tracking|serial|id|isbn|issn|doi|pmid|licen[sc]e"
    r"|card|zip|code|sku)\b(?: (?:number|no|is)\b){0,2}[ .:#-]{0,3}\Z",
    re.I,
)


def find_phone_numbers(text: str) -> Spans:
    for match in _CANDIDATE.finditer(text):
        start, number = match.start(), match["number"]
        if number.startswith("(") and ")" not in number:
            start, number = start + 1, number[1:]
        digit_count = sum(map(str.isdigit, number))
        if 7 <= digit_count <= 15 and _is_phone_number(number, digit_count, text, start, match.end()):
            yield start, match.end()
        elif number.startswith("+"):
            # The match may include other numbers that follow the phone number, so try its prefixes.
            space_indexes = [index for index, character in enumerate(number) if character == " "]
            if prefix_length := next(
                (index for index in reversed(space_indexes) if _is_international(number[:index])), None
            ):
                yield start, start + prefix_length
    for match in _NORTH_AMERICAN.finditer(text):
        if not is_preceded_by(_NON_PHONE_LABEL, text, match.start()):
            yield match.span()


def _is_phone_number(number: str, digit_count: int, text: str, start: int, end: int) -> bool:
    if "+" in number and _is_international(number):
        return True
    if _DATE_OR_DECIMAL.fullmatch(number) or is_preceded_by(_NON_PHONE_LABEL, text, start):
        return False
    if 9 <= digit_count <= 11 and _NATIONAL.fullmatch(number):
        return True
    return is_preceded_by(_KEYWORD_BEFORE, text, start) or _LABEL_AFTER.match(text, end) is not None


def _is_international(number: str) -> bool:
    import phonenumbers

    try:
        parsed = phonenumbers.parse(number)
    except phonenumbers.NumberParseException:
        return False
    return phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE
