"""Measures the guardrail detectors on public data: `python -m benchmarks.scanning`."""

import time

from benchmarks.measure import print_header, print_row
from raghelm_action.scanning.detectors import DETECTORS, scan_text
from tests.support.detector_accuracy import load_benign_texts, measure_accuracy
from tests.support.project import DATA


def main():
    print_header("Detector", "Labelled", "Recall", "Precision")
    for kind, counts in measure_accuracy(DATA).items():
        print_row(kind, counts.label_count, f"{counts.recall:.3f}", f"{counts.precision:.3f}")

    corpora = load_benign_texts(DATA)
    print_header("Text", "Passages", "Findings")
    for name, texts in corpora.items():
        matched_texts = [
            text[finding.start : finding.end] for text in texts for finding in scan_text(text, DETECTORS)
        ]
        print_row(name, f"{len(texts):,}", ", ".join(matched_texts) or "none")

    sizes = (10_000, 100_000, 1_000_000)
    print_header("Milliseconds", *(f"{size:,} characters" for size in sizes))
    samples = {
        "Prose": " ".join(corpora["SQuAD"]),
        "Digits": "1 " * sizes[-1],
        "Near-IBANs": "GB82 " * sizes[-1],
    }
    for name, text in samples.items():
        print_row(name, *(f"{measure_scan_ms(text[:size]):,.0f}" for size in sizes))


def measure_scan_ms(text):
    start_time = time.process_time()
    scan_text(text, DETECTORS)
    return (time.process_time() - start_time) * 1000


if __name__ == "__main__":
    main()
