"""Keys, tokens and passwords: values with a known prefix, and values that the text labels as secret."""

import re

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.scanning.text import Spans

_PREFIXED_TOKEN_PATTERNS = {
    "AWS": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "GitHub": r"gh[pousr]_[A-Za-z0-9]{36,}+|github_pat_\w{40,}+",
    "GitLab": r"glpat-[\w-]{20,}+",
    "Google": r"AIza[\w-]{35,}+|ya29\.[\w-]{30,}+",
    "Hugging Face": r"hf_[A-Za-z0-9]{30,}+",
    "JSON Web Token": r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
    "npm and PyPI": r"npm_[A-Za-z0-9]{36,}+|pypi-AgE[\w-]{40,}+",
    "OpenAI and Anthropic": r"sk-(?=[\w-]{0,60}[A-Z0-9])[\w-]{20,}+",
    "SendGrid": r"SG\.[\w-]{20,}+\.[\w-]{30,}+",
    "Slack": r"xox[abeprs]-[\w-]{10,}+|hooks\.slack\.com/services/[\w/]{20,}+",
    "Stripe": r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}+|whsec_[A-Za-z0-9]{24,}+",
}
_TOKEN = compile_lazy_pattern(rf"(?<![\w-])(?:{'|'.join(_PREFIXED_TOKEN_PATTERNS.values())})", re.A)
# Includes the key's body, even if the END line is missing or the line breaks are JSON escapes.
_PRIVATE_KEY = compile_lazy_pattern(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"(?>(?:\s*+(?:\\[rn]|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{1,100}+|[A-Za-z0-9+/=]++))*)"
    r"(?:\s*+-----END [A-Z ]{0,40}-----)?"
)
_URL_PASSWORD = compile_lazy_pattern(r"://[^\s:/@]{0,100}+:(?P<value>[^\s/@]{3,200}+)@")
_AUTHORIZATION = compile_lazy_pattern(r"\b(?:[Bb]earer|Basic) (?P<value>[\w.~+/-]{16,}+=*+)", re.A)
_LABELLED_SECRET = compile_lazy_pattern(
    r"(?:pass(?:word|wd|phrase)|pwd|secret|(?:api|access|secret|private|account)[ _-]?key|token)"
    r"""["']?(?: ?[:=] ?| is:? )["']?(?P<value>[^\s"'`,;]{8,}+)""",
    re.I,
)
_PLACEHOLDER = compile_lazy_pattern(r"[<{\[$%*]|(?i:your|xxx|https?://)|[A-Za-z_][\w.]{0,80}[(\[]")
_DIGIT_OR_SYMBOL = compile_lazy_pattern(r"[0-9!@#$%^&*+=]")


def find_secrets(text: str) -> Spans:
    for pattern in (_TOKEN, _PRIVATE_KEY):
        yield from (match.span() for match in pattern.finditer(text))
    if not (":" in text or "=" in text or " " in text):
        return
    for pattern in (_URL_PASSWORD, _AUTHORIZATION, _LABELLED_SECRET):
        for match in pattern.finditer(text):
            value = match["value"].rstrip(".)")
            is_random = _DIGIT_OR_SYMBOL.search(value) or sum(map(str.isupper, value)) in range(
                5, len(value) // 2
            )
            if not _PLACEHOLDER.match(value) and (is_random or pattern is _URL_PASSWORD):
                yield match.start("value"), match.start("value") + len(value)
