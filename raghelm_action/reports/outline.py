"""The content of a report and its order, independent of the output format."""

from collections.abc import Iterator

from msgspec import Struct

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import CallUsage, ReadinessScorecard, Usage
from raghelm_action.contracts.types import Decision
from raghelm_action.metrics.formatting import format_count, format_metric_value
from raghelm_action.reports.checks import build_check_sections, build_gates_section, build_metrics_section
from raghelm_action.reports.diagnosis import build_diagnosis_sections
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.reports.findings import build_finding_sections
from raghelm_action.reports.replay import format_provider_usage, iter_replay_lines
from raghelm_action.reports.safety import build_safety_section
from raghelm_action.reports.section import Section, build_list_section
from raghelm_action.reports.waivers import build_waiver_section

# The maximum number of cases, or of details of one check, that a summary lists.
MAX_SUMMARY_ITEMS = 10


class Outline(Struct, frozen=True):
    """The sanitized content of one run's report."""

    decision: Decision
    reason: str
    labels: list[str]
    # The findings come first and collapsed sections last. No section is empty.
    sections: list[Section]
    # The target, commit, suite, mode, policy, baseline and usage of the run.
    metadata: list[str]


def build_outline(manifest: RAGRunManifest, scorecard: ReadinessScorecard, max_items: int | None) -> Outline:
    """Return the report's content, with at most `max_items` cases or details per list, or all if None."""
    notable_section, passed_section = build_check_sections(scorecard, max_items)
    diagnosis_sections = build_diagnosis_sections(scorecard, max_items)
    # A reviewer reads what changed, and in which cases, before the figures.
    is_review = scorecard.decision == "review"
    sections = [
        *build_finding_sections(scorecard, max_items),
        *(diagnosis_sections if is_review else ()),
        build_gates_section(scorecard),
        notable_section,
        build_safety_section(scorecard),
        build_waiver_section(manifest, scorecard),
        build_list_section("Notes", scorecard.notes),
        *(() if is_review else diagnosis_sections),
        build_metrics_section(scorecard),
        passed_section,
    ]
    return Outline(
        decision=scorecard.decision,
        reason=sanitize_line(scorecard.reason),
        labels=[sanitize_line(label) for label in scorecard.labels],
        sections=sorted(
            (section for section in sections if section.rows),
            key=lambda section: bool(section.collapsed_summary),
        ),
        metadata=[
            sanitize_line(item)
            for item in (
                *_iter_run_metadata(manifest, scorecard),
                *_iter_usage_lines(scorecard.usage),
                *iter_replay_lines(scorecard),
            )
        ],
    )


def _iter_run_metadata(manifest: RAGRunManifest, scorecard: ReadinessScorecard) -> Iterator[str]:
    source, cases = manifest.source_control, scorecard.cases
    commit = source.head_sha or source.git_sha
    yield " ".join(filter(None, (scorecard.target_name, scorecard.release_candidate, _format_commit(commit))))
    if source.head_sha:
        yield "pull request"
    yield f"suite {manifest.eval.suite}"
    yield f"{scorecard.mode} mode"
    yield f"policy {scorecard.policy_id} version {scorecard.policy_version}"
    special_counts = {"errored": cases.errored, "declined": cases.declined}
    yield ", ".join(
        [
            f"{format_count(cases.total, 'case')} in {format_count(scorecard.passes, 'pass')}",
            *(f"{case_count:,} {name}" for name, case_count in special_counts.items() if case_count),
        ]
    )
    if baseline := manifest.baseline:
        role_labels = {
            "gate": "baseline",
            "release": "compared with",
            "drift": "changes shown since",
        }
        name = baseline.release_candidate or baseline.run_id
        behind_text = (
            f", {format_count(baseline.behind, 'commit')} behind the base" if baseline.behind else ""
        )
        yield f"{role_labels[baseline.role]} {name} {_format_commit(baseline.git_sha)}{behind_text}"


def _format_commit(commit: str | None) -> str:
    return f"at {commit[:7]}" if commit else ""


def _iter_usage_lines(usage: Usage) -> Iterator[str]:
    activity = usage.providers
    if activity and activity.live.requests:
        judge_summaries = _iter_call_summaries(CallUsage(judge=usage.judge))
        spent = [
            format_count(usage.calls, "target call"),
            format_provider_usage(activity.live),
            *judge_summaries,
        ]
    else:
        spent = list(_iter_call_summaries(usage))
    if spent:
        yield f"spent: {'; '.join(spent)}"
    saved = [f"{text}, reused" for text in _iter_call_summaries(usage.reused)] if usage.reused else []
    if activity and activity.replayed.requests:
        saved.append(f"{format_provider_usage(activity.replayed)}, replayed")
    if usage.kept_scores:
        saved.append(f"{format_count(usage.kept_scores, 'judged score')} of equal responses")
    if usage.judge and usage.judge.cache_hits:
        saved.append(f"{format_count(usage.judge.cache_hits, 'judge call')} from the cache")
    if usage.gradings_skipped:
        saved.append(f"{format_count(usage.gradings_skipped, 'grading')} of decided gates")
    if saved:
        yield f"saved: {'; '.join(saved)}"


def _iter_call_summaries(totals: CallUsage) -> Iterator[str]:
    for role, usage in (("target", totals), ("judge", totals.judge)):
        if usage and (usage.calls or usage.input_tokens or usage.cost_usd):
            calls = format_count(usage.calls, f"{role} call") if usage.calls else f"the {role}'s"
            tokens = f", {format_count(usage.input_tokens, 'token')} in, {usage.output_tokens:,} out"
            cost = "" if usage.cost_usd is None else f", {format_metric_value('cost_usd', usage.cost_usd)}"
            yield calls + (tokens if usage.input_tokens or usage.output_tokens else "") + cost
