"""One case of a suite. It is a dataclass with slots, because a run keeps all of its cases in memory."""

import json
import re
import unicodedata
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict

from raghelm_action.contracts.checks import CASE_CHECKS
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.hash_key import NO_HASH_KEY, HashKey

# The field hash of the word that ties a case's quotes to its query. Small edits of a quote cannot add up to
# another quote while it stays the same.
QUOTE_KEYWORD = "quote.keyword"
_encode_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


@dataclass(slots=True, frozen=True)
class ToolCall:
    name: str
    # In an expected call, None matches any arguments. A string is the raw text of arguments that were not
    # valid JSON.
    arguments: dict[str, Any] | str | None = None


class Message(TypedDict):
    role: str
    content: str


class CloseTo(NamedTuple):
    value: float
    within: float


@dataclass(slots=True)
class Case:
    """A test case. In a conversation, `turns` has the expectations and `query` is the first turn's query."""

    id: str
    query: str
    expected_answers: tuple[str, ...] = ()
    relevant_ids: dict[str, int] | None = None
    contains: tuple[str, ...] = ()
    not_contains: tuple[str, ...] = ()
    case_sensitive: bool = False
    # An empty tuple expects no tool call. None means that tool calls are not checked.
    expected_tools: tuple[ToolCall, ...] | None = None
    forbidden_tools: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    file: str = ""
    line: int | None = None
    # The name of the worksheet, if `file` is a workbook. `line` is then the row number in that sheet.
    sheet: str | None = None
    # An inner tuple lists alternative quotes, of which any one matches.
    relevant_text: tuple[str | tuple[str, ...], ...] = ()
    contains_any: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    not_matches: tuple[str, ...] = ()
    json_schema: dict[str, Any] | None = None
    close_to: CloseTo | None = None
    declines: bool | None = None
    not_retrieved: tuple[str, ...] = ()
    rubric: str | None = None
    history: tuple[Message, ...] = ()
    turns: tuple[Case, ...] = ()
    # Text to append to a retrieved passage in the model's request. The target does not receive it.
    inject: str = ""
    # True or a reason if the case is expected to fail. Like `tags`, it is not included in `content_hash`.
    known_failure: bool | str = False
    # Set by the run on each turn that it sends. It is not included in `content_hash`.
    session_id: str | None = None
    # The key of `id`, `tags`, `content_hash` and the field hashes. `apply_hash_key` sets it.
    hash_key: HashKey = NO_HASH_KEY
    content_hash: str = field(init=False)
    # The values before `hash_key` was applied. They can confirm a guess, so they never reach evidence.
    unkeyed_id: str = ""
    unkeyed_tags: tuple[str, ...] = ()
    unkeyed_hash: str = field(init=False)

    def __post_init__(self) -> None:
        # Cases are paired with stored baselines by this hash, so it excludes unset fields and tags.
        content = self._get_inputs() | self.get_expectations()
        if self.turns:
            content["turns"] = [turn.unkeyed_hash for turn in self.turns]
        self.unkeyed_hash = _hash_normalized_text(_encode_sorted_json(content))[:32]
        self.content_hash = self.hash_key.blind(self.unkeyed_hash)
        if not self.hash_key:
            self.unkeyed_id, self.unkeyed_tags = self.id, self.tags

    def apply_hash_key(self, key: HashKey) -> None:
        """Replace the id, tags and hashes with their forms under `key`."""
        self.hash_key, self.id = key, key.blind_name(self.unkeyed_id)
        self.content_hash = key.blind(self.unkeyed_hash)
        if self.tags:
            self.tags = key.blind_tags(self.unkeyed_tags)
        if self.turns:
            self.turns = apply_hash_key(tuple(map(copy, self.turns)), key)

    def get_expectations(self) -> dict[str, Any]:
        """Return the expectations that are set, as JSON values by field name."""
        values = {
            name: value
            for name, value in zip(_EMPTY_IS_UNSET_FIELDS, _get_expectation_values(self), strict=True)
            if value
        }
        if self.expected_tools is not None:
            values["expected_tools"] = [[call.name, call.arguments] for call in self.expected_tools]
        for name in _NONE_IS_UNSET_FIELDS:
            if (value := getattr(self, name)) is not None:
                values[name] = value
        return values

    def compute_field_hashes(self) -> dict[str, str]:
        """Return the hash of the target's input, under the key `input`, and the hash of each expectation.

        A list of several assertions also has the hash of each, under a key such as `contains.0`.
        """
        blind = self.hash_key.blind
        return {name: blind(digest) for name, digest in self._compute_unkeyed_field_hashes().items()}

    def _compute_unkeyed_field_hashes(self) -> dict[str, str]:
        inputs, expectations = self._get_inputs(), self.get_expectations()
        if self.relevant_text:
            expectations[QUOTE_KEYWORD] = self._find_quote_keyword()
        if self.turns:
            turn_hashes = [turn._compute_unkeyed_field_hashes() for turn in self.turns]
            hashes_by_field = {
                name: [hashes.get(name) for hashes in turn_hashes]
                for hashes in turn_hashes
                for name in hashes
            }
            inputs["turns"] = hashes_by_field.pop("input")
            expectations = {
                name: [expectations.get(name), hashes_by_field.get(name)]
                for name in expectations | hashes_by_field
            }
        # The input is the salt, so that equal expectations of two cases have different hashes.
        salt = _encode_sorted_json(inputs)
        hashes = {
            name: _compute_short_hash(salt + _encode_sorted_json(value))
            for name, value in expectations.items()
        }
        for name in _ASSERTION_LIST_FIELDS:
            # The hash of an item is that of a list with only that item.
            if not self.turns and len(items := expectations.get(name, ())) > 1:
                for index, item in enumerate(items):
                    hashes[f"{name}.{index}"] = _compute_short_hash(salt + _encode_sorted_json([item]))
        return {"input": _compute_short_hash(salt), **hashes}

    def _find_quote_keyword(self) -> str:
        """Return the longest word that `query` shares with `relevant_text`, or "" if they share none."""
        quotes = (label if isinstance(label, str) else " ".join(label) for label in self.relevant_text)
        quote_words = set(re.findall(r"\w+", " ".join(quotes).casefold()))
        shared_words = (word for word in re.findall(r"\w+", self.query.casefold()) if word in quote_words)
        return max(shared_words, key=len, default="")

    def build_request(self) -> dict[str, Any]:
        """Return the request for the target, with only the fields that a target may read."""
        request: dict[str, Any] = {
            "id": self.unkeyed_id,
            "query": self.query,
            "metadata": self.metadata or {},
        }
        if self.history or self.session_id:
            request.update(history=list(self.history), session_id=self.session_id)
        return request

    def _get_inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {"query": self.query}
        if self.metadata:
            inputs["metadata"] = self.metadata
        if self.history:
            inputs["history"] = self.history
        if self.inject:
            inputs["inject"] = self.inject
        return inputs


