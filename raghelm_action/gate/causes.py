"""Attribute a case's low score to an error, retrieval or the answer, where the evidence determines it."""

import re
from math import inf
from typing import NamedTuple

from raghelm_action.contracts.checks import CHECKS
from raghelm_action.contracts.errors import ErrorKind
from raghelm_action.contracts.scorecard import CaseNote, Cause, DocumentRank
from raghelm_action.contracts.trace import ContextCoverage
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.missing_fields import describe_missing_fields
from raghelm_action.metrics.aggregation import MetricAggregator
from raghelm_action.metrics.catalog import get_computed_metric, is_custom_score
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.metrics.quotes import QUOTE_FAMILY
from raghelm_action.metrics.retrieval import RANKING_FAMILY
from raghelm_action.metrics.table import ScoreTable, Trial

Attribution = tuple[Cause | None, str]

_ERROR_REASONS: dict[ErrorKind, str] = {
    "absent": "it is absent from the results",
    "connection": "the connection failed",
    "crash": "the target's process died",
    "http_error": "the target returned an HTTP error",
    "invalid_response": "the response is malformed",
    "rate_limited": "the target stayed rate-limited",
    "target_error": "the target raised an error",
    "timeout": "the call timed out",
    "missing_field": "the response lacks a field",
    "unusable_score": "a score is not a number within its range (0 to 1, unless `scores:` says otherwise)",
    "judge_error": "the judge gave no usable verdict",
    "check_error": "its pattern or schema ran out of time or cannot be applied; simplify it",
    "not_injected": "its `inject` did not reach the model",
}
# Reasons for the metrics whose failure does not depend on the retrieved evidence.
_CHECK_FAILURE_REASONS = {
    **{name: check.failure_reason for name, check in CHECKS.items() if check.failure_reason},
    "tool_exact": "the tool calls are not those expected",
    "tool_f1": "the tool calls are not those expected",
}
# Quote coverage that counts as complete: a chunk boundary can cut off a quote's final punctuation.
_FULL_COVERAGE_FRACTION = 0.98
# With this many labelled cases, even a poor retriever is expected to return one labelled id.
_MIN_CASES_FOR_LABEL_MISMATCH = 10


class RetrievalResult(NamedTuple):
    """The ranks of the labelled documents and the context coverage, for one case or turn in one trial."""

    ranks: dict[str, int | None]
    coverage: ContextCoverage | None
    is_labelled_by_source: bool = False


def find_label_mismatch(table: ScoreTable) -> tuple[str, str] | None:
    """Return an example (label, retrieved id) if labels and retrieved ids seem to use different schemes.

    That requires that no label was retrieved in the first trial, and either that the id patterns differ or
    that at least `_MIN_CASES_FOR_LABEL_MISMATCH` cases are labelled. Otherwise return None.
    """
    case_ranks = [ranks for trial in table.trials[:1] for ranks in trial.relevant_ranks.values()]
    if not (case_ranks and table.sampled_ids) or any(any(ranks.values()) for ranks in case_ranks):
        return None
    labels = [label for ranks in case_ranks for label in ranks]
    has_common_pattern = not set(map(_get_id_pattern, labels)).isdisjoint(
        map(_get_id_pattern, table.sampled_ids)
    )
    if not set(labels).isdisjoint(table.sampled_ids) or (
        has_common_pattern and len(case_ranks) < _MIN_CASES_FOR_LABEL_MISMATCH
    ):
        return None
    return min(labels), min(table.sampled_ids)


def _get_id_pattern(name: str) -> str:
    """Return `name` with each sequence of word characters, spaces and hyphens replaced by `w`.

    For example, `leave#sick-pay` and `travel#visas` both give `w#w`, and `leave.md` gives `w.w`.
    """
    return re.sub(r"[\w -]+", "w", name)


