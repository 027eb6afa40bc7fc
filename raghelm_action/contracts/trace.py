"""`traces.jsonl`: one record for each case and pass, with hashes and ids in place of text."""

from typing import Literal

from pydantic import Field

from raghelm_action.contracts.errors import ErrorKind
from raghelm_action.contracts.providers import ReplayResult
from raghelm_action.contracts.types import FrozenModel, Model


class JudgeUsage(Model):
    calls: int = Field(0, description="Requests to the judge.")
    cache_hits: int = Field(0, description="Grades that came from the cache.")
    input_tokens: int = Field(0, description="The judge's input tokens.")
    output_tokens: int = Field(0, description="The judge's output tokens.")
    cost_usd: float | None = Field(None, description="The cost of the judge's calls, in US dollars.")

    def __add__(self, other: JudgeUsage) -> JudgeUsage:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return JudgeUsage(
            calls=self.calls + other.calls,
            cache_hits=self.cache_hits + other.cache_hits,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=sum(costs) if costs else None,
        )


class ContextCoverage(FrozenModel):
    """The fraction of a case's expected evidence that was in the model's context."""

    kind: Literal["quotes", "phrases"] = Field(
        description="What was searched for: `relevant_text`, or else the answer's expected phrases."
    )
    share: float = Field(description="The fraction that the passages contained, from 0 to 1.")
    rank: int | None = Field(description="The rank of the last passage that increased `share`.")


class TurnRetrieval(Model):
    """The retrieval fields of a trace, for one turn of a conversation."""

    relevant_ranks: dict[str, int | None] | None = None
    labelled_by_source: bool = False
    evidence: ContextCoverage | None = None


class TraceRecord(Model):
    schema_version: Literal[1, 2, 3] = 3
    trace_id: str
    run_id: str
    case_id: str
    case_hash: str = Field(description="The keyed hash of the query, metadata and expectations.")
    field_hashes: dict[str, str] | None = Field(
        None, description="In the first pass only: the hash of the case's input and of each expectation."
    )
    pass_number: int = Field(1, ge=1)
    tags: tuple[str, ...] = ()
    known_failure: bool = Field(False, description="The case is marked as expected to fail.")
    file: str | None = None
    line: int | None = None
    started_at: float | None = Field(None, description="Seconds since the epoch.")
    query_hash: str = Field(description="Salted for each run, as is `answer_hash`.")
    answer_hash: str | None = None
    retrieved_chunk_ids: tuple[str, ...] = Field(
        (), description="The first 100, by id or else by source. Each is a label or a keyed hash."
    )
    id_pattern: str | None = Field(
        None, description="If no label was retrieved: the first id, with x for text."
    )
    unseen_retrieval: Literal["all_turns", "some_turns"] | None = Field(
        None,
        description="Where an agent is assumed to have retrieved nothing, since no tool returned a document.",
    )
    relevant_ranks: dict[str, int | None] | None = Field(
        None, description="The rank of each relevant document, for up to 20 documents."
    )
    has_sources: bool = Field(False, description="Passages had sources, which are not all stored.")
    labelled_by_source: bool = Field(False, description="A label matched a passage's source, not its id.")
    evidence: ContextCoverage | None = Field(None, description="Null where there is no text to compare.")
    scores: dict[str, float | None] = Field(
        default_factory=dict, description="Null where the case is covered but has no usable score."
    )
    turn_scores: tuple[dict[str, float | None], ...] | None = Field(
        None, description="A conversation's scores, turn by turn."
    )
    turn_retrieval: tuple[TurnRetrieval, ...] | None = Field(
        None, description="A conversation's retrieval, turn by turn."
    )
    failed_turn: int | None = Field(None, description="The turn whose call failed, from 1.")
    not_run: tuple[str, ...] = Field((), description="Metrics that cover the case and were not requested.")
    calls: int = Field(1, ge=0, description="The calls to the target: one for each turn.")
    reused: bool = Field(False, description="The response is from a previous run; no call was made.")
    replay: ReplayResult | None = Field(None, description="Set if every provider request was replayed.")
    has_baseline_answer: bool = Field(False, description="A baseline of 1.1.0 has only this answer.")
    retried: bool = Field(False, description="The target crashed, timed out or failed before it answered.")
    error: ErrorKind | None = Field(None, description="Why the call failed.")
    score_errors: dict[str, ErrorKind] | None = Field(None, description="Why an answer has a null score.")
    declined: bool = False
    latency_ms: float | None = None
    ttft_ms: float | None = None
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    judge: JudgeUsage | None = None
    revision: str | None = None


def format_trace_id(run_id: str, trial_number: int, row_index: int) -> str:
    return f"{run_id}.{trial_number}.{row_index}"
