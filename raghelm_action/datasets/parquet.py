"""Read the rows of a Parquet file, after measuring the size that they decode to."""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any

from raghelm_action.datasets.cells import Cell
from raghelm_action.files.limits import (
    MAX_ARCHIVE_BYTES,
    MAX_COMPRESSION_RATIO,
    MAX_LINE_BYTES,
    MIB,
    exceeds_compression_ratio,
)
from raghelm_action.files.source import SourceFile

_MAX_BATCH_ROWS = 1024
# The size that each value counts for in addition to its bytes. Run-length encoding stores billions in a page.
_VALUE_BYTES = 8


def read_parquet_rows(file: SourceFile) -> Iterator[tuple[None, Any]]:
    file.validate_file()
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        hint = "Install it with `pip install 'raghelm-action[parquet]'`."
        raise file.build_error(None, "reading Parquet needs the `parquet` extra", hint) from None
    try:
        with parquet.ParquetFile(file.path) as table:
            names = table.schema_arrow.names
            if duplicate_names := [name for name, count in Counter(names).items() if count > 1]:
                message = f"two columns are named `{duplicate_names[0]:.60}`"
                raise file.build_error(None, message, "Rename or remove one.")
            max_row_bytes = _measure_rows(file, table.metadata, names)
            names = [name for name in names if not name.startswith("__index_level")]
            for batch in table.iter_batches(min(_MAX_BATCH_ROWS, MAX_LINE_BYTES // (max_row_bytes + 1) + 1)):
                for row in zip(*(_read_column(batch[name]) for name in names), strict=True):
                    yield None, dict(zip(names, row, strict=True))
    # pyarrow raises the built-in exceptions for invalid UTF-8, dates and column paths.
    except ArrowException, OSError, ValueError, OverflowError, KeyError:
        raise file.build_error(None, "the file is not valid Parquet", "Export it again.") from None


def _measure_rows(file: SourceFile, metadata: Any, names: list[str]) -> int:
    """Return an upper bound on the decoded size of a row. Raise InputError if the file exceeds a limit.

    The footer does not give the decoded size, because dictionary and delta encodings store a repeated text
    once.
    """
    from pyarrow import compute, parquet

    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
    chunk_sizes = [max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES) for chunk in chunks]
    _validate_total_size(file, sum(chunk_sizes))
    for chunk, chunk_size in zip(chunks, chunk_sizes, strict=True):
        _validate_compression_ratio(file, chunk_size, chunk.total_compressed_size)
    delta_paths = {chunk.path_in_schema for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings}
    dictionary_paths = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page} - delta_paths
    total_bytes, max_row_bytes, file_bytes = 0, 0, file.path.stat().st_size
    with parquet.ParquetFile(file.path, metadata=metadata, read_dictionary=list(dictionary_paths)) as table:
        for name in names:
            # Delta-encoded text cannot be measured without decoding it, so that is done a few rows at a time.
            is_delta = any(f"{path}.".startswith(f"{name}.") for path in delta_paths)
            column_bytes = max_cell_bytes = 0
            for row_group in range(metadata.num_row_groups):
                for batch in table.iter_batches(4 if is_delta else 64 * _MAX_BATCH_ROWS, [row_group], [name]):
                    cell_sizes = _measure_cells(batch[name])
                    max_cell_bytes = max(max_cell_bytes, compute.max(cell_sizes).as_py() or 0)
                    if max_cell_bytes > MAX_LINE_BYTES:
                        message = f"a cell of `{name:.60}` is over the limit of {MAX_LINE_BYTES // MIB} MiB"
                        raise file.build_error(None, message, "Shorten it, or remove the column.")
                    column_bytes += compute.sum(cell_sizes).as_py() or 0
                    _validate_total_size(file, total_bytes + column_bytes)
                    if is_delta:
                        _validate_compression_ratio(file, column_bytes, file_bytes)
            total_bytes += column_bytes
            max_row_bytes += max_cell_bytes
    return max_row_bytes


def _validate_compression_ratio(file: SourceFile, expanded_bytes: int, compressed_bytes: int) -> None:
    if exceeds_compression_ratio(expanded_bytes, compressed_bytes):
        message = f"a column expands to over the limit of {MAX_COMPRESSION_RATIO} times its compressed size"
        raise file.build_error(None, message, "Write smaller row groups, or export it as JSON Lines.")


def _validate_total_size(file: SourceFile, byte_count: int) -> None:
    if byte_count > MAX_ARCHIVE_BYTES:
        message = f"the file's uncompressed size exceeds {MAX_ARCHIVE_BYTES // MIB} MiB"
        raise file.build_error(None, message, "Split it.")


def _measure_cells(array: Any) -> Any:
    """Return an int64 array with the decoded size in bytes of each item of `array`."""
    import pyarrow
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        return _measure_cells(array.dictionary).take(array.indices).fill_null(_to_scalar(0))
    if array.type in ("string", "large_string", "binary", "large_binary"):
        return compute.binary_length(array).cast("int64").fill_null(_to_scalar(0))
    if hasattr(array, "storage"):
        return _measure_cells(array.storage)
    if hasattr(array, "values"):
        item_sizes = compute.add(_measure_cells(array.values), _to_scalar(_VALUE_BYTES))
        totals = pyarrow.concat_arrays([pyarrow.repeat(_to_scalar(0), 1), compute.cumulative_sum(item_sizes)])
        if types.is_fixed_size_list(array.type) or hasattr(array, "sizes"):
            return pyarrow.repeat(_to_scalar(totals[-1].as_py() // max(len(array), 1)), len(array))
        return compute.subtract(totals.take(array.offsets[1:]), totals.take(array.offsets[:-1]))
    if not types.is_struct(array.type):
        return pyarrow.repeat(_to_scalar(array.nbytes // max(len(array), 1)), len(array))
    sizes = pyarrow.repeat(_to_scalar(0), len(array))
    for field_values in array.flatten():
        sizes = compute.add(sizes, _measure_cells(field_values))
    return sizes


def _to_scalar(number: int) -> Any:
    """Return `number` as an int64 scalar. `pyarrow.scalar` would import pandas, which is slow."""
    import pyarrow

    return pyarrow.Array.from_buffers(
        pyarrow.int64(), 1, [None, pyarrow.py_buffer(struct.pack("q", number))]
    )[0]


def _read_column(column: Any) -> Iterator[Any]:
    if column.type == "float32":
        # Convert via a string. A direct cast turns 0.7 into 0.699999988, which is below a threshold of 0.7.
        column = column.cast("string").cast("float64")
    for value in map(_to_json_value, column.to_pylist()):
        # A spreadsheet that was converted to Parquet stores lists and mappings as text.
        yield Cell(value) if type(value) is str and value[:1] + value[-1:] in ("[]", "{}") else value


def _to_json_value(value: Any) -> Any:
    """Convert the Parquet `value` to a JSON value.

    Parquet stores a map as a list of pairs, and gives each row the keys of all rows, so null keys are
    dropped.
    """
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = {str(key): item for key, item in value}
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else Cell(value)
