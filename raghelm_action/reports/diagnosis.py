"""Build the report sections that list the cases behind a verdict and the differences from the baseline."""

from collections import Counter
from copy import replace
from typing import Literal

from raghelm_action.contracts.scorecard import CaseList, CaseNote, Cause, Check, ReadinessScorecard, TagChange
from raghelm_action.metrics.formatting import (
    format_count,
    format_distinct_values,
    format_metric_value,
    format_truncated_list,
)
from raghelm_action.reports.checks import is_failing_or_waived
from raghelm_action.reports.section import Column, Row, Section, build_list_section, build_section

CaseListName = Literal["worse", "worst", "better", "flaky"]
CASE_LIST_TITLES: dict[CaseListName, str] = {
    "worse": "Got worse",
    "worst": "Worst cases",
    "better": "Got better",
    "flaky": "Flaky between passes",
}
_CASE_COLUMNS = (
    Column("Case", "name"),
    Column("Where", "name"),
    Column("Metric", "name"),
    Column("Score", "figure"),
    Column("Cause", "prose"),
)
_TAG_COLUMNS = (
    Column("Tag", "name"),
    Column("Metric", "name"),
    Column("Score", "figure"),
    Column("Cases", "figure"),
)
_CAUSE_PHRASES: dict[Cause, str] = {
    "error": "ended in an error",
    "lost_evidence": "lost evidence in retrieval",
    "missing_evidence": "had incomplete retrieval",
    "wrong_answer": "had the evidence and answered wrongly",
    "declined": "declined to answer",
}


def build_diagnosis_sections(scorecard: ReadinessScorecard, max_cases: int | None) -> list[Section]:
    """Return the sections of `scorecard.diagnosis`, with at most `max_cases` cases each, or all if None."""
    diagnosis = scorecard.diagnosis
    failed_metrics = {get_case_metric(check) for check in scorecard.checks if is_failing_or_waived(check)} - {
        None
    }
    # Collapse "Worst cases" if "Got worse" already lists cases for its leading failed metric.
    degraded_metrics = {note.metric for note in diagnosis.worse.cases}
    leading_metric = next(
        (note.metric for note in diagnosis.worst.cases if note.metric in failed_metrics), None
    )
    should_expand_worst = bool(failed_metrics) and leading_metric not in degraded_metrics
    has_trade_off = any("trade_off" in check.codes for check in scorecard.checks)
    tags_summary = (
        ""
        if failed_metrics
        else format_truncated_list(
            [f"{tag_change.tag} {_format_tag_change(tag_change)}" for tag_change in diagnosis.tags], 3
        )
    )
    return [
        build_list_section("Labels", diagnosis.label_problems),
        build_list_section("Differs from the baseline", diagnosis.differences),
        _build_case_section(scorecard, "worse", max_cases, collapsed=not failed_metrics),
        _build_case_section(scorecard, "worst", max_cases, collapsed=not should_expand_worst),
        build_section(
            "Tags that moved",
            _TAG_COLUMNS,
            map(_build_tag_row, diagnosis.tags),
            collapsed_summary=tags_summary,
        ),
        _build_case_section(scorecard, "better", max_cases, collapsed=not has_trade_off),
        _build_case_section(scorecard, "flaky", max_cases, collapsed=True),
    ]


def get_case_metric(check: Check) -> str | None:
    """Return the metric under which the diagnosis lists the cases of `check`."""
    return "error_rate" if check.id == "max_error_rate" else check.metric


def format_location(file: str | None, line: int | None) -> str:
    return f"{file}:{line}" if file and line else file or ""


def _build_case_section(
    scorecard: ReadinessScorecard, name: CaseListName, max_cases: int | None, *, collapsed: bool
) -> Section:
    case_list: CaseList = getattr(scorecard.diagnosis, name)
    notes = case_list.cases[:max_cases]
    first_ids = ", ".join(note.case_id for note in case_list.cases[:3])
    summary = first_ids + (f" and {case_list.total - 3:,} more" if case_list.total > 3 else "")
    section = build_section(
        CASE_LIST_TITLES[name],
        _CASE_COLUMNS,
        (Row(format_case_cells(note), case_id=note.case_id) for note in notes),
        omitted_count=case_list.total - len(notes),
        caption=_summarize_causes(case_list, scorecard.cases.total),
        collapsed_summary=summary if collapsed else "",
    )
    return replace(section, case_list_name=name)


def _summarize_causes(case_list: CaseList, suite_size: int) -> str:
    """Return a sentence that counts the listed cases by cause, or "" for under three cases or no cause."""
    counts = Counter(note.cause for note in case_list.cases if note.cause)
    if len(case_list.cases) < 3 or not counts:
        return ""
    scope = format_count(case_list.total, "case")
    cause, case_count = counts.most_common(1)[0]
    is_truncated = case_list.total > len(case_list.cases)
    if is_truncated:
        scope = f"the first {len(case_list.cases)} of {scope}"
    if case_count == len(case_list.cases):
        subject = (
            f"Each of {scope}" if is_truncated else f"{case_count} of {format_count(suite_size, 'case')}"
        )
        return f"{subject} {_CAUSE_PHRASES[cause]}."
    return f"Of {scope}, {', '.join(f'{n} {_CAUSE_PHRASES[cause]}' for cause, n in counts.most_common())}."


def format_case_cells(note: CaseNote) -> list[str]:
    score = "" if note.value is None else format_metric_value(note.metric, note.value)
    if note.value is not None and note.baseline is not None:
        score = _format_transition(note.metric, note.baseline, note.value)
    name = f"{note.case_id}, turn {note.turn}" if note.turn else note.case_id
    return [name, format_location(note.file, note.line), note.metric, score, note.reason]


def _build_tag_row(tag_change: TagChange) -> Row:
    return Row(
        [
            tag_change.tag,
            tag_change.metric,
            _format_transition(tag_change.metric, tag_change.baseline, tag_change.current),
            f"{tag_change.n:,}",
        ]
    )


def _format_tag_change(tag_change: TagChange) -> str:
    return format_metric_value(tag_change.metric, tag_change.current - tag_change.baseline, signed=True)


def _format_transition(metric: str, baseline_value: float, current_value: float) -> str:
    return " → ".join(format_distinct_values(metric, baseline_value, current_value))
