"""A run's interface to the store. The store's libraries are imported only if a store is in use."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from raghelm_action.contracts.errors import InputError, RaghelmError
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey
from raghelm_action.contracts.store import STORE_ENV_VAR, UnevaluatedRun
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.contracts.types import coerce_to_text
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile
from raghelm_action.files.yaml_document import parse_yaml, read_yaml
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.failures import sanitize_for_terminal, to_raghelm_error
from raghelm_action.workflows.run.request import RunRequest


class RunStore(Protocol):
    def iter_baseline_candidates(self, key: BaselineKey) -> Iterable[BaselineCandidate]: ...

    def record_run(self, bundle: Bundle) -> None: ...

    def record_unevaluated(self, run: UnevaluatedRun) -> None: ...


def open_configured_store(directory: Path, *, required: bool) -> RunStore | None:
    """Return the configured store, or None if there is none.

    With `required`, fall back to the default store, since an application always has one.
    """
    if not required and not os.environ.get(STORE_ENV_VAR):
        return None
    from raghelm_action.workflows.store import RunStoreAdapter

    return RunStoreAdapter(directory)


@contextmanager
def record_failure_on_error(request: RunRequest) -> Iterator[None]:
    """Record in the store a production run that raises, so that an older `ship` decision is superseded."""
    try:
        yield
    # A job that times out is interrupted, which also counts as not evaluated.
    except (Exception, KeyboardInterrupt) as failure:
        if request.mode == "production" and request.head_sha is None:
            try:
                _record_failure(request, _describe_failure(failure))
            except (RaghelmError, OSError, ImportError) as error:
                request.warn(f"Could not record this run's failure in the store: {error}")
        raise


def _describe_failure(failure: Exception | KeyboardInterrupt) -> str:
    if isinstance(failure, KeyboardInterrupt):
        return "it was interrupted"
    return sanitize_for_terminal(to_raghelm_error(failure).message)


def _record_failure(request: RunRequest, cause: str) -> None:
    config_directory = request.config.parent.resolve()
    repository = Repository.discover(config_directory)
    config = ProjectDirectory(config_directory, repository.root if repository else config_directory).get_file(
        request.config.name
    )
    target = next(_iter_raw_target_configs(config, repository), None)
    if target is not None and (store := open_configured_store(config_directory, required="app" in target)):
        target_id = str(coerce_to_text(target.get("id") or TargetConfig.model_fields["id"].default))
        name = str(coerce_to_text(target.get("name") or target_id))
        git_sha = repository.resolve_commit("HEAD") if repository else None
        store.record_unevaluated(
            UnevaluatedRun(target_id, name, config.name, request.release_candidate, git_sha, cause)
        )


def _iter_raw_target_configs(
    config: SourceFile, repository: Repository | None
) -> Iterator[dict[str, object]]:
    """Yield the unvalidated `target` mapping of `config`, from the working tree and then from previous
    commits.

    The run may have failed because the current config is invalid.
    """
    readers = [partial(read_yaml, config)]
    if repository:
        for commit in repository.run_git("rev-list -9 HEAD", paths=[config.name], required=False).split():
            text = repository.run_git("show", f"{commit}:{config.name}", required=False)
            readers.append(partial(parse_yaml, config, text))
    for read in readers:
        with suppress(InputError):
            if isinstance(value := read().value, dict) and isinstance(value.get("target"), dict):
                yield value["target"]
