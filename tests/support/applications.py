"""A project with a registered application, and a gateway whose model returns the first passage."""

import json

from tests.support.chat_server import make_chat_responder

DOCUMENTS = {
    "refunds.md": "# Refunds\n\nRefunds take 14 days.\n",
    "shipping.md": "# Shipping\n\nParcels leave the warehouse on Mondays.\n",
    "team/hours.txt": "The office opens at nine.\n",
}
QUESTION = "How long do refunds take?"
MANIFEST = {
    "name": "docs",
    "route": {"model": "model"},
    "rag": {"kb": "handbook", "top_k": 2},
    "prompt": {"name": "system", "label": "prod"},
    "guardrail": {"mode": "enforce"},
    "eval": {"suites": ["golden@1"]},
}


def echo_first_passage(body):
    return body["messages"][-1]["content"].removeprefix("Context:\n").partition("\n\n")[0]


def write_handbook(project):
    for name, text in DOCUMENTS.items():
        project.write_file(f"handbook/{name}", text)


class AppHarness:
    def __init__(self, project, start_server, api_key=None):
        self.project, self.model = project, echo_first_passage
        self.gateway = start_server(make_chat_responder(lambda body: self.model(body), api_key=api_key))
        write_handbook(project)
        project.write_file(
            "cases.jsonl", [{"query": QUESTION, "relevant_ids": ["refunds.md"], "contains": ["14 days"]}]
        )
        project.write_policy({"metric": "contains", "min": 1})
        self.write_config()
        self.add_route("small")
        self.run_checked("kb", "ingest", "handbook", "handbook")
        self.add_prompt("Be right.")
        self.version = self.register_app()

    def run_checked(self, *args):
        """Run the CLI with `args`, assert that it exits with 0, and return its stdout."""
        result = self.project.run_cli(*args)
        assert result.exit_code == 0, result.output
        return result.stdout

    def run_json(self, *args):
        return json.loads(self.run_checked(*args, "--json"))

    def write_config(self, app="docs@latest", suite="golden", version=1, **config):
        self.project.write_config(
            {"app": app, "retries": 0},
            suite={"name": suite, "version": version, "cases": "cases.jsonl"},
            **config,
        )

    def add_route(self, model):
        self.run_checked("route", "add", "model", "--base-url", self.gateway.url + "/v1", "--model", model)

    def add_prompt(self, text):
        self.run_checked(
            "prompt", "add", "system", self.project.write_file("../prompt.md", text), "--label", "prod"
        )

    def add_guardrail(self, policy, mode="enforce"):
        self.run_checked("guardrail", "add", "own", self.project.write_file("../guardrail.yaml", policy))
        self.register_app(guardrail={"mode": mode, "policy": "own"})

    def register_app(self, **changes):
        return self.run_checked(
            "app", "register", self.project.write_file("../app.yaml", MANIFEST | changes)
        ).strip()

    def evaluate(self, *args, mode="staging", expect=0):
        self.project.commit_all()
        result = self.project.run_suite("--mode", mode, "--passes", 1, *args)
        assert expect in (None, result.exit_code), result.output
        return result

    def release_app(self):
        self.evaluate()
        return self.run_json("app", "promote", "docs", "Production", "latest")

    def get_refusal_reasons(self):
        """Assert that promoting the latest version to Production is refused, and return the reasons."""
        result = self.project.run_cli("app", "promote", "docs", "Production", "latest", "--json")
        assert result.exit_code == 1, result.output
        reasons = json.loads(result.stdout)["reasons"]
        assert all(reason in result.stderr for reason in reasons)
        return reasons

    def invoke(self, message=QUESTION, reference="docs@latest", env=None):
        """Invoke the application, and return the exit code and the JSON output. `gateway.requests` then holds
        only this call's requests.
        """
        self.gateway.requests.clear()
        result = self.project.run_cli("app", "invoke", reference, "--message", message, "--json", env=env)
        return result.exit_code, json.loads(result.stdout)

    def get_served_values(self, reference="docs"):
        """Invoke `reference`, and return the model name, the system prompt and the answer."""
        exit_code, result = self.invoke(reference=reference)
        assert exit_code == 0, result
        body = self.gateway.requests[-1].json
        return body["model"], body["messages"][0]["content"], result["answer"]
