"""The dashboard's pages."""

from collections.abc import Iterable
from copy import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response

from raghelm_action.observability.case_history import list_case_series
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.series import find_previous_run, list_runs_by_series
from raghelm_action.observability.store import EvidenceStore, Suite
from raghelm_action.observability.summary import compute_deltas
from raghelm_action.observability.target_status import list_badge_blocker_reasons
from raghelm_action.observability.trends import compute_trends
from raghelm_action.reports.diagnosis import CASE_LIST_TITLES, CaseListName
from raghelm_action.reports.html import load_stylesheet, render_html_body
from raghelm_action.server.chart import build_chart
from raghelm_action.server.filters import Filter, PageFilter, RunCaseLinks
from raghelm_action.server.pages import Failure, PageNumber, build_url, format_timestamp, render_page
from raghelm_action.server.stores import ExistingStore, OptionalStore
from raghelm_action.workflows.case_history import suggest_case_id
from raghelm_action.workflows.history import get_target_summary, list_target_summaries
from raghelm_action.workflows.stored_diagnosis import (
    can_pair_cases,
    diagnose_changed_cases,
    diagnose_stored_run,
)

router = APIRouter(include_in_schema=False)

_TARGETS_PER_PAGE = 12
_RUNS_PER_PAGE = 40
_RUNS_PER_CARD = 10
_CASES_PER_PAGE = 500

Id = Annotated[str, Query(alias="id")]


@router.get("/")
def show_targets(request: Request, store: OptionalStore, page: PageNumber = 1) -> Response:
    summaries, cards, end = [], [], page * _TARGETS_PER_PAGE
    if store:
        with store.database.read():
            summaries = list_target_summaries(store, RunFilter())
            page_summaries = summaries[end - _TARGETS_PER_PAGE : end]
            cards = [
                (summary, store.list_runs(RunFilter(target_name=summary.name), _RUNS_PER_CARD))
                for summary in page_summaries
            ]
    return render_page(
        request, "targets.html", cards=cards, total=len(summaries), page=page, has_next=len(summaries) > end
    )


@router.get("/target")
def show_target(
    request: Request, store: ExistingStore, name: str, page_filter: Filter, page: PageNumber = 1
) -> Response:
    run_filter = page_filter.to_run_filter(name)
    with store.database.read():
        suites = _list_target_suites(store, name)
        fetched_runs = store.list_runs(run_filter, _RUNS_PER_PAGE + 1, (page - 1) * _RUNS_PER_PAGE)
        runs = fetched_runs[:_RUNS_PER_PAGE]
        # Each series has its own runs, so that a busy one hides no other. Later pages go back in time.
        end_time = runs[0].started_at + timedelta.resolution if runs and page > 1 else None
        runs_by_series = list_runs_by_series(store, replace(run_filter, before=end_time), _RUNS_PER_PAGE)
        summary = get_target_summary(store, run_filter)
    return render_page(
        request,
        "target.html",
        summary=summary,
        runs=runs,
        all_series=[
            (series, series_runs[0], compute_trends(series_runs))
            for series, series_runs in runs_by_series.items()
        ],
        build_chart=build_chart,
        links=_build_run_links(
            (run for series_runs in runs_by_series.values() for run in series_runs), page_filter
        ),
        suites=suites,
        filters=page_filter.query,
        badge_markdown=_format_badge_markdown(request, name, page_filter),
        page=page,
        has_next=len(fetched_runs) > len(runs),
    )


@router.get("/case")
def show_case(
    request: Request, store: ExistingStore, name: str, case_id: Id, page_filter: Filter
) -> Response:
    run_filter, suites, failure = page_filter.to_run_filter(name), _list_target_suites(store, name), None
    if not (all_series := list_case_series(store, replace(run_filter, case_ids=[case_id]), _RUNS_PER_PAGE)):
        failure = Failure(
            404, f"No run that matches has this case. {suggest_case_id(store, run_filter, case_id)}"
        )
    return render_page(
        request,
        "case.html",
        failure,
        name=name,
        case_id=case_id,
        all_series=[(entry, list(map(build_chart, entry.compute_trends()))) for entry in all_series],
        links=_build_run_links((run for entry in all_series for run, _ in entry.results), page_filter),
        suites=suites,
        filters=page_filter.query,
    )


