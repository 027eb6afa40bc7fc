"""The workload shared by every peer: `PEER.py URL CONCURRENCY`, run in a directory with cases.jsonl."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import aiohttp

URL, CONCURRENCY = sys.argv[1], int(sys.argv[2])
CASES = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]


@asynccontextmanager
async def open_client():
    semaphore = asyncio.Semaphore(CONCURRENCY)
    async with aiohttp.ClientSession() as session:

        async def fetch_answer(query):
            async with semaphore, session.post(URL, json={"query": query}) as response:
                return (await response.json())["answer"]

        yield fetch_answer


async def fetch_all_answers():
    async with open_client() as fetch_answer:
        return await asyncio.gather(*(fetch_answer(case["query"]) for case in CASES))


def print_exact_match(scores):
    """Print the mean of `scores`. The benchmark verifies it, so that a failing peer cannot appear fast."""
    print(f"exact_match {sum(scores) / len(CASES):.3f}")


def fetch_responses_to_judge():
    """Return the target's response to each case.

    For this workload, URL is the root of both target and judge.
    """
    requests = (Request(f"{URL}/target", json.dumps({"id": case["id"]}).encode()) for case in CASES)
    return [json.load(urlopen(request)) for request in requests]
