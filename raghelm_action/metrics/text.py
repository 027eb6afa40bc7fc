"""The normalization that all text checks use, so that texts that differ only in typography are equal."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics.numbers import CURRENCY_SYMBOLS, normalize_numbers


class CharacterMap(dict[int, str]):
    """A table for `str.translate` that converts each character on first lookup and caches the result."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code_point: int) -> str:
        return self.setdefault(code_point, self._convert(chr(code_point)))


# Thai, Lao, Myanmar, Khmer, kana and Han, which put no space between words.
_UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
)
_UNSPACED_CHARACTER = compile_lazy_pattern(f"[{_UNSPACED_SCRIPTS}]")
_is_invisible = re.compile("[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]").match
_ASCII_EQUIVALENTS = {
    **dict.fromkeys("‘’‚‛‹›′ʼ´", "'"),
    **dict.fromkeys("“”„‟«»″「」『』", '"'),
    **{"−": "-", "⁄": "/", "٫": ".", "٬": ",", "≤": "<=", "≥": ">=", "≠": "!="},
}
# Separators to insert. Without them, NFKC would turn 10² into 102 and 1½ into 11/2, and a dash after a
# bracket would become a minus sign.
_SEPARATOR_RULES = (
    (re.compile("(?<=[0-9])(?=[⁰¹²³⁴-⁹⁺⁻])"), "^"),
    (re.compile("(?<=[0-9])(?=[¼-¾⅐-⅞₀-₉①-⑳])"), " "),
    (re.compile(r"—(?<=[^\s\w]—)(?=\d)"), "- "),
)
_MARKUP = compile_lazy_pattern(
    r"`+|~~|\\(?=[!-/:-@\[-`{-~])"
    # An asterisk between digits or between spaces is a multiplication sign, not markup.
    r"|(?<![\d *])\*++|(?<=\d)\*++(?!\d)|(?<= )\*++(?! )"
    r"|(?<![\w\\])_++|(?<!_)_++(?![^\W_])"
)
_BULLET = compile_lazy_pattern(r"^[^\S\n]*+[-*+•][^\S\n]++(?=\S)", re.M)
_SPACED_HYPHEN = compile_lazy_pattern(r" - (?<=[\w%] - )")
_LINE_BREAK_AFTER_HYPHEN = compile_lazy_pattern(r"-(?<=\w-)\r?\n\s*+")
_SPACE_IN_UNSPACED = compile_lazy_pattern(f" (?:(?<=[{_UNSPACED_SCRIPTS}] )|(?=[{_UNSPACED_SCRIPTS}]))")

# After a word or a number, `-` is a hyphen and not a minus sign.
SIGN = rf"-(?<![^\W{_UNSPACED_SCRIPTS}]-)(?<![%°)\]-]-)"
DIGITS = r"[0-9]++(?:[.,][0-9]++)*+"
_SIGNED_AMOUNT = compile_lazy_pattern(rf"{SIGN}([{CURRENCY_SYMBOLS}])(?=\.?[0-9])")
NUMBER = rf"(?:{SIGN})?{DIGITS}(?:e[-+]?[0-9]{{1,3}}(?!\w))?"
_NUMBERS = compile_lazy_pattern(NUMBER)
AFTER_LETTER = compile_lazy_pattern(rf"(?<=[^\W{_UNSPACED_SCRIPTS}])")
_GROUP_SPACES = "[ \u00a0\u2009\u202f]"
_has_spaced_group = re.compile(rf"{_GROUP_SPACES}(?<=\d.)\d\d\d").search
# A phone number such as 555 123 4567 has other groups than of three digits.
_SPACED_NUMBER = compile_lazy_pattern(
    rf"(?<![\d.,:/+])(?<![a-zA-Z])(?!0)\d{{1,3}}(?:{_GROUP_SPACES}\d{{3}}(?!\d))++(?!{_GROUP_SPACES}\d)"
)

# Matches text of only words, integers, periods and commas, which needs none of the other rules.
_is_simple_text = re.compile(r"(?>(?:(?:[A-Za-z]++|[0-9]++(?! [0-9]))[.,]?(?: |\Z))+)").fullmatch

_LETTERS = r"[^\s!-@\[-`{-~]++"
_TOKEN = compile_lazy_pattern(
    rf"{_LETTERS}(?:[+#]++|(?<!\w{{3}})-(?![^\s,.;)]))?"
    rf"|(?:(?:[<>!]=?|~) ?)?{NUMBER}(?>(?:(?:[:/^]-?|--?){DIGITS})*)|!=|[$%+*^<>=]"
)
_PUNCTUATION_IN_WORD = compile_lazy_pattern(r"['.](?<=[^\W\d]['.])(?=[^\W\d])")
# Only a leading "a" is certain to be an article. Elsewhere it may be a name, as in plan A or vitamin A.
_ARTICLES = compile_lazy_pattern(r"\A\W*+a (?=\S)|(?<![\w'-])(?:an|the) (?=\S)")


