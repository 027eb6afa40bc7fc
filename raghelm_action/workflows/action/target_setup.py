"""Prepares a job for `target.setup`."""

from collections.abc import Sequence
from copy import replace

from raghelm_action.transport.secrets import Secrets
from raghelm_action.transport.shell import run_shell_command
from raghelm_action.workflows.action.checkout import Checkout, fetch_base
from raghelm_action.workflows.action.step import Step


def set_up_checkout(step: Step) -> None:
    """Run `target.setup` in the job's checkout, which is as fresh as the worktree of another commit."""
    project, secrets = step.project, Secrets()
    target = project.config.target
    if command := target.setup:
        env = secrets.expand_all(target.env | target.providers)
        run_shell_command("`target.setup`", command, project.directory.path, env, secrets.mask)


def fetch_merge_base(step: Step, checkout: Checkout, ancestry: Sequence[str] | None) -> None:
    """Fetch the commit that may be measured, which a shallow checkout of a pull request's head lacks."""
    if checkout.base and ancestry and ancestry[0] != checkout.base and step.project.config.target.setup:
        fetch_base(step, replace(checkout, base=ancestry[0]))
