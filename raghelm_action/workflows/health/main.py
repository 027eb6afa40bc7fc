"""Runs every check of a suite's health."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

from raghelm_action.metrics.formatting import format_count
from raghelm_action.project.loading import load_project, resolve_config_directory
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.cases import open_dataset
from raghelm_action.workflows.health.corpus import check_corpus
from raghelm_action.workflows.health.expectations import check_expectations
from raghelm_action.workflows.health.findings import FindingKind, SuiteHealth
from raghelm_action.workflows.health.outcomes import OutcomeHistory
from raghelm_action.workflows.health.runs import iter_recent_runs


def check_suite_health(config: Path, warn: Callable[[str], None]) -> SuiteHealth:
    """Return the findings for the suite of `config`, sorted by kind. `warn` receives its unused parts."""
    project = load_project(resolve_config_directory(config)[0], config.name)
    cases, not_checked = open_dataset(project).load_cases(warn), list[str]()
    history = OutcomeHistory(cases, project.policy)
    for bundle in iter_recent_runs(project, config, cases, not_checked.append):
        history.add_run(bundle)
    history.add_replayed_outcomes()
    if unscored_count := history.count_unscored_cases():
        not_checked.append(
            f"Failures and flakiness of {format_count(unscored_count, 'case')}: no recent full run scored "
            "their current content. Run `raghelm run --passes 3`."
        )
    findings = [
        *check_expectations(project, cases),
        *check_corpus(project, cases, not_checked.append),
        *history.iter_findings(),
    ]
    findings.sort(key=lambda finding: get_args(FindingKind).index(finding.kind))
    secrets = Secrets()
    for finding in findings:
        finding.reason = secrets.mask(finding.reason)
    return SuiteHealth(len(cases), history.run_ids, findings, not_checked)
