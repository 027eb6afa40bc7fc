"""Seeded comparisons with the reference implementations."""

import random

import numpy as np
import pytest
import pytrec_eval
from scipy import stats

from raghelm_action.metrics import statistics

TREC_NAMES = {
    "ndcg@10": "ndcg_cut_10",
    "ndcg@5": "ndcg_cut_5",
    "recall@10": "recall_10",
    "precision@10": "P_10",
    "hit@10": "success_10",
    "map": "map",
    "mrr": "recip_rank",
}


def assert_equals_trec_eval(traces, qrels, rankings):
    trec_run = {
        query: {document: -float(rank) for rank, document in enumerate(ids)}
        for query, ids in rankings.items()
    }
    trec_metrics = {"ndcg_cut", "recall", "P", "success", "map", "recip_rank"}
    expected = pytrec_eval.RelevanceEvaluator(qrels, trec_metrics).evaluate(trec_run)
    assert {trace["case_id"] for trace in traces} == set(expected)
    for trace in traces:
        for metric, trec_name in TREC_NAMES.items():
            assert trace["scores"][metric] == pytest.approx(expected[trace["case_id"]][trec_name], abs=1e-9)


@pytest.mark.slow
def test_graded_rankings_equal_trec_eval(project):
    rng, documents = random.Random(1), [f"d{index}" for index in range(40)]
    qrels = {
        f"q{index}": {document: rng.randint(0, 3) for document in rng.sample(documents, rng.randint(1, 25))}
        for index in range(200)
    }
    rankings = {query: rng.sample(documents, rng.randint(1, 40)) for query in qrels}
    project.write_default_files().write_policy({"metric": "ndcg@5", "min": 0})
    project.write_file(
        "cases.jsonl", [{"id": query, "query": f"{query}?", "relevant_ids": qrels[query]} for query in qrels]
    )
    project.write_file(
        "app.py",
        f"RANKINGS = {rankings}\ndef answer(query):\n    return {{'retrieved': RANKINGS[query[:-1]]}}\n",
    )
    assert_equals_trec_eval(project.run_suite().traces, qrels, rankings)


def test_duplicate_retrieved_document_adds_no_gain(project):
    project.write_default_files(1).write_file(
        "app.py", "def answer(query):\n    return {'retrieved': ['d0'] * 10}\n"
    )
    result = project.run_suite()
    assert [result.get_metric_value(name) for name in ("ndcg@10", "precision@10", "map")] == [1, 0.1, 1]


BM25_APP_SOURCE = """
import json, os
import bm25s, Stemmer

rows = [json.loads(line) for line in open(os.environ["CORPUS"], encoding="utf-8")]
texts = [row["title"] + ("" if os.environ.get("TITLES_ONLY") else " " + row["text"]) for row in rows]
stemmer = Stemmer.Stemmer("english")
index = bm25s.BM25(k1=0.9, b=0.4)
index.index(bm25s.tokenize(texts, stemmer=stemmer, show_progress=False), show_progress=False)

def answer(query, case):
    words = bm25s.tokenize(query, stemmer=stemmer, return_ids=False, show_progress=False)
    found = index.retrieve(words, k=100, show_progress=False).documents[0]
    return {"retrieved": [rows[position]["_id"] for position in found]}
"""


def test_scifact_bm25_matches_published_ndcg_and_degraded_index_blocks(project, data_directory):
    scifact = data_directory / "scifact"
    project.write_file("app.py", BM25_APP_SOURCE)
    suite = {"cases": str(scifact / "queries.jsonl"), "qrels": str(scifact / "qrels/test.tsv")}
    project.write_config({"python": "app:answer", "concurrency": 1}, suite=suite)
    project.write_policy({"metric": "ndcg@10", "min": 0.65}, {"metric": "ndcg@5", "min": 0})
    environment = {"CORPUS": str(scifact / "corpus.jsonl")}
    result = project.run_suite(env=environment)
    assert (result.exit_code, result.get_metric_value("ndcg@10")) == (0, pytest.approx(0.679, abs=0.005))
    with (scifact / "qrels.trec").open() as lines:
        qrels = pytrec_eval.parse_qrel(lines)
    assert_equals_trec_eval(
        result.traces, qrels, {trace["case_id"]: trace["retrieved_chunk_ids"] for trace in result.traces}
    )
    assert project.run_suite(env=environment | {"TITLES_ONLY": "1"}).exit_code == 1


def test_squad_significant_regression_blocks_and_small_difference_ships(project, data_directory):
    def run_system(system, *args):
        results = {"results": str(data_directory / f"squad/predictions-v1.1/{system}_ensemble.json")}
        project.write_config(results, suite={"cases": str(data_directory / "squad/dev-v1.1.json")})
        return project.run_suite(*args)

    def list_f1_scores(result):
        return [trace["scores"]["f1"] for trace in sorted(result.traces, key=lambda trace: trace["case_id"])]

    project.write_policy({"metric": "f1", "min": 0.5, "max_regression": 0.01})
    bert = run_system("bert")
    rnet = run_system("rnet_plus", "--baseline", bert.bundle)
    slqa = run_system("slqa_plus", "--baseline", rnet.bundle)
    assert (rnet.exit_code, rnet.get_check("f1")["status"], slqa.exit_code) == (1, "block", 0)
    for baseline_result, current_result in ((bert, rnet), (rnet, slqa)):
        comparison, baseline_scores, current_scores = (
            current_result.get_check("f1")["comparison"],
            list_f1_scores(baseline_result),
            list_f1_scores(current_result),
        )
        assert comparison["p_value"] == pytest.approx(
            stats.ttest_rel(current_scores, baseline_scores, alternative="less").pvalue, rel=1e-6
        )
        assert (comparison["low"], comparison["high"]) == pytest.approx(
            stats.ttest_rel(current_scores, baseline_scores).confidence_interval()
        )


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3.7, 9, 120, 10_569, 999_999, float("inf")])
def test_t_distribution_matches_scipy(degrees_of_freedom):
    for t in (-30, -2, -0.1, 0, 0.5, 1.7, 3, 12):
        assert statistics.compute_t_survival(t, degrees_of_freedom) == pytest.approx(
            stats.t.sf(t, degrees_of_freedom), rel=1e-6
        )
    for alpha in (0.05, 0.025, 0.002, 0.0001):
        assert statistics.compute_t_critical(alpha, degrees_of_freedom) == pytest.approx(
            stats.t.isf(alpha, degrees_of_freedom), rel=1e-6
        )


@pytest.mark.parametrize("seed", range(10))
def test_intervals_and_percentiles_match_scipy_and_numpy(seed):
    rng = random.Random(seed)
    sample_size = rng.randint(2, 300)
    success_count, values = (
        rng.choice([0, sample_size, rng.randint(0, sample_size)]),
        sorted(rng.uniform(50, 60) for _ in range(sample_size)),
    )
    wilson_interval = stats.binomtest(success_count, sample_size).proportion_ci(method="wilson")
    assert statistics.compute_mean_interval(
        [1.0] * success_count + [0.0] * (sample_size - success_count), 0, 1
    ) == pytest.approx(wilson_interval)
    assert statistics.compute_mean_interval(values, 0, None) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert statistics.compute_percentile(values, 0.95) == pytest.approx(np.percentile(values, 95))


def test_holm_correction_stops_at_first_nonsignificant_p_value():
    assert statistics.apply_holm_correction([0.009, 0.003, 0.0049], 0.01) == [True, True, True]
    assert statistics.apply_holm_correction([0.009, 0.003, 0.006], 0.01) == [False, True, False]
