"""Checks under the base commit's policy, the baseline check, and approvals."""

from collections.abc import Callable
from copy import replace

from raghelm_action.contracts.base_rules import Approval, BaseRules, GuardedChange
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import FAILING_STATUSES, AssessFunction, Assessment
from raghelm_action.gate.baseline_validity import format_record_command
from raghelm_action.gate.policy_diff import describe_change
from raghelm_action.metrics.formatting import format_count, format_truncated_list

# A gate with one of these codes needs no comparison of its own with the baseline.
EXEMPTION_CODES = frozenset({"new_gate", "base_cases"})
_RECORD_BASELINE_HINT = (
    "Record one: run `{}` on a clean checkout of the base, or the workflow on its branch. "
    "A base with a working `target.setup` needs none"
)


def build_base_assessments(head_assessment: Assessment, assess: AssessFunction) -> list[Assessment]:
    """Return the assessments under the base commit's policy, or [] if there is none.

    The first covers all cases. If cases were added, edited or re-tagged, a second covers only the base's
    cases with their original tags, so that added easy cases cannot dilute a failure.
    """
    evidence, base = head_assessment.evidence, head_assessment.evidence.base
    if base is None or base.policy is None:
        return []
    has_same_policy = base.policy == head_assessment.policy
    assessments = [head_assessment if has_same_policy else assess(evidence, base.policy, evidence.scores)]
    if base.foreign_cases or base.base_tags:
        base_scores = replace(
            evidence.scores, tag_overrides=base.base_tags, excluded_case_ids=base.foreign_cases
        )
        assessments.append(assess(evidence, base.policy, base_scores))
    return assessments


def build_guarded_change_checks(
    head_assessment: Assessment, list_changes: Callable[[BaseRules, Policy], list[GuardedChange]]
) -> list[Check]:
    """Return the `base.changes` check, or [] if the run has no base commit.

    It needs review if `list_changes` finds a guarded change from the base commit.
    """
    base = head_assessment.evidence.base
    if base is None:
        return []
    changes = list_changes(base, head_assessment.policy)
    if not changes:
        return [
            Check(
                id="base.changes", status="pass", reason=f"nothing guarded changed since {base.git_sha[:7]}"
            )
        ]
    count_text, details = format_count(len(changes), "way"), list(map(describe_change, changes))
    reason = f"this change alters its own rules in {count_text}, so a person must approve it: {details[0]}"
    return [Check(id="base.changes", status="review", reason=reason, details=details, changes=changes)]


def build_base_policy_checks(head_assessment: Assessment, assess: AssessFunction) -> list[Check]:
    """Return the `base.rules` check, or [] if the run has no base commit.

    It needs review if the base commit's policy cannot be evaluated, or adds a failure under `assess`.
    """
    base = head_assessment.evidence.base
    if base is None:
        return []
    short_sha = base.git_sha[:7]
    if base.new_config:
        return [Check(id="base.rules", status="skipped", reason=f"the config is new since {short_sha}")]
    if base.problem or base.policy is None:
        reason = f"the rules of {short_sha} cannot be evaluated: {base.problem}"
        return [Check(id="base.rules", status="review", reason=reason)]
    details = _describe_added_failures(head_assessment, build_base_assessments(head_assessment, assess))
    if not details:
        return [Check(id="base.rules", status="pass", reason=f"the rules of {short_sha} add no failure")]
    reason = f"under the rules of {short_sha}, {details[0]}"
    return [Check(id="base.rules", status="review", reason=reason, details=details)]


def _describe_added_failures(head_assessment: Assessment, base_assessments: list[Assessment]) -> list[str]:
    """Return a message for each check that fails in `base_assessments`.

    A failure that `head_assessment` already reports with the same status is omitted.
    """
    reported = {(check.id, check.status) for check in head_assessment.checks}
    failures: dict[str, str] = {}
    for assessment, scope_text in zip(base_assessments, ("", ", on the base's cases,"), strict=False):
        for check in assessment.checks:
            if check.status in FAILING_STATUSES and (check.id, check.status) not in reported:
                failures.setdefault(check.id, f"{check.id}{scope_text} would {check.status}: {check.reason}")
    return list(failures.values())


def build_baseline_checks(assessment: Assessment) -> list[Check]:
    """Return the `baseline` check, which names the baseline or says why regression gates lack one.

    It needs review if a results file that is its own suite lacks cases of the baseline. Otherwise a policy
    with no regression gate has no such check.
    """
    evidence = assessment.evidence
    baseline, manifest = evidence.baseline, evidence.manifest
    regression_gates = [gate for gate in assessment.policy.gates if gate.max_regression is not None]
    if baseline and evidence.enforces_regression_gates and manifest.eval.suite_from_results:
        # If the results file is also the suite, a row that its tool drops silently removes a case.
        missing_case_ids = sorted(baseline.table.row_indexes.keys() - evidence.table.row_indexes.keys())
        if missing_case_ids:
            reason = (
                f"the results lack {format_count(len(missing_case_ids), 'case')} of the baseline: "
                f"{format_truncated_list(missing_case_ids)}. "
                "If that is on purpose, have a person approve it, or name a run without them with --baseline"
            )
            return [Check(id="baseline", status="review", reason=reason)]
    if not regression_gates:
        return []
    if not evidence.enforces_regression_gates:
        if any(check.reference for check in assessment.gate_checks):
            return []
        cause = "the config is new" if evidence.base else "there is no earlier evidence to compare with"
        return [Check(id="baseline", status="skipped", reason=f"regression gates are skipped: {cause}")]
    details = evidence.base.baseline_problems if evidence.base else []
    exempt_ids = {check.id for check in assessment.gate_checks if not EXEMPTION_CODES.isdisjoint(check.codes)}
    if baseline is None or {gate.name for gate in regression_gates} - {
        *assessment.regression_tests,
        *exempt_ids,
    }:
        # The gates have the status `review` and this check does not, so that waiving the gates is sufficient.
        reason = (
            "some regression gates cannot be compared with the baseline"
            if baseline
            else f"no baseline. {_RECORD_BASELINE_HINT.format(format_record_command(manifest))}"
        )
        return [Check(id="baseline", status="skipped", reason=reason, details=details)]
    commit = (baseline.manifest.source_control.git_sha or "")[:7] or "no commit"
    trial_count_text = format_count(len(baseline.table.trials), "pass")
    reason = f"compared with run {baseline.manifest.run_id} of {commit}, {trial_count_text}"
    if manifest.baseline and (worse_run_ids := manifest.baseline.worse_runs):
        details = [
            f"Run {format_truncated_list(worse_run_ids, 3)} was skipped, since it is significantly worse",
            *details,
        ]
    return [Check(id="baseline", status="pass", reason=reason, details=details)]


def apply_approvals(check: Check, assessment: Assessment) -> Check:
    """Return a `waived` copy of `check` if it needs review and an approval covers it, or else `check`."""
    for approval in assessment.evidence.approvals:
        if check.status == "review" and _is_covered_by_approval(approval, check, assessment):
            reason = f"approved by {approval.approver} for {approval.head_sha[:7]}: {check.reason}"
            codes = [*check.codes, "approved"]
            return check.model_copy(update={"status": "waived", "codes": codes, "reason": reason})
    return check


def _is_covered_by_approval(approval: Approval, check: Check, assessment: Assessment) -> bool:
    """Return whether `approval` names `check` and includes all of its guarded changes and its value."""
    return (
        check.id in approval.checks
        and set(check.changes) <= set(approval.changes)
        and assessment.is_within_approval(check, approval)
    )
