"""The Python API, with records and store implementations that were created outside raghelm."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from raghelm_action.contracts import RAGRunManifest, ReadinessScorecard
from raghelm_action.contracts.errors import InputError
from raghelm_action.observability import latest_ragops_summary, scorecard_sha256
from tests.support.run_factory import PUBLIC_PRIVACY


def build_records(dirty=False):
    common_fields = {
        "manifest_id": "m1",
        "run_id": "r1",
        "created_at": datetime.now(UTC),
        "mode": "production",
    }
    scorecard = ReadinessScorecard(
        **common_fields | {"created_at": datetime.now(UTC)},
        scorecard_id="s1",
        target_name="bot",
        policy_id="release",
        policy_version="1",
        decision="ship",
        checks=[{"id": "recall", "status": "pass", "reason": "over 0.8"}],
        metrics={"recall@5": {"value": 0.9, "n": 10}},
        cases={"total": 10, "errored": 0},
    )
    hashes = dict.fromkeys(("eval_summary", "trace_bundle", "policy"), "0" * 64)
    hashes["scorecard"] = scorecard_sha256(scorecard)
    manifest = RAGRunManifest(
        **common_fields,
        source_control={"git_sha": "a" * 40, "dirty": dirty},
        target={"id": "bot", "name": "bot", "type": "reference_rag"},
        pipeline={"release_policy_id": "release", "release_policy_version": "1"},
        eval={"suite": "golden", "mode": "production"},
        artifacts=[{"kind": kind, "path": kind, "sha256": sha256} for kind, sha256 in hashes.items()],
        privacy=PUBLIC_PRIVACY,
    )
    return manifest, scorecard


@pytest.mark.parametrize(("dirty", "blockers"), [(False, []), (True, ["its tree had uncommitted changes"])])
def test_records_built_in_code_are_summarized_as_unverified(store, dirty, blockers):
    manifest, scorecard = build_records(dirty)
    store.record_manifest(manifest)
    store.record_scorecard(scorecard)
    summary = latest_ragops_summary(store, target_name="bot")
    assert (summary["decision"], summary["verified"], summary["badge_blockers"]) == ("ship", False, blockers)
    assert summary["previous"] is None


def test_summary_supports_custom_store_implementation():
    manifest, scorecard = build_records()
    custom_store = SimpleNamespace(
        latest_scorecard=lambda name, _: {"bot": scorecard}.get(name), get_manifest={"m1": manifest}.get
    )
    assert latest_ragops_summary(custom_store, "bot")["badge_eligible"]
    assert latest_ragops_summary(custom_store, "other") is None
    with pytest.raises(InputError, match="by suite"):
        latest_ragops_summary(custom_store, "bot", suite="safety")
    scorecard.reason = "edited"
    assert latest_ragops_summary(custom_store, "bot")["decision"] == "block"
