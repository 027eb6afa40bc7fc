"""Measures the time that the recording proxy adds to a provider call: `python -m benchmarks.proxy [CALLS]`.

Inside a real `raghelm run`, the target sends each request to a loopback provider twice, directly and through
the proxy, on open connections. The added time is the median of the differences.
"""

import json
import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from benchmarks.measure import RAGHELM, measure_command_once, print_header, print_row
from tests.support.project import Project, make_numbered_cases
from tests.support.providers import build_chat_reply
from tests.support.server import LoopbackServer, Reply

PROMPT_SIZES = {"4 kB": 4_000, "100 kB": 100_000}
SECONDS_BETWEEN_EVENTS = 0.005

APP = """
import http.client, json, os, time
from urllib.parse import urlsplit

URLS = [urlsplit(os.environ[name]) for name in ("DIRECT_URL", "OPENAI_BASE_URL")]
CONNECTIONS = [http.client.HTTPConnection(url.netloc) for url in URLS]

def measure_call(index, body, is_stream):
    CONNECTIONS[index].sock or CONNECTIONS[index].connect()
    start_time = time.perf_counter()
    CONNECTIONS[index].request("POST", URLS[index].path + "/chat/completions", body)
    response = CONNECTIONS[index].getresponse()
    response.read(5 if is_stream else None)
    seconds = time.perf_counter() - start_time
    response.read()
    return seconds

def answer(query):
    is_stream, content = os.environ["IS_STREAM"] == "true", "word " * (int(os.environ["PROMPT_SIZE"]) // 5)
    messages = [{"role": "user", "content": query + content}]
    body = json.dumps({"model": "gpt-4o", "stream": is_stream, "messages": messages}).encode()
    order = (0, 1) if int(query[1:]) % 2 else (1, 0)
    seconds = {index: measure_call(index, body, is_stream) for index in order}
    with open("times.jsonl", "a") as log:
        print([seconds[0], seconds[1]], file=log)
    return "a" + query[1:]
"""


def respond(request):
    if b'"stream": true' not in request.body[:50]:
        return build_chat_reply("word " * 200, "gpt-4o", False)
    chunks = list(build_chat_reply("word " * 200, "gpt-4o", True).body())

    def iter_chunks():
        for chunk in chunks:
            yield chunk
            time.sleep(SECONDS_BETWEEN_EVENTS)

    return Reply(iter_chunks, headers={"Content-Type": "text/event-stream"})


def main(call_count="500"):
    server = LoopbackServer(respond)
    server.requests = deque(maxlen=1)
    print_header("Milliseconds", "Direct", "Through the proxy", "Added")
    for is_stream, subject in ((False, "Whole reply"), (True, "First token")):
        for size_name, size in PROMPT_SIZES.items():
            with tempfile.TemporaryDirectory() as directory:
                project = Project(Path(directory)).write_default_files()
                project.write_file("cases.jsonl", make_numbered_cases(int(call_count)))
                project.write_file("app.py", APP)
                env = {"DIRECT_URL": server.url, "IS_STREAM": is_stream, "PROMPT_SIZE": size}
                providers = {"OPENAI_BASE_URL": server.url}
                project.write_config(
                    {"python": "app:answer", "concurrency": 1, "env": env, "providers": providers}
                )
                measure_command_once([RAGHELM, "run", "--passes", 1], directory)
                times = list(map(json.loads, (project.path / "times.jsonl").read_text().splitlines()))
            columns = [*zip(*times, strict=True), [proxied - direct for direct, proxied in times]]
            print_row(
                f"{subject}, {size_name} prompt", *(f"{1000 * statistics.median(c):.2f}" for c in columns)
            )
    server.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
