"""Parses token usage, in the format of any common provider or SDK."""

from __future__ import annotations

from typing import Any

# All names are in lower case without underscores, so that snake case and camel case both match.
_INPUT_NAMES = ("inputtokens", "prompttokens", "prompttokencount", "promptevalcount")
_OUTPUT_NAMES = ("outputtokens", "completiontokens", "candidatestokencount", "evalcount")
_TOTAL_NAMES = ("totaltokens", "totaltokencount")
_INPUT_DETAILS_NAMES = ("inputtokensdetails", "inputtokendetails", "prompttokensdetails")
# Anthropic and Bedrock exclude these from the input count.
_SEPARATE_CACHE_READ_NAMES = ("cachereadinputtokens", "inputtokenscacheread")
_SEPARATE_CACHE_WRITE_NAMES = ("cachecreationinputtokens", "cachewriteinputtokens", "inputtokenscachewrite")
_CACHE_READ_NAMES = (
    *_SEPARATE_CACHE_READ_NAMES,
    *("cachereadtokens", "cacheread", "cachedtokens", "cachedinputtokens"),
    *("cachedcontenttokencount", "promptcachehittokens"),
)
_CACHE_WRITE_NAMES = (*_SEPARATE_CACHE_WRITE_NAMES, "cachewritetokens", "cachecreation")


def get_token_counts(usage: dict[str, Any]) -> dict[str, Any]:
    """Return the `input_tokens` and `output_tokens` in `usage`, unvalidated. A missing count is None.

    Input includes cached tokens, and output includes reasoning tokens. The result also has
    `cache_read_tokens` and `cache_write_tokens` if they are not zero.
    """
    fields = _normalize_names(usage)
    input_tokens, output_tokens = _find_value(fields, _INPUT_NAMES), _find_value(fields, _OUTPUT_NAMES)
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    # The common case: there is nothing to add.
    if not _is_count(input_tokens) or (len(fields) == 2 and output_tokens is not None):
        return counts
    details = _find_value(fields, _INPUT_DETAILS_NAMES)
    counts["input_tokens"] += _find_count(fields, ("tooluseprompttokencount",))
    if isinstance(details, dict):
        # A gateway that converts Anthropic's usage to this format keeps the original fields too.
        fields = {**fields, **_normalize_names(details)}
    else:
        counts["input_tokens"] += _find_count(fields, _SEPARATE_CACHE_READ_NAMES)
        counts["input_tokens"] += _find_count(fields, _SEPARATE_CACHE_WRITE_NAMES)
    total_tokens = _find_count(fields, _TOTAL_NAMES)
    if _is_count(output_tokens) or (output_tokens is None and total_tokens):
        # Gemini and xAI bill reasoning tokens as output, but exclude them from the output count.
        counts["output_tokens"] = max(
            (output_tokens or 0) + _find_count(fields, ("thoughtstokencount",)),
            total_tokens - counts["input_tokens"],
        )
    for name, aliases in (
        ("cache_read_tokens", _CACHE_READ_NAMES),
        ("cache_write_tokens", _CACHE_WRITE_NAMES),
    ):
        if count := _find_count(fields, aliases):
            counts[name] = count
    return counts


def sum_usage(replies: list[dict[str, Any]]) -> dict[str, int] | None:
    """Return the total `usage` of `replies`, or None if any lacks it, since a partial sum would mislead."""
    if not replies or not all(reply.get("usage") for reply in replies):
        return None
    names = {name: 0 for reply in replies for name in reply["usage"]}
    return {name: sum(reply["usage"].get(name, 0) for reply in replies) for name in names}


def _normalize_names(fields: dict[str, Any]) -> dict[str, Any]:
    return {str(name).replace("_", "").lower(): value for name, value in fields.items() if value is not None}


def _is_count(value: Any) -> bool:
    return isinstance(value, (int, float)) and value >= 0


def _find_value(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _find_count(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next(filter(_is_count, map(fields.get, names)), 0)
