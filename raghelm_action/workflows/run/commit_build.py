"""Builds a commit's target in a temporary worktree, by running its `target.setup`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from raghelm_action.contracts.target import TargetConfig
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.project.worktree import copy_uncommitted_changes, open_worktree
from raghelm_action.transport.interpreters import find_local_python, find_python
from raghelm_action.transport.isolation import Isolation
from raghelm_action.transport.secrets import Secrets, build_child_environment
from raghelm_action.transport.shell import run_shell_command

_BIN_DIRECTORY_NAME = "Scripts" if os.name == "nt" else "bin"


@dataclass(frozen=True)
class CommitBuild:
    commit: str
    # Its directory is in the worktree.
    project: Project
    # The project's target, with the environment and interpreter of the worktree.
    target_config: TargetConfig
    isolation: Isolation


@contextmanager
def build_commit(
    commit: str | None,
    project: Project,
    checkout: ProjectDirectory,
    secrets: Secrets,
    install_command: str = "",
) -> Iterator[CommitBuild]:
    """Check out `commit`, run the `target.setup` of `project` there, and yield the result.

    `checkout` is the config's directory in the user's checkout, which is not modified. If `commit` is None,
    HEAD is built with the uncommitted changes. `install_command` is the Action's `install`, which runs first.
    Raises InputError or UnavailableError if the build fails.
    """
    target = project.config.target
    assert target.setup
    repository = Repository(checkout.root)
    with open_worktree(repository, commit or "HEAD") as root:
        if commit is None:
            copy_uncommitted_changes(repository, root)
        directory = ProjectDirectory((root / project.config_document.file.name).parent, root)
        directory.path.mkdir(parents=True, exist_ok=True)
        _copy_env_files(checkout, directory)
        isolation, venv_directory = Isolation(checkout.root, root, root.parent), root.parent / "venv"
        configured_python = None if install_command else _find_configured_python(target)
        if not install_command:
            isolation.create_overlay_environment(
                configured_python or find_python(checkout.path), venv_directory
            )
        env = _redirect_variables(target, secrets, isolation)
        if install_command:
            env |= _create_empty_environment(venv_directory, env)
        setup_env = env | secrets.expand_all(target.providers)
        setup_env |= _build_activation_variables(venv_directory, env, isolation)
        try:
            if install_command:
                run_shell_command("`install`", install_command, root, setup_env, secrets.mask)
            run_shell_command(
                "`target.setup`",
                isolation.redirect_paths(target.setup),
                directory.path,
                setup_env,
                secrets.mask,
            )
        finally:
            isolation.raise_if_checkout_was_used()
        if configured_python:
            target = target.model_copy(update={"interpreter": None})
        elif not install_command and (python := find_local_python(directory.path)):
            venv_directory = python.parents[1]
        env |= _build_activation_variables(venv_directory, env, isolation)
        target_config = _redirect_target(target, env, isolation)
        yield CommitBuild(commit or "HEAD", replace(project, directory=directory), target_config, isolation)


def _find_configured_python(target: TargetConfig) -> str | None:
    """Return the path of a Python target's `interpreter`, unless it is relative and so in the worktree."""
    path = Path(target.interpreter) if target.python and target.interpreter else None
    return shutil.which(path) if path and (path.is_absolute() or len(path.parts) == 1) else None


def _copy_env_files(checkout: ProjectDirectory, worktree: ProjectDirectory) -> None:
    """Copy the untracked `.env` files, which hold the credentials that the target needs."""
    for source, destination in {(checkout.root, worktree.root), (checkout.path, worktree.path)}:
        for path in filter(Path.is_file, (source / ".env", source / ".env.local")):
            is_tracked = Repository(checkout.root).list_tracked_files(str(path.relative_to(checkout.root)))
            if not (is_tracked or os.path.lexists(destination / path.name)):
                shutil.copy(path, destination)


def _redirect_variables(target: TargetConfig, secrets: Secrets, isolation: Isolation) -> dict[str, str]:
    """Return `target.env`, and the inherited variables that name a path in the checkout, redirected."""
    inherited_variables = {
        name: redirected_value
        for name, value in build_child_environment().items()
        if (redirected_value := isolation.redirect_paths(value)) != value
    }
    return inherited_variables | {
        name: isolation.redirect_paths(value) for name, value in secrets.expand_all(target.env).items()
    }


def _create_empty_environment(venv_directory: Path, env: dict[str, str]) -> dict[str, str]:
    """Create a virtual environment with only pip, and return a PATH without the active environment."""
    active_bin_directory = str(Path(os.environ["VIRTUAL_ENV"], _BIN_DIRECTORY_NAME))
    search_path = [entry for entry in os.get_exec_path(os.environ | env) if entry != active_bin_directory]
    run_shell_command(
        "`python -m venv`", f"python -I -m venv {venv_directory.name}", venv_directory.parent, {}
    )
    return {"PATH": os.pathsep.join(search_path)}


def _build_activation_variables(
    venv_directory: Path, env: dict[str, str], isolation: Isolation
) -> dict[str, str]:
    """Return the variables to add to `env`, to activate `venv_directory` and the guard of `isolation`."""
    environment = os.environ | env
    search_path = [str(venv_directory / _BIN_DIRECTORY_NAME), *os.get_exec_path(environment)]
    variables = {"VIRTUAL_ENV": str(venv_directory), "PATH": os.pathsep.join(search_path)}
    if "UV_PROJECT_ENVIRONMENT" in environment:
        variables["UV_PROJECT_ENVIRONMENT"] = str(venv_directory)
    return variables | isolation.build_guard_variables(environment)


def _redirect_target(target: TargetConfig, env: dict[str, str], isolation: Isolation) -> TargetConfig:
    """Return `target` with `env`, and with its programs redirected to the worktree."""
    redirect = isolation.redirect_paths
    default_interpreter = "python" if target.python else "node"
    service = target.service
    return target.model_copy(
        update={
            "env": env,
            "interpreter": redirect(target.interpreter or default_interpreter),
            "command": target.command and list(map(redirect, target.command)),
            "service": service and service.model_copy(update={"start": list(map(redirect, service.start))}),
        }
    )
