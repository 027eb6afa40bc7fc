"""Measures the base on demand: as the baseline if no recorded one can serve, or to attribute a regression."""

from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import InputError, RaghelmError, UnavailableError
from raghelm_action.contracts.manifest import RuleChoice
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.run_state import PrivateRun
from raghelm_action.files.env_files import read_env_files
from raghelm_action.gate.baselines.on_demand import (
    add_base_trial,
    find_measurement_reason,
    find_violated_gate,
    is_blocked_only_by_regressions,
)
from raghelm_action.gate.baselines.selection import BaselineSelection
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import FIXED_RULE, choose_rule, get_max_trial_count
from raghelm_action.models.budget import BudgetError
from raghelm_action.project.loading import Project
from raghelm_action.transport.secrets import build_child_environment
from raghelm_action.workflows.cases import load_cases
from raghelm_action.workflows.failures import format_error
from raghelm_action.workflows.run.base_rules import BaseCommit
from raghelm_action.workflows.run.commit_evaluation import CommitEvaluator, remove_file_lists
from raghelm_action.workflows.run.resume import find_unfinished_run, has_baseline

# No reference has vetted a measured baseline, so it must not outlast a provider's temporary degradation.
_MAX_CACHE_AGE = timedelta(hours=24)
_SHELL_STATE_VARIABLES = frozenset({"_", "OLDPWD", "SHLVL"})


