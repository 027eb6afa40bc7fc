"""A repository whose target answers from an index that `target.setup` builds and git ignores."""

import tempfile
from pathlib import Path

from tests.support.project import make_numbered_cases

SETUP = 'cp wrong.json index.json && echo "$PWD" >> "$SETUP_LOG"'
# PROVIDER_FILE stands for a provider that changes its model.
APP = """
import json, os

WRONG = {*json.load(open("index.json")), *json.load(open(os.environ["PROVIDER_FILE"]))}

def answer(query):
    with open(os.environ["CALL_LOG"], "a") as log:
        log.write(".")
    number = int(query[1:])
    return {"answer": "wrong" if number in WRONG else f"a{number}", "retrieved": [f"d{number}"]}
"""
GATE = {"metric": "exact_match", "min": 0.2, "max_regression": "auto"}
CASE_COUNT = 20


class BuiltProject:
    def __init__(self, project, **target):
        self.project = project
        self.env = {
            name: str(project.path.parent / name.lower())
            for name in ("SETUP_LOG", "CALL_LOG", "PROVIDER_FILE")
        }
        self.set_provider_errors([])
        project.write_file(".gitignore", "index.json\n.env\n")
        project.write_file("app.py", APP)
        project.write_file("cases.jsonl", make_numbered_cases(CASE_COUNT))
        project.write_policy(GATE)
        self.write_config(**target)
        self.first_commit = self.commit(wrong=[])

    def write_config(self, **target):
        kind = {} if target.keys() & {"command", "node"} else {"python": "app:answer"}
        self.project.write_config({**kind, "setup": SETUP, "concurrency": 1, "retries": 0, **target})

    def set_provider_errors(self, wrong):
        Path(self.env["PROVIDER_FILE"]).write_text(str(list(wrong)))

    def commit(self, wrong=None, message="Change"):
        """Commit the working tree. `wrong` has the indexes of the cases to answer wrongly from now on."""
        if wrong is not None:
            for name in ("wrong.json", "index.json"):
                self.project.write_file(name, list(wrong))
        return self.project.commit_all(message)

    def start_branch(self):
        self.project.run_git("switch", "-q", "-C", "change", "main")

    def run(self, *args, env=None):
        """Run the suite. The result's bundle is that of the checkout, and not one measured on demand."""
        bundle = Path(tempfile.mkdtemp(dir=self.project.path.parent))
        result = self.project.run_suite("--out", bundle, *args, env=self.env | (env or {}))
        result.bundle = bundle
        return result

    def pop_worktrees(self):
        """Return the directories in which `setup` ran since the previous call."""
        return list(map(Path, self._pop_log("SETUP_LOG").splitlines()))

    def pop_call_count(self):
        return len(self._pop_log("CALL_LOG"))

    def _pop_log(self, name):
        path = Path(self.env[name])
        text = path.read_text() if path.exists() else ""
        path.unlink(missing_ok=True)
        return text

    def has_worktrees(self):
        return any(self.project.path.glob(".git/worktrees/*"))
