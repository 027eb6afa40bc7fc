"""Measures how quickly small files that expand past a limit are refused.

Usage: python -m benchmarks.limits [WORD]

WORD selects the files by name. Exits with 1 if a refusal takes over 2 CPU seconds or 300 MB.
"""

import resource
import socket
import struct
import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command_once, print_header, print_row

MAX_CPU_SECONDS, MAX_PEAK_MB = 2, 300


def understate_last_member(archive):
    """Return the ZIP `archive` with 100 bytes as the declared size of its last member."""
    size_offset = archive.rindex(b"PK\x01\x02") + 24
    return archive[:size_offset] + struct.pack("<I", 100) + archive[size_offset + 4 :]


def write_projects(directory, judge_url, word):
    """Write a project for each file, and return its label, directory, command, expected error and size."""
    import pyarrow

    from tests.support.expanding_files import (
        EXPANDING_FILES,
        MIB,
        ExpandingFile,
        build_zip,
        read_zip,
        write_project,
    )
    from tests.support.project import Project
    from tests.support.typed_files import build_parquet, build_pdf, build_workbook

    def build_understated_workbook():
        parts = read_zip(build_workbook([["query"]]))
        parts["xl/workbook.xml"] = parts.pop("xl/workbook.xml") + b" " * (500 * MIB)
        return understate_last_member(build_zip(parts))

    def build_delta_parquet():
        table = pyarrow.table({"query": pyarrow.chunked_array([pyarrow.array(["a" * MIB])] * 3000)})
        options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "data_page_size": 4 * MIB}
        return build_parquet(table, write_statistics=False, **options)

    # These are too slow to build in the tests, or differ from an invalid file only in their memory use.
    files = EXPANDING_FILES | {
        "workbook, understated size": ExpandingFile(
            "a.xlsx", build_understated_workbook, "not a valid Excel"
        ),
        "Inspect archive, understated size": ExpandingFile(
            "a.eval",
            lambda: understate_last_member(
                build_zip({"header.json": bytes(500 * MIB)}, zipfile.ZIP_ZSTANDARD)
            ),
            "not a valid .eval archive",
        ),
        "Parquet, delta encoding": ExpandingFile("a.parquet", build_delta_parquet, "100 times"),
        "PDF, repeated drawing": ExpandingFile(
            "a.pdf", lambda: build_pdf([b"0 0 m " * MIB] * 500), "limit of 64 MiB"
        ),
    }
    projects = []
    for index, (label, file) in enumerate(sorted(files.items())):
        if word in label:
            write_project(project := Project(directory / str(index)), file, judge_url)
            size = (project.path / file.name).stat().st_size
            projects.append((label, project.path, file.get_command(), file.expected_error, size))
    return projects


def get_child_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(word=""):
    failed_labels = []
    with tempfile.TemporaryDirectory() as temp_directory, socket.create_server(("127.0.0.1", 0)) as judge:
        # Another process builds the files, because a command inherits the peak memory of this one.
        with ProcessPoolExecutor(1) as executor:
            judge_url = f"http://127.0.0.1:{judge.getsockname()[1]}"
            projects = executor.submit(write_projects, Path(temp_directory), judge_url, word).result()
        print_header("File", "Size, KB", "CPU, s", "Peak memory, MB")
        for label, directory, command, expected_error, size in projects:
            start_seconds = get_child_cpu_seconds()
            measurement = measure_command_once([RAGHELM, *command], directory, expected_exit_codes=(2,))
            cpu_seconds = get_child_cpu_seconds() - start_seconds
            print_row(label, f"{size / 1000:,.0f}", f"{cpu_seconds:.1f}", f"{measurement.peak_mb:.0f}")
            if expected_error not in measurement.output:
                sys.exit(f"The error does not have '{expected_error}': {measurement.output}")
            if cpu_seconds > MAX_CPU_SECONDS or measurement.peak_mb > MAX_PEAK_MB:
                failed_labels.append(label)
    if failed_labels:
        sys.exit(f"Over {MAX_CPU_SECONDS} s or {MAX_PEAK_MB} MB: {'; '.join(failed_labels)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
