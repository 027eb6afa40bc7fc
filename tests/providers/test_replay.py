"""Which requests are replayed, and what the run then reports."""

import json
import sys
import time

import pytest

from tests.support.processes import find_free_port
from tests.support.providers import API_KEY, INPUT_TOKENS, OUTPUT_TOKENS, find_case_number
from tests.support.replay import (
    SERVICE_CODE,
    NoisyModel,
    ReplayHarness,
    get_live_reasons,
    get_recording_path,
    get_unchanged_count,
)
from tests.support.server import Reply

pytestmark = pytest.mark.slow

# The list price of one reply of the fake provider, as gpt-4o.
REPLY_COST = 0.002


@pytest.fixture
def harness(project, start_server):
    return ReplayHarness(project, start_server, model=NoisyModel(4))


def list_scores(result, trial_number=1):
    traces = (trace for trace in result.traces if trace["pass_number"] == trial_number)
    return {trace["case_id"]: trace["scores"]["exact_match"] for trace in traces}


def test_each_case_and_pass_gets_its_own_recorded_response(harness):
    # All cases send the same request, so only the worker's path can tell them apart.
    harness.write_app("complete('q0')\ntext = complete('q0').replace('0', str(number))")
    harness.write_config(concurrency=4)
    baseline = harness.record_baseline()
    result = harness.run_change("--passes", 3)
    assert [list_scores(result, n) for n in (1, 2, 3)] == [list_scores(baseline, n) for n in (1, 2, 3)]
    assert list_scores(result, 1) != list_scores(result, 2)
    assert (harness.pop_call_count(), get_unchanged_count(result)) == (1, 10)


def test_reports_give_what_was_spent_and_gates_see_the_recorded_cost(harness, project):
    project.write_policy({"metric": "exact_match", "min": 0.1}, {"metric": "cost_usd", "max": 1})
    harness.record_baseline()
    result = harness.run_change("--passes", 1)
    assert result.get_metric_value("cost_usd") == pytest.approx(REPLY_COST)
    assert result.scorecard["usage"]["cost_usd"] == pytest.approx(REPLY_COST)
    reports = [
        project.run_cli("report", result.bundle, "--format", name).stdout for name in ("markdown", "html")
    ]
    for report in (result.output, *reports):
        text = " ".join(report.split())
        assert "10 of 10 cases unchanged" in text
        assert "1 provider call, 1,000 tokens in, 50 out, $0.0020" in text
        assert "10 provider calls, 10,000 tokens in, 500 out, $0.0200" in text


def test_dry_run_prices_a_replayed_baseline_as_if_it_were_live(harness, project):
    harness.record_baseline()
    harness.record_baseline()
    estimate = json.loads(project.run_suite("--base", "HEAD", "--passes", 1, "--dry-run", "--json").stdout)
    assert estimate["target_cost_usd"] == {"least": 0, "most": pytest.approx(10 * REPLY_COST, rel=0.05)}


def test_explain_shows_where_a_request_differs(harness, project):
    harness.write_app("text = complete(f'It is {time.time_ns()} now. {query}')", "import time")
    harness.record_baseline()
    result = harness.run_change("--passes", 1)
    assert (get_live_reasons(result), get_unchanged_count(result)) == ({"request_changed": 10}, 0)
    assert "the request differs from the recorded one" in " ".join(result.output.split())
    for args in ([], ["c7"]):
        assert 'messages[0].content was "It is 1' in " ".join(
            project.run_cli("explain", *args).output.split()
        )


def test_only_equal_stateless_requests_are_replayed(harness, project):
    stateful_parameters = [
        {"web_search_options": {"search_context_size": "low"}},
        {"data_sources": [{"type": "azure_search"}]},
        {"tools": [{"type": "file_search"}]},
        {"model": "sonar-pro"},
        {"messages": [{"role": "user", "content": [{"image_url": {"url": "https://example.com/q4"}}]}]},
    ]
    schema = {"reason": {}, "verdict": {}}
    harness.write_app(
        "text = complete(query, HEADERS.get(number), **PARAMETERS.get(number, {}))",
        f"PARAMETERS = dict(enumerate({stateful_parameters})) | {{5: {{'response_format': {schema}}}}}\n"
        "HEADERS = {6: {'x-stainless-read-timeout': '600'}, 7: {'User-Agent': 'v1', 'X-Request-Id': '1'}}",
    )
    harness.record_baseline()
    source = (project.path / "app.py").read_text()
    for old, new in [
        (str(schema), str(dict(reversed(schema.items())))),
        ("600", "1"),
        ("v1", "v2"),
        ("'1'}}", "'2'}}"),
    ]:
        source = source.replace(old, new)
    project.write_file("app.py", source)
    result = harness.run_change("--passes", 1)
    assert get_live_reasons(result) == {"stateful": 5, "request_changed": 2, "model_check": 1}
    assert {trace["case_id"] for trace in result.traces if trace["replay"]} == {"c7", "c8", "c9"}
    assert "the parameter `data_sources`" in project.run_cli("explain", "c1").output


