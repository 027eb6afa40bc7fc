"""`raghelm merge`: merges shards into the bundle that an unsharded run would have written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace
from pathlib import Path

from raghelm_action.contracts.case import compute_suite_hash
from raghelm_action.contracts.errors import RefusalError
from raghelm_action.contracts.manifest import History, merge_judge_parameters
from raghelm_action.contracts.providers import merge_provider_activity
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.run_state import PrivateRun, RunState
from raghelm_action.evidence.writer import check_output_directory
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.derive import derive_bundle


def merge_shards(paths: Sequence[Path], output_directory: Path) -> Bundle:
    check_output_directory(output_directory)
    shards = [open_bundle(path) for path in paths]
    if errors := [*_iter_mismatch_errors(shards), *_iter_completeness_errors(shards)]:
        hint = "Run every shard once, on one commit and config, and pass them all."
        raise RefusalError("these shards do not form one complete run", errors, hint)
    shards.sort(key=lambda shard: shard.manifest.eval.shard.index if shard.manifest.eval.shard else 0)
    manifest = shards[0].manifest
    metrics = {
        name: definition for shard in shards for name, definition in shard.manifest.eval.metrics.items()
    }
    update = {
        "shard": None,
        "metrics": metrics,
        "resumed": any(shard.manifest.eval.resumed for shard in shards),
        "judge_parameters": merge_judge_parameters(
            *(shard.manifest.eval.judge_parameters for shard in shards)
        ),
    }
    evaluation = manifest.eval.model_copy(update=update)
    source = max(
        (shard.manifest.source_control for shard in shards),
        key=lambda source_control: bool(source_control.dirty),
    )
    evidence = replace(
        shards[0].evidence,
        manifest=manifest.model_copy(
            update={
                "eval": evaluation,
                "source_control": source,
                "history": _merge_histories(shards),
                "providers": merge_provider_activity(
                    [activity for shard in shards if (activity := shard.manifest.providers)]
                ),
            }
        ),
        approvals=(),
    )
    # The merged evidence takes the creation time of the oldest shard.
    bundle = derive_bundle(
        shards, evidence, output_directory, min(shard.manifest.created_at for shard in shards)
    )
    _register_baseline_candidate(bundle)
    return bundle


def _merge_histories(shards: Sequence[Bundle]) -> History | None:
    """Merge the failure histories of `shards`.

    A re-run shard may record a failure that older shards do not.
    """
    histories = [history for shard in shards if (history := shard.manifest.history)]
    if not histories:
        return None
    return History(
        failed_run=next((history.failed_run for history in histories if history.failed_run), None),
        failed_gates=sorted({gate for history in histories for gate in history.failed_gates}),
        missing_release=histories[0].missing_release,
        missing_reference=histories[0].missing_reference,
    )


def _register_baseline_candidate(bundle: Bundle) -> None:
    manifest, repository = bundle.manifest, Repository.discover(Path.cwd())
    if repository and (config := repository.root / (manifest.eval.config_path or "")).is_file():
        state = RunState(
            run_id=manifest.run_id,
            created_at=manifest.created_at,
            config=config.name,
            bundle=str(bundle.path),
        )
        PrivateRun.create(config.parent, state)


def _get_shared_attributes(shard: Bundle) -> dict[str, object]:
    """Return the attributes of `shard` that must be equal in all shards of a run, by display name."""
    manifest, evidence = shard.manifest, shard.evidence
    return {
        "commit": manifest.source_control.model_dump(exclude={"dirty"}),
        "hash key (set `suite.salt`)": manifest.hash_key_id,
        "mode": manifest.mode,
        "release candidate": manifest.release_candidate,
        # Each machine may have its own HMAC key, so `inputs` is not compared by equality.
        "target": (
            manifest.target.model_dump(exclude={"inputs"}),
            manifest.models,
            manifest.retrieval,
            manifest.prompts,
        ),
        "config": (manifest.eval.config_path, manifest.eval.config_sha256),
        "suite": manifest.eval.suite_sha256,
        "policy": evidence.policy,
        "judge or scorer": (
            [manifest.eval.metrics.get(m) for m in evidence.policy.metrics],
            evidence.calibrations,
        ),
        "number of passes": manifest.eval.passes,
        "number of shards": manifest.eval.shard and manifest.eval.shard.count,
        "base": evidence.base and evidence.base.model_dump(exclude={"baseline_problems"}),
        # Another run may be accepted between two shards of a push. The merge takes the first shard's.
        "baseline": manifest.baseline if evidence.enforces_regression_gates else None,
    }


def _iter_mismatch_errors(shards: Sequence[Bundle]) -> Iterator[str]:
    expected_attributes = _get_shared_attributes(shards[0])
    expected_inputs = shards[0].manifest.target.inputs
    for shard in shards[1:]:
        differing_names = [
            name
            for name, value in _get_shared_attributes(shard).items()
            if value != expected_attributes[name]
        ]
        if expected_inputs and expected_inputs.has_different_variables(shard.manifest.target.inputs):
            differing_names.append("environment variables")
        if differing_names:
            yield f"{shard.path} and {shards[0].path} differ in their {', '.join(differing_names)}"


def _iter_completeness_errors(shards: Sequence[Bundle]) -> Iterator[str]:
    if unsharded_paths := [str(shard.path) for shard in shards if not shard.manifest.eval.shard]:
        yield f"{format_truncated_list(unsharded_paths)} is not a shard"
        return
    shard_specs = [shard_spec for shard in shards if (shard_spec := shard.manifest.eval.shard)]
    index_counts = Counter(shard_spec.index for shard_spec in shard_specs)
    missing = [str(index) for index in range(1, shard_specs[0].count + 1) if index not in index_counts]
    duplicated = [str(index) for index, occurrence_count in index_counts.items() if occurrence_count > 1]
    cases = [(case.id, case.content_hash) for shard in shards for case in shard.evidence.table.cases]
    if missing:
        yield f"shard {format_truncated_list(missing)} of {shard_specs[0].count} is missing"
    if duplicated:
        yield f"shard {format_truncated_list(duplicated)} is given more than once"
    if not missing and not duplicated and compute_suite_hash(cases) != shards[0].manifest.eval.suite_sha256:
        yield "together the shards do not contain each case of the suite exactly once"
