"""The entry point of this package: load the cases and recorded results that a config references."""

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from raghelm_action.contracts.case import Case, apply_hash_key
from raghelm_action.contracts.hash_key import NO_HASH_KEY, HashKey
from raghelm_action.contracts.ports import Recording
from raghelm_action.contracts.sources import ResultsConfig, SuiteConfig
from raghelm_action.datasets.formats.qrels import read_qrels
from raghelm_action.datasets.records import is_plain_text, normalize_records
from raghelm_action.datasets.suite import SuiteFile, build_cases_from_qrels, read_cases
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.datasets.table_reader import apply_column_expressions, open_table
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.limits import MIB
from raghelm_action.files.source import SourceFile

# A larger JSON Lines, CSV or Parquet file is read twice, for its cases and for its results, to bound memory
# use.
MAX_CACHED_FILE_BYTES = 32 * MIB


class Dataset:
    def __init__(
        self,
        directory: ProjectDirectory,
        suite: SuiteConfig,
        results: ResultsConfig | None = None,
        scaled_score_names: Collection[str] = (),
        hash_key: HashKey = NO_HASH_KEY,
    ) -> None:
        """`scaled_score_names` lists the scores whose range is set in the config."""
        self._directory, self._suite_config, self._results_config, self._scaled_score_names = (
            directory,
            suite,
            results,
            scaled_score_names,
        )
        self._results_file = directory.get_file(results.path) if results else None
        self._results_suite_file: SuiteFile | None = None
        self._unused_by_file: dict[SourceFile, UnusedParts] = {}
        self._hash_key = hash_key

    @cached_property
    def suite_is_results(self) -> bool:
        return self._results_file is not None and self._results_file in self._directory.find_files(
            self._suite_config.cases
        )

    @cached_property
    def cases(self) -> list[Case]:
        """The suite's cases: at least one, with unique ids. Raises MissingFileError if a suite file is
        missing.
        """
        return apply_hash_key(self._read_cases(), self._hash_key)

    def _read_cases(self) -> list[Case]:
        qrels = read_qrels(
            self._directory.find_files_strict(self._suite_config.qrels), self._get_unused_parts
        )
        if not self._suite_config.cases:
            return build_cases_from_qrels(qrels)
        suite_files = [
            self._open_suite_file(file, bool(qrels))
            for file in self._directory.find_files_strict(self._suite_config.cases)
        ]
        return read_cases(suite_files, qrels)

    def load_cases(self, warn: Callable[[str], None]) -> list[Case]:
        """Return `cases`, after accounting for the unused parts of their files.

        `warn` receives one line for each file that has any. Raise InputError if they may hide an expectation.
        """
        cases = self.cases
        _report_unused_parts(self._unused_by_file.values(), warn)
        return cases

    def open_recording(self, warn: Callable[[str], None] = lambda message: None) -> Recording | None:
        """Return the recorded results, which can be replayed once, or None for a live target.

        `warn` receives the unused parts of the file, once it has been read.
        """
        if (file := self._results_file) is None:
            return None
        cases, suite_file, options = self.cases, self._results_suite_file, self.build_results_options()
        report_unused_parts = partial(_report_unused_parts, [options.unused], warn)
        if suite_file is None and is_plain_text(file):
            from raghelm_action.datasets.formats.trec import TrecRecording, is_trec_run

            if is_trec_run(file):
                recording = TrecRecording(file, cases, options.unused)
                report_unused_parts()
                return recording
        from raghelm_action.datasets.results import TableRecording

        table = (
            suite_file.table
            if suite_file and isinstance(suite_file.table.rows, list)
            else open_table(file, options)
        )
        # Drop this reference to the rows, so that they are freed once the recording has been replayed.
        if suite_file:
            suite_file.table = replace(table, rows=())
        cases_by_row = suite_file.cases_by_row if suite_file else None
        return TableRecording(file, table, options, cases, cases_by_row, report_unused_parts)

    def build_results_options(self) -> ReadOptions:
        """Return the options for reading the results file.

        If that file is also a suite file, `suite.columns` and `results.columns` are merged into one column
        map.
        """
        assert self._results_config
        assert self._results_file
        suite_columns = self._suite_config.columns.items() if self.suite_is_results else ()
        options = ReadOptions.from_columns(
            self._get_unused_parts(self._results_file),
            dict([*suite_columns, *self._results_config.columns.items()]).items(),
        )
        return replace(
            options,
            provider=self._results_config.provider,
            prompt=self._results_config.prompt,
            scaled_score_names=self._scaled_score_names,
        )

    def _get_unused_parts(self, file: SourceFile) -> UnusedParts:
        return self._unused_by_file.setdefault(file, UnusedParts(file, self._suite_config.ignore))

    def _open_suite_file(self, file: SourceFile, has_qrels: bool) -> SuiteFile:
        if file != self._results_file:
            options = replace(
                ReadOptions.from_columns(self._get_unused_parts(file), self._suite_config.columns.items()),
                headerless_columns=("id", "query") if has_qrels else (),
            )
            return SuiteFile(file, open_table(file, options), options)
        table = open_table(file, options := self.build_results_options())
        if (
            table.format not in ("jsonl", "csv", "parquet")
            or file.path.stat().st_size <= MAX_CACHED_FILE_BYTES
        ):
            table.rows = list(table.rows)
        self._results_suite_file = SuiteFile(file, table, options, is_recorded=True)
        return self._results_suite_file


def load_cases_from_rows(
    rows: Iterable[Mapping[str, Any]], suite: SuiteConfig, warn: Callable[[str], None], hash_key: HashKey
) -> list[Case]:
    """Return the same as `Dataset.load_cases` for in-memory `rows`, with the settings of `suite`."""
    file = SourceFile(Path("cases"), "cases")
    options = ReadOptions.from_columns(UnusedParts(file, suite.ignore), suite.columns.items())
    items = ((None, dict(row) if isinstance(row, Mapping) else row) for row in rows)
    table = apply_column_expressions(file, Table("json", normalize_records(file, items)), options)
    cases = read_cases([SuiteFile(file, table, options)], {})
    _report_unused_parts([options.unused], warn)
    return apply_hash_key(cases, hash_key)


def _report_unused_parts(files: Iterable[UnusedParts], warn: Callable[[str], None]) -> None:
    for unused in files:
        unused.validate()
        if warning := unused.pop_warning():
            warn(warning)
