"""Merges a reviewer's edits into a suite that may have changed since the run."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.marks import CaseEdit
from raghelm_action.datasets.editing.splices import FieldValue
from raghelm_action.datasets.editing.suite_file import FieldEdit, SuiteFileEditor
from raghelm_action.project.loading import Project
from raghelm_action.workflows.cases import get_results_file, load_cases

# The reader takes a single word such as `no` for a boolean, and a spreadsheet evaluates a leading symbol.
_UNAMBIGUOUS_REASON = re.compile(r"\w\S*\s.+")
# An editor may save the same text in another Unicode form.
_to_nfc = partial(normalize, "NFC")


@dataclass
class EditOutcome:
    edit: CaseEdit
    new_value: FieldValue
    status: Literal["applied", "unchanged", "conflict", "missing", "unsupported"]
    # The case in the suite and its present value, unless the status is `missing`.
    case: Case | None = None
    current_value: FieldValue = False

    def to_field_edit(self) -> FieldEdit:
        assert self.case
        turn_index = self.edit.turn - 1 if self.edit.turn and self.edit.field != "known_failure" else None
        return FieldEdit(self.case.unkeyed_id, turn_index, self.edit.field, self.new_value)


def merge_edits(project: Project, edits: Iterable[CaseEdit]) -> tuple[list[EditOutcome], dict[Path, bytes]]:
    """Return the outcome of each of `edits`, and the new content of each changed file. Nothing is written.

    As in a three-way merge, an edit applies only if the field still has the value that the reviewer saw.
    """
    if not (edits := [edit for edit in edits if edit.new != edit.old]):
        return [], {}
    cases_by_query = defaultdict(list)
    for case in load_cases(project):
        for turn_number, turn in enumerate(case.turns, 1) if case.turns else [(None, case)]:
            cases_by_query[turn_number, _to_nfc(turn.query)].append(case)
    outcomes = [_classify_edit(edit, cases_by_query[edit.turn, _to_nfc(edit.query)]) for edit in edits]
    outcomes_by_file = defaultdict(list)
    for outcome in outcomes:
        if outcome.case and outcome.status == "applied":
            outcomes_by_file[outcome.case.file].append(outcome)
    # Another tool writes a results file, and would overwrite an edit.
    files = {
        file.name: file
        for file in project.directory.find_files(project.config.suite.cases)
        if file != get_results_file(project)
    }
    contents = {}
    for name, file_outcomes in outcomes_by_file.items():
        rejected_edits = field_edits = [outcome.to_field_edit() for outcome in file_outcomes]
        if file := files.get(name):
            content, rejected_edits = SuiteFileEditor(file, project.config.suite).apply_edits(field_edits)
            if len(rejected_edits) < len(field_edits):
                contents[file.path] = content
        for outcome, field_edit in zip(file_outcomes, field_edits, strict=True):
            if field_edit in rejected_edits:
                outcome.status = "unsupported"
    return outcomes, contents


def _has_items(value: FieldValue, items: list[str]) -> bool:
    return isinstance(value, list) and list(map(_to_nfc, value)) == list(map(_to_nfc, items))


def _classify_edit(edit: CaseEdit, cases_with_query: list[Case]) -> EditOutcome:
    new_value = edit.new
    if isinstance(new_value, list):
        new_value = list(dict.fromkeys(filter(None, map(str.strip, new_value))))
    elif isinstance(new_value, str):
        reason = " ".join(new_value.split())
        new_value = (
            reason if _UNAMBIGUOUS_REASON.fullmatch(reason) else f"Reason: {reason}" if reason else True
        )
    # A derived id changes with the hash key, so a query that only one case has also identifies it.
    cases = [case for case in cases_with_query if case.id == edit.case_id] or [
        case for case in cases_with_query if case.id != case.unkeyed_id
    ]
    if len(cases) != 1:
        return EditOutcome(edit, new_value, "missing")
    [case] = cases
    current_value: FieldValue
    if edit.field == "known_failure":
        current_value = case.known_failure
        is_applied = current_value == new_value or (new_value is True and bool(current_value))
        is_as_seen = bool(current_value) == edit.old
    else:
        current_value = list(getattr(case.turns[edit.turn - 1] if edit.turn else case, edit.field))
        is_applied, is_as_seen = _has_items(new_value, current_value), _has_items(edit.old, current_value)
    outcome = EditOutcome(edit, new_value, "applied" if is_as_seen else "conflict", case, current_value)
    if is_applied:
        outcome.status = "unchanged"
    return outcome
