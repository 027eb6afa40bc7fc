import json
import random
from datetime import datetime, timedelta
from xml.etree import ElementTree

import pytest

from raghelm_action.observability import latest_ragops_summary
from raghelm_action.observability.runs import RunFilter
from raghelm_action.reports.badge import Badge
from raghelm_action.storage import database
from raghelm_action.workflows.history import build_target_badge
from raghelm_action.workflows.store import RunStoreAdapter, open_store
from tests.support.run_factory import PUBLIC_PRIVACY, make_run


def get_badge_message(store, target="bot", **scope):
    return build_target_badge(store, RunFilter(target_name=target, **scope)).message


@pytest.mark.parametrize(
    ("run_options", "message", "color"),
    [
        ({}, "ship", "brightgreen"),
        ({"days_ago": 29.9}, "ship", "brightgreen"),
        ({"quality": "block"}, "block", "red"),
        ({"quality": "review"}, "review", "orange"),
        ({"days_ago": 30.1}, "stale", "lightgrey"),
        ({"days_ago": -1}, "misdated", "lightgrey"),
        ({"mode": "staging"}, "staging only", "lightgrey"),
        ({"mode": "demo"}, "demo only", "lightgrey"),
        ({"privacy": PUBLIC_PRIVACY | {"public_safe": None}}, "not public", "lightgrey"),
        ({"privacy": PUBLIC_PRIVACY | {"contains_private_customer_data": True}}, "not public", "lightgrey"),
    ],
)
def test_bundle_badge_has_expected_message_and_color(project, run_options, message, color):
    path = make_run(project.path, **run_options).path
    shields = json.loads(project.run_cli("report", path, "--format", "shields").stdout)
    assert shields == {
        "schemaVersion": 1,
        "label": "raghelm (suite golden)",
        "message": message,
        "color": color,
    }
    svg = ElementTree.fromstring(project.run_cli("report", path, "--format", "badge").stdout)
    assert svg.get("aria-label") == f"raghelm (suite golden): {message}"


@pytest.mark.slow
def test_older_ship_does_not_mask_newer_production_failure(store, add_run, tmp_path):
    add_run("ship", days_ago=5, release_candidate="v1")
    add_run("block", days_ago=4, mode="staging")
    assert get_badge_message(store) == "ship"
    add_run("block", days_ago=3, release_candidate="v2", privacy=PUBLIC_PRIVACY | {"public_safe": False})
    add_run("ship", days_ago=2, mode="local")
    add_run("ship", days_ago=6)
    assert (get_badge_message(store), get_badge_message(store, release_candidate="v1")) == ("block", "ship")
    add_run("ship", days_ago=1)
    assert get_badge_message(store) == "ship"
    store.record_scorecard(make_run(tmp_path).scorecard)
    assert get_badge_message(store) == get_badge_message(store, suite="golden") == "not intact"


@pytest.mark.slow
def test_passing_suite_does_not_mask_failed_suite_unless_retired(store, add_run):
    add_run("block", days_ago=40, suite="retired")
    add_run("ship", days_ago=1)
    assert get_badge_message(store) == "ship"
    failed_run = add_run("block", days_ago=2, suite="safety")
    assert (get_badge_message(store), get_badge_message(store, suite="golden")) == ("block", "ship")
    summary = latest_ragops_summary(store, "bot")
    assert (summary["decision"], summary["badge_eligible"]) == ("ship", False)
    assert failed_run.manifest.run_id in summary["badge_blockers"][0]


@pytest.mark.slow
@pytest.mark.parametrize("decision", ["block", "review"])
def test_failed_suite_of_another_config_does_not_retire_by_age(store, add_run, decision):
    add_run(decision, days_ago=50, suite="safety", config="safety.yaml")
    add_run("ship", days_ago=1)
    assert get_badge_message(store) == decision
    add_run("ship", days_ago=40, suite="safety", config="safety.yaml")
    assert get_badge_message(store) == "ship"


@pytest.mark.slow
def test_badge_matches_reference_model_in_any_insertion_order(store, add_run):
    rng, stored_runs = random.Random(7), []
    ship_count = 0
    for days_ago in rng.sample(range(1, 45), 25):
        run = {
            "quality": rng.choice(["ship", "ship", "ship", "review", "block"]),
            "days_ago": days_ago + 0.5,
            "suite": rng.choice("ab"),
            "mode": rng.choice(["production", "production", "staging"]),
        }
        for target in ("all", f"few-{days_ago % 5}"):
            add_run(**run, target=target, cases=4)
            stored_runs.append(run | {"target": target})
            production_runs = [
                entry for entry in stored_runs if (entry["target"], entry["mode"]) == (target, "production")
            ]
            newest_by_suite = {
                entry["suite"]: entry
                for entry in sorted(production_runs, key=lambda entry: -entry["days_ago"])
            }
            unexpired_decisions = [
                entry["quality"] for entry in newest_by_suite.values() if entry["days_ago"] < 30
            ]
            assert (get_badge_message(store, target) == "ship") == (set(unexpired_decisions) == {"ship"})
            ship_count += set(unexpired_decisions) == {"ship"}
    assert 5 < ship_count < 45


def test_badge_escapes_release_candidate_name():
    name = '"><script>x</script>&\x00\ufffe'
    svg = ElementTree.fromstring(Badge("ship", name).to_svg())
    assert {element.tag.rpartition("}")[2] for element in svg.iter()} == {
        "svg",
        "title",
        "rect",
        "path",
        "g",
        "text",
    }
    assert svg.get("aria-label") == 'raghelm "><script>x</script>&  : ship'


def test_ship_from_fast_clock_does_not_outrank_later_failure(store, add_run):
    future_run = add_run("ship", days_ago=-0.02)
    assert latest_ragops_summary(store, "bot")["previous"] is None
    add_run("block")
    assert get_badge_message(store) == get_badge_message(store, suite="golden") == "block"
    assert latest_ragops_summary(store, "bot")["previous"]["run_id"] == future_run.manifest.run_id


def test_failure_from_slow_clock_is_ordered_by_database_clock(postgres_location, tmp_path, monkeypatch):
    class SlowDatetime(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(days=1)

    monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", postgres_location)
    record_run = RunStoreAdapter(tmp_path).record_run
    record_run(make_run(tmp_path, "ship", days_ago=0.01))
    monkeypatch.setattr(database, "datetime", SlowDatetime)
    record_run(make_run(tmp_path, "block", days_ago=1))
    with open_store() as store:
        assert get_badge_message(store) == "block"


def test_passing_pull_request_run_does_not_clear_failure(store, add_run):
    add_run("block", days_ago=1)
    add_run("ship", source_control={"git_sha": "a" * 40, "head_sha": "b" * 40, "dirty": False})
    assert get_badge_message(store) == "block"
