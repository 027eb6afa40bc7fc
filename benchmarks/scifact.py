"""Measures retrieval quality and speed on SciFact, through `raghelm kb ingest` and `raghelm run`.

Exits with 1 if nDCG@10 is below a min threshold. Embedding the corpus takes minutes, so set
RAGHELM_OBSERVABILITY_DB to reuse the embeddings between runs.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command, measure_command_once, print_header, print_row
from tests.support.chat_server import make_chat_responder
from tests.support.project import DATA, Project
from tests.support.server import LoopbackServer

SCIFACT_DIRECTORY = DATA / "scifact"
MODEL = "Xenova/all-MiniLM-L6-v2"
# Each setting is a retrieval mode, an encoder, and the min threshold for nDCG@10.
SETTINGS = [
    ("lexical", None, 0.68),
    ("dense", "token-hash", 0),
    ("hybrid", "token-hash", 0),
    ("dense", MODEL, 0),
    ("hybrid", MODEL, 0.72),
]


def evaluate_setting(project, retrieval, encoder, min_ndcg):
    """Print the table row for `retrieval` and `encoder`, and return whether the decision is `ship`."""
    encoder_arguments = ["--encoder", encoder] if encoder else []
    ingest_measurement = measure_command_once(
        [RAGHELM, "kb", "ingest", "scifact", SCIFACT_DIRECTORY, *encoder_arguments], project.path
    )
    manifest = {
        "name": "scifact",
        "route": {"model": "stub"},
        "rag": {"kb": "scifact", "retrieval": retrieval, "top_k": 10, "encoder": encoder},
        "prompt": {"name": "claims", "label": "latest"},
        "guardrail": {"mode": "monitor"},
    }
    version = project.run_cli("app", "register", project.write_file("app.yaml", manifest)).stdout.strip()
    suite = {
        "cases": str(SCIFACT_DIRECTORY / "queries.jsonl"),
        "qrels": str(SCIFACT_DIRECTORY / "qrels/test.tsv"),
    }
    project.write_config({"app": f"scifact@{version}"}, suite=suite)
    project.write_policy({"metric": "ndcg@10", "min": min_ndcg}, {"metric": "recall@10", "min": 0})
    output_directory = Path(tempfile.mkdtemp(dir=project.path), "evidence")
    run_measurement = measure_command_once(
        [RAGHELM, "run", "--passes", 1, "--out", output_directory], project.path, expected_exit_codes=(0, 1)
    )
    scorecard = json.loads((output_directory / "scorecard.json").read_bytes())
    message_arguments = ["--message", "Does aspirin lower the risk of colorectal cancer?"]
    invoke_measurement = measure_command(
        [RAGHELM, "app", "invoke", f"scifact@{version}", *message_arguments], project.path, max_runs=3
    )
    print_row(
        retrieval,
        encoder or "none",
        *(f"{scorecard['metrics'][metric]['value']:.3f}" for metric in ("ndcg@10", "recall@10")),
        *(
            f"{measurement.seconds:.2f}"
            for measurement in (ingest_measurement, run_measurement, invoke_measurement)
        ),
    )
    return scorecard["decision"] == "ship"


def main():
    gateway = LoopbackServer(make_chat_responder(lambda _: "Supported."))
    with tempfile.TemporaryDirectory() as temp_directory:
        project = Project(Path(temp_directory))
        project.run_cli("route", "add", "stub", "--base-url", f"{gateway.url}/v1", "--model", "stub")
        project.run_cli("prompt", "add", "claims", project.write_file("prompt.md", "Check the claim."))
        print_header("Retrieval", "Encoder", "nDCG@10", "Recall@10", "Ingest, s", "Run, s", "Invoke, s")
        shipped = [evaluate_setting(project, *setting) for setting in SETTINGS]
    if not all(shipped):
        sys.exit("nDCG@10 is below its min threshold")


if __name__ == "__main__":
    main()
