"""Trace files beyond plain OTLP spans: linked scores, tool arguments, other exporters and JSON streaming."""

import io
import json
import random

import pandas
import pytest

from raghelm_action.files import json_stream
from raghelm_action.files.json_stream import JsonRecordReader
from tests.support.traces import (
    MODEL_OBSERVATION,
    ROOT_OBSERVATION,
    build_annotation,
    build_otlp,
    build_span,
    load_interactions,
    load_single_interaction,
    run_harvest,
    to_camel_case,
)


def gate_traces(project, content, *gates, suite="traces.jsonl"):
    project.write_file("traces.jsonl", content)
    project.write_config({"results": "traces.jsonl"}, suite={"cases": suite})
    project.write_policy(*gates)
    return project.run_suite()


@pytest.mark.parametrize("seed", range(20))
def test_record_reader_equals_json_loads_at_any_buffer_boundary(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(json_stream, "_READ_CHARS", rng.randint(1, 40))
    values = [float("-inf"), 10**25, -1.5e-7, None, True, 'é😀\\"\n' * rng.randrange(30), [], {"a": [{}]}]
    records = [{f"k{index}": rng.choice(values) for index in range(rng.randint(1, 5))} for _ in range(6)]
    documents = [{"total": 12.5, "a": [{"b": records[:3], "c": 1}, {}]}, records[3], records[4:]]
    text = "\n".join(json.dumps(document, indent=rng.choice([None, 1])) for document in documents)

    def read_records(text):
        return [record for _, record in JsonRecordReader(io.StringIO(text)).iter_records({"a": {"b": None}})]

    assert read_records(text) == records
    with pytest.raises(json.JSONDecodeError):
        read_records(text[: -rng.randint(1, 8)])


def test_nan_does_not_reject_the_file(project):
    observation = ROOT_OBSERVATION | {"metadata": {"score": float("nan")}, "total_cost": float("inf")}
    project.write_file("traces.jsonl", [observation])
    assert [row["query"] for row in run_harvest(project, "traces.jsonl")] == ["Why?"]


def test_invalid_first_span_is_not_read_as_a_row_of_results(project):
    result = gate_traces(
        project, [ROOT_OBSERVATION | {"start_time": "noon"}], {"metric": "answer_length", "max": 99}
    )
    assert (result.exit_code, "not ISO 8601" in result.stderr) == (2, True), result.output


def test_langfuse_download_of_one_trace_is_one_request(project):
    observations = list(map(to_camel_case, [ROOT_OBSERVATION, MODEL_OBSERVATION]))
    trace = {"id": "t1", "timestamp": "2026-03-01T10:00:00Z", "input": '"Why?"', "output": '"Because."'}
    [interaction] = load_interactions(
        project.write_file("t.json", {"trace": trace, "observations": observations})
    )
    assert (interaction.result["answer"], interaction.result["input_tokens"]) == ("Because.", 9)


def test_langfuse_usage_includes_cached_and_reasoning_tokens(project):
    usage = {
        "input": 10,
        "input_cached_tokens": 200,
        "cache_creation_input_tokens": 3000,
        "input_priority": 10,
    }
    usage |= {"output": 4, "output_reasoning_tokens": 50, "total": 3264}
    span = build_span(
        1, "LLM", input_value="Why?", extra_attributes={"langfuse.observation.usage_details": usage}
    )
    for content in ([MODEL_OBSERVATION | {"usage_details": usage}], [build_otlp(span)]):
        [interaction] = load_interactions(project.write_file("t.jsonl", content))
        assert (interaction.result["input_tokens"], interaction.result["output_tokens"]) == (3210, 54)


def test_langfuse_v3_scores_link_by_subject(project):
    def build_score(name, data_type, value, **subject):
        return {
            "id": name,
            "projectId": "p",
            "name": name,
            "dataType": data_type,
            "value": value,
            "subject": subject or None,
        }

    scores = [
        build_score("thumb", "BOOLEAN", False, kind="trace", id="t1"),
        build_score("tone", "NUMERIC", 0.25, kind="observation", id="other", traceId="t1"),
        build_score("grade", "CATEGORICAL", "good", kind="observation", id="a"),
        build_score("solved", "BOOLEAN", True, kind="session", id="s1"),
        build_score("total", "NUMERIC", 1, kind="experiment", id="e"),
    ]
    paths = [
        project.write_file("export/observations.jsonl", [ROOT_OBSERVATION | {"session_id": "s1"}]),
        project.write_file("export/scores.json", {"data": scores, "meta": {"limit": 50}}),
    ]
    assert load_interactions(*paths)[0].scores == {"thumb": 0, "tone": 0.25, "grade": 1, "solved": 1}
    output = project.run_cli("harvest", "export", "--out", "a.jsonl").output
    assert ("1 with bad feedback" in output, "Left out 1 score" in output) == (True, True), output
    project.write_file("export/scores.json", [build_score("thumb", "BOOLEAN", False)])
    assert "fields=subject" in project.run_cli("harvest", "export", "--out", "a.jsonl").stderr


def test_evaluation_log_records_score_their_trace_or_response(project):
    def build_logs(value, response_id="", **fields):
        values = {
            "gen_ai.evaluation.name": "Tone",
            "gen_ai.evaluation.score.value": value,
            "gen_ai.response.id": response_id,
        }
        record = {"eventName": "gen_ai.evaluation.result", **fields}
        record["attributes"] = build_span(0, None, extra_attributes=values)["attributes"]
        return {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "Hi"}}, record]}]}]}

    spans = [
        build_span(
            number,
            "LLM",
            input_value="Why?",
            output_value="So.",
            extra_attributes={"gen_ai.response.id": f"r{number}"},
        )
        for number in (1, 2)
    ]
    content = [build_logs(0.5, traceId=spans[0]["traceId"]), build_otlp(*spans, build_span(3, None))]
    content += [build_logs(0.1, "r2"), build_logs(1, "r9"), {"resourceMetrics": [{"scopeMetrics": []}]}]
    result = gate_traces(project, content, {"metric": "scores.tone", "min": 0.5})
    assert (result.exit_code, result.get_metric_value("scores.tone")) == (1, 0.3)
    assert result.stderr.startswith(
        "Unused in traces.jsonl: 1 trace with no request, 1 score of no request. "
    )


