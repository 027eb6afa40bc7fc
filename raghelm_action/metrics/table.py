"""The scores of a run, stored in columns so that the traces can be streamed instead of kept in memory."""

from collections.abc import Iterable
from copy import replace
from math import nan
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct, field

from raghelm_action.contracts.errors import ErrorKind
from raghelm_action.contracts.hash_key import HASHED_ID_PREFIX
from raghelm_action.contracts.trace import ContextCoverage, JudgeUsage, TraceRecord, TurnRetrieval

# One value for each case. None: the metric does not cover it, or was not run. NaN: it has no usable score.
Column = list[float | None]
_MAX_SAMPLED_IDS = 200
# A repeated response is a cache hit if its cost or latency is lower by this factor, and by more than jitter.
_CACHE_HIT_FACTOR = 4
_MIN_SAVED_LATENCY_MS = 40
# The fields of a trace that become columns, in addition to its scores.
MEASURED_FIELDS = ("latency_ms", "cost_usd", "ttft_ms", "input_tokens", "output_tokens")
_TIME_FIELDS = ("latency_ms", "ttft_ms")
_get_measurements = attrgetter(*MEASURED_FIELDS)


class CaseRow(NamedTuple):
    id: str
    content_hash: str
    tags: tuple[str, ...] = ()
    file: str | None = None
    line: int | None = None
    known_failure: bool = False


class Trial(Struct):
    """The results of one repetition of the suite, keyed by row index in the table."""

    columns: dict[str, Column] = field(default_factory=dict)
    recorded_rows: set[int] = field(default_factory=set)
    errors: dict[int, ErrorKind] = field(default_factory=dict)
    score_errors: dict[int, dict[str, ErrorKind]] = field(default_factory=dict)
    relevant_ranks: dict[int, dict[str, int | None]] = field(default_factory=dict)
    labelled_by_source: set[int] = field(default_factory=set)
    evidence: dict[int, ContextCoverage] = field(default_factory=dict)
    turn_scores: dict[int, tuple[dict[str, float | None], ...]] = field(default_factory=dict)
    turn_retrieval: dict[int, tuple[TurnRetrieval, ...]] = field(default_factory=dict)
    failed_turns: dict[int, int] = field(default_factory=dict)
    declined: set[int] = field(default_factory=set)
    # By metric: the rows for which it was not requested.
    not_run: dict[str, set[int]] = field(default_factory=dict)
    reused: set[int] = field(default_factory=set)
    # The rows whose provider requests were all replayed, and those of them that equal the baseline's.
    replayed: set[int] = field(default_factory=set)
    unchanged: set[int] = field(default_factory=set)
    retried: set[int] = field(default_factory=set)
    baseline_answers: set[int] = field(default_factory=set)
    # The rows in which an agent is assumed to have retrieved nothing, and whether any row shows a retrieval.
    unseen_retrieval: set[int] = field(default_factory=set)
    has_retrieval: bool = False
    # The revisions that successful calls reported. None represents the calls that reported none.
    revisions: set[str | None] = field(default_factory=set)
    # Equal for equal responses of a case. They are valid only in this process.
    response_hashes: dict[int, int] = field(default_factory=dict)
    # For each response that came from the target's cache, the index of the trial that filled the cache.
    cache_hits: dict[int, int] = field(default_factory=dict)
    # Set by `exclude_cache_hits`: the trial has no scores.
    is_excluded: bool = False

    def get_scored_rows(self, name: str) -> set[int]:
        return {row for row, value in enumerate(self.columns.get(name, ())) if value is not None}

    def get_column(self, name: str, row_count: int) -> Column:
        """Return a copy of the column `name` with `row_count` values.

        `scores.*` metrics cover every case, so a score that was requested and is missing is NaN.
        """
        column = self.columns.get(name, [])[:row_count]
        column += [None] * (row_count - len(column))
        if self.is_excluded or not name.startswith("scores."):
            return column
        graded_rows = self.recorded_rows - self.not_run.get(name, set())
        return [nan if value is None and row in graded_rows else value for row, value in enumerate(column)]

    def mark_replayed(self, row: int, *, is_unchanged: bool) -> None:
        self.replayed.add(row)
        if is_unchanged:
            self.unchanged.add(row)

    def set_scores(self, row: int, values: Iterable[tuple[str, float | None]]) -> None:
        for name, value in values:
            try:
                self.columns[name][row] = nan if value is None else value
            except LookupError:
                # Grow to twice the required length, so that resizing is rare.
                column = self.columns.setdefault(name, [])
                column += [None] * (2 * row + 1 - len(column))
                column[row] = nan if value is None else value


