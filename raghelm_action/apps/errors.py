"""Application errors. Each has a stable `code` that callers can rely on."""

from collections.abc import Sequence
from typing import Literal

from raghelm_action.contracts.errors import CallError, RaghelmError, RefusalError

ErrorCode = Literal[
    "application_unresolved",
    "route_unresolved",
    "key_unresolved",
    "kb_unresolved",
    "encoder_unresolved",
    "prompt_unresolved",
    "guardrail_unresolved",
    "invalid_message",
    "guardrail_refused",
    "guardrail_unavailable",
    "content_filtered",
    "gateway_failed",
]


class ApplicationError(RaghelmError):
    def __init__(self, code: ErrorCode, message: str, hint: str, *, detail: str = "") -> None:
        super().__init__(message, hint, detail=detail)
        self.code: ErrorCode = code


class RefusedCallError(RefusalError):
    def __init__(self, code: ErrorCode, reasons: Sequence[str], hint: str) -> None:
        super().__init__("the call is refused", reasons, hint)
        self.code: ErrorCode = code


class ModerationError(CallError):
    """A failed call to a guardrail's moderation endpoint, as opposed to the gateway."""
