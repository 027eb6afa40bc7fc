"""The decision rules, one module each. A rule defines which trials run and how their scores are assessed.

Evidence names its rule, and `verify` replays that rule. A released rule must therefore never change, and
neither may the result of a function that it uses: write a new function, and use it in a new rule. Rules do
not import each other.
"""

from collections.abc import Iterable

from raghelm_action.contracts.manifest import RAGRunManifest, RuleChoice
from raghelm_action.contracts.policy import Policy
from raghelm_action.gate.assessment import Assessment
from raghelm_action.gate.confirmation import TrialRequest as TrialRequest
from raghelm_action.gate.evidence import Evidence
from raghelm_action.gate.rules import fixed_1, fixed_2, fixed_3, sequential_2, sequential_3
from raghelm_action.gate.rules.interface import Rule
from raghelm_action.metrics.catalog import parse_pass_k

RULES = {
    rule.name: rule
    for rule in (fixed_1.RULE, fixed_2.RULE, sequential_2.RULE, fixed_3.RULE, sequential_3.RULE)
}
# The rules of new runs.
FIXED_RULE = fixed_3.RULE
SEQUENTIAL_RULE = sequential_3.RULE


def choose_rule(
    policy: Policy, metrics: Iterable[str], *, trial_count: int | None, is_shard: bool, records_baseline: bool
) -> RuleChoice:
    """Return the rule of a new run and its number of preplanned trials.

    An explicit `trial_count` selects the fixed rule. So does `is_shard`, because a shard has too few of the
    cases to decide on confirmation trials. Either way, the run has at least k trials if `metrics` includes a
    `pass^k`.
    """
    required_trial_count = max((parse_pass_k(metric) or 1 for metric in metrics), default=1)
    baseline_trial_count = min(policy.baseline_passes, policy.confirm_passes)
    if trial_count or is_shard:
        return RuleChoice(
            name=FIXED_RULE.name, passes=max(required_trial_count, trial_count or baseline_trial_count)
        )
    min_trial_count = max(required_trial_count, min(2, baseline_trial_count) if records_baseline else 1)
    return RuleChoice(name=SEQUENTIAL_RULE.name, passes=min_trial_count, records_baseline=records_baseline)


def get_max_trial_count(choice: RuleChoice, policy: Policy) -> int:
    """Return the maximum number of trials that the rule in `choice` can run under `policy`."""
    is_sequential = RULES[choice.name].plan_extra_trial is not None
    return max(choice.passes, policy.confirm_passes) if is_sequential else choice.passes


def get_rule(manifest: RAGRunManifest) -> Rule:
    """Return the rule that `manifest` names. Raise KeyError if it is missing or unknown."""
    return RULES[manifest.eval.rule.name if manifest.eval.rule else ""]


def plan_next_trial(evidence: Evidence, assessment: Assessment | None = None) -> TrialRequest | None:
    """Return the trial that the rule requests after those in `evidence`, or None to stop.

    `assessment` is the result of `assess_evidence(evidence)`, if the caller has it.
    """
    choice = evidence.manifest.eval.rule
    if choice and len(evidence.table.trials) < choice.passes:
        return TrialRequest()
    plan_extra_trial = get_rule(evidence.manifest).plan_extra_trial
    return plan_extra_trial(evidence, assessment or assess_evidence(evidence)) if plan_extra_trial else None


def assess_evidence(evidence: Evidence) -> Assessment:
    """Return the assessment of all cases in `evidence`, under its own rule and policy."""
    return get_rule(evidence.manifest).assess(evidence, evidence.policy, evidence.scores)
