"""Runs a call to a Python target to completion: awaits the result, and joins the chunks of a stream."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ...parsing.function_results import RESULT_FORMAT_HINT, ChunkMerger
from ...parsing.messages import merge_replies
from .classes import find_by_class, is_instance_of
from .documents import is_document
from .graphs import GraphStreamReader, is_graph_generator, split_graph_chunk
from .messages import STREAMING_RESPONSE_PARSERS
from .results import extract_fields
from .runs import RUN_PARSERS, RUN_STREAMERS, to_final_chunk


def collect_response(call: Callable[[], Any], *, from_framework: bool = False) -> Any:
    """Run `call` and return the response fields, or an awaitable of them if the target is async."""
    return _ResultReader(from_framework).read_result(call())


class _ResultReader:
    """Converts the result of one call, or each chunk of its stream, to response fields."""

    def __init__(self, from_framework: bool) -> None:
        self._from_framework = from_framework
        self._merger = ChunkMerger(time.perf_counter())
        self._graph_reader: GraphStreamReader | None = None
        self._from_graph = False
        self._merged_message_chunk: Any = None
        self._messages: list[dict[str, Any]] = []

    def read_result(self, result: Any) -> Any:
        chunks, container = _split_stream(result)
        if chunks is None:
            if inspect.isawaitable(result):
                return self._read_awaitable(result)
            fields = extract_fields(result, from_framework=self._from_framework)
            if not isinstance(fields, (dict, list, int, float, type(None))):
                raise TypeError(f"raghelm cannot read a {type(result).__name__}. {RESULT_FORMAT_HINT}")
            # Ignore any `ttft_ms` that the target reports.
            return {**fields, "ttft_ms": None} if isinstance(fields, dict) and "ttft_ms" in fields else fields
        self._from_graph = is_graph_generator(chunks)
        if isinstance(chunks, AsyncIterator):
            return self._read_async_stream(chunks, container)
        for chunk in chunks:
            self._add_chunk(chunk)
        return self._finalize_response(container)

    async def _read_awaitable(self, result: Any) -> Any:
        fields = self.read_result(await result)
        return await fields if inspect.isawaitable(fields) else fields

    async def _read_async_stream(self, chunks: AsyncIterator[Any], container: Any) -> dict[str, Any]:
        async for chunk in chunks:
            self._add_chunk(chunk)
        return self._finalize_response(container)

    def _add_chunk(self, chunk: Any) -> None:
        may_be_from_graph = not isinstance(chunk, str) and "langgraph" in sys.modules
        if may_be_from_graph and (graph_chunk := split_graph_chunk(chunk, from_graph=self._from_graph)):
            self._graph_reader = self._graph_reader or GraphStreamReader(self._merger)
            self._graph_reader.add_chunk(*graph_chunk)
        else:
            self._merger.add_chunk(self._extract_chunk_fields(chunk))

    def _extract_chunk_fields(self, chunk: Any) -> Any:
        if is_instance_of(chunk, "langchain_core.AIMessageChunk"):
            # Tool calls and usage are split across chunks; adding the chunks merges them.
            self._merged_message_chunk = (
                chunk if self._merged_message_chunk is None else self._merged_message_chunk + chunk
            )
            return {"answer": extract_fields(chunk)["answer"]}
        if is_instance_of(chunk, "langchain_core.AIMessage", "haystack.ChatMessage"):
            self._messages.append(extract_fields(chunk))
            return {"answer": self._messages[-1]["answer"]}
        if is_instance_of(chunk, "llama_index.ChatResponse", "llama_index.CompletionResponse"):
            # Each of these chunks contains the full reply so far.
            self._messages[-1:] = [extract_fields(chunk)]
            return {"answer": chunk.delta}
        if parse_run := find_by_class(RUN_PARSERS, chunk):
            return to_final_chunk(parse_run(chunk))
        if is_document(chunk):
            chunk = {"retrieved": [*self._merger.stream.fields.get("retrieved", ()), chunk]}
        return extract_fields(chunk, from_framework=self._from_framework)

    def _finalize_response(self, container: Any) -> dict[str, Any]:
        if messages := [
            *self._messages,
            *([] if self._merged_message_chunk is None else [extract_fields(self._merged_message_chunk)]),
        ]:
            self._merger.merge_fields(merge_replies(messages))
        if self._graph_reader:
            self._graph_reader.finalize_state()
        if container is not None:
            self._merger.merge_fields(extract_fields(container))
        return self._merger.finalize_response()


def _split_stream(result: Any) -> tuple[Any, Any]:
    """Return the chunk iterator in `result`, or None if it is not a stream, and the container of the other
    fields.

    The container is complete only after the iterator is exhausted.
    """
    if isinstance(result, (Iterator, AsyncIterator)):
        return result, None
    if stream_run := find_by_class(RUN_STREAMERS, result):
        return stream_run(result), None
    if isinstance(result, dict):
        chunks, container = _split_stream(result.get("answer"))
        return chunks, {**result, "answer": container}
    if is_instance_of(result, "llama_index.StreamingAgentChatResponse") and result.achat_stream is not None:
        return result.async_response_gen(), result
    return (
        (result.response_gen, result) if find_by_class(STREAMING_RESPONSE_PARSERS, result) else (None, None)
    )
