"""Supplies baseline selection with candidates from local runs, CI and the store, and with the ancestry."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.local import create_local_baseline_source
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.gate.baselines.ancestry import LinearAncestry
from raghelm_action.gate.baselines.query import BaselineQuery, Candidates
from raghelm_action.gate.baselines.selection import BaselineSelection, select_baseline
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.baselines import open_baseline
from raghelm_action.workflows.run.base_rules import BaseCommit
from raghelm_action.workflows.run.git_ancestry import GitAncestry
from raghelm_action.workflows.run.recordings import get_no_replay_reason
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.store_recording import RunStore


def resolve_baseline(
    request: RunRequest,
    project: Project,
    description: RunDescription,
    repository: Repository | None,
    base: BaseCommit | None,
    store: RunStore | None,
    temp_directory: Path,
    rekey: Callable[[Bundle], Bundle],
) -> BaselineSelection[Bundle]:
    """Return the baseline, reference and failure history of the run in `description`.

    `rekey` converts each candidate to that run's hash key.
    """
    query = BaselineQuery(
        description=description,
        policy=project.policy,
        key=build_baseline_key((base.project if base else None) or project),
        base=base.rules if base else None,
        trial_count=request.passes,
        replays_baseline=bool(project.config.target.providers) and get_no_replay_reason(request) is None,
        previous_failed_run=request.previous_failed_run,
    )
    local_source = create_local_baseline_source(repository.list_worktrees) if repository else None
    store_source = store.iter_baseline_candidates if store else None
    git_ancestry = GitAncestry(repository, project) if repository and not request.ancestry else None
    sources = (request.baseline_source or local_source, store_source) if request.searches_stored_runs else ()
    candidates = Candidates(
        sources=[source for source in sources if source],
        load_run=lambda candidate: rekey(load_candidate(temp_directory, candidate)),
        explicit_run=rekey(open_baseline(request.baseline)) if request.baseline else None,
        releases=map(rekey, request.releases),
        iter_release_tags=request.iter_release_tags
        or (git_ancestry.iter_release_tags if git_ancestry else None),
        load_production_runs=lambda: list(map(rekey, _load_production_runs(project, temp_directory))),
    )
    return select_baseline(query, candidates, git_ancestry or LinearAncestry(request.ancestry or ()))


def build_baseline_key(project: Project) -> BaselineKey:
    return BaselineKey(project.config_document.file.name, project.config.target.id, project.config.suite.name)


def load_candidate(temp_directory: Path, candidate: BaselineCandidate) -> Bundle:
    return open_bundle(candidate.fetch_bundle(Path(tempfile.mkdtemp(dir=temp_directory))))


def _load_production_runs(project: Project, temp_directory: Path) -> list[Bundle]:
    # Only a run of an application imports the store's libraries.
    from raghelm_action.workflows.apps.production_baseline import load_production_runs

    return load_production_runs(project, temp_directory)
