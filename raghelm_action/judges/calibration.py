"""Measures the agreement of a judge or scorer with human labels, and formats the result."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from raghelm_action.contracts.calibration import (
    CalibrationRecord,
    ConfusionMatrix,
    get_grader_hash,
    list_refused_parameters,
)
from raghelm_action.contracts.manifest import MetricDefinition, ModelRef
from raghelm_action.contracts.ports import GradeFunction, GradingContext, GradingTask
from raghelm_action.contracts.trace import JudgeUsage
from raghelm_action.judges.labels import LabelledRow, LabelSet
from raghelm_action.metrics.agreement import compute_kappa, compute_kappa_interval, compute_ratio
from raghelm_action.metrics.formatting import format_count, format_metric_value
from raghelm_action.metrics.refusal_detection import is_refusal
from raghelm_action.transport.concurrency import run_jobs_with_final_retry

_MAX_DISPLAYED_DISAGREEMENTS = 10


@dataclass
class GradedRow:
    row: LabelledRow
    task: GradingTask
    metric: str
    definition: MetricDefinition

    @property
    def score(self) -> float | None:
        return self.task.scores.get(self.metric)

    @property
    def note(self) -> str:
        return self.task.notes.get(self.metric, "")

    @property
    def is_unanswered(self) -> bool:
        """Whether the server gave no reply. An unusable reply is a model error, and does not count."""
        return self.score is None and self.task.usage is None

    @property
    def predicted_label(self) -> bool:
        """True for a pass: a judge's score of 1, or a scorer's score in the better half of its scale."""
        scale, score = self.definition, self.score
        if score is None:
            # Count a missing verdict as a wrong one, so that it cannot raise kappa.
            return not self.row.label
        if not scale.from_scorer:
            return score == 1
        assert scale.max is not None
        midpoint = (scale.min + scale.max) / 2
        return score > midpoint if scale.better == "higher" else score < midpoint

    @property
    def is_excluded(self) -> bool:
        """Whether the row is a refusal, which is excluded from the calibration of faithfulness.

        A human may label a refusal as grounded while a run scores it 0, and neither is wrong. The text of the
        answer must also match a refusal pattern, or a judge could exclude any difficult row.
        """
        return (
            self.metric == "faithfulness"
            and self.task.declined
            and is_refusal(self.row.response.answer or "", self.row.case.query)
        )


async def grade_with_repeats(
    grading: GradingContext,
    rows: Sequence[LabelledRow],
    metric: str,
    repeat_count: int,
    on_progress: Callable[[int, int, int], None] | None,
) -> tuple[list[GradedRow], list[GradedRow]]:
    """Grade all `rows`, then grade `repeat_count` of the random ones again. Return both results."""

    async def grade_rows(
        grade: GradeFunction, trial_number: int, selected_rows: Sequence[LabelledRow]
    ) -> list[GradedRow]:
        # Bypass the cache: a record's date must be the date on which the judge was called.
        tasks = [GradingTask(row.case, row.response, [metric], bypass_cache=True) for row in selected_rows]
        completed_count = 0

        async def grade_task(task: GradingTask, is_final_attempt: bool) -> bool:
            nonlocal completed_count
            completed_count += (is_complete := await grade(task, is_final_attempt))
            if on_progress:
                on_progress(trial_number, completed_count, len(tasks))
            return is_complete

        await run_jobs_with_final_retry(tasks, grade_task, grading.concurrency or 1)
        return [
            GradedRow(*row_and_task, metric, grading.definitions[metric])
            for row_and_task in zip(selected_rows, tasks, strict=True)
        ]

    random_rows = [row for row in rows if row.is_random]
    repeat_count = min(repeat_count, len(random_rows))
    async with grading.grader as grade:
        graded_rows = await grade_rows(grade, 1, rows)
        return graded_rows, await grade_rows(
            grade, 2, [random_rows[index * len(random_rows) // repeat_count] for index in range(repeat_count)]
        )


def build_calibration_record(
    grading: GradingContext,
    metric: str,
    judge: ModelRef,
    labels_sha256: str,
    graded_rows: list[GradedRow],
    repeated_rows: list[GradedRow],
) -> CalibrationRecord:
    random_rows = [graded for graded in graded_rows if graded.row.is_random]
    confusion_counts = Counter(
        (graded.row.label, graded.predicted_label) for graded in random_rows if not graded.is_excluded
    )
    graded_by_row_id = {id(graded.row): graded for graded in graded_rows}
    pairs = [(graded_by_row_id[id(repeat.row)], repeat) for repeat in repeated_rows]
    pairs = [
        (original, repeat)
        for original, repeat in pairs
        if not (original.is_unanswered or repeat.is_unanswered)
    ]
    return CalibrationRecord(
        metric=metric,
        method=get_grader_hash(grading.definitions[metric].method),
        judge=judge,
        created_at=datetime.now(UTC).replace(microsecond=0),
        labels_sha256=labels_sha256,
        confusion=ConfusionMatrix(
            true_positive=confusion_counts[True, True],
            false_negative=confusion_counts[True, False],
            false_positive=confusion_counts[False, True],
            true_negative=confusion_counts[False, False],
        ),
        errors=sum(graded.score is None for graded in random_rows),
        declined=sum(graded.is_excluded for graded in random_rows),
        refused=list_refused_parameters(grading.sent_parameters),
        repeated=len(pairs),
        repeated_alike=sum(
            None not in (original.score, repeat.score) and original.predicted_label == repeat.predicted_label
            for original, repeat in pairs
        ),
    )


@dataclass(frozen=True)
class Disagreement:
    id: str
    label: bool
    # None if the judge gave no usable verdict.
    score: float | None
    note: str

    def to_text(self) -> str:
        score_text = "no verdict" if self.score is None else f"scored {self.score:.2f}"
        lines = [
            line
            for line in self.note.splitlines()
            if not line.startswith(("supported", "no_claim", "present"))
        ]
        note_text = f"\n      {lines[0][:200]}" if lines else ""
        return f"  {self.id}: labelled a {'pass' if self.label else 'fail'}, {score_text}{note_text}"


@dataclass(frozen=True)
class CalibrationResult:
    record: CalibrationRecord
    path: str
    # The reasons why the judge is not eligible. Empty if it is eligible.
    reasons: list[str]
    disagreements: list[Disagreement]
    labels: LabelSet
    usage: JudgeUsage

    def to_json(self) -> dict[str, Any]:
        record, counts = self.record, self.record.confusion
        low, high = compute_kappa_interval(counts)
        return {
            "metric": record.metric,
            "eligible": not self.reasons,
            "reasons": self.reasons,
            "n": counts.total,
            "kappa": compute_kappa(counts),
            "kappa_low": low,
            "kappa_high": high,
            "true_positive_rate": compute_ratio(counts.true_positive, counts.positive_count),
            "true_negative_rate": compute_ratio(counts.true_negative, counts.negative_count),
            "repeatability": compute_ratio(record.repeated_alike, record.repeated),
            "confusion": counts.model_dump(),
            "errors": record.errors,
            "left_out": self._count_excluded_rows(),
            "usage": self.usage.model_dump(),
            "record": self.path,
            "disagreements": list(map(asdict, self.disagreements)),
        }

    def to_text(self) -> str:
        record, counts, usage = self.record, self.record.confusion, self.usage
        formatted = {name: _format_decimal(value) for name, value in self.to_json().items()}
        cost = "" if usage.cost_usd is None else f", {format_metric_value('cost_usd', usage.cost_usd)}"
        tokens = format_count(usage.input_tokens + usage.output_tokens, "token")
        rows = {
            "Labels": f"{counts.total:,} ({counts.positive_count:,} pass, {counts.negative_count:,} fail)",
            "Left out": ", ".join(
                f"{row_count:,} {reason}"
                for reason, row_count in self._count_excluded_rows().items()
                if row_count
            ),
            "Cohen's kappa": f"{formatted['kappa']} (95%: "
            f"{formatted['kappa_low']} to {formatted['kappa_high']})",
            "True-positive rate": f"{formatted['true_positive_rate']} (passes that it passed)",
            "True-negative rate": f"{formatted['true_negative_rate']} (fails that it caught)",
            "Repeatability": record.repeated
            and f"{formatted['repeatability']} of {format_count(record.repeated, 'row')} "
            "got the same verdict twice",
            "No verdict": record.errors and f"{format_count(record.errors, 'row')}, counted as wrong",
            "Spent": usage.calls and f"{format_count(usage.calls, 'call')}, {tokens}{cost}",
        }
        status = "NOT ELIGIBLE" if self.reasons else "ELIGIBLE"
        lines = [
            f"{status}: {record.judge.model} as the judge of {record.metric}",
            *(f"  - {reason}" for reason in self.reasons),
            "",
            *(f"{name:<20}{value}" for name, value in rows.items() if value),
        ]
        if self.disagreements:
            truncation_note = (
                f" (the first {_MAX_DISPLAYED_DISAGREEMENTS}; --json has all)"
                if len(self.disagreements) > _MAX_DISPLAYED_DISAGREEMENTS
                else ""
            )
            # List false positives first: those are the errors that let a bad answer ship.
            disagreements = sorted(self.disagreements, key=lambda disagreement: disagreement.label)
            lines += ["", f"{format_count(len(disagreements), 'disagreement')}{truncation_note}:"]
            lines += [disagreement.to_text() for disagreement in disagreements[:_MAX_DISPLAYED_DISAGREEMENTS]]
        return "\n".join([*lines, "", f"Wrote {self.path}. {self._describe_next_step()}"])

    def _describe_next_step(self) -> str:
        if self.record.judge.provider == "offline":
            return "Production never accepts the offline judge, whatever its record."
        return "Add labels, or try another judge." if self.reasons else "Commit it."

    def _count_excluded_rows(self) -> dict[str, int]:
        return {
            "unlabelled": self.labels.unlabelled_count,
            "duplicate": self.labels.duplicate_count,
            "empty": self.labels.empty_count,
            "declined": self.record.declined,
            "picked": sum(not row.is_random for row in self.labels.rows),
        }


def _format_decimal(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else "undefined"
