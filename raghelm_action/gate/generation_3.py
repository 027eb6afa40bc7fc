"""The checks that the rules `fixed-3` and `sequential-3` share."""

from raghelm_action.contracts.scorecard import Check
from raghelm_action.gate.answering_models import build_declared_model_checks
from raghelm_action.gate.assessment import AssessFunction, Assessment
from raghelm_action.gate.base_policy import build_baseline_checks
from raghelm_action.gate.builtin_checks import (
    build_coverage_checks,
    build_history_checks,
    build_retry_checks,
    iter_unmet_label_gaps,
)
from raghelm_action.gate.calibration import build_judge_checks
from raghelm_action.gate.edits.checks import build_base_checks
from raghelm_action.gate.edits.known_failures import build_known_failure_checks
from raghelm_action.gate.provenance import build_provenance_checks


def build_builtin_checks(assessment: Assessment, assess: AssessFunction) -> list[Check]:
    """Return the built-in checks, in scorecard order."""
    return [
        *build_baseline_checks(assessment),
        *build_base_checks(assessment, assess),
        *build_provenance_checks(assessment),
        *build_declared_model_checks(assessment.evidence.manifest),
        *build_judge_checks(assessment),
        *build_coverage_checks(assessment, iter_unmet_label_gaps(assessment)),
        *build_known_failure_checks(assessment),
        *build_retry_checks(assessment),
        *build_history_checks(assessment),
    ]
