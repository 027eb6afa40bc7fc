"""Tests of the file formats and layouts that other tools and users produce."""

import json
import re
from datetime import date

import pyarrow
import pyarrow.parquet
import pytest
import yaml

from raghelm_action.contracts.case import CloseTo, ToolCall
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.response import parse_response
from raghelm_action.contracts.sources import ResultsConfig, SuiteConfig
from raghelm_action.datasets import records
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.files.directory import ProjectDirectory
from tests.support.tool_files import (
    make_deepeval_case,
    make_deepeval_run,
    make_inspect_log,
    make_inspect_sample,
    make_promptfoo_output,
    make_promptfoo_result,
)
from tests.support.typed_files import build_parquet, build_workbook

ROW_WITH_CHECKS = {
    "query": "What does plan B cost?",
    "relevant_text": ["Plan B costs 12 euros, billed | monthly."],
    "matches": [r"\d+ (euros|EUR)"],
    "not_matches": ["[0-9]{16}"],
    "contains_any": ["euro", "EUR"],
    "json_schema": {"type": "object"},
    "close_to": {"value": 12, "within": 0.5},
    "declines": False,
    "not_retrieved": ["tenant-b/*", "drafts"],
    "rubric": "It names the plan.",
    "history": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}],
}


def build_message(role, content, **extra_fields):
    return {"role": role, "content": content, **extra_fields}


def open_dataset(project, name, content, suite=None, **results):
    project.write_file(name, content)
    suite = SuiteConfig(cases=[suite or name])
    return Dataset(ProjectDirectory(project.path, project.path), suite, ResultsConfig(path=name, **results))


def replay_responses(dataset):
    return [outcome for _, _, outcome in dataset.open_recording().replay(dataset.cases)]


def test_check_fields_load_identically_from_every_format(load_cases):
    [case] = load_cases("a.jsonl", [ROW_WITH_CHECKS])
    assert (case.close_to, case.declines, case.matches) == (CloseTo(12, 0.5), False, (r"\d+ (euros|EUR)",))
    assert case.get_expectations().keys() == ROW_WITH_CHECKS.keys() - {"query", "history"}
    json_cells = [
        value if isinstance(value, str | bool) else json.dumps(value) for value in ROW_WITH_CHECKS.values()
    ]
    shorthand_cells = [
        ROW_WITH_CHECKS["query"],
        *ROW_WITH_CHECKS["relevant_text"],
        *ROW_WITH_CHECKS["matches"],
        "[0-9]{16}",
        "euro|EUR",
    ]
    shorthand_cells += [json_cells[5], "12 ± 0.5", "no", "tenant-b/*, drafts", *json_cells[9:]]
    for name, content in (
        ("a.yaml", [ROW_WITH_CHECKS]),
        ("a.parquet", build_parquet([ROW_WITH_CHECKS])),
        ("a.xlsx", build_workbook([list(ROW_WITH_CHECKS), json_cells])),
        ("b.xlsx", build_workbook([list(ROW_WITH_CHECKS), shorthand_cells])),
    ):
        assert load_cases(name, content)[0].content_hash == case.content_hash, name


def test_turns_inherit_conversation_id_and_metadata(load_cases):
    turns = ["Hello", {"query": "And plan B?", "mustContain": ["12"]}]
    first, second = load_cases(
        "a.jsonl", [{"turns": turns, "metadata": {"k": 1}}, {"turns": ["Hello", "Bye"]}]
    )
    assert (first.query, first.get_expectations(), first.id != second.id) == ("Hello", {}, True)
    assert [(turn.id, turn.metadata, turn.contains) for turn in first.turns] == [
        (first.id, {"k": 1}, ()),
        (first.id, {"k": 1}, ("12",)),
    ]


