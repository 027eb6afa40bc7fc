"""Formats one case's results for `raghelm history --case`."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any

import click

from raghelm_action.cli.output import print_sections
from raghelm_action.observability.case_history import CaseSeries, MetricFinding
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.reports.section import Column, Row, Section, build_section


def print_case_json(all_series: Sequence[CaseSeries]) -> None:
    rows = [
        {
            "target_name": entry.results[0][0].scorecard.target_name,
            **entry.series._asdict(),
            "findings": list(map(_serialize_finding, entry.findings)),
            "runs": [
                run.scorecard.model_dump(mode="json", include={"run_id", "created_at"})
                | {name: getattr(run, name) for name in ("git_sha", "unreleased", "decision")}
                | {"scores": result.scores, "errors": result.errors}
                for run, result in entry.results
            ],
        }
        for entry in all_series
    ]
    click.echo(json.dumps(rows, indent=2))


def _serialize_finding(finding: MetricFinding) -> dict[str, Any]:
    change = finding.change
    return {
        "metric": finding.metric,
        "run_count": finding.run_count,
        "noisy": finding.is_noisy,
        "change": change
        and {
            "before": change.before,
            "after": change.after,
            "cause": change.cause,
            "run_id": change.run.run_id,
            "git_sha": change.run.git_sha,
            "previous_run_id": change.previous_run.run_id,
            "previous_git_sha": change.previous_run.git_sha,
        },
    }


def print_case_tables(case_id: str, all_series: Sequence[CaseSeries]) -> None:
    print_sections(section for entry in all_series for section in _iter_sections(case_id, entry))


def _iter_sections(case_id: str, entry: CaseSeries) -> Iterator[Section]:
    title = f"Case {case_id} of {entry.results[0][0].scorecard.target_name}, {entry.series}"
    finding_rows = [_build_finding_row(finding) for finding in entry.findings]
    yield build_section(
        sanitize_line(title), [Column("", "prose")], finding_rows or [Row(["No gate on quality covers it."])]
    )
    columns = [
        *(Column(title, "name") for title in ("Time (UTC)", "Commit")),
        *(Column(sanitize_line(metric), "figure") for metric in entry.definitions),
        *(Column(title, "name") for title in ("Error", "Run")),
    ]
    rows = (
        Row(
            [
                f"{run.scorecard.created_at.astimezone(UTC):%Y-%m-%d %H:%M}",
                run.source,
                *(result.format_scores(*item) for item in entry.definitions.items()),
                result.error_text,
                run.run_id,
            ]
        )
        for run, result in entry.results
    )
    yield build_section("Scores", columns, rows)


def _build_finding_row(finding: MetricFinding) -> Row:
    previous_run = finding.change.previous_run if finding.change else None
    suffix = f" The run before is of {previous_run.source}." if previous_run and previous_run.source else ""
    return Row([f"{finding}{suffix}"])
