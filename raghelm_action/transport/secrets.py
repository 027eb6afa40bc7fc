"""Reads environment variables, and masks secrets in everything that is printed or saved."""

import json
import os
import re
from collections.abc import Callable, Mapping
from copy import copy
from urllib.parse import quote, quote_plus

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern

FallbackReader = Callable[[], Mapping[str, str | None]]

_VARIABLE_PATTERN = compile_lazy_pattern(r"\$\{(\w+)\}")
# Matches the end of a word in a variable name, except for ordinary words such as MONKEY and BYPASS.
_SECRET_NAME_PATTERN = compile_lazy_pattern(
    r"((?<!MON)(?<!DON)(?<!TUR)(?<!HOC)(?<!HOT)KEY|(?<!COM)(?<!BY)(?<!SUR)(?<!OVER)PASS|(?<![A-Z])(PAT|KEYS)"
    r"|[_-]PWD|TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|AUTH(ORIZATION)?|JWT|DSN|COOKIE)(?![A-Z])",
    re.IGNORECASE,
)
_CAMEL_CASE_BOUNDARY = compile_lazy_pattern(r"(?<=[a-z])(?=[A-Z])")
# A proxy URL may have no scheme.
_URL_PASSWORD_PATTERN = compile_lazy_pattern(r"(?:^|://)[^/:@\s]*:([^/@\s]+)@")
# Masking shorter values would corrupt ordinary words.
_MIN_SECRET_LENGTH = 6
_MIN_ENCRYPTION_KEY_LENGTH = 32
_RUNNER_VARIABLE_PATTERN = compile_lazy_pattern(
    r"INPUT_.*|ACTIONS_.*|GH_TOKEN|GITHUB_(TOKEN|OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)"
    r"|RAGHELM_(OBSERVABILITY_DB|READ_TOKEN|ADMIN_TOKEN|ENCRYPTION_KEY)"
)


def read_variable(name: str, read_fallback: FallbackReader | None = None) -> str:
    """Return the environment variable `name`, or else its value in the result of `read_fallback`."""
    if value := os.environ.get(name, "").strip():
        return value
    if read_fallback and (value := (read_fallback().get(name) or "").strip()):
        return value
    hint = f"Export {name}{', or put it in `.env`' if read_fallback else ''}."
    if os.environ.get("GITHUB_ACTIONS"):
        hint = (
            f"Pass {name} in the step's `env:`. Pull requests from forks get no secrets, so a maintainer "
            "must push the change to a branch here; Dependabot reads only Dependabot secrets."
        )
    raise InputError(f"the environment variable {name} is not set", hint)


def read_encryption_key() -> str | None:
    """Return `RAGHELM_ENCRYPTION_KEY`, or None if it is not set. Raise InputError if it is too short."""
    key = os.environ.get("RAGHELM_ENCRYPTION_KEY", "").strip()
    if 0 < len(key) < _MIN_ENCRYPTION_KEY_LENGTH:
        message = f"RAGHELM_ENCRYPTION_KEY has fewer than {_MIN_ENCRYPTION_KEY_LENGTH} characters"
        raise InputError(message, "Generate one with `openssl rand -hex 32`.")
    return key or None


def find_variable_names(template: str) -> list[str]:
    return _VARIABLE_PATTERN.findall(template)


def expand_variables(template: str) -> str:
    return _VARIABLE_PATTERN.sub(lambda match: read_variable(match[1]), template)


def build_child_environment() -> dict[str, str]:
    """Return the environment for user code, without raghelm's credentials or the runner's command files."""
    return {name: value for name, value in os.environ.items() if not _RUNNER_VARIABLE_PATTERN.fullmatch(name)}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME_PATTERN.search(_CAMEL_CASE_BOUNDARY.sub("_", name)))


class Secrets:
    """The values to mask: each environment variable with a secret-like name,
    and each that the config reads.
    """

    def __init__(self, min_length: int = _MIN_SECRET_LENGTH) -> None:
        self._min_length = min_length
        self._encoded_secrets: list[str] = []
        self._read_fallback: FallbackReader | None = None
        self.add_variables(os.environ)

    def with_fallback(self, read_fallback: FallbackReader) -> Secrets:
        """Return a view that reads unset variables from `read_fallback`, and shares the values to mask."""
        view = copy(self)
        view._read_fallback = read_fallback
        return view

    def add_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if is_secret_name(name):
                self.add(value.strip())
            for password in _URL_PASSWORD_PATTERN.findall(value):
                self.add(password)

    def add(self, secret: str) -> None:
        """Register `secret` for masking, in its raw, JSON-escaped and URL-encoded forms."""
        if len(secret) >= self._min_length:
            encodings = {
                secret,
                json.dumps(secret)[1:-1],
                *(encode(secret, safe="", errors="replace") for encode in (quote, quote_plus)),
            }
            self._encoded_secrets[:] = sorted({*self._encoded_secrets, *encodings}, key=len, reverse=True)

    def add_headers(self, headers: Mapping[str, str]) -> None:
        """Register the credentials in `headers`, which may be literals in the config."""
        for name, value in headers.items():
            if is_secret_name(name):
                self.add(value.rpartition(" ")[2])

    def read_secret(self, name: str) -> str:
        """Return the value of environment variable `name`, and register it for masking."""
        self.add(value := read_variable(name, self._read_fallback))
        return value

    def expand(self, template: str) -> str:
        """Substitute each `${NAME}` in `template`, and register the values for masking."""
        return _VARIABLE_PATTERN.sub(lambda match: self.read_secret(match[1]), template)

    def expand_all(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return `variables` with their values expanded. Also register those with secret-like names for
        masking.
        """
        expanded = {name: self.expand(value) for name, value in variables.items()}
        self.add_variables(expanded)
        return expanded

    def mask(self, text: str) -> str:
        for encoded_secret in self._encoded_secrets:
            text = text.replace(encoded_secret, "***")
        return text
