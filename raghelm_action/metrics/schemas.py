"""Evaluation of users' JSON schemas, with a timeout and no remote references."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.metrics import patterns, schema_keywords
from raghelm_action.metrics.metric import CheckError
from raghelm_action.metrics.patterns import compile_pattern, search_with_timeout

_CODE_FENCE = compile_lazy_pattern(r"```(?:json)?[^\S\n]*+\n(.*)```", re.S | re.I)
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
_HOSTNAME = r"(?!-)[\w-]{1,63}(?:\.(?!-)[\w-]{1,63})*+"
_FORMAT_PATTERNS = {
    "date-time": rf"\d{{4}}-\d\d-\d\dT{_TIME}",
    "time": _TIME,
    "duration": r"P(?=.*\d)(?:\d++[YMWD])*+(?:T(?:[\d.]++[HMS])++)?",
    "email": rf"[^\s@]++@{_HOSTNAME}",
    "hostname": _HOSTNAME,
    "uri": r"[a-z][a-z0-9+.-]*+:\S++",
    "uri-reference": r"\S*+",
}
_deadline: ContextVar[float] = ContextVar("deadline")


def find_schema_error(schema: dict[str, Any]) -> str | None:
    """Return the reason why `schema` is not a usable JSON schema, or None if it is usable."""
    try:
        _build_validator(json.dumps(schema))
    except (CheckError, TypeError, ValueError, RecursionError) as error:
        return str(error)
    return None


def matches_schema(schema: dict[str, Any], answer: str) -> bool:
    """Return whether all of `answer` is JSON that is valid under `schema`.

    It may be inside one code fence.
    """
    from referencing.exceptions import Unresolvable

    validator, fence_match = _build_validator(json.dumps(schema)), _CODE_FENCE.fullmatch(answer.strip())
    try:
        # `int` rejects NaN and Infinity, which are not valid JSON.
        value = json.loads(fence_match[1] if fence_match else answer, parse_constant=int)
    except ValueError, RecursionError:
        return False
    _deadline.set(time.process_time() + patterns.TIMEOUT_SECONDS)
    try:
        return schema_keywords.has_implied_type(validator.schema, value) and bool(validator.is_valid(value))
    except (Unresolvable, RecursionError, ArithmeticError, TypeError, AttributeError) as error:
        raise CheckError(f"the schema cannot be applied ({type(error).__name__})") from None


def _get_remaining_seconds() -> float:
    if (remaining_seconds := _deadline.get() - time.process_time()) <= 0:
        raise CheckError("the schema validation timed out")
    return remaining_seconds


@lru_cache(maxsize=256)
def _build_validator(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.jsonschema import specification_with

    schema = schema_keywords.unwrap_schema(json.loads(schema_text))
    if not isinstance(schema.get("$schema", ""), str):
        raise CheckError("`$schema` must be the URI of a draft")
    draft: Any = validators.validator_for(schema, Draft202012Validator)
    try:
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise CheckError(f"{error.json_path}: {error.message:.200}") from None
    subschemas = list(_iter_subschemas(schema, specification_with(draft.ID_OF(draft.META_SCHEMA))))
    schema_keywords.require_constraint(schema)
    for subschema in subschemas:
        schema_keywords.validate_keywords(subschema, draft.VALIDATORS, _build_format_checker().checkers)
        _prepare_subschema(subschema)
    # With both keywords, jsonschema matches property names with `re`, which has no timeout.
    if all(
        any(key in subschema for subschema in subschemas)
        for key in ("patternProperties", "unevaluatedProperties")
    ):
        raise CheckError("use `additionalProperties` with `patternProperties`, not `unevaluatedProperties`")
    return _build_timed_validator_class(draft)(
        schema, registry=Registry(), format_checker=_build_format_checker()
    )


def _iter_subschemas(schema: Any, specification: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for subschema in specification.subresources_of(schema):
            yield from _iter_subschemas(subschema, specification)


def _prepare_subschema(subschema: dict[str, Any]) -> None:
    """Remove `$schema` from `subschema`, and apply OpenAPI's `nullable`.

    Raise CheckError for a remote reference or an unusable pattern.
    """
    # On `$schema`, jsonschema would switch to its own validator for that draft, which has no timeout.
    subschema.pop("$schema", None)
    if subschema.get("nullable") is True and isinstance(subschema.get("type"), str):
        subschema["type"] = [subschema["type"], "null"]
    for key in ("$ref", "$dynamicRef"):
        if isinstance(reference := subschema.get(key), str) and not reference.startswith("#"):
            raise CheckError(f"`{key}` must start with #, since no other schema is ever fetched")
    for pattern in [subschema.get("pattern"), *(subschema.get("patternProperties") or ())]:
        if isinstance(pattern, str):
            compile_pattern(pattern)


@cache
def _build_format_checker() -> Any:
    """Return a checker of a fixed list of formats. jsonschema's default depends on the installed packages."""
    from jsonschema import FormatChecker

    format_checker = FormatChecker(["date", "ipv4", "ipv6", "uuid"])
    for name in _FORMAT_PATTERNS:
        format_checker.checks(name, raises=ValueError)(partial(_matches_format, name))
    return format_checker


def _matches_format(name: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    is_match = re.fullmatch(_FORMAT_PATTERNS[name], value, re.IGNORECASE | re.ASCII) is not None
    return is_match and (name != "date-time" or bool(datetime.fromisoformat(value.upper())))


def _parse_int_or_float(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


@cache
def _build_timed_validator_class(draft: Any) -> Any:
    """Return a validator class that extends `draft` to check the deadline before each keyword."""
    from jsonschema import ValidationError, validators

    def validate_pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not search_with_timeout(pattern, value, _get_remaining_seconds()):
            yield ValidationError("no match")

    def list_matching_names(pattern: str, value: Any) -> list[str]:
        names = value if isinstance(value, dict) else ()
        return [name for name in names if search_with_timeout(pattern, name, _get_remaining_seconds())]

    def validate_pattern_properties(validator: Any, schemas: Any, value: Any, schema: Any) -> Iterator[Any]:
        for pattern, subschema in schemas.items():
            for name in list_matching_names(pattern, value):
                yield from validator.descend(value[name], subschema)

    def validate_additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Any:
        matched_names = [
            name
            for pattern in schema.get("patternProperties", ())
            for name in list_matching_names(pattern, value)
        ]
        expanded_schema = {"properties": {*schema.get("properties", ()), *matched_names}}
        return draft.VALIDATORS["additionalProperties"](validator, allowed, value, expanded_schema)

    # jsonschema's implementation compares every pair of objects, which takes quadratic time.
    def validate_unique_items(validator: Any, is_required: bool, value: Any, schema: Any) -> Iterator[Any]:
        if is_required and isinstance(value, list):
            items = json.loads(json.dumps(value), parse_float=_parse_int_or_float)
            if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
                yield ValidationError("an item is repeated")

    def add_deadline_check(validate_keyword: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: _get_remaining_seconds() and validate_keyword(*arguments)

    overrides = {
        "pattern": validate_pattern,
        "patternProperties": validate_pattern_properties,
        "additionalProperties": validate_additional_properties,
        "uniqueItems": validate_unique_items,
    }
    keywords = {
        name: add_deadline_check(validate_keyword)
        for name, validate_keyword in (draft.VALIDATORS | overrides).items()
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
