import itertools
import json
import re
import threading
import time

import jmespath
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from raghelm_action.contracts.errors import CallError
from raghelm_action.parsing.streams import StreamAccumulator
from raghelm_action.targets.expressions import compile_expressions
from raghelm_action.transport.events import JsonLinesParser, ServerSentEventsParser
from tests.support.project import ROOT
from tests.support.server import Reply

SSE_HEADERS, NDJSON_HEADERS = (
    {"Content-Type": "text/event-stream; charset=utf-8"},
    {"Content-Type": "application/x-ndjson"},
)
DONE_EVENT = "data: [DONE]\n\n"


def format_sse_event(event, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"


def format_typed_event(event_type, **fields):
    return format_sse_event({"type": event_type, **fields})


def format_json_line(**fields):
    return json.dumps(fields) + "\n"


def format_completion_chunk(finish_reason=None, **delta):
    return format_sse_event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


USAGE = {"input_tokens": 9, "output_tokens": 2}
FILE_SEARCH_RESULT = {
    "type": "file_search_call",
    "results": [{"file_id": "d1", "filename": "a.pdf", "text": "t"}],
}
RETRIEVER_RESOURCE = {"segment_id": "d1", "document_name": "a", "content": "t", "score": 0.9}

# Maps the name of each documented config to: the response headers, the events that stream the answer "Grüß
# dich", the final events, an error event, and the other response fields that the stream provides.
STREAM_FORMATS = {
    "OpenAI chat": (
        SSE_HEADERS,
        [
            format_completion_chunk(role="assistant"),
            format_completion_chunk(content="Grüß"),
            ": ping\n\n",
            format_completion_chunk(content=" dich"),
        ],
        [
            format_completion_chunk("stop"),
            format_sse_event({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}),
            DONE_EVENT,
        ],
        format_sse_event({"error": {"message": "overloaded"}}),
        {"usage"},
    ),
    "OpenAI Responses": (
        SSE_HEADERS,
        [
            format_typed_event("response.reasoning_summary_text.delta", delta="hm"),
            *(format_typed_event("response.output_text.delta", delta=token) for token in ("Grüß", " dich")),
        ],
        [
            format_typed_event(
                "response.completed", response={"usage": USAGE, "error": None, "output": [FILE_SEARCH_RESULT]}
            )
        ],
        format_typed_event("response.failed", response={"error": {"message": "overloaded"}}),
        {"usage", "retrieved"},
    ),
    "Anthropic": (
        SSE_HEADERS,
        [
            format_typed_event("message_start", message={"usage": {"input_tokens": 9, "output_tokens": 1}}),
            format_sse_event({"type": "ping"}, "ping"),
            format_typed_event("content_block_delta", delta={"type": "thinking_delta", "thinking": "hm"}),
            *(
                format_typed_event("content_block_delta", delta={"text": token})
                for token in ("Grüß", " dich")
            ),
        ],
        [format_typed_event("message_delta", usage={"output_tokens": 2}), format_typed_event("message_stop")],
        format_sse_event({"type": "error", "error": {"message": "overloaded"}}, "error"),
        {"usage"},
    ),
    "LangServe": (
        SSE_HEADERS,
        [
            format_sse_event({"run_id": "r"}, "metadata"),
            format_sse_event({"context": [{"id": "d1", "page_content": "t", "metadata": {}}]}, "data"),
            *(format_sse_event(token, "data") for token in ("Gr", {"answer": "üß"}, {"content": " dich"})),
        ],
        ["event: end\n\n"],
        format_sse_event({"status_code": 400, "message": "overloaded"}, "error"),
        {"retrieved"},
    ),
    "Vercel AI SDK 5": (
        SSE_HEADERS,
        [
            format_typed_event("reasoning-delta", delta="hm"),
            format_typed_event("source-url", sourceId="d1", url="https://example.com/1"),
            format_typed_event("source-document", sourceId="d2"),
            *(format_typed_event("text-delta", delta=token) for token in ("Grüß", " dich")),
        ],
        [format_typed_event("finish"), DONE_EVENT],
        format_typed_event("error", errorText="overloaded"),
        {"retrieved"},
    ),
    "Vercel AI SDK 4": (
        {"Content-Type": "text/plain", "x-vercel-ai-data-stream": "v1"},
        ['h:{"id":"d1","url":"https://example.com/1"}\n', '0:"Grüß"\n', '0:" dich"\n'],
        ['d:{"finishReason":"stop","usage":{"promptTokens":9,"completionTokens":2}}\n'],
        '3:"overloaded"\n',
        {"usage", "retrieved"},
    ),
    "Ollama": (
        NDJSON_HEADERS,
        [
            format_json_line(message={"content": "Grüß"}, done=False),
            format_json_line(response=" dich", done=False),
        ],
        [format_json_line(message={"content": ""}, done=True, prompt_eval_count=9, eval_count=2)],
        format_json_line(error="overloaded"),
        {"usage"},
    ),
    "azure-search-openai-demo": (
        {"Content-Type": "application/json-lines"},
        [
            format_json_line(delta={"role": "assistant"}, context={"data_points": {"text": ["a.pdf: t"]}}),
            format_json_line(delta={"content": "Grüß"}),
            format_json_line(type="response.output_text.delta", delta=" dich"),
        ],
        [],
        format_json_line(error="overloaded"),
        set(),
    ),
    "Dify": (
        SSE_HEADERS,
        [
            "event: ping\n\n",
            format_sse_event({"event": "message", "answer": "withdrawn", "conversation_id": "c1"}),
            format_sse_event({"event": "message_replace", "answer": "Gr"}),
            format_sse_event({"event": "agent_message", "answer": "üß"}),
            format_sse_event({"event": "text_chunk", "data": {"text": " dich"}}),
        ],
        [
            format_sse_event(
                {
                    "event": "message_end",
                    "metadata": {
                        "usage": {"prompt_tokens": 9, "completion_tokens": 2},
                        "retriever_resources": [RETRIEVER_RESOURCE],
                    },
                }
            )
        ],
        format_sse_event({"event": "error", "message": "overloaded"}),
        {"usage", "retrieved"},
    ),
}


def load_documented_configs():
    page = (ROOT / "docs/reference/streams.md").read_text()
    return {
        name: yaml.safe_load(text) for name, text in re.findall(r"### (.+)\n[^#]*?```yaml\n([^`]*)```", page)
    }


def run_with_replies(project, serve, http_config, replies, **settings):
    """Run one case for each of `replies`. Return the result, the traces by case id, and the server."""
    server = serve(lambda request: replies[re.search(r"<(\w+)>", request.body.decode())[1]])
    project.write_config({"http": {**http_config, "url": server.url + "/v1"}, "retries": 0, **settings})
    case = {"expected_answer": "Grüß dich", "relevant_ids": ["d1"]}
    project.write_file("cases.jsonl", [{"id": name, "query": f"<{name}>", **case} for name in replies])
    project.write_policy({"metric": "exact_match", "min": 1}, {"metric": "ttft_p95_ms", "max": 60_000})
    result = project.run_suite("--passes", 1)
    return result, {trace["case_id"]: trace for trace in result.traces}, server


def build_stream_reply(headers, *events):
    return Reply("".join(events).encode(), headers=headers)


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAM_FORMATS)
def test_documented_config_parses_its_format_and_rejects_broken_streams(project, start_server, name):
    headers, events, final_events, error_event, expected_fields = STREAM_FORMATS[name]
    replies = {
        "whole": build_stream_reply(headers, *events, *final_events),
        "failed": build_stream_reply(headers, *events, error_event, *final_events),
        "cut": build_stream_reply(headers, *events[:-1], events[-1].rstrip()[:-2]),
        "empty": build_stream_reply(headers),
    }
    if final_events:
        replies["short"] = build_stream_reply(headers, *events)
    result, traces, _ = run_with_replies(project, start_server, load_documented_configs()[name], replies)
    complete_trace = traces.pop("whole")
    assert (
        complete_trace["scores"]["exact_match"],
        0 < complete_trace["ttft_ms"] <= complete_trace["latency_ms"],
    ) == (1, True)
    assert ((complete_trace["input_tokens"], complete_trace["output_tokens"]) == (9, 2)) == (
        "usage" in expected_fields
    )
    assert (complete_trace["scores"]["mrr"] == 1) == ("retrieved" in expected_fields)
    assert (result.exit_code, [case_id for case_id, trace in traces.items() if not trace["error"]]) == (1, [])
    assert "overloaded" in result.stderr
    assert "were not used" not in result.stderr


