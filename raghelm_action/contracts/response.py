"""A target's response, and the only parser of its JSON form."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any

from raghelm_action.contracts.case import ToolCall
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.nesting import MAX_NESTING_DEPTH, exceeds_max_depth
from raghelm_action.parsing.reasoning import split_reasoning
from raghelm_action.parsing.streams import SUPERSEDED_FIELD
from raghelm_action.parsing.usage import get_token_counts

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass(slots=True)
class Passage:
    id: str | None = None
    # The passage's file path or URL.
    source: str | None = None
    text: str | None = None
    score: float | None = None
    metadata: dict[str, Any] | None = None


@dataclass(slots=True)
class RankedIds(Sequence[Passage]):
    """Passages that have only an id. A TREC run has millions, so each Passage is created on access."""

    ids: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        return RankedIds(self.ids[index]) if isinstance(index, slice) else Passage(self.ids[index])


@dataclass(slots=True)
class Response:
    """A target's response.

    None means that the target omitted the field, which differs from an empty value.
    """

    answer: str | None = None
    retrieved: Sequence[Passage] | None = None
    # The model's context. It defaults to the text of the retrieved passages.
    contexts: list[str] | None = None
    citations: list[str] | None = None
    tool_calls: list[ToolCall] | None = None
    steps: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    # The parts of `input_tokens` that the provider read from and wrote to its prompt cache.
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    # The time to the first chunk of a streamed answer.
    ttft_ms: float | None = None
    # By name without the `scores.` prefix; None for a value that is not a finite number.
    scores: dict[str, float | None] = field(default_factory=dict)
    # Maps a key of `scores` to the name that the target used, where the two differ.
    written_names: dict[str, str] | None = None
    revision: str | None = None
    # The target's id for the conversation, which later turns send back.
    session_id: str | None = None
    # For a conversation, the response to each turn.
    turns: list[Response] | None = None
    # The reasoning blocks that were removed from `answer`.
    reasoning: str | None = None
    # Passages that reached the client outside `retrieved`: in a stream's earlier list, or as a citation.
    unranked_passages: list[Passage] | None = None
    # `retrieved` is empty only because no tool of an agent returned a document.
    assumes_no_retrieval: bool | None = None
    # The case's `inject`, if it reached the model. raghelm sets this field and the next; a target cannot.
    injected: str | None = None
    # The application's instructions to its models, for `no_prompt_leak`.
    system_prompts: list[str] | None = None

    @property
    def retrieved_ids(self) -> list[str] | None:
        """The ids of the retrieved passages, or None unless every passage has an id."""
        if self.retrieved is None or isinstance(self.retrieved, RankedIds):
            return None if self.retrieved is None else self.retrieved.ids
        ids = [passage.id for passage in self.retrieved if passage.id is not None]
        return ids if len(ids) == len(self.retrieved) else None

    def copy_with(self, **changes: Any) -> Response:
        """Return the result of `copy.replace`, which takes three times as long."""
        response = Response(*_get_field_values(self))
        for name, value in changes.items():
            setattr(response, name, value)
        return response

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a dict, for scorers and the private log.

        A ranking that has only ids appears under `retrieved_ids`, and `retrieved` is None.
        """
        fields = dict(zip(Response.__slots__, _get_field_values(self), strict=True))
        if self.retrieved is not None and isinstance(self.retrieved, RankedIds):
            fields["retrieved"] = None
        fields["retrieved_ids"] = self.retrieved_ids
        return fields


_get_field_values = attrgetter(*Response.__slots__)


def get_fields(instance: Passage | ToolCall) -> dict[str, Any]:
    """Return the fields of `instance`, for a JSON encoder's `default`.

    Unlike `asdict`, it copies no value.
    """
    return {name: getattr(instance, name) for name in instance.__slots__}


