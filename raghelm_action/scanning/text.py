"""The boundary patterns and text normalization that the detectors share."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from raghelm_action.scanning.encodings import ESCAPE, decode_escape, decode_form_spaces

Spans = Iterator[tuple[int, int]]

# A regex word boundary would not work: Chinese and Japanese have no space between a word and a number. The
# fractional part of a decimal does not start a number.
START_BOUNDARY = r"(?<![A-Za-z0-9])(?<![0-9]\.)"
END_BOUNDARY = r"(?![A-Za-z0-9]|\.[0-9])"

_MAX_LOOKBEHIND_CHARS = 60
_MAX_ENCODING_DEPTH = 3
_ASCII_EQUIVALENTS = {
    **{code_point: code_point - 0xFEE0 for code_point in range(0xFF01, 0xFF5F)},
    **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x3000], ord(" ")),
    **dict.fromkeys([0x2010, 0x2011, 0x2012, 0x2013, 0x2212], ord("-")),
    0x2019: ord("'"),
}
_FORMATTING = re.compile(
    # Invisible characters, which are common in text copied from a web page or a contact card.
    r"[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    # Markdown's escapes, emphasis and code marks, which models write.
    r"|\\(?=[@_.+*()-])|(?<![\w*])\*{1,3}+(?!\*)|(?<!\*)\*{1,3}+(?![\w*])|`"
    # Padding.
    r"|(?<=[ \t])[ \t]++|(?<=[0-9]) (?=- [0-9])|(?<=[0-9] -) (?=[0-9])"
)


class TextVariant(NamedTuple):
    """A rewritten text. Each of its characters came from the span `starts[i]:ends[i]` of the original."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    def substitute(self, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> TextVariant:
        """Return the variant with each match of `pattern` replaced, or `self` if that changes nothing."""
        parts, starts, ends, position = list[str](), list[int](), list[int](), 0
        for match in pattern.finditer(self.text):
            if (replacement := replace(match)) != match[0]:
                start, end = match.span()
                parts += self.text[position:start], _fold_to_ascii(replacement)
                starts += [*self.starts[position:start], *[self.starts[start]] * len(replacement)]
                ends += [*self.ends[position:start], *[self.ends[end - 1]] * len(replacement)]
                position = end
        if not parts:
            return self
        text = "".join(parts) + self.text[position:]
        return TextVariant(text, [*starts, *self.starts[position:]], [*ends, *self.ends[position:]])


def list_text_variants(text: str) -> list[TextVariant]:
    """Return `text` folded to ASCII, and each different form that it has decoded or without formatting."""
    variant = TextVariant(_fold_to_ascii(text), range(len(text)), range(1, len(text) + 1))
    variants = {variant.text: variant}
    for _ in range(_MAX_ENCODING_DEPTH):
        variant = variant._replace(text=decode_form_spaces(variant.text)).substitute(ESCAPE, decode_escape)
        if variants.setdefault(variant.text, variant) is not variant:
            break
    unformatted_variants = [variant.substitute(_FORMATTING, lambda _: "") for variant in variants.values()]
    return list(({variant.text: variant for variant in unformatted_variants} | variants).values())


def strip_formatting(text: str) -> str:
    """Return `text` folded to ASCII and in NFC, without invisible characters, Markdown or padding."""
    return unicodedata.normalize("NFC", _FORMATTING.sub("", _fold_to_ascii(text)))


def _fold_to_ascii(text: str) -> str:
    """Replace full-width and typographic characters with ASCII, one for one, so that offsets stay valid."""
    return text if text.isascii() else text.translate(_ASCII_EQUIVALENTS)


def is_preceded_by(pattern: re.Pattern[str], text: str, start: int) -> bool:
    """Return whether `pattern` matches within the `_MAX_LOOKBEHIND_CHARS` characters before `start`."""
    return pattern.search(text, max(0, start - _MAX_LOOKBEHIND_CHARS), start) is not None
