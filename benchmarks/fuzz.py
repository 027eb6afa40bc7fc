"""Fuzzes the parsers of this project with atheris, which `pip install atheris` installs.

Usage: python -m benchmarks.fuzz [--seconds N] [TARGET...]
       python -m benchmarks.fuzz --replay FILE

Each target runs for N seconds, 600 by default. A failure is an exception that the product would report as a
bug, an input that takes over 5 CPU seconds, or a repetition whose time grows faster than its length. The
first input of each distinct failure is saved under .cache/fuzz, and the exit code is then 1.
"""

import argparse
import importlib
import json
import pkgutil
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

from benchmarks.measure import print_header, print_row

FAILURE_DIRECTORY = Path(__file__).parents[1] / ".cache" / "fuzz"
TARGET_NAMES = ("files", "binary_files", "cells", "traces", "trec", "documents", "streams", "templates")
MAX_INPUT_BYTES = 1 << 13
MAX_CPU_SECONDS = 5
JSON_VALUES = [
    None,
    True,
    0,
    -1,
    0.5,
    1e308,
    float("nan"),
    10**400,
    "",
    " ",
    "a",
    "\ud800",
    "[",
    "{}",
    [],
    {},
]
JSON_VALUES += [[None], [[]], [{}], ["a", "b"], {"": None}, {"a": {"b": []}}]


class HangError(BaseException):
    """Not an Exception, so that no parser catches it."""


def raise_hang_error(*_):
    raise HangError


def list_slots(value):
    """Return the (container, key) pair of every value nested in `value`."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *list_slots(value[key])]]


def mutate_json(data, rng):
    """Return the JSON `data` with one value replaced or removed. Raise ValueError if it is not JSON."""
    if not (slots := list_slots(document := json.loads(data))):
        raise ValueError("the document is a scalar")
    (container, key), (other_container, other_key) = rng.choice(slots), rng.choice(slots)
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = json.loads(json.dumps(rng.choice([*JSON_VALUES, *[other_container[other_key]] * 5])))
    return json.dumps(document).encode()


def mutate_input(data, max_size, seed):
    rng = random.Random(seed)
    if rng.random() < 0.6:
        # Mutations of bytes rarely leave JSON valid.
        with suppress(ValueError, RecursionError):
            return (data[:1] + mutate_json(data[1:], rng))[:max_size]
    return atheris.Mutate(data, min(max_size, len(data) + 100))


def repeat_slice(data, rng):
    """Return `data` with one slice repeated to `MAX_INPUT_BYTES`, and with that slice 8 times as often."""
    start = rng.randrange(1, len(data))
    piece = data[start : start + rng.choice([1, 1, 2, 3, 5, 8, 30])]
    return [
        data[:start] + piece * (factor * MAX_INPUT_BYTES // len(piece)) + data[start:] for factor in (1, 8)
    ]


def import_targets():
    """Return the targets, with the parsers instrumented for coverage."""
    with atheris.instrument_imports(include=["raghelm_action"]):
        # These packages import the reader of a format only when they need it.
        for package in map(importlib.import_module, ("raghelm_action.corpus", "raghelm_action.datasets")):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        return importlib.import_module("benchmarks.fuzz_targets").TARGETS


def run_input(target, data, directory, max_cpu_seconds=MAX_CPU_SECONDS):
    signal.setitimer(signal.ITIMER_PROF, max_cpu_seconds)
    try:
        target.run(data, directory)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def save_failure(name, data, error):
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if "raghelm_action" in frame.filename
    ]
    location = f"{Path(frames[-1].filename).stem}-{frames[-1].lineno}" if frames else "harness"
    if not (path := FAILURE_DIRECTORY / f"{name}-{type(error).__name__}-{location}").exists():
        path.write_bytes(data)


def fuzz_target(name, seconds, directory):
    """Fuzz the target `name` in this process, which libFuzzer then exits."""
    target, rng = import_targets()[name], random.Random()

    def check_input(data, max_cpu_seconds=MAX_CPU_SECONDS):
        start_seconds = time.process_time()
        try:
            run_input(target, data, directory, max_cpu_seconds)
        except (Exception, HangError) as error:
            save_failure(name, data, error)
        return time.process_time() - start_seconds

    def test_input(data):
        check_input(data or b"\0")
        # The long inputs stay out of libFuzzer's corpus, where they would slow down every later mutation.
        if len(data) > 1 and rng.random() < 0.02:
            long_input, longer_input = repeat_slice(data, rng)
            # Linear time grows by a factor of 8, and quadratic time by 64.
            check_input(longer_input, max(1, 24 * check_input(long_input)))

    (corpus_directory := directory / "corpus").mkdir()
    for index, seeds in enumerate(target.variants.values()):
        for seed_index, seed in enumerate(seeds):
            (corpus_directory / f"{index}-{seed_index}").write_bytes(bytes([index]) + seed)
    options = {"max_total_time": seconds, "max_len": MAX_INPUT_BYTES, "timeout": 300, "print_final_stats": 1}
    options["artifact_prefix"] = f"{FAILURE_DIRECTORY}/{name}-"
    arguments = [sys.argv[0], str(corpus_directory), *(f"-{key}={value}" for key, value in options.items())]
    atheris.Setup(arguments, test_input, custom_mutator=mutate_input)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", choices=TARGET_NAMES)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--replay", type=Path)
    parser.add_argument("--worker-directory", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, raise_hang_error)
    if options.worker_directory:
        fuzz_target(options.targets[0], options.seconds, options.worker_directory)
    if options.replay:
        from benchmarks.fuzz_targets import TARGETS

        with tempfile.TemporaryDirectory() as directory:
            run_input(
                TARGETS[options.replay.name.partition("-")[0]], options.replay.read_bytes(), Path(directory)
            )
        return
    FAILURE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    has_failed = False
    print_header("Target", "Inputs", "Failures")
    for name in options.targets or TARGET_NAMES:
        for path in FAILURE_DIRECTORY.glob(f"{name}-*"):
            path.unlink()
        with tempfile.TemporaryDirectory() as directory:
            arguments = [name, "--seconds", str(options.seconds), "--worker-directory", directory]
            result = subprocess.run(
                [sys.executable, "-m", "benchmarks.fuzz", *arguments], capture_output=True
            )
        if not (match := re.search(rb"number_of_executed_units: (\d+)", result.stderr)):
            sys.exit(result.stderr[-3000:].decode(errors="replace"))
        # libFuzzer also saves inputs that were slow by the clock, which depends on the machine's load.
        failures = sorted(
            path.name for path in FAILURE_DIRECTORY.glob(f"{name}-*") if "slow-unit" not in path.name
        )
        print_row(name, f"{int(match[1]):,}", ", ".join(failures) or "none")
        has_failed |= bool(failures or result.returncode)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
