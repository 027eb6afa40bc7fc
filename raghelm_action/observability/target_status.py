"""Computes a target's status (its "standing") for the badge, the API, the dashboard and promotion."""

from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from datetime import datetime, timedelta

from raghelm_action.contracts.store import UnevaluatedRun
from raghelm_action.gate.badge_eligibility import (
    NOT_INTACT,
    NOT_PUBLIC,
    BadgeBlocker,
    find_badge_blockers,
    is_expired,
)
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.store import EvidenceStore, Target

NO_EVIDENCE = "no evidence"
NOT_EVALUATED = "not evaluated"
MISSING_SUITE = "missing suite"
_SEVERITY_BY_LABEL = {
    "block": 5,
    NOT_INTACT: 5,
    "review": 4,
    NOT_EVALUATED: 3,
    MISSING_SUITE: 3,
    NOT_PUBLIC: 1,
    "ship": 0,
}
_DEFAULT_SEVERITY = 2
# An unevaluated run has no policy, and therefore no `max_age` of its own.
_UNEVALUATED_MAX_AGE = timedelta(days=30)

RunPredicate = Callable[[StoredRun], bool]


@dataclass(frozen=True)
class SuiteStatus:
    """The status of one suite under one config."""

    target_id: str
    config_path: str
    suite: str | None
    # The run that determines the status. None for a missing suite, or a config that was never evaluated.
    run: StoredRun | None
    blockers: list[BadgeBlocker]
    # The newest run of a clean commit outside a pull request.
    released_run: StoredRun | None = None
    # A retired suite no longer counts. Its config was retired, or it has not run within its `max_age` while
    # another suite has.
    is_retired: bool = False
    unevaluated_run: UnevaluatedRun | None = None

    @property
    def name(self) -> str:
        return self.suite or self.config_path or "unknown suite"

    @property
    def worst_blocker(self) -> BadgeBlocker:
        return max(
            self.blockers, key=lambda blocker: _get_severity(blocker.label), default=BadgeBlocker("ship", "")
        )

    @property
    def label(self) -> str:
        """The label of the worst blocker. Privacy restricts only the badge, so it does not count."""
        return "ship" if self.worst_blocker.label == NOT_PUBLIC else self.worst_blocker.label

    @property
    def source(self) -> str:
        """The commit that `label` is about, or "" if it is unknown."""
        if self.unevaluated_run and self.label == NOT_EVALUATED:
            return (self.unevaluated_run.git_sha or "")[:7]
        return self.run.source if self.run else ""

    @property
    def reason(self) -> str:
        if self.is_retired:
            return "it was retired or has not run within its max_age, and no longer counts"
        if self.run and self.label in (self.run.decision, NOT_INTACT):
            return self.run.reason
        return self.worst_blocker.reason


@dataclass(frozen=True)
class TargetStatus:
    # Sorted worst first, with retired suites last.
    suites: list[SuiteStatus]

    @property
    def label(self) -> str:
        return self.suites[0].label if self.suites and not self.suites[0].is_retired else NO_EVIDENCE

    @property
    def badge_message(self) -> str:
        """`label` with the names of any missing suites, or `not public` if privacy forbids a green badge."""
        if self.label == MISSING_SUITE:
            names = [status.name for status in self.suites if status.label == MISSING_SUITE]
            return f"{MISSING_SUITE} {format_truncated_list(names, 1)}"
        return self.suites[0].worst_blocker.label if self.label == "ship" else self.label

    @property
    def severity(self) -> int:
        return _get_severity(self.label)


