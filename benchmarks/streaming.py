"""Compares `raghelm run` on streamed answers with a minimal aiohttp loop that parses the same events.

Usage: python -m benchmarks.streaming [REPEATS]
"""

import asyncio
import json
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ANSWER_COUNT, EVENTS_PER_ANSWER, CONCURRENCY = 1000, 200, 8
EXPRESSION_CONFIG = {"response": {"answer": "choices[0].delta.content", "done": "choices[0].finish_reason"}}
TARGETS = {"`api: openai`": {"api": "openai", "model": "m"}, "`response` expressions": EXPRESSION_CONFIG}


def run_server():
    from aiohttp import web

    def format_chunk(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        event = {"id": "c1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
        return f"data: {json.dumps(event)}\n\n".encode()

    events = [
        *(format_chunk({"content": f"word{index} "}) for index in range(EVENTS_PER_ANSWER)),
        format_chunk({}, "stop"),
        b"data: [DONE]\n\n",
    ]

    async def handle_request(request):
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await response.write(event)
        return response

    application = web.Application()
    application.router.add_post("/chat", handle_request)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(application, sock=listener, print=None, access_log=None)


async def run_bare_loop(url):
    import aiohttp

    async def run_worker(session, case_indexes):
        for case_index in case_indexes:
            text_parts = []
            async with session.post(url, json={"query": f"q{case_index}"}) as reply:
                async for line in reply.content:
                    if line.startswith(b"data: {"):
                        text_parts.append(json.loads(line[6:])["choices"][0]["delta"].get("content", ""))
            assert f"word{EVENTS_PER_ANSWER - 1}" in "".join(text_parts)

    case_indexes = iter(range(ANSWER_COUNT))
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(run_worker(session, case_indexes) for _ in range(CONCURRENCY)))


def compare_clients(url, directory, repeat_count):
    from benchmarks.measure import RAGHELM, measure_command_once, print_header, print_row

    cases = (
        {"id": f"c{index}", "query": f"q{index}", "contains": f"word{EVENTS_PER_ANSWER - 1}"}
        for index in range(ANSWER_COUNT)
    )
    (directory / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    (directory / "raghelm.policy.yaml").write_text("gates: [{metric: contains, min: 1}]")
    commands = {"A bare loop": [sys.executable, __file__, "bare", url]}
    for number, (name, http) in enumerate(TARGETS.items()):
        config = {"target": {"http": {"url": url, **http}}, "suite": {"cases": "cases.jsonl"}}
        (directory / f"{number}.yaml").write_text(json.dumps(config))
        commands[name] = [RAGHELM, "run", "--config", f"{number}.yaml", "--passes", "1"]
    times = {name: [] for name in commands}
    for _ in range(repeat_count):
        for name, command in commands.items():
            start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            seconds = measure_command_once(command, directory).seconds
            times[name].append(
                (seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds)
            )
    medians = {
        name: list(map(statistics.median, zip(*samples, strict=True))) for name, samples in times.items()
    }
    print_header(f"{ANSWER_COUNT:,} answers of {EVENTS_PER_ANSWER} events", "Time", "CPU time")
    for name, median_times in medians.items():
        print_row(
            name,
            *(
                f"{duration:.2f} s ({duration / bare_duration:.2f}x)"
                for duration, bare_duration in zip(median_times, medians["A bare loop"], strict=True)
            ),
        )


def main(repeat_count=5):
    server = subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE, text=True)
    try:
        with tempfile.TemporaryDirectory() as directory:
            compare_clients(
                f"http://127.0.0.1:{int(server.stdout.readline())}/chat", Path(directory), repeat_count
            )
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            run_server()
        case ["bare", url]:
            asyncio.run(run_bare_loop(url))
        case arguments:
            main(*map(int, arguments))