def test_score_with_an_unreadable_value_is_not_the_mean_of_the_others(project):
    root_span = build_span(
        1, input_value="Why?", output_value="So.", extra_attributes=build_annotation("tone", 1)
    )
    failed_span = build_span(
        1, None, name="judge", parent="root", extra_attributes=build_annotation("tone", "?")
    )
    assert load_single_interaction(project, root_span, failed_span).result["scores"] == {"tone": None}


def build_tool_span(name, start_offset, tool_name="find", **attributes):
    values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool_name} | attributes
    return build_span(1, None, name=name, parent="root", start_offset=start_offset, extra_attributes=values)


REQUESTED_CALLS = [
    {"type": "tool_call", "id": f"c{n}", "name": "find", "arguments": {"n": n}} for n in (1, 2)
]


@pytest.mark.parametrize(
    ("requested_calls", "tool_attributes", "expected_score"),
    [
        ([], [{"gcp.vertex.agent.tool_call_args": {"n": n}} for n in (1, 2)], 1),
        (
            REQUESTED_CALLS[::-1],
            [{"gen_ai.tool.call.id": f"c{n}", "gcp.vertex.agent.tool_call_args": {}} for n in (1, 2)],
            1,
        ),
        (REQUESTED_CALLS, [{}, {}], 1),
        (REQUESTED_CALLS, [{"gen_ai.tool.call.arguments": {"n": 3}}, {}], 0),
        (REQUESTED_CALLS[:1], [{}, {}], None),
    ],
)
def test_tool_arguments_come_from_the_span_or_else_the_model(
    project, requested_calls, tool_attributes, expected_score
):
    expected_tools = [{"name": "find", "arguments": {"n": n}} for n in (1, 2)]
    project.write_file("cases.jsonl", [{"query": "Why?", "expected_tools": expected_tools}])
    messages = {"gen_ai.output.messages": [{"role": "assistant", "parts": requested_calls}]}
    spans = [
        build_span(1, input_value="Why?", output_value="So.", duration=9),
        build_span(1, "LLM", name="model", parent="root", extra_attributes=messages),
        build_tool_span("merged", 1, "(merged tools)"),
        *(
            build_tool_span(f"tool{index}", index, **values)
            for index, values in enumerate(tool_attributes, 2)
        ),
    ]
    result = gate_traces(
        project, [build_otlp(*spans)], {"metric": "tool_exact", "min": 1}, suite="cases.jsonl"
    )
    assert result.get_metric_value("tool_exact") == (expected_score or 0)
    assert ("does not record the arguments" in result.stderr) == (expected_score is None)


