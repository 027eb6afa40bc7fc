"""A series is one config in one mode. The pages, the API and `history` agree on it and on the standing."""

import html
import json
import re

import pytest
import requests
from sqlalchemy import text

from raghelm_action.contracts.store import UnevaluatedRun
from raghelm_action.observability import latest_ragops_summary
from raghelm_action.observability.runs import RunFilter
from raghelm_action.workflows.history import build_target_badge
from tests.support.dashboard import fetch_page_text, serve_dashboard
from tests.support.database import sqlite_only
from tests.support.run_factory import GATES, PUBLIC_PRIVACY

PULL_REQUEST = {"git_sha": "a" * 40, "head_sha": "b" * 40, "dirty": False}


def read_history_text(project, *args):
    return " ".join(project.run_cli("history", *args).stdout.split())


def find_links(url, path, pattern):
    links = map(html.unescape, re.findall(r'href="([^"]+)"', requests.get(url + path).text))
    return [link for link in links if re.match(pattern, link)]


def get_badge(store, **scope):
    badge = build_target_badge(store, RunFilter(target_name="bot", **scope))
    return badge.label, badge.message


@pytest.mark.slow
@sqlite_only
def test_privacy_restricts_only_the_badge(project, store, store_location, add_run):
    add_run(privacy=PUBLIC_PRIVACY | {"public_safe": False}, days_ago=1, suite="private")
    add_run()
    add_run(target="cat", days_ago=31)
    with serve_dashboard(store_location) as url:
        cards = re.findall(r'class="card target (\w+)"', requests.get(url).text)
        assert cards == ["skipped", "ship"]
        assert "not public" not in fetch_page_text(url, "/target?name=bot")
    assert get_badge(store) == ("raghelm", "not public")
    assert not latest_ragops_summary(store, "bot")["badge_eligible"]
    assert "ship bot private production" in read_history_text(project)


@pytest.mark.slow
@pytest.mark.parametrize(
    "other_options", [{"config": "b.yaml"}, {"mode": "local"}, {"source_control": PULL_REQUEST}]
)
@sqlite_only
def test_run_of_another_config_mode_or_branch_hides_no_drop(
    project, store, store_location, add_run, other_options
):
    options = {"config": "a.yaml", "mode": "staging"}
    first_run = add_run(0.9, days_ago=2, **options)
    add_run(0.7, days_ago=1, **options | other_options)
    last_run = add_run(0.7, **options)
    assert latest_ragops_summary(store, "bot")["previous"]["run_id"] == first_run.manifest.run_id
    assert re.search(r"\(a.yaml\) in staging [^(]* ndcg@10 0.700 -0.200 ", read_history_text(project))
    with serve_dashboard(store_location) as url:
        assert "-0.200 since the previous run" in fetch_page_text(url, "/target?name=bot")
        assert "f1 0.900 0.700 -0.200, worse" in fetch_page_text(url, f"/run?id={last_run.manifest.run_id}")


@pytest.mark.slow
@sqlite_only
def test_links_keep_the_filter(project, store_location, add_run):
    for days_ago, config in enumerate(["a.yaml", "b.yaml", "a.yaml"]):
        add_run(0.7 + days_ago / 10, days_ago=days_ago, config=config, release_candidate="v1")
    assert len(json.loads(project.run_cli("history", "--config", "a.yaml", "--json").stdout)) == 2
    query = "suite=golden&config=a.yaml&mode=production&release_candidate=v1"
    with serve_dashboard(store_location) as url:
        run_links = set(find_links(url, f"/target?name=bot&{query}", "/run"))
        assert len(run_links) == 2
        links = [link for path in run_links for link in find_links(url, path, "/(run|target|case)")]
        assert {link.partition("?")[0] for link in links} == {"/run", "/target", "/case"}
        assert all(link.endswith(query) for link in [*run_links, *links])
        badge = requests.get(f"{url}/badge.json?target_name=bot&{query}").json()
        assert badge["label"] == "raghelm v1 (suite golden, a.yaml)"


@pytest.mark.slow
@sqlite_only
def test_candidate_is_not_green_until_it_has_run_every_suite(project, store, add_run):
    add_run(days_ago=50, suite="retired")
    add_run(days_ago=40, suite="safety", release_candidate="v2")
    add_run("block", days_ago=2, suite="safety", release_candidate="v1")
    add_run(days_ago=1, release_candidate="v2")
    assert get_badge(store, release_candidate="v2") == ("raghelm v2", "missing suite safety")
    assert get_badge(store, release_candidate="v2", suite="golden") == ("raghelm v2 (suite golden)", "ship")
    assert get_badge(store, release_candidate="v1")[1] == "block"
    assert get_badge(store, release_candidate="v9")[1] == "no evidence"
    reason = "v2 has no current production run of safety, whose standing is block"
    assert latest_ragops_summary(store, "bot", "v2")["badge_blockers"] == [reason]
    assert reason in read_history_text(project, "--release-candidate", "v2")
    add_run(suite="safety", release_candidate="v2")
    assert get_badge(store, release_candidate="v2")[1] == "ship"
    store.record_unevaluated(UnevaluatedRun("bot", "bot", "new.yaml"))
    assert get_badge(store, release_candidate="v2")[1] == "missing suite new.yaml"


