import itertools
import socket
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from raghelm_action.transport import outage_detection
from tests.support.bundles import read_all_text
from tests.support.server import Reply

DEEPLY_NESTED_JSON = b'{"a":' * 1500 + b"1" + b"}" * 1500


def build_correct_response(request):
    return {"answer": "a" + request.json["query"][1:]}


def configure_http_target(project, server, case_count=10, **settings):
    project.write_default_files(case_count).write_config({"http": server.url, **settings})


def test_default_request_omits_expected_values(project, start_server):
    configure_http_target(project, server := start_server(build_correct_response), 1)
    assert project.run_suite().exit_code == 0
    assert server.requests[0].json == {"id": "c0", "query": "q0", "metadata": {}}


def test_rejected_default_request_suggests_body_setting(project, start_server):
    configure_http_target(project, start_server(lambda _: Reply({"detail": "question: field required"}, 422)))
    result = project.run_suite()
    assert (result.exit_code, "field required" in result.stderr) == (2, True)
    assert "`target.http.body`" in result.stderr


def test_custom_templates_expand_variables_but_not_case_text(project, start_server):
    query = 'a "quote" \\ {{id}} ${TOKEN} &x=1#/../\n雪'
    server = start_server(lambda request: {"data": {"text": "yes", "hits": [{"doc": 7}, {"doc": 8}]}})
    http = {
        "url": server.url + "/ask?q={{query}}",
        "headers": {"Authorization": "Bearer ${TOKEN}"},
        "body": {"messages": [{"content": "Q: {{ query }}"}], "k": "{{metadata.k}}", "temperature": 0.5},
        "response": {"answer": "data.text", "retrieved": "data.hits[].doc"},
    }
    project.write_default_files().write_config({"http": http})
    project.write_file(
        "cases.jsonl",
        [{"id": "c", "query": query, "expected_answer": "yes", "relevant_ids": ["8"], "metadata": {"k": 3}}],
    )
    result = project.run_suite(env={"TOKEN": "hunter2-hunter2"})
    assert (result.exit_code, result.get_metric_value("mrr")) == (0, 0.5)
    request = server.requests[0]
    assert request.json == {"messages": [{"content": f"Q: {query}"}], "k": 3, "temperature": 0.5}
    assert parse_qs(urlsplit(request.path).query) == {"q": [query]}
    assert request.headers["Authorization"] == "Bearer hunter2-hunter2"


def test_dot_segment_in_url_path_is_an_error_and_calls_no_other_path(project, start_server):
    server = start_server(lambda _: "a")
    project.write_default_files().write_config({"http": {"url": server.url + "/v1/ask/{{query}}/json"}})
    queries = ["..", ".", "...", "a/../b"]
    project.write_file("cases.jsonl", [{"query": query, "expected_answer": "a"} for query in queries])
    result = project.run_suite("--passes", 1)
    assert {request.path for request in server.requests} == {"/v1/ask/.../json", "/v1/ask/a%2F..%2Fb/json"}
    assert (result.exit_code, result.scorecard["cases"]["errored"]) == (1, 2)
    assert "send it in the query string or the body" in result.stderr


@pytest.mark.parametrize("failing_query_prefix", ["q1", "q"])
def test_echoed_token_is_masked_in_files_and_output(project, start_server, failing_query_prefix):
    def echo_credentials(request):
        body = {"answer": request.headers["X-Pass"] + request.path}
        return Reply(body, 401 if request.json["query"].startswith(failing_query_prefix) else 200)

    http = {
        "url": start_server(echo_credentials).url + "/?k=${GATE_PIN}",
        "headers": {"X-Pass": "${GATE_PASS}"},
    }
    project.write_default_files().write_config({"http": http})
    result = project.run_suite(env={"GATE_PASS": "open/sesame+42", "GATE_PIN": "pin-90210"})
    output_and_files = result.output + read_all_text(project.path)
    assert "HTTP 401" in result.stderr
    assert "sesame" not in output_and_files
    assert "90210" not in output_and_files


def test_missing_variable_is_reported_before_any_call(project, start_server):
    server = start_server(build_correct_response)
    project.write_default_files().write_config(
        {"http": {"url": server.url, "headers": {"X-Key": "${NOT_SET_ANYWHERE}"}}}
    )
    result = project.run_suite()
    assert (result.exit_code, server.requests) == (2, [])
    assert "NOT_SET_ANYWHERE is not set" in result.stderr


@pytest.mark.slow
def test_429_on_every_second_call_is_retried(project, start_server):
    counter = itertools.count()
    rate_limited_reply = Reply({}, 429, {"Retry-After": "0.01"})
    configure_http_target(
        project,
        start_server(
            lambda request: rate_limited_reply if next(counter) % 2 else build_correct_response(request)
        ),
        60,
    )
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("exact_match")) == (0, 1)


@pytest.mark.slow
def test_retry_waits_for_retry_after(project, start_server):
    request_times = []

    def handle_request(request):
        request_times.append(time.monotonic())
        return (
            Reply({}, 429, {"Retry-After": "1"})
            if len(request_times) == 1
            else build_correct_response(request)
        )

    configure_http_target(project, start_server(handle_request), 3, concurrency=1)
    assert project.run_suite().exit_code == 0
    assert request_times[1] - request_times[0] >= 1


