import csv
import io
import json
import random
import subprocess
import sys
import unicodedata

import pytest

from raghelm_action.contracts.case import ToolCall, derive_case_id
from tests.support.tool_files import make_squad_dataset

ROWS = [
    {"id": 1, "query": "Refunds, how long?", "expected_answer": 5, "relevant_ids": [7, "d2"], "tags": ["a"]},
    {"id": 2, "query": "Où est le café ?", "expected_answer": "En haut", "relevant_ids": ["d3"], "tags": []},
]
HEADER = "id,query,expected_answer,relevant_ids,tags\n"
BODY = '1,"Refunds, how long?",5,"[7, ""d2""]",a\n2,Où est le café ?,En haut,d3,\n'
SHEET = HEADER + BODY


def summarize_cases(cases):
    return [(case.id, case.query, case.get_expectations(), case.tags, case.content_hash) for case in cases]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", ROWS),
        ("a.json", {"version": 3, "cases": ROWS}),
        ("a.json", {key: [row[key] for row in ROWS] for key in ROWS[0]}),
        ("a.json", {key: {str(index): row[key] for index, row in enumerate(ROWS)} for key in ROWS[0]}),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.jsonl", b"\xef\xbb\xbf" + "\r\n\r\n".join(map(json.dumps, ROWS)).encode()),
        ("a.yaml", ROWS),
        ("a.yaml", {"cases": ROWS}),
        ("a.csv", SHEET),
        ("a.CSV", b"\xef\xbb\xbf" + SHEET.replace("\n", "\r\n").encode()),
        ("a.csv", "Golden set, March,,,\n,,,,\n" + HEADER + "\n" + BODY + ",,,,\n"),
        ("a.csv", " ID ,Question,Ground Truth,relevantIds,TAGS,Notes\n" + BODY),
        (
            "a.csv",
            "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], SHEET.splitlines(), strict=True)),
        ),
        (
            "a.csv",
            "sep=;\n"
            + HEADER.replace(",", ";")
            + "1;Refunds, how long?;5;7|d2;a\n2;Où est le café ?;En haut;d3",
        ),
        (
            "a.tsv",
            HEADER.replace(",", "\t")
            + "1.0\tRefunds, how long?\t5\t7, d2\ta\n2.0\tOù est le café ?\tEn haut\td3",
        ),
    ],
)
def test_all_suite_formats_load_identical_cases(load_cases, name, content):
    expected_cases = load_cases("clean.jsonl", ROWS)
    assert (expected_cases[0].id, expected_cases[0].expected_answers, expected_cases[0].relevant_ids) == (
        "1",
        ("5",),
        {"7": 1, "d2": 1},
    )
    assert summarize_cases(load_cases(name, content)) == summarize_cases(expected_cases)


@pytest.mark.parametrize("seed", range(10))
def test_random_text_round_trips_through_csv(load_cases, seed):
    rng = random.Random(seed)

    def generate_text():
        return "x" + "".join(rng.choices("ab ,;\t\n\"'|\\[]é中", k=rng.randrange(12))) + "y"

    rows = [
        [f"c{index}", generate_text(), [generate_text() for _ in range(rng.randint(1, 3))]]
        for index in range(20)
    ]
    serialize = rng.choice([json.dumps, repr, lambda items: "[" + "\n ".join(map(repr, items)) + "]"])
    sheet = io.StringIO()
    writer = csv.writer(sheet, delimiter=rng.choice(",;\t"))
    writer.writerows([["id", "query", "contains"], *([*row[:2], serialize(row[2])] for row in rows)])
    assert [
        [case.id, case.query, list(case.contains)] for case in load_cases("a.csv", sheet.getvalue().encode())
    ] == rows


def test_cases_record_source_line_numbers(load_cases):
    assert [case.line for case in load_cases("a.csv", 'Title\nquery\n"two\nlines"\n\nthird\n')] == [3, 6]
    assert [
        case.line for case in load_cases("a.json", '{"cases": [\n{"query":\n"a"},\n{"query": "b"}]}')
    ] == [
        2,
        4,
    ]
    assert [case.line for case in load_cases("a.yaml", "# Cases\n- query: a\n  id: x\n- query: b\n")] == [
        2,
        4,
    ]


def test_data_row_with_standard_column_names_is_not_the_header(load_cases):
    assert [case.query for case in load_cases("a.csv", "query,note\nfirst,a\ninput,error\n")] == [
        "first",
        "input",
    ]


def test_csv_cell_of_500000_characters_loads(load_cases):
    assert len(load_cases("a.csv", f"query\n{'x' * 500_000}\n")[0].query) == 500_000


