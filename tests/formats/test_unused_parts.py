"""Every sheet, column, key and row of a file is used, listed as unused, or an error."""

import random
import re

import pytest
import yaml

from raghelm_action import evaluate
from raghelm_action.contracts.case import ToolCall
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.sources import ResultsConfig, SuiteConfig
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.files.directory import ProjectDirectory
from tests.support.project import make_numbered_cases
from tests.support.typed_files import build_parquet, build_workbook

CASES_SHEET = [["query", "expected"], ["a", "x"]]
CASE = {"query": "a", "expected": "x"}


@pytest.fixture
def account_file(project):
    """`account_file(name, content, **suite)` loads and replays a file, and returns its cases and warnings."""

    def write_and_account(name, content, results=None, **suite):
        project.write_file(name, content)
        dataset, warnings = (
            Dataset(
                ProjectDirectory(project.path, project.path),
                SuiteConfig(**{"cases": [name], **suite}),
                results and ResultsConfig(path=results),
            ),
            [],
        )
        cases = dataset.load_cases(warnings.append)
        if recording := dataset.open_recording(warnings.append):
            list(recording.replay(cases))
        return cases, warnings

    return write_and_account


def parse_ignore_setting(text):
    return yaml.load(re.search(r"`suite\.ignore: (\[.*?])`", text)[1], yaml.BaseLoader)


def hide_sheet(worksheet):
    worksheet.sheet_state = "hidden"


