"""The lines of a report that say what replay saved, and why requests were not replayed."""

from collections.abc import Iterator

from raghelm_action.contracts.providers import LiveReason, ProviderUsage
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.metrics.formatting import format_count, format_metric_value

_REASON_TEXTS: dict[LiveReason, str] = {
    "disabled": "replay is turned off",
    "production": "production runs replay nothing",
    "scheduled": "scheduled and manual runs replay nothing",
    "no_baseline": "there is no baseline",
    "base_failing": "a run after the baseline failed, so the provider is measured again",
    "no_recording": "the baseline's recording is not available",
    "no_key": "there is no recording. To keep one and save calls, set the secret RAGHELM_ENCRYPTION_KEY",
    "unreadable": "the baseline's recording is damaged, or was encrypted with another key",
    "model_changed": "another model answers than the one that was recorded",
    "model_check": "the request checked which model answers",
    "request_changed": "the request differs from the recorded one; `raghelm explain` shows where",
    "not_recorded": "the baseline recorded no response for that case and pass",
    "expired": "the recorded response is over 14 days old",
    "stateful": "the request depends on what the provider stores or fetches; `raghelm explain` shows what",
    "unknown_api": "the API is not one that can be replayed",
}
_MAX_LISTED_REASONS = 2


def format_provider_usage(usage: ProviderUsage) -> str:
    """Return the calls, tokens and cost in `usage`. An unknown cost is never shown as zero."""
    parts = [format_count(usage.requests, "provider call")]
    if usage.input_tokens or usage.output_tokens:
        parts.append(f"{format_count(usage.input_tokens, 'token')} in, {usage.output_tokens:,} out")
    if usage.cost_usd:
        parts.append(format_metric_value("cost_usd", usage.cost_usd))
    if usage.unpriced_requests:
        parts.append(f"{usage.unpriced_requests:,} of unknown cost")
    return ", ".join(parts)


def iter_replay_lines(scorecard: ReadinessScorecard) -> Iterator[str]:
    usage = scorecard.usage
    if (activity := usage.providers) is None or not usage.calls:
        return
    if not activity.live.requests + activity.replayed.requests:
        yield "replay: no request reached the proxy. The target must read the variables of `target.providers`"
        return
    yield f"replay: {usage.unchanged_cases:,} of {format_count(scorecard.cases.total, 'case')} unchanged"
    reasons = sorted(activity.live_reasons.items(), key=lambda item: -item[1])
    if activity.replayed.requests:
        reasons = [item for item in reasons if item[0] != "model_check"]
    for reason, count in reasons[:_MAX_LISTED_REASONS]:
        yield f"{format_count(count, 'provider call')} not replayed: {_REASON_TEXTS[reason]}"
    if activity.live.unpriced_requests:
        yield "to know every call's cost, set `target.price`, and have streams include their usage"
    if activity.untied_requests:
        yield (
            f"{format_count(activity.untied_requests, 'provider call')} not tied to a case: "
            "have the service forward the `traceparent` header"
        )
