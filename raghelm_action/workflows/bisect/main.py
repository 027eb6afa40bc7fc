"""The entry point of `raghelm bisect`: finds the commit at which a gate or a case got worse."""

import tempfile
from collections import Counter
from contextlib import closing
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from raghelm_action.contracts.errors import InputError, UnavailableError
from raghelm_action.contracts.policy import Gate
from raghelm_action.contracts.types import suggest_name
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.gate.bisection import Bisection, Outcome, TrialScores
from raghelm_action.metrics.catalog import parse_pass_k
from raghelm_action.metrics.formatting import format_count, format_metric_value
from raghelm_action.models.budget import BudgetError, share_budgets
from raghelm_action.project.loading import Project, load_project, resolve_config_directory
from raghelm_action.project.repository import Repository
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.bisect.runs import CommitRunner, load_stored_runs
from raghelm_action.workflows.bisect.scores import GateScores, choose_gate
from raghelm_action.workflows.cases import load_cases
from raghelm_action.workflows.hash_keys import assign_hash_key
from raghelm_action.workflows.run.commit_evaluation import CommitEvaluator
from raghelm_action.workflows.run.preparation import build_metric_specs
from raghelm_action.workflows.run.request import RunRequest


@dataclass(frozen=True)
class BisectReport:
    """What `bisect --json` prints. Each value is the gate's metric, on the selected cases."""

    first_bad_commit: str | None
    subject: str | None
    outcome: Outcome
    # The commits that may be the first bad one, oldest first, and the probability that one of them is.
    candidates: list[str]
    confidence: float | None
    gate: str
    metric: str
    good_value: float
    bad_value: float
    # The values just before and at the last of `candidates`.
    value_before: float | None
    value_after: float | None
    # The good commit's stored value, if its value today is significantly worse.
    good_value_before_drift: float | None
    passes: int = 0
    # Why each commit that cannot run was skipped.
    skipped_commits: dict[str, str] = field(default_factory=dict)


def bisect_commits(request: RunRequest, good_ref: str, bad_ref: str, gate_id: str | None) -> BisectReport:
    """Search the commits after `good_ref` up to `bad_ref`, with the current cases, judge and policy.

    `request.selection` limits the cases, and `request.warn` receives a line for each run.
    """
    directory, repository = resolve_config_directory(request.config)
    project, secrets = assign_hash_key(load_project(directory, request.config.name)), Secrets()
    if repository is None:
        raise InputError("the config is not in a git repository", "Run this in a clone.")
    if not project.config.target.setup:
        hint = 'Add `setup` to the target: a command that builds it from a fresh checkout, or `"true"`.'
        raise project.build_config_error(
            ("target",), "another commit cannot run without `target.setup`", hint
        )
    commits = _list_commits(
        repository, _resolve_commit(repository, good_ref), _resolve_commit(repository, bad_ref)
    )
    if len(commits) < 2:
        hint = "Name an earlier commit with --good. In a shallow clone, run `git fetch --unshallow`."
        raise InputError(f"'{good_ref}' is not an ancestor of '{bad_ref}', or is the same commit", hint)
    gates = _select_gates(project, gate_id)
    if gate_id and gates[0].tag:
        request = replace(request, selection=replace(request.selection, tags=[gates[0].tag]))
    cases = request.selection.filter_cases(load_cases(project), request.config)
    evaluator = CommitEvaluator(
        request, project, repository, secrets, partial(build_metric_specs, project, None, None, secrets)
    )
    # An invalid judge is reported before the first build.
    evaluator.create_metric_specs()
    with (
        share_budgets(),
        closing(CommitRunner(evaluator, cases)) as runner,
        tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory,
    ):
        stored_runs = load_stored_runs(evaluator, cases, commits, Path(temp_directory))
        try:
            return _Search(evaluator, runner, stored_runs, commits, gates).build_report()
        except BudgetError as error:
            error.remedy = "Raise it, or continue with the last range above as --good and --bad."
            raise


def _resolve_commit(repository: Repository, ref: str) -> str:
    if commit := repository.resolve_commit(ref):
        return commit
    raise InputError(f"'{ref}' is not a commit of this repository", "Check the name, or fetch it first.")


def _list_commits(repository: Repository, good_commit: str, bad_commit: str) -> list[str]:
    """Return the path from `good_commit` to `bad_commit` that prefers first parents, or [bad_commit]."""
    listing = repository.run_git("rev-list --parents --ancestry-path", f"{good_commit}..{bad_commit}")
    parents = {commit: parents for commit, *parents in map(str.split, listing.splitlines())}
    path = [bad_commit]
    while path[-1] in parents:
        path.append(
            next(parent for parent in parents[path[-1]] if parent in parents or parent == good_commit)
        )
    return path[::-1]


def _select_gates(project: Project, gate_id: str | None) -> list[Gate]:
    gates = {gate.name: gate for gate in project.policy.gates}
    if gate_id and gate_id not in gates:
        raise InputError(f"the policy has no gate '{gate_id}'", suggest_name(gate_id, gates))
    # One trial has no `pass^k`, so the search follows the score that it counts.
    return [
        gate.model_copy(update={"metric": project.config.agent.success})
        if parse_pass_k(gate.metric)
        else gate
        for gate in ([gates[gate_id]] if gate_id else gates.values())
    ]


