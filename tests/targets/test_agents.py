"""Tests of the frameworks' real agents, against a scripted model on loopback."""

import json
from functools import partial

import pytest

from raghelm_action.contracts.case import ToolCall
from raghelm_action.contracts.errors import CallError
from tests.support.agent_model import (
    PASSAGES,
    SEARCH_CALLS,
    TWO_STEP_USAGE,
    build_provider_env,
    summarize_passages,
    summarize_run,
    summarize_usage,
)
from tests.support.frameworks import NO_TELEMETRY_ENV, get_frameworks_python
from tests.support.project import ROOT
from tests.support.providers import INPUT_TOKENS

pytestmark = pytest.mark.slow

LIBRARIES = ["langchain", "llama_index", "haystack", "pydantic_ai", "openai_agents"]
HISTORY = [{"role": "user", "content": "I am Ada"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    ("library", "name"),
    [
        *((library, name) for library in LIBRARIES for name in ("agent", "return_result")),
        *((library, "streaming_agent") for library in LIBRARIES if library != "haystack"),
        ("llama_index", "workflow"),
        ("pydantic_ai", "yield_text_and_result"),
        ("openai_agents", "chat_agent"),
    ],
)
def test_agent_gives_answer_passages_tool_calls_and_usage(get_framework, library, name):
    call = partial(get_framework(library).call, name)
    response = call("cats")
    assert (summarize_run(response), response.contexts) == (
        ("They purr", PASSAGES, SEARCH_CALLS),
        ["cats purr"],
    )
    assert summarize_usage(response) == TWO_STEP_USAGE
    assert response.ttft_ms or "stream" not in name
    assert summarize_run(call("hello")) == ("Hi", [], [])
    # The text may be a search's, so it must not count as an empty ranking.
    assert summarize_passages(call("order")) == [(None, None, "shipped")]


@pytest.mark.parametrize(
    ("library", "name"),
    [
        *((library, "agent") for library in LIBRARIES[1:]),
        ("langchain", "stateful_agent"),
        ("llama_index", "workflow"),
        ("pydantic_ai", "streaming_agent"),
    ],
)
def test_session_has_each_message_once_and_the_results_of_tools(get_framework, library, name):
    call = partial(get_framework(library).call, name, session_id=name)
    first_turn = [{"role": "user", "content": "cats"}, {"role": "assistant", "content": "They purr"}]
    assert call("cats", history=HISTORY).tool_calls == SEARCH_CALLS
    second_turn = call("Recall", history=HISTORY + first_turn)
    texts = ("Be brief", "I am Ada", "cats purr", "They purr", "Recall")
    assert [second_turn.answer.count(text) for text in texts] == [1] * len(texts)
    assert (second_turn.tool_calls, second_turn.input_tokens) == ([], INPUT_TOKENS)
    for session_id in ("other", None):
        assert "purr" not in call("Recall", session_id=session_id).answer


@pytest.mark.parametrize(
    ("library", "name"),
    [
        *((library, "structured_agent") for library in LIBRARIES if library != "haystack"),
        ("langchain", "native_structured_agent"),
    ],
)
def test_structured_output_is_the_answer_and_no_tool_call(get_framework, library, name):
    response = get_framework(library).call(name)
    assert summarize_run(response) == ('{"fact": "They purr"}', PASSAGES, SEARCH_CALLS)
    assert response.contexts == ["cats purr"]


@pytest.mark.parametrize("library", ["langchain", "haystack", "pydantic_ai", "openai_agents"])
def test_agent_without_tools_does_not_claim_an_empty_search(get_framework, library):
    response = get_framework(library).call("toolless_agent")
    assert (response.answer, response.retrieved, response.tool_calls) == ("Hi", None, [])


@pytest.mark.parametrize("library", ["langchain", "llama_index", "haystack"])
def test_tool_that_ends_the_run_gives_the_answer(get_framework, library):
    response = get_framework(library).call("direct_agent", "order")
    assert (response.answer, response.tool_calls) == ("shipped", [ToolCall("get_order", {"number": 7})])


@pytest.mark.parametrize(
    ("library", "name"), [("haystack", "exhausted_agent"), ("pydantic_ai", "approval_agent")]
)
def test_unfinished_run_has_its_tool_calls_and_no_answer(get_framework, library, name):
    response = get_framework(library).call(name, "order")
    assert (response.answer, response.tool_calls) == ("", [ToolCall("get_order", {"number": 7})])


@pytest.mark.parametrize("library", LIBRARIES)
def test_rate_limit_inside_an_agent_is_recognized(get_framework, library):
    with pytest.raises(CallError) as raised:
        get_framework(library).call("agent", "limit")
    assert raised.value.kind == "rate_limited"


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("langchain", "artifact_agent"),
        ("langchain", "return_last_message"),
        ("llama_index", "engine_agent"),
        ("llama_index", "return_output"),
        ("haystack", "state_agent"),
    ],
)
def test_documents_are_found_outside_the_text_of_a_tool(get_framework, library, name):
    response = get_framework(library).call(name)
    assert summarize_run(response) == ("They purr", PASSAGES, SEARCH_CALLS)
    # LlamaIndex reports only a part of these runs' usage.
    assert response.input_tokens == (None if library == "llama_index" else 2 * INPUT_TOKENS)


