"""Lists the cases of a stored run, beyond those that its scorecard has."""

from contextlib import suppress

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.contracts.scorecard import Diagnosis
from raghelm_action.gate.diagnosis import MAX_LISTED_CASES, diagnose
from raghelm_action.gate.rules import FIXED_RULE, assess_evidence
from raghelm_action.observability.runs import StoredRun
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.workflows.compare import replace_baseline
from raghelm_action.workflows.store import open_stored_bundle

# Comparing two runs verifies both again, which is too slow for a run's page above this trace count.
_MAX_COMPARED_TRACES = 10_000


def can_pair_cases(*runs: StoredRun) -> bool:
    """Return whether `runs` are verified bundles whose cases can be paired without the repository."""
    key_ids = {run.manifest and run.manifest.hash_key_id for run in runs}
    return len(key_ids) == 1 and all(run.verified for run in runs)


def diagnose_stored_run(
    store: EvidenceStore, run: StoredRun, previous_run: StoredRun | None, max_cases: int
) -> Diagnosis:
    """Return the diagnosis of `run` against `previous_run` or its baseline, with `max_cases` per list."""
    with open_stored_bundle(store, run.run_id) as bundle:
        if previous_run is None:
            return diagnose(assess_evidence(bundle.evidence), max_cases)
        with open_stored_bundle(store, previous_run.run_id) as previous_bundle:
            evidence = replace_baseline(previous_bundle, bundle)
            return diagnose(FIXED_RULE.assess(evidence, evidence.policy, evidence.scores), max_cases)


def diagnose_changed_cases(store: EvidenceStore, previous_run: StoredRun, run: StoredRun) -> Diagnosis | None:
    """Return the diagnosis of `run` against `previous_run`, or None if they are too large or do not pair."""
    trace_count = sum(entry.scorecard.cases.total * entry.scorecard.passes for entry in (previous_run, run))
    if trace_count <= _MAX_COMPARED_TRACES and can_pair_cases(previous_run, run):
        with suppress(RaghelmError):
            return diagnose_stored_run(store, run, previous_run, MAX_LISTED_CASES)
    return None
