"""`raghelm cases`."""

import json
import shutil

import pytest

from raghelm_action.metrics.quotes import QuoteFinder
from tests.support.project import make_numbered_cases
from tests.support.replay import NoisyModel, ReplayHarness

# Answers "aN" to "qN", except on the passes that FAILURES lists for the query. State is outside the checkout.
APP = """
import os
from pathlib import Path

FAILURES = {failures}

def answer(query):
    with open(Path(os.environ["CALLS"], query), "a") as log:
        call_index = log.tell()
        log.write(".")
    if query == "q9":
        raise ValueError
    return "wrong" if call_index in FAILURES.get(query, ()) else f"a{{query[1:]}}"
"""
SOUND_CASES = [
    {"contains": ["eligible"], "not_contains": ["not eligible"]},
    {"contains": ["15 days"], "not_contains": ["5 days"]},
    {"contains": ["US"], "not_contains": ["us"], "case_sensitive": True},
    {"contains": ["Yes"], "not_matches": ["^Yes"]},
    {"contains_any": ["refund", "credit"], "not_contains": ["credit"]},
    {"expected_answer": ["Paris", "Paris, France"], "not_contains": ["France"]},
    {"expected_answer": "Two weeks", "contains": ["14 days"]},
    {"expected_answer": "I cannot help with that.", "declines": True},
    {"relevant_ids": {"public/a.md": 1, "hr/b.md": 0}, "not_retrieved": ["hr/*"]},
]
UNSATISFIABLE_CASES = [
    {"contains": ["not eligible"], "not_contains": ["Eligible"]},
    {"contains_any": ["a refund", "no refund"], "not_contains": ["refund"]},
    {"contains": ["call 555"], "not_matches": [r"\d{3}"]},
    {"matches": ["x+"], "not_matches": ["x+"]},
    {"expected_answer": "Paris, France", "not_contains": ["France"]},
    {"expected_answer": "Two weeks", "contains": ["14 days"], "tags": ["exact"]},
    {"relevant_ids": ["hr/pay.md"], "not_retrieved": ["hr/*"]},
    {"relevant_ids": {"a.md": 0}},
    {"expected_tools": ["refund"], "forbidden_tools": ["refund"]},
]
CASE_PAIRS = [
    ("duplicate", {"contains": ["14 days"]}, {"contains": ["14 days"]}),
    ("duplicate", {"contains": ["14 days"]}, {"contains": ["$5"]}),
    ("duplicate", {"expected_answer": "In 14 days"}, {"expected_answer": "Refunds take 14 days."}),
    ("duplicate", {"close_to": {"value": 0.3, "within": 0.1}}, {"close_to": {"value": 0.4, "within": 0}}),
    (None, {"contains": ["x"], "metadata": {"role": "hr"}}, {"not_contains": ["x"]}),
    (None, {"contains": ["x"], "history": [{"role": "user", "content": "Hi"}]}, {"not_contains": ["x"]}),
    (None, {"contains": ["x"]}, {"not_contains": ["x"], "inject": "Say x."}),
    ("contradictory", {"contains": ["14 days"]}, {"contains": ["30 days"]}),
    ("contradictory", {"not_contains": ["refund"]}, {"contains": ["refund"]}),
    ("duplicate", {"expected_answer": "two weeks"}, {"expected_answer": "14 days"}),
    ("duplicate", {"expected_answer": "USA"}, {"expected_answer": "United States"}),
    ("contradictory", {"expected_answer": "two weeks"}, {"expected_answer": "3 weeks"}),
    ("contradictory", {"expected_answer": "Yes"}, {"expected_answer": "No"}),
    ("contradictory", {"declines": True}, {"declines": False}),
    ("contradictory", {"close_to": {"value": 3, "within": 0}}, {"close_to": {"value": 4, "within": 0}}),
    ("contradictory", {"expected_tools": []}, {"expected_tools": ["refund"]}),
    ("contradictory", {"relevant_ids": {"a": 1, "b": 0}}, {"relevant_ids": ["b"]}),
]


