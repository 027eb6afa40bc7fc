"""What the evidence records about a target's requests to its model providers. None of it is user text."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from raghelm_action.contracts.types import FrozenModel, Sha256

RunId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
ModelKind = Literal["generation", "embeddings"]
# Why a request was sent to its provider instead of being replayed.
LiveReason = Literal[
    # These apply to all requests of a run.
    "disabled",
    "production",
    "scheduled",
    "no_baseline",
    "base_failing",
    "no_recording",
    "no_key",
    "unreadable",
    "model_changed",
    # These apply to one request.
    "model_check",
    "request_changed",
    "not_recorded",
    "expired",
    "stateful",
    "unknown_api",
]


class ProviderUsage(FrozenModel):
    requests: int = Field(0, description="The number of requests, including failed ones.")
    input_tokens: int = Field(0, description="Including cached tokens.")
    output_tokens: int = Field(0, description="Including reasoning tokens.")
    cost_usd: float = Field(0.0, description="The cost of the requests that have a known cost.")
    unpriced_requests: int = Field(0, description="Requests with an unknown price or no token counts.")

    def __add__(self, other: ProviderUsage) -> ProviderUsage:
        return ProviderUsage(**{name: value + getattr(other, name) for name, value in self})


class RecordingRef(FrozenModel):
    run_id: RunId = Field(description="The run that wrote the recording.")
    sha256: Sha256 = Field(description="The hash of the recording, which is private and not in the bundle.")
    expires_at: AwareDatetime = Field(description="When its newest response expires.")


class ProviderActivity(FrozenModel):
    """The requests that passed through the proxy of `target.providers`."""

    live: ProviderUsage = Field(default_factory=ProviderUsage, description="Requests sent to a provider.")
    replayed: ProviderUsage = Field(default_factory=ProviderUsage, description="Requests replayed.")
    replayed_from: RunId | None = Field(None, description="The baseline, if any request was replayed.")
    live_reasons: dict[LiveReason, int] = Field({}, description="The live requests, by reason.")
    untied_requests: int = Field(0, description="A service's requests that could not be tied to a case.")
    models: dict[ModelKind, list[str]] = Field({}, description="The models that answered.")
    recordings: list[RecordingRef] = Field([], description="What a later run can replay.")


class ReplayResult(FrozenModel):
    """Marks a trace whose requests were all replayed from the same case and pass of the baseline."""

    unchanged: bool = Field(False, description="The response and its scores equal the baseline's.")
    kept_scores: int = Field(0, description="Judged scores that were copied from the baseline.")


def merge_provider_activity(activities: Sequence[ProviderActivity]) -> ProviderActivity | None:
    """Return the total of `activities`, such as those of a run's shards, or None if there are none."""
    if not activities:
        return None
    models: dict[ModelKind, list[str]] = {}
    for activity in activities:
        for kind, names in activity.models.items():
            models[kind] = sorted({*models.get(kind, ()), *names})
    return ProviderActivity(
        live=sum((activity.live for activity in activities), ProviderUsage()),
        replayed=sum((activity.replayed for activity in activities), ProviderUsage()),
        replayed_from=next(filter(None, (activity.replayed_from for activity in activities)), None),
        live_reasons=sum((Counter(activity.live_reasons) for activity in activities), Counter()),
        untied_requests=sum(activity.untied_requests for activity in activities),
        models=models,
        recordings=list(dict.fromkeys(ref for activity in activities for ref in activity.recordings)),
    )
