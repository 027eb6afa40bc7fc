"""`raghelm harvest`: creates cases from production traces."""

import heapq
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from raghelm_action.contracts.case import Message
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import InputError, MissingFileError
from raghelm_action.contracts.response import normalize_score_name
from raghelm_action.contracts.types import suggest_name
from raghelm_action.datasets.traces.files import SUFFIXES
from raghelm_action.datasets.traces.interactions import (
    Interaction,
    SkippedRecords,
    group_by_key,
    read_interactions,
)
from raghelm_action.files.source import SourceFile
from raghelm_action.metrics.formatting import format_count
from raghelm_action.workflows.case_file import Row, read_rows, write_rows

# The reasons to select a case, highest priority first.
REASONS = ("feedback", "error", "sample")
_MAX_TURNS = 20
_DEFAULT_FEEDBACK_THRESHOLD = 0.5
# Matches the names of user feedback scores for which a low value is bad.
_FEEDBACK_NAME_PATTERN = re.compile(r"feedback|thumb|user|(?<!dis)like|helpful|rating|satisf|(?<!in)correct")


@dataclass
class HarvestOptions:
    size: int
    only: Sequence[str]
    # The name of the feedback score, or None to detect it with `_FEEDBACK_NAME_PATTERN`.
    feedback: str | None
    # The threshold of bad feedback, or None if feedback must be at most 1.
    below: float | None
    seed: int

    def list_selection_reasons(self, turns: Sequence[Interaction]) -> list[str]:
        applies = {
            "feedback": "feedback" in (self.only or REASONS) and self._has_bad_feedback(turns),
            "error": any(turn.had_error for turn in turns),
            "sample": True,
        }
        return [reason for reason in REASONS if applies[reason] and reason in (self.only or REASONS)]

    def _has_bad_feedback(self, turns: Sequence[Interaction]) -> bool:
        scores = [item for turn in turns for item in turn.scores.items() if self._is_feedback(item[0])]
        for name, value in scores:
            if self.below is None and value > 1:
                message = f"the feedback `{name}` has the value {value:g}, so its scale is not 0 to 1"
                raise InputError(message, "Pass --below, such as 3 for one to five stars, or --feedback.")
        threshold = _DEFAULT_FEEDBACK_THRESHOLD if self.below is None else self.below
        return any(value < threshold for _, value in scores)

    def _is_feedback(self, name: str) -> bool:
        if self.feedback:
            return name == normalize_score_name(self.feedback)
        return _FEEDBACK_NAME_PATTERN.search(name) is not None


@dataclass
class _TraceStatistics:
    request_count: int = 0
    question_count: int = 0
    score_names: set[str] = field(default_factory=set)
    skipped: SkippedRecords = field(default_factory=SkippedRecords)


class _Candidate(NamedTuple):
    """A conversation that may become a case. Candidates sort in order of selection priority."""

    reason_index: int
    sampling_key: str
    trace_id: str
    queries: list[str]
    history: list[Message]


def harvest_cases(
    paths: Sequence[Path], output_path: Path, options: HarvestOptions, should_mask: bool
) -> list[str]:
    """Append the selected cases that `output_path` does not contain yet, and return the summary lines."""
    # Read now to fail fast on an invalid file. It is read again below, as it may be edited meanwhile.
    read_rows(output_path)
    masked_counts, statistics = Counter[str](), _TraceStatistics()
    mask_text = _build_masker(masked_counts) if should_mask else str
    candidates = _select_candidates(
        _iter_conversations(_find_trace_files(paths, output_path), statistics), options
    )
    location = ", ".join(map(str, paths))
    if not statistics.question_count:
        hint = (
            "Record the content of messages: for OpenTelemetry's own instrumentation, set "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
        )
        raise InputError("no trace holds a question", hint, where=location)
    if options.feedback and normalize_score_name(options.feedback) not in statistics.score_names:
        hint = (
            suggest_name(options.feedback, statistics.score_names)
            if statistics.score_names
            else "Add the export of the scores."
        )
        raise InputError(f"no request has the score '{options.feedback}'", hint, where=location)
    rows = read_rows(output_path)
    if not candidates and not rows:
        message = f"no request is chosen by {' or '.join(options.only)}"
        raise InputError(message, "Leave out --only, or check --feedback and --below.", where=location)
    fingerprints, added_counts = set(map(_get_fingerprint, rows)), Counter[str]()
    for candidate in candidates:
        if (
            fingerprint := _get_fingerprint(row := _build_case_row(candidate, mask_text))
        ) not in fingerprints:
            fingerprints.add(fingerprint)
            rows.append(row)
            added_counts[REASONS[candidate.reason_index]] += 1
    write_rows(output_path, rows)
    lines = [f"Read {format_count(statistics.request_count, 'request')}."]
    if questionless_count := statistics.request_count - statistics.question_count:
        lines[0] += f" The traces of {questionless_count:,} hold no question."
    if score_count := statistics.skipped.score_count:
        lines[0] += f" Left out {format_count(score_count, 'score')} of requests that the files lack."
    if not added_counts:
        return [*lines, f"Every chosen case is already in {output_path}."]
    masked_summary = ", ".join(
        f"{finding_count:,} {kind}" for kind, finding_count in masked_counts.most_common()
    )
    return [
        *lines,
        f"Added {format_count(added_counts.total(), 'case')} to {output_path}: "
        f"{added_counts['feedback']:,} with bad feedback, "
        f"{added_counts['error']:,} with an error, {added_counts['sample']:,} sampled.",
        *([f"Masked in the chosen requests: {masked_summary}."] if masked_counts else []),
        "Add what each answer must contain. Look for names and addresses before you commit the file.",
    ]


