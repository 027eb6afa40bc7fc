"""Read a TREC run, with lines of `query Q0 document rank score tag`, one query at a time."""

import os
import pickle
import re
import subprocess
import sys
from array import array
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from math import isnan
from typing import IO, NoReturn

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.manifest import RecordedResults, ScoreScale
from raghelm_action.contracts.response import RankedIds, Response
from raghelm_action.datasets.formats import trec_ranking
from raghelm_action.datasets.formats.trec_ranking import Spans, read_ranking
from raghelm_action.datasets.joining import CaseIndex, RowKey
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.limits import MAX_LINE_BYTES, MIB
from raghelm_action.files.source import SourceFile, hash_file

# Parsing dominates the time for a large run, so files of at least this size are parsed by worker processes.
MIN_PARALLEL_BYTES = 16 * MIB
_MAX_WORKERS = 3
_CHUNK_BYTES = MIB // 4
_RUN_LINE = re.compile(r"\s*[^\s{\[]\S*\s+[Qq]?\d+\s+\S+\s+[\d.]+\s+[-+]?(?:[\d.]\S*|inf|nan)(?:\s|$)")
_QUERY_BLOCK = re.compile(rb"[ \t]*(\S*)[^\n]*\n(?>(?:\1[ \t][^\n]*\n)*)")
_FORMAT_HINT = "Write `query Q0 document rank score tag` on each line."


def is_trec_run(file: SourceFile) -> bool:
    with file.open() as stream:
        lines = stream.read(_CHUNK_BYTES).splitlines()
    return bool(_RUN_LINE.match(next((line for line in lines if line.strip()[:1] not in "#"), "")))


class TrecRecording:
    scales: Mapping[str, ScoreScale] = {}

    def __init__(self, file: SourceFile, cases: Sequence[Case], unused: UnusedParts) -> None:
        self._file, case_index = file, CaseIndex(cases)
        with ThreadPoolExecutor(1) as executor:
            digest_future = executor.submit(hash_file, file.path)
            self._spans_by_query = self._index_queries()
        self.source = RecordedResults(path=file.name, format="trec", sha256=digest_future.result())
        self._cases_by_query = {
            query_id: case
            for query_id in self._spans_by_query
            if (case := case_index.find_case(RowKey(query_id)))
        }
        unused.add_unmatched_rows(len(self._spans_by_query) - len(self._cases_by_query))

    def replay(self, cases: Sequence[Case]) -> Iterator[tuple[Case, int, Response]]:
        requested_cases, matches = {case.id: case for case in cases}, dict[str, tuple[Case, str]]()
        for query_id, matched_case in self._cases_by_query.items():
            case = requested_cases.get(matched_case.id)
            if case and matches.setdefault(case.id, (case, query_id))[1] != query_id:
                raise self._file.build_error(
                    None, f"two query ids match case '{case.id}'", "Use one spelling of the id."
                )
        with ExitStack() as stack:
            stream = stack.enter_context(self._file.path.open("rb"))
            worker_outputs = self._start_workers(
                stack, [self._spans_by_query[query_id] for _, query_id in matches.values()]
            )
            for index, (case, query_id) in enumerate(matches.values()):
                line = worker_outputs[index % len(worker_outputs)].readline() if worker_outputs else b""
                try:
                    # A worker exits at an invalid line. Parsing the query again in this process raises the
                    # error.
                    text = (
                        line[:-1].decode()
                        if line.endswith(b"\n")
                        else read_ranking(stream, self._spans_by_query[query_id])
                    )
                except ValueError:
                    self._raise_parse_error(query_id)
                yield case, 1, Response(retrieved=RankedIds(text.split(" ")))

    def _index_queries(self) -> dict[str, Spans]:
        """Return the byte ranges of each query's lines, which need not be contiguous."""
        spans_by_query: dict[bytes, array[int]] = {}
        with self._file.path.open("rb") as stream:
            offset = stream.seek(len(BOM_UTF8) if stream.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
            while chunk := stream.read(_CHUNK_BYTES):
                chunk += (line_remainder := stream.readline(MAX_LINE_BYTES))
                if len(line_remainder) == MAX_LINE_BYTES or (
                    offset < _CHUNK_BYTES and re.search(rb"\r[^\r\n]", chunk)
                ):
                    raise self._file.build_error(None, "the lines do not end in LF or CRLF", _FORMAT_HINT)
                for match in _QUERY_BLOCK.finditer(chunk if chunk.endswith(b"\n") else chunk + b"\n"):
                    if (query_spans := spans_by_query.get(match[1])) is None:
                        query_spans = spans_by_query[match[1]] = array("q")
                    query_spans.extend((offset + match.start(), offset + match.end()))
                offset += len(chunk)
        return {
            query_id.decode(errors="replace"): query_spans
            for query_id, query_spans in spans_by_query.items()
            if query_id[:1] not in b"#"
        }

    def _start_workers(self, stack: ExitStack, query_spans: list[Spans]) -> list[IO[bytes]]:
        """Start the worker processes and return their stdout streams, or [] if the file is parsed in-process.

        Each worker writes one line per query in its partition of `query_spans`, and exits when its pipe is
        closed.
        """
        worker_count = min(os.cpu_count() or 1, _MAX_WORKERS)
        if worker_count < 2 or self._file.path.stat().st_size < MIN_PARALLEL_BYTES:
            return []
        command = [sys.executable, "-I", "-S", trec_ranking.__file__, str(self._file.path)]
        outputs = []
        for index in range(worker_count):
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            stack.enter_context(worker)
            assert worker.stdin
            assert worker.stdout
            with suppress(BrokenPipeError), worker.stdin:
                pickle.dump(query_spans[index::worker_count], worker.stdin)
            outputs.append(worker.stdout)
        return outputs

    def _raise_parse_error(self, query_id: str) -> NoReturn:
        """Raise the error for `query_id`. Reread the file for the line number, which the fast path does not
        track.
        """
        line_by_document: dict[str, int] = {}
        for line_number, line in enumerate(self._file.read_lines(), 1):
            if (cells := line.split())[:1] != [query_id]:
                continue
            if len(cells) < 6 or not _is_score(cells[4]):
                raise self._file.build_error(line_number, "this is not a line of a TREC run", _FORMAT_HINT)
            if line_by_document.setdefault(cells[2], line_number) != line_number:
                message = f"the query already has this document, at line {line_by_document[cells[2]]}"
                raise self._file.build_error(line_number, message, "List a document once for each query.")
        raise self._file.build_error(None, "this is not a TREC run", _FORMAT_HINT)


def _is_score(text: str) -> bool:
    try:
        return not isnan(float(text))
    except ValueError:
        return False