class CauseAnalyzer:
    """Builds the `CaseNote` of a case, with the cause of its score."""

    def __init__(self, assessment: Assessment) -> None:
        """Read the retrieval depth, the stale labels and any label mismatch from `assessment`."""
        self._assessment, self._aggregator = assessment, assessment.aggregator
        self._top_k = assessment.evidence.manifest.retrieval.top_k or inf
        self._stale_case_ids = set(assessment.evidence.manifest.eval.stale_labels)
        self.label_mismatch = find_label_mismatch(assessment.evidence.table)

    def build_note(self, row: int, metric: str, baseline_score: float | None, *, explain: bool) -> CaseNote:
        """Return the note for the case at `row` on `metric`.

        With `explain`, add the cause, reason and turn if the case errored or `metric` is bounded.
        """
        aggregator = self._aggregator
        case, value = aggregator.table.cases[row], aggregator.get_case_means(metric)[row]
        note = CaseNote(
            case_id=case.id,
            file=case.file,
            line=case.line,
            metric=metric,
            value=value,
            baseline=baseline_score,
        )
        if not explain:
            return note
        if row in aggregator.errored_rows:
            note.cause, note.reason = "error", _ERROR_REASONS[aggregator.errored_rows[row]]
            if aggregator.errored_rows[row] == "missing_field" and (
                requirements := describe_missing_fields(aggregator, self._assessment.policy.gates, [row])
            ):
                note.reason += f": {requirements}"
            note.turn = next(
                filter(None, (trial.failed_turns.get(row) for trial in aggregator.table.trials)), None
            )
        elif aggregator.definitions[metric].max is not None:
            worst_trial = _find_extreme_trial(aggregator, row, metric, worst=True)
            note.turn = _find_worst_turn(aggregator, worst_trial, row, metric)
            note.cause, note.reason = self._attribute_score(note, row, worst_trial)
        return note

    def _attribute_score(self, note: CaseNote, row: int, worst_trial: Trial) -> Attribution:
        """Return the cause and reason for the score in `note`, and set `note.documents`."""
        if note.metric in _CHECK_FAILURE_REASONS:
            return None, _CHECK_FAILURE_REASONS[note.metric]
        current = self._get_retrieval(worst_trial, row, note.turn)
        baseline = self._get_baseline_retrieval(row, note.metric, note.turn)
        note.documents = [
            DocumentRank(id=name, rank=rank, baseline_rank=baseline.ranks.get(name))
            for name, rank in current.ranks.items()
        ]
        family = metric.family if (metric := get_computed_metric(note.metric)) else None
        if family is QUOTE_FAMILY:
            return self._attribute_quote_score(note)
        if family is RANKING_FAMILY:
            return self._attribute_ranking_score(note.documents, current, baseline)
        if note.case_id in self._stale_case_ids:
            current = current._replace(coverage=None)
        cause, reason = self._attribute_answer_score(note, current, baseline)
        if cause not in ("lost_evidence", "missing_evidence") and row in worst_trial.declined:
            return "declined", "the answer declined"
        if cause != "wrong_answer":
            return cause, reason
        # What a user's own score measures is not known here.
        return (None, reason) if is_custom_score(note.metric) else (cause, f"{reason} and answered wrongly")

    def _get_retrieval(self, trial: Trial, row: int, turn: int | None) -> RetrievalResult:
        """Return the retrieval result of `row` in `trial`, for the 1-based `turn` if it is set.

        The coverage is None if it depends on a passage ranked below `top_k`.
        """
        ranks, coverage = trial.relevant_ranks.get(row), trial.evidence.get(row)
        is_labelled_by_source, turns = row in trial.labelled_by_source, trial.turn_retrieval.get(row, ())
        if turn and turn <= len(turns):
            turn_retrieval = turns[turn - 1]
            ranks = turn_retrieval.relevant_ranks
            coverage = turn_retrieval.evidence
            is_labelled_by_source = turn_retrieval.labelled_by_source
        is_within_top_k = coverage is None or (coverage.rank or 0) <= self._top_k
        return RetrievalResult(ranks or {}, coverage if is_within_top_k else None, is_labelled_by_source)

    def _get_baseline_retrieval(self, row: int, metric: str, turn: int | None) -> RetrievalResult:
        """Return the retrieval result of the baseline's best trial for `row`, or an empty one if unpaired."""
        pairing = self._assessment.pairing
        if (
            not pairing
            or metric not in pairing.baseline.definitions
            or row not in pairing.get_row_map(metric)
        ):
            return RetrievalResult({}, None)
        baseline_row = pairing.get_row_map(metric)[row]
        return self._get_retrieval(
            _find_extreme_trial(pairing.baseline, baseline_row, metric, worst=False), baseline_row, turn
        )

    def _attribute_quote_score(self, note: CaseNote) -> Attribution:
        """Return the cause and reason for a score on a quote metric. Only `text_recall` gets a cause."""
        if note.case_id in self._stale_case_ids:
            return None, "one of its quotes is no longer in the corpus"
        if (
            not note.metric.startswith("text_recall")
            or note.value is None
            or note.value >= _FULL_COVERAGE_FRACTION
        ):
            return None, ""
        return (
            _describe_lost_quotes(note.baseline, note.value)
            if note.baseline
            else _describe_missing_quotes(note.value)
        )

    def _attribute_ranking_score(
        self, documents: list[DocumentRank], current: RetrievalResult, baseline: RetrievalResult
    ) -> Attribution:
        """Return the cause and reason for a score on a ranking metric, from the ranks of `documents`."""
        if (
            not any(current.ranks.values())
            and _get_coverage_fraction(current, "quotes") >= _FULL_COVERAGE_FRACTION
        ):
            return None, "its quotes were retrieved, under ids that its labels lack"
        if self.label_mismatch:
            return None, "its labels do not look like the retrieved ids"
        if lost_documents := [
            document for document in documents if (document.rank or inf) > (document.baseline_rank or inf)
        ]:
            return _describe_lost_documents(lost_documents)
        return _describe_missing_documents(documents) if documents else (None, "")

    def _attribute_answer_score(
        self, note: CaseNote, current: RetrievalResult, baseline: RetrievalResult
    ) -> Attribution:
        """Return the cause and reason for a score on an answer metric.

        Quote coverage takes precedence. Without quotes, document labels and expected phrases determine the
        cause unless they contradict each other.
        """
        if current.coverage and current.coverage.kind == "quotes":
            return _attribute_by_quotes(
                current.coverage, baseline.coverage, has_degraded=note.baseline is not None
            )
        cause, reason = (None, "") if self.label_mismatch else self._attribute_by_labels(note.documents)
        if current.coverage is None:
            # Retrieving the labelled source file does not prove that the relevant passage was retrieved.
            return (
                (None, "") if cause == "wrong_answer" and current.is_labelled_by_source else (cause, reason)
            )
        if current.coverage.share == 1:
            if cause in ("lost_evidence", "missing_evidence"):
                return None, "a passage had the expected words, though no labelled one was retrieved"
            return "wrong_answer", reason or f"had the expected words (at rank {current.coverage.rank})"
        if cause in ("lost_evidence", "missing_evidence"):
            return cause, reason
        if _get_coverage_fraction(baseline, "phrases") > current.coverage.share:
            return "lost_evidence", "lost its evidence in retrieval: no passage has the expected words now"
        # The expected words may be a paraphrase of the passages, or be derived from them.
        return None, "no passage has the expected words"

    def _attribute_by_labels(self, documents: list[DocumentRank]) -> Attribution:
        """Return the cause and reason according to which labelled `documents` are within `top_k`."""

        def is_within_top_k(rank: int | None) -> bool:
            """Return whether `rank` is set and is at most `top_k`."""
            return rank is not None and rank <= self._top_k

        if lost_documents := [
            document
            for document in documents
            if is_within_top_k(document.baseline_rank) and not is_within_top_k(document.rank)
        ]:
            return _describe_lost_documents(lost_documents)
        if retrieved_documents := [document for document in documents if is_within_top_k(document.rank)]:
            return "wrong_answer", f"had its evidence ({_format_document_ranks(retrieved_documents)})"
        return _describe_missing_documents(documents) if documents else (None, "")


