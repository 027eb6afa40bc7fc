"""Formats runs and trends for `raghelm history`."""

import json
from collections.abc import Sequence
from datetime import UTC

import click

from raghelm_action.cli.output import print_sections
from raghelm_action.observability.runs import StoredRun
from raghelm_action.observability.trends import Trend, compute_trends
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.reports.section import Column, Row, Section, build_section
from raghelm_action.workflows.history import History, TargetSummary

_SPARKLINE_CHARACTERS = "▁▂▃▄▅▆▇█"
_MAX_SPARKLINE_LENGTH = 30
_TREND_COLUMNS = [
    Column(title, "figure")
    for title in ("Metric", "Latest", "Change", "Reference", "Threshold", "Oldest to newest")
]
_JSON_FIELDS = {"run_id", "created_at", "target_name", "release_candidate", "mode", "metrics"}


def print_runs_json(runs: Sequence[tuple[StoredRun, TargetSummary]]) -> None:
    derived_fields = ("suite", "git_sha", "decision", "reason", "verified")
    rows = [
        run.scorecard.model_dump(mode="json", include=_JSON_FIELDS)
        | {name: getattr(run, name) for name in derived_fields}
        | {
            "config_path": run.config_path or None,
            "reference": {
                check.id: check.reference.value for check in run.scorecard.checks if check.reference
            },
            "standing": _serialize_standing(summary),
        }
        for run, summary in runs
    ]
    click.echo(json.dumps(rows, indent=2))


def _serialize_standing(summary: TargetSummary) -> dict[str, object]:
    suites = [
        {
            "suite": status.suite,
            "config_path": status.config_path,
            "status": status.label,
            "commit": status.source,
            "reason": status.reason,
        }
        for status in summary.status.suites
        if not status.is_retired
    ]
    return {"status": summary.status.label, "mode": summary.mode, "suites": suites}


def print_history_tables(history: History) -> None:
    sections = [_build_standing_section(history.summaries), _build_runs_section(history.runs)]
    for series, runs in history.runs_by_series.items():
        title = sanitize_line(f"Trends of {runs[0].scorecard.target_name}, {series}")
        rows = (_build_trend_row(trend) for trend in compute_trends(runs) if trend.is_notable)
        sections.append(build_section(title, _TREND_COLUMNS, rows))
    if nonempty_sections := [section for section in sections if section.rows]:
        print_sections(nonempty_sections)
    else:
        click.echo("No stored run matches.")


def _build_standing_section(summaries: Sequence[TargetSummary]) -> Section:
    names = (Column(title, "name") for title in ("Target", "Suite", "Config", "Mode", "Commit"))
    rows = (
        Row(
            [
                "retired" if status.is_retired else status.label,
                summary.name,
                status.suite or "",
                status.config_path,
                summary.mode,
                status.source,
                status.reason,
            ]
        )
        for summary in summaries
        for status in summary.status.suites
    )
    return build_section("Standing", [Column("Status", "status"), *names, Column("Reason", "prose")], rows)


def _build_runs_section(runs: Sequence[StoredRun]) -> Section:
    titles = ("Time (UTC)", "Target", "Suite", "Config", "Mode", "Commit", "Candidate", "Run")
    columns = [Column("Decision", "status"), *(Column(title, "name") for title in titles)]
    return build_section("Runs", columns, map(_build_run_row, runs))


def _build_run_row(run: StoredRun) -> Row:
    scorecard = run.scorecard
    timestamp = f"{scorecard.created_at.astimezone(UTC):%Y-%m-%d %H:%M}"
    cells = (
        scorecard.target_name,
        run.suite or "",
        run.config_path,
        scorecard.mode,
        run.source,
        scorecard.release_candidate or "",
    )
    return Row([run.decision, timestamp, *cells, run.run_id])


def _build_trend_row(trend: Trend) -> Row:
    return Row(
        [
            trend.series,
            trend.value_text,
            trend.change_text,
            trend.reference_text,
            trend.threshold_text,
            _render_sparkline(trend),
        ]
    )


def _render_sparkline(trend: Trend) -> str:
    values = [point.metric_value.value for point in trend.points[-_MAX_SPARKLINE_LENGTH:]]
    min_value = min(values, default=0)
    span = max(values, default=0) - min_value
    return "".join(
        _SPARKLINE_CHARACTERS[
            round((value - min_value) / span * (len(_SPARKLINE_CHARACTERS) - 1)) if span else 3
        ]
        for value in values
    )
