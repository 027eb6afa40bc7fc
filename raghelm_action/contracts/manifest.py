"""`manifest.json`: what ran, on which commit, and the hash of each artifact."""

import re
from datetime import UTC, date
from typing import Literal, Self

from pydantic import AwareDatetime, Field, JsonValue, model_validator

from raghelm_action.contracts.errors import BadValueError, InputError
from raghelm_action.contracts.providers import ModelKind, ProviderActivity, RunId
from raghelm_action.contracts.types import FrozenModel, GitSha, Mode, Name, Sha256

TargetType = Literal["reference_rag", "reference_agent", "external_rag", "external_agent", "api_target"]
JudgeMode = Literal["offline_heuristic", "production", "none"]
ArtifactKind = Literal[
    "eval_summary",
    "scorecard",
    "trace_bundle",
    "policy",
    "benchmark_report",
    "baseline",
    "base_rules",
    "calibration",
    "approval",
]


class SourceControl(FrozenModel):
    repository: str | None = Field(None, description="As OWNER/NAME.")
    git_sha: GitSha | None = Field(None, description="The commit that was checked out.")
    head_sha: GitSha | None = Field(None, description="A pull request's head, when git_sha is its merge.")
    dirty: bool | None = Field(None, description="Whether the tree had uncommitted changes.")
    changes_sha256: Sha256 | None = Field(None, description="The hash of the uncommitted code.")

    @property
    def short_description(self) -> str:
        """The short commit hash that reports display, with a suffix for a pull request or a dirty tree."""
        if self.git_sha is None:
            return ""
        suffixes = {"(pull request)": self.head_sha, "with changes": self.dirty}
        return " ".join([(self.head_sha or self.git_sha)[:7], *filter(suffixes.get, suffixes)])


class RecordedResults(FrozenModel):
    path: str = Field(description="The file of results.")
    format: str = Field(description="The format that it was read as.")
    sha256: Sha256 = Field(description="The hash of the file.")


class ApplicationRef(FrozenModel):
    name: str = Field(description="The application's name.")
    version_id: str = Field(description="The id of its manifest.")
    components: dict[str, str] = Field(description="Each component, with the hash of what it resolved to.")


class TargetInputs(FrozenModel):
    """A fingerprint of what a target reads: its files, its config, and the config's `${NAME}` values."""

    sha256: Sha256 = Field(description="The hash of the config, and of `paths_sha256` or else the git tree.")
    variables_hmac: Sha256 | None = Field(None, description="The HMAC of the values of its variables.")
    key_id: str | None = Field(None, description="Identifies the HMAC's key, which is not in the bundle.")

    def has_different_variables(self, other: TargetInputs | None) -> bool:
        """Return whether the variables are known to differ. HMACs under different keys are not comparable."""
        return bool(other and self.key_id == other.key_id and self.variables_hmac != other.variables_hmac)

    def differs_from(self, other: TargetInputs) -> bool:
        """Return whether an input is known to differ. Only `==` proves that none does."""
        return self.sha256 != other.sha256 or self.has_different_variables(other)


class TargetRef(FrozenModel):
    id: str = Field(description="Identifies the target across runs.")
    name: str = Field(description="The name that reports show.")
    type: TargetType = Field(description="What sort of system it is.")
    version: str | None = Field(None, description="As declared, or an application's version id.")
    kind: str | None = Field(None, description="How it was called, such as `python` or `http`.")
    remote: bool = Field(True, description="It may run other code than the checkout's.")
    repeatable: bool = Field(True, description="It can be called again, unlike recorded results.")
    revision: str | None = Field(None, description="The commit that the config says it runs.")
    paths_sha256: Sha256 | None = Field(None, description="The hash of `target.paths` and what they import.")
    inputs: TargetInputs | None = Field(None, description="The fingerprint of what it reads.")
    recorded: RecordedResults | None = Field(None, description="Set when its answers came from a file.")
    application: ApplicationRef | None = Field(None, description="Set when it is a registered application.")


class Pipeline(FrozenModel):
    query_pipeline_version: str | None = Field(None, description="As declared, or else the commit.")
    retrieval_policy_version: str | None = Field(None, description="As declared.")
    release_policy_id: str = Field(description="The id of the policy that decided the run.")
    release_policy_version: str = Field(description="That policy's version.")


class ModelRef(FrozenModel):
    provider: Name | None = Field(None, description="The model's provider.")
    model: Name = Field(description="The model's name.")
    dimensions: int | None = Field(None, ge=1, description="An embedding's length.")


class Models(FrozenModel):
    embeddings: ModelRef | None = Field(None, description="The model that embeds text.")
    generation: ModelRef | None = Field(None, description="The model that writes answers.")
    judge: ModelRef | None = Field(None, description="The model that graded them.")


