"""`base.json` and `approvals.jsonl`: the base commit's rules, and the approvals of changes to them."""

from typing import Literal

from pydantic import AwareDatetime, ConfigDict, Field

from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.types import GitSha, Model


class GuardedChange(Model):
    """One modification that a change makes to the rules that gate it. An approval must match all fields."""

    model_config = ConfigDict(frozen=True)

    code: str = Field(description="The kind of change.")
    subjects: tuple[str, ...] = Field((), description="The gate, key, file or cases that changed.")
    before: str | None = Field(None, description="The old value, where it may be published.")
    after: str | None = Field(None, description="The new value, where it may be published.")


class BaseTrial(Model):
    """One live pass of the base, which ran after the change's passes had shown a regression."""

    run_id: str
    git_sha: GitSha | None
    scores: dict[str, list[float | None]] = Field(description="By metric, a score or null for each case.")


# `newer`: the base added or edited the case after the merge base.
CaseEdit = Literal["edited", "removed", "newer"]
# Whether the new quotes share many words with the old ones.
QuoteUpdateKind = Literal["similar", "different"]


class BaseCase(Model):
    """The base commit's version of a case that the change lacks, or has with other content, tags or mark."""

    id: str
    case_hash: str
    field_hashes: dict[str, str] = Field(
        {}, description="Empty with no `edit`, or if the case is not in git."
    )
    tags: tuple[str, ...] = ()
    known_failure: bool = False
    edit: CaseEdit | None = Field(None, description="Null if the change has the same content.")
    quote_update: QuoteUpdateKind | None = Field(
        None, description="Set if its quotes left the corpus, and the change's quotes are in it."
    )


class BaseRules(Model):
    schema_version: Literal[2, 3] = 3
    git_sha: GitSha
    new_config: bool = Field(False, description="The base has no such config, so it sets no rules.")
    policy: Policy | None = None
    merge_base_policy: Policy | None = Field(None, description="Set if the change is behind the base.")
    problem: str | None = Field(None, description="Why the base's rules could not be read.")
    changes: list[GuardedChange] = Field([], description="Guarded changes outside the policy.")
    foreign_cases: list[str] = Field([], description="Ids of the cases added or edited since the base.")
    base_tags: dict[str, tuple[str, ...]] = Field({}, description="In format 2, the tags of re-tagged cases.")
    cases: list[BaseCase] = []
    baseline_problems: list[str] = Field([], description="Why candidate baselines were skipped.")
    live_trial: BaseTrial | None = None


class Approval(Model):
    """Clears `review` on the named checks. It never clears a `block`."""

    schema_version: Literal[2, 3] = 3
    approver: str
    head_sha: GitSha
    via: Literal["review", "label"]
    approved_at: AwareDatetime
    checks: list[str]
    changes: list[GuardedChange] = Field([], description="The guarded changes that the approver was shown.")
    values: dict[str, float] = Field({}, description="The value of each gate that the approver was shown.")
    inherited: list[str] = Field([], description="The gates whose failure was shown as inherited.")
