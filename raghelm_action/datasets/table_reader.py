"""Open a suite or results file from any supported tool as rows with the standard column names."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import replace
from pkgutil import resolve_name
from typing import Any

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.cells import parse_cell_value, unwrap_cell
from raghelm_action.datasets.fields import STANDARD_NAMES, get_raw_name, normalize_column_name
from raghelm_action.datasets.records import (
    Record,
    build_row_error,
    detect_syntax,
    read_json_records,
    read_records,
)
from raghelm_action.datasets.table import EXPRESSION_SYNTAX, ReadOptions, Table
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.json_document import JsonDocument, read_json
from raghelm_action.files.source import SourceFile


def _is_squad(value: dict[str, Any]) -> bool:
    data = value.get("data")
    return isinstance(data, list) and any(
        isinstance(article, dict) and "paragraphs" in article for article in data
    )


def _is_predictions(value: dict[str, Any]) -> bool:
    is_row = {"id", "query", "question", "input"} & {key.lower() for key in list(value)[:50]}
    return bool(value) and not is_row and all(isinstance(answer, str | None) for answer in value.values())


def _is_azure(value: dict[str, Any]) -> bool:
    rows = value.get("rows")
    first_row = rows[0] if isinstance(rows, list) and rows and isinstance(rows[0], dict) else {}
    return "metrics" in value and any(key.startswith("inputs.") for key in first_row)


# For each tool: its reader in `formats`, and a predicate that detects its JSON.
_TOOLS: dict[str, tuple[str, Callable[[dict[str, Any]], object]]] = {
    "deepeval": (
        "deepeval:read_table",
        lambda value: value.keys() & {"testCases", "testRunData", "testRunLink"},
    ),
    "promptfoo": (
        "promptfoo:read_table",
        lambda value: "evalId" in value or {"results", "stats", "timestamp"} <= value.keys(),
    ),
    "inspect": ("inspect:read_table", lambda value: {"eval", "status"} <= value.keys()),
    "azure": ("azure:read_table", _is_azure),
    "squad": ("question_sets:read_squad", _is_squad),
    "llamaindex": (
        "question_sets:read_llamaindex",
        lambda value: {"queries", "corpus", "relevant_docs"} <= value.keys(),
    ),
    "llamaindex responses": (
        "question_sets:read_llamaindex_responses",
        lambda value: isinstance(value.get("queries"), dict) and isinstance(value.get("responses"), dict),
    ),
    "adk": ("adk:read_table", lambda value: value.keys() & {"eval_set_id", "evalSetId"}),
    "predictions": ("question_sets:read_predictions", _is_predictions),
}


def open_table(file: SourceFile, options: ReadOptions) -> Table:
    """Detect the format of `file` and return its rows, with the expressions in `options.columns` applied."""
    return apply_column_expressions(file, _open_raw_table(file, options), options)


def apply_column_expressions(file: SourceFile, table: Table, options: ReadOptions) -> Table:
    mapped_columns = {
        name: (field_name, get_raw_name(name))
        for field_name, names in options.columns.items()
        for name in names
    }
    if expressions := {
        name: pair for name, pair in mapped_columns.items() if EXPRESSION_SYNTAX.search(pair[1])
    }:
        return replace(
            table, rows=_apply_expressions(file, table.rows, expressions, mapped_columns, options.unused)
        )
    return table


class _ExpressionRow(dict[str, Any]):
    """A row as JMESPath input. `get` accepts any spelling of a column name, and parses serialized cells."""

    accessed_columns: set[str]

    def get(self, key: str, default: Any = None) -> Any:
        self.accessed_columns.add(name := normalize_column_name(key))
        return unwrap_cell(parse_cell_value(super().get(name, default)))


def _apply_expressions(
    file: SourceFile,
    rows: Iterable[Record],
    expressions: Mapping[str, tuple[str, str]],
    retained_columns: Collection[str],
    unused: UnusedParts,
) -> Iterator[Record]:
    """Yield `rows` with a column added for each of `expressions` that returns a value.

    An existing column with the same name takes precedence. Columns that an expression reads are removed,
    except for `retained_columns` and those read only for `id` or `tags`.
    """
    from jmespath import exceptions, search

    list_paths = _find_truncated_lists(expressions)
    for row_number, (line, row) in enumerate(rows, 1):
        expression_row, computed_values, consumed_columns = _ExpressionRow(row), dict[str, Any](), set[str]()
        for name, (field_name, expression) in expressions.items():
            # `tags[]` and a mapping expression normalize to a column's name, but must still be evaluated.
            if name in row and not expression.endswith(("}", "[]", "[*]")):
                continue
            expression_row.accessed_columns = set()
            try:
                value = search(expression, expression_row)
            except exceptions.JMESPathTypeError as error:
                message = (
                    f"`columns.{field_name}` passes a value of the wrong type to {error.function_name}()"
                )
                raise build_row_error(
                    file, line, row_number, BadValueError(message, "Correct the expression.")
                ) from None
            except ValueError, RecursionError:
                # The string is not an expression but a column name, and this row does not have that column.
                continue
            if value is not None:
                computed_values[name] = value
                unused.mark_used(expression_row.accessed_columns)
                if name in list_paths and len(search(list_paths[name], expression_row)) > 1:
                    unused.add_part("later_turns", f"the items of `{list_paths[name]}` after the first")
                # Remove the source columns of an expectation, so that they are not sent to the target as
                # metadata.
                consumed_columns |= (
                    set()
                    if field_name in ("id", "tags", "known_failure")
                    else expression_row.accessed_columns.difference(retained_columns)
                )
        yield (
            line,
            {name: value for name, value in row.items() if name not in consumed_columns} | computed_values,
        )


def _find_truncated_lists(expressions: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Map the query's column to the path of a list, if `expressions` read only its first item."""
    return {
        name: match[1]
        for name, (field_name, expression) in expressions.items()
        if field_name == "query" and (match := re.match(r"([\w.]+)\[0]", expression))
        if not any(re.search(rf"{re.escape(match[1])}\[(?!0])", other) for _, other in expressions.values())
    }


