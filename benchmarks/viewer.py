"""Measures how long `raghelm view` takes to display the first case of a large run that has a baseline.

Run `python -m benchmarks.viewer [CASES] [PASSES]`. It requires Chromium.
"""

import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.project import Project

PASSAGE_COUNT, PASSAGES_PER_ANSWER = 5000, 3


def record_runs(project: Project, case_count: int, trial_count: int) -> None:
    """Record a baseline, then a run in which a tenth of the answers are wrong."""
    rng = random.Random(1)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(2000)]
    passages = [{"id": f"d{n}", "text": " ".join(rng.choices(words, k=80))} for n in range(PASSAGE_COUNT)]
    retrieved = [rng.sample(passages, PASSAGES_PER_ANSWER) for _ in range(case_count)]
    cases = [
        {
            "id": f"c{n}",
            "query": f"What is item {n}?",
            "contains": "stocked",
            "relevant_ids": [found[0]["id"]],
        }
        for n, found in enumerate(retrieved)
    ]
    project.write_file("cases.jsonl", cases)
    project.write_config({"results": "results.jsonl"})
    project.write_policy(*({"metric": name, "min": 0.95} for name in ("contains", "recall@3")))
    for wrong_step, arguments in ((case_count, ()), (10, ("--baseline", "latest"))):
        rows = [
            {
                "id": f"c{n}",
                "pass": trial_number,
                "answer": f"It is {'stocked' if n % wrong_step else 'gone'}: {found[0]['text'][:200]}",
                "retrieved": found,
            }
            for trial_number in range(1, trial_count + 1)
            for n, found in enumerate(retrieved)
        ]
        project.write_file("results.jsonl", rows)
        result = project.run_suite(*arguments)
        assert result.bundle, result.output


def measure_opening(project: Project) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)

        def open_url(name: str, url: str, start_time: float) -> None:
            page.goto(url, wait_until="commit")
            page.locator(".answer").first.wait_for()
            first_case_seconds = time.perf_counter() - start_time
            page.wait_for_load_state()
            print(
                f"{name}: first case {first_case_seconds:.1f} s, all {time.perf_counter() - start_time:.1f} s"
            )

        start_time, process = time.perf_counter(), project.spawn_cli("view", "--no-browser")
        open_url("From the command", process.stdout.readline().split()[-1], start_time)
        process.send_signal(signal.SIGINT)
        process.wait()
        project.spawn_cli("view", "--out", "page.html").wait()
        path = project.path / "page.html"
        open_url(f"From a file of {path.stat().st_size / 1e6:.0f} MB", path.as_uri(), time.perf_counter())


def main(case_count: int = 20_000, trial_count: int = 1) -> None:
    with tempfile.TemporaryDirectory() as directory:
        record_runs(project := Project(Path(directory)), case_count, trial_count)
        measure_opening(project)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
