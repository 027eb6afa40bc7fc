"""Builds the summary of a target's latest evidence that `/metrics/ragops/latest` returns."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any, get_args

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.store import ObservabilityStore
from raghelm_action.contracts.summary import (
    Cost,
    Delta,
    Latency,
    PreviousRun,
    Provenance,
    Quality,
    RagopsSummary,
)
from raghelm_action.contracts.types import Status
from raghelm_action.gate.badge_eligibility import compute_scorecard_sha256, find_link_errors
from raghelm_action.metrics import answers, catalog, retrieval, tools
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.series import find_previous_run
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.observability.target_status import find_run_blockers, list_badge_blocker_reasons

_FAMILY_BY_METRIC = {
    **dict.fromkeys([*answers.METRICS, *catalog.JUDGED_METRICS], "generation"),
    **dict.fromkeys(
        [*retrieval.METRICS, *retrieval.CUTOFF_METRICS, "context_relevance", "context_recall"], "retrieval"
    ),
    **dict.fromkeys([*tools.METRICS, "pass"], "agent"),
    "scores": "custom",
}


def latest_ragops_summary(
    store: ObservabilityStore,
    target_name: str,
    release_candidate: str | None = None,
    *,
    suite: str | None = None,
) -> dict[str, Any] | None:
    """Return the endpoint's JSON for `target_name`, or None if no scorecard matches."""
    scope = RunFilter(target_name=target_name, release_candidate=release_candidate, suite=suite)
    now = datetime.now(UTC)
    if isinstance(store, EvidenceStore):
        summary = get_latest_summary(store, scope, now)
    elif suite is not None:
        raise InputError("this store cannot search by suite", "Leave `suite` out.")
    else:
        run = _get_latest_run_via_protocol(store, target_name, release_candidate)
        summary = (
            _build_summary(run, None, [blocker.reason for blocker in find_run_blockers(run, now)])
            if run
            else None
        )
    return summary.model_dump(mode="json") if summary else None


def get_latest_summary(store: EvidenceStore, scope: RunFilter, now: datetime) -> RagopsSummary | None:
    with store.database.read():
        if (run := store.get_latest_run(scope)) is None:
            return None
        return _build_summary(
            run, find_previous_run(store, run), list_badge_blocker_reasons(store, run, scope, now)
        )


def _get_latest_run_via_protocol(
    store: ObservabilityStore, target_name: str, release_candidate: str | None
) -> StoredRun | None:
    scorecard = store.latest_scorecard(target_name, release_candidate)
    if scorecard is None:
        return None
    manifest = store.get_manifest(scorecard.manifest_id)
    integrity_errors = find_link_errors(manifest, scorecard, compute_scorecard_sha256(scorecard))
    return StoredRun(
        scorecard,
        manifest,
        None,
        integrity_errors,
        scorecard.created_at,
        manifest.eval.suite if manifest else None,
    )


def _build_summary(run: StoredRun, previous: StoredRun | None, blockers: list[str]) -> RagopsSummary:
    scorecard = run.scorecard
    statuses = Counter(check.status for check in scorecard.checks)
    common_fields = ReadinessScorecard.model_fields.keys() & RagopsSummary.model_fields.keys()
    return RagopsSummary(
        **{
            name: getattr(scorecard, name)
            for name in common_fields - {"schema_version", "decision", "reason"}
        },
        decision=run.decision,
        reason=run.reason,
        suite=run.suite,
        intact=not run.integrity_errors,
        verified=run.verified,
        badge_eligible=not blockers,
        badge_blockers=blockers,
        quality=_group_quality_metrics(run),
        cost=Cost(per_case_usd=scorecard.metrics.get("cost_usd"), total=scorecard.usage),
        latency=Latency(
            p50_ms=scorecard.metrics.get("latency_p50_ms"), p95_ms=scorecard.metrics.get("latency_p95_ms")
        ),
        check_counts={status: statuses[status] for status in get_args(Status)},
        previous=_summarize_previous_run(previous) if previous else None,
        regression_deltas=compute_deltas(run, previous) if previous else {},
        manifest=_build_provenance(run.manifest, run.manifest_sha256) if run.manifest else None,
    )


def compute_deltas(run: StoredRun, previous: StoredRun) -> dict[str, Delta]:
    """Return the delta of each metric that `run` and `previous` measured with the same definition."""
    if previous.integrity_errors:
        return {}
    deltas = {}
    for series, current_metric in run.scorecard.metrics.items():
        definition = run.get_metric_definition(series)
        previous_metric = previous.scorecard.metrics.get(series)
        if previous_metric and definition == previous.get_metric_definition(series):
            change = current_metric.value - previous_metric.value
            deltas[series] = Delta(
                previous=previous_metric.value,
                current=current_metric.value,
                change=change,
                worse=definition and (change < 0 if definition.better == "higher" else change > 0),
            )
    return deltas


def _group_quality_metrics(run: StoredRun) -> Quality:
    quality = Quality()
    for series, value in run.scorecard.metrics.items():
        if family := _FAMILY_BY_METRIC.get(re.split(r"[@^.\[]", series)[0]):
            getattr(quality, family)[series] = value
    return quality


def _summarize_previous_run(run: StoredRun) -> PreviousRun:
    scorecard = run.scorecard
    return PreviousRun(
        run_id=run.run_id,
        scorecard_id=scorecard.scorecard_id,
        created_at=scorecard.created_at,
        release_candidate=scorecard.release_candidate,
        git_sha=run.git_sha,
        decision=run.decision,
    )


def _build_provenance(manifest: RAGRunManifest, sha256: str | None) -> Provenance:
    common_fields = RAGRunManifest.model_fields.keys() & Provenance.model_fields.keys()
    return Provenance(
        **{name: getattr(manifest, name) for name in common_fields},
        sha256=sha256,
        judge_mode=manifest.eval.judge_mode,
        suite_version=manifest.eval.suite_version,
        suite_sha256=manifest.eval.suite_sha256,
    )
