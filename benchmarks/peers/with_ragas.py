import asyncio

from job import CASES, open_client, print_exact_match
from ragas import Dataset, experiment
from ragas.metrics.collections import ExactMatch, StringPresence

exact_match, string_presence = ExactMatch(), StringPresence()


@experiment()
async def evaluate_row(row, fetch_answer):
    answer = await fetch_answer(row["query"])
    return {
        **row,
        "response": answer,
        "exact": (await exact_match.ascore(reference=row["expected_answer"], response=answer)).value,
        "present": (await string_presence.ascore(reference=row["contains"], response=answer)).value,
    }


async def main():
    dataset = Dataset(name="cases", backend="local/jsonl", root_dir=".", data=CASES)
    async with open_client() as fetch_answer:
        print_exact_match(row["exact"] for row in await evaluate_row.arun(dataset, fetch_answer=fetch_answer))


asyncio.run(main())
