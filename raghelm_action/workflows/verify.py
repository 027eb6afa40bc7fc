"""`raghelm verify`: checks a bundle's integrity, and that it meets the caller's expectations."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.types import Mode
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle, was_decided_under
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.gate.badge_eligibility import MAX_CLOCK_SKEW, is_expired, list_expired_waivers
from raghelm_action.gate.provenance import matches_commit
from raghelm_action.project.loading import resolve_config_directory
from raghelm_action.workflows.latest import resolve_bundle_path


def resolve_and_verify_bundle(name: Path, config: Path, **expected: Any) -> Bundle:
    """Resolve `name` to a bundle and verify it against `expected`.

    `latest` must match the checked-out commit, since a run that ends in an error writes no bundle.
    """
    path = resolve_bundle_path(name, config)
    bundle = verify_bundle(path, **expected)
    if path != name and expected.get("sha") is None and (repository := resolve_config_directory(config)[1]):
        commit = bundle.manifest.source_control.git_sha
        if commit != repository.resolve_commit("HEAD"):
            message = f"it is the latest run, but of commit {commit or '(none)'}, which is not checked out"
            raise EvidenceError(path, [message], "Run the gate on this commit, or name the bundle.")
    return bundle


def verify_bundle(
    path: Path,
    *,
    sha: str | None = None,
    require_mode: Mode | None = None,
    policy: Path | None = None,
    ignore_age: bool = False,
) -> Bundle:
    expected_policy = validate_document(read_yaml(SourceFile.from_path(policy)), Policy) if policy else None
    bundle, now = open_bundle(path), datetime.now(UTC)
    manifest, source = bundle.manifest, bundle.manifest.source_control
    should_check_age = manifest.mode == "production" and not ignore_age
    violations = {
        "it is a selection of cases or a variant, which is never evidence": manifest.eval.selection
        or manifest.eval.variant,
        "it was measured on demand for another command, which is never evidence": manifest.eval.on_demand,
        f"it is of commit {source.git_sha or '(none)'}, not '{sha}'": sha is not None
        and not any(matches_commit(sha, commit) for commit in (source.git_sha, source.head_sha)),
        "its tree had uncommitted changes, so it is not evidence of that commit": sha is not None
        and source.dirty,
        f"it is {manifest.mode} evidence, not {require_mode}": require_mode not in (None, manifest.mode),
        f"it was decided under a policy other than {policy}": expected_policy is not None
        and not was_decided_under(bundle, expected_policy),
        **(check_age_violations(bundle, now) if should_check_age else {}),
    }
    if messages := [message for message, applies in violations.items() if applies]:
        raise EvidenceError(path, messages)
    return bundle


def check_age_violations(bundle: Bundle, now: datetime) -> dict[str, bool]:
    """Map the message of each time-dependent violation to whether it applies to `bundle` at `now`."""
    manifest, max_age = bundle.manifest, bundle.evidence.policy.max_age
    is_stale = is_expired(manifest, bundle.scorecard, now)
    return {
        f"it is stale: from {manifest.day}, with a max_age of {max_age}": is_stale,
        f"it is dated in the future, {manifest.day}": manifest.created_at > now + MAX_CLOCK_SKEW,
        **dict.fromkeys(list_expired_waivers(bundle.scorecard, now), True),
    }
