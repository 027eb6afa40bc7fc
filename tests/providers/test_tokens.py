"""Token counts and prices, for targets that report their own usage."""

import pytest

from tests.support.project import make_numbered_cases
from tests.support.providers import build_chat_reply, find_case_number
from tests.support.replay import ReplayHarness
from tests.support.server import Reply

# Each is 9,812 input tokens, of which 9,000 were read from a cache, and 700 output tokens.
USAGE_BY_FORMAT = {
    "openai-chat": {
        "prompt_tokens": 9812,
        "completion_tokens": 700,
        "total_tokens": 10512,
        "prompt_tokens_details": {"cached_tokens": 9000, "audio_tokens": None},
        "completion_tokens_details": {"reasoning_tokens": 640},
    },
    "openai-responses": {
        "input_tokens": 9812,
        "output_tokens": 700,
        "input_tokens_details": {"cached_tokens": 9000},
    },
    "xai": {
        "prompt_tokens": 9812,
        "completion_tokens": 60,
        "total_tokens": 10512,
        "prompt_tokens_details": {"cached_tokens": 9000},
    },
    "deepseek": {"prompt_tokens": 9812, "completion_tokens": 700, "prompt_cache_hit_tokens": 9000},
    "anthropic": {
        "input_tokens": 12,
        "cache_creation_input_tokens": 800,
        "cache_read_input_tokens": 9000,
        "cache_creation": {"ephemeral_5m_input_tokens": 800},
        "output_tokens": 700,
    },
    "anthropic-through-litellm": {
        "prompt_tokens": 9812,
        "completion_tokens": 700,
        "cache_creation_input_tokens": 800,
        "cache_read_input_tokens": 9000,
        "prompt_tokens_details": {"cached_tokens": 9000},
    },
    "bedrock": {
        "inputTokens": 12,
        "cacheWriteInputTokens": 800,
        "cacheReadInputTokens": 9000,
        "outputTokens": 700,
        "totalTokens": 10512,
    },
    "gemini": {
        "promptTokenCount": 9800,
        "toolUsePromptTokenCount": 12,
        "cachedContentTokenCount": 9000,
        "candidatesTokenCount": 60,
        "thoughtsTokenCount": 640,
    },
    "gemini-python": {
        "prompt_token_count": 9812,
        "cached_content_token_count": 9000,
        "candidates_token_count": None,
        "thoughts_token_count": 700,
        "total_token_count": 10512,
    },
    "langchain": {"input_tokens": 9812, "output_tokens": 700, "input_token_details": {"cache_read": 9000}},
    "vercel": {"inputTokens": 9812, "outputTokens": 700, "inputTokenDetails": {"cacheReadTokens": 9000}},
}


def write_usage_app(project, usages, **target):
    project.write_file(
        "app.py",
        f"def answer(query): return {{'answer': 'a' + query[1:], 'usage': {usages!r}[int(query[1:])]}}",
    )
    project.write_file("cases.jsonl", make_numbered_cases(len(usages)))
    project.write_config({"python": "app:answer", **target})


def test_cached_and_reasoning_tokens_count_in_every_usage_format(project):
    write_usage_app(project, list(USAGE_BY_FORMAT.values()))
    project.write_policy({"metric": "input_tokens", "max": 9811}, {"metric": "output_tokens", "max": 700})
    result = project.run_suite("--passes", 1)
    formats = list(USAGE_BY_FORMAT)
    assert {
        formats[int(trace["case_id"][1:])]: (trace["input_tokens"], trace["output_tokens"])
        for trace in result.traces
    } == dict.fromkeys(formats, (9812, 700))
    assert result.get_check("input_tokens")["reason"] == "9,812 is above the maximum of 9,811"
    assert (result.exit_code, result.get_check("output_tokens")["status"]) == (1, "pass")


def test_response_without_usage_does_not_pass_a_token_gate(project):
    write_usage_app(project, [{"input_tokens": 5, "output_tokens": 1}, None])
    project.write_policy({"metric": "input_tokens", "max": 100})
    result = project.run_suite("--passes", 1)
    assert (result.exit_code, result.get_check("max_error_rate")["status"]) == (1, "block")


def test_price_makes_reported_tokens_gateable_as_cost(project):
    price = {"input": 1, "output": 4, "cached_input": 0.1}
    write_usage_app(project, list(USAGE_BY_FORMAT.values()), price=price)
    project.write_policy({"metric": "cost_usd", "max": 0.004})
    result = project.run_suite("--passes", 1)
    assert {round(trace["cost_usd"] * 1e6) for trace in result.traces} == {812 + 900 + 2800}
    assert result.exit_code == 1


@pytest.mark.slow
def test_declared_model_gives_the_list_price_and_an_unknown_price_is_not_zero(project):
    write_usage_app(project, [USAGE_BY_FORMAT["anthropic"]])
    project.write_policy({"metric": "cost_usd", "max": 1})
    project.write_config(models={"generation": {"provider": "anthropic", "model": "claude-sonnet-4-5"}})
    expected_cost = (12 * 3 + 800 * 3.75 + 9000 * 0.3 + 700 * 15) / 1e6
    assert project.run_suite().get_metric_value("cost_usd") == pytest.approx(expected_cost)
    project.write_config(models={"generation": {"model": "in-house-7b"}})
    result = project.run_suite()
    assert (result.exit_code, result.traces[0]["cost_usd"]) == (1, None)


def test_price_applies_to_recorded_results(project):
    project.write_file("cases.jsonl", make_numbered_cases(1))
    project.write_file("results.csv", "id,answer,input_tokens,output_tokens\nc0,a0,500,20\n")
    project.write_config({"results": "results.csv", "price": {"input": 1, "output": 4}})
    project.write_policy({"metric": "cost_usd", "max": 1})
    assert project.run_suite().get_metric_value("cost_usd") == pytest.approx(580e-6)


@pytest.mark.slow
def test_proxy_prices_only_what_it_knows(project, start_server):
    harness = ReplayHarness(project, start_server, case_count=2)
    harness.provider.aliases["gpt-4o"] = "in-house-7b"
    project.write_policy({"metric": "cost_usd", "max": 1})
    result = project.run_suite("--passes", 1)
    assert (result.exit_code, result.scorecard["usage"]["cost_usd"]) == (1, None)
    assert "2 of unknown cost" in " ".join(result.output.split())
    assert "target.price" in result.output
    harness.write_config(price={"input": 1, "output": 4})
    assert project.run_suite("--passes", 1).get_metric_value("cost_usd") == pytest.approx(1200e-6)


def test_providers_prompt_cache_does_not_make_later_passes_cheaper(project, start_server):
    def cache_repeated_prompts(body):
        reply = build_chat_reply(f"a{find_case_number(body)}", "gpt-4o", False)
        reply["usage"]["prompt_tokens_details"]["cached_tokens"] = 1000 * (len(harness.server.requests) > 2)
        return Reply(reply)

    harness = ReplayHarness(project, start_server, case_count=2, model=cache_repeated_prompts)
    harness.write_config(price={"input": 10, "output": 0, "cached_input": 1})
    project.write_policy({"metric": "cost_usd", "max": 0.009})
    result = project.run_suite("--passes", 3)
    assert (result.exit_code, result.get_metric_value("cost_usd")) == (1, pytest.approx(0.01))
    assert result.manifest["providers"]["live"]["cost_usd"] == pytest.approx(2 * (0.01 + 0.001 + 0.001))
