"""Observes the steps inside a LangChain runnable through callbacks."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...parsing.function_results import FROM_LANGCHAIN_FIELD, OUTPUT_TOOL_FIELD
from ...parsing.streams import SUPERSEDED_FIELD
from ...parsing.tool_results import TOOL_RESULTS_FIELD, build_run_fields, derive_retrieval_fields
from .classes import is_instance_of
from .documents import is_document, to_json_value, to_passage
from .messages import find_artifact_passages, iter_tool_results
from .results import extract_fields

_current_listener: ContextVar[CallbackListener | None] = ContextVar("raghelm_listener", default=None)


@functools.lru_cache(maxsize=None)
def get_listener_class() -> Any:
    from langchain_core.callbacks import BaseCallbackHandler  # type: ignore[import-not-found]

    return type("Handler", (CallbackListener, BaseCallbackHandler), {})


def map_result(result: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `convert(result)`, or an awaitable of it if `result` is awaitable."""

    async def convert_awaited() -> Any:
        return convert(await result)

    return convert_awaited() if inspect.isawaitable(result) else convert(result)


def observe_graphs(call: Callable[[dict[str, Any]], Any]) -> Callable[[dict[str, Any]], Any]:
    """Wrap `call`, so that a LangGraph result that it returns is completed as if the graph were the target.

    The result alone lacks the documents of a tool that returns text, and whether there were tools.
    """
    _register_current_listener()

    def call_with_listener(request: dict[str, Any]) -> Any:
        listener = get_listener_class()()

        def complete_fields(fields: Any) -> Any:
            is_graph_result = listener.has_run_graph and isinstance(fields, dict)
            return (
                listener.merge_fields(fields)
                if is_graph_result and fields.get(FROM_LANGCHAIN_FIELD)
                else fields
            )

        async def await_with_listener(result: Any) -> Any:
            token = _current_listener.set(listener)
            try:
                return complete_fields(await result)
            finally:
                _current_listener.reset(token)

        token = _current_listener.set(listener)
        try:
            result = call(request)
        finally:
            _current_listener.reset(token)
        return await_with_listener(result) if inspect.isawaitable(result) else complete_fields(result)

    return call_with_listener


@functools.lru_cache(maxsize=None)
def _register_current_listener() -> None:
    from langchain_core.tracers.context import register_configure_hook  # type: ignore[import-not-found]

    register_configure_hook(_current_listener, inheritable=True)


