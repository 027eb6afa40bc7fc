"""The Python API: records are insert-only, and a scorecard is trusted only with its manifest."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import text

from raghelm_action.contracts import RAGRunManifest, ReadinessScorecard, TraceRecord
from raghelm_action.contracts.errors import EvidenceError, RefusalError
from raghelm_action.contracts.manifest import Shard
from raghelm_action.observability import latest_ragops_summary
from raghelm_action.workflows.store import open_stored_bundle, record_bundle
from tests.support.bundles import edit_json, rehash_bundle
from tests.support.run_factory import make_run


def copy_with(model, **fields):
    return model.model_copy(update=fields)


def read_traces(bundle_directory):
    return list(
        map(TraceRecord.model_validate_json, (bundle_directory / "traces.jsonl").read_bytes().splitlines())
    )


def test_records_round_trip_and_reinsertion_is_idempotent(store, tmp_path):
    bundle_directory = make_run(tmp_path, target="reference-rag", cases=3).path
    manifest = RAGRunManifest.model_validate_json((bundle_directory / "manifest.json").read_bytes())
    scorecard = ReadinessScorecard.model_validate_json((bundle_directory / "scorecard.json").read_bytes())
    traces = read_traces(bundle_directory)
    assert latest_ragops_summary(store, target_name="reference-rag") is None
    for _ in range(2):
        store.record_manifest(manifest)
        store.record_scorecard(scorecard)
        for trace in traces:
            store.record_trace(trace)
    assert store.get_manifest(manifest.manifest_id) == manifest
    assert store.latest_scorecard("reference-rag") == scorecard
    assert store.list_traces(manifest.run_id) == traces
    summary = latest_ragops_summary(store, target_name="reference-rag")
    expected = {
        "decision": "ship",
        "intact": True,
        "verified": False,
        "badge_eligible": True,
        "previous": None,
    }
    assert {name: summary[name] for name in expected} == expected


def test_different_content_under_existing_id_is_refused(store, add_run):
    bundle = add_run("block")
    manifest, scorecard, trace = bundle.manifest, bundle.scorecard, read_traces(bundle.path)[0]
    for insert_record, conflicting_record in [
        (store.record_manifest, copy_with(manifest, release_candidate="v2")),
        (store.record_manifest, copy_with(manifest, manifest_id="another")),
        (store.record_scorecard, copy_with(scorecard, decision="ship")),
        (store.record_scorecard, copy_with(scorecard, scorecard_id="another", decision="ship")),
        (store.record_trace, copy_with(trace, scores={"f1": 1.0})),
    ]:
        with pytest.raises(RefusalError, match="other content under the same id"):
            insert_record(conflicting_record)
    assert store.get_manifest(manifest.manifest_id) == manifest
    assert store.latest_scorecard("bot") == scorecard
    assert store.list_traces(manifest.run_id)[0] == trace


@pytest.mark.slow
def test_conflict_in_last_trace_rolls_back_entire_bundle(store, tmp_path):
    bundle = make_run(tmp_path, cases=1200)
    last_trace = read_traces(bundle.path)[-1]
    store.record_trace(copy_with(last_trace, declined=True))
    with pytest.raises(RefusalError, match=last_trace.trace_id):
        record_bundle(store, bundle)
    assert store.get_manifest(bundle.manifest.manifest_id) is None
    assert store.latest_scorecard("bot") is None
    assert len(store.list_traces(last_trace.run_id)) == 1


def test_bundle_import_completes_individually_stored_records(store, tmp_path):
    bundle = make_run(tmp_path)
    store.record_scorecard(bundle.scorecard)
    store.record_trace(read_traces(bundle.path)[0])
    with (
        pytest.raises(EvidenceError, match="no verified bundle"),
        open_stored_bundle(store, bundle.manifest.run_id),
    ):
        pass
    assert [record_bundle(store, bundle) for _ in range(2)] == ["added", "already stored"]
    assert latest_ragops_summary(store, "bot")["verified"]
    assert len(store.list_traces(bundle.manifest.run_id)) == 10


def test_bundle_modified_after_verification_is_refused(store, tmp_path):
    bundle = make_run(tmp_path, "block")
    edit_json(bundle.path / "scorecard.json", lambda scorecard: scorecard.update(decision="ship"))
    rehash_bundle(bundle.path)
    with pytest.raises(EvidenceError, match="changed after they were verified"):
        record_bundle(store, bundle)


def test_shard_or_invalid_manifest_is_not_stored(store, tmp_path):
    manifest = make_run(tmp_path).manifest
    with pytest.raises(RefusalError, match="shard 1 of 2"):
        store.record_manifest(
            copy_with(manifest, eval=copy_with(manifest.eval, shard=Shard(index=1, count=2)))
        )
    with pytest.raises(ValueError, match=r"mode and eval\.mode differ"):
        store.record_manifest(copy_with(manifest, mode="local"))
    assert store.get_manifest(manifest.manifest_id) is None


@pytest.mark.slow
def test_scorecard_that_mismatches_manifest_fails_closed(store, tmp_path):
    mutations = {
        "manifest is missing": lambda manifest, scorecard: (None, scorecard),
        "not the scorecard that its manifest hashed": lambda manifest, scorecard: (
            manifest,
            copy_with(scorecard, max_age_seconds=10**9),
        ),
        "no hash for the scorecard": lambda manifest, scorecard: (
            copy_with(manifest, artifacts=manifest.artifacts[1:]),
            scorecard,
        ),
        "no hash for the trace_bundle": lambda manifest, scorecard: (
            copy_with(manifest, artifacts=manifest.artifacts[:-1]),
            scorecard,
        ),
        "another target": lambda manifest, scorecard: (
            copy_with(manifest, target=copy_with(manifest.target, name="other")),
            scorecard,
        ),
        "another release candidate": lambda manifest, scorecard: (
            copy_with(manifest, release_candidate="v9"),
            scorecard,
        ),
        "another run": lambda manifest, scorecard: (copy_with(manifest, run_id="another"), scorecard),
        "another scorecard": lambda manifest, scorecard: (
            copy_with(manifest, links=copy_with(manifest.links, scorecard_id="x")),
            scorecard,
        ),
        "says ship, but its checks do not": lambda manifest, scorecard: (
            manifest,
            copy_with(scorecard, checks=[]),
        ),
    }
    for expected_reason, mutate_records in mutations.items():
        bundle = make_run(tmp_path)
        manifest, scorecard = mutate_records(bundle.manifest, bundle.scorecard)
        if manifest:
            store.record_manifest(manifest)
        store.record_scorecard(scorecard)
        summary = latest_ragops_summary(store, "bot")
        assert (summary["run_id"], summary["decision"]) == (scorecard.run_id, "block")
        assert (summary["intact"], summary["badge_eligible"]) == (False, False)
        assert expected_reason in summary["reason"]


def test_artifact_hashes_are_required_only_in_production(store, tmp_path):
    bundle = make_run(tmp_path, mode="local")
    store.record_manifest(copy_with(bundle.manifest, artifacts=[]))
    store.record_scorecard(bundle.scorecard)
    summary = latest_ragops_summary(store, "bot")
    assert (summary["decision"], summary["badge_eligible"]) == ("ship", False)


def test_rows_modified_by_direct_sql_are_not_trusted(store, add_run):
    def execute_sql(statement, **values):
        with store.database.write() as connection:
            connection.execute(text(statement), values)

    run_id = add_run("block").manifest.run_id
    execute_sql("""UPDATE scorecards SET document = replace(document, '"block"', '"skipped"')""")
    assert "cannot be read" in latest_ragops_summary(store, "bot")["reason"]
    execute_sql("""UPDATE scorecards SET document = replace(document, 'on": "skipped"', 'on": "ship"')""")
    summary = latest_ragops_summary(store, "bot")
    assert (summary["decision"], summary["verified"]) == ("block", False)
    execute_sql("UPDATE file_contents SET zstd = :junk", junk=b"junk")
    with pytest.raises(EvidenceError, match="is damaged"), open_stored_bundle(store, run_id):
        pass


def test_latest_run_is_ordered_by_start_time_then_severity(store, add_run):
    noon = datetime(2026, 5, 1, 12, tzinfo=UTC)
    newest = add_run("review", at=noon.astimezone(timezone(timedelta(hours=-8))))
    for _ in range(3):
        add_run("ship", at=noon)
    add_run("block", at=(noon - timedelta(hours=1)).astimezone(timezone(timedelta(hours=9))))
    assert store.latest_scorecard("bot") == newest.scorecard


@pytest.mark.slow
def test_summary_contains_every_section(store, add_run):
    add_run(0.7, days_ago=4)
    previous_bundle = add_run(0.9, days_ago=3, release_candidate="v1")
    add_run(0.3, days_ago=2, suite="safety", mode="staging")
    bundle = add_run(0.62, days_ago=1, release_candidate="v2", method="other")
    summary = latest_ragops_summary(store, "bot")
    assert (summary["decision"], summary["policy_version"], summary["release_candidate"]) == (
        "review",
        "1",
        "v2",
    )
    assert {kind: set(metrics) for kind, metrics in summary["quality"].items()} == {
        "retrieval": {"ndcg@10", "recall@10", "precision@10", "map", "mrr"},
        "generation": {"exact_match", "f1"},
        "agent": {"tool_f1"},
        "custom": set(),
    }
    cost = summary["cost"]
    assert cost["total"]["cost_usd"] == pytest.approx(10 * cost["per_case_usd"]["value"])
    assert 300 < summary["latency"]["p50_ms"]["value"] < summary["latency"]["p95_ms"]["value"]
    assert summary["check_counts"] == {
        "pass": len(summary["checks"]) - 1,
        "review": 1,
        "block": 0,
        "waived": 0,
        "skipped": 0,
    }
    assert [(check["id"], check["min"]) for check in summary["checks"] if check["status"] == "review"] == [
        ("f1", 0.65)
    ]
    assert summary["previous"]["run_id"] == previous_bundle.manifest.run_id
    deltas = summary["regression_deltas"]
    assert deltas["map"] == pytest.approx({"previous": 0.9, "current": 0.62, "change": -0.28, "worse": True})
    assert deltas["cost_usd"]["worse"] == (deltas["cost_usd"]["change"] > 0)
    assert "f1" not in deltas
    expected_manifest = bundle.manifest.model_dump(mode="json")
    for section in ("source_control", "retrieval", "prompts", "models", "artifacts", "privacy"):
        assert summary["manifest"][section] == expected_manifest[section]
    assert summary["manifest"]["sha256"] == bundle.manifest_sha256
    assert latest_ragops_summary(store, "bot", "v1")["run_id"] == previous_bundle.manifest.run_id
    assert latest_ragops_summary(store, "bot", suite="safety")["decision"] == "block"
    assert latest_ragops_summary(store, "bot", "v3") is None
