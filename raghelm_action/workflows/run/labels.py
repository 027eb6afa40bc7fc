"""Checks `relevant_text` quotes against the declared corpus, to find stale labels and their updates."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from itertools import chain
from math import fsum, log
from typing import NamedTuple

from raghelm_action.contracts.base_rules import QuoteUpdateKind
from raghelm_action.contracts.case import Case
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.quotes import find_absent_quotes, get_alternatives
from raghelm_action.metrics.text import tokenize_texts
from raghelm_action.project.loading import Project

_MIN_SHARED_TOKEN_FRACTION = 1 / 3


class QuoteUpdate(NamedTuple):
    kind: QuoteUpdateKind
    # The base's version of the case, with the change's quotes.
    case: Case


def find_stale_labels(project: Project, cases: Sequence[Case], warn: Callable[[str], None]) -> list[str]:
    """Return the ids of the `cases` that have a label whose quotes occur nowhere in the corpus.

    If a corpus file is unreadable, a quote may be in that file, so call `warn` and return no ids.
    """
    case_quotes = [
        (case.id, get_alternatives(label))
        for case in cases
        for case_or_turn in (case, *case.turns)
        for label in case_or_turn.relevant_text
    ]
    unreadable_files: list[str] = []
    all_quotes = [quote for _, quotes in case_quotes for quote in quotes]
    missing_quotes = _find_missing_quotes(project, all_quotes, unreadable_files)
    stale_ids = list(
        dict.fromkeys(case_id for case_id, quotes in case_quotes if missing_quotes.issuperset(quotes))
    )
    if stale_ids and unreadable_files:
        warn(
            f"The `relevant_text` of {format_truncated_list(stale_ids)} may be stale: "
            "it is in no document of the corpus that "
            f"can be read. Unreadable files: {format_truncated_list(unreadable_files, 3)}."
        )
        return []
    return stale_ids


def find_quote_updates(
    project: Project, case_pairs: Sequence[tuple[Case, Case]], base_cases: Iterable[Case]
) -> dict[str, QuoteUpdate]:
    """Return, by case id, the updates among `case_pairs`, each the base's and the change's version of a case.

    In an update, each dropped label has left the corpus, and is replaced by one that is in it. The quotes of
    `base_cases`, the base's whole suite, give each token its weight.
    """
    edits = [
        (
            base_case,
            head_case,
            _list_labels(base_case) - _list_labels(head_case),
            _list_labels(head_case) - _list_labels(base_case),
        )
        for base_case, head_case in case_pairs
        if len(base_case.turns) == len(head_case.turns)
    ]
    edits = [edit for edit in edits if 0 < len(edit[2]) <= len(edit[3])]
    unreadable_files: list[str] = []
    quotes = [quote for _, _, old, new in edits for label in old | new for quote in label]
    missing_quotes, updates = _find_missing_quotes(project, quotes, unreadable_files), {}
    suite_quotes = {quote for case in base_cases if edits for label in _list_labels(case) for quote in label}
    quote_counts = Counter(token for quote in suite_quotes for token in set(tokenize_texts([quote])[0]))

    def get_token_weight(token: str) -> float:
        """Return the inverse document frequency of `token` in `suite_quotes`."""
        return log((len(suite_quotes) + 1) / max(1, quote_counts[token]))

    for base_case, head_case, old_labels, new_labels in () if unreadable_files else edits:
        old_quotes, new_quotes = ([*chain.from_iterable(labels)] for labels in (old_labels, new_labels))
        if missing_quotes.issuperset(old_quotes) and missing_quotes.isdisjoint(new_quotes):
            is_similar = all(
                any(_is_similar(old, new, get_token_weight) for old in old_quotes) for new in new_quotes
            )
            updates[base_case.id] = QuoteUpdate(
                "similar" if is_similar else "different", _replace_quotes(base_case, head_case)
            )
    return updates


def _list_labels(case: Case) -> set[tuple[str, ...]]:
    return {get_alternatives(label) for turn in (case, *case.turns) for label in turn.relevant_text}


def _is_similar(old_quote: str, new_quote: str, get_weight: Callable[[str], float]) -> bool:
    """Return whether `new_quote` keeps enough of the tokens that distinguish `old_quote` from others."""
    old_tokens, new_tokens = map(set, tokenize_texts([old_quote, new_quote]))
    shared_weight = fsum(map(get_weight, old_tokens & new_tokens))
    return shared_weight >= _MIN_SHARED_TOKEN_FRACTION * fsum(map(get_weight, old_tokens))


def _replace_quotes(case: Case, source: Case) -> Case:
    """Return a copy of `case` with the `relevant_text` of `source`."""
    turns = tuple(map(_replace_quotes, case.turns, source.turns, strict=True))
    return replace(case, relevant_text=source.relevant_text, turns=turns)


def _find_missing_quotes(project: Project, quotes: Sequence[str], unreadable_files: list[str]) -> set[str]:
    """Return the `quotes` that the corpus lacks, or none if the config declares no corpus."""
    retrieval_config = project.config.retrieval
    if not (quotes and retrieval_config and retrieval_config.corpus):
        return set()
    from raghelm_action.workflows.corpus_texts import iter_document_texts

    files = project.directory.find_files(retrieval_config.corpus, include_hidden=True)
    return find_absent_quotes(quotes, (text for _, text in iter_document_texts(files, unreadable_files)))
