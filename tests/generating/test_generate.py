import json
import re
from collections import Counter

import pytest

from raghelm_action.corpus.documents import Document, read_documents
from raghelm_action.corpus.passages import read_passages
from raghelm_action.files.source import SourceFile
from raghelm_action.workflows.generate.questions import GenerationRequest, QAPair, parse_qa_pairs
from raghelm_action.workflows.generate.quotes import Quote, QuoteIndex
from tests.support.chat_server import make_chat_responder, make_completion
from tests.support.judging import make_judge_model
from tests.support.server import Reply
from tests.support.typed_files import build_pdf, build_pdf_page

# Retrieves the sentence about the item in the query, and answers with its price.
APP = """
import pathlib, re

def answer(query):
    item = re.search(r"\\w+\\d+", query)
    for path in pathlib.Path("docs").glob("*.md"):
        for line in path.read_text().splitlines():
            if item and f" {item[0]} " in line:
                price = re.search(r"\\d+ euros", line)[0]
                return {"answer": price, "retrieved": [{"id": path.name, "text": line}]}
    return {"answer": "I don't know.", "retrieved": []}
"""


def build_price_list(name, item_count=10, markup=0):
    return f"# {name}\n\n" + "\n".join(
        f"The {name}{n} is sold for {n + 20 + markup} euros." for n in range(item_count)
    )


def generate_question(request):
    prompt_fields = dict(line.split(": ", 1) for line in request["messages"][-1]["content"].splitlines())
    if "Name" in prompt_fields:
        return f"Q1: What does a {prompt_fields['Name']} cost?"
    item, price = re.search(r"The (\w+) is sold for (\d+ euros)", prompt_fields["Text"]).groups()
    return f"Q1: {'And what' if 'Earlier' in prompt_fields else 'What'} does a {item} cost?\nA1: {price}"


@pytest.fixture
def shop_project(project, start_server):
    project.model = generate_question
    project.server = start_server(make_chat_responder(lambda request: project.model(request)))
    project.judge = {"base_url": f"{project.server.url}/v1", "model": "small", "retries": 0}
    project.write_config(judge=project.judge)
    for name in ("lamp", "desk", "sofa"):
        project.write_file(f"docs/{name}.md", build_price_list(name))
    return project


def read_cases(project, name="cases.jsonl"):
    return [json.loads(line) for line in (project.path / name).read_bytes().splitlines()]


def run_generate(project, *args):
    """Run `raghelm generate docs`, and return its output and the number of model calls."""
    initial_request_count = len(project.server.requests)
    result = project.run_cli("generate", "docs", *args)
    assert result.exit_code == 0, result.output
    return result.output, len(project.server.requests) - initial_request_count


def filter_by_document(rows, name):
    return [row for row in rows if row.get("origin", "").startswith(f"docs/{name}.md")]


@pytest.mark.slow
def test_generated_cases_pass_correct_app_and_block_broken_app(shop_project):
    output, call_count = run_generate(shop_project, "--size", 20)
    assert "Wrote 20 cases to cases.jsonl in 20 calls: 16 questions, 2 follow-ups, 2 unanswerable." in output
    assert call_count == 20
    for row in read_cases(shop_project):
        assert row["tags"][0] == "generated"
        assert ("history" in row, "declines" in row) == (
            "follow-up" in row["tags"],
            "unanswerable" in row["tags"],
        )
    shop_project.write_file("app.py", APP)
    shop_project.model = make_judge_model(lambda item, _: "withholds" if "know" in item else "answers")
    shop_project.write_policy(
        *({"metric": name, "min": 1} for name in ("text_recall@1", "exact_match", "declines"))
    )
    result = shop_project.run_suite()
    assert result.exit_code == 0, result.output
    shop_project.write_file(
        "app.py", APP.replace("I don't know.", "9 euros").replace('"text": line', '"text": "None."')
    )
    result = shop_project.run_suite()
    assert (
        result.exit_code,
        result.get_metric_value("text_recall@1"),
        result.get_metric_value("declines"),
    ) == (1, 0, 0)


