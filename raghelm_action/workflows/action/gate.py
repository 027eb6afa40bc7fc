"""The `gate` and `merge` tasks: get the evidence, apply approvals, publish the verdict."""

from functools import partial
from pathlib import Path

from raghelm_action.contracts.errors import InputError
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.github import artifacts
from raghelm_action.github.environment import install_target_dependencies
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.workflows.action.answers import list_fetch_advice, upload_text, write_answers_to_summary
from raghelm_action.workflows.action.approval import find_approvals
from raghelm_action.workflows.action.artifact_upload import persist_judge_cache, run_resumably
from raghelm_action.workflows.action.baseline import build_baseline_source
from raghelm_action.workflows.action.checkout import (
    Checkout,
    fetch_base,
    open_checkout,
    reject_privileged_fork_run,
)
from raghelm_action.workflows.action.hash_key import fetch_commit_secret, fetch_hash_key
from raghelm_action.workflows.action.previous_failures import find_previous_failure
from raghelm_action.workflows.action.previous_runs import find_reusable_evidence
from raghelm_action.workflows.action.publish import post_status, publish_shard, publish_verdict
from raghelm_action.workflows.action.recordings import fetch_recording, upload_recording
from raghelm_action.workflows.action.release import (
    attach_to_release,
    iter_previous_releases,
    iter_unrecorded_release_tags,
)
from raghelm_action.workflows.action.step import Step, log_message, log_warning
from raghelm_action.workflows.action.stored_evidence import get_job_metadata
from raghelm_action.workflows.action.target_setup import fetch_merge_base, set_up_checkout
from raghelm_action.workflows.derive import recompute_verdict
from raghelm_action.workflows.merge import merge_shards
from raghelm_action.workflows.run.request import RunRequest


def run_gate_task(step: Step) -> int:
    inputs = step.inputs
    if inputs.shard and inputs.task == "merge":
        raise InputError("a merge takes no `shard`", "Remove that input from the merging step.")
    reject_privileged_fork_run(step.event)
    # If the job is killed, a previous success status must not remain.
    post_status(step, "pending", "Evaluating")
    if not step.event.name:
        log_warning("There is no GitHub event, and so no base: only the absolute gates apply.")
    # Reusing stored evidence needs no test merge, which a merged or conflicting pull request lacks.
    stored_bundle = find_reusable_evidence(step)
    if inputs.shard:
        publish_shard(step, None if stored_bundle else _evaluate_checkout(step, open_checkout(step)))
        return 0
    bundle = stored_bundle or (_merge_shard_artifacts if inputs.task == "merge" else _evaluate_checkout)(
        step, open_checkout(step)
    )
    approvals, advice = find_approvals(step, bundle)
    if stored_bundle or approvals:
        bundle = recompute_verdict(bundle, approvals, step.generate_bundle_path())
    advice = advice if bundle.scorecard.decision == "review" else []
    publish_verdict(step, bundle, [*list_fetch_advice(step, bundle), *advice])
    write_answers_to_summary(step, bundle, has_local_text=not stored_bundle and inputs.task == "gate")
    attach_to_release(step, bundle)
    return bundle.exit_code


def _evaluate_checkout(step: Step, checkout: Checkout) -> Bundle:
    inputs, event = step.inputs, step.event
    fetch_base(step, checkout)
    baseline_source, ancestry = build_baseline_source(step, checkout)
    fetch_merge_base(step, checkout, ancestry)
    request = RunRequest(
        config=step.config_path,
        mode=step.mode,
        release_candidate=inputs.release_candidate or event.tag,
        base=checkout.base,
        baseline=event.workspace / inputs.baseline if inputs.baseline else None,
        releases=iter_previous_releases(step, checkout.commit),
        iter_release_tags=partial(iter_unrecorded_release_tags, step, checkout.commit),
        previous_failed_run=find_previous_failure(step),
        passes=inputs.passes,
        records_baseline=event.records_baseline,
        shard=inputs.shard,
        repository=event.repository or None,
        head_sha=event.pull.head_sha if event.pull else None,
        ancestry=ancestry,
        hash_key=fetch_hash_key(step, checkout),
        fetch_commit_secret=partial(fetch_commit_secret, step),
        baseline_source=baseline_source,
        recording_source=partial(fetch_recording, step),
        no_replay_reason="scheduled" if event.name in ("schedule", "workflow_dispatch") else None,
        install_command=inputs.install,
        rebuild_target=partial(set_up_checkout, step),
        ci=get_job_metadata(step) | {"event": event.name, "run_url": event.get_run_url()},
        warn=log_message,
    )
    with (
        install_target_dependencies(inputs.install, event.workspace, step.temp_directory),
        persist_judge_cache(step, checkout.repository),
    ):
        set_up_checkout(step)
        bundle = run_resumably(step, request)
    upload_text(step, bundle)
    upload_recording(step, bundle)
    if event.records_baseline and bundle.manifest.source_control.dirty:
        changed_files = format_truncated_list(checkout.repository.list_changed_files())
        log_warning(
            f"This run cannot be a baseline, since the job changed {changed_files}. "
            "Have git ignore what it builds."
        )
    return bundle


def _merge_shard_artifacts(step: Step, checkout: Checkout) -> Bundle:
    shard_directories = _fetch_shard_directories(step)
    if not shard_directories:
        hint = "Re-run all jobs, or see why the shard jobs failed. They need this step's `config` and `name`."
        if step.event.is_enterprise_server:
            hint += (
                " Enterprise Server lists a run's artifacts only after it ends: "
                "fetch them with actions/download-artifact, and give that directory as `bundle`."
            )
        raise InputError("this run has uploaded no shard", hint)
    bundle = merge_shards(shard_directories, step.generate_bundle_path())
    manifest = bundle.manifest
    if (manifest.source_control.git_sha, manifest.mode) != (checkout.commit, step.mode):
        message = f"the shards are not {step.mode} evidence of {checkout.commit[:7]}"
        raise InputError(message, "Give their jobs and this one the same checkout and `mode`.")
    return bundle


def _fetch_shard_directories(step: Step) -> list[Path]:
    prefix = step.get_shard_artifact_prefix()
    if step.inputs.bundle:
        return sorted((step.event.workspace / step.inputs.bundle).glob(f"{prefix}*"))
    run_artifacts = artifacts.get_run_artifacts(step.client, step.event.run_id).values()
    return [
        artifacts.fetch_artifact(step.client, artifact, step.temp_directory)
        for artifact in run_artifacts
        if artifact.name.startswith(prefix)
    ]
