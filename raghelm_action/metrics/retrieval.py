"""Ranking metrics, as trec_eval defines them: a grade of 1 or more is relevant, and is the gain."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from math import log2
from typing import NamedTuple
from urllib.parse import unquote

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.response import RankedIds, Response
from raghelm_action.metrics.metric import Metric, MetricFamily

_MAX_NAME_WORDS = 16
_FRAGMENT_START = re.compile("[#?]")


class Ranking(NamedTuple):
    # The rank and grade of each relevant document that was retrieved, best rank first.
    hits: list[tuple[int, int]]
    # The grades of all relevant documents, highest first.
    ideal_grades: list[int]


def list_ranked_names(response: Response, labels: Container[str] = ()) -> Sequence[str] | None:
    """Return the name of each retrieved passage, or None if a passage has neither an id nor a source.

    The name is the id. It is the source if there is no id, or if the source is in `labels` and the id is not
    in `labels` or was already seen.
    """
    if response.retrieved is None or isinstance(response.retrieved, RankedIds):
        return response.retrieved_ids
    names: list[str] = []
    seen_names: set[str] = set()
    for passage in response.retrieved:
        name, source = passage.id, passage.source
        if name is None or (
            source is not None and source in labels and (name not in labels or name in seen_names)
        ):
            name = source
        if name is None:
            return None
        names.append(name)
        seen_names.add(name)
    return names


def find_relevant_ranks(relevant_ids: dict[str, int], response: Response) -> dict[str, int | None] | None:
    """Return the 1-based rank of each relevant document in `relevant_ids`, or None for one not retrieved.

    A document that is retrieved twice keeps its first rank. The duplicate occupies a rank and has no gain.
    """
    relevant: dict[str, int | None] = {
        document: None for document, grade in relevant_ids.items() if grade > 0
    }
    names = list_ranked_names(response, relevant)
    if names is None:
        return None
    if len(relevant) > 8:
        ranks = dict(zip(reversed(names), range(len(names), 0, -1), strict=True))
        return {document: ranks.get(document) for document in relevant}
    return {document: names.index(document) + 1 if document in names else None for document in relevant}


def _build_ranking(case: Case, response: Response, _: object) -> Ranking | None:
    grades = case.relevant_ids or {}
    ranks = find_relevant_ranks(grades, response)
    if ranks is None:
        return None
    hits = sorted([(rank, grades[document]) for document, rank in ranks.items() if rank])
    return Ranking(hits, sorted([grades[document] for document in ranks], reverse=True))


def _compute_dcg(ranks_and_grades: Iterable[tuple[int, int]], k: int) -> float:
    return sum(grade / log2(rank + 1) for rank, grade in ranks_and_grades if rank <= k)


def _count_hits(ranking: Ranking, k: int) -> int:
    return sum(rank <= k for rank, _ in ranking.hits)


def _compute_ndcg(ranking: Ranking, k: int) -> float:
    ideal_dcg = _compute_dcg(enumerate(ranking.ideal_grades[:k], 1), k)
    return _compute_dcg(ranking.hits, k) / ideal_dcg if ideal_dcg else 0.0


def _compute_average_precision(ranking: Ranking) -> float:
    return sum(hit_count / rank for hit_count, (rank, _) in enumerate(ranking.hits, 1)) / (
        len(ranking.ideal_grades) or 1
    )


def _compute_citation_precision(case: Case, response: Response, _: object) -> float:
    cited_ids, grades = set(response.citations or ()), case.relevant_ids or {}
    relevant = {document for document, grade in grades.items() if grade > 0}
    if not isinstance(response.retrieved, RankedIds):
        relevant |= {
            passage.id for passage in response.retrieved or () if passage.id and passage.source in relevant
        }
    return len(cited_ids & relevant) / (len(cited_ids) or 1)


def _iter_metadata_names(value: object, key: str = "") -> Iterator[str]:
    """Yield each value in the metadata `value` that could name a document, whatever its key."""
    if isinstance(value, dict):
        for item_key, item in value.items():
            yield from _iter_metadata_names(item, str(item_key))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_metadata_names(item, key)
    elif isinstance(value, str | int):
        text = str(value)
        # A page number or an offset may equal a document's id by chance.
        if key.lower().endswith(("id", "source")) if text.isdigit() else not _is_prose(text):
            yield text


def _is_prose(text: str) -> bool:
    return "\n" in text or text.count(" ") >= _MAX_NAME_WORDS


def strip_fragment(name: str) -> str:
    return _FRAGMENT_START.split(name)[0]


def normalize_name(name: str) -> str:
    """Return `name` in a form that is equal on file systems that ignore case or use backslashes."""
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()


def _check_not_retrieved(case: Case, response: Response, _: object) -> bool | None:
    """Return whether no name of a passage or citation that reached the client matches `case.not_retrieved`.

    If none matches but a passage has no name, return None, because its origin is unknown.
    """
    names = set(response.citations or ())
    for passage in chain(response.retrieved or (), response.unranked_passages or ()):
        names.update(filter(None, (passage.id, passage.source)))
        if passage.metadata:
            names.update(name for name in _iter_metadata_names(passage.metadata) if name != passage.text)
    if is_forbidden_document(names, case.not_retrieved):
        return False
    has_unnamed_text = any(
        passage.text and passage.id is None and passage.source is None
        for passage in response.unranked_passages or ()
    )
    return None if has_unnamed_text or list_ranked_names(response) is None else True


def is_forbidden_document(names: set[str], patterns: Iterable[str]) -> bool:
    """Return whether any of `names` matches one of the `not_retrieved` `patterns`."""
    # A source is often an absolute path or a URL, and an id is often a file name with a fragment.
    name_variants = set(map(normalize_name, names | set(map(unquote, names))))
    name_variants |= set(map(strip_fragment, name_variants))
    for raw_pattern in patterns:
        pattern = re.sub(r"[?\[]", r"[\g<0>]", normalize_name(raw_pattern))
        if any(fnmatchcase(name, pattern) or fnmatchcase(name, f"*/{pattern}") for name in name_variants):
            return True
    return False


RANKING_FAMILY = MetricFamily("relevant_ids", lambda case: case.relevant_ids, "retrieved", _build_ranking)

CUTOFF_METRICS: dict[str, Callable[[Ranking, int], float]] = {
    "ndcg": _compute_ndcg,
    "recall": lambda ranking, k: _count_hits(ranking, k) / (len(ranking.ideal_grades) or 1),
    "precision": lambda ranking, k: _count_hits(ranking, k) / k,
    "hit": lambda ranking, k: float(_count_hits(ranking, k) > 0),
}

METRICS = {
    "map": Metric(RANKING_FAMILY, _compute_average_precision),
    "mrr": Metric(RANKING_FAMILY, lambda ranking: 1 / ranking.hits[0][0] if ranking.hits else 0.0),
    "citation_precision": Metric(
        MetricFamily(
            RANKING_FAMILY.case_field, RANKING_FAMILY.covers_case, "citations", _compute_citation_precision
        ),
        float,
    ),
    "not_retrieved": Metric(
        MetricFamily("not_retrieved", lambda case: case.not_retrieved, None, _check_not_retrieved),
        float,
        MetricDefinition(method="2"),
    ),
}