@pytest.mark.parametrize(
    ("name", "content", "expected_part"),
    [
        ("a.csv", "query,expected,Reviewer's Note,Empty\na,x,fine,\n", "column `Reviewer's Note`"),
        ("a.csv", "query,ground_truth,truth\na,x,y\n", "column `truth`"),
        ("a.csv", ",query,expected\nkey,a,x\n", "column `unnamed`"),
        ("a.csv", "query,expected\na,x\nTotal,42\n", "summary row 3"),
        ("a.csv", "Frage,Antwort\nb,y\nquery,expected\na,x\n", "2 rows above the header at row 3"),
        ("a.jsonl", [CASE, {"query": "b", "question": "c", "expected": "y"}], "column `question`"),
        ("a.jsonl", [{"turns": [CASE | {"assistant": "Hi"}]}], "column `assistant`"),
        ("a.parquet", build_parquet([CASE | {"owner": "me"}]), "column `owner`"),
        ("a.json", {"target": "bot", "cases": [CASE]}, "key `target`"),
        ("a.yaml", {"cases": [CASE], "drafts": [{"prompt": "b"}]}, "key `drafts`"),
        ("a.xlsx", build_workbook(CASES_SHEET, [["Frage", "Antwort"], ["b", "y"]]), "sheet 'Sheet2'"),
        ("a.xlsx", build_workbook(CASES_SHEET, [["id", "text"], ["d", "=1+1"]]), "sheet 'Sheet2'"),
        ("a.xlsx", build_workbook(CASES_SHEET, CASES_SHEET, customize=hide_sheet), "hidden sheet 'Sheet1'"),
        ("a.csv", "query,__expected,__threshold,__description\na,x,0.5,d\n", "column `__threshold`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unused_part_is_listed_until_acknowledged(account_file, name, content, expected_part):
    cases, [warning] = account_file(name, content)
    assert warning.startswith(f"Unused in {name}: {expected_part}. ")
    assert account_file(name, content, ignore=parse_ignore_setting(warning)) == (cases, [])


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("a.csv", "Question,Gewünschte Antwort\na,x\n", "a.csv:2: .* column `Gewünschte Antwort`"),
        ("a.yaml", [CASE, {"query": "b", "gold_doc_name": "d"}], "a.yaml:3: .* column `gold_doc_name`"),
        ("a.jsonl", [{"turns": [CASE, {"query": "b", "needs": "y"}]}], "column `needs`"),
        ("a.jsonl", [{"turns": ["a", "b"], "goal": "y"}], "column `goal`"),
        ("a.json", [CASE, {"query": "b", "case_sensitive": True, "has": "y"}], "in row 2 .* column `has`"),
        ("a.yaml", [{"vars": {"q": "a"}, "asserts": [{"type": "is-json"}]}], "column `asserts`"),
        ("a.json", {"cases": [CASE], "close_to": "4 ± 1"}, "`close_to` is outside the rows"),
        ("a.yaml", {"declines": False, "cases": [CASE]}, "`declines` is outside the rows"),
        ("a.yaml", {"expected_tools": [], "cases": [CASE]}, "`expected_tools` is outside the rows"),
        ("a.yaml", {"cases": [CASE], "more": [{"q": "b", "contains": "y"}]}, "`more` is a second list"),
        (
            "a.xlsx",
            build_workbook(CASES_SHEET, [["Fragen", "expected"], ["b", "y"]]),
            "a.xlsx:1: in sheet 'Sheet2', the header has `expected` and no query column",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_possibly_dropped_expectation_is_an_error_until_acknowledged(
    account_file, name, content, expected_error
):
    with pytest.raises(InputError, match=expected_error) as exc_info:
        account_file(name, content)
    assert account_file(name, content, ignore=parse_ignore_setting(exc_info.value.remedy))[1] == []


@pytest.mark.parametrize("seed", range(5))
def test_column_with_random_name_is_never_dropped_silently(account_file, seed):
    rng = random.Random(seed)
    for _ in range(10):
        name, rows = "".join(rng.choices("aeiourstnéß答", k=9)), [{"query": f"q{n}"} for n in range(4)]
        for row in rng.sample(rows, 2):
            row["contains"] = "x"
        (edited_row := rng.choice(rows))[name] = rng.choice(["x", 0, False, ["x"]])
        if "contains" in edited_row:
            assert name in account_file("a.jsonl", rows)[1][0]
        else:
            with pytest.raises(InputError, match=name):
                account_file("a.jsonl", rows)


def test_fully_used_file_has_no_warning(account_file):
    row = {"in": {"q": "a"}, "kind": {"name": "k"}, "origin": "trace 1", "id": "ignored", "notes": []}
    columns = {"query": "in.q", "tags": "kind.name", "id": []}
    assert account_file("a.jsonl", [row], columns=columns)[1] == []
    assert account_file("a.csv", "My cases\n,query,expected\n0,a,x\n")[1] == []


def test_every_sheet_of_cases_is_read_with_its_location(account_file):
    long_notes = [[f"Note {index}"] for index in range(40)]
    sheets = CASES_SHEET, [["prompt", "expected"], ["b", "y"]], [*long_notes, CASES_SHEET[0], ["c", "z"]]
    cases, [warning] = account_file("a.xlsx", build_workbook(*sheets))
    assert [(case.query, case.sheet, case.line) for case in cases] == [
        ("a", "Sheet1", 2),
        ("b", "Sheet2", 2),
        ("c", "Sheet3", 42),
    ]
    assert "40 rows above the header" in warning
    cases, _ = account_file("a.xlsx", build_workbook(*sheets), ignore=["sheet_sheet2", "sheet1"])
    assert [case.query for case in cases] == ["a", "c"]
    with pytest.raises(InputError, match=r"in sheet 'Sheet2', .* at a\.xlsx:2 in sheet 'Sheet1'"):
        account_file("a.xlsx", build_workbook(CASES_SHEET, CASES_SHEET))


def test_results_columns_and_rows_are_accounted_for(project, account_file):
    sheet = "question,Bot Reply,tone,grade\na,x,n/a,Wrong\nb,y,0.5,Right\n"
    with pytest.raises(InputError, match=r"r\.csv:2: .* does not use column `grade`$"):
        account_file("r.csv", sheet, results="r.csv")
    [warning] = account_file("r.csv", sheet.replace("n/a", "1"), results="r.csv")[1]
    assert warning.startswith("Unused in r.csv: column `grade`. ")
    [warning] = account_file("cases.jsonl", [CASE], results="r.csv")[1]
    assert warning.startswith("Unused in r.csv: column `grade`, 1 result that no case matches. ")
    assert account_file("cases.jsonl", [CASE], results="r.csv", ignore=parse_ignore_setting(warning))[1] == []


def test_unjudged_queries_and_unmatched_rankings_are_listed(project, account_file):
    project.write_file("qrels.txt", "1 0 d 1\n")
    project.write_file("run.txt", "1 Q0 d 1 2.0 t\n2 Q0 d 1 2.0 t\n")
    warnings = account_file("q.tsv", "1\ta\n2\tb\n", results="run.txt", qrels="qrels.txt")[1]
    assert [warning.split(". ")[0] for warning in warnings] == [
        "Unused in q.tsv: 1 row with no judgment",
        "Unused in run.txt: 1 result that no case matches",
    ]


def test_later_items_of_a_list_of_queries_are_not_dropped_silently(account_file):
    one_turn, two_turns = ({"talk": [{"question": text} for text in texts]} for texts in ("a", "bc"))
    with pytest.raises(InputError, match="`talk` has several") as exc_info:
        account_file("a.jsonl", [two_turns])
    assert "[0]" not in exc_info.value.remedy
    [warning] = account_file("a.jsonl", [one_turn, two_turns], columns={"query": "talk[0].question"})[1]
    assert "the items of `talk` after the first" in warning


def test_turn_keys_follow_aliases_and_the_column_map(account_file):
    rows = [{"turns": [{"user": "a", "says": "x"}, {"query": "b", "contains": "y"}]}]
    [case], warnings = account_file("a.yaml", rows, columns={"contains": "says"})
    assert ([(turn.query, turn.contains) for turn in case.turns], warnings) == (
        [("a", ("x",)), ("b", ("y",))],
        [],
    )


def test_adk_eval_set_loads_every_turn(account_file):
    def build_content(text):
        return {"parts": [{"text": "Hm", "thought": True}, {"text": text}]}

    call = {"id": "1", "name": "find", "args": {"n": 7}}
    events = [{"author": "bot", "content": {"parts": [{"functionCall": call}]}}]
    conversation = [
        {"invocation_id": "i", "user_content": build_content("a"), "final_response": build_content("x")},
        {"user_content": build_content("b"), "intermediate_data": {"tool_uses": [call]}},
        {"userContent": build_content("c"), "intermediateData": {"invocationEvents": events}},
    ]
    eval_case = {"eval_id": "e", "conversation": conversation, "final_session_state": {"paid": True}}
    eval_case["session_input"] = {"app_name": "shop", "user_id": "u", "state": {"tier": 2}}
    [case], [warning] = account_file("a.json", {"eval_set_id": "s", "eval_cases": [eval_case]})
    calls = (ToolCall("find", {"n": 7}),)
    assert [(turn.query, turn.expected_answers, turn.expected_tools) for turn in case.turns] == [
        ("a", ("x",), None),
        ("b", (), calls),
        ("c", (), calls),
    ]
    assert (case.id, case.metadata, "`final_session_state`" in warning) == ("e", {"tier": 2}, True)


def test_llamaindex_responses_are_expected_answers(account_file):
    [case], _ = account_file("a.json", {"queries": {"k": "a"}, "responses": {"k": "x"}})
    assert (case.id, case.query, case.expected_answers) == ("k", "a", ("x",))


def test_promptfoo_config_is_a_suite_unless_its_tests_are_elsewhere(account_file):
    config = {"prompts": ["{{q}}"], "providers": [{"id": "echo"}]}
    tests = [{"vars": {"q": "a"}, "assert": [{"type": "icontains", "value": "x"}]}]
    [case], [warning] = account_file("a.yaml", config | {"tests": tests})
    assert (case.contains, "key `prompts`, key `providers`" in warning) == (("x",), True)
    for other_keys in ({"tests": "file://tests.csv"}, {"tests": tests, "scenarios": [{"tests": tests}]}):
        with pytest.raises(InputError, match="cannot apply promptfoo's"):
            account_file("a.yaml", config | other_keys)


@pytest.mark.parametrize(
    ("answer", "expected_failures"),
    [("FORM 7, RMA, nb", []), ("form 7, rma", ["matches"]), ("RMA, NB", ["contains", "not_matches"])],
)
def test_promptfoo_test_mixes_case_sensitive_and_insensitive_phrases(
    project, run_gate, answer, expected_failures
):
    header = "question,__expected1,__expected2,__expected3\n"
    project.write_file("tests.csv", header + "q,contains: RMA,icontains: form 7,not-contains: NB\n")
    project.write_file("r.jsonl", [{"query": "q", "answer": answer}])
    metrics = ("contains", "matches", "not_matches")
    result = run_gate("r.jsonl", "tests.csv", *metrics)
    assert [metric for metric in metrics if not result.get_metric_value(metric)] == expected_failures


def test_init_and_run_list_unused_columns(project):
    header = "Question,Expected Answer,RAG Answer,expected_tools,actual_tools,Verdict\n"
    project.write_file("r.csv", header + "a,x,x,find,pay,Bad answer\nb,y,y,find,find,Good answer\n")
    lines = project.run_cli("init", "--from", "r.csv").stdout.splitlines()
    assert lines[0] == "The file has results for 2 cases."
    assert lines[1].startswith("Unused in r.csv: column `Verdict`. ")
    result = project.run_suite()
    assert result.stderr.splitlines() == [lines[1]]
    assert (result.get_metric_value("f1"), result.get_metric_value("tool_f1")) == (1, 0.5)
    assert not any(b"Verdict`" in path.read_bytes() for path in result.bundle.iterdir())


def test_init_refuses_unchecked_cases_and_names_its_options(project):
    project.write_file("a.csv", "Question,Lösung,No\na,x,1\n")
    result = project.run_cli("init", "--from", "a.csv")
    assert (result.exit_code, "`--ignore lösung --ignore no`" in result.stderr) == (2, True), result.stderr
    options = ("--column", "expected_answer=Lösung", "--ignore", "no")
    assert "Unused" not in project.run_cli("init", "--from", "a.csv", *options).output


def test_evaluate_accounts_for_in_memory_rows(tmp_path):
    arguments = (lambda query: "x", [{"query": "a", "gold": "x", "note": "n"}], [{"metric": "f1", "min": 1}])
    with pytest.raises(InputError, match="column `gold`, column `note`"):
        evaluate(*arguments, folder=tmp_path)
    with pytest.warns(UserWarning, match="Unused in cases: column `note`"):
        evaluate(*arguments, folder=tmp_path, suite={"columns": {"expected_answer": "gold"}})


@pytest.mark.slow
def test_change_that_only_acknowledges_a_column_ships_and_one_that_drops_a_check_does_not(project):
    cases = [case | {"note": "n"} for case in make_numbered_cases(10)]
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_policy({"metric": "exact_match", "min": 1})
    project.commit_all()
    for ignore, expected_code in ((["note"], 0), (["note", "relevant_ids"], 3)):
        project.write_config(suite={"cases": "cases.jsonl", "ignore": ignore})
        result = project.run_suite("--base", "main")
        assert result.exit_code == expected_code, result.output
