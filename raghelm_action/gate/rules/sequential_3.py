"""The rule `sequential-3`, of release 1.2.0, which adds trials while a gate is inconclusive."""

from functools import partial

from raghelm_action.contracts.policy import Policy
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.assessment_3 import assess_scores
from raghelm_action.gate.comparison import Scores
from raghelm_action.gate.confirmation import (
    TrialRequest,
    get_max_compared_trial_count,
    plan_confirmation_trial,
)
from raghelm_action.gate.edits.base_suite import build_base_assessments
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.generation_3 import build_builtin_checks
from raghelm_action.gate.reference.stopping import iter_interim_analyses
from raghelm_action.gate.replay import adapt_trial_to_replay
from raghelm_action.gate.rules.interface import Rule
from raghelm_action.metrics.cache_hits import is_cached_trial


def _assess(evidence: Evidence, policy: Policy, scores: Scores) -> Assessment:
    return assess_scores(evidence, policy, scores, get_max_compared_trial_count(evidence))


def _plan_extra_trial(evidence: Evidence, assessment: Assessment) -> TrialRequest | None:
    # A local target was restarted, and a remote one was sent `no-cache`, so the next trial is cached too.
    if is_cached_trial(evidence.table.trials[-1]):
        return None
    request = plan_confirmation_trial(
        evidence, assessment, _assess, iter_interim_analyses, build_base_assessments
    )
    return adapt_trial_to_replay(evidence, request)


RULE = Rule("sequential-3", _assess, partial(build_builtin_checks, assess=_assess), _plan_extra_trial)
