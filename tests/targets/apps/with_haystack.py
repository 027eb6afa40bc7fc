from haystack import Document, Pipeline, SuperComponent
from haystack.components.agents import Agent
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.generators.chat.mock import MockChatGenerator
from haystack.components.joiners import DocumentJoiner
from haystack.components.retrievers import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage, ToolCall
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import ComponentTool, tool
from shop import SYSTEM_PROMPT, get_order

CATS_DOCUMENT = Document(id="d1", content="cats purr", meta={"file_path": "cats.md"})
store = InMemoryDocumentStore(bm25_algorithm="BM25L", bm25_parameters={"delta": 0})
store.write_documents([CATS_DOCUMENT, Document(id="d2", content="dogs bark at cats all day")])
template = [ChatMessage.from_user("{% for d in documents %}{{ d.content }}{% endfor %} {{ question }}")]

pipeline = Pipeline()
pipeline.add_component("retriever", InMemoryBM25Retriever(store))
pipeline.add_component("best", DocumentJoiner(top_k=1))
pipeline.add_component("prompt", ChatPromptBuilder(template))
pipeline.add_component("llm", MockChatGenerator("They purr"))
pipeline.connect("retriever", "best").connect("best", "prompt.documents").connect("prompt", "llm")

chat = Pipeline()
chat.add_component(
    "llm", MockChatGenerator(response_fn=lambda messages: "|".join(message.text for message in messages))
)


@tool
def search(q: str):
    """Searches."""
    return q


def build_reply(text=None, **options):
    return ChatMessage.from_assistant(
        text, meta={"usage": {"prompt_tokens": 7, "completion_tokens": 2}}, **options
    )


replies = [build_reply(tool_calls=[ToolCall("search", {"q": "cats"})]), build_reply("They purr")]
agent_pipeline = Pipeline()
agent_pipeline.add_component("rewriter", MockChatGenerator([build_reply("cats")]))
agent_pipeline.add_component("agent", Agent(chat_generator=MockChatGenerator(replies), tools=[search]))
agent_pipeline.add_component("prompt", ChatPromptBuilder([ChatMessage.from_user("{{ rewritten[0].text }}")]))
agent_pipeline.connect("rewriter.replies", "prompt.rewritten").connect("prompt", "agent.messages")


def return_tool_call(query):
    message = ChatMessage.from_assistant(tool_calls=[ToolCall("search", {"q": query})])
    return {"answer": message, "retrieved": [CATS_DOCUMENT]}


def build_agent(*tools, **options):
    generator = OpenAIChatGenerator(model="gpt-4o")
    return Agent(chat_generator=generator, tools=list(tools) or None, system_prompt=SYSTEM_PROMPT, **options)


def build_search_tool(**options):
    return ComponentTool(InMemoryBM25Retriever(store, top_k=1), name="search", **options)


agent = build_agent(build_search_tool(), tool(get_order))
toolless_agent = build_agent()
direct_agent = build_agent(tool(get_order), exit_conditions=["get_order"])
exhausted_agent = build_agent(tool(get_order), max_agent_steps=1)
templated_agent = build_agent(user_prompt="{{ query }}")
state_agent = build_agent(
    build_search_tool(
        outputs_to_state={"documents": {"source": "documents"}},
        outputs_to_string={"handler": lambda _: "Found"},
    ),
    state_schema={"documents": {"type": list[Document]}},
)
super_component = SuperComponent(
    pipeline,
    input_mapping={"question": ["retriever.query", "prompt.question"]},
    output_mapping={"llm.replies": "messages_out"},
)


def return_result(query):
    return agent.run([ChatMessage.from_user(query)])
