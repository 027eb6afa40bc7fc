"""Loads and validates all inputs of a run before its first call."""

from collections.abc import Sequence
from copy import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from raghelm_action.contracts.case import Case, apply_hash_key
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import SourceControl
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.ports import Recording
from raghelm_action.contracts.safety import exposes_model_requests
from raghelm_action.evidence import layout
from raghelm_action.evidence.rekeying import blind_description
from raghelm_action.evidence.writer import check_output_directory
from raghelm_action.gate.rules import choose_rule
from raghelm_action.metrics import catalog
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.project.content_hashes import (
    CODE_EXTENSIONS,
    hash_adjacent_code,
    hash_uncommitted_changes,
)
from raghelm_action.project.loading import (
    Project,
    apply_variant,
    load_project,
    resolve_config_directory,
    validate_score_directions,
    validate_thresholds,
)
from raghelm_action.project.repository import Repository
from raghelm_action.targets.factory import create_live_target
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.cases import get_results_file, open_dataset
from raghelm_action.workflows.hash_keys import add_public_names, assign_hash_key, describe_hash_key
from raghelm_action.workflows.judging.grading import plan_grading
from raghelm_action.workflows.rekeying import UNKNOWN_KEY_HINT, Rekeyer, load_cases_if_valid
from raghelm_action.workflows.run.base_cases import record_case_changes
from raghelm_action.workflows.run.base_rules import BaseCommit, load_base_commit
from raghelm_action.workflows.run.baseline_resolution import resolve_baseline
from raghelm_action.workflows.run.description import EvaluationInputs, describe_run
from raghelm_action.workflows.run.plan import MetricSpecs, Plan
from raghelm_action.workflows.run.recordings import load_recordings
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.reuse import reuse_baseline_traces
from raghelm_action.workflows.run.store_recording import RunStore, open_configured_store


class PreparedRun(NamedTuple):
    plan: Plan
    project: Project
    store: RunStore | None


def prepare_run(request: RunRequest, temp_directory: Path) -> PreparedRun:
    config_directory, repository = resolve_config_directory(request.config)
    project = assign_hash_key(load_project(config_directory, request.config.name), request.hash_key)
    secrets = Secrets()
    if request.variant:
        project = apply_variant(project, request.variant)
    if request.out:
        check_output_directory(request.out)
    inputs = _load_evaluation_inputs(request, project, repository, secrets)
    store = open_configured_store(config_directory.path, required=inputs.application is not None)
    return PreparedRun(
        build_plan(request, project, inputs, secrets, temp_directory, repository, store), project, store
    )


