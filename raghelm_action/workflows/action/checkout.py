"""Verifies that the workspace contains the commit that the check reports on, and fetches its base commit."""

from dataclasses import dataclass
from functools import partial

from raghelm_action.contracts.errors import InputError
from raghelm_action.github.commits import build_git_auth_environment, resolve_commit_on_branch
from raghelm_action.github.event import Event, PullRequest, get_repository_id
from raghelm_action.project.loading import resolve_config_directory
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.action.step import Step, warn_on_failure

_SYMLINK_MODE = "120000"
_DEFAULT_REF_HINT = "Use actions/checkout with no `ref`, and commit nothing before the gate."


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    commit: str
    base: str | None
    contains_base: bool = True


def reject_privileged_fork_run(event: Event) -> None:
    """Raise InputError if `event` would run a fork's code with access to the repository's secrets."""
    triggering_run = event.payload.get("workflow_run")
    is_fork_run = (
        triggering_run and get_repository_id(triggering_run.get("head_repository")) != event.repository_id
    )
    if is_fork_run or (event.name == "pull_request_target" and event.pull and event.pull.is_fork):
        raise InputError(
            f"a fork's code is not run under {event.name}, which has the repository's secrets",
            "Run the gate under pull_request, and post its comment from workflow_run with `task: comment`.",
        )


def open_checkout(step: Step) -> Checkout:
    event = step.event
    if not any(event.workspace.iterdir()):
        raise InputError("the workspace is empty", "Add actions/checkout before this step.")
    if not step.config_path.is_file():
        hint = "Set the `config` input to its path from the repository's root, or commit the file."
        raise InputError(f"the checkout has no config at {step.to_relative_path(step.config_path)}", hint)
    _, repository = resolve_config_directory(step.config_path)
    commit = repository.resolve_commit("HEAD") if repository else None
    if repository is None or commit is None:
        raise InputError("the config is not in a git checkout", "Install git before actions/checkout runs.")
    if pull := event.pull:
        # The test merge's first parent is the exact base commit. The event's base SHA may be older.
        merge_parent = None if commit == pull.head_sha else _get_merge_parent(pull, repository, commit)
        base = _resolve_base_commit(step, pull, merge_parent or pull.base_sha)
        return Checkout(repository, commit, base, contains_base=base == merge_parent)
    if commit != repository.resolve_commit(step.commit):
        message = f"the checkout is of {commit[:7]}, but this job checks {step.commit[:7]}"
        raise InputError(message, _DEFAULT_REF_HINT)
    return Checkout(repository, commit, event.merge_group.base_sha if event.merge_group else None)


def fetch_base(step: Step, checkout: Checkout) -> None:
    """Fetch every object of the base commit that the run will read, since only this function passes the token
    to git.
    """
    repository, base = checkout.repository, checkout.base
    if base is None:
        return
    run_git = partial(
        repository.run_git, env=build_git_auth_environment(step.event.server_url, step.inputs.token)
    )
    # In a partial clone, checking whether a commit exists fetches it with its full history.
    is_partial = run_git("config --get remote.origin.promisor", required=False) == "true"
    try:
        if is_partial or not repository.resolve_commit(base):
            # `--depth` would make a full clone shallow.
            depth_option = "--depth=1" if repository.is_shallow() else ""
            run_git(f"fetch --no-tags --no-recurse-submodules --no-auto-gc {depth_option}", "origin", base)
        if is_partial:
            # A partial clone lacks the base's changed files, and symlinks outside the sparse checkout. `git
            # diff` fetches the changed files in one request.
            run_git("diff --shortstat --no-renames", base, "HEAD")
            entries = run_git("ls-tree -r -z --full-tree", base).split("\0")
            for symlink_blob in {entry.split()[2] for entry in entries if entry.startswith(_SYMLINK_MODE)}:
                run_git("cat-file -e", symlink_blob)
    except InputError as error:
        hint = "Give the job `contents: read`, or give actions/checkout `fetch-depth: 0`."
        raise InputError(f"the base {base[:7]} cannot be fetched", hint, detail=error.detail) from None


def _resolve_base_commit(step: Step, pull: PullRequest, base: str) -> str:
    """Return `base` if the base branch of `pull` contains it, otherwise the tip of that branch.

    After a pull request is retargeted, GitHub keeps the test merge with the old base until the next push.
    """
    if step.event.changes_base:
        return resolve_commit_on_branch(step.client, pull.base_branch, base)
    with warn_on_failure("check that the base is on the base branch"):
        return resolve_commit_on_branch(step.client, pull.base_branch, base)
    return base


def _get_merge_parent(pull: PullRequest, repository: Repository, commit: str) -> str:
    """Return the first parent of the test merge `commit`. Raise InputError unless its other parent is the
    head of `pull`.
    """
    header = repository.run_git("cat-file", "commit", commit).partition("\n\n")[0].splitlines()
    parents = [line.removeprefix("parent ") for line in header if line.startswith("parent ")]
    if parents[1:] != [pull.head_sha]:
        message = f"the checkout is neither this pull request's head, {pull.head_sha[:7]}, nor its merge"
        raise InputError(message, f"Run the gate under pull_request. {_DEFAULT_REF_HINT}")
    return parents[0]
