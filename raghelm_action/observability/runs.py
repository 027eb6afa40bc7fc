"""Queries for stored runs, newest first. Each run is checked against its manifest when it is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Row, Select, Table, bindparam, case, func, select

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.manifest import MetricDefinition, RAGRunManifest
from raghelm_action.contracts.scorecard import CaseCounts, ReadinessScorecard
from raghelm_action.contracts.types import Decision
from raghelm_action.gate.badge_eligibility import find_link_errors
from raghelm_action.observability.tables import bundles, case_scores, manifests, scorecards

_UNREADABLE_MESSAGE = "it cannot be read; if a newer raghelm wrote it, upgrade, or else restore the store"


@dataclass(frozen=True)
class StoredRun:
    # For a bundle, the scorecard derived from its traces, regardless of the wording in its file.
    scorecard: ReadinessScorecard
    # Without its trace ids.
    manifest: RAGRunManifest | None
    # Set if the run was imported as a bundle, whose verdict was derived again from its traces.
    manifest_sha256: str | None
    # The reasons why the scorecard cannot be trusted.
    integrity_errors: list[str]
    # The start time by the store's clock. Runs are ordered by it.
    started_at: datetime
    # None if the store has no manifest for the run.
    suite: str | None

    @property
    def run_id(self) -> str:
        return self.scorecard.run_id

    @property
    def decision(self) -> Decision:
        """The scorecard's decision, or `block` if the run has integrity errors."""
        return "block" if self.integrity_errors else self.scorecard.decision

    @property
    def reason(self) -> str:
        return (
            f"not intact: {'; '.join(self.integrity_errors)}"
            if self.integrity_errors
            else self.scorecard.reason
        )

    @property
    def verified(self) -> bool:
        return self.manifest_sha256 is not None and not self.integrity_errors

    @property
    def git_sha(self) -> str | None:
        return self.manifest.source_control.git_sha if self.manifest else None

    @property
    def config_path(self) -> str:
        return (self.manifest.eval.config_path or "") if self.manifest else ""

    @property
    def unreleased(self) -> bool:
        return self.manifest is not None and is_unreleased(self.manifest)

    @property
    def source(self) -> str:
        return self.manifest.source_control.short_description if self.manifest else ""

    @property
    def ended_at(self) -> datetime:
        """The end time by the store's clock. A resumed or merged run ends long after it starts."""
        manifest = self.manifest
        if manifest is None or manifest.completed_at is None or manifest.decided_at:
            return self.started_at
        return self.started_at + (manifest.completed_at - manifest.created_at)

    def get_metric_definition(self, series: str) -> MetricDefinition | None:
        """Return the definition of `series`, which is a metric name or `metric[tag]`."""
        definitions = self.manifest.eval.metrics if self.manifest else {}
        return definitions.get(series) or definitions.get(series.partition("[")[0])


