"""The contents of the artifact with a run's private text, and the download of that text and the baseline."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from raghelm_action.contracts.errors import InputError, RaghelmError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.fetched import save_fetched_bundle, save_fetched_text
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.evidence.run_state import PrivateRun, RunState
from raghelm_action.evidence.run_text import read_verified_text
from raghelm_action.github import artifacts
from raghelm_action.github.artifacts import WorkflowArtifact
from raghelm_action.github.client import Client
from raghelm_action.github.encrypted_artifacts import decrypt_files
from raghelm_action.metrics.formatting import format_count

# The names that `Step.get_artifact_name` gives to complete bundles.
_EVIDENCE_NAME = re.compile(r"raghelm-(?:pr|baseline|release|run)-(.+?-[0-9a-f]{8})(?:-[0-9a-f]{40,64})?")
# The directories of a text artifact that hold a baseline measured on demand, which has no other artifact.
_BASELINE_TEXT_DIRECTORY = "baseline_text"
_BASELINE_BUNDLE_DIRECTORY = "baseline_bundle"


class MissingTextError(InputError):
    """The workflow run has no artifact with the text."""


def parse_gate_slug(artifact: WorkflowArtifact) -> str | None:
    """Return the `Step.slug` of the gate whose bundle `artifact` is, or None if it is no complete bundle."""
    match = _EVIDENCE_NAME.fullmatch(artifact.name)
    return match[1] if match else None


def collect_text_files(bundle: Bundle, private_runs: Mapping[str, PrivateRun]) -> dict[str, Path]:
    """Return the files of the text artifact of `bundle`, by their names in the archive."""
    files = {path.name: path for path in private_runs[bundle.manifest.run_id].text_files}
    if (baseline := bundle.evidence.baseline) and baseline.manifest.eval.on_demand:
        run = private_runs.get(baseline.manifest.run_id)
        if run and run.state.bundle:
            files |= {f"{_BASELINE_TEXT_DIRECTORY}/{path.name}": path for path in run.text_files}
            files |= {
                f"{_BASELINE_BUNDLE_DIRECTORY}/{path.name}": path for path in Path(run.state.bundle).iterdir()
            }
    return {name: path for name, path in files.items() if path.exists()}


@dataclass
class RunFetcher:
    """Saves the runs of the gate `slug` in `config_directory`."""

    client: Client
    slug: str
    config_directory: Path
    temp_directory: Path
    # Returns the encryption key. It is called only if there is text to decrypt.
    read_key: Callable[[], str]
    warn: Callable[[str], None]
    _measured_baseline: Bundle | None = field(default=None, init=False)

    def fetch_text(self, bundle: Bundle) -> None:
        """Save the text of the calls that `bundle` did not reuse. Save nothing if it fails the hash check."""
        manifest = bundle.manifest
        text_artifacts = [
            artifact
            for artifact in self._list_artifacts(manifest)
            if re.fullmatch(rf"raghelm-text-{re.escape(self.slug)}(-\d+)?", artifact.name)
        ]
        if not text_artifacts:
            hint = "A workflow uploads it if its step has RAGHELM_ENCRYPTION_KEY, which a fork's never has."
            raise MissingTextError(f"the text of run {manifest.run_id} has expired or was not uploaded", hint)
        runs = {run.state.run_id: run for run in map(self._decrypt_run, text_artifacts)}
        # An approval or a merge of shards derives a bundle that has a new run id.
        if manifest.run_id not in runs:
            state = RunState(
                run_id=manifest.run_id, created_at=manifest.created_at, config="", source_run_ids=list(runs)
            )
            runs[manifest.run_id] = PrivateRun(self.temp_directory / f"text-{manifest.run_id}", state)
            runs[manifest.run_id].path.mkdir(exist_ok=True)
        # The first trial is enough to detect another run's text. Each entry is checked when it is displayed.
        traces = (trace for trace in bundle.iter_traces() if trace.pass_number == 1)
        if mismatched_calls := read_verified_text(bundle.evidence, traces, runs).mismatched_calls:
            raise InputError(
                f"the uploaded text of {format_count(len(mismatched_calls), 'call')} is not what run "
                f"{manifest.run_id} hashed",
                "A later attempt may have replaced it. Fetch the newest run.",
            )
        for run in runs.values():
            if baseline_run := PrivateRun.load(run.path / _BASELINE_TEXT_DIRECTORY):
                baseline = open_bundle(run.path / _BASELINE_BUNDLE_DIRECTORY)
                self._measured_baseline = save_fetched_bundle(self.config_directory, baseline)
                save_fetched_text(self.config_directory, [baseline_run])
        save_fetched_text(self.config_directory, runs.values())

    def fetch_baseline(self, bundle: Bundle) -> Bundle | None:
        """Save the baseline of `bundle` and its text, and return it. On a failure, only warn.

        A baseline that was measured on demand is saved by `fetch_text`, so call that first.
        """
        if bundle.evidence.baseline is None or bundle.evidence.baseline.manifest.eval.on_demand:
            return self._measured_baseline
        baseline = None
        try:
            baseline = self._fetch_bundle(bundle.evidence.baseline.manifest)
            self.fetch_text(baseline)
        except RaghelmError as error:
            self.warn(f"The baseline's answers are missing: {error}. {error.remedy}")
        return baseline

    def _fetch_bundle(self, manifest: RAGRunManifest) -> Bundle:
        for artifact in self._list_artifacts(manifest):
            if parse_gate_slug(artifact) == self.slug:
                bundle = open_bundle(artifacts.fetch_artifact(self.client, artifact, self.temp_directory))
                if bundle.manifest.run_id == manifest.run_id:
                    return save_fetched_bundle(self.config_directory, bundle)
        hint = "It has expired, a later attempt replaced it, or it did not come from this workflow."
        raise InputError(f"no artifact has run {manifest.run_id}", hint)

    def _list_artifacts(self, manifest: RAGRunManifest) -> list[WorkflowArtifact]:
        """Return the unexpired artifacts of the workflow run that made the calls of `manifest`."""
        run_url = manifest.runtime.ci.get("run_url", "") if manifest.runtime else ""
        if not (match := re.search(r"/actions/runs/(\d+)$", run_url)):
            return []
        run_artifacts = artifacts.get_run_artifacts(self.client, int(match[1])).values()
        return [artifact for artifact in run_artifacts if not artifact.expired]

    def _decrypt_run(self, artifact: WorkflowArtifact) -> PrivateRun:
        key = self.read_key()
        artifact_directory = artifacts.fetch_artifact(self.client, artifact, self.temp_directory)
        if run := PrivateRun.load(decrypt_files(artifact_directory, key, self.temp_directory)):
            return run
        raise InputError(f"the artifact {artifact.name} has an unknown format", "Upgrade raghelm.")
