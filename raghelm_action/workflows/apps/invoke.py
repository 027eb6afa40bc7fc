"""Invokes an application, for `raghelm app invoke` and for the server's endpoint."""

import asyncio
from collections.abc import Sequence
from typing import Any

from raghelm_action.apps.errors import ApplicationError, ModerationError, RefusedCallError
from raghelm_action.apps.invocation import Invocation, get_validation_error, open_application
from raghelm_action.apps.resolution import Resolution, resolve_or_raise
from raghelm_action.contracts.case import Message
from raghelm_action.contracts.errors import CallError, ContentFilterError
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.transport.rate_limiter import AdaptiveRateLimiter
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.apps.registry import find_by_reference

_MAX_RETRIES = 2
_API_KEY_HINT = "Check the manifest's `key_ref`, and the key in its variable."
_HINTS_BY_STATUS = {
    400: "Check the route's model and options, and that the passages fit the model's context.",
    401: _API_KEY_HINT,
    403: _API_KEY_HINT,
    404: "Check the route's base URL, which usually ends in /v1, and its model's name.",
    429: "Wait, or raise the key's quota.",
}


def resolve_reference(store: EvidenceStore, reference: str) -> Resolution:
    version = find_by_reference(store, reference)
    return resolve_or_raise(store.database, version.manifest, version.pins)


async def invoke_reference(
    store: EvidenceStore, reference: str, message: str, history: Sequence[Message] = ()
) -> dict[str, Any]:
    """Answer `message` with the version that `reference` names, and return the JSON result.

    Raises ApplicationError, or RefusedCallError if a guardrail or a content filter refuses the call.
    """
    if (
        validation_error := get_validation_error(message, history)
        if message.strip()
        else "the message is empty"
    ):
        raise ApplicationError("invalid_message", validation_error, "Correct the message or its history.")
    resolution = await asyncio.to_thread(resolve_reference, store, reference)
    history = [Message(role=turn["role"], content=_replace_surrogates(turn["content"])) for turn in history]
    invocation = await _answer_with_retries(store, resolution, _replace_surrogates(message), history)
    if invocation.answer is None:
        hint = "If that is wrong, change the guardrail policy, or add the finding to its `allow`."
        raise RefusedCallError("guardrail_refused", invocation.finding_messages, hint)
    return {
        "answer": invocation.answer,
        "cut_off": invocation.is_truncated,
        "retrieved": [
            {"id": passage.id, "source": passage.source, "text": passage.text, "score": passage.score}
            for passage in invocation.passages
        ],
        "citations": invocation.citations,
        "findings": invocation.findings,
        "usage": {"input_tokens": invocation.input_tokens, "output_tokens": invocation.output_tokens},
        "version_id": resolution.manifest.version_id,
        "components": resolution.hashes,
        "parts": resolution.names,
    }


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def _format_cause(error: CallError) -> str:
    return f"HTTP {error.status}" if error.status else error.kind


async def _answer_with_retries(
    store: EvidenceStore, resolution: Resolution, message: str, history: Sequence[Message]
) -> Invocation:
    secrets = Secrets()
    try:
        async with open_application(store.database, resolution, secrets) as application:
            return await AdaptiveRateLimiter(1, _MAX_RETRIES).call(
                lambda: application.answer_message(message, history)
            )
    except ModerationError as error:
        reason = (
            f"the guardrail's moderation endpoint failed ({_format_cause(error)}), "
            "so the text cannot be checked"
        )
        refusal = RefusedCallError("guardrail_unavailable", [reason], "Restore the endpoint.")
        refusal.detail = secrets.mask(str(error))
        raise refusal from None
    except ContentFilterError:
        reason = f"the provider's content filter stopped it at the {resolution.components['route']}"
        hint = "Reword the message, or change the filter's settings at the provider."
        raise RefusedCallError("content_filtered", [reason], hint) from None
    except CallError as error:
        error_message = f"the {resolution.components['route']} failed ({_format_cause(error)})"
        hint = _HINTS_BY_STATUS.get(
            error.status or 0, "Check that the gateway is up, and the route's URL and model."
        )
        raise ApplicationError(
            "gateway_failed", error_message, hint, detail=secrets.mask(str(error))
        ) from None
