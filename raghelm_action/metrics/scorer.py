"""Scoring of one case on every metric that needs no judge."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import ErrorKind
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import ScoreScale
from raghelm_action.contracts.response import Response
from raghelm_action.metrics.catalog import get_computed_metric
from raghelm_action.metrics.metric import CheckError, MetricFamily
from raghelm_action.scanning.redaction import is_publishable

Scores = dict[str, float | None]

# A cosine similarity can exceed 1 by a rounding error.
_ROUNDING_TOLERANCE = 1e-6


def clamp_to_scale(value: float | None, low: float, high: float) -> float | None:
    """Return `value` clamped to [`low`, `high`], or None if it is outside by more than a rounding error."""
    if value is None or not low - _ROUNDING_TOLERANCE <= value <= high + _ROUNDING_TOLERANCE:
        return None
    return min(high, max(low, value))


class Scorer:
    def __init__(
        self,
        metric_names: Iterable[str],
        agent: AgentConfig,
        scales: Mapping[str, ScoreScale],
        mask: Callable[[str], str] = str,
    ) -> None:
        """`mask` removes the run's secrets. A response's score whose name holds one is left out."""
        self._mask = mask
        families: dict[MetricFamily, list[tuple[str, Callable[[Any], float]]]] = {}
        self._metric_names = dict.fromkeys(metric_names)
        for name in self._metric_names:
            if metric := get_computed_metric(name):
                families.setdefault(metric.family, []).append((name, metric.compute_score))
        self._families = [(family.covers_case, family, metrics) for family, metrics in families.items()]
        for module in (module for family in families for module in family.required_modules):
            import_module(module)
        self._agent, self._scales, self._default_scale = agent, scales, ScoreScale()

    def score_case(self, case: Case, response: Response | None) -> tuple[Scores, dict[str, ErrorKind]]:
        """Return the scores of `response` and the error kinds, both by metric.

        A score is None if the metric covers `case` but cannot be computed. It then has an error kind, unless
        the cause is a missing response field.
        """
        scores: Scores = {}
        errors: dict[str, ErrorKind] = {}
        for covers_case, family, metrics in self._families:
            if not covers_case(case):
                continue
            prepared = None
            if response and (
                family.response_field is None or getattr(response, family.response_field) is not None
            ):
                try:
                    prepared = family.prepare_input(case, response, self._agent)
                except CheckError:
                    errors.update((name, "check_error") for name, _ in metrics)
            for name, compute_score in metrics:
                scores[name] = None if prepared is None else float(compute_score(prepared))
        if response and response.scores:
            self._add_provided_scores(response, scores, errors)
        return scores, errors

    def _add_provided_scores(self, response: Response, scores: Scores, errors: dict[str, ErrorKind]) -> None:
        for name, value in response.scores.items():
            scale, key = self._scales.get(name, self._default_scale), f"scores.{name}"
            written_name = (response.written_names or {}).get(name, name)
            if key in self._metric_names or (
                is_publishable(written_name) and self._mask(written_name) == written_name
            ):
                scores[key] = clamp_to_scale(value, scale.min, scale.max)
                if scores[key] is None:
                    errors[key] = "unusable_score"
