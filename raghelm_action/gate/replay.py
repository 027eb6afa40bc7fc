"""Adapt a sequential rule's trials to the cases that replay found unchanged."""

from copy import replace

from raghelm_action.gate.confirmation import TrialRequest
from raghelm_action.gate.evidence import Evidence


def adapt_trial_to_replay(evidence: Evidence, request: TrialRequest | None) -> TrialRequest | None:
    """Return the trial to run instead of `request`, or None to stop.

    An unchanged case is skipped in a trial that the baseline lacks. It runs in the others, because that is
    free and code can fail on one recorded response only.
    """
    table, baseline, choice = evidence.table, evidence.baseline, evidence.manifest.eval.rule
    unchanged_rows = set[int]().union(*(trial.unchanged for trial in table.trials))
    if not (baseline and choice and unchanged_rows):
        return request
    trial_number, policy = len(table.trials) + 1, evidence.policy
    if trial_number <= min(policy.baseline_passes, policy.confirm_passes):
        # Any run but a pull request's can be the next baseline, which must keep the trials and the variance.
        if (
            evidence.manifest.source_control.head_sha is None
            and trial_number <= len(baseline.table.trials)
            and 2 * len(unchanged_rows) > len(table.cases)
        ):
            return TrialRequest()
        if choice.records_baseline:
            return request
    case_ids = (table.cases[row].id for row in unchanged_rows)
    skipped_ids = frozenset(
        case_id for case_id in case_ids if not baseline.table.has_trace(case_id, trial_number)
    )
    return (
        replace(request, skipped_case_ids=skipped_ids)
        if request and len(skipped_ids) < len(table.cases)
        else None
    )