@dataclass
class BaseMeasurer:
    """Measures the base of the run in `description`, if the base's own config has `target.setup`.

    The change supplies only the judge, the scorers and the policy, which are guarded. It supplies the target
    and the cases too if the base has no config, and so sets no rules that the change could weaken.
    """

    evaluator: CommitEvaluator
    description: RunDescription
    base: BaseCommit
    cases: Sequence[Case]
    # The minimum and maximum number of trials that the command runs on the base.
    trial_range: tuple[int, int] = (0, 0)
    _was_measured: bool = False
    _has_failed: bool = False

    def complete_selection(self, selection: BaselineSelection[Bundle]) -> BaselineSelection[Bundle]:
        """Return `selection`, with a measured baseline if the recorded one cannot serve."""
        request, policy = self.evaluator.request, self.evaluator.project.policy
        if self._commit_project is None:
            return selection
        self.trial_range = (0, 1)
        rule = choose_rule(
            policy,
            self.description.eval.metrics,
            trial_count=request.passes,
            is_shard=False,
            records_baseline=True,
        )
        reason = find_measurement_reason(
            selection,
            self.description,
            [policy, self.base.rules.policy],
            self.cases,
            self._commit,
            rule.passes,
        )
        if reason is None:
            return selection
        if run := self._find_cached_run(rule):
            return _replace_baseline(selection, run)
        self.trial_range = (rule.passes, get_max_trial_count(rule, policy))
        if request.is_dry_run:
            return selection
        request.warn(f"Measuring the base, {self._commit[:7]}, in a temporary worktree: {reason}.")
        self._was_measured = True
        try:
            selection = _replace_baseline(selection, self._evaluate_base(rule, self._build_state_name(rule)))
        except (InputError, UnavailableError) as error:
            self._has_failed = True
            request.warn(f"The base cannot be measured. {format_error(error)}")
            # An InputError may quote the config or the suite, so it must not reach the evidence.
            cause = "an input is invalid" if isinstance(error, InputError) else error.message
            problem = f"The base {self._commit[:7]} cannot be measured: {cause}. The log has more"
            selection = replace(selection, skip_reasons=[problem, *selection.skip_reasons])
        if request.rebuild_target:
            request.rebuild_target()
        return selection

    @property
    def should_build_change(self) -> bool:
        """Whether the change must run in a worktree too, because `target.setup` has not run in the checkout.

        If the base cannot run in one, `setup` may not work there, so the user's own build is evaluated.
        """
        evaluator = self.evaluator
        return bool(
            evaluator.project.config.target.setup
            and not (evaluator.request.rebuild_target or self._has_failed)
        )

    def attribute_regressions(self, evidence: Evidence) -> Evidence:
        """Return `evidence`, with the scores of one live trial of the base if only regressions block it."""
        if self._commit_project is None or self._was_measured or not is_blocked_only_by_regressions(evidence):
            return evidence
        warn = self.evaluator.request.warn
        warn(f"Running one live pass of the base, {self._commit[:7]}, which may have the regression too.")
        try:
            return add_base_trial(evidence, self._evaluate_base(RuleChoice(name=FIXED_RULE.name)).evidence)
        except (InputError, UnavailableError, BudgetError) as error:
            warn(f"The base cannot be measured, so the regression stands. {format_error(error)}")
            return evidence

    @cached_property
    def _commit(self) -> str:
        """The merge base, or "" if there is none. A clean commit is never its own baseline."""
        source = self.description.source_control
        # In CI, the files that a job generates also make the tree dirty.
        has_uncommitted_change = source.dirty and self.evaluator.request.ancestry is None
        commits = self.evaluator.request.ancestry or self.evaluator.repository.list_merge_base_ancestors(
            self.base.rules.git_sha
        )
        return next((commit for commit in commits if has_uncommitted_change or commit != source.git_sha), "")

    @cached_property
    def _commit_project(self) -> Project | None:
        """The project to run at `_commit`, or None if it cannot be measured."""
        evaluator, project = self.evaluator, None
        if self._commit and evaluator.repository.resolve_commit(self._commit):
            with suppress(InputError):
                base_project = self.base.project
                project = (
                    evaluator.load_project(self._commit, base_project.config_document.file.name)
                    if base_project
                    else remove_file_lists(evaluator.project)
                )
        return project if project and project.config.target.setup else None

    def _evaluate_base(self, rule: RuleChoice, state_name: str = "") -> Bundle:
        assert self._commit_project
        with self.evaluator.build_commit(self._commit, self._commit_project) as build:
            cases = self.cases if self.base.rules.new_config else load_cases(build.project)
            run = self.evaluator.evaluate_build(build, cases, rule, state_name=state_name)
        self._validate_run(run)
        return run

    def _validate_run(self, run: Bundle) -> None:
        """Raise UnavailableError if `run` may not show how good the base is."""
        hint = "Check that `target.setup` builds all that the target needs."
        if run.invalidity_reason:
            raise UnavailableError(run.invalidity_reason, hint)
        # A base with an incomplete index may still answer, and any change would improve on it.
        if self.base.rules.policy and (gate_id := find_violated_gate(run.evidence, self.base.rules.policy)):
            raise UnavailableError(f"it fails its own gate {gate_id}", hint)

    def _build_state_name(self, rule: RuleChoice) -> str:
        """Return a name that differs if any input of the measurement does, including the environment."""
        project, evaluation = self.evaluator.project, self.description.eval
        variables = {**read_env_files(project.directory), **build_child_environment()}
        inputs = (
            sorted(item for item in variables.items() if item[0] not in _SHELL_STATE_VARIABLES),
            (evaluation.config_path, self.description.mode, rule, evaluation.metrics),
            (evaluation.config_sha256, evaluation.suite_sha256) if self.base.rules.new_config else None,
        )
        return f"{self._commit} {project.hash_key.blind(hash_text(ascii(inputs)))}"

    def _find_cached_run(self, rule: RuleChoice) -> Bundle | None:
        """Return the valid result of a recent measurement with the same inputs, or None.

        A resumed run keeps its baseline, although a new shell has other variables.
        """
        request, directory = self.evaluator.request, self.evaluator.project.directory.path
        resumed_run = find_unfinished_run(directory, request.config.name, None) if request.resume else None
        state_name, oldest_time = self._build_state_name(rule), datetime.now(UTC) - _MAX_CACHE_AGE
        for private_run in PrivateRun.list_runs(directory):
            state = private_run.state
            is_current = state.config == state_name and state.created_at > oldest_time
            is_resumed_baseline = resumed_run and has_baseline(resumed_run, state.run_id)
            if state.bundle and state.config.startswith(self._commit) and (is_current or is_resumed_baseline):
                with suppress(RaghelmError):
                    self._validate_run(run := open_bundle(Path(state.bundle)))
                    return run
        return None


def _replace_baseline(selection: BaselineSelection[Bundle], run: Bundle) -> BaselineSelection[Bundle]:
    """Return `selection` with the baseline `run`. The reference stays that of the recorded evidence."""
    return replace(selection, run=run, ref=run.to_baseline_ref(), skip_reasons=[], is_replay_outdated=False)
