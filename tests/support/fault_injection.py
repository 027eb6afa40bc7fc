"""Injects one seeded fault into a real run, and checks its invariants.

The policy requires every case to be correct, so a run may ship only if the target answered every case.
"""

import json
import random
import resource
import signal
import threading
import time

from tests.support.processes import is_running, read_log_lines, wait_until
from tests.support.project import Project
from tests.support.server import LoopbackServer, Reply

CASE_COUNT = 24

HTTP_FAULTS = {
    "dropped connection": lambda: Reply(status=0),
    "truncated reply": lambda: Reply(b'{"answer": "a', headers={"Content-Length": 99}),
    "huge reply": lambda: Reply(b'"' + b"x" * 17_000_000 + b'"'),
    "hung service": lambda: time.sleep(3) or Reply(status=0),
    "HTTP 500": lambda: Reply({}, 500, {"Retry-After": "0"}),
}
PYTHON_FAULTS = {
    "hung function": "while True: pass",
    "killed worker": "os.kill(os.getpid(), 9)",
    "huge result": "return 'x' * 17_000_000",
}
SIGNAL_FAULTS = {"kill -9": signal.SIGKILL, "Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM}
FAULTS = [*HTTP_FAULTS, *PYTHON_FAULTS, *SIGNAL_FAULTS, "full disk"]

APP_TEMPLATE = """
import os, time

def answer(query):
    print(os.getpid(), file=open("pids", "a"))
    if query == {faulty_query!r} and ({is_persistent} or not os.path.exists("injected")):
        open("injected", "w").close()
        {statement}
    print(query, file=open("answered", "a"))
    return "a" + query[1:]
"""


def start_faulty_server(project, fault, faulty_query, is_persistent):
    fault_injected = threading.Event()

    def handle_request(request):
        query = request.json["query"]
        if query == faulty_query and (is_persistent or not fault_injected.is_set()):
            fault_injected.set()
            return HTTP_FAULTS[fault]()
        with (project.path / "answered").open("a") as log:
            print(query, file=log)
        return {"answer": "a" + query[1:]}

    return LoopbackServer(handle_request)


def run_with_fault(project, fault, rng):
    """Run the gate with `fault` injected, and return its exit code and combined output."""
    faulty_query, is_persistent, options = f"q{rng.randrange(CASE_COUNT)}", rng.random() < 0.5, {}
    statement = PYTHON_FAULTS.get(
        fault, "time.sleep(300)" if fault in SIGNAL_FAULTS and is_persistent else "pass"
    )
    project.write_file(
        "app.py",
        APP_TEMPLATE.format(
            faulty_query=faulty_query,
            is_persistent=is_persistent and fault in PYTHON_FAULTS,
            statement=statement,
        ),
    )
    server = (
        start_faulty_server(project, fault, faulty_query, is_persistent) if fault in HTTP_FAULTS else None
    )
    target = {"http": server.url} if server else {"python": "app:answer"}
    project.write_config(target | {"timeout": 1 if fault.startswith("hung") else 60, "retries": 1})
    if fault == "full disk":
        # A write beyond this file size fails part-way, as it does on a full disk.
        max_file_size = rng.randrange(200, 14_000)
        options["preexec_fn"] = lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (max_file_size, max_file_size)
        )
    process = project.spawn_cli("run", "--out", "bundle", env={"PYTHONDONTWRITEBYTECODE": "1"}, **options)
    if fault in SIGNAL_FAULTS:
        wait_until((project.path / "injected").exists)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(SIGNAL_FAULTS[fault])
    output = "".join(process.communicate(timeout=120))
    if server:
        server.stop()
    return process.returncode, output


def find_violations(project, exit_code, output):
    bundle, is_complete = (
        project.path / "bundle",
        len(set(read_log_lines(project.path / "answered"))) == CASE_COUNT,
    )
    if "Traceback (most" in output or "bug in raghelm" in output:
        yield f"a traceback: {output}"
    if exit_code == 0 and not (is_complete and bundle.exists()):
        yield "a false ship"
    if bundle.exists():
        report = json.loads(project.run_cli("verify", bundle, "--json").stdout)
        if not report["verified"] or (report["decision"] == "ship" and not is_complete):
            yield f"a partial or false bundle: {report}"
    try:
        wait_until(lambda: not any(map(is_running, set(read_log_lines(project.path / "pids")))), 10)
    except AssertionError:
        yield "an orphaned process"


def run_fault_scenario(directory, seed):
    """Run the scenario for `seed` in `directory`. Return the fault, the exit code and the invariant
    violations.
    """
    rng, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    project = Project(directory).write_default_files(CASE_COUNT)
    project.write_policy({"metric": "exact_match", "min": 1})
    exit_code, output = run_with_fault(project, fault, rng)
    violations = list(find_violations(project, exit_code, output))
    if fault not in (*HTTP_FAULTS, *PYTHON_FAULTS) and not (directory / "bundle").exists():
        resumed_result = project.run_suite("--resume", "--out", "bundle")
        violations += find_violations(project, resumed_result.exit_code, resumed_result.output)
        violations += [f"no recovery: {resumed_result.output}"] * (resumed_result.exit_code != 0)
    return fault, exit_code, violations
