"""Compares model calls and prompt tokens per merged change with the peers': `python -m benchmarks.calls`.

The workload is one target call and three judged metrics (faithfulness, answer relevance, context relevance)
on RAGTruth's questions, each with three passages. The target is nondeterministic, and no change affects its
quality. A peer runs one trial per change. raghelm gates the pull request, and then records three trials on
main, each with an empty judge cache. Tokens are the judge's, counted with GPT-2's tokenizer over the messages
and any schema.
"""

import json
import random
import re
import shutil
import tempfile
import threading
from collections import Counter, deque
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.measure import measure_command_once, print_header, print_row
from benchmarks.speed import PEER_REQUIREMENTS, QUIET_ENV, ensure_virtualenv
from raghelm_action.metrics.sentences import split_sentences
from tests.support.chat_server import make_completion
from tests.support.judging import make_verdicts, parse_judge_input
from tests.support.project import DATA, ROOT, Project
from tests.support.providers import CLIENT_CODE
from tests.support.server import LoopbackServer

CASE_COUNT = 200
METRICS = ("faithfulness", "answer_relevance", "context_relevance")
# The fraction of cases that are flaky: on each call, each of their three metrics fails with probability 0.5.
FLAKY_FRACTION = 0.2
FAILURE_MARKERS = {"unsupported": "Zebras agree.", "irrelevant": "Anyway."}
OFF_TOPIC_PREFIX = "Unrelated: "
# For each merged change, the fraction of the target's requests that it alters.
ALTERED_FRACTIONS = [0] * 14 + [0.1] * 3 + [1] * 3
APP_CODE = """
import json
from pathlib import Path

from client import post

REVISIONS = json.loads(Path("revisions.json").read_text())


def answer(query, case):
    prompt = f"{case['id']} revision {REVISIONS[case['id']]}: {query}"
    reply = post("/chat/completions", {"model": "app", "messages": [{"role": "user", "content": prompt}]})
    return json.loads(reply["choices"][0]["message"]["content"])
"""


class FakeServices:
    """A fake target, and a fake judge that detects the target's failure markers.

    Counts the requests to each.
    """

    def __init__(self, rows):
        self.rows, self.counts = rows, Counter()
        self.lock, self.call_counts_by_case = threading.Lock(), Counter()
        tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json")).compile()
        self.count_tokens = cache(lambda text: len(tokenizer.encode_batch([text])[0].ids))

    def __call__(self, request):
        body = request.json
        with self.lock:
            if request.path == "/target":
                self.counts["target"] += 1
                return self.build_target_response(int(body["id"][1:]))
            if body["model"] == "app":
                self.counts["target"] += 1
                case_index = int(body["messages"][0]["content"].split()[0][1:])
                return make_completion(json.dumps(self.build_target_response(case_index))) | {"model": "app"}
            if request.path.endswith("/embeddings"):
                self.counts["embeddings"] += 1
                texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
                return {"data": [{"index": index, "embedding": [1.0, 0.0]} for index in range(len(texts))]}
            self.counts["judge"] += 1
            schema = body["response_format"].get("json_schema", {}).get("schema")
            texts = [extract_text(message["content"]) for message in body["messages"]]
            self.counts["tokens"] += sum(
                map(self.count_tokens, [*texts, json.dumps(schema) if schema else ""])
            )
            reply = (
                build_raghelm_reply(body)
                if body["model"] == "loopback"
                else self.build_peer_reply(schema, texts)
            )
            return make_completion(json.dumps(reply), input_tokens=0) | {
                "id": "1",
                "created": 0,
                "model": "m",
            }

    def build_target_response(self, case_index):
        row, self.call_counts_by_case[case_index] = (
            self.rows[case_index],
            self.call_counts_by_case[case_index] + 1,
        )
        rng = random.Random(f"{case_index} {self.call_counts_by_case[case_index]}")
        failure_flags = [case_index < FLAKY_FRACTION * CASE_COUNT and rng.random() < 0.5 for _ in METRICS]
        contexts = re.split(r"\s*passage \d:", row["context"])[1:]
        contexts[0] = OFF_TOPIC_PREFIX * failure_flags[2] + contexts[0]
        markers = [
            marker
            for marker, has_failed in zip(FAILURE_MARKERS.values(), failure_flags, strict=False)
            if has_failed
        ]
        return {"answer": " ".join([row["answer"].strip(), *markers]), "contexts": contexts}

    def build_peer_reply(self, schema, texts):
        """Return an instance of `schema`. Where the peer requests statements, they are the answer's
        sentences.
        """
        if schema is None:
            schema = json.JSONDecoder().raw_decode(texts[0][texts[0].index("{") :])[0]
        prompt = " ".join(texts)
        answer_prefixes = ((row, row["answer"].strip()[:60]) for row in self.rows)
        row = next(
            (
                row
                for row, prefix in answer_prefixes
                if prefix in prompt or json.dumps(prefix)[1:-1] in prompt
            ),
            None,
        )
        return build_schema_instance(schema, schema, split_sentences(row["answer"]) if row else ["A fact."])


