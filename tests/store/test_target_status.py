"""The target status, on which the badge, the API and the pages must agree."""

import gzip
import json
import random
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import requests
from sqlalchemy import text

from raghelm_action.contracts import RAGRunManifest, ReadinessScorecard
from raghelm_action.contracts.base_rules import Approval
from raghelm_action.contracts.errors import RefusalError
from raghelm_action.contracts.store import UnevaluatedRun
from raghelm_action.gate.badge_eligibility import list_expired_waivers
from raghelm_action.observability import SQLiteObservabilityStore, latest_ragops_summary
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.target_status import get_target_status
from raghelm_action.workflows.derive import recompute_verdict
from raghelm_action.workflows.store import record_bundle
from tests.support.bundles import edit_json, rehash_bundle
from tests.support.dashboard import serve_dashboard
from tests.support.run_factory import GATES, PUBLIC_PRIVACY, make_run

DIRTY = {"git_sha": "a" * 40, "dirty": True}
PULL_REQUEST = {"git_sha": "a" * 40, "head_sha": "b" * 40, "dirty": False}
V1_FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures") / "v1"


def get_status_label(store, name="bot", days_ahead=0, **scope):
    now = datetime.now(UTC) + timedelta(days=days_ahead)
    return get_target_status(store, RunFilter(target_name=name, **scope), now).label


def get_consistent_label(url, name="bot"):
    """Assert that the API, the card, the banner and the latest run's page match the badge;
    return its label.
    """

    def fetch_path(path, **query):
        return requests.get(url + path, query)

    badge = fetch_path("/badge.json", target_name=name).json()["message"]
    latest = fetch_path("/metrics/ragops/latest", target_name=name).json()
    for page in (fetch_path("/"), fetch_path("/target", name=name)):
        assert re.findall(r'class="standing"><span[^>]*>([^<]+)', page.text) == [badge]
    assert ("meets the badge" in fetch_path("/run", id=latest["run_id"]).text) == latest["badge_eligible"]
    assert badge == "ship" or not latest["badge_eligible"]
    return badge


@pytest.fixture
def release_helpers(project, store_location):
    def configure_target(**target):
        declarations = {"models": "none", "retrieval": "none", "privacy": PUBLIC_PRIVACY}
        project.write_config({"python": "app:answer", "retries": 0, **target}, **declarations)

    def run_release(expected_code):
        project.commit_all()
        result = project.run_suite("--mode", "production", "--passes", 1)
        assert result.exit_code == expected_code, result.output

    project.write_default_files()
    configure_target()
    run_release(0)
    return configure_target, run_release


@pytest.mark.slow
def test_failed_production_evaluation_sets_status_not_evaluated(
    project, store, store_location, release_helpers
):
    configure_target, run_release = release_helpers
    with serve_dashboard(store_location) as url:
        assert get_consistent_label(url) == "ship"
        project.write_file("app.py", "raise KeyError")
        assert project.run_suite().exit_code == 2
        assert get_status_label(store) == "ship"
        run_release(2)
        assert get_consistent_label(url) == "not evaluated"
        commit = project.run_git("rev-parse", "--short=7", "HEAD")
        standing = project.run_cli("history").stdout.partition("Runs")[0]
        assert re.search(rf"not evaluated .* {commit}\s.*on [\d-]+: the target cannot start", standing)
        assert f"Failed at <code>{commit}" in requests.get(url).text
        project.write_app()
        assert project.run_suite().exit_code == 0
        assert get_status_label(store) == get_status_label(store, suite="default") == "not evaluated"
        run_release(0)
        assert get_consistent_label(url) == "ship"
    configure_target(timeuot=1)
    run_release(2)
    assert get_status_label(store) == "not evaluated"
    configure_target(id="new", timeuot=1)
    run_release(2)
    assert get_status_label(store, "new") == "not evaluated"


@pytest.mark.slow
def test_renamed_target_keeps_its_runs(project, store_location, release_helpers):
    configure_target, run_release = release_helpers
    configure_target(name="Support bot")
    project.write_app(wrong=range(10))
    run_release(1)
    with serve_dashboard(store_location) as url:
        assert get_consistent_label(url) == get_consistent_label(url, "Support bot") == "block"
        assert "Support bot" in requests.get(url).text
    assert len(json.loads(project.run_cli("history", "bot", "--json").stdout)) == 2


