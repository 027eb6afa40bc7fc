"""Write `recorded/NAME.jsonl`. Run `python record.py NAME` with the packages listed in recorded/README.md.

Every application receives the same queries: two in one session, and one that raises an error.
"""

import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

POLICIES = {"refunds.md": "Refunds take 14 days.", "shipping.md": "Shipping is free over 50 euros."}
SESSION_QUERIES = [("s1", "How long do refunds take?"), ("s1", "And shipping?"), ("s2", "Can you crash?")]
ANSWER = "It is in the handbook."


def run_langchain_app(callbacks=()):
    from langchain_core.documents import Document
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnablePassthrough
    from langchain_core.vectorstores import InMemoryVectorStore

    def join_context(inputs):
        if "crash" in inputs["question"]:
            raise RuntimeError("the index is down")
        return inputs | {"context": " ".join(document.page_content for document in inputs["context"])}

    documents = [Document(text, id=name, metadata={"source": name}) for name, text in POLICIES.items()]
    store = InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=4))
    prompt = ChatPromptTemplate([("system", "Use this: {context}"), ("user", "Question: {question}")])
    inputs = {"context": store.as_retriever(), "question": RunnablePassthrough()}
    chain = inputs | RunnablePassthrough() | join_context | prompt | FakeListChatModel(responses=[ANSWER])
    for session_id, question in SESSION_QUERIES:
        with suppress(RuntimeError):
            config = {"metadata": {"session_id": session_id}, "callbacks": list(callbacks)}
            (chain | StrOutputParser()).invoke(question, config)


def run_llamaindex_app(session_context):
    from llama_index.core import MockEmbedding, Settings, VectorStoreIndex
    from llama_index.core.llms import CompletionResponse, MockLLM
    from llama_index.core.llms.callbacks import llm_completion_callback
    from llama_index.core.schema import TextNode

    class Model(MockLLM):
        @llm_completion_callback()
        def complete(self, prompt, formatted=False, **options):
            if "crash" in prompt:
                raise RuntimeError("the model is down")
            return CompletionResponse(text=ANSWER)

    Settings.llm, Settings.embed_model, Settings.tokenizer = Model(), MockEmbedding(embed_dim=2), str.split
    nodes = [TextNode(text=text, id_=name, metadata={"source": name}) for name, text in POLICIES.items()]
    engine = VectorStoreIndex(nodes).as_query_engine()
    for session_id, question in SESSION_QUERIES:
        with suppress(RuntimeError), session_context(session_id):
            engine.query(question)


def record_spans(name, output_path):
    from opentelemetry.exporter.otlp.json.file import FileSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider(resource=Resource({"service.name": "handbook"}))
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(output_path)))
    if name == "openinference-llamaindex":
        from openinference.instrumentation import using_session
        from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

        LlamaIndexInstrumentor().instrument(tracer_provider=provider)
        return run_llamaindex_app(using_session)
    if name == "openllmetry-llamaindex":
        from opentelemetry.instrumentation.llamaindex import LlamaIndexInstrumentor

        LlamaIndexInstrumentor().instrument(tracer_provider=provider)
        return run_llamaindex_app(nullcontext)
    if name == "openinference-langchain":
        from openinference.instrumentation.langchain import LangChainInstrumentor as Instrumentor
    elif name == "openllmetry-langchain":
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor as Instrumentor
    else:
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
        from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor as Instrumentor
    Instrumentor().instrument(tracer_provider=provider)
    return run_langchain_app()


def record_runs(output_path):
    """Write the runs that LangChain builds for LangSmith to `output_path`, one per line."""
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langsmith._internal._serde import dumps_json

    run_langchain_app([collector := RunCollectorCallbackHandler()])
    runs = list(collector.traced_runs)
    for run in runs:
        runs += run.child_runs
    records = (run.model_dump(exclude={"child_runs", "serialized", "events"}) for run in runs)
    output_path.write_bytes(b"".join(dumps_json(record) + b"\n" for record in records))


if __name__ == "__main__":
    output_path = Path(__file__).with_name("recorded") / f"{sys.argv[1]}.jsonl"
    output_path.unlink(missing_ok=True)
    record_runs(output_path) if sys.argv[1] == "langsmith" else record_spans(sys.argv[1], output_path)
    # Remove local directory paths from stack traces.
    output_path.write_text(
        output_path.read_text().replace(sys.prefix, "").replace(str(Path(__file__).parent), "")
    )
