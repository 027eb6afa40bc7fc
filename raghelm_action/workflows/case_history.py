"""`raghelm history --case`: finds a case in the store, under each id that evidence has given it."""

from contextlib import suppress
from copy import replace
from difflib import get_close_matches
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.observability.case_history import CaseSeries, list_case_series
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.workflows.history import require_known_target
from raghelm_action.workflows.store import open_required_store

# An id that was derived from text, with or without the hash key.
_DERIVED_ID = compile_lazy_pattern(r"[qgh]-[0-9a-f]{12,14}")


def load_case_history(run_filter: RunFilter, case_id: str, limit: int, config: Path) -> list[CaseSeries]:
    """Return the series of `case_id`. With no target in `run_filter`, use the one that ran the case last.

    The suite of `config`, if there is one, supplies the case's other ids. Raise InputError if no run has it.
    """
    with open_required_store() as store, store.database.read():
        require_known_target(store, run_filter.target_name)
        case_filter = replace(run_filter, case_ids=[case_id])
        if _DERIVED_ID.fullmatch(case_id) or not (latest_run := store.get_latest_run(case_filter)):
            case_filter = replace(run_filter, case_ids=[case_id, *_list_stored_ids(case_id, config)])
            latest_run = store.get_latest_run(case_filter)
        target_name = run_filter.target_name or (latest_run.scorecard.target_name if latest_run else None)
        if latest_run and (
            all_series := list_case_series(store, replace(case_filter, target_name=target_name), limit)
        ):
            return all_series
        hint = suggest_case_id(store, run_filter, case_id)
        raise InputError(f"no stored run that matches has the case '{case_id}'", hint)


def suggest_case_id(store: EvidenceStore, run_filter: RunFilter, case_id: str) -> str:
    """Return a hint for the unknown `case_id`, from the ids in the newest run that matches `run_filter`."""
    latest_run = store.get_latest_run(run_filter)
    matches = get_close_matches(case_id, store.list_case_ids(latest_run.run_id), n=1) if latest_run else []
    return f"Did you mean '{matches[0]}'?" if matches else "Use an id as a report shows it."


def _list_stored_ids(case_id: str, config: Path) -> list[str]:
    """Return the keyed and unkeyed ids of the case of `config` that `case_id` names, if it can be loaded."""
    from raghelm_action.contracts.case import derive_case_id
    from raghelm_action.project.loading import load_project, resolve_config_directory
    from raghelm_action.workflows.cases import load_cases

    names = {case_id, derive_case_id(case_id)}
    with suppress(InputError):
        for case in load_cases(load_project(resolve_config_directory(config)[0], config.name)):
            if case.id in names or case.unkeyed_id in names:
                return [case.id, case.unkeyed_id]
    return []
