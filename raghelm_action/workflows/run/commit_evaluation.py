"""The one way to evaluate another commit: its own target, scored by the current judge and policy."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.manifest import History, RuleChoice, SourceControl
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.rekeying import blind_description
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.gate.baselines.selection import BaselineSelection
from raghelm_action.project.loading import Project, load_config
from raghelm_action.project.repository import Repository
from raghelm_action.project.snapshot import Snapshot
from raghelm_action.targets.factory import create_live_target
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.hash_keys import describe_hash_key
from raghelm_action.workflows.run.commit_build import CommitBuild, build_commit
from raghelm_action.workflows.run.description import EvaluationInputs, describe_run
from raghelm_action.workflows.run.execution import ExecutedRun, execute_plan
from raghelm_action.workflows.run.plan import MetricSpecs, Plan
from raghelm_action.workflows.run.recordings import load_recordings
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.resume import open_private_run


def remove_file_lists(project: Project) -> Project:
    """Return `project` without the file patterns that a run only hashes. Another commit may lack them."""
    target = project.config.target.model_copy(update={"paths": []})
    config = project.config.model_copy(update={"target": target, "prompts": [], "retrieval": None})
    return replace(project, config=config)


def execute_in_worktree(plan: Plan, private_run: PrivateRun, project: Project) -> ExecutedRun:
    """Execute `plan` against a fresh build of the checkout of `project`, whose own build may be stale."""
    plan.warn("Building the change with `target.setup`, in a temporary worktree.")
    with build_commit(None, project, project.directory, plan.secrets) as build:
        config, directory = build.target_config, build.project.directory.path
        target = create_live_target(config, directory, plan.secrets, plan.warn)
        plan = replace(plan, target=target, target_config=config, target_directory=directory)
        return _execute_isolated_plan(plan, private_run, build)


def _execute_isolated_plan(plan: Plan, private_run: PrivateRun, build: CommitBuild) -> ExecutedRun:
    """Execute `plan`. Raise UnavailableError if the target of `build` used a file of the user's checkout."""
    try:
        return asyncio.run(execute_plan(plan, private_run))
    finally:
        if build.isolation.was_checkout_used:
            # Its responses must not be resumed.
            shutil.rmtree(private_run.path, ignore_errors=True)
            build.isolation.raise_if_checkout_was_used()


@dataclass(frozen=True)
class CommitEvaluator:
    """Evaluates other commits for the command in `request`, whose checkout has `project`."""

    request: RunRequest
    project: Project
    repository: Repository
    secrets: Secrets
    # Returns new, unkeyed specs on each call, since a grader can be opened only once.
    create_metric_specs: Callable[[], MetricSpecs]

    def load_project(self, commit: str, config_path: str) -> Project | None:
        """Return the current project with the config of `commit` at `config_path`, or None if it has none.

        Raises InputError if that config is invalid.
        """
        if not self.repository.has_path(commit, config_path):
            return None
        with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
            snapshot = Snapshot(self.repository, commit, Path(temp_directory))
            config, document = load_config(
                snapshot.get_directory(Path(config_path).parent), Path(config_path).name
            )
        return replace(self.project, config=config, config_document=document)

    def build_commit(self, commit: str, project: Project) -> AbstractContextManager[CommitBuild]:
        return build_commit(
            commit, project, self.project.directory, self.secrets, self.request.install_command
        )

    def evaluate_build(
        self,
        build: CommitBuild,
        cases: Sequence[Case],
        rule: RuleChoice,
        *,
        state_name: str = "",
        replayed_run: Bundle | None = None,
    ) -> Bundle:
        """Run `cases` against `build`, and write the bundle to the state directory of the user's checkout.

        With `--resume`, an unfinished run with the same `state_name` continues. Every provider request is
        live, unless `replayed_run` recorded it. Raises UnavailableError if the target cannot run there.
        """
        plan, private_run = open_private_run(
            self._build_plan(build, cases, rule, replayed_run),
            state_name or build.commit,
            resume=self.request.resume and bool(state_name),
        )
        return _execute_isolated_plan(plan, private_run, build).write_bundle()

    def _build_plan(
        self, build: CommitBuild, cases: Sequence[Case], rule: RuleChoice, replayed_run: Bundle | None
    ) -> Plan:
        request, project, metric_specs = self.request, self.project, self.create_metric_specs()
        # The budget is that of the whole command.
        target_config = build.target_config.model_copy(update={"budget": project.config.target.budget})
        target = create_live_target(target_config, build.project.directory.path, self.secrets, request.warn)
        source = SourceControl(
            repository=request.repository or self.repository.get_name(), git_sha=build.commit, dirty=False
        )
        inputs = EvaluationInputs(target, list(cases), source, checkout=project.directory)
        description = describe_run(replace(request, warn=lambda _: None), build.project, inputs, metric_specs)
        description = replace(
            blind_description(description, project.hash_key),
            hash_key=describe_hash_key(project),
            release_candidate=None,
        )
        description = replace(description, eval=description.eval.model_copy(update={"on_demand": True}))
        baseline_ref = replayed_run.to_baseline_ref("drift") if replayed_run else None
        selection = BaselineSelection(replayed_run, baseline_ref, None, History(), [])
        created_at = datetime.now(UTC)
        return Plan(
            run_id=layout.generate_run_id(created_at),
            created_at=created_at,
            description=description,
            rule=rule,
            policy=project.policy,
            policy_text=project.policy_document.text,
            cases=cases,
            hash_key=project.hash_key,
            target=target,
            target_config=target_config,
            target_directory=build.project.directory.path,
            metric_specs=metric_specs.blind(project.hash_key),
            config_directory=project.directory.path,
            secrets=self.secrets,
            base=None,
            baseline=replayed_run,
            baseline_ref=baseline_ref,
            reference=None,
            history=selection.history,
            load_recordings=partial(load_recordings, request, project, self.repository, selection),
            output_directory=None,
            was_code_edited=lambda: False,
            progress=request.progress,
            warn=request.warn,
        )