def extract_text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def build_schema_instance(schema, root_schema, statements):
    if "$ref" in schema:
        return build_schema_instance(
            root_schema["$defs"][schema["$ref"].rpartition("/")[2]], root_schema, statements
        )
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        return {
            name: build_schema_instance(property_schema, root_schema, statements)
            for name, property_schema in schema["properties"].items()
        }
    if schema.get("type") == "array":
        item = build_schema_instance(schema["items"], root_schema, statements)
        return statements if isinstance(item, str) else [item]
    return 1 if schema.get("type") == "integer" else "Fine."


def build_raghelm_reply(body):
    judge_input = parse_judge_input(body)
    items = judge_input["items"].values()
    if "context" in judge_input:
        return make_verdicts(
            *("unsupported" if FAILURE_MARKERS["unsupported"] in item else "supported" for item in items)
        )
    return make_verdicts(
        *(
            "irrelevant" if FAILURE_MARKERS["irrelevant"] in item or OFF_TOPIC_PREFIX in item else "relevant"
            for item in items
        )
    )


def print_usage_row(name, services, run_count):
    counts = {key: value / CASE_COUNT / run_count for key, value in services.counts.items()}
    call_counts = [counts.get(key, 0) for key in ("target", "judge", "embeddings")]
    print_row(
        name, *(f"{count:.2f}" for count in (*call_counts, sum(call_counts))), f"{counts['tokens']:,.0f}"
    )
    services.counts.clear()


def run_with_empty_cache(project, *args):
    shutil.rmtree(project.path / ".raghelm/cache", ignore_errors=True)
    result = project.run_suite(*args)
    assert result.get_metric_value("error_rate") == 0, result.output
    return result


def merge_changes(project, services, url, *options):
    """Gate and squash-merge each change of `ALTERED_FRACTIONS`. Return how many runs did not ship."""
    project.write_config(
        {"python": "app:answer", "providers": {"OPENAI_BASE_URL": f"{url}/v1"}},
        judge={"base_url": f"{url}/v1", "model": "loopback"},
    )
    project.write_policy(*({"metric": metric, "min": 0.5, "max_regression": "auto"} for metric in METRICS))
    project.write_file("client.py", CLIENT_CODE)
    project.write_file("app.py", APP_CODE)
    revisions = {f"c{index}": 0 for index in range(CASE_COUNT)}
    project.write_file("revisions.json", json.dumps(revisions))
    shutil.rmtree(project.path / ".raghelm", ignore_errors=True)
    base_commit = project.commit_all()
    assert run_with_empty_cache(project, "--passes", 3).exit_code == 0
    services.counts.clear()
    rng, stopped_count = random.Random(2), 0
    for number, fraction in enumerate(rng.sample(ALTERED_FRACTIONS, len(ALTERED_FRACTIONS)), 1):
        revisions |= dict.fromkeys(rng.sample(sorted(revisions), int(fraction * CASE_COUNT)), number)
        project.write_file("revisions.json", json.dumps(revisions))
        project.write_file("app.py", f"{APP_CODE}# Change {number}\n")
        project.commit_all()
        pull_request = run_with_empty_cache(project, "--base", base_commit, *options)
        assert pull_request.manifest["baseline"], pull_request.output
        project.run_git("reset", "--soft", base_commit)
        project.write_file("CHANGES", str(number))
        base_commit = project.commit_all()
        push = run_with_empty_cache(project, "--passes", 3, *options)
        stopped_count += (pull_request.exit_code != 0) + (push.exit_code != 0)
    return stopped_count


def main():
    rows = list(map(json.loads, (DATA / "ragtruth_qa/dev.jsonl").read_bytes().splitlines()))
    services = FakeServices(random.Random(1).sample(rows, CASE_COUNT))
    server = LoopbackServer(services)
    server.requests = deque(maxlen=1)
    print_header(
        "For one case", "Target calls", "Judge calls", "Embedding calls", "All calls", "Prompt tokens"
    )
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory))
        # RAGTruth has duplicate questions. Unique metadata prevents a cache hit on another case's verdict.
        indexed_rows = enumerate(services.rows)
        cases = [
            {"id": f"c{index}", "query": row["question"], "metadata": {"n": index}}
            for index, row in indexed_rows
        ]
        project.write_file("cases.jsonl", cases)
        project.write_file(".gitignore", ".deepeval")
        for name in ("ragas", "deepeval"):
            python = ensure_virtualenv(name, *PEER_REQUIREMENTS[name]) / "bin/python"
            result = measure_command_once(
                [python, ROOT / f"benchmarks/peers/judged_{name}.py", server.url, 1], directory, QUIET_ENV
            )
            assert f"scored {len(METRICS) * CASE_COUNT}" in result.output, result.output
            print_usage_row(f"{name}, one pass", services, 1)
        for name, options in (("raghelm", []), ("raghelm --no-replay", ["--no-replay"])):
            stopped_count = merge_changes(project, services, server.url, *options)
            print_usage_row(f"{name} ({stopped_count} runs stopped)", services, len(ALTERED_FRACTIONS))
    server.stop()


if __name__ == "__main__":
    main()