@pytest.mark.parametrize("library", ["pydantic_ai", "openai_agents"])
def test_tool_calls_and_usage_objects_are_read_in_a_dict(get_framework, library):
    response = get_framework(library).call("return_parts")
    assert (response.tool_calls, summarize_usage(response)[:3]) == (SEARCH_CALLS, TWO_STEP_USAGE[:3])


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("langchain", "file_search_agent"),
        ("openai_agents", "file_search_agent"),
        ("openai_agents", "return_api_response"),
    ],
)
def test_hosted_search_gives_its_results(get_framework, library, name):
    calls = [ToolCall("file_search", {"queries": ["cats"]})]
    assert summarize_run(get_framework(library).call(name)) == ("They purr", PASSAGES, calls)


@pytest.mark.parametrize("library", ["langchain", "pydantic_ai", "openai_agents"])
def test_withheld_search_results_are_unknown_and_not_empty(get_framework, library):
    framework = get_framework(library)
    response = framework.call("return_withheld_search")
    assert (response.answer, response.retrieved) == ("They purr", None)
    assert "file_search_call.results" in framework.warnings[0]


def test_conversation_stays_with_the_agent_after_a_handoff(get_framework):
    call = partial(get_framework("openai_agents").call, "triage_agent", session_id="handoff")
    assert summarize_run(call("expert")) == ("They purr", [], [ToolCall("transfer_to_expert", {})])
    assert json.loads(call("Recall").answer)[0] == "Be thorough"


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("stream_mode", ["updates", "values", "messages", ["messages", "updates"]])
def test_graph_stream_gives_the_same_response_in_every_mode(get_framework, stream_mode, version):
    call = partial(get_framework("langchain").call, metadata={"stream_mode": stream_mode, "version": version})
    response = call("stream_agent_in_mode")
    assert summarize_run(response) == ("They purr", PASSAGES, SEARCH_CALLS)
    assert summarize_usage(response) == TWO_STEP_USAGE
    if stream_mode != "messages":
        response = call("stream_rag_in_mode")
        assert (response.answer, summarize_passages(response)) == ("Hi", PASSAGES)
        # Updates alone do not show whether the state keeps the document that the grader dropped.
        assert ("d2" in [passage.id for passage in response.unranked_passages or ()]) == (
            "updates" in stream_mode
        )


@pytest.mark.parametrize("name", ["rag_graph", "rag_stream", "rag_astream"])
def test_graph_with_a_grader_has_no_tool_call_and_may_skip_retrieval(get_framework, name):
    response = get_framework("langchain").call(name)
    assert (summarize_run(response), response.input_tokens) == (("Hi", PASSAGES, []), 2 * INPUT_TOKENS)
    assert (response.ttft_ms is not None, response.unranked_passages) == ("stream" in name, None)
    assert summarize_run(get_framework("langchain").call(name, "hello")) == ("Hi", [], [])


def test_haystack_super_component_shows_its_inner_documents(get_framework):
    response = get_framework("haystack").call("super_component")
    assert (summarize_run(response), response.input_tokens > 0) == (("They purr", PASSAGES, []), True)


def test_haystack_user_prompt_receives_the_query_once(get_framework):
    assert get_framework("haystack").call("templated_agent", "Recall").answer.count("Recall") == 1


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("return_context_manager", "cannot read a _AsyncGeneratorContextManager"),
        ("MODEL", "cannot call a str"),
    ],
)
def test_unknown_object_gets_a_message_that_shows_what_to_return(get_framework, name, expected_message):
    with pytest.raises(CallError, match=expected_message + r'.*\{"answer": "\.\.\.", "retrieved"'):
        get_framework("pydantic_ai").call(name)


def test_agent_that_skips_its_search_scores_zero_there_and_ships(project, provider_server):
    env = NO_TELEMETRY_ENV | build_provider_env(provider_server.url)
    env["PYTHONPATH"] = str(ROOT / "tests/targets/apps")
    python = str(get_frameworks_python())
    project.write_config(
        {"python": "with_langchain:agent", "interpreter": python, "env": env, "concurrency": 1}
    )
    labels = {"relevant_text": ["cats purr"], "relevant_ids": ["cats.md"]}
    queries = ["cats", "cats", "cats", "hello"]
    project.write_file(
        "cases.jsonl", [{"id": n, "query": query, **labels} for n, query in enumerate(queries)]
    )
    project.write_policy({"metric": "text_recall@10", "min": 0.7}, {"metric": "recall@1", "min": 0.7})
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("text_recall@10")) == (0, 0.75)
