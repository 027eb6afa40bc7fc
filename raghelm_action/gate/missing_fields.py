"""Names the response field that a gate needs and a case lacks."""

from collections.abc import Collection, Iterable

from raghelm_action.contracts.policy import Gate
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.catalog import JUDGED_METRICS, get_computed_metric, is_custom_score
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.quotes import QUOTE_FAMILY
from raghelm_action.metrics.retrieval import RANKING_FAMILY

_NAMED_PASSAGES = "`retrieved` with an `id` or `source` in each passage"
_PASSAGE_TEXT = "`contexts`, or `retrieved` with `text`"
# For the metrics that need more than their family's `response_field`, or have no family.
_REQUIREMENTS = {
    "not_retrieved": f"{_NAMED_PASSAGES}, including any text that an agent's tools return",
    "no_prompt_leak": "`answer`, and the case's requests to the model through `target.providers`",
    **dict.fromkeys(JUDGED_METRICS, "`answer`"),
    "faithfulness": f"`answer`, and {_PASSAGE_TEXT}",
    **dict.fromkeys(("context_relevance", "context_recall"), _PASSAGE_TEXT),
    **dict.fromkeys(("input_tokens", "output_tokens"), "`usage`"),
    "ttft_ms": "a streamed answer, or `ttft_ms` in recorded results",
}


def describe_missing_fields(
    aggregator: MetricAggregator, gates: Iterable[Gate], rows: Collection[int]
) -> str:
    """Return what each of `gates` needs that a response in `rows` lacks, or "" if no gate lacks a field."""
    gate_names_by_requirement: dict[str, list[str]] = {}
    for gate in gates:
        if not aggregator.get_rows_missing_field(gate.metric, gate.tag).isdisjoint(rows):
            requirement = _get_requirement(aggregator.get_source_metric(gate.metric))
            gate_names_by_requirement.setdefault(requirement, []).append(gate.name)
    return "; ".join(
        f"gate {names[0]} needs {requirement}"
        if len(names) == 1
        else f"gates {format_truncated_list(names, 3)} need {requirement}"
        for requirement, names in gate_names_by_requirement.items()
    )


def _get_requirement(metric_name: str) -> str:
    if metric_name in _REQUIREMENTS:
        return _REQUIREMENTS[metric_name]
    if metric := get_computed_metric(metric_name):
        by_family = {RANKING_FAMILY: _NAMED_PASSAGES, QUOTE_FAMILY: _PASSAGE_TEXT}
        return by_family.get(metric.family) or f"`{metric.family.response_field or 'answer'}`"
    is_response_field = is_custom_score(metric_name) or metric_name in ("cost_usd", "latency_ms")
    return f"`{metric_name}`" if is_response_field else "`answer`, and the fields that its rubric `uses`"