def test_unevaluated_run_keeps_block_and_affects_only_its_candidate(store, add_run):
    add_run("ship", days_ago=2, release_candidate="v1")
    add_run("block", days_ago=1, release_candidate="v2")
    store.record_unevaluated(UnevaluatedRun("bot", "bot", "", "v3"))
    labels = [get_status_label(store, release_candidate=candidate) for candidate in (None, "v1", "v2", "v3")]
    assert labels == ["block", "ship", "block", "not evaluated"]
    # Like a resumed run, this one starts before the failure and ends after it.
    add_run("ship", days_ago=0.5)
    assert get_status_label(store) == "ship"


def test_status_becomes_waiver_expired_after_expiry_date(project, store, store_location, add_run):
    def build_waiver(days):
        expiry_date = datetime.now(UTC).date() + timedelta(days=days)
        return {"gate": "ndcg@10", "reason": "Reindexing", "owner": "search", "expires": expiry_date}

    add_run(0.3, gates=GATES[:1], waivers=[build_waiver(0), build_waiver(2)], days_ago=25, target="cat")
    assert [get_status_label(store, "cat", days_ahead) for days_ahead in (2, 3)] == ["ship", "waiver expired"]
    add_run(0.9, gates=GATES[:1], waivers=[build_waiver(-20)], days_ago=25, target="dog")
    assert get_status_label(store, "dog") == "ship"

    path = add_run(0.3, gates=GATES[:1], waivers=[build_waiver(-20)], days_ago=25).path
    assert get_status_label(store) == "waiver expired"
    assert "waiver expired" in project.run_cli("report", path, "--format", "shields").stdout
    verify_result = project.run_cli("verify", path, "--require-mode", "production")
    assert (verify_result.exit_code, "the waiver of ndcg@10 has expired" in verify_result.stderr) == (1, True)


def extract_v1_store(directory):
    (path := directory / "store").write_bytes(
        gzip.decompress((V1_FIXTURE_DIRECTORY / "store.sqlite3.gz").read_bytes())
    )
    return path


def test_migration_backfills_v1_waiver_expiry_from_stored_policy(tmp_path):
    with SQLiteObservabilityStore(extract_v1_store(tmp_path)) as store:
        (expiry_date,) = (
            check["waived_until"]
            for check in latest_ragops_summary(store, "bot")["checks"]
            if check["waived_until"]
        )
    assert expiry_date in (V1_FIXTURE_DIRECTORY / "bundle/policy.yaml").read_text()


def test_approval_does_not_expire_like_waiver(store, tmp_path):
    now = datetime.now(UTC)
    approval = Approval(approver="owner", head_sha="b" * 40, via="review", approved_at=now, checks=["f1"])
    record_bundle(store, recompute_verdict(make_run(tmp_path, "review"), [approval], tmp_path / "approved"))
    assert get_status_label(store, days_ahead=20) == "ship"


