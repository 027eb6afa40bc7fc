"""Handling of the behaviours of real model servers, with default settings."""

import asyncio
import json
import time

import pytest

from raghelm_action.contracts.errors import CallError
from raghelm_action.models.chat import open_chat_client
from raghelm_action.transport import outage_detection, rate_limiter
from raghelm_action.transport.http_errors import build_response_error
from raghelm_action.transport.secrets import Secrets
from tests.support.chat_server import make_chat_responder, make_completion
from tests.support.judging import (
    judge_by_substring,
    make_grounded_responses,
    make_judge_model,
    make_label_rows,
    make_verdicts,
    parse_judge_input,
)
from tests.support.server import Reply

REJECTION_MESSAGES = {
    "temperature": "`temperature` is deprecated for this model.",
    "max_tokens": "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens'.",
    "max_completion_tokens": "Unrecognized request argument supplied: max_completion_tokens",
    "response_format": "This response_format type is unavailable now",
}


def create_rejecting_model(*names, model=judge_by_substring):
    def respond(body):
        name = next((name for name in names if name in body), None)
        return Reply({"error": {"message": REJECTION_MESSAGES[name]}}, 400) if name else model(body)

    return respond


def request_completion(serve, model, **parameters):
    """Make one call as an application's route does. Return the completion or error, and the requests."""
    server = serve(make_chat_responder(model))

    async def send_request():
        async with open_chat_client(server.url + "/v1", None, 20, Secrets()) as client:
            try:
                return await client.complete("m", [{"role": "user", "content": "Hi"}], parameters)
            except CallError as error:
                return error

    return asyncio.run(send_request()), [request.json for request in server.requests]


@pytest.mark.slow
def test_rejected_parameters_are_dropped_or_renamed_once_and_recorded(create_harness):
    parameters = {"max_tokens": 300, "seed": 7, "user": "ada@example.org"}
    harness = create_harness(
        create_rejecting_model("temperature", "max_tokens"), parameters=parameters, concurrency=1
    )
    expected_parameters = {
        "max_completion_tokens": 300,
        "seed": 7,
        "user": "(set)",
        "response_format": "json_schema",
    }

    for expected_calls in (6 + 2, 0):
        result = harness.write_responses(make_grounded_responses(6)).run_suite()

        assert (result.exit_code, harness.call_count) == (0, expected_calls)
        assert result.manifest["eval"]["judge_parameters"] == expected_parameters | {
            "temperature": None,
            "max_tokens": None,
        }


@pytest.mark.slow
def test_concurrent_calls_recover_from_rejected_parameters(create_harness):
    result = (
        create_harness(create_rejecting_model("temperature", "response_format"))
        .write_responses(make_grounded_responses(20))
        .run_suite()
    )
    assert (result.exit_code, result.get_metric_value("error_rate")) == (0, 0)


def test_rejected_max_tokens_is_resent_as_max_completion_tokens(start_server):
    reply, request_bodies = request_completion(
        start_server,
        create_rejecting_model("max_tokens", model=lambda _: "Hello"),
        max_tokens=9,
        temperature=0,
    )
    assert (reply.text, request_bodies[-1]["max_completion_tokens"], request_bodies[-1]["temperature"]) == (
        "Hello",
        9,
        0,
    )


def test_call_fails_when_both_token_limit_parameters_are_rejected(start_server):
    error, request_bodies = request_completion(
        start_server, create_rejecting_model("max_tokens", "max_completion_tokens"), max_tokens=9
    )
    assert (error.status, len(request_bodies)) == (400, 2)


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 9. This model supports at most 4",
        "Unknown model m" + " " * 80 + 'in the request {"temperature": 0}',
    ],
)
def test_parameter_mentioned_in_unrelated_error_is_not_dropped(start_server, message):
    error, request_bodies = request_completion(
        start_server, lambda _: Reply({"error": message}, 400), max_tokens=9, temperature=0
    )
    assert (error.status, len(request_bodies)) == (400, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("calibration_model_index", "run_model_index", "exit_code"), [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1)]
)
def test_calibration_record_is_invalid_when_sent_parameters_change(
    create_harness, calibration_model_index, run_model_index, exit_code
):
    models = [judge_by_substring, create_rejecting_model("temperature")]
    harness = create_harness(models[calibration_model_index]).write_responses(make_grounded_responses(2))
    harness.project.write_policy(
        {"metric": "faithfulness", "min": 0.9}, calibration={"min_labels": 30, "min_per_class": 9}
    )
    assert harness.calibrate(make_label_rows(30))[0] == 0
    harness.project.commit_all()
    harness.model = models[run_model_index]

    result = harness.run_suite("--mode", "production")

    assert result.exit_code == exit_code, result.output
    assert ("whether temperature is sent" in result.get_check("judge.faithfulness")["reason"]) == bool(
        exit_code
    )
    assert harness.project.run_cli("verify", result.bundle).exit_code == exit_code


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, {}, 1.5),
        ({}, [{"error": {"message": "Quota. " * 200, "details": [{"retryDelay": "41.5s"}]}}], 41.5),
        ({"retry-after-ms": "soon"}, {}, None),
    ],
)
def test_retry_delay_is_parsed_from_headers_or_body(headers, body, seconds):
    assert build_response_error(429, headers, json.dumps(body, indent=2)).retry_after == seconds


