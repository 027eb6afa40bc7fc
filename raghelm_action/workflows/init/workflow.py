"""Generates the GitHub workflows that `init` writes, adapted to the repository."""

import json
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.judge import ScorerConfig
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.github import pinned_actions
from raghelm_action.github.environment import CONTAINER_ACTION, RUNNER_ACTION
from raghelm_action.project.repository import Repository
from raghelm_action.transport.secrets import find_variable_names
from raghelm_action.workflows.init.providers import list_key_variables
from raghelm_action.workflows.init.toolchains import Language, Toolchain, detect_language, detect_toolchain

_LOOPBACK = re.compile(r"(.*\.)?localhost|127\..*|0\.0\.0\.0|::1")

_WORKFLOW_TEMPLATE = """\
# Require the check `<name>`. Give that job no `if:` and no path filter: a skipped job passes.
name: <name>

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  pull_request_review:
    types: [submitted, dismissed]
  merge_group:
  # These three record the baseline. <name>-schedule.yml calls this workflow.
  push:
    branches: [<branch>]
  workflow_dispatch:
  workflow_call:

permissions: {}

# A push to a pull request cancels the run of the push before it. An old run that runs again cancels none.
concurrency:
  group: >-
    ${{ github.workflow }}-${{ github.event.action == 'synchronize' && github.run_attempt == 1
    && github.ref || github.run_id }}
  cancel-in-progress: true

jobs:
  <name>:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # the baseline and earlier evidence
      pull-requests: write # the comment
      statuses: write
    steps:
      - uses: <checkout>
        with:
          persist-credentials: false
<setup>      - uses: <action>
<settings>
  # An approval starts a new run, and the commit's earlier runs stay red until this runs them again.
  rerun:
    needs: <name>
    if: >-
      !cancelled() && github.run_attempt == 1
      && (github.event.review || github.event.label || github.event.changes.base)
    runs-on: ubuntu-latest
    permissions:
      actions: write
    steps:
      - uses: <runner>
        with:
          task: rerun
"""
_SCHEDULE_TEMPLATE = """\
# Detects drift, and renews the baseline before its artifact expires. This is a separate workflow because
# GitHub disables a scheduled one, with all its triggers, when a public repository is idle for 60 days.
name: {name}-schedule

on:
  schedule:
    - cron: "23 5 * * 1"

permissions: {{}}

jobs:
  baseline:
    # All that the called workflow's jobs ask for.
    permissions:
      contents: read
      actions: write
      pull-requests: write
      statuses: write
    uses: ./.github/workflows/{name}.yml # zizmor: ignore[secrets-inherit] it is in this repository
    secrets: inherit
"""


def detect_toolchains(directory: ProjectDirectory, config: Config) -> list[Toolchain]:
    """Return the toolchain of each language in which `config` runs the repository's code."""
    target = config.target
    functions: list[TargetConfig | ScorerConfig] = [target, *config.scorers.values()]
    languages: list[Language | None] = [
        "python" if function.python else "node" for function in functions if function.function
    ]
    if target.command or target.service:
        languages.append(detect_language(directory))
    return [detect_toolchain(directory, language) for language in dict.fromkeys(languages) if language]


def render_schedule_workflow(name: str = "raghelm") -> str:
    """Return the YAML of the workflow that calls the workflow `name` weekly."""
    return _SCHEDULE_TEMPLATE.format(name=name)


def render_workflow(
    config: Config,
    *,
    name: str = "raghelm",
    path: str = "raghelm.yaml",
    branch: str = "main",
    toolchains: Sequence[Toolchain] = (),
) -> str:
    """Return the YAML of the workflow `name`. The config's `path` is relative to the repository's root."""
    target = config.target
    auth_configs = (server.auth for server in (target.http, config.judge, config.similarity) if server)
    starts_program = bool(target.command or target.service)
    # A container action cannot use the job's toolchain or reach its localhost.
    needs_runner = (
        starts_program
        or bool(target.function or config.scorers)
        or any(auth and auth.command for auth in auth_configs)
        or bool(list_local_servers(config))
    )
    install = " && ".join(filter(None, (toolchain.install_command for toolchain in toolchains)))
    inputs = {"config": path, "install": install}
    settings = _format_yaml_section(
        "with", {key: _format_yaml_scalar(value) for key, value in inputs.items() if value}
    )
    variables = [*list_secret_variables(config), "RAGHELM_ENCRYPTION_KEY"]
    settings += _format_yaml_section("env", {name: f"${{{{ secrets.{name} }}}}" for name in variables})
    comments = [
        *["Set up and build the target here."] * (starts_program and not target.function),
        *(f"Start {server} here." for server in list_local_servers(config)),
        *["Write the results file here, unless it is committed."] * (not target.traits.repeatable),
    ]
    setup_steps = [
        f"      - uses: {toolchain.setup_action}\n{_format_yaml_section('with', toolchain.setup_inputs)}"
        for toolchain in toolchains
    ]
    values = {
        "name": name,
        "branch": _format_yaml_scalar(branch),
        "checkout": pinned_actions.CHECKOUT,
        "setup": "".join([*setup_steps, *(f"      # {comment}\n" for comment in comments)]),
        "action": RUNNER_ACTION if needs_runner else CONTAINER_ACTION,
        "settings": settings,
        "runner": RUNNER_ACTION,
    }
    return re.sub(r"<(\w+)>", lambda match: values[match[1]], _WORKFLOW_TEMPLATE)


def list_local_servers(config: Config) -> list[str]:
    """Return a description of each server on localhost that `config` calls and does not start."""
    target, judge = config.target, config.judge
    urls = {
        "the service": target.http.url if target.http and not target.service else None,
        "the judge's model": judge.base_url if judge else None,
    }
    return [server for server, url in urls.items() if url and _is_loopback(url)]


def _is_loopback(url: str) -> bool:
    return bool(_LOOPBACK.fullmatch(urlsplit(url).hostname or ""))


def list_secret_variables(config: Config) -> list[str]:
    """Return the environment variables that `config` reads and the runner does not set."""
    server_fields = {"base_url", "headers", "auth"}
    included_fields = {
        "target": {"http", "env", "service", "providers"},
        "judge": server_fields,
        "similarity": server_fields,
    }
    names = find_variable_names(config.model_dump_json(include=included_fields))
    names += [
        server.api_key_env for server in (config.judge, config.similarity) if server and server.api_key_env
    ]
    names += list_key_variables(list(config.target.providers))
    return [name for name in dict.fromkeys(names) if not name.startswith(("GITHUB_", "RUNNER_"))]


def _format_yaml_section(name: str, entries: Mapping[str, str]) -> str:
    lines = [f"          {key}: {value}\n" for key, value in entries.items()]
    return "".join([f"        {name}:\n", *lines]) if lines else ""


def _format_yaml_scalar(text: str) -> str:
    can_be_unquoted = re.fullmatch(r"[A-Za-z][\w./ -]*\w", text) and text.lower() not in (
        "true",
        "false",
        "null",
    )
    return text if can_be_unquoted else json.dumps(text)


def detect_default_branch(repository: Repository | None) -> str:
    """Return the default branch of origin, else main or master if it exists, else the current branch."""
    if repository is None:
        return "main"
    origin_head = repository.run_git("for-each-ref --format=%(symref:lstrip=3) refs/remotes/origin/HEAD")
    conventional_branches = (
        name for name in ("main", "master") if repository.resolve_commit(f"refs/heads/{name}")
    )
    return (
        origin_head.strip()
        or next(conventional_branches, "")
        or repository.run_git("branch --show-current").strip()
        or "main"
    )
