"""Finds duplicate, contradictory and unsatisfiable cases from their inputs and expectations alone."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice, product

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.metrics.magnitudes import expand_numbers
from raghelm_action.metrics.metric import CheckError
from raghelm_action.metrics.patterns import matches_pattern
from raghelm_action.metrics.phrases import has_phrase, may_have_phrase
from raghelm_action.metrics.refusal_detection import classify_answer
from raghelm_action.metrics.retrieval import is_forbidden_document
from raghelm_action.metrics.text import normalize_text, tokenize_texts
from raghelm_action.project.loading import Project
from raghelm_action.workflows.health.findings import Finding, build_finding, quote_text

# The distinct cases of one input that are compared pairwise, so that time is linear in the suite's size.
_MAX_COMPARED_CASES = 20
_NUMBER_TOKEN = re.compile(r"-?\d[\d.,]*")


def check_expectations(project: Project, cases: Sequence[Case]) -> Iterator[Finding]:
    exact_match_tags = {gate.tag for gate in project.policy.gates if gate.metric == "exact_match"}

    def requires_exact_match(case: Case) -> bool:
        return not exact_match_tags.isdisjoint((None, *case.tags, *case.unkeyed_tags))

    cases_by_input = defaultdict(list)
    for case in cases:
        turn_conflicts = (_iter_own_conflicts(turn, requires_exact_match(case)) for turn in list_turns(case))
        if reasons := dict.fromkeys(chain.from_iterable(turn_conflicts)):
            yield build_finding("unsatisfiable", [case], "; ".join(reasons))
        elif case.query:
            cases_by_input[_build_input_key(case)].append(case)
    for group in cases_by_input.values():
        if len(group) > 1:
            yield _compare_cases(group, project.config.agent, all(map(requires_exact_match, group)))


def list_turns(case: Case) -> tuple[Case, ...]:
    """Return everything in `case` that can have expectations: the case itself, and a conversation's turns."""
    return case, *case.turns


def _build_input_key(case: Case) -> tuple[str, ...]:
    """Return the input of `case`, without letter case, spacing and final punctuation in its queries."""
    queries = (normalize_text(turn.query, keep_markup=True).rstrip("?!.。 ") for turn in list_turns(case))
    context = [case.metadata, case.history, case.inject]
    return *queries, json.dumps(context, sort_keys=True) if any(context) else ""


def _compare_cases(cases: list[Case], agent: AgentConfig, requires_exact_match: bool) -> Finding:
    """Return the finding for `cases`, which have the same input."""
    distinct_cases = {
        json.dumps([turn.get_expectations() for turn in list_turns(case)], sort_keys=True): case
        for case in cases
    }
    conflicts = (
        conflict
        for first_case, second_case in combinations(islice(distinct_cases.values(), _MAX_COMPARED_CASES), 2)
        for first, second in zip(list_turns(first_case), list_turns(second_case), strict=True)
        for conflict in chain(
            _iter_forbidden_requirements(first, second),
            _iter_forbidden_requirements(second, first),
            _iter_disagreements(first, second, agent, requires_exact_match),
        )
    )
    if conflict := next(conflicts, None):
        return build_finding("contradictory", cases, f"for the same input, {conflict}")
    expectations = "other expectations" if len(distinct_cases) > 1 else "the same expectations"
    if (
        len(
            answers := list(
                dict.fromkeys(case.expected_answers[0] for case in cases if case.expected_answers)
            )
        )
        > 1
    ):
        expectations = "the expected answers {} and {}".format(*map(quote_text, answers[:2]))
    return build_finding("duplicate", cases, f"the same input, with {expectations}")


def _iter_own_conflicts(case: Case, requires_exact_match: bool) -> Iterator[str]:
    yield from _iter_forbidden_requirements(case, case)
    if case.relevant_ids and max(case.relevant_ids.values()) <= 0:
        yield "no document in `relevant_ids` has a grade above 0"
    if requires_exact_match and case.expected_answers:
        for phrases in _list_required_phrases(case):
            if not any(_may_contain(*pair) for pair in product(case.expected_answers, phrases)):
                yield f"{quote_text(phrases[0])} is required, but `exact_match` requires an answer without it"


def _list_required_phrases(case: Case) -> list[tuple[str, ...]]:
    """Return the sets of alternatives of which an answer must contain one each."""
    return [*((phrase,) for phrase in case.contains), *filter(None, [case.contains_any])]


def _may_contain(answer: str, phrase: str) -> bool:
    """Return whether any text that is an exact match of `answer` could contain `phrase`."""
    if has_phrase(answer, phrase):
        return True
    answer_tokens, phrase_tokens = tokenize_texts([answer, phrase])
    return "".join(phrase_tokens) in "".join(answer_tokens)