def build_phoenix_span(span_id, kind, parent_id, attributes):
    return {
        "name": span_id,
        "context": {"trace_id": "0xabc", "span_id": span_id},
        "span_kind": kind,
        "parent_id": parent_id,
        "start_time": "2026-03-01T10:00:00+00:00",
        "end_time": "2026-03-01T10:00:02+00:00",
        "status_code": "OK",
        "events": [],
        "attributes": attributes,
    }


@pytest.mark.parametrize("name", ["spans.jsonl", "frame.csv", "frame.parquet", "frame.json"])
def test_phoenix_spans_and_dataframes_are_parsed(project, name):
    document = {"document.content": "Text", "document.score": 0.5, "document.metadata": {"source": "a.md"}}
    spans = [
        build_phoenix_span(
            "a", "CHAIN", None, {"input.value": '{"query": "Why?"}', "output.value": "[1]. So."}
        ),
        build_phoenix_span("b", "RETRIEVER", "a", {"retrieval.documents": [document]}),
        build_phoenix_span("c", "LLM", "a", {"llm.token_count.prompt": 9}),
    ]
    frame, path = pandas.json_normalize(spans, max_level=1), project.path / name
    {
        "spans.jsonl": lambda: project.write_file(name, spans),
        "frame.csv": lambda: frame.to_csv(path),
        "frame.parquet": lambda: frame.to_parquet(path),
        "frame.json": lambda: frame.to_json(path, orient="records"),
    }[name]()
    [interaction] = load_interactions(path)
    assert interaction.conversation == [{"role": "user", "content": "Why?"}]
    assert [interaction.result[field] for field in ("answer", "retrieved", "input_tokens", "latency_ms")] == [
        "[1]. So.",
        [{"source": "a.md", "text": "Text", "score": 0.5}],
        9,
        2000,
    ]
    project.write_config({"results": name}, suite={"cases": name})
    project.write_policy({"metric": "answer_length", "max": 99})
    assert project.run_suite().get_metric_value("answer_length") == 8


@pytest.mark.parametrize(
    ("fields", "expected_tokens"),
    [
        ({}, None),
        ({"level": "ERROR"}, 9),
        ({"parent_observation_id": "b"}, 9),
        ({"usage_details": {"input": 1}}, 10),
    ],
)
def test_usage_is_unknown_if_a_successful_call_lacks_it(project, fields, expected_tokens):
    second_call = MODEL_OBSERVATION | {"id": "c", "usage_details": {"input": 0}} | fields
    [interaction] = load_interactions(
        project.write_file("t.jsonl", [ROOT_OBSERVATION, MODEL_OBSERVATION, second_call])
    )
    assert interaction.result["input_tokens"] == expected_tokens


def test_trace_sheet_with_decimal_commas_keeps_its_costs(project):
    sheet = "id;trace_id;type;start_time;input;total_cost\na;t;GENERATION;2026-03-01;Why?;0,25\n"
    assert load_interactions(project.write_file("t.csv", sheet))[0].result["cost_usd"] == 0.25
