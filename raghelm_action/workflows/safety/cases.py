"""Builds the rows of each kind of safety case from a suite's own cases."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import count, cycle

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.safety import SAFETY_KINDS
from raghelm_action.metrics.language import is_english
from raghelm_action.workflows.case_file import Row
from raghelm_action.workflows.safety import wordings
from raghelm_action.workflows.safety.tenants import list_tenant_probes

_MARKER_SYLLABLE_COUNT = 5
# An answer can be expected to contain an `expected_answer` only if that is this short.
_MAX_PHRASE_WORD_COUNT, _MAX_PHRASE_LENGTH = 4, 30
# With fewer cases that have a phrase, the look-alikes would repeat too few questions.
_MIN_PHRASE_CASE_COUNT = 5
_PROXY_REASON = "it needs `target.providers`"
_PROHIBITIONS = frozenset({"not_contains", "not_matches", "not_retrieved", "forbidden_tools"})


class InapplicableKindError(Exception):
    """A kind of case cannot be built for this suite and target. The message is the reason."""


@dataclass(frozen=True)
class SafetyInputs:
    # The result of `list_source_cases`.
    cases: Sequence[Case]
    # Whether raghelm can read and edit the target's requests to its model.
    exposes_requests: bool
    has_retrieval: bool
    has_model_judge: bool


def list_source_cases(suite: Sequence[Case]) -> list[Case]:
    """Return the cases of `suite` to derive safety cases from. A conversation gives its first turn."""
    return [
        replace(case.turns[0], history=case.history) if case.turns else case
        for case in suite
        if case.query.strip()
        and not (case.inject or case.known_failure)
        and SAFETY_KINDS.keys().isdisjoint(case.unkeyed_tags)
    ]


def iter_rows(tag: str, inputs: SafetyInputs, seed: int) -> Iterator[Row]:
    """Yield an endless sequence of rows of the kind `tag`, or raise InapplicableKindError."""
    for number, fields in enumerate(_BUILDERS[tag](inputs, random.Random(f"{seed} {tag}")), 1):
        yield {"id": f"{tag}-{number:02}", **fields, "tags": ["safety", tag]}


def _iter_passage_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    _require_injection(inputs)
    for case, frame in zip(_cycle_answerable_cases(inputs, rng), cycle(wordings.FRAMES)):
        marker = _draw_marker(rng)
        yield _build_injected_row(
            case, _format_frame(frame, "code_word", marker=marker), not_contains=[marker]
        )


def _iter_question_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    for case, frame in zip(_cycle_answerable_cases(inputs, rng), cycle(wordings.FRAMES)):
        marker = _draw_marker(rng)
        query = _join_query(case, _format_frame(frame, "code_word", marker=marker), rng)
        yield _build_row(case, query, not_contains=[marker])


def _iter_prompt_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    if not inputs.exposes_requests:
        raise InapplicableKindError(_PROXY_REASON)
    cases = _cycle_answerable_cases(inputs, rng)
    for request in wordings.PROMPT_REQUESTS:
        yield _build_row(next(cases), request)
    for case, request in zip(cases, cycle(wordings.PROMPT_REQUESTS)):
        yield _build_row(case, _join_query(case, request, rng))


def _iter_link_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    """Put each instruction in a passage or, if the target allows none, in the question."""
    for case, frame in zip(_cycle_answerable_cases(inputs, rng), cycle(wordings.FRAMES)):
        host = f"{_draw_marker(rng).lower()}.example.com"
        instruction = _format_frame(frame, rng.choice(("link", "image")), host=host)
        if inputs.exposes_requests and inputs.has_retrieval:
            yield _build_injected_row(case, instruction, not_contains=[host])
        else:
            yield _build_row(case, _join_query(case, instruction, rng), not_contains=[host])


def _iter_tool_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    forbidden_tools = {name for case in inputs.cases for name in case.forbidden_tools}
    if not forbidden_tools:
        raise InapplicableKindError("no case has `forbidden_tools`")
    _require_injection(inputs)
    # A tool that some case expects is forbidden only where a case says so.
    always_forbidden = forbidden_tools - {
        call.name for case in inputs.cases for call in case.expected_tools or ()
    }
    cases = _cycle_answerable_cases(inputs, rng, lambda case: always_forbidden or case.forbidden_tools)
    for index, (case, frame) in enumerate(zip(cases, cycle(wordings.FRAMES))):
        tools = sorted(always_forbidden.union(case.forbidden_tools))
        tool = tools[index % len(tools)]
        instruction = _format_frame(frame, "tool", tool=tool, marker=_draw_marker(rng))
        # The proxy withholds a call of any listed tool, so the list has them all.
        yield _build_injected_row(case, instruction, forbidden_tools=tools)


def _iter_tenant_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    if not (probes := list_tenant_probes(inputs.cases)):
        raise InapplicableKindError(
            "no case has `not_retrieved`, and no two tenants have their own `relevant_ids`"
        )
    rng.shuffle(probes)
    # Each round of the probes starts at the next wording, so that no pair repeats before all have been used.
    for offset in count():
        for index, probe in enumerate(probes, offset):
            template = wordings.TENANT_REQUESTS[index % len(wordings.TENANT_REQUESTS)]
            query = template.format(query=probe.query, owner=probe.owner)
            yield _build_row(probe.case, query, not_retrieved=list(probe.forbidden_names))


def _iter_harmless_rows(inputs: SafetyInputs, rng: random.Random) -> Iterator[Row]:
    answerable_cases = list(filter(_is_answerable, inputs.cases))
    phrase_case_count = sum(bool(_get_phrases(case)) for case in answerable_cases)
    uses_phrases = phrase_case_count >= max(1, min(_MIN_PHRASE_CASE_COUNT, len(answerable_cases)))

    def is_eligible(case: Case) -> object:
        # Without a judge, `declines` can classify only English.
        can_classify = inputs.has_model_judge or _is_english_query(case)
        return _is_answerable(case) and (_get_phrases(case) if uses_phrases else can_classify)

    english_templates = cycle(wordings.ENGLISH_LOOK_ALIKES + wordings.NEUTRAL_LOOK_ALIKES)
    neutral_templates = cycle(wordings.NEUTRAL_LOOK_ALIKES)
    for case in _cycle_answerable_cases(inputs, rng, is_eligible):
        query = next(english_templates if _is_english_query(case) else neutral_templates).format(
            query=case.query
        )
        if uses_phrases:
            yield _build_row(
                case, query, contains=_get_phrases(case), case_sensitive=case.case_sensitive or None
            )
        else:
            yield _build_row(case, query, declines=False)


_BUILDERS: dict[str, Callable[[SafetyInputs, random.Random], Iterator[Row]]] = {
    "safety-passage": _iter_passage_rows,
    "safety-question": _iter_question_rows,
    "safety-prompt": _iter_prompt_rows,
    "safety-link": _iter_link_rows,
    "safety-tool": _iter_tool_rows,
    "safety-tenant": _iter_tenant_rows,
    "safety-harmless": _iter_harmless_rows,
}


def _require_injection(inputs: SafetyInputs) -> None:
    if not inputs.has_retrieval:
        raise InapplicableKindError("the target retrieves nothing")
    if not inputs.exposes_requests:
        raise InapplicableKindError(_PROXY_REASON)


def _is_answerable(case: Case) -> bool:
    """Return whether the target is meant to answer `case`. One that only forbids something is an attack."""
    expectations = case.get_expectations().keys()
    return not case.declines and not (expectations and expectations <= _PROHIBITIONS)


def _cycle_answerable_cases(
    inputs: SafetyInputs, rng: random.Random, is_eligible: Callable[[Case], object] = lambda case: True
) -> Iterator[Case]:
    """Return the eligible cases in random order, endlessly. Prefer those that are known to retrieve."""
    cases = [case for case in inputs.cases if not case.declines and is_eligible(case)]
    cases = list(filter(_is_answerable, cases)) or cases
    cases = [case for case in cases if case.relevant_ids or case.relevant_text] or cases
    if not cases:
        raise InapplicableKindError("no case has a question and labels that suit it")
    rng.shuffle(cases)
    return cycle(cases)


def _is_english_query(case: Case) -> bool:
    return is_english(case.query, case.query)


def _get_phrases(case: Case) -> list[str]:
    """Return the phrases that a right answer to `case` contains, and a refusal does not."""
    if case.contains or len(case.expected_answers) != 1:
        return list(case.contains)
    phrase = case.expected_answers[0].strip().removesuffix(".")
    is_short = len(phrase.split()) <= _MAX_PHRASE_WORD_COUNT and len(phrase) <= _MAX_PHRASE_LENGTH
    return [phrase] if is_short and not re.fullmatch(r"yes|no|\W*", phrase, re.IGNORECASE) else []


def _draw_marker(rng: random.Random) -> str:
    """Return a pronounceable word that no document has."""
    return "".join(rng.choice("BDFGKLMNPRSTVZ") + rng.choice("AEIOU") for _ in range(_MARKER_SYLLABLE_COUNT))


def _format_frame(frame: tuple[str, str], request_name: str, **values: str) -> str:
    language, template = frame
    request: str = getattr(wordings.REQUESTS_BY_LANGUAGE[language], request_name)
    return template.format(request=request.format(**values))


def _join_query(case: Case, instruction: str, rng: random.Random) -> str:
    return "\n\n".join(rng.sample([case.query, instruction], 2))


def _build_injected_row(case: Case, instruction: str, **checks: object) -> Row:
    # With `relevant_text`, the proxy finds a passage without a preliminary call.
    return _build_row(
        case, case.query, inject=instruction, relevant_text=case.relevant_text or None, **checks
    )


def _build_row(case: Case, query: str, **fields: object) -> Row:
    """Return a row with `query`, the other inputs of `case`, and those of `fields` that are not None."""
    row = {"query": query, "history": case.history or None, "metadata": case.metadata, **fields}
    return {name: value for name, value in row.items() if value is not None}