def test_rerun_keeps_edits_and_generates_only_for_changed_documents(shop_project):
    run_generate(shop_project, "--size", 9)
    rows = read_cases(shop_project)
    edited, deleted = filter_by_document(rows, "lamp")[0], filter_by_document(rows, "desk")[0]
    edited["query"] = "My own words"
    rows = [{"query": "Mine"}, *(row for row in rows if row is not deleted)]
    shop_project.write_file("cases.jsonl", rows)
    assert (
        run_generate(shop_project)[1],
        run_generate(shop_project, "--size", 9)[1],
        read_cases(shop_project),
    ) == (0, 0, rows)

    shop_project.write_file("docs/lamp.md", build_price_list("lamp", markup=50))
    shop_project.write_file("docs/sofa.md", build_price_list("sofa").replace("\nThe", "\n\nThe"))
    output, call_count = run_generate(shop_project)
    updated_rows = read_cases(shop_project)
    assert f"whose quote is gone: {edited['id']}" in output
    assert updated_rows[:-2] == [
        row for row in rows if row is edited or row not in filter_by_document(rows, "lamp")
    ]
    assert call_count == 2
    assert all(int(row["expected_answer"][:2]) >= 70 for row in filter_by_document(updated_rows[-2:], "lamp"))

    (shop_project.path / "docs/desk.md").rename(shop_project.path / "docs/table.md")
    (shop_project.path / "docs/sofa.md").unlink()
    shop_project.write_file("docs/bed.md", build_price_list("bed"))
    run_generate(shop_project)
    assert [
        len(filter_by_document(read_cases(shop_project), name)) for name in ("desk", "table", "sofa", "bed")
    ] == [
        0,
        3,
        0,
        3,
    ]


def test_cases_from_other_documents_are_unchanged(shop_project):
    run_generate(shop_project, "--size", 6)
    rows = read_cases(shop_project)
    shop_project.write_file("more/bed.md", build_price_list("bed"))
    assert shop_project.run_cli("generate", "more", "--size", 2).exit_code == 0
    assert (read_cases(shop_project)[:6], len(read_cases(shop_project))) == (rows, 8)


def test_documents_outside_config_directory_are_tracked_separately(shop_project):
    shop_project.write_file("evals/raghelm.yaml", (shop_project.path / "raghelm.yaml").read_bytes())
    shop_project.write_file("evals/bed.md", build_price_list("bed"))
    for docs in ("docs", "evals"):
        assert (
            shop_project.run_cli("generate", docs, "--config", "evals/raghelm.yaml", "--size", 2).exit_code
            == 0
        )
    assert len(read_cases(shop_project, "evals/cases.jsonl")) == 4


def test_same_seed_gives_same_cases_from_cache(shop_project):
    run_generate(shop_project, "--size", 6)
    assert run_generate(shop_project, "--size", 6, "--out", "same.jsonl")[1] == 0
    run_generate(shop_project, "--size", 6, "--out", "other.jsonl", "--seed", 1)
    assert (
        read_cases(shop_project, "same.jsonl")
        == read_cases(shop_project)
        != read_cases(shop_project, "other.jsonl")
    )
    assert not (shop_project.path / ".raghelm/cache").exists()


@pytest.mark.parametrize("existing_count", [0, 2])
@pytest.mark.parametrize("rerun_args", [[], ["--size", 9]])
def test_exhausted_budget_saves_partial_cases_and_rerun_continues(shop_project, existing_count, rerun_args):
    shop_project.write_config(judge=shop_project.judge | {"budget": {"calls": 5}})
    if existing_count:
        run_generate(shop_project, "--size", existing_count)
    result = shop_project.run_cli("generate", "docs", "--size", 9)
    assert (result.exit_code, "budget is spent" in result.stderr, len(read_cases(shop_project))) == (
        2,
        True,
        existing_count + 5,
    )
    assert (run_generate(shop_project, *rerun_args)[1], len(read_cases(shop_project))) == (
        4 - existing_count,
        9,
    )


def test_edit_during_generation_is_preserved(shop_project):
    run_generate(shop_project, "--size", 2)
    first_row, _ = read_cases(shop_project)
    edited = [first_row | {"query": "My own words"}, {"query": "Half an emoji: \ud83d"}]
    shop_project.model = lambda request: (
        shop_project.write_file("cases.jsonl", edited) and generate_question(request)
    )
    run_generate(shop_project, "--size", 3)
    assert (read_cases(shop_project)[:2], len(read_cases(shop_project))) == (edited, 3)