def test_429_without_retry_after_is_retried_beyond_retry_limit(create_harness, monkeypatch):
    monkeypatch.setattr(rate_limiter, "_INITIAL_BACKOFF_SECONDS", 0.002)
    rate_limit_replies = [Reply({}, 429)] * 8
    harness = create_harness(
        lambda body: rate_limit_replies.pop() if rate_limit_replies else judge_by_substring(body),
        concurrency=1,
    )
    result = harness.write_responses(make_grounded_responses(2)).run_suite()
    assert (result.exit_code, harness.call_count) == (0, 10)


QUOTA_ERROR_BODY = {"error": {"message": "Top up your account", "code": "insufficient_quota"}}
FATAL_REPLIES = {
    "no credit": Reply(QUOTA_ERROR_BODY, 429),
    "no credit, in a 200": Reply(QUOTA_ERROR_BODY),
    "payment required": Reply({"error": "Top up your account"}, 402),
    "429 throughout": Reply({"error": "Top up your account"}, 429),
    "a wait of a day": Reply({"error": "Top up your account"}, 429, {"Retry-After": "86400"}),
    "a key that stops working": Reply({"error": "Top up your account"}, 401),
    "an outage": Reply({"error": "Top up your account"}, 503),
}


@pytest.mark.slow
@pytest.mark.parametrize("success_count", [0, 4])
@pytest.mark.parametrize("reply", FATAL_REPLIES.values(), ids=FATAL_REPLIES)
def test_quota_error_or_outage_exits_2_and_run_resumes(create_harness, monkeypatch, reply, success_count):
    monkeypatch.setattr(outage_detection, "QUOTA_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(rate_limiter, "_INITIAL_BACKOFF_SECONDS", 0.01)
    harness = create_harness(
        lambda body: judge_by_substring(body) if harness.call_count <= success_count else reply, concurrency=1
    )

    stopped = harness.write_responses(make_grounded_responses(8)).run_suite()

    assert (stopped.exit_code, stopped.bundle) == (2, None)
    assert "Top up your account" in stopped.stderr
    harness.model = judge_by_substring
    resumed = harness.run_suite("--resume")
    assert (resumed.exit_code, resumed.get_metric_value("faithfulness"), harness.call_count) == (
        0,
        1,
        8 - success_count,
    )


def test_run_recovers_from_short_outage(create_harness, monkeypatch):
    monkeypatch.setattr(rate_limiter, "_INITIAL_BACKOFF_SECONDS", 0.001)
    outage_call_times = []

    def respond(body):
        if harness.call_count > 2:
            outage_call_times.append(time.monotonic())
        return (
            Reply({}, 503)
            if outage_call_times and time.monotonic() < outage_call_times[0] + 0.3
            else judge_by_substring(body)
        )

    harness = create_harness(respond, retries=1, concurrency=1).write_responses(make_grounded_responses(6))
    assert harness.run_suite().get_metric_value("faithfulness") == 1


@pytest.mark.parametrize("status", [400, 500])
def test_server_error_on_one_case_is_recorded_as_case_error(create_harness, status):
    harness = create_harness(
        lambda body: (
            Reply({}, status) if parse_judge_input(body)["query"] == "q1" else judge_by_substring(body)
        )
    )
    result = harness.write_responses(make_grounded_responses(4)).run_suite()
    assert (result.exit_code, result.scorecard["cases"]["errored"]) == (1, 1)


@pytest.mark.parametrize(
    ("choice", "transient", "expected_message"),
    [
        (
            {"finish_reason": "error", "error": {"code": 502, "message": "Upstream died"}},
            True,
            "Upstream died",
        ),
        (
            {"finish_reason": "error", "error": {"code": "x", "message": "Upstream died"}},
            True,
            "Upstream died",
        ),
        ({"finish_reason": "error"}, True, "stopped: error"),
        ({"finish_reason": "content_filter"}, False, "content filter"),
    ],
)
def test_completion_aborted_by_provider_raises_call_error(start_server, choice, transient, expected_message):
    body = make_completion("Half an ans")
    body["choices"][0].update(choice)
    error, _ = request_completion(start_server, lambda _: Reply(body))
    assert (error.transient, expected_message in str(error)) == (transient, True)


def test_content_filter_is_not_retried_and_does_not_suggest_max_tokens(create_harness):
    filtered = Reply(make_completion("", finish_reason="content_filter"))
    harness = create_harness(
        lambda body: filtered if harness.call_count == 2 else judge_by_substring(body), concurrency=1
    )
    result = harness.write_responses(make_grounded_responses(2)).run_suite()
    assert (result.exit_code, harness.call_count, "content filter" in result.stderr) == (1, 2, True)
    assert "max_tokens" not in result.stderr


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("<reasoning>Hm {}.</reasoning>Paris", "Paris"),
        ("\n<think>a</think>\n<reasoning>b</reasoning>\n\nParis", "Paris"),
        ("<reasoning>It may be Paris", ""),
        ("It may be Lyon.\n</think>\nParis", "Paris"),
        ("Write <reasoning>x</reasoning> first", "Write <reasoning>x</reasoning> first"),
    ],
)
def test_leading_reasoning_is_stripped_from_completion(start_server, content, expected_text):
    assert request_completion(start_server, lambda _: content)[0].text == expected_text


