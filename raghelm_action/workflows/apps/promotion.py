"""`raghelm app promote`: Production accepts only evaluated content, and pins it by hash."""

import tempfile
from collections.abc import Collection, Iterator
from copy import replace
from datetime import UTC, datetime
from pathlib import Path

from raghelm_action.apps import registry
from raghelm_action.apps.resolution import Resolution, resolve_components
from raghelm_action.contracts.application import AliasChange, PromotionEvidence
from raghelm_action.contracts.errors import EvidenceError, InputError, RefusalError
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.types import RELEASE_MODES
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.reader import was_decided_under
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import read_yaml
from raghelm_action.gate.baselines.ranking import is_worse, select_best_run
from raghelm_action.gate.calibration import list_judge_rejection_reasons
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.observability.store import EvidenceStore
from raghelm_action.observability.target_status import NOT_EVALUATED, get_target_status
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.apps.production_baseline import (
    get_evaluated_hashes,
    iter_production_runs,
    load_comparable_runs,
)
from raghelm_action.workflows.apps.registry import get_production_move
from raghelm_action.workflows.store import open_stored_bundle
from raghelm_action.workflows.verify import check_age_violations


def promote_version(
    store: EvidenceStore,
    name: str,
    alias: str,
    reference: str,
    actor: str,
    displayed_hashes: Collection[str] | None = None,
) -> tuple[AliasChange, list[str]]:
    """Move `alias` to `reference`, and return the move with warnings for the operator.

    `displayed_hashes` has the hashes of the components that the operator saw; any other component is refused.
    Raises RefusalError with every reason.
    """
    target_alias = registry.parse_alias(alias)
    # Use one transaction, so that no run, label or other promotion is written between the checks and the
    # move.
    with store.database.write() as connection:
        version = registry.find_version(connection, name, reference.removeprefix(f"{name}@"))
        resolution = resolve_components(store.database, version.manifest, None)
        reasons = [
            f"it would serve the {component}, which is not the one shown"
            for component in resolution.components.values()
            if displayed_hashes is not None and component.sha256 not in displayed_hashes
        ]
        numbered_reference = f"{name}@{version.number}"
        hints = [f"Open {numbered_reference} to see its current parts."] if reasons else []
        if target_alias == "Production":
            violations, evidence = _check_production_requirements(store, resolution)
            if violations:
                reasons += violations
                hints.append(
                    f"Fix each, commit, and run `raghelm run --mode staging` on `app: {numbered_reference}`."
                )
        if reasons:
            raise RefusalError(f"{version} cannot go to {target_alias}", reasons, " ".join(hints))
        if target_alias != "Production":
            move = registry.move_alias(connection, name, target_alias, actor, version_id=version.version_id)
            # An encoder is recorded on first use, which has not happened yet.
            failures = [failure for failure in resolution.failures if failure.code != "encoder_unresolved"]
            return move, [f"It cannot answer yet: {failure.message}." for failure in failures]
        move = registry.move_alias(
            connection,
            name,
            target_alias,
            actor,
            version_id=version.version_id,
            pins=resolution.hashes,
            evidence=evidence,
        )
    return move, [
        f"{backing.suite} shipped with {gate} waived." for backing in evidence for gate in backing.waived
    ]


