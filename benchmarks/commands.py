"""Times each target kind, check and command: `python -m benchmarks.commands [CASES ...]`."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command, measure_command_once, print_header, print_row
from benchmarks.service import answer_query, run_service, write_cases
from tests.support.project import Project

DEFAULT_CASE_COUNTS = (50, 20_000)

APP_SOURCE = """
import json, sys

def answer(query):
    number = query.rpartition(" ")[2]
    return "I do not know" if number.endswith("7") else f"The answer is {number}"

if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line)["query"])))
"""

API_SOURCE = """
import app, raghelm_action
raghelm_action.evaluate(app.answer, "cases.jsonl", [{"metric": "contains", "min": 0.5}]).assert_ships()
"""

ANSWER_TEMPLATE = (
    '{"total": %d, "note": "Your order of two lamps left on Monday, and a refund takes five days."}'
)
# The fields that a case needs for each metric.
CASE_FIELDS_BY_METRIC = {
    "exact_match": {"expected_answer": "A refund takes five days."},
    "contains": {"contains": ["two lamps", "five days"]},
    "not_contains": {"not_contains": ["guaranteed", "free of charge"]},
    "contains_any": {"contains_any": ["portal", "refund"]},
    "matches": {"matches": [r"\btotal\W+\d+"]},
    "json_schema": {"json_schema": {"type": "object", "required": ["total"]}},
    "close_to": {"close_to": {"value": 10, "within": 1e6}},
    "declines": {"declines": False},
    "not_retrieved": {"not_retrieved": ["acme/*"]},
    "recall@10": {"relevant_ids": ["docs/3.md"]},
    "no_pii": {},
}


class CommandTimer:
    def __init__(self, directory):
        self.project = Project(directory)

    def __call__(self, *args, output_directory=None, expected_exit_codes=(0,)):
        """Return the seconds that raghelm takes with `args`.

        With `output_directory`, the command writes there, and so runs only once.
        """
        if output_directory:
            return measure_command_once(
                [RAGHELM, *args, "--out", output_directory],
                self.project.path,
                expected_exit_codes=expected_exit_codes,
            ).seconds
        return measure_command(
            [RAGHELM, *args], self.project.path, expected_exit_codes=expected_exit_codes, max_runs=3
        ).seconds


def time_targets(timer, case_count, url):
    project = timer.project
    project.write_file(
        "results.jsonl",
        [{"id": f"c{index}", "answer": answer_query(f"about {index}")} for index in range(case_count)],
    )
    target_by_kind = {
        "http": f"{url}/0",
        "command": [sys.executable, "app.py"],
        "results": "results.jsonl",
        "python": "app:answer",
    }
    for kind, target in target_by_kind.items():
        project.write_config({kind: target})
        project.commit_all()
        yield f"`run`, {kind} target", timer("run")
    yield (
        "`evaluate()`",
        measure_command([sys.executable, "-c", API_SOURCE], project.path, max_runs=3).seconds,
    )


def time_commands(timer, output_root):
    project, baseline_bundle, current_bundle = timer.project, output_root / "old", output_root / "new"
    yield "`run --dry-run`", timer("run", "--dry-run")
    yield "`run --case`", timer("run", "--case", "c1")
    yield "`run --passes 3`", timer("run", "--passes", 3, output_directory=baseline_bundle)
    project.commit_all()
    yield (
        "`run --base`, against those passes",
        timer("run", "--base", "HEAD~1", output_directory=current_bundle),
    )
    yield "`verify` of that", timer("verify", current_bundle)
    yield "`compare`", timer("compare", baseline_bundle, current_bundle)
    yield "`explain`", timer("explain", current_bundle, "c7")
    for report_format in ("text", "markdown", "html", "junit", "otlp"):
        yield f"`report --format {report_format}`", timer("report", current_bundle, "--format", report_format)
    yield "`audit`", timer("audit", current_bundle, expected_exit_codes=(0, 1))
    for index in (1, 2):
        timer("run", "--shard", f"{index}/2", "--passes", 1, output_directory=output_root / f"shard{index}")
    yield (
        "`merge` of two shards",
        timer(
            "merge", output_root / "shard1", output_root / "shard2", output_directory=output_root / "merged"
        ),
    )
    project.write_file("app.py", APP_SOURCE.replace('endswith("7")', 'endswith(("3", "7"))'))
    timer(
        "run",
        "--baseline",
        baseline_bundle,
        "--passes",
        1,
        output_directory=output_root / "blocked",
        expected_exit_codes=(1,),
    )
    yield "`verify` of a blocked run", timer("verify", output_root / "blocked", expected_exit_codes=(1,))
    yield "`explain` of its worst cases", timer("explain", output_root / "blocked")
    yield (
        "`run --failed`, a fifth of the cases",
        timer("run", "--failed", output_directory=output_root / "failed", expected_exit_codes=(1,)),
    )
    project.write_config(variants={"first": {"env": {"K": "1"}}, "second": {"env": {"K": "2"}}})
    yield "`experiment`, two variants", timer("experiment")
    yield "`prune`", measure_command_once([RAGHELM, "prune", "--max-mb", 0], project.path).seconds


def time_conversations(timer, case_count):
    turns = [{"query": f"about {index}", "expected_answer": f"The answer is {index}"} for index in range(4)]
    timer.project.write_file(
        "cases.jsonl", [{"id": f"c{index}", "turns": turns} for index in range(case_count // 4)]
    )
    timer.project.write_file(
        "app.py", APP_SOURCE.replace("def answer(query)", "def answer(query, history=())")
    )
    timer.project.write_config()
    yield "`run`, as many calls in conversations of four turns", timer("run")


def time_checks(timer, case_count):
    """Yield the time of each check. The answers are recorded, so that the check is the only work that
    differs.
    """
    project, retrieved = timer.project, [f"docs/{index}.md" for index in range(10)]
    rows = [
        {"id": f"c{index}", "answer": ANSWER_TEMPLATE % index, "retrieved": retrieved}
        for index in range(case_count)
    ]
    project.write_file("results.jsonl", rows)
    project.write_config({"results": "results.jsonl"})
    for metric, fields in CASE_FIELDS_BY_METRIC.items():
        project.write_file(
            "cases.jsonl",
            [{"id": f"c{index}", "query": f"Order {index}?", **fields} for index in range(case_count)],
        )
        project.write_policy({"metric": metric, "min": 0.5})
        yield f"`run` of recorded answers, `{metric}`", timer("run", expected_exit_codes=(0, 1))
    (project.path / "raghelm.yaml").unlink()
    (project.path / "raghelm.policy.yaml").unlink()
    write_cases(project.path / "cases.jsonl", case_count)
    yield (
        "`init --from` a suite",
        measure_command_once([RAGHELM, "init", "--from", "cases.jsonl"], project.path).seconds,
    )


def collect_timings(directory, case_count, url):
    timer = CommandTimer(directory)
    write_cases(directory / "cases.jsonl", case_count)
    timer.project.write_file("app.py", APP_SOURCE)
    timer.project.write_file(".gitignore", "out/\n__pycache__/\n")
    timer.project.write_policy({"metric": "f1", "min": 0.5, "max_regression": "auto"}, ungated=["contains"])
    yield from time_targets(timer, case_count, url)
    yield from time_commands(timer, directory / "out")
    yield from time_conversations(timer, case_count)
    yield from time_checks(timer, case_count)
    shutil.rmtree(directory)


def main(*case_counts):
    print_header("Seconds", *(f"{case_count:,} cases" for case_count in case_counts))
    with tempfile.TemporaryDirectory() as directory, run_service() as url:
        columns = [
            collect_timings(Path(directory, str(case_count)), case_count, url) for case_count in case_counts
        ]
        for row in zip(*columns, strict=True):
            print_row(row[0][0], *(f"{seconds:.2f}" for _, seconds in row))


if __name__ == "__main__":
    main(*(map(int, sys.argv[1:]) if sys.argv[1:] else DEFAULT_CASE_COUNTS))
