"""The values of single traces, for displaying one case."""

from collections.abc import Iterable

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.trace import TraceRecord


def get_trace_values(trace: TraceRecord) -> dict[str, float | None]:
    """Return the scores, latency and cost in `trace`. Its scores are None if the call ended in an error."""
    measurements = {"latency_ms": trace.latency_ms, "cost_usd": trace.cost_usd}
    scores = dict.fromkeys(trace.scores) if trace.error else trace.scores
    return scores | {name: value for name, value in measurements.items() if value is not None}


def select_trace(
    traces: Iterable[TraceRecord], metric: str, definition: MetricDefinition, *, best: bool
) -> TraceRecord:
    """Return the first of `traces` with the best score on `metric` if `best`, otherwise with the worst."""

    def compute_rank_key(trace: TraceRecord) -> tuple[bool, float]:
        score = get_trace_values(trace).get(definition.source or metric) or 0.0
        return not (trace.error or trace.score_errors), score if definition.better == "higher" else -score

    return (max if best else min)(traces, key=compute_rank_key)
