"""Selects the adapter for a Python target.

Each adapter returns a function that calls the target, and the conversation fields that it forwards.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from typing import Any

from ...parsing.function_results import RESULT_FORMAT_HINT
from .classes import find_by_class
from .functions import adapt_function


class Responder:
    """Adapts a function or framework object to a callable that maps a case's request to response fields.

    The fields may still contain dataclasses and NumPy values. For an async target, the call returns an
    awaitable.
    """

    def __init__(self, target: Any) -> None:
        owner, method_name = (target.__self__, target.__name__) if inspect.ismethod(target) else (target, "")
        adapter_name, supported_methods = find_by_class(_ADAPTERS, owner) or ("", [])
        if adapter_name and method_name in ("", *supported_methods):
            module_name, _, function_name = adapter_name.partition(":")
            adapt = getattr(importlib.import_module(f".{module_name}", __package__), function_name)
            self._call, conversation_fields = adapt(owner, method_name or supported_methods[0])
        elif callable(target):
            self._call, conversation_fields = adapt_function(target)
            if "langgraph" in sys.modules:
                from .callbacks import observe_graphs

                self._call = observe_graphs(self._call)
        else:
            raise TypeError(
                f"raghelm cannot call a {type(target).__name__}. Wrap it in a function of the query. "
                f"{RESULT_FORMAT_HINT}"
            )
        # Which of `history` and `session_id` the target receives.
        self.conversation_fields = list(conversation_fields)

    def __call__(self, request: dict[str, Any]) -> Any:
        return self._call(request)


# Maps a class to its adapter, which is imported on first use, and to the bound methods that are accepted as
# a target. The first method is the default.
_ADAPTERS = {
    "langchain_core.Runnable": ("runnables:adapt_runnable", ("invoke", "ainvoke", "stream", "astream")),
    "llama_index.BaseChatEngine": (
        "engines:adapt_chat_engine",
        ("chat", "achat", "stream_chat", "astream_chat"),
    ),
    "llama_index.BaseQueryEngine": ("engines:adapt_engine", ("query",)),
    "llama_index.BaseRetriever": ("engines:adapt_engine", ("retrieve",)),
    "llama_index.BaseWorkflowAgent": ("agents:adapt_llama_agent", ("run",)),
    "llama_index.AgentWorkflow": ("agents:adapt_llama_agent", ("run",)),
    "haystack.Pipeline": ("pipelines:adapt_pipeline", ("run",)),
    "haystack._SuperComponent": ("pipelines:adapt_super_component", ("run",)),
    "haystack.Agent": ("pipelines:adapt_haystack_agent", ("run", "run_async")),
    "pydantic_ai.AbstractAgent": (
        "agents:adapt_pydantic_agent",
        ("run", "run_sync", "run_stream", "run_stream_sync", "run_stream_events"),
    ),
    "agents.Agent": ("agents:adapt_openai_agent", ("run",)),
}
