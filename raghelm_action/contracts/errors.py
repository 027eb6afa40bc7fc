"""The exceptions that raghelm reports. Each has a message and a hint on how to fix the error."""

from collections.abc import Sequence
from typing import Literal

ErrorKind = Literal[
    "absent",
    "connection",
    "crash",
    "http_error",
    "invalid_response",
    "rate_limited",
    "target_error",
    "timeout",
    "missing_field",
    "unusable_score",
    "judge_error",
    "check_error",
    "not_injected",
]


class RaghelmError(Exception):
    """The base class of reported errors.

    `message` and `remedy` (the hint) may be published. `detail` may contain user text and is only for the
    terminal. `where` is the location of the error, such as `FILE:LINE`.
    """

    exit_code = 2

    def __init__(self, message: str, hint: str, *, where: str = "", detail: str = "") -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.remedy = hint
        self.where = where
        self.detail = detail


class BadValueError(ValueError):
    """An invalid value, raised by code that does not know the value's file.

    The caller that knows the file converts it to an InputError.
    """

    def __init__(self, message: str, hint: str = "Correct it.") -> None:
        super().__init__(f"{message}. {hint}")
        self.message = message
        self.hint = hint

    @classmethod
    def from_exception(cls, error: Exception, prefix: str = "") -> BadValueError:
        """Convert `error` to a BadValueError, with `prefix` before its message."""
        value_error = error if isinstance(error, cls) else cls(str(error))
        return cls(f"{prefix} {value_error.message}", value_error.hint) if prefix else value_error


class InputError(RaghelmError):
    """Invalid usage, config or input."""


class MissingFileError(InputError):
    """A path or glob that matches no file."""


class ExpiredEvidenceError(InputError):
    """Evidence that its host has deleted."""


class SettingError(InputError):
    """An invalid config value at key path `location`, raised by code that does not know the config file.

    The run adds the file name and line number.
    """

    def __init__(self, location: tuple[str, ...], message: str, hint: str) -> None:
        super().__init__(f"`{'.'.join(location)}` {message}", hint)
        self.location = location


class UnavailableError(RaghelmError):
    """A target, judge or store that cannot be used at all."""


class RefusalError(RaghelmError):
    """A well-formed request that was rejected. `reasons` lists every cause."""

    exit_code = 1

    def __init__(self, subject: str, reasons: Sequence[str], hint: str) -> None:
        super().__init__("\n  - ".join([f"{subject}:", *reasons]), hint)
        self.reasons = list(reasons)


class EvidenceError(RefusalError):
    """A bundle that fails verification."""

    def __init__(self, bundle: object, reasons: Sequence[str], hint: str = "") -> None:
        hint = hint or "Use the unmodified bundle, or run the gate again."
        super().__init__(f"{bundle} fails verification", reasons, hint)


class CallError(Exception):
    """A failed call. Only `kind` is stored in the evidence, because `message` may contain user text."""

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        transient: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.transient = transient
        self.retry_after = retry_after
        # The HTTP status, if the failure had one.
        self.status = status


class ContentFilterError(CallError):
    """A model's provider refused the request or the reply for its content. The provider is not down."""

    def __init__(self) -> None:
        super().__init__("target_error", "the provider's content filter stopped the call")
