"""Extreme inputs give neither a traceback nor a hang."""

import pytest

from raghelm_action.contracts.errors import InputError
from raghelm_action.corpus.documents import read_file_documents
from raghelm_action.files.source import SourceFile
from raghelm_action.workflows.generate.questions import parse_qa_pairs

HUGE_NUMBER = "1" * 5000
EXPRESSIONS = pytest.mark.parametrize(
    "expression", [f"a[{HUGE_NUMBER}]", " || ".join(["a"] * 2000)], ids=["integer", "recursion"]
)


@EXPRESSIONS
def test_response_expression(project, start_server, expression):
    target = {"http": {"url": start_server(lambda _: {}).url, "response": {"answer": expression}}}
    project.write_default_files().write_config(target)
    assert "is not a JMESPath expression" in project.run_suite().stderr


@EXPRESSIONS
def test_column_expression(project, expression):
    suite = {"cases": "cases.jsonl", "columns": {"query": expression}}
    project.write_default_files().write_config(suite=suite)
    result = project.run_suite("--dry-run")
    assert (result.exit_code, "cases.jsonl" in result.stderr) == (2, True)


def test_html_character_reference(project):
    path = project.write_file("page.html", f"<p>&#{HUGE_NUMBER};")
    with pytest.raises(InputError, match="the HTML cannot be parsed"):
        read_file_documents(SourceFile.from_path(path))


def test_reply_with_many_lines_of_punctuation():
    assert list(parse_qa_pairs("*\n" * 200_000 + "Text\nQ: Why?\nA: Rain")) == [("Why?", "Rain")]


def test_long_url_and_unclosed_placeholder(project, start_server):
    url = start_server(lambda _: {"answer": "a0"}).url
    project.write_default_files(1).write_config({"http": "p" * 200_000 + url})
    assert "is not a URL" in project.run_suite().stderr
    project.write_config({"http": {"url": url, "body": {"a": "{{" + " " * 200_000, "b": "{{ query }}"}}})
    assert project.run_suite("--passes", 1).exit_code == 0
