"""A user's project in a real directory and git repository, driven through the CLI."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import yaml
from click.testing import CliRunner

from raghelm_action.cli.main import main

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("RAGHELM_TEST_DATA", ROOT.parent / "shared" / "data"))

# A target that answers "qN" with "aN", except for the numbers in WRONG.
APP = """
WRONG = {wrong}

def answer(query):
    number = int(query[1:])
    if number in WRONG:
        return {{"answer": "wrong", "retrieved": ["other"]}}
    return {{"answer": f"a{{number}}", "retrieved": [f"d{{number}}", "other"]}}
"""


def make_numbered_cases(count):
    return [
        {"id": f"c{n}", "query": f"q{n}", "expected_answer": f"a{n}", "relevant_ids": [f"d{n}"]}
        for n in range(count)
    ]


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str
    bundle: Path | None = None

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def scorecard(self):
        return self._read_json("scorecard.json")

    @property
    def manifest(self):
        return self._read_json("manifest.json")

    @property
    def traces(self):
        return [json.loads(line) for line in (self.bundle / "traces.jsonl").read_bytes().splitlines()]

    def get_check(self, check_id):
        return {check["id"]: check for check in self.scorecard["checks"]}[check_id]

    def get_metric_value(self, name):
        return self.scorecard["metrics"][name]["value"]

    def _read_json(self, name):
        assert self.bundle, f"the run wrote no bundle:\n{self.output}"
        return json.loads((self.bundle / name).read_bytes())


class Project:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def write_file(self, name, content):
        """Write the file `name` and return its path. A str `content` is dedented, bytes are written
        unchanged, and any other value is serialized according to the file extension.
        """
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n")
        elif not isinstance(content, bytes):
            content = {
                ".jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
                ".json": json.dumps,
                ".yaml": lambda value: yaml.safe_dump(value, sort_keys=False),
            }[path.suffix](content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def write_config(self, target=None, **config):
        target = {"id": "bot", **(target or {"python": "app:answer"})}
        self.write_file("raghelm.yaml", {"target": target, "suite": {"cases": "cases.jsonl"}, **config})

    def write_policy(self, *gates, **settings):
        self.write_file("raghelm.policy.yaml", {"gates": list(gates), **settings})

    def write_app(self, wrong=()):
        self.write_file("app.py", APP.format(wrong=list(wrong)))

    def write_default_files(self, cases=10):
        """Write a Python target that answers every case correctly, and a policy with a min threshold and a
        regression gate.
        """
        self.write_app()
        self.write_file("cases.jsonl", make_numbered_cases(cases))
        self.write_config()
        self.write_policy({"metric": "exact_match", "min": 0.5, "max_regression": "auto"})
        return self

    def run_git(self, *args):
        result = subprocess.run(["git", *map(str, args)], cwd=self.path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def commit_all(self, message="Change"):
        if not (self.path / ".git").exists():
            self.run_git("init", "-q", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def run_cli(self, *args, env=None, input=None):
        """Run the CLI in this process, which avoids the interpreter's start-up time in every test."""
        existing_bundles = self._find_bundles()
        with chdir(self.path):
            result = CliRunner().invoke(main, list(map(str, args)), input, env, catch_exceptions=False)
        assert "bug in raghelm" not in result.stderr, result.stderr
        new_bundles = self._find_bundles() - existing_bundles
        return CliResult(
            result.exit_code, result.stdout, result.stderr, new_bundles.pop() if new_bundles else None
        )

    def run_suite(self, *args, env=None):
        return self.run_cli("run", *args, env=env)

    def spawn_cli(self, *args, env=None, **options):
        """Start the CLI in a subprocess."""
        return subprocess.Popen(
            [sys.executable, "-m", "raghelm_action", *map(str, args)],
            cwd=self.path,
            env=os.environ | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def _find_bundles(self):
        return {path.parent for path in self.path.rglob("SHA256SUMS")}
