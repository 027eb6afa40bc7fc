"""The context and logging functions that all of the action's tasks share."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.types import Mode
from raghelm_action.evidence import layout
from raghelm_action.github import runner
from raghelm_action.github.client import Client
from raghelm_action.github.event import Event
from raghelm_action.github.inputs import Inputs
from raghelm_action.project.loading import Project, load_project, resolve_config_directory
from raghelm_action.project.repository import Repository
from raghelm_action.reports.escaping import sanitize_line
from raghelm_action.workflows.failures import sanitize_for_terminal, to_raghelm_error

# The checks of these events apply to no pull request, and their workflows often check out a specific commit.
_EVENTS_ALLOWING_ANY_CHECKOUT = ("workflow_dispatch", "schedule", "workflow_run")
_MAX_STATUS_CONTEXT_LENGTH = 200


@dataclass
class Step:
    inputs: Inputs
    event: Event
    client: Client
    temp_directory: Path

    @property
    def config_path(self) -> Path:
        return self.event.workspace / self.inputs.config

    @cached_property
    def project(self) -> Project:
        return load_project(resolve_config_directory(self.config_path)[0], self.config_path.name)

    @property
    def mode(self) -> Mode:
        return self.inputs.mode or ("production" if self.event.tag else "staging")

    @cached_property
    def commit(self) -> str:
        """The commit that the verdict applies to."""
        event = self.event
        if event.pull:
            return event.pull.head_sha
        if event.sha and event.name not in _EVENTS_ALLOWING_ANY_CHECKOUT:
            return event.sha
        repository = Repository.discover(self.config_path.parent)
        return (repository.resolve_commit("HEAD") if repository else None) or event.sha

    @cached_property
    def name(self) -> str:
        """The gate's name, which distinguishes its comment, status, baseline and evidence from those of other
        gates.
        """
        inputs, matrix = self.inputs, None
        if inputs.name:
            return inputs.name
        # All shards belong to one gate, regardless of their matrix values.
        if inputs.task == "gate" and not inputs.shard:
            with suppress(ValueError):
                matrix = json.loads(inputs.matrix)
        config_path = self.to_relative_path(self.config_path)
        values = [str(value) for _, value in sorted(matrix.items())] if isinstance(matrix, dict) else []
        values = [value for value in values if value != config_path]
        return f"{config_path} ({', '.join(values)})" if values else config_path

    @property
    def slug(self) -> str:
        """`name`, reduced to characters that are safe in artifact names, file names and HTML comments."""
        prefix = "-".join(re.findall("[A-Za-z0-9]+", self.name))[:60].rstrip("-")
        return f"{prefix or 'gate'}-{hash_text(self.name)[:8]}"

    def get_status_context(self, scope: Literal["change", "branch", "release"] | None = None) -> str:
        """Return the commit status context for `scope` (default: the event's scope).

        A run without a base checks less, so it must not overwrite the status of a run with a base.
        """
        event = self.event
        scope = scope or (
            "change" if event.pull or event.merge_group else "release" if event.tag else "branch"
        )
        name = f"raghelm: {sanitize_line(self.name)[:_MAX_STATUS_CONTEXT_LENGTH]}"
        return name if scope == "change" else f"{name} ({scope})"

    def get_baseline_artifact_name(self) -> str:
        return f"raghelm-baseline-{self.slug}"

    def get_pull_artifact_name(self, head_sha: str) -> str:
        return f"raghelm-pr-{self.slug}-{head_sha}"

    def get_shard_artifact_prefix(self) -> str:
        """Return the name prefix of this gate's shard artifacts."""
        return f"raghelm-shard-{self.slug}-"

    def get_release_artifact_name(self) -> str:
        return f"raghelm-release-{self.slug}"

    def get_artifact_name(self) -> str:
        """Return the artifact name under which this step uploads its bundle."""
        event = self.event
        if shard := self.inputs.shard:
            return f"{self.get_shard_artifact_prefix()}{shard.index}"
        if event.pull:
            return self.get_pull_artifact_name(event.pull.head_sha)
        if event.tag:
            return self.get_release_artifact_name()
        return self.get_baseline_artifact_name() if event.records_baseline else f"raghelm-run-{self.slug}"

    def generate_bundle_path(self) -> Path:
        return (
            layout.ensure_state_directory(self.config_path.parent) / "runs" / f"action-{os.urandom(4).hex()}"
        )

    def to_relative_path(self, path: Path) -> str:
        """Return `path` relative to the workspace, whose absolute path differs inside and outside the
        container.
        """
        return Path(os.path.relpath(path, self.event.workspace)).as_posix()


def log_message(text: str) -> None:
    runner.write_log(sanitize_for_terminal(text))


def log_warning(message: str) -> None:
    runner.write_annotation("warning", sanitize_for_terminal(message))


@contextmanager
def warn_on_failure(operation: str, hint: str = "") -> Iterator[None]:
    """Catch any exception and log it as a warning that names `operation`.

    Use it only where the failure cannot make the verdict more permissive.
    """
    try:
        yield
    except Exception as error:
        failure = to_raghelm_error(error)
        log_warning(f"Could not {operation}: {failure}. {hint or failure.remedy}")
        if failure.detail:
            log_message(failure.detail)
