"""Finds the bundles of previous runs on this machine."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.ports import BaselineCandidate, BaselineKey, BaselineSource
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.evidence import layout
from raghelm_action.evidence.integrity import read_document
from raghelm_action.evidence.run_state import PrivateRun


def list_local_runs(directory: Path) -> list[tuple[Path, RAGRunManifest]]:
    """Return the runs in `.raghelm/runs` and those written elsewhere by `--out`, unverified, newest first."""
    paths = {path.resolve() for path in (directory / layout.STATE_DIRECTORY / "runs").glob("[!.]*")}
    paths |= {Path(run.state.bundle) for run in PrivateRun.list_runs(directory) if run.state.bundle}
    runs = []
    for path in paths:
        with suppress(EvidenceError):
            manifest = read_document(path, layout.MANIFEST, RAGRunManifest)
            # Free the trace ids. They are most of a large manifest, and are not needed to find a run.
            links = manifest.links.model_copy(update={"trace_ids": []})
            runs.append((path, manifest.model_copy(update={"links": links})))
    return sorted(runs, key=lambda run: (run[1].created_at, run[0]), reverse=True)


def create_local_baseline_source(list_checkouts: Callable[[], Iterable[Path]]) -> BaselineSource:
    def iter_candidates(key: BaselineKey) -> Iterator[BaselineCandidate]:
        for directory in {(checkout / key.config_path).parent for checkout in list_checkouts()}:
            for path, manifest in list_local_runs(directory):
                source = manifest.source_control
                if (
                    source.git_sha
                    and manifest.eval.is_full_run
                    and BaselineKey.from_manifest(manifest) == key
                ):
                    fetch, read_scorecard = partial(_fetch_local_bundle, path), partial(_read_scorecard, path)
                    yield BaselineCandidate(
                        source.git_sha, manifest.created_at, fetch, read_scorecard, bool(source.dirty)
                    )

    return iter_candidates


def _fetch_local_bundle(path: Path, temp_directory: Path) -> Path:
    """Return `path`. A local bundle needs no download, so `temp_directory` is unused."""
    return path


def _read_scorecard(path: Path) -> ReadinessScorecard | None:
    with suppress(EvidenceError):
        return read_document(path, layout.SCORECARD, ReadinessScorecard)
    return None


def compute_runs_size(directory: Path) -> int:
    """Return the size in bytes of the runs in `directory`, including their private text."""
    names = ("private", "runs", "fetched")
    return sum(compute_disk_usage(directory / layout.STATE_DIRECTORY / name) for name in names)


def compute_disk_usage(path: Path) -> int:
    files = (Path(directory, name) for directory, _, names in os.walk(path) for name in names)
    with suppress(FileNotFoundError):
        return path.stat().st_size if path.is_file() else sum(file.stat().st_size for file in files)
    return 0