@pytest.mark.parametrize(
    ("row", "expected_error"),
    [
        ({"turns": ["a"], "contains": "x"}, "`contains` is not allowed at the same level as `turns`"),
        ({"query": "a", "contains": "x", "must_contain": "y"}, "unknown field `must_contain`"),
        ({"query": "a", "not_contains": "x", "must_not_include": "y"}, "unknown field `must_not_include`"),
        ({"query": "a", "expected_tools": [], "expected_calls": ["t"]}, "unknown field `expected_calls`"),
        ({"turns": ["a"], "query": "b"}, "both `query` and `turns`"),
        ({"turns": ["a", {"query": "b", "contians": "x"}]}, "in turn 2: unknown field `contians`"),
        ({"turns": [{"query": "a", "id": "t"}]}, "in turn 1: `id` is not allowed in a turn"),
        ({"turns": [{"contains": "a"}]}, "in turn 1: there is no query"),
        ({"query": "a", "matches": "("}, "`matches` is not a regular expression"),
        ({"query": "a", "matches": [""]}, "an empty pattern"),
        ({"query": "a", "json_schema": {"type": "text"}}, "is not a JSON schema"),
        ({"query": "a", "close_to": {"value": 1, "within": "5%"}}, "not a number with a tolerance"),
        ({"query": "a", "close_to": {"value": 1, "within": -1}}, "not a number with a tolerance"),
        ({"query": "a", "declines": "maybe"}, "neither true nor false"),
        ({"query": "a", "history": [build_message("narrator", "x")]}, "whose role is not"),
        ({"query": [build_message("user", [{"type": "image_url"}])]}, "a part that is not text"),
        (
            {"turns": [build_message("user", "a", not_contains="x")]},
            "`not_contains`, which would not be checked",
        ),
        ({"scenario": "Asks for a refund", "turns": None}, "a scenario and no turns"),
    ],
)
def test_invalid_field_error_names_the_field(load_cases, row, expected_error):
    with pytest.raises(InputError, match=re.escape(expected_error)):
        load_cases("a.jsonl", [row])


def test_period_in_id_does_not_truncate_error_message(load_cases):
    with pytest.raises(InputError) as exc_info:
        load_cases("a.csv", "id,query\nNo. 5,a\nNo. 5,b\n")
    assert exc_info.value.message == "the id 'No. 5' is already used at a.csv:2"
    assert exc_info.value.remedy == "Give each case its own id."


CHAT = [
    build_message("user", "Hello"),
    build_message("assistant", "Hi"),
    build_message("user", "Price?"),
    build_message("assistant", "Free"),
]


@pytest.mark.parametrize(
    "row",
    [
        {"input": CHAT[:3]},
        {"messages": CHAT},
        {"question": [CHAT[:3]]},
        {"query": CHAT[1:3], "history": CHAT[:1]},
        {"query": "Price?", "chat_history": [["Hello", "Hi"]]},
        {
            "messages": [
                build_message(message["role"], [{"type": "text", "text": message["content"]}])
                for message in CHAT
            ]
        },
        {"scenario": "Shops", "turns": CHAT, "expectations": None, "user_description": "A buyer"},
        {
            "user_input": [
                {"type": "human", "content": "Hello"},
                {"type": "ai", "content": "", "tool_calls": [{"name": "greet", "args": {}}]},
                {"type": "tool", "content": "done"},
                {"type": "ai", "content": "Hi"},
                {"type": "human", "content": "Price?"},
            ]
        },
    ],
)
def test_message_list_splits_into_history_and_query(load_cases, row):
    sheet = build_workbook(
        [list(row), [value if isinstance(value, str | None) else repr(value) for value in row.values()]]
    )
    for case in (*load_cases("a.jsonl", [row]), *load_cases("a.xlsx", sheet)):
        assert (list(case.history), case.query, case.get_expectations()) == (CHAT[:2], "Price?", {})


def test_recorded_conversations_match_cases_by_history(project):
    other_chat = [build_message("user", "Good day"), *CHAT[1:3], build_message("assistant", "Dear")]
    project.write_file("cases.jsonl", [{"input": CHAT[:3]}, {"input": other_chat[:3]}])
    dataset = open_dataset(
        project, "r.jsonl", [{"user_input": other_chat}, {"user_input": CHAT}], "cases.jsonl"
    )
    answers = {
        case.history[0]["content"]: response.answer
        for case, _, response in dataset.open_recording().replay(dataset.cases)
    }
    assert answers == {"Hello": "Free", "Good day": "Dear"}