def _iter_forbidden_requirements(requiring: Case, forbidding: Case) -> Iterator[str]:
    """Yield each thing that the case `requiring` requires and the case `forbidding` forbids."""
    if forbidding.not_contains or forbidding.not_matches:
        yield from _iter_forbidden_texts(requiring, forbidding)
    for name, grade in (requiring.relevant_ids or {}).items() if forbidding.not_retrieved else ():
        if grade > 0 and is_forbidden_document({name}, forbidding.not_retrieved):
            yield f"{quote_text(name)} is relevant, but `not_retrieved` forbids it"
    for call in requiring.expected_tools or ():
        if call.name in forbidding.forbidden_tools:
            yield f"{quote_text(call.name)} is in both `expected_tools` and `forbidden_tools`"
    if forbidding.declines and requiring is not forbidding and not requiring.declines:
        kinds = {classify_answer(answer, requiring.query) for answer in requiring.expected_answers}
        if requiring.declines is False or kinds == {"answer"}:
            yield "one expects a refusal and another an answer"


def _iter_forbidden_texts(requiring: Case, forbidding: Case) -> Iterator[str]:
    # Otherwise a phrase in another letter case satisfies both.
    if requiring.case_sensitive or not forbidding.case_sensitive:
        for phrases in _list_required_phrases(requiring):
            # An anchored pattern allows the phrase between other words.
            if ban := _find_ban(forbidding, phrases, "x {} x"):
                yield f"{quote_text(phrases[0])} is required, but {ban}"
    if requiring.expected_answers and (ban := _find_ban(forbidding, requiring.expected_answers, "{}")):
        yield f"{quote_text(requiring.expected_answers[0])} is the expected answer, but {ban}"
    for pattern in requiring.matches:
        if pattern in forbidding.not_matches:
            yield f"{quote_text(pattern)} is in both `matches` and `not_matches`"


def _find_ban(case: Case, texts: Sequence[str], context_template: str) -> str | None:
    """Return the rule of `case` that forbids the first of `texts`, or None if any of them is allowed.

    A pattern must match a text both alone and in `context_template`.
    """

    def find_text_ban(text: str) -> str | None:
        for phrase in case.not_contains:
            if may_have_phrase(text, phrase, case.case_sensitive):
                return f"`not_contains` forbids {quote_text(phrase)}"
        for pattern in case.not_matches:
            with suppress(CheckError):
                samples = text, context_template.format(text)
                if all(matches_pattern(pattern, sample, is_banned=True) for sample in samples):
                    return f"`not_matches` forbids {quote_text(pattern)}"
        return None

    bans = list(map(find_text_ban, texts))
    return bans[0] if all(bans) else None


def _iter_disagreements(
    first: Case, second: Case, agent: AgentConfig, requires_exact_match: bool
) -> Iterator[str]:
    """Yield each expectation for which `first` and `second` have incompatible values."""
    if first.close_to and second.close_to:
        distance = abs(first.close_to.value - second.close_to.value)
        if round(distance - first.close_to.within - second.close_to.within, 9) > 0:
            yield f"`close_to` is both {first.close_to.value:g} and {second.close_to.value:g}"
    if first.expected_tools is not None and second.expected_tools is not None:
        first_names, second_names = (
            sorted(call.name for call in calls if call.name not in agent.ignore)
            for calls in (first.expected_tools, second.expected_tools)
        )
        if first_names != second_names:
            yield "`expected_tools` names different tools"
    for name, grade in (first.relevant_ids or {}).items():
        if ((second.relevant_ids or {}).get(name, grade) > 0) != (grade > 0):
            yield f"{quote_text(name)} is both relevant and not relevant"
    answer_pairs = list(product(first.expected_answers, second.expected_answers))
    if answer_pairs and all(_are_incompatible(pair, requires_exact_match) for pair in answer_pairs):
        yield "the expected answer is both {} and {}".format(*map(quote_text, answer_pairs[0]))
    for pair in product(first.contains, second.contains):
        is_shared = pair[0] in second.contains or pair[1] in first.contains
        if not is_shared and _differ_only_in_numbers(*tokenize_texts(pair)):
            yield "`contains` requires both {} and {}".format(*map(quote_text, pair))


def _are_incompatible(answers: tuple[str, str], requires_exact_match: bool) -> bool:
    """Return whether two expected answers surely cannot both be right. Other words may be a paraphrase."""
    if requires_exact_match:
        return len({"".join(tokens) for tokens in tokenize_texts(answers)}) > 1
    first_tokens, second_tokens = tokenize_texts([expand_numbers(answer, False) for answer in answers])
    return {*first_tokens[:1], *second_tokens[:1]} == {"yes", "no"} or _differ_only_in_numbers(
        first_tokens, second_tokens
    )


def _differ_only_in_numbers(first_tokens: list[str], second_tokens: list[str]) -> bool:
    first_template, second_template = (
        [_NUMBER_TOKEN.sub("0", token) for token in tokens] for tokens in (first_tokens, second_tokens)
    )
    return first_template == second_template and first_tokens != second_tokens
