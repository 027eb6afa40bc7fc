"""`raghelm sample`: exports a run's answers for people to label."""

import random
from collections.abc import Iterator, Mapping
from copy import replace
from pathlib import Path

from pydantic_core import to_json

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.log_entry import LogEntry
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.fetched import get_fetch_time, list_fetched_bundles
from raghelm_action.evidence.local import list_local_runs
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.response_log import CallKey, read_log_entries
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.evidence.run_text import find_private_runs, read_verified_text
from raghelm_action.gate.diagnosis import list_failing_cases
from raghelm_action.judges.labels import LabelColumns, write_label_csv
from raghelm_action.metrics.formatting import format_count
from raghelm_action.project.loading import load_config, resolve_config_directory
from raghelm_action.workflows.judging.calibrate import get_label_columns
from raghelm_action.workflows.latest import LATEST, resolve_bundle_path

type Entries = dict[CallKey, LogEntry]

_MISSING_TEXT_HINT = (
    "A bundle holds no text, so run `raghelm run` here first, or `raghelm fetch` a run of CI."
)


def export_sample(
    bundle_path: Path | None,
    config_path: Path,
    size: int,
    metric: str,
    output_path: Path,
    *,
    only_failures: bool,
) -> str:
    """Write a random sample of `size` answers to `output_path`, and return instructions for the user.

    The judge's scores are omitted, because they would bias the labels.
    """
    directory, _ = resolve_config_directory(config_path)
    columns = get_label_columns(metric, load_config(directory, config_path.name)[0])
    if output_path.exists():
        hint = "It may hold labels, so it is never overwritten. Pass another path to --out."
        raise InputError("the output file already exists", hint, where=str(output_path))
    if only_failures:
        bundle = open_bundle(bundle_path or resolve_bundle_path(LATEST, config_path))
        run_id, entries = bundle.manifest.run_id, _read_failures(bundle, config_path)
    else:
        sources = [bundle_path] if bundle_path else _list_sources(config_path)
        first_trials = (_read_first_trial(source, config_path) for source in sources)
        run_id, entries = next((trial for trial in first_trials if _has_response(trial[1])), ("", {}))
    if not _has_response(entries):
        source_name = f"the run in {bundle_path}" if bundle_path else f"a run of {config_path.name}"
        raise InputError(f"this machine has no answers from {source_name}", _MISSING_TEXT_HINT)
    rng = random.Random(run_id)
    rows = [
        {"id": [case_id], "label": [], **cells, **({"sampling": ["failures"]} if only_failures else {})}
        for (case_id, _), entry in sorted(entries.items())
        if entry.response and (cells := _build_sample_cells(entry, columns, rng))
    ]
    if not rows:
        message = f"no case of run {run_id} has all of {', '.join(columns.required)}"
        raise InputError(message, "Context is `retrieved` with a `text` in each item, or `contexts`.")
    sample = rng.sample(rows, min(size, len(rows)))
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_label_csv(output_path, sample)
    config_option = "" if config_path == Path("raghelm.yaml") else f" --config {config_path}"
    command = f"`raghelm calibrate {output_path} --metric {metric}{config_option}`"
    return (
        f"Wrote {len(sample):,} of {format_count(len(rows), 'failing case' if only_failures else 'case')} "
        f"to {output_path}, which holds their text.\n"
        f"Under `label`, write 1 where {columns.pass_criterion}, and 0 where not.\n"
        + (
            f"Then add the labels of a plain `raghelm sample` to {command}. Failures alone would bias it."
            if only_failures
            else f"Then run {command}."
        )
    )


def _has_response(entries: Entries) -> bool:
    return any(entry.response for entry in entries.values())


def _list_sources(config_path: Path) -> list[Path | PrivateRun]:
    """Return the bundle of each run of `config_path`, or its private run if it has none, newest first.

    Selections come last, because a sample of `run --failed` would bias a calibration.
    """
    directory, _ = resolve_config_directory(config_path)
    dated_sources = [
        (run.state.created_at, path if (path / layout.MANIFEST).is_file() else run)
        for run in PrivateRun.list_runs(directory.path)
        if run.state.config == config_path.name and (path := Path(run.state.bundle or run.path))
    ]
    dated_sources += (
        (get_fetch_time(path), path)
        for path, manifest in list_fetched_bundles(directory.path)
        if manifest.eval.config_path == directory.get_file(config_path.name).name
    )
    selections = [path for path, manifest in list_local_runs(directory.path) if manifest.eval.selection]
    dated_sources.sort(key=lambda item: (item[1] not in selections, item[0]), reverse=True)
    return [source for _, source in dated_sources]


