"""The escapes that hide text from a detector: percent-encoding, HTML entities, backslashes and Base64."""

import html
import re
from base64 import urlsafe_b64decode
from urllib.parse import unquote

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern

# One match is one character, except for Base64. That excludes `/`, which more often separates a URL's path.
ESCAPE = compile_lazy_pattern(
    r"(?P<percent>%[0-7][0-9A-Fa-f]|%[C-Fc-f][0-9A-Fa-f](?:%[89ABab][0-9A-Fa-f]){1,3})"
    r"|(?P<entity>&(?:#[0-9]{1,7}|#[Xx][0-9A-Fa-f]{1,6}|[A-Za-z]{2,10});)"
    r"|\\{1,4}+(?:u(?P<utf16>[0-9A-Fa-f]{4})|x(?P<byte>[0-9A-Fa-f]{2}))"
    r"|(?<![\w+-])(?=[a-z0-9+_-]{0,15}[A-Z])(?P<base64>[A-Za-z0-9+_-]{12,}+)={0,2}"
)
_QUERY_VALUE = compile_lazy_pattern(r"=[^\s&=]++")
_PLUS_IN_NUMBER = compile_lazy_pattern(r"(?<=[0-9A-Z)])\+(?=[0-9A-Z(%])")


def decode_escape(match: re.Match[str]) -> str:
    """Return the text that `match` of `ESCAPE` encodes, or the matched text if it encodes none."""
    match match.lastgroup:
        case "percent":
            return unquote(match[0])
        case "entity":
            return html.unescape(match[0])
        case "base64":
            try:
                text = urlsafe_b64decode(match["base64"] + "==").decode()
            except ValueError:
                return match[0]
            return text if "".join(text.split()).isprintable() else match[0]
        case _:
            return chr(int(match["utf16"] or match["byte"], 16))


def decode_form_spaces(text: str) -> str:
    """Replace each `+` between the groups of a number in a query string with a space. The length is kept."""
    if "+" not in text:
        return text
    return _QUERY_VALUE.sub(lambda value: _PLUS_IN_NUMBER.sub(" ", value[0]), text)
