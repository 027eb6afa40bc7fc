"""Retries, outages, secrets, the cache and the budget."""

import itertools
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.chat_server import make_completion
from tests.support.judging import (
    judge_by_substring,
    make_grounded_responses,
    make_judge_model,
    parse_judge_input,
)
from tests.support.server import Reply

CACHE_PATH = ".raghelm/cache/verdicts.sqlite"


@pytest.mark.slow
def test_429_on_every_second_call_is_retried(create_harness):
    call_counter, rate_limit_reply = itertools.count(), Reply({}, 429, {"Retry-After": "0.01"})
    harness = create_harness(
        lambda body: judge_by_substring(body) if next(call_counter) % 2 else rate_limit_reply, retries=3
    )
    result = harness.write_responses(make_grounded_responses(12)).run_suite()
    assert (
        result.exit_code,
        result.get_metric_value("faithfulness"),
        result.scorecard["usage"]["judge"]["calls"],
    ) == (0, 1, 12)


def test_final_attempt_retries_only_metric_with_transient_error(create_harness):
    transient_errors = [Reply(status=0)]

    def respond(body):
        inputs = parse_judge_input(body)
        if "context" not in inputs:
            return make_judge_model(lambda item, inputs: "relevant")(body)
        return (
            transient_errors.pop()
            if inputs["query"] == "q1" and transient_errors
            else judge_by_substring(body)
        )

    harness = create_harness(respond).write_responses(make_grounded_responses(3))
    harness.project.write_policy(
        {"metric": "faithfulness", "min": 1}, {"metric": "answer_relevance", "min": 1}
    )

    result = harness.run_suite()

    assert (result.exit_code, harness.call_count) == (0, 7)
    usage = result.scorecard["usage"]["judge"]
    assert (usage["calls"], usage["cache_hits"]) == (6, 0)


@pytest.mark.slow
@pytest.mark.parametrize("case_count", [2, 40])
@pytest.mark.parametrize(
    "reply", [Reply({}, 404), Reply(status=0), Reply(b"<html>"), Reply({"error": {"code": 503}}), Reply({})]
)
def test_unavailable_judge_exits_2_and_run_resumes_without_errors(create_harness, reply, case_count):
    harness = create_harness(lambda body: reply).write_responses(make_grounded_responses(case_count))

    result = harness.run_suite()

    assert (result.exit_code, result.bundle) == (2, None)
    assert "the judge failed on all" in result.stderr
    harness.model = judge_by_substring
    resumed = harness.run_suite("--resume")
    assert (resumed.exit_code, resumed.get_metric_value("error_rate")) == (0, 0)
    assert "afresh" not in resumed.stderr


def test_judge_timeout_is_recorded_as_case_error(create_harness):
    release = threading.Event()
    harness = create_harness(
        lambda body: release.wait() if "q1" in str(body) else judge_by_substring(body), timeout=0.5
    )
    result = harness.write_responses(make_grounded_responses(3)).run_suite()
    release.set()
    assert (result.exit_code, result.scorecard["cases"]["errored"]) == (1, 1)


@pytest.mark.parametrize(("api_key", "exit_code"), [("right-key-123", 0), ("wrong-key-456", 2)])
def test_api_key_is_absent_from_files_and_output(create_harness, api_key, exit_code):
    harness = create_harness(api_key="right-key-123", api_key_env="JUDGE_PASS").write_responses(
        make_grounded_responses(2)
    )

    result = harness.run_suite(env={"JUDGE_PASS": api_key})

    assert result.exit_code == exit_code
    assert api_key not in result.output
    assert not [
        path
        for path in harness.project.path.rglob("*")
        if path.is_file() and api_key.encode() in path.read_bytes()
    ]


def test_unset_api_key_exits_2_before_any_call(create_harness):
    harness = create_harness(api_key_env="JUDGE_PASS").write_responses(make_grounded_responses(2))
    result = harness.run_suite()
    assert (result.exit_code, harness.call_count) == (2, 0)
    assert "JUDGE_PASS is not set" in result.stderr


def test_target_calls_overlap_judge_calls(create_harness, start_server):
    last_case_requested, overlapped = threading.Event(), []

    def handle_target_request(request):
        if request.json["id"] == "c3":
            last_case_requested.set()
        return make_grounded_responses(1)[0]

    def respond(body):
        overlapped.append(last_case_requested.wait(20))
        return judge_by_substring(body)

    harness = create_harness(respond).write_responses(make_grounded_responses(4))
    harness.project.write_config(
        {"http": start_server(handle_target_request).url, "concurrency": 1}, judge=harness.judge
    )

    assert harness.run_suite().exit_code == 0
    assert overlapped == [True] * 4


@pytest.mark.slow
def test_only_changed_answers_miss_cache(create_harness):
    responses = make_grounded_responses(50)
    harness = create_harness().write_responses(responses)
    assert (harness.run_suite().get_metric_value("faithfulness"), harness.call_count) == (1, 50)

    cached_run = harness.run_suite()
    assert (cached_run.get_metric_value("faithfulness"), harness.call_count) == (1, 0)
    assert cached_run.scorecard["usage"]["judge"]["cache_hits"] == 50

    for response in responses[::10]:
        response["answer"] = "Fish sing."
    assert (
        harness.write_responses(responses).run_suite().get_metric_value("faithfulness"),
        harness.call_count,
    ) == (0.9, 5)