def _normalize_character(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Cf" or _is_invisible(char):
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if char in _ASCII_EQUIVALENTS or category == "Pd":
        return _ASCII_EQUIVALENTS.get(char, "-")
    nfkc_form = unicodedata.normalize("NFKC", char)
    return char if nfkc_form == char else nfkc_form.translate(_NORMALIZATION_TABLE)


def _space_character(char: str) -> str:
    """Pad a non-ASCII symbol or unspaced-script character with spaces.

    Non-ASCII punctuation becomes a space.
    """
    category = unicodedata.category(char)[0]
    if char.isascii():
        return char
    if category == "P" and char not in "‰‱٪":
        return " "
    return f" {char} " if category in "PS" or _UNSPACED_CHARACTER.match(char) else char


_NORMALIZATION_TABLE = CharacterMap(_normalize_character)
_SPACING_TABLE = CharacterMap(_space_character)


def normalize_characters(text: str) -> str:
    """Return `text` in NFKC, without invisible characters, and with ASCII hyphens, quotes and digits."""
    return unicodedata.normalize("NFC", text.translate(_NORMALIZATION_TABLE))


def fold_case(text: str) -> str:
    """Return `text` case-folded.

    All four Turkish forms of i become `i`, because their case pairs depend on the language.
    """
    return text.lower() if text.isascii() else text.casefold().replace("i\u0307", "i").replace("ı", "i")


def _has_markup(text: str) -> bool:
    return "*" in text or "_" in text or "`" in text or "~" in text or "\\" in text


def to_plain_text(text: str, keep_markup: bool = False) -> str:
    """Return `text` with normalized characters, single spaces and, unless `keep_markup`, no Markdown markup.

    Case and number formats are unchanged.
    """
    if not text.isascii():
        for pattern, separator in _SEPARATOR_RULES:
            text = pattern.sub(separator, text)
        text = normalize_characters(text)
    if "\n" in text:
        text = _LINE_BREAK_AFTER_HYPHEN.sub("-", _BULLET.sub("", text))
    text = " ".join(text.split())
    if not keep_markup and _has_markup(text):
        text = " ".join(_MARKUP.sub("", text).split())
    return text


def is_marked_up(text: str) -> bool:
    """Return whether `to_plain_text` would remove Markdown markup from `text`."""
    return _has_markup(text) and _MARKUP.search(text) is not None


@lru_cache(maxsize=64)
def normalize_text(text: str, case_sensitive: bool = False, keep_markup: bool = False) -> str:
    """Return `to_plain_text(text)`, case-folded unless `case_sensitive`, as the input of `metrics.numbers`.

    Each sign is next to its digits, and the spaces between digit groups are apostrophes.
    """
    if _is_simple_text(text):
        return (text if case_sensitive else text.lower()).rstrip()
    # Do this before line breaks become spaces, because a line break does separate two numbers.
    if _has_spaced_group(text):
        text = _SPACED_NUMBER.sub(lambda match: "'".join(match[0].split()), text)
    text = to_plain_text(text, keep_markup)
    if not case_sensitive:
        text = fold_case(text)
    if "-" in text:
        text = _SIGNED_AMOUNT.sub(r"\1-", _SPACED_HYPHEN.sub("-", text))
    return text if text.isascii() else _SPACE_IN_UNSPACED.sub("", text)


def find_offsets(text: str, substring: str) -> Iterator[int]:
    """Yield the start offset of each occurrence of `substring` in `text`, including overlapping ones."""
    start = text.find(substring)
    while start >= 0:
        yield start
        start = text.find(substring, start + 1)


def extract_numbers(text: str) -> list[str]:
    """Return the numbers in `text` in canonical form. Digits that follow a letter, as in Q3, are excluded."""
    [text] = normalize_numbers([normalize_text(text)])
    return [number[0] for number in _NUMBERS.finditer(text) if not AFTER_LETTER.match(text, number.start())]


def tokenize_texts(texts: Sequence[str]) -> list[list[str]]:
    """Split each of `texts` into words, numbers and symbols, without punctuation and English articles.

    Their numbers are normalized together, so that the tokens can be compared.
    """
    # One asterisk after a word is part of a name, as in A*.
    normalized_texts = {
        text: normalize_text(text, False, text.count("*") == 1 and not text.startswith("*"))
        for text in texts
        if not _is_simple_text(text)
    }
    if normalized_texts:
        values = normalize_numbers(list(normalized_texts.values()))
        normalized_texts = dict(zip(normalized_texts, values, strict=True))
    return [
        _tokenize_normalized_text(normalized_texts[text]) or text.split()
        if text in normalized_texts
        else _tokenize_simple_text(text)
        for text in texts
    ]


def _tokenize_simple_text(text: str) -> list[str]:
    text = " " + text.lower().rstrip().removeprefix("a ")
    while " the " in text or " an " in text:
        text = text.replace(" the ", " ").replace(" an ", " ")
    return text.replace(".", "").replace(",", "").split()


def _tokenize_normalized_text(text: str) -> list[str]:
    if "a " in text or "an " in text or "the " in text:
        text = _ARTICLES.sub(" ", text)
    if "'" in text or "." in text:
        text = _PUNCTUATION_IN_WORD.sub("", text)
    tokens = _TOKEN.findall(text if text.isascii() else text.translate(_SPACING_TABLE))
    if "<" in text or ">" in text or "=" in text or "~" in text:
        tokens = [token.replace(" ", "") for token in tokens]
    return tokens or text.split()
