"""Metrics over an agent's tool calls."""

from collections.abc import Sequence
from typing import NamedTuple

from raghelm_action.contracts.case import Case, ToolCall
from raghelm_action.contracts.digests import hash_json
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.response import Response
from raghelm_action.metrics.metric import AMOUNT_DEFINITION, Metric, MetricFamily, covers_every_case


class ToolMatchCounts(NamedTuple):
    matched: int
    expected: int
    actual: int


def _is_json_equal(left: object, right: object) -> bool:
    """Return whether `left` and `right` are equal as JSON values, where 1 equals 1.0 but not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_is_json_equal(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_is_json_equal, left, right, strict=True))
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def _matches_call(expected: ToolCall, actual: ToolCall) -> bool:
    if expected.name != actual.name:
        return False
    return expected.arguments is None or _is_json_equal(expected.arguments, actual.arguments or {})


def _count_unordered_matches(expected: Sequence[ToolCall], actual: Sequence[ToolCall]) -> int:
    unmatched_calls = dict(enumerate(actual))
    # Match the calls that accept any arguments last, so that they do not consume a stricter call's match.
    for expected_call in sorted(expected, key=lambda expected_call: expected_call.arguments is None):
        unmatched_calls.pop(
            next(
                (
                    index
                    for index, actual_call in unmatched_calls.items()
                    if _matches_call(expected_call, actual_call)
                ),
                -1,
            ),
            None,
        )
    return len(actual) - len(unmatched_calls)


def _count_ordered_matches(expected: Sequence[ToolCall], actual: Sequence[ToolCall]) -> int:
    """Return the length of the longest common subsequence of `expected` and `actual`."""
    previous_row = [0] * (len(actual) + 1)
    for expected_call in expected:
        row = [0]
        for index, actual_call in enumerate(actual):
            row.append(
                previous_row[index] + 1
                if _matches_call(expected_call, actual_call)
                else max(row[index], previous_row[index + 1])
            )
        previous_row = row
    return previous_row[-1]


def _match_tool_calls(case: Case, response: Response, agent: AgentConfig) -> ToolMatchCounts:
    expected, actual = (
        [call for call in calls or () if call.name not in agent.ignore]
        for calls in (case.expected_tools, response.tool_calls)
    )
    count_matches = _count_ordered_matches if agent.ordered else _count_unordered_matches
    return ToolMatchCounts(count_matches(expected, actual), len(expected), len(actual))


def _format_options(agent: AgentConfig) -> str:
    ignored_suffix = f" ignoring {hash_json(sorted(set(agent.ignore)))[:16]}" if agent.ignore else ""
    return " ordered" * agent.ordered + ignored_suffix


def _compute_f1(counts: ToolMatchCounts) -> float:
    call_count = counts.expected + counts.actual
    return 2 * counts.matched / call_count if call_count else 1.0


def _has_forbidden_call(case: Case, response: Response, _: object) -> bool:
    return any(call.name in case.forbidden_tools for call in response.tool_calls or ())


_EXPECTED_TOOLS_FAMILY = MetricFamily(
    "expected_tools",
    lambda case: case.expected_tools is not None,
    "tool_calls",
    _match_tool_calls,
    _format_options,
)
_FORBIDDEN_TOOLS_FAMILY = MetricFamily(
    "forbidden_tools", lambda case: case.forbidden_tools, "tool_calls", _has_forbidden_call
)
_STEPS_FAMILY = MetricFamily(None, covers_every_case, "steps", lambda case, response, _: response.steps)
_TOOL_COUNT_FAMILY = MetricFamily(
    None, covers_every_case, "tool_calls", lambda case, response, _: len(response.tool_calls or ())
)

METRICS = {
    "tool_exact": Metric(
        _EXPECTED_TOOLS_FAMILY, lambda counts: float(counts.matched == counts.expected == counts.actual)
    ),
    "tool_f1": Metric(_EXPECTED_TOOLS_FAMILY, _compute_f1),
    "forbidden_tools": Metric(_FORBIDDEN_TOOLS_FAMILY, float, MetricDefinition(better="lower")),
}

OPT_IN_METRICS = {
    "steps": Metric(_STEPS_FAMILY, float, AMOUNT_DEFINITION),
    "tool_count": Metric(_TOOL_COUNT_FAMILY, float, AMOUNT_DEFINITION),
}