@pytest.mark.parametrize(
    ("name", "final_event"),
    [
        ("Vercel AI SDK 5", format_typed_event("finish", finishReason="error")),
        ("Vercel AI SDK 4", 'd:{"finishReason":"error"}\n'),
        (
            "Dify",
            format_sse_event(
                {"event": "workflow_finished", "data": {"status": "failed", "error": "overloaded"}}
            ),
        ),
    ],
)
def test_final_event_reporting_failure_is_target_error(project, start_server, name, final_event):
    headers, events, final_events, *_ = STREAM_FORMATS[name]
    replies = {
        "whole": build_stream_reply(headers, *events, *final_events),
        "failed": build_stream_reply(headers, *events, final_event),
    }
    _, traces, _ = run_with_replies(project, start_server, load_documented_configs()[name], replies)
    assert [traces[case_id]["error"] for case_id in replies] == [None, "target_error"]


def test_documented_responses_config_asks_for_the_search_results():
    assert "file_search_call.results" in load_documented_configs()["OpenAI Responses"]["body"]["include"]


def test_every_documented_stream_config_is_tested():
    assert load_documented_configs().keys() == STREAM_FORMATS.keys()


def test_openai_api_builds_request_and_parses_tool_calls_and_non_streamed_replies(project, start_server):
    def format_tool_call_chunk(**function):
        return format_completion_chunk(tool_calls=[{"index": 0, "function": function}])

    tool_call_chunks = (
        format_tool_call_chunk(name="find", arguments='{"q"'),
        format_tool_call_chunk(arguments=": 1}"),
    )
    message = {"message": {"content": "Grüß dich"}, "finish_reason": "stop"}
    replies = {
        "tools": build_stream_reply(SSE_HEADERS, *tool_call_chunks, format_completion_chunk("tool_calls")),
        "plain": Reply({"choices": [message], "sources": ["d1"]}),
        "filtered": build_stream_reply(
            SSE_HEADERS,
            format_completion_chunk(content="Grüß dich"),
            format_completion_chunk("content_filter"),
            DONE_EVENT,
        ),
        "other": Reply({"text": "Grüß dich"}),
        "nothing": build_stream_reply(SSE_HEADERS, DONE_EVENT),
    }
    http = {"api": "openai", "model": "m", "body": {"temperature": 0}, "response": {"retrieved": "sources"}}
    _, traces, server = run_with_replies(project, start_server, http, replies, concurrency=1)
    assert server.requests[0].path == "/v1/chat/completions"
    assert server.requests[0].json == {
        "model": "m",
        "messages": [{"role": "user", "content": "<tools>"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
    }
    log_entry = json.loads(next(project.path.rglob("text.jsonl")).read_text().splitlines()[0])
    assert log_entry["response"]["tool_calls"] == [{"name": "find", "arguments": {"q": 1}}]
    assert (traces["plain"]["scores"]["mrr"], traces["plain"]["ttft_ms"]) == (1, None)
    assert {case_id for case_id, trace in traces.items() if trace["error"]} == {
        "filtered",
        "other",
        "nothing",
    }


def read_logged_tool_calls(project):
    entries = map(json.loads, next(project.path.rglob("text.jsonl")).read_text().splitlines())
    return [
        [(call["name"], call["arguments"]) for call in entry["response"]["tool_calls"]] for entry in entries
    ]


def test_openai_tool_calls_with_shared_or_missing_index_are_not_merged(project, start_server):
    def build_tool_call_stream(*parts, **index_field):
        deltas = (
            {"id": call_id, "function": {"name": name, "arguments": arguments}}
            for call_id, name, arguments in parts
        )
        return build_stream_reply(
            SSE_HEADERS,
            *(format_completion_chunk(tool_calls=[delta | index_field]) for delta in deltas),
            format_completion_chunk("tool_calls"),
        )

    parts = ("1", "delete", '{"q"'), (None, None, ": 1}"), ("2", "find", "{}")
    replies = {
        "shared": build_tool_call_stream(*parts, index=0),
        "none": build_tool_call_stream(*parts),
        "repeated": build_tool_call_stream(parts[0], ("1", "delete", ": 1}"), parts[2], index=0),
    }
    run_with_replies(project, start_server, {"api": "openai", "model": "m"}, replies)
    assert read_logged_tool_calls(project) == [[("delete", {"q": 1}), ("find", {})]] * 3


def test_later_tool_call_list_preserves_previous_calls(project, start_server):
    replies = {
        "further": build_stream_reply(
            NDJSON_HEADERS,
            format_json_line(tool_calls=["delete"]),
            format_json_line(tool_calls=["find"]),
            format_json_line(tool_calls=[]),
        ),
        "so_far": build_stream_reply(
            NDJSON_HEADERS,
            format_json_line(tool_calls=["delete"]),
            format_json_line(tool_calls=["delete", "find"]),
        ),
    }
    run_with_replies(project, start_server, {"response": {"done": False}}, replies)
    assert read_logged_tool_calls(project) == [[("delete", None), ("find", None)]] * 2


CLOSING_EVENTS = [
    DONE_EVENT,
    "event: end\n\n",
    format_sse_event({"done": True}),
    format_sse_event({"status": "completed"}),
    format_typed_event("message_stop"),
    format_sse_event({"finish_reason": "stop"}) + format_sse_event({"usage": USAGE}),
]


def test_stream_needs_a_closing_event_after_its_last_text(project, start_server):
    text_events = [format_sse_event({"text": token}) for token in ("Grüß", " dich")]
    replies = {"cut": build_stream_reply(SSE_HEADERS, *text_events)}
    for index, closing_event in enumerate(CLOSING_EVENTS):
        replies[f"closed{index}"] = build_stream_reply(SSE_HEADERS, *text_events, closing_event)
        replies[f"cut{index}"] = build_stream_reply(
            SSE_HEADERS, text_events[0], closing_event, text_events[1]
        )
    _, traces, _ = run_with_replies(project, start_server, {"response": {"answer": "text"}}, replies)
    assert {name: trace["error"] for name, trace in traces.items()} == {
        name: "connection" if name.startswith("cut") else None for name in replies
    }


def test_service_without_closing_event_passes_after_the_step_in_the_error(project, start_server):
    replies = {"only": build_stream_reply(SSE_HEADERS, format_sse_event("Grüß dich"))}
    result, _, _ = run_with_replies(project, start_server, {"response": {"done": False}}, replies)
    assert result.exit_code == 0
    project.write_config({"http": start_server(lambda _: replies["only"]).url, "retries": 0})
    result = project.run_suite()
    assert result.exit_code == 2
    assert "set `target.http.response.done`" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "http", [{"api": "openai", "model": "m"}, {"response": {"answer": "choices[0].delta.content"}}], ids=len
)
def test_failure_before_done_sentinel_is_target_error(project, start_server, http):
    failures = [
        format_sse_event({"object": "error", "message": "worker exited"}),
        format_sse_event({"status": "error", "detail": "worker exited"}),
        format_sse_event({"choices": [{"index": 0, "delta": {}, "error": "worker exited"}]}),
        format_typed_event("abort"),
        *map(format_completion_chunk, ("abort", "CANCELLED", "insufficient_system_resource")),
    ]
    replies = {
        f"c{index}": build_stream_reply(
            SSE_HEADERS, format_completion_chunk(content="Grüß dich"), event, DONE_EVENT
        )
        for index, event in enumerate([format_completion_chunk("length"), *failures])
    }
    _, traces, _ = run_with_replies(project, start_server, http, replies)
    assert [traces[name]["error"] for name in replies] == [None, *["target_error"] * len(failures)]


def test_unknown_finish_reason_is_an_error_unless_done_holds(project, start_server):
    replies = {
        reason: build_stream_reply(
            SSE_HEADERS, format_completion_chunk(reason, content="Grüß dich"), DONE_EVENT
        )
        for reason in ("stop", "halted")
    }
    http = {"api": "openai", "model": "m"}
    assert run_with_replies(project, start_server, http, replies)[1]["halted"]["error"] == "target_error"
    http["response"] = {"done": "choices[0].finish_reason == 'halted'"}
    assert run_with_replies(project, start_server, http, replies)[0].exit_code == 0


def test_unused_events_are_named_unless_ignored(project, start_server):
    events = [
        format_sse_event({"text": "Grüß dich"}),
        format_typed_event("ping"),
        format_typed_event("footer", body="x"),
        format_typed_event("progress"),
        format_sse_event({"sources": ["d1"]}),
        DONE_EVENT,
    ]
    http = {"response": {"answer": "text", "ignore": "type == 'progress'"}}
    result, _, _ = run_with_replies(
        project, start_server, http, {"c": build_stream_reply(SSE_HEADERS, *events)}
    )
    assert "nothing checked them: footer, {sources}. " in " ".join(result.stderr.split())


def test_time_to_first_token_excludes_reasoning(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    stream = StreamAccumulator(has_partial_values=True)
    for token in ("<th", "ink>Hm", ".</think>", "\n\n", "Yes", "."):
        stream.add_text(token)
    assert stream.first_token_at == 4


def test_unmatched_answer_expression_error_lists_keys_of_all_events(project, start_server):
    replies = {
        "other": build_stream_reply(
            NDJSON_HEADERS, format_json_line(sources=["d1"]), format_json_line(delta="a")
        ),
        "plain": Reply({"token": "a"}),
    }
    result, _, _ = run_with_replies(
        project, start_server, {"response": {"answer": "token", "retrieved": "sources"}}, replies
    )
    assert "`response.answer` matches nothing in a reply that has: sources, delta" in result.stderr


def test_stream_ending_with_done_false_is_connection_error(project, start_server):
    replies = {
        "short": build_stream_reply(NDJSON_HEADERS, format_json_line(answer="Grüß dich", done=False)),
        "other": Reply({"answer": "a"}),
    }
    assert run_with_replies(project, start_server, {}, replies)[1]["short"]["error"] == "connection"


def test_events_without_expressions_are_parsed_as_text_or_fields(project, start_server):
    replies = {
        "tokens": build_stream_reply(
            SSE_HEADERS, "data: Grüß\n\n", "event: ping\ndata: x\n\n", "data:  dich\n\n", DONE_EVENT
        ),
        "fields": build_stream_reply(
            NDJSON_HEADERS,
            format_json_line(answer="Grüß"),
            format_json_line(answer=" dich", ttft_ms=0, done=True),
        ),
    }
    result, traces, _ = run_with_replies(project, start_server, {}, replies)
    assert (result.get_metric_value("exact_match"), traces["fields"]["ttft_ms"] > 0) == (1, True)


def test_non_streamed_reply_fails_ttft_gate(project, start_server):
    result, _, _ = run_with_replies(
        project, start_server, {}, {"plain": Reply({"answer": "Grüß dich", "ttft_ms": 1})}
    )
    assert (result.get_metric_value("exact_match"), result.exit_code) == (1, 1)


@pytest.mark.slow
def test_stalled_or_dropped_stream_is_error(project, start_server):
    release_event = threading.Event()

    def generate_stalled_stream():
        yield format_json_line(answer="Grüß dich").encode()
        release_event.wait()

    replies = {
        "whole": build_stream_reply(NDJSON_HEADERS, format_json_line(answer="Grüß dich")),
        "dropped": Reply(
            format_json_line(answer="Grüß dich").encode(), headers=NDJSON_HEADERS | {"Content-Length": 99}
        ),
        "stalled": Reply(generate_stalled_stream, headers=NDJSON_HEADERS),
    }
    _, traces, _ = run_with_replies(project, start_server, {"response": {"done": False}}, replies, timeout=1)
    release_event.set()
    assert [traces[name]["error"] for name in replies] == [None, "connection", "timeout"]


def test_sse_parser_handles_multiline_data_lone_surrogate_and_truncation():
    parser = ServerSentEventsParser()
    events = parser.feed(
        b'\xef\xbb\xbfdata: a\ndata:b\nid: 1\n\ndata: "\\ud83d"\n\ndata: 4.50\n\ndata: [1]\n\n'
    )
    assert events == ["a\nb", "\ud83d", "4.50", "[1]"]
    parser.feed(b"data: half a wo")
    with pytest.raises(CallError, match="stopped inside an event"):
        parser.finish()


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_parsed_events_are_independent_of_chunk_boundaries(texts, newline, test_data):
    events = [{"t": text} for text in texts]
    lines = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)
    for parser, text in (
        (ServerSentEventsParser(), "".join(map(format_sse_event, events))),
        (JsonLinesParser(), lines),
    ):
        body = text.replace("\n", newline).encode()
        split_offsets = sorted(test_data.draw(st.sets(st.integers(0, len(body)))))
        chunks = [
            body[start:end] for start, end in zip([0, *split_offsets], [*split_offsets, None], strict=True)
        ]
        assert [
            event for body_chunk in chunks for event in parser.feed(body_chunk)
        ] + parser.finish() == events


DOCUMENTS = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "", "x"]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.sampled_from("ab"), children),
    max_leaves=6,
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "@", "a.b", "a[0]", "[-1].a", "a.b.a", "a[].b", "a[1:]", "`0`", "{k: a}"]),
    lambda children: (
        st.builds("({}) {} ({})".format, children, st.sampled_from(["&&", "||", "==", "|"]), children)
        | children.map("({}) == 'x'".format)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None)
@given(EXPRESSIONS, DOCUMENTS)
def test_compiled_expressions_match_jmespath(expression, document):
    actual = compile_expressions({"answer": expression})["answer"](document)
    assert json.dumps(actual) == json.dumps(jmespath.search(expression, document))
