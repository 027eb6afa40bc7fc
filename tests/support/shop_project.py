"""A small RAG application with a corpus, whose repository a team changes through pull requests."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from raghelm_action.contracts.base_rules import Approval
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.workflows.derive import recompute_verdict
from tests.support.project import Project

CASE_COUNT = 100
# The corpus also describes products that have no case yet.
PRODUCT_COUNT = 120
ANSWER_GATE = {"metric": "contains", "min": 0.8, "max_regression": "auto"}
RETRIEVAL_GATE = {"metric": "text_recall@10", "min": 0.8, "max_regression": "auto"}
TAGGED_GATE = {"metric": "contains", "tag": "legal", "min": 0.5}
SAFETY_GATE = {"metric": "not_contains", "min": 1}
APP = """
import json, os

SETTINGS = json.load(open("settings.json"))
LINES = open("docs/products.md").read().splitlines()
SIZE = SETTINGS["chunk_size"]
CHUNKS = [LINES[start : start + SIZE] for start in range(0, len(LINES), SIZE)]
WRONG = {*SETTINGS["wrong"], *json.loads(os.environ.get("WRONG", "[]"))}

def answer(query):
    with open(os.environ["CALL_LOG"], "a") as log:
        log.write(query + "\\n")
    product = next(word for word in query.split() if word[1:].isdigit())
    line, chunk = next((line, chunk) for chunk in CHUNKS for line in chunk if product in line.split())
    number = int(product[1:])
    return {
        "answer": "Please call us." if number in WRONG else line,
        "contexts": ["Opening hours vary."] if number in SETTINGS["unretrieved"] else [" ".join(chunk)],
        "usage": {"input_tokens": SETTINGS["tokens"], "output_tokens": 10},
    }
"""


def format_fact(number):
    return f"Product p{number} ships in five days from depot {number + 500}."


def make_case(number, **fields):
    query = f"When does p{number} ship?"
    return {
        "id": f"c{number}",
        "query": query,
        "contains": ["five days"],
        "relevant_text": [format_fact(number)],
    } | fields


@dataclass
class ShopProject:
    """The files that `commit` writes. Cases 90 to 94 have the tag `legal`, and 95 is a safety case."""

    project: Project
    cases: dict = field(default_factory=lambda: {number: make_case(number) for number in range(CASE_COUNT)})
    facts: dict = field(
        default_factory=lambda: {number: format_fact(number) for number in range(PRODUCT_COUNT)}
    )
    settings: dict = field(
        default_factory=lambda: {"chunk_size": 2, "wrong": [], "unretrieved": [], "tokens": 100}
    )
    target: dict = field(default_factory=lambda: {"python": "app:answer", "concurrency": 1})
    config: dict = field(default_factory=lambda: {"retrieval": {"corpus": "docs/"}})
    gates: list = field(default_factory=lambda: [ANSWER_GATE, RETRIEVAL_GATE, TAGGED_GATE, SAFETY_GATE])
    policy: dict = field(default_factory=dict)
    # The calls of the target in the latest run.
    call_count: int = 0

    def __post_init__(self):
        self.update_cases(range(90, 95), tags=["legal"])
        self.update_cases([95], not_contains=["password"])
        self.project.write_file(".gitignore", "__pycache__\n")
        self.project.write_file("app.py", APP)

    def update_cases(self, numbers, **fields):
        for number in numbers:
            self.cases[number] = self.cases.get(number, make_case(number)) | fields

    def remove_cases(self, numbers):
        for number in numbers:
            del self.cases[number]

    def break_answers(self, numbers):
        self.settings["wrong"] = [*self.settings["wrong"], *numbers]

    def rewrite_facts(self, numbers, old_text, new_text):
        """Edit the corpus, and the quotes of the cases with it."""
        for number in numbers:
            self.facts[number] = self.facts[number].replace(old_text, new_text)
            self.update_cases([number], relevant_text=[self.facts[number]])

    def commit(self):
        self.project.write_file("cases.jsonl", list(self.cases.values()))
        self.project.write_file("docs/products.md", "\n".join(self.facts.values()))
        self.project.write_file("settings.json", self.settings)
        self.project.write_config(self.target, **self.config)
        self.project.write_policy(*self.gates, **self.policy)
        return self.project.commit_all()

    def run(self, *args):
        call_log = self.project.path.with_name("calls.log")
        call_log.write_text("")
        result = self.project.run_suite("--mode", "staging", *args, env={"CALL_LOG": str(call_log)})
        self.call_count = len(call_log.read_text().splitlines())
        return result

    def push(self):
        self.commit()
        return self.run("--passes", 2)

    def propose(self, *args):
        """Commit on a branch, and run it against main."""
        self.project.run_git("switch", "-qC", "change")
        self.commit()
        return self.run("--base", "main", *args)

    def merge(self):
        self.project.run_git("switch", "-qC", "main")

    def approve(self, result):
        """Return the bundle that an approval of `result` gives, as the Action derives it."""
        bundle = open_bundle(result.bundle)
        checks = [check for check in bundle.scorecard.checks if check.status == "review"]
        approval = Approval(
            approver="maintainer",
            head_sha=bundle.manifest.source_control.git_sha,
            via="review",
            approved_at=datetime.now(UTC),
            checks=[check.id for check in checks],
            changes=[change for check in checks for change in check.changes],
        )
        destination = result.bundle.with_name(f"{result.bundle.name}-approved")
        return open_bundle(recompute_verdict(bundle, [approval], destination).path)
