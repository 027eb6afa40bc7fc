"""The comparison of variants, and the source links and queries in a Markdown summary."""

import json
import re
from itertools import pairwise
from operator import itemgetter

import bm25s
import pytest
import Stemmer
from scipy.stats import ttest_rel

from raghelm_action.evidence.reader import open_bundle
from raghelm_action.reports.markdown import render_markdown
from raghelm_action.workflows.case_sources import load_case_sources
from tests.support.project import make_numbered_cases

APP = """
import os

def answer(query):
    number, depth = int(query[1:]), int(os.environ["DEPTH"])
    before = [f"x{n}" for n in range(number % depth)]
    return {"answer": f"a{number}", "retrieved": [*before, f"d{number}"], "cost_usd": 0.01 / depth}
"""
DEPTHS = {"today": 2, "same": 2, "deep": 7, "best": 1}


@pytest.fixture
def variants_project(project):
    project.write_default_files(cases=20).write_file("app.py", APP)
    project.write_policy({"metric": "mrr", "min": 0.5}, {"metric": "exact_match", "min": 1})
    overrides = {name: {"env": {"DEPTH": depth}} for name, depth in DEPTHS.items()} | {"today": {}}
    project.write_config({"python": "app:answer", "env": {"DEPTH": 2}}, variants=overrides)
    return project


@pytest.mark.slow
def test_experiment_reports_paired_difference_from_first_variant(variants_project):
    variants_project.commit_all()
    experiment = json.loads(variants_project.run_cli("experiment", "--json").stdout)
    scores = {name: [1 / (n % depth + 1) for n in range(20)] for name, depth in DEPTHS.items()}
    runs = {run["name"]: run for run in experiment["runs"]}
    assert list(runs) == list(DEPTHS)
    for name in ("deep", "best"):
        t_test, difference = ttest_rel(scores[name], scores["today"]), runs[name]["differences"]["mrr"]
        assert runs[name]["metrics"]["mrr"]["value"] == pytest.approx(sum(scores[name]) / 20)
        assert (difference["p_value"], difference["beyond_noise"]) == (pytest.approx(t_test.pvalue), True)
        assert (difference["low"], difference["high"]) == pytest.approx(t_test.confidence_interval())
    assert (runs["same"]["differences"]["mrr"]["p_value"], runs["deep"]["decision"]) == (1, "block")
    assert experiment["cases"][0] == {"case_id": "c13", "metric": "mrr", "scores": [0.5, 0.5, 1 / 7, 1]}
    assert "c0" not in [case["case_id"] for case in experiment["cases"]]

    assert variants_project.run_cli("verify", runs["best"]["bundle"]).exit_code == 1
    variants_project.commit_all("Next")
    assert variants_project.run_suite("--base", "main").manifest["baseline"] is None
    compare_result = variants_project.run_cli("compare", *(run["bundle"] for run in runs.values()), "--json")
    assert json.loads(compare_result.stdout) == experiment


def test_experiment_prints_table_and_plots_quality_against_cost(variants_project, open_browser):
    long_name = "hybrid-top-10-with-a-cross-encoder"
    overrides = {long_name: {"env": {"DEPTH": 1}}} | {
        name: {"env": {"DEPTH": DEPTHS[name]}} for name in DEPTHS
    }
    variants_project.write_config({"python": "app:answer"}, variants={"today": {}} | overrides)
    variants_project.commit_all()
    result = variants_project.run_cli("experiment", "--out", "page.html")
    assert "0.382 (-0.368*)" in result.stdout
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((variants_project.path / "page.html").as_uri())
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert re.search(
            r"Commit: [0-9a-f]{7}\..*deep, mrr \(block\): .*0\.382", page.inner_text("main"), re.DOTALL
        )
        plot = page.locator('[aria-label="mrr against cost_usd"]')
        dots, names = (
            {
                element.text_content().partition(":")[0]: element.bounding_box()
                for element in plot.locator(selector).all()
            }
            for selector in ("circle", ".name")
        )
    assert dots["deep"]["x"] < dots["today"]["x"] == dots["same"]["x"] < dots["best"]["x"]
    assert list(names) == [long_name, "best", "today", "same", "deep"]
    assert all(upper["y"] + upper["height"] <= lower["y"] + 1 for upper, lower in pairwise(names.values()))
    assert all(dots["best"]["x"] + 10 < box["x"] <= 390 - box["width"] for box in names.values())


def test_latency_difference_is_significant_only_if_large(project):
    project.write_default_files(cases=20).write_policy({"metric": "latency_p95_ms", "max": 999})
    latency_factors = {"first": 1, "jitter": 1.1, "slow": 2}
    for name, factor in latency_factors.items():
        project.write_file(
            f"{name}.jsonl", [{"id": f"c{n}", "latency_ms": (200 + n) * factor} for n in range(20)]
        )
    project.write_config(variants={name: {"results": f"{name}.jsonl"} for name in latency_factors})
    _, *other_runs = json.loads(project.run_cli("experiment", "--json").stdout)["runs"]
    assert [run["differences"]["latency_p95_ms"]["beyond_noise"] for run in other_runs] == [False, True]


SCIFACT_APP = """
import json, os

with open(os.environ["RANKINGS"]) as file:
    RANKINGS = json.load(file)

def answer(query):
    return {"retrieved": RANKINGS[query]}
"""