def test_response_that_a_stored_conversation_continues_is_not_replayed(harness):
    harness.write_app("""
        first = post('/responses', {'model': 'gpt-4o', 'input': query})
        second = post('/responses', {'model': 'gpt-4o', 'input': query, 'previous_response_id': first['id']})
        text = second['output'][0]['content'][0]['text']""")
    harness.record_baseline()
    assert get_live_reasons(harness.run_change("--passes", 1)) == {"stateful": 20}


def test_nothing_is_replayed_if_another_model_answers(harness):
    harness.write_config(concurrency=4)
    harness.record_baseline()
    harness.provider.aliases["gpt-4o"], harness.provider.model = "gpt-4o-2024-11-20", lambda body: "wrong"
    result = harness.run_change()
    assert (result.exit_code, result.manifest["providers"]["replayed"]["requests"]) == (1, 0)
    assert "another model answers" in " ".join(result.output.split())
    assert result.manifest["providers"]["models"] == {"generation": ["gpt-4o-2024-11-20"]}
    assert any("gpt-4o-2024-11-20" in line for line in result.scorecard["diagnosis"]["differences"])


def test_change_that_breaks_the_credentials_is_not_hidden(harness, project):
    harness.record_baseline()
    project.write_file("client.py", (project.path / "client.py").read_text().replace(API_KEY, "expired"))
    result = harness.run_change()
    assert result.exit_code == 2
    assert "Incorrect API key" in result.output


def test_error_is_not_recorded_and_its_retry_is(harness, project):
    failed_numbers = set()

    def fail_once(body):
        if (number := find_case_number(body)) in failed_numbers:
            return f"a{number}"
        failed_numbers.add(number)
        return Reply({"error": {"message": "Overloaded"}}, 529)

    harness.provider.model = fail_once
    harness.write_app("try:\n    text = complete(query)\nexcept RuntimeError:\n    text = complete(query)")
    baseline = harness.record_baseline()
    assert baseline.get_metric_value("input_tokens") == INPUT_TOKENS
    assert "Overloaded" not in get_recording_path(project, baseline).read_text()
    failed_numbers.clear()
    result = harness.run_change("--passes", 1)
    assert (get_live_reasons(result), get_unchanged_count(result)) == ({"model_check": 2}, 10)


def test_live_runs_and_unusable_recordings(harness, project):
    harness.write_config({"models": "none", "retrieval": "none", "privacy": "none"})
    path = get_recording_path(project, harness.record_baseline())
    content = path.read_bytes()
    harness.provider.model = lambda body: "wrong"

    def assert_is_live(reason, *args):
        result = harness.run_change("--passes", 1, *args)
        assert (result.exit_code, get_live_reasons(result)) == (1, {reason: 10})

    assert_is_live("disabled", "--no-replay")
    assert_is_live("production", "--mode", "production")
    path.write_bytes(content.replace(b"wrong", b"right"))
    assert_is_live("unreadable")
    path.unlink()
    assert_is_live("no_recording")


def test_carried_forward_response_expires_14_days_after_it_was_recorded(harness, project, monkeypatch):
    harness.record_baseline()
    # One response is recorded again ten days later. The others are carried forward.
    real_time, day_count = time.time, 10
    monkeypatch.setattr(time, "time", lambda: real_time() + day_count * 86400)
    harness.write_app("text = complete(query + ' please' * (number == 9))")
    assert get_live_reasons(harness.record_baseline()) == {"model_check": 1, "request_changed": 3}
    day_count = 13.9
    assert get_live_reasons(harness.record_baseline()) == {"model_check": 1}
    day_count = 14.1
    assert get_live_reasons(harness.run_change("--passes", 1)) == {"model_check": 1, "expired": 9}


def test_replayed_latency_is_the_recorded_one(project, start_server):
    def answer_slowly(body):
        time.sleep(0.1)
        return f"a{find_case_number(body)}"

    harness = ReplayHarness(project, start_server, case_count=3, model=answer_slowly)
    # The application measures how long it really waited.
    harness.write_app(
        "start = time.monotonic()\nreturn {'answer': complete(query), 'steps': time.monotonic() - start}",
        "import time",
    )
    harness.record_baseline()
    harness.provider.model = NoisyModel(0)
    assert min(trace["latency_ms"] for trace in harness.run_change("--passes", 1).traces) >= 100
    project.write_policy({"metric": "latency_p50_ms", "max": 90}, {"metric": "steps", "min": 0.1})
    result = harness.run_change("--passes", 1)
    assert [result.get_check(name)["status"] for name in ("latency_p50_ms", "steps")] == ["block", "pass"]


def test_conversation_turns_have_their_own_usage(harness, project):
    turns = [{"query": f"q{n}", "expected_answer": f"a{n}"} for n in (5, 6)]
    project.write_file("cases.jsonl", [{"id": "chat", "turns": turns}])
    project.write_file(
        "app.py", "from client import complete\ndef answer(query, history): return complete(query)"
    )
    harness.record_baseline()
    result = harness.run_change("--passes", 1)
    assert (result.get_metric_value("output_tokens"), get_unchanged_count(result)) == (2 * OUTPUT_TOKENS, 1)


