"""The `known_failure` mark in each suite format."""

import pytest

from raghelm_action.contracts.errors import InputError
from tests.support import tool_files
from tests.support.typed_files import build_parquet, build_workbook

REASON = "ticket 12, no such document"
MARKS = [True, REASON, False, False]
CELLS = ["TRUE", REASON, "no", ""]
ROWS = [{"query": f"q{index}", "contains": ["a"], "known_failure": mark} for index, mark in enumerate(MARKS)]
SHEET = [
    ["query", "contains", "Known Failure"],
    *([f"q{index}", "a", cell] for index, cell in enumerate(CELLS)),
]
ASSERTIONS = [{"type": "icontains", "value": "a"}]


def format_csv(*header):
    return "\n".join([",".join(header), *(f'{query},{phrase},"{cell}"' for query, phrase, cell in SHEET[1:])])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", ROWS),
        ("a.json", {"cases": ROWS}),
        ("a.yaml", ROWS),
        ("a.csv", format_csv("query", "contains", "xfail")),
        ("a.xlsx", build_workbook(SHEET)),
        (
            "a.parquet",
            build_parquet([row | {"known_failure": cell} for row, cell in zip(ROWS, CELLS, strict=True)]),
        ),
        (
            "turns.yaml",
            [{"turns": [row["query"], "then?"], "known_failure": row["known_failure"]} for row in ROWS],
        ),
        ("promptfoo.csv", format_csv("query", "__expected", "__metadata:known_failure")),
        ("promptfoo.csv", format_csv("query", "__expected", "known_failure")),
        (
            "promptfoo.yaml",
            [
                {"vars": {"topic": row["query"]}, "assert": ASSERTIONS, "metadata": {"known_failure": mark}}
                for row, mark in zip(ROWS, MARKS, strict=True)
            ],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mark_is_read_and_is_not_sent_to_the_target(load_cases, name, content):
    cases = load_cases(name, content)
    assert [case.known_failure for case in cases] == MARKS
    assert [case.metadata or {} for case in cases] == [{}] * len(MARKS)


def test_mark_does_not_change_the_content_hash(load_cases):
    unmarked_rows = [{"query": row["query"], "contains": ["a"]} for row in ROWS]
    assert [case.content_hash for case in load_cases("a.jsonl", ROWS)] == [
        case.content_hash for case in load_cases("b.jsonl", unmarked_rows)
    ]


@pytest.mark.parametrize("cell", ["-", "N/A", "none", "FALSCH", "fail", "fixed"])
def test_placeholder_is_not_read_as_a_reason(load_cases, cell):
    with pytest.raises(InputError, match="`known_failure` could mean true or false"):
        load_cases("a.csv", f"query,contains,known_failure\nq,a,{cell}\n")


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["promptfoo", "deepeval", "inspect"])
def test_mark_is_read_from_the_results_of_a_tool(run_gate, project, tool):
    marks = {"q0": {"metadata": {"known_failure": REASON}}, "q1": {}}
    if tool == "promptfoo":
        results = [tool_files.make_promptfoo_result({"question": query}, "a") for query in marks]
        results[0]["testCase"] |= marks["q0"]
        content = tool_files.make_promptfoo_output(*results)
    elif tool == "deepeval":
        cases = (tool_files.make_deepeval_case(query, query, "a", score=1) | marks[query] for query in marks)
        content = tool_files.make_deepeval_run(*cases)
    else:
        samples = (
            tool_files.make_inspect_sample(query, query, "a", score=1) | marks[query] for query in marks
        )
        content = tool_files.make_inspect_log(*samples)
    project.write_file("results.json", content)
    run = run_gate("results.json", None, "scores.score")
    assert [trace["known_failure"] for trace in run.traces] == [True, False]
