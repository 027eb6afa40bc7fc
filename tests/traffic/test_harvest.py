import gzip
import json
from pathlib import Path

import pytest

from tests.support.chat_server import make_chat_responder
from tests.support.judging import make_verdicts, parse_judge_input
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

RECORDED_DIRECTORY = Path(__file__).with_name("recorded")
FIRST_QUERY, SECOND_QUERY, FAILING_QUERY = "How long do refunds take?", "And shipping?", "Can you crash?"
ANSWER = "It is in the handbook."


def get_queries(row):
    return [turn["query"] for turn in row.get("turns", [row])]


@pytest.mark.parametrize("path", sorted(RECORDED_DIRECTORY.glob("*.jsonl")), ids=lambda path: path.stem)
def test_traces_from_real_instrumentation_are_parsed_and_harvested(project, path):
    results = {
        interaction.conversation[-1]["content"]: interaction.result for interaction in load_interactions(path)
    }
    assert results.keys() == {FIRST_QUERY, SECOND_QUERY, FAILING_QUERY}
    # The OpenTelemetry GenAI package records only document ids, and no span for a fake model.
    has_text = path.stem != "genai-langchain"
    assert (results[FIRST_QUERY]["answer"], results[FIRST_QUERY]["error"]) == (
        ANSWER if has_text else None,
        None,
    )
    assert (results[FAILING_QUERY]["answer"], bool(results[FAILING_QUERY]["error"])) == (None, True)
    first_passage, second_passage = results[FIRST_QUERY]["retrieved"]
    assert [passage.get("source") or passage["id"] for passage in (first_passage, second_passage)] == [
        "refunds.md",
        "shipping.md",
    ]
    assert first_passage.get("text") == ("Refunds take 14 days." if has_text else None)

    rows = run_harvest(project, path)
    if path.stem == "openllmetry-llamaindex":
        assert sorted(map(get_queries, rows)) == [[SECOND_QUERY], [FAILING_QUERY], [FIRST_QUERY]]
    else:
        assert [(get_queries(row), row["tags"][1:]) for row in rows] == [
            ([FAILING_QUERY], ["error"]),
            ([FIRST_QUERY, SECOND_QUERY], []),
        ]
    assert ANSWER not in json.dumps(rows)


def test_harvested_cases_run(project):
    rows = run_harvest(project, RECORDED_DIRECTORY)
    project.write_file("app.py", "def answer(query, history=()):\n    return 'Yes.'\n")
    project.write_config(suite={"cases": "harvested.jsonl"})
    project.write_policy({"metric": "no_pii", "min": 1})
    result = project.run_suite()
    assert result.exit_code == 0, result.output
    assert len({trace["case_id"] for trace in result.traces}) == len(rows) == 5


def test_harvest_orders_feedback_then_errors_then_sample(project):
    spans = [build_span(number, input_value=f"Question {number % 40}?") for number in range(1, 81)]
    feedback_span = build_span(900, None, extra_attributes=build_annotation("User Feedback", 0)) | {
        "links": [{"traceId": f"{47:032X}"}]
    }
    spans += [feedback_span, build_span(9, "TOOL", name="tool", parent="root", error=True)]
    spans += [
        build_span(3, None, name="judge", extra_attributes=build_annotation("toxicity", 0)),
        build_span(99, input_value="QUESTION  7"),
    ]
    project.write_file("traces.jsonl", [build_otlp(span) for span in spans])
    rows = run_harvest(project, "traces.jsonl", "--size", 5)
    assert [(row["query"], row["tags"][1]) for row in rows[:2]] == [
        ("Question 7?", "feedback"),
        ("Question 9?", "error"),
    ]
    assert [row["tags"] for row in rows[2:]] == [["harvested"]] * 3
    assert len(run_harvest(project, "traces.jsonl", "--size", 100)) == 40
    (project.path / "harvested.jsonl").unlink()
    rows = run_harvest(project, "traces.jsonl", "--only", "feedback", "--feedback", "toxicity")
    assert [row["query"] for row in rows] == ["Question 3?"]


