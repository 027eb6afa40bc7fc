"""Adds a reviewer's verdicts to the labels that `raghelm calibrate` reads, with how each was sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path

from raghelm_action.contracts.marks import AnswerMark, MarksFile
from raghelm_action.workflows.case_file import Row, read_rows
from raghelm_action.workflows.view.marks_file import LABELS_DIRECTORY


@dataclass(frozen=True)
class LabelsUpdate:
    metric: str
    path: Path
    rows: list[Row]
    changed_count: int


def merge_labels(config_directory: Path, marks_file: MarksFile) -> Iterator[LabelsUpdate]:
    """Yield each judged metric's labels with those of `marks_file`. Nothing is written.

    A mark replaces the row that it gave before, unless that row is from a later save.
    """
    for metric in sorted({metric for mark in marks_file.marks.values() for metric in mark.labels}):
        path = config_directory / LABELS_DIRECTORY / f"{metric}.jsonl"
        rows = {row.get("mark", index): row for index, row in enumerate(read_rows(path))}
        random_indexes, changed_count = _find_random_indexes(marks_file, metric), 0
        for key, mark in marks_file.marks.items():
            label, old_row = mark.labels.get(metric), rows.get(mark_id := f"{marks_file.review_id} {key}")
            if old_row and datetime.fromisoformat(old_row["saved_at"]) > marks_file.saved_at:
                continue
            if old_row or label is not None:
                sampling = "random" if mark.sample_index in random_indexes else "manual"
                row = mark.inputs | {
                    "id": mark.case_id,
                    "label": label,
                    "sampling": sampling,
                    "mark": mark_id,
                }
                changed_count += not old_row or not row.items() <= old_row.items()
                rows[mark_id] = row | {"saved_at": marks_file.saved_at.isoformat()}
        if rows:
            yield LabelsUpdate(metric, path, list(rows.values()), changed_count)


def _find_random_indexes(marks_file: MarksFile, metric: str) -> range:
    """Return the sample indexes whose labels of `metric` are a random sample.

    A prefix of a random order is one. The prefix ends at the first answer that was skipped, and at the last
    that was marked in the sample. Beyond either, the reviewer chose which answers to mark.
    """

    def is_complete(mark: AnswerMark) -> bool:
        return mark.verdict == "unsure" or mark.labels.get(metric, False) is not None

    marks = {mark.sample_index: mark for mark in marks_file.marks.values() if is_complete(mark)}
    prefix = takewhile(marks.__contains__, count())
    return range(max((index + 1 for index in prefix if marks[index].is_blind), default=0))
