"""The inputs of baseline selection: the run that needs a baseline, and the runs that could be it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from raghelm_action.contracts.base_rules import BaseRules
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey, BaselineSource, ReleaseTagSource
from raghelm_action.contracts.run_description import RunDescription


class BaselineQuery(Struct, frozen=True):
    """The run that needs a baseline, as far as it is known before its first call."""

    description: RunDescription
    policy: Policy
    # The key of the base's config if there is one, since the change may rename its config, target or suite.
    key: BaselineKey
    base: BaseRules | None = None
    # The number of trials, if the user specified it.
    trial_count: int | None = None
    # Identifies a run of this commit that failed a quality gate and whose evidence CI no longer has.
    # Whether the run replays its baseline's provider responses, so that it needs one under any policy.
    replays_baseline: bool = False
    previous_failed_run: str | None = None


class Candidates[R](Struct, frozen=True):
    """The suppliers of previous runs. Each is invoked or iterated only if selection needs it."""

    sources: Sequence[BaselineSource]
    # Returns the verified run. Raises RefusalError if verification fails, or RaghelmError if fetching does.
    load_run: Callable[[BaselineCandidate], R]
    # The run that the user specified as the baseline.
    explicit_run: R | None = None
    # The runs of the release tags among the current commit's ancestors, nearest first.
    releases: Iterable[R] = ()
    iter_release_tags: ReleaseTagSource | None = None
    # Returns the runs of the application version that Production serves.
    load_production_runs: Callable[[], Sequence[R]] = list
