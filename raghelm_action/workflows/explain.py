"""`raghelm explain`: joins a bundle's cases with the text in the private logs on this machine."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.scorecard import CaseNote
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.recorder import read_traces
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.evidence.run_text import find_private_runs, read_verified_text
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.metrics.formatting import format_count, format_truncated_list
from raghelm_action.metrics.trace_values import select_trace
from raghelm_action.reports.explanation import CaseRun, Explanation
from raghelm_action.workflows.baselines import open_baseline
from raghelm_action.workflows.compare import decide_against_baseline
from raghelm_action.workflows.explain_replay import iter_replay_remarks
from raghelm_action.workflows.rekeying import align_hash_keys


@dataclass(frozen=True)
class ExplainResult:
    cases: list[Explanation]
    # Messages about missing text, and about how to display more cases.
    remarks: list[str]


def explain_bundle(
    path: Path, case_id: str | None, max_cases: int, config: Path, baseline_path: Path | None
) -> ExplainResult:
    """Explain `case_id`, or if it is None the `max_cases` cases most relevant to the verdict.

    `baseline_path` overrides the baseline of the bundle at `path`.
    """
    bundle, baseline_bundle = open_bundle(path), open_baseline(baseline_path) if baseline_path else None
    if baseline_bundle:
        baseline_bundle, bundle = align_hash_keys([baseline_bundle, bundle], config)
    if case_id is not None:
        case_id = _validate_case_id(case_id, bundle)
        result = explain_cases(bundle, [case_id], config, baseline_bundle)
    elif notable_ids := list(_collect_case_notes(bundle, baseline_bundle)):
        result = explain_cases(bundle, notable_ids[:max_cases], config, baseline_bundle)
        if remaining_ids := notable_ids[max_cases:]:
            result.remarks.append(f"For more, raise --limit or name a case, such as {remaining_ids[0]}.")
    else:
        result = ExplainResult([], ["No case scored badly or got worse. Name one to see it."])
    if bundle.manifest.providers:
        remarks = iter_replay_remarks(bundle.manifest, find_private_runs(bundle, config), case_id)
        result.remarks.extend(islice(remarks, max_cases))
    return result


def _collect_case_notes(bundle: Bundle, baseline_bundle: Bundle | None) -> dict[str, CaseNote]:
    diagnosis = (
        decide_against_baseline(baseline_bundle, bundle)[1] if baseline_bundle else bundle.scorecard
    ).diagnosis
    notes: dict[str, CaseNote] = {}
    for case_list in (diagnosis.worse, diagnosis.worst, diagnosis.flaky):
        notes |= {note.case_id: note for note in case_list.cases if note.case_id not in notes}
    return notes


def explain_cases(
    bundle: Bundle, requested_ids: Sequence[str], config: Path, baseline_bundle: Bundle | None = None
) -> ExplainResult:
    path, notes = bundle.path, _collect_case_notes(bundle, baseline_bundle)
    baseline_evidence = baseline_bundle.to_baseline() if baseline_bundle else bundle.evidence.baseline
    baseline_traces = (
        baseline_bundle.iter_traces() if baseline_bundle else read_traces(path / layout.BASELINE_TRACES)
    )
    private_runs = find_private_runs(bundle, config)
    current_run = _RunDetails(
        "This run", bundle.evidence, bundle.iter_traces(), private_runs, set(requested_ids)
    )
    baseline_run = baseline_evidence and _RunDetails(
        "Baseline", baseline_evidence, baseline_traces, private_runs, set(requested_ids)
    )
    definitions = bundle.manifest.eval.metrics
    gated_metrics = [name for name in bundle.evidence.policy.metrics if name in definitions]
    sources = list(dict.fromkeys(definitions[name].source or name for name in gated_metrics))
    cases = []
    for case_id in requested_ids:
        metric = notes[case_id].metric if case_id in notes else gated_metrics[0]
        ranking_arguments = metric, definitions[metric], notes[case_id].turn if case_id in notes else None
        baseline_side = (
            baseline_run.build_side(case_id, *ranking_arguments, best=True)
            if baseline_run and case_id in baseline_run.traces
            else None
        )
        cases.append(
            Explanation(
                current_run.build_side(case_id, *ranking_arguments, best=False),
                baseline_side,
                notes.get(case_id),
                sources,
            )
        )
    remarks = [
        f"{run.title}: {warning}"
        for run in (current_run, baseline_run)
        if run and run.traces and (warning := run.text.format_warning())
    ]
    return ExplainResult(cases, remarks)


def _validate_case_id(case_id: str, bundle: Bundle) -> str:
    ids = list(bundle.evidence.table.row_indexes)
    if case_id in ids:
        return case_id
    close_matches = get_close_matches(case_id, ids, n=1)
    hint = (
        f"Did you mean '{close_matches[0]}'?"
        if close_matches
        else f"Use one of: {format_truncated_list(ids)}."
    )
    raise InputError(
        f"none of the {format_count(len(ids), 'case')} of {bundle.path} has the id '{case_id}'", hint
    )


class _RunDetails:
    def __init__(
        self,
        title: str,
        run: Evidence | Baseline,
        traces: Iterable[TraceRecord],
        private_runs: dict[str, PrivateRun],
        requested_ids: Collection[str],
    ) -> None:
        self.title = title
        self.traces: dict[str, list[TraceRecord]] = defaultdict(list)
        for trace in traces:
            if trace.case_id in requested_ids:
                self.traces[trace.case_id].append(trace)
        self.text = read_verified_text(run, chain.from_iterable(self.traces.values()), private_runs)

    def build_side(
        self, case_id: str, metric: str, definition: MetricDefinition, turn: int | None, *, best: bool
    ) -> CaseRun:
        """Return the best trial of `case_id` if `best`, otherwise the worst, as the diagnosis selects it.

        For a conversation, `turn` selects the turn whose text is displayed.
        """
        case_traces = sorted(self.traces[case_id], key=lambda trace: trace.pass_number)
        displayed_trace = select_trace(case_traces, metric, definition, best=best)
        entry = self.text.entries.get((case_id, displayed_trace.pass_number))
        if entry and turn and turn <= len(entry.turns):
            entry = replace(entry.turns[turn - 1], notes=entry.notes)
        return CaseRun(self.title, case_traces, displayed_trace, entry)
