"""Find the gates that previous runs of a commit failed, so that a re-run cannot clear them by chance."""

from collections.abc import Iterable

from raghelm_action.contracts.manifest import History, RAGRunManifest
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.gate.baseline_validity import is_quality_metric, list_failed_quality_gates
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.baselines.query import BaselineQuery


def build_failure_history(
    query: BaselineQuery, unshipped_runs: Iterable[DecidedRun], baseline: DecidedRun | None
) -> History:
    """Return the quality gates that `unshipped_runs` failed with the same inputs and gates as `query`.

    If there are none, `query.previous_failed_run` counts as a failure of every quality gate.
    """
    gates, first_failed_run, all_failed_gates = query.policy.gates, None, set[str]()
    for run in unshipped_runs:
        has_same_inputs = _get_input_fingerprint(run.manifest) == _get_input_fingerprint(query.description)
        if not (has_same_inputs and run.evidence.policy.gates == gates):
            continue
        include_inconclusive = not _has_more_trials(query, baseline, run)
        if failed_gates := list_failed_quality_gates(
            run.manifest, run.scorecard, include_inconclusive=include_inconclusive
        ):
            first_failed_run = first_failed_run or f"run {run.manifest.run_id}"
            all_failed_gates.update(failed_gates)
    if query.previous_failed_run and not first_failed_run:
        metrics = query.description.eval.metrics
        gate_names = [gate.name for gate in gates if is_quality_metric(gate.metric, metrics.get(gate.metric))]
        return History(failed_run=query.previous_failed_run, failed_gates=gate_names)
    return History(failed_run=first_failed_run, failed_gates=sorted(all_failed_gates))


def _has_more_trials(query: BaselineQuery, baseline: DecidedRun | None, previous_run: DecidedRun) -> bool:
    """Return whether `query` has more trials than `previous_run`, or `baseline` more than its baseline.

    More trials can resolve a result that was inconclusive in `previous_run`.
    """
    previous_baseline = previous_run.evidence.baseline
    return (query.trial_count or 0) > previous_run.manifest.eval.passes or bool(
        baseline
        and previous_baseline
        and baseline.manifest.eval.passes > previous_baseline.manifest.eval.passes
    )


def _get_input_fingerprint(run: RAGRunManifest | RunDescription) -> tuple[object, ...]:
    """Return a tuple that identifies the code, config and cases that the run evaluated."""
    source, evaluation = run.source_control, run.eval
    code = source.head_sha or source.git_sha, source.changes_sha256, run.target.application
    return *code, evaluation.config_sha256, evaluation.suite_sha256