def _find_extreme_trial(aggregator: MetricAggregator, row: int, metric: str, *, worst: bool) -> Trial:
    """Return the trial with the worst score for `row` on `metric`, or the best if `worst` is False.

    Return the first trial if none scored the case.
    """
    columns = zip(aggregator.get_columns(metric), aggregator.table.trials, strict=False)
    scored_trials = [(value, trial) for column, trial in columns if (value := column[row]) is not None]
    select = min if worst == (aggregator.definitions[metric].better == "higher") else max
    return select(scored_trials, key=lambda pair: pair[0])[1] if scored_trials else aggregator.table.trials[0]


def _find_worst_turn(aggregator: MetricAggregator, trial: Trial, row: int, metric: str) -> int | None:
    """Return the 1-based turn of `row` with the worst score on `metric` in `trial`, or None."""
    sign = 1 if aggregator.definitions[metric].better == "higher" else -1
    turns = enumerate(trial.turn_scores.get(row, ()), 1)
    scored_turns = [
        (sign * value, turn) for turn, scores in turns if (value := scores.get(metric)) is not None
    ]
    return min(scored_turns)[1] if scored_turns else None


def _get_coverage_fraction(retrieval: RetrievalResult, kind: str) -> float:
    """Return the context coverage in `retrieval` if it is of `kind`, and 0 otherwise."""
    return retrieval.coverage.share if retrieval.coverage and retrieval.coverage.kind == kind else 0.0


