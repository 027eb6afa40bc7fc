"""A runner for the fake GitHub: performs one job's checkout, environment setup, step and uploads."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from tests.support.fake_github import REPOSITORY, REPOSITORY_ID, zip_directory
from tests.support.project import CliResult, Project


@dataclass
class Trigger:
    """An event and the workflow run that it triggered."""

    name: str
    payload: dict
    sha: str
    ref: str
    workflow_run: dict
    triggering_actor: str
    read_only: bool = False


@dataclass
class JobResult(CliResult):
    trigger: Trigger = None
    workspace: Path = None
    outputs: dict = field(default_factory=dict)
    summary: str = ""
    token: str = ""

    @property
    def commands(self):
        return list(parse_workflow_commands(self.output))

    def get_annotations(self, level):
        return [{**properties, "message": text} for name, properties, text in self.commands if name == level]

    @property
    def warnings(self):
        return "\n".join(annotation["message"] for annotation in self.get_annotations("warning"))

    @property
    def approvals(self):
        path = self.bundle / "approvals.jsonl"
        return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def parse_workflow_commands(log):
    """Yield the commands in `log` that the real runner would execute: `::name` at the start of a line, and
    `##[name]` anywhere.
    """
    resume_token = None
    for line in re.split("[\r\n]", log):
        match = re.match(r"\s*::([\w-]+) ?(.*?)::(.*)", line) or re.search(r"##\[([\w-]+) ?(.*?)\](.*)", line)
        if not match:
            continue
        if resume_token:
            resume_token = None if match[1] == resume_token else resume_token
        elif match[1] == "stop-commands":
            resume_token = match[3]
        else:
            pairs = (pair.partition("=") for pair in match[2].split(",") if pair)
            yield match[1], {key: unquote(value) for key, _, value in pairs}, unquote(match[3])
    assert resume_token is None, "stop-commands has no matching resume token"


def read_outputs(path):
    return {
        match[1]: match[3] for match in re.finditer(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", path.read_text())
    }


def check_out(github, workspace, sha, depth=1):
    """Check out `sha` like actions/checkout with `persist-credentials: false`."""
    workspace.run_git("init", "-q")
    depth_options = [f"--depth={depth}"] if depth else []
    workspace.run_git("fetch", "-q", "--no-auto-gc", *depth_options, github.origin.path.as_uri(), sha)
    workspace.run_git("checkout", "-q", "FETCH_HEAD")
    with (workspace.path / ".git" / "config").open("a") as config:
        config.write(f'[remote "origin"]\nurl = {github.server.url}/{REPOSITORY}\n')


def check_out_sparse(github, workspace, sha):
    """Check out `sha` like actions/checkout with `sparse-checkout`: only top-level files, with other blobs
    left on the server.
    """
    workspace.run_git("init", "-q")
    workspace.run_git("remote", "add", "origin", github.origin.path.as_uri())
    workspace.run_git("fetch", "-q", "--no-auto-gc", "--depth=1", "--filter=blob:none", "origin", sha)
    workspace.run_git("sparse-checkout", "set")
    workspace.run_git("checkout", "-q", sha)
    workspace.run_git("remote", "set-url", "origin", f"{github.server.url}/{REPOSITORY}")


def create_runner_variables(github, trigger, directory, job):
    """Return the runner's environment variables, and create the files that they name in `directory`."""
    (directory / "event.json").write_text(json.dumps(trigger.payload))
    for name in ("output", "summary"):
        (directory / name).touch()
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_API_URL": github.api_url,
        "GITHUB_SERVER_URL": github.server.url,
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_REPOSITORY_ID": str(REPOSITORY_ID),
        "GITHUB_EVENT_NAME": trigger.name,
        "GITHUB_SHA": trigger.sha,
        "GITHUB_REF": trigger.ref,
        "GITHUB_WORKFLOW": "raghelm",
        "GITHUB_JOB": job,
        "GITHUB_RUN_ID": str(trigger.workflow_run["id"]),
        "GITHUB_RUN_ATTEMPT": str(trigger.workflow_run["run_attempt"]),
        "GITHUB_TRIGGERING_ACTOR": trigger.triggering_actor,
        "GITHUB_WORKSPACE": str(directory / "workspace"),
        "GITHUB_EVENT_PATH": str(directory / "event.json"),
        "GITHUB_OUTPUT": str(directory / "output"),
        "GITHUB_STEP_SUMMARY": str(directory / "summary"),
    }


def run_job(
    github,
    trigger,
    directory,
    permissions,
    *,
    job="raghelm",
    inputs=None,
    env=None,
    checkout=check_out,
    upload_step=False,
):
    """Run the action as one job. With `upload_step`, the workflow uploads the outputs in a separate step, as
    1.0.0 workflows do.
    """
    workspace = Project(directory / "workspace")
    if checkout:
        checkout(github, workspace, trigger.sha)
    token = github.create_token(dict.fromkeys(permissions, "read") if trigger.read_only else permissions)
    step_variables = {
        f"INPUT_{name.upper()}": str(value) for name, value in {"token": token, **(inputs or {})}.items()
    }
    step_variables |= (
        {} if github.enterprise_server else github.results.create_job_variables(trigger.workflow_run)
    )
    result = workspace.run_cli(
        "action", env=create_runner_variables(github, trigger, directory, job) | step_variables | (env or {})
    )
    outputs = read_outputs(directory / "output")
    for path_output, name_output in (("bundle", "artifact-name"), ("cache", "cache-name")):
        if upload_step and outputs.get(path_output):
            github.add_artifact(
                trigger.workflow_run,
                outputs[name_output],
                zip_directory(workspace.path / outputs[path_output]),
            )
    github.jobs[trigger.workflow_run["id"]][job] = "failure" if result.exit_code else "success"
    bundle = workspace.path / outputs["bundle"] if "bundle" in outputs else None
    summary = (directory / "summary").read_text()
    for secret in (token, step_variables.get("ACTIONS_RUNTIME_TOKEN", token), "sig=signed"):
        assert secret not in result.output + summary
    return JobResult(
        result.exit_code,
        result.stdout,
        result.stderr,
        bundle,
        trigger,
        workspace.path,
        outputs,
        summary,
        token,
    )
