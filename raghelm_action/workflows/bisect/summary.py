"""Formats the result of a bisection for a terminal."""

from collections.abc import Iterable
from functools import partial

from raghelm_action.metrics.formatting import format_count, format_metric_value, format_truncated_list
from raghelm_action.reports.escaping import sanitize_text
from raghelm_action.workflows.bisect.main import BisectReport

# The posterior assumes normal noise, which cannot justify a claim of certainty.
_MAX_DISPLAYED_CONFIDENCE = 0.999


def format_report(report: BisectReport) -> str:
    format_value = partial(format_metric_value, report.metric)
    good_text, bad_text = format_value(report.good_value), format_value(report.bad_value)
    lines = [_format_outcome(report)]
    if report.value_before is not None and report.value_after is not None:
        before_text, after_text = format_value(report.value_before), format_value(report.value_after)
        lines.append(f"{report.gate} went from {before_text} to {after_text} there.")
    lines.append(f"Today {report.gate} is {good_text} at the good commit, and {bad_text} at the bad one.")
    if (stored_value := report.good_value_before_drift) is not None:
        lines.append(
            f"The good commit once had {format_value(stored_value)}, so something outside git has changed."
        )
    if report.skipped_commits:
        lines.append(f"Skipped, since they cannot run: {_format_commits(report.skipped_commits)}")
    lines.append(f"It took {format_count(report.passes, 'pass')}.")
    return sanitize_text("\n".join(lines))


def _format_outcome(report: BisectReport) -> str:
    if report.outcome == "drift":
        return "No commit is at fault: this is drift. The good commit is bad today too."
    if report.confidence is None:
        return "No commit is at fault: the bad commit is not significantly worse than the good one today."
    confidence = f"Confidence: {min(report.confidence, _MAX_DISPLAYED_CONFIDENCE):.1%}"
    if report.first_bad_commit:
        return f"The first bad commit is {report.first_bad_commit}: {report.subject}\n{confidence}"
    candidates = _format_commits(report.candidates)
    return f"The first bad commit is one of {len(report.candidates):,}: {candidates}\n{confidence}"


def _format_commits(commits: Iterable[str]) -> str:
    return format_truncated_list([commit[:9] for commit in commits], 10)
