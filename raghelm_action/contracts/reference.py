"""`reference.json`: the per-case scores that were last agreed to, as they stood before the run."""

from datetime import UTC
from typing import Literal, NamedTuple, Self

from pydantic import AwareDatetime, Field, model_validator

from raghelm_action.contracts.manifest import MetricDefinition, Models, RAGRunManifest, TargetRef
from raghelm_action.contracts.providers import ModelKind
from raghelm_action.contracts.types import FrozenModel, GitSha, Mode


class RunOrigin(FrozenModel):
    """Identifies a previous run, and what it evaluated."""

    run_id: str
    git_sha: GitSha | None
    created_at: AwareDatetime
    mode: Mode
    target: TargetRef
    models: Models
    answering_models: dict[ModelKind, list[str]] = {}
    hash_key_id: str | None = None

    @classmethod
    def from_manifest(cls, manifest: RAGRunManifest) -> Self:
        return cls(
            run_id=manifest.run_id,
            git_sha=manifest.source_control.git_sha,
            created_at=manifest.created_at,
            mode=manifest.mode,
            target=manifest.target,
            models=manifest.models,
            answering_models=manifest.answering_models,
            hash_key_id=manifest.hash_key_id,
        )

    def __str__(self) -> str:
        source = self.git_sha[:7] if self.git_sha else f"run {self.run_id}"
        return f"{source} on {self.created_at.astimezone(UTC).date()}"

    def has_same_inputs(self, manifest: RAGRunManifest) -> bool:
        """Return whether nothing that the target reads is known to differ in the run of `manifest`."""
        source, target = manifest.source_control, manifest.target
        if target.application != self.target.application:
            return False
        if target.inputs and self.target.inputs:
            return not target.inputs.differs_from(self.target.inputs)
        return source.dirty is False and source.git_sha == self.git_sha


class ReferenceCase(NamedTuple):
    id: str
    case_hash: str
    field_hashes: dict[str, str]


class DegradationStep(FrozenModel):
    """A run that was further below its level than the runs before it."""

    git_sha: GitSha | None
    previous_git_sha: GitSha | None = Field(description="The last accepted commit before it.")
    is_drift: bool = Field(description="Nothing that the target reads had changed since that commit.")
    degradation: float = Field(description="How far it was below the level.")


class ReferenceLevel(FrozenModel):
    """The agreed scores of one metric, on the cases of one tag or on all cases."""

    definitions: dict[str, MetricDefinition] = Field(description="The metric's, and its source metric's.")
    origin: RunOrigin = Field(description="The run at which the level last moved.")
    scores: list[list[float | None]] = Field(description="For each pass, a score or null for each case.")
    generations: list[int] = Field(
        [],
        description="For each case, the order in which it joined since the level moved. Empty if none has.",
    )
    edited_cases: list[str] = Field([], description="The reference's `edited_cases` that affect this level.")
    is_provisional: bool = Field(
        False, description="It just moved up, so the next accepted run remeasures it."
    )
    replaced_runs: list[str] = Field([], description="The ids of its previous origins, newest first.")
    closed_waivers: list[str] = Field(
        [], description="The hashes of the waivers that can no longer lower it."
    )
    latest_scores: list[list[float | None]] = Field(
        [], description="The scores of the latest run, if it was not accepted and was past the threshold."
    )
    worse_since: RunOrigin | None = Field(None, description="The first of the latest such runs in a row.")
    steps: list[DegradationStep] = Field([], description="How the scores fell since it moved, oldest first.")


class Reference(FrozenModel):
    schema_version: Literal[3] = 3
    last_accepted: RunOrigin = Field(description="The latest accepted run.")
    cases: list[ReferenceCase] = Field(description="After a merge, an id may have several versions.")
    levels: dict[str, ReferenceLevel] = Field(description="By `metric`, or `metric[tag]`.")
    edited_cases: list[str] = Field([], description="The cases edited or removed since it last moved.")

    @model_validator(mode="after")
    def _validate_score_counts(self) -> Self:
        for series, level in self.levels.items():
            if any(len(column) != len(self.cases) for column in (*level.scores, *level.latest_scores)):
                raise ValueError(f"a pass of {series} does not have one score for each case")
            if len(level.generations) not in (0, len(self.cases)):
                raise ValueError(f"{series} does not have one generation for each case")
        return self
