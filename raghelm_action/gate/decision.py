"""Compute the scorecard and the evaluation summary from the evidence."""

from collections import Counter
from math import fsum

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import (
    CallUsage,
    CaseCounts,
    Check,
    EvalSummary,
    MetricValue,
    ReadinessScorecard,
    Usage,
)
from raghelm_action.contracts.types import Decision
from raghelm_action.gate.assessment import FAILING_STATUSES, Assessment
from raghelm_action.gate.base_policy import apply_approvals
from raghelm_action.gate.calibration import build_judge_labels
from raghelm_action.gate.diagnosis import diagnose
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.provenance import build_provenance_labels
from raghelm_action.gate.rules import get_rule
from raghelm_action.gate.rules.interface import Rule
from raghelm_action.gate.safety import summarize_safety
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.formatting import format_count, format_metric_value
from raghelm_action.metrics.table import ScoreTable, UsageTotals


def decide(
    evidence: Evidence, rule: Rule | None = None, assessment: Assessment | None = None
) -> tuple[ReadinessScorecard, EvalSummary]:
    """Apply the policy in `evidence`, and return the scorecard and the evaluation summary.

    `rule` replaces the rule that `evidence` names. The result is then not verifiable, and must not be stored.
    `assessment` is that of `evidence` under the rule, if the caller has it.
    """
    manifest, policy = evidence.manifest, evidence.policy
    rule = rule or get_rule(manifest)
    assessment = assessment or rule.assess(evidence, policy, evidence.scores)
    summary = _build_summary(assessment.aggregator, evidence, rule.max_tag_count)
    builtin_checks = rule.build_builtin_checks(assessment)
    checks = [apply_approvals(check, assessment) for check in [*assessment.checks, *builtin_checks]]
    if manifest.eval.selection:
        checks = _skip_checks_for_selection(checks)
    decision, reason = _compute_verdict(checks)
    tagged_values = {
        gate.series: assessment.aggregator.get_value(gate.metric, gate.tag)
        for gate in policy.gates
        if gate.tag
    }
    scorecard = ReadinessScorecard(
        scorecard_id=f"scorecard-{manifest.run_id}",
        manifest_id=manifest.manifest_id,
        run_id=manifest.run_id,
        created_at=manifest.created_at,
        target_name=manifest.target.name,
        release_candidate=manifest.release_candidate,
        mode=manifest.mode,
        policy_id=policy.id,
        policy_version=policy.version,
        max_age_seconds=int(policy.max_age_duration.total_seconds()),
        decision=decision,
        reason=reason,
        labels=[*build_provenance_labels(evidence), *build_judge_labels(evidence)],
        notes=_build_notes(assessment),
        checks=checks,
        metrics=summary.metrics | {series: value for series, value in tagged_values.items() if value},
        cases=summary.cases,
        passes=summary.passes,
        usage=summary.usage,
        comparisons=assessment.comparison.build_comparisons(summary.metrics) if assessment.comparison else {},
        safety=summarize_safety(assessment.aggregator),
        diagnosis=diagnose(assessment),
    )
    return scorecard, summary


def _skip_checks_for_selection(checks: list[Check]) -> list[Check]:
    """Return `checks` with those that do not apply to a selection of cases marked `skipped`.

    These are `min_cases` and, provided that at least one gate was measured, the gates that cover no case.
    """
    has_measured_gate = any(check.metric and check.value is not None for check in checks)
    skipped_fields = {"status": "skipped", "reason": "not checked for a selection"}
    return [
        check.model_copy(update=skipped_fields)
        if check.id == "min_cases" or (has_measured_gate and "no_cases" in check.codes)
        else check
        for check in checks
    ]


def _compute_verdict(checks: list[Check]) -> tuple[Decision, str]:
    """Return the decision for `checks` and its reason, which cites the most severe failing check."""
    failing_checks = [check for check in checks if check.status in FAILING_STATUSES]
    if not failing_checks:
        gate_counts = Counter(check.status for check in checks if check.metric)
        other_counts = [
            f"{gate_counts[status]} {status}" for status in ("waived", "skipped") if gate_counts[status]
        ]
        return "ship", ", ".join(
            [f"{gate_counts['pass']} of {format_count(gate_counts.total(), 'gate')} passed", *other_counts]
        )
    # These failures cause others (errors lower the scores of the gates), so the reason cites them first.
    root_cause_ids = ("shard", "max_error_rate", "base.changes")
    primary_check = min(
        failing_checks, key=lambda check: (check.status != "block", check.id not in root_cause_ids)
    )
    suffix = (
        f" (and {format_count(len(failing_checks) - 1, 'more check')})" if len(failing_checks) > 1 else ""
    )
    prefix = f"{primary_check.id}: " if primary_check.metric else ""
    return (
        "block" if primary_check.status == "block" else "review"
    ), f"{prefix}{primary_check.reason}{suffix}"