def test_expected_answer_resembling_a_list_is_not_split(load_cases):
    sheet = "query,expected_answer\na,\"[1, 2]\"\nb,x|y\nc,\"['x', 'y']\"\n"
    assert [case.expected_answers for case in load_cases("a.csv", sheet)] == [
        ("[1, 2]",),
        ("x|y",),
        ("x", "y"),
    ]
    assert load_cases("b.csv", 'input,expected_output\na,"[""x""]"\n')[0].expected_answers == ('["x"]',)


def test_answer_column_is_expected_answer_only_without_responses(load_cases):
    assert load_cases("a.csv", "question,answer\nq,a\n")[0].expected_answers == ("a",)
    assert load_cases("b.csv", "question,answer,contexts\nq,a,['c']\n")[0].expected_answers == ()
    assert load_cases("c.csv", "question,answer,ground_truths\nq,a,['b']\n")[0].expected_answers == ("b",)


def test_column_map_applies_and_unmapped_columns_are_dropped(load_cases):
    columns = {"query": "Frage", "expected_answer": "Lösung", "tags": ["Thema", "Art"], "metadata": "Kunde"}
    [case] = load_cases(
        "a.csv", "Blatt 1\nFrage;Lösung;Thema;Art;Kunde;Geheim\nq;a;t;u;k;g\n", columns=columns
    )
    assert (case.expected_answers, case.tags, case.metadata) == (("a",), ("t", "u"), {"kunde": "k"})


def test_expected_tools_distinguishes_calls_empty_list_and_missing(load_cases):
    calls = [{"name": "find", "arguments": {"q": 1}}, "pay"]
    rows = [{"query": "a", "expected_tools": calls}, {"query": "b", "expected_tools": []}, {"query": "c"}]
    expected = [(ToolCall("find", {"q": 1}), ToolCall("pay")), (), None]
    assert [case.expected_tools for case in load_cases("a.jsonl", rows)] == expected


def test_free_text_ids_are_hashed(load_cases):
    sentence = "What is the address of Jane Doe?"
    rows = [{"query": "plain"}, {"id": sentence, "query": "other"}, {"id": "same", "query": "same"}]
    assert [case.id for case in load_cases("a.jsonl", rows)] == list(
        map(derive_case_id, ["plain", sentence, "same"])
    )
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    assert (
        load_cases("b.jsonl", [{"query": composed}])[0].id
        == load_cases("c.jsonl", [{"query": decomposed}])[0].id
    )


def test_squad_loads_answerable_and_unanswerable_questions(load_cases):
    answerable, unanswerable = load_cases(
        "a.json", make_squad_dataset(("s1", "Who?", ["me", "me", "I"]), ("s2", "Why?", []))
    )
    assert (answerable.expected_answers, unanswerable.expected_answers) == (("me", "I"), ("",))
    assert answerable.metadata == {"context": "A passage."}


@pytest.mark.parametrize(
    "qrels",
    [
        "# note\n1 0 d1 2\n1 0 d2 -1\n",
        "query-id\tcorpus-id\tscore\n1\td1\t2\n1\td2\t-1\n",
        "rel,docid,qid\n2.0,d1,1\n-1,d2,1\n",
    ],
)
def test_qrels_select_split_and_beir_metadata_is_dropped(project, load_cases, qrels):
    project.write_file("qrels.tsv", qrels)
    queries = [{"_id": "1", "text": "q", "metadata": {"d1": "SUPPORT"}}, {"_id": "2", "text": "train"}]
    for name, content in (("queries.jsonl", queries), ("topics.tsv", "1\tq\n2\ttrain\n")):
        [case] = load_cases(name, content, qrels="qrels.tsv")
        assert (case.id, case.query, case.relevant_ids, case.metadata) == (
            "1",
            "q",
            {"d1": 2, "d2": -1},
            None,
        )


def test_promptfoo_assertions_convert_to_expectations(load_cases):
    sheet = """
        question,lang,__expected1,__expected2
        a,en,Note: five days,
        b,en,"contains-all: X, Y",not-contains:Z
        b,fr,icontains:x,llm-rubric: is polite
    """
    first, second, third = load_cases("a.csv", sheet, ignore=["llm-rubric"])
    assert first.get_expectations() == {"expected_answers": ("Note: five days",)}
    assert second.get_expectations() == {
        "contains": ("X", "Y"),
        "not_contains": ("Z",),
        "case_sensitive": True,
    }
    assert (third.get_expectations(), third.metadata) == ({"contains": ("x",)}, {"lang": "fr"})
    assert second.id != third.id
    [case] = load_cases("a.yaml", [{"vars": {"topic": "t"}, "assert": [{"type": "icontains", "value": 5}]}])
    assert (case.query, case.contains) == ("t", ("5",))


