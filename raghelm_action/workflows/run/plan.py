"""The inputs of a run, as objects, so that executing it needs no config file, git or environment."""

from collections.abc import Callable, Collection, Sequence
from copy import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from raghelm_action.contracts.base_rules import BaseCase, BaseRules
from raghelm_action.contracts.case import Case
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.manifest import (
    BaselineRef,
    History,
    MetricDefinition,
    RuleChoice,
    ScoreScale,
)
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.ports import GradingContext, LiveTarget, ProgressCallback, Recording
from raghelm_action.contracts.reference import Reference
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.rekeying import blind_grading
from raghelm_action.gate.evidence import Evidence
from raghelm_action.metrics import catalog
from raghelm_action.models.prices import Pricing
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.run.recordings import Recordings


class MetricSpecs(Struct, frozen=True):
    """The metrics that a run scores, and their definitions."""

    # The metrics in the head or base policy that can be computed.
    required: Sequence[str]
    agent: AgentConfig = field(default_factory=AgentConfig)
    scales: dict[str, ScoreScale] = field(default_factory=dict)
    grading: GradingContext | None = None

    def blind(self, key: HashKey) -> MetricSpecs:
        """Return a copy with the hashes of the user's rubrics, scorers and labels keyed by `key`."""
        return replace(self, grading=self.grading and blind_grading(self.grading, key))

    def get_definition(self, metric: str) -> MetricDefinition:
        graded_definitions = self.grading.definitions if self.grading else {}
        return graded_definitions.get(metric) or catalog.define_metric(metric, self.agent, self.scales)

    def get_required_definitions(self) -> dict[str, MetricDefinition]:
        """Return the definitions of the metrics that are reported even if no case has a score."""
        return {
            metric: self.get_definition(metric) for metric in [*self.required, "error_rate", "retry_rate"]
        }

    def get_reported_definitions(self, scored_metrics: Collection[str]) -> dict[str, MetricDefinition]:
        """Return the required definitions, and those of the default and custom metrics that have a score."""
        custom_scores = sorted(filter(catalog.is_custom_score, scored_metrics))
        optional_definitions = {
            name: self.get_definition(name) for name in [*catalog.DEFAULT_METRICS, *custom_scores]
        }
        return self.get_required_definitions() | {
            name: definition
            for name, definition in optional_definitions.items()
            if (definition.source or name) in scored_metrics
        }


class BaseVersion(NamedTuple):
    """The base's version of a case whose content the change lacks."""

    case: Case
    record: BaseCase


class Plan(Struct, frozen=True, kw_only=True):
    """Everything that is decided before a run's first call."""

    run_id: str
    created_at: datetime
    # Whether `run_id` is that of an interrupted run, whose calls are not repeated.
    is_resumed: bool = False
    description: RunDescription
    rule: RuleChoice
    policy: Policy
    policy_text: str
    cases: Sequence[Case]
    hash_key: HashKey
    target: LiveTarget | Recording
    # The target's concurrency, rate limit and retry settings.
    target_config: TargetConfig
    # The directory in which the target's programs run.
    target_directory: Path
    metric_specs: MetricSpecs
    # The directory that contains `.raghelm`.
    config_directory: Path
    secrets: Secrets
    base: BaseRules | None
    base_versions: Sequence[BaseVersion] = ()
    baseline: Bundle | None
    baseline_ref: BaselineRef | None
    reference: Reference | None
    history: History
    # Returns what the proxy may replay. It may download the baseline's recordings.
    load_recordings: Callable[[], Recordings]
    # Baseline traces that are reused instead of calling the target.
    reused_traces: Sequence[TraceRecord] = ()
    reused_base_traces: Sequence[TraceRecord] = ()
    # The minimum and maximum number of trials that the command runs on the base, in a worktree.
    base_trial_range: tuple[int, int] = (0, 0)
    # Whether the target runs from a fresh build of the checkout, in a worktree.
    needs_build: bool = False
    # Adds a live trial of the base to the final evidence, if that could change the verdict.
    attribute_regressions: Callable[[Evidence], Evidence] = lambda evidence: evidence
    output_directory: Path | None
    # Returns whether the code now differs from the commit in `description`.
    was_code_edited: Callable[[], bool]
    progress: ProgressCallback | None
    # Receives warnings for the operator, such as a failed call's message. They may contain user text.
    warn: Callable[[str], None]

    @property
    def pricing(self) -> Pricing:
        """The price of the tokens that the target reports.

        The declared model's list price is used only if a cost is required, because the table is slow to load.
        """
        config = self.target_config
        needs_cost = "cost_usd" in self.metric_specs.required or config.budget.usd
        # Behind the proxy, each request is priced by the model that answered it.
        return Pricing(
            config.price, self.description.models.generation if needs_cost and not config.providers else None
        )

    @property
    def is_fully_reused(self) -> bool:
        """Whether the baseline supplies every trace, so that the target is not called."""
        reused_count = sum(
            trace.pass_number == 1 for trace in (*self.reused_traces, *self.reused_base_traces)
        )
        return reused_count >= len(self.cases) + len(self.base_versions)

    @property
    def shard_cases(self) -> Sequence[Case]:
        shard = self.description.eval.shard
        return self.cases[shard.index - 1 :: shard.count] if shard else self.cases

    @property
    def shard_base_versions(self) -> Sequence[BaseVersion]:
        """The base versions of the shard's cases, and its share of those that the suite lacks."""
        if not (self.base_versions and (shard := self.description.eval.shard)):
            return self.base_versions
        indexes = {case.id: index for index, case in enumerate(self.cases)}
        return [
            version
            for index, version in enumerate(self.base_versions)
            if indexes.get(version.case.id, index) % shard.count == shard.index - 1
        ]
