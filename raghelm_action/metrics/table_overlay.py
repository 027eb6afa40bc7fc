"""Combines the rows of two score tables."""

from collections.abc import Mapping, Sequence
from copy import copy, replace

from raghelm_action.metrics.table import ScoreTable, Trial


def overlay_rows(table: ScoreTable, overlay: ScoreTable, case_ids: Sequence[str]) -> ScoreTable:
    """Return a copy of `table` with the rows of `case_ids` from `overlay`, which has at least as many trials.

    A row replaces the one with the same case id, or else is appended.
    """
    result = replace(
        table,
        cases=list(table.cases),
        row_indexes=dict(table.row_indexes),
        field_hashes=dict(table.field_hashes),
    )
    overlay_rows_by_row = {}
    for case_id in case_ids:
        row, overlay_row = (
            result.row_indexes.setdefault(case_id, len(result.cases)),
            overlay.row_indexes[case_id],
        )
        result.cases[row : row + 1] = [overlay.cases[overlay_row]]
        result.field_hashes[row] = overlay.field_hashes.get(overlay_row, {})
        overlay_rows_by_row[row] = overlay_row
    result.trials = [
        _overlay_trial(trial, overlay_trial, overlay_rows_by_row, len(result.cases))
        for trial, overlay_trial in zip(table.trials, overlay.trials, strict=False)
    ]
    return result


def _overlay_trial(trial: Trial, overlay: Trial, overlay_rows: Mapping[int, int], row_count: int) -> Trial:
    def overlay_set(rows: set[int], other_rows: set[int]) -> set[int]:
        return rows.difference(overlay_rows) | {
            row for row, other in overlay_rows.items() if other in other_rows
        }

    result = copy(trial)
    result.columns = {}
    for name in trial.columns | overlay.columns:
        column, other_column = trial.columns.get(name, [])[:row_count], overlay.columns.get(name, [])
        column += [None] * (row_count - len(column))
        for row, other in overlay_rows.items():
            column[row] = other_column[other] if other < len(other_column) else None
        result.columns[name] = column
    result.not_run = {
        name: overlay_set(trial.not_run.get(name, set()), overlay.not_run.get(name, set()))
        for name in trial.not_run | overlay.not_run
    }
    # Every other collection of a trial is a set of rows, or is keyed by row.
    for name in set(Trial.__struct_fields__) - {"columns", "not_run"}:
        values, other_values = getattr(trial, name), getattr(overlay, name)
        if isinstance(values, set):
            setattr(result, name, overlay_set(values, other_values))
        elif isinstance(values, dict):
            kept_values = {row: value for row, value in values.items() if row not in overlay_rows}
            new_values = {
                row: other_values[other] for row, other in overlay_rows.items() if other in other_values
            }
            setattr(result, name, kept_values | new_values)
    return result
