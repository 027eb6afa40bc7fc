"""Accounts for every keyword of a user's JSON schema, since a validator ignores those it cannot use."""

from collections.abc import Collection
from typing import Any

from raghelm_action.metrics.metric import CheckError

# The keys under which providers' response formats and tool definitions hold a schema, and their other keys.
_WRAPPER_KEYS = ("json_schema", "schema", "format", "function", "parameters", "input_schema")
_WRAPPER_ATTRIBUTES = frozenset({"type", "name", "description", "strict"})
# These constrain nothing. The last row is of OpenAPI and of providers' dialects.
_ANNOTATIONS = frozenset(
    {
        "$schema",
        "$id",
        "id",
        "$anchor",
        "$dynamicAnchor",
        "$recursiveAnchor",
        "$comment",
        "$defs",
        "definitions",
    }
    | {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"contentEncoding", "contentMediaType"}
    | {"discriminator", "example", "nullable", "propertyOrdering"}
)
# OpenAPI's formats name a storage type, and do not describe a value.
_ANNOTATION_FORMATS = frozenset({"int32", "int64", "float", "double", "byte", "binary", "password"})
# Maps a keyword to the one that applies it.
_DEPENDENT_KEYWORDS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_KEYWORDS_BY_TYPES = {
    ("object",): "properties required patternProperties minProperties maxProperties",
    ("array",): "items prefixItems contains minItems maxItems uniqueItems",
    ("string",): "pattern minLength maxLength",
    ("number", "integer"): "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
_TYPES_BY_KEYWORD = {name: types for types, names in _KEYWORDS_BY_TYPES.items() for name in names.split()}


def unwrap_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema inside `schema` if that is a provider's response format or tool definition."""
    other_keys = list(schema.keys() - _WRAPPER_ATTRIBUTES)
    is_wrapper = (
        len(other_keys) == 1
        and other_keys[0] in _WRAPPER_KEYS
        and isinstance(schema[other_keys[0]], dict)
        and schema.get("type") in (None, "json_schema", "function")
    )
    return unwrap_schema(schema[other_keys[0]]) if is_wrapper else schema


def require_constraint(schema: dict[str, Any]) -> None:
    """Raise CheckError if `schema` has only annotations, as the field list `{title: string}` does."""
    if schema and schema.keys() <= _ANNOTATIONS:
        raise CheckError("it accepts any JSON; list fields under `properties` and `required`")


def validate_keywords(subschema: dict[str, Any], keywords: Collection[str], formats: Collection[str]) -> None:
    """Raise CheckError for a keyword of `subschema` that is not applied, given `keywords` and `formats`."""
    raw_types = subschema.get("type", [])
    declared_types = raw_types if isinstance(raw_types, list) else [raw_types]
    for name in subschema:
        if name in _ANNOTATIONS or name.startswith("x-"):
            continue
        if parent := _DEPENDENT_KEYWORDS.get(name):
            if parent not in subschema or parent not in keywords:
                raise CheckError(f"`{name}` has no effect without `{parent}`")
        elif name not in keywords:
            raise CheckError(f"`{name}` is not a keyword of its draft{_suggest_keyword(name, keywords)}")
        # Drafts before 2019-09, which lack `dependentRequired`, ignore the siblings of a reference.
        elif name != "$ref" and "$ref" in subschema and "dependentRequired" not in keywords:
            raise CheckError(f"its draft ignores `{name}` beside `$ref`; put both in `allOf`")
        elif declared_types and not any(
            type_name in declared_types for type_name in _TYPES_BY_KEYWORD.get(name, declared_types)
        ):
            raise CheckError(f"`{name}` has no effect on the type {subschema['type']}")
    if "format" in subschema and subschema["format"] not in {*formats, *_ANNOTATION_FORMATS}:
        alternatives = ", ".join(sorted(formats))
        raise CheckError(f"the format `{subschema['format']}` is unknown; use `pattern`, or {alternatives}")


def _suggest_keyword(name: str, keywords: Collection[str]) -> str:
    from difflib import get_close_matches

    close_matches = get_close_matches(name, [*keywords, *_ANNOTATIONS], n=1, cutoff=0.75)
    return f"; write `{close_matches[0]}`" if close_matches else "; put a field under `properties`"


def has_implied_type(schema: dict[str, Any], value: object) -> bool:
    """Return False if `schema` lists fields and no `type`, and `value` is no object, so that none applies."""
    return isinstance(value, dict) or "type" in schema or schema.keys().isdisjoint(("properties", "required"))
