"""Adapters for the agents of Pydantic AI, OpenAI Agents and LlamaIndex."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from .answers import collect_response
from .classes import find_by_class
from .inputs import CONVERSATION_FIELDS, SessionStore, build_messages
from .runs import stream_pydantic_run

# The Responses API omits the results of a hosted search unless the request includes them by these names.
_INCLUDES_BY_TOOL = {
    "agents.FileSearchTool": "file_search_call.results",
    "agents.WebSearchTool": "web_search_call.action.sources",
}


def adapt_pydantic_agent(agent: Any, method_name: str) -> tuple[Any, Any]:
    from pydantic_ai import messages  # type: ignore[import-not-found]

    sessions = SessionStore()

    def convert_message(role: str, content: str) -> Any:
        if role == "assistant":
            return messages.ModelResponse([messages.TextPart(content)])
        part_class = messages.SystemPromptPart if role == "system" else messages.UserPromptPart
        return messages.ModelRequest([part_class(content)])

    async def load_history(request: dict[str, Any]) -> Any:
        if (history := sessions.pop_state(request)) or not request.get("history"):
            return history
        # An agent adds its system prompt only to a conversation that has no messages.
        system_parts = await agent.system_prompt_parts(prompt=request["query"])
        history = [convert_message(**message) for message in request["history"]]
        return [messages.ModelRequest(system_parts), *history] if system_parts else history

    async def run_agent(request: dict[str, Any]) -> Any:
        result = await agent.run(request["query"], message_history=await load_history(request))
        sessions.save_state(request, result.all_messages())
        return result

    async def stream_agent(request: dict[str, Any]) -> AsyncIterator[Any]:
        events = agent.run_stream_events(request["query"], message_history=await load_history(request))
        async for chunk in stream_pydantic_run(events):
            yield chunk
        sessions.save_state(request, chunk.all_messages())

    call = stream_agent if "stream" in method_name else run_agent
    return lambda request: collect_response(partial(call, request)), CONVERSATION_FIELDS


def adapt_openai_agent(agent: Any, method_name: str) -> tuple[Any, Any]:
    from agents import ModelSettings, RunConfig, Runner  # type: ignore[import-not-found]

    sessions = SessionStore()
    required_includes = [name for tool in agent.tools if (name := find_by_class(_INCLUDES_BY_TOOL, tool))]
    includes = sorted({*(agent.model_settings.response_include or ()), *required_includes})
    # By default the SDK exports each run to OpenAI, whichever provider the user configured.
    run_config = RunConfig(tracing_disabled=True)
    if required_includes:
        run_config.model_settings = ModelSettings(response_include=includes)

    async def run_agent(request: dict[str, Any]) -> Any:
        messages = build_messages(request)
        # After a handoff, the conversation continues with the agent that took it over.
        current_agent, history = sessions.pop_state(request) or (agent, messages[:-1])
        agent_input = [*history, messages[-1]] if history else request["query"]
        result = await Runner.run(current_agent, agent_input, run_config=run_config)
        sessions.save_state(request, (result.last_agent, result.to_input_list()))
        return result

    return lambda request: collect_response(partial(run_agent, request)), CONVERSATION_FIELDS


def adapt_llama_agent(agent: Any, method_name: str) -> tuple[Any, Any]:
    from llama_index.core.llms import ChatMessage  # type: ignore[import-not-found]

    sessions = SessionStore()

    # A workflow can start only on a running event loop.
    async def run_agent(request: dict[str, Any]) -> Any:
        context, memory = sessions.pop_state(request) or (None, None)
        history = [] if memory else [ChatMessage(**message) for message in request.get("history", ())]
        handler = agent.run(user_msg=request["query"], chat_history=history, ctx=context, memory=memory)
        fields = await collect_response(lambda: handler)
        # A context that is used again keeps the state and the current agent, but drops the memory.
        sessions.save_state(request, (handler.ctx, await handler.ctx.store.get("memory")))
        return fields

    return run_agent, CONVERSATION_FIELDS
