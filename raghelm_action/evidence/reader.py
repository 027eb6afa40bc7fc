"""The only way to open a bundle: it verifies the hashes, then recomputes the verdict."""

from collections.abc import Iterator
from math import isclose
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from raghelm_action.contracts.base_rules import Approval, BaseRules
from raghelm_action.contracts.calibration import CalibrationRecord
from raghelm_action.contracts.case import compute_suite_hash
from raghelm_action.contracts.errors import EvidenceError, InputError, MissingFileError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.reference import Reference
from raghelm_action.contracts.scorecard import EvalSummary, ReadinessScorecard
from raghelm_action.contracts.trace import format_trace_id
from raghelm_action.evidence import format1, layout
from raghelm_action.evidence.bundle import Bundle, build_trace_ids
from raghelm_action.evidence.integrity import (
    build_invalid_file_error,
    parse_document,
    read_bytes,
    read_document,
    read_verified_manifest,
)
from raghelm_action.evidence.recorder import read_traces
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import format_location, validate_document
from raghelm_action.files.yaml_document import Location, read_yaml
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.protocol import find_protocol_violations
from raghelm_action.gate.rules import RULES, assess_evidence
from raghelm_action.metrics.table import ScoreTable

# Message text may change between releases, so these fields are recomputed and not compared.
_IGNORED_FIELDS = frozenset({"schema_version", "reason", "details", "labels", "notes", "diagnosis"})
_MAX_REPORTED_ERRORS = 20


def open_bundle(path: Path) -> Bundle:
    """Verify and return the bundle at `path`. Raises EvidenceError with the verification errors."""
    hint = "Pass a bundle directory, such as .raghelm/runs/RUN_ID, or `latest`. Unzip an archive first."
    if not path.is_dir():
        raise MissingFileError("there is no such directory", hint, where=str(path))
    if not (path / layout.MANIFEST).exists():
        raise EvidenceError(path, [f"{layout.MANIFEST} is missing"], hint)
    manifest = read_verified_manifest(path)
    stored_scorecard = read_document(path, layout.SCORECARD, ReadinessScorecard)
    source_policy = _read_source_policy(path)
    evidence = _read_evidence(path, manifest, source_policy, stored_scorecard)
    rule = manifest.eval.rule.name if manifest.eval.rule else None
    if rule not in RULES:
        message = f"it was decided by the rule {rule!r:.40}, which this raghelm does not have"
        raise EvidenceError(path, [message], "Upgrade raghelm.")
    try:
        assessment = assess_evidence(evidence)
        errors = list(find_protocol_violations(evidence, assessment))
        scorecard, summary = decide(evidence, assessment=assessment)
    except ArithmeticError, LookupError, RecursionError, ValueError:
        raise EvidenceError(path, ["its scores and metric definitions give no verdict"]) from None
    errors += [
        *_find_inconsistencies(evidence, source_policy, scorecard),
        *_find_differences((layout.SCORECARD,), stored_scorecard, scorecard),
        *_find_differences((layout.SUMMARY,), read_document(path, layout.SUMMARY, EvalSummary), summary),
    ]
    if errors:
        raise EvidenceError(path, errors[:_MAX_REPORTED_ERRORS])
    return Bundle(evidence, scorecard, summary, path)


def was_decided_under(bundle: Bundle, policy: Policy) -> bool:
    """Return whether `bundle` was decided under `policy`.

    The bundle's source policy is compared too, because a default may have changed since the run.
    """
    return policy in (bundle.evidence.policy, _read_source_policy(bundle.path))


def _read_evidence(
    path: Path, manifest: RAGRunManifest, source_policy: Policy, stored_scorecard: ReadinessScorecard
) -> Evidence:
    artifact_paths = {artifact.path for artifact in manifest.artifacts}
    has_baseline = manifest.baseline or layout.BASELINE_TRACES in artifact_paths
    evidence = Evidence(
        manifest=manifest,
        policy=format1.resolve_policy(manifest, source_policy) or _read_resolved_policy(path),
        table=_read_score_table(path, layout.TRACES, manifest),
        baseline=_read_baseline(path, manifest) if has_baseline else None,
        base=read_document(path, layout.BASE_RULES, BaseRules)
        if layout.BASE_RULES in artifact_paths
        else None,
        calibrations=_read_jsonl(path, layout.CALIBRATIONS, CalibrationRecord),
        approvals=_read_jsonl(path, layout.APPROVALS, Approval),
        reference=read_document(path, layout.REFERENCE, Reference)
        if layout.REFERENCE in artifact_paths
        else None,
        base_table=_read_traces_of_run(path, layout.BASE_TRACES, manifest)
        if layout.BASE_TRACES in artifact_paths
        else ScoreTable(),
    )
    return format1.match_approvals(evidence, stored_scorecard)


def _read_source_policy(bundle_path: Path) -> Policy:
    try:
        return validate_document(read_yaml(SourceFile(bundle_path / layout.POLICY, layout.POLICY)), Policy)
    except InputError as error:
        raise EvidenceError(bundle_path, [str(error)]) from None


