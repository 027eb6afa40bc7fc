"""The checks `base.changes` and `base.rules`."""

from raghelm_action.contracts.base_rules import BaseRules, GuardedChange
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import FAILING_STATUSES, AssessFunction, Assessment, get_worst_status
from raghelm_action.gate.builtin_checks import iter_failed_check_gaps
from raghelm_action.gate.edits.base_suite import build_base_assessments, is_base_case_scored
from raghelm_action.gate.edits.limit import CASE_EDIT_CODES
from raghelm_action.gate.edits.objections import list_objections
from raghelm_action.gate.policy_diff import describe_change, diff_policies
from raghelm_action.metrics.formatting import format_count, format_truncated_list


def build_base_checks(head_assessment: Assessment, assess: AssessFunction) -> list[Check]:
    """Return the checks `base.changes` and `base.rules`, or [] if the run has no base commit."""
    if (base := head_assessment.evidence.base) is None:
        return []
    base_assessment = next(iter(build_base_assessments(head_assessment, assess)), None)
    return [
        _build_changes_check(base, head_assessment, base_assessment),
        _build_rules_check(base, head_assessment, base_assessment),
    ]


def _build_changes_check(
    base: BaseRules, head_assessment: Assessment, base_assessment: Assessment | None
) -> Check:
    """Return a check that needs review for a guarded change, and lists the edits of cases that may ship."""
    changes, objections = [*_list_policy_changes(base, head_assessment.policy), *base.changes], []
    descriptions = list(map(describe_change, changes))
    # Evidence from before format 3 has no `cases`, so all of its edits stay guarded.
    if (
        base.cases
        and base_assessment
        and not (objections := list_objections(head_assessment, base_assessment))
    ):
        changes = [change for change in changes if change.code not in CASE_EDIT_CODES]
    if changes:
        first_description = describe_change(changes[0])
        count_text = f" in {format_count(len(changes), 'way')}" if len(changes) > 1 else ""
        reason = (
            f"this change alters its own rules{count_text}, so a person must approve it: {first_description}"
        )
        details = [*descriptions, *objections]
        return Check(id="base.changes", status="review", reason=reason, details=details, changes=changes)
    reason = f"nothing guarded changed since {base.git_sha[:7]}"
    if descriptions:
        reason = f"the edits of the suite since {base.git_sha[:7]} need no approval"
    return Check(id="base.changes", status="pass", reason=reason, details=descriptions)


def _list_policy_changes(base: BaseRules, head_policy: Policy) -> list[GuardedChange]:
    """Return the ways in which the change itself may loosen the policy.

    `min_cases` may fall by the number of removed cases, whose removal is judged separately.
    """
    removed_count = sum(case.edit == "removed" for case in base.cases)

    def list_changes(policy: Policy) -> list[GuardedChange]:
        is_explained = head_policy.min_cases >= policy.min_cases - removed_count
        return [
            change
            for change in diff_policies(policy, head_policy)
            if not (is_explained and (change.code, *change.subjects) == ("policy.setting", "min_cases"))
        ]

    changes = list_changes(base.policy) if base.policy else []
    return list_changes(base.merge_base_policy) if changes and base.merge_base_policy else changes


def _build_rules_check(
    base: BaseRules, head_assessment: Assessment, base_assessment: Assessment | None
) -> Check:
    """Return a check that needs review if the base's policy and cases add a failure, or cannot be applied."""
    short_sha = base.git_sha[:7]
    if base.new_config:
        return Check(id="base.rules", status="skipped", reason=f"the config is new since {short_sha}")
    if base.problem or base_assessment is None:
        reason = f"the rules of {short_sha} cannot be evaluated: {base.problem}"
        return Check(id="base.rules", status="review", reason=reason)
    head_statuses = {check.id: check.status for check in head_assessment.checks}
    # `base.changes` covers `min_cases`: the count is lower only if cases were removed.
    details = [
        f"{check.id} would {check.status}: {check.reason}"
        for check in (*base_assessment.gate_checks, base_assessment.error_rate_check)
        if check.status in FAILING_STATUSES
        if (status := head_statuses.get(check.id, "pass")) != get_worst_status([status, check.status])
    ]
    details += _describe_hidden_check_failures(head_assessment, base_assessment)
    if unscored_ids := [
        case.id
        for case in base.cases
        if case.edit == "newer" and not is_base_case_scored(head_assessment.evidence, case)
    ]:
        details.append(f"its newer cases cannot be scored: {format_truncated_list(unscored_ids)}")
    if not details:
        return Check(id="base.rules", status="pass", reason=f"the rules of {short_sha} add no failure")
    reason = f"under the rules and cases of {short_sha}, {details[0]}"
    if base.merge_base_policy:
        reason += ". This branch is behind that commit, so rebase it"
    return Check(id="base.rules", status="review", reason=reason, details=details)


def _describe_hidden_check_failures(head_assessment: Assessment, base_assessment: Assessment) -> list[str]:
    """Return a message for each failed case-level check that `coverage` reports only under the base's rules.

    A check with no gate has no tolerance, so a new gate or tag that covers it can loosen the policy.
    """
    reported_ids = {gap.code: set(gap.case_ids) for gap in iter_failed_check_gaps(head_assessment)}
    return [
        f"coverage would review: `{gap.code}` has no gate, and fails in {format_truncated_list(case_ids)}"
        for gap in iter_failed_check_gaps(base_assessment)
        if (case_ids := sorted(set(gap.case_ids).difference(reported_ids.get(gap.code, ()))))
    ]
