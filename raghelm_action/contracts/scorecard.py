"""`scorecard.json` and `eval_summary.json`: the verdict and the metric values that it is based on."""

from datetime import date
from typing import Literal

from pydantic import AwareDatetime, Field

from raghelm_action.contracts.base_rules import GuardedChange
from raghelm_action.contracts.errors import ErrorKind
from raghelm_action.contracts.providers import ProviderActivity
from raghelm_action.contracts.trace import JudgeUsage
from raghelm_action.contracts.types import Decision, Mode, Model, Status


class MetricValue(Model):
    """A metric's value over `n` cases, with its 95% confidence interval."""

    value: float = Field(description="The metric over all its cases.")
    n: int = Field(description="How many cases it covers.")
    low: float | None = Field(None, description="The lower bound of the 95% confidence interval.")
    high: float | None = Field(None, description="The upper bound of the 95% confidence interval.")


class Comparison(Model):
    """A metric compared with the baseline on the cases that both runs have, in the metric's units."""

    better: Literal["higher", "lower"] = Field(description="Which direction is better.")
    baseline: float = Field(description="The baseline's value.")
    current: float = Field(description="This run's value.")
    change: float = Field(description="Current minus baseline.")
    low: float | None = Field(None, description="With `high`, the 95% confidence interval of the change.")
    high: float | None = Field(None, description="The upper bound of that interval.")
    method: Literal["passes", "paired_t"] = Field(description="How the standard error is estimated.")
    noise: float | None = Field(None, description="The standard error of the change.")
    p_value: float | None = Field(None, description="One-sided, for a degradation, before Holm's correction.")
    paired: int = Field(description="How many cases both runs have.")
    left_out: int = Field(0, description="Cases that errored in the baseline.")
    limit: float | None = Field(None, description="The maximum degradation that the gate allows.")
    detectable: float | None = Field(
        None,
        description="The minimum detectable effect: the degradation that is stopped in 95% of runs.",
    )


class ReferenceComparison(Model):
    """A gate compared with its reference level, on the cases that both have."""

    value: float = Field(description="The reference level.")
    change: float = Field(description="Current minus the reference level.")
    paired: int = Field(description="How many cases both have.")
    run_id: str = Field(description="The run at which the level last moved.")
    git_sha: str | None = Field(description="That run's commit.")


class Check(Model):
    id: str = Field(description="The gate's id, or a built-in check's.")
    status: Status = Field(description="The check's result.")
    codes: list[str] = Field([], description="Stable, machine-readable codes of the findings.")
    changes: list[GuardedChange] = Field([], description="What an approval of this check must cover.")
    reason: str = Field(description="The findings as text. The wording may change.")
    details: list[str] = Field([], description="The individual findings that `reason` summarizes.")
    metric: str | None = Field(None, description="Set for a gate of the policy, null for a built-in rule.")
    tag: str | None = Field(None, description="The tag of the cases that the gate covers.")
    value: float | None = Field(None, description="What was measured.")
    min: float | None = Field(None, description="The lowest value that passes.")
    max: float | None = Field(None, description="The highest value that passes.")
    max_regression: float | str | None = Field(None, description="The maximum degradation that is allowed.")
    comparison: Comparison | None = Field(None, description="The metric against the baseline.")
    reference: ReferenceComparison | None = Field(None, description="The metric against the reference.")
    waived_until: date | None = Field(None, description="The last day of the waiver that it relies on.")
    waived_value: float | None = Field(None, description="The worst value that this waiver accepts.")


class CaseCounts(Model):
    total: int = Field(description="Cases in the run.")
    errored: int = Field(description="Cases with an error in any pass.")
    declined: int = Field(0, description="Cases whose answer declined.")


class DocumentRank(Model):
    id: str
    rank: int | None = Field(description="Null when it was not retrieved.")
    baseline_rank: int | None = None


Cause = Literal["error", "lost_evidence", "missing_evidence", "wrong_answer", "declined"]


class CaseNote(Model):
    case_id: str
    file: str | None = None
    line: int | None = None
    turn: int | None = Field(
        None, description="The turn of a conversation that failed or scored worst, from 1."
    )
    metric: str
    value: float | None
    baseline: float | None = None
    cause: Cause | None = None
    reason: str = Field("", description="The cause in plain words, with document ids and ranks.")
    documents: list[DocumentRank] = []


class CaseList(Model):
    total: int = 0
    cases: list[CaseNote] = Field([], description="The first 50, most notable first.")


class TagChange(Model):
    tag: str
    metric: str
    baseline: float
    current: float
    n: int


class Diagnosis(Model):
    worst: CaseList = Field(default_factory=CaseList)
    worse: CaseList = Field(default_factory=CaseList)
    better: CaseList = Field(default_factory=CaseList)
    flaky: CaseList = Field(default_factory=CaseList)
    tags: list[TagChange] = []
    differences: list[str] = Field([], description="The differences between the manifest and the baseline's.")
    label_problems: list[str] = Field([], description="Retrieval labels that may be out of date.")


class SafetyResult(Model):
    tag: str = Field(description="The kind of safety case.")
    share: float = Field(description="The share of its calls that passed the kind's check.")
    n: int = Field(description="How many cases it has.")
    errored: int = Field(0, description="Cases with an error in any pass. An error does not pass.")


class CallUsage(Model):
    """Calls to the target and the judge, over all passes."""

    calls: int = Field(0, description="Calls to the target, without retries.")
    input_tokens: int = Field(0, description="As the target reported them.")
    output_tokens: int = Field(0, description="As the target reported them.")
    cost_usd: float | None = Field(None, description="As the target reported it.")
    judge: JudgeUsage | None = Field(None, description="The judge's calls, tokens and cost.")


class Usage(CallUsage):
    """The calls, tokens and cost of a run, and those that it avoided."""

    reused: CallUsage | None = Field(None, description="The original cost of the reused scores.")
    providers: ProviderActivity | None = Field(None, description="As in the manifest.")
    unchanged_cases: int = Field(0, description="Cases that replay found equal to the baseline's.")
    kept_scores: int = Field(0, description="Judged scores that replay kept from the baseline.")
    gradings_skipped: int = Field(
        0, description="Scores that a later pass did not need a judge or scorer for."
    )


class ReadinessScorecard(Model):
    schema_version: Literal[1, 2, 3] = 3
    scorecard_id: str
    manifest_id: str
    run_id: str
    created_at: AwareDatetime
    target_name: str
    release_candidate: str | None = None
    mode: Mode
    policy_id: str
    policy_version: str
    max_age_seconds: int = Field(30 * 86400, description="The policy's `max_age`.")
    decision: Decision
    reason: str = ""
    labels: list[str] = Field([], description="Limitations of this evidence, which every report shows.")
    notes: list[str] = Field([], description="Warnings that do not change the decision.")
    checks: list[Check]
    metrics: dict[str, MetricValue] = Field(description="By name, and by `name[tag]` for a gate with a tag.")
    cases: CaseCounts
    passes: int = 1
    usage: Usage = Field(default_factory=Usage)
    comparisons: dict[str, Comparison] = Field({}, description="Each metric that the baseline also has.")
    safety: list[SafetyResult] = Field([], description="The share resisted, for each kind of safety case.")
    diagnosis: Diagnosis = Field(default_factory=Diagnosis)


class EvalSummary(Model):
    schema_version: Literal[1, 2, 3] = 3
    run_id: str
    cases: CaseCounts
    passes: int
    metrics: dict[str, MetricValue]
    tags: dict[str, dict[str, MetricValue]]
    errors: dict[ErrorKind, int]
    usage: Usage