class Retrieval(FrozenModel):
    vector_backend: str | None = Field(None, description="The search backend.")
    index: str | None = Field(None, description="The index that was searched.")
    namespaces: list[str] | None = Field(None, description="The namespaces that were searched.")
    top_k: int | None = Field(None, description="How many passages a query gets.")
    corpus_sha256: Sha256 | None = Field(None, description="The hash of the corpus.")


class PromptRef(FrozenModel):
    name: str = Field(description="Its file, or its name in the store.")
    sha256: Sha256 = Field(description="The hash of the prompt's content.")
    version: str | None = Field(None, description="Its version in the store.")


class ScoreScale(FrozenModel):
    min: float = Field(0.0, description="The lowest usable score.")
    max: float = Field(1.0, description="The highest usable score.")
    better: Literal["higher", "lower"] = Field("higher", description="Which direction is better.")

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.min >= self.max:
            raise BadValueError(
                f"has an empty range: min={self.min:g}, max={self.max:g}", "Make min lower than max."
            )
        return self


class MetricDefinition(FrozenModel):
    """The range, direction and scoring method of a metric."""

    better: Literal["higher", "lower"] = "higher"
    min: float = 0.0
    max: float | None = Field(1.0, description="Null for an amount such as cost, which has no worst score.")
    method: str = Field("1", description="Changes with the formula, options, judge, prompt or scorer.")
    judged: bool = False
    source: str | None = Field(None, description="The per-case score that this metric is derived from.")
    from_scorer: bool = Field(False, description="One of the user's scorer functions computes it.")
    reads: tuple[str, ...] | None = Field(
        None, description="The expectations of a case that its score depends on. Null for all of them."
    )

    def is_comparable_to(self, other: MetricDefinition | None) -> bool:
        """Return whether this definition and `other` give the same score to the same answer."""
        field_names = ("better", "min", "max", "method", "judged", "source")
        return other is not None and all(getattr(self, name) == getattr(other, name) for name in field_names)

    @property
    def worst(self) -> float | None:
        return self.min if self.better == "higher" else self.max

    @property
    def best(self) -> float | None:
        return self.max if self.better == "higher" else self.min


class Shard(FrozenModel):
    index: int = Field(ge=1)
    count: int = Field(ge=1)

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"'{text}' is not a shard", "Write I/N with I from 1 to N, such as 2/4.")
        return cls(index=int(match[1]), count=int(match[2]))


class RuleChoice(FrozenModel):
    """The rule that scheduled a run's calls and decided the run, with the rule's parameters."""

    name: str
    passes: int = Field(1, ge=1, description="The passes that run regardless of the first pass's result.")
    records_baseline: bool = Field(False, description="The run is meant to be a baseline.")


class Evaluation(FrozenModel):
    suite: str
    mode: Mode
    judge_mode: JudgeMode = "none"
    suite_version: str | None = None
    suite_sha256: Sha256 | None = Field(None, description="The hash of the ids and contents of all cases.")
    suite_from_results: bool = False
    config_path: str | None = Field(None, description="From the repository's root, as is policy_path.")
    config_sha256: Sha256 | None = None
    policy_path: str | None = None
    passes: int = Field(1, ge=1)
    rule: RuleChoice | None = None
    shard: Shard | None = None
    selection: bool = Field(False, description="Only selected cases ran.")
    variant: str | None = Field(None, description="The variant that ran in place of the target.")
    on_demand: bool = Field(False, description="Another command ran this commit in a temporary worktree.")
    resumed: bool = Field(False, description="The calls were made by more than one command.")
    reused_from: str | None = Field(None, description="The run whose scores the reused traces have.")
    stale_labels: list[str] = Field([], description="Cases with a quote that the declared corpus lacks.")
    judge_parameters: dict[str, JsonValue] | None = Field(
        None, description="The parameters that were sent to the judge."
    )
    metrics: dict[str, MetricDefinition] = {}

    @property
    def is_full_run(self) -> bool:
        """Whether the run covered the full suite and the target itself: no shard, selection or variant.

        An on-demand run is excluded too, since it was decided under another commit's policy.
        """
        return not (self.shard or self.selection or self.variant or self.on_demand)


def merge_judge_parameters(*parameter_sets: dict[str, JsonValue] | None) -> dict[str, JsonValue] | None:
    """Merge the judge parameters of several commands that produced one run's evidence.

    A parameter that is None (rejected by the server) in any of `parameter_sets` stays None.
    """
    items = [item for parameters in parameter_sets for item in (parameters or {}).items()]
    return dict(sorted(items, key=lambda item: item[1] is None)) or None


