"""The file names of a bundle, and the directory in which runs are stored."""

import os
from datetime import datetime
from pathlib import Path

from raghelm_action.contracts.manifest import ArtifactKind

MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
SCORECARD = "scorecard.json"
SUMMARY = "eval_summary.json"
TRACES = "traces.jsonl"
POLICY = "policy.yaml"
RESOLVED_POLICY = "policy.json"
BASELINE_MANIFEST = "baseline_manifest.json"
BASELINE_TRACES = "baseline_traces.jsonl"
BASE_RULES = "base.json"
BASE_TRACES = "base_traces.jsonl"
CALIBRATIONS = "calibrations.jsonl"
APPROVALS = "approvals.jsonl"
REFERENCE = "reference.json"

REQUIRED_FILES = (SCORECARD, SUMMARY, TRACES, POLICY)
ARTIFACT_KINDS: dict[str, ArtifactKind] = {
    SCORECARD: "scorecard",
    SUMMARY: "eval_summary",
    TRACES: "trace_bundle",
    POLICY: "policy",
    RESOLVED_POLICY: "policy",
    BASELINE_MANIFEST: "baseline",
    BASELINE_TRACES: "baseline",
    BASE_RULES: "base_rules",
    BASE_TRACES: "base_rules",
    CALIBRATIONS: "calibration",
    APPROVALS: "approval",
    REFERENCE: "baseline",
}

STATE_DIRECTORY = ".raghelm"


def ensure_state_directory(config_directory: Path) -> Path:
    """Create `.raghelm` in `config_directory`, with a .gitignore for all of it, and return its path."""
    path = config_directory / STATE_DIRECTORY
    path.mkdir(exist_ok=True)
    gitignore = path / ".gitignore"
    if not gitignore.is_file() or not gitignore.stat().st_size:
        gitignore.write_text("*\n")
    return path


def ensure_private_directory(config_directory: Path) -> Path:
    """Create `.raghelm/private` in `config_directory`, for its owner only, and return its path."""
    path = ensure_state_directory(config_directory) / "private"
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def generate_run_id(created_at: datetime) -> str:
    return f"{created_at:%Y%m%dT%H%M%SZ}-{os.urandom(4).hex()}"


def format_checksums(hashes: dict[str, str]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(hashes.items())).encode()
