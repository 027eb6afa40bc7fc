"""Files that expand past a limit are refused. `benchmarks.limits` measures how quickly."""

from datetime import date
from decimal import Decimal

import pyarrow
import pytest

from raghelm_action.contracts.errors import CallError, InputError
from raghelm_action.transport.events import JsonLinesParser
from tests.support.chat_server import make_chat_responder
from tests.support.expanding_files import EXPANDING_FILES, HEADER_ROW, MIB, build_raw_workbook, write_project
from tests.support.typed_files import build_parquet


@pytest.mark.slow
@pytest.mark.parametrize("file", EXPANDING_FILES.values(), ids=EXPANDING_FILES)
def test_expanding_file_is_refused(project, start_server, file):
    write_project(project, file, start_server(make_chat_responder(str)).url)
    result = project.run_cli(*file.get_command())
    assert (result.exit_code, file.expected_error in result.stderr) == (2, True), result.stderr


def test_merged_ranges_of_a_million_rows_apply_only_to_rows_with_data(load_cases):
    rows = "".join(
        f'<row><c t="str"><v>{query}</v></c><c t="str"><v>{tag}</v></c></row>' for query, tag in ("ax", "by")
    )
    ranges = '<mergeCells><mergeCell ref="B2:B1048576"/><mergeCell ref="D1:XFD1048576"/></mergeCells>'
    cases = load_cases("a.xlsx", build_raw_workbook(HEADER_ROW + rows, ranges))
    assert [(case.query, *case.tags) for case in cases] == [("a", "x"), ("b", "x")]


def test_formula_loads_its_saved_value(load_cases):
    row = '<row><c t="str"><f>A9</f><v>a</v></c><c t="str"><f>B9</f><v></v></c></row>'
    [case] = load_cases("a.xlsx", build_raw_workbook(HEADER_ROW + row))
    assert (case.query, case.tags) == ("a", ())


@pytest.mark.parametrize(
    "options", [{}, {"use_dictionary": False, "column_encoding": {"query": "DELTA_BYTE_ARRAY"}}]
)
def test_parquet_cell_limit_applies_to_every_encoding(load_cases, options):
    with pytest.raises(InputError, match="a cell of `query` is over the limit of 16 MiB"):
        load_cases("a.parquet", build_parquet([{"query": "a"}, {"query": "a" * 17 * MIB}], **options))


def test_parquet_columns_of_every_type_are_measured(load_cases):
    text = pyarrow.string()
    columns = {
        "query": pyarrow.array(["a", "b"], pyarrow.string_view()),
        "tags": pyarrow.array([["x"], None], pyarrow.large_list(pyarrow.large_string())),
        "contains": pyarrow.array([["x"], ["y"]], pyarrow.list_(text, 1)),
        "a": pyarrow.array(
            [[("k", [{"n": "x", "m": 1}])], []],
            pyarrow.map_(text, pyarrow.list_(pyarrow.struct({"n": text, "m": pyarrow.int8()}))),
        ),
        "b": pyarrow.array([bytes(16)] * 2, pyarrow.uuid()),
        "c": pyarrow.array(["{}", None], pyarrow.json_()),
        "d": pyarrow.array(["x", None]).dictionary_encode(),
        "e": [date(2026, 1, 1), None],
        "f": [Decimal("1.5"), None],
        "g": [None, None],
        "h": [[], []],
        "i": pyarrow.array([["x"], None], pyarrow.list_view(text)),
        "j.k": ["x", "y"],
    }
    cases = load_cases("a.parquet", build_parquet(pyarrow.table(columns)))
    assert [(case.query, case.tags, case.contains) for case in cases] == [
        ("a", ("x",), ("x",)),
        ("b", (), ("y",)),
    ]


def test_deeply_nested_stream_event_with_a_lone_surrogate_is_an_invalid_response():
    with pytest.raises(CallError, match="nested too deeply"):
        JsonLinesParser().feed(b"[" * 200_000 + b'"\\ud83d"\n')


def test_parquet_whose_footer_names_an_unknown_column_is_rejected(load_cases):
    start, _, end = build_parquet([{"query": "q"}], store_schema=False).rpartition(b"query")
    with pytest.raises(InputError, match="not valid Parquet"):
        load_cases("a.parquet", start + b"other" + end)
