"""E-mail and IP addresses."""

import ipaddress
import re

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.scanning.text import END_BOUNDARY, START_BOUNDARY, Spans, is_preceded_by

# Latin, Greek and Cyrillic only. In a script without spaces, the match would include the whole sentence.
_LETTER = "A-Za-z\u00c0-\u024f\u0370-\u052f"
_DOMAIN = compile_lazy_pattern(rf"@(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}(?P<top>[{_LETTER}]{{2,24}}+)")
_REVERSED_MAILBOX = compile_lazy_pattern(rf"[{_LETTER}0-9_.%+'-]{{0,63}}[{_LETTER}0-9_]")
_MAX_MAILBOX_LENGTH = 64
# File extensions that are not top-level domains, as in logo@2x.png.
_FILE_EXTENSIONS = frozenset(
    {"png", "jpg", "jpeg", "gif", "svg", "webp", "pdf", "txt", "html", "json", "docx"}
)

_IPV4 = re.compile(rf"{START_BOUNDARY}(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}{END_BOUNDARY}")
_IPV6 = re.compile(
    rf"{START_BOUNDARY}(?:[0-9A-Fa-f]{{1,4}}:|:(?=:))(?:[0-9A-Fa-f]{{0,4}}:){{1,6}}"
    rf"(?:(?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}|[0-9A-Fa-f]{{1,4}}|(?<=::)){END_BOUNDARY}(?!:[0-9A-Fa-f])"
)
_VERSION_OR_SECTION_PREFIX = compile_lazy_pattern(
    r"(?:\b(?:v|ver|version|release|build|firmware|section|clause|chapter|ec)\b[.:]?|§|[=<>~]=) ?\Z", re.I
)
# A shorter match is probably a slice or a scope operator in code, such as `[::2]` or `a::b`.
_MIN_IPV6_LENGTH = 7


def find_emails(text: str) -> Spans:
    for domain in _DOMAIN.finditer(text):
        at_sign_index = domain.start()
        mailbox = _REVERSED_MAILBOX.match(
            text[max(0, at_sign_index - _MAX_MAILBOX_LENGTH) : at_sign_index][::-1]
        )
        if domain["top"].lower() in _FILE_EXTENSIONS:
            # A file may be named after an address, as jo@example.org.pdf is.
            stem = _DOMAIN.fullmatch(text, at_sign_index, domain.start("top") - 1)
            if stem is None or text[at_sign_index + 1].isdigit():
                continue
            domain = stem
        if mailbox:
            yield at_sign_index - mailbox.end(), domain.end()


def find_ip_addresses(text: str) -> Spans:
    for match in _IPV4.finditer(text):
        if _is_host_address(match[0]) and not is_preceded_by(_VERSION_OR_SECTION_PREFIX, text, match.start()):
            yield match.span()
    for match in _IPV6.finditer(text):
        if (
            len(match[0]) >= _MIN_IPV6_LENGTH
            and any(map(str.isdigit, match[0]))
            and _is_host_address(match[0])
        ):
            yield match.span()


def _is_host_address(candidate: str) -> bool:
    """Return whether `candidate` is an IP address that is not loopback, unspecified or a netmask."""
    try:
        address = ipaddress.ip_address(candidate)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or candidate.startswith("255."))
