"""What a run evaluates. It is known before the baseline is selected and the first call is made."""

from dataclasses import dataclass

from raghelm_action.contracts.manifest import (
    Evaluation,
    HashKeyRef,
    Models,
    Pipeline,
    PrivacySummary,
    PromptRef,
    Retrieval,
    Runtime,
    SourceControl,
    TargetRef,
)
from raghelm_action.contracts.types import Mode


@dataclass(frozen=True)
class RunDescription:
    """Each field becomes the field of the same name in the run's manifest."""

    mode: Mode
    release_candidate: str | None
    source_control: SourceControl
    target: TargetRef
    pipeline: Pipeline
    models: Models
    retrieval: Retrieval
    prompts: list[PromptRef]
    # The fields that depend on the baseline or on the results, such as `rule` and `passes`, are not set.
    eval: Evaluation
    privacy: PrivacySummary
    runtime: Runtime
    hash_key: HashKeyRef | None = None
