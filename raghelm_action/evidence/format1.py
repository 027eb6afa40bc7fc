"""Support for bundle format 1, which release 1.0.0 wrote. Hashes are verified before the upgrade.

Each public function tests the format itself, so that its callers do not.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import replace
from typing import Any

from pydantic import BaseModel

from raghelm_action.contracts.base_rules import Approval, BaseRules
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.policy_diff import list_guarded_changes

Document = dict[str, Any]

# Format 1 stores only the source policy, so it is resolved with the defaults of release 1.0.0.
_POLICY_DEFAULTS = {
    "id": "release",
    "version": "1",
    "max_error_rate": 0.0,
    "min_cases": 1,
    "max_age": "30d",
    "confirm_passes": 3,
}
_CALIBRATION_DEFAULTS = {"min_labels": 100, "min_per_class": 20, "min_kappa": 0.4, "max_age_days": 90}
_GATE_DEFAULTS = {"on_fail": "block"}


def upgrade_document(model: type[BaseModel], document: Document) -> Document:
    """Convert a format 1 `document` to the current format of `model`.

    A malformed document is returned unchanged, for validation to report. So is one whose model is not in
    `_UPGRADES`, because later formats only added fields to those.
    """
    if document["schema_version"] == 1 and model in _UPGRADES:
        with suppress(LookupError, TypeError, AttributeError):
            return document | _UPGRADES[model](document)
    return document


def resolve_policy(manifest: RAGRunManifest, source_policy: Policy) -> Policy | None:
    """Return the resolved policy of a format 1 bundle, or None for a later format, which stores its own."""
    if manifest.schema_version != 1:
        return None
    explicit_fields = source_policy.model_dump(exclude_unset=True)
    resolved = _POLICY_DEFAULTS | explicit_fields
    resolved["calibration"] = _CALIBRATION_DEFAULTS | explicit_fields.get("calibration", {})
    resolved["gates"] = [_GATE_DEFAULTS | gate for gate in explicit_fields["gates"]]
    return Policy.model_validate(resolved)


def match_approvals(evidence: Evidence, stored_scorecard: ReadinessScorecard) -> Evidence:
    """Return `evidence` with its format 1 approvals mapped to coded changes.

    A format 1 approval lists changes as sentences. If it has every sentence in `stored_scorecard`, it covers
    every change.
    """
    if evidence.manifest.schema_version != 1:
        return evidence
    scorecard_sentences = {
        line for check in stored_scorecard.checks if check.id == "base.changes" for line in check.details
    }
    changes = list_guarded_changes(evidence.base, evidence.policy) if evidence.base else []

    def upgrade_approval(approval: Approval) -> Approval:
        approved_sentences = {line for change in approval.changes for line in change.subjects}
        covers_all_changes = (
            len(changes) == len(scorecard_sentences) and scorecard_sentences <= approved_sentences
        )
        return approval.model_copy(update={"changes": changes}) if covers_all_changes else approval

    return replace(evidence, approvals=list(map(upgrade_approval, evidence.approvals)))


def _upgrade_manifest(manifest: Document) -> Document:
    target, evaluation = manifest["target"], manifest["eval"]
    traits = {"remote": target["kind"] in ("http", "results"), "repeatable": target["kind"] != "results"}
    # Format 1 does not record which rule chose the number of trials.
    rule = {"name": "fixed-1", "passes": evaluation["passes"]}
    return {"target": target | traits, "eval": evaluation | {"rule": rule}}


def _upgrade_changes(document: Document) -> Document:
    changes = [{"code": "sentence", "subjects": [sentence]} for sentence in document["changes"]]
    return {"schema_version": 2, "changes": changes}


_UPGRADES: dict[type[BaseModel], Callable[[Document], Document]] = {
    RAGRunManifest: _upgrade_manifest,
    BaseRules: _upgrade_changes,
    Approval: _upgrade_changes,
}
