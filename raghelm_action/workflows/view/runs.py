"""Opens the runs that the page displays side by side."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.recorder import read_case_traces
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.case_ranking import RankedCase, rank_cases
from raghelm_action.gate.causes import CauseAnalyzer
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.rules import FIXED_RULE, assess_evidence


@dataclass(frozen=True)
class DisplayedRun:
    name: str
    evidence: Evidence | Baseline
    iter_traces: Callable[[Container[str]], Iterable[TraceRecord]]
    # None for the baseline.
    assessment: Assessment | None = None

    def group_traces(self, case_ids: Iterable[str]) -> dict[str, list[TraceRecord]]:
        """Return the traces of those of `case_ids` that the run has, by case id."""
        traces_by_case = defaultdict(list)
        for trace in self.iter_traces(set(case_ids)):
            traces_by_case[trace.case_id].append(trace)
        return dict(traces_by_case)

    @cached_property
    def ranked_cases(self) -> dict[str, RankedCase]:
        ranked_cases = rank_cases(self.assessment) if self.assessment else {}
        return {self.evidence.table.cases[row].id: case for row, case in ranked_cases.items()}

    @cached_property
    def cause_analyzer(self) -> CauseAnalyzer:
        assert self.assessment
        return CauseAnalyzer(self.assessment)


def open_runs(paths: Sequence[Path], config: Path) -> tuple[list[Bundle], list[DisplayedRun]]:
    """Return the bundles at `paths`, and the runs to display.

    One bundle follows its own baseline, if it has one. Of several, the first is the baseline of the others.
    """
    bundles = list(map(open_bundle, paths))
    if len(bundles) == 1:
        [bundle] = bundles
        iter_traces = partial(read_case_traces, bundle.path / layout.TRACES)
        runs = [DisplayedRun("This run", bundle.evidence, iter_traces, assess_evidence(bundle.evidence))]
        if baseline := bundle.evidence.baseline:
            iter_traces = partial(read_case_traces, bundle.path / layout.BASELINE_TRACES)
            runs.insert(0, DisplayedRun("Baseline", baseline, iter_traces))
        return bundles, runs
    from raghelm_action.workflows.compare import list_run_names, replace_baseline
    from raghelm_action.workflows.rekeying import align_hash_keys

    bundles = align_hash_keys(bundles, config)
    evidences = (replace_baseline(bundles[0], bundle) for bundle in bundles[1:])
    assessments = [None, *(FIXED_RULE.assess(run, run.policy, run.scores) for run in evidences)]
    return bundles, [
        DisplayedRun(name, bundle.evidence, partial(_iter_bundle_traces, bundle), assessment)
        for name, bundle, assessment in zip(list_run_names(bundles), bundles, assessments, strict=True)
    ]


def _iter_bundle_traces(bundle: Bundle, case_ids: Container[str]) -> Iterator[TraceRecord]:
    """Yield the traces of `case_ids` under the hash key of `bundle`, which its files may not have."""
    return (trace for trace in bundle.iter_traces() if trace.case_id in case_ids)