@pytest.mark.slow
@pytest.mark.parametrize("sentence_count", [14, 15, 60, 200])
def test_all_claims_are_judged_within_schema_size_limit(create_harness, sentence_count):
    answer = " ".join(f"Fact {n} holds." for n in range(sentence_count))
    harness = create_harness(
        make_judge_model(lambda item, inputs: "unsupported" if "Fact 0 " in item else "supported")
    )

    result = harness.write_responses([{"answer": answer, "contexts": ["Facts."]}]).run_suite()

    bodies = [request.json for request in harness.server.requests]
    items = [item for body in bodies for item in parse_judge_input(body)["items"].values()]
    assert (" ".join(items), result.get_metric_value("faithfulness")) == (
        answer,
        pytest.approx(1 - 1 / len(items)),
    )
    assert max(len(json.dumps(body["response_format"])) for body in bodies) < 3600


def test_refusal_in_one_batch_does_not_mark_answer_as_declined(create_harness):
    answer = "Cats purr. " * 19 + "I cannot say why."
    result = create_harness().write_responses([{"answer": answer, "contexts": ["Cats purr."]}]).run_suite()
    assert (result.get_metric_value("faithfulness"), result.scorecard["cases"]["declined"]) == (0.95, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("context", "window", "expected_calls", "is_truncated"),
    [
        ("Cats purr. " * 3000, 512, 1, True),
        ("Cats purr. " * 3000, 1024, 1, True),
        ("猫は魚を食べる。" * 1000, 2000, 1, True),
        ("Caterpillars metamorphose. " * 900, 2048, 2, True),
        ("Caterpillars metamorphose. " * 900, None, 2, False),
    ],
    ids=["512", "1024", "no spaces", "fewer words than tokens read", "a power of two by chance"],
)
def test_prompt_truncated_by_server_is_an_error(
    create_harness, context, window, expected_calls, is_truncated
):
    def respond(body):
        input_tokens = window or 2048 + 16 * (harness.call_count - 1)
        return Reply(make_completion(json.dumps(make_verdicts("supported")), input_tokens=input_tokens))

    harness = create_harness(respond).write_responses([{"answer": "Cats purr.", "contexts": [context]}])

    result = harness.run_suite()

    assert (
        result.get_metric_value("faithfulness"),
        result.get_metric_value("error_rate"),
        harness.call_count,
    ) == (not is_truncated, is_truncated, expected_calls)
    assert ("context window" in result.stderr) == is_truncated
