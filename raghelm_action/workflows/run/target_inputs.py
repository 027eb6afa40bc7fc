"""Computes the fingerprint of everything that a target reads."""

import hmac
import json
import os

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.manifest import ApplicationRef, SourceControl, TargetInputs
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.evidence.keys import load_hmac_key
from raghelm_action.files.env_files import read_env_files
from raghelm_action.project.loading import Project
from raghelm_action.project.repository import Repository
from raghelm_action.transport.secrets import find_variable_names, is_secret_name


def fingerprint_target_inputs(
    project: Project, source: SourceControl, paths_sha256: str | None, application: ApplicationRef | None
) -> TargetInputs | None:
    """Return the target's inputs, or None if there is neither a `paths_sha256` nor a commit."""
    if paths_sha256:
        file_hashes: list[str | None] = [paths_sha256]
    elif source.git_sha:
        file_hashes = [Repository(project.directory.root).resolve_tree(source.git_sha), source.changes_sha256]
    else:
        return None
    components = application.components if application else None
    sha256 = hash_text(json.dumps([file_hashes, project.config_document.text, components], sort_keys=True))
    variables = {
        name: os.environ.get(name, "").strip() for name in _list_variable_names(project.config.target)
    }
    if paths_sha256:
        # The target may load these itself.
        env_items = sorted(read_env_files(project.directory).items())
        variables |= {f".env {name}": value or "" for name, value in env_items if not is_secret_name(name)}
    if not variables:
        return TargetInputs(sha256=sha256)
    key = load_hmac_key(project.directory.path)
    return TargetInputs(
        sha256=sha256,
        variables_hmac=hmac.digest(key, f"variables:{json.dumps(variables)}".encode(), "sha256").hex(),
        key_id=hmac.digest(key, b"key id", "sha256")[:8].hex(),
    )


def _list_variable_names(target: TargetConfig) -> list[str]:
    """Return the names of the variables that `target` expands.

    Those of `revision` and of HTTP authentication are omitted, because they change with each commit or token.
    """
    credential_headers = set(filter(is_secret_name, target.http.headers if target.http else ()))
    excluded_fields = {"revision": True, "http": {"auth": True, "headers": credential_headers}}
    return sorted(set(find_variable_names(target.model_dump_json(exclude=excluded_fields))))  # type: ignore[arg-type]
