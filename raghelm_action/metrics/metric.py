"""The types that define a computed metric."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.response import Response

AMOUNT_DEFINITION = MetricDefinition(better="lower", max=None)
# For the metrics that compare text with `metrics.text`. Any change to its normalization needs a new `method`.
NORMALIZED_TEXT_DEFINITION = MetricDefinition(method="3")


class CheckError(Exception):
    """A check could not be applied to an answer, so the answer has neither passed nor failed."""


def covers_every_case(case: Case) -> bool:
    return True


class MetricFamily(Struct, frozen=True, eq=False):
    """Metrics that cover the same cases and share one preprocessing step for each response."""

    # The case field that `covers_case` tests, by its name in a suite file.
    case_field: str | None
    covers_case: Callable[[Case], object]
    # The response field that `prepare_input` needs. If the field is missing, `prepare_input` is not called.
    response_field: str | None
    # Returns the input of `Metric.compute_score`, or None if the response lacks other required data.
    prepare_input: Callable[[Case, Response, AgentConfig], Any]
    # Returns the config options that change the meaning of the scores, as a suffix of `method`.
    format_options: Callable[[AgentConfig], str] = lambda agent: ""
    # The keys of `Case.get_expectations()` that the scores depend on, if not just `case_field`.
    expectation_keys: tuple[str, ...] | None = None
    # Modules of an optional extra. They are imported before the first call, so a missing one costs nothing.
    required_modules: tuple[str, ...] = ()


class Metric(Struct, frozen=True):
    family: MetricFamily
    compute_score: Callable[[Any], float]
    definition: MetricDefinition = field(default_factory=MetricDefinition)
