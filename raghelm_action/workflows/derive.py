"""Derives new bundles from the traces of existing bundles, without making any call."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from copy import replace
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path

from raghelm_action.contracts.base_rules import Approval
from raghelm_action.contracts.manifest import Links
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.recorder import Trace, TraceRecorder
from raghelm_action.evidence.writer import write_bundle
from raghelm_action.gate.evidence import Evidence
from raghelm_action.workflows.run.manifest import build_run_identity
from raghelm_action.workflows.run.store_recording import open_configured_store


def derive_bundle(
    sources: Sequence[Bundle], evidence: Evidence, output_directory: Path, created_at: datetime
) -> Bundle:
    """Write `evidence` as a new run with the traces of all `sources`, and the first source's policy and
    baseline.
    """
    store = open_configured_store(Path.cwd(), required=evidence.manifest.target.application is not None)
    links = Links(derived_from=[source.manifest.run_id for source in sources])
    manifest = evidence.manifest.model_copy(
        update=build_run_identity(created_at=created_at) | {"links": links}
    )
    first_source_path = sources[0].path
    copied_file_names = (layout.POLICY, layout.BASELINE_MANIFEST, layout.BASELINE_TRACES)
    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        recorder, base_recorder = (
            _record_traces(Path(temp_directory, name), manifest.run_id, map(iter_traces, sources))
            for name, iter_traces in (
                (layout.TRACES, Bundle.iter_traces),
                (layout.BASE_TRACES, Bundle.iter_base_traces),
            )
        )
        files = {
            name: first_source_path / name
            for name in copied_file_names
            if (first_source_path / name).exists()
        } | {layout.TRACES: recorder.path}
        if base_recorder.table.cases:
            files[layout.BASE_TRACES] = base_recorder.path
        evidence = replace(evidence, manifest=manifest, table=recorder.table, base_table=base_recorder.table)
        bundle = write_bundle(output_directory, evidence, files)
    if store:
        store.record_run(bundle)
    return bundle


def _record_traces(path: Path, run_id: str, trace_groups: Iterable[Iterable[Trace]]) -> TraceRecorder:
    with closing(TraceRecorder(path, run_id)) as recorder:
        for trace in chain.from_iterable(trace_groups):
            recorder.add(trace)
    return recorder


def recompute_verdict(bundle: Bundle, approvals: Sequence[Approval], output_directory: Path) -> Bundle:
    """Derive a bundle from `bundle` with waivers evaluated at the current time, and its approvals replaced by
    `approvals`.
    """
    manifest = bundle.manifest.model_copy(update={"decided_at": datetime.now(UTC)})
    # Keep the age of the original calls, but sort after the run that this one supersedes.
    created_at = manifest.created_at + timedelta(milliseconds=1)
    return derive_bundle(
        [bundle],
        replace(bundle.evidence, manifest=manifest, approvals=approvals),
        output_directory,
        created_at,
    )
