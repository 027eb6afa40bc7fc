"""Runs random sequences of ordinary actions: `python -m benchmarks.histories [COUNT [FIRST_SEED]]`.

A history takes about two CPU seconds through the CLI and the Action, and a tenth of that with `--in-memory`.
Prints the log of each that violates an invariant, and then exits with 1. The model is in tests/histories/.
"""

import argparse
import gc
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.histories.history import InvariantViolationError
from tests.histories.model import simulate_history


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2_000)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--in-memory", action="store_true", help="Use no files, git or sockets.")
    options = parser.parse_args()
    # As in the CLI.
    gc.set_threshold(200_000, 20, 100)
    counts, failure_count = Counter(), 0
    for history_count, seed in enumerate(range(options.first_seed, options.first_seed + options.count), 1):
        with tempfile.TemporaryDirectory() as directory:
            try:
                counts += simulate_history(seed, Path(directory), in_memory=options.in_memory)
            except InvariantViolationError as error:
                failure_count += 1
                print(f"Seed {seed}: {error}\n", flush=True)
        # Without the freeze, the garbage collector spends a tenth of the time traversing imported objects.
        gc.collect()
        gc.freeze()
        if history_count % 50 == 0 or history_count == options.count:
            print(
                f"{history_count:,} histories, {failure_count} failed: {dict(sorted(counts.items()))}",
                flush=True,
            )
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
