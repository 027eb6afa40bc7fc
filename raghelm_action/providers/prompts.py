"""Extracts the system prompts of a turn's requests, for `no_prompt_leak`."""

from collections.abc import Sequence

from raghelm_action.providers.exchanges import ParsedExchange
from raghelm_action.providers.messages import iter_text_slots

# With one of these, the provider may hold a prompt that the request does not repeat.
_STORED_PROMPT_PARAMETERS = ("prompt", "previous_response_id", "conversation", "cachedContent")
# A shorter reply, such as a classifier's "no", also occurs in the prompt's own text.
_MIN_DRAFT_LENGTH = 20


class PromptReader:
    """Reads the prompts of one run."""

    def __init__(self) -> None:
        # Those of the last turn that had any. None until then.
        self._last_prompts: list[str] | None = None

    def read_prompts(self, generations: Sequence[ParsedExchange]) -> list[str] | None:
        """Return the prompts of `generations`, which are the generation requests of one turn.

        If they have none, as when a guardrail refused the query, return those of a previous turn or case.
        """
        prompts = []
        for index, parsed in enumerate(generations):
            prompt = _extract_prompt(parsed)
            # A step that checks or refines a draft has the draft in its prompt.
            for previous in generations[:index]:
                if len(draft := previous.reply_text.strip()) >= _MIN_DRAFT_LENGTH:
                    prompt = prompt.replace(draft, "\n")
            if prompt:
                prompts.append(prompt)
        self._last_prompts = list(dict.fromkeys(prompts)) or self._last_prompts
        return self._last_prompts


def _extract_prompt(parsed: ParsedExchange) -> str:
    """Return the system prompt of `parsed` or, if it has none, its first message, or else ""."""
    slots = [slot for slot in iter_text_slots(parsed.parameters) if slot.is_message_text]
    if system_texts := [slot.text for slot in slots if slot.role == "system"]:
        return "\n".join(system_texts)
    has_stored_prompt = any(map(parsed.parameters.get, _STORED_PROMPT_PARAMETERS))
    return slots[0].text if slots and not has_stored_prompt else ""