def _read_first_trial(source: Path | PrivateRun, config_path: Path) -> tuple[str, Entries]:
    """Return the run id and first-trial entries of `source`. Later trials would mostly be duplicates."""
    if isinstance(source, PrivateRun):
        return source.state.run_id, read_log_entries(source.response_log_path, lambda _, trial: trial == 1)
    bundle = open_bundle(source)
    traces = (trace for trace in bundle.iter_traces() if trace.pass_number == 1)
    text = read_verified_text(bundle.evidence, traces, find_private_runs(bundle, config_path))
    return text.run_id, text.entries


def _read_failures(bundle: Bundle, config_path: Path) -> Entries:
    """Return the entry of the worst trial of each failing case, and of a conversation only the worst turn."""
    failing_ids, worst_traces = set(list_failing_cases(bundle.evidence)), dict[str, TraceRecord]()
    for trace in bundle.iter_traces():
        if trace.case_id in failing_ids and not trace.error:
            previous_trace = worst_traces.get(trace.case_id, trace)
            worst_traces[trace.case_id] = max(
                previous_trace, trace, key=lambda trace: sum(_iter_shortfalls(bundle, trace.scores))
            )
    if not worst_traces:
        raise InputError(f"run {bundle.manifest.run_id} has no failing answer", "Leave out --failures.")
    private_runs = find_private_runs(bundle, config_path)
    entries = read_verified_text(bundle.evidence, worst_traces.values(), private_runs).entries
    for call, entry in entries.items():
        turns = zip(entry.turns, worst_traces[call[0]].turn_scores or (), strict=False)
        if worst_turn := max(turns, key=lambda turn: sum(_iter_shortfalls(bundle, turn[1])), default=None):
            entries[call] = replace(entry, turns=[worst_turn[0]])
    return entries


def _iter_shortfalls(bundle: Bundle, scores: Mapping[str, float | None]) -> Iterator[float]:
    """Yield the distance from the best score, as a fraction of the range, for each bounded gated metric."""
    for name in bundle.evidence.policy.metrics:
        definition = bundle.manifest.eval.metrics.get(name)
        if definition is None or definition.best is None or definition.worst is None:
            continue
        if (score := scores.get(definition.source or name)) is not None:
            yield (definition.best - score) / (definition.best - definition.worst)


def _build_sample_cells(
    entry: LogEntry, columns: LabelColumns, rng: random.Random
) -> dict[str, list[str]] | None:
    """Return the cells to label for `entry`, or None if no turn has the required columns.

    A label applies to one item, so this picks one turn of a conversation, and one passage if passages are
    judged.
    """
    turns = (_extract_inputs(turn, turn.response) for turn in entry.turns or [entry] if turn.response)
    usable_turns = [
        turn for turn in turns if turn.keys() >= set(columns.required) and turn[columns.labelled_column]
    ]
    if not usable_turns:
        return None
    turn = rng.choice(usable_turns)
    turn[columns.labelled_column] = [rng.choice(turn[columns.labelled_column])]
    return {name: texts for name, texts in turn.items() if name in (*columns.required, *columns.optional)}


def _extract_inputs(turn: LogEntry, response: Response) -> dict[str, list[str]]:
    inputs = {
        "query": [turn.query],
        "answer": None if response.answer is None else [response.answer],
        "rubric": [turn.expected["rubric"]] if "rubric" in turn.expected else None,
        "expected_answer": turn.expected.get("expected_answers"),
        "tool_calls": None if response.tool_calls is None else [to_json(response.tool_calls).decode()],
        "history": [to_json(turn.history).decode()] if turn.history else None,
        "context": response.contexts,
    }
    return {name: texts for name, texts in inputs.items() if texts is not None}
