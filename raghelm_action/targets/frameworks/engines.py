"""Adapters for LlamaIndex's retrievers, query engines and chat engines."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any

from .answers import collect_response
from .functions import adapt_function


def adapt_engine(engine: Any, method_name: str) -> tuple[Any, Any]:
    return adapt_function(getattr(engine, method_name))


def adapt_chat_engine(engine: Any, method_name: str) -> tuple[Any, Any]:
    from llama_index.core.llms import ChatMessage  # type: ignore[import-not-found]

    # An engine has one chat memory, so calls are serialized and its async methods have no benefit.
    lock, chat = threading.Lock(), engine.stream_chat if "stream" in method_name else engine.chat

    def call_target(request: dict[str, Any]) -> Any:
        history = [ChatMessage(**message) for message in request.get("history", ())]
        with lock:
            # Without a reset, a call with no history would use the chat memory of the previous case.
            engine.reset()
            return collect_response(partial(chat, request["query"], chat_history=history or None))

    return call_target, ["history"]