def _check_production_requirements(
    store: EvidenceStore, resolution: Resolution
) -> tuple[list[str], list[PromotionEvidence]]:
    """Return the reasons to refuse `resolution` for Production, and the evidence for its suites."""
    manifest, now = resolution.manifest, datetime.now(UTC)
    reasons, evidence = [failure.message for failure in resolution.failures], []
    if manifest.guardrail.mode == "off":
        reasons.append("its guardrail mode is off")
    suites = manifest.eval.suites if manifest.eval else []
    if not suites:
        reasons.append("it declares no `eval.suites`, so nothing shows that it works")
    for suite in dict.fromkeys(suites):
        suite_name, _, suite_version = suite.rpartition("@")
        run_filter = RunFilter(
            application_version=manifest.version_id, suite=suite_name, suite_version=suite_version
        )
        latest_run = store.get_latest_run(run_filter)
        if latest_run is None:
            reasons.append(
                f"{suite} has no result for this version{_describe_suite_mismatch(store, run_filter, suites)}"
            )
            continue
        try:
            if not latest_run.verified:
                raise EvidenceError(
                    latest_run.run_id,
                    latest_run.integrity_errors or ["it was not stored as a verified bundle"],
                )
            with open_stored_bundle(store, latest_run.run_id) as bundle:
                evidence.append(_build_backing(suite, bundle))
                violations = [
                    *_find_evidence_violations(bundle, now),
                    *_find_component_mismatches(latest_run, resolution),
                    *_find_baseline_violations(store, bundle, resolution),
                ]
        except EvidenceError as error:
            violations = [f"it fails verification: {reason}" for reason in error.reasons]
        reasons += [f"{suite}, latest run {latest_run.run_id}: {violation}" for violation in violations]
        failures = _find_unresolved_failures(store, run_filter, resolution, latest_run, now)
        reasons += [f"{suite}: {failure}" for failure in failures]
    return reasons, evidence


def _describe_suite_mismatch(store: EvidenceStore, run_filter: RunFilter, declared_suites: list[str]) -> str:
    """Return a message suffix that names the suite of the version's last run, if it is not declared.

    The usual cause of a missing result is a config that names its suite differently.
    """
    run = store.get_latest_run(RunFilter(application_version=run_filter.application_version))
    if run is None or run.manifest is None:
        return ""
    name, version = run.manifest.eval.suite, run.manifest.eval.suite_version
    if f"{name}@{version}" in declared_suites:
        return ""
    return f"; its last run had `suite.name` {name} and " + (
        f"`suite.version` {version}" if version else "no `suite.version`"
    )


def _build_backing(suite: str, bundle: Bundle) -> PromotionEvidence:
    scorecard = bundle.scorecard
    return PromotionEvidence(
        suite=suite,
        run_id=scorecard.run_id,
        manifest_sha256=bundle.manifest_sha256,
        git_sha=bundle.manifest.source_control.git_sha,
        policy=f"{scorecard.policy_id}@{scorecard.policy_version}",
        waived=_list_waived_check_ids(bundle),
    )


def _list_waived_check_ids(bundle: Bundle) -> list[str]:
    return [check.id for check in bundle.scorecard.checks if check.status == "waived"]


def _find_evidence_violations(bundle: Bundle, now: datetime) -> list[str]:
    manifest, scorecard = bundle.manifest, bundle.scorecard
    violations = {
        f"the decision is {scorecard.decision}: {scorecard.reason}": scorecard.decision != "ship",
        f"it is {manifest.mode} evidence, not staging or production": manifest.mode not in RELEASE_MODES,
        **check_age_violations(bundle, now),
        "its tree had uncommitted changes, so no commit contains its cases and policy": (
            manifest.source_control.dirty
        ),
        "it is of a pull request, so run it again after the merge": manifest.source_control.head_sha,
        "its data is declared synthetic": manifest.privacy.synthetic_demo_data,
        f"{manifest.eval.policy_path} is no longer the policy that decided it": _has_policy_changed(bundle),
    }
    return [violation for violation, applies in violations.items() if applies] + list_judge_rejection_reasons(
        bundle.evidence, now
    )


def _has_policy_changed(bundle: Bundle) -> bool:
    """Return whether the policy file differs from the policy that decided `bundle`.

    Return False unless the working directory is in a checkout that has the policy file.
    """
    repository, policy_path = Repository.discover(Path.cwd().resolve()), bundle.manifest.eval.policy_path
    if repository is None or policy_path is None or not (repository.root / policy_path).is_file():
        return False
    evaluated_repository, current_repository = (
        bundle.manifest.source_control.repository,
        repository.get_name(),
    )
    if (
        evaluated_repository
        and current_repository
        and evaluated_repository.lower() != current_repository.lower()
    ):
        return False
    try:
        return not was_decided_under(
            bundle,
            validate_document(read_yaml(SourceFile(repository.root / policy_path, policy_path)), Policy),
        )
    except InputError:
        return True


