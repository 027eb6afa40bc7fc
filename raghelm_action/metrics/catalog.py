"""The registry of metrics, and lookups by metric name."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import MetricDefinition, ScoreScale
from raghelm_action.contracts.policy import Policy
from raghelm_action.metrics import answers, quotes, retrieval, tools
from raghelm_action.metrics.metric import Metric, MetricFamily, covers_every_case

COMPUTED_METRICS = retrieval.METRICS | answers.METRICS | tools.METRICS
# These are computed only if the policy names them.
_OPT_IN_METRICS = answers.OPT_IN_METRICS | tools.OPT_IN_METRICS
_CUTOFF_METRICS: dict[str, tuple[MetricFamily, Callable[[Any, int], float], MetricDefinition]] = {
    **{
        name: (retrieval.RANKING_FAMILY, compute_score, MetricDefinition())
        for name, compute_score in retrieval.CUTOFF_METRICS.items()
    },
    **{
        name: (quotes.QUOTE_FAMILY, compute_score, MetricDefinition(method="2"))
        for name, compute_score in quotes.CUTOFF_METRICS.items()
    },
}

# Judged metrics, with the cases that each covers.
JUDGED_METRICS: dict[str, Callable[[Case], object]] = {
    # These two score a refusal as 0 even if it is correct, so they exclude cases that expect a refusal.
    "faithfulness": lambda case: not case.declines,
    "answer_relevance": lambda case: not case.declines,
    "correctness": lambda case: case.expected_answers,
    "context_relevance": covers_every_case,
    "context_recall": lambda case: case.expected_answers,
    "similarity": lambda case: case.expected_answers,
    "rubric": lambda case: case.rubric,
}
# The expectation that a judged metric reads: its name in a suite file, and its key in
# `Case.get_expectations()`.
_JUDGED_EXPECTATIONS = {
    **dict.fromkeys(("correctness", "context_recall", "similarity"), ("expected_answer", "expected_answers")),
    "rubric": ("rubric", "rubric"),
}

PERCENTILES = {
    f"{prefix}_p{percent}_ms": percent / 100 for prefix in ("latency", "ttft") for percent in (50, 95)
}
_OPERATIONAL_METRICS = {
    **{
        name: MetricDefinition(better="lower", max=None, source=f"{name.partition('_')[0]}_ms", reads=())
        for name in PERCENTILES
    },
    **dict.fromkeys(
        ("cost_usd", "input_tokens", "output_tokens"), MetricDefinition(better="lower", max=None, reads=())
    ),
    "error_rate": MetricDefinition(better="lower", reads=()),
    "retry_rate": MetricDefinition(better="lower", reads=()),
}

DEFAULT_METRICS = [*(f"{name}@10" for name in _CUTOFF_METRICS), *COMPUTED_METRICS, *_OPERATIONAL_METRICS]
EXAMPLE_NAMES = [*DEFAULT_METRICS, *_OPT_IN_METRICS, *JUDGED_METRICS, "pass^3", "scores.NAME"]


@cache
def get_computed_metric(name: str) -> Metric | None:
    """Return the metric `name` if raghelm computes it from a case and its response, and otherwise None."""
    if (match := re.fullmatch(r"(\w+)@([1-9]\d{0,6})", name)) and match[1] in _CUTOFF_METRICS:
        (family, compute_at_cutoff, definition), k = _CUTOFF_METRICS[match[1]], int(match[2])
        return Metric(family, lambda prepared: compute_at_cutoff(prepared, k), definition)
    return COMPUTED_METRICS.get(name) or _OPT_IN_METRICS.get(name)


def get_case_filter(name: str) -> Callable[[Case], object]:
    """Return the function that tells whether the metric `name` covers a case."""
    metric = get_computed_metric(name)
    return metric.family.covers_case if metric else JUDGED_METRICS.get(name, covers_every_case)


def get_required_case_field(name: str) -> str | None:
    """Return the field that a case must have for the metric `name` to cover it, or None."""
    if metric := get_computed_metric(name):
        return metric.family.case_field
    return _JUDGED_EXPECTATIONS[name][0] if name in _JUDGED_EXPECTATIONS else None


def get_expectation_keys(name: str) -> tuple[str, ...] | None:
    """Return the keys of `Case.get_expectations()` that the metric `name` depends on.

    Return None for a custom score, which may read any of them.
    """
    if metric := get_computed_metric(name):
        return metric.family.expectation_keys or tuple(filter(None, [metric.family.case_field]))
    if name in JUDGED_METRICS:
        return _JUDGED_EXPECTATIONS.get(name, ())[1:]
    return () if name in _OPERATIONAL_METRICS else None


def parse_pass_k(name: str) -> int | None:
    """Return k if `name` is `pass^k`, and otherwise None."""
    match = re.fullmatch(r"pass\^([1-9]\d?)", name)
    return int(match[1]) if match else None


def is_custom_score(name: str) -> bool:
    return name.startswith("scores.")


def is_valid_metric(name: str) -> bool:
    return bool(
        name in _OPERATIONAL_METRICS
        or name in JUDGED_METRICS
        or get_computed_metric(name)
        or parse_pass_k(name)
        or is_custom_score(name)
    )


def has_best_score(name: str) -> bool:
    """Return whether the metric `name` has a best score that a single call can reach."""
    metric = get_computed_metric(name)
    return metric.definition.max is not None if metric else name in JUDGED_METRICS or is_custom_score(name)


def add_source_metrics(names: Iterable[str], agent: AgentConfig) -> list[str]:
    """Return `names` without duplicates, plus `agent.success` if a `pass^k` metric is derived from it."""
    names = list(names)
    return list(dict.fromkeys([*names, agent.success] if any(map(parse_pass_k, names)) else names))


def define_metric(name: str, agent: AgentConfig, scales: Mapping[str, ScoreScale]) -> MetricDefinition:
    """Return the definition of `name`, a valid metric that no judge or scorer defines."""
    if metric := get_computed_metric(name):
        method = metric.definition.method + metric.family.format_options(agent)
        return metric.definition.model_copy(update={"method": method, "reads": get_expectation_keys(name)})
    if parse_pass_k(name):
        return MetricDefinition(source=agent.success, reads=get_expectation_keys(agent.success))
    if is_custom_score(name):
        scale = scales.get(name.removeprefix("scores."), ScoreScale())
        return MetricDefinition(better=scale.better, min=scale.min, max=scale.max)
    return _OPERATIONAL_METRICS[name]


def infer_score_scales(policy: Policy) -> dict[str, ScoreScale]:
    """Return a lower-is-better scale for each custom score that has only max thresholds in `policy`.

    Otherwise an error, which gets the worst score, would help the score to pass its gate.
    """
    metrics_with_max = {gate.metric for gate in policy.gates if gate.max is not None}
    metrics_with_min = {gate.metric for gate in policy.gates if gate.min is not None}
    names = [
        metric.removeprefix("scores.")
        for metric in metrics_with_max - metrics_with_min
        if is_custom_score(metric)
    ]
    return dict.fromkeys(names, ScoreScale(better="lower"))
