"""The response body of `GET /metrics/ragops/latest`."""

from typing import Literal

from pydantic import AwareDatetime, Field

from raghelm_action.contracts.manifest import (
    Artifact,
    JudgeMode,
    Models,
    Pipeline,
    PrivacySummary,
    PromptRef,
    Retrieval,
    SourceControl,
    TargetRef,
)
from raghelm_action.contracts.scorecard import CaseCounts, Check, MetricValue, Usage
from raghelm_action.contracts.types import Decision, Mode, Model, Status


class Quality(Model):
    retrieval: dict[str, MetricValue] = Field({}, description="Metrics of what was retrieved.")
    generation: dict[str, MetricValue] = Field({}, description="Metrics of the answers.")
    agent: dict[str, MetricValue] = Field({}, description="Metrics of tool use and success.")
    custom: dict[str, MetricValue] = Field({}, description="Your own scores.")


class Cost(Model):
    per_case_usd: MetricValue | None = Field(
        description="The mean cost of a case, if the target reports one."
    )
    total: Usage = Field(description="Tokens and cost over all passes.")


class Latency(Model):
    p50_ms: MetricValue | None = Field(description="The median latency.")
    p95_ms: MetricValue | None = Field(description="The 95th percentile of latency.")


class PreviousRun(Model):
    run_id: str = Field(description="Identifies the run.")
    scorecard_id: str = Field(description="Identifies its scorecard.")
    created_at: AwareDatetime = Field(description="When it started.")
    release_candidate: str | None = Field(description="The candidate that it evaluated.")
    git_sha: str | None = Field(description="Its commit.")
    decision: Decision = Field(description="Its verdict.")


class Delta(Model):
    previous: float = Field(description="The value in the previous run.")
    current: float = Field(description="The value in this run.")
    change: float = Field(description="Current minus previous.")
    worse: bool | None = Field(description="Null where no manifest says which direction is better.")


class Provenance(Model):
    sha256: str | None = Field(
        description="The hash of manifest.json, for a run that was imported as a bundle."
    )
    source_control: SourceControl = Field(description="The commit, and the state of its tree.")
    target: TargetRef = Field(description="What was evaluated.")
    pipeline: Pipeline = Field(description="The versions of the pipeline and the policy.")
    models: Models = Field(description="The models that were used.")
    judge_mode: JudgeMode = Field(description="What kind of judge graded the answers.")
    retrieval: Retrieval = Field(description="The search backend and its corpus.")
    prompts: list[PromptRef] = Field(description="Each prompt, by its hash.")
    suite_version: str | None = Field(description="The suite's declared version.")
    suite_sha256: str | None = Field(description="The hash of the ids and contents of all cases.")
    artifacts: list[Artifact] = Field(description="The bundle's files, each with its hash.")
    privacy: PrivacySummary = Field(description="What was declared about the data.")


class RagopsSummary(Model):
    schema_version: Literal[1] = Field(1, description="The version of this format.")
    target_name: str = Field(description="The target's name in this run.")
    release_candidate: str | None = Field(description="The candidate that was evaluated.")
    suite: str | None = Field(description="The suite's name. Null if the manifest is missing.")
    run_id: str = Field(description="Identifies the run.")
    scorecard_id: str = Field(description="Identifies its scorecard.")
    manifest_id: str = Field(description="Identifies its manifest.")
    created_at: AwareDatetime = Field(description="When the run started.")
    mode: Mode = Field(description="What the evidence may be used for.")
    decision: Decision = Field(description="The gate's verdict, or block if the evidence is not intact.")
    reason: str = Field(description="The verdict's main reason.")
    labels: list[str] = Field(description="Limitations of this evidence.")
    policy_id: str = Field(description="The policy that decided it.")
    policy_version: str = Field(description="That policy's version.")
    intact: bool = Field(description="The manifest exists, and matches the scorecard and its own hash.")
    verified: bool = Field(
        description="The run was imported as a bundle, and its traces reproduce this verdict."
    )
    badge_eligible: bool = Field(description="Whether this run may back a public badge.")
    badge_blockers: list[str] = Field(description="The reasons why the run may not back a badge.")
    cases: CaseCounts = Field(description="How many cases ran, and how many ended in an error.")
    metrics: dict[str, MetricValue] = Field(description="Every metric, with its 95% confidence interval.")
    quality: Quality = Field(description="The quality metrics, by kind.")
    cost: Cost = Field(description="What the run cost.")
    latency: Latency = Field(description="The target's latency.")
    check_counts: dict[Status, int] = Field(description="How many checks have each status.")
    checks: list[Check] = Field(description="Each check, with its value, thresholds and reason.")
    previous: PreviousRun | None = Field(description="The run before this one, of this config and mode.")
    regression_deltas: dict[str, Delta] = Field(description="Each metric against `previous`.")
    manifest: Provenance | None = Field(description="Commit, corpus, backend, prompts, judge and hashes.")
