"""`raghelm calibrate`: compares a judge with the labels that people gave."""

import asyncio
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from raghelm_action.contracts.calibration import CalibrationRules
from raghelm_action.contracts.config import Config
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import RaghelmError, SettingError, UnavailableError
from raghelm_action.contracts.manifest import ModelRef
from raghelm_action.contracts.ports import ProgressCallback
from raghelm_action.contracts.trace import JudgeUsage
from raghelm_action.files.atomic import replace_file
from raghelm_action.files.source import SourceFile, hash_file
from raghelm_action.gate.calibration import find_calibration_violations
from raghelm_action.judges.calibration import (
    CalibrationResult,
    Disagreement,
    build_calibration_record,
    grade_with_repeats,
)
from raghelm_action.judges.grading import build_grading, get_calibration_file
from raghelm_action.judges.labels import SCORER_COLUMNS, LabelColumns, read_labels
from raghelm_action.judges.questions import get_question
from raghelm_action.metrics.catalog import infer_score_scales
from raghelm_action.project.loading import load_config, load_project, resolve_config_directory
from raghelm_action.transport.secrets import Secrets


def calibrate_judge(
    labels_paths: Sequence[Path],
    config_path: Path,
    metric: str,
    repeat_count: int,
    on_progress: ProgressCallback | None = None,
) -> CalibrationResult:
    """Grade the rows in `labels_paths`, write the calibration record of `metric`, and return the result.

    `repeat_count` rows are graded twice, to measure repeatability.
    """
    directory, _ = resolve_config_directory(config_path)
    config, document = load_config(directory, config_path.name)
    policy = (
        load_project(directory, config_path.name).policy
        if directory.get_file(config.policy).path.is_file()
        else None
    )
    secrets, columns = Secrets(), get_label_columns(metric, config)
    try:
        grading = build_grading(
            config,
            [metric],
            secrets,
            scales=infer_score_scales(policy) if policy else None,
            directory=directory,
        )
        if grading is None and config.judge:
            raise SettingError(
                ("judge", "provider"), f"is offline, which cannot score {metric}", "Use a model."
            )
        if grading is None:
            raise SettingError(
                ("judge",), "is missing, so there is nothing to calibrate", "Add it to the config."
            )
        labels = read_labels(list(map(SourceFile.from_path, labels_paths)), columns)
        graded_rows, repeated_rows = asyncio.run(
            grade_with_repeats(grading, labels.rows, metric, repeat_count, on_progress)
        )
    except SettingError as error:
        raise document.file.build_error(
            document.get_line_number(error.location), error.message, error.remedy
        ) from None
    except RaghelmError as error:
        error.detail = secrets.mask(error.detail)
        raise
    judge = grading.judge or ModelRef(
        provider="scorer", model=config.scorers[metric.removeprefix("scores.")].function
    )
    labels_hash = reduce(lambda first, second: hash_text(first + second), map(hash_file, labels_paths))
    record = build_calibration_record(grading, metric, judge, labels_hash, graded_rows, repeated_rows)
    reasons = list(
        find_calibration_violations(
            record, policy.calibration if policy else CalibrationRules(), record.created_at
        )
    )
    calibration_file = get_calibration_file(directory, config, metric)
    # Server errors say nothing about the model, so they must not replace its record with an ineligible one.
    if reasons and (unanswered := [graded for graded in graded_rows if graded.is_unanswered]):
        raise UnavailableError(
            f"the judge gave no reply for {len(unanswered):,} of {len(graded_rows):,} rows",
            f"{calibration_file.name} was not written. Fix the error above, and calibrate again.",
            detail=secrets.mask(f"{unanswered[0].row.case.id}: {unanswered[0].note}"),
        )
    replace_file(calibration_file.path, record.model_dump_json(indent=2).encode() + b"\n")
    return CalibrationResult(
        record=record,
        path=calibration_file.name,
        reasons=reasons,
        disagreements=[
            Disagreement(graded.row.case.id, graded.row.label, graded.score, secrets.mask(graded.note))
            for graded in graded_rows
            if not graded.is_excluded and graded.predicted_label != graded.row.label
        ],
        labels=labels,
        usage=sum(
            filter(None, (graded.task.usage for graded in [*graded_rows, *repeated_rows])), JudgeUsage()
        ),
    )


def get_label_columns(metric: str, config: Config) -> LabelColumns:
    if metric in (f"scores.{name}" for name in config.scorers):
        return SCORER_COLUMNS
    return LabelColumns.from_question(get_question(metric, config.judge))
