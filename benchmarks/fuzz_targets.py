"""The targets of `benchmarks.fuzz`: a function that calls each group of parsers, and its valid inputs."""

import csv
import gzip
import io
import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.config import Config
from raghelm_action.contracts.errors import CallError, RaghelmError
from raghelm_action.contracts.judge import JudgeConfig
from raghelm_action.contracts.response import parse_response
from raghelm_action.contracts.sources import CASE_FIELDS, ResultsConfig, SuiteConfig
from raghelm_action.corpus.documents import read_file_documents
from raghelm_action.corpus.passages import read_passages
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.datasets.fields import RESULT_ALIASES
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.judges.prompt import JudgePrompt, UnusableReplyError
from raghelm_action.judges.questions import get_question
from raghelm_action.targets.replies import OpenAiReplyReader, ReplyFormat, ReplyReader
from raghelm_action.targets.template import RequestTemplate
from raghelm_action.transport.events import JsonLinesParser, PrefixedLinesParser, ServerSentEventsParser
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.generate.questions import parse_qa_pairs
from raghelm_action.workflows.generate.quotes import QuoteIndex
from tests.support import tool_files, traces
from tests.support.expanding_files import HEADER_ROW, build_raw_workbook, build_zip
from tests.support.project import ROOT
from tests.support.typed_files import build_parquet, build_pdf, build_pdf_page, build_workbook

EXPECTED_ERRORS = (RaghelmError, CallError)


class Target(NamedTuple):
    # Takes a key of `variants`, an input and a directory for files.
    parse: Callable
    # The valid inputs of each variant.
    variants: dict[str, list[bytes]]

    def run(self, data, directory):
        """Parse `data`, whose first byte selects the variant."""
        with suppress(*EXPECTED_ERRORS):
            self.parse(list(self.variants)[data[0] % len(self.variants)], data[1:], directory)


def encode_inputs(*inputs):
    return [
        item if isinstance(item, bytes) else (item if isinstance(item, str) else json.dumps(item)).encode()
        for item in inputs
    ]


def read_dataset(directory, suite, results_path=None):
    dataset = Dataset(
        ProjectDirectory(directory, directory),
        SuiteConfig(**suite),
        results_path and ResultsConfig(path=results_path),
    )
    if recording := dataset.open_recording():
        list(recording.replay(dataset.cases))
    dataset.load_cases(lambda warning: None)


def parse_table(name, data, directory):
    """Read `data` as a suite, as its own results, and as the results of another suite."""
    (directory / name).write_bytes(data)
    (directory / "suite.jsonl").write_text('{"query": "q"}\n{"id": "c", "turns": ["a", "b"]}')
    for suite_name, results_name in ((name, None), (name, name), ("suite.jsonl", name)):
        with suppress(*EXPECTED_ERRORS):
            read_dataset(directory, {"cases": suite_name}, results_name)


def parse_binary_file(name, data, directory):
    if name == "rows.xlsx":
        rows, _, after_rows = data.decode(errors="replace").partition("|")
        data = build_raw_workbook(rows, after_rows, shared_string="s")
    elif name == "sample.eval":
        data = build_zip({"header.json": json.dumps(tool_files.make_inspect_log()), "samples/1.json": data})
    parse_table(name, data, directory)


def parse_cell(column, data, directory):
    row = {"id": "c", "query": "q", column: data.decode(errors="replace")}
    csv.writer(text := io.StringIO()).writerows([row, row.values()])
    parse_table("a.csv", text.getvalue().encode(), directory)


def parse_traces(name, data, directory):
    parse_table(name, gzip.compress(data, 1) if name.endswith(".gz") else data, directory)
    traces.load_interactions(directory / name)


def parse_trec(name, data, directory):
    for file_name, [content, *_] in TARGETS["trec"].variants.items():
        (directory / file_name).write_bytes(data if file_name == name else content)
    read_dataset(directory, {"cases": "topics", "qrels": "qrels.tsv"}, "run.txt")


def parse_document(name, data, directory):
    if name == "reply":
        list(parse_qa_pairs(data.decode(errors="replace")))
        return
    if name == "content.pdf":
        form = (b"/Subtype/Form/BBox[0 0 1 1]", data)
        data = build_pdf([data, data], b"/XObject<</X 3 0 R>>", other_streams=[form])
    (path := directory / name).write_bytes(data)
    QuoteIndex(list(read_file_documents(SourceFile.from_path(path))), 0)
    read_passages(path)