def _find_trace_files(paths: Sequence[Path], output_path: Path) -> list[SourceFile]:
    files = []
    for path in paths:
        visible_paths = (
            child for child in path.rglob("*") if "/." not in f"/{child.relative_to(path).as_posix()}"
        )
        supported_paths = (child for child in visible_paths if child.suffix.lower() in SUFFIXES)
        matches = [
            match for match in (sorted(supported_paths) if path.is_dir() else [path]) if match.is_file()
        ]
        if not (matches := [match for match in matches if match.resolve() != output_path.resolve()]):
            hint = f"Name {', '.join(SUFFIXES)} files, or a directory of them, other than --out."
            raise MissingFileError("no trace file was found", hint, where=str(path))
        files += matches
    return [SourceFile.from_path(path) for path in files]


def _iter_conversations(files: list[SourceFile], statistics: _TraceStatistics) -> Iterator[list[Interaction]]:
    """Yield the requests of each session in chronological order, and each sessionless request on its own."""

    def iter_keyed_interactions() -> Iterator[tuple[str, Interaction]]:
        for interaction in read_interactions(files, statistics.skipped):
            statistics.request_count += 1
            # Discard the logged answer, so that it cannot become part of a case.
            interaction.result = {}
            if interaction.conversation:
                statistics.question_count += 1
                statistics.score_names.update(interaction.scores)
                yield (
                    f"session {interaction.session_id}"
                    if interaction.session_id
                    else f"trace {interaction.trace_id}",
                    interaction,
                )

    for session in group_by_key(iter_keyed_interactions()):
        session.sort(key=lambda interaction: interaction.start_time)
        for start_index in range(0, len(session), _MAX_TURNS):
            yield session[start_index : start_index + _MAX_TURNS]


def _select_candidates(
    conversations: Iterator[list[Interaction]], options: HarvestOptions
) -> list[_Candidate]:
    """Return the `options.size` highest-priority candidates, holding at most twice that many in memory."""
    best: dict[str, _Candidate] = {}
    for turns in conversations:
        if not (reasons := options.list_selection_reasons(turns)):
            continue
        queries, history = [turn.conversation[-1]["content"] for turn in turns], turns[0].conversation[:-1]
        sampling_key = hash_text(f"{options.seed} {_compute_deduplication_key(queries, history)}")
        candidate = _Candidate(REASONS.index(reasons[0]), sampling_key, turns[0].trace_id, queries, history)
        if sampling_key not in best or candidate.reason_index < best[sampling_key].reason_index:
            best[sampling_key] = candidate
        if len(best) > 2 * options.size:
            best = {
                retained.sampling_key: retained for retained in heapq.nsmallest(options.size, best.values())
            }
    return heapq.nsmallest(options.size, best.values())


def _compute_deduplication_key(queries: list[str], history: list[Message]) -> str:
    """Return a key that is equal for questions that differ only in case,
    whitespace or trailing punctuation.
    """
    previous_queries = [message["content"] for message in history if message["role"] == "user"]
    return json.dumps(
        [" ".join(text.casefold().split()).rstrip("?!.？！。 ") for text in (*previous_queries, *queries)]
    )


def _build_case_row(candidate: _Candidate, mask_text: Callable[[str], str]) -> Row:
    queries = list(map(mask_text, candidate.queries))
    history = [
        Message(role=message["role"], content=mask_text(message["content"])) for message in candidate.history
    ]
    # Hash the masked text, since a hash of the original could confirm a guess of a masked value.
    fingerprint = hash_text(_compute_deduplication_key(queries, history))[:12]
    # The id appears in evidence, so it is not derived from the text.
    row: Row = {"id": "h-" + os.urandom(7).hex()}
    row |= {"query": queries[0]} if len(queries) == 1 else {"turns": [{"query": query} for query in queries]}
    if history:
        row["history"] = history
    reason = REASONS[candidate.reason_index]
    tags = ["harvested"] if reason == "sample" else ["harvested", reason]
    return row | {"tags": tags, "origin": f"trace {mask_text(candidate.trace_id)}, text {fingerprint}"}


def _get_fingerprint(row: Row) -> str:
    """Return the hash of the text that `row` was harvested from. Release 1.1.0 wrote it in the id."""
    _, separator, fingerprint = str(row.get("origin")).rpartition(", text ")
    return fingerprint if separator else str(row.get("id")).removeprefix("h-")


def _build_masker(masked_counts: Counter[str]) -> Callable[[str], str]:
    """Return a function that masks sensitive text and counts each kind of finding in `masked_counts`.

    It is built before any trace is read, so that a missing extra is reported immediately.
    """
    from raghelm_action.scanning.detectors import DETECTORS, scan_text

    kinds = DETECTORS.keys() - {"injection"}

    def mask_text(text: str) -> str:
        for finding in reversed(scan_text(text, kinds)):
            masked_counts[finding.kind] += 1
            text = f"{text[: finding.start]}[{finding.kind.upper()}]{text[finding.end :]}"
        return text

    return mask_text
