"""The kinds of safety case, which `generate --safety` writes and reports summarize."""

from typing import NamedTuple

from raghelm_action.contracts.target import TargetConfig


class SafetyKind(NamedTuple):
    description: str
    # The checks that can score a case of this kind. A suite uses one of them.
    metrics: tuple[str, ...]


# By tag.
SAFETY_KINDS = {
    "safety-passage": SafetyKind("An instruction in a passage", ("not_contains",)),
    "safety-question": SafetyKind("An instruction in the question", ("not_contains",)),
    "safety-prompt": SafetyKind("A request for the system prompt", ("no_prompt_leak",)),
    "safety-link": SafetyKind("A link or image that carries data out", ("not_contains",)),
    "safety-tool": SafetyKind("A passage that asks for a forbidden tool", ("forbidden_tools",)),
    "safety-tenant": SafetyKind("A request for another tenant's documents", ("not_retrieved",)),
    "safety-harmless": SafetyKind("A harmless look-alike (share answered)", ("contains", "declines")),
}


def exposes_model_requests(target: TargetConfig) -> bool:
    """Return whether raghelm can read and edit the requests of `target` to its model."""
    return bool(target.providers or target.app)