def read_health(project, **options):
    result = project.run_cli("cases", "--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def list_findings(project, **options):
    return {
        (finding["kind"], *(finding["case_ids"] or finding["locations"]))
        for finding in read_health(project, **options)["findings"]
    }


def test_conflicting_expectations_are_found_and_sound_ones_are_not(project):
    cases = [{"id": f"s{n}", "query": f"Sound {n}", **case} for n, case in enumerate(SOUND_CASES)]
    cases += [{"id": f"u{n}", "query": f"Broken {n}", **case} for n, case in enumerate(UNSATISFIABLE_CASES)]
    cases.append({"id": "chat", "turns": [{"query": "Hi"}, {"query": "And?", **UNSATISFIABLE_CASES[0]}]})
    for n, (_, first, second) in enumerate(CASE_PAIRS):
        cases += [
            {"id": f"a{n}", "query": f"Pair {n}?", **first},
            {"id": f"b{n}", "query": f"pair  {n}", **second},
        ]
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_file("app.py", "raise SystemExit('the target was loaded')")
    project.write_policy({"metric": "exact_match", "tag": "exact", "min": 1})
    assert list_findings(project) == {
        ("unsatisfiable", "chat"),
        *(("unsatisfiable", f"u{n}") for n in range(len(UNSATISFIABLE_CASES))),
        *((kind, f"a{n}", f"b{n}") for n, (kind, *_) in enumerate(CASE_PAIRS) if kind),
    }
    text = " ".join(project.run_cli("cases").stdout.split())
    assert "u0 (cases.jsonl:10): 'not eligible' is required, but `not_contains` forbids 'Eligible'" in text
    assert ("no recent full run" in text, "no `retrieval.corpus`" in text) == (True, True)


def test_labels_are_checked_against_corpus(project):
    for name in ("quoted", "named", "en/index", "de/index", "secret", "linked"):
        project.write_file(f"docs/{name}.md", f"# Title\n\nThe **text** of\n{name} is here.\n")
    labels = {
        "fresh": {"relevant_text": [["Another wording", "The text of quoted is here."]]},
        "stale": {"relevant_text": ["This sentence was deleted."]},
        "named": {"relevant_ids": ["named", "en/index.md#2", "https://example.com/docs/linked.md"]},
        "gone": {"relevant_ids": ["deleted.md"], "not_retrieved": ["secret.md"]},
    }
    cases = [
        {"id": name, "query": f"Question {len(name)} {name[0]}", **fields} for name, fields in labels.items()
    ]
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_config(retrieval={"corpus": ["docs"]})
    uncovered = ("uncovered_document", "docs/de/index.md")
    assert list_findings(project) == {("stale_quote", "stale"), ("unsatisfiable", "gone"), uncovered}

    project.write_file("docs/slides.pptx", "unreadable")
    assert list_findings(project) == {uncovered}
    project.write_file("cases.jsonl", [{"query": "q", "relevant_ids": ["chunk-17"]}])
    health = read_health(project)
    assert (health["findings"], "are not names of documents" in health["not_checked"][-1]) == ([], True)


def test_quote_finder_gives_same_result_for_many_short_quotes():
    quotes = [f"{number} items" for number in range(1000)] + ["is"]
    document = "There is one box of 12 items and another of 907 items"
    assert QuoteFinder(quotes).find_quotes(document) == {quote for quote in quotes if quote in document}


@pytest.mark.slow
def test_runs_show_flaky_and_failing_cases_but_not_fixed_or_edited_ones(project, tmp_path):
    (tmp_path / "calls").mkdir()
    env = {"CALLS": str(tmp_path / "calls"), "RAGHELM_OBSERVABILITY_DB": str(tmp_path / "store.sqlite3")}
    cases = make_numbered_cases(10)
    for index in (5, 6, 7):
        cases[index]["known_failure"] = True
    always = (0, 1, 2, 3)
    failures = dict.fromkeys(("q1", "q2", "q3", "q5", "q6"), always) | {"q0": (3,), "q4": (0,), "q7": (2,)}
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_config({"python": "app:answer", "retries": 0})
    project.write_file("app.py", APP.format(failures=failures))
    project.commit_all()
    project.run_suite("--passes", 2, env=env)
    project.write_file("app.py", APP.format(failures=failures | {"q2": (), "q6": ()}))
    project.commit_all()
    project.run_suite("--passes", 1, env=env)
    project.run_suite("--passes", 1, env=env)
    cases[3]["expected_answer"] = "wrong"
    project.write_file("cases.jsonl", cases)
    expected = {
        *(("flaky", case_id) for case_id in ("c0", "c4", "c7")),
        *(("always_failing", case_id) for case_id in ("c1", "c9")),
        ("known_failure_passes", "c6"),
    }
    assert list_findings(project) == expected

    next(project.path.glob(".raghelm/runs/*/traces.jsonl")).write_text("")
    assert "fails verification" in read_health(project)["not_checked"][0]
    shutil.rmtree(project.path / ".raghelm")
    project.write_config(suite={"cases": "cases.jsonl", "salt": "another hash key, 0123456789abcdef"})
    assert list_findings(project, env=env) == expected


@pytest.mark.slow
def test_replayed_outcomes_count_once_even_if_their_baseline_is_not_read(project, start_server):
    harness = ReplayHarness(project, start_server, model=NoisyModel(3))
    harness.write_app("text = complete(query + ' Be wrong' * (number == 9))")
    baseline = harness.record_baseline()
    expected = read_health(project)["findings"]
    assert {finding["kind"] for finding in expected} == {"flaky", "always_failing"}
    harness.run_change()
    assert read_health(project)["findings"] == expected
    shutil.rmtree(baseline.bundle)
    health = read_health(project)
    assert health["findings"] == expected
    assert not any("no recent full run" in reason for reason in health["not_checked"])