CACHE_KEY_CHANGES = {
    "model": lambda harness: harness.write_config(model="judge-2"),
    "settings": lambda harness: harness.write_config(parameters={"temperature": 0.5}),
    "prompt": lambda harness: harness.write_config(reasons=False),
    "server": lambda harness: harness.write_config(base_url=harness.judge["base_url"] + "?region=2"),
    "case": lambda harness: harness.write_responses(make_grounded_responses(1), metadata={"user": 2}),
    "context": lambda harness: harness.write_responses(
        [make_grounded_responses(1)[0] | {"contexts": ["Fact 0 holds."]}]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CACHE_KEY_CHANGES.values(), ids=CACHE_KEY_CHANGES)
def test_changed_cache_key_input_misses_cache(create_harness, change):
    harness = create_harness().write_responses(make_grounded_responses(1))
    harness.run_suite()
    change(harness).run_suite()
    assert harness.call_count == 1


def test_confirmation_trials_neither_read_nor_write_cache(create_harness):
    call_counter = itertools.count()
    harness = create_harness(
        make_judge_model(lambda item, inputs: "supported" if next(call_counter) else "unsupported")
    )

    confirmed = harness.write_responses(make_grounded_responses(1)).project.run_suite()

    assert [trace["scores"]["faithfulness"] for trace in confirmed.traces][:3] == [0, 1, 1]
    assert (harness.run_suite().get_metric_value("faithfulness"), harness.call_count) == (0, 0)


def test_judge_error_is_not_cached(create_harness):
    harness = create_harness(lambda body: "Sorry.").write_responses(make_grounded_responses(1))
    assert harness.run_suite().exit_code == 1
    harness.model = judge_by_substring
    assert harness.run_suite().exit_code == 0


def test_cache_and_bundle_contain_no_user_text(create_harness):
    harness = create_harness().write_responses([{"answer": "Zebras gallop.", "contexts": ["Zebras gallop."]}])
    files = [*harness.run_suite().bundle.iterdir(), *(harness.project.path / CACHE_PATH).parent.iterdir()]
    assert not [path for path in files if b"Zebras" in path.read_bytes() or b"Because" in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["at = at - 31 * 86400", "reply = 'fine'", "reply = NULL", None])
def test_expired_or_corrupt_cache_misses(create_harness, edit):
    harness = create_harness().write_responses(make_grounded_responses(2))
    harness.run_suite()
    if edit:
        with closing(sqlite3.connect(harness.project.path / CACHE_PATH, isolation_level=None)) as database:
            database.execute(f"UPDATE replies SET {edit}")
    else:
        harness.project.write_file(CACHE_PATH, b"not a database" * 100)

    assert (harness.run_suite().exit_code, harness.call_count) == (0, 2)
    if not (edit or "").startswith("reply"):
        assert (harness.run_suite().exit_code, harness.call_count) == (0, 0)


@pytest.mark.slow
def test_cache_supports_concurrent_run_and_survives_kill(create_harness):
    call_blocked, release = threading.Event(), threading.Event()

    def respond(body):
        if "q3" in str(body) and not call_blocked.is_set():
            call_blocked.set()
            release.wait()
        return judge_by_substring(body)

    harness = create_harness(respond, concurrency=1).write_responses(make_grounded_responses(4))
    harness.project.write_config({"python": "app:answer", "concurrency": 1}, judge=harness.judge)
    with harness.project.spawn_cli("run") as process:
        assert call_blocked.wait(60)
        concurrent_outcome = harness.run_suite().exit_code, harness.call_count
        process.kill()
    release.set()

    assert concurrent_outcome == (0, 1)
    assert (harness.run_suite().exit_code, harness.call_count) == (0, 0)


def test_tokens_and_cost_are_reported(create_harness):
    result = (
        create_harness(price={"input": 2, "output": 10})
        .write_responses(make_grounded_responses(5))
        .run_suite()
    )
    assert result.scorecard["usage"]["judge"] == {
        "calls": 5,
        "cache_hits": 0,
        "input_tokens": 500,
        "output_tokens": 100,
        "cost_usd": pytest.approx(0.002),
    }


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"calls": 6}, {"tokens": 700}, {"usd": 0.0022}])
def test_exhausted_budget_exits_2_and_run_resumes(create_harness, budget):
    harness = create_harness(price={"input": 2, "output": 10}, budget=budget).write_responses(
        make_grounded_responses(10)
    )

    stopped = harness.run_suite()

    assert (stopped.exit_code, stopped.bundle, harness.call_count) == (2, None, 6)
    assert "budget is spent" in stopped.stderr
    assert (harness.run_suite("--resume").exit_code, harness.call_count) == (0, 4)


def test_token_budget_exits_2_when_server_reports_no_usage(create_harness):
    harness = create_harness(
        lambda body: Reply(make_completion("{}") | {"usage": None}), budget={"tokens": 10_000}
    )
    result = harness.write_responses(make_grounded_responses(5)).run_suite()
    assert result.exit_code == 2
    assert harness.call_count < 5
    assert "no token counts" in result.stderr
