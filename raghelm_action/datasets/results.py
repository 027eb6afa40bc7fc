"""Replay a table of recorded results as the responses to a suite's cases."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import replace
from itertools import chain
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import BadValueError, CallError
from raghelm_action.contracts.manifest import RecordedResults, ScoreScale
from raghelm_action.contracts.response import (
    Response,
    merge_turn_responses,
    normalize_score_name,
    parse_finite_number,
    parse_response,
)
from raghelm_action.datasets.cells import (
    Cell,
    is_blank,
    parse_cell_boolean,
    parse_cell_id,
    parse_cell_ids,
    parse_cell_list,
    parse_cell_number,
    parse_cell_value,
    to_cell,
    unwrap_cell,
)
from raghelm_action.datasets.column_errors import require_columns
from raghelm_action.datasets.fields import (
    get_raw_name,
    match_result_columns,
    normalize_column_name,
)
from raghelm_action.datasets.joining import CaseIndex, RowKey
from raghelm_action.datasets.messages import is_chat, read_chat, read_history
from raghelm_action.datasets.records import build_file_error, build_row_error
from raghelm_action.datasets.score_names import COSINE_SCORE_NAMES, get_default_scale
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.source import SourceFile, hash_file
from raghelm_action.scanning.redaction import is_publishable

MAX_TRIALS = 100
_OUTPUT_FIELDS = ("answer", "retrieved", "contexts", "tool_calls")
_NO_ERROR_VALUES = ("false", "no", "0", "0.0", "none", "null", "nan", "n/a", "na", "-")
_NUMERIC_FIELDS = ("steps", "input_tokens", "output_tokens", "cost_usd", "latency_ms", "ttft_ms")
_HEADER_SYMBOLS = str.maketrans("", "", "%?!*$^")


class TableRecording:
    def __init__(
        self,
        file: SourceFile,
        table: Table,
        options: ReadOptions,
        cases: Sequence[Case],
        cases_by_row: Mapping[int, Case] | None,
        on_replayed: Callable[[], None],
    ) -> None:
        """If `file` is also the suite, `cases_by_row` maps each row number to its case."""
        self._file, self._table, self._options, self._on_replayed = file, table, options, on_replayed
        self._case_index, self._cases_by_row = CaseIndex(cases), cases_by_row
        rows = iter(table.rows)
        if (first_record := next(rows, None)) is None:
            raise file.build_error(None, "the file holds no results", "Check the step that writes it.")
        self._rows = chain([first_record], rows)
        self.source = RecordedResults(path=file.name, format=table.format, sha256=hash_file(file.path))
        default_scales = {
            str(column): scale for column in first_record[1] if (scale := get_default_scale(column))
        }
        self.scales: Mapping[str, ScoreScale] = table.scales | default_scales

    def replay(self, cases: Sequence[Case]) -> Iterator[tuple[Case, int, Response | CallError]]:
        requested_cases = {case.id: case for case in cases}
        readers: dict[tuple[str, ...], ResultReader] = {}
        sample_rows, unmatched_count = [], 0
        # Maps each trial label to its trial number and to the line or row number of each of its cases.
        trials: dict[str | None, tuple[int, dict[str, int]]] = {}
        for row_number, (line, row) in enumerate(self._rows, 1):
            if all(map(is_blank, row.values())):
                continue
            try:
                if (reader := readers.get(keys := tuple(row))) is None:
                    reader = readers[keys] = ResultReader(
                        keys, self._options, self._table.has_explicit_scores
                    )
                    sample_rows.append(row)
                if self._cases_by_row is None:
                    reader.report_unused_columns(row)
                    case = self._case_index.find_case(reader.read_key(row))
                    unmatched_count += case is None
                else:
                    case = self._cases_by_row.get(row_number)
                if case is None:
                    continue
                trial_number, location_by_case_id = trials.setdefault(
                    reader.read_trial_label(row), (len(trials) + 1, {})
                )
                _validate_new_result(case, location_by_case_id, trial_number, "line" if line else "row")
                location_by_case_id[case.id] = line or row_number
                outcome = reader.read_outcome(row, case) if case.id in requested_cases else None
            except ValueError as error:
                raise build_row_error(self._file, line, row_number, error) from None
            if self._table.format == "traces" and isinstance(outcome, Response):
                outcome = _require_tool_arguments(case, outcome)
            if outcome is not None:
                yield requested_cases[case.id], trial_number, outcome
        try:
            require_columns(self._options.columns, sample_rows)
            if "pass" not in self._options.columns and any("pass" in row for row in sample_rows):
                _validate_pass_column(
                    {
                        trial_label: location_by_case_id
                        for trial_label, (_, location_by_case_id) in trials.items()
                    }
                )
        except ValueError as error:
            raise build_file_error(self._file, error) from None
        self._options.unused.add_unmatched_rows(unmatched_count)
        self._on_replayed()


def _require_tool_arguments(case: Case, response: Response) -> Response | CallError:
    """Return `response`, or an error if `case` expects arguments for a call whose trace recorded none."""
    names = {call.name for call in case.expected_tools or () if call.arguments}
    if any(call.name in names and call.arguments is None for call in response.tool_calls or ()):
        return CallError("missing_field", "the trace does not record the arguments of an expected tool call")
    return response


def _validate_new_result(
    case: Case, location_by_case_id: dict[str, int], trial_number: int, location_unit: str
) -> None:
    if case.id in location_by_case_id:
        message = f"case '{case.id}' already has a result, at {location_unit} {location_by_case_id[case.id]}"
        raise BadValueError(message, "Remove one, or number repeated runs in a `trial` column.")
    if trial_number > MAX_TRIALS:
        hint = "If that column holds something else, set `results.columns: {pass: []}`."
        raise BadValueError(f"the file has more than {MAX_TRIALS} passes", hint)


def _validate_pass_column(trials: dict[str | None, dict[str, int]]) -> None:
    """Raise BadValueError if the `pass` column appears to hold 0/1 verdicts instead of trial numbers."""
    if trials.keys() == {"0", "1"} and trials["0"].keys().isdisjoint(trials["1"]):
        message = "`pass` is 0 or 1 and no case has both, so it may be a verdict and not the number of a pass"
        raise BadValueError(message, "If so, set `results.columns: {pass: []}` and gate `scores.pass`.")


def _parse_numeric_field(value: Any) -> Any:
    """Return `value` as a number if it is one, and otherwise unchanged, for `parse_response` to reject."""
    return value if (number := parse_cell_number(to_cell(value))) is None else number


def _parse_retrieved(value: Any) -> Any:
    return parse_cell_ids(value) if isinstance(value, Cell) else value


def _parse_scores(value: Any) -> Any:
    if not isinstance(value := parse_cell_value(value), dict):
        return value
    return {name: float(score) if isinstance(score, bool) else score for name, score in value.items()}


_FIELD_PARSERS: dict[str, Callable[[Any], Any]] = {
    "answer": unwrap_cell,
    "retrieved": _parse_retrieved,
    "contexts": lambda value: parse_cell_list(value, "|"),
    "citations": _parse_retrieved,
    "tool_calls": lambda value: parse_cell_list(value, "\n|;,"),
    "usage": parse_cell_value,
    "scores": _parse_scores,
    "revision": parse_cell_id,
    **dict.fromkeys(_NUMERIC_FIELDS, _parse_numeric_field),
}


class ResultReader:
    """Reads result rows that share one set of columns."""

    def __init__(self, columns: Collection[str], options: ReadOptions, has_explicit_scores: bool) -> None:
        self._options = options
        self._columns, score_columns = match_result_columns(columns, options.columns, has_explicit_scores)
        self._score_names = {name: name.removeprefix("scores_") for name in score_columns}
        self._other_columns = [name for name in columns if name not in self._columns.values()]
        self._unpublishable_names = {
            name: text
            for column, name in self._score_names.items()
            if (text := _get_unpublishable_name(column))
        }
        self._field_parsers = [
            (field, name, _FIELD_PARSERS[field])
            for field, name in self._columns.items()
            if field in _FIELD_PARSERS
        ]

    def report_unused_columns(self, row: dict[str, Any]) -> None:
        self._options.unused.add_columns(row, self._other_columns, self._score_names)

    def read_key(self, row: dict[str, Any]) -> RowKey:
        raw_id, query, history, turns = (
            self._get_field(row, field) for field in ("id", "query", "history", "turns")
        )
        # A `history` that is not a list of messages is an unrelated column, and is not used for matching.
        history = (
            _parse_column("history", read_history, history)
            if isinstance(parse_cell_value(history), list)
            else ()
        )
        if chat := self._find_chat(row):
            history, query, *_ = _parse_column("query", read_chat, chat)
        elif (
            raw_id is None and query is None and isinstance(turns := parse_cell_value(turns), list) and turns
        ):
            reader, first_turn = self._prepare_turn(turns[0])
            query = reader.read_key(first_turn).query
        if raw_id is None and query is None:
            hint = "Add one, or map it in `results.columns`."
            raise BadValueError("the row has neither an id nor a query", hint)
        raw_id = None if raw_id is None else _parse_column("id", parse_cell_id, raw_id)
        return RowKey(raw_id, None if query is None else str(query), history)

    def read_trial_label(self, row: dict[str, Any]) -> str | None:
        """Return the label of the trial that `row` belongs to, or None if `pass` is blank or a boolean."""
        trial_label = self._get_field(row, "pass")
        return (
            None
            if trial_label is None or parse_cell_boolean(trial_label) is not None
            else str(_parse_column("pass", parse_cell_id, trial_label))
        )

    def read_outcome(self, row: dict[str, Any], case: Case) -> Response | CallError:
        error = self._get_field(row, "error")
        if error and str(error).lower() not in _NO_ERROR_VALUES:
            return CallError("target_error", str(error))
        try:
            return self._read_conversation(row) if case.turns else self._read_response(row)
        except CallError as call_error:
            return call_error

    def _get_field(self, row: dict[str, Any], field: str) -> Any:
        value = row.get(self._columns.get(field, ""))
        return None if is_blank(value) else value

    def _find_chat(self, row: dict[str, Any]) -> Any:
        """Return the list of messages in `row`, or None if it has none."""
        values = (row.get(self._columns.get(field, "")) for field in ("query", "turns"))
        return next((value for value in values if value and type(value) is not str and is_chat(value)), None)

    def _prepare_turn(self, turn: Any) -> tuple[ResultReader, dict[str, Any]]:
        row = (
            {normalize_column_name(key): value for key, value in turn.items()}
            if isinstance(turn, dict)
            else {"query": turn}
        )
        return ResultReader(row, replace(self._options, columns={}), False), row

    def _read_conversation(self, row: dict[str, Any]) -> Response:
        chat = self._find_chat(row)
        turns = read_chat(chat).replies if chat else parse_cell_value(self._get_field(row, "turns"))
        if not turns or not isinstance(turns, list):
            raise CallError("missing_field", "the case is a conversation, and its row has no `turns`")
        responses = [reader._read_response(turn) for reader, turn in map(self._prepare_turn, turns)]
        for response in responses:
            # The scores of the row apply to the conversation as a whole.
            self._add_scores(response, row)
        return merge_turn_responses(responses)

    def _read_response(self, row: dict[str, Any]) -> Response:
        raw_response = {
            field: _parse_column(name, parse, value)
            for field, name, parse in self._field_parsers
            if (value := row[name]) is not None and value == value
        }
        if "answer" not in raw_response and (chat := self._find_chat(row)):
            replies = read_chat(chat).replies
            # Ragas specifies the expected tool calls for the conversation as a whole.
            tool_calls = [call for reply in replies for call in reply.get("tool_calls", ())]
            raw_response = replies[-1] | ({"tool_calls": tool_calls} if replies[-1] else {}) | raw_response
        if "answer" in self._columns and raw_response.keys().isdisjoint((*_OUTPUT_FIELDS, "scores")):
            # A tool that scores a failed call as 0 would otherwise hide the failure.
            raise CallError("missing_field", "the row has no response")
        if "input_tokens" in raw_response or "output_tokens" in raw_response:
            raw_response["usage"] = {
                name: raw_response.get(name) for name in ("input_tokens", "output_tokens")
            }
        if raw_response.get("contexts") and isinstance(raw_response["contexts"][0], dict):
            _convert_contexts_to_passages(raw_response)
        response = parse_response(raw_response) if raw_response else Response()
        self._add_scores(response, row)
        if not raw_response and not response.scores:
            raise CallError("missing_field", "the row has no response or score")
        return response

    def _add_scores(self, response: Response, row: dict[str, Any]) -> None:
        unpublishable_names = self._unpublishable_names
        if isinstance(explicit_scores := _parse_scores(row.get("scores")), dict):
            response.scores = parse_response({"scores": explicit_scores}).scores | response.scores
            unpublishable_names = unpublishable_names | {
                normalize_score_name(name): text
                for name in explicit_scores
                if (text := _get_unpublishable_name(name))
            }
        for column, name in self._score_names.items():
            is_trial_number = column == self._columns.get("pass") and parse_cell_boolean(row[column]) is None
            if (
                not is_trial_number
                and (number := _parse_column(column, parse_cell_number, row[column])) is not None
            ):
                response.scores.setdefault(name, parse_finite_number(number))
        for name in COSINE_SCORE_NAMES.intersection(response.scores).difference(
            self._options.scaled_score_names
        ):
            if -1 <= (response.scores[name] or 0) < 0:
                response.scores[name] = 0.0
        if unpublishable_names:
            response.written_names = (response.written_names or {}) | unpublishable_names


def _convert_contexts_to_passages(raw_response: dict[str, Any]) -> None:
    """Treat contexts that are objects as passages, so that their source, score and metadata are preserved."""
    passages = raw_response.pop("contexts")
    if raw_response.setdefault("retrieved", passages) is not passages:
        raw_response["contexts"] = parse_response({"retrieved": passages}).contexts


def _get_unpublishable_name(name: str) -> str | None:
    """Return the original spelling of the score `name` if it is not publishable in evidence, else None.

    A column header of up to 5 words is publishable.
    """
    raw_name = get_raw_name(name)
    return None if is_publishable(" ".join(raw_name.translate(_HEADER_SYMBOLS).split()), 5) else raw_name


def _parse_column(column: str, parse: Callable[[Any], Any], value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise BadValueError.from_exception(error, f"`{column}`") from None
