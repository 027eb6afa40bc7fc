"""The interfaces between a run and the components that a workflow passes to it."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field
from pydantic import JsonValue

from raghelm_action.contracts.calibration import CalibrationRecord
from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, ErrorKind
from raghelm_action.contracts.manifest import (
    ApplicationRef,
    JudgeMode,
    MetricDefinition,
    ModelRef,
    Models,
    PromptRef,
    RAGRunManifest,
    RecordedResults,
    Retrieval,
    ScoreScale,
)
from raghelm_action.contracts.providers import LiveReason, RecordingRef
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.trace import JudgeUsage

# Makes one attempt at one case, and raises CallError on failure. The run adds retries and rate limiting, and
# sets the latency if it is unset.
TargetCall = Callable[[Case], Awaitable[Response]]
LiveTarget = AbstractAsyncContextManager[TargetCall]


class RestartableTarget(LiveTarget):
    """A live target whose processes raghelm starts."""

    @abstractmethod
    async def restart(self) -> None:
        """Replace the processes while no call is in progress. The target's call function stays valid."""


class ProxyChannel(Protocol):
    """The proxy's URLs for one process, which tie its requests to the case that it is processing."""

    @property
    def env(self) -> Mapping[str, str]:
        """The environment variables that direct the process to these URLs."""

    def bind(self, is_starting: Callable[[], bool]) -> None:
        """Tie requests to the current task's case, except while `is_starting` returns True."""


class TargetProxy(Protocol):
    """What a target needs from the proxy of `target.providers`."""

    def open_channel(self, *, is_service: bool = False) -> ProxyChannel:
        """Return the channel of a new process. A service processes several cases at a time."""

    def get_trace_headers(self) -> dict[str, str]:
        """Return the headers that identify the current task's case, for a service to forward."""


class ApplicationTarget(Struct):
    """A registered application as a target, with the values that it declares in the manifest."""

    target: LiveTarget
    application: ApplicationRef
    models: Models
    retrieval: Retrieval
    prompts: list[PromptRef]


class Recording(Protocol):
    """A file of recorded results, read as a stream."""

    @property
    def source(self) -> RecordedResults: ...

    @property
    def scales(self) -> Mapping[str, ScoreScale]:
        """The scales of the scores that, in this file format, are not 0 to 1 with higher better."""

    def replay(self, cases: Sequence[Case]) -> Iterator[tuple[Case, int, Response | CallError]]:
        """Yield (case, 1-based trial number, outcome) for each row that matches one of `cases`.

        Each case and trial is yielded at most once. Those that are not yielded count as absent.
        """


class GradingTask(Struct):
    """One response to grade, with the results of the judges and scorers so far."""

    case: Case
    response: Response
    # The metrics still to grade. After a transient error, a metric stays here until the final attempt.
    pending_metrics: list[str]
    bypass_cache: bool = False
    is_final_attempt: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    errors: dict[str, ErrorKind] = field(default_factory=dict)
    # Explanations and error messages by metric. They may contain user text, so the evidence excludes them.
    notes: dict[str, str] = field(default_factory=dict)
    declined: bool = False
    usage: JudgeUsage | None = None

    def add_usage(self, usage: JudgeUsage) -> None:
        self.usage = self.usage + usage if self.usage else usage


# Grades the task's pending metrics and returns whether none remains. The bool argument is True on the final
# attempt. A RaghelmError aborts the run.
GradeFunction = Callable[[GradingTask, bool], Awaitable[bool]]


class GradingContext(Struct):
    """The judge and the user's scorers, for the metrics that a run needs."""

    definitions: dict[str, MetricDefinition]
    grader: AbstractAsyncContextManager[GradeFunction]
    concurrency: int
    judge: ModelRef | None = None
    judge_mode: JudgeMode = "none"
    calibrations: list[CalibrationRecord] = field(default_factory=list)
    # The request parameters that the judge's server accepted. The grader sets them as it runs.
    sent_parameters: dict[str, JsonValue] = field(default_factory=dict)
    # For each metric that the judge's model grades, the maximum number of requests for one usable reply.
    max_attempts: dict[str, int] = field(default_factory=dict)

    def estimate_call_range(self, case: Case, metric: str) -> tuple[int, int]:
        """Return the minimum and maximum judge calls for `metric`,
        for an uncached answer of typical length.
        """
        return (1, self.max_attempts[metric]) if metric in self.max_attempts else (0, 0)


class BaselineKey(Struct, frozen=True):
    config_path: str
    target_id: str
    suite: str

    @classmethod
    def from_manifest(cls, manifest: RAGRunManifest) -> BaselineKey:
        return cls(manifest.eval.config_path or "", manifest.target.id, manifest.eval.suite)


class BaselineCandidate(Struct, frozen=True):
    """A previous run that may serve as the baseline. The baseline search fetches, verifies and checks it."""

    git_sha: str
    created_at: datetime
    # Takes an empty temporary directory and returns the bundle's directory, or raises RaghelmError.
    fetch_bundle: Callable[[Path], Path]
    # Returns the unverified scorecard if that is cheaper than `fetch_bundle`. It is used only to choose which
    # candidates to fetch.
    peek_scorecard: Callable[[], ReadinessScorecard | None] = lambda: None
    dirty: bool = False


BaselineSource = Callable[[BaselineKey], Iterable[BaselineCandidate]]
# Yields the name and commit of each earlier release tag. With a commit, only the tags after it.
ReleaseTagSource = Callable[[str | None], Iterable[tuple[str, str]]]
# Returns the unverified file of a recording of provider responses, or the reason why it is not available.
RecordingSource = Callable[[RecordingRef], Path | LiveReason]


# The arguments are the trial number, the number of completed cases in that trial, and the case count.
ProgressCallback = Callable[[int, int, int], None]
