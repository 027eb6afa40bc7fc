"""The protocol of an evidence store."""

from typing import NamedTuple, Protocol

from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.trace import TraceRecord

STORE_ENV_VAR = "RAGHELM_OBSERVABILITY_DB"


class UnevaluatedRun(NamedTuple):
    """A production run that ended with no verdict."""

    target_id: str
    target_name: str
    config_path: str
    release_candidate: str | None = None
    git_sha: str | None = None
    # The error's publishable message.
    cause: str | None = None


class ObservabilityStore(Protocol):
    """An insert-only store.

    Inserting an identical record again has no effect. A different record with the same id raises
    RefusalError.
    """

    def record_manifest(self, manifest: RAGRunManifest) -> None: ...

    def record_scorecard(self, scorecard: ReadinessScorecard) -> None: ...

    def record_trace(self, trace: TraceRecord) -> None: ...

    def latest_scorecard(
        self, target_name: str, release_candidate: str | None = None
    ) -> ReadinessScorecard | None: ...

    def get_manifest(self, manifest_id: str) -> RAGRunManifest | None: ...

    def list_traces(self, run_id: str) -> list[TraceRecord]: ...