def test_repeated_harvest_preserves_edits_and_appends_only_new_cases(project):
    project.write_file("traces.json", build_otlp(build_span(1, input_value="One?")))
    (row,) = run_harvest(project, "traces.json")
    edited_rows = [row | {"contains": ["1"]}, {"query": "Mine"}]
    (file := project.write_file("harvested.jsonl", edited_rows)).chmod(0o600)
    mode = file.stat().st_mode
    project.write_file(
        "traces.json", build_otlp(build_span(5, input_value="one"), build_span(2, input_value="Two?"))
    )
    project.write_file(".raghelm/runs/manifest.json", {"no": "trace"})
    rows = run_harvest(project, ".")
    assert (rows[:2], [row["query"] for row in rows[2:]]) == (edited_rows, ["Two?"])
    assert file.stat().st_mode == mode


def test_unknown_feedback_name_exits_2_with_suggestion(project):
    project.write_file(
        "traces.json",
        build_otlp(build_span(1, input_value="One?", extra_attributes=build_annotation("stars", 1))),
    )
    result = project.run_cli("harvest", "traces.json", "--out", "cases.jsonl", "--feedback", "star")
    assert (result.exit_code, "Did you mean 'stars'?" in result.stderr) == (2, True), result.stderr


def test_feedback_over_1_needs_a_threshold(project):
    span = build_span(1, input_value="One?", extra_attributes=build_annotation("rating", 2))
    project.write_file("traces.json", build_otlp(span))
    result = project.run_cli("harvest", "traces.json", "--out", "cases.jsonl")
    assert (result.exit_code, "Pass --below" in result.stderr) == (2, True)
    assert run_harvest(project, "traces.json", "--below", 3)[0]["tags"] == ["harvested", "feedback"]


def test_harvest_masks_pii_in_query_history_and_session(project):
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "I am ann@example.com"},
        {"role": "assistant", "content": "Hello /u?name=ann%40example.com"},
        {"role": "user", "content": [{"type": "text", "text": "Charge 4111 1111 1111 1111 again"}]},
    ]
    project.write_file(
        "traces.json",
        build_otlp(build_span(1, input_value={"messages": messages}, session_id="ann@example.com")),
    )
    (row,) = run_harvest(project, "traces.json")
    assert row["query"] == "Charge [CARD] again"
    assert [message["content"] for message in row["history"]] == ["I am [EMAIL]", "Hello /u?name=[EMAIL]"]
    assert "ann@" not in json.dumps(row)
    assert "4111" in run_harvest(project, "traces.json", "--no-mask")[1]["query"]


def test_harvest_recognizes_a_case_whose_id_is_its_hash(project):
    project.write_file("traces.json", build_otlp(build_span(1, input_value="Can you crash?")))
    (row,) = run_harvest(project, "traces.json")
    assert "7a05e7f741c0" not in row["id"]
    [path] = project.path.glob("*.jsonl")
    project.write_file(path.name, [{"id": "h-7a05e7f741c0", "query": "Reworded", "origin": "trace 1"}])
    assert [row["query"] for row in run_harvest(project, "traces.json")] == ["Reworded"]


def test_opentelemetry_genai_agent_trace_is_parsed(project):
    def build_step(name, operation, start_offset, extra_attributes):
        return build_span(
            1,
            None,
            name=name,
            parent="http",
            start_offset=start_offset,
            extra_attributes={"gen_ai.operation.name": operation} | extra_attributes,
        )

    def build_chat_step(name, start_offset, reply):
        input_messages = [{"role": "user", "parts": [{"type": "text", "content": "Where is it?"}]}]
        messages = {
            "gen_ai.input.messages": input_messages,
            "gen_ai.output.messages": [{"role": "assistant", "parts": [reply]}],
        }
        return build_step(name, "chat", start_offset, messages | {"gen_ai.usage.input_tokens": 10})

    event = build_span(
        1,
        None,
        extra_attributes={"gen_ai.evaluation.name": "Thumbs", "gen_ai.evaluation.score.label": "down"},
    )
    interaction = load_single_interaction(
        project,
        build_chat_step("second", 3, {"type": "text", "content": "In Oslo."})
        | {"events": [event | {"name": "gen_ai.evaluation.result"}]},
        build_step(
            "call", "execute_tool", 2, {"gen_ai.tool.name": "track", "gen_ai.tool.call.arguments": {"id": 7}}
        ),
        build_chat_step("first", 1, {"type": "tool_call", "name": "track"}),
        build_span(1, None, name="http", duration=5),
        build_span(2, None, name="health check"),
    )
    assert (interaction.conversation[-1]["content"], interaction.scores) == ("Where is it?", {"thumbs": 0})
    assert interaction.result["tool_calls"] == [{"name": "track", "arguments": {"id": 7}}]
    assert [interaction.result[name] for name in ("answer", "input_tokens", "latency_ms")] == [
        "In Oslo.",
        20,
        5000,
    ]


