"""The JSON API and the badge. Each route's `name` sets its OpenAPI operation id, so it must not change."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, Field

from raghelm_action.contracts.summary import RagopsSummary
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.summary import get_latest_summary
from raghelm_action.server.pages import EMPTY_AS_NONE
from raghelm_action.server.stores import ExistingStore, OptionalStore
from raghelm_action.workflows.history import build_target_badge


class Problem(BaseModel):
    detail: str = Field(description="What went wrong, and what to do.")


VALIDATION_RESPONSES: dict[int | str, dict[str, Any]] = {
    422: {"model": Problem, "description": "A parameter is missing or invalid."}
}
router = APIRouter(responses=VALIDATION_RESPONSES)


async def _parse_scope(
    target_name: Annotated[str, Query(description="The target's id, or any name that it has had.")],
    release_candidate: Annotated[
        str | None, Query(description="Only runs of this candidate."), EMPTY_AS_NONE
    ] = None,
    suite: Annotated[str | None, Query(description="Only runs of this suite."), EMPTY_AS_NONE] = None,
    config: Annotated[
        str | None, Query(description="Only runs of this config, from the repository's root."), EMPTY_AS_NONE
    ] = None,
) -> RunFilter:
    return RunFilter(
        target_name=target_name, release_candidate=release_candidate, suite=suite, config_path=config
    )


Scope = Annotated[RunFilter, Depends(_parse_scope)]


@router.get(
    "/metrics/ragops/latest",
    name="latest",
    responses={404: {"model": Problem, "description": "There is no store or no scorecard."}},
)
def get_latest(store: ExistingStore, scope: Scope) -> RagopsSummary:
    """Return a target's newest scorecard, in any mode, with its provenance."""
    if summary := get_latest_summary(store, scope, datetime.now(UTC)):
        return summary
    raise HTTPException(404, "The store has no scorecard that matches.")


@router.get("/badge.svg", name="badge_svg", response_class=Response)
def get_badge_svg(store: OptionalStore, scope: Scope) -> Response:
    """Return a target's standing in production, as an SVG image."""
    return Response(build_target_badge(store, scope).to_svg(), media_type="image/svg+xml")


@router.get("/badge.json", name="badge_json")
def get_badge_json(store: OptionalStore, scope: Scope) -> dict[str, object]:
    """Return the same badge as JSON, for a shields.io endpoint."""
    return build_target_badge(store, scope).to_shields_json()
