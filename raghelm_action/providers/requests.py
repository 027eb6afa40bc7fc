"""Parses a request to a provider, and reduces it to what determines its response."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from yarl import URL

from raghelm_action.contracts.digests import hash_text
from raghelm_action.providers import apis
from raghelm_action.providers.replies import MALFORMED_DATA_ERRORS
from raghelm_action.transport.secrets import is_secret_name

# Headers that describe the connection, the client or a trace. Any other header may change the response.
# A client's timeout is not ignored, because a replayed response would hide one that is too short.
_IGNORED_HEADER_PATTERN = re.compile(
    r"host|connection|keep-alive|te|expect|transfer-encoding|content-length|accept-(encoding|language)|cookie"
    r"|user-agent|sec-fetch-.*|x-stainless-(?!.*timeout).*|x-goog-api-client|x-fern-.*|x-ms-useragent"
    r"|traceparent|tracestate|baggage|b3|x-b3-.*|sentry-trace|x-datadog-.*|newrelic|langsmith-trace"
    r"|x-cloud-trace-context|idempotency-key|.*-(request|trace|correlation)-id|request-id"
)
# It only selects the server whose prompt cache is used, and some SDKs generate one for each run.
_IGNORED_PARAMETER = "prompt_cache_key"
_CREDENTIAL_PLACEHOLDER = "***"
# A shorter value is a placeholder for a local server, such as `ollama`, and can occur in ordinary text.
MIN_CREDENTIAL_LENGTH = 12


@dataclass(slots=True)
class ProviderRequest:
    # None for a request that is only passed through.
    api: apis.Api | None
    # Without credentials.
    url: str
    is_free: bool = False
    parameters: dict[str, Any] = field(default_factory=dict)
    # The hash of each header that can affect the response.
    header_hashes: dict[str, str] = field(default_factory=dict)
    credentials: list[str] = field(default_factory=list)
    model: str | None = None
    # Equal for two requests if and only if the response to one can be replayed for the other.
    key: str = ""
    # The result of `find_server_state`.
    server_state: str | None = None


def parse_request(method: str, url: URL, headers: Mapping[str, str], body: bytes) -> ProviderRequest:
    """Return the request to the provider's `url`. Its `api` is None for an unknown path or body."""
    request = ProviderRequest(None, str(url.with_query(None)), apis.is_free_request(method, url.path))
    if api := apis.find_api(method, url.path):
        with suppress(*MALFORMED_DATA_ERRORS):
            return _parse_model_request(api, url, headers, body)
    return request


def _parse_model_request(api: apis.Api, url: URL, headers: Mapping[str, str], body: bytes) -> ProviderRequest:
    credentials = []

    def hide_credential(name: str, value: str) -> str:
        if not is_secret_name(name):
            return value
        credentials.append(value.rpartition(" ")[2])
        return _CREDENTIAL_PLACEHOLDER

    public_url = str(
        url.with_query([(name, hide_credential(name, value)) for name, value in url.query.items()])
    )
    header_hashes = {
        name: hash_text(hide_credential(name, value))
        for name, value in sorted((name.lower(), value) for name, value in headers.items())
        if not _IGNORED_HEADER_PATTERN.fullmatch(name)
    }
    # Only the top level is sorted. The order of a schema's properties affects the model's output.
    parameters = dict(sorted(msgspec.json.decode(body).items()))
    parameters.pop(_IGNORED_PARAMETER, None)
    compact_json = msgspec.json.encode(parameters)
    return ProviderRequest(
        api,
        public_url,
        parameters=parameters,
        header_hashes=header_hashes,
        credentials=[value for value in credentials if len(value) >= MIN_CREDENTIAL_LENGTH],
        model=apis.get_requested_model(url.path, parameters),
        key=hashlib.sha256(msgspec.json.encode([public_url, header_hashes]) + compact_json).hexdigest(),
        server_state=apis.find_server_state(api, parameters, compact_json.decode()),
    )
