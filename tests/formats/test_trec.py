import random

import pytest
import pytrec_eval

from raghelm_action.datasets.formats import trec

TREC_NAME_BY_METRIC = {"map": "map", "mrr": "recip_rank", "ndcg@10": "ndcg_cut_10", "precision@5": "P_5"}
QRELS_SUITE = {"qrels": "qrels.txt"}


@pytest.fixture(params=["one process", "workers"])
def parsing_mode(request, monkeypatch):
    if request.param == "workers":
        monkeypatch.setattr(trec, "MIN_PARALLEL_BYTES", 0)


@pytest.mark.slow
@pytest.mark.usefixtures("parsing_mode")
@pytest.mark.parametrize("seed", range(6))
def test_random_run_scores_match_pytrec_eval(project, run_gate, seed):
    rng = random.Random(seed)
    documents = [f"d{index}" for index in range(60)]
    qrels = {
        str(query_id): {document_id: rng.randint(0, 3) for document_id in rng.sample(documents, 12)}
        for query_id in range(1, 13)
    }
    score_level_count = rng.choice([5, 100, 10**6])
    run = {
        query_id: {
            document_id: rng.randrange(score_level_count) / 4 - 1 for document_id in rng.sample(documents, 40)
        }
        for query_id in qrels
    }
    separator, line_ending = rng.choice([" ", "\t", "  "]), rng.choice(["\n", "\r\n", " more words\n"])
    lines = [
        separator.join([query_id, "Q0", document_id, "1", str(score), "tag"]) + line_ending
        for query_id in run
        for document_id, score in sorted(run[query_id].items(), key=lambda item: -item[1])
    ]
    if seed % 3 == 0:
        rng.shuffle(lines)
    project.write_file("run.txt", ("# a run\n\n" + "".join(lines).rstrip()).encode("utf-8-sig"))
    project.write_file(
        "qrels.txt",
        "".join(
            f"{query_id} 0 {document_id} {grade}\n"
            for query_id in qrels
            for document_id, grade in qrels[query_id].items()
        ),
    )
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAME_BY_METRIC.values())).evaluate(run)
    traces = run_gate("run.txt", QRELS_SUITE, *TREC_NAME_BY_METRIC).traces
    scores = {
        trace["case_id"]: {name: trace["scores"][metric] for metric, name in TREC_NAME_BY_METRIC.items()}
        for trace in traces
    }
    assert scores == {
        query: pytest.approx(query_scores, abs=1e-12) for query, query_scores in expected.items()
    }


def test_query_missing_from_run_scores_zero_and_is_reported(project, run_gate):
    project.write_file("qrels.txt", "q1 0 b 1\nq2 0 b 1\n")
    project.write_file("run.txt", "q1 Q0 a 1 2.0 t\nq1 Q0 b 2 2.0 t\n")
    result = run_gate("run.txt", QRELS_SUITE, "mrr")
    assert result.traces[0]["relevant_ranks"] == {"b": 1}
    assert (result.exit_code, result.get_metric_value("mrr"), "q2" in result.stdout) == (1, 0.5, True)


@pytest.mark.slow
@pytest.mark.usefixtures("parsing_mode")
@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        (b"1 Q0 a 2 1.0 t\n", "run.txt:3: the query already has this document, at line 1"),
        (b"1 Q0 b 2 NaN t\n", "run.txt:3: this is not a line of a TREC run"),
        (b"1 Q0 b 2 1.", "run.txt:3: this is not a line of a TREC run"),
        (b"1 Q0 b 2 1.0 t\r1 Q0 c 3 0.5 t\r", "the lines do not end in LF or CRLF"),
        (b"1 Q0 \xe9 2 1.0 t\n", "not UTF-8"),
    ],
)
def test_invalid_run_line_exits_2(project, run_gate, line, expected_error):
    project.write_file("qrels.txt", "1 0 a 1\n2 0 a 1\n")
    project.write_file("run.txt", b"1 Q0 a 1 2.0 t\n2 Q0 a 1 2.0 t\n" + line)
    result = run_gate("run.txt", QRELS_SUITE, "mrr")
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("line", ["1 0 a 2", "1 0 b x", "1 0 b 0.5", "1 0 b"])
def test_invalid_judgment_reports_line_number(project, run_gate, line):
    project.write_file("qrels.txt", f"1 0 a 1\n{line}\n")
    project.write_file("run.txt", "1 Q0 a 1 2.0 t\n")
    assert "qrels.txt:2: " in run_gate("run.txt", QRELS_SUITE, "mrr").stderr


CUTOFFS = (5, 10, 15, 20, 30, 100, 200, 500, 1000)
METRIC_BY_TREC_NAME = {
    "map": "map",
    "recip_rank": "mrr",
    **{f"success_{cutoff}": f"hit@{cutoff}" for cutoff in (1, 5, 10)},
} | {
    f"{trec_prefix}_{cutoff}": f"{metric_prefix}@{cutoff}"
    for trec_prefix, metric_prefix in (("P", "precision"), ("recall", "recall"), ("ndcg_cut", "ndcg"))
    for cutoff in CUTOFFS
}


@pytest.mark.parametrize(
    ("output", "qrels", "run", "name_prefix"),
    [
        ("out.test.aq", "qrels.test", "results.test", ""),
        ("out.test.aqc", "qrels.test", "results.trunc", ""),
        ("out.test", "qrels.test.with-comments", "results.test", ""),
        # Generated with -l2, which changes every metric except nDCG.
        ("out.test.aql", "qrels.rel_level", "results.test", "ndcg"),
    ],
)
def test_scores_match_trec_eval_reference_output(run_gate, data_directory, output, qrels, run, name_prefix):
    directory = data_directory / "trec_eval"
    result = run_gate(directory / run, {"qrels": str(directory / qrels)}, *METRIC_BY_TREC_NAME.values())
    actual_scores = {trace["case_id"]: trace["scores"] for trace in result.traces}
    actual_scores["all"] = {
        metric: result.get_metric_value(metric) for metric in METRIC_BY_TREC_NAME.values()
    }
    rows = [line.split() for line in (directory / output).read_text().splitlines()]
    expected = {
        (row[0], row[1]): row[2]
        for row in rows
        if row[0] in METRIC_BY_TREC_NAME and row[0].startswith(name_prefix)
    }
    assert len(expected) > 10
    assert {
        (name, query): f"{actual_scores[query][METRIC_BY_TREC_NAME[name]] or 0:.4f}"
        for name, query in expected
    } == expected
