"""The LLM judge, which calls any OpenAI-compatible server."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.judge import JudgeConfig
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.contracts.trace import JudgeUsage
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.judges.prompt import MAX_REPLY_ATTEMPTS, JudgePrompt, UnusableReplyError, serialize_inputs
from raghelm_action.judges.questions import DECLINES_VERDICT, GradeResult
from raghelm_action.models.cache import ReplyCache
from raghelm_action.models.session import ChatModel, open_chat_model
from raghelm_action.transport.secrets import Secrets

# Servers limit the size of a JSON schema: some to about 3.6 KB, and some to 100 properties.
MAX_ITEMS_PER_REQUEST = 14
# Other string parameters may contain user text or secrets, so their values are not recorded.
_PUBLIC_STRING_PARAMETERS = ("reasoning_effort", "verbosity", "service_tier")


@dataclass
class ModelJudge:
    model: ChatModel
    cache: ReplyCache | None
    # The request parameters that the server accepted, with None for each one that it rejected.
    sent_parameters: dict[str, Any]

    async def grade(self, prompt: JudgePrompt, task: GradingTask) -> GradeResult:
        """Return the mean score of the verdicts on the items of `task`, requested in batches."""
        question = prompt.question
        if graded := question.grade_trivial_input(task):
            return graded
        scores: list[float] = []
        note_lines, declined = [], True
        for items in _split_into_batches(question.extract_items(task)):
            verdicts, reasons = await self._get_verdicts(prompt, task, items)
            scores += [
                score for verdict in verdicts if (score := question.verdicts[verdict].score) is not None
            ]
            declined &= DECLINES_VERDICT in verdicts
            note_lines += [
                f"{verdict}: {item[:300]}" + (f" ({reason})" if reason else "")
                for item, verdict, reason in zip(items, verdicts, reasons, strict=True)
            ]
        declined |= not scores
        score = 0 if declined else sum(scores) / len(scores)
        return GradeResult(
            1 - score if question.is_inverted(task) else score, "\n".join(note_lines), declined
        )

    async def _get_verdicts(
        self, prompt: JudgePrompt, task: GradingTask, items: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Return the verdicts on `items` and their reasons. On a cache hit, the reasons are empty."""
        chat, cache = self.model.chat, None if task.bypass_cache else self.cache
        inputs_json = serialize_inputs(prompt.question.build_inputs(task), items)
        # The key includes the URL, because one model name can refer to different models on two servers.
        cache_key = hash_text("\n".join([prompt.method, chat.url, task.case.unkeyed_hash, inputs_json]))
        cached_verdicts, _, rejected_parameters = ((cache and cache.get(cache_key)) or "").partition("|")
        verdicts, reasons = cached_verdicts.split(), [""] * len(items)
        if len(verdicts) == len(items) and prompt.question.verdicts.keys() >= set(verdicts):
            task.add_usage(JudgeUsage(cache_hits=1))
            # Restore the rejected parameters, so that the evidence records how the verdicts were requested
            # even if this run makes no request.
            chat.rejected_parameters.update(rejected_parameters.split())
        else:
            verdicts, reasons = await self._request_verdicts(prompt, task, inputs_json, len(items))
            if cache:
                cache.add(cache_key, " ".join([*verdicts, "|", *chat.rejected_parameters]))
        self._record_parameters(prompt.config)
        return verdicts, reasons

    async def _request_verdicts(
        self, prompt: JudgePrompt, task: GradingTask, inputs_json: str, item_count: int
    ) -> tuple[list[str], list[str]]:
        parameters, parse_error = prompt.build_parameters(item_count), None
        for _ in range(MAX_REPLY_ATTEMPTS):
            messages = prompt.build_messages(inputs_json, bool(task.case.history), parse_error)
            completion = await self.model.complete(
                messages, parameters, on_usage=task.add_usage, is_final_attempt=task.is_final_attempt
            )
            try:
                if completion.is_truncated:
                    raise UnusableReplyError("it was cut off before its end")
                return prompt.parse_reply(completion.text, inputs_json, item_count)
            except UnusableReplyError as error:
                parse_error = str(error)
        reply_excerpt = self.model.chat.http.secrets.mask(completion.text)[:300]
        hint = " Raise `max_tokens` in the judge's `parameters`." if completion.is_truncated else ""
        raise CallError(
            "judge_error",
            f"no usable reply in {MAX_REPLY_ATTEMPTS} attempts: {parse_error}.{hint} Last reply: "
            f"{reply_excerpt}",
        )

    def _record_parameters(self, config: JudgeConfig) -> None:
        public_parameters = {
            name: value if isinstance(value, int | float) or name in _PUBLIC_STRING_PARAMETERS else "(set)"
            for name, value in config.request_parameters.items()
        }
        if config.response_format != "text":
            public_parameters["response_format"] = config.response_format
        self.sent_parameters.update(
            self.model.chat.adapt_parameters(public_parameters)
            | dict.fromkeys(sorted(self.model.chat.rejected_parameters))
        )


@asynccontextmanager
async def open_model_judge(
    config: JudgeConfig,
    cache_directory: Path | None,
    sent_parameters: dict[str, Any],
    secrets: Secrets,
    directory: ProjectDirectory,
) -> AsyncIterator[ModelJudge]:
    """Yield a judge that caches verdicts in `cache_directory`, if set, and updates `sent_parameters`."""
    async with open_chat_model(config, secrets, directory) as model:
        with (
            closing(ReplyCache(cache_directory / "verdicts.sqlite"))
            if cache_directory
            else nullcontext() as cache
        ):
            yield ModelJudge(model, cache, sent_parameters)


def _split_into_batches(items: Sequence[str]) -> list[Sequence[str]]:
    batch_count = ceil(len(items) / MAX_ITEMS_PER_REQUEST)
    return [
        items[index * len(items) // batch_count : (index + 1) * len(items) // batch_count]
        for index in range(batch_count)
    ]