SECRET = "SECRET words of a user"
QUERY_FIELD = f'"query": "{SECRET}"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("a.jsonl", "\n", "a.jsonl: the file holds no cases"),
        ("a.csv", "query,tags\n", "a.csv: the file holds no cases"),
        ("a.jsonl", f"{{{QUERY_FIELD}}}\n{{{QUERY_FIELD},}}", "a.jsonl:2: this is not valid JSON"),
        ("a.jsonl", f'{{{QUERY_FIELD}}}\n["{SECRET}"]\n', "a.jsonl:2: the row is not an object"),
        (
            "a.jsonl",
            f'{{{QUERY_FIELD}, "id": 7}}\n\n{{"query": "b", "id": "7"}}',
            "a.jsonl:3: the id '7' is already used at a.jsonl:1",
        ),
        ("a.csv", f"query\n{SECRET}\n{SECRET}\n", "a.csv:3: the query repeats the one at a.csv:2"),
        (
            "a.jsonl",
            f'{{{QUERY_FIELD}, "contains": "a", "contains": "b"}}',
            "a.jsonl:1: the key 'contains' is repeated",
        ),
        (
            "a.jsonl",
            f'{{{QUERY_FIELD}, "contains": "a", "Contains": "b"}}',
            "two fields are named `contains`",
        ),
        ("a.csv", f"query,tags,Tags\n{SECRET},a,b\n", "a.csv:1: two columns are named `tags`"),
        ("a.jsonl", f'{{{QUERY_FIELD}, "expected_anwser": "a"}}', "Did you mean 'expected_answer'?"),
        (
            "a.yaml",
            f"- query: a\n- query: {SECRET}\n  not_contain: b\n",
            "a.yaml:2: unknown field `not_contain`",
        ),
        (
            "a.csv",
            f'query,not_contains\n{SECRET},"a, b"\n',
            "a.csv:2: `not_contains` may be one phrase or several",
        ),
        ("a.csv", f"query,not_contains\n{SECRET},a;b\n", "may be one phrase or several"),
        (
            "a.json",
            f'{{"not_contains": ["a"], "cases": [{{{QUERY_FIELD}}}]}}',
            "`not_contains` is outside the rows",
        ),
        ("a.json", f'{{"defaults": {{}}, "cases": [{{{QUERY_FIELD}}}]}}', "`defaults` is outside the rows"),
        (
            "a.json",
            f'{{"prompt": "p", "a": [{{{QUERY_FIELD}}}], "b": [{{{QUERY_FIELD}}}]}}',
            "no single list of rows",
        ),
        ("a.jsonl", f'{{{QUERY_FIELD}, "relevant_docs": [{{"id": "a"}}]}}', "`relevant_docs` holds objects"),
        ("a.yaml", "- vars: {q: a}\n  assert: [{type: contains, value: b, transform: c}]", "`transform`"),
        ("a.csv", f"query,contians\n{SECRET},a\n", "Did you mean 'contains'?"),
        (
            "a.jsonl",
            f'{{{QUERY_FIELD}, "expected_tools": [{{"name": "f", "argumnets": {{}}}}]}}',
            "the key `argumnets`",
        ),
        ("a.jsonl", f'{{{QUERY_FIELD}, "contains": [""]}}', "`contains` has an empty phrase"),
        ("a.jsonl", f'{{{QUERY_FIELD}, "relevant_ids": {{"d": 0.5}}}}', "not an integer"),
        (
            "a.jsonl",
            f'{{{QUERY_FIELD}, "relevant_ids": [null]}}',
            "`relevant_ids` contains a value that is not a valid id",
        ),
        (
            "a.csv",
            f"query,tags\n{SECRET},billing\nb,Billing\n",
            "a.csv:3: the tag 'Billing' is also spelled 'billing'",
        ),
        ("a.csv", f"question,input\n{SECRET},b\n", "both `question` and `input` could be the query"),
        ("a.csv", f"{SECRET},a\nb,c\n", "the row has no query"),
        (
            "a.csv",
            f"query,tags\n{SECRET}, more,a\n",
            "a.csv:2: the row has a cell in a column with no header",
        ),
        ("a.csv", f'query,tags\n"{SECRET},a\nb,c\n', "a.csv:2: this is not valid CSV"),
        ("a.csv", f"query,contains\n{SECRET},['a' ... 'z']\n", "a list that is truncated"),
        ("a.csv", "query\ncafé\n".encode("cp1252"), "a.csv: the file is not UTF-8"),
        ("a.csv", "query\ncafé\n".encode("utf-16"), "a.csv: the file is not UTF-8"),
        ("a.xlsx", b"PK", "not a valid Excel workbook"),
        ("a.xls", b"PK", "Export it as CSV"),
        ("a.parquet", b"PAR1", "not valid Parquet"),
        (
            "a.csv",
            f"query,__expected\n{SECRET},similar(0.8):{SECRET}\n",
            "a.csv:2: raghelm cannot run the assertion `similar`",
        ),
        ("a.csv", f"query,__expected\n{SECRET},is-xml\n", "the assertion `is-xml`"),
        ("a.csv", "query,__expected\na,not-contains:{{query}}\n", "holds a template"),
        ("a.yaml", {"defaultTest": {}, "tests": [{"vars": {"q": SECRET}}]}, "`defaultTest`"),
        (
            "a.jsonl",
            f'{{{QUERY_FIELD}, "metadata": {"[" * 101}{"]" * 101}}}',
            "nesting is over the limit of 100",
        ),
        ("a.json", "[" * 100_000, "nesting is over the limit of 100"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_cases_exit_2_before_calling_target(project, name, content, expected_error):
    project.write_default_files().write_file("app.py", "open('called', 'w')")
    project.write_file(name, content)
    project.write_config(suite={"cases": name})
    result = project.run_suite()
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr
    assert "secret" not in result.output.lower()
    assert not (project.path / "called").exists()


@pytest.mark.parametrize(
    ("suite", "expected_error"),
    [
        ({"cases": "evals/*.jsonl"}, "raghelm.yaml:5: no file matches 'evals/*.jsonl'"),
        ({"cases": "cases.jsonl", "columns": {"contains": "phrase"}}, "names `phrase`, which the file lacks"),
        ({"cases": "cases.jsonl", "qrels": "qrels.txt"}, "qrels.txt:2: the judged query 'c99' is not among"),
        ({"qrels": "qrels.txt"}, "judgments alone have no queries"),
        ({"name": "golden"}, "has no `cases`"),
    ],
)
def test_invalid_suite_config_exits_2(project, suite, expected_error):
    project.write_default_files().write_file("qrels.txt", "c1 0 d1 1\nc99 0 d1 1\n")
    project.write_config(suite=suite)
    result = project.run_suite()
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("name", "size_mib", "limit_scope"),
    [("a.json", 257, "file"), ("a.csv", 4097, "file"), ("a.jsonl", 17, "line")],
)
def test_oversized_file_or_line_is_rejected(project, name, size_mib, limit_scope):
    with project.write_default_files().write_file(name, "{").open("ab") as stream:
        stream.truncate(size_mib << 20)
    project.write_config(suite={"cases": name})
    assert f"the {limit_scope} is over the limit of {size_mib - 1} MiB" in project.run_suite().stderr