def parse_stream(variant, data, _):
    if variant == "judge":
        with suppress(UnusableReplyError):
            config = JudgeConfig(base_url="http://127.0.0.1/v1", model="m")
            JudgePrompt(get_question("faithfulness", config), config).parse_reply(
                data.decode(errors="replace"), "{}", 1
            )
        return
    parser_class, reader_class, mapping, frame = STREAM_FORMATS[variant]
    parser, reader = parser_class(), reader_class(ReplyFormat.compile(mapping))
    if frame:
        # The input is a list of events, so that the mutations of JSON apply to it.
        with suppress(ValueError, TypeError, RecursionError):
            data = b"".join(frame % json.dumps(event).encode() for event in json.loads(data))
    for start in range(0, len(data), chunk_length := len(data) // 16 + 1):
        reader.add_events(parser.feed(data[start : start + chunk_length]))
    reader.add_events(parser.finish())
    parse_response(reader.finalize_response())


def parse_config(name, data, directory):
    (path := directory / name).write_bytes(data)
    config = validate_document(read_yaml(SourceFile.from_path(path)), Config)
    if http := config.target.http:
        RequestTemplate(http, Secrets()).render(Case("c", "{{id}}/../é", metadata={"a": {"b": [1]}}))
        ReplyReader(ReplyFormat.compile(http.response)).parse_document(DOCUMENT)
    elif config.suite.columns:
        (directory / "a.json").write_text(json.dumps([DOCUMENT]))
        read_dataset(directory, {"cases": "a.json", "columns": config.suite.columns})


DOCUMENT = {"data": {"text": "a", "items": [{"id": 1, "text": "b"}, {"id": "c"}]}, "n": 2}
MESSAGES = [
    {"role": "user", "content": "a"},
    {"role": "assistant", "content": [{"type": "text", "text": "b"}]},
    {"role": "user", "content": "q"},
]
TOOL_CALLS = [{"name": "find", "arguments": {"n": 1}}, {"function": {"name": "pay", "arguments": "{}"}}]
CASE_ROW = {
    **{
        "id": 7,
        "query": "q",
        "expected_answer": ["a"],
        "relevant_ids": {"d": 2},
        "relevant_text": [["a", "b"]],
    },
    **{"contains": ["a"], "not_contains": "b", "matches": ["a+"], "json_schema": {"type": "object"}},
    **{"close_to": {"value": 1, "within": 0.5}, "declines": False, "expected_tools": TOOL_CALLS},
    **{"history": MESSAGES[:2], "tags": ["t"], "metadata": {"a": 1}},
}
RESULT_ROW = {
    **{"query": "q", "response": "a", "retrieved": [{"id": "d", "text": "t", "score": 1}], "contexts": ["t"]},
    **{"citations": ["d"], "tool_calls": TOOL_CALLS, "usage": {"input_tokens": 1}, "scores": {"tone": 1}},
    **{"pass": 1, "latency_ms": 5, "revision": "abc", "error": None, "f1": 0.5},
}
ROWS = [
    CASE_ROW,
    RESULT_ROW,
    {"id": "c", "turns": [{"user": "a", "answer": "x"}, {"query": "b", "answer": "y"}]},
    {"messages": MESSAGES},
]
SHEET = 'Title\n,id,question,expected,response,f1\n0,1,"a, b","[\'x\' \'y\']",x,"0,5"\n,Total,,,,1\n'
PROMPTFOO_TEST = {
    "vars": {"q": "q"},
    "assert": [{"type": "icontains", "value": "a"}, {"type": "contains-any", "value": ["B"]}],
}
INSPECT_SAMPLE = tool_files.make_inspect_sample("s", MESSAGES, "a", match="C")
ADK_CONTENT = {"parts": [{"text": "q"}]}
ADK_TURN = {
    "user_content": ADK_CONTENT,
    "final_response": ADK_CONTENT,
    "intermediate_data": {"tool_uses": [{"name": "f", "args": {}}]},
}
JSON_FILES = [
    *([row] for row in ROWS),
    {"version": 1, "cases": ROWS[:1]},
    {"question": {"0": "a"}, "answer": {"0": "b"}},
    {"providers": ["echo"], "tests": [PROMPTFOO_TEST]},
    tool_files.make_deepeval_run(tool_files.make_deepeval_case("a", "q", "x", Tone=1)),
    tool_files.make_promptfoo_output(tool_files.make_promptfoo_result({"q": "q"}, "a")),
    tool_files.make_inspect_log(INSPECT_SAMPLE),
    tool_files.make_squad_dataset(("s", "q", ["a"])),
    {"rows": [{"inputs.query": "q", "outputs.response": "a", "outputs.f.fluency": 4}], "metrics": {}},
    {"queries": {"a": "q"}, "corpus": {"d": "t"}, "relevant_docs": {"a": ["d"]}},
    {"queries": {"a": "q"}, "responses": {"a": "t"}},
    {"eval_set_id": "s", "eval_cases": [{"eval_id": "e", "conversation": [ADK_TURN]}]},
]
YAML_FILE = "cases:\n- &a {query: q, contains: [1.10], tags: no}\n- <<: *a\n  query: |\n    b\n"
SHEET_XML = (
    f'{HEADER_ROW}<row r="3"><c r="A3" t="s"><v>0</v></c><c s="0"><f>1</f><v>2.5</v></c></row>'
    '<row><c t="inlineStr"><is><t>q</t></is></c><c t="d"><v>2026-01-01</v></c></row>'
    '|<mergeCells><mergeCell ref="B3:B4"/></mergeCells>'
)
CELLS = encode_inputs(
    "a|b", "['a' 'b']", "1 234,5 ± 2", "- a\n- b", "contains-all:a, b", MESSAGES, TOOL_CALLS, {"a": 1}
)
TIMES = {"start_time": "2026-03-01T10:00:00", "end_time": "2026-03-01T10:00:01"}
EVALUATION = {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.value": 1, "gen_ai.response.id": "r"}
TRACE_FILES = [
    traces.build_otlp(
        traces.build_span(
            1, input_value={"messages": MESSAGES}, extra_attributes=traces.build_annotation("a", 1)
        ),
        traces.build_span(1, "LLM", name="m", parent="root", output_value={"tool_calls": TOOL_CALLS}),
        traces.build_span(1, "TOOL", name="find", parent="root", error=True),
    ),
    {
        "resourceLogs": [
            {
                "scopeLogs": [
                    {
                        "logRecords": [
                            traces.build_span(1, extra_attributes=EVALUATION)
                            | {"eventName": "gen_ai.evaluation.result"}
                        ]
                    }
                ]
            }
        ]
    },
    {
        "trace": {"id": "t1", "timestamp": TIMES["start_time"], "input": MESSAGES},
        "observations": [traces.MODEL_OBSERVATION],
    },
    {
        "data": [
            traces.ROOT_OBSERVATION,
            {"name": "a", "dataType": "NUMERIC", "value": 1, "subject": {"kind": "trace", "id": "t1"}},
        ]
    },
    [
        {
            "id": "r",
            "run_type": "retriever",
            "inputs": {"query": "q"},
            "outputs": {"documents": [{"page_content": "t", "metadata": {"source": "s"}}]},
            **TIMES,
        }
    ],
    [
        {
            "id": "r",
            "run_type": "llm",
            "inputs": {"messages": MESSAGES},
            "outputs": {"choices": [{"message": MESSAGES[1]}]},
            **TIMES,
        }
    ],
    [
        {
            "context": {"trace_id": "t", "span_id": "s"},
            "span_kind": "LLM",
            "attributes": {"input.value": "q"},
            "events": [],
            **TIMES,
        }
    ],
]
RECORDED_LINES = [
    path.read_bytes().splitlines()[0] for path in sorted((ROOT / "tests/traffic/recorded").glob("*.jsonl"))
]
PROSE = "Orders ship within two days. It costs ca. 5 euros."
OPENAI_DELTA = {
    "content": "<think>a</think>b",
    "tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "{"}}],
}
OPENAI_EVENTS = [
    {"choices": [{"index": 0, "delta": OPENAI_DELTA}]},
    {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}},
    "[DONE]",
]
FIELD_EVENTS = [
    "a",
    {"answer": "b", "retrieved": [{"id": "d"}], "scores": {"a": 1}, "usage": {"input_tokens": 1}},
    {"type": "done"},
]
# For each variant: the parser, the reader, `target.http.response` and the frame of one event, if any.
STREAM_FORMATS = {
    "raw events": (ServerSentEventsParser, ReplyReader, {}, None),
    "prefixed lines": (
        PrefixedLinesParser,
        ReplyReader,
        {"answer": "event == '0' && data", "done": "event == 'd'"},
        None,
    ),
    "OpenAI": (ServerSentEventsParser, OpenAiReplyReader, {}, b"data: %s\n\n"),
    "JSON Lines": (JsonLinesParser, ReplyReader, {}, b"%s\n"),
    "mapped": (
        JsonLinesParser,
        ReplyReader,
        {"answer": "answer", "retrieved": "retrieved[*].id", "done": "type == 'done'"},
        b"%s\n",
    ),
}
HTTP_TARGET = {
    "url": "http://127.0.0.1/{{id}}?q={{ query }}",
    "headers": {"X-A": "{{metadata.a.b}}"},
    "body": {"m": "{{messages}}", "t": ["a {{session_id}} $A"]},
    "response": {
        "answer": "data.text || join(' ', data.items[?text].text)",
        "retrieved": "data.items[:2].{id: id}",
    },
}
COLUMNS = {"query": "data.items[0].text", "tags": "data.items[].id", "metadata": "{n: abs(n)}"}

TARGETS = {
    "files": Target(
        parse_table,
        {
            "a.json": encode_inputs(*JSON_FILES),
            "a.jsonl": encode_inputs(*ROWS, PROMPTFOO_TEST),
            "a.yaml": encode_inputs(YAML_FILE, ROWS),
            "a.csv": encode_inputs(SHEET, SHEET.replace(",", ";"), "q,__expected\na,not-regex:b\n"),
            "a.txt": encode_inputs("Why?\nHow?\n", "| query | tags |\n|---|:---|\n| a | b |\n"),
        },
    ),
    "binary_files": Target(
        parse_binary_file,
        {
            "rows.xlsx": encode_inputs(SHEET_XML),
            "a.xlsx": [build_workbook([["query"], ["q"]])],
            "a.parquet": [
                build_parquet([row], compression="none")
                for row in ({"query": "q", "tags": ["a"], "f1": 0.5}, {"messages": MESSAGES[:1]})
            ],
            "sample.eval": encode_inputs(INSPECT_SAMPLE),
            "a.eval": [tool_files.make_inspect_archive(tool_files.make_inspect_log(INSPECT_SAMPLE))],
        },
    ),
    "cells": Target(parse_cell, dict.fromkeys([*CASE_FIELDS, *RESULT_ALIASES, "__expected", "f1"], CELLS)),
    "traces": Target(
        parse_traces,
        {
            "a.json": encode_inputs(*TRACE_FILES, *RECORDED_LINES),
            "a.json.gz": encode_inputs(TRACE_FILES[0]),
            "a.csv": encode_inputs(
                "id,trace_id,type,start_time,input,usage_details\na,t,SPAN,2026-03-01,q,{}\n",
                "context.trace_id,context.span_id,start_time,span_kind,attributes.llm.input_messages\n"
                "t,s,2026-03-01,LLM,\"[{'message.role': 'user', 'message.content': 'q'}]\"\n",
            ),
        },
    ),
    "trec": Target(
        parse_trec,
        {
            "topics": encode_inputs("<top>\n<num> Number: 01\n<title> Topic: Wind\n</top>\n", "1\tWind\n"),
            "qrels.tsv": encode_inputs("# a\n1 0 d 2\n1 0 e -1\n", "query-id\tcorpus-id\tscore\n1\td\t1\n"),
            "run.txt": encode_inputs("1 Q0 d 1 2.5 t\n2 Q0 d 1 1e-3 t\n1 Q0 e 2 -inf t\r\n"),
        },
    ),
    "documents": Target(
        parse_document,
        {
            "a.md": encode_inputs(
                f"---\ntitle: T\n---\n# A\n{PROSE}\n\n    b\n```\nc\n```\n- d\n<!-- e -->\n![f](g)\n[h]: i\n"
            ),
            "a.rst": encode_inputs(f"A\n=====\n\n:a: b\n{PROSE}::\n\n  c\n\n.. note:: d\n>>> e\n== ==\n"),
            "a.html": encode_inputs(f"<h1>A</h1><p hidden>b<p>{PROSE}<br><pre>c</pre><table><td>&#1;"),
            "content.pdf": [build_pdf_page("Page 1", PROSE) + b" /X Do"],
            "a.pdf": [build_pdf([build_pdf_page(PROSE)])],
            "corpus.jsonl": encode_inputs({"_id": "d", "title": "T", "text": PROSE}),
            "reply": encode_inputs("<think>a</think>\n**Q1:** Why?\nA1: So"),
        },
    ),
    "streams": Target(
        parse_stream,
        {
            "raw events": encode_inputs(
                ': a\r\nevent: message\ndata: b\ndata: c\n\ndata: {"answer": "\\ud83d"}\n\ndata: [DONE]\n\n'
            ),
            "prefixed lines": encode_inputs('0:"a"\nd:{"finishReason": "stop"}\n'),
            "OpenAI": encode_inputs(OPENAI_EVENTS),
            "JSON Lines": encode_inputs(FIELD_EVENTS),
            "judge": encode_inputs({"1": {"reason": "a", "verdict": "supported"}}, '```json\n{"1": {}}\n```'),
            "mapped": encode_inputs(FIELD_EVENTS),
        },
    ),
    "templates": Target(
        parse_config,
        {
            "raghelm.yaml": encode_inputs(
                {"target": {"http": HTTP_TARGET}, "suite": {"cases": "a.json"}},
                {"target": {"python": "a:b"}, "suite": {"cases": "a.json", "columns": COLUMNS}},
            )
        },
    ),
}