def test_migration_does_not_treat_v1_approval_as_waiver(tmp_path):
    path = extract_v1_store(tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        replacement = ['"reason": "', '"reason": "approved by owner for bbbbbbb: ']
        connection.execute("UPDATE scorecards SET document = replace(document, ?, ?)", replacement)
    with SQLiteObservabilityStore(path) as store:
        migrated = store.latest_scorecard("bot")
    assert "waived" in [check.status for check in migrated.checks]
    assert list_expired_waivers(migrated, datetime.max.replace(tzinfo=UTC)) == []


def test_v1_records_stay_intact_when_stored_via_python_api(store):
    bundle = V1_FIXTURE_DIRECTORY / "bundle"
    store.record_manifest(RAGRunManifest.model_validate_json((bundle / "manifest.json").read_bytes()))
    store.record_scorecard(ReadinessScorecard.model_validate_json((bundle / "scorecard.json").read_bytes()))
    assert latest_ragops_summary(store, "bot")["intact"]


@pytest.mark.slow
def test_local_dirty_or_pull_request_run_never_improves_status(store, add_run):
    rng, labels_by_severity = random.Random(3), ["ship", "unreleased", "review", "block"]
    non_release_options = [{"mode": "local"}, {"source_control": DIRTY}, {"source_control": PULL_REQUEST}]
    seen_labels = set()
    for step in range(40):
        target, previous_label = f"t{step % 5}", get_status_label(store, f"t{step % 5}")
        run_options = rng.choice([{}, *non_release_options]) if step >= 5 else {}
        quality = rng.choice(["ship", "ship", "review", "block"])
        add_run(quality, days_ago=20 - step / 2, suite=rng.choice("ab"), target=target, **run_options)
        if run_options:
            assert labels_by_severity.index(get_status_label(store, target)) >= labels_by_severity.index(
                previous_label
            )
            seen_labels.add(previous_label)
    assert {"ship", "review", "block"} <= seen_labels


@pytest.mark.slow
def test_scorecard_file_wording_is_exported_but_never_displayed(project, store, store_location, tmp_path):
    bundle = make_run(tmp_path, "block", mode="local")
    edit_json(
        bundle.path / "scorecard.json",
        lambda scorecard: scorecard.update(reason="all is well", labels=["audited"]),
    )
    rehash_bundle(bundle.path)
    assert project.run_cli("store", "add", bundle.path).exit_code == 0
    summary, run_id = latest_ragops_summary(store, "bot"), bundle.manifest.run_id
    assert (summary["reason"], summary["labels"]) == (bundle.scorecard.reason, bundle.scorecard.labels)
    assert summary["verified"]
    with serve_dashboard(store_location) as url:
        for path in ("/", "/target?name=bot", f"/run?id={run_id}"):
            assert not re.search("all is well|audited", requests.get(url + path).text)
    exported = project.run_cli("store", "export", run_id, "--out", "out").bundle
    assert all(file.read_bytes() == (exported / file.name).read_bytes() for file in bundle.path.iterdir())


@pytest.mark.parametrize("eval_overrides", [{"selection": True}, {"variant": "cheap"}])
def test_selection_or_variant_manifest_is_refused(store, tmp_path, eval_overrides):
    manifest = make_run(tmp_path).manifest
    with pytest.raises(RefusalError, match="was not stored"):
        store.record_manifest(
            manifest.model_copy(update={"eval": manifest.eval.model_copy(update=eval_overrides)})
        )


@pytest.mark.slow
@pytest.mark.parametrize("corruption_sql", ["'{'", "replace(document, 'passed', 'failed')"])
def test_corrupted_run_counts_as_block_and_other_runs_are_listed(
    store, store_location, add_run, corruption_sql
):
    intact_run_id, corrupted_run_id = (add_run(days_ago=days).manifest.run_id for days in (2, 1))
    with store.database.write() as connection:
        connection.execute(
            text(f"UPDATE scorecards SET document = {corruption_sql} WHERE run_id = '{corrupted_run_id}'")
        )
    with serve_dashboard(store_location) as url:
        assert get_consistent_label(url) == "not intact"
        run_links = re.findall(r'<a class="(\w+)" href="/run\?id=([\w-]+)', requests.get(url).text)
        assert run_links == [("ship", intact_run_id), ("block", corrupted_run_id)]
        assert intact_run_id in requests.get(f"{url}/target?name=bot").text


def test_retired_config_stops_counting_until_it_runs_again(project, store, add_run):
    add_run("block", config="old.yaml", days_ago=2)
    store.record_unevaluated(UnevaluatedRun("bot", "bot", "old.yaml"))
    add_run(config="new.yaml", days_ago=1)
    assert get_status_label(store) == "block"
    assert "Did you mean 'old.yaml'?" in project.run_cli("store", "retire", "bot", "old.yml").stderr
    assert project.run_cli("store", "retire", "nobody", "old.yaml").exit_code == 2
    assert project.run_cli("store", "retire", "bot", "old.yaml").exit_code == 0
    assert get_status_label(store) == "ship"
    project.run_cli("store", "retire", "bot", "new.yaml")
    assert get_status_label(store) == "no evidence"
    add_run("block", config="old.yaml")
    assert get_status_label(store) == "block"
