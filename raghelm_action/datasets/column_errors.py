"""Errors about a file's columns. Each hint names the setting that fixes the error."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache
from typing import Any

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.cells import parse_cell_value
from raghelm_action.datasets.fields import (
    CASE_ALIASES,
    STANDARD_NAMES,
    get_column_names,
    get_raw_name,
    normalize_column_name,
)

_FIELD_BY_NAME = {
    name: field
    for field in CASE_ALIASES.keys() - {"id", "query", "turns"}
    for name in get_column_names(field)
}
# The standard names, and other tools' columns and common words that resemble one but are not misspellings.
_NON_CHECK_NAMES = STANDARD_NAMES | {
    "context",
    "content",
    "rubrics",
    "matched",
    "declined",
    "story",
    "targets",
}
# If the field's own column is present too, these aliases stay unmatched, but they still contain a check.
_NON_CHECK_NAMES -= get_column_names("contains", "not_contains", "expected_tools") - CASE_ALIASES.keys()
_NOTE_COLUMN = re.compile(r"metadata_.*|.*_(by|url|link|page|notes?|comments?|count|date)")
_NEGATION_WORDS = "(not|no|non|never|forbidden|banned|excluded?s?|unexpected|disallowed|must_not|should_not)"
_REQUIREMENT_WORDS = "(expect|expected|expects|required|must|should)"
_REFERENCE_WORDS = "(expected|relevant|gold)"
_PHRASE_WORDS = r"(i?contains?|includes?|mention|say|words|keywords|phrases|terms|(sub)?strings?)"
# Patterns for common names of checks, each with the field to use, or "" if none exists. The first match wins.
_CHECK_NAME_PATTERNS = (
    ("not_retrieved", rf"(irrelevant|{_NEGATION_WORDS}_?relevant).*"),
    ("not_retrieved", rf"{_NEGATION_WORDS}_(\w+_)?(ids|docs|documents|sources|retriev\w+)"),
    ("forbidden_tools", rf"{_NEGATION_WORDS}_(\w+_)?(tools?|calls?)"),
    ("not_matches", rf"{_NEGATION_WORDS}_(match\w*|regexp?(es)?|patterns?)"),
    ("not_contains", rf"{_NEGATION_WORDS}_{_PHRASE_WORDS}(_any)?|contains_none|forbidden|banned|excludes"),
    ("", r"(not|forbidden|banned|must_not|should_not)_.*"),
    ("matches", rf"({_REQUIREMENT_WORDS}_)?(regexp?(es)?|patterns?)|{_REQUIREMENT_WORDS}_match(es)?"),
    ("contains_any", rf"({_REQUIREMENT_WORDS}_)?(i?contains?|includes?)_(any|one)\w*|any_of|one_of"),
    ("contains", rf"icontains|includes|i?contains_all|{_REQUIREMENT_WORDS}_{_PHRASE_WORDS}"),
    ("json_schema", rf"(({_REQUIREMENT_WORDS}|output|response|answer)_(json_)?)?schema"),
    ("declines", rf"{_REQUIREMENT_WORDS}_(refus|declin|abstain)\w*|is_refusal|refuses"),
    ("relevant_ids", rf"{_REFERENCE_WORDS}_(sources?|(doc|document|chunk|source)(_id)?s?|citations|files)"),
    ("relevant_text", rf"{_REFERENCE_WORDS}_(contexts?|passages|quotes|texts)"),
    ("rubric", r"llm_rubric|expected_(facts|behaviou?r)"),
    ("expected_answer", r"equals|exact_match|expected_(result|value|text)"),
    ("expected_answer", r"(expected_answer|ground_truth|reference_answer)_?\d+"),
    ("", r"(must|should)_.*|expect|expectations?|asserts|assertions?|checks?"),
    ("", r"(is|contains|valid|expected)_json|(starts|ends)_?with|(max|min)_(length|words|chars|latency\w*)"),
)
_MAX_LISTED_NAMES = 12


def is_check_like_name(name: str) -> bool:
    """Return whether the unknown column `name` appears to be a check.

    Such a column is an error, whereas any other unknown column is only listed as unused.
    """
    return _guess_intended_field(name) is not None


def build_unknown_check_error(name: str, present_fields: Collection[str]) -> BadValueError:
    """Return the error for the check-like column `name`. `present_fields` lists the row's fields."""
    ignore_hint = f"If it is not a check, set `suite.ignore: [{name:.60}]`."
    if not (field := _guess_intended_field(name)):
        hint = "Write it as one of the fields of a case, or as a scorer."
    elif field in present_fields:
        hint = f"Move its values into `{field}`."
    else:
        hint = f"Did you mean '{field}'? Rename it, or set `suite.columns: {{{field}: {name:.60}}}`."
    return BadValueError(f"unknown field `{name:.60}`", f"{hint} {ignore_hint}")