def is_unreleased(manifest: RAGRunManifest) -> bool:
    """Return whether `manifest` is for a pull request or for a tree with uncommitted changes."""
    return bool(manifest.source_control.dirty or manifest.source_control.head_sha)


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Criteria for stored runs. An unset field matches every run."""

    run_id: str | None = None
    # Any name that the target has had, or its id.
    target_name: str | None = None
    release_candidate: str | None = None
    modes: Sequence[str] = ()
    decision: Decision | None = None
    before: datetime | None = None
    since: datetime | None = None
    unreleased: bool | None = None
    target_id: str | None = None
    suite: str | None = None
    suite_version: str | None = None
    config_path: str | None = None
    application_version: str | None = None
    # The ids of one case, any of which the run must have.
    case_ids: Sequence[str] = ()


_MANIFEST_FILTERS = frozenset({"target_id", "suite", "suite_version", "config_path", "application_version"})
_PLACEHOLDER_COLUMNS = (
    "scorecard_id",
    "manifest_id",
    "run_id",
    "created_at",
    "target_name",
    "release_candidate",
    "mode",
)


def find_runs(
    connection: Connection, run_filter: RunFilter, target_names: Sequence[str], limit: int, offset: int
) -> list[StoredRun]:
    """Return one page of runs. `target_names` has every name of the target in `run_filter`."""
    parameters = vars(run_filter) | {"target_name": target_names}
    parameters = {name: value for name, value in parameters.items() if value not in (None, (), [])}
    rows = connection.execute(
        _build_query(tuple(parameters)), {**parameters, "limit": limit, "offset": offset}
    ).all()
    return list(map(_parse_run, rows))


# Cached, because building a query costs more than running it, and one page runs dozens.
@cache
def _build_query(filters: tuple[str, ...]) -> Select[Any]:
    needs_manifest = not _MANIFEST_FILTERS.isdisjoint(filters)
    # The table that is both filtered and sorted, so that one index serves both.
    driving_table = manifests if needs_manifest else scorecards
    joined = scorecards.join(
        manifests, scorecards.c.manifest_id == manifests.c.manifest_id, isouter=not needs_manifest
    )
    custom_conditions = {
        "target_name": driving_table.c.target_name.in_(bindparam("target_name", expanding=True)),
        "modes": driving_table.c.mode.in_(bindparam("modes", expanding=True)),
        "case_ids": build_case_condition(driving_table),
        "decision": scorecards.c.decision == bindparam("decision"),
        "before": driving_table.c.created_at < bindparam("before"),
        "since": driving_table.c.created_at >= bindparam("since"),
        "unreleased": func.coalesce(manifests.c.unreleased, False) == bindparam("unreleased"),
    }
    conditions = [
        custom_conditions[name] if name in custom_conditions else driving_table.c[name] == bindparam(name)
        for name in filters
    ]
    # If two runs have the same timestamp, the one with the worse decision sorts as newer.
    severity = case({"block": 0, "review": 1}, value=scorecards.c.decision, else_=2)
    order = (driving_table.c.created_at.desc(), severity, scorecards.c.run_id.desc())
    # Select the ids first, so that no document is read for the rows that the offset skips.
    matching_ids = (
        select(scorecards.c.run_id, driving_table.c.created_at).select_from(joined).where(*conditions)
    )
    page = matching_ids.order_by(*order).limit(bindparam("limit")).offset(bindparam("offset")).subquery()
    # PostgreSQL takes longer to plan further joins than these subqueries.
    manifest_columns = (manifests.c.outline, manifests.c.suite)
    bundle_columns = (bundles.c.manifest_sha256, bundles.c.derived_scorecard)
    return (
        select(
            scorecards,
            *(_build_lookup_subquery(column, manifests.c.manifest_id) for column in manifest_columns),
            *(_build_lookup_subquery(column, bundles.c.run_id) for column in bundle_columns),
        )
        .join(page, page.c.run_id == scorecards.c.run_id)
        .order_by(page.c.created_at.desc(), *order[1:])
    )


def build_case_condition(runs_table: Table) -> ColumnElement[bool]:
    """Return the condition that a run in `runs_table` has a case in the query parameter `case_ids`."""
    # Unlike EXISTS, a scalar subquery stops PostgreSQL from scanning all of `case_scores` for a hash join.
    matches = select(case_scores.c.case_id).where(
        case_scores.c.run_id == runs_table.c.run_id,
        case_scores.c.case_id.in_(bindparam("case_ids", expanding=True)),
    )
    return matches.correlate(runs_table).limit(1).scalar_subquery().is_not(None)


def _build_lookup_subquery(column: ColumnElement[Any], key: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return a subquery for `column` in the row whose `key` matches the scorecard, or null if none does."""
    return select(column).where(key == scorecards.c[key.name]).scalar_subquery().label(column.name)


# Parsing dominates a page's time. The cache key is the whole row, so a changed document is checked again.
@lru_cache(maxsize=1024)
def _parse_run(row: Row[Any]) -> StoredRun:
    try:
        scorecard = ReadinessScorecard.model_validate_json(row.derived_scorecard or row.document)
        manifest = RAGRunManifest.model_validate_json(row.outline) if row.outline else None
        integrity_errors = find_link_errors(manifest, scorecard, hash_text(row.document))
    except ValidationError:
        scorecard, manifest, integrity_errors = _build_placeholder_scorecard(row), None, [_UNREADABLE_MESSAGE]
    return StoredRun(scorecard, manifest, row.manifest_sha256, integrity_errors, row.created_at, row.suite)


def _build_placeholder_scorecard(row: Row[Any]) -> ReadinessScorecard:
    """Build a scorecard from the columns of an unreadable `row`, so that other runs can still be listed."""
    return ReadinessScorecard(
        **{name: getattr(row, name) for name in _PLACEHOLDER_COLUMNS},
        policy_id="",
        policy_version="",
        decision="block",
        checks=[],
        metrics={},
        cases=CaseCounts(total=0, errored=0),
    )