def get_target_status(
    store: EvidenceStore, scope: RunFilter, now: datetime, predicate: RunPredicate = lambda run: True
) -> TargetStatus:
    """Return the status in production, or in `scope.modes` if it is set.

    `predicate` filters the runs by criteria that `scope` cannot express.
    """
    scope = replace(scope, modes=scope.modes or ("production",))
    with store.database.read():
        target = store.get_target(scope.target_name)
        suites = list(_iter_suite_statuses(store, target, scope, now, predicate))
        newest_release_time = max(
            (status.released_run.started_at for status in suites if status.released_run), default=None
        )
        retirement_times = store.get_retirement_times()

        def was_retired(target_id: str, config_path: str, run_time: datetime) -> bool:
            retired_at = retirement_times.get((target_id, config_path))
            return retired_at is not None and run_time < retired_at

        suites = [
            replace(
                status,
                is_retired=_is_superseded(status, suites, now)
                or bool(
                    status.run and was_retired(status.target_id, status.config_path, status.run.started_at)
                ),
            )
            for status in suites
        ]
        if "production" in scope.modes:
            for unevaluated_run, failed_at in store.list_unevaluated_runs(
                target.identifiers, scope.release_candidate
            ):
                if (
                    scope.config_path in (None, unevaluated_run.config_path)
                    and not was_retired(unevaluated_run.target_id, unevaluated_run.config_path, failed_at)
                    and (
                        newest_release_time is None
                        or newest_release_time < failed_at
                        or now - failed_at < _UNEVALUATED_MAX_AGE
                    )
                ):
                    suites = _apply_unevaluated_run(
                        suites, unevaluated_run, failed_at, any_suite=scope.suite is None
                    )
        if scope.release_candidate is not None and suites:
            overall_status = get_target_status(store, replace(scope, release_candidate=None), now, predicate)
            suites = _add_missing_suites(suites, overall_status, scope)
        # A scorecard without a manifest may belong to any suite.
        any_suite_filter = replace(
            scope, suite=None, config_path=None, since=newest_release_time, unreleased=False
        )
        has_orphan = scope.target_name and store.has_orphan_scorecard(
            target, scope.modes, newest_release_time
        )
        if has_orphan and (run := store.get_latest_run(any_suite_filter)) and run.suite is None:
            suites.append(SuiteStatus("", "", None, run, find_run_blockers(run, now)))
    return TargetStatus(
        sorted(suites, key=lambda status: (status.is_retired, -_get_severity(status.worst_blocker.label)))
    )


def find_run_blockers(run: StoredRun, now: datetime) -> list[BadgeBlocker]:
    if run.integrity_errors or run.manifest is None:
        return [BadgeBlocker(NOT_INTACT, error) for error in run.integrity_errors]
    return find_badge_blockers(run.manifest, run.scorecard, now)


def list_badge_blocker_reasons(
    store: EvidenceStore, run: StoredRun, scope: RunFilter, now: datetime
) -> list[str]:
    """Return the reasons why `run` cannot back a public badge: the run's, or if it has none, its target's."""
    if run_blockers := find_run_blockers(run, now):
        return [blocker.reason for blocker in run_blockers]
    suites = [status for status in get_target_status(store, scope, now).suites if not status.is_retired]
    if reasons := [_format_blocker_reason(status) for status in suites if status.blockers]:
        return reasons
    determines_status = any(status.run and status.run.run_id == run.run_id for status in suites)
    return [] if determines_status else ["a newer production run has replaced it"]


def _format_blocker_reason(suite: SuiteStatus) -> str:
    reason = suite.worst_blocker.reason
    if suite.run is None or suite.label == NOT_EVALUATED:
        return reason
    return f"in production run {suite.run.run_id} of suite {suite.suite}, {reason}"


def _iter_suite_statuses(
    store: EvidenceStore, target: Target, scope: RunFilter, now: datetime, predicate: RunPredicate
) -> Iterator[SuiteStatus]:
    def find_newest_run(run_filter: RunFilter) -> StoredRun | None:
        return next(filter(predicate, store.iter_runs(run_filter)), None)

    for target_id, config_path, suite in dict.fromkeys(
        (entry.target_id, entry.config_path, entry.suite) for entry in target.suites if entry.matches(scope)
    ):
        suite_filter = replace(
            scope, target_name=None, target_id=target_id, suite=suite, config_path=config_path
        )
        if (latest_run := find_newest_run(suite_filter)) is None:
            continue
        released_run = (
            find_newest_run(replace(suite_filter, unreleased=False)) if latest_run.unreleased else latest_run
        )
        runs = [released_run or latest_run]
        # A later unreleased run can make the status worse, but never better.
        for decision in ("block", "review") if latest_run.unreleased else ():
            failed_run = find_newest_run(
                replace(
                    suite_filter, decision=decision, since=released_run.started_at if released_run else None
                )
            )
            runs += [failed_run] if failed_run and not _is_expired(failed_run, now) else []
        candidates = (
            SuiteStatus(target_id, config_path, suite, run, find_run_blockers(run, now), released_run)
            for run in runs
        )
        yield max(candidates, key=lambda status: _get_severity(status.worst_blocker.label))


