"""Track the runs at which a gate fell further below its level, to list the commits that cost something."""

from shlex import quote

from raghelm_action.contracts.reference import DegradationStep
from raghelm_action.gate.reference.comparison import LevelPairing, ScoreComparison
from raghelm_action.gate.regression import FLOAT_TOLERANCE
from raghelm_action.metrics.formatting import format_metric_value

_MAX_STEPS = 50


def update_steps(pairing: LevelPairing, comparison: ScoreComparison) -> list[DegradationStep]:
    """Return the level's steps without those that the run has recovered, and with its own if it has one.

    A difference within one standard error counts as neither.
    """
    change, manifest = comparison.test.change, pairing.assessment.evidence.manifest
    estimate, last_accepted = change.trial_variance_estimate, pairing.reference.last_accepted
    margin = FLOAT_TOLERANCE + (estimate.compute_standard_error(change.trial_count) if estimate else 0.0)
    steps: list[DegradationStep] = []
    for step in pairing.level.steps:
        if step.degradation <= change.degradation + margin:
            steps.append(step)
        elif change.degradation > _get_total_degradation(steps) + margin:
            # A partial recovery reduces the cost of this step.
            steps.append(step.model_copy(update={"degradation": change.degradation}))
    if change.degradation > _get_total_degradation(steps) + margin:
        steps.append(
            DegradationStep(
                git_sha=manifest.source_control.head_sha or manifest.source_control.git_sha,
                previous_git_sha=last_accepted.git_sha,
                is_drift=last_accepted.has_same_inputs(manifest),
                degradation=change.degradation,
            )
        )
    return steps[-_MAX_STEPS:]


def describe_steps(pairing: LevelPairing, comparison: ScoreComparison) -> list[str]:
    """Return a line for each step up to the current run, and the command that bisects them."""
    gate, steps, lines = pairing.gate, update_steps(pairing, comparison), []
    for index, step in enumerate(steps):
        cost = format_metric_value(gate.metric, step.degradation - _get_total_degradation(steps[:index]))
        commit, previous_commit = ((sha or "no commit")[:9] for sha in (step.git_sha, step.previous_git_sha))
        if step.is_drift:
            lines.append(f"Drift at {commit} cost {cost}")
        elif commit == previous_commit:
            lines.append(f"Uncommitted changes to {commit} cost {cost}")
        else:
            lines.append(f"{commit} cost {cost}, in the commits after {previous_commit}")
    if good_commit := pairing.level.origin.git_sha:
        lines.append(f"To find a commit: raghelm bisect --good {good_commit[:9]} --gate {quote(gate.name)}")
    return lines


def _get_total_degradation(steps: list[DegradationStep]) -> float:
    return steps[-1].degradation if steps else 0.0
