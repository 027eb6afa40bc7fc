"""`judged_ragas.py URL CONCURRENCY`: scores each answer on three judged metrics with default settings."""

import asyncio

from job import CASES, URL, fetch_responses_to_judge
from openai import AsyncOpenAI
from ragas.embeddings import OpenAIEmbeddings
from ragas.llms import llm_factory
from ragas.metrics.collections import AnswerRelevancy, ContextRelevance, Faithfulness

client = AsyncOpenAI(base_url=f"{URL}/v1", api_key="none")
llm = llm_factory("gpt-4o-mini", client=client)
faithfulness, context_relevance = Faithfulness(llm), ContextRelevance(llm)
answer_relevancy = AnswerRelevancy(llm, OpenAIEmbeddings(client=client))


async def main():
    scores = []
    for case, response in zip(CASES, fetch_responses_to_judge(), strict=True):
        query, answer, contexts = case["query"], response["answer"], response["contexts"]
        scores += [
            await faithfulness.ascore(query, answer, contexts),
            await answer_relevancy.ascore(query, answer),
            await context_relevance.ascore(query, contexts),
        ]
    print(f"scored {sum(0 <= score.value <= 1.001 for score in scores)}")


asyncio.run(main())
