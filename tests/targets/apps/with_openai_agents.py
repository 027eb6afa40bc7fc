from agents import (
    Agent,
    FileSearchTool,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, OpenAI
from shop import SYSTEM_PROMPT, Fact, get_order, search

# The SDK would export its traces to OpenAI.
set_tracing_disabled(True)

tools = [function_tool(search), function_tool(get_order)]
agent = Agent("shop", instructions=SYSTEM_PROMPT, model="gpt-4o", tools=tools)
structured_agent = agent.clone(output_type=Fact)
toolless_agent = agent.clone(tools=[])
file_search_agent = agent.clone(tools=[FileSearchTool(["s"])])
triage_agent = agent.clone(handoffs=[Agent("expert", instructions="Be thorough", model="gpt-4o")])
chat_agent = agent.clone(model=OpenAIChatCompletionsModel("gpt-4o", AsyncOpenAI()))


async def return_result(query):
    return await Runner.run(agent, query)


async def streaming_agent(query):
    return Runner.run_streamed(chat_agent, query)


async def return_withheld_search(query):
    return await Runner.run(file_search_agent, query)


async def return_parts(query):
    result = await return_result(query)
    calls = [item for item in result.new_items if item.type == "tool_call_item"]
    return {"answer": result.final_output, "tool_calls": calls, "usage": result.context_wrapper.usage}


def return_api_response(query):
    file_search = {"type": "file_search", "vector_store_ids": ["s"]}
    return OpenAI().responses.create(
        model="gpt-4o", input=query, tools=[file_search], include=["file_search_call.results"]
    )