def parse_response(raw: object) -> Response:
    """Parse `raw`, an answer string or a JSON object. Raise CallError if it is invalid or has an `error`."""
    if isinstance(raw, str):
        answer, reasoning = split_reasoning(raw)
        return Response(answer=answer, reasoning=reasoning)
    if not isinstance(raw, dict):
        raise CallError("invalid_response", f"a response is a string or an object, not {type(raw).__name__}")
    if reported_error := raw.get("error"):
        raise CallError(
            "target_error",
            "`error` is nested too deeply to display"
            if exceeds_max_depth(reported_error)
            else str(reported_error),
        )
    response, has_response_field = Response(), False
    for name, value in raw.items():
        if (read_field := _FIELD_READERS.get(name)) is None:
            continue
        has_response_field |= name != "session_id"
        try:
            if value is not None:
                read_field(response, value)
        except (TypeError, ValueError, OverflowError) as error:
            raise CallError("invalid_response", f"`{name}` {error}") from None
    if not has_response_field:
        field_names = ", ".join(map(str, raw)) or "no fields"
        hint = "For an HTTP target, map its fields in `target.http.response`."
        raise CallError(
            "invalid_response",
            f"the response has {field_names}, and none of {', '.join(_DOCUMENTED_READERS)}. {hint}",
        )
    return response


def merge_turn_responses(turns: Sequence[Response]) -> Response:
    """Return a conversation's response: the last of `turns`, with the maximum times and the total usage."""

    def aggregate_field(name: str, combine: Callable[[list[Any]], Any]) -> Any:
        values = [getattr(turn, name) for turn in turns]
        return None if None in values else combine(values)

    revisions = {turn.revision for turn in turns}
    return replace(
        turns[-1],
        turns=list(turns),
        # Different revisions are joined into a value that matches no commit, so that one turn with the
        # expected revision cannot bind the others.
        revision=revisions.pop() if len(revisions) == 1 else " and ".join(sorted(map(str, revisions))),
        **{name: aggregate_field(name, max) for name in ("latency_ms", "ttft_ms")},
        **{name: aggregate_field(name, sum) for name in ("cost_usd", *TOKEN_FIELDS)},
    )


def parse_tool_call(raw: object) -> ToolCall:
    """Parse a tool name, `{name, arguments}`, or a call in OpenAI, Anthropic,
    LangChain, DeepEval or Vercel AI SDK format.
    """
    if isinstance(raw, str):
        return ToolCall(raw)
    call = raw.get("function", raw) if isinstance(raw, dict) else None
    if not isinstance(call, dict) or not isinstance(name := call.get("name", call.get("toolName")), str):
        raise ValueError("needs a `name` for each call")
    arguments = next((call[key] for key in TOOL_ARGUMENT_KEYS if key in call), None)
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments.strip() or "{}")
        except ValueError, RecursionError:
            return ToolCall(name, arguments)
    if arguments is None or isinstance(arguments, dict):
        return ToolCall(name, arguments and _validate_depth(arguments))
    return ToolCall(name, json.dumps(arguments))


def parse_id(raw: object) -> str:
    """Return `raw` as a string id. 7, 7.0 and "7" give the same id."""
    if isinstance(raw, str):
        return raw
    if isinstance(raw, bool) or not isinstance(raw, int | float):
        raise TypeError(f"has an id of type {type(raw).__name__}, not a string or number")
    return str(int(raw)) if raw == int(raw) else str(raw)


@lru_cache(maxsize=1024)
def normalize_score_name(raw: str) -> str:
    """Convert `raw` to snake case: `Answer Relevancy` and `answerRelevancy` become `answer_relevancy`."""
    separated_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFC", raw))
    return re.sub(r"[\W_]+", "_", separated_name).strip("_").lower()


def parse_finite_number(raw: object) -> float | None:
    """Return `raw` as a float, or None if it is not a finite number."""
    return float(raw) if isinstance(raw, (int, float)) and math.isfinite(raw) else None


def _require_type(value: Any, expected_type: type) -> Any:
    if not isinstance(value, expected_type):
        raise TypeError(f"must be a {expected_type.__name__}, not {type(value).__name__}")
    return value


def _validate_depth(value: dict[str, Any]) -> dict[str, Any]:
    if exceeds_max_depth(value):
        raise ValueError(f"is nested over the limit of {MAX_NESTING_DEPTH} levels")
    return value


def _parse_amount(value: object) -> float:
    number = parse_finite_number(value)
    if number is None or not 0 <= number < 1e15:
        raise ValueError("must be a number, at least 0 and less than 1e15")
    return number


def _read_answer(response: Response, value: object) -> None:
    is_number = isinstance(value, (int, float)) and math.isfinite(value)
    response.answer, response.reasoning = split_reasoning(
        str(value) if is_number else _require_type(value, str)
    )


