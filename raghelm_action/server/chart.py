"""Computes a trend chart's coordinates as percentages, so that one SVG fits any width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from raghelm_action.metrics.formatting import format_metric_value
from raghelm_action.observability.trends import Trend, TrendPoint

_MARGIN_PERCENT = 8


class Mark(NamedTuple):
    point: TrendPoint
    # The left edge of the mark's column, which is its pointer hit area.
    left: float
    y: float
    caption: str


@dataclass(frozen=True)
class Chart:
    trend: Trend
    column_width: float
    marks: list[Mark]
    ticks: list[tuple[float, str]]
    # SVG path data.
    line: str
    band: str
    thresholds: str
    reference: str


def build_chart(trend: Trend) -> Chart:
    if not trend.points:
        return Chart(trend, 0, [], [], "", "", "", "")
    points, width = trend.points, round(100 / len(trend.points), 3)
    values = [
        value
        for point in points
        for value in (
            point.metric_value.value,
            *_get_interval(point),
            point.min_threshold,
            point.max_threshold,
            point.reference,
        )
        if value is not None
    ]
    low, high = min(values), max(values)

    def to_y(value: float) -> float:
        fraction = (value - low) / (high - low) if high > low else 0.5
        return round(100 - _MARGIN_PERCENT - fraction * (100 - 2 * _MARGIN_PERCENT), 1)

    marks = [
        Mark(
            point,
            round(index * width, 2),
            to_y(point.metric_value.value),
            _format_caption(trend.series, point),
        )
        for index, point in enumerate(points)
    ]
    segments = _split_segments(marks)
    return Chart(
        trend,
        width,
        marks,
        ticks=[
            (to_y(value), format_metric_value(trend.series, value))
            for value in sorted({low, (low + high) / 2, high})
        ],
        line="".join(
            _format_path([(mark.left + width / 2, mark.y) for mark in segment]) for segment in segments
        ),
        band="".join(_build_band_path(segment, width, to_y) for segment in segments),
        thresholds="".join(
            _build_step_path(marks, attribute, width, to_y)
            for attribute in ("min_threshold", "max_threshold")
        ),
        reference=_build_step_path(marks, "reference", width, to_y),
    )


def _get_interval(point: TrendPoint) -> tuple[float, float]:
    value, low, high = point.metric_value.value, point.metric_value.low, point.metric_value.high
    return value if low is None else low, value if high is None else high


def _format_caption(series: str, point: TrendPoint) -> str:
    low, high = _get_interval(point)
    interval = (
        f" ({format_metric_value(series, low)} to {format_metric_value(series, high)})" if low < high else ""
    )
    return f"{format_metric_value(series, point.metric_value.value)}{interval}"


def _split_segments(marks: Sequence[Mark]) -> list[list[Mark]]:
    """Return the marks that the line connects, split wherever the metric's definition changes.

    Unreleased runs are left out unless there are no others, since later commits lack their changes.
    """
    released_marks = [mark for mark in marks if not mark.point.run.unreleased]
    return [
        list(segment) for _, segment in groupby(released_marks or marks, lambda mark: mark.point.definition)
    ]


def _build_band_path(marks: Sequence[Mark], width: float, to_y: Callable[[float], float]) -> str:
    """Return the confidence band's path.

    It spans the full first and last columns, so a single run has one.
    """
    columns = [(marks[0], 0.0), *((mark, width / 2) for mark in marks), (marks[-1], width)]
    lower, upper = (
        [(mark.left + inset, to_y(_get_interval(mark.point)[end])) for mark, inset in columns]
        for end in (0, 1)
    )
    return _format_path([*upper, *reversed(lower)]) + "Z"


def _build_step_path(
    marks: Sequence[Mark], attribute: str, width: float, to_y: Callable[[float], float]
) -> str:
    steps = [
        (threshold, list(step_marks))
        for threshold, step_marks in groupby(marks, lambda mark: getattr(mark.point, attribute))
    ]
    return "".join(
        _format_path([(step_marks[0].left, to_y(threshold)), (step_marks[-1].left + width, to_y(threshold))])
        for threshold, step_marks in steps
        if threshold is not None
    )


def _format_path(vertices: Sequence[tuple[float, float]]) -> str:
    return "M" + " ".join(f"{x:.2f},{y}" for x, y in vertices)
