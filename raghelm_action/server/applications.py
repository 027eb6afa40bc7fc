"""The application pages and forms, and the invoke endpoint."""

import asyncio
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, Literal

import yaml
from fastapi import APIRouter, Depends, Form, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel, Field

from raghelm_action.apps.errors import ApplicationError, RefusedCallError
from raghelm_action.contracts.application import ALIASES
from raghelm_action.contracts.case import Message
from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.server.access import require_admin
from raghelm_action.server.api import VALIDATION_RESPONSES
from raghelm_action.server.form_results import get_form_result, redirect_to_result
from raghelm_action.server.pages import Failure, PageNumber, render_page, to_failure
from raghelm_action.server.stores import ExistingStore, OptionalStore, get_or_create_store
from raghelm_action.workflows.apps import registry
from raghelm_action.workflows.apps.invoke import invoke_reference
from raghelm_action.workflows.apps.promotion import promote_version

router = APIRouter(responses=VALIDATION_RESPONSES)
page_router = APIRouter(include_in_schema=False)
# The token is shared, so it does not identify a person.
_ACTOR = "admin token"
_ROWS_PER_PAGE = 25
# After one of these errors, the form is rendered again with the submitted values.
_FORM_ERRORS = (HTTPException, RaghelmError)

FormText = Annotated[str, Form()]


class EarlierMessage(BaseModel):
    role: Literal["user", "assistant"] = Field(description="The author of the message.")
    content: str = Field(description="The text of the message.")


class InvokeRequest(BaseModel):
    message: str = Field(description="The user's message.")
    history: list[EarlierMessage] = Field([], description="The conversation so far, oldest first.")


@router.post("/applications/{reference}/invoke", dependencies=[Depends(require_admin)])
async def invoke_application(
    store: ExistingStore,
    reference: Annotated[str, Path(description="`NAME@REF`. A name alone is Production.")],
    body: InvokeRequest,
) -> Response:
    """Answer a message with an application. Requires the admin token."""
    history = [Message(role=turn.role, content=turn.content) for turn in body.history]
    try:
        return JSONResponse(await invoke_reference(store, reference, body.message, history))
    except (ApplicationError, RefusedCallError) as error:
        failure = to_failure(error)
        return JSONResponse({"error": error.code, "detail": failure.detail}, failure.status)


@page_router.get("/sign-in")
def show_sign_in(request: Request) -> Response:
    return render_page(request, "sign_in.html", get_form_result(request).failure)


@page_router.post("/sign-in")
def handle_sign_in(request: Request, token: FormText = "") -> Response:
    try:
        request.app.state.access.authorize_admin(request, token)
    except HTTPException as error:
        return redirect_to_result(request, "/sign-in", {}, to_failure(error))
    return RedirectResponse("/sign-in", 303)


@page_router.post("/sign-out")
def handle_sign_out(request: Request) -> Response:
    request.app.state.access.sign_out(request)
    return RedirectResponse("/sign-in", 303)


@page_router.get("/applications")
def show_applications(
    request: Request, store: OptionalStore, name: str | None = None, page: PageNumber = 1
) -> Response:
    """List the applications, or the versions of application `name`."""
    versions = registry.list_versions(store, name)
    rows = versions if name else [list(group) for _, group in groupby(versions, attrgetter("manifest.name"))]
    failure, state = get_form_result(request)
    return render_page(
        request,
        "application_versions.html" if name else "applications.html",
        failure,
        name=name,
        aliases=ALIASES,
        rows=rows[(page - 1) * _ROWS_PER_PAGE :][:_ROWS_PER_PAGE],
        page=page,
        has_next=len(rows) > page * _ROWS_PER_PAGE,
        state=state,
    )


