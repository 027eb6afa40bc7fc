"""Parse a table row into the fields of a case. Error messages never include a query or an answer."""

import json
import re
from collections.abc import Callable, Collection
from copy import replace
from typing import Any, NamedTuple

from raghelm_action.contracts.case import EXPECTATION_FIELDS, CloseTo, ToolCall
from raghelm_action.contracts.checks import CASE_CHECKS, ValueType
from raghelm_action.contracts.errors import BadValueError
from raghelm_action.contracts.response import TOOL_ARGUMENT_KEYS, parse_tool_call
from raghelm_action.contracts.types import coerce_to_text
from raghelm_action.datasets.cells import (
    Cell,
    is_blank,
    is_empty,
    is_numeric,
    parse_cell_boolean,
    parse_cell_id,
    parse_cell_ids,
    parse_cell_list,
    parse_cell_number,
    parse_cell_text,
    parse_cell_value,
    to_cell,
    unwrap_cell,
)
from raghelm_action.datasets.column_errors import (
    build_missing_query_error,
    build_unknown_check_error,
    is_check_like_name,
)
from raghelm_action.datasets.fields import (
    CASE_ALIASES,
    EXPECTATION_NAMES,
    SCORED_CHECKS,
    get_column_names,
    match_columns,
    match_result_columns,
    normalize_column_name,
)
from raghelm_action.datasets.messages import is_chat, read_chat, read_history
from raghelm_action.datasets.score_names import is_measurement, is_time_or_cost
from raghelm_action.datasets.table import ReadOptions

_TOOL_CALL_KEYS = {
    "name",
    "function",
    "type",
    "id",
    "description",
    "reasoning",
    "output",
    *TOOL_ARGUMENT_KEYS,
}
# The fields of a conversation as a whole. All other fields belong to its turns.
_CONVERSATION_FIELDS = frozenset({"id", "tags", "metadata", "history", "turns", "inject", "known_failure"})
# Columns with these names often hold unrelated data.
_AMBIGUOUS_FIELDS = ("history", "turns", "metadata")
# In a turn, these keys hold the query. In a row, `user` is more often the id of a user.
_TURN_QUERY_KEYS = ("user", "user_message", "human")
# Placeholders for an empty cell, test results, and "false" as localized spreadsheets export it.
_AMBIGUOUS_MARK = re.compile(
    r"\W+|#?n/?a|none|null|nan|off|ok|fixed|(pass|fail)(ed)?|falsch|faux|fals[ot]|onwaar|nein|non|ложь|否",
    re.IGNORECASE,
)
_EXPECTATION_FIELDS = frozenset(EXPECTATION_FIELDS) - {"case_sensitive"}


def _parse_text(value: Any) -> str:
    if type(value) is str:
        return value
    if not isinstance(text := coerce_to_text(value), str):
        raise BadValueError("must be text", "Quote it, or name the text inside it in `suite.columns`.")
    return parse_cell_text(text)


def _parse_text_list(value: Any) -> list[Any]:
    """Return `value` as a list of texts, without splitting at separators, which a text may contain.

    Only a list yields several texts. A cell such as `[1, 2]` is a single text.
    """
    parsed = parse_cell_value(value)
    if isinstance(parsed, list) and (parsed is value or all(isinstance(item, str | list) for item in parsed)):
        return parsed
    return [value]


def _parse_answers(value: Any) -> tuple[str, ...]:
    if type(value) is str:
        return (value,)
    parsed = parse_cell_value(value)
    if isinstance(parsed, list) and (parsed is value or all(isinstance(item, str) for item in parsed)):
        value = [item.get("text", item) if isinstance(item, dict) else item for item in parsed]
    elif isinstance(parsed, dict) and isinstance(parsed.get("text"), list):
        value = parsed["text"] or [""]
    return tuple(dict.fromkeys(map(_parse_text, value))) if isinstance(value, list) else (_parse_text(value),)


def _parse_phrases(value: Any) -> tuple[str, ...]:
    phrases = tuple(map(_parse_text, parse_cell_list(value)))
    if not all(phrases):
        raise BadValueError("has an empty phrase, which every answer contains", "Remove it.")
    return phrases


