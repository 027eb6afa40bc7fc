"""The type that each rule module implements."""

from collections.abc import Callable

from msgspec import Struct

from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.assessment import AssessFunction, Assessment
from raghelm_action.gate.confirmation import TrialRequest
from raghelm_action.gate.evidence import Evidence


class Rule(Struct, frozen=True):
    """The checks that give a verdict, and the stopping rule that decides which trials run."""

    # The name under which evidence records the rule.
    name: str
    assess: AssessFunction
    # Returns the built-in checks, which follow the policy's checks in the scorecard.
    build_builtin_checks: Callable[[Assessment], list[Check]]
    # None for a fixed sample size. Otherwise it is called after the preplanned trials and after each extra
    # trial, with the evidence and its assessment, and returns None to stop. It must not read values that are
    # final only at the end of a run: `dirty`, `eval.passes` and ungated metrics.
    plan_extra_trial: Callable[[Evidence, Assessment], TrialRequest | None] | None = None
    # The summary reports metrics for at most this many tags, those with the most cases. None is unlimited.
    max_tag_count: int | None = 1000