def build_plan(
    request: RunRequest,
    project: Project,
    inputs: EvaluationInputs,
    secrets: Secrets,
    temp_directory: Path,
    repository: Repository | None = None,
    store: RunStore | None = None,
) -> Plan:
    cases = inputs.cases
    _reject_unusable_injection(project, cases)
    base = (
        load_base_commit(project, repository, request.base, request.baseline, temp_directory)
        if request.base is not None
        else None
    )
    if base and base.project:
        project = _share_hash_key(project, cases, base)
    create_metric_specs = partial(
        build_metric_specs, project, base.rules.policy if base else None, inputs.recording, secrets
    )
    metric_specs, key = create_metric_specs(), project.hash_key
    validate_thresholds(project, metric_specs.get_definition)
    unkeyed_description = describe_run(request, project, inputs, metric_specs)
    description = replace(blind_description(unkeyed_description, key), hash_key=describe_hash_key(project))
    metric_specs = metric_specs.blind(key)
    rekeyer = Rekeyer(
        key,
        project.config_document.file.path,
        lambda: [*load_cases_if_valid(base.project if base else None, key), *cases],
        unkeyed_description,
        request.fetch_commit_secret,
    )
    selection = resolve_baseline(
        request, project, description, repository, base, store, temp_directory, rekeyer.convert_bundle
    )
    base_measurer = None
    if base and repository and _may_measure_base(request, project, base):
        from raghelm_action.workflows.run.base_measurement import BaseMeasurer
        from raghelm_action.workflows.run.commit_evaluation import CommitEvaluator

        evaluator = CommitEvaluator(request, project, repository, secrets, create_metric_specs)
        base_measurer = BaseMeasurer(evaluator, description, base, cases)
        selection = base_measurer.complete_selection(selection)
    baseline, created_at = selection.run, datetime.now(UTC)
    if baseline and baseline.manifest.hash_key_id != key.id:
        request.warn(f"The baseline has another hash key, which cannot be recovered here. {UNKNOWN_KEY_HINT}")
    base_versions = []
    if base and repository:
        base.rules.baseline_problems = selection.skip_reasons
        base_versions = record_case_changes(
            base, project, cases, baseline.to_baseline() if baseline else None, repository
        )
        if base.error:
            request.warn(f"On the base, {base.error}")
    rule = choose_rule(
        project.policy,
        metric_specs.required,
        trial_count=request.passes or (1 if request.selection else None)
        if description.target.repeatable
        else 1,
        is_shard=request.shard is not None,
        records_baseline=request.records_baseline,
    )
    plan = Plan(
        run_id=layout.generate_run_id(created_at),
        created_at=created_at,
        description=description,
        rule=rule,
        policy=project.policy,
        policy_text=project.policy_document.text,
        cases=cases,
        hash_key=key,
        target=inputs.target,
        target_config=project.config.target,
        target_directory=project.directory.path,
        metric_specs=metric_specs,
        config_directory=project.directory.path,
        secrets=secrets,
        base=base.rules if base else None,
        base_versions=base_versions,
        baseline=baseline,
        baseline_ref=selection.ref,
        reference=selection.reference,
        history=selection.history,
        load_recordings=partial(load_recordings, request, project, repository, selection),
        output_directory=request.out,
        was_code_edited=partial(_was_code_edited, repository, inputs.source.git_sha),
        progress=request.progress,
        warn=request.warn,
    )
    if base_measurer:
        plan = replace(
            plan,
            base_trial_range=base_measurer.trial_range,
            needs_build=base_measurer.should_build_change,
            attribute_regressions=base_measurer.attribute_regressions,
        )
    return reuse_baseline_traces(plan)


def _reject_unusable_injection(project: Project, cases: Sequence[Case]) -> None:
    """Raise InputError if one of `cases` has `inject`, and raghelm cannot edit the target's requests."""
    if not exposes_model_requests(project.config.target) and (
        case := next((case for case in cases if case.inject), None)
    ):
        raise InputError(
            "the case has `inject`, but the target's requests to its model do not pass through raghelm",
            "Set `target.providers`, with a target that raghelm starts.",
            where=f"{case.file}:{case.line}" if case.line else case.file,
        )


def _may_measure_base(request: RunRequest, project: Project, base: BaseCommit) -> bool:
    """Return whether the run compares itself with a base that has `target.setup`.

    The shards of a run need one baseline, and a release is compared with the last release.
    """
    base_project = project if base.rules.new_config else base.project
    is_release = request.mode == "production" and request.head_sha is None
    return bool(
        base_project
        and base_project.config.target.setup
        and (project.policy.compares_runs or base_project.policy.compares_runs)
        and not (request.baseline or request.shard or is_release)
    )


def _share_hash_key(project: Project, cases: Sequence[Case], base: BaseCommit) -> Project:
    """Return `project` with the base policy's names made public, and give `cases` and `base` its key."""
    assert base.project
    key = add_public_names(project.hash_key, [base.project.policy])
    if key != project.hash_key:
        apply_hash_key(cases, key)
    base.project = replace(base.project, hash_key=key)
    return replace(project, hash_key=key)


def _validate_selection_options(request: RunRequest) -> None:
    incompatible_options = {
        f"--mode {request.mode}": request.mode != "local",
        "--base": request.base is not None,
        "--baseline": request.baseline,
        "--shard": request.shard,
    }
    if conflicting_option := next(filter(incompatible_options.get, incompatible_options), None):
        message = f"a selection of cases is never evidence, so it cannot run with {conflicting_option}"
        raise InputError(message, "Remove that option, or run the full suite.")


