"""The loopback target of the benchmarks, run in a separate process. `/ask/50` responds after 50 ms."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import contextmanager


def write_cases(path, case_count):
    """Write `case_count` cases to `path`. The service answers one in ten incorrectly."""
    with path.open("w") as file:
        for index in range(case_count):
            query = f"What does the handbook say about topic number {index}"
            case = {
                "id": f"c{index}",
                "query": query,
                "expected_answer": f"The answer is {index}",
                "contains": f"is {index}",
            }
            print(json.dumps(case), file=file)


def answer_query(query):
    number = query.rpartition(" ")[2]
    return "I do not know" if number.endswith("7") else f"The answer is {number}"


@contextmanager
def run_service():
    process = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.service"], stdout=subprocess.PIPE, text=True
    )
    try:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/ask"
    finally:
        process.kill()
        process.wait()


def main():
    from aiohttp import web

    async def handle_request(request):
        query = (await request.json())["query"]
        if delay_ms := int(request.match_info["delay"]):
            await asyncio.sleep(delay_ms / 1000)
        return web.json_response({"answer": answer_query(query)})

    application = web.Application()
    application.router.add_post("/ask/{delay}", handle_request)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(application, sock=listener, print=None, access_log=None)


if __name__ == "__main__":
    main()
