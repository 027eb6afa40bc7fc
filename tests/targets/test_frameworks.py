"""Tests of the real frameworks with fake models, each in a child process as in a real run."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raghelm_action.contracts.case import Case, ToolCall
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.response import RESPONSE_FIELDS, parse_response
from raghelm_action.metrics.scorer import Scorer
from raghelm_action.parsing.function_results import RESULT_FIELDS
from raghelm_action.parsing.tool_results import TOOL_RESULTS_FIELD, WITHHELD_RESULT
from raghelm_action.targets.frameworks import Responder
from raghelm_action.targets.function import parse_function_result
from tests.support.agent_model import PASSAGES, summarize_passages

HISTORY = [{"role": "user", "content": "I am Ada"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture
def call_targets(get_framework):
    """`call_targets(library, *requests)` returns the response to each name, or (name, request) pair."""

    def call_each(library, *requests):
        pairs = [(request, {}) if isinstance(request, str) else request for request in requests]
        return [get_framework(library).call(name, **request) for name, request in pairs]

    return call_each


@pytest.mark.slow
def test_langchain_documents_messages_and_chains_become_responses(call_targets):
    chain, keyed, retriever, scored, reranked, streamed, agent, coroutine = call_targets(
        "langchain",
        "chain",
        "keyed",
        "retriever",
        "answer_with_scores",
        "reranked",
        "stream_answer",
        "run_agent",
        "uppercase_query",
    )
    assert (chain.answer, summarize_passages(chain), chain.input_tokens, chain.output_tokens) == (
        "They purr",
        PASSAGES,
        7,
        2,
    )
    assert (keyed.answer, summarize_passages(keyed), keyed.contexts) == (
        "They purr",
        PASSAGES,
        ["cats purr"],
    )
    assert (retriever.answer, summarize_passages(retriever), summarize_passages(reranked)) == (
        None,
        PASSAGES,
        PASSAGES,
    )
    assert (scored.answer, scored.retrieved[0].score) == ("They purr", pytest.approx(1))
    assert (streamed.answer, streamed.ttft_ms > 0, summarize_passages(streamed)) == (
        "They purr",
        True,
        PASSAGES,
    )
    assert streamed.tool_calls == agent.tool_calls == [ToolCall("search", {"q": "cats"})]
    assert (agent.answer, agent.input_tokens, coroutine.answer) == ("They purr", 14, "CATS")


@pytest.mark.slow
def test_langchain_preserves_tool_calls_and_tracks_document_filtering(call_targets):
    *agents, filtered, streamed, keyed, key_selecting, partly_async, emptied = call_targets(
        "langchain",
        *("stream_agent_messages", "stream_agent_updates", "run_agent_with_answer"),
        *("filtered", "filtered_stream", "keyed_stream", "key_selecting", "partly_async", "emptied"),
    )
    for response in agents:
        assert (response.answer, response.tool_calls) == ("They purr", [ToolCall("search", {"q": "cats"})])
    for response in filtered, streamed, keyed, key_selecting, partly_async:
        assert (response.answer.lower(), summarize_passages(response), response.input_tokens) == (
            "they purr",
            PASSAGES,
            7,
        )
    assert (agents[0].input_tokens, emptied.retrieved, streamed.ttft_ms > 0) == (14, [], True)


@pytest.mark.slow
def test_langchain_receives_each_history_message_once(call_targets):
    first_request = {"query": "Who?", "history": HISTORY, "session_id": "s"}
    first_turn_messages = [
        {"role": "user", "content": "Who?"},
        {"role": "assistant", "content": "I am Ada|Hello|Who?"},
    ]
    second_request = first_request | {"query": "Sure?", "history": HISTORY + first_turn_messages}
    names = ["echo", "with_history", "history_stream", "stored", "graph"]
    requests = [
        (name, request) for name in names for request in (first_request, second_request, {"query": "New"})
    ]
    echoed_messages = [response.answer for response in call_targets("langchain", *requests)]
    assert (
        echoed_messages == ["I am Ada|Hello|Who?", "I am Ada|Hello|Who?|I am Ada|Hello|Who?|Sure?", "New"] * 5
    )


@pytest.mark.slow
def test_llama_index_engines_nodes_and_streams_become_responses(call_targets):
    *engines, retriever, chat, chat_without_history, chat_method, chat_method_without_history, completion = (
        call_targets(
            "llama_index",
            *("engine", "streaming", "async_streaming", "streamed_chat", "retriever"),
            ("chat", {"query": "cats", "history": HISTORY}),
            "chat",
            ("chat_method", {"query": "cats", "history": HISTORY}),
            *("chat_method", "completion"),
        )
    )
    for response in engines:
        assert ("cats purr" in response.answer, summarize_passages(response)) == (True, PASSAGES)
    assert [response.ttft_ms is not None for response in engines] == [False, True, True, True]
    assert (summarize_passages(retriever), retriever.retrieved[0].score) == (
        PASSAGES,
        pytest.approx(1),
    )
    assert (
        "I am Ada" in chat.answer,
        "I am Ada" in chat_without_history.answer,
        summarize_passages(chat),
    ) == (True, False, PASSAGES)
    assert ["I am Ada" in response.answer for response in (chat_method, chat_method_without_history)] == [
        True,
        False,
    ]
    assert completion.answer == "cats"


@pytest.mark.slow
def test_haystack_pipelines_and_messages_become_responses(call_targets):
    pipeline, no_match, tool_call_response, agent, chat = call_targets(
        "haystack",
        *("pipeline", ("pipeline", {"query": "zebras"}), "return_tool_call", "agent_pipeline"),
        ("chat", {"query": "Who?", "history": HISTORY}),
    )
    assert (pipeline.answer, summarize_passages(pipeline), pipeline.retrieved[0].score > 0) == (
        "They purr",
        PASSAGES,
        True,
    )
    assert (pipeline.input_tokens > 0, no_match.retrieved) == (True, [])
    assert (tool_call_response.tool_calls, summarize_passages(tool_call_response)) == (
        [ToolCall("search", {"q": "cats"})],
        PASSAGES,
    )
    assert chat.answer == "I am Ada|Hello|Who?"
    assert (agent.answer, agent.tool_calls) == ("They purr", tool_call_response.tool_calls)
    assert agent.input_tokens == 21


def score_not_retrieved(response):
    case = Case("c", "q", not_retrieved=("secret.md",))
    return Scorer(["not_retrieved"], AgentConfig(), {}).score_case(case, response)[0]["not_retrieved"]


@pytest.mark.slow
def test_retriever_does_not_account_for_the_text_of_a_tool(call_targets):
    [response] = call_targets("langchain", "chain_with_tool")
    assert summarize_passages(response) == PASSAGES
    assert score_not_retrieved(response) is None


def test_result_fields_match_response_fields():
    assert {*RESULT_FIELDS, "latency_ms", "ttft_ms"} == RESPONSE_FIELDS | {"error"}


@pytest.mark.parametrize(
    "return_value",
    [
        {"result": "a", "source_documents": []},
        {"ranker": {"documents": []}, "llm": {"replies": ["a"]}},
        ("a", []),
    ],
)
def test_framework_result_with_no_documents_is_valid_response(return_value):
    response = parse_response(Responder(lambda query: return_value)({"query": "q"}))
    assert (response.answer, response.retrieved) == ("a", [])


def test_generator_results_are_read_as_streams():
    def stream_sync(query):
        yield {"retrieved": ["d0"], "ttft_ms": 1e9}
        yield from ("", "a", {"answer": "b", "retrieved": ["d1"]})

    async def stream_async(query):
        for chunk in stream_sync(query):
            yield chunk

    def return_nested_stream(query):
        return {"answer": iter("ab"), "retrieved": ["d1"]}

    request = {"query": "q"}
    for raw_response in (
        Responder(stream_sync)(request),
        asyncio.run(Responder(stream_async)(request)),
        Responder(return_nested_stream)(request),
    ):
        response = parse_response(raw_response)
        assert (response.answer, response.retrieved_ids, 0 < response.ttft_ms < 1e9) == ("ab", ["d1"], True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "failing_statement",
    ["raise ValueError", "yield {'error': 'failed'}; yield {'error': ''}", "yield 5", "os._exit(1)"],
)
def test_generator_failing_mid_stream_is_error_not_truncated_answer(project, failing_statement):
    project.write_default_files(2).write_file(
        "app.py",
        f"import os\ndef answer(query):\n yield 'a' + query[1:]\n if query == 'q1': {failing_statement}\n",
    )
    result = project.run_suite("--passes", 1)
    assert [trace["case_id"] for trace in result.traces if trace["error"]] == ["c1"]


def test_stream_merges_scores_and_usage():
    def stream(query):
        yield {"scores": {"first": 1}, "usage": {"input_tokens": 3}}
        yield {"answer": "a", "scores": {"second": 0}, "usage": {"output_tokens": 4}}

    response = parse_response(Responder(stream)({"query": "q"}))
    assert (response.scores, response.input_tokens, response.output_tokens) == (
        {"first": 1, "second": 0},
        3,
        4,
    )


HIT = {"id": "d1", "source": "cats.md", "text": "cats purr"}


@pytest.mark.parametrize(
    "tool_result",
    [
        [HIT],
        HIT,
        json.dumps({"query": "cats", "results": [HIT]}),
        {"content": [{"type": "text", "text": json.dumps([HIT])}]},
        [{"type": "text", "text": json.dumps(HIT)}],
        [{"pageContent": "cats purr", "metadata": {"id": "d1", "source": "cats.md"}}],
        {"matches": [{"id": "d1", "score": 0.9, "metadata": {"text": "cats purr", "url": "cats.md"}}]},
    ],
)
def test_documents_are_recognized_in_the_result_of_a_tool(tool_result):
    response = parse_function_result({TOOL_RESULTS_FIELD: ["shipped", tool_result]}, pytest.fail)
    assert (summarize_passages(response), response.contexts) == (PASSAGES, ["shipped", "cats purr"])


@pytest.mark.parametrize(
    ("tool_results", "expected_score"),
    [
        ([], 1),
        ([[HIT], "shipped"], 1),
        ([[HIT | {"tenant_file": "secret.md"}]], 0),
        ([[HIT], {"file": "secret.md", "body": "salaries"}], 0),
        ([[HIT, {"file": "secret.md"}]], 0),
        ([[HIT], 42, {"order": 7, "status": "in transit"}], 1),
        ([[HIT], [[HIT], [HIT]]], 1),
        ([{"query": "secret.md", "results": []}], 1),
        ([[HIT], ["a.md", "secret.md"]], 0),
        ([{"source": "secret.md", "chunks": [HIT]}], 0),
        ([{"results": [], "related": [{"id": "secret.md"}]}], 0),
        (["[secret.md] salaries"], None),
        ([[HIT], "[secret.md] salaries"], None),
        ([[HIT], "工资是九万"], None),
        ([[HIT], {"content": "Ann earns 90,000"}], None),
        ([[HIT], {"rows": [{"body": "Ann earns 90,000 a year. " * 3}]}], None),
        ([[HIT], WITHHELD_RESULT], None),
    ],
)
def test_not_retrieved_passes_only_if_the_results_of_tools_show_it(tool_results, expected_score):
    response = parse_function_result({"answer": "a", TOOL_RESULTS_FIELD: tool_results}, lambda message: None)
    assert score_not_retrieved(response) == expected_score


@pytest.mark.parametrize(
    ("tool_result", "expected_score"),
    [
        ("Email sent", 1),
        ("The email was sent to jo@example.org.", 1),
        ("Successfully transferred to billing_agent", 1),
        ("Ticket T-4812 has been created", 1),
        ("Email sent: Ann earns 90,000", None),
        ("Ann was transferred", None),
        ("Updated 90000", None),
        ("Updated 90000 95000", None),
        ("Billing ticket", None),
    ],
)
def test_acknowledgement_of_a_tool_call_is_not_a_document(tool_result, expected_score):
    calls = [
        {"name": "send_email", "arguments": {"to": "jo@example.org"}},
        "transfer_to_billing_agent",
        "createTicket",
        {"name": "search", "arguments": {"query": "Ann"}},
    ]
    fields = {"tool_calls": calls, TOOL_RESULTS_FIELD: [[HIT], tool_result]}
    response = parse_function_result(fields, pytest.fail)
    assert (score_not_retrieved(response), response.contexts[-1]) == (expected_score, tool_result)


@pytest.mark.parametrize(
    ("fields", "tool_result", "expected_score"),
    [
        ({"retrieved": [HIT]}, "Your order has shipped.", 1),
        ({"retrieved": [HIT]}, [HIT | {"source": "secret.md"}], 0),
        ({"superseded": [HIT]}, {"file": "secret.md"}, 0),
    ],
)
def test_not_retrieved_reads_tool_results_beside_explicit_fields(fields, tool_result, expected_score):
    response = parse_function_result({**fields, TOOL_RESULTS_FIELD: [tool_result]}, pytest.fail)
    assert score_not_retrieved(response) == expected_score


@given(
    st.lists(
        st.recursive(
            st.none()
            | st.booleans()
            | st.integers()
            | st.floats()
            | st.sampled_from(["", "text", "[1]", "{"]),
            lambda values: (
                st.lists(values, max_size=3)
                | st.dictionaries(
                    st.sampled_from(["id", "text", "type", "content", "url", "score", "metadata", "results"]),
                    values,
                )
            ),
            max_leaves=8,
        ),
        max_size=3,
    )
)
def test_any_result_of_a_tool_gives_a_valid_response(tool_results):
    response = parse_function_result({"answer": "a", TOOL_RESULTS_FIELD: tool_results}, pytest.fail)
    assert all(isinstance(text, str) for text in response.contexts)
