"""Check that each judge or scorer of a run has a valid calibration record."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from raghelm_action.contracts.calibration import (
    CalibrationRecord,
    CalibrationRules,
    get_grader_hash,
    list_refused_parameters,
)
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.evidence import Evidence
from raghelm_action.metrics.agreement import compute_kappa, compute_kappa_interval
from raghelm_action.metrics.formatting import format_count, format_distinct_values

_MAX_CLOCK_SKEW = timedelta(days=1)
# Without a judge, production scores these by uncalibrated rules, so adding a judge must not block it.
_OPTIONALLY_CALIBRATED_METRICS = ("declines",)


def find_calibration_violations(
    record: CalibrationRecord, rules: CalibrationRules, now: datetime
) -> Iterator[str]:
    """Yield a message for each of `rules` that `record` violates at the time `now`.

    The rules cover the label counts, the lower 95% confidence bound of Cohen's kappa and the record's age.
    """
    confusion, age = record.confusion, now - record.created_at
    if confusion.total < rules.min_labels:
        yield f"it has {format_count(confusion.total, 'label')} and needs {rules.min_labels:,}"
    for class_name, label_count in (("pass", confusion.positive_count), ("fail", confusion.negative_count)):
        if label_count < rules.min_per_class:
            yield f"it has {label_count:,} labelled as a {class_name} and needs {rules.min_per_class:,}"
    if (lower_bound := compute_kappa_interval(confusion)[0]) < rules.min_kappa:
        yield "kappa's lower bound is {}, below {}".format(
            *format_distinct_values("kappa", lower_bound, rules.min_kappa)
        )
    if age > timedelta(days=rules.max_age_days):
        max_age = format_count(rules.max_age_days, "day")
        yield f"its record of {record.created_at:%Y-%m-%d} is over {max_age} old"
    if age < -_MAX_CLOCK_SKEW:
        yield "its record is dated in the future"


def list_judge_rejection_reasons(evidence: Evidence, now: datetime) -> list[str]:
    """Return one reason for each judged metric whose judge is not eligible at the time `now`."""
    return [
        reason
        for metric in _list_judged_metrics(evidence)
        if metric not in _OPTIONALLY_CALIBRATED_METRICS
        and (reason := _find_rejection_reason(evidence, metric, now))
    ]


def build_judge_checks(assessment: Assessment) -> list[Check]:
    """Return a check for each judged metric and for each calibrated scorer.

    An uncalibrated scorer has no check: it gets a label and never blocks.
    """
    evidence, now = assessment.evidence, assessment.evidence.manifest.created_at
    calibrated_scorers = [
        name for name in _list_scorer_metrics(evidence) if not _find_rejection_reason(evidence, name, now)
    ]
    return [
        _build_judge_check(evidence, metric)
        for metric in (*_list_judged_metrics(evidence), *calibrated_scorers)
    ]


def build_judge_labels(evidence: Evidence) -> list[str]:
    """Return the scorecard labels for an offline judge and for each uncalibrated judge or scorer."""

    def label_uncalibrated(kind: str, metrics: list[str]) -> list[str]:
        """Return a label for each of `metrics` whose grader, a judge or scorer by `kind`, is ineligible."""
        now = evidence.manifest.created_at
        return [
            f"uncalibrated {kind} for {name}"
            for name in metrics
            if _find_rejection_reason(evidence, name, now)
        ]

    is_offline = evidence.manifest.eval.judge_mode == "offline_heuristic"
    labels = (
        ["offline heuristic judge"]
        if is_offline
        else label_uncalibrated("judge", _list_judged_metrics(evidence))
    )
    return labels + label_uncalibrated("scorer", _list_scorer_metrics(evidence))


def _list_scorer_metrics(evidence: Evidence) -> list[str]:
    """Return the names of the metrics that a custom scorer graded."""
    return [name for name, definition in evidence.manifest.eval.metrics.items() if definition.from_scorer]


def _list_judged_metrics(evidence: Evidence) -> list[str]:
    """Return the names of the metrics that the judge graded."""
    return [name for name, definition in evidence.manifest.eval.metrics.items() if definition.judged]


def _find_record(evidence: Evidence, metric: str) -> CalibrationRecord | None:
    """Return the calibration record for `metric`, or None if `evidence` has none."""
    return next((record for record in evidence.calibrations if record.metric == metric), None)


def _find_rejection_reason(evidence: Evidence, metric: str, now: datetime) -> str | None:
    """Return the reason why the grader of `metric` is not eligible at `now`, or None if it is eligible."""
    evaluation, record = evidence.manifest.eval, _find_record(evidence, metric)
    prefix = f"the judge of {metric} is not eligible"
    is_judged = evaluation.metrics[metric].judged
    if is_judged and evaluation.judge_mode == "offline_heuristic":
        return f"{prefix}: it is the offline heuristic, and production needs a calibrated model"
    if record is None:
        reasons = ["it has no readable calibration record"]
    elif record.method != get_grader_hash(evaluation.metrics[metric].method):
        reasons = ["its calibration is void, as the model, prompt or settings have changed since"]
    elif is_judged and (
        changed_parameters := set(record.refused) ^ set(list_refused_parameters(evaluation.judge_parameters))
    ):
        reasons = [
            f"its calibration is void, "
            f"as it differs in whether {', '.join(sorted(changed_parameters))} is sent"
        ]
    else:
        reasons = list(find_calibration_violations(record, evidence.policy.calibration, now))
    hint = f"Run `raghelm calibrate LABELS --metric {metric}` and commit the record"
    return f"{prefix}: {'; '.join(reasons)}. {hint}" if reasons else None


def _build_judge_check(evidence: Evidence, metric: str) -> Check:
    """Return the calibration check for `metric`. An ineligible judge blocks only in production mode."""
    manifest, record = evidence.manifest, _find_record(evidence, metric)
    if rejection_reason := _find_rejection_reason(evidence, metric, manifest.created_at):
        is_required = manifest.mode == "production" and metric not in _OPTIONALLY_CALIBRATED_METRICS
        status = "block" if is_required else "skipped"
        return Check(id=f"judge.{metric}", status=status, reason=rejection_reason)
    assert record
    confusion, (lower_bound, upper_bound) = record.confusion, compute_kappa_interval(record.confusion)
    reason = (
        f"the judge of {metric} agrees with {format_count(confusion.total, 'label')} "
        f"at kappa {compute_kappa(confusion):.2f} "
        f"({lower_bound:.2f} to {upper_bound:.2f}), as of {record.created_at:%Y-%m-%d}"
    )
    return Check(id=f"judge.{metric}", status="pass", reason=reason)
