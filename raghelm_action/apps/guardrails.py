"""Applies a guardrail policy to a message or an answer."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from raghelm_action.apps.errors import ModerationError
from raghelm_action.apps.resolution import read_api_key
from raghelm_action.contracts.application import GuardrailPolicy, GuardrailRules
from raghelm_action.contracts.errors import CallError
from raghelm_action.scanning.detectors import scan_text
from raghelm_action.scanning.text import strip_formatting
from raghelm_action.transport.http import HttpClient, open_api_endpoint
from raghelm_action.transport.secrets import Secrets

Stage = Literal["input", "history", "output"]
_CATEGORY_PATTERN = re.compile(r"[\w/-]{1,40}")
_WORD_CHARACTER = "[A-Za-z0-9\u00c0-\u024f]"
# Longer text is scanned in a thread, so that it does not block the event loop.
_MAX_INLINE_SCAN_CHARACTERS = 4000


@dataclass
class Guardrail:
    policy: GuardrailPolicy
    is_enforcing: bool
    moderation_endpoint: tuple[HttpClient, str] | None = None

    async def check_texts(self, stage: Stage, *texts: str) -> list[str]:
        """Return the kinds of the findings in `texts`, never the matched text. Raises ModerationError."""
        rules = self.policy.output if stage == "output" else self.policy.input

        def scan_texts() -> list[str]:
            return sorted({kind for text in texts for kind in self._scan_text(rules, text)})

        findings = (
            await asyncio.to_thread(scan_texts)
            if sum(map(len, texts)) > _MAX_INLINE_SCAN_CHARACTERS
            else scan_texts()
        )
        # Text that the rules refuse, such as a card number, is not sent to the moderation endpoint.
        return (
            findings
            if findings and self.is_enforcing
            else findings + await self._moderate_text("\n\n".join(texts))
        )

    def _scan_text(self, rules: GuardrailRules, text: str) -> set[str]:
        spans = [
            (finding.kind, text[finding.start : finding.end]) for finding in scan_text(text, rules.detectors)
        ]
        # Longest first, so that an allowed phrase does not hide a longer one that starts with it.
        phrase_pattern = "|".join(map(_build_phrase_pattern, sorted(rules.phrases, key=len, reverse=True)))
        custom_patterns = [
            *rules.patterns.items(),
            *([("phrase", f"(?i){phrase_pattern}")] if phrase_pattern else []),
        ]
        for text_variant in {text, strip_formatting(text)} if custom_patterns else ():
            spans += [
                (name, match[0])
                for name, pattern in custom_patterns
                for match in re.finditer(pattern, text_variant)
            ]
        allowlist = {strip_formatting(allowed_text).casefold() for allowed_text in self.policy.allow}
        return {kind for kind, span in spans if span and strip_formatting(span).casefold() not in allowlist}

    async def _moderate_text(self, text: str) -> list[str]:
        if not (self.moderation_endpoint and self.policy.moderation):
            return []
        (client, url), model = self.moderation_endpoint, self.policy.moderation.model
        try:
            response = await client.request(
                "POST", url, {"input": text} | ({"model": model} if model else {})
            )
            return _parse_flagged_categories(response.json())
        except CallError as error:
            raise ModerationError(
                error.kind,
                f"moderation: {error}",
                transient=error.transient,
                retry_after=error.retry_after,
                status=error.status,
            ) from None


@asynccontextmanager
async def open_guardrail(
    policy: GuardrailPolicy, is_enforcing: bool, secrets: Secrets
) -> AsyncIterator[Guardrail]:
    if (moderation := policy.moderation) is None:
        yield Guardrail(policy, is_enforcing)
        return
    api_key = read_api_key(moderation.key_ref, secrets)
    async with open_api_endpoint(
        moderation.base_url, "/moderations", api_key, moderation.timeout, secrets
    ) as moderation_endpoint:
        yield Guardrail(policy, is_enforcing, moderation_endpoint)


def _build_phrase_pattern(phrase: str) -> str:
    """Return a regex that matches `phrase` as whole words, separated by whitespace, `_` or `-`.

    A word boundary is required only at an end that is a Latin letter or a digit.
    """
    words = strip_formatting(phrase).split() or phrase.split()
    # `\b` would find no boundary at Markdown's `_`, or next to a Chinese character.
    start = f"(?<!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, words[0][0]) else ""
    end = f"(?!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, words[-1][-1]) else ""
    return start + r"[\s_-]+".join(map(re.escape, words)) + end


def _parse_flagged_categories(body: object) -> list[str]:
    results = body.get("results") if isinstance(body, dict) else None
    result = results[0] if isinstance(results, list) and len(results) == 1 else None
    if not isinstance(result, dict) or not isinstance(result.get("flagged"), bool):
        raise CallError("invalid_response", "`results` must have one entry with a boolean `flagged`")
    if not result["flagged"]:
        return []
    categories = result["categories"] if isinstance(result.get("categories"), dict) else {}
    flagged_categories = [
        f"moderation:{name}"
        for name, is_flagged in categories.items()
        if is_flagged and _CATEGORY_PATTERN.fullmatch(name)
    ]
    return sorted(flagged_categories) or ["moderation"]
