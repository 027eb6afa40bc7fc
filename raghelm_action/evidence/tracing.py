"""Converts the outcome of a call to a trace that contains none of its text."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, ErrorKind
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.contracts.response import RankedIds, Response
from raghelm_action.contracts.trace import TurnRetrieval
from raghelm_action.evidence.ranked_ids import RankedIdEncoder, format_id_pattern
from raghelm_action.evidence.recorder import Trace
from raghelm_action.metrics.quotes import compute_context_coverage
from raghelm_action.metrics.retrieval import find_relevant_ranks, list_ranked_names
from raghelm_action.metrics.scorer import Scores
from raghelm_action.scanning.redaction import format_redacted_hash, redact_ids

MAX_TRACE_IDS = 100
_MAX_TRACE_RANKS = 20
_COMMIT_OR_VERSION = re.compile(r"[0-9a-fA-F]{1,64}|v?\d+(\.\d+)+")


def _sanitize_labels(ids: Sequence[str], mask: Callable[[str], str], key: HashKey) -> Sequence[str]:
    """Return the labels `ids` in publishable form. `mask` removes the run's secrets before hashing."""
    joined_ids = "\n".join(ids)
    redacted_ids = redact_ids(ids if mask(joined_ids) == joined_ids else list(map(mask, ids)))
    # `redact_ids` returns its argument if every id is a short token.
    return ids if redacted_ids is ids else list(map(key.blind_name, redacted_ids))


@lru_cache(maxsize=64)
def sanitize_revision(revision: str, key: HashKey) -> str:
    """Return `revision` if it is a commit hash or a version number, and otherwise its keyed hash."""
    return (
        revision if _COMMIT_OR_VERSION.fullmatch(revision) else key.blind_name(format_redacted_hash(revision))
    )


def build_trace(
    case: Case,
    trial_number: int,
    outcome: Response | CallError,
    scores: Scores,
    score_errors: dict[str, ErrorKind],
    grading_task: GradingTask | None,
    started_at: float | None,
    mask: Callable[[str], str],
    id_encoder: RankedIdEncoder,
    text_key: HashKey | None = None,
) -> Trace:
    """Return the trace of `outcome`. `TraceRecorder.add` sets `trace_id` and `run_id`.

    `text_key` hashes the query and the answer as the private log has them, with secrets masked.
    """
    text_key = text_key or case.hash_key
    trace = Trace(
        trace_id="",
        run_id="",
        case_id=case.id,
        case_hash=case.content_hash,
        field_hashes=case.compute_field_hashes() if trial_number == 1 else None,
        pass_number=trial_number,
        tags=case.tags,
        known_failure=bool(case.known_failure),
        file=case.file or None,
        line=case.line,
        started_at=started_at,
        query_hash=text_key.hash_text(mask(case.query)),
        scores=scores,
        calls=len(case.turns) or 1,
    )
    if isinstance(outcome, CallError):
        trace.error = outcome.kind
        return trace
    trace.answer_hash = None if outcome.answer is None else text_key.hash_text(mask(outcome.answer))
    trace.score_errors = score_errors or None
    trace.latency_ms, trace.ttft_ms, trace.cost_usd = outcome.latency_ms, outcome.ttft_ms, outcome.cost_usd
    trace.input_tokens, trace.output_tokens = outcome.input_tokens, outcome.output_tokens
    trace.revision = sanitize_revision(outcome.revision, case.hash_key) if outcome.revision else None
    if outcome.retrieved is not None:
        _add_retrieval(trace, case, outcome, mask, id_encoder)
    if outcome.turns or outcome.assumes_no_retrieval:
        _add_unseen_retrieval(trace, outcome.turns or [outcome])
    if outcome.contexts is not None:
        trace.evidence = compute_context_coverage(case, outcome)
    if case.turns and outcome.turns:
        turn_responses = zip(case.turns, outcome.turns, strict=True)
        trace.turn_retrieval = tuple(
            _build_turn_retrieval(turn, response, mask, id_encoder) for turn, response in turn_responses
        )
    if grading_task:
        trace.declined, trace.judge = grading_task.declined, grading_task.usage
    return trace


def _add_unseen_retrieval(trace: Trace, turns: Sequence[Response]) -> None:
    if any(turn.assumes_no_retrieval for turn in turns):
        trace.unseen_retrieval = "some_turns" if any(map(list_ranked_names, turns)) else "all_turns"


def _add_retrieval(
    trace: Trace, case: Case, response: Response, mask: Callable[[str], str], id_encoder: RankedIdEncoder
) -> None:
    ranked_ids = list_ranked_names(response)
    if ranked_ids is None:
        return
    trace.retrieved_chunk_ids = id_encoder.encode_ranking(ranked_ids[:MAX_TRACE_IDS])
    ranks = find_relevant_ranks(case.relevant_ids, response) if case.relevant_ids else None
    if ranks is not None:
        top_documents = sorted(ranks, key=lambda document: ranks[document] or inf)[:_MAX_TRACE_RANKS]
        names = _sanitize_labels(top_documents, mask, case.hash_key)
        trace.relevant_ranks = dict(zip(names, map(ranks.get, top_documents), strict=True))
        if ranked_ids and not any(ranks.values()):
            trace.id_pattern = format_id_pattern(ranked_ids[0], names)
    passages = () if isinstance(response.retrieved, RankedIds) else response.retrieved or ()
    if any(passage.source for passage in passages):
        relevant_passages = (
            (document, passages[rank - 1]) for document, rank in (ranks or {}).items() if rank
        )
        trace.has_sources, trace.labelled_by_source = (
            True,
            any(passage.id != label for label, passage in relevant_passages),
        )


def _build_turn_retrieval(
    turn: Case, response: Response, mask: Callable[[str], str], id_encoder: RankedIdEncoder
) -> TurnRetrieval:
    turn_trace = build_trace(turn, 0, response, {}, {}, None, None, mask, id_encoder, turn.hash_key)
    return TurnRetrieval.model_validate(turn_trace, from_attributes=True)


def reconstruct_ranking(trace: Trace, case: Case, id_encoder: RankedIdEncoder) -> Response | None:
    """Return the ranking in `trace` as a Response, in which the labels of `case` are spelled out.

    Return None unless the trace has every id that a label could match.
    """
    ids = id_encoder.decode_ranking(trace.retrieved_chunk_ids, case.relevant_ids or ())
    if not ids or trace.turn_scores or trace.has_sources:
        return None
    return Response(retrieved=RankedIds(ids)) if trace.calls == 1 and len(ids) < MAX_TRACE_IDS else None