@pytest.mark.parametrize(
    "row",
    [{"id": "c", "turns": [{"answer": "Hi"}, {"answer": "Free"}]}, {"messages": CHAT}],
)
@pytest.mark.parametrize(("phrase", "expected_code"), [("Hi", 0), ("Bye", 1)])
def test_every_turn_of_recorded_conversation_is_checked(project, run_gate, row, phrase, expected_code):
    turns = [{"query": "Hello", "contains": phrase}, {"query": "Price?", "contains": "Free"}]
    project.write_file("cases.jsonl", [{"id": "c", "turns": turns}])
    project.write_file("r.jsonl", [row | {"tone": 0.5}])
    result = run_gate("r.jsonl", "cases.jsonl", {"metric": "contains", "min": 1}, "scores.tone")
    assert (
        result.exit_code,
        result.get_metric_value("error_rate"),
        result.get_metric_value("scores.tone"),
    ) == (expected_code, 0, 0.5)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"examples": [{"query": "q", "reference_answer": "a", "reference_answer_by": {"x": 1}}]}),
        ("a.csv", "question,ground_truth,metadata\nq,a,\"[{'source': 'x.pdf'}]\"\n"),
        ("a.csv", "No.,question,expected,expected_tone,reference_id,contains_pii\n1,q,a,warm,7,no\n"),
        ("a.csv", "```csv\nquestion,expected\nq,a\n```\n"),
        ("a.txt", "| question | expected |\n|---|:---|\n| q | a |\n"),
        ("a.jsonl", [{"query": "q", "truth": "a", "answer": "wrong", "origin": "x"}]),
    ],
)
def test_non_case_rows_and_non_check_columns_are_ignored(load_cases, name, content):
    assert [(case.query, case.get_expectations(), case.metadata) for case in load_cases(name, content)] == [
        ("q", {"expected_answers": ("a",)}, None)
    ]


def test_retrieval_labels_load_from_llamaindex_ragas_and_trec(project, load_cases):
    content = {
        "queries": {"a": "Who?"},
        "corpus": {"n1": "Me.", "n2": "You."},
        "relevant_docs": {"a": ["n1"]},
    }
    assert load_cases("a.json", content)[0].get_expectations() == {
        "relevant_ids": {"n1": 1},
        "relevant_text": ("Me.",),
    }
    assert load_cases("a.csv", "user_input,reference_contexts\nq,\"['x', 'y']\"\n")[0].relevant_text == (
        "x",
        "y",
    )
    assert load_cases("a.jsonl", [{"query": "q", "relevant_text": [["x", "y"]]}])[0].relevant_text == (
        ("x", "y"),
    )
    project.write_file("qrels.txt", "51 0 d 1\n52 0 d 1\n")
    topics = "<top>\n<num> Number: 051\n<title> Topic: Wind\n farms\n\n<desc> More\n</top>\n"
    cases = load_cases("topics", topics + "<top><num>52</num><title>Tides</title></top>", qrels="qrels.txt")
    assert [(case.id, case.query, case.line) for case in cases] == [
        ("51", "Wind farms", 1),
        ("52", "Tides", 8),
    ]


def test_list_of_query_strings_loads_as_cases(load_cases):
    questions = ["Who, if anyone, pays?", "Tell me the price"]
    for name, content in (("a.txt", "\n".join(questions)), ("a.json", questions), ("a.yaml", questions)):
        assert [case.query for case in load_cases(name, content)] == questions


def test_expressions_read_nested_values_and_exclude_them_from_metadata(load_cases):
    row = {"Talk": [{"text": "q"}, {"text": "a"}], "metadata": {"phrase": "p"}, "user": {"lang": "de"}}
    columns = {"query": "Talk[-2].text", "expected_answer": "Talk[1].text", "contains": "metadata.phrase"}
    sheet = build_workbook([list(row), list(map(json.dumps, row.values()))])
    for name, content in (("a.jsonl", [row]), ("a.xlsx", sheet), ("a.parquet", build_parquet([row]))):
        [case] = load_cases(name, content, columns=columns)
        assert (case.query, case.expected_answers, case.contains, case.metadata) == (
            "q",
            ("a",),
            ("p",),
            None,
        )
    assert load_cases("a.jsonl", [row], columns=columns | {"metadata": "{lang: user.lang}"})[0].metadata == {
        "lang": "de"
    }
    [case] = load_cases(
        "a.csv",
        "inputs.question,Answer (gold)\nq,a\n",
        columns={"query": "inputs.question", "expected_answer": "Answer (gold)"},
    )
    assert (case.query, case.expected_answers) == ("q", ("a",))


