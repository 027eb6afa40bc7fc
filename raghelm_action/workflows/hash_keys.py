"""Finds the hash key of a project, and the key of an earlier run. A bundle holds neither in usable form."""

from collections.abc import Callable, Iterable
from copy import replace
from pathlib import Path

from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.manifest import HashKeyRef
from raghelm_action.contracts.policy import Policy
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.keys import read_local_secret
from raghelm_action.evidence.run_text import find_private_runs, find_saved_hash_key
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.scanning.redaction import format_redacted_hash
from raghelm_action.transport.secrets import expand_variables, find_variable_names

# Returns the secret of a commit that the checkout lacks, or None.
type CommitSecretSource = Callable[[str], str | None]

_MIN_SALT_LENGTH = 16


def resolve_hash_key(project: Project) -> HashKey:
    """Return `project.hash_key` if it is set, or else a key with the names in the policy as public names.

    That key is derived from `suite.salt`, or else from the commit that added the config, or else from HEAD.
    Outside git it is random, and is saved in the state directory.
    """
    return project.hash_key or add_public_names(HashKey.derive(_read_key_source(project)), [project.policy])


def assign_hash_key(project: Project, key: HashKey | None = None) -> Project:
    """Return `project` with `key`, or by default its own key, as its `hash_key`."""
    return replace(project, hash_key=add_public_names(key or resolve_hash_key(project), [project.policy]))


def _read_key_source(project: Project) -> str:
    if salt := project.config.suite.salt:
        if len(salt := expand_variables(salt)) < _MIN_SALT_LENGTH:
            message = f"`suite.salt` has fewer than {_MIN_SALT_LENGTH} characters"
            raise project.build_config_error(("suite", "salt"), message, "Use `openssl rand -hex 16`.")
        return salt
    repository = Repository.discover(project.directory.path)
    commit_secret = repository and (
        repository.read_oldest_commit_secret(project.config_document.file.name)
        or repository.read_commit_secret("HEAD")
    )
    return commit_secret or read_local_secret(project.directory.path)


def add_public_names(key: HashKey, policies: Iterable[Policy | None]) -> HashKey:
    """Return `key` with the tags and case ids that `policies` name added to its public names."""
    names = {
        name
        for policy in filter(None, policies)
        for name in (*policy.ungated, *(gate.tag for gate in policy.gates if gate.tag))
    }
    return replace(key, public_names=key.public_names.union(names, map(format_redacted_hash, names)))


def describe_hash_key(project: Project) -> HashKeyRef:
    """Return what a manifest records of `project.hash_key`.

    The key is sealed with HEAD, so that a later run with another key can recover it. A key from an
    environment variable is not, since it must stay unknown to the readers of the repository.
    """
    key, repository = project.hash_key, Repository.discover(project.directory.path)
    is_sealable = repository and not find_variable_names(project.config.suite.salt or "")
    if repository and is_sealable and (commit_secret := repository.read_commit_secret("HEAD")):
        return HashKeyRef(id=key.id, commit=commit_secret.split()[0], sealed=key.seal(commit_secret))
    return HashKeyRef(id=key.id)


def recover_hash_key(
    bundle: Bundle, config: Path, fetch_commit_secret: CommitSecretSource | None = None
) -> HashKey | None:
    """Return the key of `bundle` from the private runs or the repository of `config`, or None."""
    if (ref := bundle.manifest.hash_key) is None:
        return None
    key = find_saved_hash_key(ref.id, find_private_runs(bundle, config))
    if not key and ref.commit and ref.sealed:
        repository = Repository.discover(config.resolve().parent)
        commit_secret = repository and repository.read_commit_secret(ref.commit)
        fetch_secret = fetch_commit_secret or (repository.fetch_commit_secret if repository else None)
        if not commit_secret and fetch_secret:
            commit_secret = fetch_secret(ref.commit)
        key = HashKey.unseal(ref.sealed, ref.id, commit_secret) if commit_secret else None
    base = bundle.evidence.base
    return key and add_public_names(key, [bundle.evidence.policy, base.policy if base else None])
