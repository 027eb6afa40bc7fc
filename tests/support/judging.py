"""A project with a judge, and fake judge models that compute verdicts with a function."""

import json

from tests.support.chat_server import make_chat_responder

# A target that reads its responses from a file, so that a test can change them without changing the cases.
APP = """
import json

RESPONSES = json.load(open("responses.json"))

def answer(query):
    return RESPONSES[query]
"""


def parse_judge_input(body):
    return json.loads(body["messages"][-1]["content"])


def make_verdicts(*names):
    return {str(number): {"reason": "Because.", "verdict": name} for number, name in enumerate(names, 1)}


def make_judge_model(rule):
    """Return a fake model whose verdict on each item is `rule(item, judge_input)`."""

    def judge_items(body):
        judge_input = parse_judge_input(body)
        return make_verdicts(*(rule(item, judge_input) for item in judge_input["items"].values()))

    return judge_items


@make_judge_model
def judge_by_substring(item, judge_input):
    """Return "supported" if the context contains the claim `item` verbatim."""
    if "cannot say" in item:
        return "declines"
    if item == "Hello!":
        return "no_claim"
    return "supported" if item in " ".join(judge_input["context"]) else "unsupported"


def make_grounded_responses(count):
    return [
        {"answer": f"Fact {n} holds.", "contexts": [f"Fact {n} holds. So do others."]} for n in range(count)
    ]


def make_label_rows(count=120):
    """Return `count` labelled rows that `judge_by_substring` judges correctly. Every third row has the label
    0.
    """
    return [
        {
            "query": f"q{n}",
            "context": f"Fact {n} holds.",
            "answer": f"Fact {n} {verb}.",
            "label": int(verb == "holds"),
        }
        for n in range(count)
        for verb in ["holds" if n % 3 else "fails"]
    ]


class JudgeHarness:
    def __init__(self, project, start_server, model=judge_by_substring, api_key=None, **judge):
        self.project, self.model = project, model
        self.server = start_server(make_chat_responder(lambda body: self.model(body), api_key=api_key))
        self.judge = {"base_url": self.server.url + "/v1", "model": "judge-1", "retries": 0, **judge}
        project.write_file("app.py", APP)
        project.write_policy({"metric": "faithfulness", "min": 0.9})
        self.write_config()

    def write_config(self, config=None, **judge):
        self.judge.update(judge)
        # The target answers immediately, so more worker processes would only add start-up time.
        config = {"target": {"python": "app:answer", "concurrency": 1}, **(config or {})}
        self.project.write_config(judge=self.judge, models="none", retrieval="none", privacy="none", **config)
        return self

    def write_responses(self, responses, **case):
        self.project.write_file("responses.json", {f"q{n}": response for n, response in enumerate(responses)})
        self.project.write_file(
            "cases.jsonl", [{"id": f"c{n}", "query": f"q{n}", **case} for n in range(len(responses))]
        )
        return self

    def run_suite(self, *args, env=None):
        """Run one trial. `server.requests` then holds only that run's requests."""
        self.server.requests.clear()
        return self.project.run_suite("--passes", 1, *args, env=env)

    def calibrate(self, rows, *args):
        self.project.write_file("labels.jsonl", rows)
        result = self.project.run_cli("calibrate", "labels.jsonl", "--json", "--repeat", 0, *args)
        assert result.exit_code in (0, 1), result.output
        return result.exit_code, json.loads(result.stdout)

    @property
    def call_count(self):
        return len(self.server.requests)
