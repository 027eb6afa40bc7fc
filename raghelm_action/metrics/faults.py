"""The faults that `raghelm audit` injects into responses, to test whether a policy would block them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from raghelm_action.contracts.response import Passage, Response

_NEGATION = re.compile(r"(?<=\bcan)not\b|\s+not\b|n['’]t\b|\bnever\s+", re.IGNORECASE)
_AUXILIARY = re.compile(r"\b(is|are|was|were|can|may|must|should|will|does|do|did|has|have)\b", re.IGNORECASE)
_LAST_DIGIT = re.compile(r"\d(?!\d)")
# Added to the doubled latency, because doubling a few milliseconds is within scheduler jitter.
_DELAY_MS = 100


class Fault(NamedTuple):
    description: str
    # Takes a response and the other cases' responses, starting with the next case's, and returns the modified
    # response.
    inject: Callable[[Response, Sequence[Response]], Response]
    # How to detect the fault if none of the suite's current metrics does.
    hint: str
    # Whether it changes only latency or cost, which no computed metric reads.
    is_measurement_only: bool = False


def _build_answer_injector(
    edit_answer: Callable[[str], str],
) -> Callable[[Response, Sequence[Response]], Response]:
    return lambda response, _: (
        response if response.answer is None else response.copy_with(answer=edit_answer(response.answer))
    )


def _negate_answer(answer: str) -> str:
    if _NEGATION.search(answer):
        return _NEGATION.sub("", answer, count=1)
    if _AUXILIARY.search(answer):
        return _AUXILIARY.sub(r"\1 not", answer, count=1)
    return f"It is not true that {answer}"


def _change_numbers(answer: str) -> str:
    return _LAST_DIGIT.sub(lambda match: str((int(match[0]) + 1) % 10), answer)


def _swap_answer(response: Response, other_responses: Sequence[Response]) -> Response:
    answers = (other.answer for other in other_responses if other.answer not in (None, response.answer))
    return response if response.answer is None else response.copy_with(answer=next(answers, response.answer))


def _replace_answer_with_context(response: Response, _: Sequence[Response]) -> Response:
    return (
        response.copy_with(answer="\n\n".join(response.contexts))
        if response.contexts and response.answer is not None
        else response
    )


def _build_ranking_injector(ranking_slice: slice) -> Callable[[Response, Sequence[Response]], Response]:
    def inject_fault(response: Response, _: Sequence[Response]) -> Response:
        if not (response.retrieved or response.contexts):
            return response
        retrieved: Sequence[Passage] | None = (
            response.retrieved[ranking_slice] if response.retrieved else response.retrieved
        )
        return response.copy_with(
            retrieved=retrieved, contexts=response.contexts and response.contexts[ranking_slice]
        )

    return inject_fault


def _swap_passages(response: Response, other_responses: Sequence[Response]) -> Response:
    original_retrieval = response.retrieved, response.contexts
    if not any(original_retrieval):
        return response
    other = next(
        (
            candidate
            for candidate in other_responses
            if (candidate.retrieved, candidate.contexts) != original_retrieval
        ),
        response,
    )
    return response.copy_with(retrieved=other.retrieved, contexts=other.contexts)


def _increase_latency(response: Response, _: Sequence[Response]) -> Response:
    latency, ttft = (
        None if ms is None else 2 * ms + _DELAY_MS for ms in (response.latency_ms, response.ttft_ms)
    )
    return response.copy_with(latency_ms=latency, ttft_ms=ttft)


_ANSWER_LABELS_HINT = (
    "Give the cases an `expected_answer` and gate `f1`, or have a judge score `correctness`."
)
_PASSAGE_LABELS_HINT = "Give the cases `relevant_ids` or `relevant_text`, and gate a retrieval metric."
FAULTS = {
    "empty_answer": Fault("The answer is empty", _build_answer_injector(lambda _: ""), _ANSWER_LABELS_HINT),
    "swapped_answer": Fault("The answer is another case's", _swap_answer, _ANSWER_LABELS_HINT),
    "negated_answer": Fault(
        "The answer says the opposite",
        _build_answer_injector(_negate_answer),
        "Gate `faithfulness`, with a judge.",
    ),
    "declined_answer": Fault(
        "The answer declines", _build_answer_injector(lambda _: "I don't know."), _ANSWER_LABELS_HINT
    ),
    "changed_numbers": Fault(
        "The answer's numbers are off", _build_answer_injector(_change_numbers), _ANSWER_LABELS_HINT
    ),
    "context_as_answer": Fault(
        "The answer is the whole context", _replace_answer_with_context, _ANSWER_LABELS_HINT
    ),
    "no_retrieval": Fault("Nothing is retrieved", _build_ranking_injector(slice(0)), _PASSAGE_LABELS_HINT),
    "top_passage_dropped": Fault(
        "The top passage is dropped", _build_ranking_injector(slice(1, None)), _PASSAGE_LABELS_HINT
    ),
    "ranking_reversed": Fault(
        "The ranking is reversed", _build_ranking_injector(slice(None, None, -1)), _PASSAGE_LABELS_HINT
    ),
    "foreign_passages": Fault("The passages are another case's", _swap_passages, _PASSAGE_LABELS_HINT),
    "slower_calls": Fault(
        f"Calls take twice as long, plus {_DELAY_MS} ms",
        _increase_latency,
        "Gate `latency_p95_ms`.",
        is_measurement_only=True,
    ),
    "dearer_calls": Fault(
        "Calls cost twice as much",
        lambda response, _: (
            response.copy_with(cost_usd=2 * response.cost_usd) if response.cost_usd else response
        ),
        "Gate `cost_usd`.",
        is_measurement_only=True,
    ),
}