def test_expressions_map_result_fields(project):
    row = {"in": {"q": "a"}, "out": {"text": "b", "docs": [{"ref": "d1"}]}, "marks": [{"value": 0.5}]}
    columns = {"query": "in.q", "answer": "out.text", "retrieved": "out.docs[*].ref"}
    [response] = replay_responses(
        open_dataset(project, "r.jsonl", [row], columns=columns | {"scores": "{tone: marks[0].value}"})
    )
    assert (response.answer, response.retrieved_ids, response.scores) == ("b", ["d1"], {"tone": 0.5})


def parse_hint_settings(hint):
    return [
        yaml.safe_load(setting) for setting in re.findall(r"`(?:suite\.)?((?:columns|ignore): .*?)`", hint)
    ]


BEDROCK_TURN = {"prompt": {"content": [{"text": "q"}]}, "referenceResponses": [{"content": [{"text": "a"}]}]}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"inputs": {"question": "q"}, "outputs": {"answer": "a"}}, {"expected_answers": ("a",)}),
        ({"item": {"input": "q", "ideal": "a"}}, {"expected_answers": ("a",)}),
        ({"input": {"question": "q"}}, {}),
        ({"conversationTurns": [BEDROCK_TURN]}, {"expected_answers": ("a",)}),
        ({"question": "q", "input": "other"}, {}),
        ({"query": "q", "expected_anwser": "a"}, {"expected_answers": ("a",)}),
        ({"query": "q", "not_relevant_ids": ["d"]}, {"not_retrieved": ("d",)}),
        ({"query": "q", "irrelevant_docs": ["d"]}, {"not_retrieved": ("d",)}),
        ({"query": "q", "unexpected_tools": ["t"]}, {"forbidden_tools": ("t",)}),
        ({"query": "q", "regex": "a+"}, {"matches": ("a+",)}),
        ({"query": "q", "should_refuse": True}, {"declines": True}),
        ({"query": "q", "expected_keywords": ["a"]}, {"contains": ("a",)}),
        ({"query": "q", "max_length": 5}, {}),
        ({"query": "q", "history": "edited in May"}, {}),
        ({"query": "q", "metadata": "text"}, {}),
        ({"query": "q", "answer": "a", "groundedness": 2}, {"expected_answers": ("a",)}),
        ({"vars": {"q": "q"}, "assert": [{"type": "is-xml"}]}, {}),
    ],
)
def test_setting_suggested_by_hint_resolves_the_error(load_cases, row, expected):
    with pytest.raises(InputError) as exc_info:
        load_cases("a.jsonl", [row])
    first_case, *other_cases = (
        load_cases("a.jsonl", [row], **setting)[0] for setting in parse_hint_settings(exc_info.value.remedy)
    )
    assert (first_case.query, first_case.get_expectations()) == ("q", expected)
    assert all(case.get_expectations() == {} for case in other_cases)


def test_misspelled_expression_gets_suggestion(load_cases):
    with pytest.raises(InputError) as exc_info:
        load_cases("a.jsonl", [{"inputs": {"question": "q"}}], columns={"query": "inputs.qestion"})
    assert exc_info.value.remedy == "Did you mean 'inputs.question'?"


def test_promptfoo_assertions_become_checks(load_cases):
    cells = ['contains-all:"1,200", km', "regex:^a|b$", "is-json", "not-is-refusal", "llm-rubric:Kind"]
    cells += ["contains-any:x,y", "starts-with:a.b", "not-regex:c"]
    [case] = load_cases(
        "a.xlsx", build_workbook([["query", *(f"__expected{index}" for index in range(8))], ["q", *cells]])
    )
    assert case.get_expectations() == {
        "contains": ("1,200", "km"),
        "contains_any": ("x", "y"),
        "case_sensitive": True,
        "matches": ("^a|b$", r"\Aa\.b"),
        "not_matches": ("c",),
        "json_schema": {},
        "declines": False,
        "rubric": "Kind",
    }


def test_crlf_and_lf_files_load_identical_cases(load_cases):
    for name, text in (
        ("a.csv", 'query,contains\n"a\nb","c\nd"\n'),
        ("a.yaml", "- query: |\n    a\n    b\n"),
    ):
        lf_case, crlf_case = (
            load_cases(name, text.replace("\n", line_ending).encode())[0] for line_ending in ("\n", "\r\n")
        )
        assert (lf_case.id, lf_case.content_hash) == (crlf_case.id, crlf_case.content_hash)