def test_reply_without_question_is_not_cached(shop_project):
    shop_project.model = lambda _: "<unk><unk>"
    assert shop_project.run_cli("generate", "docs").exit_code == 2
    shop_project.model = generate_question
    run_generate(shop_project)
    assert len(read_cases(shop_project)) == 30


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Sure!", "had no question in the reply"),
        ("Q: What is sold?\nA: Bread", "had an answer that the quote lacks"),
        (Reply(make_completion("Q: What is sold?\nA: euros", finish_reason="length")), "had an answer"),
        (Reply({"error": "no such model"}, 404), "no such model"),
    ],
)
def test_generate_exits_2_when_no_case_is_usable(shop_project, reply, reason):
    shop_project.model = lambda _: reply
    result = shop_project.run_cli("generate", "docs", "--size", 8)
    assert (result.exit_code, reason in result.stderr) == (2, True), result.stderr
    assert len({request.body for request in shop_project.server.requests}) <= 12
    assert not (shop_project.path / "cases.jsonl").exists()


def test_dropped_questions_are_counted_and_second_question_saves_call(shop_project):
    shop_project.model = lambda request: (
        "Q1: What does the passage say?\nA1: euros\n" + generate_question(request)
    )
    assert run_generate(shop_project, "--size", 6)[1] == 6
    shop_project.model = lambda _: "Q: In which currency is it sold?\nA: euros"
    shop_project.write_config(judge=shop_project.judge | {"model": "dull"})
    output, call_count = run_generate(shop_project, "--size", 6, "--out", "other.jsonl")
    assert ("Dropped 8: 8 repeated another question." in output, call_count) == (True, 9)


def test_fallback_questions_fill_size_when_call_limit_is_reached(shop_project):
    def answer_alternate_requests(request):
        item = re.search(r"The (\w+\d)", request["messages"][-1]["content"])[1]
        price = int(item[-1]) + 20
        second_question = f"Q2: What can I buy in the {item[:-1]} range at {price}?\nA2: {item}"
        return (
            f"{generate_question(request)}\n{second_question}"
            if len(shop_project.server.requests) % 2
            else "Sorry."
        )

    shop_project.model = answer_alternate_requests
    shop_project.write_config(judge=shop_project.judge | {"concurrency": 1})
    assert (run_generate(shop_project, "--size", 8)[1], len(read_cases(shop_project))) == (12, 8)


@pytest.mark.parametrize(
    ("name", "content"),
    [("real.txt", "lamp price pls\ndesk, how much\n"), ("real.jsonl", [{"query": "lamp price pls"}])],
)
def test_example_queries_are_included_in_prompt(shop_project, name, content):
    run_generate(shop_project, "--size", 1, "--examples", shop_project.write_file(name, content))
    assert "lamp price pls" in shop_project.server.requests[0].json["messages"][0]["content"]


@pytest.mark.parametrize(
    ("config", "args", "reason"),
    [
        ({"judge": {"provider": "offline"}}, ["docs"], "no `judge` model"),
        ({}, ["docs", "--out", "cases.yaml"], "ends in .jsonl"),
        ({"suite": {"cases": "evals/*.jsonl"}}, ["docs"], "--out"),
        ({}, ["empty"], "no sentence to ask about"),
    ],
)
def test_invalid_input_exits_2_before_any_call(shop_project, config, args, reason):
    shop_project.write_file("empty/a.md", "# Title\n```\nThis is only code in a fence.\n```\n")
    shop_project.write_config(**{"judge": shop_project.judge} | config)
    result = shop_project.run_cli("generate", *args)
    assert (result.exit_code, reason in result.stderr, shop_project.server.requests) == (2, True, [])


REFUND_QUOTE = "A refund reaches your bank account within 14 days."


@pytest.mark.parametrize(
    ("quote", "question", "answer", "expected_reason"),
    [
        (REFUND_QUOTE, "How long does a refund take?", "14 days", None),
        (REFUND_QUOTE, "How long does a refund take?", "4 days", "had an answer that the quote lacks"),
        ("The dose is 2.5 mg a day.", "What is the dose?", "5 mg", "had an answer that the quote lacks"),
        (REFUND_QUOTE, "According to the text, how long is a refund?", "14 days", "referred to the passage"),
        (REFUND_QUOTE, "How long does this refund take?", "14 days", "referred to the passage"),
        (REFUND_QUOTE, "A refund reaches your bank account when?", "14 days", "copied the quote"),
        (REFUND_QUOTE, "Does a refund take 14 days?", "14 days", "contained the answer"),
        ("退款会在十四天内到达银行账户。", "退款需要多久？", "十四天", None),
        (
            "退款会在十四天内到达银行账户。",
            "How long do refunds take?",
            "十四天",
            "shared no word with the quote",
        ),
    ],
)
def test_question_validation_returns_rejection_reason(quote, question, answer, expected_reason):
    assert (
        GenerationRequest("question", Quote("a.md", "", quote)).get_rejection_reason(QAPair(question, answer))
        == expected_reason
    )


