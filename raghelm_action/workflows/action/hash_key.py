"""Reads from GitHub's API the commits that a hash key comes from, which a shallow checkout lacks."""

from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.github.commits import iter_commit_secrets
from raghelm_action.workflows.action.checkout import Checkout
from raghelm_action.workflows.action.step import Step, warn_on_failure


def fetch_hash_key(step: Step, checkout: Checkout) -> HashKey | None:
    """Return the key that a full clone would have, or None to use the checkout's own."""
    if step.project.config.suite.salt or not checkout.repository.is_shallow():
        return None
    with warn_on_failure("find the commit that added the config"):
        config_path = step.project.config_document.file.name
        if commit_secrets := list(iter_commit_secrets(step.client, checkout.commit, config_path)):
            return HashKey.derive(commit_secrets[-1])
    return None


def fetch_commit_secret(step: Step, commit: str) -> str | None:
    with warn_on_failure(f"read the commit {commit[:7]} of an earlier run"):
        return next(iter_commit_secrets(step.client, commit))
    return None
