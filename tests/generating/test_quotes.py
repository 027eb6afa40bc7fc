"""Which sentences of a document are quoted, and which others count as evidence for the same question."""

import random

import pytest

from raghelm_action.corpus.documents import Document, read_documents
from raghelm_action.files.source import SourceFile
from raghelm_action.workflows.generate import quotes
from raghelm_action.workflows.generate.questions import find_taken_names, generate_fictional_name
from raghelm_action.workflows.generate.quotes import Quote, QuoteIndex, collapse_whitespace
from tests.support.typed_files import build_pdf, build_pdf_page

SENTENCES = ["Orders ship within two days.", "Large orders need a deposit.", "Gift cards never lose value."]
CODE = "the result = fetch(order, retries) and more words here."
RST = f"""
    Orders
    ======

    :author: The people who wrote this long page.

    .. figure:: the/long/path/to/an/image/of/the/shop.png
        :alt: A picture that shows the shop.

    {SENTENCES[0]} For example::

        {CODE}

        {CODE} Again.

    >>> {CODE}
    And this is what it prints.

    .. note:: {SENTENCES[1]}

    .. function:: fetch(order, retries, with, many, more, named, arguments)

        {SENTENCES[2]}

        .. code-block:: python

            {CODE}

    .. This comment is never shown.
"""
MARKDOWN = f"""
    import {{ Tabs, Tab, Note, Card, Grid }} from "the/long/path"

    {SENTENCES[0]}

        {CODE}
        {CODE} Again.

    ![A picture that shows the whole shop floor](shop.png)

    - Deposits

        {SENTENCES[1]}

    !!! note

        {SENTENCES[2]}

    [terms]: https://shop.example/the/terms/of/sale/and/of/use
"""
PAGES = [
    build_pdf_page(f"Shop handbook, page {number} of 9", sentence, "This document belongs to the shop.")
    for number, sentence in enumerate(SENTENCES, 7)
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.rst", RST),
        ("a.mdx", MARKDOWN),
        ("a.html", f"<p>{SENTENCES[0]}<pre><code>{CODE}</code></pre><p>{' '.join(SENTENCES[1:])}"),
        ("a.pdf", build_pdf(PAGES)),
    ],
    ids=["rst", "mdx", "html", "pdf"],
)
def test_only_prose_is_quoted(project, name, content):
    [document] = read_documents([SourceFile.from_path(project.write_file(name, content))])
    assert list(QuoteIndex([document], 0).by_text) == SENTENCES
    assert (CODE if name != "a.pdf" else "page 8 of 9") in collapse_whitespace(document.text)


def test_pdf_lines_that_differ_in_another_number_are_not_headers(project):
    sentences = [f"The plan costs {price} euros." for price in (5, 20, 90)]
    path = project.write_file("a.pdf", build_pdf(list(map(build_pdf_page, sentences))))
    assert list(QuoteIndex(list(read_documents([SourceFile.from_path(path)])), 0).by_text) == sentences


@pytest.mark.parametrize("seed", range(5))
def test_alternatives_equal_those_of_an_exhaustive_search(monkeypatch, seed):
    rng, words = random.Random(seed), [f"{letter}word" for letter in "abcdefghijkl"]
    sentences = [" ".join(rng.choices(words, range(1, 13), k=6)).capitalize() + "." for _ in range(100)]
    index = QuoteIndex([Document("a", "\n\n".join(sentences))], 0)
    searches = [(quote, quote.text[: rng.randint(5, 30)], quote.text[-6:]) for quote in index.ordered]
    alternatives = [index.find_alternatives(*search) for search in searches]
    monkeypatch.setattr(
        index, "_find_candidates", lambda _, weights: range(len(index.ordered) * bool(weights))
    )
    assert any(alternatives)
    assert alternatives == [index.find_alternatives(*search) for search in searches]


def test_sentences_that_share_an_answer_are_not_all_compared(monkeypatch):
    text = "\n\n".join(f"The item{number} ships within thirty days." for number in range(300))
    index, compared_quotes, get_words = (
        QuoteIndex([Document("a", text)], 0),
        [],
        quotes._get_quote_and_topic_words,
    )
    monkeypatch.setattr(
        quotes, "_get_quote_and_topic_words", lambda quote: compared_quotes.append(quote) or get_words(quote)
    )
    quote = index.by_text["The item7 ships within thirty days."]
    assert index.find_alternatives(quote, "When is the item7 sent?", "thirty days") == []
    assert set(compared_quotes) == {quote}


def test_fictional_name_occurs_in_no_document():
    quote = Quote("a", "Shop", SENTENCES[0])
    name = generate_fictional_name(quote, set())
    assert generate_fictional_name(quote, find_taken_names([f"The X{name.upper()}s"])) not in (name, "")
