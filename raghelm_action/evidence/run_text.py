"""Finds the text of a bundle's calls. It is in the private logs of the runs that made the calls."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.hash_key import NO_HASH_KEY, HashKey
from raghelm_action.contracts.log_entry import LogEntry
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.fetched import list_fetched_text
from raghelm_action.evidence.integrity import read_document
from raghelm_action.evidence.response_log import CallFilter, CallKey, read_log_entries
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.gate.evidence import Baseline, Evidence


class RunText(Struct):
    run_id: str
    entries: dict[CallKey, LogEntry] = field(default_factory=dict)
    # The calls that have a log entry whose query or answer differs from the one that the bundle hashed.
    mismatched_calls: set[CallKey] = field(default_factory=set)

    def format_warning(self) -> str | None:
        """Return a message if any entry was rejected or none was found."""
        if self.mismatched_calls:
            return f"some saved text differs from what {self.run_id} hashed, and is not shown."
        if self.entries:
            return None
        return (
            f"the text of {self.run_id} is not on this machine. Evidence holds no text; it stays in "
            f"{layout.STATE_DIRECTORY}/private beside the config. Point --config there, or get a CI "
            "run's text with `raghelm fetch`."
        )


def find_private_runs(bundle: Bundle, config: Path) -> dict[str, PrivateRun]:
    """Return the private runs, by run id, in every directory that may contain the config of `bundle`.

    The manifest's `config_path` is relative to the repository root, so each ancestor directory is tried.
    """
    config_directory = config.resolve().parent
    relative_directory = Path(bundle.manifest.eval.config_path or "").parent
    roots = [config_directory, *config_directory.parents, *bundle.path.resolve().parents]
    directories = {*roots, *(root / relative_directory for root in roots)}
    return {
        run.state.run_id: run
        for list_runs in (list_fetched_text, PrivateRun.list_runs)
        for directory in directories
        for run in list_runs(directory)
    }


def find_saved_hash_key(key_id: str | None, private_runs: Mapping[str, PrivateRun]) -> HashKey | None:
    """Return the hash key `key_id` if one of `private_runs` has it."""
    keys = (run.state.get_hash_key() for run in private_runs.values())
    return next((key for key in keys if key and key.id == key_id), None)


def read_run_text(
    run: Evidence | Baseline,
    private_runs: Mapping[str, PrivateRun],
    is_requested: CallFilter = lambda case_id, trial_number: True,
    hash_key: HashKey | None = None,
) -> dict[CallKey, LogEntry]:
    """Return the log entries of the calls of `run` that `is_requested` accepts and `private_runs` contain.

    Each entry comes from the nearest source run that has it, because an older one may predate an edit of the
    case. For the same reason, a reused run supplies only the entries of reused traces.

    `hash_key` is the key of `run`. It is needed only if `run` was converted to a key that no private run has.
    """
    hash_key = hash_key or find_saved_hash_key(run.manifest.hash_key_id, private_runs)
    entries: dict[CallKey, LogEntry] = {}
    for _, source_entries in _iter_source_entries(run, private_runs, is_requested, hash_key):
        entries |= source_entries
    return entries


def read_verified_text(
    run: Evidence | Baseline, traces: Iterable[TraceRecord], private_runs: Mapping[str, PrivateRun]
) -> RunText:
    """Return the log entries of `traces`, which are of `run`, whose query and answer have the traces' hashes.

    Text must come from this function before it is displayed as that of `run`.
    """
    hash_key, text = find_saved_hash_key(run.manifest.hash_key_id, private_runs), RunText(run.manifest.run_id)
    trace_by_call = {(trace.case_id, trace.pass_number): trace for trace in traces}
    for source, entries in _iter_source_entries(
        run, private_runs, lambda *call: call in trace_by_call, hash_key
    ):
        text_key = source.state.derive_text_key()
        for call, entry in entries.items():
            trace = trace_by_call[call]
            if (
                _has_hashes(entry, trace, text_key.hash_text)
                if source.state.hash_key
                else _has_unkeyed_hashes(entry, trace, hash_key or NO_HASH_KEY)
            ):
                text.entries[call] = entry
            else:
                text.mismatched_calls.add(call)
    return text


def _has_hashes(entry: LogEntry, trace: TraceRecord, compute_hash: Callable[[str], str]) -> bool:
    """Return whether `trace` has the hashes of the first query and the last answer of `entry`."""
    first_turn, last_turn = (entry.turns[0], entry.turns[-1]) if entry.turns else (entry, entry)
    answers = {call.response.answer if call.response else None for call in (entry, last_turn)}
    return compute_hash(first_turn.query) == trace.query_hash and all(
        (None if answer is None else compute_hash(answer)) == trace.answer_hash for answer in answers
    )


def _has_unkeyed_hashes(entry: LogEntry, trace: TraceRecord, hash_key: HashKey) -> bool:
    """As `_has_hashes`, for a call of format 1 or 2, whose `trace` may have been converted to `hash_key`.

    Those formats hashed the text before secrets were masked, so a masked entry cannot be checked.
    """
    return entry.masked or _has_hashes(entry, trace, lambda text: hash_key.blind(hash_text(text)))


def _iter_source_entries(
    run: Evidence | Baseline,
    private_runs: Mapping[str, PrivateRun],
    is_requested: CallFilter,
    hash_key: HashKey | None,
) -> Iterator[tuple[PrivateRun, dict[CallKey, LogEntry]]]:
    """Yield each source run of `run`, with its requested entries that no nearer source has."""
    table, found_calls = run.table, set[CallKey]()

    def is_missing(case_id: str, trial_number: int) -> bool:
        return is_requested(case_id, trial_number) and (case_id, trial_number) not in found_calls

    def is_missing_and_reused(case_id: str, trial_number: int) -> bool:
        return (
            is_missing(case_id, trial_number)
            and table.has_trace(case_id, trial_number)
            and table.row_indexes[case_id] in table.trials[trial_number - 1].reused
        )

    for source, is_reused in _iter_source_runs(run.manifest, private_runs):
        has_other_key = hash_key and hash_key.secret != source.state.get_hash_key().secret
        entries = read_log_entries(
            source.response_log_path,
            is_missing_and_reused if is_reused else is_missing,
            hash_key if has_other_key else None,
        )
        found_calls.update(entries)
        yield source, entries


def _iter_source_runs(
    manifest: RAGRunManifest, private_runs: Mapping[str, PrivateRun]
) -> Iterator[tuple[PrivateRun, bool]]:
    """Yield the run of `manifest`, then the runs that it transitively derives from or reuses, nearest first.

    The second item is whether the run is reached through `reused_from`.
    """
    pending, seen = deque([(manifest.run_id, False), *_list_sources(manifest, False)]), set()
    while pending:
        run_id, is_reused = pending.popleft()
        if run_id in private_runs and run_id not in seen:
            seen.add(run_id)
            yield (run := private_runs[run_id]), is_reused
            pending += ((source_id, is_reused) for source_id in run.state.source_run_ids)
            if run.state.bundle:
                with suppress(EvidenceError):
                    source_manifest = read_document(Path(run.state.bundle), layout.MANIFEST, RAGRunManifest)
                    pending += _list_sources(source_manifest, is_reused)


def _list_sources(manifest: RAGRunManifest, is_reused: bool) -> list[tuple[str, bool]]:
    sources = [(run_id, is_reused) for run_id in manifest.links.derived_from]
    return [*sources, (manifest.eval.reused_from, True)] if manifest.eval.reused_from else sources