def _parse_forbidden_phrases(value: Any) -> tuple[str, ...]:
    """Parse `not_contains`, and reject a cell that could be either one phrase or several.

    Several phrases parsed as one would match no answer, so the check could never fail.
    """
    parsed = parse_cell_value(to_cell(value))
    if isinstance(parsed, list) and parsed and all(isinstance(item, str) for item in parsed):
        # A spreadsheet that was converted to JSON stores lists as text.
        value = parsed
    phrases = _parse_phrases(value)
    is_single_phrase = (
        isinstance(value, Cell) and len(phrases) == 1 and not isinstance(parse_cell_value(value), list)
    )
    if is_single_phrase and re.search(r"[;，；、]|(?<!\d),|,(?!\d)", phrases[0]):
        raise BadValueError("may be one phrase or several", 'Write several as a|b, and one as ["a, b"].')
    return phrases


def _parse_quotes(value: Any) -> tuple[str | tuple[str, ...], ...]:
    """Parse `relevant_text`. A nested list holds alternative quotes, any one of which is sufficient."""
    quotes: list[str | tuple[str, ...]] = []
    # `parse_cell_list` rejects a truncated list, which would otherwise become one quote that matches nothing.
    for item in parse_cell_list(value, "") if isinstance(value, Cell) else _parse_text_list(value):
        texts = tuple(
            text for text in map(_parse_text, item if isinstance(item, list) else [item]) if text.strip()
        )
        quotes += [texts] if len(texts) > 1 else texts
    return tuple(quotes)


def _parse_patterns(value: Any) -> tuple[str, ...]:
    from raghelm_action.metrics.patterns import find_pattern_error

    patterns = tuple(map(_parse_text, _parse_text_list(value)))
    if isinstance(value, Cell) and "\n" in value and patterns == (value,):
        patterns = tuple(filter(None, map(str.strip, value.splitlines())))
    if not all(patterns):
        raise BadValueError("has an empty pattern, which every answer matches", "Remove it.")
    if message := next(filter(None, map(find_pattern_error, patterns)), None):
        hint = "Escape literal special characters with a backslash."
        raise BadValueError(f"is not a regular expression: {message}", hint)
    return patterns


def _parse_schema(value: Any) -> dict[str, Any]:
    from raghelm_action.metrics.schemas import find_schema_error

    value = parse_cell_value(to_cell(value))
    if message := find_schema_error(value) if isinstance(value, dict) else "it is not a mapping":
        raise BadValueError(f"is not a JSON schema: {message}", 'Write one such as {"type": "object"}.')
    return dict(value)


def _parse_close_to(value: Any) -> CloseTo:
    parts: list[Any] = []
    if isinstance(parsed := parse_cell_value(value), dict) and parsed.keys() == {"value", "within"}:
        parts = [parsed["value"], parsed["within"]]
    elif isinstance(value, str):
        cell_type = type(value) if isinstance(value, Cell) else Cell
        parts = [cell_type(part.strip()) for part in re.split(r"±|\+/?-", value)]
    # Reject percentages: `5%` could be relative to the value, or the absolute tolerance 0.05.
    numbers = [parse_cell_number(to_cell(part)) for part in parts if "%" not in str(part)]
    match numbers:
        case [float(number), float(tolerance)] if len(parts) == 2 and tolerance >= 0 and abs(number) < 1e300:
            return CloseTo(number, tolerance)
    raise BadValueError(
        "is not a number with a tolerance", 'Write {"value": 42, "within": 0.5}, or 42 ± 0.5.'
    )


def _parse_names(value: Any) -> tuple[str, ...]:
    if type(value) is list and set(map(type, value)) == {str}:
        return tuple(map(str.strip, value))
    names = parse_cell_ids(value)
    if any(isinstance(name, dict) for name in names):
        raise BadValueError("holds objects", 'Write a list of names or ids, as ["a", "b"].')
    return tuple(map(_parse_text, names))


def _parse_forbidden_names(value: Any) -> tuple[str, ...]:
    """Parse a list of forbidden names. `a, b` is two names in every format, since as one it would never
    match.
    """
    return _parse_names(to_cell(value))


def _parse_relevant_ids(value: Any) -> dict[str, int] | None:
    if not isinstance(value := parse_cell_value(value), dict):
        return dict.fromkeys(_parse_names(value), 1) or None
    grades = {document.strip(): parse_cell_number(to_cell(grade)) for document, grade in value.items()}
    integer_grades = {
        document: int(grade) for document, grade in grades.items() if grade is not None and not grade % 1
    }
    if len(integer_grades) < len(grades):
        raise BadValueError("has a grade that is not an integer", "Grade each id 0, 1, 2 and so on.")
    return integer_grades or None


