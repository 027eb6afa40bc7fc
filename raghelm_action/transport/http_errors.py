"""Converts an HTTP error status to a CallError, whether from a response or a Python target's exception."""

import math
import re
import time
from collections.abc import Mapping

from raghelm_action.contracts.errors import CallError

MAX_RESPONSE_BYTES = 16 << 20
# Some gateways answer 403 for an expired token.
AUTH_STATUSES = (401, 403)
_TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, 529})
# Google's `RetryInfo`.
_RETRY_DELAY_PATTERN = re.compile(r'"retryDelay"\s*:\s*"([\d.]+)s"')
_MAX_ERROR_BODY_CHARS = 500


def build_status_error(status: int, message: str, retry_after: str | None) -> CallError:
    # A retry cannot succeed if the account is out of credit.
    is_out_of_credit = status == 402 or (status == 429 and "insufficient_quota" in message)
    return CallError(
        "rate_limited" if status == 429 or is_out_of_credit else "http_error",
        message,
        transient=status in _TRANSIENT_STATUSES and not is_out_of_credit,
        retry_after=_parse_retry_after(retry_after) if retry_after else None,
        status=status,
    )


def build_response_error(status: int, headers: Mapping[str, str], body: str) -> CallError:
    """Return the CallError for an HTTP error response.

    `headers` must be case-insensitive, and the secrets in `body` must already be masked.
    """
    retry_delay_match = _RETRY_DELAY_PATTERN.search(body)
    error = build_status_error(
        status, body, headers.get("retry-after") or (retry_delay_match[1] if retry_delay_match else None)
    )
    if retry_after_ms := _parse_retry_after(headers.get("retry-after-ms", "")):
        error.retry_after = retry_after_ms / 1000
    error.args = (f"HTTP {status}: {body[:_MAX_ERROR_BODY_CHARS]}",)
    return error


def is_transient_failure(error: CallError) -> bool:
    """Return whether `error` is a crash, timeout,
    dropped connection or transient HTTP status other than 429.
    """
    return error.transient and error.kind != "rate_limited"


def build_size_limit_error() -> CallError:
    return CallError("invalid_response", f"the reply is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB")


def build_timeout_error(timeout: float, message_suffix: str = "") -> CallError:
    return CallError("timeout", f"no answer within {timeout:g} s{message_suffix}", transient=True)


def _parse_retry_after(retry_after: str) -> float | None:
    """Return the seconds to wait for `retry_after`, which is a number or an HTTP date, or None if it is
    invalid.
    """
    try:
        seconds = float(retry_after)
    except ValueError:
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else math.nan
    return max(0.0, seconds) if math.isfinite(seconds) else None
