"""The rule `sequential-2`, of release 1.1.0, which adds trials while a gate is inconclusive.

It must not change.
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
from raghelm_action.gate.builtin_checks import build_coverage_checks, build_history_checks, build_retry_checks
from raghelm_action.gate.calibration import build_judge_checks
from raghelm_action.gate.comparison import ComparisonMethod, Scores
from raghelm_action.gate.confirmation import (
    get_max_compared_trial_count,
    iter_unwaived_analyses,
    plan_confirmation_trial,
)
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.gate_checks import build_gate_check
from raghelm_action.gate.policy_diff import list_guarded_changes
from raghelm_action.gate.provenance import build_provenance_checks
from raghelm_action.gate.regression import classify_regression_strictly
from raghelm_action.gate.rules.interface import Rule
from raghelm_action.gate.sequential import (
    compute_sequential_min_detectable_effect,
    run_sequential_tests,
)
from raghelm_action.gate.variance import estimate_unpooled_variance


def _assess(evidence: Evidence, policy: Policy, scores: Scores) -> Assessment:
    """Return the assessment of `scores` under `policy`, by group sequential tests."""
    method = ComparisonMethod(
        estimate_variance=estimate_unpooled_variance,
        run_significance_tests=partial(
            run_sequential_tests, max_trial_count=get_max_compared_trial_count(evidence)
        ),
        classify_regression=classify_regression_strictly,
        compute_min_detectable_effect=compute_sequential_min_detectable_effect,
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
        *build_coverage_checks(assessment),
        *build_retry_checks(assessment),
        *build_history_checks(assessment),
    ]


RULE = Rule(
    "sequential-2",
    _assess,
    _build_builtin_checks,
    partial(plan_confirmation_trial, assess=_assess, analyze=iter_unwaived_analyses),
)
