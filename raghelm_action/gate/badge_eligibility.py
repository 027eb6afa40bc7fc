"""Check that a scorecard matches its manifest, and that the two are eligible for a public badge."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard

NOT_INTACT = "not intact"
NOT_PUBLIC = "not public"
MAX_CLOCK_SKEW = timedelta(hours=1)
_REQUIRED_PRODUCTION_ARTIFACTS = ("scorecard", "eval_summary", "trace_bundle", "policy")


class BadgeBlocker(NamedTuple):
    """A condition that prevents a green badge: `label` is the badge's text, and `reason` explains it."""

    label: str
    reason: str


def serialize_scorecard(scorecard: ReadinessScorecard) -> str:
    """Return the contents of `scorecard.json` for `scorecard`."""
    # A scorecard of an earlier format keeps its digest, so it omits the fields that later formats added.
    is_earlier_format = scorecard.schema_version < ReadinessScorecard.model_fields["schema_version"].default
    return scorecard.model_dump_json(indent=2, exclude_unset=is_earlier_format) + "\n"


def compute_scorecard_sha256(scorecard: ReadinessScorecard) -> str:
    """Return the SHA-256 digest of the serialized `scorecard`, as its manifest lists it."""
    return hash_text(serialize_scorecard(scorecard))


def find_link_errors(
    manifest: RAGRunManifest | None, scorecard: ReadinessScorecard, sha256: str
) -> list[str]:
    """Return the inconsistencies of `manifest` and `scorecard` that are detectable without the traces.

    `sha256` is the digest of the scorecard file.
    """
    if manifest is None:
        return ["its manifest is missing"]
    pipeline = manifest.pipeline
    field_pairs = {
        "run": (manifest.run_id, scorecard.run_id),
        "scorecard": (manifest.links.scorecard_id or scorecard.scorecard_id, scorecard.scorecard_id),
        "target": (manifest.target.name, scorecard.target_name),
        "release candidate": (manifest.release_candidate, scorecard.release_candidate),
        "mode": (manifest.mode, scorecard.mode),
        "policy": (pipeline.release_policy_id, scorecard.policy_id),
        "policy version": (pipeline.release_policy_version, scorecard.policy_version),
    }
    hashes: dict[str, str] = {artifact.kind: artifact.sha256 for artifact in manifest.artifacts}
    required_kinds = _REQUIRED_PRODUCTION_ARTIFACTS if manifest.mode == "production" else ()
    has_failing_check = any(check.status in ("block", "review") for check in scorecard.checks)
    violations = {
        **{
            f"its manifest names another {field}": manifest_value != scorecard_value
            for field, (manifest_value, scorecard_value) in field_pairs.items()
        },
        **{f"its manifest has no hash for the {kind}": kind not in hashes for kind in required_kinds},
        "it is not the scorecard that its manifest hashed": hashes.get("scorecard", sha256) != sha256,
        "it says ship, but its checks do not": scorecard.decision == "ship"
        and (has_failing_check or not scorecard.checks),
    }
    return [message for message, applies in violations.items() if applies]


def is_expired(manifest: RAGRunManifest, scorecard: ReadinessScorecard, now: datetime) -> bool:
    """Return whether the older of `manifest` and `scorecard` exceeds the policy's `max_age` at `now`."""
    age = now - min(manifest.created_at, scorecard.created_at)
    return age.total_seconds() > scorecard.max_age_seconds


def list_expired_waivers(scorecard: ReadinessScorecard, now: datetime) -> list[str]:
    """Return a message for each waiver that the verdict relied on and that is not valid at `now`."""
    today = now.astimezone(UTC).date()
    return [
        f"the waiver of {check.id} "
        + (f"has expired, on {check.waived_until}" if check.waived_until else "has no known end")
        for check in scorecard.checks
        if check.status == "waived" and "approved" not in check.codes
        if (check.waived_until < today if check.waived_until else check.waived_value is None)
    ]


def find_badge_blockers(
    manifest: RAGRunManifest, scorecard: ReadinessScorecard, now: datetime
) -> list[BadgeBlocker]:
    """Return the badge blockers of verified evidence at `now`, most severe first. With none, it is green."""
    mode, decision, source = manifest.mode, scorecard.decision, manifest.source_control
    conditions = {
        BadgeBlocker(f"{mode} only", f"it is {mode} evidence, not production"): mode != "production",
        BadgeBlocker(decision, f"the decision is {decision}"): decision != "ship",
        BadgeBlocker("stale", f"it is from {manifest.day}, past its policy's max_age"): is_expired(
            manifest, scorecard, now
        ),
        **{BadgeBlocker("waiver expired", reason): True for reason in list_expired_waivers(scorecard, now)},
        BadgeBlocker("misdated", f"it is dated in the future, {manifest.day}"): (
            max(manifest.created_at, scorecard.created_at) > now + MAX_CLOCK_SKEW
        ),
        BadgeBlocker("unreleased", "it is of a pull request"): source.head_sha is not None,
        BadgeBlocker("unreleased", "its tree had uncommitted changes"): source.dirty,
        BadgeBlocker(NOT_PUBLIC, "its privacy declarations do not allow public claims"): (
            mode == "production" and not manifest.safe_for_public_claims
        ),
    }
    return [blocker for blocker, applies in conditions.items() if applies]
