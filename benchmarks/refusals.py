"""Measures `declines` without a judge on public data: `python -m benchmarks.refusals`."""

from benchmarks.measure import print_header, print_row
from tests.support.project import DATA
from tests.support.refusal_accuracy import HALVES, count_outcomes, load_labelled_answers


def format_fraction(counts, label, *outcomes):
    total = sum(count for (actual_label, _), count in counts.items() if actual_label == label)
    count = sum(counts[label, outcome] for outcome in outcomes)
    return f"{count} of {total} ({count / total:.1%})"


def main():
    print_header(
        "Data",
        "Refusals that pass `false`",
        "Answers that fail `false`",
        "Refusals that pass `true`",
        "Answers that pass `true`",
    )
    for name, answers in load_labelled_answers(DATA).items():
        for half in HALVES:
            counts = count_outcomes(answers, half)
            print_row(
                f"{name}, {half} half",
                format_fraction(counts, "refusal", "answer"),
                format_fraction(counts, "answer", "refusal", "unclear"),
                format_fraction(counts, "refusal", "refusal"),
                format_fraction(counts, "answer", "refusal"),
            )


if __name__ == "__main__":
    main()