class BaselineRef(FrozenModel):
    run_id: str
    git_sha: GitSha | None = None
    release_candidate: str | None = None
    role: Literal["gate", "release", "drift"] = Field(
        "gate", description="A regression from a release is `review`. Drift is shown and decides nothing."
    )
    accepted: bool = Field(True, description="It is a full run from a clean tree, and was decided `ship`.")
    behind: int | None = Field(None, ge=0, description="The number of commits between it and the base.")
    worse_runs: list[str] = Field([], description="Accepted runs of its commit that are significantly worse.")
    disputed_by: list[str] = Field([], description="The `worse_runs` that are also better on another gate.")


class History(FrozenModel):
    """The failures of previous runs of this commit under the same rules, and the evidence that is gone."""

    failed_run: str | None = Field(None, description="The first run that failed a quality gate.")
    failed_gates: list[str] = Field([], description="The quality gates that any of them failed.")
    missing_release: str | None = Field(None, description="The last release's tag, if its evidence is gone.")
    missing_reference: GitSha | None = Field(
        None, description="A commit whose expired evidence had the reference."
    )


class Artifact(FrozenModel):
    kind: ArtifactKind = Field(description="What the file holds.")
    path: str = Field(description="Its name in the bundle.")
    sha256: Sha256 = Field(description="The hash of the file's bytes.")


class PrivacySummary(FrozenModel):
    contains_private_customer_data: bool | None = Field(
        None, description="Whether the cases hold customers' data, as declared."
    )
    synthetic_demo_data: bool | None = Field(
        None, description="Whether the cases are synthetic demo data, as declared."
    )
    public_safe: bool | None = Field(None, description="Whether the results may be published, as declared.")
    safe_for_public_claims: bool | None = Field(
        None, description="Derived from the other fields and the mode."
    )


class HashKeyRef(FrozenModel):
    """Identifies the key of a run's hashes. Only someone who has the repository can recover it."""

    id: str = Field(description="Runs with the same id have comparable hashes.")
    commit: GitSha | None = Field(None, description="The commit whose tree and times decrypt `sealed`.")
    sealed: Sha256 | None = Field(None, description="The encrypted key.")


class Links(FrozenModel):
    scorecard_id: str | None = None
    trace_ids: list[str] = []
    derived_from: list[str] = Field([], description="The runs that this one merges or decides again.")


class Runtime(FrozenModel):
    raghelm: str
    python: str
    platform: str
    ci: dict[str, str] = Field({}, description="Metadata of the CI job, such as its event and run.")


class RAGRunManifest(FrozenModel):
    schema_version: Literal[1, 2, 3] = 3
    manifest_id: str
    run_id: RunId
    created_at: AwareDatetime
    completed_at: AwareDatetime | None = None
    decided_at: AwareDatetime | None = Field(None, description="When earlier scores were decided again.")
    mode: Mode
    release_candidate: str | None = None
    source_control: SourceControl
    target: TargetRef
    pipeline: Pipeline
    models: Models = Field(default_factory=Models)
    providers: ProviderActivity | None = Field(None, description="Null without `target.providers`.")
    retrieval: Retrieval = Field(default_factory=Retrieval)
    prompts: list[PromptRef] = []
    eval: Evaluation
    baseline: BaselineRef | None = None
    history: History | None = Field(None, description="Null where earlier runs were not consulted.")
    artifacts: list[Artifact] = []
    privacy: PrivacySummary = Field(default_factory=PrivacySummary)
    runtime: Runtime | None = None
    links: Links = Field(default_factory=Links)
    hash_key: HashKeyRef | None = Field(None, description="Null before format 3, where hashes have no key.")

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.eval.mode != self.mode:
            raise ValueError("mode and eval.mode differ")
        if self.mode in ("staging", "production") and self.source_control.git_sha is None:
            raise ValueError(f"{self.mode} evidence needs a git SHA")
        is_safe = self.safe_for_public_claims
        if self.privacy.safe_for_public_claims not in (None, is_safe):
            raise ValueError("privacy.safe_for_public_claims contradicts the mode and the declarations")
        # The model is frozen, so its validator sets the derived value as a frozen dataclass would.
        object.__setattr__(
            self, "privacy", self.privacy.model_copy(update={"safe_for_public_claims": is_safe})
        )
        return self

    @property
    def hash_key_id(self) -> str | None:
        return self.hash_key.id if self.hash_key else None

    @property
    def answering_models(self) -> dict[ModelKind, list[str]]:
        return self.providers.models if self.providers else {}

    @property
    def day(self) -> date:
        return self.created_at.astimezone(UTC).date()

    @property
    def decision_day(self) -> date:
        """The UTC date on which waivers must still be valid."""
        return (self.decided_at or self.created_at).astimezone(UTC).date()

    @property
    def safe_for_public_claims(self) -> bool:
        return (
            self.mode == "production"
            and self.privacy.public_safe is True
            and self.privacy.contains_private_customer_data is False
            and self.privacy.synthetic_demo_data is False
        )
