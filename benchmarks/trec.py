"""Times a large TREC run against pytrec_eval: `python -m benchmarks.trec [QUERIES]`.

The time is from reading the files to the verdict.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command, print_header, print_row

DOCUMENTS_PER_QUERY = 1000
TREC_NAME_BY_METRIC = {
    "ndcg@10": "ndcg_cut_10",
    "recall@1000": "recall_1000",
    "map": "map",
    "mrr": "recip_rank",
}
PEER_SOURCE = f"""
import json, pytrec_eval
names = {list(TREC_NAME_BY_METRIC.values())}
qrels = pytrec_eval.parse_qrel(open("qrels.txt"))
run = pytrec_eval.parse_run(open("run.txt"))
scores = pytrec_eval.RelevanceEvaluator(qrels, set(names)).evaluate(run)
print(json.dumps({{name: sum(each[name] for each in scores.values()) / len(scores) for name in names}}))
"""


def write_project(directory, query_count, has_ties):
    """Write a project to `directory` with a run and qrels that resemble MS MARCO passage ranking."""
    rng = random.Random(0)
    with (directory / "run.txt").open("w") as run_file, (directory / "qrels.txt").open("w") as qrels_file:
        for query_id in rng.sample(range(1_200_000), query_count):
            document_ids = rng.sample(range(8_800_000), DOCUMENTS_PER_QUERY)
            draw_scores = rng.choices if has_ties else rng.sample
            scores = sorted(draw_scores(range(50_000, 200_000), k=DOCUMENTS_PER_QUERY), reverse=True)
            run_file.writelines(
                f"{query_id} Q0 {document_id} {rank} {score / 10_000:.6f} bm25\n"
                for rank, (document_id, score) in enumerate(zip(document_ids, scores, strict=True), 1)
            )
            relevant_ids = {document_ids[int(DOCUMENTS_PER_QUERY * rng.random() ** 4)] for _ in range(3)}
            qrels_file.writelines(
                f"{query_id} 0 {document_id} {rng.randint(1, 3)}\n" for document_id in relevant_ids
            )
    config = {"target": {"results": "run.txt"}, "suite": {"qrels": "qrels.txt"}}
    policy = {"gates": [{"metric": metric, "min": 0.01} for metric in TREC_NAME_BY_METRIC]}
    (directory / "raghelm.yaml").write_text(json.dumps(config))
    (directory / "raghelm.policy.yaml").write_text(json.dumps(policy))


def main(query_count=7000):
    print_header(
        f"{query_count:,} queries x {DOCUMENTS_PER_QUERY:,}",
        "raghelm s",
        "pytrec_eval s",
        "Speed",
        "raghelm MB",
        "pytrec_eval MB",
    )
    for label, has_ties in (("Distinct scores", False), ("Some tied scores", True)):
        with tempfile.TemporaryDirectory() as temp_directory:
            write_project(Path(temp_directory), query_count, has_ties)
            raghelm_measurement = measure_command([RAGHELM, "run"], temp_directory, max_runs=3)
            scorecard = next(Path(temp_directory).glob(".raghelm/runs/*/scorecard.json")).read_text()
            peer_measurement = measure_command(
                [sys.executable, "-c", PEER_SOURCE], temp_directory, max_runs=3
            )
        metrics, expected = json.loads(scorecard)["metrics"], json.loads(peer_measurement.output)
        for metric, trec_name in TREC_NAME_BY_METRIC.items():
            if abs(metrics[metric]["value"] - expected[trec_name]) > 1e-9:
                sys.exit(
                    f"{metric} is {metrics[metric]['value']}, and pytrec_eval gives {expected[trec_name]}"
                )
        time_cells = (
            f"{raghelm_measurement.seconds:.2f}",
            f"{peer_measurement.seconds:.2f}",
            f"{peer_measurement.seconds / raghelm_measurement.seconds:.1f}x",
        )
        print_row(label, *time_cells, f"{raghelm_measurement.peak_mb:.0f}", f"{peer_measurement.peak_mb:.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