def test_workbook_cells_load_as_displayed(load_cases):
    def apply_formatting(worksheet):
        worksheet.merge_cells("D3:D4")
        formats = {"A3": "000", "C3": "0%", "C4": '"$"#,##0.00', "C5": "yyyy-mm-dd"}
        for cell, number_format in formats.items():
            worksheet[cell].number_format = number_format
        worksheet["F900000"].number_format = "0"

    first_worksheet = [
        ["Questions for March"],
        ["id", "question", "expected", "category"],
        [7, "a", 0.5, "fees"],
    ]
    first_worksheet += [[8, "b", 12.5], [9, "c", date(2026, 3, 1)], ["Total", None, 3]]
    other_worksheets = [["id", "text"], ["d1", "A document"]], [["question", "expected"], ["d", 0.1 + 0.2]]
    cases = load_cases(
        "a.xlsx", build_workbook(first_worksheet, *other_worksheets, customize=apply_formatting)
    )
    assert [(case.query, *case.expected_answers, *case.tags) for case in cases] == [
        ("a", "50%", "fees"),
        ("b", "$12.50", "fees"),
        ("c", "2026-03-01"),
        ("d", "0.3"),
    ]
    assert (cases[0].id, cases[0].line) == ("007", 3)


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [(date(2026, 1, 2), "is a date or a time"), ("=1+1", "never been calculated"), ("#N/A", "error #N/A")],
)
def test_workbook_cell_without_original_text_is_rejected(load_cases, value, expected_error):
    def apply_formatting(worksheet):
        worksheet["B2"].number_format = "d-mmm"

    with pytest.raises(InputError, match=f"a.xlsx:2: .*{expected_error}"):
        load_cases(
            "a.xlsx", build_workbook([["query", "contains"], ["q", value]], customize=apply_formatting)
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "number_format", "expected_text"),
    [
        (3.1, "0.00", "3.10"),
        (3.14159, "0.0", "3.14159"),
        (-1200, '#,##0 "kg";[Red](#,##0)', "-1200 kg"),
        (9.5, r"#,##0.00\ [$€-407]", "9.50 €"),
        (5, '_("$"* #,##0_);_("$"* \\(#,##0\\)', "$5"),
        (37_500, '0.0,"k"', "37.5k"),
        (0.075, "0.00%", "7.50%"),
        (1500, "0.00E+00", "1500"),
        (0.5, "General", "0.5"),
    ],
)
def test_workbook_number_keeps_its_unit_as_text_and_its_value_as_a_score(
    project, number, number_format, expected_text
):
    def apply_formatting(worksheet):
        worksheet["B2"].number_format = worksheet["C2"].number_format = number_format

    content = build_workbook(
        [["query", "expected", "size"], ["q", number, number]], customize=apply_formatting
    )
    dataset = open_dataset(project, "a.xlsx", content)
    assert dataset.cases[0].expected_answers == (expected_text,)
    assert replay_responses(dataset)[0].scores == {"size": number}


def test_summary_row_is_skipped(project):
    dataset = open_dataset(
        project, "r.csv", "question,response,f1\na,x,1\nTotal,Nine euros,0\nAverage,,0.5\n"
    )
    assert [case.query for case in dataset.cases] == ["a", "Total"]


@pytest.mark.parametrize("column", ["retrieved", "retrieved_contexts"])
def test_passages_preserve_source_score_and_metadata(project, column):
    passages = [{"text": "t", "source": "a.md", "score": 0.5, "metadata": {"page": 2}}]
    sheet = build_workbook([["query", column], ["q", repr(passages)]])
    for name, content in (("r.jsonl", [{"query": "q", column: passages}]), ("r.xlsx", sheet)):
        [response] = replay_responses(open_dataset(project, name, content))
        [passage] = response.retrieved
        assert (passage.source, passage.score, passage.metadata, response.contexts) == (
            "a.md",
            0.5,
            {"page": 2},
            ["t"],
        )


def test_results_file_used_as_suite_is_parsed_once(project, monkeypatch):
    parse_calls, original_parse_json = [], records.parse_json
    monkeypatch.setattr(
        records, "parse_json", lambda *args: parse_calls.append(1) or original_parse_json(*args)
    )
    dataset = open_dataset(project, "r.jsonl", [{"query": "q", "answer": name} for name in "abc"])
    # All three rows have the same query. Replaying only the last case must return the last row.
    assert [response.answer for _, _, response in dataset.open_recording().replay(dataset.cases[2:])] == ["c"]
    assert len(parse_calls) == 3


