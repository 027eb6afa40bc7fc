"""A repository whose target's answers depend on a committed file and on a simulated provider."""

from tests.support.project import make_numbered_cases

GATE = {"metric": "exact_match", "min": 0.3, "max_regression": "auto"}
# PROVIDER_WRONG stands for a provider that changes its model: raghelm does not know that the target reads it.
APP = """
import json, os

WRONG = {*json.load(open("wrong.json")), *json.loads(os.environ.get("PROVIDER_WRONG", "[]"))}

def answer(query):
    if os.environ.get("PROVIDER_DOWN") and query != "q0":
        raise ValueError("The provider is down")
    return "wrong" if int(query[1:]) in WRONG else "a" + query[1:]
"""


class MainBranch:
    """A project with 100 cases, of which one is one point of `exact_match`."""

    def __init__(self, project):
        self.project, self.provider_wrong = project, []
        project.write_file("app.py", APP)
        project.write_file(
            "cases.jsonl", [{**case, "relevant_ids": None} for case in make_numbered_cases(100)]
        )
        target = {"python": "app:answer", "concurrency": 1, "retries": 0}
        project.write_config(target, models="none", retrieval="none", privacy="none")
        project.write_policy(GATE)
        self._commit_count = 0
        self.commit(wrong=[])

    def commit(self, wrong=None):
        """Commit the working tree and a new note. `wrong` has the indexes of the cases to answer wrongly."""
        if wrong is not None:
            self.project.write_file("wrong.json", list(wrong))
        self._commit_count += 1
        self.project.write_file(f"notes/{self._commit_count}.md", "A note")
        return self.project.commit_all()

    def run(self, *args, mode="staging", env=None):
        env = {"PROVIDER_WRONG": str(list(self.provider_wrong)), **(env or {})}
        return self.project.run_suite("--mode", mode, *args, env=env)

    def push(self, wrong=None, **options):
        self.commit(wrong)
        return self.run(**options)

    def propose(self, wrong=None, **options):
        """Run a new commit against the main branch, and then discard the commit."""
        self.project.run_git("switch", "-q", "--detach")
        self.commit(wrong)
        result = self.run("--base", "main", **options)
        self.project.run_git("switch", "-q", "main")
        return result

    def waive(self, reason="A cheaper model"):
        return self.project.run_cli("waive", "--reason", reason, "--owner", "ml")


def get_outcome(result, gate="exact_match"):
    """Return the exit code of `result`, and the last code of its `gate`."""
    return result.exit_code, result.get_check(gate)["codes"][-1]


def get_level(result, gate="exact_match"):
    return round(result.get_check(gate)["reference"]["value"], 6)
