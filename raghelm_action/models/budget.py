"""Tracks the cost of calls, and stops them when the budget is exhausted."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from raghelm_action.contracts.errors import InputError, RaghelmError
from raghelm_action.contracts.judge import Budget
from raghelm_action.metrics.formatting import format_count

# By section, what all runs of the current command have used.
_shared_usage = ContextVar[dict[str, dict[str, float]] | None]("shared_usage", default=None)


class BudgetError(RaghelmError):
    """A budget is exhausted."""


@contextmanager
def share_budgets() -> Iterator[None]:
    """Make the runs that start in this context draw on one budget for each section."""
    token = _shared_usage.set({})
    try:
        yield
    finally:
        _shared_usage.reset(token)


class BudgetTracker:
    """Enforces a budget. Near a limit it serializes calls, so concurrency does not multiply the overshoot."""

    def __init__(self, section: str, budget: Budget) -> None:
        """`section` is the config key of the service that is called, such as `judge`."""
        self._section = section
        self._limits: dict[str, float] = budget.model_dump(exclude_none=True)
        shared_usage = _shared_usage.get()
        self._spent = {} if shared_usage is None else shared_usage.setdefault(section, {})
        self._spent |= dict.fromkeys([*self._limits, "calls"], 0.0) | self._spent
        # Until the first reply reports a cost, assume that one call may use the entire budget.
        self._max_call_cost = self._limits | {"calls": 1}
        self._reply_count = self._in_flight_count = 0
        self._call_finished = asyncio.Event()

    async def __aenter__(self) -> None:
        """Enter before one call and its `record_usage`. Raises BudgetError if the budget is exhausted."""
        if self._limits:
            await self._wait_for_capacity()
        self._in_flight_count += 1

    async def __aexit__(self, *_: object) -> None:
        self._in_flight_count -= 1
        self._call_finished.set()

    def record_usage(self, tokens: int | None, usd: float | None, call_count: int = 1) -> None:
        """Add to the totals. `tokens` or `usd` is None if the reply did not report it."""
        amounts = {"calls": call_count, "tokens": tokens, "usd": usd}
        for name in self._spent:
            if (amount := amounts[name]) is None:
                missing = "token counts" if tokens is None else "cost"
                message = f"the {self._section} reports no {missing}, so its budget cannot be enforced"
                raise InputError(message, "Use `budget: {calls: N}` with it.")
            self._spent[name] += amount
            self._max_call_cost[name] = max(amount, self._max_call_cost[name] if self._reply_count else 0)
        self._reply_count += call_count

    async def _wait_for_capacity(self) -> None:
        while reached_limits := [
            name
            for name, limit in self._limits.items()
            if self._spent[name] + self._in_flight_count * self._max_call_cost[name] >= limit
        ]:
            if not self._in_flight_count:
                section, limit, spent = (
                    self._section,
                    self._limits[reached_limits[0]],
                    self._spent[reached_limits[0]],
                )
                raise BudgetError(
                    f"the {section}'s budget is spent, so there is no verdict: "
                    f"{section}.budget.{reached_limits[0]} "
                    f"is {limit:,.10g}, and {spent:,.10g} was used by "
                    f"{format_count(int(self._spent['calls']), 'call')}",
                    "`raghelm run --resume` continues a run with a new budget of the same size. Or raise it.",
                )
            self._call_finished.clear()
            await self._call_finished.wait()
