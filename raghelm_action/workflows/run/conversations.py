"""Sends the turns of a conversation in order in one session, and merges their scores into one row."""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy, replace
from functools import partial
from math import fsum
from types import MappingProxyType

from msgspec import Struct

from raghelm_action.contracts.case import Case, Message
from raghelm_action.contracts.checks import CHECKS
from raghelm_action.contracts.errors import CallError, ErrorKind
from raghelm_action.contracts.ports import GradingTask, TargetCall
from raghelm_action.contracts.response import Response, merge_turn_responses
from raghelm_action.metrics import catalog
from raghelm_action.metrics.scorer import Scores
from raghelm_action.transport.outage_detection import QUOTA_WAIT_SECONDS
from raghelm_action.transport.pool import pin_process
from raghelm_action.transport.rate_limiter import AdaptiveRateLimiter

_NO_SCORES: Mapping[str, float] = MappingProxyType({})


class Turn(Struct):
    """The unit of scoring and grading: one turn of a conversation, or a single-turn case."""

    case: Case
    response: Response | None
    grading_task: GradingTask | None = None
    # The baseline's judged scores for the same response, and whether its judge found that it declined.
    kept_scores: Mapping[str, float] = _NO_SCORES
    was_declined: bool = False


class TurnError(CallError):
    """The error of the call that aborted a conversation. `responses` are those of the preceding turns."""

    def __init__(self, error: CallError, responses: list[Response]) -> None:
        message = f"turn {len(responses) + 1}: {error}"
        super().__init__(error.kind, message, transient=error.transient, retry_after=error.retry_after)
        self.status, self.responses = error.status, responses


class ConversationRunner:
    """Runs conversations.

    Each attempt uses a new session, since a failed call may have modified the old one.
    """

    def __init__(self, concurrency: int, wait_for_rate_limit: Callable[[], Awaitable[None]]) -> None:
        """`wait_for_rate_limit` waits until the target may be called again."""
        self._wait_for_rate_limit = wait_for_rate_limit
        # Under a low quota, a conversation that restarted after each HTTP 429 would never finish.
        self._follow_up_limiter = AdaptiveRateLimiter(concurrency, retries=0, quota_wait=QUOTA_WAIT_SECONDS)

    async def run_conversation(self, call: TargetCall, case: Case) -> Response:
        """Send the turns of `case` through `call` and return the merged response. Raise TurnError if a turn
        fails.
        """
        session_id = str(uuid.uuid4())
        if not case.turns:
            return await call(replace(case, session_id=session_id))
        history, responses = case.history, list[Response]()
        with pin_process():
            for turn in case.turns:
                send = partial(call, _copy_turn(turn, history, session_id))
                try:
                    responses.append(response := await (self._send_follow_up(send) if responses else send()))
                except CallError as error:
                    raise TurnError(error, responses) from None
                history, session_id = (
                    _extend_history(history, turn, response),
                    response.session_id or session_id,
                )
        return merge_turn_responses(responses)

    async def _send_follow_up(self, send: Callable[[], Awaitable[Response]]) -> Response:
        async def send_rate_limited() -> Response:
            await self._wait_for_rate_limit()
            return await send()

        try:
            return await self._follow_up_limiter.call(send_rate_limited)
        except CallError as error:
            error.transient &= error.kind != "rate_limited"
            raise


def split_turns(case: Case, outcome: Response | CallError) -> list[Turn]:
    """Return a `Turn` for each turn of `case`, with the actual preceding answers as its history.

    The `response` of an unanswered turn is None.
    """
    if not case.turns:
        return [Turn(case, outcome if isinstance(outcome, Response) else None)]
    turn_responses = outcome.turns if isinstance(outcome, Response) else getattr(outcome, "responses", None)
    turns, history, responses = [], case.history, iter(turn_responses or ())
    for turn in case.turns:
        turns.append(Turn(_copy_turn(turn, history), response := next(responses, None)))
        history = _extend_history(history, turn, response) if response else history
    return turns


def list_sent_turns(case: Case, outcome: Response | CallError) -> list[tuple[Case, Response | CallError]]:
    """Return the answered turns of the conversation `case`, followed by the turn that failed, if any."""
    turns = split_turns(case, outcome) if case.turns else []
    answered_count = sum(turn.response is not None for turn in turns)
    return [(turn.case, turn.response or outcome) for turn in turns[: answered_count + 1]]


def validate_turn_count(case: Case, outcome: Response | CallError) -> Response | CallError:
    """Return `outcome`, or a CallError if the recorded conversation has a different number of turns than
    `case`.
    """
    if not case.turns or isinstance(outcome, CallError):
        return outcome
    if (recorded_count := len(outcome.turns or [outcome])) != len(case.turns):
        return CallError(
            "invalid_response", f"the results have {recorded_count} of its {len(case.turns)} turns"
        )
    return outcome if outcome.turns else merge_turn_responses([outcome])


def merge_turn_scores(
    turn_results: Sequence[tuple[Scores, dict[str, ErrorKind]]],
) -> tuple[Scores, dict[str, ErrorKind]]:
    """Aggregate each metric over the turns that it applies to: the worst value for a check, otherwise the
    mean.

    The aggregate is None if any of those turns has no score.
    """
    scores: Scores = {}
    for name in {name: 0 for turn, _ in turn_results for name in turn}:
        # `scores.*` metrics apply to every turn, so an absent value counts as a missing score.
        values = [turn.get(name) for turn, _ in turn_results if name in turn or catalog.is_custom_score(name)]
        present_values = [value for value in values if value is not None]
        scores[name] = _aggregate_metric(name, present_values) if len(present_values) == len(values) else None
    return scores, {name: kind for _, errors in turn_results for name, kind in errors.items()}


def _aggregate_metric(name: str, values: list[float]) -> float:
    if name not in CHECKS:
        return fsum(values) / len(values)
    metric = catalog.get_computed_metric(name)
    return max(values) if metric and metric.definition.better == "lower" else min(values)


def merge_grading_tasks(turns: Sequence[Turn]) -> GradingTask | None:
    """Merge the grading errors, notes and usage of `turns`. `merge_turn_scores` merges the scores."""
    graded_turns = [
        (turn_number, turn.grading_task) for turn_number, turn in enumerate(turns, 1) if turn.grading_task
    ]
    if not graded_turns:
        return None
    merged = GradingTask(
        graded_turns[-1][1].case,
        graded_turns[-1][1].response,
        [],
        declined=all(task.declined for _, task in graded_turns),
    )
    for turn_number, task in graded_turns:
        merged.errors |= task.errors
        for metric, note in task.notes.items():
            merged.notes[metric] = f"{merged.notes.get(metric, '')}\nturn {turn_number}: {note}".lstrip()
        if task.usage:
            merged.add_usage(task.usage)
    return merged


def _copy_turn(turn: Case, history: tuple[Message, ...], session_id: str | None = None) -> Case:
    """Return `turn` with `history` and `session_id`. `replace` would hash the history for each turn."""
    turn = copy(turn)
    turn.history, turn.session_id = history, session_id
    return turn


def _extend_history(history: tuple[Message, ...], turn: Case, response: Response) -> tuple[Message, ...]:
    user_message = Message(role="user", content=turn.query)
    return (*history, user_message, Message(role="assistant", content=response.answer or ""))