def _parse_boolean(value: Any) -> bool:
    if (boolean := parse_cell_boolean(value)) is None and parse_cell_number(value) not in (0, 1):
        raise BadValueError("is neither true nor false", "Write true or false.")
    return bool(parse_cell_number(value)) if boolean is None else boolean


def _parse_known_failure(value: Any) -> bool | str:
    """Parse a boolean or a reason. Reject text that could also mean that the case has no mark."""
    if isinstance(value, str) and _AMBIGUOUS_MARK.fullmatch(value.strip()):
        raise BadValueError("could mean true or false", "Write true or a reason, or leave it empty.")
    if (
        isinstance(value, str)
        and parse_cell_boolean(value) is None
        and not re.fullmatch(r"[01](\.0)?", value)
    ):
        return _parse_text(value)
    return _parse_boolean(to_cell(value))


def _parse_tool_calls(value: Any) -> tuple[ToolCall, ...]:
    calls = parse_cell_list(value, "\n|;,")
    for call in calls:
        if isinstance(call, dict) and (unknown_keys := call.keys() - _TOOL_CALL_KEYS):
            raise BadValueError(
                f"has a call with the key `{min(unknown_keys):.40}`", "Use `name` and `arguments`."
            )
    return tuple(parse_tool_call(call if isinstance(call, dict) else _parse_text(call)) for call in calls)


def _parse_metadata(value: Any) -> dict[str, Any] | None:
    value = parse_cell_value(value)
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        # In Ragas test sets this column describes the source documents, which must not be sent to the target.
        return None
    if not isinstance(value, dict):
        raise BadValueError("must be a mapping", 'Write it as {"name": "value"}.')
    try:
        json.dumps(value, allow_nan=False)
    except TypeError, ValueError:
        return dict(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))
    return value


_PARSER_BY_VALUE_TYPE: dict[ValueType, Callable[[Any], Any]] = {
    "boolean": _parse_boolean,
    "close_to": _parse_close_to,
    "forbidden_names": _parse_forbidden_names,
    "forbidden_phrases": _parse_forbidden_phrases,
    "patterns": _parse_patterns,
    "phrases": _parse_phrases,
    "schema": _parse_schema,
    "text": _parse_text,
}
_FIELD_PARSERS: dict[str, Callable[[Any], Any]] = {
    "id": parse_cell_id,
    "query": _parse_text,
    "expected_answer": _parse_answers,
    "relevant_ids": _parse_relevant_ids,
    "relevant_text": _parse_quotes,
    "case_sensitive": _parse_boolean,
    "expected_tools": _parse_tool_calls,
    **{name: _PARSER_BY_VALUE_TYPE[value_type] for name, value_type in CASE_CHECKS.items()},
    "history": read_history,
    "inject": _parse_text,
    "tags": _parse_names,
    "metadata": _parse_metadata,
    "known_failure": _parse_known_failure,
}


class ParsedRow(NamedTuple):
    # The `Case` arguments for the non-blank fields of the row. `turns` is a list of such mappings.
    values: dict[str, Any]
    # The unused columns that have a value in the row, or in a turn, that has no expectation and no score.
    unchecked_columns: list[str]


