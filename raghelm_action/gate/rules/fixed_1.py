"""The rule `fixed-1`, of release 1.0.0. It must not change.

That release chose its confirmation trials by a rule that its evidence does not record, so the trials are
assessed as a fixed sample.
"""

from functools import partial

from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.base_policy import (
    build_base_policy_checks,
    build_baseline_checks,
    build_guarded_change_checks,
)
from raghelm_action.gate.calibration import build_judge_checks
from raghelm_action.gate.comparison import ComparisonMethod, Scores
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.fixed_sample import run_holm_tests
from raghelm_action.gate.gate_checks import build_gate_check
from raghelm_action.gate.policy_diff import list_guarded_changes
from raghelm_action.gate.power import compute_min_significant_effect
from raghelm_action.gate.provenance import build_provenance_checks
from raghelm_action.gate.regression import classify_regression
from raghelm_action.gate.rules.interface import Rule
from raghelm_action.gate.variance import estimate_pooled_variance


def _assess(evidence: Evidence, policy: Policy, scores: Scores) -> Assessment:
    """Return the assessment of `scores` under `policy`, by t-tests with Holm's correction."""
    method = ComparisonMethod(
        estimate_variance=estimate_pooled_variance,
        run_significance_tests=partial(run_holm_tests, max_trial_count=policy.confirm_passes),
        classify_regression=classify_regression,
        compute_min_detectable_effect=compute_min_significant_effect,
    )
    return Assessment(evidence, policy, scores, method, build_gate_check)


def _build_builtin_checks(assessment: Assessment) -> list[Check]:
    """Return the built-in checks, in scorecard order."""
    return [
        *build_baseline_checks(assessment),
        *build_guarded_change_checks(assessment, list_guarded_changes),
        *build_base_policy_checks(assessment, _assess),
        *build_provenance_checks(assessment),
        *build_judge_checks(assessment),
    ]


RULE = Rule("fixed-1", _assess, _build_builtin_checks, max_tag_count=None)