def _build_summary(
    aggregator: MetricAggregator, evidence: Evidence, max_tag_count: int | None
) -> EvalSummary:
    """Return every metric for the whole suite and for the `max_tag_count` tags with the most cases."""
    table = aggregator.table
    tags = sorted(aggregator.rows_by_tag, key=lambda tag: (-len(aggregator.rows_by_tag[tag]), tag))[
        :max_tag_count
    ]

    def collect_metric_values(tag: str | None) -> dict[str, MetricValue]:
        """Return the value of each metric that covers a case with `tag`, or any case if `tag` is None."""
        return {name: value for name in aggregator.definitions if (value := aggregator.get_value(name, tag))}

    declined_rows = set().union(*(trial.declined for trial in table.trials))
    return EvalSummary(
        run_id=evidence.manifest.run_id,
        cases=CaseCounts(
            total=len(table.cases), errored=len(aggregator.errored_rows), declined=len(declined_rows)
        ),
        passes=len(table.trials),
        metrics=collect_metric_values(None),
        tags={tag: collect_metric_values(tag) for tag in sorted(tags)},
        errors=Counter(kind for errors in aggregator.errors_by_trial for kind in errors.values()),
        usage=_build_usage(table, evidence.base_table.usage, evidence.manifest),
    )


def _build_usage(table: ScoreTable, base_usage: UsageTotals, manifest: RAGRunManifest) -> Usage:
    """Return the calls, tokens and cost that the run spent and reused, and the gradings that it skipped."""

    def to_calls(totals: UsageTotals) -> CallUsage:
        """Convert `totals`, with a call count of zero for recorded results."""
        return CallUsage(
            calls=totals.calls if manifest.target.repeatable else 0,
            input_tokens=totals.input_tokens,
            output_tokens=totals.output_tokens,
            cost_usd=fsum(totals.costs) if totals.costs else None,
            judge=totals.judge,
        )

    spent, activity = dict(to_calls(table.usage + base_usage)), manifest.providers
    if activity and (activity.replayed.requests or activity.untied_requests):
        # The traces have the recorded usage of replayed requests, and lack that of untied ones.
        spent |= activity.live.model_dump(include={"input_tokens", "output_tokens"})
        spent["cost_usd"] = None if activity.live.unpriced_requests else activity.live.cost_usd
    return Usage(
        **spent,
        providers=activity,
        unchanged_cases=len(table.find_unchanged_rows() - table.trials[0].reused),
        kept_scores=table.usage.kept_score_count,
        reused=to_calls(table.reused_usage) if table.reused_usage.calls else None,
        gradings_skipped=sum(
            len(rows - trial.reused) for trial in table.trials for rows in trial.not_run.values()
        ),
    )


def _build_notes(assessment: Assessment) -> list[str]:
    """Return the warnings that do not affect the decision.

    They report expired waivers, a baseline of another target, generated cases, a `max_regression` below two
    standard errors, and cases that were excluded from a comparison.
    """
    notes = [
        f"The waiver of {waiver.gate} by {waiver.owner} expired on {waiver.expires} and no longer applies."
        for waiver in assessment.policy.waivers
        if waiver.last_day < assessment.evidence.manifest.decision_day
    ]
    if (
        baseline := assessment.evidence.baseline
    ) and baseline.manifest.target.id != assessment.evidence.manifest.target.id:
        notes.append(f"The baseline is of another target, {baseline.manifest.target.id}.")
    trials = assessment.scores.table.trials
    if cached_count := sum(trial.is_excluded for trial in trials):
        notes.append(
            f"The target answered {cached_count} of {len(trials)} passes from a cache. "
            "They count for no score, latency or cost. Turn the cache off for evaluation."
        )
    if generated_rows := assessment.aggregator.rows_by_tag.get("generated"):
        case_count = len(assessment.aggregator.all_rows)
        notes.append(
            f"{len(generated_rows):,} of {format_count(case_count, 'case')} "
            f"({len(generated_rows) / case_count:.0%}) are generated."
        )
    for name, test in assessment.regression_tests.items():
        metric, threshold = test.gate.metric, test.significance.threshold
        standard_error = test.significance.final_standard_error
        if test.gate.max_regression != "auto" and threshold < 2 * standard_error:
            notes.append(
                f"The max_regression of {name}, {format_metric_value(metric, threshold)}, is below its "
                f"margin of error of ±{format_metric_value(metric, 2 * standard_error)}, "
                "so harmless changes will exceed it. Use `auto`, or add cases."
            )
        if excluded_count := test.change.excluded_count:
            notes.append(
                f"{name} leaves out {format_count(excluded_count, 'case')} that errored in the baseline."
            )
    return notes
