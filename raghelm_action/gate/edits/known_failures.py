"""What a report says about the cases that are marked `known_failure`, or that should be."""

from copy import replace

from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.baseline_validity import get_passing_score, is_quality_metric
from raghelm_action.gate.edits.limit import get_case_samples
from raghelm_action.gate.gate_checks import check_absolute_thresholds
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.metrics.formatting import format_count, format_metric_value, format_truncated_list


def build_known_failure_checks(assessment: Assessment) -> list[Check]:
    """Return a check that lists the known failures and those that now pass, or [] if there are none."""
    aggregator = assessment.aggregator
    if not (rows := aggregator.known_failure_rows):
        return []

    def format_cases(case_rows: set[int]) -> str:
        return format_truncated_list([aggregator.table.cases[row].id for row in sorted(case_rows)], 10)

    reason = f"{format_count(len(rows), 'case')} left out of `min` and `max`: {format_cases(rows)}"
    fixed_rows = find_passing_rows(assessment, rows)
    details = [f"Remove `known_failure` from what passed in every pass: {format_cases(fixed_rows)}"]
    return [Check(id="known_failures", status="pass", reason=reason, details=details if fixed_rows else [])]


def explain_new_failures(assessment: Assessment, gate: Gate, *, is_too_low: bool) -> list[str]:
    """Return a detail for `gate`, which fails its `min` or `max`, if it passes without the new cases."""
    evidence, aggregator = assessment.evidence, assessment.aggregator
    if evidence.base:
        new_ids = set(evidence.base.foreign_cases).difference(case.id for case in evidence.base.cases)
    elif evidence.baseline:
        new_ids = evidence.table.row_indexes.keys() - evidence.baseline.table.row_indexes.keys()
    else:
        return []
    scores = replace(assessment.scores, excluded_case_ids={*assessment.scores.excluded_case_ids, *new_ids})
    previous_assessment = Assessment(
        replace(evidence, baseline=None),
        assessment.policy,
        scores,
        assessment.method,
        assessment.build_gate_check,
    )
    result = check_absolute_thresholds(previous_assessment, gate)
    value = previous_assessment.aggregator.get_value(gate.metric, gate.tag)
    if not (result and value and result.status == "pass"):
        return []
    means = aggregator.get_case_means(gate.metric)
    failing_ids = [
        case_id
        for row in aggregator.get_measured_rows(gate.metric, gate.tag)
        if (case_id := aggregator.table.cases[row].id) in new_ids and (mean := means[row]) is not None
        if (mean < value.value if is_too_low else mean > value.value)
        # The errors of a known failure still count, so the mark does not help such a case.
        if row not in aggregator.errored_rows
    ]
    if not failing_ids:
        return []
    return [
        f"New cases alone cause this, as the rest score {format_metric_value(gate.metric, value.value)}. "
        f"To add them before a fix, mark them `known_failure`: {format_truncated_list(failing_ids)}"
    ]


def find_passing_rows(assessment: Assessment, rows: set[int]) -> set[int]:
    """Return those of `rows` that meet their own checks and their quality gates in every trial."""
    aggregator, definitions = assessment.aggregator, assessment.aggregator.definitions
    requirements = [(name, rows, definitions[name].best) for name in CASE_CHECKS if name in definitions]
    for gate in assessment.policy.gates:
        if is_quality_metric(gate.metric, definition := definitions.get(gate.metric)) and definition:
            requirements.append(
                (
                    gate.metric,
                    rows.intersection(aggregator.get_rows(gate.tag)),
                    get_passing_score(gate, definition),
                )
            )
    scored_rows, failing_rows = set[int](), set(aggregator.errored_rows)
    for metric, metric_rows, required_score in requirements:
        sign, columns = 1 if definitions[metric].better == "higher" else -1, aggregator.get_columns(metric)
        for row in metric_rows:
            for score in get_case_samples(columns, row):
                is_failure = sign * ((required_score or 0.0) - score) > FLOAT_TOLERANCE
                (failing_rows if is_failure else scored_rows).add(row)
    return scored_rows - failing_rows
