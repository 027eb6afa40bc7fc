"""`raghelm labels import`: the suite keeps its format, and nothing is lost."""

import csv
import io
import json
import random
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.comments import Comment

from raghelm_action.project.loading import load_project, resolve_config_directory
from raghelm_action.workflows.cases import load_cases


def make_edit(case_id, new, old=("old",), field="expected_answers", turn=None, query=None):
    old = False if field == "known_failure" else list(old)
    return {
        "case_id": case_id,
        "query": query or f"{case_id}?",
        "turn": turn,
        "field": field,
        "old": old,
        "new": new,
    }


def make_mark(index, label, *, is_blind):
    return {
        "case_id": f"c{index}",
        "verdict": "unsure" if label == "unsure" else "right",
        "labels": {"faithfulness": None if label == "unsure" else label},
        "inputs": {"query": f"q{index}", "answer": "a", "context": ["c"]},
        "is_failing": False,
        "sample_index": index,
        "is_blind": is_blind,
    }


def import_marks(project, *args, edits=(), marks=(), day=1, review_id="first"):
    content = {
        "raghelm_marks": 1,
        "config_path": "raghelm.yaml",
        "review_id": review_id,
        "saved_at": f"2027-01-0{day}T00:00:00Z",
        "edits": dict(enumerate(edits)),
        "marks": {mark["case_id"]: mark for mark in marks},
    }
    project.write_file("marks.json", content)
    return project.run_cli("labels", "import", "marks.json", *args)


def write_suite(project, name, content, **suite):
    project.write_default_files().write_config(suite={"cases": name, **suite})
    return project.write_file(name, content.encode() if isinstance(content, str) else content)


def read_cases(project):
    return load_cases(
        load_project(resolve_config_directory(project.path / "raghelm.yaml")[0], "raghelm.yaml")
    )


def read_label_rows(project):
    lines = (project.path / ".raghelm/labels/faithfulness.jsonl").read_text().splitlines()
    return [(row["id"], row["label"], row["sampling"]) for row in map(json.loads, lines)]


EDITS = [make_edit("a", ["né, 1"]), make_edit("b", "Index is stale", field="known_failure")]
SUITES = {
    "aliases.jsonl": (
        '\ufeff{"id":"a","Question":"a?","Ground Truth":["old"],"n":1.10}\r\n\r\n'
        '{ "id": "b", "query": "b?" }',
        '\ufeff{"id":"a","Question":"a?","Ground Truth":["né, 1"],"n":1.10}\r\n\r\n'
        '{ "id": "b", "query": "b?", "known_failure": "Index is stale" }',
    ),
    "indented.json": (
        '{"cases": [\n\t{"id": "a", "query": "a?", "answer": "old"},\n'
        '\t{\n\t\t"id": "b",\n\t\t"query": "b?"\n\t}\n]}',
        '{"cases": [\n\t{"id": "a", "query": "a?", "answer": "né, 1"},\n'
        '\t{\n\t\t"id": "b",\n\t\t"query": "b?",\n'
        '\t\t"known_failure": "Index is stale"\n\t}\n]}',
    ),
    "minified.json": (
        '[{"id":"b","query":"b?"},{},{"id":"a","query":"a?","expected":"old"}]',
        '[{"id":"b","query":"b?","known_failure":"Index is stale"},{},'
        '{"id":"a","query":"a?","expected":"né, 1"}]',
    ),
    "block.yaml": (
        "# 日本語 😀\r\ncases:\r\n- id: a\r\n  expected_answer: >-\r\n    old\r\n\r\n  query: a?  # One.\r\n"
        "- id: b\r\n  query: |-\r\n    b?\r\n# End.\r\n",
        "# 日本語 😀\r\ncases:\r\n- id: a\r\n  expected_answer: 'né, 1'\r\n\r\n  query: a?  # One.\r\n"
        "- id: b\r\n  query: |-\r\n    b?\r\n  known_failure: Index is stale\r\n# End.\r\n",
    ),
    "alias.yaml": (
        '- {id: b, query: "b?", expected: &text old}\n- id: a\n  query: a?\n  expected: *text',
        '- {id: b, query: "b?", expected: &text old, known_failure: Index is stale}\n'
        "- id: a\n  query: a?\n  expected: 'né, 1'",
    ),
    "title.csv": (
        '\ufeffOur questions;;\r\nID;Question;Expected\r\n"c";"two\nlines";"x;y"\r\n\r\n'
        "a; a? ;old\r\nb;b?\r\n",
        '\ufeffOur questions;;\r\nID;Question;Expected;known_failure\r\n"c";"two\nlines";"x;y";\r\n\r\n'
        "a; a? ;né, 1;\r\nb;b?;;Index is stale\r\n",
    ),
    "wrapped.csv": (
        'id,query,"Expected\nanswer"\na,a?,old\nb,b?,\n',
        'id,query,"Expected\nanswer",known_failure\na,a?,"né, 1",\nb,b?,,Index is stale\n',
    ),
    "index.csv": (
        ",id,query,expected_answer,known_failure\n0,a,a?,old,\n1,b,b?,,",
        ',id,query,expected_answer,known_failure\n0,a,a?,"né, 1",\n1,b,b?,,Index is stale',
    ),
}


