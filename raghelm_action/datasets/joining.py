"""Resolve case ids, and match recorded rows to cases."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from raghelm_action.contracts.case import Case, Message, derive_case_id
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.scanning.redaction import MAX_ID_WORDS, is_publishable


class RowKey(NamedTuple):
    id: str | None
    query: str | None = None
    history: tuple[Message, ...] = ()


def resolve_case_id(raw_id: str | None, query: str | None) -> str:
    """Return `raw_id`, or a derived id if it is missing, is not publishable or equals `query`."""
    if raw_id and raw_id != query and is_publishable(raw_id, MAX_ID_WORDS):
        return raw_id
    return derive_case_id(raw_id or query or "")


def _build_query_key(query: str) -> str:
    return derive_case_id(" ".join(query.split()))


def _normalize_numeric_id(text: str) -> str:
    """Strip leading zeros and a trailing `.0`: spreadsheets convert 007 to 7, and pandas 7 to 7.0."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", text)


class CaseIndex:
    """An index of cases by id and by query.

    Build it from the full suite. With a subset, a row could match a different case that has the same query.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases

    def find_case(self, key: RowKey) -> Case | None:
        """Return the case that matches `key` by id, or else by query, or None.

        Raise BadValueError if the id and the query match different cases, or if the query alone is ambiguous.
        """
        case = self._find_by_id(key.id, key.query) if key.id else None
        if not key.query or (case and case.query in (key.query, "")):
            return case
        query_matches = self._cases_by_query.get(_build_query_key(key.query), [])
        if key.history:
            first_query = next(
                (
                    history_message["content"]
                    for history_message in key.history
                    if history_message["role"] == "user"
                ),
                "",
            )
            conversations = [
                candidate
                for candidate in self._cases_by_query.get(_build_query_key(first_query), [])
                if candidate.turns
            ]
            query_matches = [
                candidate for candidate in query_matches if candidate.history in (key.history, ())
            ] + conversations
        if case and query_matches and case not in query_matches:
            message = f"the row has the id of case '{case.id}' and the query of case '{query_matches[0].id}'"
            raise BadValueError(
                message, "Record it again, or join by query with `results.columns: {id: []}`."
            )
        if case is None and len(query_matches) > 1:
            if (
                len(
                    history_matches := [
                        candidate for candidate in query_matches if candidate.history == key.history
                    ]
                )
                == 1
            ):
                return history_matches[0]
            message = (
                f"the cases '{query_matches[0].id}' and '{query_matches[1].id}' both have this row's query"
            )
            raise BadValueError(message, "Give the row its case's id.")
        return case or next(iter(query_matches), None)

    def _find_by_id(self, raw_id: str, query: str | None) -> Case | None:
        if case := self._cases_by_id.get(raw_id) or self._cases_by_id.get(resolve_case_id(raw_id, query)):
            return case
        numeric_matches = self._cases_by_numeric_id.get(_normalize_numeric_id(raw_id), [])
        return (
            numeric_matches[0] if len(numeric_matches) == 1 else self._cases_by_id.get(derive_case_id(raw_id))
        )

    @cached_property
    def _cases_by_id(self) -> dict[str, Case]:
        return {case_id: case for case in self._cases for case_id in (case.id, case.unkeyed_id)}

    @cached_property
    def _cases_by_query(self) -> dict[str, list[Case]]:
        return self._group_cases(lambda case: _build_query_key(case.query))

    @cached_property
    def _cases_by_numeric_id(self) -> dict[str, list[Case]]:
        return self._group_cases(lambda case: _normalize_numeric_id(case.id))

    def _group_cases(self, get_key: Callable[[Case], str]) -> dict[str, list[Case]]:
        groups: dict[str, list[Case]] = {}
        for case in self._cases:
            groups.setdefault(get_key(case), []).append(case)
        return groups