def test_fields_missing_from_trace_are_none(project):
    root_span = build_span(1, input_value="Why?", output_value="Because.", duration=9)
    retriever_span = build_span(
        1,
        "RETRIEVER",
        name="search",
        parent="root",
        extra_attributes={"retrieval.documents.4.document.id": "e"},
    )
    assert load_single_interaction(project, root_span, retriever_span).result["retrieved"][0]["id"] == "e"
    model_span = build_span(
        1, "LLM", name="model", parent="root", extra_attributes={"llm.token_count.prompt": 0}
    )
    result = load_single_interaction(
        project, root_span, model_span, retriever_span | {"droppedAttributesCount": 12}
    ).result
    assert (result["retrieved"], result["tool_calls"], result["input_tokens"]) == (None, None, None)


def test_only_unrecovered_error_fails_the_request(project):
    root_span = build_span(
        1, input_value="Why?", output_value="Because.", parent="http", start_offset=1, duration=5
    )
    retried_span = build_span(1, "LLM", name="model", parent="root", start_offset=2, error=True)
    interaction = load_single_interaction(project, root_span, retried_span)
    assert (interaction.had_error, interaction.result["error"], interaction.result["answer"]) == (
        True,
        None,
        "Because.",
    )
    assert (
        load_single_interaction(
            project, root_span, build_span(1, None, name="http", duration=9, error=True)
        ).result["error"]
        == "broken"
    )


SCORE_RECORD = {"id": "s", "trace_id": "t1", "name": "user-feedback", "value": 0, "data_type": "BOOLEAN"}


def to_csv(*records):
    names = list({key: None for record in records for key in record})
    cells = (
        [value if isinstance(value := record.get(name, ""), str) else json.dumps(value) for name in names]
        for record in records
    )
    return "".join(
        ",".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in (names, *cells)
    )


@pytest.mark.parametrize(
    "files",
    [
        {
            "observations_v2/1.jsonl": [MODEL_OBSERVATION, ROOT_OBSERVATION],
            "observations_v2/2.jsonl": [MODEL_OBSERVATION],
            "scores/1.json": [SCORE_RECORD],
        },
        {
            "page.json": {
                "meta": {},
                "data": [
                    to_camel_case(MODEL_OBSERVATION),
                    to_camel_case(ROOT_OBSERVATION),
                    to_camel_case(SCORE_RECORD),
                ],
            }
        },
        {
            "all.jsonl.gz": gzip.compress(
                "\ufeff".encode()
                + "\r\n".join(map(json.dumps, [MODEL_OBSERVATION, ROOT_OBSERVATION, SCORE_RECORD])).encode()
            )
        },
        {"observations.csv": to_csv(MODEL_OBSERVATION, ROOT_OBSERVATION), "scores.csv": to_csv(SCORE_RECORD)},
        {
            "trace.json": {
                **{
                    "id": "t1",
                    "timestamp": "2026-03-01T10:00:00.004Z",
                    "input": "Why?",
                    "output": "Because.",
                },
                **{
                    "observations": [to_camel_case(MODEL_OBSERVATION | {"output": "Draft"})],
                    "scores": [to_camel_case(SCORE_RECORD)],
                },
            }
        },
    ],
)
def test_langfuse_export_formats_are_parsed(project, files):
    (interaction,) = load_interactions(
        *(project.write_file(f"export/{name}", content) for name, content in files.items())
    )
    assert [interaction.result[name] for name in ("answer", "input_tokens", "latency_ms")] == [
        "Because.",
        9,
        2000,
    ]
    assert [(row["query"], row["tags"][1]) for row in run_harvest(project, "export")] == [
        ("Why?", "feedback")
    ]


def test_langfuse_parquet_export_is_harvested(project):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.Table.from_pylist([ROOT_OBSERVATION]), project.path / "observations.parquet")
    assert [row["query"] for row in run_harvest(project, "observations.parquet")] == ["Why?"]


def test_integer_above_64_bits_is_parsed(project):
    run = {"id": "r", "run_type": "tool", "name": "pay", "start_time": "2026-03-01T10:00:00"}
    runs = [run | {"inputs": {"to": 10**25, "sum": 2.5}}, ROOT_OBSERVATION | {"trace_id": "r"}]
    (interaction,) = load_interactions(project.write_file("runs.jsonl", runs))
    assert json.dumps(interaction.result["tool_calls"][0]["arguments"]) == json.dumps(runs[0]["inputs"])


