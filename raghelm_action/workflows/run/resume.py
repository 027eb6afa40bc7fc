"""Creates a run's private directory, or resumes an unfinished run whose inputs are unchanged."""

import os
from copy import replace
from pathlib import Path

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.hash_key import KEY_BYTES
from raghelm_action.evidence.run_state import PrivateRun, RunState
from raghelm_action.workflows.run.plan import Plan

_VARIABLES, _VARIABLES_KEY = "target's variables", "key of the variables"


class CannotResumeError(InputError):
    """An input of the unfinished run has changed since it started."""


def open_private_run(plan: Plan, config_name: str, *, resume: bool) -> tuple[Plan, PrivateRun]:
    """Create the private state for `plan`, or with `resume` reopen the latest unfinished run.

    Also return the plan to execute. On resume, it has the run id and creation time of the unfinished run.
    """
    config_directory, shard = plan.config_directory, plan.description.eval.shard
    state = RunState(
        run_id=plan.run_id,
        created_at=plan.created_at,
        config=config_name,
        shard=f"{shard.index}/{shard.count}" if shard else None,
        dirty=bool(plan.description.source_control.dirty),
        fingerprints=_compute_fingerprints(plan),
        hash_key=plan.hash_key.secret.hex(),
        text_salt=os.urandom(KEY_BYTES).hex(),
    )
    if not resume:
        return plan, PrivateRun.create(config_directory, state)
    if (latest_run := find_unfinished_run(config_directory, config_name, state.shard)) is None:
        plan.warn("There is no unfinished run to resume, so a new run starts.")
        return plan, PrivateRun.create(config_directory, state)
    if changed_inputs := _list_changed_inputs(latest_run.state.fingerprints, state.fingerprints):
        message = (
            f"run {latest_run.state.run_id} cannot resume: the {' and the '.join(changed_inputs)} changed"
        )
        raise CannotResumeError(message, "Undo the change, or run without --resume.")
    # A state that was restored from a CI artifact has no key.
    latest_run.state.hash_key = state.hash_key
    run_id, created_at = latest_run.state.run_id, latest_run.state.created_at
    return replace(plan, run_id=run_id, created_at=created_at, is_resumed=True), latest_run


def find_unfinished_run(config_directory: Path, config_name: str, shard: str | None) -> PrivateRun | None:
    """Return the latest run of `config_name` and `shard`, or None if there is none or it has finished."""
    runs = PrivateRun.list_runs(config_directory)
    run = next((run for run in runs if (run.state.config, run.state.shard) == (config_name, shard)), None)
    return None if run is None or run.state.bundle else run


def has_baseline(run: PrivateRun, baseline_run_id: str) -> bool:
    """Return whether `run` started with the baseline `baseline_run_id`."""
    return run.state.fingerprints.get("baseline") == hash_text(repr(baseline_run_id))


def _list_changed_inputs(previous: dict[str, str], current: dict[str, str]) -> list[str]:
    # The HMACs of variables are comparable only under one key, and a CI runner without a secret has its own.
    has_same_key = previous.get(_VARIABLES_KEY) == current[_VARIABLES_KEY]
    skipped_names = (_VARIABLES_KEY,) if has_same_key else (_VARIABLES_KEY, _VARIABLES)
    return [
        name for name, value in current.items() if name not in skipped_names and previous.get(name) != value
    ]


def _compute_fingerprints(plan: Plan) -> dict[str, str]:
    description = plan.description
    target, evaluation = description.target, description.eval
    inputs: dict[str, object] = {
        "code": (
            description.source_control.git_sha,
            description.source_control.changes_sha256,
            target.paths_sha256,
            target.revision,
            target.application,
        ),
        "prompt or corpus": (description.prompts, description.retrieval.corpus_sha256),
        "config": evaluation.config_sha256,
        _VARIABLES: target.inputs and target.inputs.variables_hmac,
        _VARIABLES_KEY: target.inputs and target.inputs.key_id,
        "policy or judge": (plan.policy_text, evaluation.metrics),
        "suite": (
            evaluation.suite_sha256,
            [(case.tags, case.file, case.line, case.known_failure) for case in plan.cases],
        ),
        "result file": target.recorded,
        "mode": description.mode,
        "number of passes": plan.rule,
        "baseline": plan.baseline_ref and plan.baseline_ref.run_id,
        "reference": plan.reference and plan.reference.last_accepted.run_id,
        "base": plan.base and plan.base.cases,
        "variant": evaluation.variant,
    }
    return {name: hash_text(repr(value)) for name, value in inputs.items()}