@router.get("/cases")
def show_case_list(
    request: Request,
    store: ExistingStore,
    run_id: Id,
    list_name: Annotated[CaseListName, Query(alias="list")],
    page_filter: Filter,
    against: Literal["previous"] | None = None,
    page: PageNumber = 1,
) -> Response:
    run, end = _get_run(store, run_id), page * _CASES_PER_PAGE
    previous = find_previous_run(store, run) if against else None
    if against and not (previous and can_pair_cases(previous, run)):
        raise HTTPException(404, "The store has no earlier run whose cases pair with those of this run.")
    case_list = getattr(diagnose_stored_run(store, run, previous, max_cases=end), list_name)
    return render_page(
        request,
        "cases.html",
        run=run,
        previous=previous,
        heading=CASE_LIST_TITLES[list_name],
        list_name=list_name,
        against=against,
        total=case_list.total,
        notes=case_list.cases[end - _CASES_PER_PAGE :],
        links=RunCaseLinks(run, page_filter),
        filters=page_filter.query,
        page=page,
        has_next=case_list.total > end,
    )


@router.get("/run")
def show_run(request: Request, store: ExistingStore, run_id: Id, page_filter: Filter) -> Response:
    run = _get_run(store, run_id)
    if run.integrity_errors or run.manifest is None:
        return render_page(request, "run.html", run=run, report=None, filters=page_filter.query)
    name, baseline, previous = (
        run.scorecard.target_name,
        run.manifest.baseline,
        find_previous_run(store, run),
    )
    # If the previous run is the baseline, the report already lists the cases that changed.
    previous_is_baseline = bool(baseline and previous and baseline.run_id == previous.run_id)
    links = RunCaseLinks(run, page_filter)
    return render_page(
        request,
        "run.html",
        run=run,
        report=render_html_body(run.manifest, run.scorecard, links),
        links=links,
        filters=page_filter.query,
        can_pair_cases=previous and can_pair_cases(previous, run),
        blockers=list_badge_blocker_reasons(store, run, RunFilter(target_name=name), datetime.now(UTC)),
        badge_markdown=_format_badge_markdown(request, name, page_filter),
        baseline=baseline and store.get_latest_run(RunFilter(run_id=baseline.run_id)),
        previous=previous,
        deltas=compute_deltas(run, previous) if previous else {},
        previous_is_baseline=previous_is_baseline,
        cases=diagnose_changed_cases(store, previous, run) if previous and not previous_is_baseline else None,
    )


@router.get("/docs")
def show_api_reference(request: Request) -> Response:
    return render_page(request, "api.html", spec=request.app.openapi())


@router.get("/style.css")
async def get_styles() -> Response:
    return Response(f"{load_stylesheet()}\n{_read_asset('dashboard.css')}", media_type="text/css")


@router.get("/icon.svg")
async def get_icon() -> Response:
    return Response(_read_asset("icon.svg"), media_type="image/svg+xml")


def _get_run(store: EvidenceStore, run_id: str) -> StoredRun:
    if run := store.get_latest_run(RunFilter(run_id=run_id)):
        return run
    raise HTTPException(404, "The store has no such run.")


def _list_target_suites(store: EvidenceStore, name: str) -> list[Suite]:
    suites = store.get_target(name).suites
    if not suites and name not in store.list_target_names():
        raise HTTPException(404, "The store has no run of that target.")
    return suites


def _format_badge_markdown(request: Request, name: str, page_filter: PageFilter) -> str:
    # A badge is always of production.
    base_url, query = str(request.base_url).rstrip("/"), replace(page_filter, mode=None).query
    badge_url = base_url + build_url("/badge.svg", target_name=name, **query)
    return f"[![raghelm]({badge_url})]({base_url}{build_url('/target', name=name, **query)})"


def _build_run_links(runs: Iterable[StoredRun], page_filter: PageFilter) -> dict[str, tuple[str, str]]:
    """Return the URL and the caption of each of `runs` by run id. Every chart needs both."""
    query = page_filter.query
    return {run.run_id: (build_url("/run", id=run.run_id, **query), _format_origin(run)) for run in runs}


def _format_origin(run: StoredRun) -> str:
    scorecard = run.scorecard
    fields = (
        run.source,
        scorecard.release_candidate,
        scorecard.mode,
        format_timestamp(scorecard.created_at),
    )
    return " · ".join(filter(None, fields))


@cache
def _read_asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")