class _Search:
    def __init__(
        self,
        evaluator: CommitEvaluator,
        runner: CommitRunner,
        stored_runs: dict[str, Bundle],
        commits: list[str],
        gates: list[Gate],
    ) -> None:
        self._repository, self._log = evaluator.repository, evaluator.request.warn
        self._runner, self._stored_runs, self._commits = runner, stored_runs, commits
        self._skip_reasons: dict[str, str] = {}
        good_commit, bad_commit = commits[0], commits[-1]
        self._log(
            f"Bisecting {format_count(len(commits) - 1, 'commit')}, with stored runs of {len(stored_runs):,}."
        )
        self._run_endpoint(good_commit)
        bad_run = self._run_endpoint(bad_commit)
        candidates = [
            scores for gate in gates if (scores := GateScores(gate, runner.runs[good_commit])).good_scores
        ]
        if not candidates:
            raise InputError(
                "no selected gate has a score for the selected cases", "Name another gate or case."
            )
        self._scores = choose_gate(
            candidates, bad_run, stored_runs.get(good_commit), stored_runs.get(bad_commit)
        )

    def build_report(self) -> BisectReport:
        report = branch_report = self._search_commits(self._commits)
        while branch_report.first_bad_commit and (
            commits := self._list_merged_commits(branch_report.first_bad_commit)
        ):
            self._log(
                f"{branch_report.first_bad_commit[:9]} is a merge, so the search continues in its branch."
            )
            try:
                branch_report = self._search_commits(commits)
            except UnavailableError:
                break
            if branch_report.first_bad_commit:
                report = replace(
                    branch_report,
                    confidence=(report.confidence or 0) * (branch_report.confidence or 0),
                    good_value=report.good_value,
                    bad_value=report.bad_value,
                    good_value_before_drift=report.good_value_before_drift,
                )
        trial_count = sum(run.manifest.eval.passes for runs in self._runner.runs.values() for run in runs)
        return replace(report, passes=trial_count, skipped_commits=self._skip_reasons)

    def _list_merged_commits(self, commit: str) -> list[str]:
        """Return the branch that `commit` merged, from its merge base, or [] if it is not a merge."""
        first_parent, *other_parents = self._repository.run_git(
            "rev-list --no-walk=unsorted", f"{commit}^@"
        ).split()
        if len(other_parents) != 1:
            return []
        merge_base = self._repository.run_git("merge-base", first_parent, other_parents[0], required=False)
        commits = _list_commits(self._repository, merge_base, other_parents[0]) if merge_base else []
        return commits if len(commits) > 1 else []

    def _search_commits(self, commits: list[str]) -> BisectReport:
        scores, used_run_counts = self._scores, Counter[str]()

        def run_trials(index: int) -> list[TrialScores]:
            """Return the trials of the next run of a commit, which an earlier search may have made."""
            commit, is_endpoint = commits[index], index in (0, len(commits) - 1)
            runs, run_index = self._runner.runs.get(commit, []), used_run_counts[commit]
            used_run_counts[commit] += 1
            run_commit = self._run_endpoint if is_endpoint else self._try_run_commit
            run = runs[run_index] if run_index < len(runs) else run_commit(commit)
            trials = scores.extract_trials(run) if run else []
            if run and (value := scores.compute_value(run)) is not None:
                value_text = format_metric_value(scores.gate.metric, scores.sign * value)
                self._log(f"  {commit[:9]}: {scores.gate.name} is {value_text}")
            elif run and is_endpoint:
                raise UnavailableError(
                    f"{commit[:9]} has no {scores.gate.metric} scores", "Name another gate."
                )
            return trials

        def report_progress(candidates: range) -> None:
            remaining = f"{commits[candidates[0] - 1][:9]}..{commits[candidates[-1]][:9]}"
            self._log(f"{format_count(len(candidates), 'commit')} left, in {remaining}")

        stored_trials = {
            index: trials
            for index, commit in enumerate(commits)
            if commit in self._stored_runs and (trials := scores.extract_trials(self._stored_runs[commit]))
        }
        result = Bisection(
            len(commits), run_trials, stored_trials, scores.aggregate, scores.min_degradation, report_progress
        ).find_first_bad_commit()
        values, candidates = (
            {index: scores.sign * value for index, value in result.values.items()},
            result.candidates,
        )
        commit = commits[candidates[0]] if result.outcome == "found" else None
        return BisectReport(
            first_bad_commit=commit,
            subject=commit
            and self._repository.run_git("rev-list --no-commit-header --format=%s --max-count=1", commit),
            outcome=result.outcome,
            candidates=[commits[index] for index in candidates],
            confidence=result.confidence,
            gate=scores.gate.name,
            metric=scores.gate.metric,
            good_value=values[0],
            bad_value=values[len(commits) - 1],
            value_before=values.get(candidates[0] - 1) if candidates else None,
            value_after=values.get(candidates[-1]) if candidates else None,
            good_value_before_drift=result.value_before_drift and scores.sign * result.value_before_drift,
        )

    def _run_endpoint(self, commit: str) -> Bundle:
        try:
            return self._runner.run_commit(commit)
        except (InputError, UnavailableError) as error:
            raise UnavailableError(
                f"{commit[:9]} cannot run: {error}", error.remedy, detail=error.detail
            ) from None

    def _try_run_commit(self, commit: str) -> Bundle | None:
        try:
            return self._runner.run_commit(commit)
        except (InputError, UnavailableError) as error:
            self._skip_reasons[commit] = str(error)
            self._log(f"  {commit[:9]} is skipped: {error}")
            return None
