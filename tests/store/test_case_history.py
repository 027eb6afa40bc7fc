"""`history --case` and the page of a case."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
import requests

from raghelm_action.contracts.case import derive_case_id
from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.observability.change_point import find_last_change
from tests.store.test_records import read_traces
from tests.store.test_target_status import extract_v1_store
from tests.support.dashboard import fetch_page_text, serve_dashboard
from tests.support.database import sqlite_only
from tests.support.project import make_numbered_cases
from tests.support.run_factory import make_run


def read_case_history(project, case_id, *args):
    result = project.run_cli("history", "--case", case_id, "--json", *args)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_change(project, case_id, *args):
    (series,) = read_case_history(project, case_id, *args)
    return series["findings"][0]["change"]


@pytest.mark.slow
def test_history_and_page_name_the_commit_that_changed_a_case(project, store_location):
    def commit_and_run():
        commit = project.commit_all()
        project.run_suite("--passes", 1)
        return commit

    project.write_default_files(cases=4)
    good_commit = commit_and_run()
    # Uncommitted changes are listed, and are not a change of any commit.
    project.write_app(wrong=[0, 1])
    project.run_suite("--passes", 1)
    project.write_app(wrong=[1])
    bad_commit = commit_and_run()
    cases = make_numbered_cases(4)
    cases[2]["expected_answer"] = "another answer"
    project.write_file("cases.jsonl", cases)
    edit_commit = commit_and_run()

    change = get_change(project, "c1", "--limit", 1)
    assert [change[key] for key in ("before", "after", "previous_git_sha", "git_sha", "cause")] == [
        1,
        0,
        good_commit,
        bad_commit,
        None,
    ]
    assert [get_change(project, "c2")[key] for key in ("git_sha", "cause")] == [edit_commit, "case_edited"]
    assert "exact_match has not changed in 3 runs" in project.run_cli("history", "--case", "c0").stdout
    sentence = f"exact_match fell from 1.000 to 0.000 at {bad_commit[:7]}"
    assert sentence in project.run_cli("history", "bot", "--case", "c1").stdout
    result = project.run_cli("history", "--case", "cc1")
    assert (result.exit_code, "Did you mean 'c1'?" in result.stderr) == (2, True)
    with serve_dashboard(store_location) as url:
        assert sentence in fetch_page_text(url, "/case?name=bot&id=c1")
        assert "Did you mean 'c1'?" in fetch_page_text(url, "/case?name=bot&id=cc1")
        assert requests.get(f"{url}/case?name=bot&id=c1&mode=staging").status_code == 404


@pytest.mark.slow
@sqlite_only
def test_change_names_an_error_or_drift_as_its_cause(project, store_location):
    project.write_default_files(cases=2).write_file(
        "app.py",
        """
        import os

        def answer(query):
            if query.endswith("1") and "OUTAGE" in os.environ:
                raise RuntimeError
            return "wrong" if "OUTAGE" in os.environ else query.replace("q", "a")
        """,
    )
    project.commit_all()
    for env in ({}, {"OUTAGE": "1"}):
        project.run_suite("--passes", 1, env=env)
    changes = [get_change(project, case_id) for case_id in ("c0", "c1")]
    assert [(change["after"], change["cause"]) for change in changes] == [(0, "same_commit"), (0, "error")]


def test_case_history_keeps_series_and_targets_apart(project, add_run):
    add_run("block", days_ago=4, target="cat")
    add_run(days_ago=3)
    add_run("block", days_ago=2, mode="staging")
    add_run(0.8, days_ago=1, method="other")
    all_series = read_case_history(project, "case-5")
    assert [(series["target_name"], series["mode"], len(series["runs"])) for series in all_series] == [
        ("bot", "production", 2),
        ("bot", "staging", 1),
    ]
    changes = {finding["metric"]: finding["change"] for finding in all_series[0]["findings"]}
    assert changes["exact_match"] is None
    assert (changes["ndcg@10"]["cause"], changes["f1"]["cause"]) == (None, "metric_changed")
    assert read_case_history(project, "case-5", "cat")[0]["runs"][0]["scores"]["exact_match"] == [0]


@pytest.mark.slow
@sqlite_only
def test_derived_id_finds_runs_from_before_it_was_keyed(project, store):
    cases = [{"query": "q0", "expected_answer": "a0"}]
    project.write_default_files().write_file("cases.jsonl", cases)
    project.commit_all()
    keyed_id, unkeyed_id = project.run_suite().traces[0]["case_id"], derive_case_id("q0")
    old_run = make_run(project.path.parent, days_ago=1, suite="default", config="raghelm.yaml", mode="local")
    store.record_manifest(old_run.manifest)
    store.record_scorecard(old_run.scorecard)
    store.record_trace(read_traces(old_run.path)[0].model_copy(update={"case_id": unkeyed_id}))
    assert keyed_id != unkeyed_id
    for name in (keyed_id, unkeyed_id, "q0"):
        assert len(read_case_history(project, name)[0]["runs"]) == 2


def test_migration_skips_damaged_trace(tmp_path):
    path = extract_v1_store(tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE traces SET document = '{' WHERE rowid = 1")
    with SQLiteObservabilityStore(path), closing(sqlite3.connect(path)) as connection:
        query = "SELECT count(*) FROM traces WHERE trace_id NOT IN (SELECT trace_id FROM case_scores)"
        assert connection.execute(query).fetchone() == (1,)


@pytest.mark.parametrize(
    ("scores_by_run", "expected_index"),
    [
        ([], None),
        ([[1], [0]], 1),
        ([[1], [0], [0], [1], [1]], 3),
        ([[1], [0], [1], [0], [1], [0]], None),
        ([[1, 1], [1, 0], [1, 1], [1, 1], [1, 1], [1, 0]], None),
        ([[1, 1], [1, 0], *[[1, 1]] * 9, [0, 0]], 11),
    ],
)
def test_last_change_of_short_series(scores_by_run, expected_index):
    change = find_last_change(scores_by_run)
    assert (change and change.run_index) == expected_index


def test_flaky_case_has_no_change_until_its_pass_rate_shifts():
    rng = random.Random(1)

    def sample_runs(pass_rate):
        return [[float(rng.random() < pass_rate)] for _ in range(30)]

    false_changes = [find_last_change(sample_runs(0.7) + sample_runs(0.7)) for _ in range(200)]
    changes = [find_last_change(sample_runs(0.85) + sample_runs(0.1)) for _ in range(200)]
    assert sum(map(bool, false_changes)) <= 6
    assert sum(bool(change) and abs(change.run_index - 30) <= 3 for change in changes) >= 170