def _load_evaluation_inputs(
    request: RunRequest, project: Project, repository: Repository | None, secrets: Secrets
) -> EvaluationInputs:
    dataset, target_config = open_dataset(project), project.config.target
    cases = dataset.load_cases(request.warn)
    if request.selection:
        _validate_selection_options(request)
        cases = request.selection.filter_cases(cases, request.config)
    if request.shard and request.shard.count > len(cases):
        raise InputError(
            f"shard count {request.shard.count} exceeds case count {len(cases)}", "Use fewer shards."
        )
    get_source_control = partial(_build_source_control, request, project, repository)
    if recording := dataset.open_recording(request.warn):
        return EvaluationInputs(
            recording,
            cases,
            get_source_control(),
            recording=recording,
            suite_is_results=dataset.suite_is_results,
        )
    if target_config.app:
        from raghelm_action.workflows.apps.target import build_application_target

        application = build_application_target(project, secrets)
        return EvaluationInputs(application.target, cases, get_source_control(), application=application)
    return EvaluationInputs(
        create_live_target(target_config, project.directory.path, secrets, request.warn),
        cases,
        get_source_control(),
    )


def _build_source_control(
    request: RunRequest, project: Project, repository: Repository | None
) -> SourceControl:
    commit = repository.resolve_commit("HEAD") if repository else None
    if repository is None or commit is None:
        if request.mode in ("staging", "production"):
            hint = "Run in a git repository that has a commit, or use --mode local."
            raise InputError(f"{request.mode} evidence must name a commit", hint)
        return SourceControl(changes_sha256=hash_adjacent_code(project.directory, project.config.target))
    _reject_committed_state(project, repository)
    results = get_results_file(project)
    changed_files = repository.list_changed_files([results.path] if results else [])
    if changed_files and request.mode == "production":
        request.warn(f"The tree is not clean: {format_truncated_list(changed_files)}")
    return SourceControl(
        repository=request.repository or repository.get_name(),
        git_sha=commit,
        head_sha=request.head_sha,
        dirty=bool(changed_files),
        changes_sha256=hash_uncommitted_changes(repository, changed_files),
    )


def _reject_committed_state(project: Project, repository: Repository) -> None:
    """Raise InputError if git tracks a state directory.

    A change could otherwise supply its own baseline or its own cached judge verdicts.
    """
    for state_directory in {project.directory.get_file(layout.STATE_DIRECTORY).name, layout.STATE_DIRECTORY}:
        if any(
            name != f"{state_directory}/.gitignore" for name in repository.list_tracked_files(state_directory)
        ):
            hint = (
                f"Run `git rm -r --cached {state_directory}`. "
                "Keep a bundle that you commit in another directory."
            )
            raise InputError(
                f"{state_directory} is in git, so its baselines and caches cannot be trusted", hint
            )


def _was_code_edited(repository: Repository | None, commit: str | None) -> bool:
    """Return whether any code file differs from `commit`, or False if there is no repository or commit.

    A worker process that started late in the run may have loaded the edited code.
    """
    if repository is None or commit is None:
        return False
    return repository.differs_from(commit, *(f"*{suffix}" for suffix in CODE_EXTENSIONS))


def build_metric_specs(
    project: Project, base_policy: Policy | None, recording: Recording | None, secrets: Secrets
) -> MetricSpecs:
    config = project.config
    head_metrics = catalog.add_source_metrics(project.policy.metrics, config.agent)
    all_metrics = catalog.add_source_metrics(
        [*head_metrics, *(base_policy.metrics if base_policy else ())], config.agent
    )
    grading = plan_grading(project, all_metrics, secrets)
    graded_definitions = grading.definitions if grading else {}
    ungraded_metrics = [
        metric
        for metric in all_metrics
        if metric in catalog.JUDGED_METRICS and metric not in graded_definitions
    ]
    if metrics_without_judge := [metric for metric in ungraded_metrics if metric in head_metrics]:
        hint = "Add a `judge:` that can score it to the config; `provider: offline` scores faithfulness."
        if metrics_without_judge[0] == "similarity":
            hint = "Add `similarity: {model: ..., base_url: ...}` to the config."
        raise project.build_metric_error(
            metrics_without_judge[0], f"{metrics_without_judge[0]} needs a judge", hint
        )
    recorded_scales = recording.scales if recording else {}
    validate_score_directions(project, {*recorded_scales, *config.scores})
    scales = {**catalog.infer_score_scales(project.policy), **recorded_scales, **config.scores}
    return MetricSpecs(
        [metric for metric in all_metrics if metric not in ungraded_metrics], config.agent, scales, grading
    )
