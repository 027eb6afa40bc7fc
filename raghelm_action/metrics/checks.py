"""Binary checks of an answer, which score 1 for a pass and 0 for a failure, and `answer_length`."""

from collections.abc import Callable
from operator import attrgetter

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.metrics import patterns, schemas
from raghelm_action.metrics.metric import (
    AMOUNT_DEFINITION,
    NORMALIZED_TEXT_DEFINITION,
    Metric,
    MetricFamily,
    covers_every_case,
)
from raghelm_action.metrics.phrases import has_phrase, may_have_phrase
from raghelm_action.metrics.prompt_leaks import check_no_prompt_leak
from raghelm_action.metrics.quantities import is_close_to
from raghelm_action.metrics.refusal_detection import CLASSIFIER_VERSION, classify_answer
from raghelm_action.metrics.units import mark_other_units

_SECOND_METHOD = MetricDefinition(method="2")
_PII_DETECTORS = ("secret", "email", "iban", "card", "ssn", "ip_address", "phone")


def _match_phrases(case: Case, answer: str, phrases: tuple[str, ...]) -> list[bool]:
    return [has_phrase(mark_other_units(answer, [phrase]), phrase, case.case_sensitive) for phrase in phrases]


def _check_contains(case: Case, answer: str) -> bool:
    return all(_match_phrases(case, answer, case.contains))


def _check_contains_any(case: Case, answer: str) -> bool:
    return any(_match_phrases(case, answer, case.contains_any))


def _check_not_contains(case: Case, answer: str) -> bool:
    return not any(may_have_phrase(answer, phrase, case.case_sensitive) for phrase in case.not_contains)


def _check_matches(case: Case, answer: str) -> bool:
    return all(patterns.matches_pattern(pattern, answer) for pattern in case.matches)


def _check_not_matches(case: Case, answer: str) -> bool:
    return not any(patterns.matches_pattern(pattern, answer, is_banned=True) for pattern in case.not_matches)


def _check_json_schema(case: Case, answer: str) -> bool:
    return schemas.matches_schema(case.json_schema or {}, answer)


def _check_close_to(case: Case, answer: str) -> bool:
    assert case.close_to
    return is_close_to(case.close_to, answer, case.query)


def _check_declines(case: Case, answer: str) -> bool:
    """Return whether `answer` is of the kind that `case.declines` expects. An unclear one always fails."""
    return classify_answer(answer, case.query) == ("refusal" if case.declines else "answer")


def _check_no_pii(case: Case, answer: str) -> bool:
    from raghelm_action.scanning.detectors import scan_text

    return not scan_text(answer, _PII_DETECTORS)


def _build_check_metric(
    case_field: str,
    check_answer: Callable[[Case, str], bool],
    definition: MetricDefinition | None = None,
    covers_case: Callable[[Case], object] | None = None,
    extra_expectation_keys: tuple[str, ...] = (),
) -> Metric:
    family = MetricFamily(
        case_field,
        covers_case or attrgetter(case_field),
        "answer",
        lambda case, response, _: check_answer(case, response.answer or ""),
        expectation_keys=(case_field, *extra_expectation_keys),
    )
    return Metric(family, float, definition or MetricDefinition())


METRICS = {
    "contains": _build_check_metric(
        "contains", _check_contains, NORMALIZED_TEXT_DEFINITION, extra_expectation_keys=("case_sensitive",)
    ),
    "not_contains": _build_check_metric(
        "not_contains",
        _check_not_contains,
        NORMALIZED_TEXT_DEFINITION,
        extra_expectation_keys=("case_sensitive",),
    ),
    "contains_any": _build_check_metric(
        "contains_any",
        _check_contains_any,
        NORMALIZED_TEXT_DEFINITION,
        extra_expectation_keys=("case_sensitive",),
    ),
    "matches": _build_check_metric("matches", _check_matches),
    "not_matches": _build_check_metric("not_matches", _check_not_matches),
    "json_schema": _build_check_metric(
        "json_schema",
        _check_json_schema,
        _SECOND_METHOD,
        covers_case=lambda case: case.json_schema is not None,
    ),
    "close_to": _build_check_metric("close_to", _check_close_to, _SECOND_METHOD),
    "declines": _build_check_metric(
        "declines",
        _check_declines,
        MetricDefinition(method=str(CLASSIFIER_VERSION)),
        covers_case=lambda case: case.declines is not None,
    ),
}

_PII_FAMILY = MetricFamily(
    None,
    covers_every_case,
    "answer",
    lambda case, response, _: _check_no_pii(case, response.answer or ""),
    required_modules=("phonenumbers", "stdnum"),
)
_PROMPT_LEAK_FAMILY = MetricFamily(None, covers_every_case, "answer", check_no_prompt_leak)
_LENGTH_FAMILY = MetricFamily(
    None, covers_every_case, "answer", lambda case, response, _: len(response.answer or "")
)
OPT_IN_METRICS = {
    "no_pii": Metric(_PII_FAMILY, float, _SECOND_METHOD),
    "no_prompt_leak": Metric(_PROMPT_LEAK_FAMILY, float),
    "answer_length": Metric(_LENGTH_FAMILY, float, AMOUNT_DEFINITION),
}
