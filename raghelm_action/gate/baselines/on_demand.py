"""Decide when the base must be measured, and add a live trial of it to a run's evidence."""

from collections.abc import Iterable, Sequence
from copy import replace

from raghelm_action.contracts.base_rules import BaseTrial
from raghelm_action.contracts.case import Case
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.gate.baseline_validity import MAX_COMMITS_BEHIND
from raghelm_action.gate.baselines.acceptance import DecidedRun
from raghelm_action.gate.baselines.selection import BaselineSelection
from raghelm_action.gate.comparison import compare_tables
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.pairing import MIN_PAIRED_FRACTION
from raghelm_action.gate.rules import FIXED_RULE

_ABSOLUTE_CODES = frozenset({"below_min", "above_max"})


def find_measurement_reason[R: DecidedRun](
    selection: BaselineSelection[R],
    description: RunDescription,
    policies: Iterable[Policy | None],
    cases: Sequence[Case],
    commit: str,
    min_trial_count: int,
) -> str | None:
    """Return why `selection` cannot serve the run in `description`, or None if it can.

    `commit` is the one that would be measured instead, with at least `min_trial_count` trials.
    """
    if selection.run is None or selection.ref is None:
        return "it has no recorded baseline"
    manifest, table = selection.run.manifest, selection.run.evidence.table
    if (selection.ref.behind or 0) > MAX_COMMITS_BEHIND:
        return f"the recorded baseline is {selection.ref.behind:,} commits behind it"
    if description.hash_key and manifest.hash_key_id != description.hash_key.id:
        return "the recorded baseline has another hash key"
    definitions = description.eval.metrics
    gates = (gate for policy in filter(None, policies) for gate in policy.gates)
    for metric in sorted(
        definitions.keys() & {gate.metric for gate in gates if gate.max_regression is not None}
    ):
        for name in definitions.keys() & {metric, definitions[metric].source}:
            if not definitions[name].is_comparable_to(manifest.eval.metrics.get(name)):
                return f"the recorded baseline has no comparable {metric} scores"
    if manifest.source_control.git_sha != commit:
        paired_count = len(
            {row[:2] for row in table.cases} & {(case.id, case.content_hash) for case in cases}
        )
        if paired_count < MIN_PAIRED_FRACTION * max(len(cases), len(table.cases)):
            return "the recorded baseline has other cases"
    # Scores that are reused have no variance to estimate.
    is_reusable = description.target.paths_sha256 and description.target.inputs == manifest.target.inputs
    if len(table.trials) == 1 < min_trial_count and not is_reusable:
        return "the recorded baseline has only one pass"
    return None


def find_violated_gate(evidence: Evidence, policy: Policy) -> str | None:
    """Return the id of a gate in `policy` whose `min` or `max` blocks the run in `evidence`, or None."""
    gates = [gate for gate in policy.gates if gate.metric in evidence.manifest.eval.metrics]
    assessment = FIXED_RULE.assess(evidence, policy.model_copy(update={"gates": gates}), evidence.scores)
    checks = (check for check in assessment.gate_checks if check.status == "block")
    return next((check.id for check in checks if _ABSOLUTE_CODES.intersection(check.codes)), None)


def is_blocked_only_by_regressions(evidence: Evidence) -> bool:
    """Return whether `evidence` blocks, and would not if its regressions were inherited from the base."""
    blocking_checks = [check for check in decide(evidence)[0].checks if check.status == "block"]
    return bool(blocking_checks) and all(
        "regressed" in check.codes and _ABSOLUTE_CODES.isdisjoint(check.codes) for check in blocking_checks
    )


def add_base_trial(evidence: Evidence, base_run: Evidence) -> Evidence:
    """Return `evidence` with the first trial of `base_run` as the live trial of its base."""
    assert evidence.base
    pairing, scores = compare_tables(base_run.scores, evidence.scores, ()).pairing, {}
    for metric in {gate.metric: None for gate in evidence.policy.gates if gate.max_regression is not None}:
        column = pairing.baseline.get_columns(pairing.baseline.get_source_metric(metric), drop_errors=True)[0]
        base_rows = map(pairing.get_row_map(metric).get, range(len(evidence.table.cases)))
        scores[metric] = [None if row is None else column[row] for row in base_rows]
    manifest = base_run.manifest
    trial = BaseTrial(run_id=manifest.run_id, git_sha=manifest.source_control.git_sha, scores=scores)
    return replace(evidence, base=evidence.base.model_copy(update={"live_trial": trial}))