def test_history_shows_standing_with_commit_and_cause(project, store, add_run):
    commit = add_run(days_ago=31).manifest.source_control.git_sha[:7]
    store.record_unevaluated(UnevaluatedRun("new", "new", "a.yaml", None, "c" * 40, "the target is down"))
    output = read_history_text(project)
    assert re.search(
        rf"stale bot golden production {commit} it is from \S+ past its policy's max_age", output
    )
    assert re.search("not evaluated new a.yaml production ccccccc .*: the target is down", output)
    assert "not evaluated" in read_history_text(project, "new")
    standing = json.loads(project.run_cli("history", "--json").stdout)[0]["standing"]
    assert (standing["status"], standing["suites"][0]["commit"]) == ("stale", commit)


@pytest.mark.slow
@sqlite_only
def test_frequent_runs_of_one_suite_do_not_hide_another(project, store_location, add_run, monkeypatch):
    monkeypatch.setattr("raghelm_action.server.dashboard._RUNS_PER_PAGE", 2)
    add_run("block", days_ago=9, suite="safety")
    for days_ago in range(3):
        add_run(days_ago=days_ago)
    with serve_dashboard(store_location) as url:
        assert re.search(
            "Gates of suite safety .* ndcg@10 block 0.300", fetch_page_text(url, "/target?name=bot")
        )
    assert "Trends of bot, suite safety" in read_history_text(project, "--limit", 2)


@pytest.mark.slow
@sqlite_only
def test_truncated_case_lists_link_to_every_case(project, store_location, add_run, monkeypatch):
    monkeypatch.setattr("raghelm_action.server.dashboard._CASES_PER_PAGE", 40)
    options = {"cases": 60, "gates": [GATES[0] | {"max_regression": 0.1}]}
    baseline = add_run(0.9, days_ago=2, **options)
    add_run(0.8, days_ago=1, **options)
    bundle = add_run(0.3, baseline=baseline, **options)
    for format_name in ("text", "markdown", "html"):
        report = project.run_cli("report", bundle.path, "--format", format_name).stdout
        assert re.search(r"And \d+ more, which (`|<code>)raghelm view", report)
    run_id = bundle.manifest.run_id
    with serve_dashboard(store_location) as url:
        list_links = find_links(url, f"/run?id={run_id}", "/cases")
        assert [link.partition("&")[2] for link in list_links] == [
            "list=worse",
            "list=worst",
            "list=worse&against=previous",
        ]
        for link in list_links:
            (next_link,) = find_links(url, link, "/cases")
            case_links = [*find_links(url, link, r"/case\?"), *find_links(url, next_link, r"/case\?")]
            assert len(case_links) == len(set(case_links)) == 60
        assert "case-0 ndcg@10 0.603 0.005" in fetch_page_text(url, list_links[2])


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["scorecards SET document = '{'", "manifests SET outline = '{'"])
def test_commands_on_page_of_damaged_run_repair_it(project, store, store_location, add_run, statement):
    run_id = add_run(days_ago=1).manifest.run_id
    (stored_run,) = store.list_runs(RunFilter(), 9)
    with store.database.write() as connection:
        connection.execute(text(f"UPDATE {statement}"))
    assert get_badge(store)[1] == "not intact"
    with serve_dashboard(store_location) as url:
        commands = re.findall(r"raghelm (store [^<\n]+)", requests.get(f"{url}/run?id={run_id}").text)
    assert [project.run_cli(*command.split()).stdout.split()[0] for command in commands] == [
        "Evidence:",
        "Repaired:",
    ]
    assert store.list_runs(RunFilter(), 9) == [stored_run]
    assert len(store.list_traces(run_id)) == 10


def test_store_add_repairs_damaged_files(project, store, add_run):
    bundle = add_run()
    with store.database.write() as connection:
        connection.execute(text("UPDATE file_contents SET zstd = :content"), {"content": b"damaged"})
    export_arguments = ("store", "export", bundle.manifest.run_id, "--out", "out")
    assert "raghelm store add" in project.run_cli(*export_arguments).stderr
    assert "Repaired" in project.run_cli("store", "add", bundle.path).stdout
    assert project.run_cli(*export_arguments).exit_code == 0