class CallbackListener:
    """Collects the documents, tool calls and token usage of a chain, even one that returns only text."""

    run_inline = raise_error = True

    def __init__(self) -> None:
        self.has_tools = self.has_run_graph = False
        self._retriever_run_ids: set[Any] = set()
        self._parent_run_ids: dict[Any, Any] = {}
        self._inputs_by_run_id: dict[Any, Any] = {}
        self._parser_run_ids: set[Any] = set()
        # By the id of the enclosing tool's run, or None outside any tool.
        self._documents: dict[Any, list[Any]] = {}
        self._tool_names: dict[Any, str] = {}
        self._tool_outputs: dict[Any, Any] = {}
        self._messages: list[Any] = []
        self._parsed_messages: list[Any] = []

    def on_chain_start(
        self, _: Any, inputs: Any, *, run_id: Any, parent_run_id: Any = None, **options: Any
    ) -> None:
        self._parent_run_ids[run_id], self._inputs_by_run_id[run_id] = parent_run_id, inputs
        self.has_run_graph |= "langgraph_node" in (options.get("metadata") or ())
        if re.search(r"Tools\w*Parser", options.get("name") or ""):
            self._parser_run_ids.add(run_id)

    def on_chain_end(self, outputs: Any, *, run_id: Any, inputs: Any = None, **_: Any) -> None:
        # A streaming step reports its input only when it ends.
        inputs = self._inputs_by_run_id.get(run_id) if inputs is None else inputs
        if run_id in self._parser_run_ids:
            self._parsed_messages.append(inputs)
        elif _is_document_list(outputs) and not self._find_ancestor(run_id, self._retriever_run_ids):
            self._record_filtered_documents(run_id, inputs, outputs)

    def _record_filtered_documents(self, run_id: Any, inputs: Any, outputs: list[Any]) -> None:
        """Record the `outputs` of a step that maps documents to documents, as a reranker or filter does."""
        input_values = inputs.values() if isinstance(inputs, dict) else [inputs]
        input_document_lists = [value for value in input_values if _is_document_list(value) and value]
        # A step that only selects one of its input values, such as an empty history, changes no documents.
        if len(input_document_lists) != 1 or any(value is outputs for value in input_values):
            return
        tool_run_id = self._find_ancestor(run_id, self._tool_names)
        unaffected_documents = [
            document
            for document in self._documents.get(tool_run_id, ())
            if document not in input_document_lists[0] and document not in outputs
        ]
        self._documents[tool_run_id] = [*unaffected_documents, *outputs]

    def on_retriever_start(self, *_: Any, run_id: Any, parent_run_id: Any = None, **__: Any) -> None:
        self._parent_run_ids[run_id] = parent_run_id
        self._retriever_run_ids.add(run_id)

    def on_retriever_end(self, documents: Any, *, run_id: Any, **_: Any) -> None:
        # An enclosing retriever may still rerank or drop the documents.
        if not self._find_ancestor(run_id, self._retriever_run_ids):
            self._documents.setdefault(self._find_ancestor(run_id, self._tool_names), []).extend(documents)

    def on_tool_start(self, tool: Any, *_: Any, run_id: Any, parent_run_id: Any = None, **__: Any) -> None:
        self._parent_run_ids[run_id], self._tool_names[run_id] = parent_run_id, (tool or {}).get("name", "")

    def on_tool_end(self, output: Any, *, run_id: Any, **_: Any) -> None:
        self._tool_outputs[run_id] = output

    def on_chat_model_start(self, *_: Any, invocation_params: Any = None, **__: Any) -> None:
        parameters = invocation_params or {}
        # Structured output is a tool that the model must call.
        output_tool_count = parameters.get("tool_choice") not in (None, "auto")
        self.has_tools |= self.has_run_graph and len(parameters.get("tools") or ()) > output_tool_count

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self._messages += [
            candidates[0].message for candidates in response.generations if hasattr(candidates[0], "message")
        ]

    def merge_fields(self, result_fields: Any) -> Any:
        """Return `result_fields`, with the fields that they lack filled in from the callbacks."""
        if not isinstance(result_fields, dict):
            return result_fields
        replies = list(map(extract_fields, self._messages))
        observed_fields = build_run_fields(replies, self._list_tool_results(), has_tools=self.has_tools)
        fields = {**observed_fields, "answer": None, "steps": None, **result_fields}
        # The last message has only its own usage and tool calls, so the observed totals take precedence.
        if observed_fields.get("usage"):
            fields["usage"] = observed_fields["usage"]
        if tool_calls := self._filter_tool_calls(observed_fields.get("tool_calls", []), result_fields):
            fields["tool_calls"] = tool_calls
        elif replies:
            fields["tool_calls"] = result_fields.get("tool_calls", [])
        if self._tool_outputs:
            fields[TOOL_RESULTS_FIELD] = observed_fields.get(TOOL_RESULTS_FIELD, [])
        if None in self._documents:
            passages = list(map(to_passage, self._documents[None]))
            if fields.get(TOOL_RESULTS_FIELD) and self._documents.keys() != {None}:
                fields[TOOL_RESULTS_FIELD] = [passages, *fields[TOOL_RESULTS_FIELD]]
            elif "retrieved" not in fields:
                # These passages do not account for the text that a tool returned.
                tool_fields = derive_retrieval_fields(
                    fields.get(TOOL_RESULTS_FIELD) or [], fields.get("tool_calls")
                )
                fields["retrieved"] = passages
                fields[SUPERSEDED_FIELD] = [*fields.get(SUPERSEDED_FIELD, ()), *tool_fields[SUPERSEDED_FIELD]]
        return fields

    def _filter_tool_calls(self, calls: list[Any], result_fields: dict[str, Any]) -> list[Any]:
        """Return `calls` without those that only carried structured output."""
        output_names = {
            call["name"] for message in self._parsed_messages for call in getattr(message, "tool_calls", ())
        }
        output_names.add(result_fields.get(OUTPUT_TOOL_FIELD))
        output_names -= set(self._tool_names.values())
        return [call for call in calls if call["name"] not in output_names]

    def _list_tool_results(self) -> list[Any]:
        """Return the results of the tools in the order of the model's calls. Tools finish in any order."""
        call_ids = [call["id"] for message in self._messages for call in getattr(message, "tool_calls", ())]

        def get_call_index(run_id: Any) -> int:
            call_id = getattr(self._tool_outputs[run_id], "tool_call_id", "")
            return call_ids.index(call_id) if call_id in call_ids else len(call_ids)

        results = []
        for run_id in sorted(self._tool_outputs, key=get_call_index):
            output = self._tool_outputs[run_id]
            if run_id in self._documents and find_artifact_passages(output) is None:
                results.append(to_json_value(self._documents[run_id]))
            else:
                # A tool that updates the state returns its message inside a command.
                update = (
                    getattr(output, "update", None) if is_instance_of(output, "langgraph.Command") else None
                )
                for item in update.get("messages", ()) if isinstance(update, dict) else [output]:
                    is_tool_message = is_instance_of(item, "langchain_core.ToolMessage")
                    results += iter_tool_results(item) if is_tool_message else [to_json_value(item)]
        return results

    def _find_ancestor(self, run_id: Any, candidate_ids: Any) -> Any:
        """Return the nearest run that encloses `run_id` and is among `candidate_ids`, or None."""
        while (run_id := self._parent_run_ids.get(run_id)) is not None and run_id not in candidate_ids:
            pass
        return run_id


def _is_document_list(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_document, value))
