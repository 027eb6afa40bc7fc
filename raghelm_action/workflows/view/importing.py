"""`raghelm labels import`: applies a file of marks to the suite and to the calibration labels."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.marks import AnswerMark
from raghelm_action.files.atomic import replace_file
from raghelm_action.metrics.formatting import format_count
from raghelm_action.project.loading import load_project, resolve_config_directory
from raghelm_action.reports.diagnosis import format_location
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.workflows.case_file import write_rows
from raghelm_action.workflows.view.calibration_labels import LabelsUpdate, merge_labels
from raghelm_action.workflows.view.marks_file import ensure_labels_directory, read_marks_file
from raghelm_action.workflows.view.suite_edits import EditOutcome, merge_edits

_UNAPPLIED_REASONS = {
    "conflict": "the field has changed since the run",
    "missing": "the suite no longer has this case with this query",
    "unsupported": "raghelm cannot write this value to this file",
}


@dataclass(frozen=True)
class ImportResult:
    outcomes: list[EditOutcome]
    marks: list[AnswerMark]
    label_updates: list[LabelsUpdate]
    config: Path
    is_dry_run: bool

    @property
    def has_unapplied_edits(self) -> bool:
        return any(outcome.status in _UNAPPLIED_REASONS for outcome in self.outcomes)

    def to_text(self) -> str:
        paragraphs = [
            *("\n".join(_format_edit(outcome)) for outcome in self.outcomes if outcome.status != "unchanged"),
            "\n".join(filter(None, map(_format_notable_mark, self.marks))),
            "\n".join(self._iter_summary_lines()),
        ]
        return "\n\n".join(filter(None, paragraphs))

    def _iter_summary_lines(self) -> Iterator[str]:
        statuses = Counter(outcome.status for outcome in self.outcomes)
        verdicts = Counter(mark.verdict for mark in self.marks)
        unapplied_count = len(self.outcomes) - statuses["applied"] - statuses["unchanged"]
        yield (
            f"Edits: {statuses['applied']:,} applied, {statuses['unchanged']:,} already in the suite, "
            f"{unapplied_count:,} to make by hand."
        )
        verdict_counts = (f"{verdicts[name]:,} {name}" for name in ("right", "wrong", "unsure"))
        yield f"Verdicts: {', '.join(verdict_counts)}."
        config_arguments = [] if self.config == Path("raghelm.yaml") else ["--config", str(self.config)]
        for update in self.label_updates:
            samplings = [row.get("sampling", "random") for row in update.rows if row.get("label") is not None]
            command = ["raghelm", "calibrate", str(update.path), "--metric", update.metric, *config_arguments]
            yield (
                f"{update.metric}: {format_count(update.changed_count, 'label')} added or changed. "
                f"{samplings.count('random'):,} of {len(samplings):,} are from a random sample, and count in "
                f"`{shlex.join(command)}`."
            )
        if self.is_dry_run:
            yield "Nothing was written, because of --dry-run."


def import_marks(path: Path, config: Path, *, dry_run: bool) -> ImportResult:
    marks_file = read_marks_file(path)
    project = load_project(resolve_config_directory(config)[0], config.name)
    if marks_file.config_path not in (None, config_name := project.config_document.file.name):
        message = f"the marks are of a run of {marks_file.config_path!s:.200}, not of {config_name}"
        raise InputError(message, "Name its config with --config.", where=str(path))
    outcomes, contents = merge_edits(project, marks_file.edits.values())
    label_updates = list(merge_labels(config.parent, marks_file))
    if not dry_run:
        for suite_path, content in contents.items():
            replace_file(suite_path, content)
        for update in label_updates:
            ensure_labels_directory(config.parent)
            write_rows(update.path, update.rows)
    return ImportResult(outcomes, list(marks_file.marks.values()), label_updates, config, dry_run)


def _format_edit(outcome: EditOutcome) -> Iterator[str]:
    edit, case = outcome.edit, outcome.case
    location = format_location(case.file, case.line) if case else None
    turn = f"turn {edit.turn}" if edit.turn and edit.field != "known_failure" else None
    yield sanitize_line(
        " · ".join(filter(None, (edit.case_id, location, turn, edit.field.replace("answers", "answer"))))
    )
    if outcome.status == "missing":
        yield f"  query: {_format_value(edit.query)}"
    yield f"  - {_format_value(outcome.current_value if case else edit.old)}"
    yield f"  + {_format_value(outcome.new_value)}"
    if reason := _UNAPPLIED_REASONS.get(outcome.status):
        yield f"  NOT APPLIED: {reason}."


def _format_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_notable_mark(mark: AnswerMark) -> str | None:
    """Return a line for `mark` if it has a comment, or if its verdict disagrees with the run."""
    summary = f"marked {mark.verdict}" if mark.verdict else "comment"
    if (mark.verdict, mark.is_failing) in (("right", True), ("wrong", False)):
        summary += f", but the case {'failed' if mark.is_failing else 'passed'}"
    elif not mark.comment:
        return None
    comment = f": {_format_value(mark.comment)}" if mark.comment else ""
    return sanitize_line(f"{mark.case_id} · {summary}{comment}")
