"""Classifies and ranks every case of a run. The diagnosis in a scorecard lists only the first few."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.diagnosis import (
    ListedGate,
    NotableScore,
    build_listed_gate,
    find_failing_rows,
    iter_changed_scores,
    iter_flaky_scores,
    iter_worst_scores,
)
from raghelm_action.gate.pairing import MetricChange

# In order of priority.
Category = Literal["worse", "failing", "flaky", "better"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
UNRANKED = (len(CATEGORIES), False, 0.0)


@dataclass(slots=True)
class RankedCase:
    categories: set[Category] = field(default_factory=set)
    # The ids of the gates whose scores put the case in those categories.
    gate_ids: set[str] = field(default_factory=set)
    # The most notable score. It is None if the case fails only a check that no gate covers.
    score: NotableScore | None = None
    # Orders by category, then failing gates before passing ones, then by descending magnitude.
    sort_key: tuple[int, bool, float] = UNRANKED


def rank_cases(assessment: Assessment) -> dict[int, RankedCase]:
    """Return each case that is in one of `CATEGORIES`, by row."""
    ranked_cases: dict[int, RankedCase] = defaultdict(RankedCase)
    for row in (failing_rows := find_failing_rows(assessment)):
        ranked_cases[row] = RankedCase({"failing"}, sort_key=(CATEGORIES.index("failing"), True, 0.0))
    for gate, check in zip(assessment.policy.gates, assessment.gate_checks, strict=True):
        has_passed = check.status not in (*FAILING_STATUSES, "waived")
        definition = assessment.aggregator.definitions.get(gate.metric)
        # On an unbounded metric such as latency, nearly every case differs from the baseline.
        if definition is None or (has_passed and definition.max is None):
            continue
        for category, scores in _iter_categories(assessment, build_listed_gate(gate, check, definition)):
            priority = CATEGORIES.index(category)
            for score in scores:
                if category != "failing" or score.row in failing_rows or definition.max is None:
                    case = ranked_cases[score.row]
                    case.categories.add(category)
                    case.gate_ids.add(check.id)
                    if (sort_key := (priority, has_passed, -score.magnitude)) < case.sort_key:
                        case.sort_key, case.score = sort_key, score
    return dict(ranked_cases)


def _iter_categories(
    assessment: Assessment, listed_gate: ListedGate
) -> Iterator[tuple[Category, Iterator[NotableScore]]]:
    yield "failing", iter_worst_scores(assessment, [listed_gate])
    yield "flaky", iter_flaky_scores(assessment, [listed_gate])
    change = assessment.get_change(listed_gate.gate.metric, listed_gate.gate.tag)
    if assessment.pairing and isinstance(change, MetricChange):
        yield "worse", iter_changed_scores(assessment.pairing, [listed_gate], -1)
        yield "better", iter_changed_scores(assessment.pairing, [listed_gate], +1)
