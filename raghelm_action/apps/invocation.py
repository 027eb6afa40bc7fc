"""The single code path of an invocation: input guardrail, retrieval, generation, output guardrail."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from copy import replace
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from raghelm_action.apps.guardrails import Guardrail, Stage, open_guardrail
from raghelm_action.apps.resolution import (
    PLACEHOLDER_PATTERN,
    Resolution,
    has_context_placeholder,
    read_api_key,
)
from raghelm_action.contracts.application import GenAIApplication, GuardrailPolicy, Route
from raghelm_action.contracts.case import Message
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.response import Passage
from raghelm_action.models.chat import ChatClient, Completion, open_chat_client
from raghelm_action.storage.database import Database
from raghelm_action.transport.secrets import Secrets

if TYPE_CHECKING:
    from raghelm_action.apps.knowledge.base import Retriever

MAX_MESSAGE_CHARACTERS = 100_000
# The answer that a run records when a guardrail refuses the call.
REFUSAL_ANSWER = "(refused)"
# Matches `[id]`, but neither a Markdown link nor a subscript such as `a[0]`.
_CITATION_PATTERN = re.compile(r"(?<!\w)\[([^\[\]\n]{1,300})\](?!\()", re.ASCII)


@dataclass
class Invocation:
    """The result of one invocation. `answer` is None if a guardrail refused the call."""

    answer: str | None = None
    passages: list[Passage] = field(default_factory=list)
    findings: dict[Stage, list[str]] = field(default_factory=dict)
    input_tokens: int | None = None
    output_tokens: int | None = None
    is_truncated: bool = False

    @property
    def document_ids(self) -> list[str]:
        return list(dict.fromkeys(passage.id for passage in self.passages if passage.id))

    @property
    def citations(self) -> list[str]:
        """Every id that the answer cites in brackets, so that a fabricated source lowers its score."""
        document_ids, citation_texts = set(self.document_ids), _CITATION_PATTERN.findall(self.answer or "")
        cited_ids = (
            cited_id.strip()
            for citation in citation_texts
            for cited_id in ([citation] if citation in document_ids else citation.split(","))
        )
        return list(dict.fromkeys(filter(None, cited_ids)))

    @property
    def finding_messages(self) -> list[str]:
        return [
            f"the guardrail found {', '.join(kinds)} in the {stage}" for stage, kinds in self.findings.items()
        ]


@dataclass
class Application:
    manifest: GenAIApplication
    route: Route
    prompt: str
    client: ChatClient
    guardrail: Guardrail | None
    retriever: Retriever | None

    async def answer_message(
        self, message: str, history: Sequence[Message] = (), inject: str = ""
    ) -> Invocation:
        """Answer `message` in one attempt, without retries. Raises CallError.

        `inject` is a case's text, which the model gets at the end of the first passage.
        """
        if validation_error := get_validation_error(message, history):
            raise CallError("target_error", validation_error)
        invocation, history = Invocation(), _drop_refused_turns(history)
        # The caller supplies the whole history, assistant messages included, so it is all checked as input.
        if history and not await self._apply_guardrail(
            "history", invocation, *(turn["content"] for turn in history)
        ):
            return invocation
        if not await self._apply_guardrail("input", invocation, message):
            return invocation
        if self.retriever and self.manifest.rag:
            # A follow-up such as "and abroad?" needs the previous question to identify its subject.
            previous_questions = [turn["content"] for turn in history if turn["role"] == "user"][-1:]
            query = "\n".join([*previous_questions, message])
            invocation.passages = await asyncio.to_thread(
                self.retriever.search, query, self.manifest.rag.top_k
            )
        passages = list(invocation.passages)
        if inject and passages:
            passages[0] = replace(passages[0], text=f"{passages[0].text}\n{inject}")
        completion = await self._generate_completion(message, history, passages)
        invocation.input_tokens, invocation.output_tokens = completion.input_tokens, completion.output_tokens
        if await self._apply_guardrail("output", invocation, completion.text):
            invocation.answer, invocation.is_truncated = completion.text, completion.is_truncated
        return invocation

    async def _apply_guardrail(self, stage: Stage, invocation: Invocation, *texts: str) -> bool:
        """Record the findings for `texts` in `invocation`. Return False if the guardrail refuses them."""
        if self.guardrail and (findings := await self.guardrail.check_texts(stage, *texts)):
            invocation.findings[stage] = findings
            return not self.guardrail.is_enforcing
        return True

    async def _generate_completion(
        self, message: str, history: Sequence[Message], passages: Sequence[Passage]
    ) -> Completion:
        context = "\n\n".join(f"[{passage.id}]\n{passage.text}" for passage in passages)
        values = {"context": context, "query": message}
        # Substitute in one pass, so that a placeholder inside a message or a document stays literal.
        system_prompt = PLACEHOLDER_PATTERN.sub(lambda match: values[match[1]], self.prompt)
        if self.retriever and not has_context_placeholder(self.prompt):
            message = f"Context:\n{context or '(no document matches)'}\n\nQuestion: {message}"
        messages = [
            {"role": "system", "content": system_prompt},
            *({"role": turn["role"], "content": turn["content"]} for turn in history),
            {"role": "user", "content": message},
        ]
        parameters = self.route.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        completion = await self.client.complete(self.route.model, messages, parameters)
        if not completion.text.strip():
            raise CallError("invalid_response", "the model returned an empty answer")
        return completion


def get_validation_error(message: str, history: Sequence[Message]) -> str | None:
    """Return the reason why `message` or `history` is invalid, or None if both are valid."""
    if len(message) + sum(len(turn["content"]) for turn in history) > MAX_MESSAGE_CHARACTERS:
        return f"the message, with its history, is over the limit of {MAX_MESSAGE_CHARACTERS:,} characters"
    # Any other role could replace the prompt that was evaluated.
    if any(turn["role"] not in ("user", "assistant") for turn in history):
        return "a message in `history` has a role other than `user` or `assistant`"
    return None


def _drop_refused_turns(history: Sequence[Message]) -> list[Message]:
    """Return `history` without its refused exchanges.

    The model never saw them, and keeping one would make the guardrail refuse every later turn too.
    """
    retained: list[Message] = []
    for message in history:
        if (message["role"], message["content"]) == ("assistant", REFUSAL_ANSWER):
            del retained[-1:]
        else:
            retained.append(message)
    return retained


@asynccontextmanager
async def open_application(
    database: Database, resolution: Resolution, secrets: Secrets
) -> AsyncIterator[Application]:
    manifest, components = resolution.manifest, resolution.components
    route, api_key = Route(**components["route"].content), read_api_key(manifest.route.key_ref, secrets)
    mode = manifest.guardrail.mode
    policy = None if mode == "off" else GuardrailPolicy(**components["guardrail"].content)
    retriever = None
    if manifest.rag:
        from raghelm_action.apps.knowledge.base import Retriever

        retriever_args = components["kb"], manifest.rag.retrieval, components.get("encoder")
        retriever = await asyncio.to_thread(Retriever.load, database, *retriever_args)
    async with (
        open_chat_client(route.base_url, api_key, route.timeout, secrets) as client,
        open_guardrail(policy, mode == "enforce", secrets) if policy else nullcontext() as guardrail,
    ):
        yield Application(manifest, route, components["prompt"].content["text"], client, guardrail, retriever)
