"""Measures the accuracy and speed of text-based retrieval scoring: `python -m benchmarks.quotes`.

Accuracy is measured on Chroma's chunking data, where each quote's offsets give the true recall.
"""

import json
import random
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command_once, print_header, print_row
from tests.support.chunking import CHUNKERS, load_corpora, measure_agreement
from tests.support.project import Project


def measure_cpu_seconds(command, directory):
    def get_cpu_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def measure_one_run():
        start_cpu_seconds = get_cpu_seconds()
        measure_command_once(command, directory)
        return get_cpu_seconds() - start_cpu_seconds

    return min(measure_one_run() for _ in range(3))


def measure_speed(directory, case_count=10_000):
    """Yield the CPU seconds to score by id, to score by text, and to only parse the results file.

    All passages are distinct, so that caching has no effect.
    """
    rng, project, text = random.Random(1), Project(directory), load_corpora()["wikitexts"]
    id_cases, text_cases = [], []
    with (directory / "results.jsonl").open("w") as results_file:
        for number in range(case_count):
            starts = [rng.randrange(len(text) - 2200) for _ in range(10)]
            passages = [{"id": f"d{offset}", "text": text[offset : offset + 2000]} for offset in starts]
            print(json.dumps({"id": f"c{number}", "retrieved": passages}), file=results_file)
            case, (contained_start, overlapping_start) = (
                {"id": f"c{number}", "query": f"q{number}"},
                rng.sample(starts, 2),
            )
            id_cases.append(case | {"relevant_ids": [f"d{contained_start}", f"d{overlapping_start}"]})
            quotes = [
                text[contained_start + 900 : contained_start + 1100],
                text[overlapping_start + 1900 : overlapping_start + 2100],
            ]
            text_cases.append(case | {"relevant_text": quotes})
    project.write_config({"results": "results.jsonl"})
    for metric, suite in (("recall@10", id_cases), ("text_recall@10", text_cases)):
        project.write_file("cases.jsonl", suite)
        project.write_policy({"metric": metric, "min": 0.5})
        yield measure_cpu_seconds([RAGHELM, "run"], directory)
    read_script = "import json\nfor line in open('results.jsonl'): json.loads(line)"
    yield measure_cpu_seconds([sys.executable, "-c", read_script], directory)


def main():
    print_header("Chunks", "By offsets", "Outside finance", "The same, by text", "Within 0.05")
    for name, chunker in CHUNKERS.items():
        *means, close_fraction = measure_agreement(chunker)
        print_row(name, *(f"{mean:.4f}" for mean in means), f"{close_fraction:.1%}")
    print_header("10,000 cases of ten 2 KB passages", "By ids", "By text", "Reading the file")
    with tempfile.TemporaryDirectory() as directory:
        print_row("Processor time", *(f"{seconds:.1f} s" for seconds in measure_speed(Path(directory))))


if __name__ == "__main__":
    main()