def test_unfinished_run_is_an_error_regardless_of_input_keys(project):
    run = {"id": "r", "run_type": "chain", "start_time": "2026-03-01T10:00:00", "end_time": None}
    (interaction,) = load_interactions(
        project.write_file("runs.jsonl", [run | {"inputs": {"query": "Why?", "batches": []}}])
    )
    assert interaction.result["error"] == "the run did not end"


def test_langsmith_feedback_tags_harvested_cases(project):
    runs = [json.loads(line) for line in (RECORDED_DIRECTORY / "langsmith.jsonl").read_bytes().splitlines()]
    runs[0]["feedback_stats"] = {"user_score": {"n": 1, "avg": 0.0}}
    project.write_file("export/runs.json", runs)
    project.write_file("export/feedback.jsonl", [{"run_id": runs[2]["id"], "key": "thumbs", "score": False}])
    assert [row["tags"][1] for row in run_harvest(project, "export")] == ["feedback", "feedback"]


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (
            json.dumps(build_otlp(build_span(1, input_value="One?"), build_span(2)))[:-30],
            "truncated or is not valid JSON in UTF-8, at record 2",
        ),
        (
            json.dumps(SCORE_RECORD | {"data_type": "NUMERIC", "value": "0,25"}),
            "has a field of the wrong type",
        ),
        ('{"query": "One?"}', "record 1 is not a span, run, observation or score"),
        (json.dumps(build_otlp({"spanId": "a"})), "record 1 lacks 'traceId'"),
        (json.dumps(build_otlp(build_span(1) | {"attributes": 7})), "record 1 has a field of the wrong type"),
        (
            json.dumps(build_otlp(build_span(1, "LLM", input_value="__REDACTED__"))),
            "no trace holds a question",
        ),
        ("", "no trace holds a question"),
    ],
)
def test_invalid_traces_exit_2_without_output_file(project, content, expected_error):
    project.write_file("traces.json", content)
    result = project.run_cli("harvest", "traces.json", "--out", "cases.jsonl")
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr
    assert not (project.path / "cases.jsonl").exists()


@pytest.mark.parametrize(
    ("overrides", "expected_code"),
    [({}, 0), ({"output_value": "Ask ann@example.com"}, 1), ({"error": True}, 1)],
)
def test_live_traffic_is_gated_on_every_request(project, overrides, expected_code):
    common_attributes = {"input_value": "Who can help?", "output_value": "The help desk."}
    project.write_file(
        "traces.jsonl",
        [
            build_otlp(build_span(1, **common_attributes)),
            build_otlp(build_span(2, **common_attributes | overrides)),
        ],
    )
    project.write_config({"results": "traces.jsonl"}, suite={"cases": "traces.jsonl"})
    project.write_policy({"metric": "no_pii", "min": 1}, {"metric": "latency_p95_ms", "max": 1500})
    result = project.run_suite()
    assert (result.exit_code, len(result.traces)) == (expected_code, 2), result.output
    assert not any(b"help" in path.read_bytes() for path in result.bundle.iterdir())


def test_live_traffic_judge_receives_history(project, start_server):
    turns = [("user", "Do you sell hats?"), ("assistant", "Yes."), ("user", "How much?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    project.write_file(
        "traces.json",
        build_otlp(build_span(1, input_value={"messages": messages}, output_value="Ten euros.")),
    )
    server = start_server(make_chat_responder(lambda _: json.dumps(make_verdicts("relevant"))))
    judge = {"base_url": f"{server.url}/v1", "model": "small"}
    project.write_config({"results": "traces.json"}, suite={"cases": "traces.json"}, judge=judge)
    project.write_policy({"metric": "answer_relevance", "min": 1})
    result = project.run_suite()
    assert (result.exit_code, parse_judge_input(server.requests[0].json).get("history")) == (
        0,
        messages[:2],
    ), result.output


def test_failed_trace_without_query_counts_as_error(project):
    successful_span = build_span(1, input_value="Who can help?", output_value="The help desk.")
    project.write_file(
        "traces.json", build_otlp(successful_span, build_span(2, error=True), build_span(3, error=True))
    )
    project.write_config({"results": "traces.json"}, suite={"cases": "traces.json"})
    project.write_policy({"metric": "latency_p95_ms", "max": 1500})
    result = project.run_suite()
    assert result.exit_code == 1, result.output
    assert result.scorecard["cases"]["errored"] == 2