def test_start_up_requests_are_replayed_and_belong_to_no_case(harness, project):
    project.write_file(
        "main.py",
        """
        import json, sys
        from client import complete, post
        post("/embeddings", {"model": "text-embedding-3-small", "input": "The corpus."})
        for line in sys.stdin:
            print(json.dumps({"answer": complete(json.loads(line)["query"])}), flush=True)
        """,
    )
    harness.write_config(command=[sys.executable, "-B", "main.py"])
    assert {trace["input_tokens"] for trace in harness.record_baseline().traces} == {INPUT_TOKENS}
    result = harness.run_change("--passes", 2)
    assert (get_live_reasons(result), get_unchanged_count(result)) == ({"model_check": 2}, 10)


@pytest.mark.parametrize(
    ("header_mode", "concurrency", "is_tied"), [("forward", 4, True), ("drop", 1, True), ("drop", 4, False)]
)
def test_service_is_tied_by_traceparent(harness, project, header_mode, concurrency, is_tied):
    project.write_file("service.py", SERVICE_CODE)
    url = f"http://127.0.0.1:{(port := find_free_port())}"
    service = {"start": [sys.executable, "-B", "service.py", port, header_mode], "ready": url}
    harness.write_config(http=url, service=service, concurrency=concurrency)
    baseline = harness.record_baseline()
    result = harness.run_change("--passes", 2)
    assert (list_scores(result, 2), harness.pop_call_count()) == (list_scores(baseline, 2), 1)
    assert get_unchanged_count(result) == 10 * is_tied
    assert ("input_tokens" in result.scorecard["metrics"]) == is_tied
    assert ("forward the `traceparent` header" in " ".join(result.output.split())) != is_tied


def test_budget_counts_only_live_requests_and_resume_keeps_the_recording(harness, project):
    harness.write_config(budget={"usd": 20 * REPLY_COST - 1e-6})
    harness.base = project.commit_all()
    assert project.run_suite("--passes", 3).exit_code == 2
    resumed = project.run_suite("--passes", 3, "--resume")
    assert resumed.manifest["providers"]["live"]["requests"] == harness.pop_call_count() == 30
    result = harness.run_change("--passes", 3)
    assert (result.exit_code, harness.pop_call_count()) == (0, 1)


def test_shards_record_and_replay(harness, project, tmp_path):
    def run_in_shards(name, *args):
        directories = [tmp_path / f"{name}{index}" for index in (1, 2)]
        for index, directory in enumerate(directories, 1):
            project.run_suite("--shard", f"{index}/2", "--out", directory, *args)
        return project.run_cli("merge", *directories, "--out", f".raghelm/runs/{name}")

    base = project.commit_all()
    run_in_shards("baseline")
    project.commit_all()
    result = run_in_shards("change", "--base", base)
    assert (get_live_reasons(result), get_unchanged_count(result)) == ({"model_check": 2}, 10)


def test_reused_run_passes_the_recording_on(harness, project):
    harness.write_config(paths=["app.py", "client.py"])
    harness.record_baseline()
    project.write_file("README.md", "Hello.")
    assert harness.run_change().manifest["eval"]["reused_from"]
    harness.base = project.run_git("rev-parse", "HEAD")
    harness.write_app("text = complete(query)  # Refactored.")
    assert (get_unchanged_count(harness.run_change()), harness.pop_call_count()) == (10, 1)


def test_target_that_bypasses_the_proxy_is_reported(harness):
    harness.write_app("text = f'a{number}'")
    harness.record_baseline()
    result = harness.run_change()
    assert get_unchanged_count(result) == 0
    assert "no request reached the proxy" in " ".join(result.output.split())


def test_http_proxy_of_the_environment_carries_only_the_providers_requests(harness, project, start_server):
    http_proxy = start_server(harness.provider)
    harness.write_app(
        """
        body = json.dumps({'model': 'gpt-4o', 'messages': [query]}).encode()
        request = Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, {'api-key': KEY})
        text = json.load(urlopen(request))['choices'][0]['message']['content']""",
        f"import json, os\nfrom urllib.request import Request, urlopen\nKEY = {API_KEY!r}",
    )
    env = {"http_proxy": http_proxy.url, "no_proxy": None, "NO_PROXY": None}
    assert project.run_suite("--passes", 1, env=env).exit_code == 0
    assert [request.path for request in http_proxy.requests] == [
        f"{harness.server.url}/v1/chat/completions"
    ] * 10


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"providers": {"OPENAI_BASE_URL": "api.example.com"}}, "is not a URL"),
        ({"providers": {"OPENAI_BASE_URL": "http://me:secret@127.0.0.1:1"}}, "has a user or password"),
        ({"env": {"OPENAI_BASE_URL": "x"}}, "in both `providers` and `env`"),
        ({"http": "http://127.0.0.1:1"}, "starts no program"),
    ],
)
def test_invalid_providers(harness, project, target, message):
    harness.write_config(**target)
    result = project.run_suite()
    assert (result.exit_code, message in result.output) == (2, True), result.output
