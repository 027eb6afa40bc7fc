"""Text embeddings, from an OpenAI-compatible endpoint or a local model."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec

from pydantic import BaseModel, FiniteFloat, ValidationError

from raghelm_action.contracts.errors import CallError, InputError
from raghelm_action.contracts.judge import SimilarityConfig
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.models.endpoint import open_endpoint
from raghelm_action.transport.outage_detection import RetryingCaller
from raghelm_action.transport.secrets import Secrets

# Takes (texts, is_final_attempt) and returns one vector per text. Raises CallError.
EmbedFunction = Callable[[Sequence[str], bool], Awaitable[list[list[float]]]]

_HINT = "Check the `base_url`, `model` and key under `similarity`."


class _Embedding(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat]


class _EmbeddingsResponse(BaseModel):
    data: list[_Embedding]


@asynccontextmanager
async def open_embedder(
    config: SimilarityConfig, secrets: Secrets, directory: ProjectDirectory
) -> AsyncIterator[EmbedFunction]:
    if not config.base_url:
        yield await asyncio.to_thread(_load_local_embedder, config.model)
        return
    caller = RetryingCaller("the embedding model", _HINT, config.concurrency, config.retries, config.max_rps)
    async with open_endpoint("similarity", config, "/embeddings", caller, secrets, directory) as (http, url):

        async def embed_texts(texts: Sequence[str], is_final_attempt: bool) -> list[list[float]]:
            async def request_embeddings() -> list[list[float]]:
                reply = await http.request("POST", url, {"model": config.model, "input": texts})
                return _parse_embeddings(reply.body, len(texts))

            return await caller.call_with_outage_detection(
                request_embeddings, is_final_attempt, config.recovery_timeout
            )

        yield embed_texts


def _parse_embeddings(body: bytes, expected_count: int) -> list[list[float]]:
    try:
        entries = sorted(_EmbeddingsResponse.model_validate_json(body).data, key=lambda entry: entry.index)
    except ValidationError:
        entries = []
    if len(entries) != expected_count or len({len(entry.embedding) for entry in entries}) != 1:
        raise CallError("invalid_response", f"the reply is not {expected_count} embeddings of equal length")
    return [entry.embedding for entry in entries]


def _load_local_embedder(model_name: str) -> EmbedFunction:
    if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
        hint = "Run `pip install 'raghelm-action[dense]'`, or give `similarity` a `base_url`."
        raise InputError("`similarity` has no server, and the `dense` extra is not installed", hint)
    from raghelm_action.models.onnx import describe_model, load_model

    encode = load_model(describe_model(model_name))

    async def embed_texts(texts: Sequence[str], is_final_attempt: bool) -> list[list[float]]:
        vectors: list[list[float]] = (await asyncio.to_thread(encode, texts)).tolist()
        return vectors

    return embed_texts