_LABEL_FIELDS = ("expected_answers", "relevant_ids", "relevant_text", "expected_tools", "case_sensitive")
EXPECTATION_FIELDS = tuple(
    name for name in Case.__dataclass_fields__ if name in (*_LABEL_FIELDS, *CASE_CHECKS)
)
# Every item of these lists must hold, so another item can only make the case stricter.
_ASSERTION_LIST_FIELDS = (
    "contains",
    "not_contains",
    "matches",
    "not_matches",
    "not_retrieved",
    "forbidden_tools",
)
# `false` and the empty schema are values of these checks.
_NONE_IS_UNSET_FIELDS = sorted(
    name for name, value_type in CASE_CHECKS.items() if value_type in ("boolean", "schema")
)
_EMPTY_IS_UNSET_FIELDS = [
    name for name in EXPECTATION_FIELDS if name not in ("expected_tools", *_NONE_IS_UNSET_FIELDS)
]
_get_expectation_values = attrgetter(*_EMPTY_IS_UNSET_FIELDS)


def apply_hash_key[C: Iterable[Case]](cases: C, key: HashKey) -> C:
    """Apply `key` to each of `cases` in place, and return `cases`."""
    for case in cases:
        case.apply_hash_key(key)
    return cases


def _hash_normalized_text(text: str) -> str:
    return hash_text(unicodedata.normalize("NFC", text))


def _compute_short_hash(text: str) -> str:
    """Return a 64-bit hash of `text`.

    A case needs several, and BLAKE2 initializes much faster than SHA-256.
    """
    return blake2b(
        unicodedata.normalize("NFC", text).encode(errors="surrogatepass"), digest_size=8
    ).hexdigest()


def derive_case_id(query: str) -> str:
    """Return a stable id for a case that has none. It does not contain the text of `query`."""
    return "q-" + _hash_normalized_text(query.strip())[:12]


def compute_suite_hash(ids_and_hashes: Iterable[tuple[str, str]]) -> str:
    """Return an order-independent hash of the (case id, content hash) pairs in `ids_and_hashes`."""
    return hash_text(
        "\n".join(sorted(f"{content_hash} {case_id}" for case_id, content_hash in ids_and_hashes))
    )
