"""Judge servers that queue requests, limit concurrency or expire tokens, and keys from `.env`."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from raghelm_action.contracts.errors import CallError
from raghelm_action.transport.queue_timeout import QueueAwareTimeout
from tests.support.bundles import read_all_text
from tests.support.chat_server import make_chat_responder
from tests.support.judging import judge_by_substring, make_grounded_responses
from tests.support.server import Reply

# Prints a new token at each call. The path is relative to the config's directory.
TOKEN_SCRIPT = "with open('issued', 'a') as log: log.write('.'); print(f'expiring-{log.tell()}')"


@pytest.mark.slow
def test_server_that_queues_requests_causes_no_timeout_and_gets_fewer_at_once(create_harness):
    """As Ollama does, the server processes one request at a time. Eight take longer than the timeout."""
    pending_bodies, queue_lengths = [], []

    def process_request(body):
        time.sleep(0.25)
        pending_bodies.remove(body)
        return judge_by_substring(body)

    def enqueue_request(body):
        pending_bodies.append(body)
        queue_lengths.append(len(pending_bodies))
        return executor.submit(process_request, body).result()

    with ThreadPoolExecutor(1) as executor:
        harness = create_harness(enqueue_request, timeout=1.2)
        result = harness.write_responses(make_grounded_responses(16)).run_suite()

    assert (result.exit_code, result.get_metric_value("error_rate"), harness.call_count) == (0, 0, 16)
    assert queue_lengths[-1] <= 4 < max(queue_lengths)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_stalled_request_times_out_while_others_complete(concurrency):
    async def send_requests():
        timeout = QueueAwareTimeout(0.1, concurrency, lambda: None)
        stalled_task = asyncio.create_task(timeout.run(asyncio.Event().wait))
        for _ in range(5000):
            await timeout.run(lambda: asyncio.sleep(0))
            await asyncio.sleep(0.001)
            if stalled_task.done():
                break
        return stalled_task.exception()

    error = asyncio.run(send_requests())
    assert isinstance(error, CallError)
    assert (error.kind, str(error)) == ("timeout", "no answer within 0.1 s")


@pytest.mark.slow
def test_server_with_concurrency_limit_of_one_and_fixed_temperature(create_harness):
    """Kimi's API has both restrictions."""
    lock = threading.Lock()

    def respond(body):
        if "temperature" in body:
            return Reply({"error": {"message": "invalid temperature: only 1 is allowed for this model"}}, 400)
        if not lock.acquire(blocking=False):
            return Reply({"error": {"message": "max concurrency: 1"}}, 429, {"retry-after-ms": 20})
        time.sleep(0.02)
        lock.release()
        return judge_by_substring(body)

    result = create_harness(respond).write_responses(make_grounded_responses(16)).run_suite()

    assert (result.exit_code, result.get_metric_value("error_rate")) == (0, 0)
    assert result.manifest["eval"]["judge_parameters"]["temperature"] is None


def expire_tokens(harness, status):
    """Make the server accept only the token `expiring-N`, where N increases after every five responses."""
    respond, accepted_requests, lock = make_chat_responder(judge_by_substring), [], threading.Lock()

    def handle_request(request):
        with lock:
            authorization = request.headers["Authorization"]
            if authorization != f"Bearer expiring-{len(accepted_requests) // 5 + 1}":
                return Reply({"error": f"{authorization} has expired"}, status)
            accepted_requests.append(request)
        return respond(request)

    harness.server.responder = handle_request


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 403])
def test_expired_key_exits_2_with_advice_and_auth_renews_token(create_harness, status):
    harness = create_harness(api_key_env="JUDGE_KEY", concurrency=2).write_responses(
        make_grounded_responses(12)
    )
    expire_tokens(harness, status)
    result = harness.run_suite(env={"JUDGE_KEY": "expiring-1"})
    assert result.exit_code == 2
    assert "no longer accepts its credentials" in result.stderr
    assert "set `auth`" in result.stderr

    harness.write_config(
        api_key_env=None, auth={"command": [sys.executable, "-c", TOKEN_SCRIPT]}, model="new"
    )
    expire_tokens(harness, status)
    result = harness.run_suite()
    assert (result.exit_code, result.get_metric_value("error_rate")) == (0, 0)
    assert (harness.project.path / "issued").read_text() == "..."
    assert "expiring-" not in result.output + read_all_text(result.bundle)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"api_key_env": "JUDGE_KEY"}, "has both `auth` and"),
        ({"headers": {"Authorization": "Bearer x"}}, "has both `auth` and"),
        ({}, "`judge.auth` returned no token"),
    ],
)
def test_invalid_auth_names_cause(create_harness, settings, expected_text):
    harness = create_harness(auth={"command": [sys.executable, "-c", "exit(1)"]}, **settings)
    result = harness.write_responses(make_grounded_responses(1)).run_suite()
    assert (result.exit_code, expected_text in result.stderr) == (2, True), result.stderr


@pytest.mark.slow
def test_unset_judge_variables_are_read_from_env_file(create_harness):
    harness = create_harness(api_key="right#value", api_key_env="JUDGE_LOGIN")
    project = harness.write_responses(make_grounded_responses(1)).project
    assert "put it in `.env`" in harness.run_suite().stderr

    project.write_file(".env", b"\xef\xbb\xbfexport JUDGE_LOGIN='right#value' # key\r\nOTHER\r\n")
    assert harness.run_suite().exit_code == 0

    harness.write_config(model="uncached")
    assert harness.run_suite(env={"JUDGE_LOGIN": "exported-value"}).exit_code == 2
    project.write_file(".env", "JUDGE_LOGIN=revoked-value")
    result = harness.run_suite()
    assert "Incorrect API key provided: Bearer ***" in result.stderr
    assert "revoked-value" not in result.output + read_all_text(project.path / ".raghelm")