@lru_cache(maxsize=4096)
def _guess_intended_field(name: str) -> str | None:
    """Return the field that the column `name` probably means, "" for an unsupported check, or None."""
    if name in _NON_CHECK_NAMES or _NOTE_COLUMN.fullmatch(name):
        return None
    for field, pattern in _CHECK_NAME_PATTERNS:
        if re.fullmatch(pattern, name):
            return field
    close_matches = get_close_matches(name, _FIELD_BY_NAME, n=3, cutoff=0.75)
    return next(
        (_FIELD_BY_NAME[valid_name] for valid_name in close_matches if _is_misspelling(name, valid_name)),
        None,
    )


def _is_misspelling(name: str, valid_name: str) -> bool:
    """Return whether `name` is a misspelling of `valid_name`.

    Words are compared one by one, because `expected_tone` resembles `expected_tools` only in the shared word.
    """
    words, valid_words = name.split("_"), valid_name.split("_")
    if len(words) != len(valid_words):
        return "".join(words).rstrip("s") == "".join(valid_words).rstrip("s")
    pairs = zip(words, valid_words, strict=True)
    return all(
        sorted(word) == sorted(valid_word) or SequenceMatcher(None, word, valid_word).ratio() >= 0.8
        for word, valid_word in pairs
    )


def build_missing_query_error(row: Mapping[str, Any]) -> BadValueError:
    if "scenario" in row:
        hint = "Add the user's messages as `turns`, since raghelm does not simulate the user."
        return BadValueError("the conversation has a scenario and no turns", hint)
    paths = list(_iter_nested_paths(row))
    path_by_field = {
        field: next(
            (path for path, leaf_name in paths if leaf_name in get_column_names(field) | extra_names), None
        )
        for field, extra_names in (("query", set()), ("expected_answer", {"answer"}))
    }
    list_path, has_index, _ = (path_by_field["query"] or "").partition("[")
    if has_index and isinstance(items := parse_cell_value(row.get(list_path)), list) and len(items) > 1:
        hint = "If they are a conversation, write them as `turns`. If not, give each its own row."
        return BadValueError(f"the row has no query, and `{list_path}` has several", hint)
    if path_by_field["query"]:
        columns = ", ".join(
            f"{field}: {_quote_for_yaml(path)}" for field, path in path_by_field.items() if path
        )
        return BadValueError(
            "the row's query is inside another field", f"Set `suite.columns: {{{columns}}}`."
        )
    hint = "Name a column `query`, or choose one with `suite.columns: {query: NAME}`."
    names = _format_short_names(row)
    return BadValueError(f"the row has no query{f', only {names}' if names else ''}", hint)


def require_columns(column_map: Mapping[str, Sequence[str]], rows: Collection[Mapping[str, Any]]) -> None:
    """Raise BadValueError if `column_map` names a missing column, which would silently drop its field.

    `rows` holds one sample row for each distinct set of columns.
    """
    for field, mapped_columns in column_map.items():
        for name in mapped_columns:
            if rows and not any(name in row for row in rows):
                raw_name = get_raw_name(name)
                choices = {path: leaf_name for row in rows for path, leaf_name in _iter_nested_paths(row)}
                choices |= {key: key for row in rows for key in row if not isinstance(row[key], dict)}
                close_matches = get_close_matches(raw_name.lower(), choices, n=1, cutoff=0.5)
                hint = (
                    f"Did you mean '{close_matches[0]}'?"
                    if close_matches
                    else f"Use one of {_format_short_names(choices)}."
                )
                raise BadValueError(f"`columns.{field}` names `{raw_name}`, which the file lacks", hint)


def _iter_nested_paths(value: Any, path: str = "", leaf_name: str = "") -> Iterator[tuple[str, str]]:
    """Yield a JMESPath expression for each nested value, with the normalized name of its last key.

    A `content` or `text` key below a standard name keeps that standard name.
    """
    if isinstance(value := parse_cell_value(value), Mapping):
        for key, child in value.items():
            if re.fullmatch(r"[A-Za-z_]\w{0,40}", key, re.ASCII):
                name = normalize_column_name(key)
                is_wrapper = leaf_name in STANDARD_NAMES and name in ("content", "text")
                yield from _iter_nested_paths(
                    child, f"{path}.{key}" if path else key, leaf_name if is_wrapper else name
                )
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from _iter_nested_paths(value[0], f"{path}[0]", leaf_name)
    elif "." in path:
        yield path, leaf_name


def _quote_for_yaml(path: str) -> str:
    return json.dumps(path) if "[" in path else path


def _format_short_names(names: Collection[str]) -> str:
    """Format the short `names` as a list. Long names may be user text from a file with no header."""
    short_names = [name for name in names if len(name) <= 24 and name.count("_") < 3]
    return ", ".join(f"`{name}`" for name in short_names[:_MAX_LISTED_NAMES])
