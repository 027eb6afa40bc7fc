"""Build the sections that follow the verdict's reason: the other findings, and what approval accepts."""

from raghelm_action.contracts.scorecard import Check, ReadinessScorecard
from raghelm_action.gate.assessment import FAILING_STATUSES
from raghelm_action.metrics.formatting import format_metric_value
from raghelm_action.reports.checks import build_check_list, list_details, sort_by_severity
from raghelm_action.reports.section import Section, build_list_section

_ACCEPTANCE_BY_CHECK = {
    "base.changes": "These edits, as the rules for later changes",
    "base.rules": "This change, although the base's rules do not pass it",
}


def build_finding_sections(scorecard: ReadinessScorecard, max_details: int | None) -> list[Section]:
    """Return what the failing checks say beyond `scorecard.reason`, which quotes one of them."""
    checks = sort_by_severity(check for check in scorecard.checks if check.status in FAILING_STATUSES)
    quoted_check = next((check for check in checks if _is_quoted(check, scorecard)), None)
    # Only a change can be approved.
    is_approvable = scorecard.decision == "review" and any(
        check.id == "base.rules" for check in scorecard.checks
    )
    return [
        build_list_section("Details", list_details(quoted_check, max_details) if quoted_check else ()),
        build_check_list(
            "Also failing", (check for check in checks if check is not quoted_check), max_details
        ),
        build_list_section("Approving accepts", map(_describe_acceptance, checks if is_approvable else ())),
    ]


def _is_quoted(check: Check, scorecard: ReadinessScorecard) -> bool:
    return scorecard.reason.startswith(f"{check.id}: {check.reason}" if check.metric else check.reason)


def _describe_acceptance(check: Check) -> str:
    if not check.metric or check.value is None:
        return _ACCEPTANCE_BY_CHECK.get(check.id, f"What `{check.id}` found, for this change only")
    level = f"`{check.id}` at {format_metric_value(check.metric, check.value)}"
    if "inherited" in check.codes:
        return f"{level}, for this change only"
    if check.reference or check.comparison:
        return f"{level}, as the level that later changes are compared with"
    return f"{level}, with no comparison" if check.max_regression is not None else level
