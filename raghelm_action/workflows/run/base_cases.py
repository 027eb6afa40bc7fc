"""Finds the cases that differ from the base commit's, and the base's versions that the run must score."""

from collections.abc import Iterator, Mapping, Sequence

from raghelm_action.contracts.base_rules import BaseCase, CaseEdit, GuardedChange
from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import InputError, MissingFileError
from raghelm_action.contracts.policy import Policy
from raghelm_action.gate.evidence import Baseline
from raghelm_action.gate.policy_diff import build_guarded_change
from raghelm_action.metrics.table import CaseRow
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.scanning.redaction import format_redacted_hash
from raghelm_action.workflows.cases import load_cases
from raghelm_action.workflows.rekeying import load_cases_if_valid
from raghelm_action.workflows.run.base_rules import BaseCommit
from raghelm_action.workflows.run.labels import find_quote_updates
from raghelm_action.workflows.run.plan import BaseVersion


def record_case_changes(
    base: BaseCommit,
    project: Project,
    cases: Sequence[Case],
    baseline: Baseline | None,
    repository: Repository,
) -> list[BaseVersion]:
    """Add to `base.rules` the differences between the base commit's cases and `cases`, those of `project`.

    Return the base's version of each case in git whose content `cases` lacks.
    """
    if base.project is None:
        return []
    try:
        committed_cases = {case.id: case for case in load_cases(base.project)}
    except InputError as error:
        if not (isinstance(error, MissingFileError) and baseline):
            base.record_error(error)
            return []
        committed_cases = {}
    base_rows = _list_generated_rows(baseline, committed_cases, repository) | _build_rows(committed_cases)
    head_cases = {case.id: case for case in cases}
    head_rows = _build_rows(head_cases)
    differing_rows = [row for row in base_rows.values() if head_rows.get(row.id) != row]
    base.rules.foreign_cases = [row.id for row in head_rows.values() if not _has_content(base_rows, row)]
    own_ids = _find_own_edits(base, differing_rows, head_rows, committed_cases)
    replaced_ids = {row.id for row in differing_rows if not _has_content(head_rows, row)}
    quote_updates = find_quote_updates(
        project,
        [
            (committed_cases[row.id], head_cases[row.id])
            for row in differing_rows
            if row.id in replaced_ids
            and row.id in own_ids
            and row.id in committed_cases
            and row.id in head_cases
        ],
        committed_cases.values(),
    )
    versions = []
    for row in differing_rows:
        edit: CaseEdit | None = None
        if row.id in replaced_ids:
            edit = "newer" if row.id not in own_ids else "edited" if row.id in head_rows else "removed"
        case, quote_update = committed_cases.get(row.id), quote_updates.get(row.id)
        record = BaseCase(
            id=row.id,
            case_hash=row.content_hash,
            field_hashes=case.compute_field_hashes() if case and edit else {},
            tags=row.tags,
            known_failure=row.known_failure,
            edit=edit,
            quote_update=quote_update and quote_update.kind,
        )
        base.rules.cases.append(record)
        if case and edit:
            versions.append(BaseVersion(quote_update.case if quote_update else case, record))
    own_rows = [row for row in differing_rows if row.id in own_ids]
    base.rules.changes += _iter_guarded_changes(own_rows, head_rows, base.project.policy)
    return versions


def _build_rows(cases: Mapping[str, Case]) -> dict[str, CaseRow]:
    return {
        case.id: _normalize_row(
            CaseRow(case.id, case.content_hash, case.tags, known_failure=bool(case.known_failure))
        )
        for case in cases.values()
    }


def _normalize_row(row: CaseRow) -> CaseRow:
    """Return `row` without the attributes that may change freely: its location and the order of its tags."""
    return CaseRow(row.id, row.content_hash, tuple(sorted(set(row.tags))), known_failure=row.known_failure)


def _has_content(rows: Mapping[str, CaseRow], row: CaseRow) -> bool:
    return row.id in rows and rows[row.id].content_hash == row.content_hash


def _list_generated_rows(
    baseline: Baseline | None, committed_cases: Mapping[str, Case], repository: Repository
) -> dict[str, CaseRow]:
    """Return the baseline's cases that are not in git, because a build step generates them."""
    if baseline is None:
        return {}
    commit = baseline.manifest.source_control.git_sha or "HEAD"
    files = {row.file for row in baseline.table.cases} - {case.file for case in committed_cases.values()}
    if committed_cases:
        files = {file for file in files if not repository.has_path(commit, file or "")}
    return {row.id: _normalize_row(row) for row in baseline.table.cases if row.file in files}


def _find_own_edits(
    base: BaseCommit,
    differing_rows: Sequence[CaseRow],
    head_rows: Mapping[str, CaseRow],
    committed_cases: Mapping[str, Case],
) -> set[str]:
    """Return the ids of the `differing_rows` that this change touched. The base changed the others."""
    assert base.project
    key = base.project.hash_key
    merge_base_cases = load_cases_if_valid(base.merge_base_project, key) if differing_rows else []
    merge_base_rows = _build_rows({case.id: case for case in merge_base_cases})
    return {
        row.id
        for row in differing_rows
        if not (merge_base_rows and row.id in committed_cases)
        or merge_base_rows.get(row.id) != head_rows.get(row.id)
    }


def _iter_guarded_changes(
    base_rows: Sequence[CaseRow], head_rows: Mapping[str, CaseRow], policy: Policy
) -> Iterator[GuardedChange]:
    """Yield one change for each kind of edit of `base_rows`. `policy` is the base's.

    The rule decides whether `cases.removed` and `cases.edited` need approval. Tags count only if a case
    leaves a gate, or becomes `ungated`.
    """
    gate_tags = [gate.tag for gate in policy.gates if gate.tag]
    # Evidence stores a free-text tag only as its hash.
    gated_tags, ungated_tags = (
        {*tags, *map(format_redacted_hash, tags)} for tags in (gate_tags, policy.ungated)
    )
    row_pairs = [(row, head_rows[row.id]) for row in base_rows if row.id in head_rows]
    ids_by_code = {
        "cases.removed": [row.id for row in base_rows if row.id not in head_rows],
        "cases.edited": [old.id for old, new in row_pairs if old.content_hash != new.content_hash],
        "cases.retagged": [
            old.id
            for old, new in row_pairs
            if gated_tags.intersection(old.tags).difference(new.tags)
            or ungated_tags.intersection(new.tags).difference(old.tags)
        ],
        "cases.marked": [old.id for old, new in row_pairs if new.known_failure and not old.known_failure],
    }
    for code, case_ids in ids_by_code.items():
        if case_ids:
            yield build_guarded_change(code, *sorted(case_ids))
