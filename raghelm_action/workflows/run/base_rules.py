"""Loads the rules of the base commit and detects the guarded changes that head makes to them."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct

from raghelm_action.contracts.base_rules import BaseRules, GuardedChange
from raghelm_action.contracts.errors import InputError, MissingFileError
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.gate.policy_diff import build_guarded_change, diff_configs
from raghelm_action.project.loading import Project, load_project
from raghelm_action.project.repository import Repository
from raghelm_action.project.snapshot import Snapshot
from raghelm_action.project.target_files import list_dropped_patterns
from raghelm_action.workflows.judging.grading import hash_guarded_files


class BaseCommit(Struct):
    """The rules of the base commit, with its project if that loaded, and any load error."""

    rules: BaseRules
    project: Project | None = None
    error: InputError | None = None
    # The project at the merge base, if the head is behind the base commit.
    merge_base_project: Project | None = None

    def record_error(self, error: InputError) -> None:
        """Record `error`, and put only its location in `rules.problem`.

        The error message may quote an invalid config, including secrets, so it must not reach the evidence.
        """
        self.error = error
        is_missing = isinstance(error, MissingFileError)
        self.rules.problem = (
            f"{error.where or 'a file of its suite'} is {'missing' if is_missing else 'not valid'} there"
        )


def load_base_commit(
    head_project: Project,
    repository: Repository | None,
    ref: str,
    baseline_path: Path | None,
    temp_directory: Path,
) -> BaseCommit:
    """Load the rules at the git ref `ref` and list the guarded changes in `head_project`.

    `baseline_path` is a bundle that the user specified. Changing it is guarded if git tracks it.
    """
    commit = repository.resolve_commit(ref) if repository else None
    if repository is None or commit is None:
        hint = (
            f"Fetch it first; in a shallow clone, `git fetch --depth=1 origin {ref.removeprefix('origin/')}`."
        )
        raise InputError(f"the base '{ref}' is not a commit of this repository", hint)
    base = _load_commit(head_project, repository, commit, baseline_path, temp_directory)
    merge_base_commit = repository.find_merge_base(commit)
    if base.project and merge_base_commit != commit:
        (merge_base_directory := temp_directory / "merge-base").mkdir()
        merge_base = _load_commit(
            head_project, repository, merge_base_commit, baseline_path, merge_base_directory
        )
        if merge_base.project and not merge_base.error:
            # What the base changed since the merge base is no edit by this change.
            base.rules.changes = base.rules.changes and merge_base.rules.changes
            base.merge_base_project, base.rules.merge_base_policy = (
                merge_base.project,
                merge_base.rules.policy,
            )
    return base


def _load_commit(
    head_project: Project,
    repository: Repository,
    commit: str,
    baseline_path: Path | None,
    temp_directory: Path,
) -> BaseCommit:
    snapshot, config_path = (
        Snapshot(repository, commit, temp_directory),
        head_project.config_document.file.name,
    )
    root_directory, base = snapshot.get_directory(Path()), BaseCommit(BaseRules(git_sha=commit))
    if baseline_path and repository.differs_from(commit, f":(literal){baseline_path.absolute()}"):
        base.rules.changes.append(build_guarded_change("baseline.replaced"))
    removed_configs = [
        path
        for path in repository.list_deleted_files(commit, "*.yaml", "*.yml")
        if _is_config_file(snapshot, path)
    ]
    if not root_directory.get_file(config_path).path.is_file():
        if not removed_configs:
            base.rules.new_config = True
            return base
        previous_path = _find_rename_source(removed_configs, config_path)
        base.rules.changes.append(
            build_guarded_change("config.renamed", before=previous_path, after=config_path)
        )
        config_path = previous_path
    base.rules.changes += [
        build_guarded_change("config.removed", path) for path in removed_configs if path != config_path
    ]
    try:
        base.project = load_project(snapshot.get_directory(Path(config_path).parent), Path(config_path).name)
        base.rules.policy = base.project.policy
        base.rules.changes += [
            *diff_configs(base.project.config, head_project.config, base.project.policy),
            *_iter_guarded_file_changes(base.project, head_project),
            *(
                build_guarded_change("paths.dropped", pattern)
                for pattern in list_dropped_patterns(base.project.config, head_project)
            ),
        ]
    except InputError as error:
        base.record_error(error)
    return base


def _is_config_file(snapshot: Snapshot, path: str) -> bool:
    try:
        value = read_yaml(snapshot.get_directory(Path()).get_file(path)).value
    except InputError:
        return PurePosixPath(path).name == "raghelm.yaml"
    return isinstance(value, dict) and {"target", "suite"} <= value.keys()


def _find_rename_source(removed_configs: list[str], config_path: str) -> str:
    """Return the path in `removed_configs` that was most likely renamed to `config_path`."""
    new_path = PurePosixPath(config_path)
    return max(
        removed_configs,
        key=lambda path: (PurePosixPath(path).parent == new_path.parent, path.endswith(new_path.name)),
    )


def _iter_guarded_file_changes(base_project: Project, head_project: Project) -> Iterator[GuardedChange]:
    base_files, head_files = hash_guarded_files(base_project), hash_guarded_files(head_project)
    for key in base_files | head_files:
        if base_files.get(key) != head_files.get(key):
            change_type = (
                "added" if key not in base_files else "removed" if key not in head_files else "edited"
            )
            yield build_guarded_change(f"{key[0]}.{change_type}", key[1])
