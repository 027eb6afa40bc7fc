"""Seeded fault injection into real runs: `python -m benchmarks.faults [RUNS]`."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.fault_injection import FAULTS, run_fault_scenario


def main(run_count=200):
    exit_codes_by_fault, failure_counts = {fault: Counter() for fault in FAULTS}, Counter()
    for seed in range(run_count):
        with tempfile.TemporaryDirectory() as directory:
            fault, exit_code, violations = run_fault_scenario(Path(directory), seed)
        exit_codes_by_fault[fault][exit_code] += 1
        failure_counts[fault] += bool(violations)
        for violation in violations:
            print(f"seed {seed}, {fault}: {violation}", file=sys.stderr)
    print("| Fault | Runs | Exit codes | Runs with violations |\n|---|--:|---|--:|")
    for fault, exit_code_counts in exit_codes_by_fault.items():
        formatted_counts = ", ".join(
            f"{exit_code} ({count})" for exit_code, count in sorted(exit_code_counts.items())
        )
        print(f"| {fault} | {exit_code_counts.total()} | {formatted_counts} | {failure_counts[fault]} |")
    sys.exit(failure_counts.total() > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
