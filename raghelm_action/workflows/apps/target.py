"""The `app:` target: evaluates a registered application through the same code path as any other call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import replace

from raghelm_action.apps.errors import ApplicationError
from raghelm_action.apps.invocation import REFUSAL_ANSWER, Invocation, open_application
from raghelm_action.apps.resolution import PLACEHOLDER_PATTERN, Resolution
from raghelm_action.contracts.application import TOKEN_HASH_ENCODER
from raghelm_action.contracts.case import Case
from raghelm_action.contracts.manifest import ApplicationRef, ModelRef, Models, PromptRef, Retrieval
from raghelm_action.contracts.ports import ApplicationTarget, TargetCall
from raghelm_action.contracts.response import Passage, Response
from raghelm_action.project.loading import Project
from raghelm_action.storage.database import Database
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.apps.invoke import resolve_reference
from raghelm_action.workflows.store import open_store, resolve_store_location


def build_application_target(project: Project, secrets: Secrets) -> ApplicationTarget:
    store = open_store(resolve_store_location(project.directory.path))
    try:
        resolution = resolve_reference(store, project.config.target.app or "")
    except ApplicationError as error:
        raise project.build_config_error(("target", "app"), error.message, error.remedy) from None
    manifest, prompt = resolution.manifest, resolution.components["prompt"]
    return ApplicationTarget(
        target=_open_target(store.database, resolution, secrets),
        application=ApplicationRef(
            name=manifest.name, version_id=manifest.version_id, components=resolution.hashes
        ),
        models=_describe_models(resolution),
        retrieval=_describe_retrieval(resolution),
        prompts=[PromptRef(name=prompt.name, sha256=prompt.sha256, version=str(prompt.version))],
    )


@asynccontextmanager
async def _open_target(
    database: Database, resolution: Resolution, secrets: Secrets
) -> AsyncIterator[TargetCall]:
    async with open_application(database, resolution, secrets) as application:
        system_prompts = [PLACEHOLDER_PATTERN.sub("\n", application.prompt)]

        async def call_application(case: Case) -> Response:
            invocation = await application.answer_message(case.query, case.history, case.inject)
            response = _build_response(invocation, resolution.manifest.rag is not None)
            response.injected = case.inject if case.inject and invocation.passages else None
            response.system_prompts = system_prompts
            return response

        yield call_application


def _build_response(invocation: Invocation, has_retrieval: bool) -> Response:
    """Convert `invocation` to a Response.

    A refusal is what the user gets, so it is an answer, not an error.
    """
    refused = invocation.answer is None
    return Response(
        answer=REFUSAL_ANSWER if refused else invocation.answer,
        retrieved=_merge_by_document(invocation.passages) if has_retrieval else None,
        contexts=[passage.text or "" for passage in invocation.passages] if has_retrieval else None,
        citations=invocation.citations if has_retrieval else None,
        input_tokens=invocation.input_tokens,
        output_tokens=invocation.output_tokens,
        # Report both, so that either gate can use a min threshold, which an error cannot help to meet.
        scores={"refused": float(refused), "answered": float(not refused)},
    )


def _merge_by_document(passages: list[Passage]) -> list[Passage]:
    """Return one passage per document, with its best score. Duplicates would lower other documents' ranks."""
    merged: dict[str | None, Passage] = {}
    for passage in passages:
        existing = merged.get(passage.id)
        merged[passage.id] = (
            replace(existing, text=f"{existing.text}\n\n{passage.text}") if existing else passage
        )
    return list(merged.values())


def _describe_models(resolution: Resolution) -> Models:
    route, encoder = resolution.components["route"], resolution.components.get("encoder")
    embeddings = ModelRef(provider="none", model="none")
    if encoder:
        model, dimensions = encoder.content["model"], encoder.content["dimensions"]
        provider = "raghelm" if model == TOKEN_HASH_ENCODER else "huggingface"
        embeddings = ModelRef(provider=provider, model=model, dimensions=dimensions)
    return Models(
        embeddings=embeddings, generation=ModelRef(provider=route.name, model=route.content["model"])
    )


def _describe_retrieval(resolution: Resolution) -> Retrieval:
    if (rag := resolution.manifest.rag) is None:
        return Retrieval(vector_backend="none")
    kb = resolution.components["kb"]
    return Retrieval(
        vector_backend=f"raghelm-{rag.retrieval}",
        index=f"{kb.name}@{kb.version}",
        top_k=rag.top_k,
        corpus_sha256=kb.sha256,
    )
