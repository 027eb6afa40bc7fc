"""Redaction of the ids, tags and score names that appear in evidence and reports."""

import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import unquote

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.scanning import addresses, credentials, numbers

MAX_ID_WORDS = 3
MAX_TAG_WORDS = 5
_TOKEN = compile_lazy_pattern(r"[A-Za-z0-9_.:/#@+~|=()\[\]-]{1,160}")
# Each line is a UUID, or is too short to contain personal data or a credential.
_SAFE_LINES = compile_lazy_pattern(
    r"(?>(?:(?:[A-Za-z0-9_.:/#-]{1,10}+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\n)+)"
)
_WORD = r"[\w.:/#@+~|=()\[\]&',-]++"
_PHRASE = compile_lazy_pattern(rf"{_WORD}(?>(?: {_WORD})*)")
_MAX_CHARS_PER_WORD = 11
# An explicit list, because a sentence can end in `.com`.
_FILE_EXTENSIONS = (
    "adoc|aspx?|bmp|cfg|conf|cpp|cs|css|csv|doc[mx]?|eml|epub|gif|go|gz|html?|ini|ipynb|java|jpe?g|jsonl?|jsx?"
    "|key|kt|log|markdown|mdx?|mov|mp[34]|msg|od[pst]|parquet|pdf|php|png|ppt[mx]?|py|rb|rs|rst|rtf|sh|sql|srt"
    "|svg|tex|text|tiff?|toml|tsv|tsx?|txt|vtt|wav|webp|xls[bmx]?|xml|ya?ml|zip"
)
_FILE_NAME = compile_lazy_pattern(
    rf"[\w ./\\()\[\]&',+-]{{1,100}}\.(?i:{_FILE_EXTENSIONS})(?:[#:][\w.=-]{{1,60}})?"
)
# Only parameters that select a document. Any other may hold a user's search or a signature.
_QUERY_PARAMETER = r"(?i:[a-z_]{0,20}id|p|page|v|version|lang|language|locale|hl)=[A-Za-z0-9_.-]{0,24}+"
_URL = compile_lazy_pattern(
    r"[a-z][a-z0-9+]{1,15}://[\w.:-]{0,100}+(?P<path>/[^\s?#<>\"`]{0,300}+)?"
    rf"(?:\?{_QUERY_PARAMETER}(?:&{_QUERY_PARAMETER}){{0,8}})?(?:#[\w.:=/-]{{0,100}}+)?"
)
_MAX_WORDS_PER_SEGMENT = 4
# About one word of a script that has no spaces: Chinese characters, kana, or Thai, Lao, Myanmar and Khmer.
_UNSPACED_WORD = compile_lazy_pattern(
    r"[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]{1,2}|[\u3040-\u30ff\uff66-\uff9f]{1,4}"
    r"|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{1,5}"
)
_CREDENTIAL_OR_SEARCH = compile_lazy_pattern(
    r"://[^/\n]*@|(?:token|secret|signature|passw(?:or)?d|pwd|credentials?|jwt|(?:api|access)[_-]?key"
    r"|session_?id|(?<![a-z])(?:sig|auth|pass|q|query|question|search|text))=|[?&](?:\w*key|code|sid|session)=",
    re.I,
)
# The text after the colon in `reset-password:chunk-12` is a slug, not a password.
_SLUG = compile_lazy_pattern(r"[a-z]{1,15}(?:[-_#](?:[a-z]{1,15}|[0-9]{1,6}))+")
_NINE_DIGITS = compile_lazy_pattern(r"[0-9](?:[ .()-]{0,2}[0-9]){8}")
# Only formats that need no per-country data, which the default installation lacks.
_PHONE_OR_IBAN = compile_lazy_pattern(
    r"(?<![A-Za-z0-9])(?:\+[1-9](?:[ .()-]{0,2}[0-9]){8,14}"
    r"|(?<![0-9][.-])\(?[2-9]\d\d(?:\) ?|[ .-])[2-9]\d\d[ .-]\d{4}(?![.-][0-9])"
    r"|(?![0-9A-F]{32})(?P<iban>[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?))(?![A-Za-z0-9])"
)


@lru_cache(maxsize=1024)
def is_publishable(name: str, max_words: int = 1) -> bool:
    """Return whether `name` is a token, file name or simple URL with no personal data and no credential.

    A label that a suite's author wrote, such as a tag, may also be a phrase of up to `max_words` words.
    """
    if "\n" not in name and _SAFE_LINES.fullmatch(name + "\n"):
        return True
    is_phrase = (
        max_words > 1
        and len(name) <= max_words * _MAX_CHARS_PER_WORD
        and _count_words(name) <= max_words
        and _PHRASE.fullmatch(name)
    )
    is_name = (
        _is_safe_url(name)
        if "://" in name
        else is_phrase or _TOKEN.fullmatch(name) or _FILE_NAME.fullmatch(name)
    )
    return bool(is_name) and not _contains_private_data(unquote(unquote(name)))


@lru_cache(maxsize=32_768)
def redact_name(name: str, max_words: int = 1) -> str:
    """Return `name` if it is publishable, and otherwise its hash."""
    return name if is_publishable(name, max_words) else format_redacted_hash(name)


def redact_ids(ids: Sequence[str]) -> Sequence[str]:
    """Apply `redact_name` to each of `ids`. As a fast path, one regex match can accept them all."""
    lines = "\n".join(ids) + "\n"
    are_all_safe = _SAFE_LINES.fullmatch(lines) and lines.count("\n") == len(ids)
    return ids if are_all_safe else list(map(redact_name, ids))


def format_redacted_hash(text: str) -> str:
    """Return the truncated hash that replaces `text`. Evidence needs it keyed, by `HashKey.blind_name`."""
    return "sha256:" + hash_text(text)[:16]


def _count_words(text: str) -> int:
    if text.isascii():
        return text.count(" ") + 1
    return sum(len(_UNSPACED_WORD.findall(word)) or 1 for word in text.split(" "))


def _is_safe_url(name: str) -> bool:
    url = _URL.fullmatch(name)
    return url is not None and all(
        _count_words(segment.replace("+", " ")) <= _MAX_WORDS_PER_SEGMENT or _FILE_NAME.fullmatch(segment)
        for segment in unquote(url["path"] or "").split("/")
    )


def _contains_private_data(text: str) -> bool:
    """Return whether `text` contains a credential or personal data.

    This runs for many retrieved ids, so each search is skipped if `text` lacks a character that it needs.
    """
    if ("@" in text or "=" in text) and (
        _CREDENTIAL_OR_SEARCH.search(text) or any(addresses.find_emails(text))
    ):
        return True
    if any(not _SLUG.fullmatch(text, *span) for span in credentials.find_secrets(text)):
        return True
    return _NINE_DIGITS.search(text) is not None and (
        any(numbers.find_card_numbers(text))
        or any(numbers.find_social_security_numbers(text))
        or any(
            not match["iban"] or numbers.has_iban_checksum(match["iban"])
            for match in _PHONE_OR_IBAN.finditer(text)
        )
    )
