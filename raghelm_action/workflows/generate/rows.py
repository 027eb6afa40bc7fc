"""Converts generated cases to rows of the case file, and decides which existing rows to keep."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.workflows.case_file import Row
from raghelm_action.workflows.generate.questions import GenerationRequest, QAPair
from raghelm_action.workflows.generate.quotes import Quote, QuoteIndex

GENERATED_TAG = "generated"


@dataclass
class ExistingRows:
    """The rows of a case file that remain after reconciling it with the current documents."""

    rows: list[Row] = field(default_factory=list)
    # The (document, row) pairs of the rows that were generated from these documents.
    generated: list[tuple[str, Row]] = field(default_factory=list)
    edited_count: int = 0
    removed_count: int = 0
    # The ids of edited cases whose quote no longer exists.
    outdated_ids: list[str] = field(default_factory=list)


def build_row(request: GenerationRequest, pair: QAPair, quotes: QuoteIndex, texts: Mapping[str, str]) -> Row:
    # The id appears in evidence, so it is keyed by the document, without which it confirms no guess.
    key = HashKey.derive(texts[request.quote.document])
    row: Row = {"id": key.blind_name("g-" + hash_text(pair.question)[:12]), "query": pair.question}
    if request.previous_turn:
        messages = zip(("user", "assistant"), request.previous_turn, strict=True)
        row["history"] = [{"role": role, "content": content} for role, content in messages]
    if request.fictional_name:
        row["declines"] = True
    else:
        row["expected_answer"] = pair.answer
        row["relevant_text"] = _build_relevant_text(row, request.quote, quotes)
    row["tags"] = [GENERATED_TAG] if request.kind == "question" else [GENERATED_TAG, request.kind]
    return _add_origin(row, request.quote.document)


def reconcile_rows(
    rows: list[Row], root: PurePosixPath, texts: Mapping[str, str], quotes: QuoteIndex
) -> ExistingRows:
    """Update or remove the unedited `rows` that were generated from documents under `root`.

    All other rows are unchanged. `texts` has the text of each document, with whitespace collapsed.
    """
    existing = ExistingRows()
    for row in rows:
        document, separator, digest = str(row.get("origin", "")).rpartition("#")
        if not separator or not _is_under_root(PurePosixPath(document), root):
            existing.rows.append(row)
            continue
        text = get_source_quote(row)
        # A quote that has moved to another document is still valid.
        quote = quotes.by_text.get(text)
        quote_exists = quote is not None or (document in texts and text in texts[document])
        document = quote.document if quote else document
        if digest != _hash_row(row):
            existing.edited_count += 1
            existing.outdated_ids += [] if quote_exists else [str(row.get("id"))]
        elif not quote_exists:
            existing.removed_count += 1
            continue
        elif quote:
            row = _add_origin(row | {"relevant_text": _build_relevant_text(row, quote, quotes)}, document)
        existing.rows.append(row)
        existing.generated.append((document, row))
    return existing


def get_source_quote(row: Row) -> str:
    """Return the quote that the question in `row` was generated from, or an empty string."""
    quote = row.get("relevant_text")
    while quote and isinstance(quote, list):
        quote = quote[0]
    return quote if isinstance(quote, str) else ""


def _is_under_root(document: PurePosixPath, root: PurePosixPath) -> bool:
    return document.is_relative_to(root) and ".." not in document.relative_to(root).parts


def _build_relevant_text(row: Row, quote: Quote, quotes: QuoteIndex) -> list[str | list[str]]:
    question = " ".join([*(message["content"] for message in row.get("history", [])[:1]), row["query"]])
    alternatives = quotes.find_alternatives(quote, question, row["expected_answer"])
    return [[quote.text, *alternatives] if alternatives else quote.text]


def _add_origin(row: Row, document: str) -> Row:
    return row | {"origin": f"{document}#{_hash_row(row)}"}


def _hash_row(row: Row) -> str:
    content = {name: value for name, value in row.items() if name != "origin"}
    return hash_text(json.dumps(content, sort_keys=True))[:8]
