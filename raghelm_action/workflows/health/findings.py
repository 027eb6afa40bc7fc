"""The result of `raghelm cases`. The field names are keys in its JSON output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from raghelm_action.contracts.case import Case
from raghelm_action.reports.diagnosis import format_location

FindingKind = Literal[
    "unsatisfiable",
    "contradictory",
    "stale_quote",
    "always_failing",
    "flaky",
    "known_failure_passes",
    "duplicate",
    "uncovered_document",
]
_MAX_QUOTED_LENGTH = 60


@dataclass
class Finding:
    kind: FindingKind
    case_ids: list[str]
    # `FILE:LINE` for each of `case_ids`, or the name of an uncovered document.
    locations: list[str]
    reason: str


@dataclass
class SuiteHealth:
    case_count: int
    # The runs whose scores were read, newest first.
    run_ids: list[str]
    findings: list[Finding]
    # One sentence for each check that lacked its input.
    not_checked: list[str]


def build_finding(kind: FindingKind, cases: Sequence[Case], reason: str) -> Finding:
    locations = [format_location(case.file, case.line) for case in cases]
    return Finding(kind, [case.id for case in cases], locations, reason)


def quote_text(text: str) -> str:
    return f"'{text[:_MAX_QUOTED_LENGTH]}{'…' * (len(text) > _MAX_QUOTED_LENGTH)}'"
