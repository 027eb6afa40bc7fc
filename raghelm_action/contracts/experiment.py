"""A comparison of several runs, as `raghelm experiment --json` prints it."""

from typing import Literal

from pydantic import Field

from raghelm_action.contracts.scorecard import MetricValue
from raghelm_action.contracts.types import Decision, Model, Status


class Difference(Model):
    """A metric's difference from the first run, by a paired t-test over the cases that both runs scored."""

    change: float
    low: float | None = Field(description="With `high`, the 95% confidence interval of the change.")
    high: float | None
    p_value: float | None = Field(description="Two-sided.")
    paired: int
    beyond_noise: bool = Field(
        description="Statistically significant at 5%, with Holm's correction across the runs. "
        "Past a gate's `max_regression`, whether the gate's code is `regressed`."
    )


class Regression(Model):
    """A gate whose `max_regression` fails with the first run as the baseline, as `compare` reports it."""

    gate: str
    status: Status
    code: str
    reason: str
    worse: list[str] = Field(description="The ids of the cases that got worse, largest change first.")
    better: list[str] = Field(description="The ids of the cases that got better, largest change first.")


class ExperimentRun(Model):
    name: str
    run_id: str
    bundle: str
    commit: str = Field(description="The short hash, marked for a pull request or uncommitted changes.")
    decision: Decision
    reasons: list[str] = Field(description="Each check that fails, with its reason.")
    metrics: dict[str, MetricValue]
    differences: dict[str, Difference] = Field(description="Without the metrics that cannot be compared.")
    regressions: list[Regression] = []


class DifferingCase(Model):
    case_id: str
    metric: str = Field(description="The metric with the largest difference between the runs.")
    scores: list[float | None] = Field(description="One for each run.")


class Experiment(Model):
    schema_version: Literal[1] = 1
    # The gated quality metrics come first.
    shown: dict[str, Literal["higher", "lower"]] = Field(
        description="The table's metrics, and their direction."
    )
    runs: list[ExperimentRun]
    cases: list[DifferingCase] = Field(description="Sorted by difference, largest first.")