def _attribute_by_quotes(
    current: ContextCoverage, baseline: ContextCoverage | None, *, has_degraded: bool
) -> Attribution:
    """Return the cause and reason according to the `current` and `baseline` quote coverage."""
    if current.share >= _FULL_COVERAGE_FRACTION:
        return "wrong_answer", f"had its evidence (its quotes, by rank {current.rank})"
    baseline_fraction = baseline.share if baseline and baseline.kind == "quotes" else None
    if baseline_fraction is not None and current.share < baseline_fraction * _FULL_COVERAGE_FRACTION:
        return _describe_lost_quotes(baseline_fraction, current.share)
    # The baseline scored better with no more quote coverage, so coverage is not the cause.
    if baseline_fraction is not None and has_degraded:
        return None, f"the passages have {current.share:.0%} of its quotes, no less than before"
    return _describe_missing_quotes(current.share)


def _describe_lost_quotes(baseline_fraction: float, current_fraction: float) -> Attribution:
    """Return `lost_evidence` for quote coverage that fell from `baseline_fraction` to `current_fraction`."""
    reason = f"the passages had {baseline_fraction:.0%} of its quotes, now {current_fraction:.0%}"
    return "lost_evidence", f"lost its evidence in retrieval: {reason}"


def _describe_missing_quotes(fraction: float) -> Attribution:
    """Return `missing_evidence` for passages that cover only `fraction` of the quotes."""
    return "missing_evidence", f"incomplete retrieval: the passages have {fraction:.0%} of its quotes"


def _describe_lost_documents(documents: list[DocumentRank]) -> Attribution:
    """Return `lost_evidence`, with the baseline and current ranks of `documents`."""
    rank_changes = [
        f"{document.id} was at rank {document.baseline_rank}, now {_format_rank(document.rank)}"
        for document in documents
    ]
    return "lost_evidence", f"lost its evidence in retrieval: {format_truncated_list(rank_changes, 3)}"


def _describe_missing_documents(documents: list[DocumentRank]) -> Attribution:
    """Return `missing_evidence`, with the current ranks of `documents`."""
    return "missing_evidence", f"incomplete retrieval: {_format_document_ranks(documents)}"


def _format_document_ranks(documents: list[DocumentRank]) -> str:
    """Return the ids and ranks of `documents` as a list that is truncated after three."""
    return format_truncated_list(
        [f"{document.id} {_format_rank(document.rank)}" for document in documents], 3
    )


def _format_rank(rank: int | None) -> str:
    """Return "at rank N", or "not retrieved" if `rank` is None."""
    return f"at rank {rank}" if rank else "not retrieved"