def test_jsonl_suite_does_not_import_other_format_modules(project):
    script = """
import sys
from pathlib import Path
from raghelm_action.datasets.dataset import Dataset, ProjectDirectory, SuiteConfig
assert Dataset(ProjectDirectory(Path.cwd(), Path.cwd()), SuiteConfig(cases="cases.jsonl")).cases
others = ("promptfoo", "datasets.sheet", "datasets.results", "openpyxl", "jmespath", "jsonschema")
print([name for name in sys.modules if any(part in name for part in others)])
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=project.write_default_files().path, capture_output=True
    )
    assert result.stdout.strip() == b"[]", result.stderr


@pytest.mark.parametrize(
    ("cell", "expected_phrases"),
    [("- a\n- b", ("a", "b")), ("a, b|c", ("a, b", "c")), ("['a, b']", ("a, b",)), ("$1,000", ("$1,000",))],
)
def test_not_contains_cell_parses_into_phrases(load_cases, cell, expected_phrases):
    (case,) = load_cases("a.csv", f'Question,Must not include,Reference URL\nq,"{cell}",x\n')
    assert case.not_contains == expected_phrases


def test_file_level_fields_do_not_make_the_file_a_single_case(load_cases):
    cases = load_cases(
        "a.yaml", "prompt: Be kind\ncases:\n- query: a\n- query: b\n  forbidden_tools: rm, mv\n"
    )
    assert [(case.query, case.forbidden_tools) for case in cases] == [("a", ()), ("b", ("rm", "mv"))]
