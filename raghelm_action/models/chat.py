"""A chat completion client for any OpenAI-compatible server. It does not retry transient errors."""

import json
import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from raghelm_action.contracts.errors import CallError, ContentFilterError
from raghelm_action.parsing.chat_completions import extract_message_text
from raghelm_action.parsing.endings import (
    FAILED_FINISH_REASONS,
    FILTERED_FINISH_REASONS,
    describe_finish_reason,
    normalize_finish_reason,
)
from raghelm_action.parsing.reasoning import split_reasoning
from raghelm_action.parsing.usage import get_token_counts
from raghelm_action.transport.http import HttpClient, open_api_endpoint
from raghelm_action.transport.http_errors import build_response_error
from raghelm_action.transport.secrets import Secrets

Message = Mapping[str, str]

# A rejected output token limit is renamed and never dropped, because it bounds the cost.
_PARAMETER_ALIASES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_REJECTION_PHRASE = re.compile(
    r"unsupported|not support|n't support|deprecated|unrecognized|unknown|unavailable|extra_forbidden"
    r"|not (permitted|allowed)|only \S+ is allowed",
    re.IGNORECASE,
)
# How Azure, OpenAI and LiteLLM report a filtered prompt.
_CONTENT_FILTER_PHRASE = re.compile(
    r"\bcontent_filter\b|content_?policy_?violation|content management policy", re.IGNORECASE
)
# In characters. An error message may quote the entire request, so a parameter name that is farther from the
# rejection phrase is unrelated to it.
_MAX_REJECTION_DISTANCE = 60


@dataclass(slots=True)
class Completion:
    """`text` is empty if the model returned none. A token count is None if the server did not report it."""

    text: str
    is_truncated: bool
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None


@dataclass
class ChatClient:
    http: HttpClient
    url: str
    # The parameters that the server has rejected by name. Later requests omit or rename them.
    rejected_parameters: set[str] = field(default_factory=set)
    _accepted_parameters: set[str] = field(default_factory=set)

    async def complete(
        self, model: str, messages: Sequence[Message], parameters: Mapping[str, Any] | None = None
    ) -> Completion:
        """Request a completion. `parameters` are extra request fields, such as `temperature`.

        If the server rejects a parameter, the request is repeated with it renamed or omitted. Raises
        CallError.
        """
        while True:
            sent_parameters = self.adapt_parameters(parameters or {})
            try:
                completion = await self._post_request(
                    {**sent_parameters, "model": model, "messages": messages}
                )
            except CallError as error:
                if error.status == 400 and _CONTENT_FILTER_PHRASE.search(str(error)):
                    raise ContentFilterError from None
                name = _find_rejected_parameter(error, sent_parameters.keys() - self._accepted_parameters)
                if (
                    name is None
                    or name not in (parameters or {})
                    or _PARAMETER_ALIASES.get(name) in self.rejected_parameters
                ):
                    raise
                self.rejected_parameters.add(name)
            else:
                self._accepted_parameters.update(sent_parameters)
                return completion

    def adapt_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return `parameters` with each rejected parameter renamed or omitted."""
        names = {
            name: _PARAMETER_ALIASES.get(name) if name in self.rejected_parameters else name
            for name in parameters
        }
        return {new_name: parameters[old_name] for old_name, new_name in names.items() if new_name}

    async def _post_request(self, request: dict[str, Any]) -> Completion:
        body = (await self.http.request("POST", self.url, request)).json()
        try:
            # Gateways report a provider's error in the body of an HTTP 200 response.
            if body.get("error"):
                raise self._build_call_error(body["error"], 400)
            choice = body["choices"][0]
            finish_reason = normalize_finish_reason(choice.get("finish_reason"))
            if finish_reason in FILTERED_FINISH_REASONS:
                raise ContentFilterError
            if choice.get("error") or finish_reason in FAILED_FINISH_REASONS:
                raise self._build_call_error(
                    choice.get("error") or describe_finish_reason(finish_reason), 502
                )
            return _parse_completion(choice, body.get("usage") or {})
        except LookupError, TypeError, AttributeError:
            raise CallError("invalid_response", "the reply is not a chat completion") from None

    def _build_call_error(self, error: object, status: int) -> CallError:
        code = str(error.get("code")) if isinstance(error, dict) else ""
        if re.fullmatch(r"[45]\d\d", code):
            status = int(code)
        elif code in ("rate_limit_exceeded", "insufficient_quota"):
            status = 429
        return build_response_error(status, {}, self.http.secrets.mask(json.dumps(error, ensure_ascii=False)))


@asynccontextmanager
async def open_chat_client(
    base_url: str,
    api_key: str | None,
    timeout: float,
    secrets: Secrets,
    headers: Mapping[str, str] | None = None,
) -> AsyncIterator[ChatClient]:
    async with open_api_endpoint(base_url, "/chat/completions", api_key, timeout, secrets, headers) as (
        http,
        url,
    ):
        yield ChatClient(http, url)


def _find_rejected_parameter(error: CallError, names: Iterable[str]) -> str | None:
    """Return the one of `names` that is closest to a rejection phrase in `error`, or None."""
    if error.kind != "http_error" or error.transient:
        return None
    message = str(error)
    distances = [
        (max(mention.start() - rejection.end(), rejection.start() - mention.end()), name)
        for name in names
        for mention in re.finditer(rf"\b{re.escape(name)}\b", message)
        for rejection in _REJECTION_PHRASE.finditer(message)
    ]
    return min(distances)[1] if distances and min(distances)[0] <= _MAX_REJECTION_DISTANCE else None


def _parse_completion(choice: Any, usage: Any) -> Completion:
    content = extract_message_text(choice["message"]) or ""
    counts = get_token_counts(usage)
    return Completion(
        split_reasoning(content)[0],
        choice.get("finish_reason") == "length",
        *(_parse_token_count(counts.get(f"{name}_tokens")) for name in ("input", "output", "cache_read")),
    )


def _parse_token_count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 1 << 40 else None