@pytest.mark.parametrize("name", SUITES)
def test_import_changes_only_the_edited_values(project, name):
    path = write_suite(project, name, SUITES[name][0])
    preview = import_marks(project, "--dry-run", edits=EDITS)
    assert ('- ["old"]\n  + ["né, 1"]' in preview.stdout, path.read_bytes().decode()) == (
        True,
        SUITES[name][0],
    )
    for summary in ("2 applied, 0 already", "0 applied, 2 already"):
        result = import_marks(project, edits=EDITS)
        assert (result.exit_code, summary in result.stdout) == (0, True), result.output
        assert path.read_bytes().decode() == SUITES[name][1]


def test_yaml_list_keeps_the_comments_of_its_items(project):
    suite = "- id: {0}\n  query: {0}?\n  contains:\n  - one  # First.\n  - two  # Second.\n  - three\n"
    path = write_suite(project, "cases.yaml", suite.format("a") + suite.format("b"))
    old = ["one", "two", "three"]
    import_marks(
        project, edits=[make_edit("a", ["1"], old, "contains"), make_edit("b", [*old, "no"], old, "contains")]
    )
    assert path.read_text() == (
        '- id: a\n  query: a?\n  contains:\n  - "1"  # First.\n    # Second.\n'
        + suite.format("b")
        + "  - 'no'\n"
    )


@pytest.mark.parametrize("suffix", ["jsonl", "json", "yaml", "csv"])
def test_any_text_is_read_back_unchanged(project, suffix):
    rows = [
        {"id": f"c{n}", "query": f"c{n}?", "expected_answer": "old", "contains": "old"} for n in range(40)
    ]
    turns = [{"query": "first?"}, {"query": "chat?", "expected_answer": "old"}]
    content = [*rows, {"id": "chat", "turns": turns}]
    if suffix == "csv":
        turns_cell = json.dumps(turns).replace('"', '""')
        content = "id,query,expected_answer,contains,turns\n" + "".join(
            ",".join(row.values()) + ",\n" for row in rows
        )
        content += f'chat,,,,"{turns_cell}"\n'
    path = write_suite(project, f"cases.{suffix}", content)
    rng, parts = (
        random.Random(1),
        [*"=+-@#[]{}|,;:'\"\\&*!%\n\t é😀\u2028", "1e+3", "null", "no", "1.10", "a: b", "#N/A"],
    )

    def make_texts():
        texts = ("".join(rng.choices(parts, k=rng.randint(1, 3))).strip() for _ in range(rng.randint(1, 2)))
        return list(dict.fromkeys(filter(None, texts)))

    values = [(make_texts(), make_texts()) for _ in rows]
    edits = [make_edit("chat", ["new"], turn=2), make_edit("chat", "no", field="known_failure", turn=2)]
    for row, (answers, phrases) in zip(rows, values, strict=True):
        edits += [make_edit(row["id"], answers), make_edit(row["id"], phrases, field="contains")]
    result = import_marks(project, edits=edits)
    assert result.exit_code == 0, result.output
    *cases, chat = read_cases(project)
    assert [(list(case.expected_answers), list(case.contains)) for case in cases] == values
    assert (chat.turns[1].expected_answers, chat.known_failure) == (("new",), "Reason: no")
    if suffix == "csv":
        cells = [cell for row in csv.reader(io.StringIO(path.read_text())) for cell in row]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_workbook_keeps_its_other_parts_and_gets_no_formula(project):
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Cases")
    for row in (
        ["Our questions"],
        [None, "ID", "Question", "Expected"],
        [None, "a", "a?", "old"],
        [None, "b", "b?"],
    ):
        sheet.append(row)
    sheet["D3"].comment, sheet["D3"].style = Comment("Check this.", "Author"), "Good"
    workbook.save(path := write_suite(project, "cases.xlsx", b""))

    def read_other_parts():
        with ZipFile(path) as archive:
            return {
                name: archive.read(name) for name in archive.namelist() if not name.endswith("/sheet2.xml")
            }

    other_parts = read_other_parts()
    result = import_marks(project, edits=[*EDITS, make_edit("b", ["=1+1"], old=[])])
    assert (result.exit_code, read_other_parts()) == (0, other_parts), result.output
    sheet = load_workbook(path)["Cases"]
    assert list(sheet.values)[1:] == [
        (None, "ID", "Question", "Expected", "known_failure"),
        (None, "a", "a?", "né, 1", None),
        (None, "b", "b?", '["=1+1"]', "Index is stale"),
    ]
    assert (sheet["D3"].style, sheet["D3"].comment.text) == ("Good", "Check this.")