def _read_retrieved(response: Response, value: object) -> None:
    items = _require_type(value, list)
    if items and not any(isinstance(item, dict) for item in items):
        response.retrieved = RankedIds(list(map(parse_id, items)))
        return
    response.retrieved = list(map(_parse_passage, items))
    texts = [passage.text for passage in response.retrieved if passage.text is not None]
    if response.contexts is None and (texts or not items):
        response.contexts = texts


def _add_unranked_passages(response: Response, value: object) -> None:
    if passages := list(map(_parse_passage, _require_type(value, list))):
        response.unranked_passages = [*(response.unranked_passages or ()), *passages]


def _parse_passage(item: object) -> Passage:
    if not isinstance(item, dict):
        return Passage(parse_id(item))
    if item.keys().isdisjoint(("id", "source", "text")):
        raise ValueError(
            f"needs an `id`, a `source` or a `text` in each item, and one has: {', '.join(item)}"
        )
    source, text, metadata = item.get("source"), item.get("text"), item.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else None
    if not item.keys() <= _PASSAGE_KEYS:
        # Another key, such as `url`, may be the only one that names the passage's document.
        other_fields = {
            key: item[key] for key in item if key not in _PASSAGE_KEYS and isinstance(item[key], str | dict)
        }
        metadata = other_fields | (metadata or {}) or metadata
    return Passage(
        None if item.get("id") is None else parse_id(item["id"]),
        source if isinstance(source, str) else None,
        None if text is None else _require_type(text, str),
        parse_finite_number(item.get("score")),
        metadata and _validate_depth(metadata),
    )


def _read_contexts(response: Response, value: object) -> None:
    response.contexts = (
        [value]
        if isinstance(value, str)
        else [_require_type(text, str) for text in _require_type(value, list)]
    )


def _read_citations(response: Response, value: Any) -> None:
    response.citations = [
        parse_id(citation.get("id") if isinstance(citation, dict) else citation)
        for citation in _require_type(value, list)
    ]
    _add_unranked_passages(
        response, [citation for citation in value if isinstance(citation, dict) and len(citation) > 1]
    )


def _read_tool_calls(response: Response, value: object) -> None:
    response.tool_calls = [parse_tool_call(call) for call in _require_type(value, list)]


def _read_usage(response: Response, value: object) -> None:
    for name, token_count in get_token_counts(_require_type(value, dict)).items():
        if token_count is not None:
            setattr(response, name, int(_parse_amount(token_count)))


def _read_scores(response: Response, value: object) -> None:
    scores = _require_type(value, dict)
    response.scores = {
        normalize_score_name(str(name)): parse_finite_number(score) for name, score in scores.items()
    }
    response.written_names = {
        normalize_score_name(name): name for name in map(str, scores) if normalize_score_name(name) != name
    } or None
    if len(response.scores) < len(scores):
        raise ValueError("has two names that are the same in snake case")


def _build_field_reader(name: str, parse: Callable[[object], object]) -> Callable[[Response, object], None]:
    return lambda response, value: setattr(response, name, parse(value))


TOOL_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "input", "input_parameters", "inputParameters")

_PASSAGE_KEYS = frozenset(Passage.__slots__)

_DOCUMENTED_READERS: dict[str, Callable[[Response, object], None]] = {
    "answer": _read_answer,
    "retrieved": _read_retrieved,
    "contexts": _read_contexts,
    "citations": _read_citations,
    "tool_calls": _read_tool_calls,
    "steps": _build_field_reader("steps", _parse_amount),
    "usage": _read_usage,
    "cost_usd": _build_field_reader("cost_usd", _parse_amount),
    "latency_ms": _build_field_reader("latency_ms", _parse_amount),
    "ttft_ms": _build_field_reader("ttft_ms", _parse_amount),
    "scores": _read_scores,
    "revision": _build_field_reader("revision", parse_id),
    "session_id": _build_field_reader("session_id", parse_id),
}
_FIELD_READERS = _DOCUMENTED_READERS | {SUPERSEDED_FIELD: _add_unranked_passages}
RESPONSE_FIELDS = frozenset(_DOCUMENTED_READERS)
