"""Requests questions for each quote from the model, and keeps those that pass validation."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.judge import JudgeConfig
from raghelm_action.corpus.passages import tokenize_words
from raghelm_action.models.cache import ReplyCache
from raghelm_action.models.session import ChatModel
from raghelm_action.transport.concurrency import run_jobs
from raghelm_action.workflows.generate.questions import GenerationRequest, QAPair, parse_qa_pairs

MAX_CALLS_PER_CASE = 1.5
CALL_FAILED_REASON = "failed at the model"


@dataclass
class GenerationResult:
    cases: list[tuple[GenerationRequest, QAPair]] = field(default_factory=list)
    # The number of requests that produced no case, by reason.
    drop_counts: Counter[str] = field(default_factory=Counter)
    call_count: int = 0
    cache_hit_count: int = 0
    # The last reply or error that produced no case. It is reported if no case is generated.
    last_failure: str = ""


@dataclass
class CaseGenerator:
    model: ChatModel
    config: JudgeConfig
    cache: ReplyCache
    example_queries: Sequence[str]
    # The word set of each question in the file, to detect duplicates.
    question_keys: set[frozenset[str]]
    result: GenerationResult
    on_progress: Callable[[int], None]
    # Second questions for quotes that already have a case.
    _fallback_cases: list[tuple[GenerationRequest, QAPair]] = field(default_factory=list)

    async def generate_cases(self, requests: Iterable[GenerationRequest], target_count: int) -> None:
        """Process `requests` until there are `target_count` cases in total,
        or their call limit is reached.
        """
        pending, result = iter(requests), self.result
        while True:
            batch_size = min(
                target_count - len(result.cases), int(MAX_CALLS_PER_CASE * target_count) - result.call_count
            )
            if not (batch := list(islice(pending, max(batch_size, 0)))):
                return
            await self._generate_batch(batch)

    def add_fallback_cases(self, target_count: int) -> None:
        """Add fallback cases up to `target_count`. They need no call but cover no new quote, so go last."""
        for fallback_case in self._fallback_cases:
            if len(self.result.cases) < target_count:
                self._try_add_case(*fallback_case)

    async def _generate_batch(self, batch: list[GenerationRequest]) -> None:
        replies: dict[GenerationRequest, str | CallError] = {}

        async def send_request(request: GenerationRequest) -> None:
            try:
                replies[request] = await self._get_reply(request)
            except CallError as error:
                replies[request] = error
            self.on_progress(len(self.result.cases) + len(replies))

        try:
            await run_jobs(batch, send_request, self.config.concurrency)
        finally:
            # Process replies in request order, so that timing does not decide which of two duplicates is
            # kept.
            for request in filter(replies.__contains__, batch):
                self._process_reply(request, replies[request])

    async def _get_reply(self, request: GenerationRequest) -> str:
        messages, config = request.build_messages(self.example_queries), self.config
        cache_key = hash_text(
            json.dumps([self.model.chat.url, config.model, config.request_parameters, messages])
        )
        if (reply := self.cache.get(cache_key)) is not None:
            self.result.cache_hit_count += 1
            return reply
        try:
            completion = await self.model.complete(messages)
        except CallError:
            self.result.call_count += 1
            raise
        self.result.call_count += 1
        # Drop the last line of a truncated reply, which may be an incomplete answer.
        reply = completion.text.rpartition("\n")[0] if completion.is_truncated else completion.text
        # Do not cache a reply that has no question. It may come from a server fault, and must be requested
        # again after that is fixed.
        if any(parse_qa_pairs(reply)):
            self.cache.add(cache_key, reply)
        return reply

    def _process_reply(self, request: GenerationRequest, reply: str | CallError) -> None:
        pairs = list(parse_qa_pairs(reply)) if isinstance(reply, str) else []
        rejection_reasons = [] if isinstance(reply, str) else [CALL_FAILED_REASON]
        for pair in pairs:
            if not (rejection_reason := self._try_add_case(request, pair)):
                remaining_pairs = pairs[pairs.index(pair) + 1 :]
                self._fallback_cases += [
                    (request, other) for other in remaining_pairs if other.answer != pair.answer
                ][:1]
                return
            rejection_reasons.append(rejection_reason)
        self.result.drop_counts[
            rejection_reasons[0] if rejection_reasons else "had no question in the reply"
        ] += 1
        self.result.last_failure = str(reply)

    def _try_add_case(self, request: GenerationRequest, pair: QAPair) -> str | None:
        """Add `pair` as a case and return None, or return the reason why it is rejected."""
        key = build_question_key(pair.question)
        rejection_reason = request.get_rejection_reason(pair) or (
            "repeated another question" if key in self.question_keys else None
        )
        if not rejection_reason:
            self.question_keys.add(key)
            self.result.cases.append((request, pair))
        return rejection_reason


def build_question_key(question: str) -> frozenset[str]:
    return frozenset(tokenize_words(question))
