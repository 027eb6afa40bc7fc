"""The options of a run, as supplied by the CLI, the Action or the Python API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field

from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.manifest import Shard
from raghelm_action.contracts.ports import BaselineSource, ProgressCallback, RecordingSource, ReleaseTagSource
from raghelm_action.contracts.providers import LiveReason
from raghelm_action.contracts.types import Mode
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.workflows.hash_keys import CommitSecretSource
from raghelm_action.workflows.run.selection import Selection


class RunRequest(Struct, frozen=True):
    config: Path = Path("raghelm.yaml")
    mode: Mode = "local"
    release_candidate: str | None = None
    # A git ref that is in the local repository.
    base: str | None = None
    baseline: Path | None = None
    # If False, no stored run is opened as a baseline or as the source of the reference.
    searches_stored_runs: bool = True
    passes: int | None = None
    # Whether the evidence will be a baseline, which needs more than one trial to estimate its variance.
    records_baseline: bool = False
    shard: Shard | None = None
    resume: bool = False
    out: Path | None = None
    selection: Selection = field(default_factory=Selection)
    # The name of one of the config's `variants`, to run instead of its target.
    variant: str | None = None
    # If set, every request to a provider is live, for this reason.
    no_replay_reason: LiveReason | None = None
    # Whether the run is only prepared, so that nothing may be built or called.
    is_dry_run: bool = False
    # Replaces the key that the config and the checkout give.
    hash_key: HashKey | None = None

    # The fields below are set by CI, which has metadata that a shallow checkout lacks.
    repository: str | None = None
    head_sha: str | None = None
    # The merge base (or the current commit, if there is no base) and its ancestors, nearest first.
    ancestry: Sequence[str] | None = None
    # Replaces the local bundles as a source of baselines. A configured store is still queried.
    baseline_source: BaselineSource | None = None
    # Replaces this machine's private runs as the source of the baseline's recordings.
    recording_source: RecordingSource | None = None
    # The bundles of previous releases, newest first. Iterated lazily.
    releases: Iterable[Bundle] = ()
    # Replaces the checkout's tags as the source of the releases that should have evidence.
    iter_release_tags: ReleaseTagSource | None = None
    # Identifies a run of this commit that failed a quality gate and whose evidence CI no longer has.
    previous_failed_run: str | None = None
    fetch_commit_secret: CommitSecretSource | None = None
    # Installs the target's dependencies. It also runs in the worktree of another commit.
    install_command: str = ""
    # Builds the checkout's target again, since the `setup` of its base may have replaced a shared index.
    # None if `setup` may not run in the checkout, so that a change is built in a worktree as its base is.
    rebuild_target: Callable[[], None] | None = None
    ci: Mapping[str, str] = field(default_factory=dict)

    progress: ProgressCallback | None = None
    # Receives warnings for the operator, such as a failed call's message. They may contain user text.
    warn: Callable[[str], None] = lambda message: None