def _open_raw_table(file: SourceFile, options: ReadOptions) -> Table:
    from raghelm_action.datasets.traces.files import is_trace_file

    if is_trace_file(file):
        from raghelm_action.datasets.traces.interactions import read_table

        options.unused.mark_used(STANDARD_NAMES)
        return read_table(file, options.unused)
    if file.path.suffix.lower() == ".eval":
        from raghelm_action.datasets.formats.inspect_archive import read_archive

        return _read_tool_output("inspect", file, JsonDocument("", read_archive(file)), options)
    if (syntax := detect_syntax(file)) != "json":
        names = [name for names in options.columns.values() for name in names]
        root_columns = [
            normalize_column_name(EXPRESSION_SYNTAX.split(get_raw_name(name))[0]) for name in names
        ]
        return Table(
            syntax,
            read_records(
                file, [*names, *filter(None, root_columns)], options.headerless_columns, options.unused
            ),
        )
    document = read_json(file)
    for tool, (_, is_match) in _TOOLS.items():
        if isinstance(document.value, dict) and is_match(document.value):
            return _read_tool_output(tool, file, document, options)
    return Table(syntax, read_json_records(file, document, options.unused))


def _read_tool_output(tool: str, file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    read_table = resolve_name(f"raghelm_action.datasets.formats.{_TOOLS[tool][0]}")
    # The reader fills in the fields of both a case and a result, of which a run may need only one kind.
    options.unused.mark_used(STANDARD_NAMES)
    try:
        table: Table = read_table(file, document, options)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        message = f"the file is not valid {tool} output: {cause}"
        raise file.build_error(None, message, "Use the file exactly as the tool wrote it.") from None
    return table