def iter_scifact_rankings(directory, queries):
    """Yield the name of each of five lexical retrievers, with its top ten document ids for each query."""
    corpus = [json.loads(line) for line in (directory / "corpus.jsonl").read_bytes().splitlines()]
    stemmer_options = {"stemmer": Stemmer.Stemmer("english")}
    titles, full_texts = [row["title"] for row in corpus], [f"{row['title']} {row['text']}" for row in corpus]
    retrievers = {
        "bm25": (full_texts, stemmer_options, {"k1": 0.9, "b": 0.4}),
        "tuned": (full_texts, stemmer_options, {"k1": 1.5, "b": 0.75}),
        "openings": ([text[:400] for text in full_texts], stemmer_options, {}),
        "titles": (titles, stemmer_options, {}),
        "unstemmed": (titles, {}, {}),
    }
    for name, (texts, tokenizer_options, settings) in retrievers.items():
        index = bm25s.BM25(**settings)
        index.index(bm25s.tokenize(texts, show_progress=False, **tokenizer_options), show_progress=False)
        query_tokens = bm25s.tokenize(queries, return_ids=False, show_progress=False, **tokenizer_options)
        ranked_indexes = index.retrieve(query_tokens, k=10, show_progress=False).documents
        yield (
            name,
            {
                query: [corpus[n]["_id"] for n in row]
                for query, row in zip(queries, ranked_indexes, strict=True)
            },
        )


def test_scifact_experiment_matches_individual_runs_and_scipy(project, data_directory):
    scifact, overrides, individual_results = data_directory / "scifact", {}, {}
    queries = [json.loads(line)["text"] for line in (scifact / "queries.jsonl").read_bytes().splitlines()]
    suite = {"cases": str(scifact / "queries.jsonl"), "qrels": str(scifact / "qrels/test.tsv")}
    target = {"python": "app:answer", "concurrency": 1}
    project.write_file("app.py", SCIFACT_APP)
    project.write_policy({"metric": "ndcg@10", "min": 0.65})
    for name, rankings in iter_scifact_rankings(scifact, queries):
        overrides[name] = {"env": {"RANKINGS": str(project.write_file(f"{name}.json", rankings))}}
        project.write_config(target | overrides[name], suite=suite)
        individual_results[name] = project.run_suite("--passes", 1)
    project.write_config(target, suite=suite, variants=overrides)
    runs = json.loads(project.run_cli("experiment", "--json").stdout)["runs"]

    def get_case_scores(name):
        return [
            trace["scores"]["ndcg@10"]
            for trace in sorted(individual_results[name].traces, key=itemgetter("case_id"))
        ]

    assert [run["metrics"]["ndcg@10"]["value"] for run in runs] == [
        individual_results[name].get_metric_value("ndcg@10") for name in overrides
    ]
    assert individual_results["bm25"].get_metric_value("ndcg@10") == pytest.approx(0.679, abs=0.005)
    for run in runs[1:]:
        t_test, difference = (
            ttest_rel(get_case_scores(run["name"]), get_case_scores("bm25")),
            run["differences"]["ndcg@10"],
        )
        assert (difference["paired"], difference["p_value"]) == (
            300,
            pytest.approx(t_test.pvalue, rel=1e-6, abs=1e-15),
        )
        assert (difference["low"], difference["high"]) == pytest.approx(t_test.confidence_interval())
    assert [run["differences"]["ndcg@10"]["beyond_noise"] for run in runs[1:]] == [False, True, True, True]


def test_invalid_variant_is_reported_before_any_call(variants_project):
    variants_project.write_config(variants={"a": {}, "b": {"concurency": 2}})
    result = variants_project.run_cli("experiment")
    assert (result.exit_code, result.bundle) == (2, None)
    assert "the variant b is not a valid target: concurency" in result.stderr
    assert "Did you mean 'a'?" in variants_project.run_cli("experiment", "aa", "a").stderr


def run_and_render_summary(project, *options):
    bundle = open_bundle(project.run_suite(*options).bundle)
    sources = load_case_sources(bundle, project.path / "raghelm.yaml", "https://example.com/team/repo")
    return render_markdown(bundle.manifest, bundle.scorecard, sources=sources), bundle


@pytest.mark.slow
def test_summary_links_cases_and_shows_only_committed_queries(project):
    cases = make_numbered_cases(10)
    cases[2]["query"] = "@everyone **look** | `here` <b>"
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_file("app.py", "def answer(query):\n    return 'a' + query[1:]\n")
    commit = project.commit_all()
    text, _ = run_and_render_summary(project)
    assert f"(https://example.com/team/repo/blob/{commit}/cases.jsonl?plain=1#L3)" in text
    assert "everyone" not in text

    project.write_config(reports={"show_queries": True})
    project.commit_all("Show queries")
    text, bundle = run_and_render_summary(project, "--base", commit)
    assert (bundle.scorecard.decision, "everyone" in text) == ("review", False)
    text, bundle = run_and_render_summary(project)
    assert "`` @everyone **look** \\| `here` <b> ``" in text
    assert "everyone" in project.run_cli("report", "--format", "markdown").stdout
    assert not any("everyone" in path.read_text() for path in bundle.path.iterdir())

    project.write_file("cases.jsonl", [*cases, {"query": "uncommitted", "expected_answer": "x"}])
    assert not any(
        word in run_and_render_summary(project)[0] for word in ("everyone", "uncommitted`", "blob/")
    )