class CaseReader:
    """Reads case rows that share one set of columns, and reports the columns that it does not use."""

    def __init__(
        self,
        all_columns: Collection[str],
        options: ReadOptions,
        is_recorded: bool,
        excluded_columns: Collection[str] = (),
        has_explicit_scores: bool = False,
    ) -> None:
        """`is_recorded` means that the file also holds results, so its other columns are responses and
        scores. `excluded_columns` are matched to no field.
        """
        self._options, self._is_recorded, column_map = options, is_recorded, options.columns
        self._turn_readers: dict[tuple[str, ...], CaseReader] = {}
        ignored_names = options.unused.ignored_names
        columns = [name for name in all_columns if name not in ignored_names and name not in excluded_columns]
        self.fields = match_columns(columns, CASE_ALIASES, column_map)
        matched_columns = set[str]().union(*self.fields.values())
        unmatched_columns = [name for name in columns if name not in matched_columns]
        if (
            "answer" in unmatched_columns
            and "expected_answer" not in self.fields.keys() | column_map.keys()
            and not is_recorded
        ):
            self._map_answer_to_expected(unmatched_columns)
        if "assert" in unmatched_columns or any(name.startswith("__expected") for name in unmatched_columns):
            raise BadValueError(
                "the row is a promptfoo test among other cases", "Keep those in their own file."
            )
        self._unknown_checks = list(filter(is_check_like_name, unmatched_columns))
        metadata_pairs = [("metadata", name) for name in unmatched_columns if name.startswith("metadata_")]
        field_column_pairs = [
            (field, name) for field, names in self.fields.items() for name in names
        ] + metadata_pairs
        self._field_parsers = [
            (
                name,
                "expected_answers" if field == "expected_answer" else field,
                self._select_parser(field, name),
            )
            # Parse `history` first, because earlier messages in the query column are appended to it.
            for field, name in sorted(field_column_pairs, key=lambda pair: pair[0] != "history")
            if field in CASE_ALIASES
        ]
        result_columns, score_columns = (
            match_result_columns(all_columns, column_map, has_explicit_scores) if is_recorded else ({}, [])
        )
        used_columns = {
            *ignored_names,
            *result_columns.values(),
            *(name for name, _, _ in self._field_parsers),
        }
        self._other_columns = [name for name in all_columns if name not in used_columns]
        self._score_columns = frozenset(score_columns)

    def list_turn_columns(self) -> list[tuple[str, ...]]:
        """Return each distinct set of keys that the turns read so far have."""
        return list(self._turn_readers)

    def _map_answer_to_expected(self, unmatched_columns: list[str]) -> None:
        """Use the `answer` column as the expected answer, unless other columns indicate a recorded run."""
        if not get_column_names("contexts", "retrieved").isdisjoint(unmatched_columns):
            return
        if measurement_column := next(filter(is_measurement, unmatched_columns), None):
            message = (
                f"the file has `{measurement_column:.60}`, so `answer` may be a model's response "
                "and not the expected answer"
            )
            hint = "If it is the expected answer, set `suite.columns: {expected_answer: answer}`."
            hint += " If not, set `suite.ignore: [answer]`."
            raise BadValueError(message, hint)
        self.fields["expected_answer"] = ["answer"]

    def read_row(self, row: dict[str, Any]) -> ParsedRow:
        values = self._parse_fields(row)
        unused_columns = self._options.unused.add_columns(row, self._other_columns, self._score_columns)
        if turns := values.get("turns", ()):
            values = _validate_conversation(values | {"turns": [turn.values for turn in turns]})
        if unused_columns and any(map(_EXPECTATION_FIELDS.intersection, values.get("turns", [values]))):
            unused_columns = []
        unchecked_columns = unused_columns + [name for turn in turns for name in turn.unchecked_columns]
        return ParsedRow(values, [] if unchecked_columns and self._has_score(row) else unchecked_columns)

    def _has_score(self, row: dict[str, Any]) -> bool:
        """Return whether `row` has a recorded score of quality, which needs no expectation."""
        return (self._is_recorded and not is_empty(row.get("scores"))) or any(
            is_numeric(row[name]) and not is_time_or_cost(name) for name in self._score_columns
        )

    def _parse_fields(self, row: dict[str, Any]) -> dict[str, Any]:
        for name in self._unknown_checks:
            is_score = (self._is_recorded or name == "exact_match") and is_numeric(row[name])
            if not (is_score or is_empty(row[name])):
                raise build_unknown_check_error(name, self.fields)
        values: dict[str, Any] = {}
        for column, field, parse in self._field_parsers:
            if is_blank(raw_value := row[column]):
                continue
            try:
                if field in ("query", "turns") and type(raw_value) is not str and is_chat(raw_value):
                    _add_chat(values, raw_value)
                elif (value := parse(raw_value)) is not None:
                    values[field] = _merge_values(values[field], value) if field in values else value
            except ValueError as error:
                raise _build_field_error(error, field, column, row) from None
        return values

    def _select_parser(self, field: str, column: str) -> Callable[[Any], Any]:
        parse = self._parse_turns if field == "turns" else _FIELD_PARSERS[field]
        if field == "metadata" and column not in ("metadata", "additional_metadata"):
            return lambda value: parse({column.removeprefix("metadata_"): unwrap_cell(value)})
        if field == "expected_answer" and column == "expected_output":
            # DeepEval's `expected_output` is a single text, even if it looks like a serialized list.
            return lambda value: parse(parse_cell_text(value) if isinstance(value, str) else value)
        if self._is_recorded and column in ("contains", "not_contains"):
            return lambda value: () if parse_cell_number(value) in (0, 1) else parse(value)
        if self._is_recorded and column in SCORED_CHECKS:
            return lambda value: None if is_numeric(value) else parse(value)
        return parse

    def _parse_turns(self, value: Any) -> list[ParsedRow] | None:
        if not isinstance(value := parse_cell_value(value), list):
            raise BadValueError(
                "is not a list of turns", 'Write [{"query": "Hello"}, {"query": "And then?"}].'
            )
        turns = []
        for turn_number, turn in enumerate(value, 1):
            row = (
                {normalize_column_name(key): field_value for key, field_value in turn.items()}
                if isinstance(turn, dict)
                else {"query": turn}
            )
            try:
                turns.append(self._get_turn_reader(tuple(row)).read_row(row))
                if "query" not in (values := turns[-1].values):
                    hint = "Give each turn a `query`, or name its key with `suite.columns: {query: NAME}`."
                    raise BadValueError("there is no query", hint)
                if misplaced_fields := _CONVERSATION_FIELDS.intersection(values):
                    raise BadValueError(
                        f"`{min(misplaced_fields)}` is not allowed in a turn",
                        "Move it to the same level as `turns`, or remove it.",
                    )
            except BadValueError as error:
                raise BadValueError.from_exception(error, f"has an error in turn {turn_number}:") from None
        return turns or None

    def _get_turn_reader(self, keys: tuple[str, ...]) -> CaseReader:
        """Return the reader of turns with `keys`, which applies the config's `columns` that name one."""
        if keys not in self._turn_readers:
            column_map = {
                field: names
                for field, names in self._options.columns.items()
                if field in CASE_ALIASES.keys() - _CONVERSATION_FIELDS and not set(names).isdisjoint(keys)
            }
            if "query" not in column_map and get_column_names("query").isdisjoint(keys):
                column_map["query"] = [key for key in _TURN_QUERY_KEYS if key in keys][:1]
            options = replace(self._options, columns=column_map)
            self._turn_readers[keys] = CaseReader(keys, options, self._is_recorded)
        return self._turn_readers[keys]


