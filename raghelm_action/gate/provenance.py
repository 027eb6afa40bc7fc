"""The checks that a run's mode requires of its evidence, and the labels that state its provenance."""

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.evidence import Evidence
from raghelm_action.metrics.formatting import format_count, format_truncated_list

_MIN_SHA_LENGTH = 7


def build_provenance_checks(assessment: Assessment) -> list[Check]:
    """Return those of the `binding`, `shard` and `production.*` checks that apply to the run."""
    evidence = assessment.evidence
    manifest = evidence.manifest
    checks = [build_binding_check(evidence)] if manifest.target.remote else []
    if shard := manifest.eval.shard:
        reason = f"this is shard {shard.index} of {shard.count}, not a verdict; use `raghelm merge`"
        checks.append(Check(id="shard", status="block", reason=reason))
    return checks + (_build_production_checks(manifest) if manifest.mode == "production" else [])


def _collect_revisions(evidence: Evidence) -> set[str | None]:
    """Return the revisions that responses reported, or else `target.revision`. None is unknown."""
    return {revision or evidence.manifest.target.revision for revision in evidence.table.revisions or [None]}


def find_mismatched_revisions(evidence: Evidence) -> list[str]:
    """Return the revisions that a remote or recorded target reported, other than the commit under test.

    If the run reused scores, the baseline's commit is accepted too.
    """
    manifest = evidence.manifest
    commits = [manifest.source_control.git_sha, manifest.source_control.head_sha]
    if manifest.eval.reused_from and manifest.baseline:
        commits.append(manifest.baseline.git_sha)
    reported_revisions = filter(None, _collect_revisions(evidence) if manifest.target.remote else ())
    return sorted(
        revision
        for revision in reported_revisions
        if not any(matches_commit(revision, commit) for commit in commits)
    )


def build_binding_check(evidence: Evidence) -> Check:
    """Return the check that a remote or recorded target reported the commit under test as its revision.

    A different revision blocks in staging and production. An unknown revision blocks only in production.
    """
    manifest = evidence.manifest
    if mismatched_revisions := find_mismatched_revisions(evidence):
        reason = (
            f"the target ran revision {format_truncated_list(mismatched_revisions)}, which is not this commit"
        )
        is_blocking = manifest.mode in ("staging", "production")
    elif None in _collect_revisions(evidence):
        reason = (
            "unbound: nothing shows that the target ran this commit; return `revision` or set target.revision"
        )
        is_blocking = manifest.mode == "production"
    else:
        return Check(id="binding", status="pass", reason="the target ran this commit")
    return Check(id="binding", status="block" if is_blocking else "skipped", reason=reason)


def detect_outage(assessment: Assessment) -> bool:
    """Return whether `max_error_rate` or `binding` blocks, so that the scores are not the commit's."""
    evidence = assessment.evidence
    return assessment.error_rate_check.status == "block" or (
        evidence.manifest.target.remote and build_binding_check(evidence).status == "block"
    )


def build_provenance_labels(evidence: Evidence) -> list[str]:
    """Return the labels that state the limitations of `evidence`, such as uncommitted changes."""
    manifest = evidence.manifest
    # Format 1 reused either all traces or none, and did not mark them.
    reused_count_text = format_count(len(evidence.table.trials[0].reused or evidence.table.cases), "case")
    has_measured_baseline = evidence.baseline and evidence.baseline.manifest.eval.on_demand
    labels = {
        f"{manifest.mode} evidence, not for release decisions": manifest.mode in ("local", "demo"),
        "synthetic demo data": manifest.privacy.synthetic_demo_data,
        "uncommitted changes": manifest.source_control.dirty,
        "unbound": manifest.target.remote and build_binding_check(evidence).status != "pass",
        "recorded results": manifest.target.recorded,
        "a selection of cases, which is not evidence": manifest.eval.selection,
        f"the variant {manifest.eval.variant}, which is not evidence": manifest.eval.variant,
        "resumed, so its calls were made at different times": manifest.eval.resumed,
        "measured on demand for another command, so not evidence": manifest.eval.on_demand,
        "the baseline was measured on demand": has_measured_baseline,
        "the baseline is not accepted evidence": (
            manifest.baseline and not (manifest.baseline.accepted or has_measured_baseline)
        ),
        "the baseline has another hash key, so its cases do not pair": (
            evidence.baseline and evidence.baseline.manifest.hash_key_id != manifest.hash_key_id
        ),
        f"the scores of {reused_count_text} reused from {manifest.eval.reused_from}": (
            manifest.eval.reused_from
        ),
    }
    return [label for label, applies in labels.items() if applies]


def matches_commit(revision: str, commit: str | None) -> bool:
    """Return whether `revision` is a prefix of `commit` with at least `_MIN_SHA_LENGTH` characters."""
    return len(revision) >= _MIN_SHA_LENGTH and commit is not None and commit.startswith(revision.lower())


def _build_production_checks(manifest: RAGRunManifest) -> list[Check]:
    """Return the production checks: a clean tree, complete declarations and data that is not synthetic."""
    privacy = manifest.privacy
    declarations = {
        "models": manifest.models.generation or manifest.models.embeddings,
        "retrieval": manifest.retrieval.vector_backend or manifest.retrieval.index,
        "privacy.contains_private_customer_data": privacy.contains_private_customer_data is not None,
        "privacy.synthetic_demo_data": privacy.synthetic_demo_data is not None,
    }
    missing_keys = ", ".join(name for name, value in declarations.items() if not value)
    requirements = [
        (
            "clean_tree",
            manifest.source_control.dirty is False,
            "the tree is clean",
            "production needs a clean tree; commit or ignore what `git status` lists",
        ),
        (
            "declared",
            not missing_keys,
            "models, retrieval and privacy are declared",
            f"production needs {missing_keys} in the config; `none` is a declaration",
        ),
        (
            "real_data",
            not privacy.synthetic_demo_data,
            "the data is not declared synthetic",
            "synthetic demo data cannot back a production release",
        ),
    ]
    return [
        Check(
            id=f"production.{name}",
            status="pass" if is_met else "block",
            reason=pass_reason if is_met else block_reason,
        )
        for name, is_met, pass_reason, block_reason in requirements
    ]