class UsageTotals(Struct):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    costs: list[float] = field(default_factory=list)
    judge: JudgeUsage | None = None
    kept_score_count: int = 0

    def __add__(self, other: UsageTotals) -> UsageTotals:
        return UsageTotals(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.costs + other.costs,
            self.judge + other.judge if self.judge and other.judge else self.judge or other.judge,
            self.kept_score_count + other.kept_score_count,
        )

    def add_trace(self, trace: TraceRecord) -> None:
        self.calls += trace.calls
        # A trace with no call has the response of another trace, which counts its usage.
        if trace.calls:
            self.input_tokens += trace.input_tokens or 0
            self.output_tokens += trace.output_tokens or 0
        if trace.calls and trace.cost_usd is not None:
            self.costs.append(trace.cost_usd)
        if trace.replay:
            self.kept_score_count += trace.replay.kept_scores
        if trace.judge:
            self.judge = self.judge + trace.judge if self.judge else trace.judge


class ScoreTable(Struct):
    cases: list[CaseRow] = field(default_factory=list)
    row_indexes: dict[str, int] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    # By row index, the result of `Case.compute_field_hashes`. It is empty for format 1 bundles.
    field_hashes: dict[int, dict[str, str]] = field(default_factory=dict)
    max_retrieved_count: int = 0
    # The first ids that were retrieved for labelled cases, as examples of the id format.
    sampled_ids: list[str] = field(default_factory=list)
    usage: UsageTotals = field(default_factory=UsageTotals)
    reused_usage: UsageTotals = field(default_factory=UsageTotals)

    @property
    def revisions(self) -> set[str | None]:
        return {revision for trial in self.trials for revision in trial.revisions}

    def take_first_trials(self, trial_count: int) -> ScoreTable:
        """Return a shallow copy of the table with only the first `trial_count` trials."""
        return replace(self, trials=self.trials[:trial_count])

    def get_row_index(self, case_id: str) -> int:
        """Return the row index of `case_id`, or the index that it gets if it is the next case added."""
        return self.row_indexes.get(case_id, len(self.cases))

    def has_trace(self, case_id: str, trial_number: int) -> bool:
        return (
            trial_number <= len(self.trials)
            and self.get_row_index(case_id) in self.trials[trial_number - 1].recorded_rows
        )

    def add_trace(self, trace: TraceRecord) -> int:
        """Add `trace` and return its row index. Raise ValueError if it conflicts with a previous trace."""
        case = (trace.case_id, trace.case_hash, trace.tags, trace.file, trace.line, trace.known_failure)
        row = self.row_indexes.get(trace.case_id)
        if row is None:
            row = self.row_indexes[trace.case_id] = len(self.cases)
            self.cases.append(CaseRow._make(case))
        while len(self.trials) < trace.pass_number:
            self.trials.append(Trial())
        trial = self.trials[trace.pass_number - 1]
        if row in trial.recorded_rows or self.cases[row] != case:
            raise ValueError(f"case {trace.case_id} is recorded twice in one pass, or with other content")
        trial.recorded_rows.add(row)
        (self.reused_usage if trace.reused else self.usage).add_trace(trace)
        if trace.field_hashes:
            self.field_hashes[row] = trace.field_hashes
        if trace.reused:
            trial.reused.add(row)
        if trace.replay:
            trial.mark_replayed(row, is_unchanged=trace.replay.unchanged)
        for name in trace.not_run:
            trial.not_run.setdefault(name, set()).add(row)
        trial.set_scores(row, (dict.fromkeys(trace.scores) if trace.error else trace.scores).items())
        if trace.turn_scores:
            trial.turn_scores[row] = trace.turn_scores
            trial.turn_retrieval[row] = trace.turn_retrieval or ()
        if trace.failed_turn:
            trial.failed_turns[row] = trace.failed_turn
        if trace.error:
            trial.errors[row] = trace.error
        else:
            self._add_answer(trace, trial, row)
        return row

    def _add_answer(self, trace: TraceRecord, trial: Trial, row: int) -> None:
        trial.set_scores(row, zip(MEASURED_FIELDS, _get_measurements(trace), strict=True))
        if trace.retried:
            trial.retried.add(row)
        if trace.has_baseline_answer:
            trial.baseline_answers.add(row)
        if trace.score_errors:
            trial.score_errors[row] = trace.score_errors
        if trace.retrieved_chunk_ids or trace.relevant_ranks or trace.unseen_retrieval:
            self._add_retrieval(trace, trial, row)
        if trace.labelled_by_source:
            trial.labelled_by_source.add(row)
        if trace.evidence:
            trial.evidence[row] = trace.evidence
        if trace.declined:
            trial.declined.add(row)
        trial.revisions.add(trace.revision)
        response_hash = hash((trace.answer_hash or tuple(trace.scores.items()), trace.retrieved_chunk_ids))
        trial.response_hashes[row] = response_hash
        # A replayed call is fast because of raghelm's own recording.
        for trial_index in range(0 if trace.replay else trace.pass_number - 1):
            previous_trial = self.trials[trial_index]
            if previous_trial.response_hashes.get(row) == response_hash and _is_far_cheaper(
                trace, previous_trial, row
            ):
                trial.cache_hits[row] = trial_index
                break

    def _add_retrieval(self, trace: TraceRecord, trial: Trial, row: int) -> None:
        if trace.relevant_ranks:
            trial.relevant_ranks[row] = trace.relevant_ranks
            if len(self.sampled_ids) < _MAX_SAMPLED_IDS:
                self.sampled_ids += _list_sample_ids(trace)
        if trace.unseen_retrieval == "all_turns":
            trial.unseen_retrieval.add(row)
        elif trace.retrieved_chunk_ids or trace.unseen_retrieval:
            trial.has_retrieval = True
        if len(trace.retrieved_chunk_ids) > self.max_retrieved_count:
            self.max_retrieved_count = len(trace.retrieved_chunk_ids)

    @property
    def may_hide_retrieval(self) -> bool:
        """Whether the target is an agent that showed no retrieval, and so may retrieve outside its tools."""
        trials = self.trials
        return any(trial.unseen_retrieval for trial in trials) and not any(
            trial.has_retrieval for trial in trials
        )

    def get_columns(self, name: str) -> list[Column]:
        """Return the full-length column `name` of each trial."""
        columns = [trial.get_column(name, len(self.cases)) for trial in self.trials]
        if name == "not_retrieved" and self.may_hide_retrieval:
            for trial, column in zip(self.trials, columns, strict=True):
                for row in trial.unseen_retrieval:
                    column[row] = nan if column[row] == 1 else column[row]
        # A percentile of some cases is not comparable, so a skipped case keeps its previous time.
        for trial_index, rows in enumerate(self.list_skipped_rows() if name in _TIME_FIELDS else ()):
            for row in rows:
                columns[trial_index][row] = columns[trial_index - 1][row]
        return columns

    def list_skipped_rows(self) -> list[set[int]]:
        """Return, for each trial, the rows that it omits and that were unchanged in a previous trial."""
        unchanged_rows, skipped_rows = set[int](), []
        for trial in self.trials:
            skipped_rows.append(unchanged_rows - trial.recorded_rows)
            unchanged_rows |= trial.unchanged
        return skipped_rows

    def find_unchanged_rows(self) -> set[int]:
        """Return the rows that are unchanged in every trial that has them."""
        rows = set[int]().union(*(trial.unchanged for trial in self.trials))
        return rows and rows.difference(*(trial.recorded_rows - trial.unchanged for trial in self.trials))

    def list_scored_metrics(self) -> list[str]:
        """Return the names of the columns that have at least one usable value."""
        columns = [item for trial in self.trials for item in trial.columns.items()]
        return list(
            {
                name: 0
                for name, column in columns
                if any(value is not None and value == value for value in column)
            }
        )

    def is_complete(self, trial_count: int) -> bool:
        """Return whether the table has exactly `trial_count` trials, with every case that is not skipped."""
        return len(self.trials) == trial_count and all(
            len(trial.recorded_rows) + len(skipped_rows) == len(self.cases)
            for trial, skipped_rows in zip(self.trials, self.list_skipped_rows(), strict=True)
        )


def _list_sample_ids(trace: TraceRecord) -> Iterable[str]:
    """Return the retrieved ids of `trace`, with its `id_pattern` in place of the hashed ones."""
    if not trace.id_pattern:
        return trace.retrieved_chunk_ids
    return [
        trace.id_pattern if name.startswith(HASHED_ID_PREFIX) else name for name in trace.retrieved_chunk_ids
    ]


def _is_far_cheaper(trace: TraceRecord, previous_trial: Trial, row: int) -> bool:
    """Return whether `trace` took far less time or money than `row` did in `previous_trial`."""
    columns, latency, cost = previous_trial.columns, trace.latency_ms, trace.cost_usd
    previous_latency = columns["latency_ms"][row] or 0
    return (
        latency is not None
        and previous_latency > latency + _MIN_SAVED_LATENCY_MS
        and previous_latency > _CACHE_HIT_FACTOR * latency
    ) or (cost is not None and (columns["cost_usd"][row] or 0) > _CACHE_HIT_FACTOR * cost)