@page_router.post("/applications")
def handle_register(request: Request, manifest: FormText = "", token: FormText = "") -> Response:
    try:
        request.app.state.access.authorize_admin(request, token)
        version, is_new = registry.register_text(get_or_create_store(request), manifest, _ACTOR)
    except _FORM_ERRORS as error:
        return redirect_to_result(request, "/applications", {}, to_failure(error), manifest_text=manifest)
    return _redirect_to_version(request, f"{version.manifest.name}@{version.number}", is_new_version=is_new)


@page_router.get("/application")
def show_application(request: Request, store: ExistingStore, ref: str, page: PageNumber = 1) -> Response:
    description = registry.describe_version(store, ref)
    name, alias = description["name"], description["alias"]
    ref = f"{name}@{alias or description['number']}"
    alias_states = {state.current.move.alias: state for state in registry.list_alias_states(store, name)}
    can_compare = alias != "Production" and "Production" in alias_states
    history = registry.list_history(store, name, _ROWS_PER_PAGE + 1, (page - 1) * _ROWS_PER_PAGE)
    failure, state = get_form_result(request)
    return render_page(
        request,
        "application.html",
        failure,
        ref=ref,
        app=description,
        hashes={kind: component["sha256"] for kind, component in description["components"].items()},
        manifest=yaml.safe_dump(description["manifest"], sort_keys=False),
        differences=registry.compare_versions(store, f"{name}@Production", ref) if can_compare else None,
        aliases=ALIASES,
        alias_states=alias_states,
        history=history[:_ROWS_PER_PAGE],
        page=page,
        has_next=len(history) > _ROWS_PER_PAGE,
        state=state,
    )


@page_router.post("/application")
def handle_promote(
    request: Request,
    store: ExistingStore,
    ref: FormText,
    alias: FormText,
    token: FormText = "",
    # The version and component hashes that the page displayed. `ref` may be an alias that has since moved.
    version: FormText = "",
    parts: FormText = "",
) -> Response:
    name = ref.partition("@")[0]
    try:
        request.app.state.access.authorize_admin(request, token)
        move, _ = promote_version(
            store, name, alias, version or ref, _ACTOR, parts.split() if version else None
        )
    except _FORM_ERRORS as error:
        return _redirect_to_version(request, ref, to_failure(error), chosen_alias=alias)
    return _redirect_to_version(request, f"{name}@{move.alias}", action="promote", sequence=move.sequence)


@page_router.post("/application/rollback")
def handle_rollback(
    request: Request,
    store: ExistingStore,
    name: FormText,
    alias: FormText,
    # The alias's current move, as the page displayed it.
    sequence: Annotated[int, Form()],
    token: FormText = "",
) -> Response:
    ref = f"{name}@{alias}"
    try:
        request.app.state.access.authorize_admin(request, token)
        move = registry.roll_back_alias(store, name, alias, _ACTOR, expected_sequence=sequence)
    except _FORM_ERRORS as error:
        return _redirect_to_version(request, ref, to_failure(error))
    return _redirect_to_version(request, ref, action="rollback", sequence=move.sequence)


@page_router.post("/application/ask")
async def handle_ask(
    request: Request, store: ExistingStore, ref: FormText, message: FormText = "", token: FormText = ""
) -> Response:
    pending_replies, key = request.app.state.pending_replies, (ref, message)
    try:
        request.app.state.access.authorize_admin(request, token)
        # A form that is submitted again before its reply arrives shares the first call to the model.
        if key not in pending_replies:
            pending_replies[key] = asyncio.create_task(invoke_reference(store, ref, message))
            pending_replies[key].add_done_callback(lambda _: pending_replies.pop(key))
        reply = await pending_replies[key]
    except _FORM_ERRORS as error:
        return _redirect_to_version(request, ref, to_failure(error), message=message)
    return _redirect_to_version(request, ref, message=message, reply=reply)


def _redirect_to_version(
    request: Request, ref: str, failure: Failure | None = None, **values: Any
) -> Response:
    return redirect_to_result(request, "/application", {"ref": ref}, failure, **values)