def test_import_into_a_changed_suite_keeps_both_sides(project):
    suite = """
- {id: added, query: "added?", expected: old}
- {id: conflict, query: "conflict?", expected: theirs}
- {id: reworded, query: "Another question?", expected: old}
- {id: anchor, query: "anchor?", expected: &text old}
- {id: alias, query: "alias?", expected: *text, tags: [new]}
"""
    path = write_suite(project, "cases.yaml", suite)
    names = ("conflict", "reworded", "removed", "anchor")
    result = import_marks(project, edits=[make_edit(name, [f"new {name}"]) for name in names])
    assert (result.exit_code, path.read_text(), result.stdout.count("NOT APPLIED")) == (1, suite, 4)
    assert all(f'+ ["new {name}"]' in result.stdout for name in names)
    assert '- ["theirs"]' in result.stdout
    result = import_marks(project, edits=[make_edit(name, [f"new {name}"]) for name in (*names, "added")])
    assert (result.exit_code, path.read_text()) == (
        1,
        suite.replace("expected: old", "expected: new added", 1),
    )


def test_case_with_a_derived_id_is_found_by_its_query(project):
    write_suite(
        project,
        "cases.csv",
        "Frage,Antwort\nWo?,old\n",
        columns={"query": "Frage", "expected_answer": "Antwort"},
    )
    assert (
        import_marks(project, edits=[make_edit("q-under-another-key", ["Hier"], query="Wo?")]).exit_code == 0
    )
    assert (project.path / "cases.csv").read_text() == "Frage,Antwort\nWo?,Hier\n"


@pytest.mark.parametrize(
    ("name", "content"), [("cases.txt", "a?\nb?\n"), ("cases.json", '["a?"]'), ("cases.yaml", "- a?\n")]
)
def test_list_of_queries_is_left_unchanged(project, name, content):
    path = write_suite(project, name, content)
    result = import_marks(project, edits=[make_edit("a", ["new"], old=[])])
    assert (result.exit_code, "cannot write" in result.stdout, path.read_text()) == (1, True, content)


@pytest.mark.parametrize(
    ("marks", "random_ids"),
    [
        # Failures that happen to be first in the sample were still chosen for failing.
        ({0: (False, False), 1: (False, False), 5: (False, False)}, []),
        # A failure that was marked earlier must count, or the sample would lack failures.
        ({0: (True, True), 1: (False, False), 2: (True, True), 3: (False, False)}, ["c0", "c1", "c2"]),
        ({0: (True, True), 2: (False, True)}, ["c0"]),
        ({0: (True, True), 1: (None, True), 2: (False, True)}, ["c0"]),
        ({0: (True, True), 1: ("unsure", True), 2: (False, True)}, ["c0", "c2"]),
    ],
)
def test_only_an_unbroken_prefix_of_the_sample_is_random(project, marks, random_ids):
    marks = [make_mark(index, label, is_blind=is_blind) for index, (label, is_blind) in marks.items()]
    import_marks(project.write_default_files(), marks=marks)
    assert [
        case_id for case_id, _, sampling in read_label_rows(project) if sampling == "random"
    ] == random_ids


def test_latest_save_of_each_reviewer_is_kept_in_any_import_order(project):
    project.write_default_files()
    first_save = [make_mark(0, True, is_blind=True), make_mark(1, True, is_blind=True)]
    second_save = [make_mark(0, False, is_blind=True), make_mark(1, None, is_blind=True)]
    for day, marks in ((1, first_save), (2, second_save), (2, second_save), (1, first_save)):
        import_marks(project, marks=marks, day=day)
    import_marks(project, marks=first_save[:1], review_id="second")
    assert read_label_rows(project) == [
        ("c0", False, "random"),
        ("c1", None, "manual"),
        ("c0", True, "random"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("page.html", "<!doctype html>", "the page itself"),
        ("marks.json", '{"raghelm_marks": 1, "marks": {', "not valid JSON"),
        ("marks.json", '[{"label": 1}]', "does not hold marks"),
        (
            "marks.json",
            {
                "raghelm_marks": 1,
                "config_path": "b.yaml",
                "review_id": "a",
                "saved_at": "2027-01-01T00:00:00Z",
            },
            "a run of b.yaml",
        ),
    ],
)
def test_wrong_file_is_a_clear_error(project, name, content, message):
    project.write_default_files().write_file(name, content)
    result = project.run_cli("labels", "import", name)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_metric_name_cannot_be_a_path(project):
    mark = make_mark(0, True, is_blind=True) | {"labels": {"../../cases": True}}
    result = import_marks(project.write_default_files(), marks=[mark])
    assert (result.exit_code, len(read_cases(project))) == (2, 10)


def test_suite_saved_in_another_unicode_form_is_unchanged(project):
    write_suite(project, "cases.csv", "id,query,expected\na,Cafe\u0301?,Zoe\u0308\n")
    result = import_marks(project, edits=[make_edit("a", ["Al"], old=["Zo\u00eb"], query="Caf\u00e9?")])
    assert (result.exit_code, read_cases(project)[0].expected_answers) == (0, ("Al",))
