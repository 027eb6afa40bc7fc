from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.native_tools import FileSearchTool
from shop import SYSTEM_PROMPT, Fact, get_order, search

MODEL = "openai-chat:gpt-4o"
agent = Agent(MODEL, system_prompt=SYSTEM_PROMPT, tools=[search, get_order])
streaming_agent = agent.run_stream
structured_agent = Agent(MODEL, tools=[search], output_type=Fact)
toolless_agent = Agent(MODEL)
approval_agent = Agent(
    MODEL, tools=[Tool(get_order, requires_approval=True)], output_type=[str, DeferredToolRequests]
)
file_search_agent = Agent(
    "openai-responses:gpt-4o", capabilities=[NativeTool(FileSearchTool(file_store_ids=["s"]))]
)


def return_result(query):
    return agent.run_sync(query)


def return_withheld_search(query):
    return file_search_agent.run_sync(query)


async def return_parts(query):
    result = await agent.run(query)
    parts = [part for message in result.all_messages() for part in message.parts]
    calls = [part for part in parts if part.part_kind == "tool-call"]
    return {"answer": result.output, "tool_calls": calls, "usage": result.usage}


async def yield_text_and_result(query):
    async with agent.run_stream(query) as result:
        async for text in result.stream_text(delta=True):
            yield text
    yield result


def return_context_manager(query):
    return agent.run_stream(query)
