"""Checks the labels of a suite against the documents in `retrieval.corpus`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from posixpath import splitext
from urllib.parse import unquote

from raghelm_action.contracts.case import Case
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.quotes import QuoteFinder, get_alternatives
from raghelm_action.metrics.retrieval import normalize_name, strip_fragment
from raghelm_action.project.loading import Project
from raghelm_action.workflows.corpus_texts import iter_document_texts
from raghelm_action.workflows.health.expectations import list_turns
from raghelm_action.workflows.health.findings import Finding, build_finding, quote_text


class _NameIndex:
    """Finds the documents that a label names, by any trailing part of a path, with or without a suffix."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_key = defaultdict(list)
        for name in names:
            for key in _iter_path_tails(name):
                self._names_by_key[key].append(name)
                self._names_by_key[splitext(key)[0]].append(name)

    def find_names(self, label: str) -> list[str]:
        keys = chain(_iter_path_tails(label), _iter_path_tails(unquote(strip_fragment(label))))
        return next(filter(None, map(self._names_by_key.get, keys)), [])


def _iter_path_tails(name: str) -> Iterator[str]:
    """Yield `name` normalized, and then without each of its leading directories in turn."""
    tail = normalize_name(name)
    while tail:
        yield tail
        tail = tail.partition("/")[2]


def check_corpus(project: Project, cases: Sequence[Case], skip: Callable[[str], None]) -> Iterator[Finding]:
    """Yield the stale quotes, and the labels and documents that match nothing. `skip` receives each reason
    why one of these cannot be checked.
    """
    patterns = project.config.retrieval.corpus if project.config.retrieval else []
    if not patterns:
        skip("Quotes and documents: the config has no `retrieval.corpus`.")
        return
    files, unreadable_files = project.directory.find_files(patterns, include_hidden=True), list[str]()
    finder = QuoteFinder(chain.from_iterable(label for case in cases for label in _list_quote_labels(case)))
    quotes_by_document = {
        name: finder.find_quotes(text) for name, text in iter_document_texts(files, unreadable_files)
    }
    if unreadable_files:
        skip(f"Stale quotes: these files cannot be read: {format_truncated_list(unreadable_files, 3)}.")
    else:
        yield from _iter_stale_quotes(cases, set[str]().union(*quotes_by_document.values()))

    index = _NameIndex({*quotes_by_document, *(file.name for file in files)})
    names_by_id = {label: index.find_names(label) for label in set().union(*map(_list_relevant_ids, cases))}
    # If most ids match no name, they are the ids of chunks or of a database, and say nothing of a file.
    if names_by_id and 2 * sum(map(bool, names_by_id.values())) <= len(names_by_id):
        if any(_list_relevant_ids(case) and not _list_quote_labels(case) for case in cases):
            skip("Documents: most `relevant_ids` are not names of documents in `retrieval.corpus`.")
            return
    elif not unreadable_files:
        for case in cases:
            if missing_ids := [label for label in _list_relevant_ids(case) if not names_by_id[label]]:
                reason = f"{quote_text(missing_ids[0])} is in `relevant_ids`, but not in the corpus"
                yield build_finding("unsatisfiable", [case], reason)
    if not any(_list_relevant_ids(case) or _list_quote_labels(case) for case in cases):
        skip("Documents: no case has `relevant_ids` or `relevant_text`.")
        return
    forbidden_ids = {label for case in cases for turn in list_turns(case) for label in turn.not_retrieved}
    named_documents = set[str]().union(*names_by_id.values(), *map(index.find_names, forbidden_ids))
    for name, quotes in quotes_by_document.items():
        if not quotes and name not in named_documents:
            yield Finding("uncovered_document", [], [name], "no case names or quotes it")


def _iter_stale_quotes(cases: Sequence[Case], present_quotes: set[str]) -> Iterator[Finding]:
    for case in cases:
        if label := next(filter(present_quotes.isdisjoint, _list_quote_labels(case)), None):
            yield build_finding("stale_quote", [case], f"{quote_text(label[0])} is not in the corpus")


def _list_quote_labels(case: Case) -> list[tuple[str, ...]]:
    return [get_alternatives(label) for turn in list_turns(case) for label in turn.relevant_text]


def _list_relevant_ids(case: Case) -> list[str]:
    return [
        name for turn in list_turns(case) for name, grade in (turn.relevant_ids or {}).items() if grade > 0
    ]
