from llama_index.core import MockEmbedding, Settings, VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock, ToolCallBlock
from llama_index.core.llms import MockLLM
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool, QueryEngineTool, RetrieverTool
from openai import AsyncOpenAI
from shop import SYSTEM_PROMPT, get_order

# The default tokenizer would download its vocabulary.
Settings.tokenizer = str.split
Settings.llm, Settings.embed_model = MockLLM(), MockEmbedding(embed_dim=4)
index = VectorStoreIndex([TextNode(id_="d1", text="cats purr", metadata={"file_name": "cats.md"})])

retriever = index.as_retriever()
engine = index.as_query_engine()
streaming = index.as_query_engine(streaming=True)
async_streaming = streaming.aquery
chat = index.as_chat_engine(chat_mode="context")
streamed_chat = index.as_chat_engine(chat_mode="context").stream_chat
chat_method = index.as_chat_engine(chat_mode="context").astream_chat
completion = Settings.llm.stream_complete


class ProviderModel(MockFunctionCallingLLM):
    """Calls the test's provider, as the separate package for OpenAI does."""

    async def achat_with_tools(self, tools, chat_history, **options):
        completion = await client.chat.completions.create(
            model="gpt-4o",
            messages=[{"role": message.role.value, "content": message.content} for message in chat_history],
            tools=[tool.metadata.to_openai_tool() for tool in tools],
        )
        reply = completion.choices[0].message
        blocks = [
            ToolCallBlock(
                tool_call_id=call.id, tool_name=call.function.name, tool_kwargs=call.function.arguments
            )
            for call in reply.tool_calls or ()
        ]
        message = ChatMessage(role="assistant", blocks=blocks or [TextBlock(text=reply.content)])
        return ChatResponse(message=message, delta=reply.content, raw=completion)

    async def astream_chat_with_tools(self, **options):
        async def iter_chunks():
            yield await self.achat_with_tools(**options)

        return iter_chunks()


def build_agent(*tools, **options):
    return FunctionAgent(tools=list(tools), llm=ProviderModel(), system_prompt=SYSTEM_PROMPT, **options)


client = AsyncOpenAI()
search_tool = RetrieverTool.from_defaults(retriever, name="search")
agent = streaming_agent = build_agent(search_tool, get_order)
workflow = AgentWorkflow([build_agent(search_tool, get_order)])
engine_agent = build_agent(QueryEngineTool.from_defaults(engine, name="search"))
direct_agent = build_agent(FunctionTool.from_defaults(get_order, return_direct=True))
structured_agent = build_agent(
    search_tool, structured_output_fn=lambda messages: {"fact": messages[-1].content}
)


async def return_result(query):
    return agent.run(query)


async def return_output(query):
    return await agent.run(query)