@pytest.mark.parametrize("retry_after", ["0.01", "86400", "Fri, 31 Dec 2100 23:59:59 GMT"])
def test_persistent_429_exits_2_after_bounded_wait(project, start_server, retry_after, monkeypatch):
    monkeypatch.setattr(outage_detection, "QUOTA_WAIT_SECONDS", 0.1)
    configure_http_target(
        project, server := start_server(lambda _: Reply({}, 429, {"Retry-After": retry_after})), 300
    )
    result = project.run_suite()
    assert (result.exit_code, result.bundle) == (2, None)
    assert "over its quota" in result.stderr
    assert len(server.requests) < 300


@pytest.mark.slow
def test_concurrency_backs_off_under_429_and_recovers(project, start_server):
    lock, active_count, concurrency_samples = threading.Lock(), [0], []

    def handle_request(request):
        with lock:
            active_count[0] += 1
            concurrency_samples.append(active_count[0])
            is_rate_limited = len(concurrency_samples) <= 100 and active_count[0] > 2
        time.sleep(0.02)
        with lock:
            active_count[0] -= 1
        return Reply({}, 429, {"Retry-After": "0.01"}) if is_rate_limited else build_correct_response(request)

    configure_http_target(project, start_server(handle_request), 250)
    assert project.run_suite().exit_code == 0
    assert max(concurrency_samples[30:100]) <= 5 < max(concurrency_samples[100:])


def test_max_rps_limits_request_rate(project, start_server):
    configure_http_target(project, start_server(build_correct_response), 6, max_rps=20)
    start_times = sorted(trace["started_at"] for trace in project.run_suite().traces)
    assert start_times[-1] - start_times[0] >= 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "expected_error_kind", "expected_call_count"),
    [
        (Reply({}, 503, {"Retry-After": "0"}), "http_error", 3),
        (Reply({}, 404), "http_error", 1),
        (Reply(status=0), "connection", 3),
        (Reply(b'{"answer": "a1"}', headers={"Content-Length": 99}), "connection", 3),
        (Reply(b'{"answer": "a'), "invalid_response", 1),
        (Reply(b"<html>Sign in</html>", headers={"Content-Type": "text/html"}), "invalid_response", 1),
        (Reply(b"[" * 100_000), "invalid_response", 1),
        (Reply(b'{"retrieved": [{"id": 1, "metadata": %s}]}' % DEEPLY_NESTED_JSON), "invalid_response", 1),
        (
            Reply(b'{"tool_calls": [{"name": "a", "arguments": %s}]}' % DEEPLY_NESTED_JSON),
            "invalid_response",
            1,
        ),
        (Reply(b'"' + b"x" * 17_000_000 + b'"'), "invalid_response", 1),
        (Reply({"answer": ["a1"]}), "invalid_response", 1),
        (Reply({"result": "a1"}), "invalid_response", 1),
        (Reply({"answer": "a1", "error": "partial"}), "target_error", 1),
    ],
)
def test_bad_reply_is_error_and_is_retried_only_if_transient(
    project, start_server, reply, expected_error_kind, expected_call_count
):
    server = start_server(
        lambda request: reply if request.json["id"] == "c1" else build_correct_response(request)
    )
    configure_http_target(project, server, 4, retries=1)
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("exact_match")) == (1, 0.75)
    assert [trace["error"] for trace in result.traces if trace["error"]] == [expected_error_kind]
    assert len(server.requests) == 3 + expected_call_count


def test_redirect_is_not_followed(project, start_server):
    redirect_server = start_server(build_correct_response)
    configure_http_target(project, start_server(lambda _: Reply({}, 307, {"Location": redirect_server.url})))
    result = project.run_suite()
    assert (result.exit_code, redirect_server.requests) == (2, [])
    assert redirect_server.url in result.stderr


def test_unreachable_service_exits_2(project):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        project.write_default_files(200).write_config(
            {"http": f"http://127.0.0.1:{unused_socket.getsockname()[1]}", "retries": 1}
        )
        result = project.run_suite()
    assert (result.exit_code, result.bundle) == (2, None)
    assert "Cannot connect" in result.stderr


def test_latency_reported_by_service_is_ignored(project, start_server):
    configure_http_target(
        project, start_server(lambda request: build_correct_response(request) | {"latency_ms": 0})
    )
    assert project.run_suite().get_metric_value("latency_p50_ms") > 0


@pytest.mark.parametrize(
    ("reply", "mapping"),
    [
        (Reply({"text": "", "error": "model failed"}), {"answer": "text"}),
        (Reply(headers={"Content-Type": "text/plain"}), {}),
    ],
)
def test_error_or_empty_body_with_http_200_is_not_an_answer(project, start_server, reply, mapping):
    project.write_default_files().write_config(
        {"http": {"url": start_server(lambda _: reply).url, "response": mapping}}
    )
    assert project.run_suite().exit_code == 2


@pytest.mark.slow
def test_run_waits_for_recovery_from_mid_run_outage(project, start_server):
    probe_counter = itertools.count()

    def handle_request(request):
        # Return 503 after 20 successful calls, until the second probe with a previously successful case.
        is_probe = request.json["id"] in answered_case_ids
        if len(answered_case_ids) >= 20 and not recovery_flags and not (is_probe and next(probe_counter)):
            return Reply({}, 503, {"Retry-After": "0"})
        recovery_flags.extend([True] * is_probe)
        answered_case_ids.add(request.json["id"])
        return build_correct_response(request)

    answered_case_ids, recovery_flags = set(), []
    configure_http_target(project, start_server(handle_request), 100)
    result = project.run_suite()
    assert (result.get_metric_value("exact_match"), len(answered_case_ids)) == (1, 100)
    assert (result.exit_code, result.get_check("max_retry_rate")["status"]) == (3, "review")
