"""Describes what a run evaluates. Values that the config does not declare are never inferred."""

import platform
import sys
from copy import replace

from msgspec import Struct

from raghelm_action.contracts.case import Case, compute_suite_hash
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.contracts.manifest import (
    Evaluation,
    Models,
    Pipeline,
    PrivacySummary,
    PromptRef,
    Retrieval,
    Runtime,
    SourceControl,
    TargetRef,
)
from raghelm_action.contracts.ports import ApplicationTarget, LiveTarget, Recording
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.evidence.tracing import sanitize_revision
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile, hash_files, hash_normalized_file
from raghelm_action.project.loading import Project
from raghelm_action.project.target_files import find_target_files, hash_target_files
from raghelm_action.transport.secrets import expand_variables
from raghelm_action.version import __version__
from raghelm_action.workflows.run.labels import find_stale_labels
from raghelm_action.workflows.run.plan import MetricSpecs
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.target_inputs import fingerprint_target_inputs


class EvaluationInputs(Struct, frozen=True):
    """The target, cases and source revision that a run evaluates."""

    target: LiveTarget | Recording
    cases: list[Case]
    source: SourceControl
    # Set in addition to `target` for the kinds of target that supply their own manifest fields.
    recording: Recording | None = None
    application: ApplicationTarget | None = None
    suite_is_results: bool = False
    # The config's directory in the user's checkout, if the project is in the worktree of another commit.
    checkout: ProjectDirectory | None = None


def describe_run(
    request: RunRequest, project: Project, inputs: EvaluationInputs, metric_specs: MetricSpecs
) -> RunDescription:
    config, grading, source, application = (
        project.config,
        metric_specs.grading,
        inputs.source,
        inputs.application,
    )
    models = application.models if application else config.models
    return RunDescription(
        mode=request.mode,
        release_candidate=request.release_candidate,
        source_control=source,
        target=_build_target_ref(project, inputs),
        pipeline=Pipeline(
            query_pipeline_version=config.pipeline.query_pipeline_version or source.git_sha,
            retrieval_policy_version=config.pipeline.retrieval_policy_version,
            release_policy_id=project.policy.id,
            release_policy_version=project.policy.version,
        ),
        models=Models(**dict(models or ()) | {"judge": grading.judge if grading else None}),
        retrieval=application.retrieval if application else _build_retrieval(project),
        prompts=application.prompts if application else _build_prompt_refs(project),
        eval=_build_evaluation(request, project, inputs, metric_specs),
        privacy=PrivacySummary(**dict(config.privacy or ())),
        runtime=Runtime(
            raghelm=__version__, python=platform.python_version(), platform=sys.platform, ci=dict(request.ci)
        ),
    )


def _build_target_ref(project: Project, inputs: EvaluationInputs) -> TargetRef:
    target, recording = project.config.target, inputs.recording
    application = inputs.application.application if inputs.application else None
    has_paths = bool(_find_files(project, ("target", "paths"), target.paths))
    paths_sha256 = hash_target_files(find_target_files(project)) if has_paths else None
    return TargetRef(
        id=target.id,
        name=target.name or target.id,
        type=target.type or ("reference_rag" if application else "external_rag"),
        version=application.version_id if application else target.version,
        kind=target.kind,
        **target.traits._asdict(),
        revision=sanitize_revision(expand_variables(target.revision), project.hash_key)
        if target.revision
        else None,
        paths_sha256=paths_sha256,
        inputs=fingerprint_target_inputs(
            replace(project, directory=inputs.checkout or project.directory),
            inputs.source,
            paths_sha256,
            application,
        ),
        recorded=recording.source if recording else None,
        application=application,
    )


def _build_retrieval(project: Project) -> Retrieval:
    retrieval_config = project.config.retrieval
    if retrieval_config is None:
        return Retrieval()
    corpus = _find_files(project, ("retrieval", "corpus"), retrieval_config.corpus)
    return Retrieval(
        **retrieval_config.model_dump(exclude={"corpus"}),
        corpus_sha256=hash_files(corpus) if corpus else None,
    )


def _build_prompt_refs(project: Project) -> list[PromptRef]:
    files = _find_files(project, ("prompts",), project.config.prompts)
    return [PromptRef(name=file.name, sha256=hash_normalized_file(file.path)) for file in files]


def _build_evaluation(
    request: RunRequest, project: Project, inputs: EvaluationInputs, metric_specs: MetricSpecs
) -> Evaluation:
    suite = project.config.suite
    return Evaluation(
        suite=suite.name,
        mode=request.mode,
        judge_mode=metric_specs.grading.judge_mode if metric_specs.grading else "none",
        suite_version=suite.version,
        suite_sha256=compute_suite_hash((case.id, case.content_hash) for case in inputs.cases),
        suite_from_results=inputs.suite_is_results,
        config_path=project.config_document.file.name,
        config_sha256=hash_text(project.config_document.text),
        policy_path=project.policy_document.file.name,
        shard=request.shard,
        selection=bool(request.selection),
        variant=request.variant,
        stale_labels=find_stale_labels(project, inputs.cases, request.warn),
        metrics=metric_specs.get_required_definitions(),
    )


def _find_files(project: Project, location: tuple[str, ...], patterns: list[str]) -> list[SourceFile]:
    try:
        return project.directory.find_files(patterns, include_hidden=True)
    except MissingFileError as error:
        raise project.build_config_error(location, error.message, error.remedy) from None
