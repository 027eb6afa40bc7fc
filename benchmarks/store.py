"""Measures the store at scale: `python -m benchmarks.store [RUNS]`, by default 10,000 runs of 100 traces
each.

Half of the runs belong to one target, and the rest to 19 others. Requests go over loopback to a real `raghelm
serve`. With RAGHELM_TEST_POSTGRES set, PostgreSQL is measured too. Populating the store takes several
minutes.
"""

import http.client
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command, print_header, print_row
from raghelm_action.contracts.store import STORE_ENV_VAR
from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.workflows.store import record_bundle
from tests.support.database import POSTGRES_VARIABLE, create_postgres_schema
from tests.support.run_factory import GATES, make_run

CASE_COUNT, LARGE_CASE_COUNT, REQUEST_COUNT = 100, 50_000, 100
REGRESSION_GATES = [gate | {"max_regression": "auto"} for gate in GATES]


def populate_stores(locations, run_count, temp_directory):
    """Record `run_count` runs in the store at each of `locations`, and return the last run's id."""
    stores, rng, baselines = list(map(SQLiteObservabilityStore, locations)), random.Random(1), {}
    for run_index in range(run_count):
        target = "busy" if run_index % 2 else f"target-{run_index // 2 % 19}"
        suite = rng.choices(["golden", "safety"], [4, 1])[0]
        baseline = baselines.get((target, suite))
        bundle = make_run(
            temp_directory,
            rng.gauss(0.8, 0.01),
            days_ago=(run_count - run_index) / 30,
            cases=CASE_COUNT,
            gates=REGRESSION_GATES,
            baseline=baseline,
            target=target,
            suite=suite,
            mode=rng.choices(["staging", "production"], [4, 1])[0],
            release_candidate=f"rc-{run_index // 100}",
        )
        for store in stores:
            record_bundle(store, bundle)
        baselines[target, suite] = bundle
        if baseline:
            shutil.rmtree(baseline.path)
    return bundle.manifest.run_id


def build_requests(run_count, run_id):
    """Return a map from each request's label to its path and its latency goal in milliseconds."""
    latest_prefix = "/metrics/ragops/latest?target_name="
    return {
        "`latest`": (f"{latest_prefix}busy", 20),
        "`latest`, the oldest candidate": (f"{latest_prefix}busy&release_candidate=rc-0", 20),
        f"`latest`, a run of {LARGE_CASE_COUNT:,} cases": (f"{latest_prefix}large", 20),
        "Badge": ("/badge.svg?target_name=busy", 200),
        "Page of targets": ("/", 200),
        "Page of a target": ("/target?name=busy", 200),
        "The same, filtered": ("/target?name=busy&suite=safety&mode=production", 200),
        "The same, its oldest runs": (f"/target?name=busy&page={max(1, run_count // 80)}", 200),
        "Page of a run": (f"/run?id={run_id}", 200),
        "Page of a case": ("/case?name=busy&id=case-80", 200),
        "API page": ("/docs", 200),
    }


def measure_request_times(location, request_paths):
    command, env = [RAGHELM, "serve", "--port", "0"], os.environ | {STORE_ENV_VAR: location}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().rpartition("http://")[2].strip()
            with closing(http.client.HTTPConnection(address)) as client:
                return [
                    sorted(time_request(client, path) for _ in range(REQUEST_COUNT)) for path in request_paths
                ]
        finally:
            server.terminate()


def time_request(client, path):
    start_time = time.perf_counter()
    client.request("GET", path)
    response = client.getresponse()
    response.read()
    if response.status != 200:
        sys.exit(f"{path} answered {response.status}")
    return 1000 * (time.perf_counter() - start_time)


def measure_command_cell(location, directory, arguments, run_count):
    measurement = measure_command(
        [RAGHELM, *arguments], directory, {STORE_ENV_VAR: location}, max_runs=run_count
    )
    return f"{measurement.seconds:.2f} s"


def print_report(locations, run_count, run_id, temp_directory):
    small_bundle, large_bundle = (
        make_run(temp_directory, cases=case_count, target="large").path
        for case_count in (CASE_COUNT, LARGE_CASE_COUNT)
    )
    commands = {
        f"`store add`, {CASE_COUNT} cases": (["store", "add", small_bundle], 1),
        f"`store add`, {LARGE_CASE_COUNT:,} cases": (["store", "add", large_bundle], 1),
        "`history`": (["history"], 5),
        "`history --case`": (["history", "busy", "--case", "case-80"], 5),
    }
    print(f"{run_count:,} runs and {run_count * CASE_COUNT:,} traces.")
    print_header("Command", *locations)
    for name, command in commands.items():
        print_row(
            name,
            *(measure_command_cell(location, temp_directory, *command) for location in locations.values()),
        )
    requests = build_requests(run_count, run_id)
    times = [
        measure_request_times(location, [path for path, _ in requests.values()])
        for location in locations.values()
    ]
    print_header("Request", "Goal, ms", *(f"{engine}: median, p95" for engine in locations))
    for (name, (_, goal_ms)), *times_by_engine in zip(requests.items(), *times, strict=True):
        cells = (
            f"{statistics.median(samples):.1f}, {samples[REQUEST_COUNT * 95 // 100 - 1]:.1f}"
            for samples in times_by_engine
        )
        print_row(name, goal_ms, *cells)


def main(run_count=10_000):
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        locations = {"SQLite": str(temp_directory / "store.sqlite3")}
        if postgres_url := os.environ.get(POSTGRES_VARIABLE):
            locations["PostgreSQL"] = stack.enter_context(create_postgres_schema(postgres_url))
        print_report(
            locations,
            run_count,
            populate_stores(locations.values(), run_count, temp_directory),
            temp_directory,
        )
        print(f"\nThe SQLite file has {Path(locations['SQLite']).stat().st_size / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
