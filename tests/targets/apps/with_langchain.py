from operator import itemgetter
from typing import TypedDict

from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import create_retriever_tool, tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from shop import SYSTEM_PROMPT, Fact, get_order

USAGE = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}


class FirstWordEmbedding(DeterministicFakeEmbedding):
    def _get_seed(self, text):
        return super()._get_seed(text.split()[0])


class EchoChatModel(FakeListChatModel):
    def _call(self, messages, *args, **options):
        return "|".join(message.content for message in messages)


class TopOneRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return store.as_retriever().invoke(query, {"callbacks": run_manager.get_child()})[:1]


store = InMemoryVectorStore(FirstWordEmbedding(size=8))
store.add_documents(
    [
        Document("cats purr", id="d1", metadata={"source": "cats.md", "loader": object()}),
        Document("dogs bark", id="d2", metadata={"source": "dogs.md"}),
    ]
)
retriever = store.as_retriever(search_kwargs={"k": 1})
model = FakeMessagesListChatModel(responses=[AIMessage("They purr", usage_metadata=USAGE)])
generation_chain = ChatPromptTemplate.from_template("{context} {question}") | model
chain = {"context": retriever, "question": RunnablePassthrough()} | generation_chain | StrOutputParser()
reranked = {"context": TopOneRetriever(), "question": RunnablePassthrough()} | generation_chain
keyed = RunnablePassthrough.assign(context=itemgetter("question") | retriever).assign(answer=generation_chain)
top_two_retriever = store.as_retriever(search_kwargs={"k": 2})


def build_filtered_chain(filter_step):
    return (
        {"context": top_two_retriever | filter_step, "question": RunnablePassthrough()}
        | generation_chain
        | StrOutputParser()
    )


filtered, emptied = (
    build_filtered_chain(lambda documents: documents[:1]),
    build_filtered_chain(lambda documents: []),
)
filtered_stream, keyed_stream = filtered.stream, keyed.astream
key_selecting = (
    {"context": retriever, "question": RunnablePassthrough(), "notes": lambda _: []}
    | RunnablePassthrough.assign(earlier=itemgetter("notes"))
    | generation_chain
)


@tool
def read_file(name: str) -> str:
    """Return the text of the file `name`."""
    return "Ann earns 90,000"


chain_with_tool = {"context": retriever, "question": read_file} | generation_chain


def answer_with_scores(query):
    return model.invoke(query), store.similarity_search_with_score(query, k=1)


def stream_answer(query):
    yield {"context": retriever.invoke(query)}
    yield from FakeListChatModel(responses=["They purr"]).stream(query)
    for name, arguments_chunk in (("search", '{"q": '), (None, '"cats"}')):
        yield AIMessageChunk(
            "", tool_call_chunks=[{"name": name, "args": arguments_chunk, "id": None, "index": 0}]
        )


def run_agent(query):
    tool_call_message = AIMessage(
        "", tool_calls=[{"name": "search", "args": {"q": query}, "id": "1"}], usage_metadata=USAGE
    )
    return {"messages": [tool_call_message, ToolMessage("found", tool_call_id="1"), model.invoke(query)]}


def stream_agent_messages(query):
    yield from run_agent(query)["messages"][::2]


def stream_agent_updates(query):
    for message in run_agent(query)["messages"]:
        yield {"node": {"messages": [message]}}


def run_agent_with_answer(query):
    return run_agent(query) | {"final": model.invoke(query)}


@RunnableLambda
async def uppercase_query(query: str):
    return query.upper()


partly_async = (
    {"context": retriever, "question": RunnablePassthrough()}
    | generation_chain
    | StrOutputParser()
    | uppercase_query
)
echo = EchoChatModel(responses=[], disable_streaming=True)
with_history = ChatPromptTemplate([MessagesPlaceholder("chat_history"), ("user", "{ask}")]) | echo
history_stream = with_history.stream
histories_by_session = {}
stored = RunnableWithMessageHistory(
    with_history,
    lambda session_id: histories_by_session.setdefault(session_id, InMemoryChatMessageHistory()),
    input_messages_key="ask",
    history_messages_key="chat_history",
)
graph = (
    StateGraph(MessagesState)
    .add_node("reply", lambda state: {"messages": [echo.invoke(state["messages"])]})
    .add_edge(START, "reply")
    .compile(checkpointer=InMemorySaver())
)

provider_model = ChatOpenAI(model="gpt-4o", stream_usage=True)
search_tool = create_retriever_tool(retriever, "search", "Search the handbook.")
agent = create_agent(provider_model, [search_tool, get_order], system_prompt=SYSTEM_PROMPT)
streaming_agent = agent.stream
stateful_agent = create_agent(
    provider_model, [search_tool], system_prompt=SYSTEM_PROMPT, checkpointer=InMemorySaver()
)
structured_agent = create_agent(provider_model, [search_tool], response_format=ToolStrategy(Fact))
native_structured_agent = create_agent(provider_model, [search_tool], response_format=ProviderStrategy(Fact))
toolless_agent = create_agent(provider_model, [])
direct_agent = create_agent(provider_model, [tool(get_order, return_direct=True)])
hosted_model = ChatOpenAI(model="gpt-4o", use_responses_api=True)
hosted_tools = [{"type": "file_search", "vector_store_ids": ["s"]}]
file_search_agent = create_agent(
    hosted_model.model_copy(update={"include": ["file_search_call.results"]}), hosted_tools
)


@tool("search", response_format="content_and_artifact")
def search_with_artifact(query: str):
    """Search the handbook."""
    return "Found", store.similarity_search(query, k=1)


artifact_agent = create_agent(provider_model, [search_with_artifact])


def build_state(query):
    return {"messages": [("user", query)]}


def return_result(query):
    return agent.invoke(build_state(query))


async def return_last_message(query):
    return (await agent.ainvoke(build_state(query)))["messages"][-1]


def return_withheld_search(query):
    return create_agent(hosted_model, hosted_tools).invoke(build_state(query))


def stream_agent_in_mode(query, case):
    for chunk in agent.stream(build_state(query), **case["metadata"]):  # noqa: UP028
        yield chunk


class RagState(TypedDict):
    question: str
    documents: list[Document]
    answer: str


def grade_documents(state):
    provider_model.with_structured_output(Fact, method="function_calling").invoke("Grade")
    return {"documents": state["documents"][:1]}


rag_graph = (
    StateGraph(RagState)
    .add_sequence(
        [
            ("retrieve", lambda state: {"documents": store.similarity_search(state["question"], k=2)}),
            grade_documents,
            ("generate", lambda state: {"answer": provider_model.invoke("Answer").text}),
            ("log", lambda state: None),
        ]
    )
    .add_conditional_edges(START, lambda state: "retrieve" if state["question"] == "cats" else "generate")
    .compile()
)
rag_stream, rag_astream = rag_graph.stream, rag_graph.astream


def stream_rag_in_mode(query, case):
    return rag_graph.stream({"question": query}, **case["metadata"])
