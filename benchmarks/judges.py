"""Measures the overhead of judging, on RAGTruth's answers: `python -m benchmarks.judges`."""

import json
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command, measure_command_once, print_header, print_row
from tests.support.chat_server import make_chat_responder
from tests.support.judging import make_judge_model
from tests.support.project import DATA, Project
from tests.support.server import LoopbackServer

RUN_COMMAND = [RAGHELM, "run", "--passes", "1"]
DELAY_SECONDS, CONCURRENCY = 0.2, 64


def write_project(project, rows, case_count):
    """Write `case_count` cases from `rows` with recorded answers, so that the target takes no time."""
    selected_rows = [(f"c{index}", rows[index % len(rows)]) for index in range(case_count)]
    project.write_file(
        "cases.jsonl",
        [{"id": case_id, "query": f"{row['question']} {case_id}"} for case_id, row in selected_rows],
    )
    results = [
        {"id": case_id, "answer": row["answer"], "contexts": [row["context"]]}
        for case_id, row in selected_rows
    ]
    project.write_file("results.jsonl", results)
    project.write_file("checks.py", "def score(case, response): return len(response['answer']) < 900")


def time_run(project, metric, *, cold_cache=False, **config):
    project.write_config({"results": "results.jsonl"}, **config)
    project.write_policy(
        {"metric": metric, "max": 1} if metric == "error_rate" else {"metric": metric, "min": 0.01}
    )
    if cold_cache:
        shutil.rmtree(project.path / ".raghelm", ignore_errors=True)
    measure = measure_command_once if cold_cache else measure_command
    return f"{measure(RUN_COMMAND, project.path).seconds:.2f} s"


def main():
    rows = list(map(json.loads, (DATA / "ragtruth_qa/dev.jsonl").read_bytes().splitlines()))
    model = make_judge_model(lambda item, judge_input: "supported")
    server = LoopbackServer(make_chat_responder(lambda body: time.sleep(DELAY_SECONDS) or model(body)))
    judge = {"base_url": server.url + "/v1", "model": "loopback", "concurrency": CONCURRENCY}
    slow_model_header = f"Model of {DELAY_SECONDS * 1000:.0f} ms, {CONCURRENCY} at a time"
    print_header(
        "Cases",
        "No judge",
        "Offline judge",
        "Python scorer",
        slow_model_header,
        "Its waiting alone",
        "Cached",
    )
    for case_count in (64, 3200):
        with tempfile.TemporaryDirectory() as directory:
            write_project(project := Project(Path(directory)), rows, case_count)
            print_row(
                f"{case_count:,}",
                time_run(project, "error_rate"),
                time_run(project, "faithfulness", judge={"provider": "offline"}),
                time_run(project, "scores.short", scorers={"short": "checks:score"}),
                time_run(project, "faithfulness", cold_cache=True, judge=judge),
                f"{case_count / CONCURRENCY * DELAY_SECONDS:.2f} s",
                time_run(project, "faithfulness", judge=judge),
            )
    server.stop()


if __name__ == "__main__":
    main()