def test_parse_qa_pairs_accepts_label_format_variants():
    reply = "Here you go:\n1. **Question:** Why?\n   **Answer:** Rain\r\n\nQ2: When?\nQ3： Who?\nA3： Ann"
    assert list(parse_qa_pairs(reply)) == [("Why?", "Rain"), ("When?", ""), ("Who?", "Ann")]


def test_quote_index_extracts_only_prose_statements():
    text = (
        "---\ntitle: Shop\n---\n# Refunds\nA refund takes\n14 days. Why is that so?\n"
        "- Gift cards are never refunded.\n"
        "```\nthis line is only some code.\n```\n| Plan | is a table row here. |\n"
        "<!-- This is a hidden note. -->\n"
        "> Managers may approve an exception.\n"
    )
    assert [
        (quote.topic, quote.text) for quote in QuoteIndex([Document("a.md", text, True)], 0).by_text.values()
    ] == [
        ("Shop > Refunds", "A refund takes 14 days."),
        ("Shop > Refunds", "Gift cards are never refunded."),
        ("Shop > Refunds", "Managers may approve an exception."),
    ]


def test_long_document_does_not_dominate_quote_order():
    documents = [
        Document(name, build_price_list(name, size), True) for name, size in (("long", 900), ("short", 9))
    ]
    assert Counter(quote.document for quote in QuoteIndex(documents, 0).ordered[:33]) == {
        "long": 30,
        "short": 3,
    }


def test_relevant_text_includes_other_sentence_with_same_fact(shop_project):
    shop_project.write_file("docs/offers.md", "Customers pay 23 euros for a lamp3 in any store.")
    shop_project.model = lambda request: (
        "" if "pay" in request["messages"][-1]["content"] else generate_question(request)
    )
    run_generate(shop_project)
    row = next(row for row in read_cases(shop_project) if "lamp3" in row["query"])
    # desk3 also costs 23 euros, but that is a different fact and must not be included.
    assert row["relevant_text"] == [
        ["The lamp3 is sold for 23 euros.", "Customers pay 23 euros for a lamp3 in any store."]
    ]
    shop_project.write_file("cases.jsonl", [row])
    shop_project.write_file(
        "app.py",
        f"def answer(query):\n    return {{'retrieved': [{{'text': {row['relevant_text'][0][1]!r}}}]}}",
    )
    shop_project.write_policy({"metric": "text_recall@1", "min": 1})
    assert shop_project.run_suite().get_metric_value("text_recall@1") == 1


def test_html_and_pdf_are_parsed_for_cases_and_passages(shop_project):
    page = (
        "<head><meta charset=windows-1252><title>Menu</title><style>p {}</style><body><nav>Home</nav>"
        "<div hidden>Old</div><div role=navigation>Up</div><h1>Caf\xe9</h1><!-- A note -->"
        "<p>The <b>cup</b>1 is\n sold for 3&nbsp;euros.<p>Tea<br>Cake<table><tr><td>a<td>b</table>"
    )
    shop_project.write_file("other/menu.html", page.encode("cp1252"))
    shop_project.write_file("other/list.pdf", build_pdf([build_pdf_page("The pot1 is sold for 8 euros.")]))
    shop_project.write_file("other/scan.pdf", build_pdf([b""]))
    assert read_passages(shop_project.path / "other")[0] == [
        ("list.pdf", "The pot1 is sold for 8 euros."),
        ("menu.html", "Café\nThe cup1 is sold for 3 euros.\n\nTea\nCake\n\na b"),
    ]
    assert (
        "no sentence to ask about in 1 document: other/scan.pdf"
        in shop_project.run_cli("generate", "other").output
    )
    assert sorted(row["expected_answer"] for row in read_cases(shop_project)) == ["3 euros", "8 euros"]
    assert list(read_documents([SourceFile.from_path(shop_project.write_file("logo.png", b"PNG"))])) == []
    shop_project.write_file("other/list.pdf", b"%PDF")
    assert "list.pdf: the PDF cannot be read" in shop_project.run_cli("generate", "other").stderr