def _read_resolved_policy(bundle_path: Path) -> Policy:
    try:
        return Policy.model_validate_json(read_bytes(bundle_path, layout.RESOLVED_POLICY))
    except ValueError as error:
        raise build_invalid_file_error(bundle_path, layout.RESOLVED_POLICY, error) from None


def _read_jsonl[M: BaseModel](bundle_path: Path, name: str, model: type[M]) -> list[M]:
    lines = read_bytes(bundle_path, name).splitlines() if (bundle_path / name).exists() else []
    return [parse_document(bundle_path, name, line, model) for line in lines]


def _read_score_table(bundle_path: Path, name: str, manifest: RAGRunManifest) -> ScoreTable:
    table, evaluation = _read_traces_of_run(bundle_path, name, manifest), manifest.eval
    is_full_suite = (
        compute_suite_hash((case.id, case.content_hash) for case in table.cases) == evaluation.suite_sha256
    )
    if not table.is_complete(evaluation.passes) or not (is_full_suite or evaluation.shard):
        error = ValueError("it does not hold each case of the suite once in each pass")
        raise build_invalid_file_error(bundle_path, name, error)
    return table


def _read_traces_of_run(bundle_path: Path, name: str, manifest: RAGRunManifest) -> ScoreTable:
    table, run_id = ScoreTable(), manifest.run_id
    trial_count = min(manifest.eval.passes, len(manifest.links.trace_ids))
    try:
        for trace in read_traces(bundle_path / name):
            if trace.pass_number > trial_count:
                raise ValueError("a trace is from a pass that the manifest does not have")
            expected_trace_id = format_trace_id(run_id, trace.pass_number, table.add_trace(trace) + 1)
            if trace.trace_id != expected_trace_id or trace.run_id != run_id:
                raise ValueError("a trace is missing, out of order or from another run")
    except ValueError as error:
        raise build_invalid_file_error(bundle_path, name, error) from None
    return table


def _read_baseline(bundle_path: Path, manifest: RAGRunManifest) -> Baseline:
    baseline_manifest = read_document(bundle_path, layout.BASELINE_MANIFEST, RAGRunManifest)
    hashes = {artifact.path: artifact.sha256 for artifact in manifest.artifacts}
    original_traces_hash = next(
        (artifact.sha256 for artifact in baseline_manifest.artifacts if artifact.path == layout.TRACES), ""
    )
    referenced_run = manifest.baseline and (manifest.baseline.run_id, manifest.baseline.git_sha)
    if (
        referenced_run != (baseline_manifest.run_id, baseline_manifest.source_control.git_sha)
        or hashes.get(layout.BASELINE_TRACES) != original_traces_hash
    ):
        raise EvidenceError(
            bundle_path, ["the baseline's files are not those of the run that the manifest names"]
        )
    return Baseline(
        baseline_manifest, _read_score_table(bundle_path, layout.BASELINE_TRACES, baseline_manifest)
    )


def _find_inconsistencies(
    evidence: Evidence, source_policy: Policy, scorecard: ReadinessScorecard
) -> Iterator[str]:
    manifest, policy = evidence.manifest, evidence.policy
    if any(_find_differences((layout.POLICY,), source_policy, policy)):
        yield f"{layout.POLICY} is not the policy that {layout.RESOLVED_POLICY} resolves"
    if (manifest.pipeline.release_policy_id, manifest.pipeline.release_policy_version) != (
        policy.id,
        policy.version,
    ):
        yield f"the manifest names another policy than {layout.POLICY}"
    if manifest.links.scorecard_id != scorecard.scorecard_id:
        yield "the manifest links to another scorecard"
    if manifest.links.trace_ids != build_trace_ids(manifest.run_id, evidence.table):
        yield "the manifest links to other traces"


def _find_differences(location: Location, stored: Any, recomputed: Any) -> Iterator[str]:
    if isinstance(stored, BaseModel) and isinstance(recomputed, BaseModel):
        # Compare only the stored fields. A field that a later release added is absent from the document.
        names = sorted(stored.model_fields_set - _IGNORED_FIELDS)
        stored, recomputed = (
            {name: getattr(model, name) for name in names} for model in (stored, recomputed)
        )
    if isinstance(stored, list) and isinstance(recomputed, list):
        stored, recomputed = dict(enumerate(stored)), dict(enumerate(recomputed))
    if isinstance(stored, dict) and isinstance(recomputed, dict):
        for key in stored | recomputed:
            yield from _find_differences((*location, key), stored.get(key), recomputed.get(key))
    elif stored != recomputed and not _is_close(stored, recomputed):
        name, field = location[0], format_location(location[1:])
        yield f"{name} has {field} = {stored!s:.60}, but the traces give {recomputed!s:.60}"


def _is_close(stored: object, recomputed: object) -> bool:
    """Compare two floats with a tolerance, because math libraries differ in the last digits."""
    are_floats = isinstance(stored, float) and isinstance(recomputed, float)
    return are_floats and isclose(stored, recomputed, rel_tol=1e-8, abs_tol=1e-10)  # type: ignore[arg-type]
