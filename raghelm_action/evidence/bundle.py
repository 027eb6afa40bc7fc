"""A bundle that was just written, or that has passed verification."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from raghelm_action.contracts.scorecard import EvalSummary
from raghelm_action.contracts.trace import format_trace_id
from raghelm_action.contracts.types import EXIT_CODES
from raghelm_action.evidence import layout
from raghelm_action.evidence.recorder import Trace, read_traces
from raghelm_action.files.source import hash_file
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.metrics.table import ScoreTable

# A file to copy, its bytes, or its lines.
type FileContent = Path | bytes | Iterator[bytes]


@dataclass(frozen=True, repr=False)
class Bundle(DecidedRun):
    summary: EvalSummary
    path: Path

    @property
    def manifest_sha256(self) -> str:
        return hash_file(self.path / layout.MANIFEST)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.scorecard.decision]

    def iter_traces(self) -> Iterator[Trace]:
        return read_traces(self.path / layout.TRACES)

    def iter_base_traces(self) -> Iterator[Trace]:
        """Yield the traces of the base's versions of the cases that the change edits or removes."""
        return read_traces(self.path / layout.BASE_TRACES) if self.evidence.base_table.cases else iter(())

    def get_baseline_files(self) -> Mapping[str, Path | bytes]:
        """Return the files that a later bundle copies from this baseline to be self-contained."""
        return {
            layout.BASELINE_MANIFEST: self.path / layout.MANIFEST,
            layout.BASELINE_TRACES: self.path / layout.TRACES,
        }


def build_trace_ids(run_id: str, table: ScoreTable) -> list[str]:
    positions = range(1, len(table.cases) + 1)
    return [
        format_trace_id(run_id, trial_index + 1, position)
        for trial_index in range(len(table.trials))
        for position in positions
    ]