def _find_component_mismatches(run: StoredRun, resolution: Resolution) -> Iterator[str]:
    evaluated_hashes = get_evaluated_hashes(run)
    for kind, component in resolution.components.items():
        if evaluated_hashes.get(kind) != component.sha256:
            evaluated_hash = evaluated_hashes.get(kind, "nothing")[:12]
            yield f"it evaluated {evaluated_hash}, not the {component} that would be served"


def _find_baseline_violations(store: EvidenceStore, bundle: Bundle, resolution: Resolution) -> Iterator[str]:
    """Yield a reason if the baseline of `bundle` is not a valid run of what Production serves now.

    Regression gates protect Production only with such a baseline.
    """
    name, baseline = resolution.manifest.name, bundle.manifest.baseline
    regression_gates = [check for check in bundle.scorecard.checks if check.max_regression is not None]
    current_move = get_production_move(store, name)
    if not regression_gates or current_move is None:
        return
    if (current_move.version_id, current_move.pins) == (resolution.manifest.version_id, resolution.hashes):
        return
    suite, policy = bundle.manifest.eval.suite, bundle.evidence.policy
    candidate_runs = list(iter_production_runs(store, name, suite))
    # An added suite needs no baseline, but a suite that replaces another one does.
    declared_suites = resolution.manifest.eval.suites if resolution.manifest.eval else []
    other_suites = {declared_suite.rpartition("@")[0] for declared_suite in declared_suites} - {suite}
    if not candidate_runs and all(
        backing.suite.rpartition("@")[0] in other_suites for backing in current_move.evidence
    ):
        return
    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        production_runs = load_comparable_runs(store, candidate_runs, policy, Path(temp_directory))
    expected_baseline = select_best_run(production_runs, policy, bundle.manifest.eval.metrics)
    rerun_hint = "run it again with no --base or --baseline"
    if not expected_baseline or any(
        "not_compared" in check.codes and check.status != "waived" for check in regression_gates
    ):
        yield f"Production has no evidence that it can be compared with; run `app: {name}@Production` first"
    elif baseline is None or baseline.role == "drift":
        yield f"its regression gates were skipped; {rerun_hint}, to compare it with Production"
    elif baseline.run_id not in {run.run_id for run in candidate_runs}:
        yield f"its baseline, run {baseline.run_id}, is not of what Production serves now; {rerun_hint}"
    elif baseline.run_id != expected_baseline.ref.run_id:
        with open_stored_bundle(store, baseline.run_id) as baseline_bundle:
            run_id = expected_baseline.ref.run_id
            if baseline_bundle.manifest.hash_key_id != expected_baseline.run.manifest.hash_key_id:
                yield f"its baseline has another hash key than Production's run {run_id}; {rerun_hint}"
            elif is_worse(baseline_bundle, expected_baseline.run, policy):
                yield f"Production did better in run {run_id} than in its baseline; {rerun_hint}"


def _find_unresolved_failures(
    store: EvidenceStore, run_filter: RunFilter, resolution: Resolution, latest_run: StoredRun, now: datetime
) -> Iterator[str]:
    """Yield the failures in the status of exactly the components of `resolution`, except `latest_run`.

    A passing run under one config does not clear a failure under another.
    """
    scope = replace(run_filter, modes=RELEASE_MODES)
    for suite_status in get_target_status(
        store, scope, now, lambda run: get_evaluated_hashes(run) == resolution.hashes
    ).suites:
        run = suite_status.run
        if run and run.decision != "ship" and run.run_id != latest_run.run_id and not suite_status.is_retired:
            outcome = f"{run.decision}, in run {run.run_id}"
            yield f"under {suite_status.config_path}, the same content was last decided {outcome}"
        if suite_status.label == NOT_EVALUATED:
            yield f"since its last run, {suite_status.reason}"
