"""Built-in checks for what the gates miss: ungated cases, retried failures and earlier failed runs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.baseline_validity import is_quality_metric
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.metrics.formatting import format_count, format_truncated_list
from raghelm_action.scanning.redaction import format_redacted_hash

# Up to this many retried cases pass at any rate, because so few are no evidence in a small suite.
MAX_TOLERATED_RETRIES = 2
_CASE_CHECK_FIELDS = frozenset(CASE_CHECKS)
_NON_EXPECTATION_FIELDS = frozenset({"input", "case_sensitive"})


class CoverageGap(NamedTuple):
    code: str
    case_ids: list[str]
    message: str


def build_coverage_checks(assessment: Assessment, extra_gaps: Iterable[CoverageGap] = ()) -> list[Check]:
    """Return the `coverage` check, which needs review if a case or a failed case check has no gate."""
    gaps = [*iter_coverage_gaps(assessment), *extra_gaps]
    if not gaps:
        return [Check(id="coverage", status="pass", reason="no case or failed check is left without a gate")]
    codes, details = [gap.code for gap in gaps], [gap.message for gap in gaps]
    return [Check(id="coverage", status="review", codes=codes, reason=details[0], details=details)]


def iter_failed_case_checks(assessment: Assessment) -> Iterator[tuple[str, list[int]]]:
    """Yield the name of each case-level check in the suite, with the rows that fail it.

    A row fails if it declares the check, has no error and lacks the best score. If the check was not
    measured, every such row fails.
    """
    aggregator, field_hashes = assessment.aggregator, assessment.scores.table.field_hashes
    present_fields = {name for hashes in field_hashes.values() for name in hashes}
    for name in filter(present_fields.__contains__, CASE_CHECKS):
        rows = [
            row
            for row in aggregator.all_rows
            if name in field_hashes.get(row, ()) and row not in aggregator.errored_rows
        ]
        if definition := aggregator.definitions.get(name):
            scores = aggregator.get_case_means(name)
            rows = [row for row in rows if scores[row] != definition.best]
        yield name, rows


def iter_coverage_gaps(assessment: Assessment) -> Iterator[CoverageGap]:
    """Yield each coverage gap that the policy's `ungated` list does not exempt.

    A gap is a failed case-level check that no gate on that metric covers, or a case that nothing checks in a
    suite whose other cases are checked.
    """
    yield from iter_failed_check_gaps(assessment)
    yield from _iter_unchecked_case_gaps(assessment)


def iter_failed_check_gaps(assessment: Assessment) -> Iterator[CoverageGap]:
    """Yield a gap for each case-level check that fails in a case that no gate on that metric covers."""
    aggregator = assessment.aggregator
    for name, rows in iter_failed_case_checks(assessment):
        gated_rows = {
            row
            for gate in assessment.policy.gates
            if gate.metric == name
            for row in aggregator.get_rows(gate.tag)
        }
        if name not in assessment.policy.ungated and (
            case_ids := _list_reportable_ids(assessment, [row for row in rows if row not in gated_rows])
        ):
            definition = aggregator.definitions.get(name)
            threshold = "max: 0" if definition and definition.better == "lower" else "min: 1"
            failure_text = (
                f"`{name}` is not {'met' if definition else 'checked'} in "
                f"{format_count(len(case_ids), 'case')}"
            )
            hint = f"Add `{{metric: {name}, {threshold}}}` to the gates, or list it under `ungated`"
            message = f"{failure_text} that no gate on it covers: {format_truncated_list(case_ids)}. {hint}"
            yield CoverageGap(name, case_ids, message)


def _iter_unchecked_case_gaps(assessment: Assessment) -> Iterator[CoverageGap]:
    aggregator, unchecked_rows = assessment.aggregator, _find_unchecked_rows(assessment)
    for gate in assessment.policy.gates if unchecked_rows else ():
        if is_quality_metric(gate.metric, aggregator.definitions.get(gate.metric)):
            scores = aggregator.get_case_means(gate.metric)
            unchecked_rows -= {row for row in aggregator.get_rows(gate.tag) if scores[row] is not None}
    if len(unchecked_rows) < len(aggregator.all_rows) and (
        case_ids := _list_reportable_ids(assessment, unchecked_rows)
    ):
        message = (
            f"nothing checks {len(case_ids):,} of {format_count(len(aggregator.all_rows), 'case')}: "
            f"{format_truncated_list(case_ids)}"
        )
        hint = "Give each an expectation that a response can meet, or list its tag or id under `ungated`"
        yield CoverageGap("no_expectation", case_ids, f"{message}. {hint}")


def iter_unmet_label_gaps(assessment: Assessment) -> Iterator[CoverageGap]:
    """Yield a gap for the cases that miss a label, such as `expected_answer`, and that nothing else checks.

    A label is missed if no metric that reads it has its best score. A gate that ignores labels, such as one
    on `no_pii`, does not check the case. A policy with no quality gate has no such gap.
    """
    aggregator, field_hashes = assessment.aggregator, assessment.evidence.table.field_hashes
    definitions = aggregator.definitions
    gates = [
        gate
        for gate in assessment.policy.gates
        if is_quality_metric(gate.metric, definitions.get(gate.metric))
    ]
    rows = set(aggregator.all_rows if gates else ()).difference(aggregator.errored_rows)
    for gate in gates:
        if definitions[gate.metric].judged or definitions[gate.metric].reads != ():
            scores = aggregator.get_case_means(gate.metric)
            rows -= {row for row in aggregator.get_rows(gate.tag) if scores[row] is not None}
    rows = {row for row in rows if _CASE_CHECK_FIELDS.isdisjoint(field_hashes.get(row, ()))}
    is_met_by_label: dict[tuple[int, tuple[str, ...]], bool] = {}
    for name, definition in definitions.items() if rows else ():
        if definition.reads and definition.max is not None:
            scores = aggregator.get_case_means(name, drop_errors=True)
            for row in (row for row in rows if scores[row] is not None):
                label = row, definition.reads
                is_met_by_label[label] = is_met_by_label.get(label) or scores[row] == definition.best
    unmet_rows = {row for (row, _), is_met in is_met_by_label.items() if not is_met}
    if case_ids := _list_reportable_ids(assessment, unmet_rows):
        message = (
            f"no gate covers {format_count(len(case_ids), 'case')} whose response differs from its labels: "
            f"{format_truncated_list(case_ids)}. Gate a metric of those labels, such as `f1` or `recall@10`, "
            "or list the tags or ids under `ungated`"
        )
        yield CoverageGap("unmet_label", case_ids, message)


def _list_reportable_ids(assessment: Assessment, rows: Iterable[int]) -> list[str]:
    """Return the sorted case ids of `rows`, except known failures and those that are `ungated`."""
    # Evidence stores a free-text tag only as its hash.
    ungated = {*assessment.policy.ungated, *map(format_redacted_hash, assessment.policy.ungated)}
    cases = (assessment.scores.table.cases[row] for row in rows)
    return sorted(
        case.id for case in cases if not case.known_failure and ungated.isdisjoint((case.id, *case.tags))
    )


def _find_unchecked_rows(assessment: Assessment) -> set[int]:
    """Return the rows with no expectation, or only with labels for fields that the target does not return."""
    aggregator, field_hashes = assessment.aggregator, assessment.evidence.table.field_hashes
    rows = {row for row in aggregator.all_rows if _CASE_CHECK_FIELDS.isdisjoint(field_hashes.get(row, ()))}
    rows -= {
        row for row in aggregator.errored_rows if field_hashes.get(row, {}).keys() - _NON_EXPECTATION_FIELDS
    }
    for name, definition in aggregator.definitions.items():
        if rows and definition.reads:
            for column in aggregator.get_columns(name, drop_errors=True):
                rows = {row for row in rows if column[row] is None}
    return rows


def build_retry_checks(assessment: Assessment) -> list[Check]:
    """Return the `max_retry_rate` check, or no check for a target that cannot be called again.

    It uses the trial with the most retried cases, because a cold cache affects only the first trial.
    """
    table, max_retry_rate = assessment.evidence.table, assessment.policy.max_retry_rate
    if not assessment.evidence.manifest.target.repeatable:
        return []
    retried_rows = max((trial.retried for trial in table.trials), key=len)
    rate = len(retried_rows) / len(table.cases)
    check = Check(
        id="max_retry_rate", status="pass", reason="no case needed a retry", value=rate, max=max_retry_rate
    )
    if retried_rows:
        check.reason = (
            f"{len(retried_rows):,} of {format_count(len(table.cases), 'case')} "
            "crashed, timed out or got a 5xx "
            f"before a retry succeeded: a rate of {rate:.1%}, where {max_retry_rate * 100:g}% is allowed"
        )
    if rate > max_retry_rate + FLOAT_TOLERANCE and len(retried_rows) > MAX_TOLERATED_RETRIES:
        check.status, case_ids = "review", sorted(table.cases[row].id for row in retried_rows)
        check.reason += (
            f". See why {format_truncated_list(case_ids, 3)} failed, run again after an outage, "
            "or raise `max_retry_rate`"
        )
    return [check]


def build_history_checks(assessment: Assessment) -> list[Check]:
    """Return a `review` check if a gate that now passes or is skipped failed earlier on the same commit."""
    history = assessment.evidence.manifest.history
    if history is None:
        return []
    passed_gates = [check.id for check in assessment.gate_checks if check.status in ("pass", "skipped")]
    if not (gate_ids := [name for name in passed_gates if name in history.failed_gates]):
        return []
    reason = (
        f"{history.failed_run} of this same commit did not pass {format_truncated_list(gate_ids)}, "
        "and running again does not "
        "undo that. Repair the cause in a new commit, or add the passes that it asked for. "
        "If an external fault affected that run, an approval or an empty commit clears this"
    )
    return [Check(id="history", status="review", reason=reason)]