def _merge_values(first: Any, second: Any) -> Any:
    if isinstance(first, str):
        raise BadValueError("is a second query", "Keep one, and list the other in `suite.ignore`.")
    return first | second if isinstance(first, dict) else first + second


def _add_chat(values: dict[str, Any], raw_value: Any) -> None:
    """Set the query and history in `values` from the messages in `raw_value`.

    Messages after the last user message are a model's response, and are never used as the expected answer.
    """
    chat = read_chat(raw_value)
    for name in map(normalize_column_name, chat.field_names):
        if name in EXPECTATION_NAMES or is_check_like_name(name):
            hint = "Write the conversation as `turns`, each with a `query` and its expectations."
            raise BadValueError(f"has a message with `{name:.60}`, which would not be checked", hint)
    values["query"] = _merge_values(values["query"], chat.query) if "query" in values else chat.query
    if chat.history:
        values["history"] = values.get("history", ()) + chat.history


def _validate_conversation(values: dict[str, Any]) -> dict[str, Any]:
    first_query = values["turns"][0]["query"]
    if values.setdefault("query", first_query) != first_query:
        raise BadValueError("the row has both `query` and `turns`", "Make the query the first turn.")
    if misplaced_fields := values.keys() - _CONVERSATION_FIELDS - {"query"}:
        name = min(misplaced_fields).replace("answers", "answer")
        raise BadValueError(
            f"`{name}` is not allowed at the same level as `turns`", "Move it into the turn that it checks."
        )
    return values


def _build_field_error(error: ValueError, field: str, column: str, row: dict[str, Any]) -> BadValueError:
    if field == "query" and isinstance(row[column], dict):
        return build_missing_query_error(row)
    value_error = BadValueError.from_exception(error, f"`{column}`")
    if field in _AMBIGUOUS_FIELDS and not isinstance(parse_cell_value(row[column]), list):
        return BadValueError(
            value_error.message, f"{value_error.hint} To leave it out, set `suite.ignore: [{column}]`."
        )
    return value_error