def test_negative_cosine_score_is_clamped_to_zero(project, run_gate):
    project.write_file("r.csv", "question,response,answer_relevancy\na,x,-0.01\nb,x,0.9\n")
    result = run_gate("r.csv", None, "scores.answer_relevancy")
    assert (result.exit_code, result.get_metric_value("scores.answer_relevancy")) == (0, 0.45)


def test_azure_output_loads_scores_without_duplicates_or_thresholds(project, run_gate):
    outputs = {
        "fluency.fluency": 4,
        "fluency.gpt_fluency": 4,
        "fluency.fluency_threshold": 3,
        "v.violence_score": 2,
    }
    row = {"inputs.query": "q", "inputs.ground_truth": "a", "outputs.response": "a", "line_number": 0}
    project.write_file(
        "r.json", {"rows": [row | {f"outputs.{key}": value for key, value in outputs.items()}], "metrics": {}}
    )
    result = run_gate("r.json")
    scores = {name: score for name, score in result.traces[0]["scores"].items() if name.startswith("scores.")}
    assert (result.get_metric_value("exact_match"), scores) == (
        1,
        {"scores.fluency": 4, "scores.violence_score": 2},
    )


def test_deepeval_expectations_and_classifications_are_scores(project, run_gate):
    first_case = make_deepeval_case("a", "q", "x") | {"expectationsData": {"success": True, "score": 1}}
    labels = [{"name": "Toxicity", "label": "none", "success": True}, {"name": "Topic", "label": "fees"}]
    project.write_file(
        "r.json",
        make_deepeval_run(first_case, make_deepeval_case("b", "r", "x") | {"classifications": labels}),
    )
    result = run_gate("r.json", None, {"metric": "scores.success", "min": 1})
    assert (result.exit_code, result.manifest["eval"]["metrics"]["scores.toxicity"]["better"]) == (
        0,
        "higher",
    )


def test_pii_in_id_tag_or_score_name_is_not_published(project, run_gate):
    header = "id,category,query,response,tone,ada.byron@mail.test\n"
    project.write_file("r.csv", header + "lovelace@mail.test,card 4111 1111 1111 1111,q,a,1,1\n")
    result = run_gate("r.csv", None, "scores.tone")
    published_text = result.output + "".join(
        path.read_text() for path in result.bundle.iterdir() if path.is_file()
    )
    assert (result.exit_code, re.findall("byron|lovelace|4111 ", published_text)) == (0, [])


def test_numeric_result_columns_named_like_case_fields_are_scores(project):
    project.write_file("cases.jsonl", [{"query": "q"}])
    sheet = "query,response,history,turns,matches\nq,a,second try,1,0\n"
    assert replay_responses(open_dataset(project, "r.csv", sheet, "cases.jsonl"))[0].scores == {
        "turns": 1,
        "matches": 0,
    }


def test_serialized_lists_in_json_and_parquet_are_parsed(load_cases):
    row = {"query": "q", "not_contains": '["x", "y"]'}
    assert load_cases("a.jsonl", [row])[0].not_contains == ("x", "y")
    [case] = load_cases(
        "a.parquet", build_parquet([row | {"relevant_ids": "['a', 'b']", "metadata": '{"k": 1}'}])
    )
    assert (case.not_contains, case.relevant_ids, case.metadata) == (("x", "y"), {"a": 1, "b": 1}, {"k": 1})