def _is_superseded(suite: SuiteStatus, suites: list[SuiteStatus], now: datetime) -> bool:
    """Return whether `suite` has expired and been superseded by a newer released run.

    A failed release does not retire by age. Only a later run of the same config retires it, as after a suite
    is renamed.
    """
    if suite.run is None or not _is_expired(suite.run, now):
        return False
    has_failed = suite.released_run is not None and suite.released_run.decision != "ship"
    return any(
        status.released_run and status.released_run.started_at > suite.run.started_at
        for status in suites
        if not has_failed or (status.target_id, status.config_path) == (suite.target_id, suite.config_path)
    )


def _add_missing_suites(
    suites: list[SuiteStatus], overall_status: TargetStatus, scope: RunFilter
) -> list[SuiteStatus]:
    """Add to a candidate's `suites` each one that counts in `overall_status` and has no current run of it."""

    def is_same_suite(status: SuiteStatus, other: SuiteStatus) -> bool:
        # The suite of a config that has never been evaluated is None.
        return (status.target_id, status.config_path) == (other.target_id, other.config_path) and (
            status.suite == other.suite or None in (status.suite, other.suite)
        )

    missing_suites = []
    for other in overall_status.suites:
        is_covered = any(is_same_suite(status, other) and not status.is_retired for status in suites)
        if other.target_id and not (other.is_retired or is_covered):
            reason = (
                f"{scope.release_candidate} has no current {' or '.join(scope.modes)} run of {other.name}, "
                f"whose standing is {other.label}"
            )
            blockers = [BadgeBlocker(MISSING_SUITE, reason)]
            missing_suites.append(
                SuiteStatus(other.target_id, other.config_path, other.suite, None, blockers)
            )
    return [
        *(status for status in suites if not any(is_same_suite(status, other) for other in missing_suites)),
        *missing_suites,
    ]


def _apply_unevaluated_run(
    suites: list[SuiteStatus], unevaluated_run: UnevaluatedRun, failed_at: datetime, *, any_suite: bool
) -> list[SuiteStatus]:
    """Mark the `suites` of the config of `unevaluated_run` as not evaluated.

    Leave them unchanged if a released run of that config has ended since.
    """
    config_suites = [
        status
        for status in suites
        if (status.target_id, status.config_path) == (unevaluated_run.target_id, unevaluated_run.config_path)
    ]
    if any(
        status.released_run and status.released_run.ended_at > failed_at for status in config_suites
    ) or not (config_suites or any_suite):
        return suites
    unknown_suite = SuiteStatus(unevaluated_run.target_id, unevaluated_run.config_path, None, None, [])
    affected_suites = [status for status in config_suites if not status.is_retired] or [unknown_suite]
    reason = (
        f"a production run of {unevaluated_run.config_path} could not be evaluated, "
        f"on {failed_at:%Y-%m-%d}{f': {unevaluated_run.cause}' if unevaluated_run.cause else ''}"
    )
    return [
        *(status for status in suites if status not in affected_suites),
        *(
            replace(
                status,
                blockers=[*status.blockers, BadgeBlocker(NOT_EVALUATED, reason)],
                unevaluated_run=unevaluated_run,
            )
            for status in affected_suites
        ),
    ]


def _is_expired(run: StoredRun, now: datetime) -> bool:
    if run.manifest is None:
        return (now - run.started_at).total_seconds() > run.scorecard.max_age_seconds
    return is_expired(run.manifest, run.scorecard, now)


def _get_severity(label: str) -> int:
    return _SEVERITY_BY_LABEL.get(label, _DEFAULT_SEVERITY)
