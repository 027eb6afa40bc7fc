"""The assessment that the rules `fixed-3` and `sequential-3` share."""

from copy import replace

from raghelm_action.contracts.policy import Policy
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.comparison import Scores
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.method_3 import build_comparison_method
from raghelm_action.gate.method_upgrades import upgrade_evidence
from raghelm_action.gate.reference.assessment import ReferenceAssessment
from raghelm_action.metrics.cache_hits import exclude_cache_hits


def assess_scores(
    evidence: Evidence, policy: Policy, scores: Scores, max_trial_count: int | None = None
) -> Assessment:
    """Return the assessment of `scores` under `policy`. `max_trial_count` is None for a fixed trial count."""
    if baseline := evidence.baseline:
        evidence = replace(evidence, baseline=replace(baseline, table=exclude_cache_hits(baseline.table)))
    scores = replace(scores, table=exclude_cache_hits(scores.table))
    evidence, method = upgrade_evidence(evidence, scores, build_comparison_method(max_trial_count))
    return ReferenceAssessment(evidence, policy, scores, method)