def test_parquet_native_types_load_and_invalid_files_are_rejected(project, load_cases):
    columns = {
        "question": pyarrow.array([b"q"]),
        "answers": [{"text": ["a", "b"], "answer_start": [1, 2]}],
        "relevant_ids": pyarrow.array([[("d", 2)]], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        "contains": [date(2026, 3, 1)],
        "__index_level_0__": [7],
    }
    [case] = load_cases("a.parquet", content := build_parquet(pyarrow.table(columns)))
    assert case.query == "q"
    assert case.get_expectations() == {
        "expected_answers": ("a", "b"),
        "relevant_ids": {"d": 2},
        "contains": ("2026-03-01",),
    }
    result_columns = columns | {"response": ["a"], "tone": pyarrow.array([0.7], pyarrow.float32())}
    assert replay_responses(open_dataset(project, "r.parquet", build_parquet(pyarrow.table(result_columns))))[
        0
    ].scores == {"tone": 0.7}
    with pytest.raises(InputError, match="not valid Parquet"):
        load_cases("a.parquet", content[:-9])
    with pytest.raises(InputError, match="two columns are named `contains`"):
        load_cases(
            "a.parquet",
            build_parquet(pyarrow.table([["q"], ["x"], ["y"]], ["query", "contains", "contains"])),
        )


def test_qrels_load_from_every_table_format(project, load_cases):
    rows = [{"query-id": 1, "corpus-id": "d", "score": 2.0}]
    sheet = build_workbook([list(rows[0]), list(rows[0].values())])
    for name, content in (
        ("q.jsonl", rows),
        ("q.json", rows),
        ("q.parquet", build_parquet(rows)),
        ("q.xlsx", sheet),
    ):
        project.write_file(name, content)
        assert load_cases("a.jsonl", [{"_id": "1", "text": "q"}], qrels=name)[0].relevant_ids == {"d": 2}, (
            name
        )


def test_pandas_column_oriented_json_loads(load_cases):
    for content in (
        {"question": {"0": "a", "1": "b"}, "ground_truth": {"0": "x", "1": "y"}},
        {"question": ["a", "b"], "ground_truth": ["x", "y"]},
    ):
        assert [(case.query, *case.expected_answers) for case in load_cases("a.json", content)] == [
            ("a", "x"),
            ("b", "y"),
        ]


def test_promptfoo_structured_outputs_map_to_response_fields(project):
    outputs = [["d1", "d2"], {"answer": "a", "contexts": ["c"]}]
    content = make_promptfoo_output(
        *(make_promptfoo_result({"q": str(index)}, output) for index, output in enumerate(outputs))
    )
    retrieval_response, answer_response = replay_responses(open_dataset(project, "r.json", content))
    assert (retrieval_response.retrieved_ids, answer_response.answer, answer_response.contexts) == (
        ["d1", "d2"],
        "a",
        ["c"],
    )


def test_inspect_messages_and_attachments_resolve_to_text(project):
    messages = [
        build_message("system", "Be brief"),
        build_message("user", [{"type": "text", "text": "attachment://1"}]),
    ]
    sample = make_inspect_sample("s", messages, "attachment://2", match="C") | {
        "attachments": {"1": "q", "2": "a"}
    }
    dataset = open_dataset(project, "r.json", make_inspect_log(sample))
    assert (dataset.cases[0].query, replay_responses(dataset)[0].answer) == ("q", "a")


def test_azure_conversation_and_context_map_to_standard_fields(project):
    row = {"inputs.conversation": {"messages": CHAT}, "inputs.context": "c", "outputs.g.groundedness": 5}
    dataset = open_dataset(project, "r.json", {"rows": [row], "metrics": {}})
    [response] = replay_responses(dataset)
    assert (dataset.cases[0].query, response.answer, response.contexts) == ("Price?", "Free", ["c"])
    mapped_dataset = open_dataset(
        project, "r.json", {"rows": [row], "metrics": {}}, columns={"query": "inputs.context"}
    )
    assert replay_responses(mapped_dataset)[0].scores == {"outputs_g_groundedness": 5}


def test_tool_output_with_missing_field_is_rejected(project):
    case = make_deepeval_case("a", "q", "x", Tone=1)
    del case["metricsData"][0]["name"]
    with pytest.raises(InputError, match="not valid deepeval output: it lacks 'name'"):
        replay_responses(open_dataset(project, "r.json", make_deepeval_run(case)))


def test_vercel_ai_sdk_usage_and_tool_calls_are_read():
    call = {"type": "tool-call", "toolCallId": "1", "toolName": "find", "input": {"n": 1}}
    response = parse_response({"usage": {"inputTokens": 500, "outputTokens": 20}, "tool_calls": [call]})
    assert (response.input_tokens, response.output_tokens) == (500, 20)
    assert response.tool_calls == [ToolCall("find", {"n": 1})]


def test_text_file_of_mostly_questions_need_not_start_with_one(load_cases):
    queries = ["Tell me the price", "Who, if anyone, pays?", "When?"]
    assert [case.query for case in load_cases("a.txt", "\n".join(queries))] == queries
    with pytest.raises(InputError, match="the row has no query"):
        load_cases("a.txt", "Nr;Frage\n1;Wer?\n2;Wann?\n")
