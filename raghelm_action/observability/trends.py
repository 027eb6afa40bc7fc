"""Time series of each metric across runs, with the thresholds that applied to each run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.scorecard import Check, MetricValue
from raghelm_action.contracts.types import Status
from raghelm_action.gate.assessment import get_worst_status
from raghelm_action.metrics.formatting import format_metric_value
from raghelm_action.observability.runs import StoredRun
from raghelm_action.observability.series import is_compared_with_unreleased


@dataclass(slots=True)
class TrendPoint:
    run: StoredRun
    metric_value: MetricValue
    # Points with different definitions are not comparable.
    definition: MetricDefinition | None
    # The worst status of the gates on this metric, or None if it has no gate.
    status: Status | None = None
    min_threshold: float | None = None
    max_threshold: float | None = None
    # The reference level that the run was compared with, if any.
    reference: float | None = None


@dataclass
class Trend:
    series: str
    # Oldest first. Empty for a gate that has never covered a case.
    points: list[TrendPoint]
    # The worst status of its gates in the newest run, which may not have measured the metric.
    status: Status | None
    # Set only if the newest run measured the metric, so that an old value is never displayed as current.
    current: TrendPoint | None

    @property
    def is_notable(self) -> bool:
        """Whether the metric has a gate.

        Every policy gates `error_rate`, so that counts only after an error.
        """
        is_zero_error_rate = self.series == "error_rate" and not any(
            point.metric_value.value for point in self.points
        )
        return self.status is not None and not is_zero_error_rate

    @property
    def value_text(self) -> str:
        return (
            format_metric_value(self.series, self.current.metric_value.value)
            if self.current
            else "not measured"
        )

    @property
    def change(self) -> float | None:
        """The newest run's value minus the previous run's, or None if they are not comparable."""
        if (current := self.current) is None:
            return None
        allows_unreleased = is_compared_with_unreleased(current.run)
        earlier_points = (
            point for point in self.points[-2::-1] if allows_unreleased or not point.run.unreleased
        )
        previous = next(earlier_points, None)
        if previous is None or previous.definition != current.definition:
            return None
        return current.metric_value.value - previous.metric_value.value

    @property
    def change_text(self) -> str:
        return "" if self.change is None else format_metric_value(self.series, self.change, signed=True)

    @property
    def reference_text(self) -> str:
        reference = self.current.reference if self.current else None
        return "" if reference is None else format_metric_value(self.series, reference)

    @property
    def threshold_text(self) -> str:
        thresholds = (
            (("≥", self.current.min_threshold), ("≤", self.current.max_threshold)) if self.current else ()
        )
        return ", ".join(
            f"{sign} {format_metric_value(self.series, threshold)}"
            for sign, threshold in thresholds
            if threshold is not None
        )


def compute_trends(runs: Sequence[StoredRun]) -> list[Trend]:
    """Return a trend per metric from the intact `runs`, which must be of one series and newest first.

    If the newest run is not intact, no trend has a current value.
    """
    points, gates = defaultdict[str, list[TrendPoint]](list), dict[str, list[Check]]()
    for run in reversed(runs):
        if run.integrity_errors:
            continue
        gates = _group_gates_by_series(run.scorecard.checks)
        for series, metric_value in run.scorecard.metrics.items():
            checks = gates.get(series, [])
            points[series].append(
                TrendPoint(
                    run,
                    metric_value,
                    run.get_metric_definition(series),
                    _get_worst_status(checks),
                    *_get_thresholds(checks),
                    next((check.reference.value for check in checks if check.reference), None),
                )
            )
    return [
        Trend(
            series,
            points[series],
            "block"
            if runs[0].integrity_errors and series in gates
            else _get_worst_status(gates.get(series, [])),
            points[series][-1] if points[series] and points[series][-1].run is runs[0] else None,
        )
        for series in dict.fromkeys([*points, *gates])
    ]


def _get_worst_status(checks: Sequence[Check]) -> Status | None:
    return get_worst_status(check.status for check in checks) if checks else None


def _group_gates_by_series(checks: Sequence[Check]) -> dict[str, list[Check]]:
    gates: dict[str, list[Check]] = {}
    for check in checks:
        if metric := "error_rate" if check.id == "max_error_rate" else check.metric:
            gates.setdefault(f"{metric}[{check.tag}]" if check.tag else metric, []).append(check)
    return gates


def _get_thresholds(checks: Sequence[Check]) -> tuple[float | None, float | None]:
    """Return the strictest min and max thresholds of `checks`.

    If there is neither, return the value beyond which the run would have regressed.
    """
    min_thresholds = [check.min for check in checks if check.min is not None]
    max_thresholds = [check.max for check in checks if check.max is not None]
    for check in [] if min_thresholds or max_thresholds else checks:
        if (comparison := check.comparison) and comparison.limit is not None:
            if comparison.better == "higher":
                min_thresholds.append(comparison.baseline - comparison.limit)
            else:
                max_thresholds.append(comparison.baseline + comparison.limit)
    return max(min_thresholds, default=None), min(max_thresholds, default=None)
