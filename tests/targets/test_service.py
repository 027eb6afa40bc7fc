"""Tests of `target.service`, `target.env` and `target.budget`."""

import os
import shutil
import signal
import sys

import pytest
import yaml

from tests.support.bundles import read_all_text
from tests.support.frameworks import get_frameworks_python
from tests.support.processes import find_free_port, is_running, read_log_lines, wait_until
from tests.support.project import ROOT

SERVER_SOURCE = """
import json, os, subprocess, sys, time
from http.server import BaseHTTPRequestHandler, HTTPServer

child = subprocess.Popen(["sleep", "600"])
open("../pids", "w").write(f"{os.getpid()}\\n{child.pid}\\n")

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(os.environ.get("HEALTH", 200)))
        self.end_headers()

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"]
        if query == os.environ.get("DIES_ON"):
            sys.exit("out of memory")
        self.do_GET()
        self.wfile.write(json.dumps("a" + query[1:]).encode())

print("loading the index")
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def configure_service(project, port=None, **settings):
    url = f"http://127.0.0.1:{(port := port or find_free_port())}"
    project.write_default_files(3).write_file("server.py", SERVER_SOURCE)
    service = {"start": [sys.executable, "server.py", port], "ready": url}
    project.write_config({"http": url, "service": service, "concurrency": 1, **settings})


def wait_until_stopped(project):
    pids = read_log_lines(project.path.parent / "pids")
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))


def test_service_binds_evidence_bypasses_proxy_and_leaves_no_process(project, start_server):
    proxy = start_server(lambda request: {"answer": "from elsewhere"})
    configure_service(project)
    result = project.run_suite(env={"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""})
    assert (result.exit_code, proxy.requests, "unbound" in result.stdout) == (0, [], False)
    assert result.manifest["target"]["remote"] is False
    wait_until_stopped(project)


@pytest.mark.parametrize(
    ("settings", "expected_messages"),
    [
        (
            {"env": {"HEALTH": 503}, "startup_timeout": 2},
            ["not ready within 2 s", "loading the index", "HTTP 503"],
        ),
        ({"env": {"DIES_ON": "q1"}}, ["exited with code 1 during the run", "out of memory"]),
    ],
)
def test_service_failure_prints_service_output(project, settings, expected_messages):
    configure_service(project, **settings)
    result = project.run_suite()
    assert (result.exit_code, [text for text in expected_messages if text not in result.stderr]) == (2, [])
    wait_until_stopped(project)


def test_service_startup_error_is_printed_with_secrets_masked(project):
    configure_service(project, env={"DB_PASSWORD": "written-in-the-config"})
    project.write_file(
        "server.py", "import os\nraise SystemExit('cannot log in with ' + os.environ['DB_PASSWORD'])"
    )
    result = project.run_suite()
    assert (result.exit_code, "cannot log in with ***" in result.stderr) == (2, True)


def test_service_port_in_use_is_rejected(project, start_server):
    other_server = start_server(lambda request: {"answer": "a1"})
    for conflicting_settings in ({"port": other_server.server_port}, {"http": other_server.url}):
        configure_service(project, **conflicting_settings)
        result = project.run_suite()
        assert (result.exit_code, other_server.requests) == (2, [])
        assert f"port {other_server.server_port} is already in use" in result.stderr


def test_service_with_non_loopback_url_is_rejected(project):
    configure_service(project, http="https://staging.invalid/chat")
    result = project.run_suite()
    assert (result.exit_code, "is not a loopback URL" in result.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_service_stops_when_raghelm_is_killed(project, signal_number):
    configure_service(project, env={"HEALTH": 503})
    with project.spawn_cli("run") as process:
        wait_until(lambda: len(read_log_lines(project.path.parent / "pids")) == 2)
        process.send_signal(signal_number)
    wait_until_stopped(project)


def test_env_is_passed_to_target_and_rejected_if_no_process_starts(project):
    project.write_default_files().write_file(
        "app.py", "import os\ndef answer(query):\n return os.environ['START'] + query[1:]"
    )
    project.write_config({"python": "app:answer", "env": {"START": "${LETTER}"}})
    assert project.run_suite(env={"LETTER": "a"}).get_metric_value("exact_match") == 1
    project.write_config({"http": "http://127.0.0.1:1", "env": {"START": "a"}})
    assert "starts no program" in project.run_suite().stderr


@pytest.mark.parametrize("budget", [{"calls": 6}, {"tokens": 60}, {"usd": 3}])
def test_exhausted_budget_exits_2_and_run_is_resumable(project, start_server, budget):
    usage_fields = {"usage": {"input_tokens": 9, "output_tokens": 1}, "cost_usd": 0.5}
    server = start_server(lambda request: {"answer": "a" + request.json["query"][1:], **usage_fields})
    project.write_default_files().write_config({"http": server.url, "budget": budget})
    stopped_result = project.run_suite("--passes", 1)
    assert (stopped_result.exit_code, len(server.requests), "budget is spent" in stopped_result.stderr) == (
        2,
        6,
        True,
    )
    assert (project.run_suite("--passes", 1, "--resume").exit_code, len(server.requests)) == (0, 10)


# Re-sends the example's response in chunks of 1 to 7 bytes.
CHUNKING_MIDDLEWARE_SOURCE = """

import random

plain = app

async def app(scope, receive, send):
    async def in_pieces(message):
        body = message.get("body", b"")
        while body:
            size = random.randint(1, 7)
            await send({"type": "http.response.body", "body": body[:size], "more_body": True})
            body = body[size:]
        await send(message | {"body": b""} if "body" in message else message)

    await plain(scope, receive, in_pieces)
"""


@pytest.mark.slow
def test_chat_example_ships_with_any_chunking_and_blocks_without_session_state(project):
    env = {"PATH": f"{get_frameworks_python().parent}{os.pathsep}{os.environ['PATH']}"}
    shutil.copytree(ROOT / "examples/chat", project.path, dirs_exist_ok=True, ignore=lambda *_: [".raghelm"])
    config_text, server_source = ((project.path / name).read_text() for name in ("raghelm.yaml", "server.py"))
    project.write_file("raghelm.yaml", config_text.replace("8731", str(find_free_port())))
    project.write_file("server.py", server_source + CHUNKING_MIDDLEWARE_SOURCE)
    shipped_result = project.run_suite(env=env)
    project.write_file("server.py", server_source.replace("topics.get(question.session)", "None"))
    blocked_result = project.run_suite(env=env)
    assert (shipped_result.exit_code, blocked_result.exit_code, "turn 2" in blocked_result.stdout) == (
        0,
        1,
        True,
    )
    suite = yaml.safe_load((project.path / "conversations.yaml").read_text())
    texts = [turn["query"] for case in suite for turn in case["turns"]] + [
        "euros",
        "working days",
        "I can help",
    ]
    evidence = read_all_text(shipped_result.bundle) + read_all_text(blocked_result.bundle)
    assert [text for text in texts if text in evidence] == []
