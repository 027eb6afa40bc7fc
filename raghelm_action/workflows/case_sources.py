"""Finds the source links and queries of the cases in a summary, for cases that are committed to git."""

from collections.abc import Iterable
from contextlib import suppress
from copy import replace
from pathlib import Path
from urllib.parse import quote

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.scorecard import CaseNote
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.project.loading import load_project, resolve_config_directory
from raghelm_action.project.repository import Repository
from raghelm_action.reports.diagnosis import format_location
from raghelm_action.reports.markdown import CaseSources
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.cases import load_cases
from raghelm_action.workflows.hash_keys import recover_hash_key


def load_case_sources(bundle: Bundle, config: Path, repository_url: str | None = None) -> CaseSources:
    """Return the links and queries for the cases in the diagnosis of `bundle`; empty if there is no checkout.

    `repository_url` is the web URL of the repository on GitHub.
    """
    with suppress(InputError):
        return _load_from_checkout(bundle, config, repository_url)
    return CaseSources()


def list_committed_files(
    bundle: Bundle, repository: Repository | None, notes: Iterable[CaseNote]
) -> set[str]:
    """Return the files of `notes` that are as in the commit of `bundle`.

    Readers of a summary can already read those, but not the files that the job generated.
    """
    commit = bundle.manifest.source_control.git_sha
    return {
        file
        for file in {note.file for note in notes}
        if file and repository and commit
        if repository.has_path(commit, file) and not repository.differs_from(commit, f":(literal){file}")
    }


def is_report_setting_changed(bundle: Bundle, name: str) -> bool:
    """Return whether the base of `bundle` may have another value of `reports.NAME`, or none."""
    base = bundle.evidence.base
    return base is not None and (
        base.new_config
        or base.problem is not None
        or any(change.subjects == (f"reports.{name}",) for change in base.changes)
    )


def _load_from_checkout(bundle: Bundle, config: Path, repository_url: str | None) -> CaseSources:
    config_directory, repository = resolve_config_directory(config)
    commit, diagnosis = bundle.manifest.source_control.git_sha, bundle.scorecard.diagnosis
    case_lists = (diagnosis.worse, diagnosis.worst, diagnosis.better, diagnosis.flaky)
    notes = [note for case_list in case_lists for note in case_list.cases]
    if not (committed_files := list_committed_files(bundle, repository, notes)):
        return CaseSources()
    links = {
        format_location(note.file, note.line): f"{repository_url}/blob/{commit}/{quote(note.file)}?plain=1"
        + (f"#L{note.line}" if note.line else "")
        for note in notes
        if repository_url and note.file in committed_files and note.file
    }
    project = load_project(config_directory, config.name)
    if not project.config.reports.show_queries or is_report_setting_changed(bundle, "show_queries"):
        return CaseSources(links=links)
    requested_keys, mask = (
        {(note.case_id, note.file) for note in notes if note.file in committed_files},
        Secrets().mask,
    )
    if key := recover_hash_key(bundle, config):
        project = replace(project, hash_key=key)
    queries = {
        case.id: mask(case.query) for case in load_cases(project) if (case.id, case.file) in requested_keys
    }
    return CaseSources(queries, links)
