"""A project whose target calls a fake provider through the proxy."""

import json
import random
import textwrap
import threading
from collections import Counter

from tests.support.chat_server import make_completion
from tests.support.judging import make_verdicts, parse_judge_input
from tests.support.project import make_numbered_cases
from tests.support.providers import CLIENT_CODE, FakeProvider, find_case_number

JUDGED_METRICS = ("faithfulness", "answer_relevance", "context_relevance")

# A service that takes its port, and `forward` or `drop` for the `traceparent` header.
SERVICE_CODE = """
import json, os, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from client import complete

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"]
        headers = {"traceparent": self.headers["traceparent"]} if sys.argv[2] == "forward" else {}
        body = json.dumps({"answer": complete(query, headers)}).encode()
        self.do_GET()
        self.wfile.write(body)

ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


class NoisyModel:
    """Answers `qN` with `aN`. The first `flaky_count` cases are wrong half of the time."""

    def __init__(self, flaky_count, seed=0):
        self.flaky_count, self.seed = flaky_count, seed
        self._call_counts, self._lock = Counter(), threading.Lock()

    def __call__(self, body):
        number = find_case_number(body)
        with self._lock:
            self._call_counts[number] += 1
            draw = random.Random(f"{self.seed} {number} {self._call_counts[number]}").random()
        is_wrong = (number < self.flaky_count and draw < 0.5) or "Be wrong" in json.dumps(body)
        return "wrong" if is_wrong else f"a{number}"


def respond_as_judge(request):
    """Give each item the bad verdict if it is `wrong`, and otherwise the good one."""
    judge_input = parse_judge_input(request.json)
    verdicts = ("supported", "unsupported") if "context" in judge_input else ("relevant", "irrelevant")
    items = judge_input["items"].values()
    return make_completion(json.dumps(make_verdicts(*(verdicts["wrong" in item] for item in items))))


class ReplayHarness:
    def __init__(self, project, start_server, *, case_count=10, model=None, is_judged=False):
        self.project, self.provider = project, FakeProvider(model or NoisyModel(0))
        self.server = start_server(lambda request: self.provider(request))
        self.judge_server = start_server(respond_as_judge) if is_judged else None
        project.write_file("cases.jsonl", make_numbered_cases(case_count))
        project.write_file("client.py", CLIENT_CODE)
        metrics = JUDGED_METRICS if is_judged else ("exact_match",)
        project.write_policy(
            *({"metric": metric, "min": 0.1, "max_regression": "auto"} for metric in metrics)
        )
        self.write_config()
        self.write_app()

    def write_config(self, config=None, **target):
        judge = self.judge_server and {
            "judge": {"base_url": f"{self.judge_server.url}/v1", "model": "judge-1"}
        }
        providers = {"OPENAI_BASE_URL": f"{self.server.url}/v1"}
        kind = {} if target.keys() & {"command", "http"} else {"python": "app:answer"}
        target = {**kind, "concurrency": 1, "providers": providers, **target}
        self.project.write_config(target, **(judge or {}), **(config or {}))

    def write_app(self, body="text = complete(query)", setup=""):
        """Write a target that runs `body`, which must set `text` from `query` and its `number`."""
        self.project.write_file(
            "app.py",
            f"from client import complete, post\n{textwrap.dedent(setup)}\n"
            "def answer(query):\n    number = int(query[1:])\n"
            f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
            "    return {'answer': text, 'contexts': ['A passage.']}\n",
        )

    def pop_call_count(self):
        """Return the number of requests to the provider and the judge since the previous call."""
        servers = [self.server, *filter(None, [self.judge_server])]
        count = sum(len(server.requests) for server in servers)
        for server in servers:
            server.requests.clear()
        return count

    def record_baseline(self, *args):
        self.base = self.project.commit_all()
        result = self.project.run_suite("--passes", 3, *args)
        assert result.exit_code == 0, result.output
        self.baseline_call_count = self.pop_call_count()
        return result

    def run_change(self, *args):
        self.project.commit_all()
        return self.project.run_suite("--base", self.base, *args)


def get_live_reasons(result):
    return result.manifest["providers"]["live_reasons"]


def get_unchanged_count(result):
    return result.scorecard["usage"]["unchanged_cases"]


def get_recording_path(project, result):
    return project.path / ".raghelm/private" / result.manifest["run_id"] / "recording.jsonl"
