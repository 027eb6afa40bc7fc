"""Decide whether a run may serve as a baseline."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from raghelm_action.contracts.manifest import BaselineRef, RAGRunManifest
from raghelm_action.contracts.reference import Reference
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.gate.baselines.reference_update import derive_next_reference
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.pairing import MIN_PAIRED_FRACTION
from raghelm_action.gate.provenance import find_mismatched_revisions

_THRESHOLD_EXCEEDED_CODES = frozenset({"regressed", "inconclusive", "one_pass_baseline"})


# No repr: asyncio calls repr() on a task's result, which would format every score.
@dataclass(frozen=True, repr=False)
class DecidedRun:
    """A run's evidence, and the scorecard that was derived from it."""

    evidence: Evidence
    scorecard: ReadinessScorecard

    @property
    def manifest(self) -> RAGRunManifest:
        return self.evidence.manifest

    @property
    def is_of_commit(self) -> bool:
        """Whether this is a full run of a clean tree."""
        return self.manifest.eval.is_full_run and self.manifest.source_control.dirty is False

    @cached_property
    def invalidity_reason(self) -> str | None:
        """Why this run's scores are not a measurement of its commit, or None."""
        evidence = self.evidence
        # Use the first trial: a later trial may grade nothing, which would hide the judge's errors.
        errored_cases = evidence.scores.build_aggregator(evidence.policy.gates).errors_by_trial[0]
        violations = {
            "its tree had uncommitted changes": self.manifest.source_control.dirty is not False,
            "its target ran another revision": bool(find_mismatched_revisions(evidence)),
            "too many of its cases errored": len(errored_cases)
            > (1 - MIN_PAIRED_FRACTION) * len(evidence.table.cases),
        }
        return next((reason for reason, applies in violations.items() if applies), None)

    @cached_property
    def rejection_reason(self) -> str | None:
        """Why this run is not accepted evidence, or None."""
        if not self.manifest.eval.is_full_run:
            return "it is not a run of the target on the whole suite"
        decision = self.scorecard.decision
        return self.invalidity_reason or (None if decision == "ship" else f"its decision was {decision}")

    @cached_property
    def next_reference(self) -> Reference | None:
        """The reference that this run passes on to later runs."""
        return derive_next_reference(self.evidence, self.scorecard, is_accepted=self.rejection_reason is None)

    def to_baseline(self) -> Baseline:
        return Baseline(self.manifest, self.evidence.table)

    def to_baseline_ref(self, role: Literal["gate", "release", "drift"] = "gate") -> BaselineRef:
        return BaselineRef(
            run_id=self.manifest.run_id,
            git_sha=self.manifest.source_control.git_sha,
            release_candidate=self.manifest.release_candidate,
            role=role,
            accepted=self.rejection_reason is None,
        )


def is_valid_production_baseline(scorecard: ReadinessScorecard) -> bool:
    """Return whether a later run of the version that Production serves may replace its promotion's evidence.

    A run below a `min` threshold may, since that can be the defect that the next version fixes. A failed run
    with errors or a regression may not, so that an outage cannot lower the baseline.
    """
    has_regressed = any(_THRESHOLD_EXCEEDED_CODES.intersection(check.codes) for check in scorecard.checks)
    return scorecard.decision == "ship" or not (scorecard.cases.errored or has_regressed)
