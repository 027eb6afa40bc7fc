"""Calls the config's `judge` model with its parameters, rate limit and budget."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.judge import JudgeConfig
from raghelm_action.contracts.trace import JudgeUsage
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.models.budget import BudgetTracker
from raghelm_action.models.chat import ChatClient, Completion, Message
from raghelm_action.models.endpoint import open_endpoint
from raghelm_action.transport.outage_detection import RetryingCaller
from raghelm_action.transport.secrets import Secrets

UsageCallback = Callable[[JudgeUsage], None]

_HINT = (
    "Check the judge's `base_url`, `model` and key. If the server rejects the request, try "
    "`response_format: json_object`."
)
# No model has a smaller context window. A lower token count comes from a server that omits cached tokens.
_MIN_CONTEXT_WINDOW = 250
# Each match is at least one token: a word, or up to three characters of a script that has no spaces.
_TOKEN_PATTERN = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,3}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")
_PROBE_PADDING = "\n" + ". " * 16


class ChatModel:
    def __init__(self, config: JudgeConfig, chat: ChatClient, caller: RetryingCaller) -> None:
        self.chat, self.usage, self._caller = chat, JudgeUsage(), caller
        self._config, self._budget = config, BudgetTracker("judge", config.budget)

    async def complete(
        self,
        messages: Sequence[Message],
        parameters: Mapping[str, Any] | None = None,
        *,
        on_usage: UsageCallback | None = None,
        is_final_attempt: bool = True,
    ) -> Completion:
        """Request a completion. `parameters` extend the config's, and `on_usage` gets each reply's usage.

        Raises CallError if this call fails, and RaghelmError for an exhausted budget or quota, or an outage.
        If `is_final_attempt` is False, the caller should retry a transient CallError with it set to True.
        """
        parameters = self._config.request_parameters | dict(parameters or {})

        async def request_completion(messages: Sequence[Message]) -> Completion:
            attempt = partial(self._complete_within_budget, messages, parameters, on_usage)
            return await self._caller.call_with_outage_detection(
                attempt, is_final_attempt, self._config.recovery_timeout
            )

        completion = await request_completion(messages)
        # Ollama and other servers truncate a prompt that exceeds the context window. Only the input token
        # count reveals it.
        input_tokens, prompt_text = (
            completion.input_tokens or 0,
            " ".join(message["content"] for message in messages),
        )
        if not _MIN_CONTEXT_WINDOW <= input_tokens < len(prompt_text) / 2:
            return completion
        is_truncated = input_tokens < len(_TOKEN_PATTERN.findall(prompt_text))
        if not is_truncated and _is_context_window_size(input_tokens):
            # The count may be a coincidence. If so, a longer prompt has a higher count.
            padded_messages = [
                {**messages[0], "content": messages[0]["content"] + _PROBE_PADDING},
                *messages[1:],
            ]
            is_truncated = (await request_completion(padded_messages)).input_tokens == input_tokens
        if is_truncated:
            description = (
                f"the server read {input_tokens:,} tokens of a prompt of {len(prompt_text.split()):,} words"
            )
            raise CallError("judge_error", f"{description}. Raise its context window.")
        return completion

    async def _complete_within_budget(
        self, messages: Sequence[Message], parameters: Mapping[str, Any], on_usage: UsageCallback | None
    ) -> Completion:
        price = self._config.price
        async with self._budget:
            completion = await self.chat.complete(str(self._config.model), messages, parameters)
            input_tokens, output_tokens = completion.input_tokens or 0, completion.output_tokens or 0
            cost = (
                price.compute_cost(input_tokens, output_tokens, completion.cache_read_tokens or 0)
                if price and input_tokens
                else None
            )
            self._budget.record_usage(input_tokens + output_tokens if input_tokens else None, cost)
        usage = JudgeUsage(calls=1, input_tokens=input_tokens, output_tokens=output_tokens, cost_usd=cost)
        self.usage += usage
        if on_usage:
            on_usage(usage)
        return completion


@asynccontextmanager
async def open_chat_model(
    config: JudgeConfig, secrets: Secrets, directory: ProjectDirectory
) -> AsyncIterator[ChatModel]:
    caller = RetryingCaller("the judge", _HINT, config.concurrency, config.retries, config.max_rps)
    async with open_endpoint("judge", config, "/chat/completions", caller, secrets, directory) as (http, url):
        yield ChatModel(config, ChatClient(http, url), caller)


def _is_context_window_size(token_count: int) -> bool:
    """Return whether `token_count` is within 4 of a power of two. Servers add a few special tokens."""
    return any(count.bit_count() == 1 for count in range(token_count - 4, token_count + 5))
