"""The rule `fixed-3`, of release 1.2.0, for a trial count that was fixed in advance."""

from functools import partial

from raghelm_action.gate.assessment_3 import assess_scores
from raghelm_action.gate.generation_3 import build_builtin_checks
from raghelm_action.gate.rules.interface import Rule

RULE = Rule("fixed-3", assess_scores, partial(build_builtin_checks, assess=assess_scores))
